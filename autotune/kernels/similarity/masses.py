"""Passing each sample's abundances up a tree, as products of sparse matrices."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from scipy import sparse

from autotune.kernels.similarity.pruned_tree import PrunedTree

T = TypeVar("T")

_MAX_ANCESTORS = 2**24  # summed over the leaves; up to this many, the matrix from leaves to masses is precomputed
_SLICE_ENTRIES = 2**19  # the masses that one thread computes at a time
_THREADS = min(8, os.cpu_count() or 1)


def csr_matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A CSR matrix with 32-bit indices, which its products inherit."""
    return sparse.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape)


def in_slices(work: Callable[[sparse.csr_array], T], abundances: sparse.csr_array, filled: float) -> Iterator[T]:
    """Yield the results for consecutive slices of the samples, which have about `filled` masses each."""
    step = max(1, int(_SLICE_ENTRIES / max(1, filled)))
    if 0 < abundances.shape[0] <= step:  # Starting a thread would take as long as a query.
        yield work(abundances)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from pool.map(lambda first: work(abundances[first : first + step]), range(0, abundances.shape[0], step))


class Masses:
    """A leaf's mass is its abundance. An inner node's is the sum of its children's, each times its weight."""

    def __init__(self, tree: PrunedTree) -> None:
        nodes, ones = len(tree.parents), np.ones(len(tree.parents))
        (inner,) = np.nonzero(tree.weights)
        self._to_parent = csr_matrix(tree.weights[inner], tree.parents[inner], inner, (nodes, nodes))
        from_leaves = sparse.eye_array(nodes, format="csc")[:, tree.leaves].tocsr()
        self._shallow = tree.path_sums(ones, ones).sum() <= _MAX_ANCESTORS
        self._to_nodes = (self._propagate(from_leaves) if self._shallow else from_leaves).T.tocsr()

    def _propagate(self, masses: sparse.csr_array) -> sparse.csr_array:
        """Pass masses up the tree by repeated squaring, which doubles the levels covered in each round."""
        step = self._to_parent
        while step.nnz:
            masses, step = masses + step @ masses, step @ step
        return masses

    def __call__(self, abundances: sparse.csr_array) -> sparse.csr_array:
        """The mass of each node (rows) in each sample (columns)."""
        masses = (abundances @ self._to_nodes).T.tocsr()
        return masses if self._shallow else self._propagate(masses)
