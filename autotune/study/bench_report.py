"""Turns a benchmark's results into a summary, a table and a chart."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from autotune.formats.units import duration
from autotune.study.bench import PeerResult, Result, WithCopies
from autotune.study.findings import Bars, Chart, Findings, Section, Series, Table
from autotune.study.measure import Setup
from autotune.study.outcomes import Ratio

_MIN_CURVE_POINTS = 4


class ChartAxes(NamedTuple):
    """How a family's problems are placed in a chart of throughput."""

    sizes: Callable[[Any], dict[str, int]]  # a problem's sizes, by their labels on the x axis
    unit: str = "TFLOP/s"
    work: Callable[[Any], float] = lambda problem: problem.flops / 1e12  # which gives that unit, over seconds


def bench_findings(setup: Setup, results: Sequence[Result], axes: ChartAxes, *, as_rates: bool) -> Findings:
    """Summarises the results. With `as_rates`, the table shows the peers' TFLOP/s instead of their times."""
    family, device, _ = setup
    problems, seconds, means = [r.problem for r in results], {"autotune": {r.problem: r.seconds for r in results}}, {}
    for name in dict.fromkeys(name for result in results for name in result.peers):
        peer = {r.problem: r.peers[name] for r in results if name in r.peers}
        seconds[name] = {problem: result.seconds for problem, result in peer.items()}
        means[name] = statistics.geometric_mean(result.speedup for result in peer.values())
    sentences, crossovers = [], _crossovers(results)
    if means:
        sentences.append(f"Peers: {'TFLOP/s' if as_rates else 'time'} (their time over ours).")
        sentences.append("Geometric mean: " + ", ".join(f"{mean:.2f}x {name}" for name, mean in means.items()) + ".")
    for basis, problem in crossovers.items():
        verdict = f"faster than the CPU from {problem}" if problem else "slower than the CPU at the largest size"
        sentences.append(f"{basis.replace('_', ' ').capitalize()}: {verdict}.")
    heading = f"{family.name.upper()} in {', '.join(dict.fromkeys(p.dtype for p in problems))} on {device.name}"
    parts = rates_chart(heading, axes, problems, seconds), _table(results, list(means), as_rates=as_rates), *sentences
    data = {"results": results, "mean_speedups": means} | ({"beats_cpu_from": crossovers} if crossovers else {})
    return Findings(f"Benchmark of {family.name} on {device.name}", [Section("Timings", parts)], data)


def _crossovers(results: Sequence[Result]) -> dict[str, Any]:
    """Finds the smallest problem from which we beat SciPy at every size, if any, without and with our copies."""
    speedups = {
        "on_the_device": {r.problem: r.peers["SciPy"].speedup for r in results if "SciPy" in r.peers},
        "with_copies": {r.problem: r.with_copies.speedup for r in results if r.with_copies},
    }

    def crossover(ratios: dict[Any, float]) -> Any:
        largest_first = sorted(ratios, key=lambda problem: -math.prod(problem.shape))
        return [None, *itertools.takewhile(lambda problem: ratios[problem] > 1, largest_first)][-1]

    return {basis: crossover(ratios) for basis, ratios in speedups.items() if ratios}


def _table(results: Sequence[Result], peers: Sequence[str], *, as_rates: bool) -> Table:
    def cell(result: Result, peer: PeerResult | WithCopies | None) -> str:
        if not peer:
            return ""
        speed = f"{result.problem.flops / peer.seconds / 1e12:.3g}" if as_rates else duration(peer.seconds)
        is_open = Ratio(peer.speedup, getattr(peer, "noise", 0)).outcome == "too noisy"
        return f"{speed} ({peer.speedup:.2f}x{', too noisy to tell' * is_open})"

    copies = ["with copies (SciPy over it)"] if any(result.with_copies for result in results) else []
    rates = ["TFLOP/s", "of peak"] if all(result.tflops is not None for result in results) else []
    header = ("problem", "entry", "time", *rates, "error", *peers, *copies)
    rows = [
        (
            *(str(r.problem), r.origin, duration(r.seconds)),
            *([f"{r.tflops:.3g}", f"{r.share_of_peak:.0%}"] if rates else []),
            f"{r.error:.0e}",
            *(cell(r, r.peers.get(name)) for name in peers),
            *(cell(r, r.with_copies) for _ in copies),
        )
        for r in results
    ]
    return Table(header, rows, numbers=header[2:])


def rates_chart(
    title: str, axes: ChartAxes, problems: Sequence[Any], seconds: Mapping[str, Mapping[Any, float]]
) -> Chart | Bars:
    """Makes curves if the problems differ in one size alone, and else bars. `seconds` is by series, then by problem."""

    def rates(times: Mapping[Any, float], order: Sequence[Any]) -> list[float]:
        return [axes.work(problem) / times.get(problem, math.nan) for problem in order]

    if not (axis := _x_axis(problems, [axes.sizes(problem) for problem in problems])):
        return Bars(title, axes.unit, [*map(str, problems)], {name: rates(t, problems) for name, t in seconds.items()})
    label, by_size = axis
    x = sorted(by_size)
    series = [Series(name, x, rates(times, [by_size[size] for size in x])) for name, times in seconds.items()]
    return Chart(title, label, axes.unit, series, log_x=x[-1] > 20 * x[0])


def _x_axis(problems: Sequence[Any], sizes: Sequence[dict[str, int]]) -> tuple[str, dict[int, Any]] | None:
    """Returns the name of the only size that varies, and the problem at each of its values."""
    if len(problems) < _MIN_CURVE_POINTS or len({problem.kind for problem in problems}) > 1:
        return None
    columns = {name: tuple(size[name] for size in sizes) for name in sizes[0]}
    varying = {name: column for name, column in columns.items() if len(set(column)) > 1}
    if len(set(varying.values())) != 1:
        return None
    by_size = dict(zip(next(iter(varying.values())), problems, strict=True))
    return (" = ".join(varying), by_size) if len(by_size) == len(problems) else None
