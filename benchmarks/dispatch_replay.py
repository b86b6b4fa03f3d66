"""The model and dispatch against recorded timings, with no GPU: `python benchmarks/dispatch_replay.py`.

`timings.json.gz` has microseconds on an H100 for up to 150 configs on each of 104 shapes a dtype. Most have sides that
are uniform in their logarithm from 16 to 8192. Each is served from tables of the winners of 60 others, by the best
bid that was timed. The model was fitted to these same timings.
"""

import gzip
import json
import random
from pathlib import Path
from statistics import geometric_mean

from autotune.backends.targets import target
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.space import fingerprint
from autotune.store.menu import Menu
from autotune.store.table import Entry, Source

H100, ENTRIES, TABLES = target("h100"), 60, 3


def main() -> None:
    recorded = json.loads(gzip.decompress(Path(__file__).with_name("timings.json.gz").read_bytes()))
    configs, chance = recorded["configs"], random.Random(0)
    for dtype in ("float32", "float16"):
        shapes = {GemmProblem(**s["problem"]): s for s in recorded["shapes"] if s["problem"]["dtype"] == dtype}
        winners = {}
        for problem, shape in shapes.items():
            place, time = min(shape["timings"], key=lambda timing: timing[1])
            winners[problem] = Entry(problem, configs[place], time / 1e6, 0, 0, Source("a.cu", ""), "", "", {})
        of_best, of_cublas = [], []
        for problem, shape in [*shapes.items()] * TABLES:
            table = chance.sample([entry for other, entry in winners.items() if other != problem], ENTRIES)
            times = {fingerprint(configs[place]): time for place, time in shape["timings"]}
            bids = (fingerprint(bid.config) for bid in Menu(GEMM, H100, problem, [table]).bids(problem))
            time = next((times[bid] for bid in bids if bid in times), max(times.values()))
            of_best.append(min(times.values()) / time)
            of_cublas.append(shape["cublas"] / time)
        below = sum(speed < 0.7 for speed in of_best) / len(of_best)
        print(f"{dtype}: {geometric_mean(of_best):.3f} of the best timed, at worst {min(of_best):.2f},", end=" ")
        print(f"and {below:.1%} under 0.7; {geometric_mean(of_cublas):.2f}x cuBLAS")


if __name__ == "__main__":
    main()
