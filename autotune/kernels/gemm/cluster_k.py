"""Hopper's kernel for few rows, and for few tiles: a cluster splits a tile's K, and adds the parts in shared memory."""

from collections.abc import Mapping, Sequence

from autotune.kernels import occupancy
from autotune.kernels.coefficients import ClusterK as Cost, Gpu
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, where
from autotune.kernels.gemm.gpu_variant import GpuVariant, overlapped
from autotune.kernels.gemm.operand import Shape
from autotune.kernels.gemm.scheduler import Tile
from autotune.kernels.gemm.variant import SIDES
from autotune.kernels.gemm.warpgroup import ADDRESS_REGISTERS, SWIZZLE, WARPGROUP, WarpgroupVariant
from autotune.kernels.plan import Integer, Plan, integers
from autotune.kernels.space import Conditions, Config, Parameter, Value

_MOST_SUITED_AREA = 2**22  # of C; a larger one fills the device with whole tiles


class ClusterK(WarpgroupVariant):
    name = "cluster_k"

    tile_m = Parameter("rows of C in a cluster", (8, 16, 32, 64, 128, 192))
    tile_n = Parameter("columns of C in a cluster", (64, 16, 32, 48, 96, 112, 128, 160, 192, 224, 256))
    cluster = Parameter("blocks in a cluster, which each take a part of K", (2, 1, 3, 4, 6, 8))
    tile_k = Parameter("K in one iteration, in units of 16 bits", (128, 64, 256))
    box = Parameter("columns in a TMA box of a row-major B", (64, 32, 16))
    stages = Parameter("pipeline stages in shared memory", (4, 2, 3, 5, 6, 8))
    prefetch = Parameter("iterations of B prefetched to L2 under PDL", (4, 0, 2, 8), rebuilds=False)

    # The kernel is not persistent, has no reduction after it, and triggers the next launch after its last load.
    split_k, stream_k, band, early_start = 1, 0, 8, 0

    def why_unsupported(self) -> str | None:
        return super().why_unsupported() or (None if self.problem.itemsize <= 2 else f"{self.name} takes 8 or 16 bits")

    def suits_shape(self, shape: Shape) -> Number:
        return (shape.m <= 256) | (1.0 * shape.batch * shape.m * shape.n <= _MOST_SUITED_AREA)

    @property
    def tile(self) -> Tile:
        return self.tile_m, self.tile_n, self.smem_k

    @property
    def groups(self) -> Number:
        return ceil_div(self.tile_m, 64)

    groups_per_tile = groups

    @property
    def threads(self) -> Number:
        return WARPGROUP * self.groups + 32

    @property
    def inbox_bytes(self) -> Number:
        """The shared memory in which a block receives the cluster's split-K parts of the columns that it stores."""
        return maximum(16, self.tile_m) * self.tile_n * self.acc_size * (self.cluster > 1)

    @property
    def ring_bytes(self) -> Number:
        """The stages' memory, which later holds the inbox and the warps' epilogue staging buffers."""
        return maximum(self.stages * self.stage_bytes, self.inbox_bytes + 4 * self.groups * self.staging_bytes)

    @property
    def scales_offset(self) -> Number:
        return self.ring_bytes + 8 * (2 * self.stages + 4 * self.groups)  # after the mbarriers

    @property
    def shared_bytes(self) -> Number:
        return self.scales_offset + self.stages * self.stage_scale_bytes

    @property
    def registers(self) -> Number:
        return self.tile_n // 2 * (1 + self.promotes) + ADDRESS_REGISTERS

    @property
    def resident(self) -> Number:
        return occupancy.blocks_per_sm(self.device, self.threads, self.shared_bytes, self.registers)

    @property
    def usable_units(self) -> Number:
        """The SMs that clusters can fill. Each stays in one GPC, so large ones strand SMs, those of 3 or 6 most."""
        stranded = Cost.stranded * maximum(0, self.cluster - 2) + Cost.stranded_by_three * (self.cluster % 3 == 0)
        return maximum(1, self.device.units - stranded)

    def tiles(self, shape: Shape) -> Number:
        return shape.batch * ceil_div(shape.m, self.tile[0]) * ceil_div(shape.n, self.tile[1])

    def blocks(self, shape: Shape) -> Number:
        return self.tiles(shape) * self.cluster

    def constraints(self) -> Conditions:
        yield "a K-major A for fewer than 64 rows", (self.tile_m >= 64) | self.a.k_major
        limit = occupancy.register_limit(self.device, self.threads)
        yield "its accumulators to fit the registers", self.registers <= limit
        # The instruction reads 64 rows of A whatever the tile has. The others' results are dropped.
        yield "B's tile to cover the rows past A's", self.tile_n * self.tile_k >= (64 - self.tile_m) * SWIZZLE
        yield "whole fragments of 8 columns for each block", self.tile_n % (8 * self.cluster * self.halves) == 0
        yield from self.column_constraints()
        room = self.device.shared_bytes
        yield f"at most {room} bytes of shared memory", self.shared_bytes <= room

    def heuristics(self) -> Conditions:
        m, n, *_ = self.problem.shape
        most_rows = max(2 * m - 1, 8 if self.a.k_major else 64)
        yield "a tile near the problem's rows", (min(m, 64) <= self.tile_m) & (self.tile_m <= most_rows)
        yield "a tile near the problem's columns", self.tile_n < 2 * n + 15
        yield from self.pipeline_heuristics()

    def pipeline_heuristics(self) -> Conditions:
        k, blocks, least_k = self.problem.k, self.blocks(self.problem.shape), min(self.choices("tile_k"))
        yield "a split only of few tiles", (self.cluster == 1) | (blocks <= 4 * self.device.units)
        yield (
            "an iteration for each block",
            (self.cluster * self.smem_k < 2 * k) | (self.cluster * self.tile_k == least_k),
        )
        yield from self.box_heuristics()
        yield "three stages, if K has as many", (self.stages >= 3) | (self.stages * self.cluster * self.smem_k >= k)
        yield "a prefetch only of weights", (self.prefetch > 0) == self.problem.weights

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("tile_m", "tile_n", "cluster", "tile_k", "stages")
        shapes = [(64, 64, 2, 64, 6), (8, 32, 1, 256, 5), (32, 32, 2, 128, 6), (128, 64, 2, 64, 8)]
        return [dict(zip(names, shape, strict=True), prefetch=2 * self.problem.weights) for shape in shapes]

    def launch_configs(self) -> Sequence[Config]:
        return [self.config]

    def features(self) -> Sequence[Number]:
        return [self.tile_m * self.tile_n, self.stages * self.stage_bytes, self.blocks(self.problem.shape)]

    def describe_work(self) -> str:
        tiles = self.tiles(self.problem.shape)
        return f"{tiles:,} tiles of {self.tile[0]}x{self.tile[1]}, each on a cluster of {self.cluster}"

    def seconds(self, shape: Shape) -> Number:
        device, clock, held = self.device, 1e-6 / self.device.clock_mhz, self.resident
        blocks, iters = self.blocks(shape), ceil_div(shape.k, self.smem_k * self.cluster)
        units = self.usable_units
        rounds, waves = ceil_div(blocks, units), ceil_div(blocks, units * held)
        area = minimum(shape.m, self.tile_m) * self.tile_n
        per_element = Cost.store + Cost.remote * (self.cluster > 1) + self.epilogue_cycles / self.cluster
        reduction = (area * per_element + Cost.barriers * (self.cluster > 1)) * clock
        iteration = overlapped(self.multiply_seconds(), Cost.tma * self.tma_cycles(shape) * clock)
        waiting = Gpu.memory_latency * (Cost.cold_wait if self.problem.weights else Cost.cached_wait)
        alone = iters * (waiting / self.stages + Cost.lone_iteration * clock) + Cost.first_wait * waiting + reduction
        compute = overlapped(rounds * (iters * iteration + Cost.busy_reduction * reduction), waves * alone)
        uneven = rounds * units / blocks - 1  # The last blocks stream alone.
        memory = self._memory_seconds(shape, self.schedule(shape)) * (Cost.memory + Cost.uneven * uneven / waves)
        crowded = 2 * blocks > device.units * held  # so that the next kernel's blocks cannot all start early
        launch = Cost.launch + Cost.crowded * crowded + Cost.cluster_launch * (self.cluster - 1)
        launch = launch + where(self.prefetch > 0, 0, Cost.cold_start * self.problem.weights)
        both = maximum(compute, memory) + Cost.memory_overlap * minimum(compute, memory)
        return self.packing.seconds(shape) + launch * Gpu.launch_seconds + both

    def plan(self) -> Plan:
        s = self.any_schedule
        arguments = self.input_arguments | self.matrix_arguments | super(GpuVariant, self).output_arguments
        arguments |= {"m": SIDES["m"], "n": Integer(self.c_shape.n, wide=True)}
        k_iters = maximum(s.k_iters, self.cluster)  # Each block has one at least. TMA loads zeros beyond K.
        arguments |= integers(tiles_m=s.tiles_m, tiles_n=s.tiles_n, k_iters=k_iters, band=self.band)
        arguments |= integers(prefetch=self.prefetch)
        blocks = s.work_items * self.cluster
        launch = self.launch(self.name, arguments, blocks, self.threads, self.shared_bytes, **self.layouts)
        launches = [*self.packing.launches(integers(early_start=1)), launch]
        return self.assemble(launches, self.packing.workspaces, self.packing.guard & self.guard(arguments) & s.guard)
