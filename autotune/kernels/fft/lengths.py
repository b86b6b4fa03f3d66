"""Chooses a length to pad a signal to, by the cost model."""

import functools

from autotune.backends.device import Device
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.numbers import smooth_numbers
from autotune.kernels.fft.problem import FftProblem

_PRIMES = (2, 3, 5, 7)
_SHORTEST = 2  # candidates for each largest prime
_POINTS = 2**22  # in a batch, which then fills any device
_LEAST_GAIN = 1.03  # A longer length also costs the caller's other work, so it must be faster by this much.


@functools.lru_cache(maxsize=1024)
def fast_length(device: Device, least: int, dtype: str) -> int:
    """The length of at least `least`, with no prime factor above 7, that the cost model prefers.

    A real transform of an even length runs as a complex one of half that length, so it gets even candidates only.
    """
    step = 2 if FftProblem((least,), dtype=dtype).real and least > 1 else 1
    found = (smooth_numbers(-(-least // step), _PRIMES[: count + 1])[:_SHORTEST] for count in range(len(_PRIMES)))
    best, *longer = sorted({step * n for lengths in found for n in lengths})
    batch = 1 << max(0, (_POINTS // least).bit_length() - 1)
    for length in longer:
        if _LEAST_GAIN * _seconds(device, length, batch, dtype) < _seconds(device, best, batch, dtype):
            best = length
    return best


@functools.lru_cache(maxsize=4096)
def _seconds(device: Device, length: int, batch: int, dtype: str) -> float:
    problem = FftProblem((length,), batch, dtype)
    return float(FFT.variant(device, problem, next(FFT.defaults(device, problem))).estimate())
