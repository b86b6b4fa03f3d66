"""End-to-end tests of the FFT: commands, SciPy, the example, and a sample of the long sweep."""

import json
import random
import re

import fft_sweep
import numpy as np
import pytest
import scipy.fft
import scipy.signal
from fft_support import error, noise, wider
from support import ROOT, cli_json, invoke, recorded_rows, run_script, store

import autotune
from autotune.backends.targets import target
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.numbers import largest_prime
from autotune.runtime import fft as runtime, fft_offload, scipy_backend
from autotune.study import bench


@pytest.mark.exhaustive
def test_tune_show_verify_and_bench(device, monkeypatch):
    problem = ["--device", device.id, "--size", "60", "--dtype", "float32", "--points", 6000]
    (result,) = cli_json("fft", *problem, "--trials", 3)["results"]
    assert (result["trials"], result["failed_trials"]) == (3, 0) and 0 < result["error"] < 5e-7
    kernel = autotune.load("fft", (60,), "float32", device, batch=100, require="exact")
    assert kernel.config == result["config"] and kernel.source.strip() == invoke("emit", "fft", *problem).strip()
    assert re.search("60 float32 batch 100 .* current", invoke("show"))
    assert re.search("60 float32 batch 100 +passed", invoke("verify", "fft", "--device", device.id))

    monkeypatch.setitem(bench._EFFORT, False, (0, (1, 1)))
    document = json.loads(invoke("bench", "fft", *problem, "--json"))
    (timed,) = document["results"]
    assert timed["origin"] == "exact" and timed["peers"].keys() >= {"SciPy", *["cuFFT"] * (device.backend == "cuda")}
    assert all(0 < peer["error"] < 1e-6 for peer in timed["peers"].values())
    assert timed["with_copies"]["seconds"] > 0 and document["beats_cpu_from"].keys() == {"on_the_device", "with_copies"}


def test_emit_takes_any_schedule_and_show_lists_some():
    source = invoke("emit", "fft", "--target", "v100", "--size", 194, "--set", "schedule=Rader194:2x2x24")
    assert "dft24(v);" in source and "__global__" in source
    assert "rader97:" in invoke("show", "fft", "--space", "--size", 97)


@pytest.fixture
def served(monkeypatch):
    """A list that gets an element for each call that reaches a kernel."""
    calls, transform = [], runtime.transform
    monkeypatch.setattr(runtime, "transform", lambda *arguments: calls.append(1) or transform(*arguments))
    return calls


def test_scipy_code_runs_on_our_kernels(served, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "always")
    a, b = noise(50, "float32"), noise(11, "float32", seed=1)
    with scipy.fft.set_backend(autotune.fft):
        result = scipy.signal.fftconvolve(a, b)
    assert len(served) == 3 and error(result, np.convolve(wider(a), wider(b))) < 5e-7


@pytest.mark.parametrize("only", [False, True])
def test_scipy_keeps_small_calls_and_no_device_is_opened(served, monkeypatch, only):
    monkeypatch.setattr(scipy_backend, "select", None)
    expected = scipy.signal.welch(x := noise(16_000, "float64"))
    with scipy.fft.set_backend(autotune.fft, only=only):
        found = scipy.signal.welch(x)
    assert not served and np.array_equal(found, expected)


def test_a_long_transform_is_taken_unless_that_is_forbidden(served, monkeypatch):
    x = noise(2**20)
    with scipy.fft.set_backend(autotune.fft):
        monkeypatch.setenv("AUTOTUNE_OFFLOAD", "never")
        expected = scipy.fft.fft(x)
        assert not served
        monkeypatch.delenv("AUTOTUNE_OFFLOAD")
        assert error(scipy.fft.fft(x), expected) < 1e-6 and len(served) == 1
        monkeypatch.setenv("AUTOTUNE_OFFLOAD", "often")
        with pytest.raises(autotune.Error, match="must be always or never"):
            scipy.fft.fft(x)


def test_the_calls_that_scipy_runs_are_recorded(served, monkeypatch, tmp_path):
    x = noise((3, 40), "float32")
    with scipy.fft.set_backend(autotune.fft):
        scipy.fft.rfft(x, 64)
        monkeypatch.setenv("AUTOTUNE_RECORD", str(path := tmp_path / "shapes.csv"))
        for _ in range(3):
            scipy.fft.rfft(x, 64)
    (row,) = recorded_rows(path)
    assert not served and [row[x] for x in ("size", "batch", "dtype", "count")] == ["64", "3", "float32", "3"]


def test_the_copies_the_workers_and_a_measured_time_all_decide(tuned):
    def wins(card, length, batch=1, workers=1):
        problems = [FFT.problem(length, batch=batch)]
        return fft_offload.device_wins(target(card), problems, tuned, fft_offload.scipy_seconds(problems, workers))

    # An H100 was timed on either side of this threshold: see "Against the CPU" in docs/benchmarks/fft.md.
    assert [wins("h100", 2**bits) for bits in (10, 14, 16, 20, 24)] == [False, False, True, True, True]
    assert not wins("h100", 256, 2**14)
    assert wins("h100", 1009, 2**10) and not wins("h100", 1009, 2**10, workers=16)
    assert wins("a100", 2**20)
    store(tuned, target("a100"), problem := FFT.problem(2**20), FFT.default(target("a100"), problem)[0], 1.0, FFT)
    assert not wins("a100", 2**20)


@pytest.mark.parametrize("real", [False, True])
def test_next_fast_len_is_smooth_and_near(device, real):
    for n in (1, 2, 3, 97, 1000, 1024, 1025, 10_007, 100_003):
        length = autotune.fft.next_fast_len(n, real, device=device)
        assert n <= length < 2 * n and largest_prime(length) <= 7 and (length % 2 == 0 or n == 1 or not real)
    assert [autotune.fft.next_fast_len(n, real, device=device) for n in (0, 1020, np.int64(4096))] == [0, 1024, 4096]
    refused = [(-1, ValueError, "negative"), (2.5, TypeError, "takes integers"), (2**31, ValueError, r"to 2\^30")]
    for bad, kind, words in refused:
        with pytest.raises(kind, match=words):
            autotune.fft.next_fast_len(bad, real, device=device)


def test_unsupported_calls_fall_back_to_scipy(served, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "always")
    x = noise(12, "float64")
    with scipy.fft.set_backend(autotune.fft):
        results = scipy.fft.dct(wider(x)), scipy.fft.fft(wider(x))
        with pytest.raises(ValueError, match="all axes must be unique"):
            scipy.fft.fftn(x, axes=(0, -1))
        with pytest.raises(ValueError, match="workers must not be zero"):
            scipy.fft.fft(x, workers=0)
    assert not served and all(map(np.array_equal, results, (scipy.fft.dct(wider(x)), scipy.fft.fft(wider(x)))))


def test_scipy_runs_what_the_global_backend_declines_or_lacks():
    """It declines a small DCT, and has neither long doubles nor the Hankel transform."""
    x = noise((4, 4), "float32")
    calls = [(scipy.fft.dct, x), (scipy.fft.fft, x.astype(np.longdouble)), (scipy.fft.fht, x, 0.1, 0)]
    expected = [function(*arguments) for function, *arguments in calls]
    scipy.fft.set_global_backend(autotune.fft)
    try:
        for (function, *arguments), result in zip(calls, expected, strict=True):
            np.testing.assert_array_equal(function(*arguments), result, strict=True)
    finally:
        scipy.fft.set_global_backend("scipy", try_last=True)


@pytest.mark.exhaustive
def test_a_part_of_scipys_own_suite():
    chosen = "test_rfft2 or test_irfftn or test_ihfft2 or TestIRFFTN or non_standard_params"
    report = run_script(ROOT / "tests" / "scipy_suite.py", "basic", "-k", chosen)
    assert int(re.search(r"transforms in (\d+) tests ran on our kernels", report)[1]) >= 12


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", fft_sweep.SETS)
def test_a_sample_of_the_sweep(device, name, request):
    if name.isdigit():
        request.getfixturevalue("data")
    small = [case for case in fft_sweep.cases(name) if np.prod(case[0]) < 2**21]
    for case in random.Random(name).sample(small, 3):
        assert fft_sweep.error_ratio(device, *case) <= 1, case


@pytest.mark.exhaustive
def test_the_example_runs(tuned):
    assert "440 Hz" in run_script(ROOT / "examples" / "spectrum.py")
    assert list(tuned.glob("*/fft/dispatch.json"))
