"""The tiled kernel after a pass that packs the operands as it reads them fastest: aligned, and M- or N-major."""

from collections.abc import Mapping

from autotune.backends.device import Device
from autotune.kernels.coefficients import Gpu, Packing
from autotune.kernels.expr import Number, maximum, minimum
from autotune.kernels.gemm.operand import ANY_SHAPE, Shape
from autotune.kernels.gemm.packing import transposed_copy, transposing_pass
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.tiled import Tiled
from autotune.kernels.plan import Plan

_LEAST_REUSE = 700  # times that each packed element must be used for the pass to pay


class Repacked(Tiled):
    name = "repacked"

    def __init__(self, device: Device, problem: GemmProblem, values: Mapping[str, Number]) -> None:
        super().__init__(device, problem, values)
        self.packed = {x: transposed_copy(x, k_major=False) for x in self.inputs if x.k_major or not x.aligned}
        self.a, self.b = (self.packed.get(x, x) for x in self.inputs)

    def suits_shape(self, shape: Shape) -> Number:
        reuse = [x.extent((shape.n, shape.m)) for x in self.packed] or [0]
        return super().suits_shape(shape) & (minimum(*reuse) >= _LEAST_REUSE)

    def packing_seconds(self, shape: Shape) -> Number:
        elements = 1.0 * shape.batch * shape.k * sum(x.extent(shape) for x in self.packed)
        launch = Packing.transpose_launch * Gpu.launch_seconds * bool(self.packed)
        copying = Packing.transpose_traffic * elements * self.problem.itemsize / self.device.bandwidth
        return launch + copying

    def seconds(self, shape: Shape) -> Number:
        return self.packing_seconds(shape) + super().seconds(shape)

    def plan(self) -> Plan:
        if not self.packed:
            return super().plan()
        pack = transposing_pass(self.packed, self.pdl_arguments)
        workspaces = {x.array: x.elements(ANY_SHAPE) * x.itemsize for x in self.packed.values()}
        guard = maximum(ANY_SHAPE.k, *(x.extent(ANY_SHAPE) for x in self.packed)) < 2**30
        return self.with_reduction([pack, self.mainloop()], workspaces, guard)
