"""In a worker: a subprocess for each card at work, which keeps its state from one task to the next.

So four cards do not share one interpreter, a driver's crash spares the worker, and nothing outlives the client.
"""

import math
import pickle
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.search.worker import Worker

if TYPE_CHECKING:
    import distributed  # which the subprocess does without

Opening = Callable[[Path], Callable[..., Any]]  # makes a resident from a private folder

_WATCH_SECONDS = 0.2

_processes: dict[str, tuple[Worker, threading.Lock]] = {}  # in the worker
_resident: list[Callable[..., Any]] = []  # in a subprocess


def serve(key: str, opening: bytes, request: bytes | None, *parcels: bytes) -> Any:
    """Ask the resident. With no request, start it, for as long as the worker holds `key`."""
    from distributed import get_worker, secede

    secede()  # a worker of one thread may have many cards
    if request is None:
        return _start(get_worker(), key, opening)
    process, turn = _processes[key]
    with turn:
        return process.call(math.inf, _answer, request, *parcels)


def _start(worker: "distributed.Worker", key: str, opening: bytes) -> None:
    folder, process = tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True), Worker()
    _processes[key] = process, threading.Lock()

    def watch() -> None:
        with folder:
            while key in worker.data:
                time.sleep(_WATCH_SECONDS)
            del _processes[key]
            process.close()

    threading.Thread(target=watch, daemon=True).start()
    process.call(math.inf, _open, opening, Path(folder.name))


def stop_all() -> None:
    """At once, for workers that are about to remove their folders."""
    for process, _ in list(_processes.values()):
        process.close()


def _open(opening: bytes, folder: Path) -> None:
    tempfile.tempdir = str(folder)  # which the worker removes, however this process ends
    _resident.append(pickle.loads(opening)(folder))


def _answer(request: bytes, *parcels: bytes) -> Any:
    return _resident[0](pickle.loads(request), *parcels)
