"""The kernel for Intel's GPUs: block reads and broadcasts within a subgroup, and no local memory."""

from collections.abc import Mapping, Sequence

from autotune.kernels.coefficients import Gpu, Xe
from autotune.kernels.expr import Number, maximum, where
from autotune.kernels.gemm.gpu_variant import WorkCost
from autotune.kernels.gemm.operand import Shape
from autotune.kernels.gemm.scheduler import Tile
from autotune.kernels.gemm.xe import ENGINES, XeVariant
from autotune.kernels.occupancy import XE_REGISTER_WORDS
from autotune.kernels.plan import Plan
from autotune.kernels.space import Conditions, Parameter, Value


class Subgroup(XeVariant):
    name = "subgroup"

    lanes = Parameter("threads in a subgroup", (16, 8))
    thread_m = Parameter("rows of C in a thread, and in its subgroup", (16, 1, 2, 4, 8, 32))
    thread_n = Parameter("columns of C in a thread", (2, 1, 4))
    tile_m = Parameter("rows of C in a block", (64, 2, 4, 8, 16, 32, 128, 256))
    tile_n = Parameter("columns of C in a block", (128, 8, 16, 32, 64, 256))

    def why_unsupported(self) -> str | None:
        if "block_reads" not in self.device.features:
            return f"{self.name} needs the OpenCL extension cl_intel_subgroups"
        if {self.a.dtype, self.b.dtype, self.problem.accumulator} != {"float32"}:
            return f"{self.name} is for float32"
        return super().why_unsupported()

    def suits_shape(self, shape: Shape) -> Number:
        return self.device.kind == "gpu"

    @property
    def tile(self) -> Tile:
        return self.tile_m, self.tile_n, self.lanes

    @property
    def subgroups(self) -> Number:
        return (self.tile_m // self.thread_m) * (self.tile_n // (self.thread_n * self.lanes))

    @property
    def least_registers(self) -> Number:
        """The registers that a subgroup needs, fitted to where Intel's compiler starts to spill."""
        held_a = self.thread_m if self.a.row_major else where(self.thread_m < self.lanes, 8, 2)
        held_b = self.thread_n * (1 if self.b.row_major else 6)
        return (self.thread_m * self.thread_n + held_a + held_b) * self.lanes // XE_REGISTER_WORDS + 42

    def constraints(self) -> Conditions:
        yield "a subgroup size that the device has", (self.lanes == 16) | ("subgroups_of_8" in self.device.features)
        yield "tile_m to be a multiple of thread_m", self.tile_m % self.thread_m == 0
        yield "tile_n to be a multiple of thread_n times lanes", self.tile_n % (self.thread_n * self.lanes) == 0
        fits = (self.subgroups <= 64) & (self.subgroups * self.lanes <= self.device.max_threads)
        yield f"at most 64 subgroups and {self.device.max_threads} threads", fits

    def heuristics(self) -> Conditions:
        yield "no spills", self.least_registers <= self.registers
        yield from self.tile_heuristics()
        yield "at most 32 subgroups", self.subgroups <= 32
        yield from self.split_heuristics()
        yield from self.launch_heuristics()

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("lanes", "thread_m", "thread_n", "tile_m", "tile_n")
        shapes = [(16, 16, 2, 64, 128), (8, 16, 4, 64, 128), (16, 8, 2, 64, 64), (16, 8, 1, 32, 16)]
        shapes += [(8, 8, 1, 32, 8), (16, 1, 2, 2, 128)]
        configs = self.with_schedules([dict(zip(names, shape, strict=True)) for shape in shapes])
        return [
            c for c in configs if self.with_defaults(self.device, self.problem, c).least_registers <= self.registers
        ]

    def features(self) -> Sequence[Number]:
        return [self.subgroups, self.thread_m * self.thread_n * self.lanes, self.tile_m * self.tile_n]

    def seconds(self, shape: Shape) -> Number:
        """Counts the cycles that a vector engine spends on one subgroup's iteration."""
        device, lanes = self.device, self.lanes
        products = lanes * self.thread_m * self.thread_n * lanes * ENGINES / device.fma_per_clock
        reads = (self.thread_m if self.a.row_major else lanes) + lanes
        gathered = 1 if self.b.row_major else Xe.gather
        cache = 4 * lanes * (self.thread_m + gathered * self.thread_n * lanes) / Xe.l1_bytes_per_cycle
        waste = Xe.waste + Xe.spills * (self.least_registers > self.registers)
        narrow = (shape.m < self.thread_m) | (self.b.row_major & (shape.n < self.thread_n * lanes))
        issue = products + where(narrow, Xe.scalar_read * lanes, Xe.block_read * reads) + Xe.loop
        iteration = maximum(issue, cache) * waste / (device.clock_mhz * 1e6)
        alone = maximum(2 * iteration, Gpu.memory_latency * where(narrow, lanes / 2, 1))
        return self.total_seconds(shape, WorkCost(iteration, 0), WorkCost(alone, 2 * Gpu.memory_latency))

    def plan(self) -> Plan:
        arguments, blocks = self.input_arguments | self.output_arguments, self.any_schedule.work_items
        return self.with_reduction([self.launch("subgroup", arguments, blocks, self.subgroups * self.lanes)], {})
