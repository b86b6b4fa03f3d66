"""GEMM's matrices as data: each has its own element type and layout, from which its kernel arguments follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from autotune.backends.device import ITEMSIZE, REAL_DTYPE
from autotune.kernels.expr import Expr, Number, round_up, where
from autotune.kernels.plan import Arguments, Helper, Integer, Pointer

ALIGNMENT = 16  # bytes; the widest load, and what `cp.async` and TMA need


class Shape(NamedTuple):
    m: Number
    n: Number
    k: Number
    batch: Number


ANY_SHAPE = Shape(*map(Expr, Shape._fields))


def part_names(name: str, parts: int) -> list[str]:
    """The plan's names for arrays that stand side by side: b, b1, b2."""
    return [name, *(f"{name}{index}" for index in range(1, parts))]


@dataclass(frozen=True)
class TypedArray:
    """A kernel's array argument. Narrow types are held as bits, which `float16.j2` and `bytes.j2` convert."""

    name: str
    dtype: str

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def ctype(self) -> str:
        """The C type of an element, or of each part of a complex one."""
        if self.dtype == "int32":
            return "int"
        itemsize = ITEMSIZE[REAL_DTYPE.get(self.dtype, self.dtype)]
        return {2: "ushort", 4: "float", 8: "double"}.get(itemsize, "unsigned char")

    @property
    def widen(self) -> str:
        """The C function from an element to the accumulator's type, or nothing where C converts by itself."""
        return f"from_{self.dtype}" if self.itemsize <= 2 else ""

    @property
    def narrow(self) -> str:
        return f"to_{self.dtype}" if self.itemsize == 2 else ""


def conversions(arrays: Sequence[TypedArray]) -> list[Helper]:
    """The helpers that define `widen` and `narrow` for these arrays. Float8 is widened through float16."""
    has_bytes = any(x.itemsize <= 1 for x in arrays)
    halves = {x.dtype: x for x in (*arrays, *[TypedArray("", "float16")] * has_bytes) if x.itemsize == 2}.values()
    helpers = [Helper("float16.j2", {"half": x.dtype, "widen": x.widen, "narrow": x.narrow}) for x in halves]
    return helpers + [Helper("bytes.j2", {})] * has_bytes


@dataclass(frozen=True)
class Operand(TypedArray):
    """A, B or C. "Rows in memory" are its rows if it is row-major, and otherwise its columns."""

    row_major: bool
    aligned: bool  # whether every row in memory starts on a multiple of ALIGNMENT
    array: str  # the operand or workspace of the plan that holds it
    ld: Number  # the leading dimension: elements from one row in memory to the next
    stride: Number  # elements from one matrix of the batch to the next
    matrices: Number  # 1 if it is broadcast over the batch
    scales: str = ""  # the workspace with a power of two for each row of A or column of B, if it is scaled

    @classmethod
    def given(cls, name: str, dtype: str, *, row_major: bool, aligned: bool) -> "Operand":
        """The caller's own array, whose strides are among the sizes of each call."""
        stride = Expr(f"stride_{name}")
        matrices = ANY_SHAPE.batch if name == "c" else where((stride > 0) | (stride < 0), ANY_SHAPE.batch, 1)
        return cls(name, dtype, row_major, aligned, name, Expr(f"ld{name}"), stride, matrices)

    def packed(self, shape: Shape, padded: Callable[[Number], Number]) -> "Operand":
        """An aligned copy in a workspace. `padded` gives its leading dimension from the length of a row in memory."""
        rows, length = self.stored_shape(shape)
        ld = padded(length)
        stride = where(self.matrices > 1, rows * ld, 0)
        return replace(self, aligned=True, array=f"packed_{self.name}", ld=ld, stride=stride)

    @property
    def k_major(self) -> bool:
        """Whether K is the contiguous dimension of A or B."""
        return self.row_major == (self.name == "a")

    def extent(self, sides: tuple[Number, ...]) -> Number:
        """Picks M for A, and N for B, from a shape or a tile."""
        return sides[self.name == "b"]

    def stored_shape(self, shape: Shape) -> tuple[Number, Number]:
        """The number of rows in memory, and their length."""
        rows, columns = {"a": (shape.m, shape.k), "b": (shape.k, shape.n), "c": (shape.m, shape.n)}[self.name]
        return (rows, columns) if self.row_major else (columns, rows)

    def elements(self, shape: Shape) -> Number:
        return self.matrices * self.stored_shape(shape)[0] * self.ld

    @property
    def arguments(self) -> Arguments:
        return {
            self.name: Pointer(self.array, self.ctype if self.name == "c" else f"const {self.ctype}"),
            f"ld{self.name}": Integer(self.ld, wide=True),
            f"stride_{self.name}": Integer(self.stride, wide=True),
        }

    @property
    def scale_arguments(self) -> Arguments:
        stride = Integer(where(self.matrices > 1, self.extent(ANY_SHAPE), 0))
        return {self.scales: Pointer(self.scales, "const int"), f"stride_{self.scales}": stride} if self.scales else {}


class Storage(NamedTuple):
    """A strided batch as BLAS describes it: an order, a leading dimension, and the stride between matrices."""

    row_major: bool
    ld: int
    stride: int

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], *, output: bool = False) -> "Storage | None":
        """Describes a (batch, rows, columns) view, or gives None if BLAS cannot address it.

        A vector is one row in memory if it can be. An `output` must be row-major.
        """
        (batch, rows, columns), (stride, row_stride, column_stride) = shape, strides
        orders = [(True, rows, row_stride, columns, column_stride), (False, columns, column_stride, rows, row_stride)]
        for row_major, count, ld, length, inner in orders[:1] if output else sorted(orders, key=lambda o: o[1] > 1):
            if (inner == 1 or length == 1) and (ld >= length or count == 1):
                return cls(row_major, ld if count > 1 else round_up(length, 8), stride if batch > 1 else 0)
        return None

    def aligned(self, offset: int, itemsize: int) -> bool:
        return not any(number % ALIGNMENT for number in (offset, self.ld * itemsize, self.stride * itemsize))
