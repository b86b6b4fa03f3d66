"""Raises KeyboardInterrupt at each line of a call in turn, on a CPU device, and checks memory and the next call.

`python -m tests.interrupts` tries every line that each kind of call runs, NumPy's and PyOpenCL's too, and then every
line of ours in calls that choose and bind their kernels. `--sample N` tries N lines of each, and some around the wait.
"""

import argparse
import contextlib
import faulthandler
import random
import sys
import tempfile
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np
import pyopencl as cl

import autotune
from autotune.backends.discovery import open_device, select
from autotune.store.table import AFTER_CHANGE

ROOT = Path(autotune.__file__).parent.parent
OURS = str(ROOT / "autotune")
# Python's own `threading` does not survive an exception at every line, so the rest of its library is left out.
TRACED = OURS, contextlib.__file__, *np.__path__, *cl.__path__
DEVICE = select("cpu")
QUEUE = open_device(DEVICE).stream().handle
HOLD_SECONDS = 0.003


def calls(folder):
    """Each takes a function that makes its arrays. The views and dtypes are chosen to need temporaries."""
    (tree := folder / "tree.nwk").write_text("((a:0.1,b:0.2):0.3,c:0.4);")
    (table := folder / "table.tsv").write_text("#OTU ID\tx\ty\tz\na\t4\t0\t1\nb\t0\t9\t2\nc\t1\t1\t0\n")
    square = autotune.load(ROOT / "examples/square.py", (4096,), device=DEVICE)
    on = {"device": DEVICE}
    return {
        "gemm": lambda new: autotune.gemm(new(48, 40), new(40, 56), **on),
        "fused": lambda new: autotune.gemm(
            new(48, 40), new(40, 56), new(48, 56), bias=new(56, dtype="i2"), activation="relu", **on
        ),
        "fft": lambda new: autotune.fft.fft(new(8, 60), 64, **on),
        "distances": lambda new: autotune.distances(table, tree, **on).distances,
        "own": lambda new: square(new(8192)[::2]),
    }


def integers(*shape, dtype="f4"):
    return (np.arange(np.prod(shape)) % 7).astype(dtype).reshape(shape).copy()


class Run:
    """One call, whose kernels are held back so that they are still pending when the interrupt comes."""

    def __init__(self, call, stop=None, *, cold=False, again=False):
        self.lines, self.launched, self.freed_early, self.pending = [], [], [], False
        self._stop, self._cold, self._again, self._watched, self._held = stop, cold, again, {}, set()
        for clear in AFTER_CHANGE if cold else ():
            clear()
        sys.settrace(self._trace)
        try:
            call(integers)
        except KeyboardInterrupt:
            self.pending = bool(self._held)
        finally:
            sys.settrace(None)
            sys.setprofile(None)
        QUEUE.finish()

    def _trace(self, frame, event, argument):
        code = frame.f_code
        if not code.co_filename.startswith(OURS if self._cold else TRACED):
            return None
        if event == "call" and code.co_name == "_in_place":
            self._watch(frame.f_locals["host"])
        if event == "call" and code.co_name == "run" and code.co_filename.endswith("opencl.py"):
            self._hold()
        if event in ("call", "line"):
            self.lines.append(f"{code.co_filename}:{frame.f_lineno}")
            if len(self.lines) - 1 == self._stop:
                sys.setprofile(self._interrupt_again if self._again else None)
                raise KeyboardInterrupt
        return self._trace

    def _interrupt_again(self, frame, event, argument):
        if event == "call" and frame.f_code.co_name == "synchronize":
            raise KeyboardInterrupt

    def _watch(self, array):
        owner = array if array.base is None else array.base
        self._watched[id(owner)] = weakref.ref(owner, self._freed)

    def _freed(self, reference):
        if self._held:
            self.freed_early.append(reference)
            QUEUE.finish()  # The kernel ends before the memory goes, so the fault is reported without a crash.

    def _hold(self):
        self.launched.append(len(self.lines))
        self._held.add(gate := cl.UserEvent(QUEUE.context))
        threading.Timer(HOLD_SECONDS, self._release, [gate]).start()
        cl.enqueue_barrier(QUEUE, [gate])

    def _release(self, gate):
        self._held.remove(gate)
        gate.set_status(cl.command_execution_status.COMPLETE)


def faults(name, call, sample, *, cold):
    expected, lines = call(integers), Run(call, cold=cold)
    stops = {line: stop for stop, line in enumerate(lines.lines)}.values() if cold else range(len(lines.lines))
    if sample:
        around_wait = [] if cold else stops[lines.launched[-1] :][:96:8]
        stops = {*random.Random(0).sample(list(stops), sample), *around_wait}
    print(f"{name}{', binding' * cold}: {len(stops)} interrupts", flush=True)
    for stop in sorted(stops):
        faulthandler.dump_traceback_later(30, exit=True)
        where = f"{name} at {lines.lines[stop]}"
        run = Run(call, stop, cold=cold)
        if run.freed_early:
            yield f"{where}: memory was freed under a kernel"
        if run.pending and name != "distances":  # Its kernels use only the device's own memory.
            yield f"{where}: a kernel outlived the call"
        if run.launched and Run(call, stop, cold=cold, again=True).freed_early:
            yield f"{where}: memory was freed under a kernel after a second interrupt"
        if not np.array_equal(call(integers), expected):
            yield f"{where}: the next call was wrong"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int)
    sample = parser.parse_args().sample
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        kinds = calls(Path(folder)).items()
        found = [x for cold in (False, True) for kind in kinds for x in faults(*kind, sample, cold=cold)]
    print(*found, f"{len(found)} faults", sep="\n")
    sys.exit(bool(found))
