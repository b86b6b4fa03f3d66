"""The operators through which a quantized layer is traced and differentiated. Their arguments are not public."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from autotune.kernels.gemm.quantization import Scheme
from autotune.runtime.gemm import fused_gemm, gemm
from autotune.runtime.quantized import Quantized
from autotune.torch.operators import product_flops, refuse_forward_mode
from autotune.torch.product import Product, rows


def as_quantized(arrays: Sequence[torch.Tensor], k: int, quantized: str, group: int, activations: str) -> Quantized:
    """`arrays` are a layer's buffers: the values, the bits of the scales, and any zero points."""
    values, scale_bits, *zero_points = arrays
    scheme = Scheme(quantized, group, bool(zero_points), activations)
    return Quantized(scheme, k, values, [scale_bits.view(torch.float32), *zero_points])


def run_fused(product: Product, *tensors: torch.Tensor) -> None:
    """Runs what the graph pass has made of quantized layers. The last tensor receives the result."""
    assert product.scheme
    (quantized, group, zero_point, activations), parts = product.scheme, product.parts
    *inputs, out = tensors
    count, k = len(inputs) - parts * (1 + zero_point), inputs[0].shape[-1]
    a, _, out, epilogue, operands = product.arguments(product.matrices(inputs[:count], out))
    layers = ([inputs[1 + part], *inputs[count + part :: parts]] for part in range(parts))
    weights = [as_quantized(arrays, k, quantized, group, activations) for arrays in layers]
    fused_gemm(a, weights, out, epilogue, operands, product.scalars, out_dtype=product.out_dtype)


@torch.library.custom_op("autotune::quantized_linear", mutates_args=())
def quantized_linear(
    input: torch.Tensor,
    bias: torch.Tensor | None,
    arrays: list[torch.Tensor],
    k: int,
    quantized: str,
    group: int,
    activations: str,
) -> torch.Tensor:
    refuse_forward_mode()
    return gemm(input, as_quantized(arrays, k, quantized, group, activations), bias=bias)


QUANTIZED = torch.ops.autotune.quantized_linear.default


@torch.library.custom_op("autotune::dequantize", mutates_args=())
def dequantize(arrays: list[torch.Tensor], k: int, quantized: str, group: int) -> torch.Tensor:
    """The weights as float32, with a row for each output."""
    return as_quantized(arrays, k, quantized, group, "").dequantize().T.contiguous()


@quantized_linear.register_fake
def _(input: torch.Tensor, bias: Any, arrays: list[torch.Tensor], k: int, *scheme: Any) -> torch.Tensor:
    refuse_forward_mode()
    torch._check(input.ndim > 0 and input.shape[-1] == k, lambda: f"the layer takes {k} inputs; got {input.shape}")
    return input.new_empty((*input.shape[:-1], arrays[0].shape[0]))


@dequantize.register_fake
def _(arrays: list[torch.Tensor], k: int, quantized: str, group: int) -> torch.Tensor:
    return arrays[0].new_empty((arrays[0].shape[0], k), dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, _, arrays, *ctx.settings, _ = inputs
    ctx.count = len(arrays)
    ctx.save_for_backward(*arrays if ctx.needs_input_grad[0] else ())


def _gradients(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
    """The kernels sum only along K, so the weights are dequantized. The rounding of activations is passed through."""
    arrays, (for_input, for_bias, *_) = list(ctx.saved_tensors), ctx.needs_input_grad
    of_input = grad @ dequantize(arrays, *ctx.settings).to(grad.dtype) if for_input else None
    return of_input, rows(grad).sum(0) if for_bias else None, [None] * ctx.count, None, None, None, None


quantized_linear.register_autograd(_gradients, setup_context=_save)
register_flop_formula(torch.ops.autotune.quantized_linear)(product_flops)
