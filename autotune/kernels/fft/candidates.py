"""The schedules that are worth a trial, from the thousands that a length may have."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from autotune.kernels.fft.butterflies import MAX_RADIX, instructions
from autotune.kernels.fft.numbers import factorings, largest_prime, prime_factors, smooth_from
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.route import Pass, axis_route
from autotune.kernels.fft.schedule import MAX_HELD, MAX_PASSES, Axis, Recipe, least_span, spell

Price = Callable[[Pass], float]  # predicted seconds; infinite for a pass that does not fit
Priced = list[tuple[float, Axis]]

_OFFERED = 48
_RADIX_LIMITS = (32, 16, MAX_RADIX, 8, 4)
_STAGE = 12  # instructions that a stage costs each point, beside its butterfly
_SMOOTH = 13  # primes up to this are always radices
_SHORT = 2048  # a shorter axis takes one pass if it can
_SPLITS = 8  # for each number of passes
_SPANS = 3  # of Bluestein's convolution, beside the power of two
_ALIKE = 10  # schedules that differ only in their radices


def _work(radices: Sequence[int]) -> float:
    return sum(instructions(radix) / radix + _STAGE for radix in radices)


@functools.lru_cache(maxsize=4096)
def sequences(span: int) -> list[tuple[int, ...]]:
    """For each limit on the radix, the cheapest sequences with the fewest stages, falling and rising."""
    found: list[tuple[int, ...]] = [(1,)] * (span == 1)
    for limit in _RADIX_LIMITS if largest_prime(span) <= MAX_RADIX else ():
        ways = (list(factorings(span, count, max(limit, largest_prime(span)))) for count in range(1, 8))
        cheapest = sorted(next(filter(None, ways), []), key=lambda radices: _work(radices) + radices[0] / 8)[:2]
        found += [radices[::step] for radices in cheapest for step in (1, -1)]
    return list(dict.fromkeys(found))


@functools.lru_cache(maxsize=1024)
def _spans(length: int) -> list[int]:
    *others, power = smooth_from(least_span(length), (2, 3, 5, 7))
    others.sort(key=lambda span: span * _work(prime_factors(span)[1:]) ** 0.3 * (1 + 0.5 / (span & -span)))
    return [*others[:_SPANS], power]


@functools.lru_cache(maxsize=4096)
def _recipes(length: int, capacity: int) -> list[Recipe]:
    if length > capacity:
        return []
    found = [Recipe(length, radices) for radices in sequences(length)]
    if (prime := largest_prime(length)) > _SMOOTH:
        found += [Recipe(length, radices, "rader") for radices in sequences(prime - 1)]
        found += [Recipe(length, radices, "bluestein") for span in _spans(length) for radices in sequences(span)]
    return [recipe for recipe in found if recipe.sound and recipe.held <= capacity]


def _splits(span: int, capacity: int) -> Iterator[tuple[int, ...]]:
    """The most even, into the fewest passes that can be, and into one more where passes are long."""
    for count in range(2, MAX_PASSES + 1):
        largest = min(capacity, math.ceil(4 * span ** (1 / count)) * largest_prime(span))
        even = sorted(factorings(span, count, largest), key=lambda sides: sides[0] / sides[-1])[: 4 * _SPLITS]
        fitting = [sides for sides in even if all(_recipes(side, capacity) for side in sides)]
        yield from itertools.islice((s[::step] for s in fitting for step in (-1, 1)[: 1 + (s != s[::-1])]), _SPLITS)
        if fitting and span ** (1 / count) < 256:
            return


def _axes(problem: FftProblem, place: int, capacity: int, price: Price) -> Priced:
    length = problem.lengths[place]

    def priced(axis: Axis) -> tuple[float, Axis]:
        return sum(map(price, axis_route(problem, place, axis))), axis

    def variations(sides: Sequence[int], *, padded: bool) -> Priced:
        """Passes add up, so each is priced with the others held fixed."""
        choices = [[r for r in _recipes(side, capacity) if not (padded and r.method)] for side in sides]
        jobs = list(axis_route(problem, place, Axis(tuple(recipes[0] for recipes in choices), padded)))
        ranked = [
            sorted(recipes, key=lambda recipe: price(job._replace(recipe=recipe)))[:3]
            for recipes, job in zip(choices, jobs, strict=False)
        ]
        ranks = sorted(itertools.product(*(range(len(recipes)) for recipes in ranked)), key=sum)[: _ALIKE // 2]
        return [priced(Axis(tuple(map(list.__getitem__, ranked, rank)), padded)) for rank in ranks]

    found = [priced(Axis((recipe,))) for recipe in _recipes(length, capacity)]
    if length >= _SHORT or all(seconds == math.inf for seconds, _ in found):
        spans = [(length, False), *((span, True) for span in _spans(length) if largest_prime(length) > _SMOOTH)]
        for span, padded in spans:
            found += [axis for sides in _splits(span, capacity) for axis in variations(sides, padded=padded)]
    return _diverse(sorted(pair for pair in found if pair[0] < math.inf))


def _diverse(axes: Priced) -> Priced:
    groups: dict[object, Priced] = {}
    for seconds, axis in axes:
        groups.setdefault(tuple((r.span, r.method) for r in axis.recipes), []).append((seconds, axis))
    return sorted(pair for group in groups.values() for pair in group[: _ALIKE + _OFFERED // len(groups) ** 2])


def schedules(problem: FftProblem, capacity: int, price: Price) -> list[str]:
    """Best first. `capacity` is the most points that a pass can hold of one line."""
    capacity = min(capacity, MAX_HELD)
    found: list[tuple[float, tuple[Axis, ...]]] = [(0, ())]
    for place in range(len(problem.shape)):
        axes = _axes(problem, place, capacity, price)[: _OFFERED if len(problem.shape) == 1 else 8]
        found = sorted((total + seconds, (*head, axis)) for total, head in found for seconds, axis in axes)[:_OFFERED]
    return [spell(schedule) for _, schedule in found]
