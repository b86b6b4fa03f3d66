"""Generates OpenCL and CUDA kernels, tunes them for your device, and loads the winners.

The names in `__all__`, and `autotune.torch`, are the whole public interface; the subpackages are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from autotune.errors import Error, UntunedWarning

if TYPE_CHECKING:
    from autotune import fft, signal
    from autotune.backends.discovery import devices
    from autotune.kernels.own.launch import Launch
    from autotune.runtime.distances import distances, nearest
    from autotune.runtime.gemm import gemm
    from autotune.runtime.load import load
    from autotune.runtime.quantized import quantize
    from autotune.search.api import tune
    from autotune.search.history import trials

__all__ = [
    "Error",
    "Launch",
    "UntunedWarning",
    "devices",
    "distances",
    "fft",
    "gemm",
    "load",
    "nearest",
    "quantize",
    "signal",
    "trials",
    "tune",
]

# Each function is imported on first use, so that calling a kernel does not load the tuner.
_MODULES = {
    "Launch": "kernels.own.launch",
    "devices": "backends.discovery",
    "distances": "runtime.distances",
    "gemm": "runtime.gemm",
    "load": "runtime.load",
    "nearest": "runtime.distances",
    "quantize": "runtime.quantized",
    "trials": "search.history",
    "tune": "search.api",
}


def __getattr__(name: str) -> Any:
    if name in ("fft", "signal", "torch"):
        return import_module(f"autotune.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"autotune.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
