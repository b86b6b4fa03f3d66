"""`autotune gemm`."""

import time

from autotune.backends.device import Device
from autotune.commands import options as o
from autotune.commands.problems import counted_problems, usual_sizes
from autotune.kernels.gemm.family import GEMM
from autotune.paths import tuned_folder


def gemm(
    search: o.Search,
    size: o.SizeOption = None,
    shapes: o.ShapesOption = None,
    dtype: o.DtypeOption = None,
    precision: o.PrecisionOption = None,
    layout: o.LayoutOption = None,
    batch: o.BatchOption = None,
    device: o.DeviceOption = None,
    cluster: o.ClusterOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Tune matrix multiplication, and store the winners."""
    started = time.monotonic()
    from autotune.commands.tuning import run_tuning  # Optuna is slow to import
    from autotune.search.tuner import Workload

    subject = o.Subject(None, size, shapes, dtype, precision, layout, batch)

    def workload(home: Device) -> Workload:
        return GEMM, *counted_problems(GEMM, usual_sizes(GEMM, home), subject)

    run_tuning(workload, device, cluster, tuned_folder(tuned), search, started, as_json)
