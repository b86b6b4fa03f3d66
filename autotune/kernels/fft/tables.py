"""The constant tables of a plan. Each is worked out in a higher precision than it is stored in, and rounded once."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from autotune.kernels.fft.numbers import generator
from autotune.kernels.fft.problem import COMPLEX

_MANY = 2**17
_KEPT_SPAN = 2**22
WIDER: dict[str, type[np.floating]] = {"float32": np.float64, "float64": np.longdouble}


def unit_roots(exponents: np.ndarray, order: int, part: str) -> np.ndarray:
    """exp(−2πi · exponents / order). Many are cheaper as products from two short tables."""
    if exponents.size > _MANY:
        step = math.isqrt(order) + 1
        high, low = np.divmod(exponents % order, step)
        return np.asarray(_roots(step * np.arange(step), order, part)[high] * _roots(np.arange(step), order, part)[low])
    return _roots(exponents, order, part)


def _roots(exponents: np.ndarray, order: int, part: str) -> np.ndarray:
    """Whole quarter turns are taken out in integers, so they are exact."""
    quarters, rest = np.divmod(4 * (exponents % order) + order // 2, order)
    angles = (rest - order // 2) * (np.arccos(WIDER[part](0)) / order)
    return np.asarray((np.cos(angles) - 1j * np.sin(angles)) * np.array([1, -1j, -1, 1j])[quarters % 4])


def twiddles(order: int, multipliers: Sequence[int], columns: int, part: str) -> np.ndarray:
    """A row for each multiplier: the roots with exponents `multiplier * column`."""
    return unit_roots(np.outer(multipliers, np.arange(columns)), order, part).astype(COMPLEX[part])


def _chirp(length: int, part: str) -> np.ndarray:
    return unit_roots(np.arange(length) ** 2, 2 * length, part)


def chirp(length: int, part: str) -> np.ndarray:
    """exp(−πi n² / length), which turns a transform into a convolution (Bluestein)."""
    return _chirp(length, part).astype(COMPLEX[part])


def _chirp_spectrum(length: int, span: int, part: str) -> np.ndarray:
    wave = _chirp(length, part).conj()
    wrapped = np.zeros(span, wave.dtype)
    wrapped[:length], wrapped[span - length + 1 :] = wave, wave[:0:-1]
    return np.fft.fft(wrapped, norm="forward", out=wrapped).astype(COMPLEX[part])


_kept_spectrum = functools.lru_cache(maxsize=1)(_chirp_spectrum)  # a search tries many ways to split one span


def chirp_filter(length: int, passes: Sequence[int], part: str) -> np.ndarray:
    """The spectrum of the conjugate chirp, in the order in which passes of those lengths leave their bins."""
    span = math.prod(passes)
    return (_kept_spectrum if span <= _KEPT_SPAN else _chirp_spectrum)(length, span, part).reshape(passes[::-1]).T


def _powers(prime: int, step: int) -> np.ndarray:
    base = pow(generator(prime), step, prime)
    return np.array([pow(base, exponent, prime) for exponent in range(prime - 1)])


def rader_filter(prime: int, part: str) -> np.ndarray:
    """In the order of a generator's powers, a transform of prime length is a convolution with this (Rader)."""
    return np.fft.fft(unit_roots(_powers(prime, -1), prime, part), norm="forward").astype(COMPLEX[part])


def rader_places(prime: int, tail: int, run: int, padding: int, lines: int, pitch: int, *, results: bool) -> np.ndarray:
    """Where each point of a tile lies. A line is `tail` convolutions, each followed by its point zero."""
    order = np.arange(prime - 1)
    places = np.full(prime, zero := (prime - 1) // run * (run + padding))
    places[_powers(prime, -1 if results else 1)] = order + order // run * padding
    line = np.add.outer(places, (zero + 1) * np.arange(tail))
    return np.asarray(np.add.outer(pitch * np.arange(lines), line.T if results else line), np.uint16)


rader_inputs = functools.partial(rader_places, results=False)
rader_results = functools.partial(rader_places, results=True)
