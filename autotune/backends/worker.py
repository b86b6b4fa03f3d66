"""A subprocess that runs our functions, so that a crash, a hang or a poisoned context costs one call.

It is started with `python -m`, because `multiprocessing` would run the caller's script again.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np

from autotune.errors import Error, HangError, TrialError

T = TypeVar("T")
_START_SECONDS = 120
_KILLING_SIGNALS = (9, 15)  # SIGKILL and SIGTERM


class KilledError(TrialError):
    """Something else ended the worker, as the kernel does when memory runs out. It says nothing of the call."""


class Worker:
    """Makes one call at a time. The process starts when needed, and is replaced after a fault."""

    def __init__(self, *, blas_threads: bool = False) -> None:
        """NumPy's BLAS gets its threads only where it is timed, since they spin after each call."""
        self._environment = {} if blas_threads else {"OPENBLAS_NUM_THREADS": "1"}
        self._process: subprocess.Popen[bytes] | None = None
        self._ready = self._closed = False
        self._starting = threading.Lock()

    def _start(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._closed:
                raise TrialError("the search has ended")
            if getattr(sys, "frozen", False) or not sys.executable:  # The executable would be the application itself.
                raise TrialError("this application has no Python interpreter to start a worker with")
            if not self._process:
                self._ready = False
                try:
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", "-m", __name__],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.DEVNULL,
                        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))} | self._environment,
                        start_new_session=True,  # Ctrl-C is for the parent, and must not count as a failed trial
                    )
                except OSError as error:
                    raise TrialError(f"a worker process cannot start: {error}") from None
            return self._process

    def call(self, limit: float, function: Callable[..., T], *arguments: Any) -> T:
        """Calls `function` in the worker process, and gives its result.

        It raises the function's own `Error`, or TrialError for any other fault and after `limit` seconds.
        """
        process = self._start()
        if not self._ready:
            self._exchange(process, _START_SECONDS, (int, ()))
            self._ready = True
        result: T = self._exchange(process, limit, (function, arguments))
        return result

    def _exchange(self, process: subprocess.Popen[bytes], limit: float, request: object) -> Any:
        assert process.stdin and process.stdout
        timed_out = threading.Event()

        def expire() -> None:
            timed_out.set()
            process.kill()

        timer = threading.Timer(min(limit, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            process.stdin.write(pickle.dumps(request))
            process.stdin.flush()
            result, error = _read_reply(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            status = self.stop()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            if timed_out.is_set():
                raise HangError(f"it took more than {limit:.0f} s") from None
            raise (KilledError if -status in _KILLING_SIGNALS else TrialError)(f"it crashed: {cause}") from None
        finally:
            timer.cancel()
        if isinstance(error, TrialError) or timed_out.is_set():
            self.stop()
        if error:
            raise error
        return result

    def stop(self) -> int:
        with self._starting:
            process, self._process = self._process, None
        if not process:
            return 0
        process.kill()
        with contextlib.suppress(OSError), process:  # closes the pipes, and waits
            pass
        return process.wait()

    def close(self) -> None:
        self._closed = True
        self.stop()


def _write_reply(reply: object, pipe: IO[bytes]) -> None:
    """NumPy arrays in the reply are written after it, out of band, which saves a copy."""
    arrays: list[pickle.PickleBuffer] = []
    head = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append)
    pickle.dump((head, [array.raw().nbytes for array in arrays]), pipe)
    pipe.writelines(array.raw() for array in arrays)
    pipe.flush()


def _read_reply(pipe: Any) -> Any:
    head, sizes = pickle.load(pipe)
    arrays = [np.empty(size, np.uint8) for size in sizes]  # NumPy asks for huge pages, and `pickle` does not
    if any(pipe.readinto(array) < len(array) for array in arrays):
        raise EOFError
    return pickle.loads(head, buffers=arrays)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print to standard output.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """Queues the parent's requests, and exits when the pipe closes, as it does however the parent dies."""
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = requests.get()
        reply: tuple[object, Error | None]
        try:
            reply = function(*arguments), None
        except Error as error:
            reply = None, error
        except Exception as error:
            reply = None, TrialError(f"{type(error).__name__}: {error}")
        _write_reply(reply, replies)


if __name__ == "__main__":
    _serve()
