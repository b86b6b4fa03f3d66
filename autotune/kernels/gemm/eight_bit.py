"""The portable kernel for products of int8 or float8, with any scales for blocks."""

from collections.abc import Mapping, Sequence

from autotune.kernels import occupancy
from autotune.kernels.coefficients import Gpu, Narrow as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, round_up
from autotune.kernels.gemm.operand import ANY_SHAPE, Shape
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.variant import SIDES, GemmVariant
from autotune.kernels.plan import Plan, integers
from autotune.kernels.space import Conditions, Parameter, Value


class EightBit(GemmVariant):
    name = "eight_bit"

    tile_m = Parameter("rows of C in a block", (64, 8, 16, 32, 128))
    thread_m = Parameter("rows of C in a thread", (4, 1, 2, 8))
    tile_n = Parameter("columns of C in a block, all with one scale", (64, 16, 32, 128))
    thread_n = Parameter("columns of C in a thread", (4, 1, 2, 8))
    tile_k = Parameter("K in one iteration", (32, 16, 64))

    @classmethod
    def as_read(cls, problem: GemmProblem) -> GemmProblem:
        return problem

    @property
    def threads(self) -> Number:
        return self.tile_m // self.thread_m * (self.tile_n // self.thread_n)

    @property
    def shared_bytes(self) -> Number:
        return 4 * self.tile_k * (self.tile_m + self.tile_n + 2)

    @property
    def registers(self) -> Number:
        return 2 * self.thread_m * self.thread_n + 2 * (self.thread_m + self.thread_n) + 40

    def why_unsupported(self) -> str | None:
        return None if self.problem.itemsize == 1 else f"{self.name} is for int8 and float8"

    def constraints(self) -> Conditions:
        device = self.device
        yield f"at most {device.max_threads} threads", self.threads <= device.max_threads
        yield f"at most {device.shared_bytes} bytes of shared memory", self.shared_bytes <= device.shared_bytes

    def heuristics(self) -> Conditions:
        m, n, *_ = self.problem.shape
        yield "a tile near the problem's size", (self.tile_m < 2 * m + 7) & (self.tile_n < 2 * n + 15)
        yield "whole warps", self.threads % self.device.lanes == 0
        yield "no spills", self.registers <= occupancy.register_limit(self.device, self.threads)

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        shapes = [(64, 4, 64, 4), (32, 2, 32, 2), (8, 1, 32, 2)]
        return [dict(zip(("tile_m", "thread_m", "tile_n", "thread_n"), shape, strict=True)) for shape in shapes]

    def features(self) -> Sequence[Number]:
        return [self.threads, self.registers]

    def seconds(self, shape: Shape) -> Number:
        device, blocks = self.device, shape.batch * ceil_div(shape.m, self.tile_m) * ceil_div(shape.n, self.tile_n)
        reading = Cost.shared_read * (1 / self.thread_m + 1 / self.thread_n)
        copying = Cost.widening_copy * (1 / self.tile_m + 1 / self.tile_n)
        products = 1.0 * round_up(blocks, device.units) * self.tile_m * self.tile_n * round_up(shape.k, self.tile_k)
        saturated = 2 * products * (1 + reading + copying) / device.peak("float32")
        held = occupancy.blocks_per_sm(device, self.threads, self.shared_bytes, self.registers)
        alone = ceil_div(blocks, device.units * held) * ceil_div(shape.k, self.tile_k) * Gpu.memory_latency
        return Gpu.launch_seconds + maximum(saturated, alone)

    def plan(self) -> Plan:
        tiles = {"tiles_m": ceil_div(ANY_SHAPE.m, self.tile_m), "tiles_n": ceil_div(ANY_SHAPE.n, self.tile_n)}
        arguments = self.input_arguments | self.output_arguments | SIDES | integers(**tiles)
        blocks = ANY_SHAPE.batch * tiles["tiles_m"] * tiles["tiles_n"]
        return self.assemble([self.launch(self.name, arguments, blocks, self.threads, self.shared_bytes)], {})
