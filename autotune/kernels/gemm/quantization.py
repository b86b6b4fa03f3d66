"""Operands of eight and four bits: their types, their scales, and the layout of quantized weights.

A quantized weight is scale · (value − zero point), with a scale for each group of K in each column. The values are
K-major, and zeros pad K to whole blocks of `BLOCK`. A block of int4 is 32 words of 16 bits, and nibble j of word i is
the value at 32·j + i. So one mask over neighbouring words gives neighbouring values, all of one group.
"""

from typing import NamedTuple

from autotune.errors import InputError
from autotune.kernels.expr import Number, round_up

BLOCK = 128  # of K; also the side of an eight-bit product's blocks of scales
GROUPS = (32, 64, 128)
E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
EIGHT_BIT = {"float8": E4M3, "int8": "int8"}  # a problem's dtype, and that of its arrays
WEIGHT_TYPES = {"int4": "int4", "int8": "int8", "float8": E4M3}
MAX_INT8_K = (2**31 - 1) // 128**2


class Scheme(NamedTuple):
    """The fields of a problem that say how its operands are quantized."""

    quantized: str = ""  # the type of B, where A is not quantized
    group: int = 0  # the K that shares a scale. With 0, a weight has one for each column, and eight-bit operands none.
    zero_point: bool = False
    activations: str = ""  # "float8" where each row of A is scaled and rounded to that type first

    def check(self) -> None:
        """Raises unless weights can be quantized in this way."""
        if self.quantized not in WEIGHT_TYPES:
            raise InputError(f"weights are quantized to {', '.join(WEIGHT_TYPES)}; got {self.quantized!r}")
        if self.group not in (0, *GROUPS):
            raise InputError(f"a group has 32, 64 or 128 weights, or a whole column; got {self.group!r}")
        if self.zero_point and self.quantized == "float8":
            raise InputError("float8 weights have no zero point")
        if self.activations not in ("", "float8"):
            raise InputError(f"activations are quantized to float8, or not at all; got {self.activations!r}")
        if self.activations and (self.quantized, self.group) != ("float8", 0):
            raise InputError("float8 activations need float8 weights with a scale for each column (group=None)")

    @property
    def bits(self) -> int:
        return 4 if self.quantized == "int4" else 8

    @property
    def bytes_per_weight(self) -> float:
        """The bytes of one weight, with its share of its group's scale."""
        return self.bits / 8 + (4 / self.group if self.group else 0)

    @property
    def usual_zero(self) -> int:
        """The zero point where there is no array of them. The values of int4 run from 0 to 15."""
        return 8 if self.quantized == "int4" else 0

    @property
    def scale_names(self) -> tuple[str, ...]:
        if self.quantized:
            return "b_scale", *["b_zero"] * self.zero_point
        return ("a_scale", "b_scale") if self.group else ()

    def groups(self, k: Number) -> Number:
        """The scales of a column of weights, with those of the padding."""
        return round_up(k, BLOCK) // self.group if self.group else 1


def dtype_of_problem(array_dtype: str) -> str:
    return "float8" if array_dtype in (E4M3, E5M2) else array_dtype
