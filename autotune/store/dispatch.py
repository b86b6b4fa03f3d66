"""Dispatch: which kernel serves a problem. It is the exact entry, else the best-predicted one, else a default."""

import contextlib
import dataclasses
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from autotune.backends.device import Device
from autotune.backends.worker import Worker
from autotune.errors import UntunedWarning
from autotune.kernels.family import Family
from autotune.kernels.plan import Plan
from autotune.kernels.space import Config
from autotune.paths import resource
from autotune.store.cards import Borrowed, borrowed_from_others
from autotune.store.check import why_unusable
from autotune.store.entries import State, same_tools, state_of
from autotune.store.selector import Prediction, Selector, without_sizes
from autotune.store.table import Entry, Table

Origin = Literal["exact", "nearest", "default", "given"]
_MOST_SELECTORS = 256

_selectors: dict[object, Selector] = {}
_usable: dict[object, State | None] = {}
_warned: set[object] = set()
_checking = threading.RLock()  # Threads that need one entry wait for one check.


@dataclasses.dataclass(frozen=True)
class Choice:
    config: Config
    plan: Plan
    origin: Origin
    entry: Entry[Any] | None = None  # whose kernel it is
    borrowed: Borrowed | None = None  # where that entry is from, if it is not the device's own
    predicted: bool = True  # False if the entry is for this very problem

    @property
    def tuned_on_this_card(self) -> bool:
        """Whether this problem was tuned on this model of card, with any driver. `require="exact"` asks for that."""
        return not self.predicted and (not self.borrowed or self.borrowed.table.device == self.plan.device.key)


class Pool(NamedTuple):
    """All the entries that dispatch chooses among."""

    tables: list[list[Entry[Any]]]  # the device's own
    borrowed: list[Borrowed]

    @property
    def entries(self) -> list[Entry[Any]]:
        return [entry for table in (*self.tables, *(b.entries for b in self.borrowed)) for entry in table]


def searched_tables(family: Family[Any], device: Device, root: Path) -> list[Table]:
    """The user's table, then the shipped one. None is shipped for a CPU, whose name says too little of it."""
    roots = dict.fromkeys([root, resource("tuned")] if device.kind == "gpu" else [root])
    return [Table(folder, device.key, family) for folder in roots]


def pool_for(family: Family[Any], device: Device, root: Path) -> Pool:
    users, *shipped = searched_tables(family, device, root)
    pool = Pool([users.read()], borrowed_from_others(family, device, root))
    for table in shipped:
        if (entries := table.read()) and not same_tools(device, entries[0]):  # A shipped table has one set of tools.
            pool.borrowed.append(Borrowed(table, device, entries))
        else:
            pool.tables.append(entries)
    return pool


def by_prediction(family: Family[Any], device: Device, problem: Any, entries: list[Entry[Any]]) -> list[Prediction]:
    """Gives each entry's best candidate, the best first."""
    predictions = list(Selector(family, device, problem, [entries]).predictions(problem))
    return sorted({id(p.entry): p for p in reversed(predictions)}.values(), key=lambda p: p.seconds)


def selector_for(family: Family[Any], device: Device, problem: Any, root: Path) -> Selector:
    pool = pool_for(family, device, root)
    selector = _selectors.get(key := (family, device, root, without_sizes(family, problem)))
    if selector is None or (selector.tables, selector.borrowed) != pool:
        if len(_selectors) >= _MOST_SELECTORS:
            _selectors.clear()
        selector = _selectors[key] = Selector(family, device, problem, *pool)
    return selector


def choose(
    family: Family[Any], device: Device, problem: Any, root: Path, sizes: Mapping[str, int] | None = None
) -> Choice:
    """Picks the kernel for a problem: the first tuned one that is usable, or else a default.

    `sizes` are those of the call, where its operands are not dense.
    """
    family.require(device, problem)
    selector = selector_for(family, device, family.rounded(problem), root)
    choices = tuned_choices(selector, problem, sizes)
    with contextlib.closing(Worker()) as worker:  # Its process starts only if an entry needs a check.
        choice = next((c for c in choices if c.entry and usable_state(selector, c.entry, root, worker)), None)
    if not choice or choice.origin != "exact":
        _warn_skipped(selector, problem, Table(root, device.key, family))
    return choice or default_choice(selector, problem, sizes)


def tuned_choices(selector: Selector, problem: Any, sizes: Mapping[str, int] | None = None) -> Iterator[Choice]:
    """Yields the entries' kernels that serve the call, the preferred first. None is checked on the device."""
    family, device = selector.family, selector.device
    sizes, rounded = sizes or problem.sizes, family.rounded(problem)
    for tuned in selector.for_same_problem(problem):
        if tuned.config and (plan := family.plan(device, problem, tuned.config)) and plan.serves(sizes):
            origin: Origin = "nearest" if tuned.borrowed else "exact"
            yield Choice(tuned.config, plan, origin, tuned.entry, tuned.borrowed, predicted=False)
    for _, config, entry in selector.predictions(rounded):
        plan = family.plan(device, problem, config) if family.carries_over(device, rounded, config) else None
        if plan and plan.serves(sizes):
            yield Choice(config, plan, "nearest", entry, selector.source_of(entry))


def default_choice(selector: Selector, problem: Any, sizes: Mapping[str, int] | None = None) -> Choice:
    config, plan = selector.family.default(selector.device, problem, sizes, first_only=selector.has_candidates)
    return Choice(config, plan, "default")


def usable_state(selector: Selector, entry: Entry[Any], root: Path, worker: Worker) -> State | None:
    """The state of one of the selector's entries if it may be used, and otherwise None.

    A stale entry, as every borrowed one is, must pass a small check. A target has no device to run it, and trusts it.
    """
    family, device, borrowed = selector.family, selector.device, selector.source_of(entry)
    key = (family, device, entry.identity, entry.source, entry.driver, entry.compiler, entry.failure)
    if key not in _usable:
        tables = searched_tables(family, device, root)
        table = borrowed.table if borrowed else tables[0 if entry in tables[0].read() else -1]
        state = state_of(table, device, entry)
        trusted = state == "stale" and (device.id == "target" or _passes_check(table, device, entry, worker))
        _usable[key] = state if state == "current" or trusted else None
    return _usable[key]


def _passes_check(table: Table, device: Device, entry: Entry[Any], worker: Worker) -> bool:
    config = table.family.migrated(device, entry.problem, entry.config)
    assert config, "a stale entry is not retired"
    with _checking:
        reason = why_unusable(table.family, device, entry.problem, config, worker)
    if reason:
        _warn(f"the stale entry for {entry.problem} in {table.path} is skipped: {reason}")
    return not reason


def _warn_skipped(selector: Selector, problem: Any, table: Table) -> None:
    """Warns once of the user's entry that would have served, if it is retired or is not understood."""
    family, device = selector.family, selector.device
    forms = family.stored_forms(problem)
    problem = next((stored for stored in forms if stored in selector.exact), forms[0])
    nearest = (selector.exact.get(tuned.entry.problem, []) for tuned, _ in selector.by_remoteness(problem))
    alike = selector.exact.get(problem) or next(nearest, [])
    valid = [e for e in alike if e.config and (e.entry.problem != problem or family.plan(device, problem, e.config))]
    if unknown := next((entry for entry in table.unknown() if entry.problem == problem), None):
        skipped, reason = problem, f"is not understood ({unknown.reason})"
    elif alike and not valid and alike[0].entry in table.read():
        skipped, reason = alike[0].entry.problem, "is retired, because its config is no longer valid"
    else:
        return
    if (table.path, skipped) not in _warned:
        _warned.add((table.path, skipped))
        _warned.add((family.name, device, table.root, problem.kind))  # This warning replaces that of `warn_untuned`.
        command = family.tuning_command(device, skipped)
        _warn(f"the entry for {skipped} in {table.path} {reason}. To tune it again: {command}")


def warn_untuned(family: Family[Any], device: Device, problem: Any, root: Path) -> None:
    """Warns that a default kernel is used, once for all problems of a kind."""
    if (key := (family.name, device, root, problem.kind)) not in _warned:
        _warned.add(key)
        command = family.tuning_command(device, problem)
        _warn(f"{problem} is not tuned for {device.name}, so a default kernel is used. To tune it: {command}")


def warn_unmeasured(family: Family[Any], device: Device, problem: Any, root: Path) -> None:
    """Warns that no kernel has been timed against the installed library, once for a family and a device."""
    if (key := (family.name, device, root)) not in _warned:
        _warned.add(key)
        _warn(
            f"no {family.name} kernel has been timed against the installed library on {device.name}, so that library "
            f"keeps every call. To tune this one: {family.tuning_command(device, problem)}"
        )


def _warn(message: str) -> None:
    """The warning points at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("autotune.", "contextlib")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UntunedWarning, stacklevel=level)
