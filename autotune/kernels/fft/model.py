"""The GPU cost model. A pass is bound by the slowest of global memory, instruction issue, shared memory and latency."""

import functools
import math
from typing import NamedTuple

from autotune.backends.device import Device
from autotune.kernels import occupancy
from autotune.kernels.coefficients import Stockham as Cost
from autotune.kernels.expr import ceil_div, round_up
from autotune.kernels.fft.butterflies import instructions
from autotune.kernels.fft.passes import Layout, Pass

DEFAULT_SPARE = 32  # registers per thread beyond a butterfly's points
_L2_BYTES_PER_SM = 2**17  # smaller data is assumed to be in the L2 cache
_INTEL_REGISTERS = 64  # per work-item, in a subgroup of 16


class Block(NamedTuple):
    ffts: int
    threads: int


@functools.lru_cache(maxsize=16384)
def stage_costs(pass_: Pass) -> list[tuple[int, float]]:
    """For each stage of one sub-FFT, the number of butterflies and the instructions per butterfly."""
    fft, points = pass_.fft, pass_.fft.radix_product * pass_.fft.cofactor
    stages = [(points // r, instructions(r) + Cost.per_point * r + Cost.per_butterfly) for r in fft.radices]
    *leading, (count, cost) = stages
    if pass_.convolves:
        stages = [*leading, (count, Cost.convolving * cost), *leading]
    else:
        twiddles = Cost.last_twiddled if pass_.columns > 1 else -Cost.last_untwiddled
        stages = [*leading, (count, cost + twiddles * fft.radices[-1])]
    for end, layout in ((0, pass_.source), (-1, pass_.target)):
        if layout.callback:
            stages[end] = stages[end][0], stages[end][1] + Cost.callback * points / stages[end][0]
    if fft.method == "rader":
        last = instructions(fft.cofactor) + Cost.per_point * (fft.cofactor - 1) + Cost.rader_index
        stages = [(fft.length, Cost.rader_index), *stages, (fft.length // fft.cofactor, last)]
    return [*stages, (fft.length // 2 + 1, Cost.real_bin)] if pass_.r2c else stages


def register_limit(device: Device, threads: int) -> int:
    limit = occupancy.register_limit(device, threads)
    return int(min(limit, _INTEL_REGISTERS) if "block_reads" in device.features else limit)


def registers(pass_: Pass, point_bytes: int, spare: int = DEFAULT_SPARE) -> int:
    """Estimates the registers per thread of a pass.

    Large radices keep more twiddles in registers, a convolution its filter too, and doubles make both wider.
    Rader's permutation of a Hermitian half spectrum also keeps each point's offset, and whether it is mirrored.
    A block of overlap-save keeps its frames and its callbacks' twiddles.
    """
    radix = max(8, pass_.fft.max_radix)
    extra = (spare + 16 * pass_.convolves + min(24, 3 * max(0, radix - 16) // 2)) * (point_bytes + 8) // 16
    extra += 32 if pass_.fft.method == "rader" and "hermitian" in (pass_.source.storage, pass_.target.storage) else 0
    extra += 16 if pass_.filter and pass_.source.framing else 0
    return int(round_up(radix * point_bytes // 4 + extra, 8))


def element_bytes(layout: Layout, point_bytes: int) -> int:
    """The bytes of one access in a strided pass. A callback reads a point's two reals from different places."""
    return point_bytes // 2 if layout.callback and layout.c_type == "real" else point_bytes


def _coalescing(pass_: Pass, layout: Layout, block: Block, point_bytes: int) -> float:
    """The fraction of the bandwidth that a block reaches, given the contiguous bytes that it accesses at once."""
    if pass_.is_strided(layout):
        run = block.ffts * element_bytes(layout, point_bytes)
        return min(1, run / Cost.short_run if run < 32 else 1 / (1 + Cost.run_overhead / run) + Cost.run_bonus)
    radix = pass_.fft.radices[0 if layout is pass_.source or pass_.fft.method or pass_.filter else -1]
    run = pass_.fft.radix_product // radix * point_bytes
    return 1 if pass_.fft.method == "rader" else max(Cost.least_bandwidth, min(1, 0.5 + run / 128))


@functools.lru_cache(maxsize=16384)
def seconds(
    device: Device, pass_: Pass, block: Block, point_bytes: int, batch: int, in_l2: int = 0, blocks_per_sm: int = 0
) -> float:
    """Predicts the time of a pass.

    A fused pass gives its kernel's `blocks_per_sm`, and how many of its input and output are known to be `in_l2`.
    """
    fft, stages, hertz = pass_.fft, stage_costs(pass_), device.clock_mhz * 1e6
    batch *= pass_.sequences
    blocks = ceil_div(pass_.fft_count * batch, block.ffts)
    spills = max(0, registers(pass_, point_bytes, 0) - register_limit(device, block.threads))
    spills_to_double = Cost.intel_spills if "block_reads" in device.features else Cost.spills
    slowdown = (1 + spills / spills_to_double) * (1 + max(0, fft.max_radix - 16) / Cost.large_radix)
    slowdown *= 1 if point_bytes == 8 else Cost.float64 * device.peak("float32") / device.peak("float64")

    layouts = pass_.source, pass_.target
    traffic = [batch * pass_.elements(side) * point_bytes / (2 if side.c_type == "real" else 1) for side in layouts]
    coalescing = [_coalescing(pass_, side, block, point_bytes) for side in layouts]
    in_l2 = 2 if sum(traffic) < device.units * _L2_BYTES_PER_SM else in_l2
    memory = (traffic[0] / coalescing[0] + traffic[1] / coalescing[1]) / (Cost.bandwidth * device.bandwidth)
    memory *= 1 - Cost.cached_end * in_l2 * min(coalescing) ** 6

    # These times are in cycles, for one block.
    issued = sum(math.ceil(count * block.ffts / device.lanes) * cost for count, cost in stages)
    arithmetic = slowdown * issued * device.lanes / (Cost.issue_rate * device.fma_per_clock)
    per_thread = sum(math.ceil(count * block.ffts / block.threads) * cost + Cost.barrier for count, cost in stages)
    extra_exchanges = {"": 0, "rader": Cost.rader_exchanges, "bluestein": Cost.bluestein_exchanges}[fft.method]
    exchanged = fft.radix_product * fft.cofactor * (len(stages) - 1 + extra_exchanges)  # points, via shared memory
    exchange = block.ffts * (exchanged + fft.length) * 2 * point_bytes / device.fma_per_clock
    stalled = Cost.memory_latency / (2 if in_l2 == 2 else 1) + sum(traffic) / blocks / Cost.l2_bytes_per_cycle
    latency = stalled + max(Cost.instruction_latency * (slowdown * per_thread), arithmetic, exchange)

    shared = int(Cost.padding * block.ffts * fft.shared_points * point_bytes)
    resident = blocks_per_sm or occupancy.blocks_per_sm(device, block.threads, shared, registers(pass_, point_bytes))
    assigned = ceil_div(blocks, device.units)  # blocks that one SM runs in all
    waves = max(1, assigned / resident)
    bounds = memory, assigned * arithmetic / hertz, assigned * exchange / hertz, waves * latency / hertz

    # The overhead beyond those bounds grows with the butterflies per thread, the stages and the radix.
    rounds = max(1, block.ffts * fft.radix_product / fft.max_radix / block.threads)
    large_radix = math.log2(max(1, fft.max_radix / 12)) * (Cost.convolution_radix if pass_.convolves else Cost.radix)
    overhead = 1 + Cost.rounds * math.log2(rounds) + Cost.stage * len(stages) + large_radix
    return float(Cost.launch + overhead * math.fsum(bound**4 for bound in bounds) ** 0.25)
