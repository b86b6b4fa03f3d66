"""Copy numbers of a marker gene, by which abundances are divided."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.errors import InputError
from autotune.formats.delimited import split_rows
from autotune.formats.features import NameMatcher
from autotune.formats.files import as_path, as_text, first_duplicate, open_input, quoted, warn
from autotune.formats.layouts import read_plain
from autotune.paths import PathLike


def load_copy_numbers(source: PathLike | Mapping[str, float] | Any) -> dict[str, float]:
    """`source` is a table of name and count, a mapping or a `pandas.Series`."""
    if hasattr(source, "items"):
        origin, pairs = "the copy numbers", [(str(name), count) for name, count in source.items()]
    else:
        path = as_path(source, "copy numbers must be a path, a mapping or a pandas.Series")
        with open_input(path) as file, as_text(path, file) as stream:
            rows, separator = split_rows(path, stream, lambda names: False)
            table = read_plain(path, rows, separator, ["id", "count"], lambda names: True)  # True: no column is skipped
        if len(table.columns) > 1:
            raise InputError(f"{path} has {len(table.columns):,} columns of numbers; copy numbers are one")
        origin, pairs = str(path), list(zip(table.rows, table.values.toarray()[:, 0].tolist(), strict=True))
    counts = {name: _count(origin, name, count) for name, count in pairs}
    if len(counts) < len(pairs) and (duplicate := first_duplicate(name for name, _ in pairs)):
        raise InputError(f"{origin}: {quoted(pairs[duplicate[0]][0])} appears twice")
    return counts


def _count(origin: str, name: str, count: Any) -> float:
    try:
        if 0 < float(count) < math.inf:
            return float(count)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{origin}: the count of {quoted(name)} must be a positive number; got {quoted(str(count))}")


def divisors(
    source: str, features: list[str], matched: NDArray[np.bool_], copy_numbers: Mapping[str, float]
) -> NDArray[np.float64]:
    """Each feature's copy number. Only the `matched` features need one."""
    counts = NameMatcher(copy_numbers, 0.0)(features).astype(np.float64)
    missing = matched & (counts == 0)
    if missing.any():
        example = quoted(features[missing.argmax()])
        if missing[matched].all():
            raise InputError(f"{source}: none of its features, such as {example}, has a copy number")
        warn(f"{source}: no copy number for {missing.sum():,} of its features, such as {example}; 1 is used")
    return np.where(counts > 0, counts, 1.0)
