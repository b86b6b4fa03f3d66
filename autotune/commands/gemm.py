"""`autotune gemm`."""

import time

from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands.problems import problems_of, usual_sizes
from autotune.kernels.gemm.family import GEMM
from autotune.paths import tuned_folder


def gemm(
    size: o.SizeOption = None,
    shapes: o.ShapesOption = None,
    dtype: o.DtypeOption = None,
    precision: o.PrecisionOption = None,
    layout: o.LayoutOption = None,
    batch: o.BatchOption = None,
    budget: o.BudgetOption = None,
    trials: o.TrialsOption = None,
    sampler: o.SamplerOption = "default",
    seed: o.SeedOption = 0,
    settings: o.SetOption = None,
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Tune matrix multiplication, and store the winners."""
    started = time.monotonic()
    from autotune.commands.tuning import run_tuning  # Optuna is slow to import

    home, options = select(device), {"dtype": dtype, "precision": precision, "layout": layout, "batch": batch}
    problems = problems_of(GEMM, size, usual_sizes(GEMM, home), shapes=shapes, **options)
    search = o.Search(budget, trials, sampler, seed, settings)
    run_tuning(GEMM, home, problems, tuned_folder(tuned), search, started, as_json)
