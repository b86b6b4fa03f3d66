"""Hopper's tensor cores through `wgmma`, in a persistent, warp-specialised kernel that is fed by TMA."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from autotune.kernels import occupancy
from autotune.kernels.coefficients import Gpu, Wgmma as Cost
from autotune.kernels.expr import Number, maximum, minimum, where
from autotune.kernels.gemm.gpu_variant import WorkCost, overlapped
from autotune.kernels.gemm.operand import Shape
from autotune.kernels.gemm.scheduler import Tile
from autotune.kernels.gemm.warpgroup import (
    ADDRESS_REGISTERS,
    PRODUCER_REGISTERS,
    SWIZZLE,
    WARPGROUP,
    WarpgroupVariant,
    reallocated_registers,
)
from autotune.kernels.plan import Integer, Plan, integers
from autotune.kernels.space import Conditions, Parameter, Value

_SPARE_REGISTERS = 16  # for an epilogue's own arithmetic


class Wgmma(WarpgroupVariant):
    name = "wgmma"

    tile_m = Parameter("rows of C in a block", (128, 64, 192, 256))
    groups = Parameter("consumer warpgroups, beside the producer", (2, 1, 3))
    pingpong = Parameter("two warpgroups take tiles in turn, so that an epilogue overlaps a mainloop", (0, 1))
    tile_n = Parameter(
        "columns of C in a block", (256, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240)
    )
    tile_k = Parameter("K in one iteration, in units of 16 bits", (64, 128))
    resident = Parameter("blocks per SM", (1, 2))
    cluster = Parameter("blocks in a cluster, stacked in M, that multicast B", (1, 2))
    box = Parameter("columns in a TMA box of a row-major B; wide ones are faster, but may overshoot", (64, 32, 16))
    stages = Parameter("pipeline stages in shared memory", (4, 2, 3, 5, 6, 8))

    def why_unsupported(self) -> str | None:
        return super().why_unsupported() or (None if self.a.itemsize < 8 else "wgmma has no float64")

    @property
    def tile(self) -> Tile:
        sides = self.tile_m * self.cluster, self.tile_n
        return *(sides[::-1] if self.transposed else sides), self.smem_k // self.planes

    @property
    def multicast(self) -> Number:
        return self.cluster

    @property
    def processors(self) -> Number:
        return self.device.units // self.cluster

    @property
    def threads(self) -> Number:
        return WARPGROUP * (self.groups + 1)

    @property
    def groups_per_tile(self) -> Number:
        return where(self.pingpong, 1, self.groups)

    @property
    def tma_store(self) -> bool:
        """Whether TMA writes C, which lets the consumers go on to the next tile meanwhile."""
        return self.c.itemsize == 2 and self.c.aligned and not self.transposed

    @property
    def staging_bytes(self) -> int:
        """For TMA, each warp has two boxes of 16 rows on their way to C."""
        return 2 * 16 * self.widest_store_box * self.c.itemsize if self.tma_store else super().staging_bytes

    @property
    def widest_store_box(self) -> int:
        """The most columns in a TMA box of C. With staged scales it is halved, to leave the largest tile room."""
        return SWIZZLE // 2 if self.stages_scales else SWIZZLE

    @property
    def store_box(self) -> int:
        """The widest box that divides the tile's rows of C."""
        width = self.tile_n // self.halves
        return int(min(self.widest_store_box, width & -width))

    def shared_bytes(self, stages: Number) -> Number:
        per_stage = self.stage_bytes + 16 + self.stage_scale_bytes  # 16 for two mbarriers
        return stages * per_stage + 4 * self.groups * self.staging_bytes

    @property
    def scales_offset(self) -> Number:
        return self.shared_bytes(self.stages) - self.stages * self.stage_scale_bytes

    @cached_property
    def launch_shared_bytes(self) -> Number:
        """After a packing pass, a block asks for enough to leave its SM no room for a block too many.

        Under PDL, blocks start on whichever SMs have room, so some would otherwise get two and others none.
        """
        exclusive = self.device.unit_shared_bytes // (self.resident + 1)
        return maximum(self.shared_bytes(self.stages), exclusive * self.early_start * bool(self.packing.packed))

    @cached_property
    def least_registers(self) -> Number:
        fragments = self.smem_k if self.transposed else 0  # of a row of `first`
        per_row = self.tile_n * self.planes + fragments
        block_sums = self.tile_n // 2 * self.promotes
        return self.tile_m * per_row // (self.groups_per_tile * WARPGROUP) + block_sums + ADDRESS_REGISTERS

    @cached_property
    def launch_registers(self) -> Number:
        return occupancy.register_limit(self.device, self.threads * self.resident)

    @cached_property
    def consumer_registers(self) -> Number:
        return reallocated_registers(self.launch_registers, self.groups)

    def constraints(self) -> Conditions:
        yield "two warpgroups for pingpong", (self.pingpong == 0) | (self.groups == 2)
        strip = 64 * self.groups_per_tile
        yield "64 or 128 rows in a warpgroup", (self.tile_m == strip) | (self.tile_m == 2 * strip)
        yield "its accumulators to fit the registers", self.least_registers <= self.consumer_registers
        yield "one instruction's accumulators to fit at launch", self.tile_n // 2 + 32 <= self.launch_registers
        yield from self.column_constraints()
        limit = self.device.shared_bytes
        yield f"at most {limit} bytes of shared memory", self.shared_bytes(self.stages) <= limit

    def heuristics(self) -> Conditions:
        shape = self.problem.shape
        yield from self.tile_heuristics(self.oriented(shape))
        yield "a cluster only of whole tiles", (self.cluster == 1) | (self.oriented(shape).m > self.tile_m)
        yield from self.box_heuristics()
        yield "its resident blocks' shared memory", self.is_resident(self.shared_bytes(self.stages))
        deeper = self.shared_bytes(self.stages + 1)
        full = (deeper > self.device.shared_bytes) | (self.is_resident(deeper) == 0)
        yield "four stages, if they fit", (self.stages >= 4) | full | (self.stages * self.tile[2] >= self.problem.k)
        yield from self.split_heuristics()
        several_waves = self.schedule(shape).work_items > self.wave
        yield "pingpong only with tiles to alternate", (self.pingpong == 0) | several_waves
        yield from self.launch_heuristics()

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("tile_m", "groups", "tile_n", "tile_k", "cluster", "stages")
        if self.split_precision:
            shapes = [(128, 2, 128, 128, 2, 3), (128, 2, 128, 128, 1, 3), (64, 1, 64, 128, 1, 4)]
        elif self.promotes:
            shapes = [(256, 2, 128, 64, 1, 4), (256, 2, 128, 64, 2, 4), (128, 2, 128, 64, 1, 6)]
            shapes += [(128, 2, 192, 64, 2, 5), (128, 2, 64, 64, 1, 8), (64, 1, 64, 64, 1, 8)]
        else:
            shapes = [(128, 2, 256, 64, 2, 4), (128, 2, 256, 64, 1, 4), (128, 2, 192, 64, 1, 4)]
            shapes += [(128, 2, 128, 64, 1, 6), (64, 1, 128, 64, 1, 5), (64, 1, 64, 64, 1, 8), (64, 1, 32, 128, 1, 4)]
        return self.with_schedules(
            [dict(zip(names, shape, strict=True), box=min(SWIZZLE, shape[2])) for shape in shapes]
        )

    def features(self) -> Sequence[Number]:
        return [self.threads, self.least_registers, self.tile_m * self.tile_n, self.shared_bytes(self.stages)]

    @property
    def operand_words(self) -> float:
        """The 32-bit words that the epilogue reads from matrices, such as a residual, for each accumulator."""
        matrices = (x for x in self.problem.epilogue.operands if not (x.one_row or x.one_column))
        return sum(x.itemsize / 4 for x in matrices) / self.halves

    @property
    def operand_waits(self) -> Number:
        """The latencies that a tile's epilogue waits for those words.

        A strip's loads go out together if they fit the registers. Else the longer the arithmetic, the fewer overlap.
        """
        loads = self.operand_words * self.tile_m * self.tile_n / (self.groups_per_tile * WARPGROUP)
        fits = self.least_registers + self.operand_words * self.tile_n / 2 + _SPARE_REGISTERS <= self.consumer_registers
        return where(fits, 0, Cost.operand_wait * loads * min(1, self.epilogue_cycles / Cost.function))

    def seconds(self, shape: Shape) -> Number:
        clock, area, groups = 1e-6 / self.device.clock_mhz, self.tile_m * self.tile_n, self.groups_per_tile
        multiplying = self.multiply_seconds() * (1 + Cost.split * self.split_precision / groups)
        multiplying = multiplying * (1 + Cost.transposed * self.transposed / groups + Cost.pingpong * self.pingpong)
        iteration = overlapped(multiplying, self.tma_cycles(shape) * clock)
        per_element = Cost.store * self.c.itemsize if self.c.aligned else Cost.misaligned_store
        storing = (area * (per_element / self.halves + self.epilogue_cycles) + Cost.tile_start) * clock

        waiting, mainloop = self.operand_waits * Gpu.memory_latency, self.schedule(shape).k_iters * iteration
        # Under ping-pong a warpgroup has its epilogue to itself, which stalls the other if it outlasts a mainloop.
        outlasting = maximum(0, Cost.pingpong_epilogue * area * self.epilogue_cycles * clock + waiting - mainloop)
        alternating = Cost.pingpong_store * storing + outlasting / 2
        alternates = self.pingpong * (self.schedule(shape).work_items > self.wave)  # Else each block has one tile.
        throughput = WorkCost(iteration, where(alternates, alternating, storing + waiting))
        latency = WorkCost(
            Cost.memory_wait * Gpu.memory_latency / (self.stages - 1),
            (Cost.first_wait * Gpu.memory_latency + Cost.lone_store * storing / groups) * (1 - alternates),
        )

        # The next kernel's blocks start early only on SMs that have room for them.
        filled = minimum(self.schedule(shape).work_items, self.wave) / self.processors
        held = occupancy.blocks_per_sm(self.device, self.threads, self.launch_shared_bytes)
        crowded = 2 * filled > maximum(self.resident, minimum(2, held))
        with_pdl = Cost.pdl_launch * minimum(1, filled) + where(crowded, Cost.pdl_crowded, 0)
        launch = Cost.cluster_launch * (self.cluster - 1) + where(self.early_start, with_pdl, Cost.plain_launch)
        launch = launch + Cost.cold_start * self.problem.weights
        last_epilogue = Cost.pingpong_tail * storing * alternates
        operand_bytes = 4 * self.operand_words * shape.batch * shape.m * shape.n
        reading = Cost.operand_traffic * operand_bytes / self.device.bandwidth
        overhead = self.packing.seconds(shape) + launch * Gpu.launch_seconds + last_epilogue + reading
        return overhead + self.total_seconds(shape, throughput, latency)

    def plan(self) -> Plan:
        arguments, work_items = self.input_arguments, self.any_schedule.work_items
        if self.tma_store:
            arguments["c_map"] = self.tensor_map(self.c, "c", self.c_shape, self.store_box, 16)
        arguments |= self.matrix_arguments | integers(work_items=work_items)
        arguments |= self.a.scale_arguments | self.b.scale_arguments | self.output_arguments
        arguments["n"] = Integer(self.c_shape.n, wide=True)
        margin = 24 if self.problem.epilogue.is_linear else 64  # against spills
        tight = self.launch_registers < min(self.least_registers + margin, self.consumer_registers)
        setmaxnreg = {"producer": PRODUCER_REGISTERS, "consumer": self.consumer_registers} if tight else None
        blocks, shared_bytes = minimum(work_items, self.wave) * self.cluster, self.launch_shared_bytes
        launch = self.launch(
            "wgmma", arguments, blocks, self.threads, shared_bytes, setmaxnreg=setmaxnreg, **self.layouts
        )
        return self.with_packing(launch, self.guard(arguments))
