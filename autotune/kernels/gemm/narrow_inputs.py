"""Inputs with which a product of narrow operands is checked, made and multiplied on the host."""

import math

import numpy as np

from autotune.kernels import arrays
from autotune.kernels.expr import ceil_div
from autotune.kernels.gemm.operand import part_names
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.quantization import BLOCK, E4M3, E5M2
from autotune.kernels.gemm.reference import product

_PERIODS = ((31, 37), (7, 11), (2, 3))  # rows and columns; primes, which no tile divides
_MOST_TERMS = 2**20  # in one period of an operand
_BLOCK_PERIOD = 3  # blocks of B's scales along N
_MOST_INTEGER_SUM = 2**22  # so that float32 adds exactly, in any order and with a scale of 2


def float8_values(dtype: str) -> np.ndarray:
    """The value of each byte."""
    codes = np.arange(256, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        if dtype == E5M2:
            return (codes << 8).view(np.float16).astype(float)
        values = 256 * ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16).astype(float)
    return np.where(codes & 0x7F == 0x7F, np.nan, values)


def rounded(values: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """The bits of nearby values that the dtype holds, and those values."""
    if dtype in (E4M3, E5M2):
        table = float8_values(dtype)
        positive = table[:128][np.isfinite(table[:128])]
        bits = np.searchsorted((positive[1:] + positive[:-1]) / 2, abs(values)) + 128 * (values < 0)
        return bits.astype(np.uint8), table[bits]
    if dtype in ("int4", "int8"):
        return values.astype(np.int8).view(np.uint8), values
    return (bits := arrays.to_bits(values, dtype)), arrays.from_bits(bits, dtype).astype(float)


def packed_weights(bits: np.ndarray, dtype: str) -> np.ndarray:
    """Takes a byte for each K and column, and gives each column's bytes in the kernels' layout."""
    columns = np.pad(bits.T, [(0, 0), (0, -len(bits) % BLOCK)])
    if dtype != "int4":
        return columns
    nibbles = columns.reshape(len(columns), -1, 2, 2, 32).transpose(0, 1, 4, 2, 3)
    return np.reshape(nibbles[..., 0] | nibbles[..., 1] << 4, (len(columns), -1))


class Period:
    """A few rows of A and columns of B over the whole of K, with their scales and the epilogue's operands.

    With `integers`, every sum is exact in float32. `bits` has each array, by batch, row and column.
    """

    def __init__(self, problem: GemmProblem, *, integers: bool) -> None:
        self._problem, self._integers, self._random = problem, integers, np.random.default_rng(0)
        rows, columns = next((p for p in _PERIODS if p[1] * problem.k <= _MOST_TERMS), _PERIODS[-1])
        self._batch, rows, self._columns = min(problem.batch, 2), min(problem.m, rows), min(problem.columns, columns)
        self.bits: dict[str, np.ndarray] = {}
        a = self._a(rows)
        self.products = [self._times_b(a, name) for name in part_names("b", problem.b_parts)]
        shape = self.products[0].shape
        self.typical = math.sqrt(self._mean_square * math.prod(shape))  # a product's expected norm
        self.aux: dict[str, np.ndarray] = {}
        for x in problem.epilogue.operands:
            drawn = self._random.normal(size=(shape[0], 1 if x.one_row else rows, shape[2]))
            self.aux[x.name] = self._keep(x.name, drawn, x.dtype)

    def _keep(self, name: str, values: np.ndarray, dtype: str) -> np.ndarray:
        """Rounds an array's values, keeps their bits, and gives what they have become."""
        self.bits[name], values = rounded(values, dtype)
        return values

    def _drawn(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        if dtype == "int4":
            return self._random.integers(16, size=shape).astype(float)
        if dtype == "int8" and (self._problem.dtypes[2] == "int32" or not self._integers):
            return self._random.integers(-128, 128, shape).astype(float)
        if self._integers:
            return self._random.integers(-3, 4, shape).astype(float)
        return self._random.normal(0, 8 if dtype in (E4M3, E5M2) else 1, shape)

    def _scales(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        drawn = self._random.choice([1.0, 2.0], shape) if self._integers else self._random.uniform(0.01, 0.03, shape)
        return self._keep(name, drawn, "float32")

    def _along_k(self, grouped: np.ndarray, axis: int) -> np.ndarray:
        return grouped.take(np.arange(self._problem.k) // (self._problem.group or self._problem.k), axis)

    def _a(self, rows: int) -> np.ndarray:
        problem, dtype = self._problem, self._problem.dtypes[0]
        a = self._drawn(shape := (self._batch, rows, problem.k), dtype)
        if self._integers:  # More values are zero as K grows, which keeps the sums exact.
            a *= self._random.random(shape) < _MOST_INTEGER_SUM / (256 * problem.k)
        if problem.activations:  # Each row's scale is a power of two, and no value is near a tie.
            a = rounded(np.clip(a, -6, 6) * 64, E4M3)[1] / 64
            a[..., 0] = 448 / 64
            self._keep("a", a * (1 + (abs(a) < 7) * self._random.uniform(-1, 1, shape) / 128), dtype)
            return np.asarray(a)
        a = self._keep("a", a, dtype)
        if any(scale.name == "a_scale" for scale in problem.scales):
            a = a * self._along_k(self._scales("a_scale", (*shape[:2], ceil_div(problem.k, BLOCK))), 2)
        return a

    def _times_b(self, a: np.ndarray, name: str) -> np.ndarray:
        problem, dtype, part, columns = self._problem, self._problem.dtypes[1], name[1:], self._columns
        b = self._keep(name, self._drawn((1 if problem.quantized else self._batch, problem.k, columns), dtype), dtype)
        if problem.quantized:
            self.bits[name] = np.ascontiguousarray(packed_weights(self.bits[name][0], dtype)[None])
            zeros = np.full(grouped := (1, problem.scheme.groups(problem.k), columns), problem.scheme.usual_zero)
            zeros = self._keep(f"b_zero{part}", self._drawn(grouped, dtype), "int8") if problem.zero_point else zeros
            scaled = [(b - self._along_k(zeros, 1)) * self._along_k(self._scales(f"b_scale{part}", grouped), 1)]
        elif any(scale.name == "b_scale" for scale in problem.scales):
            blocks = self._scales(f"b_scale{part}", (self._batch, ceil_div(problem.k, BLOCK), _BLOCK_PERIOD))
            scaled = [b * self._along_k(blocks[..., [index]], 1) for index in range(_BLOCK_PERIOD)]
        else:
            scaled = [b]
        self._mean_square = problem.k * np.mean(a**2) * np.mean(scaled[0] ** 2)
        products = np.stack([product(a, np.broadcast_to(x, (len(a), *x.shape[1:]))) for x in scaled], -1)
        at = np.arange(min(problem.columns, columns * BLOCK * len(scaled)) if len(scaled) > 1 else columns)
        return np.ascontiguousarray(products[:, :, at % columns, at // BLOCK % len(scaled)])
