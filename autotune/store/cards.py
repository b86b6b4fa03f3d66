"""Which card a folder of tables was measured on, and which cards' tables a device may borrow.

A `dispatch.json` names its card and no more. So tuning writes `device.json` in the card's folder, where earlier
releases do not look. A folder without one is known only if it is a target's, as the shipped ones are.
"""

import dataclasses
import functools
import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from autotune.backends.device import Device
from autotune.backends.targets import TARGETS, target_in
from autotune.errors import InputError, TableError
from autotune.kernels.family import Family
from autotune.paths import replace_file, resource
from autotune.store.table import AFTER_CHANGE, Entry, Table, tables_in

_MAX_BYTES = 2**16
_Count = Annotated[int, msgspec.Meta(ge=1, le=10**6)]


class Card(msgspec.Struct, frozen=True):
    """A card's architecture, and what sets it apart from others of that architecture."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[ -~]{1,200}\Z")]
    architecture: str  # with the language of its kernels, as in "cuda sm_90"; empty if it is not known
    units: _Count
    clock_mhz: _Count
    bandwidth: Annotated[float, msgspec.Meta(ge=1e6, le=1e18)]

    @classmethod
    def of(cls, device: Device) -> "Card":
        chip = f"sm_{device.capability}" if device.capability else device.architecture
        return cls(device.name, chip and f"{device.dialect} {chip}", device.units, device.clock_mhz, device.bandwidth)

    def like(self, device: Device) -> Device:
        """The card as a device, with the limits of another of its architecture."""
        own = {"name": self.name, "units": self.units, "clock_mhz": self.clock_mhz, "bandwidth": self.bandwidth}
        return dataclasses.replace(device, **own)  # type: ignore[arg-type]


class Borrowed(NamedTuple):
    """Entries that were measured on another card, or shipped for this one under another driver or compiler."""

    table: Table
    card: Device  # on which they were measured
    entries: list[Entry[Any]]


def card_distance(first: Device, second: Device) -> float:
    """The sum of the doublings between their compute units, their clocks and their bandwidths."""
    fields = ("units", "clock_mhz", "bandwidth")
    return sum(abs(math.log2(getattr(first, field) / getattr(second, field))) for field in fields)


def record_card(table: Table, card: Card | None) -> None:
    """Describes the card beside its tables, unless that is done. A failure only keeps other cards from borrowing."""
    if card and card.architecture and not recorded_card(table):
        with suppress(OSError):
            replace_file(_card_path(table), msgspec.json.format(msgspec.json.encode(card)) + b"\n")
        _lenders.cache_clear()


def recorded_card(table: Table) -> Card | None:
    with suppress(OSError, ValueError, RecursionError):
        if (path := _card_path(table)).is_file() and path.stat().st_size <= _MAX_BYTES:
            return msgspec.json.decode(path.read_bytes(), type=Card)
    return None


def _card_path(table: Table) -> Path:
    return table.root / table.device / "device.json"


def borrowed_from_others(family: Family[Any], device: Device, root: Path) -> list[Borrowed]:
    """The tables of the nearest card in the user's folder and of the nearest shipped one, the nearer first.

    Both lend, so that a few sizes tuned on a near card do not hide a whole shipped table.
    """
    return [Borrowed(table, card, _readable(table)) for table, card in _lenders(family, device, root)]


@functools.lru_cache(maxsize=64)
def _lenders(family: Family[Any], device: Device, root: Path) -> list[tuple[Table, Device]]:
    architecture = Card.of(device).architecture
    if not architecture or Table(resource("tuned"), device.key, family).read():  # No card is nearer than itself.
        return []

    def distance(lender: tuple[Table, Device]) -> float:
        return card_distance(lender[1], device)

    lenders = []
    for folder in dict.fromkeys([root, resource("tuned")]):
        others = (table for table in tables_in(folder, family) if table.device != device.key)
        cards = ((table, recorded_card(table) or _target_card(table, device.dialect)) for table in others)
        akin = [(table, card.like(device)) for table, card in cards if card and card.architecture == architecture]
        lenders += [lender for lender in sorted(akin, key=distance) if _readable(lender[0])][:1]
    return sorted(lenders, key=distance)


def _target_card(table: Table, dialect: str) -> Card | None:
    for name in TARGETS:
        with suppress(InputError):  # It does not run the dialect.
            if (target := target_in(name, dialect)).key == table.device:
                return Card.of(target)
    return None


def _readable(table: Table) -> list[Entry[Any]]:
    """Gives a table's entries, or none if it is damaged, since another card's table must not stop dispatch."""
    with suppress(TableError):
        return table.read()
    return []


AFTER_CHANGE.append(_lenders.cache_clear)
