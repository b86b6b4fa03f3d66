"""What timings can show: a difference, no difference to within a stated bound, or that they are too noisy to tell.

A time is the median of its samples, and its noise is how far the true median may lie from that. A ratio is always that
of two such times, so a sentence never disagrees with the figures beside it.
"""

import math
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from autotune.backends.device import Device
from autotune.kernels.harness import Timer
from autotune.search.timing import Timing, interleave

Outcome = Literal["different", "no difference", "too noisy"]
WIDEST_BOUND = 0.13  # within which two times may be called no different
RESOLUTION = 0.015  # A smaller share of a time is no difference, even in a prediction, which has no noise.
FIRST_ROUNDS = 7  # The range of so many samples holds the true median 98 times in 100.
_MOST_ROUNDS = 200
_DEVIATIONS = 2.58  # of the count of samples below the true median, for 99 times in 100
_GPU_NOISE, _CPU_NOISE = 0.015, 0.03  # the least, for what no repetition shows, such as where the arrays lie
_CLEAR_NOISE = 0.03  # at which sampling stops, since two such times are either different or within `WIDEST_BOUND`


class Measurement(NamedTuple):
    seconds: float
    noise: float  # relative

    @classmethod
    def of(cls, device: Device, timing: Timing) -> "Measurement":
        """The median of the samples and its noise. The bounds are order statistics, so no distribution is assumed."""
        ordered, count, median = sorted(timing.samples), len(timing.samples), timing.seconds
        outside = max(0, math.floor((count - _DEVIATIONS * math.sqrt(count)) / 2))
        return cls(median, max(least_noise(device), median / ordered[outside] - 1, ordered[-1 - outside] / median - 1))

    def over(self, other: "Measurement") -> "Ratio":
        return Ratio(self.seconds / other.seconds, (1 + self.noise) * (1 + other.noise) - 1)


class Ratio(NamedTuple):
    """A ratio of two times. The true ratio is within a factor of `1 + noise` of `value`."""

    value: float
    noise: float

    @property
    def low(self) -> float:
        return self.value / (1 + self.noise)

    @property
    def high(self) -> float:
        return self.value * (1 + self.noise)

    @property
    def bound(self) -> float:
        """The most by which the two may differ."""
        return max(self.high, 1 / self.low) - 1

    @property
    def outcome(self) -> Outcome:
        factor = 1 + max(self.noise, RESOLUTION)
        if self.value > factor or self.value < 1 / factor:
            return "different"
        return "no difference" if self.bound <= WIDEST_BOUND else "too noisy"

    @property
    def is_above(self) -> bool:
        return self.outcome == "different" and self.value > 1

    @property
    def is_below(self) -> bool:
        return self.outcome == "different" and self.value < 1

    def or_else(self, if_different: str) -> str:
        """Gives those words for a difference, and otherwise says which of the other outcomes it is."""
        if self.outcome == "different":
            return if_different
        if self.outcome == "too noisy":
            return f"too noisy to tell ({self.low:.2f}x to {self.high:.2f}x)"
        return f"no difference to within {percent_above(self.bound)}" if self.bound > 1e-9 else "no difference"

    def __str__(self) -> str:
        return self.or_else(f"{self.value:.2f}x")


def percent_above(bound: float) -> str:
    return f"{math.ceil(100 * bound - 1e-9)}%"


def least_noise(device: Device) -> float:
    return _GPU_NOISE if device.kind == "gpu" else _CPU_NOISE


def sample(device: Device, timers: Sequence[Timer], deadline: float) -> list[Timing]:
    """Samples the timers in turns. Until the deadline, it goes on while any is so noisy as to leave an outcome open."""
    start, timings = time.monotonic(), interleave(timers, 0, (FIRST_ROUNDS, FIRST_ROUNDS))
    round_seconds = (time.monotonic() - start) / FIRST_ROUNDS
    for _ in range(FIRST_ROUNDS, _MOST_ROUNDS, 2):
        is_clear = all(Measurement.of(device, timing).noise <= _CLEAR_NOISE for timing in timings)
        if is_clear or time.monotonic() + 2 * round_seconds > deadline:
            break
        for timing, more in zip(timings, interleave(timers, 0, (2, 2)), strict=True):
            timing.samples.extend(more.samples)
    return timings
