"""From timings to causes. Each link in a chain of experiments changes one thing, and its gain is that thing's cost.

    as given → rows aligned → strides staggered → whole tiles → whole waves, and a product too small to take time

A closed library's tiles are unknown. Its chain is

    as given → rows aligned → row lengths aligned too → strides staggered → sides that any usual tile divides

Costs are seconds for each flop, so that two sizes can be compared. Nothing here touches a device.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from autotune.kernels.expr import round_up
from autotune.kernels.gemm.problem import GemmProblem
from autotune.study.explain.cases import Case, Tiling, aligned, line_sides, staggered, whole_vectors
from autotune.study.explain.lab import Reading, Run, Runner

Measure = Callable[[Iterable[Run]], list[Reading | None]]
ALIGNMENT, STRIDES, PADDING, WAVE = "misaligned rows", "stride conflicts", "edge tiles", "unfilled last wave"
LAUNCH, REMAINDER = "launch overhead", "remainder"
LENGTHS, QUANTA = "misaligned row lengths", "tiles or waves"  # of a closed library
LEAST_DROP = 0.05
MULTIPLES = (1, 2, 4, 8, 16, 32)  # elements
_USUAL = Tiling(128, 128, 32, 0)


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
    """There is no tiling for a closed library."""
    chain = {ALIGNMENT: aligned(problem)}
    if tiling:
        chain |= {STRIDES: staggered(problem), PADDING: tiling.whole_tiles(problem), WAVE: tiling.whole_waves(problem)}
    else:
        whole = whole_vectors(problem)
        chain |= {LENGTHS: whole, STRIDES: staggered(whole.problem), QUANTA: _USUAL.whole_tiles(problem)}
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
    closed = [cause for cause in (LENGTHS, QUANTA) if cause in slow.experiments | fast.experiments]
    for cause in (PADDING, WAVE, ALIGNMENT, *closed, STRIDES, LAUNCH):
        found = [(e.noise, a.cost) for a in (slow, fast) if (e := a.experiments.get(cause))]
        noise = max((share * cost for share, cost in found), default=slow.noise * slow.cost) * flops
        parts.append(Part(cause, slow.cost_of(cause) * flops, fast.cost_of(cause) * flops, noise))
    here, there = slow.seconds - sum(p.here for p in parts), fast.cost * flops - sum(p.there for p in parts)
    return [*parts, Part(REMAINDER, here, there, (slow.noise + fast.noise) * slow.seconds)]


def main_cause(slow: Anatomy, fast: Anatomy | None = None) -> str | None:
    """Of the loss against `fast` or, with none, of all that the experiments could win back.

    The remainder is named only if it is twice the largest part that has a name.
    """
    if fast is None:
        found = [e for e in slow.experiments.values() if e.counts and e.gain > 1 + LEAST_DROP]
        return max(found, key=lambda e: e.cost).cause if found else None
    *named, remainder = split_loss(slow, fast)
    worst = max(named, key=lambda part: part.loss)
    if worst.counts and worst.loss > max(0, remainder.loss / 2):
        return worst.cause
    return REMAINDER if remainder.counts and remainder.loss > 0 else None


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
    """From changing one thing in a fast size."""

    kept: dict[int, float]  # of the speed, when that thing is a multiple of so many elements and of no more
    noise: float

    @property
    def elements(self) -> int:
        """The multiple that best parts the slow from the fast; 1 if none does."""
        shares = list(self.kept.values())
        steps = [(min(shares[at:]) - max(shares[:at]), elements) for at, elements in enumerate(self.kept) if at]
        gain, elements = max(steps, default=(0, 1))
        return elements if gain > max(LEAST_DROP, 4 * self.noise) else 1


def multiples(measure: Measure, runner: Runner, problem: GemmProblem) -> dict[str, Multiple]:
    """Lines are moved apart with the sizes kept, and cut short with their places kept. Neither adds a tile."""
    found = {}
    sides = {name: round_up(side, 2 * MULTIPLES[-1]) for name, side in line_sides(problem).items()}
    whole = Case.of(problem, **sides)

    def moved(shift: int) -> Case:
        return Case.of(whole.problem, lambda length: length + shift)

    def cut(shift: int) -> Case:
        return Case.of(problem, lambda length: length + shift, **{name: side - shift for name, side in sides.items()})

    for name, change in {"leading dimensions": moved, "row lengths": cut}.items():
        base, *changed = measure(Run(runner, change(shift)) for shift in (0, *MULTIPLES))
        if base:
            kept = {by: min(1, base.seconds / r.seconds) for by, r in zip(MULTIPLES, changed, strict=True) if r}
            found[name] = Multiple(kept, base.noise)
    return found
