"""What a GEMM computes, and how strided operands are told to its kernels."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from autotune.backends.device import ITEMSIZE
from autotune.errors import InputError
from autotune.kernels.expr import Expr, Number, round_up

DTYPES = ("float32", "float64", "float16", "bfloat16")
PRECISIONS = ("ieee", "split", "tf32")
LAYOUTS = ("row,row", "row,col", "col,row", "col,col")
ALIGNMENT = 16  # bytes
_MAX_SIDE = 2**40


class Shape(NamedTuple):
    m: Number
    n: Number
    k: Number
    batch: Number


ANY_SHAPE = Shape(*map(Expr, Shape._fields))


class GemmProblem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`batch` products of an m×k A and a k×n B. C is row-major: the runtime transposes the product to make it so."""

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "float32"
    precision: str = "ieee"
    layout: str = "row,row"
    aligned: str = "abc"  # the operands whose every line starts on a 16-byte boundary

    def __post_init__(self) -> None:
        if not all(1 <= side <= _MAX_SIDE for side in self.shape):
            raise InputError(
                f"sizes and the batch must be from 1 to 2^40; got {self.m}x{self.n}x{self.k}, {self.batch}"
            )
        for name, choices in {"dtype": DTYPES, "precision": PRECISIONS, "layout": LAYOUTS}.items():
            if getattr(self, name) not in choices:
                raise InputError(f"unknown {name} {getattr(self, name)!r}; choose from {' '.join(choices)}")
        if self.precision != "ieee" and self.dtype != "float32":
            raise InputError(f"precision {self.precision!r} is for float32, not {self.dtype}")
        if self.aligned != "".join(name for name in "abc" if name in self.aligned):
            raise InputError(f"`aligned` must be some of the letters abc, in order; got {self.aligned!r}")

    def __str__(self) -> str:
        words = [f"{self.m}x{self.n}x{self.k}", self.dtype]
        words += [self.precision] * (self.precision != "ieee") + [self.layout] * (self.layout != "row,row")
        return " ".join(words + [f"batch {self.batch}"] * (self.batch != 1))

    @property
    def options(self) -> str:
        usual = GemmProblem(1, 1, 1)
        unusual = [
            name for name in ("dtype", "precision", "layout", "batch") if getattr(self, name) != getattr(usual, name)
        ]
        return " ".join([f"--size {self.m}x{self.n}x{self.k}", *(f"--{n} {getattr(self, n)}" for n in unusual)])

    @property
    def shape(self) -> Shape:
        return Shape(self.m, self.n, self.k, self.batch)

    @property
    def kind(self) -> object:
        return self.dtype, self.precision

    @property
    def form(self) -> object:
        return self.dtype, self.precision, self.layout, self.aligned

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def real_size(self) -> int:
        """Bytes of the type that sums are kept in."""
        return max(4, self.itemsize)

    @property
    def for_tensor_cores(self) -> bool:
        """They would change float32's results, so it must ask for them."""
        return (self.dtype, self.precision) != ("float32", "ieee")

    @property
    def flops(self) -> float:
        return 2.0 * self.batch * self.m * self.n * self.k

    @property
    def array_bytes(self) -> Sequence[int]:
        return [self.batch * math.prod(self.lines(name)) * self.itemsize for name in "abc"]

    def row_major(self, operand: str) -> bool:
        return operand == "c" or self.layout.split(",")["ab".index(operand)] == "row"

    def along_k(self, operand: str) -> bool:
        """Whether neighbours in K are neighbours in memory."""
        return self.row_major(operand) == (operand == "a")

    def lines(self, operand: str, shape: Shape | None = None) -> tuple[Number, Number]:
        """How many contiguous lines one matrix has, and how long they are."""
        m, n, k, _ = shape or self.shape
        rows, columns = {"a": (m, k), "b": (k, n), "c": (m, n)}[operand]
        return (rows, columns) if self.row_major(operand) else (columns, rows)

    @property
    def sizes(self) -> dict[str, int]:
        sizes = self.shape._asdict()
        for name in "abc":
            count, length = self.lines(name)
            sizes[f"ld{name}"] = round_up(length, ALIGNMENT // self.itemsize) if name in self.aligned else length
            sizes[f"step_{name}"] = count * sizes[f"ld{name}"]
        return sizes

    def distance(self, other: "GemmProblem") -> float:
        if self.kind != other.kind:
            return math.inf
        doublings = sum(abs(math.log2(mine / theirs)) for mine, theirs in zip(self.shape, other.shape, strict=True))
        return doublings + 4.0 * (self.layout != other.layout) + len(set(self.aligned) ^ set(other.aligned))


class Storage(NamedTuple):
    """Matrices as BLAS sees them: contiguous lines, `pitch` elements apart, and `step` from one matrix to the next."""

    row_major: bool
    pitch: int
    step: int

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], *, output: bool = False) -> "Storage | None":
        """Of a (batch, rows, columns) view, if its strides are of this kind. A vector is one line if it can be."""
        (batch, rows, columns), (step, row_stride, column_stride) = shape, strides
        choices = [(True, rows, row_stride, columns, column_stride), (False, columns, column_stride, rows, row_stride)]
        for row_major, count, pitch, length, stride in (
            choices[:1] if output else sorted(choices, key=lambda c: c[1] > 1)
        ):
            if (stride == 1 or length == 1) and (pitch >= length or count == 1):
                return cls(row_major, pitch if count > 1 else round_up(length, 8), step if batch > 1 else 0)
        return None

    def aligned(self, misalignment: int, itemsize: int) -> bool:
        return not any(number % ALIGNMENT for number in (misalignment, self.pitch * itemsize, self.step * itemsize))


def describe(
    shape: Shape, dtype: str, precision: str, stored: Sequence[Storage], offsets: Sequence[int]
) -> GemmProblem:
    """The problem of a call whose A, B and C are so stored, that many bytes past an aligned address."""
    layout = ",".join("row" if storage.row_major else "col" for storage in stored[:2])
    aligned = [
        name for name, s, offset in zip("abc", stored, offsets, strict=True) if s.aligned(offset, ITEMSIZE[dtype])
    ]
    return GemmProblem(*shape, dtype, precision, layout, "".join(aligned))


def dense_problem(size: int | Sequence[int], dtype: str, precision: str, layout: str, batch: int) -> GemmProblem:
    """The problem of a call on freshly allocated arrays."""
    try:
        sides = [*map(operator.index, size if isinstance(size, Iterable) else [size])]
        m, n, k = sides * 3 if len(sides) == 1 else sides
        batch = operator.index(batch)
    except (TypeError, ValueError):
        raise InputError(f"a GEMM size is N or (M, N, K), and a batch is a whole number; got {size!r}") from None
    given = GemmProblem(m, n, k, batch, dtype, precision, layout, "")
    stored = []
    for name, (rows, columns) in {"a": (m, k), "b": (k, n), "c": (m, n)}.items():
        strides = (rows * columns, columns, 1) if given.row_major(name) else (rows * columns, 1, rows)
        storage = Storage.of((batch, rows, columns), strides, output=name == "c")
        assert storage is not None
        stored.append(storage)
    return describe(given.shape, dtype, precision, stored, (0, 0, 0))
