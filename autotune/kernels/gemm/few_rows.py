"""The GPU kernel for few rows of A, whose time is that of reading B: B goes from memory straight to registers."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from autotune.backends.device import Device
from autotune.kernels import occupancy
from autotune.kernels.coefficients import FewRows as Cost, Gpu
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, where
from autotune.kernels.gemm.gpu_variant import overlapped
from autotune.kernels.gemm.operand import ALIGNMENT, ANY_SHAPE, Operand, Shape
from autotune.kernels.gemm.variant import SIDES, GemmVariant
from autotune.kernels.plan import Plan, integers
from autotune.kernels.space import Conditions, Parameter, Value

_MOST_ROWS, _MOST_MMA_ROWS = 16, 128  # beyond them, kernels that keep tiles in shared memory are faster
_INTEL_REGISTERS = 112  # of 128, in subgroups of 8
_PREFETCH = 1024  # the `prefetch` of the defaults


def usable_registers(device: Device, threads: Number) -> Number:
    limit = occupancy.register_limit(device, threads)
    return minimum(limit, _INTEL_REGISTERS) if device.xe else limit


class FewRows(GemmVariant):
    """A block's threads share K, so there is one launch and no workspace. 16-bit operands use `mma.sync` from sm_80."""

    name = "few_rows"
    fuses_gate = joins_parts = True

    tile_m = Parameter("rows of C in a block", (8, 1, 2, 4, 16, 32, 64))
    tile_n = Parameter("columns of B in a block", (16, 8, 32, 64, 128))
    thread_n = Parameter("columns of B in a thread", (2, 4, 8))
    threads = Parameter("threads in a block", (256, 64, 128, 512))
    vectors = Parameter("16-byte vectors of K that a thread takes in one iteration", (1, 2, 4, 8))
    early_start = Parameter("trigger the next launch early (PDL)", (0, 1), rebuilds=False, detail=True)
    prefetch = Parameter("K of B prefetched to L2 under PDL", (0, 256, _PREFETCH, 4096), rebuilds=False, detail=True)

    @property
    def uses_mma(self) -> bool:
        return "mma" in self.device.features and self.b.itemsize == 2

    @property
    def can_prefetch(self) -> bool:
        return self.has_pdl and self.b.aligned

    @property
    def vector(self) -> int:
        """The elements in 16 bytes."""
        return ALIGNMENT // self.b.itemsize

    @property
    def thread_m(self) -> Number:
        """The rows of A that a thread loads. For `mma.sync`, eight threads share the tile's."""
        return self.tile_m // 8 if self.uses_mma else self.tile_m

    @property
    def threads_n(self) -> Number:
        return self.tile_n // self.thread_n

    @cached_property
    def threads_k(self) -> Number:
        return self.threads // self.threads_n

    @property
    def slices(self) -> Number:
        """The partial sums of each element. `mma.sync` adds four threads' by itself."""
        return self.threads_k // 4 if self.uses_mma else self.threads_k

    @property
    def tile_k(self) -> Number:
        return self.threads_k * self.vectors * self.vector

    @property
    def slice_size(self) -> Number:
        """A slice's accumulators in shared memory. It and its rows have odd lengths, against bank conflicts."""
        return self.tile_m * (self.tile_n + 1) | 1

    @property
    def shared_bytes(self) -> Number:
        return self.slices * self.slice_size * self.acc_size

    def loads(self, x: Operand) -> Number:
        """A thread's loads of A or B for one vector of K."""
        count = x.extent((self.thread_m, self.thread_n))
        if x.aligned and x.k_major:
            return count
        return self.vector * (1 if x.aligned and x is self.b else count)

    @cached_property
    def registers(self) -> Number:
        accumulators = self.tile_m * self.thread_n * self.acc_size // (16 if self.uses_mma else 4)
        words = maximum(4 * self.thread_m, self.loads(self.a)) + maximum(4 * self.thread_n, self.loads(self.b))
        return accumulators + self.vectors * words + 2 * (self.thread_m + self.thread_n) + 20

    @property
    def register_limit(self) -> Number:
        return usable_registers(self.device, self.threads)

    def why_unsupported(self) -> str | None:
        return super().why_unsupported() or (
            None if self.a.dtype == self.b.dtype else "few_rows needs A and B of one type"
        )

    def suits_shape(self, shape: Shape) -> Number:
        return (self.device.kind != "cpu") & (shape.m <= (_MOST_MMA_ROWS if self.uses_mma else _MOST_ROWS))

    def constraints(self) -> Conditions:
        device = self.device
        yield "tile_m to be a multiple of 8 for mma.sync", (self.tile_m % 8 == 0) | (not self.uses_mma)
        yield "at most 16 rows without mma.sync", (self.tile_m <= 16) | self.uses_mma
        yield "two threads across a tile, or eight for mma.sync", self.threads_n >= (8 if self.uses_mma else 2)
        yield "thread_n within 16 bytes of an N-major B", (self.thread_n <= self.vector) | self.b.k_major
        yield f"at most {device.max_threads} threads", self.threads <= device.max_threads
        yield "a slice of K", self.slices >= 1
        yield f"at most {device.shared_bytes} bytes of shared memory", self.shared_bytes <= device.shared_bytes

    def heuristics(self) -> Conditions:
        m, n, k, _ = self.problem.shape
        yield "a tile near the problem's rows", (self.tile_m < max(2 * m, 9 * self.uses_mma)) & (8 * self.tile_m >= m)
        yield "a tile near the problem's columns", self.tile_n < 2 * n + 15
        yield "whole sectors of an N-major B", (self.tile_n * self.b.itemsize >= 32) | self.b.k_major
        yield "whole sectors of a K-major B", (self.threads_k >= 4) | (not self.b.k_major)
        yield "whole warps", self.threads % self.device.lanes == 0
        yield "an iteration that K can fill", self.tile_k < 2 * k + 64 * self.vector
        yield "no spills", self.registers <= self.register_limit
        yield "PDL only where it exists", (self.early_start == 0) | self.has_pdl
        yield "a prefetch only under PDL", (self.prefetch == 0) | ((self.early_start == 1) & self.can_prefetch)
        yield "a prefetch that K can use", self.prefetch < 4 * k

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names, shapes = ("tile_m", "tile_n", "thread_n", "threads", "vectors"), list[tuple[int, ...]]()
        if self.uses_mma and self.b.k_major:
            shapes += [(8, 16, 2, 256, 4), (8, 16, 2, 128, 4), (16, 16, 2, 256, 4), (16, 32, 4, 256, 2)]
            shapes += [(32, 32, 4, 256, 2), (32, 64, 8, 128, 2), (64, 32, 4, 256, 2), (8, 16, 2, 256, 1)]
        elif self.uses_mma:
            shapes += [(rows, 8 * width, width, 256, 2) for rows in (8, 16, 32) for width in (4, 8)]
            shapes += [(8, 16, 2, 256, 2)]
        elif self.b.k_major:
            shapes += [(1, 8, 2, 128, 4), (2, 16, 4, 128, 2), (4, 16, 4, 128, 1), (8, 16, 4, 128, 1)]
            shapes += [(8, 8, 2, 128, 1), (4, 8, 2, 128, 1), (1, 8, 2, 256, 1)]
        else:
            width, tile_n = self.vector, 4 * self.vector
            shapes += [(1, tile_n, width, 256, 1), (2, tile_n, width, 128, 1), (1, 2 * tile_n, 2, 256, 2)]
            shapes += [(4, tile_n, max(2, width // 2), 128, 1), (8, tile_n, 2, 256, 1), (2, 16, 2, 128, 1)]
        pdl = {"early_start": int(self.has_pdl), "prefetch": _PREFETCH * self.can_prefetch}
        configs = (dict(zip(names, shape, strict=True)) | pdl for shape in shapes)
        variants = (self.with_defaults(self.device, self.problem, config) for config in configs)
        return [v.values for v in variants if v.registers <= v.register_limit]

    def features(self) -> Sequence[Number]:
        return [self.slices, self.vectors * self.thread_n, self.tile_m / self.tile_n, self.registers]

    def blocks(self, shape: Shape) -> Number:
        return shape.batch * ceil_div(shape.m, self.tile_m) * self.tiles_n(shape)

    @property
    def result_n(self) -> Number:
        """The columns of C in a block. A gate's columns take half of the tile."""
        return self.tile_n // self.halves

    def tiles_n(self, shape: Shape) -> Number:
        return ceil_div(shape.n, self.tile_n)

    def describe_work(self) -> str:
        return (
            f"{self.blocks(self.problem.shape):,} tiles of {self.tile_m}x{self.tile_n}, with K in {self.slices} slices"
        )

    def seconds(self, shape: Shape) -> Number:
        device, (m, n, k, batch), itemsize = self.device, shape, self.b.itemsize
        clock, warps, blocks = 1e-6 / device.clock_mhz, self.threads / device.lanes, self.blocks(shape)
        held = occupancy.blocks_per_sm(
            device, self.threads, self.shared_bytes, minimum(self.registers, self.register_limit)
        )
        iters, rows = ceil_div(k, self.tile_k), minimum(m, self.tile_m)

        # A block's cycles on a saturated SM.
        if self.uses_mma:
            transposing = Cost.transpose * self.thread_n * (not self.b.k_major)
            multiplying = Cost.mma * self.thread_m * self.thread_n + transposing
        else:
            widening = Cost.widen * (self.tile_m + self.thread_n) * (itemsize == 2)
            products = self.tile_m * self.thread_n * device.peak("float32") / device.peak(self.problem.accumulator)
            multiplying = Cost.multiply_add * self.vector * (products + widening)
        slots = iters * self.vectors * (multiplying + Cost.load * sum(map(self.loads, self.inputs)))
        run = minimum(128, (self.tile_k if self.b.k_major else self.tile_n) * itemsize)
        loading = k * itemsize * (Cost.a_byte * rows + Cost.b_byte * self.tile_n * (1 + Cost.short_run / run))
        summing = Cost.partial_sum * self.slices * self.tile_m * self.tile_n + Cost.warp_start * warps
        cycles = overlapped(slots * self.threads / device.fma_per_clock, loading) + summing
        saturated = ceil_div(blocks, device.units) * cycles * clock

        # A block's time when it runs alone.
        waits = Cost.memory_wait * iters + Cost.first_wait
        alone = waits * Gpu.memory_latency + (Cost.lone_issue * slots + Cost.lone_sum * self.slices) * clock
        compute = overlapped(saturated, ceil_div(blocks, device.units * held) * alone)

        footprint = 1.0 * itemsize * batch * (m * k + k * n + m * n)
        streamed = where(self.problem.weights | (footprint > Gpu.l2_bytes), Cost.memory_byte, Cost.l2_byte)
        memory = footprint * streamed / device.bandwidth
        prefetched = self.can_prefetch * self.prefetch / (self.prefetch + Cost.half_prefetch)
        launch = where(self.early_start, Cost.pdl_launch * (1 - Cost.prefetch_gain * prefetched), Cost.launch)
        return launch * Gpu.launch_seconds + overlapped(compute, memory)

    def plan(self) -> Plan:
        arguments = self.input_arguments | self.output_arguments | SIDES
        arguments |= integers(tiles_m=ceil_div(ANY_SHAPE.m, self.tile_m), tiles_n=self.tiles_n(ANY_SHAPE))
        arguments |= integers(early_start=self.early_start, prefetch=self.prefetch) if self.has_pdl else {}
        launch = self.launch("few_rows", arguments, self.blocks(ANY_SHAPE), self.threads, self.shared_bytes)
        return self.assemble([launch], {}, (ANY_SHAPE.k < 2**30) & self.keeps_to_parts(self.tile_n))
