"""Times products in eight bits and fewer on a CUDA device: `python benchmarks/narrow.py [SET...] [--tune SECONDS]`.

Both sides are called from PyTorch on the same tensors, with weights from memory, and are timed in turns in CUDA graphs.
Where a peer can be run in two ways, the faster counts. `--tune` first tunes each set into $AUTOTUNE_TUNED.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import layer_shapes as shapes
import torch

import autotune
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.search.timing import interleave
from autotune.study.narrow_peers import Call, Layer, drawn_layer, installed, measured

WEIGHTS = [(4096, 4096), (28672, 4096), (4096, 14336)]
UNTUNED = [(5120, 5120), (13824, 5120), (5120, 13824), (8192, 2048), (11008, 4096), (10240, 8192)]  # in no table
MOST_ERROR = 0.03  # Humming's has the rounding of any group of weights that lacks an extreme value.


class Set(NamedTuple):
    options: dict[str, Any]
    sizes: list[tuple[int, int, int]]
    against_bfloat16: bool = False  # and then it is never tuned


SETS = {
    "int4-few": Set(shapes.INT4, shapes.sizes([1, 16], WEIGHTS)),
    "int4-many": Set(shapes.INT4, shapes.sizes([64, 256, 4096], WEIGHTS)),
    "int8-weights": Set(shapes.INT8_WEIGHTS, shapes.sizes([1, 16], WEIGHTS)),
    "int4-untuned": Set(shapes.INT4, shapes.sizes([1, 3, 8], UNTUNED), against_bfloat16=True),
    "float8-rows": Set(shapes.FLOAT8, shapes.EIGHT_BIT_SIZES),
    "float8-blocks": Set(shapes.FLOAT8_BLOCKS, shapes.EIGHT_BIT_SIZES),
    "int8": Set(shapes.INT8, shapes.EIGHT_BIT_LARGE),
}


def ours(problem: GemmProblem, layer: Layer) -> Call:
    if problem.quantized:
        weights = autotune.quantize(layer.weight.T, problem.quantized, problem.group or None)
        return partial(autotune.gemm, layer.a, weights)
    scales = {"a_scale": layer.a_scale, "b_scale": layer.b_scale, "out_dtype": problem.dtypes[2]}
    return partial(autotune.gemm, layer.a, layer.weight.clone().T, **scales)


def cublas(layer: Layer) -> Call:
    return partial(torch.mm, layer.a, layer.weight.clone().T)


def compare(problem: GemmProblem, against_bfloat16: bool) -> dict[str, Any]:
    layer = drawn_layer(problem, where := torch.device("cuda"), row_scales=True)
    if against_bfloat16:
        peers = {"cuBLAS": measured(GEMM.plain(problem), layer, cublas)}
    else:
        peers = {name: measured(problem, layer, prepare) for name, prepare in installed(problem, where).items()}
    timers, errors = zip(measured(problem, layer, partial(ours, problem)), *peers.values(), strict=True)
    assert peers and max(errors) < MOST_ERROR, (list(peers), errors)
    mine, *theirs = interleave(timers, 0.2, (7, 25))
    peer, timing = min(zip(peers, theirs, strict=True), key=lambda pair: pair[1].seconds)
    return {"size": problem.shape[:3], "seconds": mine.seconds, "peer": peer, "speedup": timing.ratio(mine)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", help=" ".join(SETS))
    parser.add_argument("--tune", type=float, default=0, metavar="SECONDS", help="for each shape")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments, results = parser.parse_args(), {}
    for name in arguments.sets or SETS:
        options, sizes, against_bfloat16 = SETS[name]
        if arguments.tune and not against_bfloat16:
            budget = arguments.tune * len(sizes)
            autotune.tune("gemm", sizes, device="cuda", budget=budget, layout="row,col", weights=True, **options)
        results[name] = rows = [compare(shapes.narrow_product(size, options), against_bfloat16) for size in sizes]
        for size, seconds, peer, speedup in (row.values() for row in rows):
            print(f"  {'x'.join(map(str, size))}: {1e6 * seconds:.1f} us, {speedup:.3f}x {peer}")
        speedups = [row["speedup"] for row in rows]
        print(f"{name}: {geometric_mean(speedups):.3f}x, and {min(speedups):.3f}x at worst", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
