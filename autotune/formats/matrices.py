"""Writing distance matrices, one stripe of rows at a time."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from autotune.formats.float_text import tab_separated
from autotune.formats.outputs import Draft, check_names, publish, require_disk_space, text_output


def is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def label_paths(path: Path) -> list[Path]:
    """The files beside a `.npy` matrix that name its rows and its columns."""
    return [path.with_suffix(suffix) for suffix in (".samples.txt", ".against.txt")] if is_binary(path) else []


def min_file_bytes(path: Path, cells: int) -> int:
    return cells * (4 if is_binary(path) else 0 if path.suffix.lower() == ".gz" else len("0\t"))


@contextmanager
def matrix_writer(
    path: Path, rows: Sequence[str], columns: Sequence[str], *, square: bool, temporary: Path | None = None
) -> Iterator[Callable[[NDArray[np.float32]], None]]:
    """Yield a function that writes the next rows: as float32 for `.npy`, else as TSV, which is gzipped for `.gz`."""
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
        matrix = stack.enter_context(
            Draft(path, temporary) if binary else text_output(path, [*rows, *columns], temporary)
        )
        require_disk_space(path, min_file_bytes(path, len(rows) * len(columns)))
        labels = _labels(stack, path, rows, columns, square) if binary else []
        matrix.write(npy_header(len(rows), len(columns)) if binary else "\t".join(["", *columns]).encode() + b"\n")
        yield write
        if written != len(rows):
            raise ValueError(f"only {written} of {len(rows)} rows were written")
        if binary:
            publish([*labels, matrix])


def publish_npy(path: Path, temporary: Path, rows: Sequence[str], columns: Sequence[str], *, square: bool) -> None:
    """Move a finished `.npy` file to `path`, and write its samples' names beside it."""
    with ExitStack() as stack:
        publish([*_labels(stack, path, rows, columns, square), Draft(path, temporary)])


def _labels(stack: ExitStack, path: Path, rows: Sequence[str], columns: Sequence[str], square: bool) -> list[Draft]:
    files = []
    for label_path, names in zip(label_paths(path), [rows] if square else [rows, columns], strict=False):
        files.append(stack.enter_context(Draft(label_path)))
        files[-1].write("".join(f"{name}\n" for name in names).encode())
    return files


def npy_header(rows: int, columns: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)})
    return header.getvalue()
