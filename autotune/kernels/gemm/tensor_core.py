"""The base of the variants for NVIDIA's tensor cores."""

from collections.abc import Mapping
from typing import ClassVar

from autotune.backends.device import Device
from autotune.kernels.expr import Number
from autotune.kernels.gemm.gpu_variant import GpuVariant
from autotune.kernels.gemm.operand import Shape
from autotune.kernels.gemm.packing import Packing
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.quantization import E4M3, E5M2
from autotune.kernels.plan import Launch, Plan

PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", "float64": "f64"}
PTX_TYPES |= {"int8": "s8", E4M3: "e4m3", E5M2: "e5m2"}


class TensorCoreVariant(GpuVariant):
    instruction: ClassVar[str]
    in_place = False  # whether it reads misaligned 16-bit operands without packing them
    staging_ld = 40  # of a warp's epilogue staging buffer: 32 accumulators, padded against bank conflicts
    ptx_types: ClassVar = PTX_TYPES

    def __init__(self, device: Device, problem: GemmProblem, values: Mapping[str, Number]) -> None:
        super().__init__(device, problem, values)
        self.split_precision = problem.precision == "split"
        self.planes = 2 if self.split_precision else 1  # the parts that stand for one element
        tma = self.instruction == "wgmma"
        self.packing = Packing(
            device, self.inputs, split=self.split_precision, in_place=self.in_place, tma=tma, k_major=self.k_major_only
        )
        self.a, self.b = self.packing.operands

    @property
    def k_major_only(self) -> str:
        """The names of the operands that the mainloop reads in no other layout."""
        return ""

    def why_unsupported(self) -> str | None:
        if reason := super().why_unsupported():
            return reason
        if self.instruction not in self.device.features:
            return f"{self.name} needs {'sm_90' if self.instruction == 'wgmma' else 'sm_80 or later'}, through CUDA"
        is_mixed = self.a.dtype != self.b.dtype and not self.problem.is_narrow
        if is_mixed or (self.acc_size == 8) != (self.a.itemsize == 8):
            return f"{self.name} needs A and B of one type, and float64 either for all operands or for none"
        return None if self.problem.for_tensor_cores else f"{self.name} takes float32 only in precision split or tf32"

    @property
    def staging_bytes(self) -> int:
        """The shared memory through which a warp's accumulators go, eight rows at a time, to a misaligned C."""
        return 8 * self.staging_ld * self.acc_size

    def peak_seconds(self, products: Number) -> Number:
        """The time that one SM's tensor cores take at their peak for that many of the problem's multiply-adds."""
        flops = 2.0 * products * (3 if self.split_precision else 1)
        return flops * self.device.units / self.device.peak(self.a.dtype, tensor_cores=True)

    def packing_seconds(self, shape: Shape) -> Number:
        return self.packing.seconds(shape)

    def with_packing(self, mainloop: Launch, guard: Number = True) -> Plan:
        launches = [*self.packing.launches(self.pdl_arguments), mainloop]
        return self.with_reduction(launches, self.packing.workspaces, self.packing.guard & guard)
