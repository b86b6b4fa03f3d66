"""Samples on a tree, ready to be given to a kernel block by block."""

import copy
import functools
import hashlib
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from autotune.errors import InputError
from autotune.formats.samples import load_copy_numbers, load_samples
from autotune.formats.trees import Tree, load_tree
from autotune.kernels.similarity.branches import LONG_BRANCHES, Branches
from autotune.kernels.similarity.problem import SimilarityProblem, block_samples
from autotune.kernels.similarity.terms import Encoded, Terms
from autotune.paths import PathLike

NORMALIZATIONS = ("mapped", "all")
_SLICE_ENTRIES = 2**19  # that one thread encodes at a time
_THREADS = min(8, os.cpu_count() or 1)


class Collection:
    def __init__(self, tree: Tree, shares: sparse.csr_array, long_branches: str = "floor", digest: str = "") -> None:
        """`shares` has a row for each sample, and a column for each node of the tree."""
        self.tree, self.long_branches, self.digest = tree, long_branches, digest
        self.branches = Branches.of(tree, np.flatnonzero(np.bincount(shares.indices)), long_branches)
        self.shares = shares[:, self.branches.origins]
        self.shares.indices, self.shares.indptr = sparse.safely_cast_index_arrays(self.shares)
        self.terms = Terms(self.branches, self.shares)
        self.block = block_samples(self.terms.count)

    def __len__(self) -> int:
        return int(self.shares.shape[0])

    def with_shares(self, shares: sparse.csr_array) -> "Collection":
        """Some rows of `self.shares`, which are encoded as they are in the whole."""
        part = copy.copy(self)
        part.shares = shares
        return part

    def problem(self) -> SimilarityProblem:
        terms = self.terms
        leaves, used, filled = (max(1, round(n)) for n in (len(self.branches.leaves), terms.used, terms.filled))
        return SimilarityProblem(min(len(self), self.block), leaves, used, filled, self.digest)

    def sizes(self, rows: int, columns: int, pitch: int, *, symmetric: bool) -> dict[str, int]:
        """The values of the names in a plan's expressions."""
        terms, branches = self.terms, self.branches
        sides = {"rows": rows, "columns": columns, "pitch": pitch, "symmetric": int(symmetric)}
        sums = {
            "terms": terms.count,
            "positive": terms.positive,
            "whole": terms.whole,
            "filled": max(1, round(terms.filled)),
        }
        return (
            sides | sums | {"leaves": len(branches.leaves), "steps": len(branches.parents), "roundings": self.roundings}
        )

    @functools.cached_property
    def roundings(self) -> int:
        """The most sums and products that a mass goes through in the walk, weighted by how far it may grow."""
        parents = self.branches.parents
        siblings = np.bincount(parents + 1)[parents + 1] * (parents >= 0)
        return int(self.terms.growth * self.branches.along_paths(siblings, np.ones(len(parents))).max(initial=0))

    @functools.cached_property
    def steps(self) -> np.ndarray:
        return self.branches.steps()

    def encode(self, form: str, chosen: np.ndarray | range) -> Encoded:
        """As "terms" or as "leaves"."""
        samples = np.asarray(chosen)
        if form == "leaves":
            return Encoded.of(self.shares[samples].astype(np.float32))
        slices = np.array_split(samples, min(len(samples), 1 + int(len(samples) * self.terms.filled) // _SLICE_ENTRIES))
        with ThreadPoolExecutor(_THREADS) as pool:
            return Encoded.joined(list(pool.map(lambda part: self.terms.encode(self.shares[part]), slices)))


@dataclass(frozen=True, eq=False)
class Setting:
    """A tree, and how tables are laid on it."""

    tree: Tree
    digest: str  # of its leaves' names, so the same for its Newick and for its order file
    copy_numbers: Mapping[str, float] | None
    normalize: str
    long_branches: str

    @classmethod
    def of(
        cls,
        tree: Any,
        ids: PathLike | None = None,
        copy_numbers: Any = None,
        normalize: str = "mapped",
        long_branches: str = "floor",
        **unknown: Any,
    ) -> "Setting":
        if unknown:
            raise InputError(f"similarity has no option {min(unknown)!r}")
        choices = {"normalize": (normalize, NORMALIZATIONS), "long_branches": (long_branches, LONG_BRANCHES)}
        for name, (value, allowed) in choices.items():
            if str(value).lower() not in allowed:
                raise InputError(f"`{name}` is {' or '.join(map(repr, allowed))}; got {value!r}")
        loaded = load_tree(tree, ids)
        digest = hashlib.sha256("\n".join(sorted(loaded.leaves)).encode(errors="replace")).hexdigest()[:8]
        numbers = None if copy_numbers is None else load_copy_numbers(copy_numbers)
        return cls(loaded, digest, numbers, normalize.lower(), long_branches.lower())

    def collect(self, *tables: Any) -> tuple[Collection, list[list[str]]]:
        """The samples of all the tables in turn, and each table's names for them."""
        loaded = [load_samples(table, self.tree, self.copy_numbers, self.normalize) for table in tables]
        shares = sparse.vstack([samples.shares for samples in loaded], "csr")
        return Collection(self.tree, shares, self.long_branches, self.digest), [samples.names for samples in loaded]
