"""Tuning each kind of device in a cluster, with the sizes distributed over the devices of that kind."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from autotune.backends.device import Device
from autotune.cluster.devices import PhysicalDevice
from autotune.cluster.pool import WorkerPool
from autotune.cluster.scheduling import Payload, SlotError, SlotScheduler, WorkQueue
from autotune.cluster.tuning_executor import PackedFamily, TuningExecutor, TuningResult, TuningTask
from autotune.cluster.worker_process import ExecutorFactory, pack_tables
from autotune.errors import Error, InputError, KernelFileError
from autotune.kernels.expr import ceil_div
from autotune.kernels.family import Family
from autotune.search.log import TrialLog
from autotune.search.space import Space
from autotune.search.tuner import Outcome, Settings, Tuner, Workload, require_fit
from autotune.store.cards import Card, record_card
from autotune.store.table import tables_in


class TuningRequest(NamedTuple):
    """A tuning command, before its devices are known."""

    workload: Callable[[Device], Workload]
    settings: Callable[[Device, int], Settings]  # takes the number of sizes per device
    root: Path
    started: float


class TuningQueue(WorkQueue[Any]):
    """The sizes to tune on one kind of device. Its `Tuner` only orders them and divides the budget."""

    max_in_flight = 1

    def __init__(self, pool: WorkerPool, device: Device, request: TuningRequest) -> None:
        self._pool, self._key = pool, device.key
        family, problems, counts = request.workload(device)
        settings = request.settings(device, ceil_div(len(problems), self.device_count))
        self.refused = _unsupported(family, device, problems, settings)
        accepted = [problem for problem in problems if problem not in self.refused]
        self.tuner = Tuner(family, device, accepted, request.root, settings, counts)
        self._family = PackedFamily.of(family)
        self.items = deque(self.tuner.problems)
        self.outcomes: list[Outcome] = []
        self._deadline, self._has_started = request.started + settings.budget, False

    @property
    def device_count(self) -> int:
        return max(1, sum(physical.device.key == self._key for physical in self._pool.devices))

    @property
    def has_work(self) -> bool:
        return bool(self.items) and (not self._has_started or self.tuner.has_time(self._deadline - time.monotonic()))

    def executor_factory(self, physical: PhysicalDevice) -> ExecutorFactory:
        on_host = sum(other.host == physical.host for other in self._pool.devices)
        compilers = max(1, min(self.tuner.settings.compilers, physical.cores // max(1, on_host)))
        return partial(TuningExecutor, self._family, physical, replace(self.tuner.settings, compilers=compilers))

    def request(self, item: Any, physical: PhysicalDevice) -> tuple[TuningTask, Sequence[Payload]]:
        """Makes a size's task. Its share of the budget assumes that each of n devices gets every nth queued size."""
        self._has_started = True
        tuner, left = self.tuner, self._deadline - time.monotonic()
        seconds = tuner.seconds_for(list(itertools.islice(self.items, 0, None, self.device_count)), left)
        tables = pack_tables(tables_in(tuner.table.root, tuner.family))
        return TuningTask(item, seconds, left, tables, TrialLog(tuner.family, physical.device, item).read()), ()

    def finish(self, item: Any, physical: PhysicalDevice, result: TuningResult | None) -> None:
        if not result:
            self.items.appendleft(item)
            return
        if any(result.change):
            self.tuner.table.change(*result.change)
            record_card(self.tuner.table, Card.of(physical.device))
        TrialLog(self.tuner.family, physical.device, item).merge(result.records)
        self.tuner.reached.add(item)
        self.outcomes.append(result.outcome)
        if result.futile:
            raise SlotError(Error(f"nothing builds or runs on {physical.device.name}"))


def _unsupported(family: Family[Any], device: Device, problems: Sequence[Any], settings: Settings) -> dict[Any, Error]:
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


class TuningJob:
    """Tunes every kind of device in the pool. Construction raises if a size is refused by every kind."""

    def __init__(self, pool: WorkerPool, request: TuningRequest, announce: Callable[[TuningQueue], None]) -> None:
        self._pool, self._request, self._announce = pool, request, announce  # later kinds are announced as they join
        devices = {physical.device.key: physical.device for physical in pool.devices}
        self.queues = {key: TuningQueue(pool, device, request) for key, device in devices.items()}
        queues = self.queues.values()
        for problem, error in (item for queue in queues for item in queue.refused.items()):
            if all(problem in queue.refused or not queue.items for queue in queues):
                raise error
        for queue in queues:
            announce(queue)

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for queue in self.queues.values() for outcome in queue.outcomes]

    def run(self, report: Callable[[], None]) -> None:
        SlotScheduler(self._pool, self._queue_for).run(report)

    def _queue_for(self, device: Device) -> TuningQueue:
        if device.key not in self.queues:
            self.queues[device.key] = TuningQueue(self._pool, device, self._request)
            self._announce(self.queues[device.key])
        return self.queues[device.key]
