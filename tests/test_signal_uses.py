"""End-to-end tests of convolution, the DCT and the STFT: commands, recordings, SciPy's suites and the example."""

import json
import re
import shutil

import numpy as np
import pytest
import scipy.io.wavfile
from fft_support import noise
from support import ROOT, cli, cli_json, invoke, recorded_rows, run_script, store

import autotune
from autotune.commands.family import commands_for
from autotune.commands.options import ProblemOptions
from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.family import FFT
from autotune.runtime import record
from autotune.store.dispatch import choose
from autotune.study import bench


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("family", "options", "name"),
    [
        ("convolution", "--size 700 --taps 200 --mode Same --batch 3", "700 taps 200 float32 same batch 3"),
        ("fft", "--size 20 --transform DCT --batch 3", "20 float32 dct2 batch 3"),
        ("fft", "--size 16 --transform stft --power 2 --batch 30", "16 float32 stft batch 30 hop 4 power 2"),
    ],
)
def test_tune_show_verify_and_bench(device, monkeypatch, family, options, name):
    problem = ["--device", device.id, *options.split()]
    (result,) = cli_json(family, *problem, "--trials", 2)["results"]
    assert (result["trials"], result["failed_trials"]) == (2, 0) and 0 < result["error"] < 1e-6
    assert re.search(f"{name} .* current", invoke("show")) and name in invoke("emit", family, *problem)
    assert re.search(f"{name} +passed", invoke("verify", family, "--device", device.id))
    monkeypatch.setitem(bench._EFFORT, False, (0, (1, 1)))
    (timed,) = json.loads(invoke("bench", family, *problem, "--json"))["results"]
    assert timed["origin"] == "exact" and all(0 < peer["error"] < 1e-6 for peer in timed["peers"].values())
    assert timed["peers"] or (device.kind, device.backend) == ("gpu", "opencl")


def test_a_recording_names_what_ran(cpu, tmp_path, monkeypatch):
    path = tmp_path / "shapes.csv"
    path.write_text(f"{record.FIRST_HEADER}\nfft,,,,8,1,1,complex64,,,,4\n")
    monkeypatch.setenv("AUTOTUNE_RECORD", str(path))
    x, on = noise((3, 50), "float32"), {"device": cpu, "tuned": tmp_path / "own"}
    autotune.signal.fftconvolve(x, x[:, :4], "valid", -1, **on)
    autotune.signal.stft(x, 16, 4, power=2, **on)
    autotune.fft.idct(x, n=20, **on)
    assert len(recorded_rows(path)) == 4
    shown = invoke("show", "convolution", "--shapes", path) + invoke("show", "fft", "--shapes", path)
    for name in (
        "50 taps 4 float32 valid batch 3 filters 3",
        "16 float32 stft batch 39 hop 4 power 2",
        "20 float32 dct3 batch 3",
        "8 complex64",
    ):
        assert name in shown


def test_each_filter_keeps_the_counts_of_a_shape_list(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("size,count\n4096,1000\n")
    _, problems, counts = commands_for(CONVOLUTION).workload(ProblemOptions(shapes=path, taps="31,63"))
    assert [counts[problem] for problem in problems] == [1000, 1000]


def test_entries_serve_their_neighbours_and_never_the_plain_dft(cpu, tuned):
    problem = CONVOLUTION.problem(100_000, taps=300, batch=16)
    store(tuned, cpu, problem, CONVOLUTION.default(cpu, problem)[0], family=CONVOLUTION)
    assert choose(CONVOLUTION, cpu, CONVOLUTION.problem(99_000, taps=290, batch=16), tuned).origin == "nearest"
    assert choose(CONVOLUTION, cpu, CONVOLUTION.problem(99_000, taps=50_000, batch=16), tuned).origin == "default"
    problem = FFT.problem(256, transform="dct", batch=64)
    store(tuned, cpu, problem, FFT.default(cpu, problem)[0], family=FFT)
    assert choose(FFT, cpu, FFT.problem(256, transform="dst3", batch=64), tuned).origin == "nearest"
    assert choose(FFT, cpu, FFT.problem(256, "float32", 64), tuned).origin == "default"


def test_a_users_own_convolution_keeps_its_folder(cpu, tuned, tmp_path):
    """Release 0.1.0 had no such family, so a kernel file of that name was stored under it."""
    shutil.copy(ROOT / "examples" / "square.py", own := tmp_path / "convolution.py")
    autotune.tune(own, [64], device=cpu, trials=1)
    problem = CONVOLUTION.problem(50, taps=4)
    store(tuned, cpu, problem, {"variant": "direct"}, family=CONVOLUTION)
    assert {path.parent.name for path in tuned.glob("*/*/dispatch.json")} == {"convolution", "convolution.builtin"}
    assert autotune.load(own, 64, device=cpu).origin == "exact"
    assert autotune.load("convolution", 50, "float32", cpu, filter=np.ones(4)).origin == "exact"
    assert [len(table["entries"]) for table in cli_json("show", "--device", cpu.id)["tables"]] == [1, 1]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("export convolution -o out", "cannot take convolution"),
        ("export fft --size 20 --transform dst -o out", "cannot take dst2"),
        ("explain fft --size 20 --transform dst", "no experiments for the transform dst2"),
        ("fft --size 20 --hop 4", "for the transform stft"),
        ("fft --size 20 --transform dct5", "unknown transform"),
        ("convolution --size 20x20 --taps 3x3x3", "the same 1 to 8 axes"),
    ],
)
def test_what_the_commands_refuse(arguments, words):
    assert words in cli(*arguments.split(), status=2).stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("suite", "chosen", "least"),
    [
        ("fftconvolve", "2d_real or valid_mode or random_data", 20),
        ("real", "test_orthogonalize_d", 20),
        ("definitions", "test_dct4_definition_ortho and float64", 1),
    ],
)
def test_a_part_of_scipys_own_suites(suite, chosen, least):
    report = run_script(ROOT / "tests" / "scipy_suite.py", suite, "-k", chosen)
    assert int(re.search(r"in (\d+) tests ran on our kernels", report)[1]) >= least


@pytest.mark.exhaustive
def test_the_example_draws_a_filtered_spectrogram(tmp_path):
    time = np.arange(32_000) / 16_000
    sound = 0.3 * np.sin(2 * np.pi * 1000 * time) + 0.6 * np.sin(2 * np.pi * 50 * time)
    scipy.io.wavfile.write(tmp_path / "hum.wav", 16_000, (32767 * np.stack([sound, sound], 1)).astype(np.int16))
    said = run_script(ROOT / "examples" / "spectrogram.py", tmp_path / "hum.wav", tmp_path / "hum.png")
    assert "1000 Hz" in said and (tmp_path / "hum.png").read_bytes().startswith(b"\x89PNG")
