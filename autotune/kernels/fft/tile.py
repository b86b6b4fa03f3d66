"""A pass as one block runs it: stages of butterflies over lines that are held in shared memory.

A point's index has a digit for each radix, and a stage transforms one digit. The passes sort themselves as Stockham's
do, but need no second buffer: a butterfly writes where it read, and the last stage walks the digits in reverse.
"""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from autotune.kernels.fft import tables
from autotune.kernels.fft.route import Digit, Digits, Pass, natural_strides
from autotune.kernels.plan import Constant


class Stage(NamedTuple):
    """Of a line's `butterflies`, number `j` has its points `stride` apart, from `places(j)`; radix 1 only copies.

    At an end of the pass, point `t` of butterfly `j` is point `j + t * butterflies` of the line.
    """

    radix: int
    butterflies: int
    places: Digits | str  # or the name of a table of them
    stride: int = 0
    columns: int = 1  # point t's twiddle is root `t * (j % columns)` of order `radix * columns`
    twiddles_first: bool = False
    backward: bool = False
    convolves: bool = False  # whether it transforms, multiplies by the filter, and transforms back
    opens: bool = False  # whether it is the first of the transform
    closes: bool = False
    untangles: bool = False

    @property
    def table(self) -> str:
        return f"roots{self.radix}x{self.columns}"


@dataclass(frozen=True)
class Tile:
    job: Pass
    part: str
    twiddles: str  # "table", or their powers of two from one and "products" of those, or those "computed"
    lines: int = 1
    threads: int = 1
    staged: tuple[bool, bool] = (False, False)  # whether lines are copied in, and out, apart from any butterfly
    padding: int = 0  # points after each value of the slowest digit
    line_padding: int = 0
    stages: list[Stage] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", self._stages())

    @functools.cached_property
    def _digits(self) -> Digits:
        """Slowest first."""
        slowest, *strides = natural_strides(radices := self.job.recipe.radices)
        return tuple(map(Digit, radices, [slowest + self.padding, *strides]))

    @property
    def zero(self) -> int:
        """The place after the digits' last, where Rader's convolution keeps the point that it leaves out."""
        return math.prod(self._digits[0])

    @property
    def pitch(self) -> int:
        recipe = self.job.recipe
        return (self.zero + (recipe.method == "rader")) * recipe.tail + self.line_padding

    @property
    def inputs(self) -> Digits | str:
        return "inputs" if self.job.recipe.method == "rader" else self._digits[::-1]

    @property
    def results(self) -> Digits | str:
        return "results" if self.job.recipe.method == "rader" else self._digits[:: -1 if self.convolves else 1]

    @property
    def convolves(self) -> bool:
        return bool(self.job.recipe.method or self.job.convolution)

    def _digit_stage(self, place: int) -> Stage:
        """Threads walk the digits that are still to come, or in the last stage those that are done: memory's order."""
        digits, recipe = self._digits, self.job.recipe
        others = digits[:place] + digits[place + 1 :]
        places = (*(others if place == len(others) else others[::-1]), Digit(recipe.tail, self.zero + 1))
        radix, stride = digits[place]
        columns = math.prod(recipe.radices[place + 1 :])
        return Stage(radix, recipe.span // radix * recipe.tail, places, stride, columns, backward=self.job.backward)

    def _stages(self) -> list[Stage]:
        job, recipe = self.job, self.job.recipe
        stages = [self._digit_stage(place) for place in range(len(recipe.radices))]
        if self.convolves:
            *there, middle = stages
            back = [stage._replace(backward=True, twiddles_first=True) for stage in reversed(there)]
            stages = [*there, middle._replace(convolves=True), *back]
        if rader := recipe.method == "rader":
            prime = recipe.span + 1
            columns = prime if recipe.tail > 1 else 1
            stages.append(Stage(recipe.tail, prime, "results", self.zero + 1, columns, twiddles_first=True))
        stages[0] = stages[0]._replace(opens=True)
        stages[-1] = stages[-1]._replace(closes=True)
        if rader or self.staged[0]:
            stages.insert(0, Stage(1, recipe.length, self.inputs))
        if (job.untangles or self.staged[1]) and rader and recipe.tail == 1 and job.columns == 1:
            stages.pop()
        if job.untangles:
            stages.append(Stage(1, recipe.length // 2 + 1, self.results, untangles=True))
        elif self.staged[1]:
            stages.append(Stage(1, recipe.length, self.results))
        return stages

    @property
    def shared_points(self) -> int:
        return self.lines * self.pitch if len(self.stages) > 1 and not self.job.only_untangles else 0

    def across(self, place: int) -> bool:
        """Whether neighbouring threads take neighbouring lines in a stage."""
        source, target = self.job.across(self.job.source), self.job.across(self.job.target)
        return source if place == 0 else target if place == len(self.stages) - 1 else source and target

    def copies_whole(self, place: int) -> bool:
        """Whether a stage only moves the tile, which is one run of memory."""
        job, stage = self.job, self.stages[place]
        end = job.target if place else job.source
        whole = end.plain and not job.across(end) and job.siblings == 1 and end.stored == job.recipe.length
        return whole and stage.radix == 1 and not stage.untangles and (place == 0) != (place == len(self.stages) - 1)

    @staticmethod
    def formula(index: str, digits: Digits | str) -> str:
        """The place of `index`, in C."""
        if isinstance(digits, str):
            return f"TABLE({digits}, {index})"
        terms, below, digits = [], 1, _merged(digits)
        for place, (size, stride) in enumerate(digits, 1):
            terms.append(index + f" / {below}" * (below > 1) + f" % {size}" * (place < len(digits)))
            terms[-1] += f" * {stride}" * (stride > 1)
            below *= size
        return " + ".join(terms) or "0"

    def padded(self, padding: int, line_padding: int = 0) -> "Tile":
        return replace(self, padding=padding, line_padding=line_padding)

    @functools.cached_property
    def tables(self) -> dict[str, Constant]:
        return {**self._twiddle_tables(), **self._convolution_tables(), **self._end_tables()}

    def _points(self, make: Callable[..., np.ndarray], *recipe: Hashable) -> Constant:
        return Constant(make, (*recipe, self.part), "const real2")

    def _twiddle_tables(self) -> dict[str, Constant]:
        if self.twiddles == "computed":
            return {}
        found, job = {}, self.job
        for stage in self.stages:
            seeds = tuple(2**bit for bit in range((stage.radix - 1).bit_length()))
            if stage.columns > 1:
                rows = range(1, stage.radix) if self.twiddles == "table" else seeds
                found[stage.table] = self._points(tables.twiddles, stage.radix * stage.columns, rows, stage.columns)
            if job.columns > 1 and (stage.opens if job.backward else stage.closes):
                rows = (*range(stage.butterflies), *(seed * stage.butterflies for seed in seeds))
                found["between"] = self._points(tables.twiddles, job.recipe.length * job.columns, rows, job.columns)
        if job.untangles or job.source.form == "tangled":
            length = job.source.length
            found["halves"] = self._points(tables.twiddles, 2 * length, (1,), length // (1 + job.untangles) + 1)
        return found

    def _convolution_tables(self) -> dict[str, Constant]:
        job, recipe = self.job, self.job.recipe
        if job.convolution:
            return {"filter": self._points(tables.chirp_filter, job.source.length, job.convolution)}
        if recipe.method == "bluestein":
            spectrum = self._points(tables.chirp_filter, recipe.length, (recipe.span,))
            return {"chirp": self._points(tables.chirp, recipe.length), "filter": spectrum}
        if recipe.method == "rader":
            layout = (
                recipe.span + 1,
                recipe.tail,
                recipe.span // recipe.radices[0],
                self.padding,
                self.lines,
                self.pitch,
            )
            return {
                "inputs": Constant(tables.rader_inputs, layout, "const ushort"),
                "results": Constant(tables.rader_results, layout, "const ushort"),
                "filter": self._points(tables.rader_filter, recipe.span + 1),
            }
        return {}

    def _end_tables(self) -> dict[str, Constant]:
        source, target = self.job.source, self.job.target
        return {"chirp": self._points(tables.chirp, source.length)} if source.chirped or target.chirped else {}


def _merged(digits: Digits) -> Digits:
    """The same map with the fewest digits."""
    found: list[Digit] = []
    for size, stride in digits:
        if found and stride == math.prod(found[-1]):
            found[-1] = Digit(found[-1].size * size, found[-1].stride)
        elif size > 1:
            found.append(Digit(size, stride))
    return tuple(found)
