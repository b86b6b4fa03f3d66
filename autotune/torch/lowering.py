"""The operator that the graph pass inserts, and how Inductor calls it: as directly as it calls `torch.mm`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.lowering import fallback_handler, register_lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from autotune.kernels.gemm.epilogue import LINEAR
from autotune.torch.expression import BIASED, Expression
from autotune.torch.product import Product
from autotune.torch.quantized_operators import run_fused
from autotune.torch.routes import ROUTES, Run, route

_DIRECT: dict[Expression, Run] = {  # the usual products that are declined, at the least cost to the host
    LINEAR: lambda a, b, out: torch.mm(a, b, out=out),
    BIASED: lambda a, b, bias, out: torch.addmm(bias, a, b, out=out),
}


@torch.library.custom_op("autotune::product", mutates_args=())
def _product(inputs: Sequence[torch.Tensor], description: str) -> torch.Tensor:
    """`description` holds the whole `Product`, so compiled code needs nothing from the process that compiled it."""
    _run(*inputs, description, out=(out := _allocate(inputs, description)))
    return out


@_product.register_fake
def _allocate(inputs: Sequence[torch.Tensor], description: str) -> torch.Tensor:
    return Product.from_description(description).empty(inputs)


def _run(*arguments: Any, out: torch.Tensor) -> None:
    tensors, key = (*arguments[:-1], out), (arguments[-1], arguments[0].numel(), out.numel())
    run = ROUTES.find(key, tensors) or ROUTES.add(key, tensors, _learn(arguments[-1], tensors))
    run(*tensors)


def _learn(description: str, tensors: Sequence[torch.Tensor]) -> Run:
    product = Product.from_description(description)
    if product.scheme:
        return functools.partial(run_fused, product)
    by_pytorch: Run = product.by_pytorch
    if product.parts == 1 and all(x.ndim <= 2 and x.dtype == tensors[0].dtype for x in tensors):
        by_pytorch = _DIRECT.get(product.expression, by_pytorch)
    return route(product, tensors[:-1], tensors[-1], by_pytorch)


OPERATOR = torch.ops.autotune.product.default
extern_kernels.autotune = _run


@register_lowering(OPERATOR, type_promotion_kind=None)
def _lower(inputs: Sequence[ir.TensorBox], description: str) -> Any:
    if V.graph.cpp_wrapper:  # C++ reaches Python only through the dispatcher.
        return fallback_handler(OPERATOR)(inputs, description)
    result, matrices = V.graph.current_node.meta["val"], 1 + Product.from_description(description).parts
    realized = [ir.ExternKernel.realize_input(x) for x in inputs]
    realized[:matrices] = map(ir.ExternKernel.require_stride1, realized[:matrices])
    layout = ir.FlexibleLayout(result.device, result.dtype, ir.convert_shape_to_inductor(result.shape))
    kernel = ir.ExternKernelOut(layout, realized, [description], python_kernel_name="extern_kernels.autotune")
    return ir.TensorBox.create(kernel)
