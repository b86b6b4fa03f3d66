"""`autotune bench`."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer
from rich.progress import track

from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands import output
from autotune.commands.problems import problems_of, usual_sizes
from autotune.kernels.families import family_named
from autotune.paths import tuned_folder
from autotune.study import bench as study


def bench(
    family: o.FamilyArgument,
    *,
    subject: o.Subject,
    on_tree: o.OnTree,
    naive: Annotated[bool, typer.Option(help="For gemm: time the kernel of one thread per element too.")] = True,
    host: Annotated[bool, typer.Option(help="For fft: time SciPy too, and ours with its copies.")] = True,
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Time the kernels that dispatch picks beside the installed libraries, taking turns."""
    kind, home, root = family_named(family), select(device), tuned_folder(tuned)
    kind, problems = problems_of(kind, usual_sizes(kind, home), subject, on_tree)
    if kind.name == "similarity":
        from autotune.commands.bench_similarity import bench_similarity  # which imports SciPy

        bench_similarity(kind, home, problems, root, as_json)
        return
    handicaps = sorted(name for name in os.environ if name.startswith("OPENBLAS_"))
    if home.kind == "cpu" and kind.name == "gemm" and handicaps:
        output.note(f"{' and '.join(handicaps)} may slow NumPy; unset for a fair ratio.")
    study.compile_ahead(kind, home, problems, root)
    console = output.console(stderr=True)
    steps = track(problems, "timing", console=console, transient=True, disable=not console.is_terminal)
    results = [study.bench(kind, home, problem, root, naive=naive, host=host) for problem in steps]
    means = study.mean_speedups(results)
    crossings = study.crossings(results)
    if as_json:
        document = {"device": output.identity(home), "results": results, "mean_speedups": means}
        output.print_json(document | ({"beats_cpu_from": crossings} if crossings else {}))
        return
    as_rates = kind.name == "gemm"
    print(f"{home.id} ({home.name}), {home.driver}. Peers: {'TFLOP/s' if as_rates else 'time'} (their time over ours).")
    _print_results(results, list(means), as_rates=as_rates)
    if means:
        print("Geometric mean: " + ", ".join(f"{mean:.2f}x {name}" for name, mean in means.items()))
    for count, problem in crossings.items():
        print(
            f"{count.replace('_', ' ').capitalize()}: "
            + (f"faster than the CPU from {problem}." if problem else "slower than the CPU at the largest size.")
        )


def _print_results(results: Sequence[study.Result], peers: Sequence[str], *, as_rates: bool) -> None:
    def cell(result: study.Result, peer: study.PeerResult | study.WithCopies | None) -> str:
        if not peer:
            return ""
        speed = output.tflops(result.problem.flops, peer.seconds) if as_rates else output.duration(peer.seconds)
        return speed + (f" ({peer.speedup:.2f}x)" if peer.speedup else "")

    copies = ["with copies (SciPy over it)"] * any(result.with_copies for result in results)
    header = ("problem", "entry", "time", "TFLOP/s", "of peak", "error", *peers, *copies)
    rows = [
        (
            *(r.problem, r.origin, output.duration(r.seconds), f"{r.tflops:.3g}", f"{r.share_of_peak:.0%}"),
            *(
                f"{r.error:.0e}",
                *(cell(r, r.peers.get(name)) for name in peers),
                *(cell(r, r.with_copies) for _ in copies),
            ),
        )
        for r in results
    ]
    output.print_table(header, rows, numbers=header[2:])
