"""From a command's problem options to problems."""

from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.commands import output
from autotune.errors import InputError
from autotune.formats.shapes import Row, read_shapes
from autotune.formats.sizes import parse_sizes
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem

ONE_SIZE = "1024"
_OPTIONS = ("dtype", "precision", "layout")
_TRANSPOSES = ("transb", "transa")
_COLUMNS = (*_OPTIONS, "batch", *_TRANSPOSES)
_LAYOUTS = dict.fromkeys(("n", "false", "no", "0"), "row") | dict.fromkeys(("t", "c", "true", "yes", "1"), "col")


def usual_sizes(device: Device) -> str:
    return "128:2048:128,3072,4096,8192" if device.kind == "gpu" else "256,512,1024"


def gemm_problems(sizes: list[str] | None, shapes: Path | None, usual: str, **options: Any) -> list[GemmProblem]:
    GEMM.problem(1, **options)  # so that a bad option is not blamed on a row of the file
    typed = parse_sizes(",".join(sizes or [usual])) if sizes or not shapes else []
    rows = read_shapes(shapes, "mnk", _COLUMNS) if shapes else []
    if ignored := [name for row in rows[:1] for name in row.cells if name and name not in ("m", "n", "k", *_COLUMNS)]:
        output.note(f"{shapes}: passing over the columns {ignored}; beside m, n and k, {', '.join(_COLUMNS)} are read.")
    return list(
        dict.fromkeys([*(GEMM.problem(size, **options) for size in typed), *(_listed(r, options) for r in rows)])
    )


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
