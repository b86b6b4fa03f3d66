"""A stale entry is verified in a subprocess before its first use, and the verdict is cached."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from broken import SIZE, Broken
from support import edit, python, store

import autotune
from autotune.errors import CompileError
from autotune.kernels.gemm.family import GEMM
from autotune.paths import cache_folder
from autotune.store import dispatch
from autotune.store.entries import make_entry
from autotune.store.table import Table

PROBLEM = GEMM.problem(SIZE)


class Troubled(Broken):
    """In a subprocess, something goes wrong that is not the entry's fault."""

    def __init__(self, trouble):
        self.trouble, self.parent = trouble, os.getpid()

    def harness(self, context, problem):
        harness = super().harness(context, problem)
        if os.getpid() != self.parent:
            if self.trouble == "busy":
                raise RuntimeError("all devices are busy or unavailable")
            harness.verify = self.fail
        return harness

    def fail(self, plan):
        if self.trouble == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise CompileError("clBuildProgram failed: OUT_OF_HOST_MEMORY")


@pytest.fixture
def started(monkeypatch):
    """Lists the subprocesses that are started."""
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(popen(*a, **k)) or processes[-1])
    return processes


def store_stale(tuned, device, defect):
    config = {"variant": "faulty", "defect": defect}
    entry, _ = make_entry(Broken(), replace(device, driver="0.1"), PROBLEM, config, 1e-3, 0, 0)
    Table(tuned, device.key, Broken()).change([entry], {})


def origin(device, tuned, family=None):
    """Each family object has its own choices, as a new process has."""
    return dispatch.choose(family or Broken(), device, PROBLEM, tuned).origin


def test_an_entry_that_crashes_is_checked_once_and_skipped(cpu, tuned, started):
    store_stale(tuned, cpu, "segfault")
    for _ in range(2):
        with pytest.warns(autotune.UntunedWarning, match="stale entry .* is skipped: it crashed"):
            assert origin(cpu, tuned) == "default"
    assert len(started) == 1


def test_threads_share_one_check_and_its_process_ends(cpu, tuned, started):
    store_stale(tuned, cpu, "none")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: origin(cpu, tuned), range(4))) == ["exact"] * 4
    assert [process.poll() is not None for process in started] == [True]


def test_a_verdict_holds_only_while_it_is_whole_and_nothing_has_changed(cpu, tuned, monkeypatch):
    checks = []
    monkeypatch.setattr("autotune.store.check._check", lambda *_: checks.append(1) or "it is wrong")
    store_stale(tuned, cpu, "none")
    assert (origin(cpu, tuned), origin(cpu, tuned), len(checks)) == ("default", "default", 1)
    (path,) = cache_folder("verdicts").iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:32], whole[:-1], bytes([whole[0] ^ 1]) + whole[1:]):
        path.write_bytes(damaged)
        assert origin(cpu, tuned) == "default" and path.read_bytes() == whole
    checks.clear()
    origin(replace(cpu, driver="next"), tuned)
    origin(replace(cpu, compiler="next"), tuned)
    monkeypatch.setitem(sys.modules["broken"].FAULTS, "none", "sum += 0;")
    monkeypatch.setattr("autotune.kernels.family._PLANS", {})
    origin(cpu, tuned)
    assert len(checks) == 3


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", "/no/such/python"), ("executable", None)])
@pytest.mark.parametrize(("defect", "expected"), [("none", "exact"), ("short", "default")])
def test_without_a_subprocess_the_caller_checks(cpu, tuned, monkeypatch, started, name, value, defect, expected):
    store_stale(tuned, cpu, defect)
    monkeypatch.setattr(sys, name, value, raising=False)
    assert origin(cpu, tuned) == expected
    assert not started


@pytest.mark.parametrize("trouble", ["busy", "full"])
def test_a_subprocess_that_cannot_use_the_device_fails_no_entry(cpu, tuned, trouble):
    store_stale(tuned, cpu, "none")
    assert origin(cpu, tuned, Troubled(trouble)) == "exact"


def test_a_killed_check_leaves_no_verdict(cpu, tuned):
    store_stale(tuned, cpu, "none")
    with pytest.warns(autotune.UntunedWarning, match="its check did not finish"):
        assert origin(cpu, tuned, Troubled("killed")) == "default"
    assert not list(cache_folder("verdicts").glob("*"))


def test_a_daemon_of_a_script_without_a_main_guard_checks_and_imports_no_tuner(cpu, tuned, tmp_path):
    table, _ = store(tuned, cpu, PROBLEM, {"variant": "naive"})
    edit(table, lambda document: document["entries"][0].update(driver="0.1"))
    script = tmp_path / "script.py"
    script.write_text(f"""
import multiprocessing, pathlib, sys, autotune
sys.path.append(pathlib.Path("no string"))
print("started", flush=True)
def load():
    kernel = autotune.load("gemm", {SIZE}, device={cpu.id!r})
    print(kernel.origin, *{{"optuna", "scipy", "typer", "autotune.search"}} & set(sys.modules))
daemon = multiprocessing.get_context("fork").Process(target=load, daemon=True)
daemon.start()
daemon.join()
""")
    done = python(script, timeout=240)
    assert done.stdout.split() == ["started", "exact"], done.stderr
    assert len(list(cache_folder("verdicts").iterdir())) == 1
