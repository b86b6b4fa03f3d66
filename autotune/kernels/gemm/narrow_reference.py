"""Verifying a product of narrow operands: exactly on small integers, and against float64 on the dequantized values.

The device repeats a `Period` of the inputs. C then repeats too, so NumPy's result for one period checks every element.
"""

from collections.abc import Mapping

import numpy as np

from autotune.backends.interface import Context, View
from autotune.errors import WrongResultError
from autotune.kernels import arrays
from autotune.kernels.expr import round_up
from autotune.kernels.gemm.epilogue import GATE, AuxOperand
from autotune.kernels.gemm.narrow_inputs import Period, rounded
from autotune.kernels.gemm.operand import ALIGNMENT, Operand, TypedArray, part_names
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.reference import ROUNDOFF, curving_alpha, error_bound, exact_margin, norm
from autotune.kernels.harness import ColdOperand, Harness, Launcher

_FLOAT8_SUMS = 2.0**-11  # Hopper's instruction truncates each of a block's terms to about 13 bits.


class NarrowHarness(Harness):
    def __init__(self, context: Context, problem: GemmProblem) -> None:
        super().__init__(context)
        self.problem, self.sizes, self._random = problem, problem.sizes, np.random.default_rng(0)
        self.scalars = (1.0, 0.0, *[0.75] * len(problem.epilogue.scalars[2:]))
        self._is_exact = problem.dtypes[2] == "int32"
        self.error_bound = 0.0 if self._is_exact else _error_bound(problem)
        self._matrices: dict[str, View] = {}  # by batch, row and column; a weight's by column and byte
        for x in problem.operands:
            self._place(x)
        for aux in (*problem.epilogue.operands, *problem.scales):
            self._place_strided(aux)
        self._integers, self._randoms = (Period(problem, integers=integers) for integers in (True, False))
        self._inputs = {
            period: {name: self.send(bits, self._matrices[name].dtype) for name, bits in period.bits.items()}
            for period in (self._integers, self._randoms)
        }

    def _place(self, x: Operand) -> None:
        """B's parts lie one after the other in one allocation."""
        problem, names = self.problem, part_names(x.name, self.problem.b_parts if x.name == "b" else 1)
        batch, ld, stride = problem.batch, self.sizes[f"ld{x.name}"], self.sizes[f"stride_{x.name}"]
        rows, length = x.stored_shape(problem.shape._replace(n=problem.columns))
        if x.name == "b" and problem.quantized:
            batch, ld, length = 1, *[ld * problem.scheme.bits // 8] * 2
            shape, strides, stride = (1, rows, length), (0, ld, 1), rows * ld
        elif x.row_major:
            shape, strides = (batch, rows, length), (stride, ld, 1)
        else:
            shape, strides = (batch, length, rows), (stride, 1, ld)
        size, shifted = round_up(batch * stride, ALIGNMENT), not x.aligned and ld * x.itemsize % ALIGNMENT == 0
        whole = self.guarded(len(names) * size, _stored(x), int(shifted))
        for index, name in enumerate(names):
            self.operands[name] = whole.window(index * size, (batch * stride,), (1,))
            self._matrices[name] = self.operands[name].window(0, shape, strides)
        if x.name == "b":
            self._b = whole

    def _place_strided(self, aux: AuxOperand) -> None:
        problem, strides = self.problem, [self.sizes[stride] for stride in aux.strides]
        sides = (
            problem.scale_shape(aux) if aux in problem.scales else (1 if aux.one_row else problem.m, problem.columns)
        )
        shape = (problem.batch if strides[0] else 1, *sides)
        size = 1 + sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True))
        for name in aux.arrays:
            self.operands[name] = self.guarded(size, _stored(aux), int(not aux.aligned))
            self._matrices[name] = self.operands[name].window(0, shape, strides)

    @property
    def cold(self) -> ColdOperand | None:
        """The copies hold bytes that are finite in every type."""
        if not self.problem.weights:
            return None
        values = self.send(self._random.integers(256, size=2**14, dtype=np.uint8) & 0xBF, "uint8")
        return ColdOperand(self._b, values, self.problem.flops)

    def _run(self, launch: Launcher, case: Period, alpha: float, beta: float) -> np.ndarray:
        """Gives one period of what C should then hold. Where beta is not zero, C starts as a period of its own."""
        c, dtype, epilogue = self._matrices["c"], self.problem.dtypes[2], self.problem.epilogue
        for name, period in self._inputs[case].items():
            arrays.repeat(self.context, self.stream, self._matrices[name], period)
        self.poison(self.operands["c"])
        before = np.zeros(())
        if beta:
            bits, before = rounded(self._random.standard_normal(case.products[0].shape), dtype)
            arrays.repeat(self.context, self.stream, c, self.send(bits, dtype))
        self.run_checked(launch, self.operands["c"], *(scalars := (alpha, beta, *self.scalars[2:])))
        ld = self.sizes["ldc"]
        padding = self.operands["c"].window(c.shape[2], (c.shape[0] * c.shape[1], ld - c.shape[2]), (ld, 1))
        self.require_poison(padding, "between the rows of its output")
        given: Mapping[str, object] = {**case.aux, **dict(zip(epilogue.scalars, scalars, strict=True))}
        expected = epilogue.reference(case.products[-1], before, {**given, GATE: alpha * case.products[0]})
        return np.broadcast_to(expected, case.products[-1].shape)

    def quick_check(self, launch: Launcher) -> None:
        problem, c, count = self.problem, self._matrices["c"], self.send(np.zeros(1, np.uint32), "uint32")
        alpha = 1.0 if problem.epilogue.is_linear else curving_alpha(self._integers.products[-1])
        expected = self._run(launch, self._integers, alpha, 0.0)
        if self._is_exact:
            twin = self.guarded(self.operands["c"].size, "uint32")
            period = self.send(expected.astype(np.int32), "uint32")
            arrays.repeat(self.context, self.stream, twin.window(0, c.shape, c.strides), period)
            arrays.mark_difference(self.context, self.stream, count, twin, self.operands["c"])
        else:
            margin = exact_margin(problem, expected) * (c.dtype != "float32" or not problem.epilogue.is_linear)
            bounds = (self.send(arrays.to_bits(expected + x, c.dtype), c.dtype) for x in (-margin, margin))
            arrays.count_outside(self.context, self.stream, count, c, *bounds)
        if self.fetch_bits(count).item():
            raise WrongResultError("it is wrong on small integers")

    def error(self, launch: Launcher) -> float:
        epilogue, products = self.problem.epilogue, self._randoms.products
        alpha, beta = (1.0, 0.0) if self._is_exact else (curving_alpha(products[-1]), 0.25 * (not epilogue.is_gated))
        expected, c = self._run(launch, self._randoms, alpha, beta), self._matrices["c"]
        period = c._replace(shape=expected.shape)
        found = self.fetch_bits(period).view(np.int32) if self._is_exact else self.fetch(period)
        return norm(found - expected) / max(norm(expected), abs(alpha) * self._randoms.typical)


def _stored(x: TypedArray) -> str:
    """The dtype under which the kernels over arrays move its elements."""
    return "uint8" if x.itemsize <= 1 else "uint32" if x.dtype == "int32" else x.dtype


def _error_bound(problem: GemmProblem) -> float:
    """Weights that are unpacked, and rows that are rounded to float8, are then rounded to A's dtype."""
    rounding = 3 * ROUNDOFF[problem.dtype] if problem.quantized else 0
    return error_bound(problem) + rounding + _FLOAT8_SUMS * ("float8" in (problem.dtype, problem.activations))
