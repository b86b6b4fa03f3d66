"""The constant tables of a plan. Each is computed in a higher precision than it is stored in, and rounded once."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from autotune.backends.device import COMPLEX_DTYPE
from autotune.kernels.fft.numbers import primitive_root

_MAX_DIRECT_ROOTS = 2**17
_MAX_CACHED_LENGTH = 2**22
WIDER: dict[str, type[np.floating]] = {"float32": np.float64, "float64": np.longdouble}


def unit_roots(exponents: np.ndarray, order: int, dtype: str) -> np.ndarray:
    """Computes exp(−2πi · exponents / order). A large array is cheaper as products from two short tables."""
    if exponents.size > _MAX_DIRECT_ROOTS:
        step = math.isqrt(order) + 1
        high, low = np.divmod(exponents % order, step)
        coarse, fine = _roots(step * np.arange(step), order, dtype), _roots(np.arange(step), order, dtype)
        return np.asarray(coarse[high] * fine[low])
    return _roots(exponents, order, dtype)


def _roots(exponents: np.ndarray, order: int, dtype: str) -> np.ndarray:
    """Computes roots of unity directly. Multiples of π/2 are taken off in integers, so ±1 and ±i are exact."""
    quarters, rest = np.divmod(4 * (exponents % order) + order // 2, order)
    angles = (rest - order // 2) * (np.arccos(WIDER[dtype](0)) / order)
    return np.asarray((np.cos(angles) - 1j * np.sin(angles)) * np.array([1, -1j, -1, 1j])[quarters % 4])


def twiddles(order: int, multipliers: Sequence[int], columns: int, dtype: str) -> np.ndarray:
    """A table with a row for each multiplier, which holds the roots of unity with exponents `multiplier * column`."""
    return unit_roots(np.outer(multipliers, np.arange(columns)), order, dtype).astype(COMPLEX_DTYPE[dtype])


def callback_twiddles(order: int, step: int, first: int, count: int, dtype: str) -> np.ndarray:
    return unit_roots(first + step * np.arange(count), order, dtype).astype(COMPLEX_DTYPE[dtype])


def _chirp(length: int, dtype: str) -> np.ndarray:
    return unit_roots(np.arange(length) ** 2, 2 * length, dtype)


def chirp(length: int, dtype: str) -> np.ndarray:
    """Bluestein's chirp, exp(−πi n² / length), which turns a DFT into a convolution."""
    return _chirp(length, dtype).astype(COMPLEX_DTYPE[dtype])


def _chirp_spectrum(length: int, padded: int, dtype: str) -> np.ndarray:
    conjugate = _chirp(length, dtype).conj()
    wrapped = np.zeros(padded, conjugate.dtype)
    wrapped[:length], wrapped[padded - length + 1 :] = conjugate, conjugate[:0:-1]
    return np.fft.fft(wrapped, norm="forward", out=wrapped).astype(COMPLEX_DTYPE[dtype])


_cached_spectrum = functools.lru_cache(maxsize=1)(_chirp_spectrum)  # a search splits one length in many ways


def chirp_filter(length: int, passes: Sequence[int], dtype: str) -> np.ndarray:
    """The spectrum of the conjugate chirp, in the order in which passes of those lengths leave their bins."""
    padded = math.prod(passes)
    spectrum = _cached_spectrum if padded <= _MAX_CACHED_LENGTH else _chirp_spectrum
    return spectrum(length, padded, dtype).reshape(passes[::-1]).T


def _powers(prime: int, step: int) -> np.ndarray:
    base = pow(primitive_root(prime), step, prime)
    return np.array([pow(base, exponent, prime) for exponent in range(prime - 1)])


def rader_filter(prime: int, dtype: str) -> np.ndarray:
    """The spectrum of Rader's filter. Permuted by a primitive root, a DFT of prime length is a cyclic convolution."""
    return np.fft.fft(unit_roots(_powers(prime, -1), prime, dtype), norm="forward").astype(COMPLEX_DTYPE[dtype])


def rader_offsets(prime: int, cofactor: int, run: int, padding: int, ffts: int, stride: int, out: bool) -> np.ndarray:
    """Each input or output point's offset in a tile. An FFT is `cofactor` convolutions, each followed by point zero."""
    order = np.arange(prime - 1)
    offsets = np.full(prime, dc_offset := (prime - 1) // run * (run + padding))
    offsets[_powers(prime, -1 if out else 1)] = order + order // run * padding
    one_fft = np.add.outer(offsets, (dc_offset + 1) * np.arange(cofactor))
    return np.asarray(np.add.outer(stride * np.arange(ffts), one_fft.T if out else one_fft), np.uint16)
