"""Tune and time the published GEMM sets: `python benchmarks/gemm_suite.py RESULTS [SET...]`.

Each set is one `autotune gemm` and one `autotune bench gemm`, whose JSON goes to the folder RESULTS. Winners go to
$AUTOTUNE_TUNED. The DeepBench set reads its shapes from $AUTOTUNE_TEST_DATA. A cliff set must come first of its dtype,
so that dispatch has only the shipped table and the sizes that the set tuned.
"""

import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

from autotune.commands.main import app

SWEEP = "128:2048:128,3072,4096,8192"
LARGE = "6000x7000x3000,12000x3000x5000,5001x3003x7007"
SKINNY = "16x4096x4096,64x64x65536,12000x24x3000"
CPU = "1000,1024,1025,2048,700x600x5000"


def along(axis: int, sides: range | list[int]) -> list[str]:
    return ["x".join(str(side if index == axis else 1024) for index in range(3)) for side in sides]


CLIFF_TUNED = ",".join(["1024", *along(0, [1040, 1088]), *along(1, [1023, 1025, 1056, 1087]), *along(2, [1025])])
HALF_SECTOR = ",".join([*along(1, [1026, 1082]), *along(2, [1002])])  # float64 rows aligned to 16 bytes but not 32
CLIFF = ",".join(size for axis in range(3) for size in along(axis, range(992, 1089)))


class Set(NamedTuple):
    options: str
    budget: float  # seconds for all its sizes
    timed: str = ""  # options for `bench`, where they differ


SETS = {
    "cliff-float32": Set(f"--size {CLIFF_TUNED}", 26, f"--size {CLIFF}"),
    "cliff-float16": Set(f"--dtype float16 --size {CLIFF_TUNED}", 24, f"--dtype float16 --size {CLIFF}"),
    "cliff-float64": Set(f"--dtype float64 --size {CLIFF_TUNED},{HALF_SECTOR}", 28, f"--dtype float64 --size {CLIFF}"),
    "sweep-float32": Set(f"--size {SWEEP}", 80),
    "deepbench-float32": Set("--shapes {deepbench}", 190),
    "split-float32": Set("--precision split --size 2048,4096,4097,8192", 20),
    "sweep-float16": Set(f"--dtype float16 --size {SWEEP}", 62),
    "square-bfloat16": Set("--dtype bfloat16 --size 4096", 6),
    "awkward-float16": Set("--dtype float16 --size 2047,2049,4095,4097,4096x50257x768", 20),
    "sweep-float64": Set(f"--dtype float64 --size {SWEEP},700x600x5000", 72),
    **{f"others-float{n}": Set(f"--dtype float{n} --size {SKINNY},{LARGE}", 26) for n in (32, 16, 64)},
    "batched-float32": Set("--batch 20000 --size 4,16,48", 10),
    "opencl-float32": Set("--device opencl:gpu --size 1024,1025,4096,700x600x5000", 24),
    **{f"cpu-float{n}": Set(f"--device cpu --dtype float{n} --size {CPU}", 150) for n in (32, 64)},
    **{f"cpu-others-float{n}": Set(f"--device cpu --dtype float{n} --size {SKINNY},1x4096x4096", 60) for n in (32, 64)},
}


def deepbench_sample(results: Path) -> Path:
    """Writes every sixth shape of DeepBench to a file."""
    header, *shapes = Path(os.environ["AUTOTUNE_TEST_DATA"], "shapes/deepbench_gemm.csv").read_text().splitlines()
    (path := results / "deepbench.csv").write_text("\n".join([header, *shapes[::6], ""]))
    return path


def run(command: str, path: Path) -> None:
    with path.open("w") as file, contextlib.redirect_stdout(file):
        app([*command.split(), "--json"], standalone_mode=False)


def main(results: Path, names: list[str]) -> None:
    results.mkdir(parents=True, exist_ok=True)
    for name in names or [name for name in SETS if not name.startswith("cpu")]:
        options, budget, timed = SETS[name]
        if "{deepbench}" in options:
            options = options.format(deepbench=deepbench_sample(results))
        run(f"gemm {options} --budget {budget}", results / f"{name}.tuning.json")
        run(f"bench gemm {timed or options} --no-naive", results / f"{name}.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
