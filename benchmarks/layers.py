"""Times layers' products on a CUDA device, with no tuning: `python benchmarks/layers.py [--json FILE]`.

The layer set goes through `autotune bench`, with its weights from memory. The fused products are timed in CUDA graphs,
in turns with cuBLASLt's fused kernel or with what `torch.compile` makes of them.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch
from layer_shapes import layer_set

import autotune
from autotune.backends.discovery import select
from autotune.kernels.gemm.family import GEMM
from autotune.paths import tuned_folder
from autotune.search.timing import Timer, interleave
from autotune.study.bench import bench, compile_choices
from autotune.study.gemm_peers import all_gemm_peers
from autotune.study.measure import Setup

GELU = [(8192, 3072, 768), (8192, 768, 768), (4096, 4096, 4096), (128, 3072, 768)]
SWIGLU = [(4096, 14336, 4096), (8192, 2816, 1024), (16, 14336, 4096)]  # N is the result's width
CALLS = 20  # in a graph


class Row(NamedTuple):
    size: tuple[int, int, int]
    seconds: float
    speedup: float


def plain(*rows: int) -> Iterator[Row]:
    setup = Setup(GEMM, select("cuda"), tuned_folder(None))
    compile_choices(setup, problems := list(layer_set(*rows)))
    for problem in problems:
        result = bench(setup, problem, all_gemm_peers)
        yield Row(problem.shape[:3], result.seconds, result.peers["cuBLAS"].speedup)


def graph_timer(call: Callable[[], object]) -> Timer:
    graph, (start, stop) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()

    def measure() -> float:
        graph.replay()  # It keeps the device busy while the host enqueues the next.
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3 / CALLS

    return measure


def compare(size: tuple[int, int, int], ours: Callable[[], torch.Tensor], theirs: Callable[[], torch.Tensor]) -> Row:
    expected = theirs().float()
    assert (ours() - expected).norm() < 0.01 * expected.norm()
    mine, peers = interleave([graph_timer(ours), graph_timer(theirs)], 0.3, (8, 30))
    return Row(size, mine.seconds, peers.ratio(mine))


def normal(*shape: int, deviation: float = 1) -> torch.Tensor:
    return deviation * torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def bias_and_gelu() -> Iterator[Row]:
    for m, n, k in GELU:
        x, weight, bias = normal(m, k), normal(n, k, deviation=k**-0.5), normal(n)
        ours = partial(autotune.gemm, x, weight.T, bias=bias, activation="gelu_tanh")
        yield compare((m, n, k), ours, partial(torch._addmm_activation, bias, x, weight.T, use_gelu=True))


def swiglu() -> Iterator[Row]:
    @torch.compile(dynamic=False)
    def compiled(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        gate, up = (x @ weight.T).chunk(2, dim=1)
        return torch.nn.functional.silu(gate) * up

    for m, n, k in SWIGLU:
        x, weight = normal(m, k), normal(2 * n, k, deviation=k**-0.5)
        ours = partial(autotune.gemm, x, weight.T, activation="swiglu")
        yield compare((m, n, k), ours, partial(compiled, x, weight))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options, results = parser.parse_args(), {}
    sets = {"1, 8 and 32 rows": plain(1, 8, 32), "128, 512 and 4,096 rows": plain(128, 512, 4096)}
    for name, rows in (sets | {"bias and GELU": bias_and_gelu(), "SwiGLU": swiglu()}).items():
        results[name] = measured = list(rows)
        for size, seconds, speedup in measured:
            print(f"  {'x'.join(map(str, size))}: {1e6 * seconds:.1f} us, {speedup:.3f}x")
        speedups = [row.speedup for row in measured]
        print(f"{name}: {geometric_mean(speedups):.3f}x, and {min(speedups):.3f}x at worst", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
