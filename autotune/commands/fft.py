"""`autotune fft`, and the FFT's part in the other commands."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.commands import output
from autotune.commands.family import FamilyCommands, HeldOutRange, Workload
from autotune.commands.options import ProblemOptions, RunOptions, SearchOptions
from autotune.commands.shape_lists import ShapeList
from autotune.commands.tuning import run_tuning
from autotune.errors import InputError
from autotune.export.families import Contents, fft_contents
from autotune.formats.shapes import Row
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.problem import FftProblem
from autotune.study.bench import bench, compile_choices
from autotune.study.bench_report import ChartAxes, bench_findings
from autotune.study.explain.fft import explain_fft
from autotune.study.explain.tuning import with_tuning_report
from autotune.study.fft_peers import fft_peers, host_calls
from autotune.study.findings import Findings
from autotune.study.measure import Setup
from autotune.study.signal_peers import transform_peers

_Options = Annotated[ProblemOptions, "size", "shapes", "dtype", "batch", "points", "inner", "transform", "hop", "power"]


def _row_problem(row: Row, options: dict[str, Any]) -> FftProblem:
    options |= {"transform": row.cells["transform"]} if row.cells.get("transform") else {}
    options |= {
        name: row.integer(name) for name in ("hop", "power") if options.get("transform") and row.cells.get(name)
    }
    return FFT.problem(row.shape("size"), **options)


class FftCommands(FamilyCommands):
    gpu_sizes, cpu_sizes = "64:16777216:x2", "256,1024,4096"
    test_problems = FFT.problem(1000, batch=3), FFT.problem(1009, "float32")
    chart_axes = ChartAxes(lambda problem: {"points in a transform": math.prod(problem.shape)})
    shape_list = ShapeList(("size",), ("dtype", "batch", "inner", "transform", "hop", "power"), _row_problem)
    held_out = HeldOutRange(dimensions=1, min_side=16, max_gpu_side=2**20, max_cpu_side=2**14)

    @classmethod
    def tune(cls, search: SearchOptions, options: _Options, run: RunOptions) -> None:
        """Tune Fourier transforms, DCTs, DSTs or STFTs, and store the winners. A real dtype tunes rfft and irfft."""
        run_tuning(partial(cls(FFT).workload, options), search, run)

    def workload(self, options: ProblemOptions, device: Device | None = None) -> Workload:
        family, problems, counts = super().workload(options._replace(points=None), device)
        if options.points is not None:
            if options.points < 1 or options.batch is not None or counts:
                raise InputError("--points must be at least 1, and takes the place of --batch and of recorded batches")
            problems = [replace(p, batch=max(1, options.points // (math.prod(p.shape) * p.inner))) for p in problems]
        return family, list(dict.fromkeys(problems)), counts

    def any_size(self, options: dict[str, Any]) -> Any:
        return 2

    def bench(self, setup: Setup, problems: Sequence[FftProblem], *, naive: bool, host: bool) -> Findings:
        compile_choices(setup, problems)
        results = [
            bench(setup, problem, lambda _: (), others=transform_peers(setup.device, problem))
            if problem.transform
            else bench(setup, problem, fft_peers, host_calls if host else None)
            for problem in output.track(problems)
        ]
        return bench_findings(setup, results, self.chart_axes, as_rates=False)

    def explain(self, setup: Setup, problem: FftProblem, deadline: float) -> Findings:
        if problem.transform:
            raise InputError(f"`explain` has no experiments for the transform {problem.transform}")
        return with_tuning_report(explain_fft, setup, problem, deadline)

    def export(self, setup: Setup, options: ProblemOptions) -> Contents:
        """Without sizes it takes the tuned DFTs, and passes over the other transforms."""
        problems = self.problems_to_export(setup, options, filters={"dtype"})
        others = ", ".join(dict.fromkeys(problem.transform for problem in problems if problem.transform))
        if others and (options.given().keys() - {"dtype"} or all(problem.transform for problem in problems)):
            raise InputError(f"an export has only the DFT, and cannot take {others}")
        if others:
            output.note(f"An export has only the DFT, so it leaves out the entries for {others}.")
        return fft_contents(setup.device, setup.root, [problem for problem in problems if not problem.transform])
