"""Timing what dispatch chooses beside its peers: same operands, same timer, taking turns."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.backends.interface import require_memory
from autotune.kernels.family import Family
from autotune.kernels.rig import Rig
from autotune.kernels.space import Config
from autotune.search.builder import Builder
from autotune.search.timing import Stopwatch, interleave, stopwatch
from autotune.store.dispatch import choose
from autotune.study.gemm_peers import gemm_peers
from autotune.study.peers import Peer

_PEERS: dict[str, Callable[[Any], Iterable[Peer]]] = {"gemm": gemm_peers}
_NAIVE_SECONDS = 2.0  # the naive kernel is left out where one run is predicted to take longer
_REST_SECONDS = 0.15  # for a CPU's thread pools to stop spinning


@dataclass(frozen=True)
class PeerResult:
    seconds: float
    speedup: float  # its time over ours: the median of the rounds' ratios
    error: float


@dataclass(frozen=True)
class Result:
    problem: Any
    origin: str
    config: Config
    seconds: float
    spread: float
    error: float
    tflops: float
    share_of_peak: float
    peers: dict[str, PeerResult]


def compile_ahead(family: Family[Any], device: Device, problems: Sequence[Any], root: Path) -> None:
    """Build, side by side, all that will be timed."""
    for problem in problems:
        require_memory(device, problem.array_bytes)
    plans = {choose(family, device, problem, root).plan for problem in problems}
    with contextlib.closing(Builder(device)) as builder:
        wait(builder.submit(source for plan in plans for source in plan.sources))


def bench(family: Family[Any], device: Device, problem: Any, root: Path, *, naive: bool = True) -> Result:
    choice = choose(family, device, problem, root)
    rig = family.rig(open_device(device), problem)
    ours = rig.launcher(choice.plan)
    rig.screen(ours)
    error = rig.examine(ours)

    peers = list(_PEERS[family.name](rig))
    if naive and (baseline := family.variant(device, problem, {"variant": "naive"})).estimate() < _NAIVE_SECONDS:
        peers.append(Peer("naive", rig.launcher(baseline.plan())))
    errors = [rig.error(peer.launch) for peer in peers]
    stopwatches = [_stopwatch(rig, launch) for launch in (ours, *(peer.launch for peer in peers))]
    seconds, rounds = (0.2, range(5, 25)) if device.kind == "gpu" else (12.0, range(3, 15))
    timing, *theirs = interleave(stopwatches, seconds, rounds)

    rate = problem.flops / timing.seconds
    return Result(
        problem=problem,
        origin=choice.origin,
        config=choice.config,
        seconds=timing.seconds,
        spread=timing.spread,
        error=error,
        tflops=rate / 1e12,
        share_of_peak=rate / family.peak(device, problem),
        peers={p.name: PeerResult(t.seconds, t.over(timing), e) for p, t, e in zip(peers, theirs, errors, strict=True)},
    )


def _stopwatch(rig: Rig, launch: Callable[..., None]) -> Stopwatch:
    work = functools.partial(launch, *rig.scalars)
    measure = stopwatch(rig.context, rig.stream, work)
    if rig.context.device.kind == "gpu":
        return measure
    brief = measure() < _REST_SECONDS

    def measure_rested() -> float:
        time.sleep(_REST_SECONDS)
        if brief:  # wakes this side's threads and the cores' clocks
            measure()
        return measure()

    return measure_rested


def mean_speedups(results: Sequence[Result]) -> dict[str, float]:
    """For each peer, the geometric mean over the problems that it ran."""
    names = dict.fromkeys(name for result in results for name in result.peers)
    return {
        name: statistics.geometric_mean(r.peers[name].speedup for r in results if name in r.peers) for name in names
    }
