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


def is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def least_bytes(path: Path, cells: int) -> int:
    return cells * (4 if is_binary(path) else 0 if path.suffix.lower() == ".gz" else len("0\t"))


@contextmanager
def matrix_writer(
    path: Path, rows: Sequence[str], columns: Sequence[str], *, square: bool, draft: Path | None = None
) -> Iterator[Callable[[NDArray[np.float32]], None]]:
    """Yields a function that takes the next rows. The suffix chooses float32 `.npy`, or TSV that `.gz` packs."""
    binary = is_binary(path)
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
        matrix = stack.enter_context(_Draft(path, draft, packed=path.suffix.lower() == ".gz"))
        require_room(path, least_bytes(path, len(rows) * len(columns)))
        labels = _labels(stack, path, rows, columns, square) if binary else []
        if binary:
            matrix.write(npy_header(len(rows), len(columns)))
        else:
            matrix.write("\t".join(["", *columns]).encode() + b"\n")
            if formula := next(filter(_FORMULA.match, [*rows, *columns]), None):
                warn(
                    f"{path}: a spreadsheet would run the sample name {shown(formula)} as a formula; import it as text"
                )
        yield write
        if written != len(rows):
            raise ValueError(f"only {written} of {len(rows)} rows were written")
        _publish([*labels, matrix])


def adopt_npy(path: Path, draft: Path, rows: Sequence[str], columns: Sequence[str], *, square: bool) -> None:
    """Move a finished `.npy` file to `path`, and write its samples' names beside it."""
    with ExitStack() as stack:
        _publish([*_labels(stack, path, rows, columns, square), _Draft(path, draft)])


def _labels(stack: ExitStack, path: Path, rows: Sequence[str], columns: Sequence[str], square: bool) -> list["_Draft"]:
    drafts = []
    for suffix, names in [(".samples.txt", rows), (".against.txt", columns)][: 1 if square else 2]:
        drafts.append(stack.enter_context(_Draft(path.with_suffix(suffix))))
        drafts[-1].write("".join(f"{name}\n" for name in names).encode())
    return drafts


def _publish(drafts: Sequence["_Draft"]) -> None:
    for draft in drafts:
        draft.close()
    for draft in drafts:
        draft.publish()


def npy_header(rows: int, columns: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)})
    return header.getvalue()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def writable_target(path: Path) -> Path:
    """The file that writing `path` would replace. Its folder is made."""
    target = Path(os.path.realpath(path))
    with writing(path):
        if path.exists() and not path.is_file():
            raise OSError("it is a folder" if path.is_dir() else "it is not an ordinary file")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError("it is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
    return target


def require_room(path: Path, size: int) -> None:
    with writing(path):
        if size > (free := shutil.disk_usage(path.resolve().parent).free):
            raise OSError(f"it needs at least {size / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free")


class _Draft:
    """A file, by default a hidden one beside `path`, which takes its place or is removed."""

    def __init__(self, path: Path, draft: Path | None = None, *, packed: bool = False) -> None:
        self._path, self._packed = path, packed
        self._target = writable_target(path)
        self._draft = draft or self._target.parent / f".{uuid.uuid4().hex}.draft"
        self._files = ExitStack()

    def __enter__(self) -> "_Draft":
        with writing(self._path):
            self._file: BinaryIO | gzip.GzipFile = self._files.enter_context(self._draft.open("xb", buffering=2**20))
            if self._packed:
                self._file = self._files.enter_context(gzip.GzipFile("", "wb", 1, self._file, mtime=0))
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._files.close()
        self._draft.unlink(missing_ok=True)

    def write(self, content: bytes | memoryview) -> None:
        with writing(self._path):
            self._file.write(content)

    def close(self) -> None:
        with writing(self._path):
            self._files.close()

    def publish(self) -> None:
        with writing(self._path):
            if self._target.exists():
                shutil.copymode(self._target, self._draft)
            self._draft.replace(self._target)
