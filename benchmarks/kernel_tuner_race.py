"""Tunes `convolution.py` with us and with Kernel Tuner, from cold caches, and times the winners with one timer.

Kernel Tuner uses one core and leaves the card idle while it compiles, so its searches run side by side. They take turns
to time a config.

It needs an NVIDIA card, CuPy, Kernel Tuner 1.5 and AUTOTUNE_TEST_DATA: python benchmarks/kernel_tuner_race.py [SEED...]
"""

import functools
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
from pathlib import Path

import convolution
import kernel_tuner
import numpy as np
from filelock import FileLock
from kernel_tuner.observers import BenchmarkObserver

import autotune
from autotune.backends.discovery import open_device, select
from autotune.kernels.families import family_named
from autotune.search.timing import interleave
from autotune.study.measure import launch_timer

OUR_SECONDS, THEIR_SECONDS = (5, 15), 45
STRATEGIES = "genetic_algorithm", "random_sample"
FILE = Path(convolution.__file__)


def cold(folder):
    """Neither side may find a build of the other's, or of an earlier run."""
    for name in ("AUTOTUNE_CACHE", "AUTOTUNE_TUNED", "CUPY_CACHE_DIR"):
        os.environ[name] = tempfile.mkdtemp(dir=folder)
    os.environ["CUDA_CACHE_DISABLE"] = "1"


class Turns(BenchmarkObserver):
    """Keeps the other searches off the card during each timed launch."""

    def __init__(self, folder):
        self.lock = FileLock(Path(folder, "card"))

    def before_start(self):
        self.lock.acquire(poll_interval=1e-3)

    def after_finish(self):
        self.lock.release(force=True)

    def get_results(self):
        return {}


def their_winner(folder, seed, strategy):
    cold(folder)
    random.seed(seed)
    np.random.seed(seed)
    arrays = [np.random.rand(*shape).astype("f") for shape in (convolution.outputs | convolution.inputs).values()]
    results, _ = kernel_tuner.tune_kernel(
        "convolution_kernel",
        convolution.source.read_text(),
        convolution.outputs["out"],
        arrays,
        {name: sorted(values) for name, values in convolution.parameters.items()},
        grid_div_x=["block_size_x", "tile_size_x"],
        grid_div_y=["block_size_y", "tile_size_y"],
        cmem_args={"d_filter": arrays[-1]},
        restrictions=convolution.constraints,
        strategy=strategy,
        strategy_options={"time_limit": THEIR_SECONDS, "max_fevals": 10_000},
        observers=[Turns(folder)],
        lang="cupy",
        quiet=True,
    )
    print(f"seed {seed}: {strategy} tried {len(results)} configs", flush=True)
    best = min((result for result in results if isinstance(result.get("time"), float)), key=lambda r: r["time"])
    return {"variant": "own"} | {name: int(best[name]) for name in convolution.parameters}


def timed(configs):
    family, device = family_named(FILE), select("cuda")
    harness, timers = family.harness(open_device(device), problem := family.problem(())), []
    for config in configs.values():
        harness.quick_check(launch := harness.launcher(family.plan(device, problem, config)))
        timers.append(launch_timer(harness, launch))
    return {name: timing.seconds for name, timing in zip(configs, interleave(timers, 1, (15, 25)), strict=True)}


def our_winner(folder, seed, seconds):
    cold(folder)
    (entry,) = autotune.tune(FILE, device="cuda", budget=seconds, seed=seed)
    return entry.config


def main(seeds, folder):
    searches = list(itertools.product(seeds, STRATEGIES))
    with multiprocessing.get_context("spawn").Pool(len(searches)) as pool:
        theirs = dict(zip(searches, pool.starmap(functools.partial(their_winner, folder), searches, 1), strict=True))
    for seed in seeds:
        winners = {f"ours after {seconds} s": our_winner(folder, seed, seconds) for seconds in OUR_SECONDS}
        times = timed(winners | {strategy: theirs[seed, strategy] for strategy in STRATEGIES})
        print(f"seed {seed}:", ", ".join(f"{name} {1e6 * s:.0f} µs" for name, s in times.items()), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([*map(int, sys.argv[1:] or "012")], scratch)
