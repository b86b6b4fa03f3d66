"""Breaks a GEMM's time down by cause. Each experiment in a chain removes one cause, and its gain is that one's cost.

    as given → rows aligned → strides staggered → whole tiles → whole waves

A product too small to take time gives the launch overhead. No tiling saves that, or the traffic of a product that
memory limits. A larger product only amortizes these overheads, so that part of a gain is no experiment's cost.

Dispatch's choice first loses its other passes, and is then held fixed. A closed-source library's tiles are unknown:

    as given → rows aligned → row lengths aligned too → strides staggered → sides that any usual tile divides

Costs are in seconds per flop, so that two sizes can be compared. Nothing here touches a device.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from autotune.kernels.gemm.problem import GemmProblem
from autotune.study.explain.cases import Case, Tiling, aligned, staggered, whole_vectors
from autotune.study.explain.experiments import Pass, Run, Runner
from autotune.study.outcomes import RESOLUTION, WIDEST_BOUND, Measurement, Outcome, Ratio

Measure = Callable[[Iterable[Run]], list[Measurement | None]]
ALIGNMENT, STRIDES, PADDING, WAVE = "misaligned rows", "stride conflicts", "edge tiles", "unfilled last wave"
LAUNCH, MEMORY, REMAINDER = "launch overhead", "memory traffic", "remainder"
LENGTHS, QUANTIZATION = "misaligned row lengths", "tiles or waves"  # for a closed-source library
PASSES: dict[Pass, str] = {"reduction": "the pass that adds split-K's parts", "packing": "a repacking pass"}
OTHER_TILE = "a less efficient tile"  # in place of the remainder, where dispatch has changed the tile
MIN_DROP = 0.05
_TYPICAL_TILING = Tiling(128, 128, 32, 0)


class Chain(NamedTuple):
    given: Run
    steps: dict[str, Run]  # by the cause that each removes
    tiling: Tiling | None  # None for a closed-source library
    tiny: list[Run]  # the one for the launch overhead, if that is tested

    @classmethod
    def of(
        cls,
        runner: Runner,
        problem: GemmProblem,
        tiling: Tiling | None,
        passes: Sequence[Pass] = (),
        *,
        strides: bool = True,
    ) -> "Chain":
        given = Case.of(problem)
        cases = {ALIGNMENT: aligned(problem)}
        if tiling:
            cases |= {STRIDES: staggered(problem)} if strides else {}
            cases |= {PADDING: tiling.whole_tiles(problem), WAVE: tiling.whole_waves(problem)}
        else:
            whole = whole_vectors(problem)
            cases |= {
                LENGTHS: whole,
                STRIDES: staggered(whole.problem),
                QUANTIZATION: _TYPICAL_TILING.whole_tiles(problem),
            }

        def run(case: Case, without: Sequence[Pass] = passes) -> Run:
            return Run(runner, case, given if runner == "dispatch" and case != given else None, tuple(without))

        steps = {PASSES[name]: run(given, passes[: i + 1]) for i, name in enumerate(passes)}
        steps |= {cause: run(case) for cause, case in cases.items()}
        return cls(run(given, ()), steps, tiling, [run(tiling.smallest(problem))] if tiling else [])

    @property
    def runs(self) -> list[Run]:
        return [self.given, *self.steps.values(), *self.tiny]


class Experiment(NamedTuple):
    cause: str
    after: Case
    cost: float  # seconds per flop
    error: float  # the most by which that may be wrong
    gain: Ratio  # the rate after, over the rate before
    is_amortized: bool  # whether most of the gain is overhead that a larger product spreads over more work


class Breakdown(NamedTuple):
    problem: GemmProblem
    tiling: Tiling | None
    whole: Measurement
    experiments: dict[str, Experiment]
    overheads: dict[str, Measurement]  # by cause
    remainder_error: float  # seconds per flop

    @property
    def cost(self) -> Measurement:
        return _per_flop(self.whole, self.problem)

    def share_of(self, cause: str) -> tuple[float, float]:
        """A cause's seconds per flop, and their error."""
        if overhead := self.overheads.get(cause):
            return overhead.seconds / self.problem.flops, overhead.seconds * overhead.noise / self.problem.flops
        return (found.cost, found.error) if (found := self.experiments.get(cause)) else (0.0, 0.0)

    @property
    def bound_by(self) -> str | None:
        """The overhead that takes most of the time. Memory may take less, since its time is for the nominal rate."""
        largest = max([*self.overheads, *self.experiments], key=self.share_of, default="")
        least = {LAUNCH: 1 / 2, MEMORY: 1 / 3}.get(largest)
        return largest if least and self.overheads[largest].seconds > least * self.whole.seconds else None


def _per_flop(measurement: Measurement, problem: GemmProblem) -> Measurement:
    return Measurement(measurement.seconds / problem.flops, measurement.noise)


class _Timed(NamedTuple):
    """A run of a chain with its time, and the overheads in that time."""

    run: Run
    whole: Measurement
    overheads: dict[str, Measurement]

    def per_flop(self) -> list[Measurement]:
        return [_per_flop(x, self.run.case.problem) for x in (self.whole, *self.overheads.values())]


def _with_overheads(times: dict[Run, Measurement], tiny: Measurement | None, bandwidth: float | None) -> list[_Timed]:
    """The overheads never exceed a time, so operands that come from the cache get a higher bandwidth."""
    launch = min(x.seconds for x in (tiny, *times.values())) if tiny else 0.0
    timed = [_Timed(run, x, {LAUNCH: Measurement(launch, tiny.noise)} if tiny else {}) for run, x in times.items()]
    if bandwidth:
        nbytes = {run: sum(run.case.problem.array_bytes) for run in times}
        per_byte = min(1 / bandwidth, *((x.seconds - launch) / nbytes[run] for run, x in times.items()))
        for run, whole, overheads in timed:
            overheads[MEMORY] = Measurement(per_byte * nbytes[run], whole.noise)
    return timed


def _experiment(cause: str, before: _Timed, after: _Timed) -> Experiment:
    (old, *old_overheads), (new, *new_overheads) = before.per_flop(), after.per_flop()
    saved = [Measurement(x.seconds - y.seconds, x.noise) for x, y in zip(old_overheads, new_overheads, strict=True)]
    gain, amortized = old.over(new), sum(x.seconds for x in saved)
    cost = old.seconds - new.seconds - amortized
    # At an unchanged size, the cost exceeds this error exactly if the gain is a difference.
    error = min(old.seconds, new.seconds) * gain.noise + sum(abs(x.seconds) * x.noise for x in saved)
    return Experiment(cause, after.run.case, cost, error, gain, amortized > abs(cost))


def break_down(measure: Measure, chain: Chain, bandwidth: float | None = None) -> Breakdown | None:
    """`bandwidth` is given for a product that memory limits. Its traffic then counts as an overhead."""
    first, *others = measure(chain.runs)
    if not first:
        return None
    causes, times = list[str](), {chain.given: first}
    for (cause, run), found in zip(chain.steps.items(), others, strict=False):
        if found and run not in times:
            causes.append(cause)
            times[run] = found
    timed = _with_overheads(times, others[-1] if chain.tiny else None, bandwidth)
    experiments = {c: _experiment(c, *pair) for c, pair in zip(causes, itertools.pairwise(timed), strict=True)}
    remainder_error = sum(x.seconds * x.noise for x in timed[-1].per_flop())
    return Breakdown(chain.given.case.problem, chain.tiling, first, experiments, timed[0].overheads, remainder_error)


class Part(NamedTuple):
    """What a cause costs at the slow size (`here`) and at the fast one (`there`), in seconds for the former's flops."""

    cause: str
    here: float
    there: float
    noise: float  # the most by which the loss may be wrong
    whole: float  # the time of the slow size
    comparisons: int = 1  # whose errors add up in `noise`

    @property
    def loss(self) -> float:
        return self.here - self.there

    @property
    def bound(self) -> float:
        """The largest share of the whole time that the loss may be."""
        return (abs(self.loss) + self.noise) / self.whole

    @property
    def outcome(self) -> Outcome:
        if abs(self.loss) > max(self.noise, RESOLUTION * self.whole):
            return "different"
        return "no difference" if self.bound <= self.comparisons * WIDEST_BOUND else "too noisy"

    @property
    def is_loss(self) -> bool:
        return self.outcome == "different" and self.loss > 0


def split_loss(slow: Breakdown, fast: Breakdown | None) -> list[Part]:
    """Splits the loss by cause, or without `fast` the time. The last part is what no experiment accounts for."""
    flops, whole, parts = slow.problem.flops, slow.whole.seconds, []
    sizes = [slow, fast] if fast else [slow]
    tested = {cause for size in sizes for cause in (*size.experiments, *size.overheads)}
    usual = (PADDING, WAVE, ALIGNMENT, LENGTHS, QUANTIZATION, STRIDES, *PASSES.values(), MEMORY, LAUNCH)
    for cause in (cause for cause in usual if cause in tested):
        (here, error), (there, other_error) = slow.share_of(cause), fast.share_of(cause) if fast else (0.0, 0.0)
        comparisons = 2 if error and other_error else 1
        parts.append(Part(cause, here * flops, there * flops, (error + other_error) * flops, whole, comparisons))
    here = whole - sum(part.here for part in parts)
    there = fast.cost.seconds * flops - sum(part.there for part in parts) if fast else 0.0
    error = sum(size.remainder_error for size in sizes) * flops
    has_other_tile = fast and slow.tiling and fast.tiling and slow.tiling[:2] != fast.tiling[:2]
    return [*parts, Part(OTHER_TILE if has_other_tile else REMAINDER, here, there, error, whole)]


def main_cause(slow: Breakdown, fast: Breakdown | None = None) -> str | None:
    """Names the main cause of the loss against `fast` or, without it, of all that the experiments won back.

    The remainder is named only if it is twice the largest part that has a name, and no part is too noisy to tell.
    """
    parts = split_loss(slow, fast)
    if fast is None:
        found = [p for p in parts if p.cause in slow.experiments and p.is_loss and p.loss > MIN_DROP * p.whole]
        return slow.bound_by or (max(found, key=lambda part: part.loss).cause if found else None)
    is_open = any(part.outcome == "too noisy" for part in parts)
    losses = [part for part in parts if part.is_loss and not (part.cause == REMAINDER and is_open)]
    return max(losses, key=lambda part: part.loss / (1 + (part.cause == REMAINDER))).cause if losses else None


class Step(NamedTuple):
    """Two neighbours in a sweep, by their indices."""

    before: int
    after: int
    kept: Ratio  # of the throughput

    @property
    def is_drop(self) -> bool:
        return self.kept.is_below and self.kept.value < 1 - MIN_DROP


def steps(problems: Sequence[GemmProblem], measurements: Sequence[Measurement | None]) -> list[Step]:
    known = [(i, _per_flop(m, problems[i])) for i, m in enumerate(measurements) if m]
    return [Step(before, after, old.over(new)) for (before, old), (after, new) in itertools.pairwise(known)]
