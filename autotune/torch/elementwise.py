"""Finds the elementwise work after a product in Inductor's graph, and translates it into an epilogue."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch.fx import Node

from autotune.kernels.gemm.epilogue import GATE, LINEAR
from autotune.kernels.gemm.quantization import Scheme
from autotune.torch.expression import BIASED, Expression, applied, with_named_activations
from autotune.torch.nodes import (
    COPIES,
    RESHAPES,
    aten,
    equal,
    fake,
    is_contiguous,
    is_stored,
    may_merge,
    prims,
    size_arguments,
)
from autotune.torch.product import DTYPES
from autotune.torch.quantized_operators import QUANTIZED

PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
_MOST_NODES, _MOST_OPERANDS, _MOST_TERMS = 64, 4, 512
_SAME_NAME = (
    "add",
    "maximum",
    "minimum",
    "reciprocal",
    "sqrt",
    "rsqrt",
    "exp",
    "log",
    "tanh",
    "erf",
    "sigmoid",
    "relu",
)
_RENAMED = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "abs": "absolute"}
_RENAMED |= {"clamp_min": "maximum", "clamp_max": "minimum"}
_TRANSLATIONS: dict[object, Callable[..., Expression]] = {
    **{getattr(aten, name): partial(applied, name) for name in _SAME_NAME},
    **{getattr(aten, theirs): partial(applied, ours) for theirs, ours in _RENAMED.items()},
    aten.pow: lambda *factors: reduce(partial(applied, "multiply"), factors),
    prims.fma: lambda x, y, z: applied("add", applied("multiply", x, y), z),
}


class Matmul(NamedTuple):
    """`node` is alpha·a@b + beta·addend."""

    node: Node
    a: Node
    b: Node
    addend: Node | None
    alpha: float
    beta: float
    scheme: Scheme | None = None  # With quantized weights, `b` has their bytes, with a row for each column.
    per_group: Sequence[Node] = ()  # their scales and any zero points

    @classmethod
    def of(cls, node: Node) -> "Matmul":
        if node.target is QUANTIZED:
            a, bias, (values, *per_group), _, quantized, group, activations = node.args
            return cls(
                node, a, values, bias, 1, 1, Scheme(quantized, group, len(per_group) > 1, activations), per_group
            )
        *addend, a, b = node.args
        alpha, beta = (float(node.kwargs.get(name, 1)) for name in ("alpha", "beta"))
        return cls(node, a, b, addend[0] if addend and beta else None, alpha, beta)


class Region(NamedTuple):
    """One product, or two that form a gate, and elementwise work of which only `result` is used elsewhere."""

    matmuls: Sequence[Matmul]
    result: Node
    expression: Expression
    operands: Sequence[Node]

    @property
    def is_plain(self) -> bool:
        """Whether it is one product and at most a bias, which the vendor's library also does in one kernel."""
        product = fake(self.matmuls[0].node)
        biases = all(fake(x).ndim == 1 and equal(fake(x).shape[0], product.shape[-1]) for x in self.operands)
        return self.expression in (LINEAR, BIASED) and biases and fake(self.result).dtype == product.dtype


def regions(*matmuls: Matmul) -> Iterator[Region]:
    """Gives every region that starts at these products, from the smallest. Of two, the first is the gate."""
    first = node = matmuls[0].node
    inside = {matmul.node for matmul in matmuls}
    pending = {user for node in inside for user in node.users}
    results = [first] if len(matmuls) == 1 else []
    while pending and len(inside) < _MOST_NODES and not _must_round(node, first):
        if not _is_elementwise(node := min(pending), first):
            break
        inside.add(node)
        pending.remove(node)
        if not pending and node.target not in RESHAPES:  # Every path from the products leads through this node.
            results.append(node)
        pending.update(node.users)
    for result in results:
        if region := _Translator(matmuls, inside).region(result):
            yield region


def _is_elementwise(node: Node, product: Node) -> bool:
    """Whether an epilogue of `product` can compute the node."""
    if node.target in RESHAPES or node.target in COPIES:
        inputs = node.args[:1]
    elif getattr(node.target, "overloadpacket", None) in _TRANSLATIONS and not node.kwargs:
        inputs = node.args
        if node.target.overloadpacket is aten.pow and inputs[1] not in (2, 3):
            return False
    else:
        return False
    return (
        all(_broadcasts(x, product) if isinstance(x, Node) else _is_real(x) for x in (node, *inputs))
        and (node.target not in RESHAPES or equal(_sides(fake(node))[1], _sides(fake(inputs[0]))[1]))
        and may_merge(node, product)
    )


def _must_round(node: Node, product: Node) -> bool:
    """Whether the node's value has to be rounded to its dtype, which an epilogue does only to its result.

    Like Inductor's own kernels, an epilogue stays in the accumulator's precision through casts to the product's dtype,
    which stand between any two operations in 16 bits. A cast to another short dtype is there for what it loses.
    """
    dtype = fake(node).dtype
    return bool(dtype.itemsize < 4 and (dtype != fake(product).dtype or torch._inductor.config.emulate_precision_casts))


def _is_real(number: object) -> bool:
    return isinstance(number, int | float) and abs(number) <= torch.finfo(torch.float32).max


def _sides(tensor: torch.Tensor) -> tuple[int, int]:
    """The rows, over all leading dimensions, and the columns."""
    return math.prod(tensor.shape[:-1]), math.prod(tensor.shape[-1:])


def _broadcasts(node: Node, product: Node) -> bool:
    """Whether the node is a matrix, a row, a column or a number beside the product, and fits its accumulator."""
    tensor, result = node.meta.get("val"), fake(product)
    return (
        isinstance(tensor, torch.Tensor)
        and tensor.device == result.device
        and tensor.dtype in DTYPES
        and (tensor.dtype == torch.float64) == (result.dtype == torch.float64)
        and all(equal(mine, 1) or equal(mine, its) for mine, its in zip(_sides(tensor), _sides(result), strict=True))
    )


class _Translator:
    def __init__(self, matmuls: Sequence[Matmul], inside: set[Node]) -> None:
        self._matmuls, self._inside = matmuls, inside
        self._leaves = {
            matmul.node: (matmul, leaf) for matmul, leaf in zip(matmuls[::-1], (LINEAR, GATE), strict=False)
        }
        self._operands: list[Node] = []
        self._terms = 0

    def region(self, result: Node) -> Region | None:
        expression, operands = self._translated(result), self._operands
        if self._terms > _MOST_TERMS or len(operands) > _MOST_OPERANDS:
            return None
        if result.target not in PRODUCTS and not (is_contiguous(result) and size_arguments(result).count(-1) <= 1):
            return None
        if not all(is_stored(x) and _broadcasts(x, self._matmuls[0].node) for x in operands):
            return None
        if not all(fake(x).ndim <= 2 or is_contiguous(x) or equal(_sides(fake(x))[0], 1) for x in operands):
            return None  # Its rows could not be flattened without a copy.
        if fake(result).dtype != torch.float64:  # Float64 would show the differences between rounded constants.
            expression = with_named_activations(expression)
        return Region(self._matmuls, result, expression, operands)

    def _translated(self, node: Node | float) -> Expression:
        self._terms += 1
        if not isinstance(node, Node):
            return float(node)
        if node in self._leaves:
            matmul, leaf = self._leaves[node]
            product = _scaled(leaf, matmul.alpha)
            return ("add", product, _scaled(self._operand(matmul.addend), matmul.beta)) if matmul.addend else product
        if not (node in self._inside or self._is_recomputed(node)) or self._terms > _MOST_TERMS:
            return self._operand(node)
        if node.target in RESHAPES or node.target in COPIES:
            return self._translated(node.args[0])
        operation, inputs = node.target.overloadpacket, node.args
        if operation is aten.pow:  # Each factor counts towards the most terms.
            inputs = inputs[:1] * int(inputs[1])
        return _TRANSLATIONS[operation](*map(self._translated, inputs))

    def _is_recomputed(self, node: Node) -> bool:
        """Whether the epilogue itself computes a value that does not depend on the products."""
        product = self._matmuls[0].node
        return not is_stored(node) and _is_elementwise(node, product) and not _must_round(node, product)

    def _operand(self, node: Node) -> str:
        if node not in self._operands:
            self._operands.append(node)
        return f"x{self._operands.index(node)}"


def _scaled(expression: Expression, factor: float) -> Expression:
    return expression if factor == 1 else ("multiply", expression, factor)
