"""What benchmarks and explanations share: dispatch and timers."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.kernels.family import Family
from autotune.kernels.harness import Harness, Launcher, Timer
from autotune.search.timing import repeats_for
from autotune.store import dispatch

_HOST_SAMPLE_SECONDS = 0.005


class Setup(NamedTuple):
    """A family on a device, and the folder of tables that dispatch reads."""

    family: Family[Any]
    device: Device
    root: Path

    def choose(self, problem: Any, sizes: Mapping[str, int] | None = None) -> dispatch.Choice:
        return dispatch.choose(self.family, self.device, problem, self.root, sizes)

    def harness(self, problem: Any) -> Any:
        return self.family.harness(open_device(self.device), problem)

    def tuning_command(self, problem: Any) -> str:
        return self.family.tuning_command(self.device, problem)


def launch_timer(harness: Harness, launch: Launcher) -> Timer:
    """Makes a timer with enough runs in each sample. `launch` must have run before."""
    once = harness.timer(launch, 1)
    runs = repeats_for(harness.context, once())
    return once if runs == 1 else harness.timer(launch, runs)


def host_timer(call: Callable[[], object]) -> Timer:
    """Times a blocking call on the host's clock, and repeats it if it is short."""

    def measure() -> float:
        start, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < _HOST_SAMPLE_SECONDS or not count:
            call()
            count += 1
        return spent / count

    return measure
