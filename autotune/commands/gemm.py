"""`autotune gemm`, and GEMM's part in the other commands."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from autotune.backends.device import Device
from autotune.commands import output
from autotune.commands.family import FamilyCommands, HeldOutRange, Workload
from autotune.commands.options import ProblemOptions, RunOptions, SearchOptions
from autotune.commands.shape_lists import ShapeList
from autotune.commands.tuning import run_tuning
from autotune.errors import InputError
from autotune.export.blas import blas_contents, with_usual_types
from autotune.export.families import Contents, gemm_contents
from autotune.export.fusion import Fusion
from autotune.formats.shapes import Row
from autotune.kernels.expr import round_up
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.quantization import E5M2, EIGHT_BIT
from autotune.search.thinning import thinned
from autotune.store.table import Table
from autotune.study.bench import bench, compile_choices
from autotune.study.bench_report import ChartAxes, bench_findings
from autotune.study.findings import Findings
from autotune.study.gemm_peers import all_gemm_peers, peers_for_narrow
from autotune.study.measure import Setup

_Options = Annotated[
    ProblemOptions,
    *("size", "shapes", "dtype", "precision", "layout", "batch", "weights", "activation", "aligned"),
    *("quantized", "group", "zero_point", "activations"),
]
_TRANSPOSES = ("transb", "transa")
_PROBLEM_COLUMNS = ("dtype", "precision", "layout", "batch", "aligned", "weights", "activation")
_SCHEME_COLUMNS = ("quantized", "group", "zeropoint", "activations")  # A header loses its punctuation.
_OPTIONAL_COLUMNS = (*_PROBLEM_COLUMNS, *_TRANSPOSES, *_SCHEME_COLUMNS)
_FLAGS = dict.fromkeys(("false", "no", "n", "0"), False) | dict.fromkeys(("true", "yes", "y", "1"), True)
_LAYOUTS = dict.fromkeys(("n", "false", "no", "0"), "row") | dict.fromkeys(("t", "c", "true", "yes", "1"), "col")


def _row_problem(row: Row, options: dict[str, Any]) -> GemmProblem:
    """With BLAS's columns transA and transB, a row is column-major as in BLAS, so A and B are swapped."""
    m, n, k = map(row.integer, "mnk")
    if row.cells.keys() & _TRANSPOSES:
        layouts = [_LAYOUTS.get(row.cells.get(name) or "n", "") for name in _TRANSPOSES]
        if not all(layouts) or row.cells.get("layout"):
            raise InputError("transA and transB must be N or T, and cannot stand with a layout")
        m, n, options["layout"] = n, m, layouts
    options |= _cells(row, flag="weights", texts=("activation", "quantized"))
    if options.get("quantized") or options.get("dtype") in EIGHT_BIT:  # Else these names may mean something else.
        options |= _cells(row, flag="zero_point", texts=("activations",))
        if group := row.cells.get("group"):
            options["group"] = 0 if group in ("0", "none") else row.integer("group")
    if aligned := row.cells.get("aligned"):
        options["aligned"] = aligned
    return GEMM.problem((m, n, k), **options)


def _cells(row: Row, flag: str, texts: Sequence[str]) -> dict[str, Any]:
    """The options in those columns, where the row has them."""
    options: dict[str, Any] = {x: None if row.cells[x] == "none" else row.cells[x] for x in texts if row.cells.get(x)}
    if (cell := row.cells.get(flag.replace("_", ""))) and cell not in _FLAGS:
        raise InputError(f"{flag} must be yes or no; got {cell!r}")
    return options | ({flag: _FLAGS[cell]} if cell else {})


def _explainable(problem: GemmProblem) -> GemmProblem:
    if problem.is_narrow:
        raise InputError("`explain` takes neither quantized weights nor eight-bit products, which `bench` times")
    if problem.is_complex:
        raise InputError("`explain` does not take complex products, which `bench` times")
    return problem


class GemmCommands(FamilyCommands):
    gpu_sizes, cpu_sizes = "128:2048:128,3072,4096,8192", "256,512,1024"
    test_problems = tuple(GEMM.problem((131, 77, 259), dtype) for dtype in ("float32", "float16", "float64"))
    chart_axes = ChartAxes(lambda p: {"M": p.m, "N": p.n, "K": p.k, "batch": p.batch})
    shape_list = ShapeList(("m", "n", "k"), _OPTIONAL_COLUMNS, _row_problem)
    held_out = HeldOutRange(dimensions=3, min_side=16, max_gpu_side=8192, max_cpu_side=1024)
    explains_sweeps = explains_targets = exports_epilogues = exports_blas = True

    @classmethod
    def tune(cls, search: SearchOptions, options: _Options, run: RunOptions) -> None:
        """Tune matrix multiplication, and store the winners."""
        run_tuning(partial(cls(GEMM).thinned_workload, options), search, run)

    def thinned_workload(self, options: ProblemOptions, device: Device) -> Workload:
        """Gives the workload with a few of a recording's token counts, which are M, or K in a weight's gradient."""
        family, problems, counts = self.workload(options, device)
        seconds = partial(GEMM.roofline, device)
        kept = thinned(counts, "m", seconds)
        others = {problem: kept.pop(problem) for problem in list(kept) if not problem.weights}
        kept.update(thinned(others, "k", seconds))
        typed = self.workload(options._replace(shapes=None))[1] if options.size else []
        left_out = counts.keys() - kept.keys() - set(typed)
        chosen = [problem for problem in problems if problem not in left_out]
        if left_out:
            output.note(
                f"{len(chosen):,} of the {len(problems):,} sizes are tuned: a few row counts for each weight, "
                "spread over those that were met. Dispatch serves the rest."
            )
        return family, chosen, kept

    def held_out_problem(self, size: Sequence[int], options: dict[str, Any]) -> GemmProblem:
        """The problem for a random size, with N rounded up to an even width if the activation is gated."""
        m, n, k = size
        return GEMM.problem((m, round_up(n, GEMM.problem(2, **options).b_parts), k), **options)

    def bench(self, setup: Setup, problems: Sequence[GemmProblem], *, naive: bool, host: bool) -> Findings:
        if setup.device.kind == "cpu" and (names := [name for name in os.environ if name.startswith("OPENBLAS_")]):
            output.note(f"{' and '.join(sorted(names))} may slow NumPy; unset for a fair ratio.")
        compile_choices(setup, problems)
        peers = partial(all_gemm_peers, naive=naive)
        results = [bench(setup, p, peers, others=peers_for_narrow(setup.device, p)) for p in output.track(problems)]
        return bench_findings(setup, results, self.chart_axes, as_rates=True)

    def explain(self, setup: Setup, problem: GemmProblem, deadline: float, **options: Any) -> Findings:
        from autotune.study.explain.gemm import explain_gemm  # which imports Optuna and SciPy

        return explain_gemm(setup, _explainable(problem), deadline, **options)

    def explain_target(self, names: Sequence[str], root: Path, problem: GemmProblem, **options: Any) -> Findings:
        from autotune.study.explain.gemm import predict_gemm

        return predict_gemm(names, root, _explainable(problem), **options)

    def export(
        self, setup: Setup, options: ProblemOptions, fusions: Sequence[Fusion] = (), blas: bool = False
    ) -> Contents:
        """Gives the contents of a GEMM export, with a BLAS around it if `blas` is set.

        `--activation` adds a function, and every function serves any weights and alignment. So `--activation`,
        `--weights` and `--aligned` do not narrow the exported problems.
        """
        named = Fusion.tuned_with(GEMM.problem(2, activation=options.activation))
        options = options._replace(weights=None, activation=None, aligned=None)
        if E5M2 in (options.dtype or "").lower():
            raise InputError(f"an export's float8 is e4m3; {E5M2} is multiplied only from Python")
        precision = (options.precision or "ieee").lower()
        if blas and not options.dtype:  # It has all of the BLAS's types, whatever else was tuned.
            named_problems = self.problems_to_export(setup, options, filters=set()) if options.given() else []
            problems = with_usual_types(setup.device, named_problems, precision)
        else:
            problems = self.problems_to_export(setup, options, filters=set())
        if options.given() and any(problem.quantized for problem in problems):
            raise InputError("an export has no weight-only products; quantized weights are multiplied only from Python")
        if count := sum(bool(entry.problem.quantized) for entry in Table(setup.root, setup.device.key, GEMM).read()):
            output.note(f"An export has no weight-only products, so the entries for them ({count}) are passed over.")
        problems = [problem for problem in problems if not problem.quantized] or [GEMM.problem(1)]
        if not blas:
            return gemm_contents(setup.device, setup.root, problems, [named, *fusions])
        return blas_contents(setup.device, setup.root, problems, [named, *fusions], precision)
