"""The fixed kernel that a GEMM's explanation is about. Tuning here never changes the user's tables."""

from pathlib import Path
from typing import NamedTuple

from autotune.backends.device import Device
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.variant import GemmVariant
from autotune.kernels.space import Config
from autotune.search.held_out import tune_aside
from autotune.search.space import Pins, Space
from autotune.search.tuner import Settings
from autotune.store.dispatch import choose
from autotune.study.explain.cases import Tiling
from autotune.study.explain.lab import COMPILERS

_LEAST_SECONDS = {True: 2.0, False: 6.0}  # worth tuning for; by whether on a GPU
_MOST_SECONDS = {True: 6.0, False: 15.0}


class Fixed(NamedTuple):
    config: Config
    tiling: Tiling
    origin: str  # in words


def tuned_for(device: Device, problem: GemmProblem, root: Path, seconds: float) -> Config | None:
    """The stored winner, or else a new one if there is time."""
    if (choice := choose(GEMM, device, problem, root)).origin == "exact":
        return choice.config
    if seconds < _LEAST_SECONDS[device.kind == "gpu"]:
        return None
    settings = Settings(min(seconds, _MOST_SECONDS[device.kind == "gpu"]), compilers=COMPILERS)
    (outcome,) = tune_aside(GEMM, device, [problem], root, settings)
    return GEMM.variant(device, problem, entry.config).config if (entry := outcome.verdict.entry) else None


def fixed_kernel(device: Device, fast: GemmProblem, root: Path, pins: Pins, seconds: float) -> Fixed:
    if pins:
        config, origin = Space(GEMM, device, fast, pins).best_guess(), "the one that --set names"
    elif tuned := tuned_for(device, fast, root, seconds):
        config, origin = tuned, f"the one tuned for {fast}"
    else:
        config, origin = (
            choose(GEMM, device, fast, root).config,
            f"dispatch's for {fast}, as the budget is too short to tune",
        )
    variant = GEMM.variant(device, fast, config)
    assert isinstance(variant, GemmVariant)
    return Fixed(config, Tiling.of(variant), origin)
