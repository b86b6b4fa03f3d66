"""Reads the problems that `--shapes` lists, and their call counts."""

import itertools
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from autotune.commands import output
from autotune.errors import InputError
from autotune.formats.shapes import Row, read_shapes
from autotune.kernels.families import REGISTRY


class ShapeList(NamedTuple):
    """A family's columns in a shape list. Any list may also have the columns `count` and `family`."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    problem: Callable[[Row, dict[str, Any]], Any]  # takes a row and its problem options


def listed(family: str, path: Path, *option_sets: dict[str, Any]) -> tuple[list[Any], Counter[Any]]:
    """Returns the problems, and their counts if the file has any.

    Each row is taken with each set of options, which its cells override. It counts once for each problem that it gives.
    """
    formats = {name: found for name, row in REGISTRY.items() if (found := resolve_name(row.commands).shape_list)}
    required, optional = formats[family].required, (*formats[family].optional, "count", "family")
    rows = read_shapes(path, required, optional)
    if not (rows := [row for row in rows if row.cells.get("family", "") not in formats.keys() - {family}]):
        raise InputError(f"{path} lists no shapes for {family}")
    if ignored := [name for name, cell in rows[0].cells.items() if name and cell and name not in required + optional]:
        output.note(f"{path}: passing over the columns {ignored}; {', '.join(required + optional)} are read.")
    calls: dict[tuple[Any, str], int] = {}  # by problem and row
    for options, row in itertools.product(option_sets, rows):
        try:
            if row.cells.get("family", "") not in ("", family):
                raise InputError(f"the family is {' or '.join(formats)}; got {row.cells['family']!r}")
            problem = formats[family].problem(row, options | _options(row, optional))
            calls[problem, row.place] = row.integer("count") if row.cells.get("count") else 1
        except InputError as error:
            raise InputError(f"{row.place}: {error}") from None
    counts: Counter[Any] = Counter()
    for (problem, _), count in calls.items():
        counts[problem] += count
    return list(counts), counts if "count" in rows[0].cells else Counter()


def _options(row: Row, known: tuple[str, ...]) -> dict[str, Any]:
    given = {name for name in known if row.cells.get(name)}
    texts = {name: row.cells[name] for name in given & {"dtype", "precision", "layout"}}
    return texts | {name: row.integer(name) for name in given & {"batch", "inner"}}
