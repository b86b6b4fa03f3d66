"""`autotune kernel`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from autotune.commands import options as o
from autotune.commands.problems import one_size, problems_of
from autotune.kernels.own.family import own_kernel
from autotune.paths import tuned_folder


def kernel(
    file: Annotated[Path, typer.Argument(metavar="FILE.py", help="Its template, parameters, arrays and reference.")],
    search: o.Search,
    size: Annotated[
        list[str] | None, typer.Option(help="Sizes and ranges, as in 1000,512x512; else the file's.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="float32, float64 or float16; else the file's.")] = None,
    device: o.DeviceOption = None,
    cluster: o.ClusterOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Tune a kernel of your own, and store the winners."""
    started, family = time.monotonic(), own_kernel(file)
    _, problems = problems_of(family, one_size(family), o.Subject(size=size, dtype=dtype))
    from autotune.commands.tuning import run_tuning  # Optuna is slow to import

    run_tuning(lambda home: (family, problems, None), device, cluster, tuned_folder(tuned), search, started, as_json)
