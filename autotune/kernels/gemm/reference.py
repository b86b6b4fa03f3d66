"""Verifying a GEMM: exactly on small integers, and against float64 on random inputs."""

import copy
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.backends.interface import Context, View
from autotune.errors import WrongResultError
from autotune.kernels import arrays
from autotune.kernels.gemm.epilogue import GATE
from autotune.kernels.gemm.operand import ALIGNMENT, Shape, part_names
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.harness import ColdOperand, Harness, Launcher

ROUNDOFF = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}
_INPUT_ROUNDOFF = {"ieee": 0.0, "split": 2.0**-22, "tf32": 2.0**-11}
CHOICES = 2**14  # distinct values that an operand is drawn from
_SAMPLED_TERMS = 2**19  # of A, and of B, that the host reads for its reference
_PERIODS = Shape(m=31, n=37, k=4093, batch=3)  # primes, which no tile divides
_EPILOGUE_ROUNDINGS = 16  # OpenCL allows `erfc` and `pow` that many
_CURVED = 1.5  # a deviation of an activation's input at which it is far from linear


def error_bound(problem: GemmProblem) -> float:
    """Bounds the relative error in the Frobenius norm, from rounding the inputs, K additions, the epilogue and C."""
    adding = 2 * ROUNDOFF[problem.accumulator] * (math.sqrt(problem.k) + 1)
    epilogue = 0 if problem.epilogue.is_linear else _EPILOGUE_ROUNDINGS * ROUNDOFF[problem.accumulator]
    return 2 * _INPUT_ROUNDOFF[problem.precision] + adding + epilogue + 3 * ROUNDOFF[problem.dtypes[2]]


def exact_margin(problem: GemmProblem, expected: np.ndarray) -> np.ndarray:
    """How far each element may be from `expected` where its sum is exact, for the roundings of the epilogue and C."""
    epilogue = 8 * _EPILOGUE_ROUNDINGS * ROUNDOFF[problem.accumulator] * max(_CURVED, np.abs(expected).max())
    return np.asarray(4 * ROUNDOFF[problem.dtypes[2]] * np.abs(expected) + epilogue)


class GemmHarness(Harness):
    """B is one allocation, and its later parts are windows of it, unless they would then not be aligned as promised."""

    def __init__(self, context: Context, problem: GemmProblem) -> None:
        super().__init__(context)
        self.problem, self.sizes, self.error_bound = problem, problem.sizes, error_bound(problem)
        self.scalars = (1.0, 0.0, *[0.75] * len(problem.epilogue.scalars[2:]))
        self._aux = {aux.name: aux for aux in problem.epilogue.operands}
        for x in problem.operands:
            # An operand starts aligned, as a fresh array does, unless that is the only way for it not to be.
            shifted = not x.aligned and self.sizes[f"ld{x.name}"] * x.itemsize % ALIGNMENT == 0
            self.operands[x.name] = self.guarded(self._elements(x.name), x.dtype, int(shifted))
        for aux in self._aux.values():
            self.operands[aux.name] = self.guarded(self._elements(aux.name), aux.dtype, int(not aux.aligned))
        self._place_parts()
        random = np.random.default_rng(0)
        self._integers = self._choices(exact_integers(random, problem.dtypes[2], problem.k))
        self._randoms = self._choices(random.standard_normal(CHOICES // 2))
        if problem.epilogue.is_linear:
            self._weights = self.send(random.integers(2**32, size=CHOICES, dtype=np.uint32) | 1, "uint32")
            self._fill("ab", self._integers)
            self._column_weights = self.context.empty(self.stream, (problem.n,), "uint32")
            self.fill(self._column_weights, self._weights)
            self._column_weights = self._column_weights.window(0, (problem.batch, problem.n), (0, 1))
            self._checksums = self.fetch_bits(self._project("a", self._project("b", self._column_weights)))
        self._fill(["a", "b", *self._aux], self._randoms)
        a = self.fetch(sample(self.matrices("a"), self.problem.k, 0, 1))
        factors = [self.fetch(sample(b, self.problem.k, 0, 2)) for b in self._factors()]
        self._products = [product(a, b) for b in factors]
        self._typical = max(math.sqrt(product(a**2, factors[-1] ** 2).sum()), norm(self._products[-1]))

    def reshaped(self, problem: GemmProblem, sizes: Mapping[str, int]) -> "GemmHarness":
        """A harness that times another product but cannot check it. It shares this one's memory, which grows."""
        other = copy.copy(self)
        other.problem, other.sizes = problem, problem.sizes | dict(sizes)
        for x in (*problem.operands, *problem.epilogue.operands):
            if (count := other._elements(x.name)) > self.operands[x.name].size:
                self.operands[x.name] = self.guarded(count + count // 4, x.dtype)
                self.fill(self.operands[x.name], self._randoms[x.dtype], seed=_seed(x.name))
        other.operands = dict(self.operands)
        other._place_parts()
        other._copy_parts()
        return other

    @property
    def cold(self) -> ColdOperand | None:
        b = self.operands["b"].window(0, (self.problem.batch * self.sizes["stride_b"],), (1,))
        return ColdOperand(b, self._randoms[b.dtype], self.problem.flops) if self.problem.weights else None

    def _choices(self, values: np.ndarray) -> dict[str, View]:
        """The values with both signs on the device, in each operand's dtype."""
        signed, dtypes = np.concatenate([values, -values]), {view.dtype for view in self.operands.values()}
        return {dtype: self.send(arrays.to_bits(signed, dtype), dtype) for dtype in dtypes}

    def _elements(self, name: str) -> int:
        return self.problem.batch * self.sizes[self._aux[name].strides[0] if name in self._aux else f"stride_{name}"]

    def matrices(self, name: str) -> View:
        """A, the whole of B, C or an auxiliary operand, by batch, row and column."""
        problem = self.problem
        if aux := self._aux.get(name):
            shape = (problem.batch, 1 if aux.one_row else problem.m, problem.columns)
            return self.operands[name].window(0, shape, [self.sizes[stride] for stride in aux.strides])
        return problem.matrices(name, self.operands[name], self.sizes)

    def _parts(self, name: str) -> list[View]:
        whole, edges = self.matrices(name), itertools.pairwise([*self.problem.part_starts, self.problem.n])
        return [
            whole.window(start * whole.strides[2], (*whole.shape[:2], end - start), whole.strides)
            for start, end in edges
        ]

    def _factors(self) -> list[View]:
        """What A is multiplied by: B, or its two halves if it is gated."""
        return self._parts("b") if self.problem.epilogue.is_gated else [self.matrices("b")]

    def _place_parts(self) -> None:
        """An auxiliary operand's later parts are always copies, so that no kernel reaches them through the first."""
        self._copies: list[tuple[View, View]] = []
        for name, parts in {"b": self.problem.b_parts, **{x.name: x.parts for x in self._aux.values()}}.items():
            whole = self.operands[name]
            for array, part in zip(part_names(name, parts)[1:], self._parts(name)[1:], strict=False):
                if name == "b" and not ("b" in self.problem.aligned and part.address % ALIGNMENT):
                    self.operands[array] = part
                else:
                    self.operands[array] = self.guarded(whole.size, whole.dtype)
                    self._copies.append((self.operands[array].window(0, part.shape, part.strides), part))

    def _copy_parts(self) -> None:
        for target, source in self._copies:
            arrays.copy(self.context, self.stream, target, source)

    def _padding(self, name: str) -> View:
        (rows, length), ld = self.problem.stored_shape(self.problem.operand(name)), self.sizes[f"ld{name}"]
        return self.operands[name].window(length, (self.problem.batch * rows, ld - length), (ld, 1))

    def _fill(self, names: Iterable[str], values: Mapping[str, View]) -> None:
        for name in names:
            self.fill(self.operands[name], values[self.operands[name].dtype], seed=_seed(name))
            if name not in self._aux:
                self.poison_view(self._padding(name))
        self._copy_parts()

    def _project(self, name: str, weights: View) -> View:
        matrices = self.matrices(name)
        sums = self.send(np.zeros(matrices.shape[:2], np.uint32), "uint32")
        arrays.project(self.context, self.stream, sums, matrices, weights)
        return sums

    def _run(self, launch: Launcher, scalars: Sequence[float]) -> None:
        self.run_checked(launch, self.operands["c"], *scalars)
        self.require_poison(self._padding("c"), "between the rows of its output")

    def quick_check(self, launch: Launcher) -> None:
        """Checks every element on small integers. For a linear epilogue it is Freivalds' check, C·w = −A·(B·w)."""
        if not self.problem.epilogue.is_linear:
            self._check_periodic(launch)
            return
        self._fill("ab", self._integers)
        self.poison(self.operands["c"])
        self._run(launch, (-1.0, 0.0))
        wrong = self.fetch_bits(self._project("c", self._column_weights)) != -self._checksums
        if wrong.any():
            raise WrongResultError(f"{wrong.sum()} of {wrong.size} rows are wrong on small integers")

    @functools.cached_property
    def _periodic(self) -> tuple[list[tuple[View, View]], tuple[float, ...], list[View]]:
        """Each input with one period of values for it, the scalars, and the bounds on one period of C."""
        problem, random, inputs = self.problem, np.random.default_rng(0), []
        m, n, k, batch = map(min, problem.shape._replace(n=problem.columns), _PERIODS)

        def period(whole: View, values: np.ndarray) -> np.ndarray:
            bits = arrays.to_bits(values, whole.dtype)
            inputs.append((whole, self.send(bits, whole.dtype)))
            return arrays.from_bits(bits, whole.dtype).astype(np.float64)

        repeats = (problem.k + k - 1 - np.arange(k)) // k
        a = period(self.matrices("a"), random.integers(-2, 3, (batch, m, k))) * repeats
        products = [product(a, period(b, random.integers(-2, 3, (batch, k, n)))) for b in self._factors()]
        aux = {
            x.name: period(self.matrices(x.name), random.standard_normal((batch, 1 if x.one_row else m, n)))
            for x in self._aux.values()
        }
        scalars = (curving_alpha(products[-1]), 0.0, *self.scalars[2:])
        expected, dtype = self._expected(products, np.zeros(()), scalars, aux), problem.dtypes[2]
        margin = exact_margin(problem, expected)
        return inputs, scalars, [self.send(arrays.to_bits(expected + x, dtype), dtype) for x in (-margin, margin)]

    def _check_periodic(self, launch: Launcher) -> None:
        """Inputs that repeat along each axis give a C that repeats, so NumPy's result for one period checks all of it.

        A and B hold small integers, whose sums are exact in any order.
        """
        inputs, scalars, bounds = self._periodic
        for whole, period in inputs:
            arrays.repeat(self.context, self.stream, whole, period)
        self._copy_parts()
        self.poison(self.operands["c"])
        self._run(launch, scalars)
        count, c = self.send(np.zeros(1, np.uint32), "uint32"), self.matrices("c")
        arrays.count_outside(self.context, self.stream, count, c, *bounds)
        if wrong := self.fetch_bits(count).item():
            raise WrongResultError(f"{wrong} of {c.size} elements are wrong after the epilogue")

    def _expected(
        self, products: Sequence[np.ndarray], c: np.ndarray, scalars: Sequence[float], aux: Mapping[str, Any]
    ) -> np.ndarray:
        epilogue = self.problem.epilogue
        given = {**aux, **dict(zip(epilogue.scalars, scalars, strict=True)), GATE: scalars[0] * products[0]}
        return np.broadcast_to(epilogue.reference(products[-1], c, given), products[-1].shape)

    def error(self, launch: Launcher, beta: float = 0.25) -> float:
        epilogue = self.problem.epilogue
        alpha = -0.5 if epilogue.is_linear else curving_alpha(self._products[-1])
        scalars = (alpha, beta := 0.0 if epilogue.is_gated else beta, *self.scalars[2:])
        self._fill([*"abc", *self._aux], self._randoms)
        aux = {name: self.fetch(sample(self.matrices(name), self.problem.k, 0, 1, 2)) for name in self._aux}
        before = self.fetch(of_c := sample(self.matrices("c"), self.problem.k, 0, 1, 2))
        self._run(launch, scalars)
        expected = self._expected(self._products, before, scalars, aux)
        scale = math.hypot(alpha * self._typical, beta * norm(before))
        return norm(self.fetch(of_c) - expected) / (scale if epilogue.is_linear else max(scale, norm(expected)))


def sample(view: View, k: int, *axes: int) -> View:
    """Evenly spaced elements along those axes, ending at the last."""
    most = min(32, max(2, _SAMPLED_TERMS // k))
    offset, shape, strides = 0, list(view.shape), list(view.strides)
    for axis in axes:
        shape[axis] = min(view.shape[axis], most if axis else 2)
        skip = max(1, ((view.shape[axis] - 1) // max(1, shape[axis] - 1) - 1) | 1)
        offset += (view.shape[axis] - 1 - (shape[axis] - 1) * skip) * strides[axis]
        strides[axis] *= skip
    return view.window(offset, shape, strides)


def exact_integers(random: np.random.Generator, dtype: str, k: int) -> np.ndarray:
    """Draws small integers to fill operands with.

    More are zero as K grows, so that sums of products stay ten deviations below what `dtype` holds exactly.
    """
    density = min(1.0, 1 / ROUNDOFF[dtype] / (50 * math.sqrt(k)))
    return np.asarray(random.choice([-3, -2, -1, 1, 2, 3], CHOICES // 2) * (random.random(CHOICES // 2) < density))


def _seed(name: str) -> int:
    return sum(name.encode())


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiplies batches by einsum, since BLAS's threads would go on spinning while a CPU kernel is timed."""
    return np.asarray(np.einsum("bik,bkj->bij", a, b))


def curving_alpha(sums: np.ndarray) -> float:
    """A power of two, negated, that brings the product to where activations curve."""
    deviation = max(1.0, norm(sums) / math.sqrt(sums.size))
    return -(2.0 ** round(math.log2(_CURVED / deviation)))


def norm(values: np.ndarray) -> float:
    return math.sqrt(np.square(values).sum())
