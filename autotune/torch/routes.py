"""Who runs a product, which is decided when its tensors are first met, and a repeated call's short way there."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from autotune.backends.discovery import open_device
from autotune.kernels.gemm.operand import ALIGNMENT
from autotune.runtime.gemm import bind_fused_gemm, fused_gemm
from autotune.runtime.torch_adapter import TorchAdapter
from autotune.store.table import AFTER_CHANGE
from autotune.torch.decisions import Verdict, allows_tf32, device_for, judge
from autotune.torch.product import Product
from autotune.torch.reporting import note

Tensors = Sequence[torch.Tensor]
Run = Callable[..., Any]  # takes the tensors
Matcher = Callable[..., bool]  # says whether the tensors are like those that a route was found for
_MOST_KEYS = 16384


class Routes(dict[Hashable, list[tuple[Matcher, Run]]]):
    """A key only narrows the search. Dynamo's guards then compare, in one quick call, the tensors' types, shapes,
    strides, dtypes, devices, need of gradients and dispatch keys. Those also reveal autocast, modes and transforms.
    """

    def find(self, key: Hashable, tensors: Tensors) -> Run | None:
        for matches, run in self.get(key, ()):
            if matches(*tensors):
                return run
        return None

    def add(self, key: Hashable, tensors: Tensors, run: Run) -> Run:
        if len(self) >= _MOST_KEYS:
            self.clear()
        self.setdefault(key, []).append((_matcher(tensors), run))
        return run


ROUTES = Routes()
AFTER_CHANGE.append(ROUTES.clear)


def _matcher(tensors: Tensors) -> Matcher:
    """Adds a test only where the guards do not suffice, since each costs host time in every call."""
    device, tests = tensors[0].device.type, [_guards(tensors)]
    if tensors[0].dtype == torch.float32:
        allowed = allows_tf32(device)
        tests.append(lambda *_: allows_tf32(device) == allowed)
    if device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        tests.append(lambda *_: torch.get_autocast_dtype(device) == dtype)
    if _misaligned([x.data_ptr() for x in tensors]):  # What was decided for them must not hold for aligned ones.
        tests.append(lambda *given: _misaligned([x.data_ptr() for x in given]))
    return functools.reduce(_both, tests)


def _guards(tensors: Tensors) -> Matcher:
    if len({*map(id, tensors)}) < len(tensors):  # One call of Dynamo's guards refuses a tensor that comes twice.
        each = [_guards([x]) for x in tensors]
        return lambda *given: all(map(operator.call, each, given))
    sizes, strides = [list(x.shape) for x in tensors], [list(x.stride()) for x in tensors]
    check: Matcher = TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check
    return check


def _both(first: Matcher, second: Matcher) -> Matcher:
    return lambda *given: first(*given) and second(*given)


def _misaligned(addresses: Sequence[int]) -> bool:
    return functools.reduce(operator.or_, addresses) % ALIGNMENT != 0


def route(product: Product, inputs: Tensors, out: torch.Tensor | None, by_pytorch: Run, host_seconds: float = 0) -> Run:
    """Gives the function for tensors like these. It takes the inputs, and then `out` unless it is to allocate that."""
    verdict = judge(product, inputs, out, inputs[0].device, host_seconds)
    if not verdict.decision.ours:
        return declined(verdict, by_pytorch)
    note(verdict.row)
    return _launcher(verdict.product, inputs, out)


def declined(verdict: Verdict, by_pytorch: Run) -> Run:
    """Notes the verdict, and has each run counted if a recording is being made."""
    note(verdict.row)
    if not (counters := verdict.counters):
        return by_pytorch

    def counted(*tensors: torch.Tensor) -> Any:
        for count in counters:
            count()
        return by_pytorch(*tensors)

    return counted


def _launcher(product: Product, inputs: Tensors, out: torch.Tensor | None) -> Run:
    count, allocates, scalars, options = len(inputs), out is None, product.scalars, product.options

    def in_full(*tensors: torch.Tensor) -> torch.Tensor:
        result = product.empty(tensors) if allocates else tensors[-1]
        fused_gemm(*product.arguments(product.matrices(tensors[:count], result)), scalars, **options)
        return result

    example = product.empty(inputs) if out is None else out
    matrices = product.matrices(inputs, example)
    given, taken = ([x.data_ptr() for x in each] for each in ((*inputs, example), matrices))
    in_place = example.is_cuda and given == taken and not _misaligned(given)
    if not (bound := in_place and bind_fused_gemm(*product.arguments(matrices), **options)):
        return in_full
    launch, size, shape, index = bound.run, bound.workspace_bytes, tuple(example.shape), example.get_device()
    context, current_stream = open_device(device_for(example.device)), TorchAdapter.current_stream
    in_kernel_order = operator.itemgetter(*[*range(1 + product.parts), count, *product.operand_places])

    def bare(*tensors: torch.Tensor) -> torch.Tensor:
        if allocates:
            tensors += (tensors[0].new_empty(shape),)
        addresses = in_kernel_order([x.data_ptr() for x in tensors])
        if _misaligned(addresses):
            return in_full(*tensors)
        stream = current_stream(index)
        workspace, _owner = TorchAdapter.workspace(context, stream, size) if size else (0, None)
        launch(stream, *addresses, workspace, *scalars)
        return tensors[-1]

    return bare
