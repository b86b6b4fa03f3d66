"""The pool of Dask workers, which may join and leave during a run, and the devices that they report."""

import operator
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from distributed import Client, Future

from autotune.cluster.devices import PhysicalDevice, code_digest, probe_worker, without_host_cpus
from autotune.errors import Error, InputError

RESUME_HINT = "Finished work is kept; run the same command to resume"
_JOIN_SECONDS = 7  # to wait for a worker to join or to restart
_PROBE_SECONDS = 60  # to wait for a worker to load its drivers
_CONNECT_SECONDS = 2  # to wait for a worker to accept a direct connection from the client


class RemoteWorker:
    """One Dask worker. Our functions are sent to it as data, so the scheduler can unpack tasks without autotune."""

    def __init__(self, client: Client, address: str, probe: bytes) -> None:
        self._client, self.address, self.joined = client, address, time.monotonic()
        self._scattered: dict[Hashable, Future] = {}
        self.devices: list[PhysicalDevice] = []
        self.probe: Future | None = self.call(self._submit(pickle.loads, probe))  # None once its result is read

    def scatter(self, key: str, value: object) -> Future:
        """Store `value` in the worker until the future is released. If it is lost, dependent tasks are cancelled."""
        return self._client.scatter({key: value}, workers=[self.address], direct=False)[key]

    def scatter_once(self, name: Hashable, serialize: Callable[[], bytes]) -> Future:
        if name not in self._scattered or self._scattered[name].status != "finished":
            self._scattered[name] = self.scatter(new_key("payload"), serialize())
        return self._scattered[name]

    def is_reachable(self) -> bool:
        """Whether the client can connect to it. Behind a firewall or a tunnel, only the scheduler can be reached."""
        try:
            self._client.sync(self._client.rpc(self.address).identity, callback_timeout=_CONNECT_SECONDS)
        except OSError:
            return False
        return True

    def call(self, function: Future, *arguments: object) -> Future:
        return self._submit(operator.call, function, *arguments)

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Future:
        return self._client.submit(function, *arguments, key=new_key("task"), workers=[self.address])


class WorkerPool:
    """A cluster's workers and their devices. Construction waits for workers to join and to report their devices."""

    def __init__(self, client: Client, device_filter: str, note: Callable[[str], None], *, is_local: bool) -> None:
        self._client, self.note = client, note
        self.is_local = is_local  # local workers end with this process, so they may safely write its files
        self._probe = pickle.dumps(partial(probe_worker, code_digest(), device_filter))
        self.workers: dict[str, RemoteWorker] = {}
        self._last_departure = time.monotonic()
        rejections = self._poll()
        while self._is_starting():
            time.sleep(0.05)
            rejections |= self._poll()
        if not self.workers:
            raise InputError("no worker has joined the scheduler; start one with `dask worker`")
        if not self.devices:
            address = next(iter(rejections or self.workers))
            reason = rejections.get(address, "it does not answer; is it busy?")
            raise InputError(f"no worker can be used. At {address}, {reason}")
        self._report(rejections)

    @property
    def devices(self) -> list[PhysicalDevice]:
        """Each physical device once, with the CUDA backend if any of its workers has that."""
        reported = [physical for worker in self.workers.values() for physical in worker.devices]
        return without_host_cpus(sorted(reported, key=lambda physical: physical.device.backend != "cuda"))

    def assign(self, physical: PhysicalDevice, loads: Counter[RemoteWorker]) -> tuple[RemoteWorker, PhysicalDevice]:
        """The least loaded worker that has the device with the same backend, and the device as that worker sees it."""
        reported = ((worker, own) for worker in self.workers.values() for own in worker.devices if own == physical)
        candidates = [(worker, own) for worker, own in reported if own.device.key == physical.device.key]
        return min(candidates, key=lambda candidate: loads[candidate[0]])

    @property
    def may_grow(self) -> bool:
        """Whether a worker has yet to report its devices, or left so recently that it may be restarting."""
        return self._is_probing(_PROBE_SECONDS) or time.monotonic() - self._last_departure < _JOIN_SECONDS

    def refresh(self) -> None:
        active = {address for address, worker in self.workers.items() if worker.devices}
        self._report(self._poll())
        for address in active - self.workers.keys():
            self.note(f"Worker {address} was lost.")

    def _is_starting(self) -> bool:
        return self._is_probing(_JOIN_SECONDS if self.devices else _PROBE_SECONDS) if self.workers else self.may_grow

    def _is_probing(self, timeout: float) -> bool:
        return any(worker.probe and time.monotonic() - worker.joined < timeout for worker in self.workers.values())

    def _report(self, rejections: dict[str, str]) -> None:
        for address, reason in rejections.items():
            self.note(f"Worker {address} is excluded: {reason}")

    def _poll(self) -> dict[str, str]:
        """Update the list of workers. Returns, by address, why any new worker cannot be used."""
        running, rejections = self._running_addresses(), {}
        if self.workers.keys() - running:
            self._last_departure = time.monotonic()
        self.workers = {a: self.workers.get(a) or RemoteWorker(self._client, a, self._probe) for a in running}
        for address, worker in self.workers.items():
            if worker.probe and worker.probe.done():
                # For each result, Dask would wait on an unreachable worker before asking the scheduler to relay it.
                self._client.direct_to_workers = self._client.direct_to_workers and worker.is_reachable()
                try:
                    worker.devices = worker.probe.result(_JOIN_SECONDS)
                except Exception as error:  # the worker's environment is unknown, so it may raise anything
                    rejections[address] = _rejection_reason(error)
                worker.probe = None
        return rejections

    def _running_addresses(self) -> list[str]:
        """Lists the running workers. One that has paused for lack of memory would hold its tasks, so it is left out."""
        client = self._client
        try:  # `scheduler_info` would answer from its cache
            info = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_PROBE_SECONDS)
        except (OSError, AttributeError):  # a client that has lost its scheduler sets it to None
            raise Error(f"the scheduler was lost. {RESUME_HINT}") from None
        return [address for address, worker in info["workers"].items() if worker["status"] == "running"]


def new_key(prefix: str) -> str:
    return f"autotune_{prefix}-{uuid.uuid4().hex}"


def _rejection_reason(error: Exception) -> str:
    if isinstance(error, ImportError) and str(error.name).startswith("autotune"):
        fault = "lacks" if error.name == "autotune" else "has another version of"
        return f"it {fault} autotune; install this one there, and restart it"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
