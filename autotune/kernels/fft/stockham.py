"""The GPU variant. Each block computes a few sub-FFTs in registers, and exchanges points through shared memory."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

from autotune.kernels.coefficients import Stockham as Cost
from autotune.kernels.expr import Number, ceil_div, where
from autotune.kernels.fft import banks, blocks, model
from autotune.kernels.fft.fused import fused_plan
from autotune.kernels.fft.model import Block
from autotune.kernels.fft.passes import Pass, passes_of
from autotune.kernels.fft.tile import Tile
from autotune.kernels.fft.variant import FftVariant
from autotune.kernels.occupancy import blocks_per_sm
from autotune.kernels.plan import Arguments, Launch, Plan
from autotune.kernels.space import Conditions, Parameter, Value

_MAX_CACHED_BYTES = 2**18  # per SM; larger data streams from DRAM
_MAX_FUSED_BYTES = 2**24  # per batch item; no cache holds a larger one between passes
_MAX_RADER_THREADS = 160
_BLOCK_SHAPE = ("schedule", "columns", "rows", "points")


class Stockham(FftVariant):
    name = "stockham"

    schedule = FftVariant.parameters["schedule"]
    columns = Parameter("FFTs per block, in strided passes", blocks.COLUMNS)
    rows = Parameter("FFTs per block, in contiguous passes", blocks.ROWS)
    points = Parameter("points per thread, rounded to whole butterflies", blocks.POINTS)
    lag = Parameter("fuse the passes, each this many MB behind the one before", (0, 8, 12, 6, 4), detail=True)
    twiddles = Parameter(
        "all from a table, or products of a few that are looked up or computed",
        ("products", "table", "computed"),
        detail=True,
    )
    spare = Parameter("registers per thread beyond its points", (model.DEFAULT_SPARE, 48, 64, 16), detail=True)
    padding = Parameter("the most points of padding on a shared-memory stride", (8, 1, 0), detail=True)
    staged = Parameter("stage rows through shared memory: 1 output, 2 input and output", (0, 1, 2), detail=True)

    def suits(self) -> bool:
        return self.device.kind != "cpu"

    def capacity(self) -> int:
        return blocks.max_tile_bytes(self.device) // self.problem.point_bytes

    def pass_seconds(self, pass_: Pass) -> float:
        tile_points = [min(self.capacity(), points) for points in (512, 4096, 8192, 16384)]
        counts = {blocks.floor_power_of_two(max(1, points // pass_.fft.shared_points)) for points in tile_points}
        shapes = (blocks.block_of(self.device, pass_.fft, ffts, pass_.fft.max_radix) for ffts in counts)
        return min(model.seconds(self.device, pass_, b, self.problem.point_bytes, self.problem.batch) for b in shapes)

    @functools.cached_property
    def metrics(self) -> blocks.Metrics:
        metrics: blocks.Metrics = self.apply(blocks.metrics_of, *_BLOCK_SHAPE)
        return metrics

    @property
    def _exceeds_cache(self) -> bool:
        return max(self.problem.array_bytes) > self.device.units * _MAX_CACHED_BYTES

    @property
    def _can_fuse(self) -> bool:
        """Fusing needs a large L2 cache, and loads and counters that are coherent between blocks."""
        return "async_copy" in self.device.features and self.pipelined_bytes <= _MAX_FUSED_BYTES

    def constraints(self) -> Conditions:
        yield from super().constraints()
        yield "a block's FFTs to fit in shared memory", self.apply(blocks.fits, "schedule", "columns", "rows")
        # Intel's CPU runtime gives wrong results around its calls of `sinpi` and `cospi`.
        yield "a GPU to compute twiddles", (self.twiddles != "computed") | (self.device.kind != "cpu")
        fusable = self._can_fuse & (self.pass_count > 1)
        yield "several passes, transforms of at most 16 MB and sm_80 or later to fuse", (self.lag == 0) | fusable

    def heuristics(self) -> Conditions:
        large, cuda = self._exceeds_cache, self.device.backend == "cuda"
        yield "columns that make a tile of a good size", self.apply(blocks.good_columns, "schedule", "columns")
        yield "rows that make a tile of a good size", self.apply(blocks.good_rows, "schedule", "rows")
        yield "points that fit in registers", self.apply(blocks.good_points, *_BLOCK_SHAPE)
        yield "fusing only for data beyond the cache", (self.lag == 0) | large
        yield "a register budget only for large data on CUDA", (self.spare == model.DEFAULT_SPARE) | (large and cuda)
        yield "less padding only for unfused passes", (self.padding == 8) | ((self.padding == 1) & (self.lag == 0))
        yield "staging only for short rows", (self.staged == 0) | (self.metrics.contiguous_bytes < blocks.COALESCED)

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        """For each of the best schedules, the config that the model predicts to be fastest."""
        device, problem, found = self.device, self.problem, list[Mapping[str, Value]]()
        schedules = list(map(str, self.choices("schedule")))
        if device.amd and problem.point_bytes == 16:  # Two stages of radix 32 need more than its 256 registers.
            schedules.sort(key=lambda schedule: any(p.fft.radices.count(32) > 1 for p in passes_of(problem, schedule)))
        for schedule in schedules[:5]:
            columns = [ffts for ffts in blocks.COLUMNS if blocks.good_columns(device, problem, schedule, ffts)]
            rows = [ffts for ffts in blocks.ROWS if blocks.good_rows(device, problem, schedule, ffts)]
            lags = (0, 8) if self._can_fuse and self._exceeds_cache and len(passes_of(problem, schedule)) > 1 else (0,)
            candidates = [
                self.with_defaults(device, problem, dict(zip((*_BLOCK_SHAPE, "lag"), values, strict=True)))
                for values in itertools.product([schedule], columns or [1], rows or [1], (16, 8, 32, 4), lags)
            ]
            # Rader's passes spill with the default registers. Small blocks can have more and still fill an SM.
            spills = device.ptx and "rader" in schedule
            small = [variant for variant in candidates if spills and variant.metrics.threads <= _MAX_RADER_THREADS]
            best = min(small or candidates, key=Stockham.estimate)
            staged = 2 if best.metrics.contiguous_bytes < blocks.SECTOR else 0
            # Bluestein's passes spill too where every radix is a power of two. With others, more registers lose time.
            convolved = [p.fft.radices for p in passes_of(problem, schedule) if p.fft.method == "bluestein"]
            spills |= device.ptx and any(math.prod(radices).bit_count() == 1 for radices in convolved)
            # Before Turing there are no uniform registers, so each thread also keeps a filter's and its frames' sizes.
            spills |= device.ptx and device.capability < 75 and any(p.filter for p in passes_of(problem, schedule))
            found.append({**best.values, "staged": staged, "spare": 64 if spills else best.spare})
        return found

    def features(self) -> Sequence[Number]:
        return self.metrics[3:]

    def estimate(self) -> Number:
        unusual = (
            1 * (self.twiddles != "products") + 2 * (abs(self.spare - 40) > 8) + (self.padding < 8) + (self.lag % 8 > 0)
        )
        return where(self.lag > 0, self.metrics.fused_seconds, self.metrics.seconds) * (1 + Cost.unusual * unusual)

    def plan(self) -> Plan:
        if not self.lag:
            return super().plan()
        shapes = self.apply(blocks.blocks_of, *_BLOCK_SHAPE)
        threads = max(block.threads for block in shapes)
        tiles = [self._tile(p, Block(block.ffts, threads)) for p, block in zip(self.passes, shapes, strict=True)]
        return fused_plan(self, tiles, self.lag * 2**20, self._blocks_per_sm(tiles))

    def tiles(self, passes: Sequence[Pass]) -> list[Tile]:
        return list(map(self._tile, passes, self.apply(blocks.blocks_of, *_BLOCK_SHAPE)))

    def _tile(self, pass_: Pass, block: Block) -> Tile:
        strided_input, strided_output = pass_.is_strided(pass_.source), pass_.is_strided(pass_.target)
        staged = (self.staged > 1 and not strided_input, self.staged > 0 and not strided_output)
        tile = Tile(pass_, self.problem.real_dtype, self.twiddles, block.ffts, block.threads, staged)
        if pass_.r2c_only:
            return tile
        return banks.pad(tile, self.problem.point_bytes, self.padding, blocks.max_tile_bytes(self.device))

    def _blocks_per_sm(self, tiles: Sequence[Tile]) -> int:
        size = self.problem.point_bytes
        registers = max(model.registers(tile.pass_, size, self.spare) for tile in tiles)
        return int(blocks_per_sm(self.device, tiles[0].threads, max(t.shared_points for t in tiles) * size, registers))

    def launch(self, name: str, tile: Tile, fft_count: Number, arguments: Arguments) -> Launch:
        return Launch(
            name=name,
            template="fft/pass.j2",
            helpers=self.helpers([tile]),
            values={"tile": tile, "lanes": 1, "blocks_per_sm": self._blocks_per_sm([tile])},
            arguments=arguments,
            blocks=ceil_div(fft_count, tile.ffts),
            threads=tile.threads,
            shared_bytes=tile.shared_points * self.problem.point_bytes,
        )
