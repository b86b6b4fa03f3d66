"""The products of transformers' layers, on which the cost models are fitted and the shipped table is chosen."""

import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem

# A weight's (outputs, inputs). Q, K and V count as one, and so do a gate's two matrices.
LAYER_SET = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (4608, 3584), (3584, 18944), (2304, 768)]
ENCODERS = [(n, k) for d in (768, 1024) for n, k in [(3 * d, d), (d, d), (4 * d, d), (d, 4 * d)]]
DECODERS = [(3072, 2048), (2048, 2048), (16384, 2048), (2048, 8192), (1024, 4096), (14336, 4096), (3584, 3584)]
GELU = [(3072, 768), (4096, 1024), (5120, 1280)]
SWIGLU = [(5632, 1024), (16384, 2048), (28672, 4096), (37888, 3584)]
ROWS = (1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)

INT4 = {"dtype": "bfloat16", "quantized": "int4", "group": 128}
INT8_WEIGHTS = {"dtype": "bfloat16", "quantized": "int8", "group": None}
FLOAT8_MODEL = {"dtype": "bfloat16", "quantized": "float8", "group": None, "activations": "float8"}
FLOAT8, FLOAT8_BLOCKS, INT8 = {"dtype": "float8"}, {"dtype": "float8", "group": 128}, {"dtype": "int8"}
EIGHT_BIT_LARGE = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096), (4096, 7168, 2048)]
EIGHT_BIT_SIZES = [*EIGHT_BIT_LARGE, (512, 4096, 4096), (128, 7168, 2048), (32, 14336, 4096)]


def forward(rows: int, n: int, k: int, activation: str = "") -> GemmProblem:
    return GEMM.problem((rows, n, k), "bfloat16", layout="row,col", weights=True, activation=activation)


def input_gradient(rows: int, n: int, k: int) -> GemmProblem:
    """It is also the forward product of a layer whose weight is stored as (inputs, outputs)."""
    return GEMM.problem((rows, k, n), "bfloat16", layout="row,row", weights=True)


def weight_gradient(rows: int, n: int, k: int) -> GemmProblem:
    return GEMM.problem((n, k, rows), "bfloat16", layout="col,row")


def layer_set(*rows: int) -> list[GemmProblem]:
    return [forward(m, *weight) for m in rows for weight in LAYER_SET]


def usual() -> Iterator[GemmProblem]:
    yield from (forward(rows, *w) for w in dict.fromkeys(LAYER_SET + ENCODERS + DECODERS) for rows in ROWS)
    yield from (forward(rows, *w, "gelu") for w in GELU for rows in (1, 32, 128, 512, 2048, 8192))
    yield from (forward(rows, *w, "swiglu") for w in SWIGLU for rows in (1, 16, 128, 512, 4096))
    trained = [*ENCODERS, (768, 2304), (4096, 4096), (14336, 4096), (4096, 14336)]
    yield from (input_gradient(rows, *w) for w in trained for rows in (1, 32, 128, 512, 2048, 8192))
    yield from (weight_gradient(rows, *w) for w in trained for rows in (128, 2048, 8192))


def sizes(rows: Iterable[int], weights: list[tuple[int, int]] = LAYER_SET) -> list[tuple[int, int, int]]:
    return [(m, *weight) for m in rows for weight in weights]


def narrow_product(size: tuple[int, int, int], options: dict[str, Any]) -> GemmProblem:
    return GEMM.problem(size, layout="row,col", weights=True, **options)


def narrow() -> list[GemmProblem]:
    """Those in eight bits and fewer. The shipped table has them all."""
    kinds = [
        (INT4, sizes([1, 16, 64, 256, 4096]) + sizes([32, 128, 1024], LAYER_SET[1:4])),
        (INT8_WEIGHTS, sizes([1, 16]) + sizes([64, 256], LAYER_SET[1:3])),
        (FLOAT8_MODEL, sizes([16, 256, 4096], LAYER_SET[:4])),
        (FLOAT8, EIGHT_BIT_SIZES + sizes([16, 1024], LAYER_SET)),
        (FLOAT8_BLOCKS, EIGHT_BIT_SIZES),
        (INT8, EIGHT_BIT_SIZES),
    ]
    return [narrow_product(size, options) for options, listed in kinds for size in listed]


def drawn() -> Iterator[GemmProblem]:
    """Other models' layers without end. Rows and widths are uniform in their logarithm."""
    for seed in itertools.count():
        chance = random.Random(f"layers {seed}")
        rows, (n, k) = round(16384 ** chance.random()), (128 * round(3 * 40 ** chance.random()) for _ in "nk")
        product = chance.choices([forward, input_gradient, weight_gradient], [6, 2, 1])[0]
        yield product(max(rows, 128) if product is weight_gradient else rows, n, k)
