"""Explaining GEMM. The reasoning is tested on `config` and `readings` from `explain --json` on an H100."""

import json
import math
import random
import statistics
from pathlib import Path

import pytest
from support import cli, cli_json

from autotune.backends.targets import TARGETS, target
from autotune.kernels.gemm.family import GEMM
from autotune.search.timing import Timing
from autotune.study.explain import alignment, breakdown, sweep
from autotune.study.explain.breakdown import Chain
from autotune.study.explain.cases import Case, Tiling, nearest_fast
from autotune.study.explain.experiments import Run
from autotune.study.explain.gemm import answer_section, loss_section, predict_gemm
from autotune.study.explain.prediction import calibration_sizes, predict
from autotune.study.findings import Chart
from autotune.study.measure import Setup
from autotune.study.outcomes import Measurement

H100 = target("h100")
RECORDED = json.loads((Path(__file__).parent / "recorded/h100.json").read_text())
CUBE = GEMM.problem(1024)


class Recording:
    def __init__(self, name, problem=CUBE):
        self.problem, self.config, self.measurements = problem, RECORDED[name]["config"], RECORDED[name]["readings"]
        self.tiling = Tiling.of(GEMM.variant(H100, problem, self.config))

    def __call__(self, runs):
        return [Measurement(*self.measurements[str(run)]) for run in runs]

    def breakdowns(self):
        both = self.problem, nearest_fast(self.problem)
        slow, fast = (breakdown.break_down(self, Chain.of("fixed", problem, self.tiling)) for problem in both)
        return slow, fast if fast.problem != slow.problem else None

    def loss(self):
        return loss_section(*self.breakdowns(), self.tiling, "measured")

    def with_noise(self, spread, seed):
        """Draws 15 samples about each time, as on a busy machine: a fifth are slowed by five times the spread."""
        rng = random.Random(seed)

        def sample(seconds):
            return seconds * rng.lognormvariate(0, spread) * (1 + 5 * spread * (rng.random() < 0.2))

        self.measurements = {
            name: Measurement.of(H100, Timing([sample(found[0]) for _ in range(15)]))
            for name, found in self.measurements.items()
            if found
        }
        return self

    def along(self, moving, sides):
        return [Case.of(self.problem, **{moving: side}).problem for side in sides]

    def drops(self, runner, moving, sides, **options):
        problems, tiling = self.along(moving, sides), self.tiling if runner == "fixed" else None
        curve = self(Run(runner, Case.of(problem)) for problem in problems)
        found = sweep.explain_drops(self, lambda problem: Chain.of(runner, problem, tiling), problems, curve, **options)
        return {sides[drop.after]: drop for drop in found}


PLANTED = pytest.mark.parametrize(
    ("name", "problem", "cause", "words"),
    [
        ("slow fallback", GEMM.problem((1023, 1023, 1024), layout="col,row"), "misaligned rows", "are 4,092 bytes"),
        ("half a tile", GEMM.problem((64, 16896, 1024)), "edge tiles", "the last is 64/128 full"),
        ("one over a wave", GEMM.problem((896, 2432, 1024)), "unfilled last wave", "133 are 1 full wave and one wave"),
    ],
)
SPREADS = pytest.mark.parametrize("spread", [0.003, 0.03, 0.1, 0.4])


@PLANTED
def test_a_planted_cause_is_named(name, problem, cause, words):
    section, data = Recording(name, problem).loss()
    assert data["cause"] == cause
    assert words in section.parts[0]


@PLANTED
@SPREADS
def test_noise_neither_denies_a_planted_cause_nor_invents_another(name, problem, cause, words, spread):
    truth = {part["cause"]: part for part in Recording(name, problem).loss()[1]["parts"]}
    for seed in range(50):
        recording = Recording(name, problem).with_noise(spread, seed)
        answer, _ = answer_section(*recording.breakdowns(), recording.tiling, "measured").parts
        parts = {part["cause"]: part for part in recording.loss()[1]["parts"]}
        assert parts[cause]["outcome"] != "no difference"
        assert f"{cause}, with" in answer or (spread >= 0.03 and "too noisy" in answer)
        for other, part in parts.items():
            assert abs(part["loss"] - truth[other]["loss"]) <= part["noise"] + truth[other]["noise"]


@SPREADS
def test_noise_neither_hides_a_drop_nor_makes_one(spread):
    for seed in range(10):
        recording, sides = Recording("m sweep").with_noise(spread, seed), range(992, 1089)
        problems = recording.along("m", sides)
        steps = breakdown.steps(problems, recording(Run("fixed", Case.of(problem)) for problem in problems))
        assert {sides[step.after] for step in steps if step.is_drop} <= {1025}
        assert steps[1024 - 992].is_drop or (spread > 0.1 and steps[1024 - 992].kept.outcome == "too noisy")
        said = sweep.describe_curve("the kernel", [1.0], steps[:30], "measured")
        assert ("No step falls" in said) != ("too noisy" in said)
        assert spread == 0.03 or ("too noisy" in said) == (spread > 0.03)


class CostModel:
    """Times a kernel with 128x128x32 tiles and waves of 132, whose every cost is known."""

    tiling = Tiling(128, 128, 32, 132)
    SECONDS_PER_FLOP = 2e-14

    def __init__(self, misaligned=0.0, conflicts=0.0, launch=0.0, unexplained=0.0):
        """The launch overhead is in seconds. The other costs are fractions of the time that the waves take."""
        self.misaligned, self.conflicts, self.launch, self.unexplained = misaligned, conflicts, launch, unexplained

    def __call__(self, runs):
        return [Measurement(self.seconds(run.case), 0.001) for run in runs]

    def seconds(self, case):
        m, n, k, _ = case.problem.shape
        if m <= 8:
            return self.launch
        waves = math.ceil(math.ceil(m / 128) * math.ceil(n / 128) / 132)
        slowdown = 1 + self.misaligned * any(ld % 4 for ld in case.lds)
        slowdown += self.conflicts * any(ld % 64 != 32 for ld in case.lds) + self.unexplained * (k > 1024)
        return self.launch + slowdown * waves * 132 * 2 * 128 * 128 * 32 * math.ceil(k / 32) * self.SECONDS_PER_FLOP


@pytest.mark.parametrize("launch", [0, 4e-6])
def test_the_breakdown_recovers_planted_costs(launch):
    """1025³ is 81 tiles and 1024³ is 64, so each takes one wave. They have 33 and 32 K iterations."""
    model = CostModel(misaligned=0.3, conflicts=0.1, launch=launch, unexplained=0.05)
    slow, fast = (breakdown.break_down(model, Chain.of("fixed", GEMM.problem(n), model.tiling)) for n in (1025, 1024))
    _, data = loss_section(slow, fast, model.tiling, "measured")
    parts = {part["cause"]: part for part in data["parts"]}

    useful = 2 * 1025**3 * model.SECONDS_PER_FLOP
    wave = 132 * 2 * 128 * 128 * 1056 * model.SECONDS_PER_FLOP
    in_tiles, in_wave = 1025**3 / (1152 * 1152 * 1056), 1025**3 / (132 * 128 * 128 * 1056)  # the useful fractions
    after_strides = 1.05 * wave
    expected = {
        "misaligned rows": 0.3 * wave,
        "stride conflicts": 0.1 * wave,
        "edge tiles": after_strides * (1 - in_tiles),
        "unfilled last wave": after_strides * (in_tiles - in_wave),
        "launch overhead": launch,
        "remainder": 1.05 * useful,
    }
    assert {cause: part["here"] for cause, part in parts.items()} == pytest.approx(expected, rel=1e-6)
    assert parts["misaligned rows"]["there"] == parts["edge tiles"]["there"] == 0
    assert parts["stride conflicts"]["there"] == pytest.approx(0.1 * useful * 132 / 64)
    assert parts["remainder"]["loss"] == pytest.approx(0.05 * useful)


class Streaming(CostModel):
    """Its time is the launch and the operands' bytes at 1 TB/s, whatever the tiles."""

    def seconds(self, case):
        return self.launch + (sum(case.problem.array_bytes) / 1e12 if case.problem.k > 8 else 0)


@pytest.mark.parametrize(
    ("size", "launch", "bandwidth", "cause"),
    [
        (100, 5e-6, None, "launch overhead"),
        ((3, 4096, 4096), 1e-6, 1e12, "memory traffic"),
        ((3, 4096, 4096), 1e-6, 1e11, "memory traffic"),  # as if the operands came from the cache
    ],
)
def test_an_overhead_that_a_larger_product_amortizes_is_not_blamed_on_tiles(size, launch, bandwidth, cause):
    model, problem = Streaming(launch=launch), GEMM.problem(size)
    chains = (Chain.of("fixed", either, model.tiling) for either in (problem, nearest_fast(problem)))
    slow, fast = (breakdown.break_down(model, chain, bandwidth) for chain in chains)
    assert slow.experiments["edge tiles"].gain.value > 1.5
    for other in (fast, None):
        _, data = loss_section(slow, other, model.tiling, "measured")
        times = {part["cause"]: part["here"] / data["seconds"] for part in data["parts"]}
        assert data["cause"] == cause and times[cause] > 0.9 and sum(times.values()) == pytest.approx(1)
        assert min(times.values()) > -0.01


def test_a_predicted_difference_too_small_to_measure_is_none(tuned):
    findings = predict_gemm(["h100"], tuned, GEMM.problem((8, 8, 100_000)))
    assert findings.sections[0].parts[0].endswith("no difference to within 1%. So there is no loss to explain.")


def test_the_named_causes_explain_a_recorded_loss_and_noise_is_called_noise():
    section, data = Recording("1025", GEMM.problem(1025)).loss()
    parts = {part["cause"]: part for part in data["parts"]}
    assert abs(parts["remainder"]["loss"]) < 0.05 * data["loss_seconds"]
    assert [cause for cause, part in parts.items() if part["within_noise"]] == ["stride conflicts", "launch overhead"]
    assert "1025 columns need 9 tiles of 128; the last is 1/128 full" in section.parts[1]


def test_a_sweep_has_one_drop_and_it_is_the_wave():
    drops = Recording("m sweep").drops("fixed", "m", range(992, 1089))
    assert {side: drop.cause for side, drop in drops.items()} == {1025: "unfilled last wave"}


def test_a_drop_that_was_not_tested_gets_no_cause():
    assert Recording("m sweep").drops("fixed", "m", [1024, 1025], in_time=lambda: False)[1025].cause == sweep.UNTESTED


def test_a_smooth_sweep_gets_no_cause():
    assert not Recording("k sweep").drops("fixed", "k", range(1024, 1537, 32))


def test_a_vendors_drop_is_attributed_to_its_row_lengths():
    recording = Recording("n sweep in float16", GEMM.problem(1024, "float16"))
    drop = recording.drops("vendor", "n", range(1016, 1033))[1025]
    assert (drop.cause, drop.kept < 0.2) == ("misaligned row lengths", True)
    found = alignment.alignment_effects(recording, "vendor", recording.problem)
    assert {what: multiple.elements for what, multiple in found.items()} == {"leading dimensions": 8, "row lengths": 8}


def test_the_model_is_calibrated_on_five_other_sizes():
    recording = Recording("m sweep")
    problems = recording.along("m", range(992, 1089))
    calibration, predicted = predict(recording, H100, recording.config, problems, "m")
    measured = recording(Run("fixed", Case.of(problem)) for problem in problems)
    assert len(calibration) == 5 and not set(calibration) & set(problems)
    assert statistics.median(abs(p / m.seconds - 1) for p, m in zip(predicted, measured, strict=True)) < 0.02


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--sweep", "m=1088:992"], "never reaches its end"),
        (["--sweep", "q=1:5"], "malformed sweep"),
        (["--sweep", "m=1:10001"], "10,001 points"),
        (["--size", "8192", "--budget", "1", "--device", "cpu"], "give that much --budget"),
        (["--size", "64,128"], "takes one size"),
    ],
)
def test_bad_input(arguments, words):
    assert words in cli("explain", "gemm", *arguments, status=2).stderr


def test_the_sizes_derived_from_a_gate_have_even_widths():
    gates = [GEMM.problem((64, n, 64), activation="swiglu") for n in (62, 64)]
    assert Tiling(4, 3, 1, 0).whole_tiles(gates[0]).problem.n == 64
    assert calibration_sizes(H100, GEMM.default(H100, gates[0])[0], gates, "n")


@pytest.mark.exhaustive
def test_one_size(device, tuned, tmp_path):
    page = tmp_path / "why <b>.html"
    data = cli_json("explain", "gemm", "--size", 65, "--budget", 4, "--device", device.id, "--report", page)
    assert data["parts"][-1]["cause"] == "remainder"
    given = data["readings"]["fixed 65x65x65 float32, ld 65 65 65"][0]
    padded = data["readings"]["fixed 65x65x65 float32, ld 68 68 68"][0]
    (misaligned,) = (part for part in data["parts"] if part["cause"] == "misaligned rows")
    assert (data["seconds"], misaligned["here"]) == pytest.approx((given, given - padded))
    assert any(cure["cure"].startswith("pad to lda=68") for cure in data["cures"])
    assert "why &lt;b&gt;.html" in page.read_text()
    assert not tuned.exists()


def test_without_a_vendor_and_without_time_the_other_curves_still_span_the_sweep(device, tuned, monkeypatch):
    monkeypatch.setattr(type(GEMM), "libraries", lambda family, harness: iter(()))
    findings = sweep.explain_sweep(Setup(GEMM, device, tuned), GEMM.problem(64), "m", range(32, 96), {}, budget=1e-3)
    (_, chart), notes = (section.parts for section in findings.sections[:2])
    assert isinstance(chart, Chart)
    assert [line.name for line in chart.series] == ["fixed kernel", "our dispatch", "fixed kernel, predicted"]
    assert chart.series[0].x == [32, 33, 64, 65] and all(chart.series[0].noise)
    assert "4 of 64 sizes were timed" in notes[0] and "No vendor's library" in notes[-1]


def test_a_size_is_explained_for_a_card_that_is_not_here(tmp_path):
    said = " ".join(
        cli("explain", "gemm", "--size", 1025, "--target", "h100", "--plot", tmp_path / "a.svg").stdout.split()
    )
    assert "a prediction" in said and "The main cause is the unfilled last wave" in said and "(measured)" not in said
    assert "The last wave keeps" in (tmp_path / "a.svg").read_text()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", TARGETS)
def test_every_target_gets_a_predicted_explanation(name, tuned):
    for sizes in (None, ("m", range(1020, 1030))):
        findings = predict_gemm([name], tuned, GEMM.problem(1025), sizes)
        assert "(predicted)" in findings.sections[0].parts[0] or findings.sections[0].parts[0] == "No curve has a drop."
        assert list(findings.data["predicted"]) == [name]


def test_a_drop_of_dispatch_is_put_down_to_its_other_passes():
    data = cli_json("explain", "gemm", "--sweep", "m=1020:1030", "--target", "h100")["predicted"]["h100"]
    causes = {drop["curve"]: drop["cause"] for drop in data["drops"] if drop["at"] == 1025}
    assert causes == {"fixed": "unfilled last wave", "dispatch": "the pass that adds split-K's parts"}


@pytest.mark.parametrize(
    ("rows", "limit", "least_gain", "most_gain"), [(4, "memory", 2, 4), (8192, "arithmetic", 0.5, 1.1)]
)
def test_a_layer_is_told_its_limit_and_the_gain_from_fewer_bits(tuned, rows, limit, least_gain, most_gain):
    findings = predict_gemm(["h100"], tuned, GEMM.problem((rows, 4096, 4096), "bfloat16", weights=True))
    layer = findings.data["predicted"]["h100"]["layer"]
    times = layer["predicted_seconds"]
    assert layer["limit"] == limit and least_gain < times["bfloat16, as given"] / times["int4 weights"] < most_gain
    assert ("Memory is the limit" in findings.sections[0].parts[0]) == (limit == "memory")


@pytest.mark.parametrize("card", ["h100", "rtx-4090", "arc-a750"])
def test_weights_that_fit_the_cache_are_compared_as_they_come_from_memory(tuned, card):
    findings = predict_gemm([card], tuned, GEMM.problem((1, 4096, 4096), "bfloat16"))
    layer = findings.data["predicted"][card]["layer"]
    times = layer["predicted_seconds"]
    assert times["bfloat16, as given"] > max(layer["memory_seconds"], times["int8 weights"])


@pytest.mark.parametrize(("card", "helps"), [("h100", True), ("arc-a750", False)])
def test_fewer_bits_are_said_to_help_only_where_the_table_shows_it(card, helps):
    arguments = ("explain", "gemm", "--size", "16x14336x4096", "--dtype", "float16", "--target", card)
    layer = cli_json(*arguments)["predicted"][card]["layer"]
    times = layer["predicted_seconds"]
    assert layer["limit"] == "memory" and (times["int4 weights"] < times["float16, as given"]) == helps
    assert ("fewer bits in the weights help" in " ".join(cli(*arguments).stdout.split())) == helps


def test_experiments_that_found_nothing_are_shown_when_asked_for():
    arguments = ("explain", "gemm", "--size", "1025x1024x1024", "--target", "h100")
    assert "store A and B as row,col" not in cli(*arguments).stdout
    assert "store A and B as row,col" in cli(*arguments, "--all").stdout
    assert "1.00x" not in cli("explain", "gemm", "--size", "1", "--target", "h100").stdout


@pytest.mark.parametrize(
    ("size", "dtype", "pins", "words"),
    [
        ((1, 256, 256), "float16", {}, "Most of the time is launch overhead"),
        (100, "float32", {}, "The main cause is launch overhead"),
        ((3, 4096, 4096), "float32", {}, "The main cause is memory traffic"),
        ((1864, 160, 1576), "float16", {}, "of which other parts win back"),
        ((1152, 1024, 1024), "float32", {"variant": ["tiled"], "tile_m": ["64"], "split_k": ["1"]}, "Its largest loss"),
        ((256, 256, 8192), "float32", {"variant": ["tiled"], "split_k": ["8"]}, "The kernel splits those along K"),
    ],
)
def test_small_products_and_split_kernels_are_described_as_they_are(tuned, size, dtype, pins, words):
    sections = predict_gemm(["h100"], tuned, GEMM.problem(size, dtype), pins=pins).sections
    assert words in " ".join(part for section in sections for part in section.parts if isinstance(part, str))
