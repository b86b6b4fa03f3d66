"""The cost models and dispatch against an H100's recorded timings, and the scripts that collect, fit and choose."""

from pathlib import Path

import choose_layers
import choose_table
import fit_costs
import offload_replay
import pytest
import renew_shipped
from dispatch_replay import replay
from msgspec.structs import replace
from support import ROOT, SMALL_TILES, run_script, store
from timings import H100_NARROW_TIMINGS, read_timings

from autotune.backends import nvrtc
from autotune.backends.targets import target
from autotune.kernels import coefficients
from autotune.kernels.gemm.family import GEMM
from autotune.store.entries import state_of
from autotune.store.table import Source, Table

H100 = target("h100")
LEAST_SPEEDS = {  # the mean and the worst, as shares of the best config timed
    ("float32", "ieee"): (0.95, 0.74),
    ("float16", "ieee"): (0.933, 0.59),
    ("bfloat16", "ieee"): (0.957, 0.58),
    ("float64", "ieee"): (0.945, 0.7),
    ("float32", "split"): (0.958, 0.65),
    ("float32", "tf32"): (0.927, 0.61),
}
MOST_ERRORS = {"tiled": 0.065, "repacked": 0.05, "mma": 0.1, "shifted": 0.07, "wgmma": 0.072}  # medians
MOST_ERRORS |= {"cluster_k": 0.065, "few_rows": 0.07}
MOST_NARROW_ERRORS = {"weight_only_mma": 0.08, "weight_only_wgmma": 0.07, "wgmma": 0.14, "cluster_k": 0.1}


@pytest.fixture(scope="module")
def shapes():
    return read_timings()


@pytest.fixture
def restored(monkeypatch):
    """Undoes what a fit does to the coefficients."""
    for group, name in fit_costs.FITTED:
        monkeypatch.setattr(group, name, getattr(group, name))


@pytest.mark.exhaustive
def test_dispatch_keeps_its_speed_on_the_recorded_timings(shapes):
    replayed = replay(shapes)
    assert replayed.keys() == LEAST_SPEEDS.keys()
    for kind, (mean, worst, _) in replayed.items():
        assert mean >= LEAST_SPEEDS[kind][0] and worst >= LEAST_SPEEDS[kind][1], kind


def test_each_model_fits_the_recorded_timings(shapes):
    errors = fit_costs.Measurements(H100, shapes).median_errors()
    assert not {name: errors[name] for name, most in MOST_ERRORS.items() if not errors[name] <= most}


def test_the_models_fit_the_timings_in_eight_bits_and_fewer():
    errors = fit_costs.Measurements(H100, read_timings(H100_NARROW_TIMINGS)).median_errors()
    assert not {name: errors[name] for name, most in MOST_NARROW_ERRORS.items() if not errors[name] <= most}


@pytest.mark.exhaustive
def test_a_fit_repairs_a_corrupted_model_and_can_be_written(shapes, restored):
    measurements = fit_costs.Measurements(H100, [s for s in shapes if s.problem.dtype == "float16"][::12])
    sound = measurements.median_errors()["wgmma"]
    coefficients.Wgmma.a_row *= 8
    assert measurements.median_errors()["wgmma"] > 2 * sound
    fit_costs.fit(measurements, steps=8)
    assert measurements.median_errors()["wgmma"] < 1.1 * sound
    written = {}
    exec(fit_costs.rewritten(Path(coefficients.__file__).read_text("utf-8")), written)
    assert all(getattr(written[group.__name__], name) == getattr(group, name) for group, name in fit_costs.FITTED)


def test_a_table_is_chosen_to_serve_the_most_shapes(shapes):
    some = [s for s in shapes if s.problem.kind == ("float64", "ieee")][::3]
    chosen = choose_table.choose_of_kind(H100, some, ("float64", "ieee"), 10)
    assert len({sample.problem for sample, _ in chosen}) == 10 and chosen[0][1] < 0.8 and chosen[-1][1] > 0.92


def test_layers_are_chosen_for_the_speed_that_dispatch_reaches_with_them(shapes):
    narrow = [s for s in shapes if s.problem.weights and s.problem.layout == "row,col" and s.problem.k == 1024]
    chosen = choose_layers.choose_layers(H100, narrow, 8)
    rows = {layer.problem.m for layer, _ in chosen}
    assert min(rows) <= 16 and max(rows) >= 2048 and chosen[0][1] < 0.85 and chosen[-1][1] > 0.94


@pytest.mark.exhaustive
def test_collected_timings_become_a_verified_table(device, tuned, tmp_path):
    def run(script, *options):
        run_script(ROOT / "benchmarks" / script, file, "--device", device.id, *options)

    file = tmp_path / "timings.json.gz"
    run("collect_timings.py", "--shapes", 1, "--configs", 3, "--largest-side", 64)
    (shape,) = read_timings(file)
    run("choose_table.py", "--store", tuned)
    (entry,) = (table := Table(tuned, device.key, GEMM)).read()
    assert len(shape.times) == 3 and (entry.problem, entry.config) == (shape.problem, shape.best[0])
    assert state_of(table, device, entry) == "current"


@pytest.mark.skipif(not nvrtc.bindings, reason="NVRTC is not installed")
@pytest.mark.parametrize(
    ("old", "new", "proved"),
    [("k_iters", "steps", True), ("iter < iters", "iter <= iters", False), ("4 blocks of", "5 blocks of", False)],
)
def test_an_entry_is_restamped_only_for_the_same_machine_code(tuned, old, new, proved):
    table, today = store(tuned, H100, GEMM.problem(32), SMALL_TILES)
    text = table.path.with_name(today.source.name).read_text().replace(old, new)
    entry = replace(today, source=Source.of(today.problem, text, ".cu"), compiler=nvrtc.version())
    table.change([entry], {entry.source.name: text.encode()})
    assert state_of(table, H100, entry) == "stale"
    assert renew_shipped.renew(table, H100, None) == proved
    assert table.read() == [replace(entry, source=today.source) if proved else entry]


def test_offloading_declines_the_losses_on_held_out_timings(shapes):
    tf32 = [shape for shape in shapes if shape.problem.precision == "tf32"]
    held_out = [shape for index, shape in enumerate(tf32) if index % 3]
    found = offload_replay.summary(list(offload_replay.serve(tf32[::3], held_out)))
    assert found.taken > 0.25 and found.mean > 1.05 and found.losses < 0.08
