"""Products as PyTorch operators, which have gradients and work under `torch.compile`, autocast and CUDA graphs."""

from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from autotune.errors import InputError
from autotune.kernels.gemm.epilogue import LINEAR, builtin_epilogue
from autotune.kernels.gemm.problem import PRECISIONS
from autotune.runtime.gemm import fused_gemm, gemm
from autotune.torch.expression import BIASED
from autotune.torch.product import Product, rows
from autotune.torch.routes import ROUTES, Run, route


@torch.library.custom_op("autotune::matmul", mutates_args=())
def matmul(a: torch.Tensor, b: torch.Tensor, *, precision: str = "ieee") -> torch.Tensor:
    """As `torch.matmul`."""
    return gemm(a, b, precision=_precision(a, precision))


@torch.library.custom_op("autotune::linear", mutates_args=())
def linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, *, precision: str = "ieee"
) -> torch.Tensor:
    """As `torch.nn.functional.linear`."""
    if weight.ndim != 2 or (bias is not None and (bias.shape, bias.dtype) != (weight.shape[:1], weight.dtype)):
        got = " and ".join(f"{tuple(x.shape)} of {x.dtype}" for x in (weight, bias) if x is not None)
        raise InputError(f"the weight is (outputs, inputs), and the bias (outputs,) of its dtype; got {got}")
    epilogue, operands = builtin_epilogue("", bias=bias is not None, residual=False), [] if bias is None else [bias]
    return fused_gemm(input, [weight.T], None, epilogue, operands, precision=_precision(input, precision), weights=True)


@torch.library.custom_op("autotune::linear_if_faster", mutates_args=())
def _linear_if_faster(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    precision: str,
    transposed: bool,
    weights: bool,
) -> torch.Tensor:
    """A swapped layer's product, or one of its gradients. Each is left to PyTorch unless ours is faster."""
    tensors = (input, weight) if bias is None else (input, weight, bias)
    key = (input.numel(), weight.numel(), bias is None, precision, transposed, weights)
    if not (run := ROUTES.find(key, tensors)):
        product = layer_product(bias is not None, precision, transposed, weights)
        run = ROUTES.add(key, tensors, route(product, tensors, None, by_pytorch(transposed)))
    result = run(*tensors)
    # PyTorch's `linear` may give a view, and autograd would then forbid changing the result in place.
    return result if result._base is None else result.data


def layer_product(bias: bool, precision: str, transposed: bool, weights: bool) -> Product:
    return Product(BIASED if bias else LINEAR, transposed=transposed, precision=precision, weights=weights)


def by_pytorch(transposed: bool) -> Run:
    """What a layer does when it is not swapped."""
    return torch.nn.functional.linear if transposed else _untransposed_linear


def _untransposed_linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.nn.functional.linear(input, weight.t(), bias)


def checked(precision: str) -> str:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}; choose from {' '.join(PRECISIONS)}")
    return precision


def refuse_forward_mode() -> None:
    """Raises under forward-mode autograd, where PyTorch would silently give a custom operator a tangent of zero."""
    if torch.autograd.forward_ad._current_level >= 0:
        raise InputError("autotune's operators have no forward-mode derivative")


def _precision(a: torch.Tensor, precision: str) -> str:
    refuse_forward_mode()
    return precision if checked(precision) and a.dtype in (torch.float32, torch.complex64) else "ieee"


@matmul.register_fake
def _(a: torch.Tensor, b: torch.Tensor, *, precision: str = "ieee") -> torch.Tensor:
    """Gives the result's shape for tracing, where the sizes may be symbolic."""
    refuse_forward_mode()
    torch._check(a.ndim > 0 and b.ndim > 0 and a.shape[-1] == b.shape[-min(2, b.ndim)], lambda: "the sizes do not fit")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]))


@linear.register_fake
def _(input: torch.Tensor, weight: torch.Tensor, bias: Any = None, *, precision: str = "ieee") -> torch.Tensor:
    return matmul(input, weight.T)


@_linear_if_faster.register_fake
def _(
    input: torch.Tensor, weight: torch.Tensor, bias: Any, precision: str, transposed: bool, weights: bool
) -> torch.Tensor:
    return input.new_empty(by_pytorch(transposed)(input, weight, bias).shape)


def _save(ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: dict[str, str], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.precision = keyword_only_inputs["precision"]


def _save_layer(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    input, weight, _, ctx.precision, ctx.transposed, ctx.weights = inputs
    for_input, for_weight = ctx.needs_input_grad[:2]
    ctx.save_for_backward(input if for_weight else None, weight if for_input else None)


def _matmul_gradients(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    a, b = ctx.saved_tensors
    right, grad = (b, grad) if b.ndim > 1 else (b[:, None], grad[..., None])
    left, grad = (a, grad) if a.ndim > 1 else (a[None], grad[..., None, :])
    of_a = of_b = None
    if ctx.needs_input_grad[0]:
        of_a = matmul(grad, right.mH, precision=ctx.precision).sum_to_size(left.shape).reshape(a.shape)
    if ctx.needs_input_grad[1]:
        if right.ndim == 2:  # the product itself then sums over the batch
            left, grad = rows(left), rows(grad)
        of_b = matmul(left.mH, grad, precision=ctx.precision).sum_to_size(right.shape).reshape(b.shape)
    return of_a, of_b


def _linear_gradients(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    (input, weight), (for_input, for_weight, *for_bias) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        matmul(grad, weight.conj(), precision=ctx.precision) if for_input else None,
        matmul(rows(grad).T, rows(input).conj(), precision=ctx.precision) if for_weight else None,
        rows(grad).sum(0) if any(for_bias) else None,
    )


def _layer_gradients(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    (input, weight), of_input, of_weight = ctx.saved_tensors, None, None
    if weight is not None:
        of_input = LINEAR_IF_FASTER(grad, weight, None, ctx.precision, not ctx.transposed, ctx.weights)
    if input is not None:
        left, right = (grad, input) if ctx.transposed else (input, grad)
        of_weight = LINEAR_IF_FASTER(rows(left).T, rows(right), None, ctx.precision, False, False)
    return of_input, of_weight, rows(grad).sum(0) if ctx.needs_input_grad[2] else None, None, None, None


def autocast_dtype(x: torch.Tensor) -> torch.dtype:
    """The dtype in which the tensor enters a product."""
    eligible = x.is_floating_point() and x.dtype != torch.float64 and torch.is_autocast_enabled(x.device.type)
    return torch.get_autocast_dtype(x.device.type) if eligible else x.dtype


def _autocast(x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or x.dtype == (dtype := autocast_dtype(x)):
        return x
    # Autocast keeps the casts of weights for its whole region. On CUDA, `einsum` reaches them and computes nothing.
    return (torch.einsum("...->...", x) if x.ndim == 2 and x.requires_grad and x.is_leaf else x).to(dtype)


def _under_autocast(operator: Any, device_type: str) -> Any:
    """`torch.library.register_autocast` would fix the dtype, and each autocast region has its own."""

    def call(*arguments: Any, **options: str) -> Any:
        lowered = [*map(_autocast, arguments)]
        with torch.autocast(device_type, enabled=False):
            return operator(*lowered, **options)

    return call


def product_flops(a: torch.Size, *_: Any, out_shape: torch.Size, **__: Any) -> int:
    return int(2 * out_shape.numel() * a[-1])


LINEAR_IF_FASTER = torch.ops.autotune.linear_if_faster.default
matmul.register_autograd(_matmul_gradients, setup_context=_save)
linear.register_autograd(_linear_gradients, setup_context=_save)
_linear_if_faster.register_autograd(_layer_gradients, setup_context=_save_layer)
_LIBRARY = torch.library.Library("autotune", "FRAGMENT")
for _name, _operator in {"matmul": matmul, "linear": linear, "linear_if_faster": _linear_if_faster}.items():
    _LIBRARY.impl(_name, _under_autocast(_operator, "cuda"), "AutocastCUDA")
    _LIBRARY.impl(_name, _under_autocast(_operator, "cpu"), "AutocastCPU")
    register_flop_formula(getattr(torch.ops.autotune, _name))(product_flops)
for _name in ("matmul", "linear"):  # PyTorch would otherwise copy a lazily conjugated tensor for them.
    _LIBRARY.impl(_name, torch.library.fallthrough_kernel, "Conjugate")
