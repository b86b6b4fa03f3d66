"""The graph pass: puts our operator in the place of each product, with what is worth fusing, where that is faster.

It runs after Inductor's own patterns, so what it declines is compiled exactly as Inductor alone would compile it.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from autotune.kernels.gemm.epilogue import ACTIVATIONS, GATE
from autotune.kernels.gemm.operand import ALIGNMENT
from autotune.torch.elementwise import PRODUCTS, Matmul, Region, regions
from autotune.torch.expression import terms
from autotune.torch.lowering import OPERATOR
from autotune.torch.nodes import (
    RESHAPES,
    aten,
    call,
    consumers,
    equal,
    erase,
    fake,
    identity,
    is_view,
    may_merge,
    origin,
    size_arguments,
)
from autotune.torch.product import DTYPES, Product
from autotune.torch.quantized_operators import QUANTIZED
from autotune.torch.savings import pays, savings

_MOST_PARTS = 3
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)


class Fusion(NamedTuple):
    """One call of our operator. It computes one region, or several of one input side by side."""

    product: Product
    regions: Sequence[Region]

    @property
    def inputs(self) -> list[Node]:
        matmuls = [matmul for region in self.regions for matmul in region.matmuls]
        operands = (x for region in self.regions for x in region.operands)
        per_group = (x for arrays in zip(*(matmul.per_group for matmul in matmuls), strict=True) for x in arrays)
        return [matmuls[0].a, *(matmul.b for matmul in matmuls), *operands, *per_group]

    def with_precision(self, precision: str) -> "Fusion":
        return self._replace(product=replace(self.product, precision=precision))


def fuse(graph: Graph, choose: Callable[[list[Fusion]], Fusion | None]) -> None:
    """`choose` is given the ways to run a product, from the most fused to the plainest, and picks one or none."""
    parameters = _parameters(graph)
    for node in [*filter(_is_supported, graph.nodes)]:
        if node._erased:
            continue
        matmul = Matmul.of(node)
        weights = origin(matmul.b) in parameters and fake(matmul.b).ndim == 2 and equal(fake(matmul.a).stride(-1), 1)
        fusions = [_fusion(each, weights) for each in _candidates(matmul, weights)]
        if fusions and (chosen := choose(fusions)):
            _replace(chosen)
    stable_topological_sort(graph)
    for node in reversed(graph.nodes):
        if node.target is aten.slice.Tensor:  # `_halves` adds some that may not be needed
            erase(node)


def _parameters(graph: Graph) -> set[Node]:
    """The inputs that may be weights. A backward graph does not tell those from the other tensors that were saved."""
    inputs = graph.find_nodes(op="placeholder")
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    if metadata and not any(node.name.startswith("tangents") for node in inputs):
        inputs = [node for index, node in enumerate(inputs) if index in metadata.static_input_indices]
    return {*inputs, *graph.find_nodes(op="get_attr")}


def _is_supported(node: Node) -> bool:
    if node.target not in (*PRODUCTS, QUANTIZED):
        return False
    numbers = all(isinstance(value, int | float) for value in node.kwargs.values())
    usable = fake(node).dtype in DTYPES and fake(node).device.type in ("cpu", "cuda")
    return usable and numbers and node.kwargs.get("alpha") != 0


def _candidates(matmul: Matmul, weights: bool) -> Iterator[list[Region]]:
    """The regions of each way to run the product that is worth asking about, the best first."""
    siblings = _siblings(matmul)
    pairs = [(matmul, other) for other in siblings if all(map(equal, fake(other.b).shape, fake(matmul.b).shape))]
    gates = [_gate_first(region) for pair in (*pairs, *_halves(matmul)) for region in regions(*pair)]
    alone = list(regions(matmul))
    if gate := _most_saving(gates):
        yield [gate]
    if weights and len(joined := _joined(matmul, siblings)) > 1:
        yield joined
    if best := _most_saving(alone):
        yield [best]
    if alone and alone[0].result is matmul.node and alone[0] is not best:
        yield alone[:1]


def _most_saving(found: Sequence[Region]) -> Region | None:
    return max(filter(pays, found), key=savings, default=None)


def _siblings(matmul: Matmul) -> list[Matmul]:
    """The later products of the same A, whose B is laid out alike."""

    def readers(node: Node) -> Iterator[Node]:
        for user in node.users:
            yield from readers(user) if origin(user) is source else [user]

    source, b = origin(matmul.a), fake(matmul.b)
    later = sorted({x for x in readers(source) if x > matmul.node and _is_supported(x)})
    same_a = (x for x in map(Matmul.of, later) if (identity(x.a), x.scheme) == (identity(matmul.a), matmul.scheme))
    return [x for x in same_a if may_merge(x.node, matmul.node) and all(map(equal, fake(x.b).stride(), b.stride()))]


def _with_bias(matmul: Matmul) -> Matmul:
    """On a GPU, Inductor turns `addmm` into `mm` and `add` where elementwise work follows. This sees them as one."""
    add, *others = matmul.node.users or [matmul.node]
    if matmul.addend or others or add.target is not aten.add.Tensor or add.kwargs:
        return matmul
    bias = [x for x in add.all_input_nodes if x is not matmul.node and fake(x).dtype == fake(matmul.node).dtype]
    return matmul._replace(node=add, addend=bias[0], beta=1) if bias else matmul


def _halves(matmul: Matmul) -> list[tuple[Matmul, ...]]:
    """If the result is only split down the middle, as where a gate's two weights are one, gives each half's product."""
    matmul = _with_bias(matmul)
    node, width = matmul.node, fake(matmul.node).shape[-1]
    while len(node.users) == 1 and (node is matmul.node or node.target in RESHAPES):
        (node,) = node.users
    if node.target not in _SPLITS or len(node.users) != 2 or not isinstance(width, int):
        return []
    halves, addend = sorted(node.users, key=lambda half: half.args[1]), matmul.addend
    whole = equal(fake(node.args[0]).shape[-1], width) and (not addend or fake(addend).shape == (width,))
    if not whole or not all(x.target is operator.getitem and equal(2 * fake(x).shape[-1], width) for x in halves):
        return []

    def half_from(start: int, half: Node) -> Matmul:
        def columns(x: Node, axis: int) -> Node:
            return call(matmul.node, aten.slice.Tensor, x, axis, start, start + width // 2)

        b, *per_group = (columns(x, 0 if matmul.per_group else -1) for x in (matmul.b, *matmul.per_group))
        return matmul._replace(node=half, b=b, per_group=per_group, addend=addend and columns(addend, -1))

    return [tuple(map(half_from, (0, width // 2), halves))]


def _gate_first(region: Region) -> Region:
    """Swaps the two products if the second is the one under the activation."""
    activated = [x for x in terms(region.expression) if isinstance(x, tuple) and x[0] in ACTIVATIONS]
    if not activated or GATE in terms(activated[0]):
        return region
    return next(other for other in regions(*region.matmuls[::-1]) if other.result is region.result)


def _joined(matmul: Matmul, siblings: Sequence[Matmul]) -> list[Region]:
    """The product and those that can run beside it. Each has a bias of its own, or none has."""
    first, *others = map(_joinable, (matmul, *siblings))
    alike = (other for other in others if first and other and other.expression == first.expression)
    return [first, *itertools.islice(alike, _MOST_PARTS - 1)] if first else []


def _joinable(matmul: Matmul) -> Region | None:
    """The product with its bias, if it loses nothing by that and its users can read columns of a wider array."""
    found, result = list(regions(matmul)), fake(matmul.node)
    region = _most_saving(found) or next((x for x in reversed(found) if x.is_plain), None)
    aligned = isinstance(width := result.shape[-1], int) and not width * result.itemsize % ALIGNMENT
    if not (region and region.is_plain and aligned):
        return None
    constant = all(origin(x).op != "call_function" for x in (matmul.b, *region.operands))  # so they depend on no part
    wider = result.new_empty(*result.shape[:-1], 2 * width)[..., :width]
    strided = _accepts_strides(region.result, wider.reshape(fake(region.result).shape))
    return region if constant and strided else None


def _accepts_strides(node: Node, strided: torch.Tensor) -> bool:
    """Whether the node's users would work on these strides without a copy. What leaves the graph keeps its own."""
    if not all(getattr(x.target, "namespace", "") in ("aten", "prims") and not is_view(x) for x in consumers(node)):
        return False
    for user in node.users:
        if is_view(user):
            args, kwargs = torch.fx.map_arg((user.args, user.kwargs), lambda x: strided if x is node else fake(x))
            view = user.target(*args, **kwargs)
            copied = user.target in RESHAPES and not torch._C._is_alias_of(view, strided)
            if (copied and torch._C._is_alias_of(fake(user), fake(node))) or not _accepts_strides(user, view):
                return False
    return True


def _fusion(found: Sequence[Region], weights: bool) -> Fusion:
    first, saved, scheme = found[0], savings(found[0]), found[0].matmuls[0].scheme
    product = Product(
        first.expression,
        parts=sum(len(region.matmuls) for region in found),
        transposed=bool(scheme),
        weights=weights,
        out_dtype=DTYPES[fake(first.result).dtype],
        saved_bytes=saved.bytes,
        saved_launches=len(found) * (saved.launches + 1) - 1,
        scheme=scheme,
    )
    return Fusion(product, found)


def _replace(fusion: Fusion) -> None:
    results = [region.result for region in fusion.regions]
    whole, start = call(min(results), OPERATOR, fusion.inputs, fusion.product.description), 0
    for result in results:
        part = whole
        if len(results) > 1:
            part = call(result, aten.slice.Tensor, whole, -1, start, start := start + int(fake(result).shape[-1]))
        if result.target not in PRODUCTS:
            part = call(result, aten.reshape.default, part, size_arguments(result))
        result.replace_all_uses_with(part)
        erase(result)
