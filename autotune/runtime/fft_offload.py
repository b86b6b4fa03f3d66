"""Predicts whether the device transforms a host array sooner than SciPy would, with the call and the copies counted.

It sets SciPy's best rates against our time with a margin, so it errs toward SciPy.
`benchmarks/scipy_backend.py` shows what the constants below do.
"""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

from autotune.backends.device import Device
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.numbers import largest_prime
from autotune.kernels.fft.problem import FftProblem
from autotune.store import dispatch
from autotune.store.table import AFTER_CHANGE

# SciPy's best FLOP/s on a core of an AMD EPYC, for one transform and for several in a vector. Cores share the vectors.
ALONE_FLOPS = {"complex64": 6e9, "float32": 5.5e9, "complex128": 7.5e9, "float64": 5e9}
VECTOR_FLOPS = {"complex64": 17e9, "float32": 12e9, "complex128": 10e9, "float64": 7.5e9}
VECTOR_LANES = 4
LARGE_PRIME, PRIME_SLOWDOWN = 100, 3.5  # its least slowdown for a length with a larger prime factor

CALL_SECONDS = 2e-4  # of our call on a host array
COPY_BYTES = {"gpu": 3e9, "cpu": 10e9}  # a second, of input and output. A CPU pays only for the result's new pages.
MODEL_MARGIN = 1.5  # factor on the cost model's time for a kernel that was not measured


def scipy_seconds(problems: Sequence[FftProblem], workers: int) -> float:
    seconds = 0.0
    for problem in problems:
        points = math.prod(problem.shape)
        for length in (n for n in problem.shape if n > 1):
            vectors = problem.batch * problem.inner * points // length // VECTOR_LANES
            rate = VECTOR_FLOPS[problem.dtype] * min(workers, vectors) if vectors else ALONE_FLOPS[problem.dtype]
            slowdown = PRIME_SLOWDOWN if largest_prime(length) > LARGE_PRIME else 1
            seconds += slowdown * problem.flops * math.log(length, points) / rate
    return seconds


def device_wins(device: Device, problems: Sequence[FftProblem], root: Path, theirs: float) -> bool:
    """Whether the device takes less than `theirs` seconds. No kernel is chosen if the copies alone take longer."""
    copied = problems[0].array_bytes[0] + problems[-1].array_bytes[1]
    left = theirs - CALL_SECONDS - copied / COPY_BYTES.get(device.kind, COPY_BYTES["cpu"])
    return left > 0 and left > sum(_kernel_seconds(device, problem.forward, root) for problem in problems)


@functools.lru_cache(maxsize=4096)
def _kernel_seconds(device: Device, problem: FftProblem, root: Path) -> float:
    FFT.require(device, problem)
    selector = dispatch.selector_for(FFT, device, FFT.rounded(problem), root)
    choice = next(dispatch.tuned_choices(selector, problem), None) or dispatch.default_choice(selector, problem)
    if choice.origin == "exact" and choice.entry:
        return choice.entry.seconds
    return MODEL_MARGIN * float(FFT.variant(device, problem, choice.config).estimate())


AFTER_CHANGE.append(_kernel_seconds.cache_clear)
