"""The layouts of mothur, Bracken and Kraken. Each reader gives None for a table that is not in its layout."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from scipy import sparse

from autotune.formats.cells import NUMBER, Numbers, Row
from autotune.formats.files import bare_name, listed, quoted, warn
from autotune.formats.headings import is_annotation, plain
from autotune.formats.tables import Table
from autotune.formats.wide_form import Columns, read_columns

_RANKS = "SGFOCPKD"  # Kraken's codes, from species up
_SEARCHED = 20  # columns, for the headings that tell a layout
_READS = re.compile(r"(?i)[ _.]num\s*$")
_RANK_CODE = re.compile(rf"[UR{_RANKS}]\d*|-")


def read_mothur(path: Path, top: list[Row], rows: Iterable[Row], numbers: Numbers) -> Table | None:
    """Reads a mothur shared file. Of its labels, which are cutoffs for clustering, the first is used, as in mothur."""
    if not (found := _header(top, "label", "group", "num(otu|asv|phylotype)s")):
        return None
    header, (label, group, _) = found
    labels: dict[str, None] = {}

    def at_first_label() -> Iterator[Row]:
        for row in _below(header, rows):
            if row.cells != header.cells and not row.is_remark:
                labels[own := "".join(row.cells[label : label + 1]).strip()] = None
                if own == next(iter(labels)):
                    yield row

    others = (at for at, cell in enumerate(header.cells) if cell.strip() and at not in found[1])
    kept = [at for at in others if not is_annotation(header.cells[at], numeric=False)]
    table = read_columns(path, header, Columns(group, kept), at_first_label(), numbers)
    if len(labels) > 1:
        first, *skipped = labels
        warn(f"{path}: the label {quoted(first)} is read, and the rows of {listed(skipped)} are skipped")
    return table._replace(features_in="columns")


def read_bracken(path: Path, top: list[Row], rows: Iterable[Row], numbers: Numbers) -> Table | None:
    """One sample's estimated reads, or combined outputs with the columns NAME_num and NAME_frac for each sample."""
    if not (found := _header(top, "name", "taxonomylvl", "newestreads|.+frac")):
        return None
    header, (name, _, _) = found
    kept = [at for at, cell in enumerate(header.cells) if plain(cell) == "newestreads" or _READS.search(cell)]
    table = read_columns(path, header, Columns(name, kept), _below(header, rows), numbers)
    samples = [_READS.sub("", cell) if _READS.search(cell) else bare_name(path) for cell in table.columns]
    return table._replace(columns=samples, features_in="rows")


def read_kraken(path: Path, top: list[Row], rows: Iterable[Row], numbers: Numbers) -> Table | None:
    """A report's features are its species, or else the lowest rank that it has. Other reads are unclassified."""
    data = list(itertools.dropwhile(lambda row: not _is_kraken_row(row), top))
    if not data or not all(_is_kraken_row(row) or row.is_remark for row in data):
        return None
    width, codes, rows = data[0].width, list[str](), (row for row in rows if row.line >= data[0].line)

    def noting_codes() -> Iterator[Row]:
        for row in rows:
            if not row.is_remark:
                codes.append("".join(row.cells[width - 3 : width - 2]).strip())
                yield row

    header = Row(0, ["percent", "reads in the clade", *["other"] * (width - 3), "name"])
    table = read_columns(path, header, Columns(width - 1, [1]), noting_codes(), numbers)
    reads, rank = table.values.toarray()[:, 0], min(set(codes) & set(_RANKS), key=_RANKS.index, default="S")
    kept = [at for at, code in enumerate(codes) if code == rank]
    total = reads[[at for at, name in enumerate(table.rows) if name in ("unclassified", "root")]].sum()
    features, counts = [table.rows[at] for at in kept], reads[kept].tolist()
    if (rest := total - sum(counts)) > 0:
        features, counts = [*features, "UNCLASSIFIED"], [*counts, rest]
    return Table(str(path), "taxon", features, [bare_name(path)], sparse.csr_array([counts]).T, "rows")


def _is_kraken_row(row: Row) -> bool:
    """Percent, reads in the clade, reads of the taxon itself, perhaps two counts of minimizers, rank, id and name."""
    if row.width not in (6, 8):
        return False
    *counts, code, taxon_id, name = (cell.strip() for cell in row.cells[: row.width])
    return bool(_RANK_CODE.fullmatch(code) and all(map(NUMBER.fullmatch, [*counts, taxon_id])) and name)


def _header(top: list[Row], *patterns: str) -> tuple[Row, list[int]] | None:
    """The row that has a heading for each pattern, and the columns of those headings."""
    for row in top:
        found = [
            next((at for at, x in enumerate(row.cells[:_SEARCHED]) if re.fullmatch(p, plain(x))), -1) for p in patterns
        ]
        if -1 not in found:
            return row, found
    return None


def _below(header: Row, rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if row.line > header.line)
