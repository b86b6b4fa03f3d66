"""The tiled kernel for a complex product, which expands B in registers and so needs no copy of it.

Each odd row of the expanded B is the row above it times i, so one fragment serves both. B's real and imaginary parts
get separate rows in shared memory. Both parts of a number then arrive in the same register bank, and the compiler can
keep the two accumulators that they meet in the other. Interleaved parts would make every other multiply-add conflict.

To conjugate one factor, the copy exchanges those rows, which makes i·conj(B) of B. The epilogue takes the i out again.
"""

import dataclasses

from autotune.kernels.expr import Number, minimum
from autotune.kernels.gemm import embedding
from autotune.kernels.gemm.operand import Operand, Shape
from autotune.kernels.gemm.tiled import Tiled
from autotune.kernels.plan import Launch
from autotune.kernels.space import Conditions

_BANKS = 32


class ComplexTiled(Tiled):
    """`Tiled` for a complex B that it expands itself. Its sides count reals, as those of the real product do."""

    name = "complex_tiled"
    expands_b = True
    thin_edges = 0

    def why_unsupported(self) -> str | None:
        is_usual = self.complex and not self.complex.thin and self.complex.operand("b").row_major
        return None if is_usual else f"{self.name} is for complex products with a row-major B, and no thin ones"

    def suits_shape(self, shape: Shape) -> Number:
        return super().suits_shape(shape) & (self.why_unsupported() is None)

    def parts(self, operand: Operand) -> int:
        return 2 if operand.name == "b" else 1

    def run(self, operand: Operand) -> Number:
        extent = self.thread_n // 2
        return minimum(extent & -extent, self.widest) if operand.name == "b" else super().run(operand)

    def load_width(self, operand: Operand) -> Number:
        return 1 if operand.name == "b" else super().load_width(operand)

    def smem_pad(self, operand: Operand) -> Number:
        """A warp's real and imaginary parts go to different banks."""
        return (_BANKS // 2 - self.tile_n // 2) % _BANKS if operand.name == "b" else super().smem_pad(operand)

    def constraints(self) -> Conditions:
        yield "whole complex numbers in a thread", self.thread_n % 2 == 0
        yield from super().constraints()
        yield "two complex numbers of K in a slice", self.tile_k >= 4 * self.slices
        yield "a pair of threads for the two parts", self.threads >= 2

    def mainloop(self) -> Launch:
        launch = super().mainloop()
        return dataclasses.replace(launch, arguments={**launch.arguments, **embedding.FACTORS})
