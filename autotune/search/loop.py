"""The search loop for one problem, which runs until its time or its trials are spent.

Proposals wait in a queue while they compile. Whichever is built first gets a trial (`_try`), whose time goes to the log
and back to the sampler. The loop stores nothing: the tuner passes its `fastest` configs to the final.
"""

import itertools
import time
from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from autotune.errors import Error
from autotune.kernels.space import Config, fingerprint, format_config
from autotune.search import trials
from autotune.search.builder import require_built
from autotune.search.evaluator import FAILURES, ConfigEvaluator
from autotune.search.log import Record, TrialLog
from autotune.search.proposals import Proposal, Proposals
from autotune.search.space import Space

_ALWAYS_TRIED = 3  # the first proposals are the likeliest winners, so a GPU tries them even if they are built late
_SHORT_RUN_SECONDS = 0.1  # but only if a run is shorter than this
_MAX_FAILURES = 12  # before any config has worked


class SearchLoop:
    def __init__(self, evaluator: ConfigEvaluator, space: Space, proposals: Proposals, built: set[Hashable]) -> None:
        """`built` holds the `build_key`s that have worked for problems of this form. The loop adds to it."""
        self._evaluator, self._space, self._proposals, self._built = evaluator, space, proposals, built
        self._log, self._on_gpu = TrialLog(space.family, space.device, space.problem), space.device.kind == "gpu"
        self._queue: list[tuple[Proposal, list[Future[None]]]] = []
        self.trials = 0
        self.exhausted = False  # whether it ended for want of configs to try
        self._tried: set[Hashable] = set()
        self._failures: dict[Hashable, tuple[Config, Error]] = {}  # the first of each config

        latest = {fingerprint(record.config): record for record in self._log.read()}
        records = {key: record for key, record in latest.items() if space.contains(record.config)}
        self._times = {key: record for key, record in records.items() if record.seconds}
        if self._times:  # A log of nothing but failures points to a broken machine, so it is not resumed.
            for record in records.values():
                proposals.replay(record.config, record.seconds)

    @property
    def best(self) -> float | None:
        return min((record.seconds for record in self._times.values() if record.seconds), default=None)

    @property
    def failed_trials(self) -> int:
        """The number of this run's trials that failed. Untried configs that the final rejects do not count."""
        return len(self._tried & self._failures.keys())

    def fastest(self, count: int) -> list[Config]:
        configs = (record.config for record in sorted(self._times.values(), key=lambda record: record.seconds or 0))
        return list(itertools.islice(filter(self._space.is_valid, configs), count))

    def run(self, deadline: Callable[[], float], max_trials: float, report: Callable[[], None]) -> None:
        while self.trials < max_trials and time.monotonic() < (end := deadline()):
            report()
            if self._on_gpu or not self._queue:
                self._compile_ahead(end, max_trials)
            may_idle = self._on_gpu and 0 < len(self._queue) < max_trials - self.trials
            if ready := next((item for item in self._queue if all(map(Future.done, item[1]))), None):
                self._queue.remove(ready)
                self._try(*ready)
            elif may_idle and (proposal := self._proposals.ask(self._built)):  # one that needs no compiler
                self._try(proposal, [])
            elif self._queue:
                wait(self._evaluator.builder.running, timeout=0.2, return_when=FIRST_COMPLETED)
            else:
                self.exhausted = time.monotonic() < end
                break
            if not self._times and len(self._failures) >= _MAX_FAILURES:
                return
        for proposal, builds in self._queue:
            if proposal.rank < _ALWAYS_TRIED and self._on_gpu and (self.best or 0) < _SHORT_RUN_SECONDS:
                self._try(proposal, builds)

    def _compile_ahead(self, deadline: float, max_trials: float) -> None:
        """Keeps the compilers busy. It stops once two proposals are ready, so that the sampler learns from those."""
        slots, ready = self._evaluator.builder.slots, sum(all(map(Future.done, builds)) for _, builds in self._queue)
        while len(self._queue) < slots + ready and ready < 2 and self.trials + len(self._queue) < max_trials:
            if not (proposal := self._proposals.ask(deadline=deadline)):
                return
            builds = self._evaluator.build(proposal.config, self._space.problem)
            ready += all(map(Future.done, builds))
            self._queue.append((proposal, builds))

    def _try(self, proposal: Proposal, builds: list[Future[None]]) -> None:
        space, config = self._space, proposal.config
        self.trials += 1
        self._tried.add(fingerprint(config))
        try:
            require_built(builds)
            seconds = self._evaluator.run(trials.trial, space.problem, config, self.best)
        except FAILURES as error:
            self.reject(config, error)
            self._proposals.tell(proposal, None)
        else:
            self._built.add(space.family.variant(space.device, space.problem, config).build_key)
            self._times[fingerprint(config)] = record = Record(config, seconds)
            self._log.append(record)
            self._proposals.tell(proposal, seconds)

    def reject(self, config: Config, error: Error) -> None:
        self._failures.setdefault(fingerprint(config), (config, error))
        self._times.pop(fingerprint(config), None)
        self._log.append(Record.failed(config, error))

    def why_no_winner(self) -> str:
        if not self._failures:
            return "the time ran out before any config was built"
        config, error = next(iter(self._failures.values()))
        count = len(self._failures)
        which = "1 config failed. It" if count == 1 else f"{count} configs failed. The first"
        return f"{which} was {format_config(config)}: {error}\n{self._space.family.advice(error)}".strip()
