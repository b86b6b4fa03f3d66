"""Few rows times quantized weights on the tensor cores of sm_80 and later. The weights are decoded in registers."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from autotune.kernels import occupancy
from autotune.kernels.coefficients import Gpu, WeightOnlyMma as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, where
from autotune.kernels.gemm.gpu_variant import overlapped
from autotune.kernels.gemm.operand import ANY_SHAPE, Shape
from autotune.kernels.gemm.quantization import BLOCK
from autotune.kernels.gemm.tensor_core import PTX_TYPES
from autotune.kernels.gemm.weight_only import GpuQuantizedRows
from autotune.kernels.plan import Plan, integers
from autotune.kernels.space import Conditions, Parameter, Value

_MOST_ROWS = 256
_PREFETCH = 1024  # the `prefetch` of the defaults


class WeightOnlyMma(GpuQuantizedRows):
    name = "weight_only_mma"
    joins_parts = True

    tile_m = Parameter("rows of C in a block", (8, 16, 32))
    thread_n = Parameter("columns of B in a thread; a warp has eight times as many", (2, 4, 8))
    warps = Parameter("warps in a block, which share K", (8, 1, 2, 4, 16))
    stages = Parameter("blocks of 128 of K in a warp's ring", (2, 1, 3, 4))
    prefetch = Parameter("K of B prefetched to L2 under PDL", (0, 512, _PREFETCH, 2048), rebuilds=False, detail=True)

    @property
    def ptx_type(self) -> str:
        return PTX_TYPES[self.a.dtype]

    @property
    def line_bytes(self) -> int:
        """A column's block of K in shared memory. Eight bits are padded against bank conflicts."""
        return 64 if self.problem.scheme.bits == 4 else 160

    @property
    def groups(self) -> int:
        """The quantization groups in a block of K."""
        return BLOCK // (self.problem.group or BLOCK)

    @property
    def threads(self) -> Number:
        return 32 * self.warps

    @property
    def tile_n(self) -> Number:
        return 8 * self.thread_n

    @property
    def slice_size(self) -> Number:
        """One warp of K's accumulators in shared memory. Its rows are padded against bank conflicts."""
        return self.tile_m * (self.tile_n + 4)

    @property
    def shared_bytes(self) -> Number:
        rings = self.threads // 4 * self.stages * self.thread_n * self.line_bytes
        return maximum(rings, 4 * self.warps * self.slice_size)

    @cached_property
    def registers(self) -> Number:
        arrays = 1 + self.problem.zero_point
        inputs = self.thread_n * self.groups * arrays + 2 * self.tile_m
        accumulators = self.tile_m * (self.thread_n + 2) // 4
        return inputs + accumulators + self.thread_n * (self.problem.scheme.bits + 2 + 2 * arrays) + self.tile_m + 6

    def why_unsupported(self) -> str | None:
        if "mma" not in self.device.features:
            return f"{self.name} needs sm_80 or later, through CUDA"
        return super().why_unsupported() or (None if self.a.itemsize == 2 else f"{self.name} needs a 16-bit A")

    def suits_shape(self, shape: Shape) -> Number:
        return shape.m <= _MOST_ROWS

    def constraints(self) -> Conditions:
        device = self.device
        yield f"at most {device.shared_bytes} bytes of shared memory", self.shared_bytes <= device.shared_bytes

    def heuristics(self) -> Conditions:
        m, n, k, _ = self.problem.shape
        yield "a tile near the problem's rows", (self.tile_m < max(2 * m, 9)) & (2 * self.tile_m >= min(m, 32))
        yield "a block of K for each warp", self.warps <= ceil_div(k, BLOCK)
        yield "a tile near the problem's columns", self.tile_n < 2 * n + 15
        yield "stages that K can use", (self.stages - 2) * self.warps * BLOCK < k
        yield "no spills", self.registers <= self.register_limit
        yield "PDL wherever it exists", self.early_start == self.has_pdl
        yield "a prefetch only under PDL", (self.prefetch == 0) | self.has_pdl
        yield "a prefetch that K can use", self.prefetch < 4 * k

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("tile_m", "thread_n", "warps", "stages")
        shapes = [(8, 2, 8, 2), (8, 2, 4, 2), (8, 2, 16, 2), (8, 4, 16, 2), (8, 4, 4, 2), (16, 2, 8, 2)]
        shapes += [(16, 4, 8, 2), (16, 4, 2, 2), (16, 4, 16, 2), (32, 4, 8, 2), (32, 8, 4, 2)]
        pdl = {"early_start": int(self.has_pdl), "prefetch": _PREFETCH * self.has_pdl}
        return self.without_spills([dict(zip(names, shape, strict=True)) | pdl for shape in shapes])

    def features(self) -> Sequence[Number]:
        return [self.tile_n, self.threads, self.registers]

    def seconds(self, shape: Shape) -> Number:
        device, clock = self.device, 1e-6 / self.device.clock_mhz
        blocks = shape.batch * ceil_div(shape.m, self.tile_m) * ceil_div(shape.n, self.tile_n)
        iters = ceil_div(shape.k, BLOCK * self.warps)
        multiplying = (Cost.mma + Cost.group * self.groups) * self.tile_m / 8
        iteration = self.thread_n * (Cost.decode * self.problem.scheme.bits / 4 + multiplying)
        loading = Cost.a_byte * 2 * shape.k * minimum(shape.m, self.tile_m)
        summing = Cost.partial_sum * self.warps * self.tile_m * self.tile_n
        setup = Cost.stage * self.stages * self.warps
        cycles = overlapped(iters * iteration * self.threads / 32, loading) + summing + setup
        held = occupancy.blocks_per_sm(
            device, self.threads, self.shared_bytes, minimum(self.registers, self.register_limit)
        )
        waits = (Cost.memory_wait / self.stages + Cost.input_wait) * iters + Cost.first_wait
        alone = waits * Gpu.memory_latency + Cost.lone_issue * iters * iteration * clock
        per_sm = blocks / device.units
        saturated = (per_sm + Cost.uneven * (ceil_div(blocks, device.units) - per_sm)) * cycles * clock
        compute = overlapped(saturated, ceil_div(blocks, device.units * held) * alone)

        memory = Cost.memory * self.memory_seconds(shape)
        prefetched = self.prefetch / (self.prefetch + Cost.half_prefetch)
        launch = where(self.early_start, Cost.pdl_launch * (1 - Cost.prefetch_gain * prefetched), Cost.launch)
        launch = launch + Cost.crowded * minimum(1, per_sm / held) + Cost.long_prefetch * self.prefetch / _PREFETCH
        return launch * Gpu.launch_seconds + maximum(compute, memory) + Cost.memory_overlap * minimum(compute, memory)

    def plan(self) -> Plan:
        arguments, blocks = self.tile_arguments(ceil_div(ANY_SHAPE.n, self.tile_n))
        arguments |= integers(early_start=self.early_start, prefetch=self.prefetch) if self.has_pdl else {}
        launch = self.launch(self.name, arguments, blocks, self.threads, self.shared_bytes)
        return self.assemble([launch], {}, (ANY_SHAPE.k < 2**30) & self.keeps_to_parts(self.tile_n))
