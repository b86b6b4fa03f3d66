"""`autotune fft`."""

import time

from autotune.backends.device import Device
from autotune.commands import options as o
from autotune.commands.problems import counted_problems, usual_sizes
from autotune.kernels.fft.family import FFT
from autotune.paths import tuned_folder


def fft(
    search: o.Search,
    size: o.SizeOption = None,
    shapes: o.ShapesOption = None,
    dtype: o.DtypeOption = None,
    batch: o.BatchOption = None,
    points: o.PointsOption = None,
    inner: o.InnerOption = None,
    device: o.DeviceOption = None,
    cluster: o.ClusterOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Tune Fourier transforms, and store the winners. A real dtype tunes rfft and irfft."""
    started = time.monotonic()
    from autotune.commands.tuning import run_tuning  # Optuna is slow to import
    from autotune.search.tuner import Workload

    subject = o.Subject(None, size, shapes, dtype, batch=batch, points=points, inner=inner)

    def workload(home: Device) -> Workload:
        return FFT, *counted_problems(FFT, usual_sizes(FFT, home), subject)

    run_tuning(workload, device, cluster, tuned_folder(tuned), search, started, as_json)
