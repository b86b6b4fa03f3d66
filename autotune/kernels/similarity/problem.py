"""What decides the fastest way to compare samples. A problem holds figures about a user's data, and none of it."""

import math
import re
from collections.abc import Sequence

import msgspec

from autotune.errors import InputError
from autotune.kernels.expr import Number, maximum, minimum, round_up

AXES = ("samples", "leaves", "terms", "filled")
MAX_BLOCK = 8192  # samples on one side of a launch
WORD = 32  # terms in a word of a mask
UNRULY = "0"  # in place of a digest: a made-up tree with lengths below 0 and above 1, taken raw
_PANEL_WORDS = 2**27  # in the dense form of one side
_MAX_TERMS = 2**24


def block_samples(terms: Number) -> Number:
    return minimum(MAX_BLOCK, maximum(256, _PANEL_WORDS // maximum(1, terms) // 256 * 256))


def pairs_of(samples: Number) -> Number:
    return maximum(1, samples * (samples - 1) // 2)


class SimilarityProblem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All pairs of one block of samples. A larger table is a series of such blocks."""

    samples: int
    leaves: int  # that any sample has
    terms: int  # of the sum of minima
    filled: int  # terms that are not zero, in the average sample
    tree: str = ""  # a digest; none for generated data
    walk: bool = False  # whether only the walk may serve

    def __post_init__(self) -> None:
        if not (
            1 <= self.samples <= MAX_BLOCK and all(1 <= n <= _MAX_TERMS for n in (self.leaves, self.terms, self.filled))
        ):
            raise InputError(f"a block has 1 to {MAX_BLOCK} samples, and 1 to 2^24 leaves and terms; got {self!r}")
        if not re.fullmatch("[0-9a-f]{0,16}", self.tree):
            raise InputError(f"a tree is named by up to 16 hexadecimal digits; got {self.tree!r}")

    def __str__(self) -> str:
        words = [
            f"{self.samples} samples, {self.filled} of {self.terms} terms",
            *[f"tree {self.tree}"] * bool(self.tree),
        ]
        return ", ".join(words + ["walk"] * self.walk)

    @property
    def options(self) -> str:
        return "TABLE --tree FILE"

    @property
    def sizes(self) -> dict[str, int]:
        sides = {"rows": self.samples, "columns": self.samples, "pitch": self.samples, "symmetric": 1}
        positive = round_up(self.terms, WORD)
        return sides | {
            "terms": positive + WORD,
            "positive": positive,
            "whole": 10**9,
            "filled": self.filled,
            "leaves": self.leaves,
            "steps": self.terms,
            "roundings": 0,
        }

    @property
    def kind(self) -> object:
        return self.walk

    @property
    def form(self) -> object:
        return self.walk

    @property
    def pairs(self) -> int:
        return int(pairs_of(self.samples))

    @property
    def flops(self) -> float:
        """A minimum and an addition for each term that one sample of a pair has; the walk takes every node."""
        return 2.0 * self.pairs * (self.terms if self.walk else self.filled)

    @property
    def array_bytes(self) -> Sequence[int]:
        return [4 * self.samples**2, 8 * self.samples * self.filled]

    def distance(self, other: "SimilarityProblem") -> float:
        if self.kind != other.kind:
            return math.inf
        ratios = (self.samples / other.samples, self.terms / other.terms, self.filled / other.filled)
        return sum(abs(math.log2(ratio)) for ratio in ratios) + 0.5 * (self.tree != other.tree)
