"""Shape lists: a table with a row for each problem, as a spreadsheet or a person saves it."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from autotune.errors import InputError
from autotune.formats.headings import SUMMARY
from autotune.formats.sizes import MAX_SIZES, parse_sizes

_MAX_BYTES = 2**25
_FORMULA_ERROR = r"#(n/a|div/0!|(ref|value|num|null)!|name\?)"
_SEPARATORS = ",;\t| "


class Row(NamedTuple):
    """A row's place in its file, for messages, and its lower-case cells by column name."""

    place: str
    cells: dict[str, str]

    def integer(self, name: str) -> int:
        """Parse a cell. Spreadsheets' 1024.0 and 1,024 are accepted; 1.000 is not, as its value depends on locale."""
        text = self.cells.get(name, "")
        if match := re.fullmatch(r"([0-9]{1,18})(?:[.,]00?)?", text):
            return int(match[1])
        if re.fullmatch(r"[0-9]{1,3}([,'\s][0-9]{3}){1,5}", text) and not re.fullmatch(r"[0-9]+,000", text):
            return int(re.sub(r"\D", "", text))
        if (match := re.fullmatch(r"([1-9])\.([0-9]{1,30})e\+?([0-9]{1,2})", text)) and len(match[2]) >= int(match[3]):
            return Row(self.place, {name: f"{float(text):.1f}"}).integer(name)  # no digit was rounded away
        raise InputError(f"{name} must be a whole number in plain digits; got {text!r}")

    def shape(self, name: str) -> tuple[int, ...]:
        """Parse a cell that has one or more sides."""
        text = self.cells[name]
        shape, *others = parse_sizes(text) if "x" in text or "×" in text else [(self.integer(name),)]
        if others:
            raise InputError(f"a row has one {name}, such as 1009 or 512x512; got {text!r}")
        return shape


def read_shapes(path: Path, required: Sequence[str], optional: Collection[str]) -> list[Row]:
    """The rows below the header. A file with no header has just the `required` columns, in order."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MB")
        rows = list(_rows(path, text.split("\n"), required, optional))
    except (OSError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not rows:
        raise InputError(f"{path} lists no shapes")
    return rows


def _rows(path: Path, lines: list[str], required: Sequence[str], optional: Collection[str]) -> Iterator[Row]:
    start, separator, names = _header(path, lines, required)
    if repeated := [name for name in (*required, *optional) if names.count(name) > 1]:
        raise InputError(f"{path}, line {start}: the column {repeated[0]} appears twice")
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    for count, cells in enumerate(cells for cells in map(_cleaned, reader) if _is_shape(cells, names, required)):
        place = f"{path}, line {start + reader.line_num}"
        if count == MAX_SIZES:
            raise InputError(f"{path} lists more than the limit of {MAX_SIZES:,} shapes")
        if any(cells[len(names) :]):
            raise InputError(f"{place} has more cells than there are columns; quote a cell that holds {separator!r}")
        yield Row(place, dict(itertools.zip_longest(names, cells[: len(names)], fillvalue="")))


def _is_shape(cells: list[str], names: list[str], required: Sequence[str]) -> bool:
    """False for an empty row, a comment, a repeated header or a spreadsheet's total. `#7` may be a row's label."""
    first = next(filter(None, cells), "#")
    is_label = names[0] not in required and first[1:].isdigit()
    comment = first.startswith("#") and not re.fullmatch(_FORMULA_ERROR, first) and not is_label
    return not (comment or SUMMARY.fullmatch(first) or all(name in cells for name in required))


def _cleaned(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_#-]", "", cell) for cell in cells]


def _header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the number of lines before the data, the separator, and the column names. Spaces are the last resort."""
    top = [
        (number, separator, _cleaned(next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))
        for separator in _SEPARATORS
        for number, line in enumerate(lines[:100])
    ]
    first = next((number for number, line in enumerate(lines) if line.lstrip()[:1] not in ("", "#")), 0)
    for number, separator, cells in sorted(top, key=lambda found: found[0] < first):  # a comment as a last resort
        if set(required) <= set(_names(cells)):
            return number + 1, separator, _names(cells)
    for number, separator, cells in top:
        if number == first and len(cells) == len(required) and all(map(str.isdigit, cells)):
            return number, separator, list(required)
    raise InputError(f"{path} has no header with the columns {', '.join(required)}; it must be CSV in UTF-8")
