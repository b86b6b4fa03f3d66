"""The portable GPU kernel: tiles in shared memory, accumulators in registers, ordinary multiply-adds."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from autotune.kernels import occupancy
from autotune.kernels.coefficients import Gpu, Tiled as Cost
from autotune.kernels.expr import Number, maximum, minimum, round_up, where
from autotune.kernels.gemm.gpu_variant import GpuVariant, WorkCost, overlapped
from autotune.kernels.gemm.operand import ALIGNMENT, Operand, Shape
from autotune.kernels.gemm.tile_copy import TileCopy
from autotune.kernels.plan import Launch, Plan
from autotune.kernels.space import Conditions, Parameter, Value

_SIDES = (128, 4, 8, 16, 32, 48, 64, 80, 96, 112, 144, 160, 192, 256)
_INTEL_REGISTERS = 96  # of 128: its compiler spills well before they are all in use
_AMD_REGISTERS = 200  # of 256, likewise
_SMALL_PRODUCT = 2e8  # multiply-adds
_THREAD_SIDES = (8, 1, 2, 4, 6, 10, 12, 16)


class Tiled(GpuVariant):
    name = "tiled"

    tile_m = Parameter("rows of C in a block", _SIDES)
    thread_m = Parameter("rows of C in a thread", _THREAD_SIDES)
    tile_n = Parameter("columns of C in a block", _SIDES)
    thread_n = Parameter("columns of C in a thread", _THREAD_SIDES)
    slices = Parameter("groups of threads that divide an iteration's K (sliced-K)", (1, 2, 4, 8))
    tile_k = Parameter("K in one iteration of the mainloop", (16, 8, 32, 64, 128))
    resident = Parameter("blocks per SM", (1, 2, 3, 4, 8))
    transpose = Parameter("transpose K-major operands on their way to shared memory", (1, 0), detail=True)
    async_copy = Parameter("copy to shared memory with cp.async", (0, 1), detail=True)
    stages = Parameter("pipeline stages in shared memory", (2, 1, 3, 4), detail=True)
    vector = Parameter("most elements in one load from global memory", (4, 2, 1), detail=True)
    pad = Parameter("16-byte units added to rows in shared memory, for K-major operands", (1, 0), detail=True)
    thin_edges = Parameter("a shorter loop for edge tiles that are mostly outside C", (0, 1), detail=True)

    @cached_property
    def threads(self) -> Number:
        return (self.tile_m // self.thread_m) * (self.tile_n // self.thread_n) * self.slices

    @property
    def widest(self) -> int:
        """The accumulators in a 16-byte vector. Shared memory holds operands in the accumulator's type."""
        return ALIGNMENT // self.acc_size

    @property
    def can_copy_async(self) -> bool:
        return "async_copy" in self.device.features and self.a.itemsize == self.b.itemsize == self.acc_size

    def suits_shape(self, shape: Shape) -> Number:
        """It can beat tensor cores only on memory-bound shapes, or where they would wait for `split`'s passes."""
        outclassed = self.problem.for_tensor_cores and "mma" in self.device.features
        split = self.problem.precision == "split"
        thin = minimum(*shape[:3]) <= (128 if split else 16)
        small = split & (1.0 * shape.batch * shape.m * shape.n * shape.k < _SMALL_PRODUCT)
        return super().suits_shape(shape) & where(outclassed, thin | small, True)

    def smem_k_major(self, operand: Operand) -> Number:
        return operand.k_major & (self.transpose == 0)

    def thread_extent(self, operand: Operand) -> Number:
        return self.thread_m if operand.name == "a" else self.thread_n

    def parts(self, operand: Operand) -> int:
        """The factor by which the operand's tile shrinks: 2 for a complex B that the mainloop expands, else 1."""
        return 1

    def smem_pad(self, operand: Operand) -> Number:
        return self.pad * self.widest * operand.k_major

    def run(self, operand: Operand) -> Number:
        """How many of a thread's rows or columns are neighbours, to be read as one vector."""
        extent = self.thread_extent(operand)
        return where(self.smem_k_major(operand), 1, minimum(extent & -extent, self.widest))

    def load_width(self, operand: Operand) -> Number:
        scattered = operand.k_major & (self.transpose == 1) & (self.async_copy == 1)
        return where(scattered | (not operand.aligned), 1, minimum(self.vector, self.widest))

    def staging_size(self, rows_per_thread: Number) -> Number:
        """The epilogue's staging buffer, which takes some of each thread's rows at a time."""
        return self.slices * (self.tile_m // self.thread_m) * rows_per_thread * (self.tile_n + self.widest)

    @cached_property
    def shared_bytes(self) -> Number:
        stage = 0
        for x in self.inputs:
            extent = x.extent(self.tile) // self.parts(x)
            stage = stage + extent * self.tile_k + where(self.smem_k_major(x), extent, self.tile_k) * self.smem_pad(x)
        return maximum(self.stages * stage, self.staging_size(self.run(self.a))) * self.acc_size

    @property
    def register_limit(self) -> Number:
        limit = occupancy.register_limit(self.device, self.threads * self.resident)
        if "block_reads" in self.device.features:
            return minimum(limit, _INTEL_REGISTERS)
        return minimum(limit, _AMD_REGISTERS) if self.device.amd else limit

    @property
    def least_registers(self) -> Number:
        return (self.thread_m * self.thread_n + 2 * (self.thread_m + self.thread_n)) * self.acc_size // 4 + 24

    def constraints(self) -> Conditions:
        device = self.device
        yield "tile_m to be a multiple of thread_m", self.tile_m % self.thread_m == 0
        yield "tile_n to be a multiple of thread_n", self.tile_n % self.thread_n == 0
        yield f"at most {device.max_threads} threads", self.threads <= device.max_threads
        yield "tile_k to be at least twice slices", self.tile_k >= 2 * self.slices
        yield "its resident blocks to fit an SM", self.threads * self.resident <= device.unit_threads
        untransposed = self.smem_k_major(self.a) | self.smem_k_major(self.b)
        yield "two vectors of K in a slice", where(untransposed, self.tile_k >= 2 * self.widest * self.slices, True)
        yield "sm_80 and 4-byte elements for async_copy", (self.async_copy == 0) | self.can_copy_async
        yield "stages of 1 or 2, or from 2 with async_copy", where(self.async_copy, self.stages >= 2, self.stages <= 2)
        yield f"at most {device.shared_bytes} bytes of shared memory", self.shared_bytes <= device.shared_bytes

    def heuristics(self) -> Conditions:
        device, problem = self.device, self.problem
        yield from self.tile_heuristics()
        yield "whole warps", (self.threads % device.lanes == 0) & (self.threads <= 512)
        yield "a short loop", self.thread_m * self.thread_n * self.tile_k <= 2048 * self.slices
        yield "few copies a thread", (self.tile_m + self.tile_n) * self.tile_k <= 64 * self.threads
        yield "no spills", self.least_registers <= self.register_limit
        yield "most registers in use", (self.least_registers * 5 > self.register_limit) | (self.resident == 8)
        yield from self.split_heuristics()
        yield "transpose only where it applies", (self.transpose == 1) | (self.a.k_major or self.b.k_major)
        if device.capability:  # on NVIDIA's, these never lose
            yield "wide loads and padded rows", (self.vector == 4) & (self.pad == 1)
        yield "its resident blocks' shared memory", self.is_resident(self.shared_bytes)
        edge = ((problem.m - 1) % self.tile_m < self.tile_m // 2) | ((problem.n - 1) % self.tile_n < self.tile_n // 2)
        yield "thin edges only where there are some", (self.thin_edges == 0) | edge
        yield from self.launch_heuristics()

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("tile_m", "tile_n", "tile_k", "thread_m", "thread_n", "slices", "resident")
        shapes: list[tuple[int, ...]] = [
            (128, 128, 16, 8, 8, 1, 1),
            (128, 64, 16, 8, 4, 1, 2),
            (64, 64, 16, 4, 4, 1, 2),
        ]
        shapes += [(32, 32, 32, 4, 4, 4, 2), (64, 16, 32, 4, 4, 4, 2), (16, 64, 32, 4, 4, 4, 2)]
        shapes += [(16, 16, 16, 2, 2, 1, 8)]
        if self.device.amd:  # A CU needs two blocks to be busy, which leaves each 128 registers and 32 KB.
            del shapes[0]
        if self.acc_size == 8 and not self.can_copy_async:  # Doubles are then prefetched into registers.
            shapes = [(m, n, k // 2, *rest) for m, n, k, *rest in shapes]
        copying = {}
        if self.can_copy_async:
            shapes += [(128, 256, 16, 8, 16, 1, 1), (192, 128, 16, 12, 8, 1, 1)]
            shapes += [(128, 128, 16, 8, 8, 1, 2), (128, 64, 32, 16, 8, 4, 1)]
            copying = {"async_copy": 1, "stages": 3}
        configs = (dict(zip(names, shape, strict=True)) | copying for shape in shapes)
        variants = (self.with_defaults(self.device, self.problem, config) for config in configs)
        return self.with_schedules([v.values for v in variants if v.least_registers <= v.register_limit])

    def features(self) -> Sequence[Number]:
        return [self.threads, self.thread_m * self.thread_n, self.tile_m * self.tile_n, self.shared_bytes]

    def _loads(self, operand: Operand) -> Number:
        """A thread's loads from global memory in one iteration."""
        return operand.extent(self.tile) * self.tile_k / self.threads / self.load_width(operand) / self.parts(operand)

    def _iteration_slots(self, shape: Shape) -> tuple[Number, Number]:
        """A thread's issue slots in one iteration, and the slots for which it keeps shared memory busy."""
        device, slice_k = self.device, self.tile_k // self.slices
        thin_m, thin_n = (x.extent(self.tile) // self.thread_extent(x) * self.run(x) for x in self.inputs)
        rows = where(self.thin_edges * (shape.m <= thin_m), self.run(self.a), self.thread_m)
        columns = where(self.thin_edges * ((shape.m > thin_m) & (shape.n <= thin_n)), self.run(self.b), self.thread_n)
        conflicts = Cost.register_conflicts * (self.smem_k_major(self.a) | self.smem_k_major(self.b))
        issue = slice_k * rows * columns * (1 + conflicts) * device.peak("float32") / device.peak(self.problem.dtype)
        smem = Cost.smem_word * slice_k * (rows + columns / self.parts(self.b)) * self.acc_size / 4
        for x, used in zip(self.inputs, (rows, columns), strict=True):
            extent, loads, transposed = x.extent(self.tile), self._loads(x), x.k_major & (self.transpose == 1)
            reads = slice_k * used / where(self.smem_k_major(x), self.widest, self.run(x)) / self.parts(x)
            stores = loads * where(transposed, self.load_width(x), 1) * where(x.k_major & (self.pad == 0), 4, 1)
            short_rows = 0 if x.k_major else maximum(0, 32 - extent) * self.tile_k / self.threads
            issue = issue + Cost.read * reads + Cost.load * loads + Cost.store * stores * (self.async_copy == 0)
            scattered = where(self.async_copy, Cost.smem_async_scatter, Cost.smem_scatter)
            copying = where(transposed, scattered, Cost.smem_store) * stores + Cost.smem_short_row * short_rows
            inside = minimum(1, x.extent(shape) / extent + Cost.edge_copy)
            smem = smem + Cost.smem_k_major_read * reads * self.smem_k_major(x) + copying * inside
        return issue, smem

    def seconds(self, shape: Shape) -> Number:
        device, (issue, smem) = self.device, self._iteration_slots(shape)
        warps, clock, staged = self.threads / device.lanes, 1e-6 / device.clock_mhz, self.async_copy == 0
        fragments = sum(4 * self.thread_extent(x) * self.smem_k_major(x) for x in self.inputs)
        registers = self.least_registers + Cost.spare_registers + fragments + Cost.prefetch_registers * staged
        held = occupancy.blocks_per_sm(device, self.threads, self.shared_bytes, minimum(self.register_limit, registers))
        blocks, prologue = self.coresident(shape, held), sum(map(self._loads, self.inputs)) * self.stages
        waste = 1.0 + Cost.single_stage * (self.stages == 1) + Cost.no_async_copy * staged * self.can_copy_async
        waste += Gpu.intel_local_memory * ("block_reads" in device.features)
        waste = waste + Cost.spills * maximum(0, registers / self.register_limit - 1)
        waste = waste + Cost.few_warps / (warps * blocks) + Cost.few_blocks / blocks
        uneven = round_up(warps * blocks, 4) / (warps * blocks)  # over an SM's four schedulers
        area = self.tile_m * self.tile_n
        throughput = WorkCost(
            overlapped(issue * uneven, smem) * waste * self.threads / device.fma_per_clock * clock,
            (Cost.staging * area * self.slices * self.acc_size + warps * (Cost.warp_start + prologue)) * clock,
        )
        waiting = Cost.memory_wait * Gpu.memory_latency / maximum(1, self.stages - 1)
        storing = Cost.lone_store * area / self.threads + Cost.lone_staging * self.thread_m * self.thread_n
        latency = WorkCost(
            maximum(Cost.lone_issue * issue * waste * clock, waiting) + Cost.barrier * clock,
            (Cost.lone_start + storing + Cost.lone_prologue * prologue + Cost.first_iteration * issue) * clock,
        )
        return self.total_seconds(shape, throughput, latency, held)

    def _copy(self, x: Operand) -> TileCopy:
        tile, transposed = (x.extent(self.tile), self.tile_k), x.k_major and bool(self.transpose)
        return TileCopy(x, *tile, self.load_width(x), self.smem_pad(x), self.threads, transposed, parts=self.parts(x))

    def mainloop(self) -> Launch:
        capacity, run = self.shared_bytes // self.acc_size, self.run(self.a)
        divisors = (rows for rows in range(run, self.thread_m + 1, run) if self.thread_m % rows == 0)
        staging_rows = max(rows for rows in divisors if self.staging_size(rows) <= capacity)
        values = {"copy_a": self._copy(self.a), "copy_b": self._copy(self.b), "staging_rows": staging_rows}
        arguments, blocks = self.input_arguments | self.output_arguments, self.any_schedule.work_items
        return self.launch("tiled", arguments, blocks, self.threads, self.shared_bytes, **values)

    def plan(self) -> Plan:
        return self.with_reduction([self.mainloop()], {})
