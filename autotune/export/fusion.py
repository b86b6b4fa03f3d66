"""What an exported GEMM fuses with its product: a built-in epilogue, as `bias+gelu`, and any eight-bit scales."""

from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from autotune.errors import InputError
from autotune.kernels.gemm.epilogue import ACTIVATIONS, GATED, AuxOperand, builtin_epilogue
from autotune.kernels.gemm.problem import FusedProblem, GemmProblem, scale_operands
from autotune.kernels.gemm.quantization import BLOCK
from autotune.runtime.scaling import with_factors

RESULTS = {"float32": "16-bit operands and eight-bit ones", "float16": "eight-bit operands"}  # and what each is for
WORDS = ("bias", *ACTIVATIONS, "residual", *RESULTS)
SCALES = ("a_scale", "b_scale")


class Fusion(NamedTuple):
    """activation(scaled product + bias) + residual. The default is the plain product."""

    scaling: str = ""  # of eight-bit operands: "tensorwise", "rowwise" or "blockwise"
    bias: bool = False
    activation: str = ""
    residual: bool = False
    result: str = ""  # C's type, if it is not the usual one

    @classmethod
    def parse(cls, text: str) -> "Fusion":
        words = {word.strip().lower() for word in text.split("+")}
        if unknown := words - set(WORDS):
            raise InputError(f"an epilogue has no {min(unknown)!r}; join some of these with +: {' '.join(WORDS)}")
        if len(activations := words & set(ACTIVATIONS)) > 1:
            raise InputError(f"the epilogue {text} has more than one activation")
        if len(results := words & set(RESULTS)) > 1:
            raise InputError(f"the epilogue {text} has more than one type for the result")
        return cls("", "bias" in words, "".join(activations), "residual" in words, "".join(results))

    @classmethod
    def tuned_with(cls, problem: GemmProblem) -> "Fusion":
        return cls(bias=bool(problem.epilogue.operands), activation=problem.activation)

    @property
    def words(self) -> list[str]:
        """The names of the fused operations, in the order in which they apply. The function's name ends with them."""
        return [value if isinstance(value, str) else name for name, value in self._asdict().items() if value]

    @property
    def gated(self) -> bool:
        return self.activation in GATED

    def forms_for(self, problem: GemmProblem) -> list["Fusion"]:
        """Lists this epilogue with each scaling that the problem's dtype takes. It is empty if they do not combine."""
        if problem.is_complex and self.activation:
            return []
        if problem.itemsize > 1:
            return [self] if not self.result or (self.result, problem.itemsize) == ("float32", 2) else []
        if problem.group:
            return [self._replace(scaling="blockwise")]
        exact = [self] if problem.dtype == "int8" and not self.words else []
        return [*exact, self._replace(scaling="tensorwise"), self._replace(scaling="rowwise")]

    def applied(self, plain: GemmProblem) -> GemmProblem:
        """The problem with this epilogue. The bias and the residual have C's type, and the scales are float32.

        The operands that run along C's rows count as aligned if C does.
        """
        if not self.words:
            return plain
        result, aligned = self.result or ("bfloat16" if self.scaling else plain.dtype), "c" in plain.aligned
        blockwise, b_parts = self.scaling == "blockwise", 2 if self.gated else 1
        epilogue = builtin_epilogue(self.activation, bias=self.bias, residual=self.residual)
        if self.scaling and not blockwise:
            epilogue = with_factors(epilogue, SCALES, adds_out=False)

        def described(x: AuxOperand) -> AuxOperand:
            if not x.name.endswith(SCALES):
                return replace(x, dtype=result, one_row=x.name != "residual", aligned=aligned)
            if self.scaling == "tensorwise":
                return replace(x, one_row=True, one_column=True)
            return replace(x, one_column=True) if x.name == "a_scale" else replace(x, one_row=True, aligned=aligned)

        return FusedProblem(
            **structs.asdict(structs.replace(plain, activation=self.activation, group=BLOCK * blockwise)),
            dtypes=(*plain.dtypes[:2], result),
            epilogue=epilogue.substituted({x: described(x) for x in epilogue.operands}),
            b_parts=b_parts,
            scales=scale_operands(SCALES * blockwise, b_parts),
        )
