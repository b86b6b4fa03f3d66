"""The explanations of FFTs, similarity and searches. Their reasoning is tested on written-out timings."""

import itertools
import time

import msgspec
import pytest
from support import store

from autotune.backends.offline import Usage, read_ptxas
from autotune.backends.targets import target
from autotune.errors import WrongResultError
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.similarity.family import SIMILARITY, Similarity
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.search.log import Record, TrialLog
from autotune.search.timing import Timing
from autotune.study.explain import fft, roofline, similarity, tuning
from autotune.study.explain.comparison import NO_TIME, Candidate, compared, time_candidates
from autotune.study.explain.resources import Resources, idle_lanes, occupancy, resources
from autotune.study.findings import Chart, Findings
from autotune.study.measure import Setup
from autotune.study.outcomes import FIRST_ROUNDS, sample

H100, ARC = target("h100"), target("arc-a750")
PTXAS = """ptxas info    : Compiling entry function 'pass1' for 'sm_90a'
    24 bytes stack frame, 20 bytes spill stores, 28 bytes spill loads
ptxas info    : Used 64 registers, used 1 barriers, 4096 bytes smem
ptxas info    : Compiling entry function 'pass10' for 'sm_90a'
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 32 registers, used 0 barriers"""


def steady(seconds):
    return Timing([seconds] * 5)


def text(*sections):
    return " ".join(part for section in sections for part in section.parts if isinstance(part, str))


def test_a_comparison_has_three_outcomes(cpu):
    assert compared(H100, steady(1.01), steady(1)) == "no difference to within 5%"
    assert compared(H100, steady(1.04), steady(1)) == "1.04 times as slow"
    assert compared(cpu, steady(1.04), steady(1)) == "no difference to within 11%"
    assert compared(H100, Timing([0.7, 0.8, 0.9, 1.0, 1.1]), steady(1)) == "too noisy to tell (0.85x to 1.45x)"


def test_noisy_times_are_sampled_until_the_deadline():
    def counts(timers, seconds):
        return [len(timing.samples) for timing in sample(H100, timers, time.monotonic() + seconds)]

    settling = itertools.chain([1.0, 2.0] * 4, itertools.repeat(1.0))
    assert counts([lambda: 1.0], 600) == counts([itertools.cycle([1.0, 2.0]).__next__], 0) == [FIRST_ROUNDS]
    assert FIRST_ROUNDS < counts([settling.__next__], 600)[0] < 40


def test_only_optional_candidates_are_dropped(device):
    plan = GEMM.default(device, GEMM.problem(8))[1]

    def wrong():
        raise WrongResultError("it wrote nothing")

    good, bad = Candidate("good", plan, lambda: lambda: 1.0), Candidate("bad", plan, wrong)
    timings, left_out = time_candidates(device, [good], [bad], deadline=0)
    assert (timings["good"].seconds, left_out) == (1.0, {"bad": NO_TIME})
    with pytest.raises(WrongResultError):
        time_candidates(device, [bad], [good], deadline=0)


@pytest.mark.parametrize(
    ("name", "threads", "shared", "usage", "expected"),
    [
        ("h100", 256, 0, Usage(32), (8, 1.0, "threads")),
        ("h100", 256, 0, Usage(33), (6, 0.75, "registers")),
        ("h100", 32, 0, Usage(32), (32, 0.5, "blocks")),
        ("h100", 16, 32768, Usage(40), (6, 6 / 64, "shared memory")),
        ("h100", 384, 200 * 1024, Usage(168), (1, 12 / 64, "registers")),
        ("dcu", 256, 0, Usage(24), (10, 1.0, "threads")),
        ("dcu", 256, 0, Usage(85), (2, 0.2, "registers")),
        ("dcu", 128, 0, Usage(24), (16, 0.8, "blocks")),
        ("dcu", 16, 32768, Usage(40), (2, 0.05, "shared memory")),
        ("arc-a750", 256, 0, Usage(256, lanes=8), (2, 0.5, "registers")),
        ("arc-a750", 256, 33000, Usage(128, lanes=16), (2, 0.25, "shared memory")),
    ],
)
def test_occupancy(name, threads, shared, usage, expected):
    assert occupancy(target(name), threads, shared, usage) == expected


def test_resources_that_no_compiler_reports_are_shown_as_unknown():
    assert read_ptxas(PTXAS) == {"pass1": Usage(64, 20, 4096, 24), "pass10": Usage(32, 0, None, 0)}
    assert "at most" in Resources("k", 1, 64, None, None, None, 0, occupancy(H100, 64, 0, Usage())).occupancy_text
    device, problem = target("iluvatar-mr100"), GEMM.problem(512)
    (kernel, *_) = resources(device, [GEMM.default(device, problem)[1]], problem.sizes)
    assert (kernel.registers, kernel.spill_bytes, kernel.occupancy_text) == (None, None, "unknown")


def test_resources_of_a_card_that_is_not_here():
    pytest.importorskip("cuda.bindings")
    problem = SIMILARITY.problem(256)
    plan = SIMILARITY.variant(H100, problem, {"variant": "walk", **similarity.COMMON_SETTING}).plan()
    kernels = {kernel.name: kernel for kernel in resources(H100, [plan], problem.sizes)}
    assert list(kernels) == ["clear_columns", "pack_columns", "walk", "mirror"]
    assert all(kernel.registers and kernel.spill_bytes == 0 for kernel in kernels.values())
    assert (kernels["walk"].shared_bytes, kernels["walk"].occupancy.limit) == (32768, "shared memory")
    assert idle_lanes(H100, kernels["walk"].threads) == 0.5


@pytest.mark.parametrize(
    ("size", "dtype", "expected"),
    [
        (1025, "complex64", ["1029", "1080", "1152"]),
        (1025, "float32", ["1050", "1080", "1152"]),
        (1000, "complex64", ["1008", "1024"]),
        ((97, 64), "complex64", ["98x64", "100x64", "108x64", "128x64"]),
        (1, "complex64", []),
        (2**30, "complex64", []),
    ],
)
def test_longer_lengths(size, dtype, expected):
    assert [problem.size for problem in fft.longer_problems(FFT.problem(size, dtype))] == expected


@pytest.mark.parametrize(
    ("size", "dtype", "schedule", "expected"),
    [
        (194, "complex64", "rader194:16x6", {"2": "butterflies of radix 2", "97": "Rader's: a cyclic convolution"}),
        (83, "complex64", "bluestein83:16x12", {"83": "Bluestein's: 83 points as a convolution of 192"}),
        (65521, "complex64", "padded:32x8+32x16", {"65521": "Bluestein's: the whole axis"}),
        (90, "float32", "9x5", {"2": "pairs of reals", "3^2": "butterflies of radix 9", "5": "butterflies"}),
    ],
)
def test_each_factor_has_its_algorithm(size, dtype, schedule, expected):
    rows = {factor: how for _, factor, how in fft.factor_rows(FFT.problem(size, dtype), schedule)}
    assert rows.keys() == expected.keys()
    assert all(rows[factor].startswith(start) for factor, start in expected.items())


def timed(size, schedule, seconds):
    return fft.Timed(FFT.problem(size, batch=10), {"schedule": schedule}, "exact", steady(seconds))


def test_the_nearest_faster_length_is_faster_beyond_the_noise():
    own = timed(97, "rader97:16x6", 100e-6)
    longer = [timed(98, "14x7", 99e-6), timed(100, "10x10", 80e-6), timed(128, "16x8", 50e-6)]
    said = text(fft.lengths_section(H100, own, longer, {}))
    assert "is 100: 8 us a transform against 10 us, 1.25 times as fast" in said and "The fastest is 128" in said
    said = text(fft.lengths_section(H100, own, longer[:1], {"100": NO_TIME}))
    assert "No longer length" in said and "Left out for lack of time" in said


def test_two_passes_at_a_copys_rate_have_half_the_bandwidth():
    said = text(fft.memory_section(H100, timed(65536, "32x8+16x16", 2e-3), steady(1e-3)))
    assert "2 passes" in said and "50% of the measured bandwidth" in said and "100% of the copy's" in said
    assert "no difference to within" in text(fft.memory_section(H100, timed(256, "16x16", 1.01e-3), steady(1e-3)))


def walks(times):
    def point(block, rows, seconds):
        kernel = Resources("walk", 1000, block, 40, 0, 0, 8 * rows, occupancy(H100, block, 8 * rows, Usage(40)))
        return similarity.Point({"variant": "walk", "block": block, "shared_rows": rows}, steady(seconds), kernel)

    return similarity.Sweep([point(*place, seconds) for place, seconds in times.items()], {})


def test_the_common_setting_is_tested_one_parameter_at_a_time():
    sweep = walks({(128, 512): 1.0, (16, 4096): 10.0, (16, 512): 2.0, (128, 4096): 1.01, (256, 512): 0.99})
    said = similarity.about_common_setting(H100, sweep)
    assert "50% of its warp's 32 lanes idle" in said and "holds 6 of them, limited by shared memory: 9%" in said
    assert "Use block=128 shared_rows=512 instead: it is 10.00 times as fast" in said
    assert "only block=16, against dispatch's choice: 2.00 times as slow" in said
    assert "only shared_rows=4096, against dispatch's choice: no difference to within 5%" in said
    assert "No other setting" in similarity.advice(H100, sweep)
    by_threads, by_shared = similarity.charts(H100, sweep)
    assert [curve.x for curve in by_threads.series] == [[16, 128, 256], [16, 128]]
    assert [curve.x for curve in by_shared.series] == [[4, 32], [4, 32]]


def test_the_common_setting_is_recommended_where_it_is_fastest(cpu):
    sweep = walks({(128, 512): 2.0, (16, 4096): 1.0})
    assert "No other setting that was timed is faster" in similarity.about_common_setting(cpu, sweep)
    said = text(similarity.sweep_section(cpu, "The walk", [], sweep))
    assert "block=16 shared_rows=4096 it is 2.00 times as fast" in said and "do not apply as on a GPU" in said


def test_parameters_are_ranked_by_the_best_time_at_each_value():
    def record(tile, depth, seconds, variant="a"):
        return Record({"variant": variant, "tile": tile, "depth": depth}, seconds)

    records = [record(1, 1, 9.0), record(1, 2, 3.0), record(2, 1, 1.01), record(2, 2, 1.0), record(4, 4, 2.0, "b")]
    records += [record(8, 1, 0.1), record(8, 1, None)]
    found = tuning.importances(tuning.valid_trials(records))
    assert [(effect.parameter, effect.ratio) for effect in found] == [("tile", 3), ("variant", 2), ("depth", 1.01)]
    section = tuning.importance_section(H100, records, "")
    assert "`tile` mattered most" in text(section) and "trial 3 was the first" in text(section)
    assert section.parts[1].rows[-1][:2] == ("depth", "under 1.03")
    assert section.parts[-1].series[1].y == [9000, 3000, 1010, 1000, 1000]
    assert text(tuning.importance_section(H100, records[-2:], "autotune gemm")).endswith(": autotune gemm")


def test_the_lower_roof_is_named():
    roof = roofline.Roofline(1e12, 10**9, 0.04, 50e12, False, 1e-3, None, 0.015)
    assert "is arithmetic. The kernel reaches 50%" in text(roofline.roofline_section(roof, {}))
    at_roof = roof._replace(copy_seconds=0.04)
    assert "no difference to within" in (said := text(roofline.roofline_section(at_roof, {}))) and "the copy." in said
    said = text(roofline.roofline_section(at_roof._replace(seconds=0.3, noise=9), {}))
    assert "too noisy to tell" in said and "no difference" not in said
    assert "nominal, not measured" in text(roofline.roofline_section(roof._replace(nominal=True), {}))


def charts_of(findings):
    msgspec.json.encode(findings.data)
    return [part for section in findings.sections for part in section.parts if isinstance(part, Chart)]


def test_explain_fft(device, tuned):
    findings = fft.explain_fft(Setup(FFT, device, tuned), FFT.problem(31, batch=8), budget=60)
    assert charts_of(findings) and [other["shape"] for other in findings.data["longer"]] == [(32,)]
    assert not tuned.exists()


@pytest.mark.exhaustive
def test_explain_similarity(device, tuned, monkeypatch):
    problem, few = SimilarityProblem(40, 90, 178, 40), similarity.experiments
    monkeypatch.setattr(similarity, "experiments", lambda *arguments: few(*arguments)[:3])
    store(tuned, device, problem, {"variant": "sparse"}, family=SIMILARITY)
    findings = similarity.explain_similarity(Setup(SIMILARITY, device, tuned), problem, budget=60)
    assert charts_of(findings) and findings.data["winner"]["points"][0]["config"]["variant"] == "sparse"
    assert similarity.COMMON_SETTING.items() <= findings.data["walk"]["points"][1]["config"].items()


def test_a_tree_too_deep_for_the_walk(cpu, tuned, monkeypatch):
    monkeypatch.setattr(Similarity, "with_walks", lambda family, device, problems: (family, []))
    findings = similarity.explain_similarity(
        Setup(SIMILARITY, cpu, tuned), SimilarityProblem(40, 90, 178, 40), budget=0
    )
    assert "too deep" in text(*findings.sections) and findings.data["walk"] is None


def test_the_tuning_report(device, tuned):
    problem = GEMM.problem(64)
    TrialLog(GEMM, device, problem).append(Record(GEMM.default(device, problem)[0], 1e-3))
    findings = Findings("", *tuning.tuning_report(Setup(GEMM, device, tuned), problem, budget=0))
    assert [chart.title for chart in charts_of(findings)] == ["The search's progress", "Roofline"]
    assert "Left out for lack of time" in text(*findings.sections) and not tuned.exists()
    assert device.backend != "cuda" or all(launch["registers"] for launch in findings.data["launches"])
