"""Abundance tables as relative abundances on a tree's leaves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autotune.errors import InputError
from autotune.formats.copy_numbers import divisors
from autotune.formats.counts import Counts, read_counts
from autotune.formats.files import quoted
from autotune.formats.trees import Tree
from autotune.formats.unmatched import warn_unmatched


class Samples(NamedTuple):
    """`abundances` is samples × nodes."""

    names: list[str]
    abundances: sparse.csr_array


def load_samples(
    tables: Any, tree: Tree, copy_numbers: Mapping[str, float] | None = None, normalize: str = "mapped"
) -> Samples:
    """Reads tables as relative abundances on the tree's nodes.

    Each sample sums to 1, to less if features off the tree count, or to 0 if it is empty.
    """
    if normalize not in ("mapped", "all"):
        raise InputError(f"normalize must be 'mapped' or 'all'; got {normalize!r}")
    counts = read_counts(tables, tree)
    matched = counts.leaves >= 0
    amounts = corrected(counts, copy_numbers)
    totals = amounts @ (matched | (normalize == "all")).astype(np.float64)
    warn_unmatched(counts)
    kept = amounts if matched.all() else amounts[:, np.flatnonzero(matched)]
    scaled = kept.data / np.repeat(np.where(totals > 0, totals, 1), np.diff(kept.indptr))
    shares = sparse.csr_array((scaled, kept.indices, kept.indptr), kept.shape)
    return Samples(counts.samples, on_nodes(shares, counts.leaves[matched], tree))


def on_nodes(values: sparse.csr_array, leaves: np.ndarray, tree: Tree) -> sparse.csr_array:
    """Move each column to its leaf."""
    shape = values.shape[0], len(tree.parents)
    moved = sparse.csr_array((values.data.copy(), leaves.astype(np.int32)[values.indices], values.indptr.copy()), shape)
    moved.sum_duplicates()
    moved.eliminate_zeros()
    return moved


def corrected(counts: Counts, copy_numbers: Mapping[str, float] | None) -> sparse.csr_array:
    """The values, divided by any copy numbers."""
    source, samples, features, values, leaves = counts
    with np.errstate(over="ignore"):
        if copy_numbers is not None:
            by_feature = divisors(source, features, leaves >= 0, copy_numbers)
            values = sparse.csr_array(
                (values.data / by_feature[values.indices], values.indices, values.indptr), values.shape
            )
        if not (finite := np.isfinite(values.sum(axis=1))).all():
            raise InputError(f"{source}: the sample {quoted(samples[finite.argmin()])} is too large to add up")
    return values
