"""`autotune gemm`."""

import math
import time

from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands.problems import gemm_problems, usual_sizes
from autotune.kernels.gemm.family import GEMM
from autotune.paths import tuned_folder


def gemm(
    size: o.SizeOption = None,
    shapes: o.ShapesOption = None,
    dtype: o.DtypeOption = "float32",
    precision: o.PrecisionOption = "ieee",
    layout: o.LayoutOption = "row,row",
    batch: o.BatchOption = 1,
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
    from autotune.commands.tuning import default_budget, run_tuning  # Optuna is slow to import
    from autotune.search.tuner import Settings

    home = select(device)
    problems = gemm_problems(
        size, shapes, usual_sizes(home), dtype=dtype, precision=precision, layout=layout, batch=batch
    )
    if budget is None:
        budget = default_budget(home, len(problems)) if trials is None else math.inf
    chosen = Settings(budget, math.inf if trials is None else trials, sampler.lower(), seed, o.parse_pins(settings))
    run_tuning(GEMM, home, problems, tuned_folder(tuned), chosen, started, as_json)
