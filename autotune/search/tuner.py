"""Tunes a list of problems within one budget. `Tuner.run` orders them, and `Tuner.tune` searches and stores one."""

import contextlib
import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.backends.interface import require_memory
from autotune.errors import InputError, TableError
from autotune.kernels.family import Family
from autotune.kernels.space import Config
from autotune.search.builder import COMPILE_SECONDS, MAX_COMPILERS
from autotune.search.evaluator import ConfigEvaluator, FinalResult, distinct
from autotune.search.log import TrialLog
from autotune.search.loop import SearchLoop
from autotune.search.proposals import SAMPLERS, Proposals
from autotune.search.space import Pins, Space
from autotune.store.dispatch import Pool, by_prediction, default_choice, pool_for, tuned_choices
from autotune.store.selector import Selector
from autotune.store.table import Entry, Table, tables_in

Workload = tuple[Family[Any], Sequence[Any], Mapping[Any, int] | None]  # the problems, and any counts of them

_TOO_RARE = (
    "valid configs are so rare that sampling finds no more for {}, though there may be some. Give `constraints` as a "
    "list, in which each asks for few parameters, and leave out values that are never valid"
)
_DEFAULT_SEEDS = 5  # how many defaults, each of another build, the search starts from
_FINALISTS = 3
_MAX_FINALS = 5  # if all finalists keep failing the edge cases
_RUNS_IN_A_FINAL = 6  # of each config
_LEAST_SECONDS = {"gpu": 2.0, "cpu": 6.0, "simulator": 6.0}  # that are worth giving to one problem


@dataclass(frozen=True)
class Settings:
    budget: float = math.inf  # wall seconds for all problems
    trials: float = math.inf  # new trials for each problem
    sampler: str = "default"
    seed: int = 0
    pins: Pins = field(default_factory=dict)
    compilers: int = MAX_COMPILERS  # at once

    def __post_init__(self) -> None:
        positive = isinstance(self.budget, Real) and self.budget > 0 and self.trials > 0
        if not (positive and min(self.budget, self.trials) < math.inf):
            raise InputError("the budget and the number of trials must be above zero, and one of them finite")
        if self.sampler not in SAMPLERS:
            raise InputError(f"unknown sampler {self.sampler!r}; choose from {', '.join(SAMPLERS)}")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"the seed must be from 0 to 2^32 - 1; got {self.seed}")


@dataclass(frozen=True)
class Progress:
    problem: Any
    best: float | None
    trials: int


@dataclass(frozen=True)
class Outcome:
    problem: Any
    final: FinalResult
    trials: int
    failed_trials: int
    seconds: float  # that the tuning took
    failure: str | None  # why the search found no working config


def require_fit(family: Family[Any], device: Device, problem: Any) -> None:
    family.require(device, problem)
    require_memory(device, problem.array_bytes)


class Tuner:
    """The constructor raises for bad problems, pins or folders, before any time is spent.

    With `counts` of how often an application met each problem, the budget goes where the application's time does.
    """

    def __init__(
        self,
        family: Family[Any],
        device: Device,
        problems: Sequence[Any],
        root: Path,
        settings: Settings,
        counts: Mapping[Any, int] | None = None,
    ) -> None:
        self.family, self.device, self.settings = family, device, settings
        self.table = Table(root, device.key, family)
        for problem in problems:
            require_fit(family, device, problem)
        for problem in {problem.kind: problem for problem in problems}.values():
            Space(family, device, problem, settings.pins)  # validates the pins
            for caution in family.cautions(device, problem):
                warnings.warn(caution, stacklevel=2)
        entries = self.table.read()
        self._tuned = {e.problem for e in entries if not e.failure and family.plan(device, e.problem, e.config)}
        self.table.require_writable()
        effort = {problem: len(TrialLog(family, device, problem).read()) for problem in self._tuned & set(problems)}
        self._weights = {p: max(1, counts.get(p, 1)) * family.roofline(device, p) if counts else 1.0 for p in problems}
        self.problems = sorted(self._weights, key=lambda p: (effort.get(p, 0) / self._weights[p], -self._weights[p]))
        self.problems.sort(key=self._tuned.__contains__)
        self._pool_before = self._pool()
        self.reached: set[Any] = set()
        self._built: dict[object, set[Hashable]] = defaultdict(set)
        self._final_overhead = _LEAST_SECONDS[device.kind] * 0.6  # what the latest final took beyond its timed runs

    def seconds_for(self, waiting: Sequence[Any], left: float) -> float:
        """Gives the first waiting problem's seconds, by weight. The others keep their minimum, or half of `left`."""
        least, weights = _LEAST_SECONDS[self.device.kind], [self._weights[problem] for problem in waiting]
        most = max(left - least * (len(waiting) - 1), left / 2)
        return min(left, max(least, min(most, left * (weights[0] / sum(weights)))))

    @property
    def unreached(self) -> list[Any]:
        """Problems that are still untuned for lack of time."""
        return [problem for problem in self.problems if problem not in self.reached and problem not in self._tuned]

    def has_time(self, left: float) -> bool:
        """Whether `left` seconds are enough to start another problem."""
        return left >= _LEAST_SECONDS[self.device.kind] / 2

    def is_futile(self, outcome: Outcome) -> bool:
        """Whether the outcome shows that nothing builds or runs here."""
        return bool(outcome.failure) and not self._built[outcome.problem.form]

    def run(self, report: Callable[[Progress], None], started: float) -> Iterator[Outcome]:
        """Tunes the problems in turn, and yields each outcome, until the budget is spent or nothing can run.

        Untuned problems go first, then the least tried for their weight, so a repeated command resumes.
        """
        with ConfigEvaluator(self.family, self.device, self.settings.compilers) as evaluator:
            for index, problem in enumerate(self.problems):
                left = started + self.settings.budget - time.monotonic()
                if index and not self.has_time(left):
                    break
                outcome = self.tune(evaluator, problem, self.seconds_for(self.problems[index:], left), report)
                self.reached.add(problem)
                yield outcome
                if self.is_futile(outcome):
                    break

    def tune(
        self, evaluator: ConfigEvaluator, problem: Any, seconds: float, report: Callable[[Progress], None]
    ) -> Outcome:
        started, settings = time.monotonic(), self.settings
        evaluator.prepare(problem)
        baseline, _ = self.family.default(self.device, problem)
        dispatched = self._dispatched(problem)
        seeds = [*dispatched, *self._seeds(problem)]
        untuned = [*dispatched, baseline]
        space = Space(self.family, self.device, problem, settings.pins, settings.seed, [c["variant"] for c in untuned])
        for config in distinct([*untuned, *filter(space.contains, seeds)])[: evaluator.builder.slots]:
            evaluator.build(config, problem)  # These compile while the space is enumerated.
        proposals = Proposals(space, settings.sampler, settings.seed)
        proposals.seed(seeds)
        loop = SearchLoop(evaluator, space, proposals, self._built[problem.form])

        def retiming(finalists: int) -> float:
            """Gives the seconds that the final spends in timing so many finalists and the untuned configs."""
            return (finalists + len(distinct(untuned))) * _RUNS_IN_A_FINAL * (loop.best or 0)

        def deadline() -> float:
            if not loop.best:  # The budget applies only once some config has worked.
                return started + max(seconds, 2 * COMPILE_SECONDS)
            return started + seconds - min(seconds / 2, self._final_overhead + retiming(_FINALISTS))

        loop.run(deadline, settings.trials, lambda: report(Progress(problem, loop.best, loop.trials)))

        if loop.exhausted and space.sampled and not self.family.modelled and settings.sampler == "default":
            warnings.warn(_TOO_RARE.format(problem), stacklevel=2)

        search_ended = time.monotonic()
        for _ in range(_MAX_FINALS):
            fastest = loop.fastest(_FINALISTS if retiming(_FINALISTS) < seconds / 2 else 1)
            finalists = [*fastest, *filter(space.keeps_pins, untuned)] if fastest else []
            final = evaluator.run_final(self.table, problem, finalists, baseline)
            for config, error in final.rejected:
                loop.reject(config, error)
            if final.entry or not fastest:
                break
        self._final_overhead = max(0, time.monotonic() - search_ended - retiming(len(fastest)))
        failure = None if final.entry and loop.best else loop.why_no_winner()
        return Outcome(problem, final, loop.trials, loop.failed_trials, time.monotonic() - started, failure)

    def _pool(self) -> Pool:
        return pool_for(self.family, self.device, self.table.root)

    def _dispatched(self, problem: Any) -> list[Config]:
        """Gives what dispatch chose before this run and what it chooses now. The winner must be as fast as both."""
        family, device, now = self.family, self.device, self._pool()
        configs = []
        for pool in [now] if now == self._pool_before else [self._pool_before, now]:
            selector = Selector(family, device, family.rounded(problem), *pool)
            choice = next(tuned_choices(selector, problem), None) or default_choice(selector, problem)
            configs.append(family.variant(device, problem, choice.config).config)
        return configs

    def _seeds(self, problem: Any) -> list[Config]:
        """Gives the configs to try first: the winners of nearby sizes, the defaults, and other devices' winners."""
        family, device = self.family, self.device
        ours = self._pool().entries
        foreign: list[Entry[Any]] = []
        for table in tables_in(self.table.root, family):
            with contextlib.suppress(TableError):  # Another device's table is only a source of hints.
                foreign += table.read() if table != self.table else []
        near, far = (by_prediction(family, device, problem, entries) for entries in (ours, foreign))
        by_build: dict[Hashable, Config] = {}
        for config in family.defaults(device, problem):
            by_build.setdefault(family.variant(device, problem, config).build_key, config)
            if len(by_build) == _DEFAULT_SEEDS:
                break
        defaults = list(by_build.values())
        configs = [e.config for e in near[:2]] + defaults[:3] + [e.config for e in near[2:8] + far[:2]] + defaults[3:]
        return [family.variant(device, problem, config).config for config in configs]
