"""Tuning each kind of device in a cluster, with its sizes spread over its cards."""

import dataclasses
import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from autotune.backends.device import Device
from autotune.cluster.cards import Card
from autotune.cluster.crew import Crew
from autotune.cluster.post import Parcel, PostError
from autotune.cluster.resident import Opening
from autotune.cluster.spread import Backlog, Spread
from autotune.cluster.tables import packed
from autotune.cluster.tuning_resident import Order, PackedFamily, Result, TuningResident
from autotune.errors import Error, InputError, KernelFileError
from autotune.kernels.expr import ceil_div
from autotune.kernels.family import Family
from autotune.search.log import TrialLog
from autotune.search.space import Space
from autotune.search.tuner import Outcome, Settings, Tuner, Workload, require_fit
from autotune.store.table import tables_in


class Request(NamedTuple):
    """A tuning command, before its devices are known."""

    workload: Callable[[Device], Workload]
    settings: Callable[[Device, int], Settings]  # for so many sizes on one card
    root: Path
    started: float


class Kind(Backlog[Any]):
    """The sizes for the devices that share a table. Its `Tuner` orders them and shares the budget, and tunes none."""

    depth = 1

    def __init__(self, crew: Crew, device: Device, request: Request) -> None:
        self._crew, self._key = crew, device.key
        family, problems, counts = request.workload(device)
        settings = request.settings(device, ceil_div(len(problems), self.cards))
        self.refused = _refusals(family, device, problems, settings)
        taken = [problem for problem in problems if problem not in self.refused]
        self.tuner = Tuner(family, device, taken, request.root, settings, counts)
        self._family = PackedFamily.of(family)
        self.items = deque(self.tuner.problems)
        self.outcomes: list[Outcome] = []
        self._deadline, self._begun = request.started + settings.budget, False

    @property
    def cards(self) -> int:
        return max(1, sum(card.device.key == self._key for card in self._crew.cards))

    @property
    def wanted(self) -> bool:
        return bool(self.items) and (not self._begun or self.tuner.has_time(self._deadline - time.monotonic()))

    def opening(self, card: Card) -> Opening:
        settings, neighbours = self.tuner.settings, sum(other.host == card.host for other in self._crew.cards)
        settings = dataclasses.replace(
            settings, compilers=max(1, min(settings.compilers, card.cores // max(1, neighbours)))
        )
        return partial(TuningResident, self._family, card, settings)

    def request(self, item: Any, card: Card) -> tuple[Order, Sequence[Parcel]]:
        """Of n cards, this one will get about every nth of the sizes that wait."""
        tuner, left, self._begun = self.tuner, self._deadline - time.monotonic(), True
        seconds = tuner.share(list(itertools.islice(self.items, 0, None, self.cards)), left)
        tables = packed(tables_in(tuner.table.root, tuner.family))
        return Order(item, seconds, left, tables, TrialLog(tuner.family, card.device, item).read()), ()

    def finish(self, item: Any, card: Card, answer: Result | None) -> None:
        if not answer:
            self.items.appendleft(item)
            return
        if any(answer.change):
            self.tuner.table.change(*answer.change)
        TrialLog(self.tuner.family, card.device, item).absorb(answer.records)
        self.tuner.reached.add(item)
        self.outcomes.append(answer.outcome)
        if answer.futile:
            raise PostError(Error(f"nothing builds or runs on {card.device.name}"))


def _refusals(family: Family[Any], device: Device, problems: Sequence[Any], settings: Settings) -> dict[Any, Error]:
    refused: dict[Any, Error] = {}
    searchable = set()
    for problem in problems:
        try:
            require_fit(family, device, problem)
            if problem.kind not in searchable:
                Space(family, device, problem, settings.pins)
                searchable.add(problem.kind)
        except (InputError, KernelFileError) as error:
            refused[problem] = error
    return refused


class Campaign:
    """A size that every kind refuses is refused on construction."""

    def __init__(self, crew: Crew, request: Request, announce: Callable[[Kind], None]) -> None:
        """A kind that joins later is announced then."""
        self._crew, self._request, self._announce = crew, request, announce
        devices = {card.device.key: card.device for card in crew.cards}
        self.kinds = {key: Kind(crew, device, request) for key, device in devices.items()}
        kinds = self.kinds.values()
        for problem, error in (refusal for kind in kinds for refusal in kind.refused.items()):
            if all(problem in kind.refused or not kind.items for kind in kinds):
                raise error
        for kind in kinds:
            announce(kind)

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for kind in self.kinds.values() for outcome in kind.outcomes]

    def run(self, report: Callable[[], None]) -> None:
        Spread(self._crew, self._kind).run(report)

    def _kind(self, device: Device) -> Kind:
        if device.key not in self.kinds:
            self.kinds[device.key] = Kind(self._crew, device, self._request)
            self._announce(self.kinds[device.key])
        return self.kinds[device.key]
