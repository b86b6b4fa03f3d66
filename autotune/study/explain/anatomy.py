"""From timings to causes. Each link in a chain of experiments changes one thing, and its gain is that thing's cost.

    as given → rows aligned → strides staggered → whole tiles → whole waves, and a product too small to take time

Costs are seconds for each flop, so that two sizes can be compared. Nothing here touches a device.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from autotune.kernels.expr import round_up
from autotune.kernels.gemm.problem import GemmProblem
from autotune.study.explain.cases import Case, Tiling, aligned, staggered
from autotune.study.explain.lab import Reading, Run, Runner

Measure = Callable[[Iterable[Run]], list[Reading | None]]
ALIGNMENT, STRIDES, PADDING, WAVE = "misaligned rows", "stride conflicts", "edge tiles", "unfilled last wave"
LAUNCH, REMAINDER = "launch overhead", "remainder"
LEAST_DROP = 0.05
_SHIFTS = (1, 2, 4, 8, 16, 32)  # elements added to a leading dimension
_MOST = 0.8  # of a fall, for a cure to count


class Experiment(NamedTuple):
    cause: str
    before: Case
    after: Case
    cost: float  # seconds a flop
    gain: float  # the rate after, over the rate before
    noise: float

    @property
    def counts(self) -> bool:
        return abs(self.gain - 1) > self.noise


class Anatomy(NamedTuple):
    problem: GemmProblem
    seconds: float
    noise: float
    experiments: dict[str, Experiment]
    launch: float  # seconds

    @property
    def cost(self) -> float:
        return self.seconds / self.problem.flops

    def cost_of(self, cause: str) -> float:
        """Launching is costed where the chain ends. The links before it have had their share of it."""
        if cause == LAUNCH:
            return self.launch / [self.problem, *(e.after.problem for e in self.experiments.values())][-1].flops
        return self.experiments[cause].cost if cause in self.experiments else 0.0


def dissect(measure: Measure, runner: Runner, problem: GemmProblem, tiling: Tiling | None) -> Anatomy | None:
    """Without a tiling, as for a closed library, only the strides can be changed."""
    chain = {ALIGNMENT: aligned(problem), STRIDES: staggered(problem)}
    chain |= {PADDING: tiling.whole_tiles(problem), WAVE: tiling.whole_waves(problem)} if tiling else {}
    cases = [Case.of(problem), *chain.values(), *([tiling.smallest(problem)] if tiling else [])]
    first, *others = measure(Run(runner, case) for case in cases)
    if not first:
        return None
    experiments, before, then = {}, cases[0], first
    for (cause, after), now in zip(chain.items(), others, strict=False):
        if now and after != before:
            old, new = then.seconds / before.problem.flops, now.seconds / after.problem.flops
            experiments[cause] = Experiment(cause, before, after, old - new, old / new, then.noise + now.noise)
            before, then = after, now
    launch = others[-1].seconds if tiling and others[-1] else 0.0
    return Anatomy(cases[0].problem, first.seconds, first.noise, experiments, launch)


class Part(NamedTuple):
    """Seconds at the slow size's flops: what a cause costs there, and what it costs at the fast size."""

    cause: str
    here: float
    there: float
    noise: float

    @property
    def loss(self) -> float:
        return self.here - self.there

    @property
    def counts(self) -> bool:
        return abs(self.loss) > self.noise


def split_loss(slow: Anatomy, fast: Anatomy) -> list[Part]:
    """The parts add up to the whole loss."""
    flops, parts = slow.problem.flops, []
    for cause in (PADDING, WAVE, ALIGNMENT, STRIDES, LAUNCH):
        found = [(e.noise, a.cost) for a in (slow, fast) if (e := a.experiments.get(cause))]
        noise = max((share * cost for share, cost in found), default=slow.noise * slow.cost) * flops
        parts.append(Part(cause, slow.cost_of(cause) * flops, fast.cost_of(cause) * flops, noise))
    here, there = slow.seconds - sum(p.here for p in parts), fast.cost * flops - sum(p.there for p in parts)
    return [*parts, Part(REMAINDER, here, there, (slow.noise + fast.noise) * slow.seconds)]


def main_cause(slow: Anatomy, fast: Anatomy | None = None) -> str | None:
    """Of the loss against `fast` or, with none, of all that the experiments could win back."""
    if fast is None:
        found = [e for e in slow.experiments.values() if e.counts and e.gain > 1 + LEAST_DROP]
        return max(found, key=lambda e: e.cost).cause if found else None
    worst = max(split_loss(slow, fast), key=lambda part: part.loss)
    return worst.cause if worst.counts and worst.loss > 0 else None


def drops(problems: list[GemmProblem], readings: list[Reading | None]) -> list[tuple[int, int]]:
    """The places before and after each fall in throughput that is beyond the noise, the deepest first."""
    known = [
        (place, p.flops / r.seconds, r.noise) for place, (p, r) in enumerate(zip(problems, readings, strict=True)) if r
    ]
    falls = [
        (rate / old, before, after)
        for (before, old, old_noise), (after, rate, noise) in itertools.pairwise(known)
        if rate < old * (1 - max(LEAST_DROP, 2 * (old_noise + noise)))
    ]
    return [(before, after) for _, before, after in sorted(falls)]


class Multiple(NamedTuple):
    """From moving only the leading dimensions of a fast size."""

    elements: int  # the least multiple that wins back most of the fall; 1 if there is no fall
    kept: dict[int, float]  # of the speed, with that many elements added


def multiple_that_matters(measure: Measure, runner: Runner, problem: GemmProblem) -> Multiple | None:
    def run(shift: int) -> Run:
        return Run(runner, Case.of(problem, lambda length: round_up(length, 64) + shift))

    base, *shifted = measure(map(run, (0, *_SHIFTS)))
    if not base:
        return None
    kept = {shift: base.seconds / reading.seconds for shift, reading in zip(_SHIFTS, shifted, strict=True) if reading}
    if (fall := 1 - min(kept.values(), default=1)) < max(LEAST_DROP, 4 * base.noise):
        return Multiple(1, kept)
    return Multiple(next((shift for shift, share in kept.items() if share > 1 - (1 - _MOST) * fall), 64), kept)
