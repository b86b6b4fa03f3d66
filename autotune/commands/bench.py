"""`autotune bench`."""

import os
from typing import Annotated

import typer
from rich.progress import track

from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands import output
from autotune.commands.problems import gemm_problems, usual_sizes
from autotune.kernels.families import family_named
from autotune.paths import tuned_folder
from autotune.study import bench as study


def bench(
    family: o.FamilyArgument,
    size: o.SizeOption = None,
    shapes: o.ShapesOption = None,
    dtype: o.DtypeOption = "float32",
    precision: o.PrecisionOption = "ieee",
    layout: o.LayoutOption = "row,row",
    batch: o.BatchOption = 1,
    naive: Annotated[bool, typer.Option(help="Time the kernel of one thread per element too.")] = True,
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Time the kernels that dispatch picks beside the installed libraries, taking turns."""
    kind, home, root = family_named(family), select(device), tuned_folder(tuned)
    problems = gemm_problems(
        size, shapes, usual_sizes(home), dtype=dtype, precision=precision, layout=layout, batch=batch
    )
    if home.kind == "cpu" and (handicaps := sorted(name for name in os.environ if name.startswith("OPENBLAS_"))):
        output.note(f"{' and '.join(handicaps)} may slow NumPy; unset for a fair ratio.")
    study.compile_ahead(kind, home, problems, root)
    console = output.console(stderr=True)
    steps = track(problems, "timing", console=console, transient=True, disable=not console.is_terminal)
    results = [study.bench(kind, home, problem, root, naive=naive) for problem in steps]
    means = study.mean_speedups(results)
    if as_json:
        output.print_json({"device": output.identity(home), "results": results, "mean_speedups": means})
        return

    def beside(result: study.Result, name: str) -> str:
        peer = result.peers.get(name)
        return f"{output.tflops(result.problem.flops, peer.seconds)} ({peer.speedup:.2f}x)" if peer else ""

    header = ("problem", "entry", "time", "TFLOP/s", "of peak", "error", *means)
    rows = [
        (
            *(r.problem, r.origin, output.duration(r.seconds), f"{r.tflops:.3g}", f"{r.share_of_peak:.0%}"),
            *(f"{r.error:.0e}", *(beside(r, name) for name in means)),
        )
        for r in results
    ]
    print(f"{home.id} ({home.name}), {home.driver}. Peers: TFLOP/s (their time over ours).")
    output.print_table(header, rows, numbers=header[2:])
    if means:
        print("Geometric mean: " + ", ".join(f"{mean:.2f}x {name}" for name, mean in means.items()))
