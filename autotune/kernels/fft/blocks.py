"""Derives each pass's block shape from a config's `columns`, `rows` and `points`, and prunes those parameters."""

import functools
import math
from typing import NamedTuple

from autotune.backends.device import Device
from autotune.kernels.coefficients import Stockham as Cost
from autotune.kernels.expr import Number
from autotune.kernels.fft import model
from autotune.kernels.fft.model import Block
from autotune.kernels.fft.passes import Pass, Workload, passes_of
from autotune.kernels.fft.schedule import SubFft
from autotune.kernels.occupancy import blocks_per_sm

POINTS = (16, 8, 32, 4, 12, 24, 64, 2)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
COLUMNS = (16, *(ffts for ffts in ROWS if ffts != 16))
COALESCED = 128  # contiguous bytes that are read or written at full bandwidth
SECTOR = 32  # bytes in the smallest memory transaction
_SMALL_TILE, _LARGE_TILE = 2**12, 2**16  # bytes


def floor_power_of_two(value: float) -> int:
    return 1 << max(0, math.floor(math.log2(value)))


@functools.lru_cache(maxsize=16384)
def _points_per_thread(fft: SubFft, wanted: int) -> int:
    """Rounds `wanted` to one, two or four whole butterflies of some stage."""
    options = {radix * count for radix in fft.radices for count in (1, 2, 4)}
    return min(sorted(options), key=lambda points: abs(math.log(points / wanted)))


def block_of(device: Device, fft: SubFft, ffts: int, points: int) -> Block:
    warps = math.ceil(ffts * fft.radix_product * fft.cofactor / _points_per_thread(fft, points) / device.lanes)
    return Block(ffts, min(warps * device.lanes, device.max_threads))


@functools.lru_cache(maxsize=4096)
def _ffts_per_block(problem: Workload, schedule: str, columns: int, rows: int) -> list[tuple[Pass, int]]:
    """Pairs each pass with its number of FFTs per block.

    `columns` applies to the longest strided pass, `rows` to the longest other one. Shorter passes get a multiple.
    """
    passes = passes_of(problem, schedule)
    longest = {p.strided: p.fft.shared_points for p in sorted(passes, key=lambda p: p.fft.shared_points)}
    multiples = [floor_power_of_two(longest[p.strided] / p.fft.shared_points) for p in passes]
    return [(p, (columns if p.strided else rows) * multiple) for p, multiple in zip(passes, multiples, strict=True)]


def blocks_of(device: Device, problem: Workload, schedule: str, columns: int, rows: int, points: int) -> list[Block]:
    blocks: list[Block] = []
    for pass_, ffts in _ffts_per_block(problem, schedule, columns, rows):
        if pass_.r2c_only:
            blocks.append(Block(4 * blocks[-1].threads, blocks[-1].threads))
        else:
            blocks.append(block_of(device, pass_.fft, ffts, points))
    return blocks


def _unpadded_tile_bytes(problem: Workload, schedule: str, columns: int, rows: int) -> list[int]:
    counts = _ffts_per_block(problem, schedule, columns, rows)
    return [ffts * pass_.fft.shared_points * problem.point_bytes for pass_, ffts in counts if not pass_.r2c_only]


def max_tile_bytes(device: Device) -> int:
    """A tile must fit in shared memory, and the offsets of its points in 16 bits."""
    return min(device.shared_bytes, 2**19)


def fits(device: Device, problem: Workload, schedule: str, columns: int, rows: int) -> bool:
    return max(_unpadded_tile_bytes(problem, schedule, columns, rows), default=0) <= max_tile_bytes(device)


def _good_fft_count(device: Device, problem: Workload, schedule: str, ffts: int, *, strided: bool) -> bool:
    passes = [p for p in passes_of(problem, schedule) if p.strided == strided and not p.r2c_only]
    if not passes:
        return ffts == (COLUMNS if strided else ROWS)[0]
    longest = max(passes, key=lambda p: p.fft.shared_points)
    width = ffts * model.element_bytes(longest.source, problem.point_bytes)
    total = longest.fft_count * longest.sequences * problem.batch
    tile = ffts * problem.point_bytes * longest.fft.shared_points
    if tile > max_tile_bytes(device) or ffts >= 2 * total:
        return False
    if total < 4 * ffts * device.units:  # too few blocks to fill the device, so small ones may be best
        return ffts == 1 or tile <= _LARGE_TILE or (strided and width <= SECTOR)
    if tile < _SMALL_TILE:
        return ffts == ROWS[-1]
    if strided:  # access whole sectors if they fit, and go far beyond a coalesced access only to fill a block
        return (width >= SECTOR or 2 * tile > max_tile_bytes(device)) and (width <= 2 * COALESCED or tile < _LARGE_TILE)
    return ffts == 1 or tile <= _LARGE_TILE


good_columns = functools.partial(_good_fft_count, strided=True)
good_rows = functools.partial(_good_fft_count, strided=False)


def good_points(device: Device, problem: Workload, schedule: str, columns: int, rows: int, points: int) -> bool:
    """Whether the points roughly fit in registers, and do not round to the same counts as an earlier value."""
    passes = passes_of(problem, schedule)
    rounded = [[_points_per_thread(p.fft, n) for p in passes] for n in POINTS[: POINTS.index(points) + 1]]
    pairs = zip(passes, blocks_of(device, problem, schedule, columns, rows, points), strict=True)
    return rounded[-1] not in rounded[:-1] and all(
        model.registers(p, problem.point_bytes, -16) <= model.register_limit(device, b.threads) for p, b in pairs
    )


class Metrics(NamedTuple):
    """What the model predicts for a config. The fields from `threads` on are the sampler's features."""

    seconds: Number
    fused_seconds: Number
    contiguous_bytes: Number  # the shortest contiguous range of global memory that the butterflies of a row access
    threads: Number
    max_tile_bytes: Number
    blocks_per_sm: Number
    max_radix: Number
    stages: Number
    first_tile_by_radix: Number  # the first pass's tile bytes times its first radix


@functools.lru_cache(maxsize=16384)
def metrics_of(device: Device, problem: Workload, schedule: str, columns: int, rows: int, points: int) -> Metrics:
    size, batch, passes = problem.point_bytes, problem.batch, passes_of(problem, schedule)
    blocks = blocks_of(device, problem, schedule, columns, rows, points)
    tiles = _unpadded_tile_bytes(problem, schedule, columns, rows)
    threads, registers = max(b.threads for b in blocks), max(model.registers(p, size) for p in passes)
    per_sm = blocks_per_sm(device, threads, int(Cost.padding * max(tiles)), registers)
    fused = (
        model.seconds(device, p, Block(block.ffts, threads), size, batch, 2 if 0 < i < len(passes) - 1 else 1, per_sm)
        for i, (p, block) in enumerate(zip(passes, blocks, strict=True))
    )
    direct = [p.fft for p in passes if not (p.strided or p.r2c_only or p.fft.method == "rader")]
    contiguous = [fft.radix_product // max(fft.radices[0], fft.radices[-1]) * size for fft in direct]
    return Metrics(
        seconds=sum(model.seconds(device, p, block, size, batch) for p, block in zip(passes, blocks, strict=True)),
        fused_seconds=sum(fused) if len(passes) > 1 else math.inf,
        contiguous_bytes=min(contiguous, default=COALESCED),
        threads=threads,
        max_tile_bytes=max(tiles),
        blocks_per_sm=per_sm,
        max_radix=max(p.fft.max_radix for p in passes),
        stages=sum(len(model.stage_costs(p)) for p in passes),
        first_tile_by_radix=tiles[0] * passes[0].fft.radices[0],
    )
