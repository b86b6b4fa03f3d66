"""Which leaf a feature's name means, and which side of a table holds the features."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from autotune.errors import InputError
from autotune.formats.biom import CORNER
from autotune.formats.files import shown
from autotune.formats.tables import Table, is_feature_label, is_label

_DECORATED = re.compile(r"(?i)otu[_ ](.+)|(?:t[_ ]{2})?sgb(\d+)(?:[_ ]group)?")
_RANK = re.compile(r"(?i)(?:^|\|)\s*([a-z])[_ ]{2}[^|]*+$")

Value = TypeVar("Value")


class Lookup(Generic[Value]):
    """Finds a name as it is, else without its decoration, else in the one spelling that is close to that."""

    def __init__(self, known: Mapping[str, Value], absent: Value) -> None:
        self._known, self._absent = known, absent

    def __call__(self, names: Sequence[str]) -> NDArray[np.generic]:
        known = self._known
        return np.array([known[name] if name in known else self._find(name) for name in names], type(self._absent))

    def _find(self, name: str) -> Value:
        last = name.rpartition("|")[2].strip()
        for form in (last, _bare(last)):
            if form in self._known:
                return self._known[form]
        return self._folded.get(_fold(name), self._folded.get(_fold(last), self._absent))

    @cached_property
    def _folded(self) -> dict[str, Value]:
        folded: dict[str, Value] = {}
        for name, value in self._known.items():
            key = name if name.isdigit() else _fold(name)
            folded[key] = self._absent if key in folded else value
        return folded


def _bare(name: str) -> str:
    """`OTU_123`, `t__SGB123` and `t__SGB123_group` are all `123`."""
    return (match[1] or match[2]) if (match := _DECORATED.fullmatch(name)) else name


def _fold(name: str) -> str:
    last = name.rpartition("|")[2] if "|" in name and _RANK.search(name) else name
    return _bare(last.strip()).casefold().replace(" ", "_")


def of_other_ranks(features: Sequence[str], matched: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where a table has a row for each rank of its lineages, the rows that repeat what the leaves' rank holds."""
    if not any("|" in name for name in features):
        return np.zeros(len(features), bool)
    ranks = np.array([match[1].lower() if (match := _RANK.search(name)) else "" for name in features])
    return np.isin(ranks, ["", *set(ranks[matched])], invert=True)


def oriented(table: Table, leaves: Mapping[str, int]) -> tuple[Table, NDArray[np.int64]]:
    """The table with its samples in rows, and the leaf of each column or -1."""
    lookup = Lookup(leaves, -1)
    down = lookup(table.rows).astype(np.int64)
    turned = table._replace(rows=table.columns, columns=table.rows, values=table.values.T)
    if table.corner == CORNER and (down >= 0).any():
        return turned, down
    if not is_label(table.corner) and lookup([table.corner])[0] != -1:
        raise InputError(f"{table.source} lacks the samples' names: its first cell is the leaf {shown(table.corner)}")
    across = lookup(table.columns).astype(np.int64)
    if (down < 0).all() and (across < 0).all():
        raise InputError(
            f"{table.source} names no leaf of the tree: its first row is {shown(table.rows[0])}, its first column "
            f"{shown(table.columns[0])}, and a leaf is {shown(next(iter(leaves), ''))}"
        )
    if (across >= 0).any() and ((down < 0).all() or not _features_are_rows(table, down >= 0, across >= 0)):
        return table, across
    return turned, down


def _features_are_rows(table: Table, down: NDArray[np.bool_], across: NDArray[np.bool_]) -> bool:
    """Both sides name leaves, as when samples are numbered. Some sign must point to one side, and none to the other."""

    def worded(names: list[str], matched: NDArray[np.bool_]) -> bool:
        return not all(names[at].isdigit() for at in np.flatnonzero(matched))

    def outweighs(one: NDArray[np.bool_], other: NDArray[np.bool_]) -> bool:
        return bool(one.mean() >= 2 * other.mean() and one.sum() >= other.sum())

    words_down, words_across = worded(table.rows, down), worded(table.columns, across)
    if words_down != words_across and (down if words_down else across).sum() > 1:
        return words_down
    for_rows, for_columns = is_feature_label(table.corner) or outweighs(down, across), outweighs(across, down)
    if for_rows == for_columns:
        row, column = table.rows[down.argmax()], table.columns[across.argmax()]
        raise InputError(
            f"{table.source}: both rows ({shown(row)}) and columns ({shown(column)}) name leaves of the tree, so "
            "either could be the samples; rename the samples, or put them in columns under the first heading '#OTU ID'"
        )
    return for_rows
