"""A study's results, as plain data that a terminal, a chart and a page can each show. No text in them is markup."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]  # NaN where there is no value
    style: Literal["line", "points", "predicted"] = "line"
    noise: Sequence[float] = ()  # relative, for error bars


class Mark(NamedTuple):
    """A label that points at a place in a chart."""

    x: float
    y: float
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str  # with its unit
    y_label: str
    series: Sequence[Series]
    marks: Sequence[Mark] = ()
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Bars:
    """A chart with a horizontal bar for each label and series. A value may be negative, or NaN."""

    title: str
    x_label: str
    labels: Sequence[str]
    series: Mapping[str, Sequence[float]]
    log_x: bool = False
    errors: Sequence[float] = ()  # of the first series. A bar that is no longer than its error is drawn hollow.


@dataclass(frozen=True)
class TilePicture:
    """A kernel's tiles over the rows and columns of C, and in waves of so many, unless that is zero."""

    title: str
    size: tuple[int, int]
    tile: tuple[int, int]
    wave: int
    batch: int = 1
    splits: bool = False  # whether the last wave's tiles may be split along K


Picture = Chart | Bars | TilePicture


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Sequence[str] = ()  # the columns that are aligned to the right
    quiet: Collection[int] = ()  # the rows of experiments that found nothing
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Table | Picture]  # a string is a paragraph


@dataclass(frozen=True)
class Findings:
    """`--plot` draws the first chart, and `--json` prints `data`."""

    title: str
    sections: Sequence[Section]
    data: Mapping[str, Any] = field(default_factory=dict)

    def without_quiet_rows(self) -> "Findings":
        def kept(part: str | Table | Picture) -> list[str | Table | Picture]:
            if not (isinstance(part, Table) and part.quiet):
                return [part]
            rows = [row for i, row in enumerate(part.rows) if i not in part.quiet]
            return [replace(part, rows=rows, quiet=())] if rows else []

        sections = [Section(s.title, [left for part in s.parts for left in kept(part)]) for s in self.sections]
        return replace(self, sections=sections)
