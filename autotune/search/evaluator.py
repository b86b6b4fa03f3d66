"""Evaluates configs on one device: `build` compiles, `run` calls into `trials`, and `run_final` stores a winner."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.backends.worker import Worker
from autotune.errors import CompileError, Error, KernelFileError, TrialError, WrongResultError
from autotune.kernels.family import Family
from autotune.kernels.space import Config, fingerprint
from autotune.search import trials
from autotune.search.builder import COMPILE_SECONDS, MAX_COMPILERS, Builder, require_built
from autotune.search.timing import Timing
from autotune.store.cards import Card, record_card
from autotune.store.entries import make_entry, state_of
from autotune.store.table import Entry, Table

T = TypeVar("T")
FAILURES = (CompileError, TrialError, WrongResultError)  # these reject one config, and the search goes on
RUN_SECONDS = 8.0  # the timeout of any trial, beyond what its size needs
_SETUP_SECONDS = 120.0
_LIBRARY_SECONDS = 60.0  # for a library to load, and to build its kernels
_HELD = (
    ". The card is in exclusive-process mode, and tuning opens it in a subprocess, so no other process may hold it: "
    "tune before your program first uses the card, or with the command"
)
_MARGIN = 0.005  # by which a new config must beat a stored winner


@dataclass
class FinalResult:
    entry: Entry[Any] | None = None
    changed: bool = False  # whether the winner is a new one
    gain: float | None = None  # the baseline's time over the winner's
    rejected: list[tuple[Config, Error]] = field(default_factory=list)


class ConfigEvaluator:
    def __init__(self, family: Family[Any], device: Device, compilers: int = MAX_COMPILERS) -> None:
        self.family, self.device = family, device
        self.builder = Builder(device, compilers)
        self._worker = Worker(blas_threads=device.kind == "cpu" and family.has_libraries)
        self._background = ThreadPoolExecutor(1)
        self._passed: set[object] = set()  # edge cases, with a config that has passed them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.close()
        self._worker.close()
        self._background.shutdown(wait=False)

    def build(self, config: Config, *problems: Any) -> list[Future[None]]:
        plans = {self.family.plan(self.device, problem, config) for problem in problems}
        return self.builder.submit(source for plan in plans if plan for source in plan.sources)

    def prepare(self, problem: Any) -> Future[None]:
        """Starts the worker if need be, and has it set up the problem's harness in the background."""
        setup = trials.TrialSetup(self.family, self.device, problem)
        limit = _SETUP_SECONDS + 10 * self._slowest_run(problem)
        return self._background.submit(self._worker.call, limit, trials.prepare, setup)

    def run(self, function: Callable[..., T], problem: Any, *arguments: Any, runs: int = 8, extra: float = 0) -> T:
        """Calls a function of `trials` in the worker. It may take `runs` runs of a slow kernel and `extra` seconds."""
        if self.device.kind != "gpu":  # Compilers would take the cores that are being timed.
            wait(self.builder.running)
        if error := self.prepare(problem).exception():
            if isinstance(error, KernelFileError):
                raise error
            raise Error(f"{problem} could not be set up on {self.device.name}: {error}{_HELD * self.device.exclusive}")
        extra += 0 if self.builder.compiles_ahead else COMPILE_SECONDS
        setup = trials.TrialSetup(self.family, self.device, problem)
        return self._worker.call(RUN_SECONDS + extra + runs * self._slowest_run(problem), function, setup, *arguments)

    def _slowest_run(self, problem: Any) -> float:
        """Gives the seconds of a very slow kernel: 200 times the roofline's."""
        device, work = self.device, self.family.work(problem)
        flops, traffic = max(problem.flops, work.flops or 0), max(sum(problem.array_bytes), work.bytes or 0)
        return float(200 * max(flops / device.peak("float32"), traffic / device.bandwidth))

    def run_final(
        self, table: Table, problem: Any, finalists: Sequence[Config], baseline: Config | None
    ) -> FinalResult:
        """Re-times the finalists, the stored winners and the baseline, and stores the fastest that passes all checks.

        The baseline is only a reference for `gain`, unless it is a finalist too. With no finalists, a current entry
        that has the vendor's time is left as it is.
        """
        family, device, result = self.family, self.device, FinalResult()
        stored = [e for e in table.read() if e.problem == problem and state_of(table, device, e) != "retired"]
        incumbents = [config for entry in stored if (config := family.migrated(device, problem, entry.config))]
        candidates = distinct([*incumbents, *finalists, *([baseline] if baseline else [])])
        builds = [self.build(config, problem) for config in candidates]
        if device.kind == "gpu":  # The likely winners' edge cases compile during the timing.
            for config in distinct([*finalists[:2], *incumbents]):
                self.build(config, *family.edge_cases(problem, config))

        correct, errors = [], []
        for config, needed in zip(candidates, builds, strict=True):
            try:
                require_built(needed)
                errors.append(self.run(trials.check, problem, config))
                correct.append(config)
            except FAILURES as error:
                result.rejected.append((config, error))
        timings = self._retime(problem, correct, result)

        def score(index: int) -> float:
            return timings[index].ratio(timings[0]) * (1 - _MARGIN if correct[index] in incumbents else 1)

        for index in sorted(range(len(correct)), key=score):
            config, timing = correct[index], timings[index]
            if config in (*incumbents, *finalists) and self._passes_edge_cases(problem, config, result):
                entry, text = make_entry(family, device, problem, config, timing.seconds, timing.spread, errors[index])
                same = (old for old, incumbent in zip(stored, incumbents, strict=True) if incumbent == config)
                result.entry = next((old for old in same if state_of(table, device, old) == "current"), entry)
                if family.has_libraries and (finalists or not result.entry.vendor):
                    result.entry = self._with_vendor(result.entry, config, timing.seconds)
                result.changed = config not in incumbents
                result.gain = timings[correct.index(baseline)].ratio(timing) if baseline in correct else None
                break

        # An entry that fails is marked, not removed: the fault may be the driver's, and go away with an update.
        reasons = [next((str(error) for c, error in result.rejected if c == config), "") for config in incumbents]
        failed = [replace(old, failure=reason[:200]) for old, reason in zip(stored, reasons, strict=True) if reason]
        if result.entry:
            texts = {entry.source.name: text.encode()} if entry.source == result.entry.source else {}
            table.change([*failed, result.entry], texts, remove=stored)
            record_card(table, Card.of(device))
        elif failed:
            table.change(failed, {})
        return result

    def _retime(self, problem: Any, configs: list[Config], result: FinalResult) -> list[Timing]:
        """Times the configs in turns. A failure names no config, so the last is popped until the rest succeed."""
        while configs:
            try:
                return self.run(trials.compare, problem, configs, runs=5 * len(configs))
            except FAILURES as error:
                result.rejected.append((configs.pop(), TrialError(f"the final timing failed: {error}")))
        return []

    def _with_vendor(self, entry: Entry[Any], config: Config, seconds: float) -> Entry[Any]:
        """Gives the entry with its own time and the installed library's from one run, or unchanged if that fails.

        The run is separate from the finalists', so a library that fails rejects no config.
        """
        with contextlib.suppress(Error):
            if pair := self.run(trials.against_vendor, entry.problem, config, seconds, extra=_LIBRARY_SECONDS):
                name, ours, theirs = pair
                seconds, vendor_seconds = (float(f"{x * ours.seconds:.4g}") for x in (1, theirs.ratio(ours)))
                return replace(
                    entry, seconds=seconds, spread=round(ours.spread, 4), vendor=name, vendor_seconds=vendor_seconds
                )
        return entry

    def _passes_edge_cases(self, problem: Any, config: Config, result: FinalResult) -> bool:
        cases = tuple(self.family.edge_cases(problem, config))
        if (key := (cases, fingerprint(config))) not in self._passed:
            try:
                require_built(self.build(config, *cases))
                extra = COMPILE_SECONDS if self.family.reference else 0  # The default config may have to be built.
                self.run(trials.check_edge_cases, problem, config, cases, extra=extra)
            except FAILURES as error:
                result.rejected.append((config, error))
                return False
            self._passed.add(key)
        return True


def distinct(configs: Sequence[Config]) -> list[Config]:
    return list({fingerprint(config): config for config in configs}.values())
