"""Splitting delimited text into rows of cells, as QIIME, MetaPhlAn, R and spreadsheets write it."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from autotune.errors import InputError
from autotune.formats.cells import NUMBER, Row
from autotune.formats.files import BLANKS, check_limit, check_rows, numbered_lines
from autotune.formats.header import top_rows
from autotune.formats.long_form import find_long_form
from autotune.formats.tables import HasFeature

_SNIFF_CHARACTERS = 2**14  # of each of the first lines are used to detect the separator
_SPARE = 100  # rows or columns that may prove to be totals or annotations, and so count against no limit


def split_rows(path: Path, stream: TextIO, has_feature: HasFeature) -> tuple[Iterator[Row], str]:
    """The rows that are not blank, and the separator."""
    lines = numbered_lines(path, stream)
    top = [(number, line) for number, (line,) in top_rows(Row(number, [line]) for number, line in lines)]
    separator = _detect_separator([line for _, line in top])
    if top:
        _check_size(path, [line for _, line in top], separator, has_feature)
    rows = (Row(number, _split(path, number, line, separator)) for number, line in itertools.chain(top, lines))
    return rows, separator


def _detect_separator(lines: list[str]) -> str:
    """Detect the separator that yields the most numeric cells. Spaces are the last resort."""
    starts = [line[:_SNIFF_CHARACTERS].replace('"', "") for line in lines if not line.startswith("#")]

    def numbers(separator: str) -> tuple[int, int]:
        """How many follow a separator, and how many start a line."""
        rows = [start.split(separator) for start in starts if separator in start]
        numeric = [[bool(NUMBER.fullmatch(cell)) for cell in cells] for cells in rows]
        return sum(sum(row[1:]) for row in numeric), sum(row[0] for row in numeric)

    if starts and all("\t" in start.strip() for start in starts[len(starts) // 2 :]):
        return "\t"
    best = max("\t;,", key=numbers)
    return best if any(numbers(best)) else " "


def _check_size(path: Path, top: list[str], separator: str, has_feature: HasFeature) -> None:
    """Refuse too many rows or columns before a cell is parsed. An axis holds samples if only the other has features."""

    def width(line: str) -> int:
        return re.subn(r"\S+", "", line)[1] - 1 if separator == " " else line.rstrip(BLANKS).count(separator)

    starts = [Row(0, _split(path, 0, line[:_SNIFF_CHARACTERS].replace('"', ""), separator)) for line in top]
    columns = width(top[-1])
    header = next(start for start, line in zip(starts, top, strict=True) if width(line) >= columns - 1)
    in_rows, in_columns = has_feature([start.cells[0] for start in starts]), has_feature(header.cells[1:])
    check_limit(path, columns - _SPARE, "samples" if in_rows and not in_columns else "features")
    if path.is_file():  # A pipe can be read only once.
        wide_rows = "samples" if in_columns and not in_rows else "features"
        check_rows(path, "rows in long form" if find_long_form(starts, has_feature) else wide_rows, len(top) + _SPARE)


def _split(path: Path, number: int, line: str, separator: str) -> list[str]:
    if '"' not in line:
        return (line.split() or [""]) if separator == " " else line.split(separator)
    try:
        return next(csv.reader([line.rstrip(" ")], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        if separator == "\t" or line.startswith("#"):  # QIIME does not quote, so there a quote is part of a name
            return line.split(separator)
        raise InputError(f"{path}, line {number}: a quoted cell does not end at a separator on that line") from None
