"""`autotune distances`."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from rich.progress import Progress

from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands import output
from autotune.errors import InputError
from autotune.formats.units import duration
from autotune.paths import tuned_folder


class _Order(NamedTuple):
    table: Path
    against: Path | None
    on_tree: o.OnTree
    path: Path
    root: Path


def distances(
    table: o.TableArgument,
    path: Annotated[Path, typer.Option("-o", "--output", help="A square TSV file, or float32 for the suffix .npy.")],
    on_tree: o.OnTree,
    against: Annotated[Path | None, typer.Option("--against", help="A table whose samples are the columns.")] = None,
    device: o.DeviceOption = None,
    cluster: o.ClusterOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Write the Meta-Storms distances between all samples of a table."""
    started = time.monotonic()
    if not on_tree.tree:
        raise InputError("distances need a --tree")
    inputs = [table, against, on_tree.tree, on_tree.ids, on_tree.copy_numbers]
    if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is one of the inputs; write to another file")
    order = _Order(table, against, on_tree, path, tuned_folder(tuned))
    facts = _on_one_device(order, device) if cluster is None else _on_a_cluster(order, device, cluster)
    seconds = time.monotonic() - started
    if as_json:
        output.print_json({"path": path, "seconds": seconds, **facts})
    else:
        print(f"Wrote {facts['rows']:,} x {facts['columns']:,} distances to {path} in {duration(seconds)}.")


def _bar() -> Progress:
    console = output.console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def _on_one_device(order: _Order, device: str | None) -> dict[str, Any]:
    from autotune.formats.matrices import matrix_writer  # these import SciPy
    from autotune.kernels.similarity.collection import Setting
    from autotune.runtime.distances import Job

    with ThreadPoolExecutor(1) as background:  # a driver takes as long to start as the files do to read
        opening = background.submit(select, device)
        job = Job.of(Setting.of(**o.given(order.on_tree)), order.table, order.against, opening.result, order.root)
    columns = job.columns or job.rows
    with matrix_writer(order.path, job.rows, columns, square=order.against is None) as write, _bar() as bar:
        task = bar.add_task("distances", total=len(job.rows))
        for stripe in job.stripes:
            write(stripe)
            bar.advance(task, len(stripe))
    kernel = {
        "device": output.identity(job.choice.plan.device),
        "origin": job.choice.origin,
        "config": job.choice.config,
    }
    return {"rows": len(job.rows), "columns": len(columns), "problem": job.problem, **kernel}


def _on_a_cluster(order: _Order, device: str | None, cluster: str) -> dict[str, Any]:
    from autotune.cluster.connection import connect

    with connect(cluster, device, output.note) as crew:
        from autotune.cluster.distances import blocks_of
        from autotune.kernels.similarity.collection import Setting

        collection, names = Setting.of(**o.given(order.on_tree)).collect(*filter(None, [order.table, order.against]))
        rows, columns = names[0], names[-1]
        with blocks_of(crew, collection, len(rows), order.path, order.root) as blocks:
            if blocks.resumed:
                output.note(f"Going on from {blocks.resumed:,} of {blocks.total:,} blocks.")
            with _bar() as bar:
                task = bar.add_task("distances", total=blocks.total)
                blocks.run(lambda: bar.update(task, completed=blocks.done))
                bar.reset(task, description="writing", total=len(rows))
                blocks.matrix.publish(rows, columns, lambda done: bar.update(task, completed=done))
    kernels = [
        {"device": output.identity(w.device), "origin": w.origin, "config": w.config, "blocks": list(w.blocks.values())}
        for w in blocks.work.values()
    ]
    counts = {"blocks": blocks.total, "resumed_blocks": blocks.resumed}
    return {"rows": len(rows), "columns": len(columns), "problem": blocks.problem, **counts, "devices": kernels}
