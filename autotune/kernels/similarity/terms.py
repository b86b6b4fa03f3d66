"""The similarity as a sum of minima of integers.

With P a node's mass, and k the share of it that the branch above loses, a pair's similarity is Σ k·min(Pa, Pb).
Each |k|·P is stored in fixed point, so sums are exact, and the same in every order and on every device.

- Terms with k < 0 come last, and are subtracted.
- A mass that can be negative is two terms, because min(a, b) = min(a⁺, b⁺) + min(a⁻, b⁻) − a⁻ − b⁻.
  The last two parts are each sample's offset.
- A term is rounded up or down at a threshold of its own. That commutes with the minimum, and leaves no bias.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from autotune.errors import InputError
from autotune.kernels.expr import round_up
from autotune.kernels.similarity.branches import Branches
from autotune.kernels.similarity.problem import WORD

_RANGE = 10**9  # under half of what a signed sum can hold
_MOST_ERROR = 1e-5  # from rounding
_MOST_ANCESTORS = 2**24  # summed over the leaves
_SURVEYED = 256  # samples


class Encoded(NamedTuple):
    """Sparse rows, as kernels read them."""

    starts: np.ndarray
    entries: np.ndarray  # rising indices, each beside its value's bits
    offsets: np.ndarray

    @classmethod
    def of(cls, rows: sparse.csr_array, offsets: np.ndarray | None = None) -> "Encoded":
        entries = np.empty((rows.nnz, 2), np.uint32)
        entries[:, 0], entries[:, 1] = rows.indices, rows.data.view(np.uint32)
        return cls(
            rows.indptr.astype(np.uint32), entries, np.zeros(rows.shape[0], np.uint32) if offsets is None else offsets
        )

    @classmethod
    def joined(cls, parts: list["Encoded"]) -> "Encoded":
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]), dtype=np.uint32)
        return cls(starts, np.concatenate([p.entries for p in parts]), np.concatenate([p.offsets for p in parts]))


def evenly(count: int, most: int) -> np.ndarray:
    return np.arange(min(count, most)) * count // max(1, min(count, most))


def _matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """With narrow indices, which its products then keep."""
    return sparse.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape)


class Terms:
    """The terms for all of `shares`, a row of leaves for each sample. Common ones come first."""

    def __init__(self, branches: Branches, shares: sparse.csr_array) -> None:
        nodes, survivals, ones = len(branches.parents), branches.survivals, np.ones(len(branches.parents))
        (inner,) = np.nonzero(survivals)
        self._step = _matrix(survivals[inner], branches.parents[inner], inner, (nodes, nodes))
        self._placed = sparse.eye_array(nodes, format="csc")[:, branches.leaves].tocsr()
        self._shallow = branches.along_paths(ones, ones).sum() <= _MOST_ANCESTORS
        self._placed = self._spread(self._placed) if self._shallow else self._placed
        self.losses, self._signed = 1 - survivals, bool((survivals < 0).any())

        surveyed = self._parts(shares[evenly(shares.shape[0], _SURVEYED)])
        weights, counts = np.tile(self.losses, 1 + self._signed), np.diff(surveyed.indptr)
        common = np.argsort(-counts, kind="stable")
        added, subtracted = common[weights[common] > 0], common[weights[common] < 0]
        self.used, self.positive = len(added) + len(subtracted), round_up(len(added), WORD)
        self.filled = counts[weights != 0].sum() / surveyed.shape[1]
        self.count = self.positive + round_up(len(subtracted) + 1, WORD)  # the last is zero in every sample

        with np.errstate(all="ignore"):  # of the sum's terms over its result, which is 1 for lengths from 0 to 1
            self.growth = float(np.max(shares @ branches.along_paths(abs(self.losses), abs(survivals)), initial=1))
        self.error = math.sqrt(self.filled) * self.growth / _RANGE  # about 3.5 standard deviations
        if not self.error <= _MOST_ERROR:
            raise InputError(
                f"this tree's branches multiply an abundance by {self.growth:.0e}, so distances would not be right to "
                f"{_MOST_ERROR}. Lengths should be from 0 to 1; for longer ones, choose 'floor' for long branches"
            )
        self.whole = int(_RANGE / self.growth)

        order, places = (
            np.append(added, subtracted),
            np.r_[: len(added), self.positive : self.positive + len(subtracted)],
        )
        self._select = _matrix(abs(weights[order]) * self.whole, places, order, (self.count, len(weights)))
        self._thresholds = np.arange(self.count) * (math.sqrt(5) - 1) / 2 % 1
        self._offset_signs = np.zeros(self.count, np.uint32)
        self._offset_signs[places] = (np.sign(weights[order]).astype(np.int32) * (order >= nodes)).view(np.uint32)

    def _spread(self, masses: sparse.csr_array) -> sparse.csr_array:
        """Up the tree, by twice as many levels each time."""
        step = self._step
        while step.nnz:
            masses, step = masses + step @ masses, step @ step
        return masses

    def masses(self, shares: sparse.csr_array) -> sparse.csr_array:
        """A row for each node, and a column for each sample."""
        placed = self._placed @ shares.T.tocsr()
        return placed if self._shallow else self._spread(placed)

    def _parts(self, shares: sparse.csr_array) -> sparse.csr_array:
        masses = self.masses(shares)
        return sparse.vstack([masses.maximum(0), (-masses).maximum(0)], "csr") if self._signed else masses

    def encode(self, shares: sparse.csr_array) -> Encoded:
        terms = self._select @ self._parts(shares)
        terms.data = (terms.data + np.repeat(self._thresholds, np.diff(terms.indptr))).astype(np.uint32)
        rows = terms.T.tocsr()
        return Encoded.of(rows, rows @ self._offset_signs if self._signed else None)
