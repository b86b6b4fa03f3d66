"""Entries against today's device and templates: making one, and telling whether it still stands."""

from typing import Any, Literal

from autotune.backends.device import Device
from autotune.kernels.family import Family
from autotune.kernels.space import Config
from autotune.store.table import Entry, Source

State = Literal["current", "stale", "failed", "retired"]


def make_entry(
    family: Family[Any], device: Device, problem: Any, config: Config, seconds: float, spread: float, error: float
) -> tuple[Entry[Any], str]:
    """The entry, and the text of its source."""
    text = family.listing(device, problem, config)
    measured = (float(f"{seconds:.4g}"), round(float(spread), 4), float(f"{error:.2g}"))
    source = Source.of(problem, text, device.suffix)
    clocks = {"core_mhz": device.clock_mhz}
    return Entry(problem, config, *measured, source, device.driver, device.compiler, clocks), text


def state_of(family: Family[Any], device: Device, entry: Entry[Any]) -> State:
    if not family.plan(device, entry.problem, entry.config):
        return "retired"
    if entry.failure:
        return "failed"
    source = Source.of(entry.problem, family.listing(device, entry.problem, entry.config), device.suffix)
    same = (entry.source.sha256, entry.driver, entry.compiler) == (source.sha256, device.driver, device.compiler)
    return "current" if same else "stale"
