"""Times GEMM cases with a fixed kernel, the vendor's library and dispatch. Tuning here never changes any table."""

import time
from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

from autotune.backends.interface import require_memory
from autotune.errors import TooLargeError
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.variant import GemmVariant
from autotune.kernels.harness import Timer
from autotune.kernels.plan import Plan
from autotune.kernels.space import Config, format_config
from autotune.search.builder import compile_plans
from autotune.search.held_out import tune_without_storing
from autotune.search.space import Pins, Space
from autotune.search.timing import COOLDOWN_SECONDS, interleave
from autotune.search.tuner import Settings
from autotune.study.explain.cases import Case, Tiling
from autotune.study.explain.comparison import noise
from autotune.study.measure import Setup, launch_timer

Runner = Literal["fixed", "vendor", "dispatch", "retuned"]
_COMPILERS = 4  # at once, which keeps an explanation within 1 GB of host memory
_MAX_INTERLEAVED = 48  # runs
_GPU_TUNING_SECONDS, _CPU_TUNING_SECONDS = (2.0, 6.0), (6.0, 15.0)  # the least worth tuning for, and the most


class Run(NamedTuple):
    runner: Runner
    case: Case

    def __str__(self) -> str:
        return f"{self.runner} {self.case}"


class Measurement(NamedTuple):
    seconds: float
    noise: float  # relative


def tuned_config(setup: Setup, problem: GemmProblem, seconds: float) -> Config | None:
    """Returns the stored winner, or else tunes a new one if there is time."""
    if (choice := setup.choose(problem)).origin == "exact":
        return choice.config
    least, most = _GPU_TUNING_SECONDS if setup.device.kind == "gpu" else _CPU_TUNING_SECONDS
    if seconds < least:
        return None
    settings = Settings(min(seconds, most), compilers=_COMPILERS)
    (outcome,) = tune_without_storing(GEMM, setup.device, [problem], setup.root, settings)
    return GEMM.variant(setup.device, problem, entry.config).config if (entry := outcome.final.entry) else None


class CaseTimer:
    """Times each run once, and keeps the result under the run's name. It is None if the run is impossible.

    The fixed kernel is the one that `pins` name, or else the winner for the size `fast`.
    """

    def __init__(self, setup: Setup, fast: GemmProblem, pins: Pins, tuning_seconds: float) -> None:
        if pins:
            config, origin = Space(GEMM, setup.device, fast, pins).best_guess(), "the one that --set names"
        elif tuned := tuned_config(setup, fast, tuning_seconds):
            config, origin = tuned, f"the one tuned for {fast}"
        else:
            config, origin = setup.choose(fast).config, f"dispatch's for {fast}, as the budget is too short to tune"
        self.description = f"The fixed kernel is {origin}: {format_config(config)}"
        self.tiling = Tiling.of(cast(GemmVariant, GEMM.variant(setup.device, fast, config)))
        self.configs: dict[Runner, Config] = {"fixed": config}
        self.measurements: dict[str, Measurement | None] = {}
        small = Case.of(fast, m=8, n=8, k=8, batch=1).problem
        self._setup, self._harness = setup, setup.harness(small)
        self._plain_harness = setup.harness(GEMM.plain(small)) if small.activation else self._harness
        self.vendor = next((peer.name for peer in GEMM.libraries(self._plain_harness)), None)

    def __call__(self, runs: Iterable[Run]) -> list[Measurement | None]:
        runs, device = list(runs), self._setup.device
        plans = {run: self._plan(run) for run in dict.fromkeys(runs) if str(run) not in self.measurements}
        compile_plans(device, filter(None, plans.values()), _COMPILERS)
        on_cpu = device.kind != "gpu"  # There the vendor is timed apart, as its threads would compete with ours.
        apart = [run for run in plans if on_cpu and run.runner == "vendor"]
        for group in ([run for run in plans if run not in apart], apart):
            for start in range(0, len(group), _MAX_INTERLEAVED):
                chunk = group[start : start + _MAX_INTERLEAVED]
                time.sleep(COOLDOWN_SECONDS if on_cpu else 0)
                watches = {str(run): watch for run in chunk if (watch := self._timer(run, plans[run]))}
                timings = interleave(list(watches.values()), 0, (3, 3) if on_cpu else (7, 7))
                self.measurements |= dict.fromkeys(map(str, chunk))
                for name, t in zip(watches, timings, strict=True):
                    self.measurements[name] = Measurement(float(f"{t.seconds:.4g}"), round(noise(device, t), 3))
        return [self.measurements[str(run)] for run in runs]

    def _plan(self, run: Run) -> Plan | None:
        problem, sizes = run.case.problem, run.case.sizes
        if run.runner == "dispatch":
            return self._setup.choose(problem, sizes).plan
        plan = GEMM.plan(self._setup.device, problem, self.configs[run.runner]) if run.runner in self.configs else None
        return plan if plan and plan.serves(sizes) else None

    def _timer(self, run: Run, plan: Plan | None) -> Timer | None:
        if not (plan or (run.runner == "vendor" and self.vendor)):
            return None
        try:
            require_memory(self._setup.device, [2 * size for size in run.case.problem.array_bytes])
            case, harness = (run.case, self._harness) if plan else (run.case.plain, self._plain_harness)
            harness = harness.reshaped(case.problem, case.sizes)
            launch = harness.launcher(plan) if plan else next(GEMM.libraries(harness)).launch
            launch(*harness.scalars)
            return launch_timer(harness, launch)
        except TooLargeError:
            return None
