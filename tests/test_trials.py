"""`autotune trials` and `autotune.trials`."""

import csv
import importlib.metadata
import json

import pytest
from support import cli, cli_json

import autotune
from autotune.errors import CompileError, HangError, WrongResultError
from autotune.kernels.gemm.family import GEMM
from autotune.search.log import Record, TrialLog

NAIVE, TILED = {"variant": "naive"}, {"variant": "tiled", "tile_m": 16}
SIZE = "--size", 8, "--device", "cpu"


@pytest.fixture
def logged(cpu):
    log = TrialLog(GEMM, cpu, GEMM.problem(8))
    log.append(Record(NAIVE, 0.002))
    log.append(Record(TILED, 0.001))
    log.append(Record.failed(TILED, WrongResultError("in the final")))
    log.append(Record.failed(TILED | {"tile_m": 32}, CompileError("=1+1\nk.cl:3: error: no\x1b[2J")))
    log.append(Record.failed(TILED | {"tile_m": 64}, HangError("it took more than 8 s")))


def test_a_searchs_trials_are_listed(cpu):
    (entry,) = autotune.tune("fft", [16], device=cpu, trials=2)
    found = autotune.trials("fft", device=cpu)
    assert found == autotune.trials("fft", [16], device=cpu) and not autotune.trials("fft", [32], device=cpu)
    assert [(trial.problem, trial.status, trial.seconds > 0) for trial in found] == [
        (entry.problem, "correct", True)
    ] * 2
    assert [trial["config"] for trial in cli_json("trials", "fft", "--device", "cpu")["trials"]] == [
        t.config for t in found
    ]


def test_the_table_has_each_configs_last_outcome(logged):
    lines = cli("trials", "gemm", *SIZE).stdout.splitlines()
    assert len(lines) == 7 and "2 ms" in lines[3] and "correctness: in the final" in lines[4]
    assert r"compile: k.cl:3: error: no\u001b[2J" in lines[5]


def test_csv_has_a_column_for_each_parameter_and_no_formula(logged, tmp_path):
    cli("trials", "gemm", *SIZE, "-o", tmp_path / "trials.CSV")
    with (tmp_path / "trials.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["tile_m"], row["seconds"], row["status"]) for row in rows] == [
        ("", "0.002", "correct"),
        ("16", "", "correctness"),
        ("32", "", "compile"),
        ("64", "", "timeout"),
    ]
    assert rows[2]["failure"].startswith("'=1+1\n")


def test_t4_follows_its_schema(logged):
    document = json.loads(cli("trials", "gemm", *SIZE, "--format", "T4").stdout)
    first, *failed = document["results"]
    assert (first["configuration"], first["measurements"]) == (NAIVE, [{"name": "time", "value": 2, "unit": "ms"}])
    assert [(result["invalidity"], result["correctness"]) for result in failed] == [
        ("correctness", 0),
        ("compile", 0),
        ("timeout", 0),
    ]
    jsonschema = pytest.importorskip("jsonschema")
    try:
        schema = importlib.metadata.distribution("kernel-tuner").locate_file("kernel_tuner/schema/T4/1.0.0")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("Kernel Tuner, whose package has the schema, is not installed")
    jsonschema.validate(document, json.loads((schema / "results-schema.json").read_text()))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--format", "xml"), "choose from table, csv, t4"),
        (("-o", "trials.txt"), "-o takes FILE.csv"),
        (("--size", 9, "--format", "t4"), "T4 holds one problem"),
    ],
)
def test_bad_options(logged, cpu, options, words):
    TrialLog(GEMM, cpu, GEMM.problem(9)).append(Record(NAIVE, 0.002))
    assert words in cli("trials", "gemm", *SIZE, *options, status=2).stderr
