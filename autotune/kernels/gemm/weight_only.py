"""The kernels for few rows times quantized weights, whose time is that of reading and decoding the weights."""

from collections.abc import Mapping, Sequence

from autotune.kernels import occupancy
from autotune.kernels.coefficients import Cpu, Gpu, Narrow as Cost, WeightOnly as Portable
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up
from autotune.kernels.gemm.few_rows import usable_registers
from autotune.kernels.gemm.gpu_variant import overlapped
from autotune.kernels.gemm.operand import ALIGNMENT, ANY_SHAPE, Shape
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.quantization import BLOCK
from autotune.kernels.gemm.unpacking import with_rounded_rows
from autotune.kernels.gemm.variant import SIDES, GemmVariant
from autotune.kernels.plan import Arguments, Plan, integers
from autotune.kernels.space import Conditions, Parameter, Value

_MOST_ROWS = 64  # beyond them, it is faster to unpack the weights for a kernel with larger tiles


class QuantizedRows(GemmVariant):
    """A block takes all of K, so there is one launch and no workspace."""

    fuses_gate = True
    tile_m = Parameter("rows of C in a block", (1, 2, 4, 8))

    @classmethod
    def as_read(cls, problem: GemmProblem) -> GemmProblem:
        return with_rounded_rows(problem)

    def why_unsupported(self) -> str | None:
        return None if self.problem.quantized else f"{self.name} is for quantized weights"

    def row_heuristics(self) -> Conditions:
        m = self.problem.m
        yield "a tile near the problem's rows", (self.tile_m < 2 * m) & (4 * self.tile_m >= min(m, 8))

    def instructions(self, shape: Shape) -> Number:
        """The whole product's scalar instructions. A block decodes its weights once for all its rows."""
        decoding = Cost.float8_decode if self.problem.quantized == "float8" else Cost.integer_decode
        scaling = self.tile_m * Cost.group_scale / (self.problem.group or BLOCK)
        blocks_m = 1.0 * shape.batch * ceil_div(shape.m, self.tile_m)
        return blocks_m * shape.n * round_up(shape.k, BLOCK) * (decoding + self.tile_m + scaling)

    def memory_seconds(self, shape: Shape) -> Number:
        return self.problem.scheme.bytes_per_weight * shape.n * shape.k / self.device.bandwidth

    def tile_arguments(self, tiles_n: Number) -> tuple[Arguments, Number]:
        """The arguments that all these kernels have, and their blocks."""
        tiles_m = ceil_div(ANY_SHAPE.m, self.tile_m)
        arguments = self.input_arguments | self.output_arguments | SIDES | integers(tiles_m=tiles_m, tiles_n=tiles_n)
        return arguments, ANY_SHAPE.batch * tiles_m * tiles_n


class GpuQuantizedRows(QuantizedRows):
    early_start = Parameter("trigger the next launch early (PDL)", (0, 1), rebuilds=False, detail=True)

    tile_n: Number
    threads: Number
    registers: Number

    @property
    def result_n(self) -> Number:
        """The columns of C in a block."""
        return self.tile_n // self.halves

    @property
    def register_limit(self) -> Number:
        return usable_registers(self.device, self.threads)

    def without_spills(self, configs: Sequence[Mapping[str, Value]]) -> list[Mapping[str, Value]]:
        variants = (self.with_defaults(self.device, self.problem, config) for config in configs)
        return [v.values for v in variants if v.registers <= v.register_limit]


class WeightOnly(GpuQuantizedRows):
    name = "weight_only"

    tile_m = Parameter("rows of C in a block", (1, 2, 4, 8))
    thread_n = Parameter("columns of B in a thread", (4, 2, 8))
    threads_k = Parameter("threads that share a column's K", (32, 4, 8, 16, 64, 128))
    threads = Parameter("threads in a block", (128, 64, 256))

    @property
    def tile_n(self) -> Number:
        return self.threads // self.threads_k * self.thread_n

    @property
    def runs(self) -> int:
        """A 16-byte vector holds that many runs of eight neighbours along K."""
        return ALIGNMENT // self.problem.scheme.bits

    @property
    def group_runs(self) -> int:
        """The runs of a vector that share a scale. Those of int4 are 32 apart."""
        return (self.problem.group or BLOCK) // 32 if self.runs == 4 else self.runs

    @property
    def slice_size(self) -> Number:
        """One thread of K's accumulators in shared memory. It is odd, against bank conflicts."""
        return self.tile_m * self.tile_n | 1

    @property
    def shared_bytes(self) -> Number:
        return 4 * self.threads_k * self.slice_size

    @property
    def registers(self) -> Number:
        decoded = 8 * (self.tile_m > 1)
        return self.thread_n * (4 * self.tile_m + 16 + decoded) + 2 * self.tile_m + 36

    def vectors(self, k: Number) -> Number:
        return round_up(k, BLOCK) // (8 * self.runs)

    def suits_shape(self, shape: Shape) -> Number:
        return (self.device.kind != "cpu") & (shape.m <= _MOST_ROWS)

    def constraints(self) -> Conditions:
        device = self.device
        yield "a column for each thread", self.threads_k <= self.threads
        yield f"at most {device.max_threads} threads", self.threads <= device.max_threads
        yield f"at most {device.shared_bytes} bytes of shared memory", self.shared_bytes <= device.shared_bytes

    def heuristics(self) -> Conditions:
        yield from self.row_heuristics()
        yield "a vector of K for each thread", self.threads_k <= self.vectors(self.problem.k)
        yield "a tile near the problem's columns", self.tile_n < 2 * self.problem.n + 15
        yield "no spills", self.registers <= self.register_limit
        yield "PDL only where it exists", (self.early_start == 0) | self.has_pdl

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        shapes = [(rows, columns, threads_k) for rows in (1, 2, 4, 8) for columns in (4, 2) for threads_k in (32, 8)]
        pdl = {"early_start": int(self.has_pdl)}
        names = "tile_m", "thread_n", "threads_k"
        return self.without_spills([dict(zip(names, shape, strict=True)) | pdl for shape in shapes])

    def features(self) -> Sequence[Number]:
        return [self.tile_n, self.registers]

    def seconds(self, shape: Shape) -> Number:
        device, blocks = self.device, shape.batch * ceil_div(shape.m, self.tile_m) * ceil_div(shape.n, self.tile_n)
        iters = ceil_div(self.vectors(shape.k), self.threads_k)
        idle = iters * self.threads_k / self.vectors(shape.k) * round_up(blocks, device.units) / blocks
        loading = 1 + Cost.load_a * self.tile_m / self.thread_n / (self.tile_m + Cost.integer_decode)
        saturated = Portable.issue * 2 * self.instructions(shape) * idle * loading / device.peak("float32")
        held = occupancy.blocks_per_sm(device, self.threads, self.shared_bytes, self.registers)
        alone = ceil_div(blocks, device.units * held) * (iters + 1) * Portable.memory_wait * Gpu.memory_latency
        memory = Portable.memory * self.memory_seconds(shape)
        return Portable.launch * Gpu.launch_seconds + overlapped(maximum(saturated, alone), memory)

    def plan(self) -> Plan:
        arguments, blocks = self.tile_arguments(ceil_div(ANY_SHAPE.n, self.tile_n))
        arguments |= integers(vectors=self.vectors(ANY_SHAPE.k))
        arguments |= integers(early_start=self.early_start) if self.has_pdl else {}
        launch = self.launch(self.name, arguments, blocks, self.threads, self.shared_bytes)
        return self.assemble([launch], {}, ANY_SHAPE.k < 2**30)


class CpuWeightOnly(QuantizedRows):
    name = "cpu_weight_only"
    most_columns = 256  # of C in a block

    micro_n = Parameter("columns of C held in registers", (2, 1, 4))
    tile_k = Parameter("K of A in local memory", (4096, 1024, 16384))

    def why_unsupported(self) -> str | None:
        return super().why_unsupported() if self.device.backend == "opencl" else f"{self.name} is written in OpenCL C"

    def suits_shape(self, shape: Shape) -> Number:
        return (self.device.kind == "cpu") & (shape.m <= _MOST_ROWS)

    @property
    def local_bytes(self) -> Number:
        return 4 * self.tile_m * (self.tile_k + self.problem.b_parts * (self.most_columns + self.micro_n))

    @property
    def has_registers(self) -> Number:
        """Whether the microkernel fits the vector registers.

        A vector of 16 floats takes several registers where they are narrower, and AVX has only 16.
        """
        registers = (16 if self.device.lanes == 8 else 32) * min(16, max(4, self.device.lanes)) // 16
        return self.tile_m * (self.micro_n + 1) + 4 <= registers

    def constraints(self) -> Conditions:
        yield f"at most {self.device.shared_bytes} bytes of local memory", self.local_bytes <= self.device.shared_bytes

    def heuristics(self) -> Conditions:
        yield from self.row_heuristics()
        yield "no spills", self.has_registers
        yield "a tile_k that K can use", self.tile_k < 4 * max(self.problem.k, 512)

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        shapes = [(1, 1, 4096), (2, 2, 4096), (2, 1, 4096), (4, 2, 4096), (8, 2, 4096)]
        configs = (dict(zip(("tile_m", "micro_n", "tile_k"), shape, strict=True)) for shape in shapes)
        return [config for config in configs if self.with_defaults(self.device, self.problem, config).has_registers]

    def seconds(self, shape: Shape) -> Number:
        return Cpu.launch + overlapped(
            2 * self.instructions(shape) / self.device.peak("float32"), self.memory_seconds(shape)
        )

    def plan(self) -> Plan:
        """Each core gets several tiles, so that one that is delayed holds up little."""
        columns = ANY_SHAPE.n // self.problem.b_parts
        tile_n = minimum(self.most_columns, round_up(ceil_div(columns, 4 * self.device.units), 16))
        arguments, blocks = self.tile_arguments(ceil_div(columns, tile_n))
        return self.assemble([self.launch(self.name, arguments | integers(tile_n=tile_n), blocks, threads=1)], {})
