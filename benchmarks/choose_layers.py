"""Chooses the shipped entries for layers from recorded timings: `python benchmarks/choose_layers.py --entries 115`.

The layer set comes first. The usual models' other products are then picked as `choose_table.py` picks, over all the
layers that were timed, those of other widths too. With `--store FOLDER`, each is verified, timed and stored.
"""

import argparse
from pathlib import Path

import layer_shapes
from choose_table import Sample, choose, store
from timings import H100_TIMINGS, Timed, read_timings

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.backends.targets import TARGETS, target


def choose_layers(device: Device, shapes: list[Timed], entries: int) -> list[tuple[Sample, float]]:
    layers, usual = [Sample(device, x) for x in shapes if x.problem.dtype == "bfloat16"], set(layer_shapes.usual())
    pool = [layer for layer in layers if layer.problem in usual]
    return choose(device, pool, layers, entries, set(layer_shapes.layer_set(1, 8, 32, 128, 512, 4096)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", nargs="?", type=Path, default=H100_TIMINGS)
    parser.add_argument("--device", default="h100", help="the target, or the device here, that was timed")
    parser.add_argument("--entries", type=int, default=115)
    parser.add_argument("--store", type=Path, metavar="FOLDER", help="a folder of tables")
    options = parser.parse_args()
    device = target(options.device) if options.device in TARGETS and not options.store else select(options.device)
    chosen = choose_layers(device, read_timings(options.timings), options.entries)
    for layer, speed in chosen:
        print(f"{speed:.3f}  {layer.problem}")
    if options.store:
        store(options.store, device, {layer.problem: layer.finalists for layer, _ in chosen})


if __name__ == "__main__":
    main()
