"""The rows of a text table or a sheet, and the numbers in their cells."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune.errors import InputError
from autotune.formats.files import quoted, warn
from autotune.formats.headings import SUMMARY, is_label

NUMBER = re.compile(r"\s*[+-]?((\d[\d.,]*+|[.,]\d++)(e[+-]?\d++)?\s*%?|nan|inf)\s*", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,'\s]\d{3})+([.,]\d+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def name(self) -> str:
        return next(filter(None, map(str.strip, self.cells)), "")

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith("#")

    @property
    def is_remark(self) -> bool:
        """Whether it is a comment, or starts like a spreadsheet's total."""
        return self.is_comment or bool(SUMMARY.fullmatch(self.name))

    @property
    def width(self) -> int:
        """The number of cells, not counting trailing empty ones."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1].strip()), 0)

    @property
    def numeric_width(self) -> int:
        """The number of cells up to the last numeric one. The first cell is a name, and never counts as numeric."""
        return next((at for at in range(len(self.cells), 1, -1) if NUMBER.fullmatch(self.cells[at - 1])), 0)

    @property
    def is_labelled(self) -> bool:
        return is_label(self.name)


class Numbers:
    """Parses a file's numbers, and follows whether its points and commas could separate thousands.

    `separator` is that of the cells. A sheet has none, and its numbers are never in doubt.
    """

    def __init__(self, path: Path, separator: str | None) -> None:
        self._path, self._separator = path, separator
        self._marks: dict[str, str] = {}  # where the point and the comma first appear in a number
        self._decimal_marks = set() if separator else {"."}  # those known not to separate thousands

    def parse(self, batch: Sequence[Row], cells: list[str], headings: Sequence[str]) -> NDArray[np.float64]:
        """Parses `cells`, which has a cell under each of the headings for each row of the batch."""
        joined, width = "\n".join(cells), len(headings)
        for mark in ".,":
            if mark in joined and not (mark in self._marks and mark in self._decimal_marks):
                marked = [at for at, cell in enumerate(cells) if mark in cell]
                self._marks.setdefault(mark, f"line {batch[marked[0] // width].line}: {quoted(cells[marked[0]])}")
                if not all(_MAYBE_THOUSANDS.fullmatch(cells[at]) for at in marked):
                    self._decimal_marks.add(mark)
        if "_" not in joined:  # Python would read 1_2 as twelve
            with suppress(ValueError):
                return np.array([cell.replace(",", ".") for cell in cells] if "," in joined else cells, np.float64)
        return np.array([self.one(cell, batch[at // width], headings[at % width]) for at, cell in enumerate(cells)])

    def one(self, cell: str, row: Row, heading: str) -> float:
        if NUMBER.fullmatch(cell := cell.strip()):
            with suppress(ValueError):
                return float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
        cause = f"{quoted(cell)} is not a plain number" if cell else "the cell is empty; write 0 if nothing was found"
        cure = "; save the table without separators of thousands" if _THOUSANDS.fullmatch(cell) else ""
        raise InputError(f"{self._path}, line {row.line}, column {quoted(heading)}: {cause}{cure}")

    def check_marks(self) -> None:
        """After the last batch, raises or warns if points and commas are mixed, or could separate thousands."""
        path, marks = self._path, self._marks
        if len(marks) == 2:
            raise InputError(f"{path}, {marks[',']} has a comma, but {marks['.']} has a point")
        for mark in marks.keys() - self._decimal_marks:
            cure = "save the table with tabs, decimal points and no separators of thousands"
            if mark == "," or self._separator == ";":
                raise InputError(f"{path}, {marks[mark]} could have decimals or thousands; {cure}")
            warn(
                f"{path}, {marks[mark]} is read with decimals, but every point could separate thousands; if so, {cure}"
            )
