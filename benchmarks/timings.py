"""Recorded GEMM timings: what `collect_timings.py` writes, and the other scripts fit, replay and choose a table from.

`timings.json.gz` has an H100's microseconds for about a hundred configs on each of 1,461 shapes, most with sides that
are uniform in their logarithm from 16 to 8192, and for about twenty on each of 547 others, most from `layer_shapes.py`.
`narrow_timings.json.gz` has about forty on each of its layers in eight bits and fewer, and on 44 other layers of
int4 with up to eight rows. It has no library's times.
"""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

import msgspec

from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.space import Config, fingerprint
from autotune.paths import replace_file

H100_TIMINGS = Path(__file__).with_name("timings.json.gz")
H100_NARROW_TIMINGS = Path(__file__).with_name("narrow_timings.json.gz")


class Timed(NamedTuple):
    problem: GemmProblem
    vendor: float | None  # the microseconds of cuBLAS, or of another device's library
    times: list[tuple[Config, float]]  # in microseconds

    @property
    def best(self) -> tuple[Config, float]:
        return min(self.times, key=lambda pair: pair[1])

    def fastest(self, count: int) -> list[Config]:
        return [config for config, _ in sorted(self.times, key=lambda pair: pair[1])[:count]]


def read_timings(path: Path = H100_TIMINGS) -> list[Timed]:
    recorded = json.loads(gzip.decompress(path.read_bytes()))
    firsts = {kind.name: {p.name: p.values[0] for p in kind.parameters.values()} for kind in GEMM.variants}
    configs = [firsts[config["variant"]] | config for config in recorded["configs"]]  # with any newer parameters
    return [
        Timed(GemmProblem(**shape["problem"]), shape["cublas"], [(configs[i], t) for i, t in shape["timings"]])
        for shape in recorded["shapes"]
    ]


def write_timings(path: Path, shapes: list[Timed]) -> None:
    configs = {fingerprint(config): config for shape in shapes for config, _ in shape.times}
    index = {key: i for i, key in enumerate(configs)}
    rows = [
        {"problem": problem, "cublas": vendor, "timings": [(index[fingerprint(c)], time) for c, time in times]}
        for problem, vendor, times in shapes
    ]
    replace_file(path, gzip.compress(msgspec.json.encode({"configs": list(configs.values()), "shapes": rows}), mtime=0))
