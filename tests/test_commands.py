"""The command line and `autotune.tune`, from end to end and on bad input."""

import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
from support import CLI, ROOT, cli, cli_json, invoke, run_script, store
from typer.testing import CliRunner

import autotune
from autotune.commands.main import app
from autotune.kernels.gemm.family import GEMM


def test_tune_load_and_bench(device, tuned):
    problem = ["--device", device.id, "--size", "96x64x80"]
    (result,) = cli_json("gemm", *problem, "--trials", 3)["results"]
    assert (result["trials"], result["failed_trials"]) == (3, 0)
    assert result["gain_over_default"] > 0 and 0 < result["error"] < 1e-6
    kernel = autotune.load("gemm", (96, 64, 80), device=device)
    assert (kernel.origin, kernel.config) == ("exact", result["config"])
    assert result["source"].startswith(str(tuned))

    (timed,) = cli_json("bench", "gemm", *problem)["results"]
    assert timed["origin"] == "exact" and 0 < timed["share_of_peak"] < 1
    assert timed["peers"].keys() >= {
        "naive",
        *(["cuBLAS"] if device.backend == "cuda" else []),
        *(["NumPy"] if device.kind == "cpu" else []),
    }
    assert all(peer["error"] < 1e-6 for peer in timed["peers"].values())


@pytest.mark.exhaustive
@pytest.mark.parametrize(("layout", "batch"), [("row,col", 1), ("col,row", 3)])
def test_peers_compute_the_same_product(device, layout, batch):
    from autotune.backends.discovery import open_device

    harness = GEMM.harness(open_device(device), GEMM.problem((33, 20, 47), layout=layout, batch=batch))
    errors = [harness.error(peer.launch) for peer in GEMM.libraries(harness)] or pytest.skip("no peer is installed")
    assert all(error < 1e-6 for error in errors)


def test_a_terminal_gets_a_progress_bar_and_a_table(cpu):
    ours, theirs = pty.openpty()
    command = [*CLI, "gemm", "--device", cpu.id, "--size", "64", "--trials", "2"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "140"}
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError):  # how Linux says that the other end has closed
        while more := os.read(ours, 4096):
            screen += more
    assert process.wait() == 0
    assert re.search(r"best \S+ TFLOP/s, \d+ trials, \d+ s left", screen.decode())
    assert re.search(r"over default.*error.*saved as.*64x64x64 float32.*Saved in", screen.decode(), re.DOTALL)


@pytest.mark.exhaustive
def test_the_example_runs(tuned):
    run_script(ROOT / "examples" / "multiply.py")
    assert list(tuned.glob("*/gemm/dispatch.json"))


def test_tune_works_from_a_script_without_a_guard(cpu, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); import autotune; print('start')\n"
        f"(entry,) = autotune.tune('gemm', [(64, 64, 64)], device={cpu.id!r}, budget=1); print(entry.problem)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("start\n64x64x64 float32\n", "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("gemm --size 12x", "malformed size '12x'"),
        ("gemm --size 0", "malformed size"),
        ("gemm --size 8x8", "a GEMM size is"),
        ("gemm --size 1:200000", "200,000 sizes"),
        ("gemm --size 2000000", "48,000,000,000,000 bytes"),
        ("gemm --dtype int16", "unknown dtype 'int16'"),
        ("gemm --dtype float64 --precision tf32", "is for float32"),
        ("gemm --layout diagonal", "unknown layout"),
        ("gemm --batch 0", "from 1"),
        ("gemm --device abacus", "Devices here: "),
        ("gemm --budget 0", "above zero"),
        ("gemm --budget nan", "above zero"),
        ("gemm --sampler luck", "unknown sampler"),
        ("gemm --set tile_m", "malformed setting"),
        ("gemm --set colour=red", "no parameter 'colour'"),
        ("gemm --set tile_m=7", "tile_m cannot be 7"),
        ("gemm --set variant=tiled --set tile_m=8 --set thread_m=16", "multiple of thread_m"),
        ("gemm --shapes absent.csv", "cannot read absent.csv"),
        ("fft --dtype float16", "unknown dtype 'float16' for an FFT"),
        ("fft --size 2000000000", "from 1 to 2^30"),
        ("fft --size 1024 --batch 10000000000", "163,840,000,000,000 bytes"),
        ("fft --size 64 --batch 2 --points 64", "the place of --batch"),
        ("fft --size 64 --set schedule=8x9", "needs a schedule for 64 points"),
        ("fft --size 64 --set schedule=*/", "needs a schedule for 64 points"),
        ("bench fft --layout row,col", "fft has no option 'layout'"),
        ("bench gemm --inner 2", "gemm has no option 'inner'"),
        ("emit fft --target arc-a750 --dtype complex128", "has no float64"),
        ("similarity table.tsv", "a TABLE and its --tree"),
        ("show similarity --dtype float32", "no option 'dtype'"),
        ("emit gemm --tree tree.nwk", "gemm has no option 'tree'"),
        ("distances table.tsv -o out.tsv", "need a --tree"),
        ("distances table.tsv --tree absent.nwk -o out.tsv", "absent.nwk"),
        ("distances table.tsv --tree tree.nwk --normalize some -o out.tsv", "'mapped' or 'all'"),
        ("bench fourier", "unknown family"),
        ("emit gemm --target abacus", "unknown target"),
        ("emit gemm --target arc-a750 --dtype float64", "has no float64"),
        ("emit gemm --target v100 --precision split", "needs the tensor cores"),
    ],
)
def test_bad_input_is_named(arguments, words):
    error = CliRunner().invoke(app, arguments.split()).exception
    assert isinstance(error, autotune.Error) and error.status == 2
    assert words in str(error)


def test_bad_input_gets_one_line_and_status_2(cpu, tuned):
    assert len(cli("gemm", "--size", "big", status=2).stderr.splitlines()) == 1
    table, _ = store(tuned, cpu, GEMM.problem(8), {"variant": "naive"})
    table.path.write_text("{")
    assert str(table.path) in cli("show", status=2).stderr


def test_emit_writes_only_each_targets_dialect(tmp_path):
    invoke("emit", "gemm", "--target", "arc-a750", "--target", "V100", "--set", "tile_m=64", "-o", tmp_path / "out")
    arc, v100 = (path.read_text() for path in sorted((tmp_path / "out").iterdir()))
    assert "__kernel" in arc and "__global__" not in arc and "double" not in arc
    assert "__global__" in v100 and "__kernel" not in v100
    assert "tile_m=64" in arc and "TILE_M = 64" in v100


def test_devices_and_show(cpu, tuned):
    assert all(device.id in invoke("devices") for device in autotune.devices())
    assert "rows of C in a block" in invoke("show", "gemm", "--space", "--device", cpu.id)
    assert "Nothing is tuned" in invoke("show", "--device", cpu.id)
    store(tuned, cpu, GEMM.problem(8), {"variant": "naive"})
    assert re.search("8x8x8 float32 .* current +variant=naive", invoke("show"))
    assert re.search("9x9x9 float32: nearest\nvariant=naive", invoke("show", "--size", 9, "--device", cpu.id))


@pytest.mark.parametrize("command", ["--help", "devices"])
def test_light_commands_import_no_heavy_package(command):
    done = subprocess.run([sys.executable, "-X", "importtime", CLI[1], command], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported and not imported & {"optuna", "scipy", "matplotlib"}
