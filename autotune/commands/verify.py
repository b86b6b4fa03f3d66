"""`autotune verify`."""

import random
import statistics
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.backends.device import Device
from autotune.commands import options as o, output
from autotune.commands.family import HeldOutRange, commands_for, families_with
from autotune.errors import InputError
from autotune.formats.units import duration
from autotune.kernels.families import FAMILIES, families_in, family_named
from autotune.kernels.family import Family
from autotune.kernels.space import format_config
from autotune.search import verify as verification
from autotune.store.dispatch import pool_for
from autotune.store.entries import state_of
from autotune.store.table import Table
from autotune.study.measure import Setup

_MAX_HELD_OUT = 1000
_GPU_SECONDS, _CPU_SECONDS = 5, 10  # the default budget for each held-out size


def verify(
    family: o.AnyFamilyArgument = None,
    count: Annotated[
        int | None, typer.Option("--held-out", help="Instead, tune so many unseen sizes, and say what dispatch lost.")
    ] = None,
    budget: Annotated[float | None, typer.Option(help="With --held-out: wall seconds for the tuning.")] = None,
    seed: Annotated[int | None, typer.Option(help="With --held-out: for the sizes; else 0.")] = None,
    *,
    options: Annotated[o.ProblemOptions, "dtype", "precision", "layout", "batch", "weights", "activation"],
    run: o.LocalOptions,
) -> None:
    """Check a device's stored winners, renew the stale ones, and keep the fastest where a merge left several."""
    families = [family_named(family)] if family else list(FAMILIES.values())
    device = families[0].select(run.device)
    if count is not None:
        setup = Setup(families[0], device, run.root)
        _held_out(setup, count, budget, seed or 0, options.given(), run.as_json)
    elif options.given() or budget is not None or seed is not None:
        raise InputError("--budget, --seed and the problem options are for --held-out")
    else:
        _check_entries(families, device, run.root, run.as_json)


def _check_entries(families: list[Family[Any]], device: Device, root: Path, as_json: bool) -> None:
    results: list[dict[str, Any]] = []
    for family in families:
        table = Table(root, device.key, family)
        states = [(entry, state_of(table, device, entry)) for entry in table.read()]
        current = {entry.identity for entry, state in states if state == "current"}
        found = [(entry.problem, entry.config, "retired", "") for entry, state in states if state == "retired"]
        found += [(e.problem, {}, "unknown", e.reason) for e in table.unknown()]
        for problem, final in verification.verify(table, device):
            found += [(problem, config, "failed", str(error)) for config, error in final.rejected]
            if entry := final.entry:
                found.append((problem, entry.config, "passed" if entry.identity in current else "renewed", ""))
        results += [dict(zip(("problem", "config", "result", "reason"), row, strict=True)) for row in found]
    if as_json:
        output.print_json({"device": output.identity(device), "results": results})
    elif results:
        rows = [
            (r["problem"], r["result"], f"{format_config(r['config'])}: {r['reason']}" if r["reason"] else "")
            for r in results
        ]
        output.print_table(("problem", "result", ""), rows)
    else:
        print(f"Nothing is tuned for {device.name} in {root}.")
    unread = [f.name for f in families_in([root]) if not f.variants and Table(root, device.key, f).read()]
    if unread and len(families) > 1:
        output.note(f"To check a kernel of your own, name its file: {', '.join(unread)}")
    if any(result["result"] == "failed" for result in results):
        raise typer.Exit(1)


def _unseen_problems(setup: Setup, sides: HeldOutRange, count: int, seed: int, options: dict[str, Any]) -> list[Any]:
    """Draws problems that no table has, with log-uniform sides."""
    seen = {entry.problem for entry in pool_for(*setup).entries}
    ratio = (sides.max_gpu_side if setup.device.kind == "gpu" else sides.max_cpu_side) / sides.min_side
    rng, problems = random.Random(seed), list[Any]()
    while len(problems) < count:
        size = [round(sides.min_side * ratio ** rng.random()) for _ in range(sides.dimensions)]
        problem = commands_for(setup.family).held_out_problem(size, options)
        if problem not in seen and problem not in problems:
            problems.append(problem)
    return problems


def _held_out(setup: Setup, count: int, budget: float | None, seed: int, given: dict[str, Any], as_json: bool) -> None:
    from autotune.search.held_out import losses  # these import Optuna
    from autotune.search.tuner import Settings

    family, device, root = setup
    if not (sides := commands_for(family).held_out) or not 1 <= count <= _MAX_HELD_OUT:
        raise InputError(f"--held-out is for {families_with('held_out')}, and takes from 1 to {_MAX_HELD_OUT:,} sizes")
    if budget is None:
        budget = count * (_GPU_SECONDS if device.kind == "gpu" else _CPU_SECONDS)
    settings, problems = Settings(budget, seed=seed), _unseen_problems(setup, sides, count, seed, given)
    output.note(f"Tuning {count} unseen size{'s' * (count > 1)} on {device.id} for {budget:g} s; none is stored")
    found = list(losses(family, device, problems, root, settings))
    mean = statistics.geometric_mean(min(1, loss.speed) for loss in found)  # Dispatch cannot beat the best kernel.
    worst = min(found, key=lambda loss: loss.speed)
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
