"""Recording an application's problems, and tuning them."""

import csv
import os
import subprocess
import sys

import pytest
from support import ROOT, cli, cli_json, recorded_rows, run_script

from autotune.backends.targets import target
from autotune.commands.gemm import GemmCommands
from autotune.commands.options import ProblemOptions
from autotune.commands.shape_lists import listed
from autotune.errors import InputError
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.runtime import record
from autotune.search.tuner import Settings, Tuner

APPLICATION = """
import os, sys, numpy as np, autotune
x = np.ones((8, 12), np.float32)
for _ in range(21):
    autotune.gemm(x, x.T, device="cpu")
autotune.gemm(x[:, 1:], x[:, 1:].T, device="cpu")
autotune.gemm(x[:, :0], x[:0], device="cpu")
for _ in range(3):
    autotune.fft.irfft(autotune.fft.rfft(x, device="cpu"), device="cpu")
if sys.argv[1:]:
    os.kill(os.getpid(), 9)
"""
PRODUCT = GEMM.problem((8, 8, 12), layout="row,col")


def start(path, *arguments):
    environment = os.environ | {"AUTOTUNE_RECORD": str(path)}
    command = [sys.executable, "-c", APPLICATION, *arguments]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True)


@pytest.mark.exhaustive
def test_processes_record_at_once_and_the_commands_tune_it(cpu, tmp_path):
    path = tmp_path / "new folder" / "shapes.csv"
    for process in [start(path) for _ in range(3)]:
        assert "record" not in process.communicate(timeout=120)[1]
    with path.open() as file:
        rows = [(row["family"], row["k"] or row["size"], row["aligned"], row["count"]) for row in csv.DictReader(file)]
    assert rows == [("gemm", "12", "abc", "63"), ("fft", "12", "", "18"), ("gemm", "11", "c", "3")]
    assert listed("fft", path, {})[1] == {FFT.problem(12, "float32", batch=8): 18}
    for family, count in {"gemm": 2, "fft": 1}.items():
        assert len(cli_json(family, "--shapes", path, "--trials", 1, "--device", "cpu")["results"]) == count
        choices = cli_json("show", family, "--shapes", path, "--device", "cpu")["choices"]
        assert [choice["origin"] for choice in choices] == ["exact"] * count


def test_the_example_records_what_the_manual_shows(cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_script(ROOT / "examples/record.py")
    assert (tmp_path / "shapes.csv").read_text() in (ROOT / "docs/tuning.md").read_text()


def test_a_killed_process_loses_no_problem(cpu, tmp_path):
    start(path := tmp_path / "shapes.csv", "kill").communicate(timeout=120)
    problems, counts = listed("gemm", path, {})
    assert (len(problems), counts[PRODUCT]) == (2, 16)


def test_forked_workers_add_to_a_file_that_was_edited(cpu, tmp_path):
    text = "\ufefffamily,m,n,k,size,batch,inner,dtype,precision,layout,aligned,count\r\n# mine\r\ngemm,1,2,3,,,,,,,,"
    (path := tmp_path / "shapes.csv").write_bytes(text.encode())
    fork = (
        f"import multiprocessing as m; m.get_context('fork').Process(target=exec, args=({APPLICATION!r}, {{}})).start()"
    )
    subprocess.run([sys.executable, "-c", fork], cwd=ROOT, env=os.environ | {"AUTOTUNE_RECORD": str(path)}, check=True)
    counts = listed("gemm", path, {})[1]
    assert (counts[PRODUCT], counts[GEMM.problem((1, 2, 3))]) == (21, 1)
    later = "weights,activation,quantized,group,zero_point,activations,transform,hop,power,taps,mode,filters"
    assert path.read_bytes().startswith(text.replace("count", f"count,{later}").encode())


def test_another_file_is_left_alone_and_the_application_goes_on(cpu, tmp_path):
    (path := tmp_path / "notes.csv").write_text("m,n,k\n1,2,3\n")
    process = start(path)
    assert process.communicate(timeout=120)[1].count(f"cannot record to {path}") == 1
    assert (process.returncode, path.read_text()) == (0, "m,n,k\n1,2,3\n")


def test_the_budget_goes_where_the_time_does(tuned):
    rare, often, large = map(GEMM.problem, (512, 1024, 4096))
    tuner = Tuner(GEMM, target("h100"), [rare, large, often], tuned, Settings(100), {rare: 1, large: 1, often: 200})
    assert tuner.problems == [often, large, rare]
    assert tuner.seconds_for(tuner.problems, 100) == pytest.approx(77, abs=2)
    assert tuner.seconds_for(tuner.problems[1:], 23) == 21
    even = Tuner(GEMM, target("h100"), [rare, large, often], tuned, Settings(100))
    assert (even.problems, even.seconds_for(even.problems, 90)) == ([rare, large, often], 30)


@pytest.mark.exhaustive
def test_recorded_products_that_the_device_cannot_run_are_skipped(cpu, tmp_path):
    """The drop-in BLAS also records products that it tiles or forwards, and may write several rows for one."""
    rows = "m,n,k,precision,count\n9000000,9000000,8,,1\n8,8,8,split,1\n"
    (path := tmp_path / "shapes.csv").write_text(rows)
    options = "gemm", "--shapes", path, "--device", cpu.id, "--trials", 1, "--set", "variant=naive"
    assert "bytes" in cli(*options, status=2).stderr
    path.write_text(rows + "8,8,8,,1\n8,8,8,,2\n")
    assert listed("gemm", path, {})[1][GEMM.problem(8)] == 3
    done = cli(*options)
    assert "skips 2 of the 3 sizes" in done.stderr and "8x8x8 float32" in done.stdout


def test_a_list_of_lengths(tmp_path):
    (path := tmp_path / "lengths.csv").write_text("My sizes\n\nSize;Batch\n1 009;\n16X32;4\n")
    assert listed("fft", path, {"batch": 2}) == ([FFT.problem(1009, batch=2), FFT.problem((16, 32), batch=4)], {})


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("size,count\n64,many\n", "line 2: count must be a whole number"),
        ("size\n64\n#REF!\n", "line 3: size must be a whole number"),
        ("size,family\n,gemm\n", "lists no shapes for fft"),
        ("size,family\n64,ftt\n", "line 2: the family is gemm or fft"),
        ("m,n,k\n1,2,3\n", "no header with the columns size"),
    ],
)
def test_a_bad_list_of_lengths(tmp_path, text, words):
    (path := tmp_path / "lengths.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        listed("fft", path, {})
    assert words in cli("fft", "--shapes", path, status=2).stderr


def test_a_recording_of_the_first_release_gains_the_new_columns(tmp_path, monkeypatch):
    path = tmp_path / "shapes.csv"
    path.write_text(
        'family,m,n,k,size,batch,inner,dtype,precision,layout,aligned,count\ngemm,8,8,8,,1,,float32,ieee,"row,row",abc,5\n'
    )
    plain, layer = GEMM.problem(8), GEMM.problem(8, weights=True, activation="swiglu")
    assert listed("gemm", path, {})[1] == {plain: 5} and record.counter(GEMM, plain) is None
    monkeypatch.setenv("AUTOTUNE_RECORD", str(path))
    for problem in (plain, layer, layer, layer):
        record.counter(GEMM, problem)()
    assert len(recorded_rows(path)) == 2 and listed("gemm", path, {})[1] == {plain: 6, layer: 3}


def test_a_servers_recording_is_tuned_at_a_few_row_counts(tmp_path, capsys):
    def chosen(rows, **options):
        (path := tmp_path / "shapes.csv").write_text("\n".join(["m,n,k,weights,count", *rows]))
        return GemmCommands(GEMM).thinned_workload(ProblemOptions(shapes=path, **options), target("h100"))[1:]

    assert len(chosen([f"{2**i},4096,4096,yes,1" for i in range(8)])[0]) == 8 and not capsys.readouterr().err
    served = [f"{m},{n},4096,yes,{10**6 if m == 37 else 1}" for n in (1024, 4096) for m in range(1, 2001)]
    problems, counts = chosen([*served, *(f"64,64,{k},,1" for k in range(8, 800, 8))])
    assert f"{len(problems)} of the 4,099 sizes" in capsys.readouterr().err and len(problems) <= 18
    for n in (1024, 4096):
        rows = [problem.m for problem in problems if problem.n == n]
        assert 37 in rows and min(rows) < 8 and max(rows) > 500
    assert max(counts, key=counts.get).m == 37
    assert len(chosen(served, size=["1999x1024x4096"], weights=True)[0]) == len(chosen(served)[0]) + 1


def test_a_bad_cell_for_weights(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m,n,k,weights\n1,2,3,maybe\n")
    with pytest.raises(InputError, match="line 2: weights must be yes or no"):
        listed("gemm", path, {})
