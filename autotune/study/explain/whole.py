"""An explanation from its parts: the family's own, and for one size also what mattered in its tuning."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.errors import InputError
from autotune.kernels.family import Family
from autotune.search.space import Pins
from autotune.study.explain.fft import explain_fft
from autotune.study.explain.mattered import what_mattered
from autotune.study.explain.one_size import explain_size
from autotune.study.explain.similarity import explain_similarity
from autotune.study.explain.sweep import explain_sweep
from autotune.study.findings import Findings

_OWN_SHARE = 0.8  # of the budget
_LEAST_RUNS, _SLACK_SECONDS = 200, 5


def _require_time(
    family: Family[Any], device: Device, problem: Any, sweep: tuple[str, Sequence[int]] | None, budget: float
) -> None:
    """The experiments that every explanation needs are not cut short, so a budget far below theirs is refused."""
    if sweep:
        problem = replace(problem, **dict.fromkeys(sweep[0], sweep[1][len(sweep[1]) // 2]))
    needed = _LEAST_RUNS * family.variant(device, problem, family.default(device, problem)[0]).estimate()
    if needed > 1.25 * budget + _SLACK_SECONDS:
        raise InputError(f"explaining {problem} takes about {needed:,.0f} s on {device.name}; give that much --budget")


def explanation(
    family: Family[Any],
    device: Device,
    problem: Any,
    root: Path,
    sweep: tuple[str, Sequence[int]] | None,
    pins: Pins,
    deadline: float,
) -> Findings:
    def left() -> float:
        return max(0.1, deadline - time.monotonic())

    if family.name == "gemm":
        _require_time(family, device, problem, sweep, left())
    if sweep:
        return explain_sweep(device, problem, *sweep, root, pins, left())
    if family.name == "gemm":
        own = explain_size(device, problem, root, pins, _OWN_SHARE * left())
    else:
        own = (explain_fft if family.name == "fft" else explain_similarity)(
            family, device, problem, root, _OWN_SHARE * left()
        )
    more = what_mattered(family, device, problem, root, left())
    return Findings(own.title, [*own.sections, *more.sections], {**own.data, "what_mattered": more.data})
