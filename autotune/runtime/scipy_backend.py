"""The backend for `scipy.fft`. SciPy runs the calls that we cannot, and those on host arrays that it ends sooner."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.errors import InputError, OperandTypeError, TooLargeError
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.problem import FftProblem
from autotune.paths import tuned_folder
from autotune.runtime import fft_offload
from autotune.runtime.adapter import is_array
from autotune.runtime.fft import run
from autotune.runtime.fft_request import Request, checked_ints, listed, lower
from autotune.runtime.record import counter
from autotune.store.offload import forced
from autotune.store.table import AFTER_CHANGE

Requester = Callable[..., Request]  # takes a function's arguments other than its array, by name
_MOST_DECLINED = 4096

_declined: set[object] = set()  # calls that the device would lose, which then skip all checks
AFTER_CHANGE.append(_declined.clear)
_parameters = functools.cache(inspect.signature)


def serve(requester: Requester, method: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    if (key := _signature(method, arguments, keywords)) in _declined:
        return by_scipy(method, arguments, keywords)
    given = dict(_parameters(method).bind(*arguments, **keywords).arguments)
    x, plan, workers, _ = (given.pop(name, None) for name in ("x", "plan", "workers", "overwrite_x"))
    x = x if is_array(x) and not getattr(x, "is_cpu", False) else np.asarray(x)
    if plan is not None:
        return NotImplemented
    on_host, override = isinstance(x, np.ndarray), forced()
    try:
        given |= {name: _sequence(given[name], name) for name in ("s", "axes") if name in given}
        _check_like_scipy(x, given.get("axes"), workers)
        request = requester(**given)
        if not on_host:
            return run(request, x, None, None, None)
        problems = lower(request, x.shape, str(x.dtype.newbyteorder("="))).problems
        is_ours = _device_wins(problems, workers) if override is None else override
        if is_ours and _can_run(select(None), problems):
            return run(request, x, None, None, None)
        _note_declined(key, problems)
    except TooLargeError:
        return NotImplemented
    except (InputError, OperandTypeError):
        if not on_host:
            raise
    return by_scipy(method, arguments, keywords)  # It raises its own error, or accepts the call.


def _signature(method: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> object:
    """Tells calls on NumPy arrays apart in a few microseconds. It is None for other arrays."""
    if not arguments or type(x := arguments[0]) is not np.ndarray:
        return None
    settings = os.environ.get("AUTOTUNE_OFFLOAD"), os.environ.get("AUTOTUNE_RECORD")
    return method, x.shape, x.dtype, repr((arguments[1:], keywords)), settings


def _device_wins(problems: tuple[FftProblem, ...], workers: int | None) -> bool:
    """Whether the device is predicted to beat SciPy. For small transforms, no device is even looked for."""
    import scipy.fft

    workers = scipy.fft.get_workers() if workers is None else workers
    theirs = fft_offload.scipy_seconds(problems, workers if workers > 0 else (os.cpu_count() or 1) + 1 + workers)
    if theirs <= fft_offload.CALL_SECONDS or not _can_run(device := select(None), problems):
        return False
    return fft_offload.device_wins(device, problems, tuned_folder(None), theirs)


def _can_run(device: Device, problems: tuple[FftProblem, ...]) -> bool:
    return "float64" in device.features or all(problem.real_dtype == "float32" for problem in problems)


def _note_declined(key: object, problems: tuple[FftProblem, ...]) -> None:
    """Records the call, so that it can be tuned. Without a recording, its like will go straight to SciPy."""
    counters = list(filter(None, (counter(FFT, problem) for problem in problems)))
    for count in counters:
        count()
    if key and not counters:
        if len(_declined) >= _MOST_DECLINED:
            _declined.clear()
        _declined.add(key)


def by_scipy(method: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    import scipy.fft

    with scipy.fft.set_backend("scipy", only=True):
        return method(*arguments, **keywords)


def has_replaced_scipy(backend: object) -> bool:
    """Whether no other backend would take a declined call, as after `set_global_backend`."""
    import scipy.fft

    try:
        with scipy.fft.skip_backend(backend):
            scipy.fft.dct([0.0])
    except NotImplementedError:
        return True
    return False


def _sequence(numbers: Any, name: str) -> tuple[int, ...] | None:
    return checked_ints(listed(numbers), name)


def _check_like_scipy(x: Any, axes: Any, workers: Any) -> None:
    """Applies the checks in which SciPy is stricter than NumPy."""
    if workers is not None and (workers == 0 or workers < -(os.cpu_count() or 1)):
        raise InputError(f"`workers` cannot be {workers}")
    if axes is not None and len({axis % max(1, x.ndim) for axis in axes}) < len(axes):
        raise InputError("all axes must be unique")
