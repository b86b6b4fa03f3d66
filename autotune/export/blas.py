"""What `--blas` adds to a GEMM export: the BLAS's GEMM on host arrays, as a shared library."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from autotune.backends.device import REAL_DTYPE, Device
from autotune.errors import InputError
from autotune.export.families import Contents, gemm_contents, gemm_function_name
from autotune.export.fusion import Fusion
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.runtime import record

FILES = "blas_*.[ch]"
_PARTS = ("internal.h", "calls.c", "route.c", "panels.c", "copies.c", "host.c", "types.c", "record.c", "measure.c")


class BlasType(NamedTuple):
    letter: str
    dtype: str
    ctype: str  # of an element, or of each part of a complex one
    precision: str = "ieee"
    function: str = ""  # the exported one that multiplies it. Without one, its calls go to the other BLAS.

    @property
    def is_complex(self) -> bool:
        return self.dtype in REAL_DTYPE


TYPES = (
    BlasType("s", "float32", "float"),
    BlasType("d", "float64", "double"),
    BlasType("c", "complex64", "float"),
    BlasType("z", "complex128", "double"),
)


def with_usual_types(device: Device, problems: Sequence[GemmProblem], precision: str) -> list[GemmProblem]:
    """Adds a problem in each of the BLAS's types that the device can run. `precision` applies to `s` and `c`."""
    usual = (GEMM.problem(1, x.dtype, precision if x.ctype == "float" else "ieee") for x in TYPES)
    return [*problems, *(p for p in usual if p.accumulator != "float64" or "float64" in device.features)]


def blas_contents(
    device: Device, root: Path, problems: Sequence[GemmProblem], fusions: Sequence[Fusion], precision: str
) -> Contents:
    """The contents of a GEMM export, with the BLAS's files added.

    The BLAS multiplies in `precision` where a problem has it, and never in a lower one that was merely tuned.
    """
    kinds = {(problem.dtype, problem.precision) for problem in problems}
    types = [_served(x, kinds, precision) for x in TYPES]
    if not any(x.function for x in types):
        raise InputError(f"--blas needs one of {', '.join(x.dtype for x in TYPES)}; add one to --dtype")
    contents = gemm_contents(device, root, problems, fusions, for_blas={x.function for x in types})
    templates = {f"blas_{part}": f"blas/{part}" for part in _PARTS}
    templates["blas_driver.c"] = "blas/opencl.c" if device.dialect == "opencl" else "blas/cuda.c"
    values = {"blas": types, "recording_header": record.HEADER, "first_recording_header": record.FIRST_HEADER}
    return contents._replace(values=contents.values | values, further_files=templates)


def _served(x: BlasType, kinds: set[tuple[str, str]], asked: str) -> BlasType:
    for precision in (asked, "ieee"):
        if (x.dtype, precision) in kinds:
            return x._replace(precision=precision, function=gemm_function_name(x.dtype, precision, Fusion()))
    return x
