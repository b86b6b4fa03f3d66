"""From a command's problem options to problems."""

import math
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.commands import output
from autotune.commands.options import OnTree, Subject, given
from autotune.errors import InputError
from autotune.formats.shapes import Row, read_shapes
from autotune.formats.sizes import parse_sizes
from autotune.kernels.family import Family
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem

ONE_SIZE = "1024"
_USUAL_SIZES = {  # on a GPU, and on a CPU
    "gemm": ("128:2048:128,3072,4096,8192", "256,512,1024"),
    "fft": ("64:16777216:x2", "256,1024,4096"),
    "similarity": ("4096", "1024"),
}
_OPTIONS = ("dtype", "precision", "layout")
_TRANSPOSES = ("transb", "transa")
_COLUMNS = (*_OPTIONS, "batch", *_TRANSPOSES)
_LAYOUTS = dict.fromkeys(("n", "false", "no", "0"), "row") | dict.fromkeys(("t", "c", "true", "yes", "1"), "col")


def usual_sizes(family: Family[Any], device: Device) -> str:
    return _USUAL_SIZES[family.name][device.kind != "gpu"]


def problems_of(family: Family[Any], usual: str, subject: Subject, *more: OnTree) -> tuple[Family[Any], list[Any]]:
    """The problems, and the family that has their data. An option that the family lacks is an error."""
    options = given(subject, *more)
    sizes = options.pop("size", None)
    if family.name == "similarity":
        table = options.pop("table", None)
        if bool(table) != ("tree" in options) or (table and sizes):
            raise InputError("similarity takes a TABLE and its --tree; or neither, for --size generated samples")
        return family.subjects([table] if table else parse_sizes(",".join(sizes or [usual])), **options)
    return family, list(dict.fromkeys((_fft_problems if family is FFT else _gemm_problems)(sizes, usual, **options)))


def _fft_problems(sizes: list[str] | None, usual: str, points: int | None = None, **options: Any) -> list[Any]:
    problems = [FFT.problem(size, **options) for size in parse_sizes(",".join(sizes or [usual]))]
    if points is None:
        return problems
    if points < 1 or "batch" in options:
        raise InputError("--points must be at least 1, and takes the place of --batch")
    return [
        replace(problem, batch=max(1, points // (math.prod(problem.shape) * problem.inner))) for problem in problems
    ]


def _gemm_problems(sizes: list[str] | None, usual: str, shapes: Path | None = None, **options: Any) -> list[Any]:
    GEMM.problem(1, **options)  # so that a bad option is not blamed on a row of the file
    typed = parse_sizes(",".join(sizes or [usual])) if sizes or not shapes else []
    rows = read_shapes(shapes, "mnk", _COLUMNS) if shapes else []
    if ignored := [name for row in rows[:1] for name in row.cells if name and name not in ("m", "n", "k", *_COLUMNS)]:
        output.note(f"{shapes}: passing over the columns {ignored}; beside m, n and k, {', '.join(_COLUMNS)} are read.")
    return [*(GEMM.problem(size, **options) for size in typed), *(_listed(row, options) for row in rows)]


def _listed(row: Row, options: dict[str, Any]) -> GemmProblem:
    """With BLAS's columns transA and transB, a row is column-major as in BLAS, so A and B change places."""
    try:
        m, n, k = map(row.integer, "mnk")
        options = options | {name: row.cells[name] for name in _OPTIONS if row.cells.get(name)}
        if row.cells.get("batch"):
            options["batch"] = row.integer("batch")
        if row.cells.keys() & _TRANSPOSES:
            layouts = [_LAYOUTS.get(row.cells.get(name) or "n", "") for name in _TRANSPOSES]
            if not all(layouts) or row.cells.get("layout"):
                raise InputError("transA and transB must be N or T, and cannot stand with a layout")
            m, n, options["layout"] = n, m, layouts
        return GEMM.problem((m, n, k), **options)
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
