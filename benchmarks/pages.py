"""Rewrites tables in the docs' pages of benchmarks, and leaves the rest of a page as it is."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "docs/benchmarks"
Row = Sequence[object]


def ratio(speedup: float) -> str:
    """A loss is in bold."""
    return f"**{speedup:.2f}**" if round(speedup, 2) < 1 else f"{speedup:.2f}"


def _lines(rows: Iterable[Row]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def _replace(page: Path, heading: str, first_cell: str, rows: Iterable[Row]) -> None:
    """Replaces the first run of lines under the heading whose first cell matches a pattern."""
    pattern = rf"^#+ {re.escape(heading)}\n(?:(?!#).*\n)*?((?:\| {first_cell} \|.*\n)+)"
    text = page.read_text()
    if not (found := re.search(pattern, text, re.MULTILINE)):
        raise LookupError(f"{page} has no such rows under the heading {heading}; add them by hand first")
    page.write_text(text[: found.start(1)] + _lines(rows) + text[found.end(1) :])


def replace_table(page: Path, heading: str, header: Row, rows: Iterable[Row]) -> None:
    _replace(page, heading, ".*?", [header, ["---"] * len(header), *rows])


def replace_rows(page: Path, heading: str, rows: Sequence[Row]) -> None:
    """The rows share their first cell, and take the place of those that have it now."""
    _replace(page, heading, re.escape(str(rows[0][0])), rows)
