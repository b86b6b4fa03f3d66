"""Other libraries, to be timed beside us. Each is called directly, so that no wrapper's cost flatters us."""

import contextlib
import ctypes
import functools
from typing import Any, NamedTuple

from autotune.backends.discovery import nvidia_library_path
from autotune.errors import Error
from autotune.kernels.rig import Launcher


class Peer(NamedTuple):
    name: str
    launch: Launcher


def checked(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        raise Error(f"{function.__name__} failed with status {status}")


@functools.cache
def nvidia_library(name: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(path) if (path := nvidia_library_path(name)) else None
    return None
