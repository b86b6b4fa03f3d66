"""What a GEMM computes, and which problem a call on strided arrays poses."""

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import msgspec
from msgspec.structs import asdict, replace

from autotune.backends.device import ITEMSIZE, REAL_DTYPE
from autotune.backends.interface import View
from autotune.errors import InputError
from autotune.kernels.expr import ceil_div, round_up
from autotune.kernels.gemm.epilogue import GATED, AuxOperand, Epilogue, layer_epilogue, require_activation
from autotune.kernels.gemm.operand import ALIGNMENT, Operand, Shape, Storage, part_names
from autotune.kernels.gemm.quantization import BLOCK, EIGHT_BIT, MAX_INT8_K, WEIGHT_TYPES, Scheme, dtype_of_problem

DTYPES = ("float32", "float64", "float16", "bfloat16")
PRECISIONS = ("ieee", "split", "tf32")
LAYOUTS = ("row,row", "row,col", "col,row", "col,col")
CONJUGATIONS = ("conjugate_a", "conjugate_b")  # the sizes of a complex product that are flags
THIN_SIDES = ("", "m", "n")
THIN_RATIO, LEAST_THIN_ELEMENTS = 4, 2**16  # see `thin_side`
_MAX_SIDE = 2**40
PART_UNITS = (768, 256, 128, 64, 8)  # columns


class GemmProblem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`batch` products of an m×k A and a k×n B. C is row-major: the runtime transposes the product to make it so."""

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "float32"
    precision: str = "ieee"
    layout: str = "row,row"
    aligned: str = "abc"  # the operands whose every row in memory starts on a 16-byte boundary
    weights: bool = False  # whether B is a layer's weight, which comes from memory and not from the cache
    activation: str = ""  # the built-in epilogue, if any. With a gated one, C has half of B's `n` columns.
    quantized: str = ""  # This and the next three are a `Scheme`.
    group: int = 0
    zero_point: bool = False
    activations: str = ""
    thin: str = ""  # a complex product's `thin_side`, which is a field because its plans depend on it

    later_fields: ClassVar = ("weights", "activation", *Scheme._fields, "thin")

    def __post_init__(self) -> None:
        if not all(1 <= side <= _MAX_SIDE for side in self.shape):
            raise InputError(
                f"sizes and the batch must be from 1 to 2^40; got {self.m}x{self.n}x{self.k}, {self.batch}"
            )
        dtypes = (*DTYPES, *REAL_DTYPE, *EIGHT_BIT)
        for name, choices in {"dtype": dtypes, "precision": PRECISIONS, "layout": LAYOUTS}.items():
            if getattr(self, name) not in choices:
                raise InputError(f"unknown {name} {getattr(self, name)!r}; choose from {' '.join(choices)}")
        require_activation(self.activation)
        if self.activation in GATED and self.n > 1:  # A selector stands for all sizes with 1.
            gated_width(self.n, self.activation)
        if self.is_complex and self.activation:
            raise InputError(f"a complex product takes no activation; got {self.activation}")
        if self.thin not in (THIN_SIDES if self.is_complex else ("",)):
            raise InputError(f"`thin` is m or n, and is for complex products; got {self.thin!r}")
        if self.precision != "ieee" and self.real_dtype != "float32":
            raise InputError(f"precision {self.precision!r} is for float32 and complex64, not {self.dtype}")
        if self.aligned != "".join(name for name in "abc" if name in self.aligned):
            raise InputError(f"`aligned` must be some of the letters abc, in order; got {self.aligned!r}")
        if self.is_narrow or any(self.scheme):
            self._check_scheme()

    def _check_scheme(self) -> None:
        if self.quantized:
            self.scheme.check()
            if self.itemsize not in (2, 4):
                raise InputError(f"quantized weights multiply float16, bfloat16 or float32; got {self.dtype}")
        elif self.zero_point or self.activations or not self.is_narrow:
            raise InputError("a group, a zero point and quantized activations are for quantized weights")
        elif self.group not in (0, BLOCK):
            raise InputError(f"the blocks of an eight-bit product's scales have a side of {BLOCK}; got {self.group}")
        elif self.has_integer_sums and self.k > MAX_INT8_K:
            raise InputError(f"sums of int8 could overflow int32 beyond a K of {MAX_INT8_K:,}; got {self.k:,}")

    def __str__(self) -> str:
        words = [f"{self.m}x{self.n}x{self.k}", self.dtype]
        words += [self.precision] * (self.precision != "ieee") + [self.layout] * (self.layout != "row,row")
        words += [f"batch {self.batch}"] * (self.batch != 1) + ["weights"] * self.weights
        words += [self.quantized] * bool(self.quantized) + [f"group {self.group}"] * bool(self.group)
        words += ["zero point"] * self.zero_point + [f"{self.activations} activations"] * bool(self.activations)
        words += [self.activation] * bool(self.activation)
        return " ".join(words + [f"aligned {letters}" for letters in self._unusual_alignment()])

    @property
    def options(self) -> str:
        usual = GemmProblem(1, 1, 1)
        names = ("dtype", "precision", "layout", "batch", "activation", "quantized", "activations")
        unusual = [f"--{name} {getattr(self, name)}" for name in names if getattr(self, name) != getattr(usual, name)]
        unusual += [f"--group {self.group}"] * any(self.scheme) + ["--zero-point"] * self.zero_point
        unusual += ["--weights"] * self.weights + [f"--aligned {letters}" for letters in self._unusual_alignment()]
        return " ".join([f"--size {self.m}x{self.n}x{self.k}", *unusual])

    @property
    def dense_alignment(self) -> str:
        """`aligned` for freshly allocated arrays."""
        activation = "" if self.n % 2 else self.activation
        settings = self.dtype, self.precision, self.layout, self.batch, activation, self.scheme
        return dense_problem(self.shape[:3], *settings).aligned

    def _unusual_alignment(self) -> list[str]:
        """`aligned` as users write it, or nothing if it goes without saying."""
        return [] if self.aligned == self.dense_alignment else [self.aligned or "none"]

    @property
    def shape(self) -> Shape:
        return Shape(self.m, self.n, self.k, self.batch)

    @property
    def kind(self) -> object:
        return self.dtype, self.precision, *([self.quantized] if self.quantized else [])

    @property
    def scheme(self) -> Scheme:
        return Scheme(self.quantized, self.group, self.zero_point, self.activations)

    @property
    def is_narrow(self) -> bool:
        """Whether an operand has eight bits or fewer."""
        return bool(self.quantized) or self.itemsize == 1

    @property
    def is_complex(self) -> bool:
        return self.dtype in REAL_DTYPE

    @property
    def real_dtype(self) -> str:
        return REAL_DTYPE.get(self.dtype, self.dtype)

    @property
    def form(self) -> object:
        return (
            self.dtypes,
            self.precision,
            self.layout,
            self.aligned,
            self.epilogue,
            self.b_parts,
            self.scheme,
            self.scales,
            self.thin,
        )

    @property
    def epilogue(self) -> Epilogue:
        return layer_epilogue(self.activation, self.dtypes[2])

    @property
    def b_parts(self) -> int:
        """The matrices that stand side by side as B. They share a type, a layout and strides."""
        return 2 if self.activation in GATED else 1

    @property
    def scales(self) -> tuple[AuxOperand, ...]:
        """The arrays that the mainloop applies. An eight-bit product's other scales are operands of its epilogue."""
        return scale_operands(self.scheme.scale_names, self.b_parts)

    def scale_shape(self, scale: AuxOperand) -> tuple[int, int]:
        """The rows and columns of each of its arrays."""
        if self.quantized:
            return self.scheme.groups(self.k), self.columns
        blocks = ceil_div(self.k, BLOCK)
        return (self.m, blocks) if scale.name == "a_scale" else (blocks, ceil_div(self.columns, BLOCK))

    @property
    def columns(self) -> int:
        """The width of C and of the auxiliary operands."""
        return int(ceil_div(self.n, 2)) if self.epilogue.is_gated else self.n

    @property
    def part_starts(self) -> list[int]:
        """The first column of each of B's parts in `sizes`. They are uneven, and as round as `n` allows."""
        if self.epilogue.is_gated:
            return [0, self.columns]
        unit = next((unit for unit in PART_UNITS if self.n > unit * (self.b_parts - 1)), 1)
        units = ceil_div(self.n, unit)
        narrow = max(1, units // (self.b_parts + 1))
        return [0, *(unit * (units - narrow * later) for later in range(self.b_parts - 1, 0, -1))]

    @property
    def start_names(self) -> list[str]:
        """The sizes that say where B's later parts start. A gated B needs none."""
        return [] if self.epilogue.is_gated else [f"{name}_start" for name in part_names("b", self.b_parts)[1:]]

    @property
    def arrays(self) -> list[str]:
        """A plan's operands, in order."""
        further = (x for aux in (*self.epilogue.operands, *self.scales) for x in aux.arrays)
        return ["a", *part_names("b", self.b_parts), "c", *further]

    def stored_shape(self, x: Operand) -> tuple[int, int]:
        """The rows in memory of A, of the whole of B or of C, and their length."""
        return x.stored_shape(self.shape._replace(n=self.columns) if x.name == "c" else self.shape)

    def matrices(self, name: str, memory: View, sizes: Mapping[str, int]) -> View:
        """A, the whole of B or C, by batch, row and column, if it starts at `memory` and has the strides in `sizes`."""
        ld, x = sizes[f"ld{name}"], self.operand(name)
        rows, length = self.stored_shape(x)
        sides, strides = ((rows, length), (ld, 1)) if x.row_major else ((length, rows), (1, ld))
        return memory.window(0, (self.batch, *sides), (sizes[f"stride_{name}"], *strides))

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The dtypes of A, B and C. An eight-bit product is tuned with a bfloat16 C, unless it is exact in int32."""
        if stored := EIGHT_BIT.get(self.dtype):
            return stored, stored, "int32" if self.has_integer_sums and not self.activation else "bfloat16"
        return self.dtype, WEIGHT_TYPES.get(self.quantized, self.dtype), self.dtype

    @property
    def operands(self) -> tuple[Operand, ...]:
        """A, B and C."""
        return _operands(self.dtypes, self.layout, self.aligned)

    def operand(self, name: str) -> Operand:
        return self.operands["abc".index(name)]

    @property
    def accumulator(self) -> str:
        return "float64" if "float64" in (self.real_dtype, *self.dtypes) else "float32"

    @property
    def has_integer_sums(self) -> bool:
        """Whether the whole of K is summed exactly, in int32, before any scale applies."""
        return self.dtype == "int8" and not self.group

    @property
    def for_tensor_cores(self) -> bool:
        """Tensor cores would change float32's results, so they serve it only in a precision that allows that."""
        return (self.real_dtype, self.precision) != ("float32", "ieee")

    @property
    def flops(self) -> float:
        return (8.0 if self.is_complex else 2.0) * self.batch * self.m * self.n * self.k

    @property
    def array_bytes(self) -> Sequence[int]:
        matrices = [int(math.prod(self.stored_shape(x)) * (x.itemsize or 0.5)) for x in self.operands]
        matrices += [(1 if x.one_row else self.m) * self.columns * x.itemsize for x in self.epilogue.operands]
        return [self.batch * size for size in matrices]

    @property
    def sizes(self) -> dict[str, int]:
        sizes = self.shape._asdict() | dict.fromkeys(CONJUGATIONS * self.is_complex, 0)
        for x in self.operands:
            rows, length = self.stored_shape(x)
            if x.name == "b" and self.quantized:  # One matrix serves the whole batch.
                sizes |= {"ldb": round_up(length, BLOCK), "stride_b": 0}
                continue
            ld = round_up(length, ALIGNMENT // x.itemsize) if x.aligned else length
            sizes |= {f"ld{x.name}": ld, f"stride_{x.name}": rows * ld}
        for scale in self.scales:
            rows, columns = self.scale_shape(scale)  # They are column-major, as cuBLAS and DeepGEMM want them.
            sizes |= dict(zip(scale.strides, (0 if self.quantized else rows * columns, 1, rows), strict=True))
        for aux in self.epilogue.operands:
            ld, step = (
                (round_up(self.columns, ALIGNMENT // aux.itemsize), 1) if aux.aligned else (2 * self.columns + 1, 2)
            )
            sizes |= dict(zip(aux.strides, (ld, 0, step) if aux.one_row else (self.m * ld, ld, step), strict=True))
        return sizes | dict(zip(self.start_names, self.part_starts[1:], strict=False))

    @property
    def can_unpack(self) -> bool:
        """Whether a pass can widen its operands for the usual kernels. Their sums of int8 would not be exact."""
        return bool(self.quantized) or (self.dtype == "float8" and not self.group)

    @property
    def unpacked(self) -> "GemmProblem":
        """The product that is left after that pass. Float16 holds every float8."""
        dtype, widened = (self.dtype, "b") if self.quantized else ("float16", "ab")
        aligned = "".join(x for x in "abc" if x in self.aligned + widened)
        plain = GemmProblem(*self.shape, dtype, self.precision, self.layout, aligned, False, self.activation)
        dtypes = dtype, dtype, self.dtypes[2]
        return FusedProblem(**asdict(plain), dtypes=dtypes, epilogue=self.epilogue, b_parts=self.b_parts)

    @property
    def expanded(self) -> str:
        """The factor of a complex product whose elements become 2×2 real blocks, if any. See `embedding`."""
        return "b" if not self.thin else "a" if self.thin == "m" and self.operand("b").k_major else ""

    @property
    def _real_layout(self) -> str:
        return {"b": "row,row", "a": "row,col", "": "col,row"}[self.expanded]

    def is_copied(self, factor: Operand) -> bool:
        """Whether the real product reads a copy of this complex factor."""
        wanted = self._real_layout.split(",")[factor.name == "b"]
        return factor.name == self.expanded or factor.row_major != (wanted == "row")

    def real_shape(self, shape: Shape) -> Shape:
        undoubled = {"b": "m", "a": "n", "": "k"}[self.expanded]
        return shape._replace(**{side: 2 * getattr(shape, side) for side in "mnk" if side != undoubled})

    @property
    def real(self) -> "GemmProblem":
        """The real product that computes a complex one. Whatever it has in a workspace is aligned."""
        a, b, _ = self.operands
        staged = {"a": self.is_copied(a), "b": self.is_copied(b), "c": self.thin}
        aligned = "".join(x for x in "abc" if staged[x] or x in self.aligned)
        shape, weights = self.real_shape(self.shape), self.weights and not staged["b"]
        return GemmProblem(*shape, self.real_dtype, self.precision, self._real_layout, aligned, weights)

    def distance(self, other: "GemmProblem") -> float:
        """A narrow or complex problem may take a kernel for the product after its passes, but not the reverse."""
        if self.is_complex and not other.is_complex:
            return self.real.distance(other)
        if self.is_narrow and not other.is_narrow:
            return 2.0 + self.unpacked.distance(other) if self.can_unpack else math.inf
        alike = self.itemsize == other.itemsize == 2 and self.quantized == other.quantized  # They run the same kernels.
        if self.kind != other.kind and not alike:
            return math.inf
        doublings = sum(abs(math.log2(mine / theirs)) for mine, theirs in zip(self.shape, other.shape, strict=True))
        doublings += 1.0 * (self.scheme != other.scheme)
        doublings += 0.5 * (self.dtype != other.dtype) + 0.25 * (self.activation != other.activation)
        doublings += 2.0 * (self.weights != other.weights) + 4.0 * (self.thin != other.thin)
        return doublings + 4.0 * (self.layout != other.layout) + len(set(self.aligned) ^ set(other.aligned))


class FusedProblem(GemmProblem, frozen=True, kw_only=True):
    """A product with an epilogue, or with operands of several types. It is never stored: a table names no code."""

    dtypes: tuple[str, ...]
    epilogue: Epilogue
    b_parts: int = 1  # Unless it is gated, part i starts at the column that is the size `b{i}_start`.
    scales: tuple[AuxOperand, ...] = ()


@functools.cache
def scale_operands(names: tuple[str, ...], b_parts: int) -> tuple[AuxOperand, ...]:
    """Describes the named arrays of scales and zero points. Each part of B has its own."""
    dtypes = {"a_scale": "float32", "b_scale": "float32", "b_zero": "int8"}
    return tuple(AuxOperand(name, dtypes[name], parts=1 if name == "a_scale" else b_parts) for name in names)


def gated_width(n: int, activation: str) -> int:
    """The width of the result of a gated activation."""
    if n % 2:
        raise InputError(f"{activation} needs an even width, half of it for the gate; got {n}")
    return n // 2


@functools.cache
def _operands(dtypes: tuple[str, ...], layout: str, aligned: str) -> tuple[Operand, ...]:
    described = zip("abc", dtypes, [*layout.split(","), "row"], strict=True)
    return tuple(
        Operand.given(x, dtype, row_major=order == "row", aligned=x in aligned) for x, dtype, order in described
    )


def problem_of_call(
    shape: Shape,
    dtypes: Sequence[str],
    precision: str,
    stored: Sequence[Storage],
    offsets: Sequence[int],
    scheme: Scheme,
) -> GemmProblem:
    """`dtypes`, `stored` and `offsets` describe A, B and C. An offset counts the bytes past an aligned address."""
    layout = ",".join("row" if storage.row_major else "col" for storage in stored[:2])
    described = zip("abc", dtypes, stored, offsets, strict=True)
    aligned = "".join(x for x, dtype, storage, offset in described if storage.aligned(offset, ITEMSIZE[dtype]))
    thin = thin_side(shape, stored[0].row_major) if dtypes[0] in REAL_DTYPE else ""
    return GemmProblem(*shape, dtype_of_problem(dtypes[0]), precision, layout, aligned, False, "", *scheme, thin)


def thin_side(shape: Shape, a_is_row_major: bool) -> str:
    """The side of a complex product that is so short that copying the large factor would cost more than a pass over C.

    A row-major A is never copied, so with that only M counts.
    """
    m, n, k, batch = shape
    sides = [("m", m, n)] + [("n", n, m)] * (not a_is_row_major)
    large = (side for side in sides if batch * side[2] * k >= LEAST_THIN_ELEMENTS)
    return next((name for name, short, long in large if THIN_RATIO * short <= min(long, k)), "")


def dense_problem(
    size: int | Sequence[int], dtype: str, precision: str, layout: str, batch: int, activation: str, scheme: Scheme
) -> GemmProblem:
    """The problem of a call on freshly allocated arrays."""
    try:
        sides = [*map(operator.index, size if isinstance(size, Iterable) else [size])]
        m, n, k = sides * 3 if len(sides) == 1 else sides
        batch = operator.index(batch)
    except (TypeError, ValueError):
        raise InputError(f"a GEMM size is N or (M, N, K), and a batch is a whole number; got {size!r}") from None
    given = GemmProblem(m, n, k, batch, dtype, precision, layout, "", False, activation, *scheme)
    width, stored = gated_width(n, activation) if activation in GATED else n, []
    for operand, (rows, columns) in zip(given.operands, [(m, k), (k, n), (m, width)], strict=True):
        strides = (rows * columns, columns, 1) if operand.row_major else (rows * columns, 1, rows)
        storage = Storage.of((batch, rows, columns), strides, output=operand.name == "c")
        assert storage is not None
        stored.append(storage)
    if scheme.quantized:
        stored[1] = Storage(False, round_up(k, BLOCK), 0)
    second_part = (n - width) * (1 if stored[1].row_major else stored[1].ld) * given.itemsize
    plain = problem_of_call(given.shape, given.dtypes, precision, stored, (0, second_part, 0), scheme)
    return replace(plain, activation=activation)
