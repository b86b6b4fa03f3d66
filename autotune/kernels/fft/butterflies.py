"""The decomposition of a butterfly of any small radix. `butterfly.j2` generates its code."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from autotune.kernels.fft.numbers import prime_factors
from autotune.kernels.fft.tables import unit_roots

MAX_RADIX = 64


@dataclass(frozen=True)
class Butterfly:
    """A prime radix is a direct DFT. Any other is `second` DFTs of `first` points, then `first` DFTs of `second`."""

    radix: int
    first: int
    second: int

    @property
    def coprime(self) -> bool:
        """Coprime factors need only a permutation and no twiddles (the Good-Thomas prime-factor algorithm)."""
        return math.gcd(self.first, self.second) == 1

    @property
    def input_strides(self) -> tuple[int, int]:
        return self.second, self.first if self.coprime else 1

    @property
    def output_strides(self) -> tuple[int, int]:
        a, b = self.first, self.second
        return (b * pow(b, -1, a), a * pow(a, -1, b)) if self.coprime else (1, a)

    def roots(self, real_dtype: str) -> list[tuple[str, str]]:
        """The roots of unity of order `radix`, as C literals of their real and imaginary parts."""
        roots = unit_roots(np.arange(self.radix), self.radix, "float64")
        return [(_literal(root.real, real_dtype), _literal(root.imag, real_dtype)) for root in roots]


def _literal(value: float, real_dtype: str) -> str:
    """Prints a C literal. float32 gets the suffix `f`, since a device without float64 rejects a double literal."""
    return str(np.dtype(real_dtype).type(value) + 0) + ("f" if real_dtype == "float32" else "")


@functools.cache
def butterfly(radix: int) -> Butterfly:
    prime, *others = factors = prime_factors(radix)
    power = prime ** factors.count(prime)
    first = power if power < radix or not others else prime ** (len(factors) // 2)
    return Butterfly(radix, first, radix // first)


def required_butterflies(radices: Iterable[int]) -> list[Butterfly]:
    """The butterflies of `radices` and all that they call, in an order in which C can define them."""
    own = {butterfly(radix) for radix in radices if radix > 1}
    called = [required_butterflies((b.first, b.second)) for b in own if b.second > 1]
    return sorted(own.union(*called), key=lambda b: b.radix)


@functools.cache
def instructions(radix: int) -> int:
    """The number of additions and multiplications in a butterfly. An FMA counts as one."""
    if radix <= 2:
        return 4 * (radix - 1)
    b = butterfly(radix)
    if b.second == 1:
        return (radix - 1) * (radix + 4)
    exponents = [0] if b.coprime else [i * j for i in range(b.first) for j in range(b.second)]
    twiddles = sum(0 if 4 * e % radix == 0 else 2 if 8 * e % radix == 0 else 4 for e in exponents)
    return b.second * instructions(b.first) + b.first * instructions(b.second) + twiddles
