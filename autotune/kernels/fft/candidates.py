"""Selects the schedules that are worth a trial, from the thousands that a length may have."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from autotune.kernels.fft.butterflies import MAX_RADIX, instructions
from autotune.kernels.fft.numbers import factorizations, largest_prime, prime_factors, smooth_numbers
from autotune.kernels.fft.passes import Pass
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.schedule import MAX_PASSES, MAX_SHARED_POINTS, Axis, SubFft, bluestein_lengths

PassCost = Callable[[Pass], float]  # predicted seconds; infinite for a pass that does not fit
Candidate = tuple[float, Axis]  # with its predicted seconds

_MAX_SCHEDULES = 48
_RADIX_LIMITS = (32, 16, MAX_RADIX, 8, 4)
_STAGE_OVERHEAD = 12  # instructions per point and stage, beyond the butterfly
_MAX_SMOOTH_PRIME = 13  # primes up to this are always radices, never convolutions
_MIN_MULTI_PASS = 2048  # a shorter axis takes one pass if it can
_MAX_SPLITS = 8  # for each number of passes
_MAX_PADDED_LENGTHS = 3  # for Bluestein's convolution, besides the power of two
_MAX_SIMILAR = 10  # schedules that differ only in their radices


def _cost_per_point(radices: Sequence[int]) -> float:
    return sum(instructions(radix) / radix + _STAGE_OVERHEAD for radix in radices)


@functools.lru_cache(maxsize=4096)
def radix_sequences(length: int) -> list[tuple[int, ...]]:
    """For each limit on the radix, the cheapest sequences with the fewest stages, descending and ascending."""
    found: list[tuple[int, ...]] = [(1,)] if length == 1 else []
    for limit in _RADIX_LIMITS if largest_prime(length) <= MAX_RADIX else ():
        by_stages = (list(factorizations(length, count, max(limit, largest_prime(length)))) for count in range(1, 8))
        cheapest = sorted(next(filter(None, by_stages), []), key=lambda rs: _cost_per_point(rs) + rs[0] / 8)[:2]
        found += [radices[::step] for radices in cheapest for step in (1, -1)]
    return list(dict.fromkeys(found))


@functools.lru_cache(maxsize=1024)
def _padded_lengths(length: int) -> list[int]:
    *others, power_of_two = smooth_numbers(bluestein_lengths(length).start, (2, 3, 5, 7))
    others.sort(key=lambda n: n * _cost_per_point(prime_factors(n)[1:]) ** 0.3 * (1 + 0.5 / (n & -n)))
    return [*others[:_MAX_PADDED_LENGTHS], power_of_two]


@functools.lru_cache(maxsize=4096)
def _sub_ffts(length: int, capacity: int) -> list[SubFft]:
    if length > capacity:
        return []
    found = [SubFft(length, radices) for radices in radix_sequences(length)]
    if (prime := largest_prime(length)) > _MAX_SMOOTH_PRIME:
        found += [SubFft(length, radices, "rader") for radices in radix_sequences(prime - 1)]
        found += [SubFft(length, rs, "bluestein") for n in _padded_lengths(length) for rs in radix_sequences(n)]
    return [fft for fft in found if fft.is_valid and fft.shared_points <= capacity]


def splits(length: int, capacity: int) -> Iterator[tuple[int, ...]]:
    """Yields the most balanced splits into the fewest passes, and into more while the passes are long."""
    for count in range(2, MAX_PASSES + 1):
        largest = min(capacity, math.ceil(4 * length ** (1 / count)) * largest_prime(length))
        balanced = sorted(factorizations(length, count, largest), key=lambda s: s[0] / s[-1])[: 4 * _MAX_SPLITS]
        fitting = [split for split in balanced if all(_sub_ffts(n, capacity) for n in split)]
        yield from [order for split in fitting for order in dict.fromkeys([split[::-1], split])][:_MAX_SPLITS]
        if fitting and length ** (1 / count) < 256:
            return


def _axis_candidates(problem: FftProblem, dim: int, capacity: int, cost: PassCost) -> list[Candidate]:
    length = problem.complex_lengths[dim]

    def with_cost(axis: Axis) -> Candidate:
        return sum(map(cost, problem.axis_passes(dim, axis))), axis

    def best_radices(split: Sequence[int], *, padded: bool) -> list[Candidate]:
        """The times of passes add up, so each pass's sub-FFTs are ranked with the other passes fixed."""
        choices = [[fft for fft in _sub_ffts(n, capacity) if not (padded and fft.method)] for n in split]
        passes = problem.axis_passes(dim, Axis(tuple(ffts[0] for ffts in choices), padded))
        ranked = [
            sorted(ffts, key=lambda fft: cost(pass_._replace(fft=fft)))[:3]
            for ffts, pass_ in zip(choices, passes, strict=False)
        ]
        ranks = sorted(itertools.product(*(range(len(ffts)) for ffts in ranked)), key=sum)[: _MAX_SIMILAR // 2]
        return [with_cost(Axis(tuple(map(list.__getitem__, ranked, rank)), padded)) for rank in ranks]

    found = [with_cost(Axis((fft,))) for fft in _sub_ffts(length, capacity)]
    if length >= _MIN_MULTI_PASS or all(seconds == math.inf for seconds, _ in found):
        found += [axis for split in splits(length, capacity) for axis in best_radices(split, padded=False)]
        for n in _padded_lengths(length) if largest_prime(length) > _MAX_SMOOTH_PRIME else ():
            found += [axis for split in splits(n, capacity) for axis in best_radices(split, padded=True)]
    groups: dict[object, list[Candidate]] = {}  # of axes that differ only in their radices
    for seconds, axis in sorted(pair for pair in found if pair[0] < math.inf):
        groups.setdefault(tuple((fft.radix_product, fft.method) for fft in axis.factors), []).append((seconds, axis))
    return sorted(axis for g in groups.values() for axis in g[: _MAX_SIMILAR + _MAX_SCHEDULES // len(groups) ** 2])


def schedules(problem: FftProblem, capacity: int, cost: PassCost) -> list[str]:
    """Returns the schedules, fastest first. `capacity` is the most points of shared memory that a sub-FFT can have."""
    capacity = min(capacity, MAX_SHARED_POINTS)
    best: list[tuple[float, tuple[Axis, ...]]] = [(0, ())]
    for dim in range(len(problem.shape)):
        axes = _axis_candidates(problem, dim, capacity, cost)[: _MAX_SCHEDULES if len(problem.shape) == 1 else 8]
        best = sorted((total + time, (*head, axis)) for total, head in best for time, axis in axes)[:_MAX_SCHEDULES]
    return ["/".join(map(str, schedule)) for _, schedule in best]
