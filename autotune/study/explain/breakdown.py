"""Breaks a GEMM's time down by cause. Each experiment in a chain removes one cause, and its gain is that one's cost.

    as given → rows aligned → strides staggered → whole tiles → whole waves, and a product too small to take time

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
from autotune.study.outcomes import WIDEST_BOUND, Measurement, Outcome, Ratio

Measure = Callable[[Iterable[Run]], list[Measurement | None]]
ALIGNMENT, STRIDES, PADDING, WAVE = "misaligned rows", "stride conflicts", "edge tiles", "unfilled last wave"
LAUNCH, REMAINDER = "launch overhead", "remainder"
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


class Breakdown(NamedTuple):
    problem: GemmProblem
    tiling: Tiling | None
    whole: Measurement
    experiments: dict[str, Experiment]
    launch: Measurement
    rest: Measurement  # the seconds per flop at the end of the chain

    @property
    def cost(self) -> Measurement:
        return _per_flop(self.whole, self.problem)

    def share_of(self, cause: str) -> tuple[float, float]:
        """A cause's seconds per flop, and their error. The launch counts at the end of the chain, after the others."""
        if cause == LAUNCH:
            last = [self.problem, *(e.after.problem for e in self.experiments.values())][-1]
            return self.launch.seconds / last.flops, self.launch.seconds * self.launch.noise / last.flops
        return (found.cost, found.error) if (found := self.experiments.get(cause)) else (0.0, 0.0)

    @property
    def is_launch_bound(self) -> bool:
        return self.launch.seconds > self.whole.seconds / 2


def _per_flop(measurement: Measurement, problem: GemmProblem) -> Measurement:
    return Measurement(measurement.seconds / problem.flops, measurement.noise)


def break_down(measure: Measure, chain: Chain) -> Breakdown | None:
    first, *others = measure(chain.runs)
    if not first:
        return None
    problem = chain.given.case.problem
    experiments, before, old = {}, chain.given, _per_flop(first, problem)
    for (cause, run), found in zip(chain.steps.items(), others, strict=False):
        if found and run != before:
            new = _per_flop(found, run.case.problem)
            gain = old.over(new)
            # The cost exceeds this error exactly if the gain is a difference.
            error = min(old.seconds, new.seconds) * gain.noise
            experiments[cause] = Experiment(cause, run.case, old.seconds - new.seconds, error, gain)
            before, old = run, new
    launch = others[-1] if chain.tiny and others[-1] else Measurement(0.0, 0.0)
    return Breakdown(problem, chain.tiling, first, experiments, launch, old)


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
        if abs(self.loss) > self.noise + 1e-9 * self.whole:
            return "different"
        return "no difference" if self.bound <= self.comparisons * WIDEST_BOUND else "too noisy"

    @property
    def is_loss(self) -> bool:
        return self.outcome == "different" and self.loss > 0


def split_loss(slow: Breakdown, fast: Breakdown | None) -> list[Part]:
    """Splits the loss by cause, or without `fast` the time. The last part is what no experiment accounts for."""
    flops, whole, parts = slow.problem.flops, slow.whole.seconds, []
    sizes = [slow, fast] if fast else [slow]
    tested = {cause for size in sizes for cause in size.experiments}
    usual = (PADDING, WAVE, ALIGNMENT, LENGTHS, QUANTIZATION, STRIDES, *PASSES.values())
    for cause in [*(cause for cause in usual if cause in tested), *([LAUNCH] if slow.tiling else [])]:
        (here, error), (there, other_error) = slow.share_of(cause), fast.share_of(cause) if fast else (0.0, 0.0)
        comparisons = 2 if error and other_error else 1
        parts.append(Part(cause, here * flops, there * flops, (error + other_error) * flops, whole, comparisons))
    here = whole - sum(part.here for part in parts)
    there = fast.cost.seconds * flops - sum(part.there for part in parts) if fast else 0.0
    error = sum(size.rest.seconds * size.rest.noise + size.share_of(LAUNCH)[1] for size in sizes) * flops
    has_other_tile = fast and slow.tiling and fast.tiling and slow.tiling[:2] != fast.tiling[:2]
    return [*parts, Part(OTHER_TILE if has_other_tile else REMAINDER, here, there, error, whole)]


def main_cause(slow: Breakdown, fast: Breakdown | None = None) -> str | None:
    """Names the main cause of the loss against `fast` or, without it, of all that the experiments won back.

    The remainder is named only if it is twice the largest part that has a name, and no part is too noisy to tell.
    """
    if fast is None and slow.is_launch_bound:
        return LAUNCH
    if fast is None:
        found = [e for e in slow.experiments.values() if e.gain.is_above and e.gain.value > 1 + MIN_DROP]
        return max(found, key=lambda e: e.cost).cause if found else None
    parts = split_loss(slow, fast)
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
