"""Broken kernels, signals, full disks and unwritable folders: tuning contains each, and loses no stored winner."""

import json
import os
import resource
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from broken import SIZE, Broken, TinyPeak
from support import CLI, cli, cli_json, store

from autotune.backends.worker import Worker
from autotune.errors import Error
from autotune.kernels.gemm.family import GEMM
from autotune.search import builder, evaluator
from autotune.search.log import TrialLog
from autotune.search.tuner import Settings, Tuner
from autotune.store.table import Table

PROBLEM = GEMM.problem(SIZE)


def tune(device, tuned, *defects, family=Broken):
    tuner = Tuner(family(), device, [PROBLEM], tuned, Settings(trials=20, pins={"defect": defects}))
    (outcome,) = tuner.run(lambda progress: None, time.monotonic())
    failures = {r.config["defect"]: r.failure for r in TrialLog(tuner.family, device, PROBLEM).read() if r.failure}
    return outcome, failures, [entry.config["defect"] for entry in tuner.table.read()]


def test_wrong_kernels_are_rejected(device, tuned):
    wrong = "partial", "short", "accumulates", "stale_workspace", "skipped"
    reasons = dict.fromkeys(wrong, "wrong on small integers")
    reasons |= {"imprecise": "error on random inputs", "overrun": "outside its output", "syntax": "error"}
    _, failures, stored = tune(device, tuned, "none", *reasons)
    assert stored == ["none"]
    assert failures.keys() == reasons.keys()
    assert all(reason in failures[defect] for defect, reason in reasons.items())


def test_a_kernel_that_is_wrong_at_other_sizes_is_never_stored(device, tuned):
    outcome, failures, stored = tune(device, tuned, "other_sizes")
    assert stored == []
    assert "at 5x3x1" in failures["other_sizes"] and failures["other_sizes"] in outcome.failure


@pytest.mark.exhaustive
def test_a_crash_or_a_hang_costs_one_trial(device, tuned, monkeypatch):
    monkeypatch.setattr(evaluator, "RUN_SECONDS", 5)
    outcome, failures, stored = tune(device, tuned, "segfault", "endless", "none")
    assert (stored, outcome.trials, failures.keys()) == (["none"], 3, {"segfault", "endless"})
    assert "more than 5 s" in failures["endless"]


def test_an_endless_build_costs_one_trial(cpu, tuned, monkeypatch):
    tune(cpu, tuned, "none")
    monkeypatch.setattr(builder, "COMPILE_SECONDS", 1)
    _, failures, stored = tune(cpu, tuned, "slow_build", "none")
    assert stored == ["none"]
    assert "more than 1 s" in failures["slow_build"]


def test_a_time_beyond_the_peak_is_rejected(cpu, tuned):
    _, failures, stored = tune(cpu, tuned, "none", family=TinyPeak)
    assert stored == []
    assert "beats the device's peak" in failures["none"]


def test_failing_candidates_leave_the_stored_winner(cpu, tuned):
    tune(cpu, tuned, "none")
    outcome, _, stored = tune(cpu, tuned, "short", "segfault")
    assert stored == ["none"] and outcome.failure


def test_a_compiler_that_refuses_everything_stops_the_command(cpu, monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-Dgemm=)")
    done = cli("gemm", "--device", cpu.id, "--size", "64:640:64", "--budget", 2000, status=1)
    assert "expected" in done.stderr and done.stderr.count("no kernel works") == 1
    assert "Not reached" in done.stdout


def test_a_worker_returns_arrays_of_any_layout_and_size():
    arrays = [np.arange(2**20.0).reshape(512, -1).T, np.empty((0, 3), "f2"), np.arange(9)[::2]]
    with closing(Worker()) as worker:
        for sent, returned in zip(arrays, worker.call(60, list, arrays), strict=True):
            np.testing.assert_array_equal(returned, sent, strict=True)


def workers_of(cache):
    """Lists the live worker processes that were started with this cache."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_worker = b"backends.worker" in (process / "cmdline").read_bytes()
            if is_worker and cache.encode() in (process / "environ").read_bytes():
                found.append(process)
    return found


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.exhaustive
@pytest.mark.skipif(not Path("/proc").is_dir(), reason="needs /proc")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_signal_leaves_the_table_whole_and_the_command_resumes(cpu, tuned, number, status):
    table, entry = store(tuned, cpu, GEMM.problem(16), {"variant": "naive"})
    log, cache = TrialLog(GEMM, cpu, GEMM.problem(64)), os.environ["AUTOTUNE_CACHE"]
    command = ["gemm", "--device", cpu.id, "--size", "64"]
    process = subprocess.Popen(
        [*CLI, *command, "--budget", "200"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    eventually(lambda: len(log.read()) >= 2)
    assert workers_of(cache)
    os.killpg(process.pid, number)
    assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == status
    eventually(lambda: not workers_of(cache), 10)
    assert table.read() == [entry]

    before = log.read()
    assert not any(record.failure for record in before)
    with log.path.open("ab") as file:
        file.write(b'{"config": {"vari')
    cli(*command, "--trials", 1)
    configs = [json.dumps(record.config) for record in log.read()]
    assert len(set(configs)) == len(configs) == len(before) + 1
    assert len(table.read()) == 2


@pytest.mark.exhaustive
def test_two_processes_tune_into_one_folder(cpu, tuned):
    command = [*CLI, "gemm", "--device", cpu.id, "--trials", "1", "--set", "variant=naive", "--size"]
    processes = [subprocess.Popen([*command, sizes]) for sizes in ("8,16,24", "32,40,48")]
    assert [process.wait() for process in processes] == [0, 0]
    table = Table(tuned, cpu.key, GEMM)
    assert [entry.problem.m for entry in table.read()] == [8, 16, 24, 32, 40, 48]
    assert all(table.path.with_name(entry.source.name).exists() for entry in table.read())


def test_an_unwritable_folder_is_refused_before_tuning(cpu, tmp_path):
    (tmp_path / "file").touch()
    done = cli("gemm", "--device", cpu.id, "--tuned", tmp_path / "file" / "tuned", status=1)
    assert done.stderr.startswith("autotune: cannot write to")


def test_a_full_disk_leaves_the_table_untouched(cpu, tuned):
    for side in range(1, 30):
        table, _ = store(tuned, cpu, GEMM.problem(side), {"variant": "naive"})
    before, limits = table.path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    try:
        with pytest.raises(Error, match="cannot write to"):
            store(tuned, cpu, GEMM.problem(99), {"variant": "naive"})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert table.path.read_bytes() == before
    assert not list(table.path.parent.glob("*.draft"))


@pytest.mark.exhaustive
def test_a_short_budget_lists_what_it_did_not_reach_and_goes_on(cpu):
    command = ["gemm", "--device", cpu.id, "--size", "8,16,24", "--budget", 0.1, "--set", "variant=naive"]
    assert [problem["m"] for problem in cli_json(*command)["unreached"]] == [16, 24]
    assert [problem["m"] for problem in cli_json(*command)["unreached"]] == [24]
    assert cli_json(*command)["unreached"] == []


def test_a_config_that_fails_twice_counts_once(cpu, tuned):
    store(tuned, cpu, PROBLEM, {"variant": "faulty", "defect": "partial"}, family=Broken())
    outcome, failures, _ = tune(cpu, tuned, "partial", "none")
    assert (outcome.trials, outcome.failed_trials, failures.keys()) == (2, 1, {"partial"})
