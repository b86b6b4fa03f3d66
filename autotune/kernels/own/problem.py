"""One size of a user's kernel."""

import math

import msgspec

from autotune.errors import InputError

DTYPES = ("float32", "float64", "float16")
MAX_SIDE = 2**40


class OwnProblem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A size and a dtype, with what the search needs of the arrays, so a table is readable without the user's file."""

    size: tuple[int, ...]  # empty for a kernel that is for one size only
    dtype: str
    array_bytes: tuple[int, ...]
    flops: int  # one for each element of the outputs, whatever work the user declares

    def __post_init__(self) -> None:
        if not all(1 <= side <= MAX_SIDE for side in self.size):
            raise InputError(f"sizes must be from 1 to 2^40; got {self.size}")
        if self.dtype not in DTYPES:
            raise InputError(f"unknown dtype {self.dtype!r} for your own kernel; choose from {' '.join(DTYPES)}")

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.size))} {self.dtype}".strip()

    @property
    def options(self) -> str:
        return ("--size {} --dtype {}" if self.size else "--dtype {}").format(*str(self).split())

    @property
    def sizes(self) -> dict[str, int]:
        """An empty dict: a user's kernel gets a plan for each size, so its plans have no expressions of the sizes."""
        return {}

    @property
    def kind(self) -> object:
        return self.dtype, len(self.size)

    @property
    def form(self) -> object:
        return self

    def distance(self, other: "OwnProblem") -> float:
        if self.kind != other.kind:
            return math.inf
        return sum(abs(math.log2(mine / theirs)) for mine, theirs in zip(self.size, other.size, strict=True))
