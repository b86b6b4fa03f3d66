"""Times GEMM cases with a fixed kernel, the vendor's library and dispatch, or predicts their times from the model.

Tuning here never changes any table.
"""

import dataclasses
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Literal, NamedTuple, cast

from autotune.backends.interface import require_memory
from autotune.errors import TooLargeError
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.variant import PRODUCT, REDUCTION, GemmVariant
from autotune.kernels.harness import Timer
from autotune.kernels.plan import Launch, Plan
from autotune.kernels.space import Config, format_config
from autotune.search.builder import compile_plans
from autotune.search.held_out import tune_without_storing
from autotune.search.space import Pins, Space
from autotune.search.timing import COOLDOWN_SECONDS
from autotune.search.tuner import Settings
from autotune.study.explain.cases import Case, Tiling
from autotune.study.measure import Setup, launch_timer
from autotune.study.outcomes import Measurement, sample

Runner = Literal["fixed", "vendor", "dispatch", "retuned"]
Pass = Literal["reduction", "packing"]  # the launches after and before a kernel's own
_COMPILERS = 4  # at once, which keeps an explanation within 1 GB of host memory
_MAX_INTERLEAVED = 48  # runs
_GPU_TUNING_SECONDS, _CPU_TUNING_SECONDS = (2.0, 6.0), (6.0, 15.0)  # the least worth tuning for, and the most


class Run(NamedTuple):
    runner: Runner
    case: Case
    chosen_for: Case | None = None  # Dispatch's choice for that case runs, if it is another.
    without: tuple[Pass, ...] = ()

    def __str__(self) -> str:
        chosen = f", as for {self.chosen_for}" if self.chosen_for else ""
        return f"{self.runner} {self.case}{chosen}" + "".join(f", without {name}" for name in self.without)


def tuned_config(setup: Setup, problem: GemmProblem, seconds: float) -> Config | None:
    """Returns the stored winner, or else tunes a new one if there is time."""
    if (choice := setup.choose(problem)).origin == "exact":
        return choice.config
    least, most = _GPU_TUNING_SECONDS if setup.device.kind == "gpu" else _CPU_TUNING_SECONDS
    if seconds < least or setup.device.id == "target":
        return None
    settings = Settings(min(seconds, most), compilers=_COMPILERS)
    (outcome,) = tune_without_storing(GEMM, setup.device, [problem], setup.root, settings)
    return GEMM.variant(setup.device, problem, entry.config).config if (entry := outcome.final.entry) else None


def _pass_of(launch: Launch) -> Pass | None:
    return None if PRODUCT in launch.name else "reduction" if REDUCTION in launch.name else "packing"


class Cases(ABC):
    """Gives each run's time, and keeps it under the run's name. It is None if the run is impossible.

    The fixed kernel is the one that `pins` name, or else the winner for the size `fast`.
    """

    basis: ClassVar[str]
    vendor: str | None = None

    def __init__(self, setup: Setup, fast: GemmProblem, pins: Pins, tuning_seconds: float) -> None:
        if pins:
            config, origin = Space(GEMM, setup.device, fast, pins).best_guess(), "the one that --set names"
        elif tuned := tuned_config(setup, fast, tuning_seconds):
            config, origin = tuned, f"the one tuned for {fast}"
        else:
            config, origin = self._untuned(setup, fast)
        self.setup, self.description = setup, f"The fixed kernel is {origin}: {format_config(config)}"
        self.configs: dict[Runner, Config] = {"fixed": config}
        self.tiling = Tiling.of(self._variant(Run("fixed", Case.of(fast))))
        self.measurements: dict[str, Measurement | None] = {}

    @abstractmethod
    def _untuned(self, setup: Setup, fast: GemmProblem) -> tuple[Config, str]: ...

    @abstractmethod
    def _measure(self, runs: list[Run], deadline: float) -> None: ...

    def __call__(self, runs: Iterable[Run], deadline: float = 0) -> list[Measurement | None]:
        """Gives each run's measurement, and makes those that are missing. Noisy runs are sampled until `deadline`."""
        runs = list(runs)
        self._measure([run for run in dict.fromkeys(runs) if str(run) not in self.measurements], deadline)
        return [self.measurements.setdefault(str(run), None) for run in runs]

    def dispatched(self, problem: GemmProblem) -> tuple[Tiling, list[Pass]]:
        """The tiling of dispatch's choice, and the other passes that it makes at this size."""
        run = Run("dispatch", Case.of(problem))
        plan = self._plan(run)
        made = {_pass_of(launch) for launch in plan.launched(run.case.sizes)} if plan else set()
        return Tiling.of(self._variant(run)), [name for name in ("reduction", "packing") if name in made]

    def _config(self, run: Run) -> Config | None:
        if run.runner != "dispatch":
            return self.configs.get(run.runner)
        chosen_for = run.chosen_for or run.case
        return self.setup.choose(chosen_for.problem, chosen_for.sizes).config

    def _variant(self, run: Run) -> GemmVariant:
        return cast(GemmVariant, GEMM.variant(self.setup.device, run.case.problem, self._config(run) or {}))

    def _plan(self, run: Run) -> Plan | None:
        plan = GEMM.plan(self.setup.device, run.case.problem, config) if (config := self._config(run)) else None
        return plan if plan and plan.serves(run.case.sizes) else None


class CaseModel(Cases):
    """Predicts the runs with the cost model, so it needs no card. Of strides, it knows only if rows are aligned."""

    basis = "predicted"

    def _untuned(self, setup: Setup, fast: GemmProblem) -> tuple[Config, str]:
        config = setup.choose(fast).config
        whole = {name: value for name, value in {"split_k": 1, "stream_k": 0}.items() if name in config}
        return config | whole, f"dispatch's for {fast}, with no split of K"

    def _measure(self, runs: list[Run], deadline: float) -> None:
        for run in filter(self._plan, runs):
            variant, shape = self._variant(run), run.case.problem.shape
            passes = {"reduction": variant.reduction_seconds(shape), "packing": variant.packing_seconds(shape)}
            self.measurements[str(run)] = Measurement(
                float(variant.estimate() - sum(passes[x] for x in run.without)), 0
            )


class CaseTimer(Cases):
    """Times each group of runs in turns. A later group times one of the first group's again, which shows drift."""

    basis = "measured"

    def __init__(self, setup: Setup, fast: GemmProblem, pins: Pins, tuning_seconds: float) -> None:
        super().__init__(setup, fast, pins, tuning_seconds)
        small = Case.of(fast, m=8, n=8, k=8, batch=1).problem
        self._harness = setup.harness(small)
        self._plain_harness = setup.harness(GEMM.plain(small)) if small.activation else self._harness
        self.vendor = next((peer.name for peer in GEMM.libraries(self._plain_harness)), None)
        self._controls: dict[bool, tuple[Timer, Measurement]] = {}  # by whether they are the vendor's

    def _untuned(self, setup: Setup, fast: GemmProblem) -> tuple[Config, str]:
        return setup.choose(fast).config, f"dispatch's for {fast}, as the budget is too short to tune"

    def _measure(self, runs: list[Run], deadline: float) -> None:
        """Times the runs in groups. The vendor is timed apart, since on a CPU its threads would compete with ours."""
        plans = {run: self._plan(run) for run in runs}
        compile_plans(self.setup.device, filter(None, plans.values()), _COMPILERS)
        sides = [[run for run in runs if (run.runner == "vendor") == theirs] for theirs in (False, True)]
        groups = [
            side[start : start + _MAX_INTERLEAVED] for side in sides for start in range(0, len(side), _MAX_INTERLEAVED)
        ]
        for done, group in enumerate(groups):
            time.sleep(0 if self.setup.device.kind == "gpu" else COOLDOWN_SECONDS)
            if timers := {run: timer for run in group if (timer := self._timer(run, plans[run]))}:
                now = time.monotonic()
                self._time_group(timers, now + (deadline - now) / (len(groups) - done))

    def _time_group(self, timers: dict[Run, Timer], deadline: float) -> None:
        device, (first, *_) = self.setup.device, timers
        control = self._controls.get(first.runner == "vendor")
        timings = sample(device, [*timers.values(), *control[:1]] if control else [*timers.values()], deadline)
        found = [Measurement.of(device, timing) for timing in timings]
        drift = max(0, (moved := found.pop().over(control[1])).bound - moved.noise) if control else 0
        self._controls.setdefault(first.runner == "vendor", (timers[first], found[0]))
        for run, (seconds, noise) in zip(timers, found, strict=True):
            self.measurements[str(run)] = Measurement(float(f"{seconds:.4g}"), round(max(noise, drift), 3))

    def _timer(self, run: Run, plan: Plan | None) -> Timer | None:
        if not (plan or (run.runner == "vendor" and self.vendor)):
            return None
        try:
            require_memory(self.setup.device, [2 * size for size in run.case.problem.array_bytes])
            case, harness = (run.case, self._harness) if plan else (run.case.plain, self._plain_harness)
            harness = harness.reshaped(case.problem, case.sizes)
            launch = harness.launcher(plan) if plan else next(GEMM.libraries(harness)).launch
            launch(*harness.scalars)
            if plan and run.without:  # The whole plan has left real values in the workspace, which is used again.
                kept = [x for x in plan.launches if _pass_of(x) not in run.without]
                launch = harness.launcher(dataclasses.replace(plan, launches=kept))
            return launch_timer(harness, launch)
        except TooLargeError:
            return None


def cases_on(setup: Setup, fast: GemmProblem, pins: Pins, tuning_seconds: float) -> Cases:
    return (CaseModel if setup.device.id == "target" else CaseTimer)(setup, fast, pins, tuning_seconds)
