"""The number theory that FFTs need."""

import functools
import math
from collections.abc import Iterator, Sequence


@functools.lru_cache(maxsize=4096)
def prime_factors(n: int) -> tuple[int, ...]:
    """Rising, with repeats."""
    factors, trial = [], 2
    while trial * trial <= n:
        if n % trial:
            trial += 1
        else:
            factors.append(trial)
            n //= trial
    return (*factors, n) if n > 1 else tuple(factors)


def largest_prime(n: int) -> int:
    return max(prime_factors(n), default=1)


@functools.lru_cache(maxsize=4096)
def divisors(n: int) -> list[int]:
    found = {1}
    for prime in prime_factors(n):
        found |= {divisor * prime for divisor in found}
    return sorted(found)


def factorings(n: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    """Each way to write `n` as `count` falling factors from 2 to `largest`."""
    if count == 1:
        yield from [(n,)] * (2 <= n <= largest)
        return
    for first in divisors(n):
        if 2 <= first <= largest and first**count >= n:
            yield from ((first, *rest) for rest in factorings(n // first, count - 1, first))


def generator(prime: int) -> int:
    """The least number whose powers are all the residues but zero."""
    orders = {(prime - 1) // factor for factor in prime_factors(prime - 1)}
    return next(g for g in range(1, prime) if all(pow(g, order, prime) != 1 for order in orders))


def smooth_from(least: int, primes: Sequence[int]) -> list[int]:
    """The products of `primes` from `least` to the next power of two."""
    most, found = 2 ** math.ceil(math.log2(least)), [1]
    for prime in primes:
        found = [n * prime**power for n in found for power in range(most.bit_length()) if n * prime**power <= most]
    return sorted(n for n in found if n >= least)
