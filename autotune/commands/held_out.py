"""`autotune verify --held-out`."""

import itertools
import random
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.commands import output
from autotune.errors import InputError
from autotune.formats.units import duration
from autotune.kernels.family import Family
from autotune.search.held_out import losses
from autotune.search.tuner import Settings
from autotune.store.dispatch import searched_tables

MOST_SIZES = 1000
_SIDES = {"gemm": (3, 16, 8192, 1024), "fft": (1, 16, 2**20, 2**14)}  # how many, from, and to on a GPU and on a CPU
_SECONDS = {True: 5, False: 10}  # a size; by whether on a GPU


def unseen(family: Family[Any], device: Device, root: Path, seed: int, options: dict[str, Any]) -> Iterator[Any]:
    """Problems that no table has, with sides that are uniform in their logarithm."""
    rank, least, *most = _SIDES[family.name]
    seen = {entry.problem for table in searched_tables(family, device, root) for entry in table.read()}
    chance, ratio = random.Random(seed), most[device.kind != "gpu"] / least
    while True:
        problem = family.problem([round(least * ratio ** chance.random()) for _ in range(rank)], **options)
        if problem not in seen:
            seen.add(problem)
            yield problem


def held_out(
    family: Family[Any],
    device: Device,
    root: Path,
    count: int,
    budget: float | None,
    seed: int,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    if family.name not in _SIDES or not 1 <= count <= MOST_SIZES:
        raise InputError(f"--held-out is for gemm and fft, and takes from 1 to {MOST_SIZES:,} sizes")
    settings = Settings(count * _SECONDS[device.kind == "gpu"] if budget is None else budget, seed=seed)
    problems = list(itertools.islice(unseen(family, device, root, seed, options), count))
    output.note(
        f"Tuning {count} unseen size{'s' * (count > 1)} on {device.id} for {settings.budget:g} s; none is stored"
    )
    found = list(losses(family, device, problems, root, settings))
    mean, worst = statistics.geometric_mean(loss.speed for loss in found), min(found, key=lambda loss: loss.speed)
    if as_json:
        summary = {"mean_speed": mean, "worst_speed": worst.speed, "unreached": problems[len(found) :]}
        output.print_json({"device": output.identity(device), "results": [loss._asdict() for loss in found], **summary})
        return
    header = ("problem", "origin", "dispatch", "tuned", "speed")
    rows = [
        (x.problem, x.origin, duration(x.chosen_seconds), duration(x.tuned_seconds), f"{x.speed:.2f}") for x in found
    ]
    output.print_table(header, rows, numbers=header[2:])
    print(f"Dispatch has {mean:.2f} of the tuned speed (geometric mean), and {worst.speed:.2f} at {worst.problem}.")
    if len(found) < count:
        print(f"The budget reached {len(found)} of the {count} sizes.")
