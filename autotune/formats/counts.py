"""One or several abundance tables as one matrix of samples by features, with the values as they were given."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from autotune.errors import InputError
from autotune.formats.features import NameMatcher, above_other_rows, at_other_ranks
from autotune.formats.files import bare_name, check_limit, first_duplicate, quoted
from autotune.formats.headings import SUMMARY, UNASSIGNED, is_metadata, is_taxon, is_total
from autotune.formats.orientation import orient, orient_without_tree
from autotune.formats.outputs import check_names
from autotune.formats.readers import is_frame, read_table
from autotune.formats.tables import Table, warn_skipped
from autotune.formats.trees import Tree


class Counts(NamedTuple):
    """Abundances as samples × features, without totals or the ranks of a lineage that would count reads twice."""

    source: str  # for messages
    samples: list[str]
    features: list[str]
    values: sparse.csr_array
    leaves: NDArray[np.int64]  # each feature's node in the tree, or -1


def read_counts(tables: Any, tree: Tree | None) -> Counts:
    """`tables` is a file, a `pandas.DataFrame` or a `biom.Table`, or a list of them. Their samples keep their order."""
    if isinstance(tables, Counts):
        return tables
    if not (listed := list(tables) if isinstance(tables, list | tuple) else [tables]):
        raise InputError("the list of tables is empty")
    parts, samples = [], 0
    for table in listed:
        parts.append(_read_one(table, tree.leaf_of if tree else None))
        check_limit(parts[-1].source, samples := samples + len(parts[-1].samples), "samples")
    counts = parts[0] if len(parts) == 1 else _merged(parts)
    if tree and (counts.leaves < 0).all():
        feature, leaf = next(iter(counts.features), ""), next(iter(tree.leaves), "")
        raise InputError(
            f"{counts.source} names no leaf of the tree: a feature is {quoted(feature)}, and a leaf is {quoted(leaf)}"
        )
    return counts


def _read_one(given: Any, leaf_of: NameMatcher[int] | None) -> Counts:
    if leaf_of:
        table = _validated(read_table(given, lambda names: bool((leaf_of(names) != -1).any())))
        table, leaves = orient(table, leaf_of)
    else:
        table = _validated(read_table(given, lambda names: any(map(is_taxon, names))))
        table = orient_without_tree(table, "columns" if is_frame(given) else None)
        leaves = np.full(len(table.columns), -1)
    source, _, samples, features, values, *_ = _without_summaries(table._replace(values=sparse.csr_array(table.values)))
    check_names(source, samples)
    _check_features(source, features, leaves)
    matched = leaves >= 0
    dropped = at_other_ranks(features, matched) if leaf_of else above_other_rows(features)
    unmatched = {at: features[at] for at in np.flatnonzero(~matched).tolist()}
    metadata = [at for at, name in unmatched.items() if is_metadata(name)]
    warn_skipped(source, "rows", [features[at] for at in metadata])
    totals = [at for at, name in unmatched.items() if SUMMARY.fullmatch(name)]
    unassigned = [] if leaf_of else [at for at, name in unmatched.items() if name in UNASSIGNED]
    dropped[metadata + totals + unassigned] = True
    if dropped.any():
        kept = np.flatnonzero(matched | ~dropped)
        features, values, leaves = [features[at] for at in kept], values[:, kept], leaves[kept]
    return Counts(source, samples, features, values, leaves)


def _merged(parts: Sequence[Counts]) -> Counts:
    """Joins several tables into one, with the union of their features.

    If tables of one sample all give it the same name, such as `count`, each sample takes the name of its file.
    """
    samples = [name for part in parts for name in part.samples]
    if len(samples) == len(parts) and len(set(samples)) == 1:
        samples = [bare_name(Path(part.source)) for part in parts]
    if duplicate := first_duplicate(samples):
        sources = [part.source for part in parts for _ in part.samples]
        one, other = (sources[at] for at in duplicate)
        raise InputError(f"{one} and {other} both have a sample called {quoted(samples[duplicate[0]])}")
    check_names(source := f"{parts[0].source} and {len(parts) - 1:,} more", samples)
    columns: dict[str, int] = {}
    places = [np.array([columns.setdefault(name, len(columns)) for name in part.features], np.int32) for part in parts]
    check_limit(source, len(columns), "features")
    leaves, blocks = np.empty(len(columns), np.int64), []
    for part, place in zip(parts, places, strict=True):
        leaves[place], values = part.leaves, part.values
        blocks.append(
            sparse.csr_array((values.data, place[values.indices], values.indptr), (len(part.samples), len(columns)))
        )
    return Counts(source, samples, list(columns), sparse.vstack(blocks, "csr"), leaves)


def _validated(table: Table) -> Table:
    if not (table.rows and table.columns):
        raise InputError(f"{table.source} is empty: it has {len(table.rows)} rows and {len(table.columns)} columns")
    check_limit(table.source, max(table.values.shape), "features")
    if not (valid := (table.values.data >= 0) & (table.values.data < np.inf)).all():
        cells, at = table.values.tocoo(), valid.argmin()
        raise InputError(
            f"{table.source}, row {quoted(table.rows[cells.row[at]])}, column {quoted(table.columns[cells.col[at]])}: "
            f"an abundance must be finite and not negative; got {cells.data[at]:g}"
        )
    return table


def _without_summaries(table: Table) -> Table:
    """Drop any sample called Total, Total reads or Mean that is the total or mean of the others, up to rounding."""
    named = {at: name for at, name in enumerate(table.rows) if SUMMARY.fullmatch(name) or is_total(name)}
    if not 0 < len(named) < min(len(table.rows), 100):
        return table
    keep = np.ones(len(table.rows), bool)
    keep[list(named)] = False
    sums, count = keep.astype(np.float64) @ table.values, keep.sum()
    for at, name in named.items():
        expected = sums / count if re.search("mean|average", name, re.IGNORECASE) else sums
        keep[at] = np.abs(table.values[[at]].toarray()[0] - expected).sum() > 0.01 * expected.sum()
    kept = np.flatnonzero(keep)
    return table._replace(rows=[table.rows[at] for at in kept], values=table.values[kept])


def _check_features(source: str, features: list[str], nodes: NDArray[np.int64]) -> None:
    keys = (name if node < 0 else node for name, node in zip(features, nodes.tolist(), strict=True))
    if duplicate := first_duplicate(keys):
        one, other = (features[at] for at in duplicate)
        if one == other:
            raise InputError(f"{source}: the feature {quoted(one)} appears twice")
        raise InputError(f"{source}: the features {quoted(one)} and {quoted(other)} name the same leaf")
