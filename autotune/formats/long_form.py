"""A table in long form, as R's tidyverse and phyloseq's `psmelt` give: a row for each feature in each sample."""

import itertools
from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from autotune.errors import InputError
from autotune.formats import headings
from autotune.formats.cells import NUMBER, Numbers, Row
from autotune.formats.files import check_limit, quoted, warn
from autotune.formats.tables import Axis, HasFeature, Table

_BATCH_ROWS = 2**10


class LongForm(NamedTuple):
    header: Row  # made up, if the file has none
    names: tuple[int, int]  # the columns of the two names. The features are first, if the header tells
    value: int


def find_long_form(top: list[Row], has_feature: HasFeature) -> LongForm | None:
    """A header names a column of samples and one of values; or else the rows are two names and a number."""
    rows = [row for row in top if len(row.cells) >= 3 and row.width >= 2 and (row.is_labelled or not row.is_remark)]
    above = list(itertools.takewhile(lambda row: not row.numeric_width, rows))
    data = rows[len(above) :]
    if form := next(filter(None, (_by_headings(header, rows[-1]) for header in above)), None):
        return None if _is_wide(form, data, has_feature) else form
    if not data or any(row.width > 3 or NUMBER.fullmatch(row.cells[1]) for row in data):
        return None
    second_headings = (row.cells[row.width - 2] for row in top if row.line <= data[0].line and row.width > 1)
    if any(headings.is_annotation(heading, numeric=False) for heading in second_headings):
        return None  # one sample, beside a column of ranks or remarks
    first = above[-1] if above else data[0]
    is_repeated = any(row.cells[at] == first.cells[at] for row in data for at in (0, 1))
    if is_repeated and first.cells[0].strip() and not any(row.is_labelled for row in (*above, first)):  # no header
        return LongForm(Row(first.line - 1, ["first name", "second name", "abundance"]), (0, 1), 2)
    has_repeats = len({row.name for row in data}) < len(data)
    return LongForm(first, (0, 1), 2) if first.width == 3 and has_repeats else None


def _is_wide(form: LongForm, data: list[Row], has_feature: HasFeature) -> bool:
    """Whether the headings mislead: features head other columns, or are found only in the column of samples."""
    features, samples = ([row.cells[at].strip() for row in data if at < len(row.cells)] for at in form.names)
    others = [cell.strip() for at, cell in enumerate(form.header.cells) if at not in (*form.names, form.value)]
    return has_feature(others) or (form.names[1] == 0 and has_feature(samples) and not has_feature(features))


def _by_headings(header: Row, example: Row) -> LongForm | None:
    sample, value = _column(header, headings.is_sample_label), _column(header, headings.is_value_label)
    if sample is None or value is None:
        return None
    labels = headings.is_feature_label, headings.is_taxon_label, headings.is_label
    features = [at for label in labels if (at := _column(header, label, but=sample)) is not None]
    if header.width == 3 and not NUMBER.fullmatch(example.cells[third := 3 - sample - value]):
        features.append(third)
    return LongForm(header, (features[0], sample), value) if features else None


def _column(header: Row, fits: Callable[[str], bool], but: int | None = None) -> int | None:
    return next((at for at, cell in enumerate(header.cells) if at != but and fits(cell)), None)


def read_long(path: Path, form: LongForm, rows: Iterable[Row], numbers: Numbers) -> Table:
    """Reads the rows of a table in long form. A feature that is not listed for a sample is 0 there."""
    header, needed = form.header, max(*form.names, form.value) + 1

    def is_complete(row: Row) -> bool:
        return (
            len(row.cells) >= needed and row.width <= header.width and all(row.cells[at].strip() for at in form.names)
        )

    names: list[dict[str, int]] = [{}, {}]
    positions, values = [array("i"), array("i")], bytearray()
    data = (row for row in rows if row.line > header.line and row.cells != header.cells)
    data = (row for row in data if is_complete(row) or not row.is_remark)
    while batch := list(itertools.islice(data, _BATCH_ROWS)):
        if faulty := next(itertools.filterfalse(is_complete, batch), None):
            raise InputError(f"{path}, line {faulty.line}: a table in long form has two names and a number in each row")
        check_limit(path, len(positions[0]), "rows in long form")
        values += numbers.parse(batch, [row.cells[form.value] for row in batch], [header.cells[form.value]]).tobytes()
        for at, known, found in zip(form.names, names, positions, strict=True):
            found.extend(known.setdefault(row.cells[at].strip(), len(known)) for row in batch)
            check_limit(path, len(known), "features")
    numbers.check_marks()
    (first, row_of), (second, column_of) = map(_ordered, names, positions)
    cells = np.sort(row_of * len(second) + column_of)
    if (repeated := cells[1:][np.diff(cells) == 0]).size:
        pair = f"{quoted(first[repeated[0] // len(second)])} with {quoted(second[repeated[0] % len(second)])}"
        raise InputError(f"{path} is a table in long form, and lists {pair} twice")
    matrix = sparse.coo_array((np.frombuffer(values), (row_of, column_of)), (len(first), len(second)))
    stated: Axis | None = "rows" if headings.is_sample_label(header.cells[form.names[1]]) else None
    numbered = len(second) > 1 and len(first) == len(cells) and all(map(NUMBER.fullmatch, second))
    if stated and (numbered or (header.width > 3 and len(second) == len(cells) > 1)):
        sample, value = (quoted(header.cells[at]) for at in (form.names[1], form.value))
        warn(
            f"{path} is read in long form, with samples under {sample} and abundances under {value}, though no "
            f"{'feature' if numbered else 'sample'} has two rows. If it is a wide table, rename the column {value}"
        )
    return Table(str(path), header.cells[form.names[0]].strip(), first, second, matrix, stated)


def _ordered(known: dict[str, int], found: Sequence[int]) -> tuple[list[str], NDArray[np.int64]]:
    """The names, and each row's position among them. They are sorted, unless the file is grouped by them."""
    names, positions = list(known), np.array(found, np.int64)
    if (np.diff(positions) >= 0).all():
        return names, positions
    order = sorted(range(len(names)), key=names.__getitem__)
    return [names[at] for at in order], np.argsort(order)[positions]
