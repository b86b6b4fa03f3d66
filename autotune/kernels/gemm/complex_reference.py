"""Verifying a complex GEMM: exactly on Gaussian integers, and against complex128 on random inputs."""

import math

import numpy as np

from autotune.backends.interface import Context, View
from autotune.errors import WrongResultError
from autotune.kernels import arrays
from autotune.kernels.gemm.embedding import plan_scalars
from autotune.kernels.gemm.operand import ALIGNMENT
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.reference import CHOICES, error_bound, exact_integers, norm, product, sample
from autotune.kernels.harness import ColdOperand, Harness, Launcher
from autotune.kernels.plan import Plan


class ComplexHarness(Harness):
    """The operands are arrays of real numbers, and a launcher takes a complex alpha and beta, as a library's does."""

    scalars = (1.0, 0.0)

    def __init__(self, context: Context, problem: GemmProblem) -> None:
        super().__init__(context)
        self.problem, self.sizes, self.error_bound = problem, problem.sizes, error_bound(problem.real)
        real, random = problem.accumulator, np.random.default_rng(0)
        for x in problem.operands:
            shifted = not x.aligned and self.sizes[f"ld{x.name}"] * x.itemsize % ALIGNMENT == 0
            offset = shifted * ALIGNMENT // x.itemsize  # real numbers, which make half of the alignment
            self.operands[x.name] = self.guarded(2 * problem.batch * self.sizes[f"stride_{x.name}"], real, offset)
        self._integers, self._randoms = (
            self.send(arrays.to_bits(np.concatenate([values, -values]), real), real)
            for values in (exact_integers(random, real, 2 * problem.k), random.standard_normal(CHOICES // 2))
        )
        weights = self.send(random.integers(2**32, size=problem.n, dtype=np.uint32) | 1, "uint32")
        self._weights = weights.window(0, (problem.batch, problem.n), (0, 1))
        self._fill("ab", self._integers)
        (rr, ir), (ri, ii) = (map(self.fetch_bits, self._project("a", x)) for x in self._project("b", self._weights))
        self._checksums = np.stack([rr - ii, ri + ir])
        self._fill("ab", self._randoms)
        a, b = self._sampled("a", 0, 1), self._sampled("b", 0, 2)
        self._product = product(a, b)
        self._typical = max(math.sqrt(product(abs(a) ** 2, abs(b) ** 2).sum()), norm(abs(self._product)))

    @property
    def cold(self) -> ColdOperand | None:
        return ColdOperand(self.operands["b"], self._randoms, self.problem.flops) if self.problem.weights else None

    def launcher(self, plan: Plan, **overrides: View) -> Launcher:
        launch = super().launcher(plan, **overrides)
        return lambda alpha, beta, **instead: launch(*plan_scalars(self.problem, alpha, beta), **instead)

    def matrices(self, name: str) -> View:
        """A, B or C, by batch, row and column."""
        return self.problem.matrices(name, self.operands[name]._replace(dtype=self.problem.dtype), self.sizes)

    def _padding(self, name: str) -> View:
        (rows, length), ld = self.problem.stored_shape(self.problem.operand(name)), self.sizes[f"ld{name}"]
        return self.operands[name].window(2 * length, (self.problem.batch * rows, 2 * (ld - length)), (2 * ld, 1))

    def _fill(self, names: str, values: View) -> None:
        for name in names:
            self.fill(self.operands[name], values, seed=ord(name))
            self.poison_view(self._padding(name))

    def _project(self, name: str, weights: View) -> list[View]:
        """The real and the imaginary part of the operand times the weights, modulo 2³²."""
        parts = self.matrices(name).parts
        sums = [self.send(np.zeros(parts.shape[:2], np.uint32), "uint32") for _ in range(2)]
        for part, of_part in enumerate(sums):
            matrices = parts.window(part, parts.shape[:3], parts.strides[:3])
            arrays.project(self.context, self.stream, of_part, matrices, weights)
        return sums

    def _sampled(self, name: str, *axes: int) -> np.ndarray:
        return self.fetch(sample(self.matrices(name), self.problem.k, *axes).parts).view(np.complex128)[..., 0]

    def _run(self, launch: Launcher, alpha: complex, beta: complex) -> None:
        self.run_checked(lambda: launch(alpha, beta), self.operands["c"])
        self.require_poison(self._padding("c"), "between the rows of its output")

    def quick_check(self, launch: Launcher) -> None:
        """Freivalds' check, C·w = −A·(B·w), which every element enters."""
        self._fill("ab", self._integers)
        self.poison(self.operands["c"])
        self._run(launch, -1.0, 0.0)
        wrong = (np.stack([*map(self.fetch_bits, self._project("c", self._weights))]) != -self._checksums).any(axis=0)
        if wrong.any():
            raise WrongResultError(f"{wrong.sum()} of {wrong.size} rows are wrong on small integers")

    def error(self, launch: Launcher, beta: complex = 0.25 - 0.125j) -> float:
        alpha = -0.5 + 0.25j
        self._fill("abc", self._randoms)
        before = self._sampled("c", 0, 1, 2)
        self._run(launch, alpha, beta)
        difference = self._sampled("c", 0, 1, 2) - (alpha * self._product + beta * before)
        return norm(abs(difference)) / math.hypot(abs(alpha) * self._typical, norm(abs(beta * before)))
