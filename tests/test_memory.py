"""Host memory outlives an interrupted call, and running out of memory is our error."""

import functools
import sys

import pytest
from support import ROOT, python

LIMITED = """
import re, resource, sys
import numpy as np

def limit(spare):
    used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))
"""
CALLS = """
import autotune, pyopencl.array
from autotune.backends.discovery import open_device, select

on, small = {"device": "cpu"}, np.ones((8, 8), "f")
queue = open_device(select("cpu")).stream().handle
column, wide = np.ones((2**14, 1), "f"), np.broadcast_to(np.float32(1), (2**14, 2**14))
on_device, table, tree = pyopencl.array.to_device(queue, column), *sys.argv[1:]
calls = {
    "a result": lambda: autotune.gemm(column, column.T, **on),
    "a result on the device": lambda: autotune.gemm(on_device, on_device.T),
    "a transform": lambda: autotune.fft.fft(wide, **on),
    "distances": lambda: autotune.distances(table, tree, **on),
    "an own kernel": lambda: autotune.load("examples/square.py", (2**28,), **on),
}
if "PoCL" in queue.device.platform.version:  # It allocates PyOpenCL's arrays at their first use, and cannot fail then.
    del calls["a result on the device"]
autotune.gemm(small, small, **on)
limit(2**29)
for name, call in calls.items():
    try:
        call()
    except MemoryError as error:
        assert isinstance(error, autotune.Error) and "out of memory" in str(error), name
    else:
        sys.exit(f"{name} fitted")
assert autotune.gemm(small, small, **on).min() == 8
"""
COMMAND = """
from autotune.backends.discovery import select
from autotune.commands.main import main

select("cpu")
limit(2**29)
main()
"""
in_checkout = functools.partial(python, cwd=ROOT, timeout=240)
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, and a limit on the address space")


@pytest.mark.exhaustive
def test_an_interrupt_at_any_line_leaves_memory_and_the_next_call_intact(cpu):
    done = in_checkout("-m", "tests.interrupts", "--sample", "3")
    assert done.stdout.endswith("\n0 faults\n"), done.stdout + done.stderr


@linux
def test_a_call_that_runs_out_of_memory_raises_our_error_and_the_next_one_works(cpu, tmp_path):
    (tree := tmp_path / "tree.nwk").write_text("(a:0.1,b:0.2);")
    names = "".join(f"\ts{number}" for number in range(2**14))
    (table := tmp_path / "table.tsv").write_text(f"#OTU ID{names}\na" + "\t1" * 2**14 + "\n")
    done = in_checkout("-c", LIMITED + CALLS, table, tree)
    assert not done.returncode, done.stderr


@pytest.mark.exhaustive
@linux
@pytest.mark.parametrize("command", ["bench gemm", "gemm"])
def test_a_command_that_runs_out_of_memory_says_so(cpu, command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # What CUDA reserves would raise the limit that a worker inherits.
    done = in_checkout("-c", LIMITED + COMMAND, *command.split(), "--size", "20000x20000x1", "--device", "cpu")
    assert "autotune: out of memory" in done.stderr and "Traceback" not in done.stderr
    assert done.returncode == 2


def test_ctrl_c_in_a_call_does_not_free_memory_under_its_kernels(cpu):
    script = f"""
import signal, numpy, autotune
a, b = numpy.ones((40, 1, 128, 2000), "f"), numpy.ones((1, 40, 2000, 128), "f")
autotune.gemm(a, b, device={cpu.id!r})
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.003)
    while True:
        autotune.gemm(a, b, device={cpu.id!r})
except KeyboardInterrupt:
    pass
print(autotune.gemm(a[0], b[0, 0], device={cpu.id!r}).max())
"""
    assert in_checkout("-c", script).stdout == "2000.0\n"
