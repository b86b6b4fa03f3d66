"""An explanation from its parts: the family's own, and for one size also what mattered in its tuning."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.kernels.family import Family
from autotune.search.space import Pins
from autotune.study.explain.fft import explain_fft
from autotune.study.explain.mattered import what_mattered
from autotune.study.explain.one_size import explain_size
from autotune.study.explain.similarity import explain_similarity
from autotune.study.explain.sweep import explain_sweep
from autotune.study.findings import Findings

_OWN_SHARE = 0.8  # of the budget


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
