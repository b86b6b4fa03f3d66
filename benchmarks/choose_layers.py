"""Chooses the shipped entries for layers from recorded timings: `python benchmarks/choose_layers.py --entries 115`.

The layer set comes first. The usual models' other products are then picked greedily, each for what it adds to the speed
of dispatch's choices over all the layers that were timed, those of other widths too. Nearness counts a little as well,
because the choice between our kernel and cuBLAS rests on the nearest entries. With `--store FOLDER`, each is then
verified and timed on the device, and stored.
"""

import argparse
from pathlib import Path

import layer_shapes
import numpy as np
from choose_table import store
from timings import H100_TIMINGS, Timed, read_timings

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.backends.targets import TARGETS, target
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.space import Config, fingerprint
from autotune.store.selector import LEAST_WEIGHT, SHORTLIST, Selector, predicted, without_sizes

NEARNESS = 0.004  # of a shape's speed, for each doubling to the nearest entry
UNTIMED = 1.05  # factor on the model's time for a config that was not timed on a shape
THROTTLED = 5e10  # FLOP, from which the card's power limit makes single timings noisier than the model
FINALISTS = 4


class Layer:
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


def offers(device: Device, entries: list[Layer], layers: list[Layer]) -> np.ndarray:
    """For each entry and layer: the remoteness, and the prediction and the loss of the entry's best candidate."""
    found, selectors = np.full((3, len(entries), len(layers)), np.inf), {}
    typical = np.median([entry.error for entry in entries])
    for column, layer in enumerate(layers):
        selector = selectors.setdefault(without_sizes(GEMM, layer.problem), Selector(GEMM, device, layer.problem, []))
        sizes, best = layer.problem.shape._asdict(), {}
        for row, entry in enumerate(entries):
            if (key := fingerprint(config := entry.finalists[0])) not in best:
                timed = ((c.estimate(sizes), c.config) for c in selector.candidates_of(config))
                best[key] = min(timed, key=lambda pair: pair[0], default=None)
            if entry is layer:
                found[:, row, column] = 1, 0, 0
            elif best[key]:
                (seconds, config), away = best[key], 2 ** layer.problem.distance(entry.problem)
                scale = (entry.error / typical) ** LEAST_WEIGHT
                found[:, row, column] = away, predicted(seconds, scale, away), layer.loss(config, seconds)
    return found


def choose(device: Device, layers: list[Layer], entries: int) -> list[tuple[Layer, float]]:
    """Gives the layers whose winners to keep, each with the share of the best speed that dispatch then reaches."""
    usual = set(layer_shapes.usual())
    pool = [layer for layer in layers if layer.problem in usual]
    always = set(layer_shapes.layer_set(1, 8, 32, 128, 512, 4096))
    required = [row for row, layer in enumerate(pool) if layer.problem in always]
    away, prediction, loss = offers(device, pool, layers)
    reach, least, lost = (np.full(len(layers), start) for start in (np.inf, np.inf, 1.0))
    nearest, rows, chosen, every = np.full(len(layers), 2.0**30), list[int](), [], np.arange(len(layers))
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


def timed_layers(device: Device, shapes: list[Timed]) -> list[Layer]:
    return [Layer(device, shape) for shape in shapes if shape.problem.dtype == "bfloat16"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", nargs="?", type=Path, default=H100_TIMINGS)
    parser.add_argument("--device", default="h100", help="the target, or the device here, that was timed")
    parser.add_argument("--entries", type=int, default=115)
    parser.add_argument("--store", type=Path, metavar="FOLDER", help="a folder of tables")
    options = parser.parse_args()
    device = target(options.device) if options.device in TARGETS and not options.store else select(options.device)
    chosen = choose(device, timed_layers(device, read_timings(options.timings)), options.entries)
    for layer, speed in chosen:
        print(f"{speed:.3f}  {layer.problem}")
    if options.store:
        store(options.store, device, {layer.problem: layer.finalists for layer, _ in chosen})


if __name__ == "__main__":
    main()
