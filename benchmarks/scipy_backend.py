"""Times SciPy's code on host arrays with our backend and without: `python benchmarks/scipy_backend.py`.

Each row says who ran the transforms, and gives SciPy's own time over the backend's. The last column is what that ratio
would be if the device took every call.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np
import scipy.fft
import scipy.signal

import autotune
from autotune.runtime import fft as runtime
from autotune.search.timing import interleave
from autotune.study.measure import host_timer

Job = Callable[[], object]
SHAPES = [(1, 256), (1, 8192), (1, 48000), (1, 2**18), (1, 3 * 2**20), (200, 512), (4096, 2048), (64, 2003), (8, 96000)]


def jobs() -> Iterator[tuple[str, Job]]:
    random = np.random.default_rng(0).random
    for dtype, function in [("complex64", scipy.fft.fft), ("float64", scipy.fft.rfft)]:
        for shape in SHAPES:
            yield (
                f"{function.__name__} of {shape[0]}x{shape[1]} {dtype}",
                partial(function, random(shape).astype(dtype)),
            )
    image = random((1500, 2000), "float32")
    yield "rfft2 of 1500x2000 float32", partial(scipy.fft.rfft2, image)
    yield "the same with workers=-1", partial(scipy.fft.rfft2, image, workers=-1)
    yield "welch of 16,000 samples", partial(scipy.signal.welch, random(16_000))
    yield "fftconvolve of 10^6 with 2,001", partial(scipy.signal.fftconvolve, random(10**6), random(2001))


def with_backend(job: Job) -> None:
    with scipy.fft.set_backend(autotune.fft):
        job()


def speedup(job: Job) -> float:
    with_backend(job)
    ours, theirs = interleave([host_timer(partial(with_backend, job)), host_timer(job)], 0.5, (5, 200))
    return theirs.ratio(ours)


def main() -> None:
    warnings.simplefilter("ignore", autotune.UntunedWarning)
    for name, job in jobs():
        with mock.patch.object(runtime, "transform", wraps=runtime.transform) as transform:
            with_backend(job)
        decided = speedup(job)
        with mock.patch.dict(os.environ, AUTOTUNE_OFFLOAD="always"):
            print(
                f"{name:36} {'ours' if transform.called else 'SciPy':6} {decided:5.2f}x {speedup(job):5.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
