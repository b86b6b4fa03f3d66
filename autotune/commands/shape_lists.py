"""The problems that `--shapes` lists, and how often each was met."""

from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from autotune.commands import output
from autotune.errors import InputError
from autotune.formats.shapes import Row, read_shapes
from autotune.formats.sizes import parse_sizes
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem

_TRANSPOSES = ("transb", "transa")
_LAYOUTS = dict.fromkeys(("n", "false", "no", "0"), "row") | dict.fromkeys(("t", "c", "true", "yes", "1"), "col")
_COLUMNS = {  # those that are needed, and those that may be there
    "gemm": (("m", "n", "k"), ("dtype", "precision", "layout", "batch", "aligned", *_TRANSPOSES, "count", "family")),
    "fft": (("size",), ("dtype", "batch", "inner", "count", "family")),
}


def listed(family: str, path: Path, options: dict[str, Any]) -> tuple[list[Any], Counter[Any]]:
    """The problems, and their counts if the file has any. A row's cells override `options`."""
    required, optional = _COLUMNS[family]
    rows = read_shapes(path, required, optional)
    if not (rows := [row for row in rows if row.cells.get("family", "") not in _COLUMNS.keys() - {family}]):
        raise InputError(f"{path} lists no shapes for {family}")
    if ignored := [name for name, cell in rows[0].cells.items() if name and cell and name not in required + optional]:
        output.note(f"{path}: passing over the columns {ignored}; {', '.join(required + optional)} are read.")
    counts: Counter[Any] = Counter()
    for row in rows:
        try:
            if row.cells.get("family", "") not in ("", family):
                raise InputError(f"the family is gemm or fft; got {row.cells['family']!r}")
            problem = (_product if family == "gemm" else _transform)(row, options | _options(row, optional))
            counts[problem] += row.integer("count") if row.cells.get("count") else 1
        except InputError as error:
            raise InputError(f"{row.place}: {error}") from None
    return list(counts), counts if "count" in rows[0].cells else Counter()


def _options(row: Row, known: tuple[str, ...]) -> dict[str, Any]:
    given = {name for name in known if row.cells.get(name)}
    words = {name: row.cells[name] for name in given & {"dtype", "precision", "layout"}}
    return words | {name: row.integer(name) for name in given & {"batch", "inner"}}


def _product(row: Row, options: dict[str, Any]) -> GemmProblem:
    """With BLAS's columns transA and transB, a row is column-major as in BLAS, so A and B change places."""
    m, n, k = map(row.integer, "mnk")
    if row.cells.keys() & _TRANSPOSES:
        layouts = [_LAYOUTS.get(row.cells.get(name) or "n", "") for name in _TRANSPOSES]
        if not all(layouts) or row.cells.get("layout"):
            raise InputError("transA and transB must be N or T, and cannot stand with a layout")
        m, n, options["layout"] = n, m, layouts
    problem, aligned = GEMM.problem((m, n, k), **options), row.cells.get("aligned")
    return replace(problem, aligned="" if aligned == "none" else aligned) if aligned else problem


def _transform(row: Row, options: dict[str, Any]) -> FftProblem:
    text = row.cells["size"]
    size, *others = parse_sizes(text) if "x" in text or "×" in text else [row.integer("size")]
    if others:
        raise InputError(f"a row has one size, such as 1009 or 512x512; got {text!r}")
    return FFT.problem(size, **options)
