"""A product on tensors, as data: its epilogue and options, the arguments for our runtime, and PyTorch's own way."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import msgspec
import torch

from autotune.backends.interface import View
from autotune.kernels.gemm import problem
from autotune.kernels.gemm.epilogue import ACTIVATIONS, GATE, LINEAR, Apply, AuxOperand, Epilogue, Node
from autotune.kernels.gemm.operand import ALIGNMENT
from autotune.kernels.gemm.quantization import Scheme
from autotune.kernels.plan import Scalar
from autotune.runtime.gemm import fused_problems
from autotune.torch.expression import Expression, beyond_biases, terms

DTYPES = {getattr(torch, name): name for name in problem.DTYPES}
_FUNCTIONS = {  # The other operations are in `torch` under their own names.
    "relu": functools.partial(torch.clamp_min, min=0),
    "ndtr": torch.special.ndtr,
    "silu": torch._C._nn.silu,
    "gelu": torch._C._nn.gelu,
    "gelu_tanh": functools.partial(torch._C._nn.gelu, approximate="tanh"),
}


class Product(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """Its inputs are A, B's parts, and the epilogue's operands. Parts that form no gate each have their own operand.

    If B is a matrix, the leading dimensions of A and of the operands are all rows. If it is quantized, the scales of
    each part come last, and then any zero points.
    """

    expression: Any = LINEAR
    parts: int = 1
    transposed: bool = False  # whether B is given as a `Linear` holds it
    precision: str = "ieee"  # for float32
    weights: bool = False
    out_dtype: str | None = None
    saved_bytes: int = 0  # of memory traffic beyond the vendor's one product, for each element of the result
    saved_launches: int = 0
    scheme: Scheme | None = None  # of quantized weights

    @property
    def description(self) -> str:
        """JSON with single quotes, because Inductor's C++ wrapper does not escape double ones."""
        return msgspec.json.encode(self).decode().replace('"', "'")

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def from_description(text: str) -> "Product":
        def tuples(x: Any) -> Any:
            return tuple(map(tuples, x)) if isinstance(x, list) else x

        product = msgspec.json.decode(text.replace("'", '"'), type=Product)
        return msgspec.structs.replace(product, expression=tuples(product.expression))

    @functools.cached_property
    def is_joined(self) -> bool:
        return self.parts > 1 and GATE not in terms(self.expression)

    @functools.cached_property
    def _numbers(self) -> list[float]:
        return [term for term in dict.fromkeys(terms(self.expression)) if isinstance(term, float)]

    @functools.cached_property
    def epilogue(self) -> Epilogue:
        def node(term: Expression) -> Node:
            if isinstance(term, tuple):
                return Apply(term[0], tuple(map(node, term[1:])))
            if isinstance(term, float):
                return Scalar(f"s{self._numbers.index(term)}")
            return term if term in (LINEAR, GATE) else AuxOperand(term, parts=self.parts if self.is_joined else 1)

        return Epilogue(node(self.expression))

    @property
    def scalars(self) -> tuple[float, ...]:
        return 1.0, 0.0, *(self._numbers[int(name[1:])] for name in self.epilogue.scalars[2:])

    @property
    def options(self) -> dict[str, Any]:
        return {"precision": self.precision, "weights": self.weights, "out_dtype": self.out_dtype}

    @property
    def operand_places(self) -> list[int]:
        """Where the epilogue's arrays are among the inputs, in the order in which a kernel takes them."""
        return [1 + self.parts + int(x.name[1:]) + part for x in self.epilogue.operands for part in range(x.parts)]

    def empty(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """Allocates the result."""
        widths = [b.shape[-2 if self.transposed else -1] for b in inputs[1 : 1 + self.parts]]
        shape = (*inputs[0].shape[:-1], sum(widths) if self.is_joined else widths[0])
        return inputs[0].new_empty(shape, dtype=self.out_dtype and getattr(torch, self.out_dtype))

    def matrices(self, inputs: Sequence[torch.Tensor], out: torch.Tensor) -> list[torch.Tensor]:
        """The inputs and then `out`, with the dimensions of the product. One is copied if it must be."""
        a, b, operands = inputs[0], inputs[1 : 1 + self.parts], inputs[1 + self.parts :]
        if b[0].ndim == 2:
            a, out = rows(a), rows(out)
        operands = [
            x.flatten() if x.shape[:-1].numel() == 1 else x.reshape(*a.shape[:-1], x.shape[-1]) for x in operands
        ]
        return [a, *(x.mT if self.transposed else x for x in b), *operands, out]

    def arguments(self, matrices: Sequence[Any]) -> tuple[Any, Sequence[Any], Any, Epilogue, list[Any]]:
        """The first arguments of `fused_gemm`."""
        arrays = (matrices[place] for place in self.operand_places)
        operands = [
            [*itertools.islice(arrays, x.parts)] if x.parts > 1 else next(arrays) for x in self.epilogue.operands
        ]
        return matrices[0], matrices[1 : 1 + self.parts], matrices[-1], self.epilogue, operands

    def problems(self, matrices: Sequence[torch.Tensor]) -> list[problem.GemmProblem]:
        views = [View(x.data_ptr() % ALIGNMENT, tuple(x.shape), x.stride(), DTYPES[x.dtype]) for x in matrices]
        return fused_problems(*self.arguments(views), **self.options)

    def by_pytorch(self, *tensors: torch.Tensor) -> None:
        """Computes the result with PyTorch's own operators. The last tensor receives it."""
        a, *inputs, out = self.matrices(tensors[:-1], tensors[-1])
        b, operands = inputs[: self.parts], inputs[self.parts :]
        if not self.is_joined:
            _evaluate(self.expression, a, b, operands, out)
            return
        for index, columns in enumerate(out.split([part.shape[-1] for part in b], -1)):
            _evaluate(self.expression, a, [b[index]], operands[index:], columns)


def rows(x: torch.Tensor) -> torch.Tensor:
    """Flattens the leading dimensions."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _evaluate(
    expression: Expression,
    a: torch.Tensor,
    b: Sequence[torch.Tensor],
    operands: Sequence[torch.Tensor],
    out: torch.Tensor,
) -> None:
    values: dict[Expression, torch.Tensor] = {f"x{index}": x for index, x in enumerate(operands)}
    matrices = {GATE: b[0], LINEAR: b[-1]}
    # The expression has lost its casts. Only a product or an activation is sure to fit the dtype of the operands.
    fits = all(term is expression or term[0] in ACTIVATIONS for term in beyond_biases(expression))
    direct = fits and all(x.dtype == a.dtype for x in (out, *operands))

    def value(term: Expression) -> torch.Tensor:
        if term not in values:
            values[term] = computed(term)
        return values[term] if direct else values[term].to(torch.promote_types(a.dtype, torch.float32))

    def computed(term: Any, **destination: torch.Tensor) -> torch.Tensor:
        match term:
            case float():
                return torch.scalar_tensor(term, dtype=torch.float64)
            case str():
                return torch.matmul(a, matrices[term], **destination)
            case ("add", leaf, str(name)) if leaf in matrices and name in values and is_bias(values[name]):
                return torch.addmm(values[name], a, matrices[leaf], **destination)
        return (_FUNCTIONS.get(term[0]) or getattr(torch, term[0]))(*map(value, term[1:]), **destination)

    def is_bias(x: torch.Tensor) -> bool:
        return bool(a.ndim == 2 and x.dtype == a.dtype)

    if direct:
        computed(expression, out=out)
    else:
        out.copy_(computed(expression))
