"""Compiles in parallel into the binary cache, in processes that can be killed."""

import contextlib
import os
import queue
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from autotune import cache
from autotune.backends.device import Device
from autotune.backends.discovery import precompile
from autotune.backends.interface import Source, binary_path
from autotune.backends.worker import Worker
from autotune.errors import CompileError, TrialError
from autotune.kernels.plan import Plan

COMPILE_SECONDS = 60.0
MAX_COMPILERS = 14  # each takes about 150 MB


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_built(builds: Iterable[Future[None]]) -> None:
    """Waits for the builds, and raises CompileError if one failed."""
    for build in builds:
        build.result()


class Builder:
    def __init__(self, device: Device, compilers: int = MAX_COMPILERS) -> None:
        cores = usable_cores()
        self.device = device
        self.compiles_ahead = not (device.exclusive and device.backend == "opencl")  # OpenCL compiles in a context.
        self.slots = max(1, min(compilers, cores - 2 if device.kind == "gpu" and cores > 4 else cores))
        self._workers = [Worker() for _ in range(self.slots)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.slots)
        self._builds: dict[str, Future[None]] = {}  # by the binary's name

    def submit(self, sources: Iterable[Source]) -> list[Future[None]]:
        """Starts to compile the sources that are not cached, and gives a future for each."""
        builds = []
        for source in sources if self.compiles_ahead else ():
            path = binary_path(self.device, source)
            if path.name not in self._builds and cache.read(path) is None:
                self._builds[path.name] = self._threads.submit(self._compile, source)
            builds.append(self._builds.get(path.name))
        return [build for build in builds if build]

    @property
    def running(self) -> list[Future[None]]:
        return [build for build in self._builds.values() if not build.done()]

    def _compile(self, source: Source) -> None:
        worker = self._idle.get()
        try:
            worker.call(COMPILE_SECONDS, precompile, self.device, source)
        except TrialError as error:
            raise CompileError(f"the compiler failed: {error}") from None
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()


def compile_plans(device: Device, plans: Iterable[Plan], compilers: int = MAX_COMPILERS) -> None:
    """Compiles in parallel into the binary cache."""
    with contextlib.closing(Builder(device, compilers)) as builder:
        wait(builder.submit(source for plan in set(plans) for source in plan.sources))
