"""Summaries, charts, pages and comparisons."""

import dataclasses
import io
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
from PIL import Image
from support import DEVICES, invoke

from autotune.commands import output
from autotune.commands.gemm import GemmCommands
from autotune.commands.reporting import check_outputs, present
from autotune.errors import InputError
from autotune.kernels.families import FAMILIES
from autotune.kernels.gemm.family import GEMM
from autotune.search import timing
from autotune.search.timing import Timing
from autotune.study import bench, similarity_bench
from autotune.study.bench_compare import Pair, Time
from autotune.study.bench_report import rates_chart
from autotune.study.charts import draw, lay_out
from autotune.study.findings import Bars, Chart, Findings, Mark, Section, Series, Table

ODD = "<script>'\"../$x^$ & </title>"
DEVICE = dataclasses.replace(DEVICES[0], name=ODD, driver="driver 1.2", compiler="compiler 3.4", clock_mhz=1234)
M = np.arange(992, 1089)
RATES = 40 * M / (128 * np.ceil(M / 128))
SWEEP = Chart(
    ODD,
    "M",
    "TFLOP/s",
    [Series("_first", M, RATES), Series(ODD, M, RATES, "predicted")],
    [Mark(m, RATES[m - 992], f"the cause of the drop at {m}") for m in (992, 1025, 1026, 1027, 1028, 1088)],
)
BARS = Bars("parts", "us", ["a", ODD], {"measured": [-1, math.nan], "predicted": [2, 3]})
FINDINGS = Findings(ODD, [Section(ODD, [ODD, Table([ODD, "n"], [[ODD, "1"]], ["n"]), SWEEP, BARS])], {"answer": 42})


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_the_summary_has_all_but_the_charts_and_json_has_the_data(capsys):
    present(FINDINGS, DEVICE, as_json=False, plot=None, report=None)
    summary = capsys.readouterr().out
    assert summary.count(ODD) == 5 and "TFLOP/s" not in summary
    present(FINDINGS, DEVICE, as_json=True, plot=None, report=None)
    document = json.loads(capsys.readouterr().out)
    assert list(document) == ["device", "command", "answer"] and document["device"]["name"] == ODD


def test_plot_is_the_first_chart_or_a_note(tmp_path, capsys):
    present(FINDINGS, DEVICE, as_json=True, plot=tmp_path / "new" / "a.SVG", report=None)
    assert (tmp_path / "new" / "a.SVG").read_bytes() == draw(SWEEP, "svg")
    present(Findings("none", []), DEVICE, as_json=True, plot=tmp_path / "b.png", report=None)
    assert "no chart" in capsys.readouterr().err and not (tmp_path / "b.png").exists()


@pytest.mark.parametrize(
    ("plot", "report", "words"),
    [
        ("a.jpg", None, ".png or .svg"),
        (None, "a.pdf", ".html"),
        ("file/below/a.png", None, "not a folder"),
        (None, "folder.html", "is a folder"),
    ],
)
def test_outputs_are_checked(tmp_path, plot, report, words):
    (tmp_path / "file").touch()
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(InputError, match=words):
        check_outputs(plot and tmp_path / plot, report and tmp_path / report)


def test_text_in_a_chart_stays_text():
    found = texts(draw(SWEEP, "svg"))
    assert found.count(ODD) == 2 and {"_first", "0", "1024"} <= set(found)


def test_labels_keep_apart_and_inside_the_axes():
    (axes,) = lay_out(SWEEP).axes
    boxes = [label.get_window_extent() for label in axes.texts if label.get_text()]
    assert len(boxes) == len(SWEEP.marks) and axes.get_ylim()[0] == 0
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.get_points())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "chart",
    [
        Chart("empty", "x", "y", []),
        Chart("no values", "x", "y", [Series("a", [1, 2], [math.nan] * 2)], [Mark(1, math.nan, "lost")]),
        Chart("one point", "x", "y", [Series("a", [3], [5], "points")], [Mark(3, 5, "here")], log_x=True, log_y=True),
        Bars("empty", "x", [], {}),
        Bars("a gap", "x", ["a", "b"], {"s": [math.nan, 1e6]}, log_x=True),
    ],
    ids=lambda chart: chart.title,
)
def test_a_chart_of_next_to_nothing_is_drawn(chart):
    assert Image.open(io.BytesIO(draw(chart, "png"))).width == 1280


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["cli.py", "bench", "--report", "<b>\udcff.html"])
    present(FINDINGS, DEVICE, as_json=True, plot=None, report=tmp_path / "page.html")
    return tmp_path / "page.html"


def test_the_page_stands_alone_and_names_stay_text(page):
    html = page.read_text()
    assert "<script" not in html and "<b>" not in html and "://" not in html
    assert html.count('src="data:image/svg+xml') == 2
    assert all(fact in html for fact in ("driver 1.2", "compiler 3.4", "1234 MHz", "autotune bench --report"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_chromium_shows_the_charts(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --window-size=900,1400" + " --no-sandbox" * (os.geteuid() == 0)
    places = f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}"
    subprocess.run(["chromium", *flags.split(), *places, page.as_uri()], check=True, capture_output=True, timeout=120)
    pixels = np.array(Image.open(tmp_path / "page.png").convert("RGB"))
    assert (pixels == (0xD5, 0x5E, 0x00)).all(axis=2).sum() > 1000  # the colour of the second series of bars


@pytest.mark.parametrize(
    ("sizes", "x_label"),
    [
        ([64, 32, 128, 256], "M = N = K"),
        ([(m, 8, 8) for m in range(1, 5)], "M"),
        ([(m, 9 - m, 8) for m in range(1, 5)], "TFLOP/s"),
        ([64, 128], "TFLOP/s"),
    ],
)
def test_a_sweep_gets_curves_and_other_problems_get_bars(sizes, x_label):
    problems = [FAMILIES["gemm"].problem(size) for size in sizes]
    chart = rates_chart("", GemmCommands.chart_axes, problems, {"ours": dict.fromkeys(problems[1:], 1.0)})
    assert chart.x_label == x_label


def test_a_difference_within_the_spreads_is_noise():
    assert Pair.of(None, Time(1.0, 0.02, ""), Time(1.03, 0.02, "")).within_noise
    assert not Pair.of(None, Time(1.05, 0.02, ""), Time(1.0, 0.02, "")).within_noise


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", FAMILIES)
def test_bench_compares_with_its_own_json(family, tmp_path, monkeypatch):
    def takes(seconds):
        for module in (bench, similarity_bench):
            monkeypatch.setattr(module, "interleave", lambda watches, *_: [Timing([seconds] * 3) for _ in watches])

    monkeypatch.setattr(timing, "COOLDOWN_SECONDS", 0)
    monkeypatch.setattr(type(GEMM), "libraries", lambda family, harness: [])  # CLBlast takes seconds to build
    takes(2e-3)
    earlier = tmp_path / "a <b>.json"
    earlier.write_text(invoke("bench", family, "--size", 16, "--no-naive", "--json"), encoding="utf-8-sig")
    takes(1e-3)
    document = json.loads(
        invoke("bench", family, "--compare", earlier, "--no-naive", "--json", "--plot", tmp_path / "a.svg")
    )
    (pair,) = document["comparison"]["results"]
    assert pair["speedup"] == 2 and pair["problem"] == document["results"][0]["problem"]
    assert any(text.startswith("a <b>.json: ") for text in texts((tmp_path / "a.svg").read_bytes()))


def recorded(problem, seconds=1e-3):
    result = {"problem": problem, "seconds": seconds, "spread": 0, "origin": "exact"}
    return msgspec.json.encode({"device": output.identity(DEVICE), "results": [result]})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read"),
        (b"problem,time", "is not what `autotune bench gemm --json` writes"),
        (b"[]", "Expected `object`"),
        (b"[" * 10**5, "is not what"),
        ("{}".encode("utf-16"), "UTF-8"),
        (recorded(FAMILIES["fft"].problem(8)), "times of fft"),
        (recorded({"m": 0, "n": 8, "k": 8}), "sizes and the batch"),
        (recorded(FAMILIES["gemm"].problem(8), seconds=0), "seconds"),
        (recorded(FAMILIES["gemm"].problem(9)), "no problem in common"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_compared_is_refused_before_timing(content, words, tmp_path, monkeypatch):
    monkeypatch.delattr(bench, "compile_plans")
    if content:
        (tmp_path / "other.json").write_bytes(content)
    with pytest.raises(InputError, match=words) as caught:
        invoke("bench", "gemm", "--size", 8, "--compare", tmp_path / "other.json")
    assert "other.json" in str(caught.value) and "\n" not in str(caught.value)
