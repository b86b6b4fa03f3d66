"""With `AUTOTUNE_RECORD=FILE.csv`, counts the problems that an application meets, for `--shapes` to tune.

A problem is appended when it is first met and whenever its count has doubled, so a process that is killed loses no
problem and less than half of any count. At exit the rest is added, and equal problems are joined into one row.
"""

import atexit
import csv
import dataclasses
import functools
import io
import itertools
import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from autotune.backends.interface import Stream
from autotune.kernels.family import Family
from autotune.kernels.plan import BoundPlan
from autotune.paths import replace_file

_FIRST_COLUMNS = ("family", "m", "n", "k", "size", "batch", "inner", "dtype", "precision", "layout", "aligned")
# These follow the count, so a row that ends before them keeps its meaning.
_LATER_COLUMNS: tuple[str, ...] = ("weights", "activation", "quantized", "group", "zero_point", "activations")
_LATER_COLUMNS += ("transform", "hop", "power", "taps", "mode", "filters")
FIRST_HEADER = ",".join([*_FIRST_COLUMNS, "count"])
HEADER = ",".join([FIRST_HEADER, *_LATER_COLUMNS])
_COUNT = len(_FIRST_COLUMNS)  # the count's place in a row
_LOCK_SECONDS = 10
_Cells = tuple[str, ...]  # all but the count


def counter(family: Family[Any], problem: Any) -> Callable[[], None] | None:
    """Gives a function that counts one call, whoever runs it. It is None if recording is off."""
    if not (name := os.environ.get("AUTOTUNE_RECORD")):
        return None
    columns = (*_FIRST_COLUMNS[1:], *_LATER_COLUMNS)
    values = {column: getattr(problem, column, None) for column in columns}
    if not (values["group"] or values["quantized"]):  # With quantized weights, 0 stands for a whole column.
        values["group"] = None
    cells = itertools.starmap(_cell, values.items())
    return functools.partial(_recorder(name).record, (family.name, *cells))


def recorded(bound: BoundPlan, family: Family[Any], problem: Any) -> BoundPlan:
    """Wraps `bound` so that its runs are counted, if recording is on."""
    if not (count := counter(family, problem)):
        return bound

    def run(stream: Stream, *values: Any) -> None:
        bound.run(stream, *values)
        count()

    return dataclasses.replace(bound, run=run)


def _cell(column: str, value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    if column in ("hop", "power"):
        value = value or None
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    return "none" if (column, value) == ("aligned", "") else str(value)


class _Recorder:
    def __init__(self, path: Path) -> None:
        self._path, self._broken = path, False
        self._start()
        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[_Cells] = Counter()

    def record(self, problem: _Cells) -> None:
        with self._lock:
            if not self._counts and (pools := sys.modules.get("multiprocessing.util")):  # its workers skip `atexit`
                pools.Finalize(None, self._finish, exitpriority=0)
            count = self._counts[problem] = self._counts[problem] + 1
            if count.bit_count() == 1:
                self._write({problem: count - count // 2}, join=False)

    def _finish(self) -> None:
        with self._lock:
            if self._counts:
                self._write({problem: n - (1 << n.bit_length() - 1) for problem, n in self._counts.items()}, join=True)
                self._counts.clear()

    def _write(self, counts: Mapping[_Cells, int], *, join: bool) -> None:
        """Appends the counts, and with `join` merges equal rows. A fault warns once and ends the recording."""
        from filelock import FileLock  # slow to import

        if self._broken:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self._path}.lock", _LOCK_SECONDS):
                self._append(_text(counts))
                if join:
                    self._join()
        except (OSError, ValueError, csv.Error) as error:
            self._broken = True
            warnings.warn(f"cannot record to {self._path}: {error}", stacklevel=1)

    def _append(self, rows: str) -> None:
        with self._path.open("a+b") as file:
            file.seek(max(0, (size := file.tell()) - 1))
            ended = file.read(1) in (b"", b"\n")
            file.seek(0)
            header = file.readline(2 * len(HEADER)).decode("utf-8-sig").strip()
            if size and not (header.startswith(FIRST_HEADER) and f"{HEADER},".startswith(f"{header},")):
                raise ValueError("it holds something else")
            start = f"{HEADER}\n" if not size else "" if ended else "\n"
            if header == HEADER or not size:
                file.write((start + rows).encode())
                return
        widened = self._path.read_bytes().replace(header.encode(), HEADER.encode(), 1)
        self._replace(widened + (start + rows).encode())

    def _join(self) -> None:
        """Merges the rows of equal problems, unless the user has added a row of another form."""
        totals: Counter[_Cells] = Counter()
        header, *rows = filter(None, csv.reader(self._path.read_text("utf-8").splitlines()))
        if all(_COUNT < len(row) <= len(header) and row[_COUNT].isdecimal() and int(row[_COUNT]) for row in rows):
            for row in rows:
                cells = row + [""] * (len(header) - len(row))
                count = int(cells.pop(_COUNT))
                totals[tuple(cells)] += count
            self._replace(f"{HEADER}\n{_text(dict(totals.most_common()))}".encode())

    def _replace(self, contents: bytes) -> None:
        mode = self._path.stat().st_mode
        replace_file(self._path, contents)
        self._path.chmod(mode)


@functools.cache
def _recorder(name: str) -> _Recorder:
    return _Recorder(Path(name).expanduser().resolve())


def _text(counts: Mapping[_Cells, int]) -> str:
    text = io.StringIO()
    rows = ([*cells[:_COUNT], count, *cells[_COUNT:]] for cells, count in counts.items() if count)
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
