"""Timing rivals side by side, so that a drifting clock or a noisy neighbour treats them alike."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autotune.backends.interface import Context, Stream

Stopwatch = Callable[[], float]
_MOST_REPEATS = 100


class Timing(NamedTuple):
    samples: list[float]  # one from each round

    @property
    def seconds(self) -> float:
        return float(np.median(self.samples))

    @property
    def spread(self) -> float:
        low, high = np.percentile(self.samples, [25, 75])
        return float(high - low) / self.seconds

    def over(self, other: "Timing") -> float:
        """This time over the other's: the median of the rounds' ratios."""
        return float(np.median([mine / theirs for mine, theirs in zip(self.samples, other.samples, strict=True)]))


def repeats_for(context: Context, seconds: float) -> int:
    """Runs in one sample, for work of about `seconds`. A CPU's clock and threads need a longer one."""
    sample = 1e-3 if context.device.kind == "gpu" else 1e-2
    return min(_MOST_REPEATS, math.ceil(sample / max(seconds, 1e-9)))


def stopwatch(context: Context, stream: Stream, work: Callable[[], None]) -> Stopwatch:
    """For work that has run before."""
    once = context.stopwatch(stream, work, 1)
    repeats = repeats_for(context, once())
    return once if repeats == 1 else context.stopwatch(stream, work, repeats)


def interleave(stopwatches: Sequence[Stopwatch], seconds: float, rounds: range) -> list[Timing]:
    """Take turns, forwards and backwards, for about `seconds` and a number of rounds in that range."""
    timings = [Timing([]) for _ in stopwatches]
    turns, deadline = list(zip(stopwatches, timings, strict=True)), time.monotonic() + seconds
    for done in range(rounds.stop):
        if done >= rounds.start and time.monotonic() > deadline:
            break
        for measure, timing in turns[:: -1 if done % 2 else 1]:
            timing.samples.append(measure())
    return timings
