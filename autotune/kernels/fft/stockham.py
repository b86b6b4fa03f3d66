"""The GPU variant: blocks that transform lines in registers and shared memory."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autotune.backends.device import Device
from autotune.kernels.expr import Number, ceil_div, round_up, where
from autotune.kernels.fft import banks, model
from autotune.kernels.fft.fused import fused_plan
from autotune.kernels.fft.model import Block
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.route import Pass
from autotune.kernels.fft.tile import Tile
from autotune.kernels.fft.variant import FftVariant, passes_of, power_below
from autotune.kernels.plan import Argument, Integer, Launch, Plan
from autotune.kernels.space import Parameter, Rules, Value

_POINTS = (16, 8, 32, 4, 12, 24, 64, 2)
_LINES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_STREAMED = 2**18  # bytes for each unit; more data than that comes from memory, not from a cache
_SHORT_RUN = 128  # bytes
_LONGEST_GROUP = 2**24  # bytes of one item, beyond which fusing cannot keep it in the cache


class Outline(NamedTuple):
    """What follows from the schedule and the shape of its blocks."""

    fits: Number
    sensible: Number
    seconds: Number
    fused_seconds: Number
    passes: Number
    threads: Number
    points: Number  # in the largest tile
    resident: Number  # in the pass with the fewest
    radix: Number
    stages: Number
    run: Number  # the fewest neighbouring bytes that the butterflies of a row touch in memory
    first_length: Number


def _points(job: Pass, wanted: int) -> int:
    """A thread's points are whole butterflies of some stage."""
    whole = {radix * count for radix in job.recipe.radices for count in (1, 2, 4)}
    return min(sorted(whole), key=lambda points: abs(math.log(points / wanted)))


def _block(device: Device, job: Pass, lines: int, points: int) -> Block:
    threads = ceil_div(lines * job.recipe.span * job.recipe.tail, _points(job, points))
    return Block(lines, min(round_up(threads, device.lanes), device.max_threads))


def _blocks(device: Device, passes: Sequence[Pass], columns: int, rows: int, points: int) -> list[Block]:
    """`columns` and `rows` are for the longest pass of their kind. A shorter one takes more lines."""
    proper, found = [job for job in passes if not job.only_untangles], list[Block]()
    for job in passes:
        if job.only_untangles:
            found.append(Block(4 * found[-1].threads, found[-1].threads))
            continue
        longest = max(other.recipe.held for other in proper if other.strided == job.strided)
        lines = (columns if job.strided else rows) * power_below(longest / job.recipe.held)
        found.append(_block(device, job, lines, points))
    return found


def _lines_are_sensible(device: Device, problem: FftProblem, schedule: str, lines: int, *, strided: bool) -> bool:
    jobs = [job for job in passes_of(problem, schedule) if job.strided == strided and not job.only_untangles]
    if not jobs:
        return lines == (Stockham.parameters["columns" if strided else "rows"].values[0])
    job = max(jobs, key=lambda job: job.recipe.held)
    size, wanted = lines * job.recipe.held * problem.point_bytes, job.lines * problem.batch
    if size > device.shared_bytes or lines >= 2 * wanted:
        return False
    if wanted < 4 * lines * device.units:
        return lines == 1 or size <= 2**16
    if strided:
        return size >= 2**12 and 16 <= lines * problem.point_bytes <= max(256, 2**15 * lines / size * problem.point_bytes)
    return (size >= 2**12 or lines == _LINES[-1]) and (size <= 2**16 or lines == 1)


_sensible_columns = functools.partial(_lines_are_sensible, strided=True)
_sensible_rows = functools.partial(_lines_are_sensible, strided=False)


@functools.lru_cache(maxsize=16384)
def _outline(device: Device, problem: FftProblem, schedule: str, columns: int, rows: int, points: int) -> Outline:
    if not (passes := passes_of(problem, schedule)):
        return Outline(*[0] * len(Outline._fields))
    size, batch = problem.point_bytes, problem.batch
    pairs = list(zip(passes, blocks := _blocks(device, passes, columns, rows, points), strict=True))
    shared = [model.shared_bytes(job, block, size) for job, block in pairs]
    threads, needs = max(block.threads for block in blocks), [model.registers(job, size, 16) for job in passes]
    roomy = all(n <= model.register_limit(device, b.threads) for n, b in zip(needs, blocks, strict=True))
    new = all(_blocks(device, passes, columns, rows, other) != blocks for other in _POINTS[: _POINTS.index(points)])
    ends = [1, *[2] * (len(passes) - 2), 1]
    fused = sum(
        model.seconds(device, job, Block(block.lines, threads), size, batch, cached)
        for (job, block), cached in zip(pairs, ends, strict=False)
    )
    along = [job.recipe for job in passes if not job.strided and not job.only_untangles and job.recipe.method != "rader"]
    return Outline(
        fits=max(shared) <= device.shared_bytes,
        sensible=roomy and new,
        seconds=sum(model.seconds(device, job, block, size, batch) for job, block in pairs),
        fused_seconds=fused,
        passes=len(passes),
        threads=threads,
        points=max(shared) // size,
        resident=model.resident(device, threads, 1.03 * max(shared), max(needs) + 16),
        radix=max(job.recipe.largest for job in passes),
        stages=sum(len(model.work_of(job).stages) for job in passes),
        run=min((r.span // max(r.radices[0], r.radices[-1]) * size for r in along), default=_SHORT_RUN),
        first_length=passes[0].recipe.radices[0] * passes[0].recipe.held,
    )


class Stockham(FftVariant):
    name = "stockham"

    schedule = FftVariant.parameters["schedule"]
    columns = Parameter("transforms a block, in passes over strided lines", (16, *(n for n in _LINES if n != 16)))
    rows = Parameter("transforms a block, in passes over contiguous lines", _LINES)
    points = Parameter("points a thread, to the nearest whole butterflies", _POINTS)
    lag = Parameter("fuse the passes, each this many MB behind the one before", (0, 4, 2, 8), detail=True)
    twiddles = Parameter(
        "all from a table; or products of a few, from a table or computed", ("products", "table", "computed"), detail=True
    )
    spare = Parameter("registers a thread beside a butterfly's points", (model.USUAL_SPARE, 16, 64), detail=True)
    padding = Parameter("the most points of shared memory added to a stride", (8, 1, 0), detail=True)
    staged = Parameter("copy rows through shared memory: 1 out, 2 in and out", (0, 1, 2), detail=True)
    streaming = Parameter("tell the cache that the data is used once", (0, 1), detail=True)
    prefetch = Parameter("fetch a later block's lines into the L2 cache", (0, 1), detail=True)
    early_start = Parameter("let the next kernel start up under this one", (0, 1), rebuilds=False, detail=True)

    def suits(self) -> bool:
        return self.device.kind != "cpu"

    def capacity(self) -> int:
        return self.device.shared_bytes // self.problem.point_bytes

    def price(self, job: Pass) -> float:
        device, size = self.device, self.problem.point_bytes
        tiles = {min(self.capacity(), points) // job.recipe.held for points in (512, 4096, 8192, 16384)}
        blocks = [_block(device, job, power_below(max(1, lines)), job.recipe.largest) for lines in tiles]
        return min(model.seconds(device, job, block, size, self.problem.batch) for block in blocks)

    @functools.cached_property
    def outline(self) -> Outline:
        outline: Outline = self.each(_outline, "schedule", "columns", "rows", "points")
        return outline

    @property
    def _streams(self) -> bool:
        return max(self.problem.array_bytes) > self.device.units * _STREAMED

    @property
    def _can_fuse(self) -> bool:
        """It needs a large L2 cache, and loads and counters that are coherent between blocks."""
        small = max(self.problem.array_bytes) <= _LONGEST_GROUP * self.problem.batch
        return "async_copy" in self.device.features and small

    def rules(self) -> Rules:
        yield from super().rules()
        yield "the lines of a block to fit in shared memory", self.outline.fits > 0
        yield "several passes of small items to fuse, on sm_80 or later", (
            (self.lag == 0) | (self._can_fuse & (self.outline.passes > 1))
        )
        yield "CUDA for cache hints", (self.streaming + self.prefetch == 0) | bool("async_copy" in self.device.features)

    def habits(self) -> Rules:
        yield "columns that make a tile of a good size", self.each(_sensible_columns, "schedule", "columns")
        yield "rows that make a tile of a good size", self.each(_sensible_rows, "schedule", "rows")
        outline, streams = self.outline, self._streams
        yield "room in the registers, and threads that no earlier `points` gives", outline.sensible > 0
        yield "fusing only for data beyond the cache", (self.lag == 0) | streams
        yield "a register budget only where it counts", (self.spare == model.USUAL_SPARE) | (
            streams & (self.device.backend == "cuda")
        )
        yield "less padding only for unfused passes", (self.padding == 8) | ((self.padding == 1) & (self.lag == 0))
        yield "staging only for short runs", (self.staged == 0) | (outline.run < _SHORT_RUN)
        yield "cache hints only for data beyond the cache", (self.streaming == 0) | streams
        yield "a prefetch only for large blocks", (self.prefetch == 0) | (streams & (outline.resident <= 2) & (self.lag == 0))
        yield "an early start only for brief kernels", (self.early_start == 0) | (
            not streams and "overlap" in self.device.features
        )

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        """For each of the best schedules, the blocks that the model likes."""
        found: list[Mapping[str, Value]] = []
        for schedule in map(str, self.offers("schedule")[:5]):
            about = self.device, self.problem, schedule
            shapes = [
                (columns, rows, points)
                for columns in [n for n in _LINES if _sensible_columns(*about, n)] or [1]
                for rows in [n for n in _LINES if _sensible_rows(*about, n)] or [1]
                for points in (8, 16, 32)
            ]
            columns, rows, points = min(shapes, key=lambda shape: _outline(*about, *shape).seconds)
            outline = _outline(*about, columns, rows, points)
            fuses = self._can_fuse and self._streams and outline.passes > 1
            details = {"lag": 4 * fuses, "streaming": int(fuses), "staged": 2 * (outline.run < 32)}
            details["early_start"] = int(not self._streams and "overlap" in self.device.features)
            found.append({"schedule": schedule, "columns": columns, "rows": rows, "points": points, **details})
        return found

    def traits(self) -> Sequence[Number]:
        o = self.outline
        return [o.threads, o.points + 1, o.resident, o.radix, o.stages, o.passes, o.first_length]

    def estimate(self) -> Number:
        outline, value = self.outline, self.values.get
        unusual = sum(np.not_equal(value(p.name), p.values[0]) * 1 for p in _PENALISED)
        return where(np.equal(value("lag"), 0) * 1, outline.seconds, outline.fused_seconds) * (1 + 0.01 * unusual)

    def plan(self) -> Plan:
        blocks = _blocks(self.device, self.passes, self.columns, self.rows, self.points)
        if self.lag:
            threads = max(block.threads for block in blocks)
            tiles = [self._tile(job, Block(b.lines, threads)) for job, b in zip(self.passes, blocks, strict=True)]
            values = {"resident": self._resident(tiles), "streaming": self.streaming, "hack": self.early_start}
            return fused_plan(self, tiles, self.lag * 2**20, values)
        return self.in_pieces(list(map(self._tile, self.passes, blocks)), self._launch)

    def _tile(self, job: Pass, block: Block) -> Tile:
        staged = (self.staged > 1 and not job.across(job.source), self.staged > 0 and not job.across(job.target))
        tile = Tile(job, self.problem.part, self.twiddles, block.lines, block.threads, staged)
        if job.only_untangles:
            return tile
        return banks.padded(tile, self.problem.point_bytes, self.padding, self.device.shared_bytes)

    def _resident(self, tiles: Sequence[Tile]) -> int:
        size = self.problem.point_bytes
        registers = max(model.registers(tile.job, size, self.spare) for tile in tiles)
        return model.resident(self.device, tiles[0].threads, max(t.shared_points for t in tiles) * size, registers)

    def _launch(self, tile: Tile, lines: Number, arguments: dict[str, Argument]) -> Launch:
        resident, size = self._resident([tile]), self.problem.point_bytes
        prefetches = self.prefetch and tile.job.source.plain and not tile.job.only_untangles
        values = {"tile": tile, "lanes": 1, "resident": resident, "streaming": self.streaming}
        return Launch(
            name=self.function_name(tile),
            template="fft/pass.j2",
            helpers=self.helpers([tile]),
            values=values | {"ahead": prefetches * resident * self.device.units},
            arguments=arguments | {"early_start": Integer(self.early_start)},
            blocks=ceil_div(lines, tile.lines),
            threads=tile.threads,
            shared_bytes=tile.shared_points * size,
        )


_PENALISED = [Stockham.parameters[name] for name in ("twiddles", "spare", "padding")]
