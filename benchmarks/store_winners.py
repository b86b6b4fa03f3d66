"""Stores the entries for layers in eight bits and fewer: `python benchmarks/store_winners.py FOLDER [TIMINGS]`.

Each layer's fastest configs in the recorded timings are verified and timed again on the device.
"""

import argparse
from pathlib import Path

from choose_table import store
from timings import H100_NARROW_TIMINGS, read_timings

from autotune.backends.discovery import select

FINALISTS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a folder of tables")
    parser.add_argument("timings", nargs="?", type=Path, default=H100_NARROW_TIMINGS)
    parser.add_argument("--device")
    options = parser.parse_args()
    finalists = {shape.problem: shape.fastest(FINALISTS) for shape in read_timings(options.timings)}
    store(options.folder, select(options.device), finalists)


if __name__ == "__main__":
    main()
