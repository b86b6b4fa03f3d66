"""Times as many candidate kernels as a budget allows, and says whether two timings differ."""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import NamedTuple

from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.errors import CompileError, TooLargeError, WrongResultError
from autotune.kernels.harness import Harness, Timer
from autotune.kernels.plan import Plan
from autotune.search.builder import Builder, require_built
from autotune.search.timing import Timing
from autotune.study.measure import launch_timer
from autotune.study.outcomes import FIRST_ROUNDS, Measurement, Ratio, percent_above, sample

NO_TIME = "for lack of time, which a larger --budget gives"


class Candidate(NamedTuple):
    name: str
    plan: Plan
    prepare: Callable[[], Timer]  # checks the plan's result first


def checked_timer(harness: Harness, plan: Plan, *, random_inputs: bool = False) -> Timer:
    launch = harness.launcher(plan)
    harness.quick_check(launch)
    if random_inputs:
        harness.check_error(launch)
    return launch_timer(harness, launch)


def time_candidates(
    device: Device, required: Sequence[Candidate], optional: Sequence[Candidate], deadline: float
) -> tuple[dict[str, Timing], dict[str, str]]:
    """Takes optional candidates while the deadline allows. Returns the timings, and why the others were left out."""
    timers: dict[str, Timer] = {}
    left_out: dict[str, str] = {}
    failures: tuple[type[Exception], ...] = (CompileError, TooLargeError, WrongResultError, *open_device(device).errors)
    round_seconds = max_cost = 0.0  # of one round, and of the slowest candidate's preparation and samples
    with contextlib.closing(Builder(device)) as builder:
        for candidate, builds in [(c, builder.submit(c.plan.sources)) for c in (*required, *optional)]:
            spare = deadline - time.monotonic() - FIRST_ROUNDS * round_seconds - max_cost
            if candidate in optional and (spare < 0 or wait(builds, spare).not_done):
                left_out[candidate.name] = NO_TIME
                continue
            try:
                require_built(builds)
                start = time.monotonic()
                measure = candidate.prepare()
                prepared = time.monotonic()
                measure()
            except failures as error:
                if candidate in required:
                    raise
                left_out[candidate.name] = "after a failure: " + str(error).partition("\n")[0]
                continue
            timers[candidate.name], seconds = measure, time.monotonic() - prepared
            round_seconds += seconds
            max_cost = max(max_cost, prepared - start + (1 + FIRST_ROUNDS) * seconds)
    return dict(zip(timers, sample(device, list(timers.values()), deadline), strict=True)), left_out


def omissions(left_out: dict[str, str]) -> list[str]:
    """Writes a sentence for each reason why candidates were left out."""
    return [
        f"Left out {reason}: {'; '.join(name for name, why in left_out.items() if why == reason)}."
        for reason in dict.fromkeys(left_out.values())
    ]


def speedup(device: Device, timing: Timing, other: Timing) -> Ratio:
    """The speedup of `timing` over `other`."""
    return Measurement.of(device, other).over(Measurement.of(device, timing))


def faster(device: Device, timing: Timing, other: Timing) -> bool:
    return speedup(device, timing, other).is_above


def compared(device: Device, timing: Timing, other: Timing) -> str:
    ratio = speedup(device, timing, other)
    return ratio.or_else(
        f"{ratio.value:.2f} times as fast" if ratio.value > 1 else f"{1 / ratio.value:.2f} times as slow"
    )


def none_faster(gains: Sequence[Ratio], subject: str) -> str:
    """The sentence for candidates of which none is known to be faster. `subject` names one of them."""
    if noisy := sum(gain.outcome == "too noisy" for gain in gains):
        verb = "was" if noisy == 1 else "were"
        return f"No {subject} is known to be faster, but {noisy} of {len(gains)} {verb} too noisy to tell."
    bound = max((gain.high - 1 for gain in gains), default=0)
    return f"No {subject} is faster" + (f", to within {percent_above(bound)}." if bound > 1e-9 else ".")
