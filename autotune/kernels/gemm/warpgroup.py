"""The base of the variants for Hopper, whose warpgroups issue `wgmma` on tiles that TMA has put in shared memory."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.backends.device import Device
from autotune.kernels.coefficients import Narrow, Wgmma as Cost
from autotune.kernels.expr import Expr, Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.epilogue import strided_arguments
from autotune.kernels.gemm.gate import HALF_SHAPE
from autotune.kernels.gemm.operand import ANY_SHAPE, Operand, Shape, part_names
from autotune.kernels.gemm.operations import OPERATIONS
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.quantization import BLOCK
from autotune.kernels.gemm.tensor_core import TensorCoreVariant
from autotune.kernels.gemm.unpacking import ROW_THREADS, with_float8_rows
from autotune.kernels.plan import Arguments, TensorMap, integers
from autotune.kernels.space import Conditions, Parameter, Value

WARPGROUP = 128  # threads
SWIZZLE = 64  # 16-bit elements in the widest box, whose rows are 128 bytes
ADDRESS_REGISTERS = 36  # that a consumer needs beside its accumulators
PRODUCER_REGISTERS, _MAX_CONSUMER_REGISTERS = 40, 232


def reallocated_registers(at_launch: Number, groups: Number) -> Number:
    """A consumer thread's registers, once the producer warpgroup has given up what it can through `setmaxnreg`."""
    return minimum(_MAX_CONSUMER_REGISTERS, (at_launch * (groups + 1) - PRODUCER_REGISTERS) // groups // 8 * 8)


@dataclass(frozen=True)
class SmemLayout:
    """An operand's tile in shared memory: its contiguous rows, cut along their length into swizzled TMA boxes."""

    operand: Operand
    extent: int  # the tile's M or N
    tile_k: int
    width: int  # of a box; the last may reach past the tile
    multicast: int  # blocks that each load some of the rows, for all of them
    halves: int  # 2 if the tile is the same columns of a gate's two matrices, side by side
    values_per_element: int = 1  # along K; 2 for bytes of int4

    @property
    def rows(self) -> int:
        return self.extent if self.operand.k_major else self.tile_k

    @property
    def box_bytes(self) -> int:
        return self.operand.itemsize * self.rows * self.width

    @property
    def boxes(self) -> int:
        """The TMA boxes along a row of the tile, or of one half of a gated tile."""
        return int(ceil_div(self.tile_k if self.operand.k_major else self.extent // self.halves, self.width))

    @property
    def copy_rows(self) -> int:
        """The rows of a box that one TMA instruction copies."""
        return self.rows // self.multicast // (self.halves if self.operand.k_major else 1)

    @property
    def descriptor(self) -> int:
        """wgmma's matrix descriptor, without the address. Its offsets count 16 bytes."""
        row_bytes = self.operand.itemsize * self.width
        leading_offset, stride_offset = 1 if self.operand.k_major else self.box_bytes // 16, 8 * row_bytes // 16
        return leading_offset << 16 | stride_offset << 32 | {128: 1, 64: 2, 32: 3}[row_bytes] << 62

    def offset(self, mn: int, k: int) -> int:
        """The bytes from the tile's start to row `mn` of A or column `mn` of B, at `k`."""
        row, x = (mn, k) if self.operand.k_major else (k, mn)
        return x // self.width * self.box_bytes + self.operand.itemsize * (row * self.width + x % self.width)


class WarpgroupVariant(TensorCoreVariant):
    """`tile_m` and `tile_n` are the sides of `first` and `second`, the instruction's own A and B.

    Those are the product's A and B, with one exception. In TF32, `wgmma` reads only K-major tiles from shared memory,
    but `first` may come from registers. So an N-major B goes there, and the kernel computes `transposed` tiles of C.
    Quantized weights go there too, since they are decoded in registers.
    """

    instruction = "wgmma"

    box: Number  # columns in a box of an N-major `second`
    groups_per_tile: Number  # the consumer warpgroups that multiply at once
    row_threads = Parameter("threads that round a row of A to float8", (ROW_THREADS, 64, 128, 512), detail=True)
    multicast: Number = 1  # blocks that share its tile

    def __init__(self, device: Device, problem: GemmProblem, values: Mapping[str, Number]) -> None:
        b = (read := self.as_read(problem)).operand("b")
        in_place = b.aligned and problem.precision != "split" and (b.k_major or b.itemsize > 1)  # and not packed first
        self.fuses_gate = self.joins_parts = in_place and (b.k_major or b.itemsize == 2)
        self.transposed = bool(read.quantized) or (in_place and b.itemsize == 4 and not b.k_major)
        super().__init__(device, problem, values)
        self.first, self.second = (self.b, self.a) if self.transposed else self.inputs

    def choices(self, name: str) -> Sequence[Value]:
        is_unused = name == "row_threads" and not (self.narrow and self.narrow.activations)
        return super().choices(name)[:1] if is_unused else super().choices(name)

    @classmethod
    def as_read(cls, problem: GemmProblem) -> GemmProblem:
        if problem.activations:
            return with_float8_rows(problem)
        return problem if problem.itemsize == 1 else super().as_read(problem)

    @property
    def k_major_only(self) -> str:
        return "ab" if self.problem.is_narrow else "a" if self.problem.precision == "tf32" else ""

    @property
    def promotes(self) -> bool:
        """Whether each block of K is summed on its own, and then scaled and added to the accumulators in float32.

        Without scales, float8 still needs that, because its instruction keeps only about 13 bits in a sum.
        """
        return self.problem.is_narrow and not self.problem.has_integer_sums

    @property
    def stages_scales(self) -> bool:
        """Whether the producer copies an eight-bit product's scales for blocks to shared memory, with each stage."""
        return bool(self.problem.group) and not self.problem.quantized

    @property
    def block_scale_bytes(self) -> Number:
        """The bytes of scales for one block of K: for the rows of the consumers' instructions, and each half of B."""
        return 4 * (round_up(self.tile_m, 64) + 2)

    @property
    def stage_scale_bytes(self) -> Number:
        return self.block_scale_bytes * (self.smem_k // BLOCK) if self.stages_scales else 0

    @property
    def releasing_threads(self) -> int:
        """The threads of a warpgroup that release a stage. `wgmma` ends for all at once, but their loads do not."""
        return WARPGROUP if self.stages_scales else 1

    def oriented(self, shape: Shape) -> Shape:
        return shape._replace(m=shape.n, n=shape.m) if self.transposed else shape

    @property
    def smem_k(self) -> Number:
        """The K of a stage. `tile_k` counts 16 bits at a time, so that a stage's bytes are the same in any dtype."""
        return 2 * self.tile_k // self.a.itemsize

    @property
    def loaded_n(self) -> Number:
        return self.tile_n if self.second.k_major else round_up(self.tile_n, self.box)

    @cached_property
    def stage_bytes(self) -> Number:
        return 2 * (self.tile_m + self.loaded_n) * self.tile_k

    def column_constraints(self) -> Conditions:
        if self.halves > 1:
            whole = 32 if self.b.k_major else 2 * self.box
            yield "whole boxes in each half of a gated tile", self.tile_n % whole == 0
        if self.stages_scales:
            yield "one of B's scales for the columns of a tile", BLOCK * self.halves % self.tile_n == 0

    def box_heuristics(self) -> Conditions:
        widest = (self.box == SWIZZLE) | ((self.tile_n % (2 * self.box * self.halves) > 0) & (not self.second.k_major))
        yield "the widest box that fits, or overshoots by little", widest & (self.loaded_n <= 1.25 * self.tile_n + 8)

    def multiply_seconds(self) -> Number:
        """The tensor cores' time for one iteration. An instruction always has 64 rows."""
        slowdown = maximum(1.0, Cost.wide_tile + Cost.narrow_tile / self.tile_n)
        slowdown = slowdown * (1 + Narrow.promotion * self.promotes / self.groups_per_tile)
        return self.peak_seconds(maximum(64, self.tile_m) * self.tile_n * self.tile[2]) * slowdown

    @property
    def epilogue_cycles(self) -> float:
        """The epilogue's cycles for each accumulator. Functions such as `exp` take far longer than an addition."""
        codes = (OPERATIONS[node.operation].code for node in self.problem.epilogue.statements)
        return sum(Cost.function if re.search(r"\w\(", code) else Cost.operation for code in codes) / self.halves

    def tma_cycles(self, shape: Shape) -> Number:
        """TMA's cycles in one iteration. It is slower for rows that start within a cache line or outside the array."""
        inputs, (m, n, *_) = (self.first, self.second), self.oriented(shape)
        ragged_a, ragged_b = (x.array == x.name and x.stored_shape(shape)[1] * x.itemsize % 128 > 0 for x in inputs)
        per_row = Cost.a_row + Cost.a_ragged * ragged_a + Cost.a_outside * maximum(0, 1 - m / self.tile_m)
        straddling = 0 if self.second.k_major else where(self.tile_n % SWIZZLE > 0, Cost.b_box / self.box, 0)
        outside = Cost.b_outside * maximum(0, 1 - n / self.tile_n)
        per_column = Cost.b_column + Cost.b_ragged * ragged_b + outside + straddling
        # Edge tiles reach outside too, and in a single wave the slowest block decides.
        exposed = 1 / ceil_div(self.schedule(shape).work_items, self.processors)
        edge_m = where(m > self.tile_m, minimum(1, (round_up(m, self.tile_m * self.multicast) - m) / self.tile_m), 0)
        edge_n = where(n > self.tile_n, (round_up(n, self.tile_n) - n) / self.tile_n, 0)
        per_row = per_row + (Cost.a_edge * edge_m + Cost.a_beyond * (edge_m >= 1)) * exposed
        per_column = per_column + Cost.b_edge * edge_n * exposed
        unshared = 1 + Cost.no_multicast * (self.multicast == 1)
        return (per_row * self.tile_m + per_column * self.loaded_n * unshared) * self.tile_k

    @cached_property
    def layouts(self) -> dict[str, SmemLayout]:
        widest = 2 * SWIZZLE // self.a.itemsize
        width = widest if self.second.k_major else self.box
        return {
            "smem_a": SmemLayout(self.first, self.tile_m, self.smem_k, widest, 1, 1),
            "smem_b": SmemLayout(self.second, self.tile_n, self.smem_k, width, self.multicast, self.halves),
        }

    @cached_property
    def part_starts(self) -> list[Number]:
        """The column at which each of B's matrices starts."""
        return [0, HALF_SHAPE.n] if self.halves > 1 else [0, *map(Expr, self.problem.start_names)]

    @property
    def c_shape(self) -> Shape:
        return HALF_SHAPE if self.halves > 1 else ANY_SHAPE

    def tensor_map(self, x: Operand, array: str, shape: Shape, box_width: int, box_rows: int) -> TensorMap:
        """TMA rounds float32 to TF32 as it loads, and is slow to fill a box that reaches outside the array.

        So a packed operand's map takes in the padding along M or N. Whatever that holds reaches no element of C.
        """
        (rows, length), dtype = x.stored_shape(shape), {1: "uint8", 2: "uint16", 4: "tfloat32"}[x.itemsize]
        length = x.ld if x.array != x.name and not x.k_major else length
        byte_strides = x.itemsize * x.ld, x.itemsize * where(x.matrices > 1, x.stride, x.ld)
        return TensorMap(array, dtype, (length, rows, x.matrices), byte_strides, (box_width, box_rows, 1))

    @property
    def input_arguments(self) -> Arguments:
        """A tensor map for A, and one for each of B's matrices."""
        shape, maps = self.packing.shape, Arguments()
        widths = [end - start for start, end in itertools.pairwise([*self.part_starts, shape.n])]
        for t in self.layouts.values():
            x = t.operand
            parts = len(widths) if x.name == "b" else 1
            for name, array, n in zip(part_names(x.name, parts), part_names(x.array, parts), widths, strict=False):
                maps[f"{name}_map"] = self.tensor_map(x, array, shape._replace(n=n), t.width, t.copy_rows)
        return maps | self.scale_arguments

    @property
    def scale_arguments(self) -> Arguments:
        blocks = integers(last_block=(ANY_SHAPE.k - 1) // BLOCK) if self.promotes and self.problem.scales else {}
        return strided_arguments(self.problem.scales) | blocks

    @property
    def matrix_arguments(self) -> Arguments:
        return integers(last_matrix_a=self.a.matrices - 1, last_matrix_b=self.b.matrices - 1)

    def guard(self, arguments: Arguments) -> Number:
        """The tensor maps must be within TMA's limits, and no tile may straddle two of B's matrices."""
        holds = self.keeps_to_parts(self.tile[1])
        for tensor in (argument for argument in arguments.values() if isinstance(argument, TensorMap)):
            holds &= (maximum(*tensor.shape) < 2**30) & (minimum(*tensor.byte_strides) > 0)
            holds &= maximum(*tensor.byte_strides) < 2**40
        if self.stages_scales and "a_scale" in arguments:  # The offsets within a tile have 32 bits.
            holds &= maximum(stride := Expr("a_scale_row_stride"), 0 - stride) < 2**22
        return holds
