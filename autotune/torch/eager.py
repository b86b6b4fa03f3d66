"""How a swapped layer runs for given tensors: on our kernel directly, through our operator, or as PyTorch's own."""

from collections.abc import Hashable

import torch
from torch.autograd import forward_ad

from autotune.kernels.gemm.family import GEMM
from autotune.store.offload import Decision
from autotune.torch.decisions import device_for, is_recording, judge
from autotune.torch.operators import LINEAR_IF_FASTER, autocast_dtype, by_pytorch, layer_product
from autotune.torch.product import DTYPES
from autotune.torch.reporting import Row, note
from autotune.torch.routes import ROUTES, Run, Tensors, declined, route

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# Gradients and casts go through an operator in Python. The device must be busy for this long to hide its host time.
_HIDING_SECONDS = 100e-6
# Eager models with short layers are host-bound. Our direct launch needs this much less host time than a declined layer.
_SAVED_HOST_SECONDS = 10e-6


def learn(key: Hashable, tensors: Tensors, precision: str, transposed: bool) -> Run:
    """Finds the route for tensors that are new, and remembers it if it can be recognised."""
    theirs = by_pytorch(transposed)
    if reason := _why_unusual(tensors):
        note(Row("a layer", "", "PyTorch", reason))
        return theirs
    return ROUTES.add(key, tensors, _route(tensors, precision, transposed, theirs))


def is_intercepted() -> bool:
    """Whether a transform, a dispatch mode or a tracer is active. None of them would see a direct launch."""
    transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return bool(transformed or torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing())


def _why_unusual(tensors: Tensors) -> str | None:
    if not all(
        type(x) in PLAIN_TYPES and x.layout == torch.strided and not (x.is_nested or x.is_neg()) for x in tensors
    ):
        return "A tensor is of a subclass, or is sparse, nested or lazily negated."
    if is_intercepted():
        return "A transform, a dispatch mode or a tracer needs to see PyTorch's operators."
    return None


def _route(tensors: Tensors, precision: str, transposed: bool, theirs: Run) -> Run:
    (input, weight, *bias), where = tensors, tensors[0].device
    dtypes = {autocast_dtype(x) for x in tensors} if where.type in ("cpu", "cuda") else set()
    if len(dtypes) != 1 or not dtypes <= DTYPES.keys() or any(x.device != where for x in tensors):
        described = f"{tuple(input.shape)} times a weight of {tuple(weight.shape)}"
        note(Row(described, "", "PyTorch", f"We have no kernel for {input.dtype} and {weight.dtype} on {where}."))
        return theirs
    sides = weight.shape if transposed else weight.shape[::-1]
    if weight.ndim != 2 or input.shape[-1:] != sides[1:] or any(x.shape != sides[:1] for x in bias):
        return theirs  # PyTorch broadcasts these shapes, or raises its own error.
    product, (dtype,) = layer_product(bool(bias), precision, transposed, weights=True), dtypes
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if not needs_gradient and all(x.dtype == dtype for x in tensors):
        is_direct = input.is_cuda and input.is_contiguous()
        return route(product, tensors, None, theirs, _SAVED_HOST_SECONDS if is_direct else 0)

    verdict = judge(product, [torch.empty_like(x, dtype=dtype, device="meta") for x in tensors], None, where)
    if verdict.decision.ours and not verdict.is_forced:
        seconds = sum(problem.flops / GEMM.peak(device_for(where), problem) for problem in verdict.problems)
        if seconds < _HIDING_SECONDS:
            reason = f"It is too short to hide the host time of {'a gradient' if needs_gradient else 'a cast'}."
            verdict = verdict._replace(decision=Decision(False, reason))
    if verdict.decision.ours or is_recording():  # A recording needs the backward products too
        return lambda input, weight, bias=None: LINEAR_IF_FASTER(input, weight, bias, precision, transposed, True)
    return declined(verdict, theirs)
