"""The peers of products in eight bits and fewer: PyTorch's own, Humming and DeepGEMM, all called on CUDA tensors."""

import functools
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import torch

from autotune.kernels.expr import ceil_div
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.quantization import BLOCK
from autotune.kernels.harness import Timer
from autotune.study.bench import Timed

_COLD_BYTES, _MOST_COPIES = 2**28, 64  # of weights that are read in turn, so that none stays in the cache
_CHECKED_ROWS = 16
_GRAPH_FLOPS = 1e12  # about a millisecond's work


class Layer(NamedTuple):
    """`a @ weight.T`. Weights that a peer is to quantize are in A's dtype, and are integers that it can hold."""

    a: torch.Tensor
    weight: torch.Tensor
    a_scale: torch.Tensor | None = None  # as `autotune.gemm` takes them
    b_scale: torch.Tensor | None = None


Call = Callable[[], torch.Tensor]
Prepare = Callable[[Layer], Call]  # The call has its own copy of the weights.


def drawn_layer(problem: GemmProblem, where: torch.device, *, row_scales: bool = False) -> Layer:
    m, n, k, _ = problem.shape
    dtype = getattr(torch, problem.dtypes[0])
    with where:
        if problem.quantized:
            largest = 2 ** (problem.scheme.bits - 1) - 1
            return Layer(torch.randn(m, k).to(dtype), torch.randint(-largest, largest + 1, (n, k)).to(dtype))
        if problem.dtype == "int8":
            return Layer(torch.randint(-128, 128, (m, k), dtype=dtype), torch.randint(-128, 128, (n, k), dtype=dtype))
        a, weight, k_blocks = torch.randn(m, k).to(dtype), torch.randn(n, k).to(dtype), ceil_div(k, BLOCK)
        if problem.group:  # These layouts are the ones that DeepGEMM takes.
            return Layer(a, weight, torch.rand(k_blocks, m).T, torch.rand(ceil_div(n, BLOCK), k_blocks).T)
        shapes = [(m, 1), (1, n)] if row_scales else [(), ()]
        return Layer(a, weight, *map(torch.rand, shapes))


def installed(problem: GemmProblem, where: torch.device) -> dict[str, Prepare]:
    """The installed peers that take the problem. All need one dense product of whole blocks, with K-major operands."""
    is_whole = problem.n % BLOCK == problem.k % BLOCK == 0 and problem.batch == 1 and problem.layout == "row,col"
    if not is_whole or problem.activation or problem.activations or problem.zero_point:
        return {}
    capability = torch.cuda.get_device_capability(where)
    if problem.quantized in ("int4", "int8") and problem.itemsize == 2 and find_spec("humming"):
        names = {"Humming": False, "Humming with PDL": True}
        return {name: functools.partial(_humming, problem, pdl) for name, pdl in names.items()}
    if problem.has_integer_sums and problem.m > 16:
        return {"torch._int_mm": _int_mm}
    if problem.dtype == "float8" and not problem.group and capability >= (8, 9):
        return {"torch._scaled_mm": _scaled_mm}
    if problem.dtype == "float8" and problem.m % 4 == 0 and capability == (9, 0) and find_spec("deep_gemm"):
        return {"DeepGEMM": _deep_gemm}
    return {}


def narrow_peers(problem: GemmProblem, index: int) -> Iterator[Timed]:
    """Yields the installed peers, which run on CUDA device `index` with random operands of their own."""
    if torch.cuda.is_available() and (found := installed(problem, where := torch.device("cuda", index))):
        layer = drawn_layer(problem, where)
        for name, prepare in found.items():
            yield Timed(name, *measured(problem, layer, prepare))


def measured(problem: GemmProblem, layer: Layer, prepare: Prepare) -> tuple[Timer, float]:
    """Gives a timer of a chain of calls in a CUDA graph, and their relative error."""
    stored = problem.array_bytes[1]
    copies = min(_MOST_COPIES, max(2, ceil_div(_COLD_BYTES, stored))) if problem.weights else 1
    with torch.no_grad(), torch.cuda.device(layer.a.device):
        calls = [prepare(layer) for _ in range(copies)]
        results = [call()[:_CHECKED_ROWS].double() for call in calls]
        chain = calls * max(1, min(_MOST_COPIES, int(_GRAPH_FLOPS / problem.flops)) // copies)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for call in chain:
                call()

    def measure() -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.device(layer.a.device):
            graph.replay()  # It keeps the device busy while the host enqueues the next.
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3 / len(chain)

    expected = _reference(layer)
    return measure, float((results[-1] - expected).norm() / expected.norm())


def _reference(layer: Layer) -> torch.Tensor:
    def scaled(x: torch.Tensor, scale: torch.Tensor | None) -> torch.Tensor:
        if scale is None:
            return x.double()
        for axis, side in enumerate(scale.shape):
            scale = scale.repeat_interleave(x.shape[axis] // side, axis)
        return x.double() * scale

    return scaled(layer.a, layer.a_scale)[:_CHECKED_ROWS] @ scaled(layer.weight.T, layer.b_scale)


def _int_mm(layer: Layer) -> Call:
    return functools.partial(torch._int_mm, layer.a, layer.weight.clone().T)


def _scaled_mm(layer: Layer) -> Call:
    arguments = layer.a, layer.weight.clone().T, layer.a_scale, layer.b_scale
    return functools.partial(torch._scaled_mm, *arguments, out_dtype=torch.bfloat16, use_fast_accum=False)


def _deep_gemm(layer: Layer) -> Call:
    assert layer.b_scale is not None
    multiply, weight = import_module("deep_gemm").fp8_gemm_nt, (layer.weight.clone(), layer.b_scale.T)

    def call() -> torch.Tensor:
        out = layer.a.new_empty((len(layer.a), len(layer.weight)), dtype=torch.bfloat16)
        multiply((layer.a, layer.a_scale), weight, out)
        return out

    return call


def _humming(problem: GemmProblem, pdl: bool, layer: Layer) -> Call:
    scheme = {"dtype": problem.quantized, "group_size": problem.group}
    with layer.a.device:
        module = import_module("humming.layer").HummingLayer(
            shape_n=problem.n, shape_k=problem.k, weight_config=scheme, torch_dtype=layer.a.dtype
        )
    module.to(layer.a.device).load_from_unquantized(layer.weight)
    module.transform()
    return functools.partial(module, layer.a, use_pdl=pdl)
