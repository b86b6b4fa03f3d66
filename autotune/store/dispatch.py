"""Which kernel serves a problem: the exact entry, else the best-predicted one, else a default."""

import math
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.errors import CompileError, InputError, UntunedWarning, WrongResultError
from autotune.kernels.family import Family
from autotune.kernels.plan import Plan
from autotune.kernels.space import Config, fingerprint
from autotune.paths import resource
from autotune.store.entries import state_of
from autotune.store.table import Entry, Table

_CONSIDERED = 32  # configs of the nearest entries
_DOUBT = 0.03  # added to a predicted time each time that the distance doubles, from a hundredth

_checked: dict[object, bool] = {}
_warned: set[object] = set()


@dataclass(frozen=True)
class Choice:
    config: Config
    plan: Plan
    origin: Literal["exact", "nearest", "default"]


def searched_tables(family: Family[Any], device: Device, root: Path) -> list[Table]:
    """The user's table, then the shipped one. None is shipped for a CPU, whose name says too little of it."""
    roots = dict.fromkeys([root, resource("tuned")] if device.kind == "gpu" else [root])
    return [Table(folder, device.key, family) for folder in roots]


def by_prediction(family: Family[Any], device: Device, problem: Any, entries: Sequence[Entry[Any]]) -> list[Entry[Any]]:
    """Entries with distinct valid configs, best first. The model scales each one's measured time to `problem`."""
    predicted: dict[object, tuple[float, Entry[Any]]] = {}
    for distance, entry in sorted(((problem.distance(e.problem), e) for e in entries), key=lambda pair: pair[0]):
        if distance == math.inf or len(predicted) == _CONSIDERED:
            break
        if (key := fingerprint(entry.config)) not in predicted:
            try:
                here, there = (family.variant(device, p, entry.config).estimate() for p in (problem, entry.problem))
            except InputError:
                continue
            predicted[key] = entry.seconds * here / there * (1 + _DOUBT * math.log2(1 + 100 * distance)), entry
    return [entry for _, entry in sorted(predicted.values(), key=lambda pair: pair[0])]


def _preferred(family: Family[Any], device: Device, problem: Any, root: Path) -> Iterator[Entry[Any]]:
    tables = [table.read() for table in searched_tables(family, device, root)]
    for entries in tables:
        yield from sorted((entry for entry in entries if entry.problem == problem), key=lambda entry: entry.seconds)
    others = by_prediction(family, device, problem, [entry for entries in tables for entry in entries])
    yield from (entry for entry in others if family.carries_over(device, problem, entry.config))


def choose(
    family: Family[Any], device: Device, problem: Any, root: Path, sizes: Mapping[str, int] | None = None
) -> Choice:
    """`sizes` are those of the call, where its operands are not dense."""
    family.require(device, problem)
    sizes = sizes or problem.sizes
    for entry in _preferred(family, device, problem, root):
        plan = family.plan(device, problem, entry.config)
        if plan and plan.serves(sizes) and _usable(family, device, entry):
            config = family.variant(device, problem, entry.config).config
            return Choice(config, plan, "exact" if entry.problem == problem else "nearest")
    return Choice(*family.default(device, problem, sizes), "default")


def _usable(family: Family[Any], device: Device, entry: Entry[Any]) -> bool:
    key = (device, entry.identity, entry.source, entry.driver, entry.compiler, entry.failure)
    if key not in _checked:
        state = state_of(family, device, entry)
        _checked[key] = state == "current" or (state == "stale" and _passes_small_check(family, device, entry))
    return _checked[key]


def _passes_small_check(family: Family[Any], device: Device, entry: Entry[Any]) -> bool:
    alike = (problem for problem in family.awkward(entry.problem, entry.config) if problem.form == entry.problem.form)
    served = [problem for problem in alike if family.plan(device, problem, entry.config)]
    problem = max(served, key=lambda problem: problem.flops, default=entry.problem)
    plan = family.plan(device, problem, entry.config)
    assert plan, "a stale entry serves its own problem"
    try:
        family.rig(open_device(device), problem).verify(plan)
    except (CompileError, WrongResultError) as error:
        _warn(f"the stale entry for {entry.problem} is skipped: {error}")
        return False
    return True


def tuning_command(family: Family[Any], device: Device, problem: Any) -> str:
    return f"autotune {family.name} {problem.options} --device {device.id}"


def warn_untuned(family: Family[Any], device: Device, problem: Any, root: Path) -> None:
    """Once for all problems of a kind."""
    if (key := (family.name, device, root, problem.kind)) not in _warned:
        _warned.add(key)
        command = tuning_command(family, device, problem)
        _warn(f"{problem} is not tuned for {device.name}, so a default kernel is used. To tune it: {command}")


def _warn(message: str) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("autotune."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UntunedWarning, stacklevel=level)
