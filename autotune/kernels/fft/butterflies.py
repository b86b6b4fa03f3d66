"""How the butterfly of any small radix is put together, for `butterfly.j2` to write out."""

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
    """A prime's is worked out directly. Any other is `second` transforms of `first` points, then the other way."""

    radix: int
    first: int
    second: int

    @property
    def coprime(self) -> bool:
        """If so, reordering the points does the twiddles' work (Good and Thomas)."""
        return math.gcd(self.first, self.second) == 1

    @property
    def input_steps(self) -> tuple[int, int]:
        return self.second, self.first if self.coprime else 1

    @property
    def output_steps(self) -> tuple[int, int]:
        a, b = self.first, self.second
        return (b * pow(b, -1, a), a * pow(a, -1, b)) if self.coprime else (1, a)

    def roots(self, part: str) -> list[tuple[str, str]]:
        """As the literals of their real and imaginary parts."""
        roots = unit_roots(np.arange(self.radix), self.radix, "float64")
        return [(literal(root.real, part), literal(root.imag, part)) for root in roots]


def literal(value: float, part: str) -> str:
    """A device without float64 refuses even a constant of it."""
    return f"{np.dtype(part).type(value) + 0!s}{'f' * (part == 'float32')}"


@functools.cache
def butterfly(radix: int) -> Butterfly:
    prime, *others = factors = prime_factors(radix)
    power = prime ** factors.count(prime)
    first = power if power < radix or not others else prime ** (len(factors) // 2)
    return Butterfly(radix, first, radix // first)


def with_parts(radices: Iterable[int]) -> list[Butterfly]:
    """The butterflies, after those that they call."""
    own = {butterfly(radix) for radix in radices if radix > 1}
    parts = [with_parts((b.first, b.second)) for b in own if b.second > 1]
    return sorted(own.union(*parts), key=lambda b: b.radix)


@functools.cache
def instructions(radix: int) -> int:
    """Additions and multiplications, with a fused one counted once."""
    if radix <= 2:
        return 4 * (radix - 1)
    b = butterfly(radix)
    if b.second == 1:
        return (radix - 1) * (radix + 4)
    exponents = [0] if b.coprime else [i * j for i in range(b.first) for j in range(b.second)]
    twiddles = sum(0 if 4 * e % radix == 0 else 2 if 8 * e % radix == 0 else 4 for e in exponents)
    return b.second * instructions(b.first) + b.first * instructions(b.second) + twiddles
