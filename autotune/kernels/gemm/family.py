"""The GEMM family: its variants, and how its problems are named and checked."""

import functools
import itertools
import numbers
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.backends.interface import Context
from autotune.errors import InputError
from autotune.kernels.family import Family, checked_flag, dtype_name
from autotune.kernels.gemm.cluster_k import ClusterK
from autotune.kernels.gemm.complex_reference import ComplexHarness
from autotune.kernels.gemm.complex_tiled import ComplexTiled
from autotune.kernels.gemm.cpu import Cpu
from autotune.kernels.gemm.cpu_skinny import CpuDirect, CpuDot
from autotune.kernels.gemm.eight_bit import EightBit
from autotune.kernels.gemm.few_rows import FewRows
from autotune.kernels.gemm.mma import Mma, Shifted
from autotune.kernels.gemm.naive import Naive
from autotune.kernels.gemm.narrow_reference import NarrowHarness
from autotune.kernels.gemm.operand import Shape
from autotune.kernels.gemm.problem import PART_UNITS, GemmProblem, dense_problem
from autotune.kernels.gemm.quantization import BLOCK, E4M3, Scheme, dtype_of_problem
from autotune.kernels.gemm.reference import GemmHarness
from autotune.kernels.gemm.repacked import Repacked
from autotune.kernels.gemm.subgroup import Subgroup
from autotune.kernels.gemm.tiled import Tiled
from autotune.kernels.gemm.weight_only import CpuWeightOnly, WeightOnly
from autotune.kernels.gemm.weight_only_mma import WeightOnlyMma
from autotune.kernels.gemm.weight_only_wgmma import WeightOnlyWgmma
from autotune.kernels.gemm.wgmma import Wgmma
from autotune.kernels.gemm.xmx import Xmx
from autotune.kernels.harness import Harness, Peer
from autotune.kernels.space import Config

_READ_WEIGHTS = (WeightOnlyWgmma, WeightOnlyMma, WeightOnly, CpuWeightOnly)


class Gemm(Family[GemmProblem]):
    name = "gemm"
    problem_type = GemmProblem
    axes = Shape._fields
    has_libraries = True
    variants = (
        *(Wgmma, ClusterK, Mma, Shifted, Xmx, Tiled, Repacked, Subgroup, FewRows, Cpu, CpuDirect, CpuDot, Naive),
        *(*_READ_WEIGHTS, EightBit, ComplexTiled),
    )

    def problem(
        self,
        size: int | Sequence[int],
        dtype: Any = None,
        precision: str = "ieee",
        layout: str | Sequence[str] = "row,row",
        batch: int = 1,
        weights: bool = False,
        activation: str | None = None,
        aligned: str | None = None,
        quantized: Any = None,
        group: int | EllipsisType | None = ...,
        zero_point: bool = False,
        activations: Any = None,
        **unknown: Any,
    ) -> GemmProblem:
        if unknown:
            known = ", ".join(name for name in GemmProblem.__struct_fields__[3:] if name != "thin")
            raise InputError(f"gemm has no option {min(unknown)!r}; it has {known}")
        layout = ",".join(map(str, layout)) if isinstance(layout, list | tuple) else "".join(str(layout).split())
        dtype, precision, activation = dtype_name(dtype, "float32"), str(precision), str(activation or "")
        usual_group = BLOCK if quantized and not activations else None
        scheme = scheme_of(quantized, usual_group if group is ... else group, zero_point, activations)
        settings = dtype_of_problem(dtype), precision.lower(), layout.lower(), batch, activation.lower(), scheme
        dense, weights = dense_problem(size, *settings), checked_flag(weights, "weights") or bool(quantized)
        aligned = dense.aligned if aligned is None else str(aligned).lower()
        if quantized and "b" not in aligned:
            raise InputError(f"quantized weights are always aligned, so `aligned` must have b; got {aligned!r}")
        return replace(dense, weights=weights, aligned="" if aligned == "none" else aligned)

    def require(self, device: Device, problem: GemmProblem) -> None:
        if problem.accumulator == "float64" and "float64" not in device.features:
            raise InputError(f"{device.name} has no float64")
        if problem.precision != "ieee" and "mma" not in device.features:
            raise InputError(
                f"precision {problem.precision!r} needs the tensor cores of sm_80 or later, through CUDA; "
                f"{device.id} ({device.name}) lacks them"
            )

    def peak(self, device: Device, problem: GemmProblem) -> float:
        if not device.features & {"mma", "xmx"} or not problem.for_tensor_cores:
            return device.peak(problem.real_dtype)
        if problem.precision == "split":
            return device.peak("float16", tensor_cores=True) / 3
        return device.peak(problem.real_dtype, tensor_cores=True)

    def harness(self, context: Context, problem: GemmProblem) -> Harness:
        kind = NarrowHarness if problem.is_narrow else ComplexHarness if problem.is_complex else GemmHarness
        return kind(context, problem)

    def libraries(self, harness: GemmHarness | ComplexHarness) -> Iterator[Peer]:
        from autotune.kernels.gemm.libraries import installed_libraries  # imported late: a call needs none

        return installed_libraries(harness)

    def plain(self, problem: GemmProblem) -> GemmProblem:
        """The product that a library runs: without an epilogue, and in the dtype of an unquantized model."""
        dtype = "bfloat16" if problem.itemsize == 1 else problem.dtype
        plain = GemmProblem(*problem.shape, dtype, problem.precision, problem.layout, problem.aligned, problem.weights)
        return replace(plain, thin=problem.thin)

    def stored_forms(self, problem: GemmProblem) -> Sequence[GemmProblem]:
        stored = GemmProblem(*(getattr(problem, name) for name in GemmProblem.__struct_fields__))
        return [stored, replace(stored, activation="")] if problem.activation else [stored]

    def carries_over(self, device: Device, problem: GemmProblem, config: Config) -> bool:
        """For few rows, no kernel that unpacks quantized weights first comes near one that reads them as they are."""
        if not problem.quantized or config["variant"] in {kind.name for kind in _READ_WEIGHTS}:
            return True
        return bool(self.variant(device, problem, config).estimate() < _weight_only_seconds(device, problem))

    def defaults(self, device: Device, problem: GemmProblem, *, first_only: bool = False) -> Iterator[Config]:
        """Yields the untuned configs. Quantized weights ignore `first_only`, as the entries may all be unquantized."""
        return super().defaults(device, problem, first_only=first_only and not problem.quantized)

    def bounds_library(self, measured: GemmProblem, problem: GemmProblem) -> bool:
        """Libraries are several times slower on misaligned operands."""
        return set(problem.aligned) <= set(measured.aligned)

    def edge_cases(self, problem: GemmProblem, config: Config) -> Iterator[GemmProblem]:
        """Yields partial tiles in the problem's own form, and with each operand in both layouts, aligned and not."""
        tile_m, tile_n, tile_k = (int(config.get(f"tile_{side}", 32)) for side in "mnk")
        shapes = [(5, 3, 1, 2), (tile_m + 1, 2 * tile_n - 1, 5 * tile_k + 3, 1), (2 * tile_m + 8, 8, 3 * tile_k, 3)]
        flipped = ",".join("col" if operand.row_major else "row" for operand in problem.operands[:2])
        forms = [(problem.layout, problem.aligned), *itertools.product((problem.layout, flipped), ("abc", ""))]
        if problem.quantized:  # Only A has other forms.
            forms = [(layout[:4] + "col", "abc" if aligned == "abc" else "b") for layout, aligned in forms[1:]]
            forms.insert(0, (problem.layout, problem.aligned))
        if problem.is_narrow:
            shapes.append((3, BLOCK + tile_n + 1, 4 * BLOCK + 40, 1))
        for (layout, aligned), (m, n, k, batch) in itertools.product(dict.fromkeys(forms), shapes):
            width = 2 * n if problem.epilogue.is_gated else n + PART_UNITS[0] * (problem.b_parts - 1)
            yield replace(problem, m=m, n=width, k=k, batch=batch, layout=layout, aligned=aligned)


def scheme_of(quantized: Any, group: Any, zero_point: Any, activations: Any) -> Scheme:
    """Reads the options as users give them. A type may be a name, or a dtype of NumPy or PyTorch."""
    if not (group is None or isinstance(group, numbers.Integral)):
        raise InputError(f"`group` is a whole number, or None for a scale for each column; got {group!r}")
    names = (dtype_name(x or None, "") for x in (quantized, activations))
    quantized, activations = ("float8" if name == E4M3 else name for name in names)
    return Scheme(quantized, int(group or 0), checked_flag(zero_point, "zero_point"), activations)


@functools.lru_cache(maxsize=16)
def _weight_only_seconds(device: Device, problem: GemmProblem) -> float:
    kinds = (kind for kind in _READ_WEIGHTS if kind(device, problem, {}).suits())
    defaults = (x for kind in kinds for x in GEMM.listed_defaults(device, problem, kind, first_only=False))
    return min((variant.estimate() for variant in defaults), default=float("inf"))


GEMM = Gemm()
