"""Chooses the entries of a GEMM table from recorded timings: `python benchmarks/choose_table.py --entries 60`.

Each shape's winner is a candidate. They are picked greedily, each for what it adds to the speed of dispatch's choices
over all shapes, beside the shipped entries of other types that serve them too. Nearness counts a little as well,
because the choice between our kernel and cuBLAS rests on the nearest entries. Squares whose side is a power of two come
first. Choosing needs no GPU. With `--store FOLDER`, each is then verified and timed on the device, and stored.
"""

import argparse
from collections.abc import Collection
from pathlib import Path

import numpy as np
from timings import H100_TIMINGS, Timed, read_timings

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.backends.targets import TARGETS, target
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.space import Config, fingerprint, format_config
from autotune.paths import resource
from autotune.search.evaluator import ConfigEvaluator
from autotune.store.selector import LEAST_WEIGHT, SHORTLIST, Selector, predicted, without_sizes
from autotune.store.table import Table

NEARNESS = 0.004  # of a shape's speed, for each doubling to the nearest entry
UNTIMED = 1.05  # factor on the model's time for a config that was not timed on a shape
THROTTLED = 5e10  # FLOP, from which the card's power limit makes single timings noisier than the model
FINALISTS = 4


class Sample:
    """A timed shape, with the cost model calibrated on its own timings."""

    def __init__(self, device: Device, shape: Timed) -> None:
        self.problem, self.configs = shape.problem, [config for config, _ in shape.times]
        times = np.array([time for _, time in shape.times])
        modelled = np.array([GEMM.variant(device, self.problem, config).estimate() for config in self.configs])
        self.scale = float(np.median(times / modelled))
        self.times = np.sqrt(times * modelled * self.scale) if self.problem.flops > THROTTLED else times
        self._by_config = dict(zip(map(fingerprint, self.configs), self.times, strict=True))
        self.error = float(self.times.min() / modelled[self.times.argmin()])

    @property
    def finalists(self) -> list[Config]:
        return [self.configs[index] for index in self.times.argsort()[:FINALISTS]]

    def loss(self, config: Config, modelled: float) -> float:
        """The logarithm of a config's time over the best one's."""
        guess = UNTIMED * max(self.times.min(), modelled * self.scale)
        return float(np.log(self._by_config.get(fingerprint(config), guess) / self.times.min()))


def offers(device: Device, entries: list[Sample], samples: list[Sample]) -> np.ndarray:
    """For each entry and sample: the remoteness, and the prediction and the loss of the entry's best candidate."""
    found, selectors = np.full((3, len(entries), len(samples)), np.inf), {}
    typical = np.median([entry.error for entry in entries])
    for column, sample in enumerate(samples):
        selector = selectors.setdefault(without_sizes(GEMM, sample.problem), Selector(GEMM, device, sample.problem, []))
        sizes, best = sample.problem.shape._asdict(), {}
        for row, entry in enumerate(entries):
            if (key := fingerprint(config := entry.finalists[0])) not in best:
                timed = ((c.estimate(sizes), c.config) for c in selector.candidates_of(config))
                best[key] = min(timed, key=lambda pair: pair[0], default=None)
            if entry is sample:
                found[:, row, column] = 1, 0, 0
            elif best[key]:
                (seconds, config), away = best[key], 2 ** sample.problem.distance(entry.problem)
                scale = (entry.error / typical) ** LEAST_WEIGHT
                found[:, row, column] = away, predicted(seconds, scale, away), sample.loss(config, seconds)
    return found


def choose(
    device: Device, pool: list[Sample], samples: list[Sample], entries: int, kept: Collection[GemmProblem] = ()
) -> list[tuple[Sample, float]]:
    """Gives those of `pool` whose winners to keep, each with the share of the best speed that dispatch then reaches."""
    required = [row for row, sample in enumerate(pool) if sample.problem in kept]
    away, prediction, loss = offers(device, pool, samples)
    reach, least, lost = (np.full(len(samples), start) for start in (np.inf, np.inf, 1.0))
    nearest, rows, chosen, every = np.full(len(samples), 2.0**30), list[int](), [], np.arange(len(samples))
    while len(rows) < min(entries, len(pool)):
        wins = (away < reach) & (prediction < least)
        cost = (np.where(wins, loss, lost) + NEARNESS * np.log2(np.minimum(away, nearest))).mean(axis=1)
        cost[rows] = np.inf
        rows.append(required.pop() if required else int(cost.argmin()))
        nearest = np.minimum(nearest, away[rows[-1]])
        reach = np.sort(away[rows], axis=0)[SHORTLIST - 1] if len(rows) >= SHORTLIST else reach
        listed = np.where(away[rows] <= reach, prediction[rows], np.inf)
        least, lost = listed.min(axis=0), np.minimum(1, loss[rows][listed.argmin(axis=0), every])
        chosen.append((pool[rows[-1]], float(np.exp(-lost.mean()))))
    return chosen


def choose_of_kind(
    device: Device, shapes: list[Timed], kind: tuple[str, str], entries: int
) -> list[tuple[Sample, float]]:
    samples = [Sample(device, shape) for shape in shapes if shape.problem.kind == kind]
    shipped = {entry.problem for entry in Table(resource("tuned"), device.key, GEMM).read()}
    others = {p for p in shipped if samples and p.kind != kind and samples[0].problem.distance(p) < np.inf}
    beside = [Sample(device, shape) for shape in shapes if shape.problem in others]
    common = {GEMM.problem(2**power, *kind) for power in range(7, 14)}
    chosen = choose(device, samples + beside, samples, entries + len(beside), others | common)
    return [(sample, speed) for sample, speed in chosen if sample.problem.kind == kind]


def store(root: Path, device: Device, finalists: dict[GemmProblem, list[Config]]) -> None:
    table = Table(root, device.key, GEMM)
    with ConfigEvaluator(GEMM, device) as evaluator:
        for problem, configs in finalists.items():
            for _, error in evaluator.run_final(table, problem, configs, None).rejected:
                print(f"{problem} failed: {error}")
    print(f"{table.path} has {len(table.read())} entries.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", nargs="?", type=Path, default=H100_TIMINGS)
    parser.add_argument("--device", default="h100", help="the target, or the device here, that was timed")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--precision", default="ieee")
    parser.add_argument("--entries", type=int, default=60)
    parser.add_argument("--store", type=Path, metavar="FOLDER", help="a folder of tables")
    options = parser.parse_args()
    device = target(options.device) if options.device in TARGETS and not options.store else select(options.device)
    kind = GEMM.problem(1, options.dtype, options.precision).kind
    if not (chosen := choose_of_kind(device, read_timings(options.timings), kind, options.entries)):
        parser.error(f"{options.timings} has no timings of {options.dtype} in precision {options.precision}")
    for sample, speed in chosen:
        print(f"{speed:.3f}  {sample.problem}  {format_config(sample.finalists[0])}")
    if options.store:
        store(options.store, device, {sample.problem: sample.finalists[:1] for sample, _ in chosen})


if __name__ == "__main__":
    main()
