"""Hopper's kernel for some tens or hundreds of rows times quantized weights, which it decodes for `wgmma`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from autotune.kernels import occupancy
from autotune.kernels.coefficients import Gpu, WeightOnlyWgmma as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.cluster_k import ClusterK
from autotune.kernels.gemm.gpu_variant import overlapped
from autotune.kernels.gemm.operand import Operand, Shape
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.quantization import BLOCK
from autotune.kernels.gemm.scheduler import Tile
from autotune.kernels.gemm.unpacking import with_rounded_rows
from autotune.kernels.gemm.warpgroup import (
    ADDRESS_REGISTERS,
    PRODUCER_REGISTERS,
    SWIZZLE,
    WARPGROUP,
    SmemLayout,
    reallocated_registers,
)
from autotune.kernels.plan import TensorMap
from autotune.kernels.space import Conditions, Parameter, Value

_MOST_SUMMED_ROWS = 128


class WeightOnlyWgmma(ClusterK):
    """The weights are the instruction's first operand, so `tile_m` counts columns of C, and `tile_n` its rows."""

    name = "weight_only_wgmma"

    tile_n = Parameter("rows of C in a cluster", (64, 8, 16, 32, 48, 96, 128, 192, 256))
    tile_m = Parameter("columns of B in a cluster", (128, 64, 192, 256))
    cluster = Parameter("blocks in a cluster, which each take a part of K", (1, 2, 3, 4, 6, 8))
    tile_k = Parameter("K in one iteration", (256, 128, 512))
    box, producer_registers = SWIZZLE, PRODUCER_REGISTERS

    @classmethod
    def as_read(cls, problem: GemmProblem) -> GemmProblem:
        return with_rounded_rows(problem)

    def why_unsupported(self) -> str | None:
        return super().why_unsupported() if self.problem.quantized else f"{self.name} is for quantized weights"

    def suits_shape(self, shape: Shape) -> Number:
        return True

    @property
    def tile(self) -> Tile:
        return self.tile_n, self.tile_m, self.tile_k

    @property
    def per_byte(self) -> int:
        return 8 // self.problem.scheme.bits

    @property
    def group_k(self) -> int:
        """The K that is decoded at once."""
        return self.problem.group or BLOCK

    @property
    def sums_groups(self) -> Number:
        """Whether a scale multiplies its group's sums in float32, which takes a second set of accumulators."""
        return (self.problem.group > 0) & (self.tile_n <= _MOST_SUMMED_ROWS)

    @property
    def scales_weights(self) -> Number:
        """Whether it multiplies the weights instead, which are then rounded to A's dtype as unpacked ones are."""
        return (self.problem.group > 0) & (self.tile_n > _MOST_SUMMED_ROWS)

    @property
    def weight_bytes(self) -> Number:
        """The bytes of weights in a stage."""
        return self.tile_m * self.tile_k // self.per_byte

    @cached_property
    def stage_bytes(self) -> Number:
        return self.weight_bytes + 2 * self.tile_n * self.tile_k

    @property
    def ring_bytes(self) -> Number:
        """The stages' memory, which later holds all the parts of the warps whose sums a block stores."""
        inbox = round_up(4 * self.groups, self.cluster) * 16 * self.tile_n * self.acc_size
        return maximum(self.stages * self.stage_bytes, inbox * (self.cluster > 1))

    @cached_property
    def registers(self) -> Number:
        return (
            self.tile_n // 2 * (1 + self.sums_groups)
            + self.group_k // 4
            + 8 * self.problem.zero_point
            + 8
            + ADDRESS_REGISTERS
        )

    @cached_property
    def launch_registers(self) -> Number:
        return occupancy.register_limit(self.device, WARPGROUP * (self.groups + 1))

    @property
    def consumer_registers(self) -> Number:
        return reallocated_registers(self.launch_registers, self.groups)

    @property
    def reallocates(self) -> Number:
        """Whether the producer is a whole warpgroup, which gives its registers to the consumers."""
        return self.registers > self.launch_registers

    @property
    def threads(self) -> Number:
        return WARPGROUP * self.groups + where(self.reallocates, WARPGROUP, 32)

    @cached_property
    def layouts(self) -> dict[str, SmemLayout]:
        as_bytes = replace(self.b, dtype="uint8", ld=self.b.ld // self.per_byte, matrices=1)
        length = self.tile_k // self.per_byte
        weights = SmemLayout(as_bytes, self.tile_m, length, min(length, 2 * SWIZZLE), 1, self.halves, self.per_byte)
        return {"smem_a": weights, "smem_b": SmemLayout(self.a, self.tile_n, self.tile_k, SWIZZLE, 1, 1)}

    def tensor_map(self, x: Operand, array: str, shape: Shape, box_width: int, box_rows: int) -> TensorMap:
        """The weights' bytes fill their rows in memory."""
        return super().tensor_map(x, array, shape._replace(k=x.ld) if x.name == "b" else shape, box_width, box_rows)

    def constraints(self) -> Conditions:
        # A scale for eight bits may be subnormal in float16.
        in_range = self.a.dtype == "bfloat16" or self.per_byte == 2
        yield "scales that A's dtype can hold", in_range | (self.scales_weights == 0)
        yield "its accumulators to fit the registers", self.registers <= self.consumer_registers
        room = self.device.shared_bytes
        yield f"at most {room} bytes of shared memory", self.shared_bytes <= room

    def heuristics(self) -> Conditions:
        m, n, *_ = self.problem.shape
        yield "a tile near the problem's rows", (min(m, 64) <= 2 * self.tile_n) & (self.tile_n < max(2 * m, 9))
        yield "a tile near the problem's columns", self.tile_m < 2 * n + 63
        yield from self.pipeline_heuristics()

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("tile_n", "tile_m", "cluster", "tile_k", "stages")
        shapes = [(64, 128, 1, 128, 4), (64, 128, 4, 128, 4), (64, 64, 2, 128, 5), (128, 128, 1, 128, 4)]
        shapes += [(128, 128, 2, 128, 4), (16, 128, 1, 256, 4), (16, 128, 4, 256, 4), (16, 64, 4, 256, 3)]
        shapes += [(32, 128, 1, 256, 3), (32, 128, 4, 256, 3), (256, 128, 1, 128, 3)]
        return [dict(zip(names, shape, strict=True), prefetch=4) for shape in shapes]

    def seconds(self, shape: Shape) -> Number:
        device, clock, blocks = self.device, 1e-6 / self.device.clock_mhz, self.blocks(shape)
        held, iters = self.resident, ceil_div(shape.k, self.tile_k * self.cluster)
        units = self.usable_units
        rounds, waves = ceil_div(blocks, units), ceil_div(blocks, units * held)

        # A warpgroup decodes, multiplies and scales in turn. Different ones overlap.
        multiplying = Cost.multiply * self.peak_seconds(64 * maximum(32, self.tile_n) * self.tile_k) / clock
        decoding = (Cost.decode + Cost.byte_decode * (self.per_byte == 1)) * self.tile_k / BLOCK
        scaling = (
            Cost.scale * self.tile_n * self.sums_groups / self.group_k
            + Cost.scale_weights * self.scales_weights / BLOCK
        )
        issuing = decoding + scaling * self.tile_k
        iteration = overlapped(self.groups * overlapped(multiplying, issuing), Cost.l2_byte * self.stage_bytes)
        in_turn = (multiplying + issuing + Cost.group_wait * self.tile_k / self.group_k) * clock
        lone_iteration = overlapped(in_turn, Cost.stage_wait * Gpu.memory_latency / self.stages)

        per_element = Cost.store + Cost.remote * (self.cluster > 1) + self.epilogue_cycles
        storing = (self.tile_m * self.tile_n * per_element + Cost.barriers * (self.cluster > 1)) * clock
        alone = iters * lone_iteration + Cost.first_wait * Gpu.memory_latency + storing
        compute = overlapped(rounds * (iters * iteration * clock + storing), waves * alone)
        memory = Cost.memory * self.problem.scheme.bytes_per_weight * shape.n * shape.k / device.bandwidth
        launch = (Cost.launch + Cost.crowded * minimum(1, blocks / (device.units * held))) * Gpu.launch_seconds
        both = maximum(compute, memory) + Cost.memory_overlap * minimum(compute, memory)
        return self.packing.seconds(shape) + launch + both
