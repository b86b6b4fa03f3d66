"""16-bit products on Arc's matrix engines. Where there are none, the instruction is emulated, to check the rest."""

from collections.abc import Mapping, Sequence

from autotune.kernels.coefficients import Gpu, Xe
from autotune.kernels.expr import Number, ceil_div, maximum, where
from autotune.kernels.gemm.gpu_variant import WorkCost, overlapped
from autotune.kernels.gemm.operand import ANY_SHAPE, Shape
from autotune.kernels.gemm.packing import SQUARE, packing_pass, square_count
from autotune.kernels.gemm.xe import ENGINES, XeVariant
from autotune.kernels.plan import Arguments, Integer, Plan, Pointer, integers
from autotune.kernels.space import Conditions, Parameter, Value


class Xmx(XeVariant):
    name = "xmx"
    tile_k = SQUARE
    lanes = 8  # the instruction is defined for no other size, though the compiler accepts 16

    large_registers = Parameter("256 registers for a subgroup, not 128, and half as many subgroups", (1, 0))
    subgroup_m = Parameter("rows of C in a subgroup", (32, 8, 16))
    subgroup_n = Parameter("columns of C in a subgroup", (32, 8, 16))
    tile_m = Parameter("rows of C in a block", (128, 8, 16, 32, 64, 256))
    tile_n = Parameter("columns of C in a block", (128, 8, 16, 32, 64, 256))

    def why_unsupported(self) -> str | None:
        if "subgroups_of_8" not in self.device.features:
            return f"{self.name} needs Intel's subgroups of {self.lanes}"
        narrow = self.a.itemsize == 2 and self.a.dtype == self.b.dtype and self.acc_size == 4
        return super().why_unsupported() if narrow else f"{self.name} is for float16 and bfloat16"

    def suits_shape(self, shape: Shape) -> Number:
        return "xmx" in self.device.features

    @property
    def subgroups(self) -> Number:
        return (self.tile_m // self.subgroup_m) * (self.tile_n // self.subgroup_n)

    @property
    def registers(self) -> Number:
        return where(self.large_registers, 256, 128)

    @property
    def least_registers(self) -> Number:
        """Counts the accumulators, half an iteration of both operands, and addresses."""
        return self.subgroup_m * self.subgroup_n // self.lanes + self.subgroup_m + self.subgroup_n + 16

    def constraints(self) -> Conditions:
        yield "tile_m to be a multiple of subgroup_m", self.tile_m % self.subgroup_m == 0
        yield "tile_n to be a multiple of subgroup_n", self.tile_n % self.subgroup_n == 0
        yield "at most 32 subgroups", self.subgroups <= 32

    def heuristics(self) -> Conditions:
        yield "no spills", self.least_registers <= self.registers
        yield from self.tile_heuristics()
        yield from self.split_heuristics()
        yield from self.launch_heuristics()

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("large_registers", "subgroup_m", "subgroup_n", "tile_m", "tile_n")
        shapes = [(1, 32, 32, 128, 256), (1, 32, 32, 128, 128), (0, 32, 16, 64, 64)]
        shapes += [(0, 8, 16, 8, 64), (0, 16, 8, 64, 8)]
        return self.with_schedules([dict(zip(names, shape, strict=True)) for shape in shapes])

    def features(self) -> Sequence[Number]:
        return [self.subgroups, self.subgroup_m * self.subgroup_n, self.tile_m * self.tile_n]

    def seconds(self, shape: Shape) -> Number:
        """Counts the time that a vector engine spends on one subgroup's iteration."""
        device, clock = self.device, 1e-6 / self.device.clock_mhz
        engine_peak = device.peak(self.a.dtype, tensor_cores=True) / (device.units * ENGINES)
        products = 2 * SQUARE * self.subgroup_m * self.subgroup_n / engine_peak
        reads = 2 * SQUARE * (self.subgroup_m + self.subgroup_n) / Xe.l1_bytes_per_cycle * clock
        iteration = overlapped(products, reads) * (1 + (self.least_registers > self.registers))
        throughput = WorkCost(iteration, self.subgroup_m * self.subgroup_n * clock)
        latency = WorkCost(maximum(iteration, Gpu.memory_latency), 2 * Gpu.memory_latency)
        return self.packing_seconds(shape) + self.total_seconds(shape, throughput, latency)

    def packing_seconds(self, shape: Shape) -> Number:
        traffic = Xe.packing_bytes * shape.batch * shape.k * (shape.m + shape.n + SQUARE)
        return Gpu.launch_seconds + traffic / self.device.bandwidth

    def plan(self) -> Plan:
        k_iters, numbers = self.any_schedule.k_iters, {x: {"blocks": square_count(x)} for x in self.inputs}
        pack = packing_pass("xmx_pack", 128, integers(k_iters=k_iters), {"packed": "uint"}, numbers)
        inputs: Arguments = {}
        for x in self.inputs:
            strips = ceil_div(x.extent(ANY_SHAPE), SQUARE)
            inputs |= {x.name: Pointer(f"packed_{x.name}", "const uint"), f"strips_{x.name}": Integer(strips)}
            inputs[f"squares_{x.name}"] = Integer(where(x.matrices > 1, k_iters * strips, 0), wide=True)
        arguments, blocks = inputs | self.output_arguments, self.any_schedule.work_items
        mainloop = self.launch("xmx", arguments, blocks, self.subgroups * self.lanes, side=SQUARE)
        workspaces = {f"packed_{x.name}": square_count(x) * SQUARE**2 * x.itemsize for x in self.inputs}
        return self.with_reduction([pack, mainloop], workspaces, maximum(*ANY_SHAPE[:3]) < 2**30)
