"""A schedule says how each axis is factored: into passes over memory, and each pass into butterflies.

    16x16x16                 one pass of three stages
    32x8+16x16               two passes
    rader194:16x6            194 = 97 × 2, and the 97 as a cyclic convolution of 16 × 6 points
    bluestein83:16x12        83 as a convolution of 16 × 12 points, within the pass
    padded:32x8+32x16        the whole axis as such a convolution, over several passes
    32x32/16x16              two axes

Stored configs hold this text, so its meaning never changes.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from autotune.kernels.fft.butterflies import MAX_RADIX
from autotune.kernels.fft.numbers import largest_prime

MAX_PASSES = 8  # for one axis
MAX_HELD = 2**15  # points of one line, so that 16 bits can place them
_PADDED = "padded:"
_RECIPE = re.compile(r"(?:(rader|bluestein)([1-9][0-9]{0,4}):)?([1-9][0-9]?(?:x[1-9][0-9]?){0,11})")


class Recipe(NamedTuple):
    """One pass: transforms of `length` points, each within one block."""

    length: int
    radices: tuple[int, ...]
    method: str = ""  # or "rader" or "bluestein", whose convolution the radices factor

    def __str__(self) -> str:
        return f"{self.method}{self.length}:" * bool(self.method) + "x".join(map(str, self.radices))

    @property
    def span(self) -> int:
        return math.prod(self.radices)

    @property
    def tail(self) -> int:
        """The radix of the stage that follows Rader's convolutions, which is also their number."""
        return self.length // (self.span + 1) if self.method == "rader" else 1

    @property
    def held(self) -> int:
        """The points of shared memory that one transform takes."""
        return max(self.length, self.span)

    @property
    def largest(self) -> int:
        return max(*self.radices, self.tail)

    @property
    def sound(self) -> bool:
        if self.largest > MAX_RADIX or self.held > MAX_HELD or (1 in self.radices and self != Recipe(1, (1,))):
            return False
        if self.method == "rader":
            return largest_prime(prime := self.span + 1) == prime and self.length % prime == 0
        return not self.method or convolves(self.span, self.length)


class Axis(NamedTuple):
    recipes: tuple[Recipe, ...]
    padded: bool = False

    def __str__(self) -> str:
        return _PADDED * self.padded + "+".join(map(str, self.recipes))

    @property
    def span(self) -> int:
        return math.prod(recipe.length for recipe in self.recipes)

    def transforms(self, length: int) -> bool:
        if len(self.recipes) > MAX_PASSES or not all(recipe.sound for recipe in self.recipes):
            return False
        if self.padded:
            return len(self.recipes) > 1 and not any(r.method for r in self.recipes) and convolves(self.span, length)
        return self.span == length


Schedule = tuple[Axis, ...]


def least_span(length: int) -> int:
    """Of Bluestein's convolution. The chirp is even, so its two ends may share a point."""
    return max(2, 2 * length - 2)


def convolves(span: int, length: int) -> bool:
    return least_span(length) <= span <= 4 * length


def spell(schedule: Sequence[Axis]) -> str:
    return "/".join(map(str, schedule))


@functools.lru_cache(maxsize=4096)
def parse(text: str, lengths: tuple[int, ...]) -> Schedule | None:
    """The schedule, if the text is one for axes of those lengths."""
    axes = []
    for axis in text.split("/"):
        recipes = []
        for written in axis.removeprefix(_PADDED).split("+"):
            if not (match := _RECIPE.fullmatch(written)):
                return None
            radices = tuple(map(int, match[3].split("x")))
            recipes.append(Recipe(int(match[2] or math.prod(radices)), radices, match[1] or ""))
        axes.append(Axis(tuple(recipes), axis.startswith(_PADDED)))
    return tuple(axes) if len(axes) == len(lengths) and all(map(Axis.transforms, axes, lengths)) else None
