"""The small check that a stale entry must pass before it is used.

It runs in a worker process, because a build or a launch may crash. Its verdict is cached, so it runs only once.
"""

from typing import Any

from autotune import cache
from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.backends.interface import binary_path
from autotune.backends.worker import KilledError, Worker
from autotune.errors import CompileError, Error, TrialError, WrongResultError, memory_errors
from autotune.kernels.family import Family
from autotune.kernels.space import Config
from autotune.paths import cache_folder

_LIMIT_SECONDS = 120
_without_worker: set[tuple[Family[Any], Device]] = set()


def why_unusable(family: Family[Any], device: Device, problem: Any, config: Config, worker: Worker) -> str:
    """Gives the reason why an entry's config fails on the device, or nothing if it passes."""
    # The listing has the problem, the config, the code and its launches. A build's name adds the device and its tools.
    path = cache_folder("verdicts") / binary_path(device, family.listing(device, problem, config)).name
    if (verdict := cache.read(path)) is None:
        try:
            verdict = _check(family, device, _small_problem(family, device, problem, config), config, worker).encode()
        except (KilledError, MemoryError) as error:  # The next process may have more luck.
            return f"its check did not finish: {error}"
        cache.write(path, verdict)
    return f"{verdict.decode()}. To check it again, delete {path}" if verdict else ""


def _small_problem(family: Family[Any], device: Device, problem: Any, config: Config) -> Any:
    small = (p for p in family.edge_cases(problem, config) if p.form == problem.form)
    return max((p for p in small if family.plan(device, p, config)), key=lambda p: p.flops, default=problem)


def _check(family: Family[Any], device: Device, problem: Any, config: Config, worker: Worker) -> str:
    """Verifies a config in the worker, and gives the reason for its failure, or nothing if it passes.

    If the worker cannot start, cannot use the device or runs out of memory, this process verifies the config itself.
    """
    if (family, device) not in _without_worker:
        try:
            worker.call(_LIMIT_SECONDS, _set_up, family, device, problem)
        except Error:
            _without_worker.add((family, device))
        else:
            try:
                if failure := worker.call(_LIMIT_SECONDS, _verify, family, device, problem, config):
                    worker.stop()  # A wrong kernel may have damaged its memory.
                return failure
            except KilledError:
                raise
            except TrialError as error:
                return str(error)
            except MemoryError:
                pass
        worker.stop()  # This frees what it holds of the device.
    return _verify(family, device, problem, config)


def _set_up(family: Family[Any], device: Device, problem: Any) -> None:
    """Does all that the check needs, but for the entry's own kernels."""
    family.harness(open_device(device), problem)


def _verify(family: Family[Any], device: Device, problem: Any, config: Config) -> str:
    try:
        with memory_errors():
            family.harness(open_device(device), problem).verify(family.variant(device, problem, config).plan())
    except (CompileError, WrongResultError) as error:
        return str(error) or "it does not compile"
    return ""
