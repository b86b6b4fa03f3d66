"""With `AUTOTUNE_RECORD=FILE.csv`, counting the problems that an application meets, for `--shapes` to tune.

A problem is appended when it is first met and whenever its count has doubled, so a process that is killed loses no
problem and less than half of any count. At exit the rest is added, and equal problems are joined into one row.
"""

import atexit
import csv
import dataclasses
import functools
import io
import os
import threading
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autotune.backends.interface import Stream
from autotune.kernels.plan import Bound
from autotune.paths import replace_file

_COLUMNS = ("family", "m", "n", "k", "size", "batch", "inner", "dtype", "precision", "layout", "aligned")
_HEADER = ",".join([*_COLUMNS, "count"]) + "\n"
_LOCK_SECONDS = 10
_Cells = tuple[str, ...]


def recorded(bound: Bound, family: str, cells: Mapping[str, object]) -> Bound:
    """`bound` itself, unless its runs are to be counted."""
    if not (name := os.environ.get("AUTOTUNE_RECORD")):
        return bound
    meet, problem = _recorder(name).meet, (family, *(str(cells.get(column, "")) for column in _COLUMNS[1:]))

    def run(stream: Stream, *values: Any) -> None:
        bound.run(stream, *values)
        meet(problem)

    return dataclasses.replace(bound, run=run)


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

    def meet(self, problem: _Cells) -> None:
        with self._lock:
            count = self._counts[problem] = self._counts[problem] + 1
            if count.bit_count() == 1:
                self._write({problem: count - count // 2}, join=False)

    def _finish(self) -> None:
        with self._lock:
            if self._counts:
                self._write({problem: n - (1 << n.bit_length() - 1) for problem, n in self._counts.items()}, join=True)

    def _write(self, counts: Mapping[_Cells, int], *, join: bool) -> None:
        """The application goes on, whatever is wrong with the file."""
        from filelock import FileLock  # slow to import

        if self._broken:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self._path}.lock", _LOCK_SECONDS):
                with self._path.open("a+", encoding="utf-8") as file:
                    file.seek(0)
                    if (header := file.readline(len(_HEADER))) not in ("", _HEADER):
                        raise ValueError("it holds something else")
                    file.seek(0, os.SEEK_END)
                    file.write(_HEADER * (not header) + _text(counts))
                if join:
                    self._join()
        except (OSError, ValueError, csv.Error) as error:
            self._broken = True
            warnings.warn(f"cannot record to {self._path}: {error}", stacklevel=1)

    def _join(self) -> None:
        totals: Counter[_Cells] = Counter()
        _, *lines = self._path.read_text("utf-8").splitlines()
        for *problem, count in filter(None, csv.reader(lines)):
            totals[tuple(problem)] += int(count)
        replace_file(self._path, (_HEADER + _text(dict(totals.most_common()))).encode())


@functools.cache
def _recorder(name: str) -> _Recorder:
    return _Recorder(Path(name).expanduser().resolve())


def _text(counts: Mapping[_Cells, int]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*problem, count] for problem, count in counts.items() if count)
    return text.getvalue()
