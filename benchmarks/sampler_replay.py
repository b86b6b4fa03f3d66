"""Replays the default sampler on fully measured spaces: `python benchmarks/sampler_replay.py FOLDER`.

FOLDER has the CSV exports of AutoTuningAssociation's benchmark_hub (MIT): a row for each valid config, with `time_ms`.
"""

import csv
import gzip
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.kernels.space import Conditions, Parameter, Variant
from autotune.search.proposals import Proposals
from autotune.search.space import Space

SEEDS = 100


def gemm_features(v: Any) -> list[Any]:
    """Gives the threads, the work of a thread, the tile's size and the shared bytes."""
    threads, tile = v.MDIMC * v.NDIMC, v.MWG * v.NWG
    return [threads, tile / threads, tile, 1 + 128 * (v.SA * v.MWG + v.SB * v.NWG)]


def convolution_features(v: Any) -> list[Any]:
    width, height = v.block_size_x * v.tile_size_x, v.block_size_y * v.tile_size_y
    shared = 4 * v.use_shmem * (width + 14) * (height + 14)
    return [v.block_size_x * v.block_size_y, v.tile_size_x * v.tile_size_y, width * height, 1 + shared]


KERNELS = {"gemm": (gemm_features, (50, 100)), "convolution": (convolution_features, (200,))}


def recorded_variant(names: Sequence[str], table: np.ndarray, derive: Callable[[Any], list[Any]]) -> type[Variant]:
    """A config is valid if it is in the table. There is no model of its time."""
    weights = np.random.default_rng(0).integers(2**40, size=len(names))

    def constraints(self: Variant) -> Conditions:
        keys = np.column_stack([getattr(self, name) for name in names]) @ weights
        yield "a measurement", np.isin(keys, table @ weights)

    members: dict[str, Any] = {"name": "recorded", "constraints": constraints, "features": derive, "plan": None}
    members |= {name: Parameter(name, np.unique(column).tolist()) for name, column in zip(names, table.T, strict=True)}
    return type("Recorded", (Variant,), members)


def replay(path: Path, seeds: Sequence[int]) -> list[list[float]]:
    """Gives, for each seed, the fraction of the optimal speed that is reached after each count of configs."""
    derive, counts = KERNELS[path.name.partition("_")[0]]
    with gzip.open(path, "rt") as file:
        (*names, _), *rows = csv.reader(file)
    times: Mapping[tuple[int, ...], float] = {tuple(map(int, row[:-1])): float(row[-1]) for row in rows}
    variant = recorded_variant(names, np.array(list(times)), derive)
    family: Any = SimpleNamespace(variants=[variant], plan=lambda *_: True, modelled=False)
    nothing: Any = None
    fractions = []
    for seed in seeds:
        proposals, seen = Proposals(Space(family, nothing, nothing, {}, seed), "default", seed), []
        while len(seen) < counts[-1] and (proposal := proposals.ask()):
            seen.append(times[tuple(int(proposal.config[name]) for name in names)])
            proposals.tell(proposal, seen[-1])
        fractions.append([min(times.values()) / min(seen[:count]) for count in counts])
    return fractions


def main(folder: Path) -> None:
    for kernel, (_, counts) in KERNELS.items():
        paths = sorted(folder.glob(f"{kernel}_*.csv.gz"))
        jobs = [(path, range(first, SEEDS, 4)) for path in paths for first in range(4)]
        with ProcessPoolExecutor() as pool:
            means = np.vstack(list(pool.map(replay, *zip(*jobs, strict=True)))).mean(axis=0)
        print(kernel, *(f"after {count}: {mean:.3f}" for count, mean in zip(counts, means, strict=True)), sep="  ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
