"""`autotune bench`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import track

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands import output
from autotune.commands.bench_compare import with_comparison
from autotune.commands.problems import problems_of, usual_sizes
from autotune.commands.reporting import PlotOption, ReportOption, check_outputs, present
from autotune.errors import InputError
from autotune.formats.units import duration
from autotune.kernels.families import family_named
from autotune.kernels.family import Family
from autotune.paths import tuned_folder
from autotune.study import bench as study
from autotune.study.bench_charts import rates_chart
from autotune.study.comparison import Run, Time, read_run
from autotune.study.findings import Findings, Section, Table

CompareOption = Annotated[
    Path | None,
    typer.Option(
        metavar="OTHER.json",
        help="Compare with what an earlier `bench --json` wrote; with no problem options, on its problems.",
    ),
]


def bench(
    family: o.FamilyArgument,
    *,
    subject: o.Subject,
    on_tree: o.OnTree,
    naive: Annotated[bool, typer.Option(help="For gemm: time the kernel of one thread per element too.")] = True,
    host: Annotated[bool, typer.Option(help="For fft: time SciPy too, and ours with its copies.")] = True,
    compare: CompareOption = None,
    plot: PlotOption = None,
    report: ReportOption = None,
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Time the kernels that dispatch picks beside the installed libraries, taking turns."""
    kind = family_named(family, own=False)
    check_outputs(plot, report)
    other = read_run(compare, kind) if compare else None
    home, root = select(device), tuned_folder(tuned)
    kind, problems = _problems(kind, home, subject, on_tree, other)
    title = f"Benchmark of {kind.name} on {home.name}"
    console = output.console(stderr=True)
    steps = track(problems, "timing", console=console, transient=True, disable=not console.is_terminal)
    if kind.name == "similarity":
        from autotune.commands.bench_similarity import bench_similarity  # which imports SciPy

        findings, times = bench_similarity(title, kind, home, steps, root)
    else:
        handicaps = sorted(name for name in os.environ if name.startswith("OPENBLAS_"))
        if home.kind == "cpu" and kind.name == "gemm" and handicaps:
            output.note(f"{' and '.join(handicaps)} may slow NumPy; unset for a fair ratio.")
        study.compile_ahead(kind, home, problems, root)
        results = [study.bench(kind, home, problem, root, naive=naive, host=host) for problem in steps]
        findings = _findings(title, kind, home, results)
        times = {r.problem: Time(r.seconds, r.spread, r.origin) for r in results}
    if other:
        findings = with_comparison(findings, home, times, other)
    present(findings, home, as_json=as_json, plot=plot, report=report)


def _problems(
    family: Family[Any], device: Device, subject: o.Subject, on_tree: o.OnTree, other: Run | None
) -> tuple[Family[Any], list[Any]]:
    if other and not o.given(subject, on_tree):
        if any(getattr(problem, "tree", "") for problem in other.times):
            raise InputError(f"{other.path} was timed on a table; give the same TABLE and --tree")
        return family, list(other.times)
    family, problems = problems_of(family, usual_sizes(family, device), subject, on_tree)
    if other and other.times.keys().isdisjoint(problems):
        raise InputError(
            f"{other.path} has no problem in common with this run: "
            f"its first is {next(iter(other.times))}, and the first here is {problems[0]}"
        )
    return family, problems


def _findings(title: str, family: Family[Any], device: Device, results: Sequence[study.Result]) -> Findings:
    means, crossings, as_rates = study.mean_speedups(results), study.crossings(results), family.name == "gemm"
    seconds = {"autotune": {r.problem: r.seconds for r in results}}
    seconds |= {name: {r.problem: r.peers[name].seconds for r in results if name in r.peers} for name in means}
    problems = [r.problem for r in results]
    heading = f"{family.name.upper()} in {', '.join(dict.fromkeys(p.dtype for p in problems))} on {device.name}"
    sentences = []
    if means:
        sentences.append(f"Peers: {'TFLOP/s' if as_rates else 'time'} (their time over ours).")
        sentences.append("Geometric mean: " + ", ".join(f"{mean:.2f}x {name}" for name, mean in means.items()) + ".")
    sentences += [
        f"{count.replace('_', ' ').capitalize()}: "
        + (f"faster than the CPU from {problem}." if problem else "slower than the CPU at the largest size.")
        for count, problem in crossings.items()
    ]
    chart, table = rates_chart(heading, problems, seconds), _table(results, list(means), as_rates=as_rates)
    data = {"results": results, "mean_speedups": means} | ({"beats_cpu_from": crossings} if crossings else {})
    return Findings(title, [Section("Timings", [chart, table, *sentences])], data)


def _table(results: Sequence[study.Result], peers: Sequence[str], *, as_rates: bool) -> Table:
    def cell(result: study.Result, peer: study.PeerResult | study.WithCopies | None) -> str:
        if not peer:
            return ""
        speed = output.tflops(result.problem.flops, peer.seconds) if as_rates else duration(peer.seconds)
        return speed + (f" ({peer.speedup:.2f}x)" if peer.speedup else "")

    copies = ["with copies (SciPy over it)"] * any(result.with_copies for result in results)
    header = ("problem", "entry", "time", "TFLOP/s", "of peak", "error", *peers, *copies)
    rows = [
        (
            *(str(r.problem), r.origin, duration(r.seconds), f"{r.tflops:.3g}", f"{r.share_of_peak:.0%}"),
            f"{r.error:.0e}",
            *(cell(r, r.peers.get(name)) for name in peers),
            *(cell(r, r.with_copies) for _ in copies),
        )
        for r in results
    ]
    return Table(header, rows, numbers=header[2:])
