"""`autotune convolution`, and the convolution's part in the other commands."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from autotune.commands import output
from autotune.commands.family import FamilyCommands
from autotune.commands.options import ProblemOptions, RunOptions, SearchOptions
from autotune.commands.shape_lists import ShapeList
from autotune.commands.tuning import run_tuning
from autotune.formats.shapes import Row
from autotune.formats.sizes import parse_sizes
from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.convolution.problem import ConvolutionProblem
from autotune.study.bench import bench, compile_choices
from autotune.study.bench_report import ChartAxes, bench_findings
from autotune.study.findings import Findings
from autotune.study.measure import Setup
from autotune.study.signal_peers import convolution_peers

_Options = Annotated[ProblemOptions, "size", "taps", "mode", "shapes", "dtype", "batch", "filters", "inner"]


def _row_problem(row: Row, options: dict[str, Any]) -> ConvolutionProblem:
    options |= {"taps": row.shape("taps")} if row.cells.get("taps") else {}
    options |= {"mode": row.cells["mode"]} if row.cells.get("mode") else {}
    options |= {"filters": row.integer("filters")} if row.cells.get("filters") else {}
    return CONVOLUTION.problem(row.shape("size"), **options)


class ConvolutionCommands(FamilyCommands):
    gpu_sizes, cpu_sizes = "16777216,4096x4096", "1048576"
    test_problems = (CONVOLUTION.problem(1000, taps=200, batch=3),)
    chart_axes = ChartAxes(
        lambda problem: {"samples": math.prod(problem.shape), "taps": math.prod(problem.taps)},
        "GB/s",
        lambda problem: sum(problem.array_bytes) / 1e9,
    )
    shape_list = ShapeList(("size",), ("taps", "mode", "dtype", "batch", "filters", "inner"), _row_problem)

    @classmethod
    def tune(cls, search: SearchOptions, options: _Options, run: RunOptions) -> None:
        """Tune convolutions and correlations, and store the winners."""
        run_tuning(partial(cls(CONVOLUTION).workload, options), search, run)

    def option_sets(self, options: dict[str, Any]) -> list[dict[str, Any]]:
        """Each size is taken with each of the filters that `--taps` lists."""
        return [options | {"taps": taps} for taps in parse_sizes(options["taps"])] if "taps" in options else [options]

    def any_size(self, options: dict[str, Any]) -> Any:
        return options.get("taps", 1)

    def bench(self, setup: Setup, problems: Sequence[ConvolutionProblem], *, naive: bool, host: bool) -> Findings:
        compile_choices(setup, problems)
        results = [
            bench(setup, p, lambda _: (), others=convolution_peers(setup.device, p)) for p in output.track(problems)
        ]
        return bench_findings(setup, results, self.chart_axes, as_rates=False)
