"""Times GEMM with only the shipped table: `python benchmarks/dispatch_suite.py RESULTS [SET...]`.

A held-out set is `autotune verify --held-out`, and then `autotune bench` on the sizes that it drew. The JSON of each
command goes to the folder RESULTS.
"""

import json
import sys
from pathlib import Path

from gemm_suite import SWEEP, deepbench_sample, run

HELD_OUT = {"held-out-float32": ("float32", 2), "held-out-float16": ("float16", 3)}  # the dtype and the seed
SQUARES = {f"squares-{dtype}": f"--dtype {dtype}" for dtype in ("float32", "float16", "bfloat16", "float64")}
SQUARES["squares-split"] = "--precision split"
DEEPBENCH = "deepbench-float32"


def held_out_options(name: str, results: Path) -> str:
    """Sets dispatch against tuning, and gives the options that name the same problems."""
    dtype, seed = HELD_OUT[name]
    run(f"verify --held-out 30 --seed {seed} --dtype {dtype}", path := results / f"{name}.verify.json")
    found = json.loads(path.read_text())
    print(f"{name}: {found['mean_speed']:.3f} of the tuned speed, and {found['worst_speed']:.3f} at worst")
    return f"--dtype {dtype} --size " + ",".join("{m}x{n}x{k}".format(**row["problem"]) for row in found["results"])


def main(results: Path, names: list[str]) -> None:
    results.mkdir(parents=True, exist_ok=True)
    for name in names or [*SQUARES, DEEPBENCH, *HELD_OUT]:
        if name in HELD_OUT:
            options = held_out_options(name, results)
        else:
            options = (
                f"--shapes {deepbench_sample(results)}" if name == DEEPBENCH else f"{SQUARES[name]} --size {SWEEP}"
            )
        run(f"bench gemm {options} --no-naive", path := results / f"{name}.json")
        found = json.loads(path.read_text())
        peer, mean = next(iter(found["mean_speedups"].items()))
        worst = min(row["peers"][peer]["speedup"] for row in found["results"])
        print(f"{name}: {mean:.3f}x {peer}, and {worst:.3f}x at worst", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
