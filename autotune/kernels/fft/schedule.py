"""A schedule says how each axis is factored: into passes over global memory, and each pass into stages of one radix.

    16x16x16                 one pass of three stages
    32x8+16x16               two passes
    rader194:16x6            194 = 97 × 2, with the 97 as a cyclic convolution of 16 × 6 points
    bluestein83:16x12        83 as a convolution of 16 × 12 points, within the pass
    padded:32x8+32x16        the whole axis as Bluestein's convolution, over several passes
    32x32/16x16              two axes

Stored configs hold this text, so its meaning must never change.
"""

import functools
import math
import re
from typing import NamedTuple

from autotune.kernels.fft.butterflies import MAX_RADIX
from autotune.kernels.fft.numbers import largest_prime

MAX_PASSES = 8  # per axis
MAX_SHARED_POINTS = 2**15  # per sub-FFT, so that offsets fit in 16 bits
_PADDED = "padded:"
_SUB_FFT = re.compile(r"(?:(rader|bluestein)([1-9][0-9]{0,4}):)?([1-9][0-9]?(?:x[1-9][0-9]?){0,11})")


class SubFft(NamedTuple):
    """The FFT of `length` points that a pass computes many times over, each within one block."""

    length: int
    radices: tuple[int, ...]
    method: str = ""  # or "rader" or "bluestein"; the radices then factor the convolution's length

    def __str__(self) -> str:
        return (f"{self.method}{self.length}:" if self.method else "") + "x".join(map(str, self.radices))

    @property
    def radix_product(self) -> int:
        return math.prod(self.radices)

    @property
    def cofactor(self) -> int:
        """The length over Rader's prime. It is the number of convolutions, and the radix of the stage after them."""
        return self.length // (self.radix_product + 1) if self.method == "rader" else 1

    @property
    def shared_points(self) -> int:
        return max(self.length, self.radix_product)

    @property
    def max_radix(self) -> int:
        return max(*self.radices, self.cofactor)

    @property
    def is_valid(self) -> bool:
        too_large = self.max_radix > MAX_RADIX or self.shared_points > MAX_SHARED_POINTS
        if too_large or (1 in self.radices and self != SubFft(1, (1,))):
            return False
        if self.method == "rader":
            return largest_prime(prime := self.radix_product + 1) == prime and self.length % prime == 0
        return not self.method or self.radix_product in bluestein_lengths(self.length)


class Axis(NamedTuple):
    factors: tuple[SubFft, ...]  # one per pass
    padded: bool = False

    def __str__(self) -> str:
        return (_PADDED if self.padded else "") + "+".join(map(str, self.factors))

    @property
    def length(self) -> int:
        return math.prod(fft.length for fft in self.factors)

    def is_valid_for(self, length: int) -> bool:
        if len(self.factors) > MAX_PASSES or not all(fft.is_valid for fft in self.factors):
            return False
        if self.padded:
            nested = any(fft.method for fft in self.factors)
            return len(self.factors) > 1 and not nested and self.length in bluestein_lengths(length)
        return self.length == length


def bluestein_lengths(length: int) -> range:
    """The lengths that Bluestein's convolution may have. The chirp is even, so its two ends can share a point."""
    return range(max(2, 2 * length - 2), 4 * length + 1)


@functools.lru_cache(maxsize=4096)
def parse(text: str, lengths: tuple[int, ...] | None = None) -> tuple[Axis, ...] | None:
    """Returns None unless the text is a valid schedule for axes of those lengths, or else of its own."""
    axes = []
    for axis in text.split("/"):
        factors = []
        for factor in axis.removeprefix(_PADDED).split("+"):
            if not (match := _SUB_FFT.fullmatch(factor)):
                return None
            radices = tuple(map(int, match[3].split("x")))
            factors.append(SubFft(int(match[2] or math.prod(radices)), radices, match[1] or ""))
        axes.append(Axis(tuple(factors), axis.startswith(_PADDED)))
    lengths = lengths or tuple(axis.length for axis in axes)
    return tuple(axes) if len(axes) == len(lengths) and all(map(Axis.is_valid_for, axes, lengths)) else None
