"""`autotune distances`."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands import output
from autotune.errors import InputError
from autotune.formats.units import duration
from autotune.paths import tuned_folder


def distances(
    table: o.TableArgument,
    path: Annotated[Path, typer.Option("-o", "--output", help="A square TSV file, or float32 for the suffix .npy.")],
    on_tree: o.OnTree,
    against: Annotated[Path | None, typer.Option("--against", help="A table whose samples are the columns.")] = None,
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Write the Meta-Storms distances between all samples of a table."""
    started = time.monotonic()
    from autotune.formats.matrices import matrix_writer  # these import SciPy
    from autotune.kernels.similarity.collection import Setting
    from autotune.runtime.distances import Job

    if not on_tree.tree:
        raise InputError("distances need a --tree")
    inputs = [table, against, on_tree.tree, on_tree.ids, on_tree.copy_numbers]
    if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is one of the inputs; write to another file")
    with ThreadPoolExecutor(1) as background:  # a driver takes as long to start as the files do to read
        opening = background.submit(select, device)
        job = Job.of(Setting.of(**o.given(on_tree)), table, against, opening.result, tuned_folder(tuned))
    columns, console = job.columns or job.rows, output.console(stderr=True)
    with (
        matrix_writer(path, job.rows, columns, square=against is None) as write,
        Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        task = bar.add_task("distances", total=len(job.rows))
        for stripe in job.stripes:
            write(stripe)
            bar.advance(task, len(stripe))
    seconds = time.monotonic() - started
    if as_json:
        kernel = {"problem": job.problem, "origin": job.choice.origin, "config": job.choice.config}
        sides = {"path": path, "rows": len(job.rows), "columns": len(columns), "seconds": seconds}
        output.print_json({"device": output.identity(job.choice.plan.device), **sides, **kernel})
    else:
        print(f"Wrote {len(job.rows):,} x {len(columns):,} distances to {path} in {duration(seconds)}.")
