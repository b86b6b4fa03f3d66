"""The base of the variants for GPUs: the tile scheduler's parameters, its cost model, and the split-K reduction."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from autotune.kernels.coefficients import Gpu, Waves
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, where
from autotune.kernels.gemm.operand import ALIGNMENT, ANY_SHAPE, Shape
from autotune.kernels.gemm.scheduler import Tile, TileSchedule
from autotune.kernels.gemm.variant import REDUCTION, SIDES, GemmVariant
from autotune.kernels.occupancy import blocks_per_sm
from autotune.kernels.plan import Arguments, Launch, Plan, Pointer, integers
from autotune.kernels.space import Conditions, Config, Parameter, Value

_UNLIMITED = 1024  # as a value of split_k
_SCHEDULES = ((1, 0), (_UNLIMITED, 0), (_UNLIMITED, 1))  # split_k and stream_k for whole tiles, split-K and stream-K


def overlapped(first: Number, second: Number) -> Number:
    """The time of two kinds of work that overlap, though never wholly."""
    longer, shorter = maximum(first, second), minimum(first, second)
    return longer + Waves.overlap * shorter * shorter / longer


class WorkCost(NamedTuple):
    """A work item's seconds for each K iteration, and for its prologue and epilogue together."""

    iteration: Number
    fixed: Number


class GpuVariant(GemmVariant):
    split_k = Parameter("most parts of K for a last-wave tile", (1, 2, 3, 4, 8, 16, _UNLIMITED), rebuilds=False)
    stream_k = Parameter("ranges of K run on from one tile into the next", (0, 1), rebuilds=False)
    band = Parameter("rasterization: rows of tiles in a group, for L2", (8, 1, 16), rebuilds=False, detail=True)
    early_start = Parameter("trigger the next launch early (PDL)", (0, 1), rebuilds=False, detail=True)

    tile_m: Number
    tile_n: Number
    tile_k: Number
    resident: Number  # the blocks that the config asks an SM to hold

    @property
    def tile(self) -> Tile:
        return self.tile_m, self.tile_n, self.tile_k

    @property
    def processors(self) -> Number:
        """The work items that run at once without slowing each other: one for each SM, unless a subclass differs."""
        return self.device.units

    @property
    def wave(self) -> Number:
        """The work items that are resident at once."""
        return self.processors * self.resident

    @property
    def most_parts(self) -> Number:
        """The most parts into which a tile's K is split."""
        return self.split_k if self.can_split else 1

    @property
    def can_split(self) -> bool:
        """Whether K may be split.

        A gate's two accumulators meet only in registers, and the reduction would round sums of int8.
        """
        return not self.problem.epilogue.is_gated and not self.problem.has_integer_sums

    def suits_shape(self, shape: Shape) -> Number:
        return self.device.kind != "cpu"

    def schedule(self, shape: Shape) -> TileSchedule:
        if shape is ANY_SHAPE:
            return self.any_schedule
        return TileSchedule.of(shape, self.tile, self.wave, self.most_parts, self.stream_k)

    @cached_property
    def any_schedule(self) -> TileSchedule:
        """The schedule as expressions of the sizes. All formulas share this one, so that it is evaluated once."""
        return TileSchedule.of(ANY_SHAPE, self.tile, self.wave, self.most_parts, self.stream_k)

    def with_schedules(self, configs: Sequence[Mapping[str, Value]]) -> list[Config]:
        return [{**c, "split_k": split, "stream_k": stream} for c in configs for split, stream in _SCHEDULES]

    def launch_configs(self) -> Sequence[Config]:
        other_pdl = self.config | {"split_k": 1, "stream_k": 0, "early_start": 1 - self.early_start}
        return [self.config, *self.with_schedules([self.config]), *([other_pdl] if self.has_pdl else [])]

    def describe_work(self) -> str:
        s = self.schedule(self.problem.shape)
        tiles = s.whole_tiles + s.split_tiles
        split = f", {s.split_tiles:,} of them split into {s.ranges:,} ranges of K" if s.split_tiles else ""
        return f"{tiles:,} tiles of {self.tile[0]}x{self.tile[1]} in {tiles / self.wave:.2f} waves{split}"

    def is_resident(self, shared_bytes: Number) -> Number:
        """Whether an SM has the shared memory for the config's resident blocks."""
        return self.resident <= blocks_per_sm(self.device, self.device.lanes, shared_bytes)

    def tile_heuristics(self, shape: Shape | None = None) -> Conditions:
        m, n, _, _ = shape or self.problem.shape
        yield "a tile near the problem's size", (self.tile_m < 2 * m + 63) & (self.tile_n < 2 * n + 15)

    def split_heuristics(self) -> Conditions:
        """Prunes configs that schedule this problem just as another one does."""
        s = self.schedule(self.problem.shape)
        capped = (s.range_iters <= ceil_div(s.k_iters, self.split_k)) | (self.split_k == _UNLIMITED)
        yield "a split that takes effect", (self.split_k == 1) | ((s.split_tiles > 0) & capped)
        yield "stream-K only with a split", (self.split_k > 1) | (self.stream_k == 0)

    def launch_heuristics(self) -> Conditions:
        s = self.schedule(self.problem.shape)
        yield "another rasterization only with many tiles", (self.band == 8) | (s.tiles_m * s.tiles_n > self.wave)
        yield "PDL only where it exists", (self.early_start == 0) | self.has_pdl

    def coresident(self, shape: Shape, occupancy: Number) -> Number:
        """The blocks that share the busiest SM, if it can hold `occupancy` of them."""
        return minimum(occupancy, ceil_div(self.schedule(shape).work_items, self.processors))

    def total_seconds(self, shape: Shape, throughput: WorkCost, latency: WorkCost, occupancy: Number = None) -> Number:
        """The whole product, from a work item's cost on a saturated SM and its cost where it runs alone."""
        s, processors = self.schedule(shape), self.processors
        occupancy = maximum(1, self.wave // processors) if occupancy is None else occupancy

        def longest_queue(queues: Number, cost: WorkCost) -> Number:
            whole = s.k_iters * cost.iteration + cost.fixed
            split = s.range_iters * cost.iteration + cost.fixed * (1 + self.stream_k)
            return ceil_div(s.whole_tiles, queues) * whole + ceil_div(s.ranges, queues) * split

        # Under PDL, blocks start wherever an SM has room, so some SMs get more of them than others.
        rounds, crowded = ceil_div(s.work_items, processors), 2 * s.work_items > processors * occupancy
        uneven = crowded & (rounds < occupancy) & (s.split_tiles < 1)
        imbalance = self.early_start * where(uneven, Waves.pdl_imbalance / rounds, 0)
        saturated = longest_queue(processors, throughput) * (1 + imbalance)
        compute = overlapped(saturated, longest_queue(processors * occupancy, latency))
        memory = self._memory_seconds(shape, s)
        with_pdl = Waves.pdl_launch * minimum(1, s.work_items / processors) + Waves.pdl_crowded * crowded
        launch = (Waves.launch + where(self.early_start, with_pdl, Waves.plain_launch)) * Gpu.launch_seconds
        reduction = self.reduction_seconds(shape)
        both = maximum(compute, memory) + Waves.memory_overlap * minimum(compute, memory)
        return launch + maximum(both, self.stream_k * self._unshared_seconds(shape, s)) + reduction

    def _unshared_seconds(self, shape: Shape, s: TileSchedule) -> Number:
        """Stream-K's tiles are each at another K, so they share no reads of operands that are too large for L2."""
        (m, n, k, batch), itemsize = shape, self.problem.itemsize
        per_tile = 1.0 * itemsize * k * (minimum(m, self.tile[0]) + minimum(n, self.tile[1]))
        uncached = 2.0 * itemsize * batch * k * (m + n) > Gpu.l2_bytes
        return where(uncached, Waves.unshared_read * per_tile * s.split_tiles / self.device.bandwidth, 0)

    def _memory_seconds(self, shape: Shape, s: TileSchedule) -> Number:
        (m, n, k, batch), itemsize = shape, self.problem.itemsize
        footprint = 1.0 * itemsize * batch * (m * k + k * n + m * n)
        written = (Waves.aligned_store if self.c.aligned else Waves.misaligned_store) * m * n
        through_l2 = (Waves.l2_read * k * (m * s.tiles_n + n * s.tiles_m) + written) * batch * itemsize
        cold = 1.0 * itemsize * batch * k * n if self.problem.weights else 0
        return maximum(where(footprint > Gpu.l2_bytes, footprint, cold), through_l2) / self.device.bandwidth

    def reduction_seconds(self, shape: Shape) -> Number:
        s = self.schedule(shape)
        inside = Waves.reduce_inside * shape.m * shape.n / (s.tiles_m * s.tiles_n)
        area = inside + Waves.reduce_tile * self.tile[0] * self.tile[1]
        traffic = self.acc_size * area * (s.ranges + s.split_tiles * (Waves.reduce_store + self.stream_k))
        launch = Waves.reduce_launch - Waves.reduce_pdl * self.early_start
        launch = launch + Waves.reduce_part * s.k_iters / s.range_iters
        return where(s.split_tiles > 0, launch * Gpu.launch_seconds + traffic / self.device.bandwidth, 0)

    @property
    def pdl_arguments(self) -> Arguments:
        return integers(early_start=self.early_start) if self.has_pdl else {}

    @property
    def output_arguments(self) -> Arguments:
        """C and the epilogue's arguments, and then the scheduler's."""
        scheduler = self.any_schedule.arguments | integers(band=self.band) | self.pdl_arguments
        return super().output_arguments | {"partials": Pointer("partials", "real")} | SIDES | scheduler

    @property
    def store_width(self) -> int:
        """The accumulators that a thread moves as one vector in the epilogue."""
        widest = ALIGNMENT // self.acc_size
        return widest if self.tile[1] % widest == 0 else 1

    def threads_per_row(self, threads: int) -> int:
        """How many of a block's threads share a row of the tile, where each stores single elements."""
        return max(count for count in (1, 2, 4, 8, 16, 32) if count <= threads and self.tile[1] % count == 0)

    def with_reduction(
        self, launches: Sequence[Launch], workspaces: Mapping[str, Number], guard: Number = True
    ) -> Plan:
        """Appends the kernel that adds split tiles' parts. It takes the tile as arguments, so one build serves all."""
        s, (tile_m, tile_n, _) = self.any_schedule, self.tile
        width, threads = self.store_width, min(256, self.device.max_threads)
        parts = ceil_div(s.k_iters, s.range_iters)
        groups = where(parts <= 8, 1, where(parts <= 32, 4, 16))
        blocks_per_tile = ceil_div(tile_m * tile_n // width * groups, threads)
        geometry = integers(tile_m=tile_m, tile_n=tile_n, groups=groups, blocks_per_tile=blocks_per_tile)
        arguments, blocks = self.output_arguments | geometry, s.split_tiles * blocks_per_tile
        shared_bytes = threads * width * self.acc_size
        reduction = self.launch(REDUCTION, arguments, blocks, threads, shared_bytes, kernel_name=REDUCTION)
        partials = (s.ranges + s.split_tiles) * (tile_m * tile_n * self.acc_size)
        launches = [*launches, reduction] if self.can_split else launches
        return self.assemble(launches, {**workspaces, "partials": partials}, s.guard & guard)
