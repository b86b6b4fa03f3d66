"""Tensor cores through `mma.sync`, fed by `cp.async`: every dtype from sm_80 on, and float64 on sm_90 too."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from autotune.kernels import occupancy
from autotune.kernels.coefficients import Gpu, Mma as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.gpu_variant import WorkCost, overlapped
from autotune.kernels.gemm.operand import ALIGNMENT, Operand, Shape
from autotune.kernels.gemm.scheduler import Tile
from autotune.kernels.gemm.tensor_core import TensorCoreVariant
from autotune.kernels.gemm.tile_copy import TileCopy
from autotune.kernels.plan import Integer, Plan
from autotune.kernels.space import Conditions, Parameter, Value

_SIDES = (128, 16, 32, 48, 64, 80, 96, 112, 144, 160, 192, 256)
_AMPLE_SHARED = 160 * 1024  # what the largest default needs; sm_86, sm_89 and sm_120 give a block 99 KB


class Mma(TensorCoreVariant):
    name = instruction = "mma"

    tile_m = Parameter("rows of C in a block", _SIDES)
    warp_m = Parameter("rows of C in a warp", (64, 16, 32, 48, 80))
    tile_n = Parameter("columns of C in a block", (*_SIDES, 8))
    warp_n = Parameter("columns of C in a warp", (32, 8, 16, 24, 40, 48, 56, 64))
    slices = Parameter("groups of warps that divide an iteration's K (sliced-K)", (1, 2, 4, 8))
    tile_k = Parameter("K in one iteration, high and low parts both counted", (32, 16, 64, 128, 256))
    resident = Parameter("blocks per SM", (1, 2, 3, 4))
    stages = Parameter("pipeline stages in shared memory", (3, 2, 4, 6), detail=True)
    short_mma = Parameter("float64 instructions with a K of 4 rather than 8", (0, 1), detail=True)

    def suits_shape(self, shape: Shape) -> Number:
        """Where wgmma serves, this is better only for tiles smaller than its own."""
        small = (minimum(shape.m, shape.n) <= 64) | (1.0 * shape.batch * shape.m * shape.n * shape.k < 3e8)
        return small | (self.a.itemsize > 2 or "wgmma" not in self.device.features)

    @property
    def tile(self) -> Tile:
        return self.tile_m, self.tile_n, self.tile_k // self.planes

    @cached_property
    def warps(self) -> Number:
        return (self.tile_m // self.warp_m) * (self.tile_n // self.warp_n) * self.slices

    @property
    def mma_k(self) -> Number:
        return 16 if self.a.itemsize == 2 else where(self.short_mma, 4, 8)

    @property
    def least_slice_k(self) -> int:
        return 32 * self.planes if self.a.itemsize == 2 else 16

    def pad(self, operand: Operand) -> int:
        """Elements added to each row in shared memory, so that a fragment's reads fall in different banks."""
        return 4 if self.a.itemsize == 8 or (self.a.itemsize == 4 and operand.k_major) else 8

    @cached_property
    def stage_bytes(self) -> Number:
        padding = sum((x.extent(self.tile) if x.k_major else self.tile_k) * self.pad(x) for x in self.inputs)
        return ((self.tile_m + self.tile_n) * self.tile_k + padding) * self.a.itemsize

    @property
    def shared_bytes(self) -> Number:
        sliced = self.slices * self.tile_m * (self.tile_n + 8) * self.acc_size
        return maximum(self.stages * self.stage_bytes, where(self.slices > 1, sliced, self.warps * self.staging_bytes))

    def registers(self, mma_k: Number) -> Number:
        fragments = 2 * (self.warp_m + self.warp_n) * mma_k * self.planes * self.a.itemsize
        return (self.warp_m * self.warp_n * self.acc_size + fragments) // 128 + 36

    @property
    def register_limit(self) -> Number:
        return occupancy.register_limit(self.device, 32 * self.warps * self.resident)

    def constraints(self) -> Conditions:
        device = self.device
        yield "tile_m to be a multiple of warp_m", self.tile_m % self.warp_m == 0
        yield "tile_n to be a multiple of warp_n", self.tile_n % self.warp_n == 0
        yield "warp_n to be a multiple of 16 for 16-bit operands", (self.warp_n % 16 == 0) | (self.a.itemsize > 2)
        # With one, NVRTC 13.0 issues dependent float64 mma too close together, and results go wrong at random.
        yield "two 16 x 8 accumulator fragments in a warp", self.warp_m * self.warp_n >= 256
        yield "at most 16 warps", self.warps <= 16
        yield "two instructions' K in a slice", self.tile_k >= self.least_slice_k * self.slices
        yield "at most 32 warps per SM", self.warps * self.resident <= 32
        yield f"at most {device.shared_bytes} bytes of shared memory", self.shared_bytes <= device.shared_bytes
        yield "float64 for short_mma", (self.short_mma == 0) | (self.a.itemsize == 8)

    def heuristics(self) -> Conditions:
        shortest = {2: 16, 4: 8, 8: 4}[self.a.itemsize]
        yield from self.tile_heuristics()
        tiles = self.problem.batch * ceil_div(self.problem.m, self.tile_m) * ceil_div(self.problem.n, self.tile_n)
        yield "slices only with few tiles", (self.slices == 1) | (tiles <= 4 * self.device.units)
        yield "a tile_k near the problem's K", self.tile[2] < 2 * self.problem.k + 31
        yield "a short loop", self.tile_k <= 128 * self.slices
        yield "few copies a thread", self.stage_bytes <= 16 * ALIGNMENT * 32 * self.warps
        yield "no spills", self.registers(shortest) <= self.register_limit
        yield "shared memory for two stages", 2 * self.stage_bytes * self.resident <= self.device.unit_shared_bytes
        yield from self.split_heuristics()
        yield "its resident blocks' shared memory", self.is_resident(self.shared_bytes)
        yield "no spills", self.registers(self.mma_k) <= self.register_limit
        yield from self.launch_heuristics()
        # Under PDL, blocks may double up on an SM, which costs a long kernel more than its launch does.
        yield "PDL only for short products", (self.early_start == 0) | (self.problem.flops < 5e8)

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("tile_m", "tile_n", "warp_m", "warp_n", "resident")
        if self.a.itemsize == 8:
            shapes = [(128, 128, 64, 32, 1), (128, 96, 64, 24, 1), (128, 64, 64, 32, 2)]
            shapes += [(128, 64, 32, 32, 1), (64, 64, 32, 32, 2)]
        else:
            shapes = [(128, 128, 64, 32, 1), (128, 64, 32, 32, 2), (64, 64, 32, 32, 2)]
        shapes += [(32, 32, 16, 16, 2), (16, 64, 16, 16, 2), (64, 16, 16, 16, 2)]
        common = {"tile_k": 128 // self.a.itemsize, "short_mma": int(self.a.itemsize == 8), "stages": 4}
        builds = [dict(zip(names, shape, strict=True)) | common for shape in shapes]
        sliced = dict.fromkeys(names[:4], 16) | {"resident": 2, "slices": 4, "tile_k": 4 * self.least_slice_k}
        builds.append(common | sliced)
        if self.device.shared_bytes < _AMPLE_SHARED:
            builds = [fitted for build in builds if (fitted := self._fitted(build))]
        return self.with_schedules(builds)

    def _fitted(self, build: dict[str, int]) -> dict[str, int] | None:
        """Halves a build's K, or else drops stages, until an SM has the shared memory for its resident blocks."""
        variant = self.with_defaults(self.device, self.problem, build)
        if variant.is_resident(variant.shared_bytes):
            return build
        if variant.tile_k > self.least_slice_k * variant.slices:
            return self._fitted(build | {"tile_k": variant.tile_k // 2})
        return self._fitted(build | {"stages": variant.stages - 1}) if variant.stages > 2 else None

    def features(self) -> Sequence[Number]:
        return [self.warps, self.warp_m * self.warp_n, self.tile_m * self.tile_n, self.shared_bytes]

    def _iteration_cycles(self, shape: Shape) -> tuple[Number, Number, Number]:
        """For one iteration: a block's cycles to read fragments and to copy tiles, and a thread's weighted copies."""
        reading, copying, copies = 0, 0, 0
        for x in self.inputs:
            extent, shifted, width = x.extent(self.tile), self.is_shifted(x), self.load_width(x)
            read = (Cost.shifted_k_major_read if x.k_major else Cost.shifted_read) if shifted else Cost.read
            warp_extent = x.extent((self.warp_m, self.warp_n))
            reading = reading + read * self.warps / self.slices * warp_extent * self.tile_k * x.itemsize / 128
            rows, length = (extent, self.tile_k) if x.k_major else (self.tile_k, extent)
            accesses = rows * (length / width + shifted)
            cycles = Cost.row_copy * rows + (Cost.wide_copy if width > 1 else Cost.narrow_copy) * accesses
            if x.aligned and x.array == x.name:  # Every other row may still start in the middle of a 32-byte sector.
                cycles = cycles + Cost.half_sector * accesses * (x.stored_shape(shape)[1] * x.itemsize % 32 > 0)
            copying = copying + cycles * minimum(1, x.extent(shape) / extent + Cost.edge_copy)
            copies = copies + accesses * (Cost.shifted_copy if shifted else 1) / (32 * self.warps)
        return reading, copying, copies

    def seconds(self, shape: Shape) -> Number:
        device, warps, (reading, copying, copies) = self.device, self.warps, self._iteration_cycles(shape)
        clock, area, prologue = 1e-6 / device.clock_mhz, self.tile_m * self.tile_n, copies * self.stages
        bytes_per_pass = 32 * warps * self.a.itemsize * min(map(self.load_width, self.inputs))
        registers = self.registers(self.mma_k) + Cost.spare_registers + 2 * self.stage_bytes // bytes_per_pass
        held = occupancy.blocks_per_sm(device, 32 * warps, self.shared_bytes, minimum(self.register_limit, registers))
        sm_warps, sliced = warps * self.coresident(shape, held), self.slices > 1
        slowdown = Cost.hopper_slowdown if self.a.itemsize < 8 and "wgmma" in device.features else 1.0
        multiplying = self.peak_seconds(area * self.tile[2]) * slowdown * round_up(sm_warps, 4) / sm_warps
        iteration = overlapped(multiplying, (reading + copying) * clock) + Cost.copy_issue * copies * warps * clock
        spills = Cost.spills * maximum(0, registers / self.register_limit - Cost.spill_onset)
        epilogue = area * (Cost.store + Cost.slice_store * self.slices * sliced)
        throughput = WorkCost(
            iteration * (1 + Cost.two_stages * (self.stages == 2) + spills),
            (epilogue + warps * (Cost.warp_start + prologue)) * clock,
        )
        storing = area / warps * (Cost.lone_store if self.c.aligned else Cost.lone_misaligned_store)
        storing = storing + Cost.lone_slices * sliced
        issuing = (Cost.lone_iteration + Cost.lone_read * reading / warps + Cost.lone_copy * copies) * clock
        latency = WorkCost(
            maximum(issuing, Cost.memory_wait * Gpu.memory_latency / (self.stages - 1)),
            Cost.first_wait * Gpu.memory_latency + (storing + Cost.lone_prologue * prologue) * clock,
        )
        return self.packing.seconds(shape) + self.total_seconds(shape, throughput, latency, held)

    def is_shifted(self, operand: Operand) -> bool:
        """`cp.async` copies at least four bytes, so misaligned 16-bit rows stay misaligned in shared memory."""
        return operand.itemsize == 2 and not operand.aligned

    def load_width(self, operand: Operand) -> int:
        return ALIGNMENT // operand.itemsize if operand.aligned or self.is_shifted(operand) else 1

    def _copy(self, x: Operand) -> TileCopy:
        width, shifted = self.load_width(x), self.is_shifted(x)
        return TileCopy(x, x.extent(self.tile), self.tile_k, width, self.pad(x), 32 * self.warps, shifted=shifted)

    def plan(self) -> Plan:
        packed = {"k": Integer(self.packing.shape.k, wide=True)} | self.a.scale_arguments | self.b.scale_arguments
        arguments, blocks = self.input_arguments | self.output_arguments | packed, self.any_schedule.work_items
        copies = {"copy_a": self._copy(self.a), "copy_b": self._copy(self.b)}
        return self.with_packing(self.launch("mma", arguments, blocks, 32 * self.warps, self.shared_bytes, **copies))


class Shifted(Mma):
    """Realigns misaligned rows while it reads fragments. That is slow, but a packing pass can be slower."""

    name = "shifted"
    in_place = True

    def why_unsupported(self) -> str | None:
        narrow = self.problem.itemsize == 2
        return super().why_unsupported() or (None if narrow else "shifted is for float16 and bfloat16")

    def suits_shape(self, shape: Shape) -> Number:
        small = (minimum(shape.m, shape.n) <= 256) | (1.0 * shape.batch * shape.m * shape.n * shape.k < 1e9)
        return small & any(map(self.is_shifted, self.inputs))
