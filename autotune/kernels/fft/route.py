"""From a schedule to passes over memory: which lines each pass transforms, where it reads them, and where they go.

A long axis is a matrix, or a box, with a side for each pass. All passes but the last transform columns where they lie
and multiply by the twiddles between the sides. The last transforms rows, and writes them as columns.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.schedule import Axis, Recipe, Schedule

WORKSPACES = ("work", "spectrum")


class Digit(NamedTuple):
    size: int
    stride: int


Digits = tuple[Digit, ...]  # of an index, fastest first; they map it to the sum of each digit times its stride


def natural_strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[place + 1 :]) for place in range(len(sizes))]


class End(NamedTuple):
    """Where a pass reads or writes. Point `n` of a line is at position `starts(sibling) + n * step` of its axis.

    `form` says how a position's value is stored:
      complex   as it is
      real      without an imaginary part
      pairs     as two neighbouring reals
      half      only up to the middle, because the rest mirrors that
      tangled   as the spectrum of the reals that the points are pairs of
    """

    array: str
    stored: int  # elements along the axis
    form: str = "complex"
    signed: bool = False  # whether an inverse transform conjugates here
    scaled: bool = False
    length: int = 0  # of the axis
    chirped: bool = False  # whether the axis is longer than that, for Bluestein's convolution
    starts: Digits = ()
    step: int = 1

    @property
    def element(self) -> str:
        return "real" if self.form in ("real", "pairs") else "real2"

    @property
    def plain(self) -> bool:
        return self.form == "complex" and not self.chirped


class Pass(NamedTuple):
    """Lines are numbered by transform, then sibling, then place among the `inner` elements."""

    recipe: Recipe
    source: End
    target: End
    outer: int  # transforms along this axis, in one item of the batch
    inner: int  # elements between neighbours on the axis
    siblings: int = 1  # lines in one transform
    columns: int = 1  # of the matrix whose twiddles this pass applies
    backward: bool = False  # whether it undoes a pass: twiddles first, and all conjugated
    convolution: tuple[int, ...] = ()  # the lengths of a padded axis's passes, in the last of them
    untangles: bool = False  # whether it ends by making the spectrum of reals from that of their pairs

    def __str__(self) -> str:
        if self.only_untangles:
            return f"The spectrum of {2 * self.source.length} reals from that of their pairs, in {self.source.array}"
        lines = f"{'Columns' if self.across(self.source) else 'Rows'} of {self.recipe.length} points"
        return (
            f"{lines} as {self.recipe}{', backward' * self.backward}, from {self.source.array} to {self.target.array}"
        )

    @property
    def lines(self) -> int:
        """In one item of the batch."""
        return self.outer * self.siblings * self.inner

    @property
    def only_untangles(self) -> bool:
        """Such a pass has a line for each bin and its mirror image."""
        return self.untangles and self.source.array == self.target.array

    def across(self, end: End) -> bool:
        """Whether neighbours in memory belong to neighbouring lines."""
        return self.inner > 1 or end.step > 1

    @property
    def strided(self) -> bool:
        return self.across(self.source) or self.across(self.target)

    def elements(self, end: End) -> int:
        """In one item of the batch."""
        return self.outer * end.stored * self.inner


def axis_order(problem: FftProblem) -> range:
    """The real axis comes first, or last on the way back, so that the others have half the data."""
    return range(len(problem.shape))[:: 1 if problem.to_real else -1]


def route(problem: FftProblem, schedule: Schedule) -> list[Pass]:
    return [job for place in axis_order(problem) for job in axis_route(problem, place, schedule[place])]


def axis_route(problem: FftProblem, place: int, axis: Axis) -> Iterator[Pass]:
    order = axis_order(problem)
    first, last, length = place == order[0], place == order[-1], problem.lengths[place]
    between = "spectrum" if problem.to_real else "out"  # an inverse real transform leaves its input alone
    source = End("x" if first else between, problem.spectrum[place], signed=first, length=length)
    target = End("out" if last else between, problem.spectrum[place], signed=last, scaled=last, length=length)
    outer, inner = math.prod(problem.spectrum[:place]), math.prod(problem.spectrum[place + 1 :]) * problem.inner
    untangles = False

    if problem.real and place == len(order) - 1:
        reals = problem.shape[-1]
        form, stored = ("real", reals) if reals == length else ("pairs", reals) if inner > 1 else ("complex", length)
        if problem.to_real:
            source = source._replace(form="half" if reals == length else "tangled")
            target = target._replace(form=form, stored=stored, signed=False)
        else:
            source = source._replace(form=form, stored=stored, signed=False)
            target, untangles = (target._replace(form="half"), False) if reals == length else (target, True)

    if len(axis.recipes) == 1:
        yield Pass(axis.recipes[0], source, target, outer, inner, untangles=untangles)
    elif untangles:
        tangle = target._replace(signed=False, scaled=False)
        yield from _in_passes(axis, source, tangle, outer, inner)
        yield Pass(Recipe(2, (2,)), tangle, target, outer, inner, siblings=length // 2 + 1, untangles=True)
    else:
        yield from _in_passes(axis, source, target, outer, inner)


def _in_passes(axis: Axis, source: End, target: End, outer: int, inner: int) -> Iterator[Pass]:
    sides, span = [recipe.length for recipe in axis.recipes], axis.span
    work = End("work", span, length=source.length)
    source, target = source._replace(chirped=axis.padded), target._replace(chirped=axis.padded)

    def where_it_lies(place: int, source: End, target: End) -> Pass:
        side, columns = sides[place], math.prod(sides[place + 1 :])
        starts = (Digit(columns, 1), Digit(span // side // columns, side * columns))
        source, target = (end._replace(starts=starts, step=columns) for end in (source, target))
        return Pass(axis.recipes[place], source, target, outer, inner, span // side, columns)

    *columns, last = range(len(sides))
    yield from (where_it_lies(place, work if place else source, work) for place in columns)
    rows = where_it_lies(last, work, work)
    if axis.padded:
        yield rows._replace(convolution=tuple(sides))
        yield from (where_it_lies(p, work, work if p else target)._replace(backward=True) for p in reversed(columns))
    else:
        reversed_digits = tuple(map(Digit, sides[:-1], natural_strides(sides)))
        turned = target._replace(starts=(Digit(rows.siblings, 1),), step=rows.siblings)
        yield rows._replace(source=work._replace(starts=reversed_digits), target=turned)
