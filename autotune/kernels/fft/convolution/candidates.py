"""Selects the block lengths, and for each the schedules, that are worth a trial."""

import itertools
import math
from collections.abc import Iterator

from autotune.kernels.fft.candidates import PassCost, radix_sequences, splits
from autotune.kernels.fft.convolution.problem import ConvolutionProblem
from autotune.kernels.fft.numbers import smooth_numbers
from autotune.kernels.fft.schedule import MAX_SHARED_POINTS, Axis, SubFft

_MAX_SCHEDULES = 40
_MAX_PER_AXIS = 6  # where there are several
_MAX_SIMILAR = 3  # schedules with the same block lengths; a circular convolution has few lengths, and gets more
_MOST_TAPS_PER_BLOCK, _LEAST_TAPS_PER_BLOCK = 0.8, 1 / 48  # as shares of it; more overlap or less never pays
_SHORT_BLOCK = 4096  # elements, which may suit however few taps
_MIN_MULTI_PASS = 2048
_MAX_SPLITS = 4


def _lengths(problem: ConvolutionProblem, dim: int) -> list[int]:
    """The FFT lengths for blocks along one axis, and for a single block that covers it."""
    span, packed = problem.spans()[dim], 1 + (problem.real and dim == len(problem.shape) - 1)
    whole = span.results + span.taps - 1 if problem.circular else span.single_block
    least = -(-whole // packed)
    single = {n for primes in ((2,), (2, 3), (2, 3, 5)) for n in smooth_numbers(least, primes)[:2]}
    if problem.circular and packed == 1 and radix_sequences(span.results):
        single.add(span.results)
    low, high = span.taps / _MOST_TAPS_PER_BLOCK, min(whole, max(_SHORT_BLOCK, span.taps / _LEAST_TAPS_PER_BLOCK))
    regular = (odd << power for odd in (1, 3, 5) for power in range(4, 30))
    return sorted(single | {n for n in regular if low <= packed * n < high})


def _factorings(length: int, capacity: int) -> Iterator[Axis]:
    if length <= capacity:
        yield from (Axis((SubFft(length, radices),)) for radices in radix_sequences(length))
    if length >= min(_MIN_MULTI_PASS, capacity + 1):
        for split in itertools.islice(splits(length, capacity), _MAX_SPLITS):
            for chosen in itertools.product(*(radix_sequences(n)[: 4 if len(split) == 2 else 2] for n in split)):
                yield Axis(tuple(map(SubFft, split, chosen)))


def schedules(problem: ConvolutionProblem, capacity: int, cost: PassCost) -> list[str]:
    """Returns the schedules, fastest first. Each axis is ranked with the best so far along the others."""
    rank, capacity = len(problem.shape), min(capacity, MAX_SHARED_POINTS)
    choices = [[x for n in _lengths(problem, dim) for x in _factorings(n, capacity)] for dim in range(rank)]

    def seconds(axes: tuple[Axis, ...]) -> float:
        return sum(map(cost, problem.passes("/".join(map(str, axes))))) or math.inf

    best = [axes[len(axes) // 2] for axes in choices]
    for dim in reversed(range(rank)):
        times = {axis: seconds((*best[:dim], axis, *best[dim + 1 :])) for axis in choices[dim]}
        ranked, similar = sorted(times, key=times.__getitem__), _MAX_SIMILAR * (4 if problem.circular else 1)
        lengths = [axis.length for axis in ranked]
        kept = [x for i, x in enumerate(ranked) if lengths[:i].count(x.length) < (similar if rank == 1 else 2)]
        choices[dim], best[dim] = kept[: _MAX_SCHEDULES if rank == 1 else max(2, _MAX_PER_AXIS + 2 - rank)], kept[0]
    combined = sorted((seconds(axes), axes) for axes in itertools.product(*choices))
    return ["/".join(map(str, axes)) for time, axes in combined[:_MAX_SCHEDULES] if time < math.inf]
