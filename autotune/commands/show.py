"""`autotune show`."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from autotune.backends import discovery
from autotune.backends.device import Device
from autotune.commands import options as o, output
from autotune.commands.family import commands_for
from autotune.formats.units import duration
from autotune.kernels.families import families_in, family_named
from autotune.kernels.family import Family
from autotune.kernels.space import format_config
from autotune.store.cards import Borrowed
from autotune.store.dispatch import Choice, pool_for, searched_tables, selector_for
from autotune.store.entries import state_of
from autotune.store.table import Table, tables_in
from autotune.study.measure import Setup

_MAX_CANDIDATES = 5


def show(
    family: o.AnyFamilyArgument = None,
    *,
    options: o.ProblemOptions,
    space: Annotated[bool, typer.Option("--space", help="List the parameters that are searched.")] = False,
    run: o.LocalOptions,
) -> None:
    """List the stored winners; with sizes, what dispatch picks and why; with --space, the parameters."""
    families = [family_named(family)] if family else families_in([run.root])
    kernel_family, problems, _ = commands_for(families[0]).workload(options)
    if space:
        _show_space(kernel_family, kernel_family.select(run.device), problems[0], run.as_json)
    elif options.size or options.shapes or options.table:
        _show_choices(Setup(kernel_family, kernel_family.select(run.device), run.root), problems, run.as_json)
    else:
        _show_tables(families, None if run.device is None else discovery.select(run.device), run.root, run.as_json)


def _show_space(family: Family[Any], device: Device, problem: Any, as_json: bool) -> None:
    family.require(device, problem)
    variants = [variant for kind in family.variants if not (variant := kind(device, problem, {})).why_unsupported()]
    if as_json:
        described = {
            v.name: {"searched": v.suits(), "parameters": {name: v.choices(name) for name in v.parameters}}
            for v in variants
        }
        output.print_json({"device": output.identity(device), "problem": problem, "variants": described})
        return
    for variant in variants:
        remark = "" if variant.suits() else " (searched only when set, or when dispatch chooses it)"
        print(f"variant={variant.name}{remark}")
        rows = [
            (p.name, " ".join(map(str, sorted(p.values) or variant.choices(p.name))), p.meaning)
            for p in variant.parameters.values()
        ]
        if rows:
            output.print_table(("parameter", "values", "meaning"), rows)
        print()


def _show_tables(families: Sequence[Family[Any]], only: Device | None, root: Path, as_json: bool) -> None:
    here = {device.key: device for device in ([only] if only else discovery.devices())}
    tables = [table for family in families for table in tables_in(root, family) if not only or table.device in here]
    tables += [table for family in families for d in here.values() for table in searched_tables(family, d, root)]
    borrowers: dict[Table, list[Device]] = {}
    for family, device in itertools.product(families, here.values()):
        for borrowed in pool_for(family, device, root).borrowed:
            borrowers.setdefault(borrowed.table, []).append(device)
    found = []
    for table in dict.fromkeys([*tables, *borrowers]):
        user = here.get(table.device) or next(iter(borrowers.get(table, [])), None)
        states = [(e, state_of(table, user, e) if user and table.family.variants else "absent") for e in table.read()]
        if states or table.unknown():
            found.append((table, states))
    if as_json:
        listed = []
        for table, states in found:
            entries = [msgspec.structs.asdict(entry) | {"state": state} for entry, state in states]
            entries += [json.loads(e.text) | {"state": "unknown", "reason": e.reason} for e in table.unknown()]
            described = {"device": table.device, "family": table.family.name, "path": table.path, "entries": entries}
            listed.append(described | {"borrowed_by": [device.key for device in borrowers.get(table, [])]})
        output.print_json({"tables": listed})
        return
    for table, states in found:
        names = " and ".join(device.name for device in borrowers.get(table, []))
        output.line(f"{table.path}, borrowed by {names}" if names else table.path)
        known = [entry for entry, _ in states]
        speeds = output.rate_columns(table.family, known) | output.vendor_columns(table.family, known)
        header = ("problem", "time", *speeds, "error", "state", "config")
        rows: list[Sequence[object]] = [
            (
                *(e.problem, duration(e.seconds)),
                *(cells[row] for cells in speeds.values()),
                *(f"{e.error:.0e}", state, format_config(e.config)),
            )
            for row, (e, state) in enumerate(states)
        ]
        blanks = [""] * len(header[1:-2])
        rows += [(e.problem, *blanks, "unknown", f"not understood, so skipped: {e.reason}") for e in table.unknown()]
        output.print_table(header, rows, numbers=header[1:-2])
        if any(entry.reference for entry in known):
            print(output.NO_REFERENCE)
    if not found:
        print(f"Nothing is tuned in {root}.")


def _show_choices(setup: Setup, problems: Sequence[Any], as_json: bool) -> None:
    listed = [_describe_choice(setup, problem) for problem in problems]
    if as_json:
        output.print_json({"device": output.identity(setup.device), "choices": listed})
        return
    for choice in listed:
        print(f"{choice['problem']}: {choice['origin']}\n{format_config(choice['config'])}\n{choice['why']}")
        if len(candidates := choice["candidates"]) > 1:
            rows = [(duration(c["seconds"]), c["entry"], c["work"], format_config(c["config"])) for c in candidates]
            output.print_table(("predicted", "from the entry", "work", "config"), rows, numbers=["predicted"])
        print()


def _describe_choice(setup: Setup, problem: Any) -> dict[str, Any]:
    family, device, root = setup
    choice, rounded = setup.choose(problem), family.rounded(problem)
    candidates: dict[object, dict[str, Any]] = {}
    if choice.entry and choice.predicted and family.modelled:
        for seconds, config, entry in selector_for(family, device, rounded, root).predictions(rounded):
            if len(candidates) < _MAX_CANDIDATES and family.plan(device, problem, config):
                variant = family.variant(device, problem, config)
                work = variant.describe_work()
                described = {"seconds": seconds, "entry": entry.problem, "work": work, "config": config}
                candidates.setdefault((variant.build_key, work), described)
    chosen = {"problem": problem, "origin": choice.origin, "config": choice.config}
    why = _why(setup, problem, choice)
    if borrowed := choice.borrowed:
        chosen["borrowed_from"] = {"device": borrowed.table.device, "path": borrowed.table.path}
        why += f" {_provenance(device, borrowed)} To tune it here: {setup.tuning_command(problem)}"
    return chosen | {"why": why, "candidates": list(candidates.values())}


def _provenance(device: Device, borrowed: Borrowed) -> str:
    entry, table = borrowed.entries[0], borrowed.table
    if table.device == device.key:
        return f"That entry is borrowed from {table.path}, which was measured with {entry.driver} and {entry.compiler}."
    return f"That entry is borrowed from {table.path}, which was measured on {borrowed.card.name}."


def _why(setup: Setup, problem: Any, choice: Choice) -> str:
    if not choice.entry:
        return f"No entry serves it. To tune it: {setup.tuning_command(problem)}"
    if not choice.predicted and choice.entry.problem != problem:
        return f"It was tuned for this product without the activation, and took {duration(choice.entry.seconds)}."
    if not choice.predicted:
        return f"It was tuned for this very problem, and took {duration(choice.entry.seconds)}."
    if not setup.family.modelled:
        return f"The nearest entry whose constraints hold is for {choice.entry.problem}."
    return (
        f"The kernel tuned for {choice.entry.problem} has the least predicted time of those that can serve it. "
        "A prediction is the model's, scaled to that entry's measured time, plus a margin for how far away it is."
    )
