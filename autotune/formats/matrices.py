"""Distance matrices, written a stripe of rows at a time, and whole or not at all."""

import gzip
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from autotune.errors import InputError
from autotune.formats.digits import tab_separated
from autotune.formats.files import first_repeat, shown, warn

_UNWRITABLE = re.compile("[\0-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]")
_FORMULA = re.compile(r'"?\s*([=@]|[+-](?![\d.]*$))')


def check_names(source: object, names: Sequence[str]) -> None:
    """Refuse the samples' names unless a matrix can be labelled with them."""
    for number, name in enumerate(names, 1):
        if not name.strip():
            raise InputError(f"{source}: sample {number:,} has no name")
        if _UNWRITABLE.search(name):
            raise InputError(f"{source}: the sample name {shown(name)} holds a tab, line break or control character")
    if repeat := first_repeat(names):
        raise InputError(
            f"{source}: samples {repeat[0] + 1:,} and {repeat[1] + 1:,} are both {shown(names[repeat[0]])}"
        )


@contextmanager
def matrix_writer(
    path: Path, rows: Sequence[str], columns: Sequence[str], *, square: bool
) -> Iterator[Callable[[NDArray[np.float32]], None]]:
    """Yields a function that takes the next rows. The suffix chooses float32 `.npy`, or TSV that `.gz` packs."""
    binary, packed = path.suffix.lower() == ".npy", path.suffix.lower() == ".gz"
    for names in (rows,) if square else (rows, columns):
        check_names(path, names)
    written = 0

    def write(stripe: NDArray[np.float32]) -> None:
        nonlocal written
        if stripe.shape[1:] != (len(columns),) or written + len(stripe) > len(rows):
            raise ValueError(f"a stripe of {stripe.shape} does not fit at row {written} of {len(rows), len(columns)}")
        if binary:
            matrix.write(np.ascontiguousarray(stripe, "<f4").data)
        else:
            for row, line in enumerate(tab_separated(stripe), written):
                matrix.write(b"%b\t%b\n" % (rows[row].encode(), line))
        written += len(stripe)

    with ExitStack() as stack:
        matrix = stack.enter_context(_Draft(path, packed=packed))
        drafts = [matrix]
        if binary:
            matrix.require_room(4 * len(rows) * len(columns))
            matrix.write(_npy_header(len(rows), len(columns)))
            for suffix, names in [(".samples.txt", rows), (".against.txt", columns)][: 1 if square else 2]:
                drafts.insert(0, stack.enter_context(_Draft(path.with_suffix(suffix))))
                drafts[0].write("".join(f"{name}\n" for name in names).encode())
        else:
            matrix.require_room(0 if packed else len("0\t") * len(rows) * len(columns))
            matrix.write("\t".join(["", *columns]).encode() + b"\n")
            if formula := next(filter(_FORMULA.match, [*rows, *columns]), None):
                warn(
                    f"{path}: a spreadsheet would run the sample name {shown(formula)} as a formula; import it as text"
                )
        yield write
        if written != len(rows):
            raise ValueError(f"only {written} of {len(rows)} rows were written")
        for draft in drafts:
            draft.close()
        for draft in drafts:
            draft.publish()


def _npy_header(rows: int, columns: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)})
    return header.getvalue()


class _Draft:
    """A hidden file beside `path`, which takes its place or is removed."""

    def __init__(self, path: Path, *, packed: bool = False) -> None:
        self._path, self._packed = path, packed
        self._target = Path(os.path.realpath(path))
        self._draft = self._target.parent / f".{uuid.uuid4().hex}.draft"
        self._files = ExitStack()

    def __enter__(self) -> "_Draft":
        with self._reporting():
            if self._path.exists() and not self._path.is_file():
                raise OSError("it is a folder" if self._path.is_dir() else "it is not an ordinary file")
            if self._path.exists() and not os.access(self._path, os.W_OK):
                raise OSError("it is read-only")
            self._target.parent.mkdir(parents=True, exist_ok=True)
            self._file: BinaryIO | gzip.GzipFile = self._files.enter_context(self._draft.open("xb", buffering=2**20))
            if self._packed:
                self._file = self._files.enter_context(gzip.GzipFile("", "wb", 1, self._file, mtime=0))
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._files.close()
        self._draft.unlink(missing_ok=True)

    def require_room(self, size: int) -> None:
        with self._reporting():
            if size > (free := shutil.disk_usage(self._draft.parent).free):
                raise OSError(f"it needs at least {size / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free")

    def write(self, content: bytes | memoryview) -> None:
        with self._reporting():
            self._file.write(content)

    def close(self) -> None:
        with self._reporting():
            self._files.close()

    def publish(self) -> None:
        with self._reporting():
            if self._target.exists():
                shutil.copymode(self._target, self._draft)
            self._draft.replace(self._target)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror or error}") from None
