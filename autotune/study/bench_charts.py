"""The chart that suits a set of timed problems."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.study.findings import Bars, Chart, Series

_LEAST_FOR_CURVES = 4


def rates_chart(title: str, problems: Sequence[Any], seconds: Mapping[str, Mapping[Any, float]]) -> Chart | Bars:
    """Curves if the problems differ in one size alone, and else bars. `seconds` is by series, then by problem."""
    by_pairs = isinstance(problems[0], SimilarityProblem)
    unit = "million pairs/s" if by_pairs else "TFLOP/s"

    def rates(times: Mapping[Any, float], order: Sequence[Any]) -> list[float]:
        return [(p.pairs / 1e6 if by_pairs else p.flops / 1e12) / times.get(p, math.nan) for p in order]

    if not (axis := _axis(problems)):
        return Bars(title, unit, [*map(str, problems)], {name: rates(t, problems) for name, t in seconds.items()})
    label, sizes = axis
    x = sorted(sizes)
    series = [Series(name, x, rates(times, [sizes[size] for size in x])) for name, times in seconds.items()]
    return Chart(title, label, unit, series, log_x=x[-1] > 20 * x[0])


def _axis(problems: Sequence[Any]) -> tuple[str, dict[int, Any]] | None:
    """The name of the size that changes, and the problem at each of its values."""
    if len(problems) < _LEAST_FOR_CURVES or len({problem.kind for problem in problems}) > 1:
        return None
    sides = [_sides(problem) for problem in problems]
    columns = {name: tuple(side.get(name, 0) for side in sides) for side in sides for name in side}
    moving = {name: column for name, column in columns.items() if len(set(column)) > 1}
    if len(set(moving.values())) != 1:
        return None
    sizes = dict(zip(next(iter(moving.values())), problems, strict=True))
    return (" = ".join(moving), sizes) if len(sizes) == len(problems) else None


def _sides(problem: GemmProblem | FftProblem | SimilarityProblem) -> dict[str, int]:
    if isinstance(problem, GemmProblem):
        return {"M": problem.m, "N": problem.n, "K": problem.k, "batch": problem.batch}
    if isinstance(problem, FftProblem):
        return {"points in a transform": math.prod(problem.shape)}
    return {"samples": problem.samples}
