"""The base of all GEMM variants. It builds kernel arguments and plans from the operands and the epilogue."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

from autotune.backends.device import ITEMSIZE, Device
from autotune.kernels.expr import Expr, Number
from autotune.kernels.gemm import embedding, gate, unpacking
from autotune.kernels.gemm.epilogue import strided_arguments
from autotune.kernels.gemm.operand import ANY_SHAPE, Operand, Shape, conversions, part_names
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.plan import Arguments, Helper, Launch, Plan, Pointer, integers, wide_integers
from autotune.kernels.space import Variant

PRODUCT = "gemm"  # the kernel that has the mainloop
REDUCTION = "reduce_partials"  # the kernel that adds the parts of a split K
SIDES = wide_integers(m=ANY_SHAPE.m, n=ANY_SHAPE.n, k=ANY_SHAPE.k)
BATCH = wide_integers(batch=ANY_SHAPE.batch)


class GemmVariant(Variant):
    """`a` and `b` are the operands as the mainloop reads them: the problem's own, unless a pass packs them first.

    Where the variant does not fuse a gate, `problem` is the second of `gate.halves`, and `unfused` is the whole.
    Where passes prepare narrow operands, `problem` is the product after them, and `narrow` is the one that was posed.
    Where the product is complex, `problem` is the real one that computes it, and `complex` is the one that was posed.
    """

    problem: GemmProblem
    fuses_gate = False  # whether one launch multiplies by both parts of a gated B
    joins_parts = False  # whether one launch serves a B of several matrices side by side
    expands_b = False  # whether the mainloop reads a complex B as it is, so that a row of it serves two of K
    row_threads: Number = unpacking.ROW_THREADS  # in a block of the pass that rounds A to float8

    def __init__(self, device: Device, problem: GemmProblem, values: Mapping[str, Number]) -> None:
        posed, problem = problem, self.as_read(problem)
        super().__init__(device, problem, values)
        self.narrow = posed if posed.is_narrow and problem is not posed else None
        self.complex = posed if posed.is_complex and problem is not posed else None
        self.unfused = problem if problem.epilogue.is_gated and not self.fuses_gate else None
        if self.unfused:
            self.problem = gate.halves(problem)[1]
        self.a, self.b, self.c = problem.operands
        self.acc_size = ITEMSIZE[problem.accumulator]

    @classmethod
    def as_read(cls, problem: GemmProblem) -> GemmProblem:
        """The product that the mainloop computes. Unless a variant reads narrow operands, a pass unpacks them."""
        if problem.is_complex:
            return problem.real
        return unpacking.with_rounded_rows(problem).unpacked if problem.is_narrow else problem

    @property
    def has_pdl(self) -> bool:
        """Whether the device has programmatic dependent launch."""
        return "overlap" in self.device.features

    @property
    def unpacks(self) -> bool:
        return self.narrow is not None and not self.problem.is_narrow

    def why_unsupported(self) -> str | None:
        if self.narrow and self.unpacks and not self.narrow.can_unpack:
            return f"{self.name} takes neither int8 nor scales for blocks"
        return None

    @abstractmethod
    def seconds(self, shape: Shape) -> Number:
        """The cost model: a number for a shape of numbers, and an expression for `ANY_SHAPE`."""

    def packing_seconds(self, shape: Shape) -> Number:
        """The part of `seconds` that goes to passes before the mainloop."""
        return 0.0

    def reduction_seconds(self, shape: Shape) -> Number:
        """The part of `seconds` that goes to the pass that adds split-K's parts."""
        return 0.0

    def suits_shape(self, shape: Shape) -> Number:
        return True

    def suits(self) -> bool:
        return bool(self.suits_shape(self.problem.shape))

    def suits_expr(self) -> Number:
        suits = self.suits_shape(gate.HALF_SHAPE if self.unfused else ANY_SHAPE)
        return embedding.in_real_sides(self.complex, suits) if self.complex else suits

    def estimate(self) -> Number:
        product = self.seconds(self.problem.shape) * (2 if self.unfused else 1)
        return self._after_passes(product, (self.narrow or self.complex or self.problem).shape)

    def estimate_expr(self) -> Number:
        product = 2 * self.seconds(gate.HALF_SHAPE) if self.unfused else self.seconds(ANY_SHAPE)
        if self.complex:
            product = embedding.in_real_sides(self.complex, product)
        return self._after_passes(product, ANY_SHAPE)

    def _after_passes(self, product: Number, shape: Shape) -> Number:
        if self.complex:
            return product + embedding.seconds(self.device, self.complex, shape, mainloop_expands=self.expands_b)
        if not self.narrow:
            return product
        return product + unpacking.seconds(self.device, self.narrow, shape, unpacks=self.unpacks)

    def why_invalid(self) -> str | None:
        if self.problem.start_names and (self.unpacks or not self.joins_parts):
            return "takes B as one matrix"
        return super().why_invalid() or (self._for_gate(self.unfused).why_invalid() if self.unfused else None)

    def _for_gate(self, gated: GemmProblem) -> Self:
        return type(self)(self.device, gate.halves(gated)[0], self.values)

    @property
    def halves(self) -> int:
        """2 if a gate's columns take half of a tile, and else 1. Other parts of B have tiles of their own."""
        return 2 if self.problem.epilogue.is_gated else 1

    @property
    def inputs(self) -> tuple[Operand, Operand]:
        return self.a, self.b

    @property
    def input_arguments(self) -> Arguments:
        later = {name: Pointer(name, f"const {self.b.ctype}") for name in part_names("b", self.problem.b_parts)[1:]}
        return self.a.arguments | self.b.arguments | later | strided_arguments(self.problem.scales)

    @property
    def output_arguments(self) -> Arguments:
        starts = integers(**{name: Expr(name) for name in self.problem.start_names})
        return self.c.arguments | self.problem.epilogue.arguments | starts

    def keeps_to_parts(self, tile_n: Number) -> Number:
        """Whether no tile straddles two of B's matrices."""
        return sum(Expr(start) % tile_n for start in self.problem.start_names) < 1

    def launch(
        self, template: str, arguments: Arguments, blocks: Number, threads: int, shared_bytes: int = 0, **values: Any
    ) -> Launch:
        """A kernel that may apply the epilogue. `values` go to its template, and may set `widths` and `kernel_name`."""
        epilogue = self.problem.epilogue
        helpers = conversions([*self.problem.operands, *epilogue.operands])
        approximate = self.device.ptx and self.c.itemsize == 2 and self.acc_size == 4
        for width in () if epilogue.is_linear else values.get("widths", [1]):
            helpers.append(
                Helper("gemm/epilogue_function.j2", {"e": epilogue, "width": width, "approximate": approximate})
            )
        return Launch(
            name=values.get("kernel_name", PRODUCT),
            template=f"gemm/{template}.j2",
            values={"v": self, "a": self.a, "b": self.b, "c": self.c} | values,
            helpers=helpers,
            arguments=arguments,
            blocks=blocks,
            threads=threads,
            shared_bytes=shared_bytes,
        )

    def assemble(self, launches: Sequence[Launch], workspaces: Mapping[str, Number], guard: Number = True) -> Plan:
        """Makes the plan of these launches, with any passes for a gate or for complex or narrow operands.

        The plan serves only sizes at which its workspace is at most twice the operands' size, plus 64 MB.
        """
        (m, n, k, batch), problem = ANY_SHAPE, self.problem
        allowance = 2 * batch * (m * k + k * n + m * n) * problem.itemsize + 2**26
        plan = Plan(
            device=self.device,
            dtype=problem.accumulator,
            operands=problem.arrays,
            scalars=problem.epilogue.scalars,
            launches=launches,
            workspaces=workspaces,
            guard=guard & (sum(workspaces.values()) <= allowance),
        )
        if self.unfused:
            plan = gate.in_sequence(self.unfused, self._for_gate(self.unfused).plan(), plan)
        if self.complex:
            early_start = self.values.get("early_start", 0)
            return embedding.with_passes(self.complex, plan, early_start, mainloop_expands=self.expands_b)
        if not self.narrow:
            return plan
        return unpacking.with_passes(self.narrow, self.as_read(self.narrow), plan, self.row_threads)
