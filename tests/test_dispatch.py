"""Dispatch for untuned sizes, on an H100 target that has no shipped table."""

import dataclasses
import random
import time

import pytest
from msgspec.structs import asdict, replace
from support import ROOT, SMALL_TILES, cli, cli_json, edit, store

from autotune.backends.targets import target
from autotune.commands.gemm import GemmCommands
from autotune.kernels.expr import Evaluator, formula
from autotune.kernels.gemm.epilogue import LINEAR, Apply, AuxOperand, Epilogue
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import FusedProblem
from autotune.search.evaluator import ConfigEvaluator, FinalResult
from autotune.search.loop import SearchLoop
from autotune.search.space import Space
from autotune.search.tuner import Settings, Tuner
from autotune.store import selector
from autotune.store.dispatch import choose, selector_for
from autotune.store.table import Table

pytestmark = pytest.mark.usefixtures("unborrowed")
DEVICE = dataclasses.replace(target("h100"), name="Described")
LARGE = {"variant": "tiled", "tile_m": 128, "tile_n": 64}
NARROW = {"variant": "tiled", "tile_m": 16, "tile_n": 64, "thread_m": 4, "thread_n": 4, "slices": 4, "tile_k": 32}


def store_winner(tuned, size, config, slowness=1):
    """Store a config as if it had taken that many times what the model says."""
    problem = GEMM.problem(size)
    return store(tuned, DEVICE, problem, config, slowness * GEMM.variant(DEVICE, problem, config).estimate())


def chosen(tuned, size, **options):
    return choose(GEMM, DEVICE, GEMM.problem(size, **options), tuned).config


def test_predicted_time_counts_for_more_than_nearness(tuned):
    store_winner(tuned, (128, 8192, 1024), LARGE)
    store_winner(tuned, (16, 1024, 128), NARROW)
    assert chosen(tuned, (16, 8192, 1024))["tile_m"] == 16
    assert chosen(tuned, (120, 8192, 1024))["tile_m"] == 128


def test_a_last_wave_of_few_tiles_is_split_in_k(tuned):
    store_winner(tuned, 1024, LARGE)
    assert chosen(tuned, (1020, 1024, 1024))["split_k"] == 1
    assert chosen(tuned, (1028, 1024, 1024))["split_k"] > 1


@pytest.mark.parametrize("slow", (16, 32))
def test_measurements_correct_the_model(tuned, slow):
    for tile_k, side in {16: 1024, 32: 4096}.items():
        store_winner(tuned, side, LARGE | {"tile_k": tile_k}, 2 if tile_k == slow else 1)
    assert chosen(tuned, 2048)["tile_k"] != slow


def test_retired_entries_do_not_crowd_out_the_rest(tuned):
    for side in range(64, 66 + selector.SHORTLIST):
        table, _ = store_winner(tuned, side, LARGE)
    edit(table, lambda document: [entry["config"].update(tile_m=7) for entry in document["entries"]])
    store_winner(tuned, 8192, NARROW)
    assert chosen(tuned, 64)["tile_m"] == 16


def test_a_selector_is_cached_until_its_table_changes(tuned):
    store_winner(tuned, 512, LARGE)
    first, second = (selector_for(GEMM, DEVICE, GEMM.problem(side), tuned) for side in (100, 200))
    assert first is second
    store_winner(tuned, 99, NARROW)
    assert chosen(tuned, 100)["tile_m"] == 16


def test_an_entry_whose_guard_refuses_the_call_is_passed_over(tuned):
    problem = GEMM.problem(512, "float16", batch=4)
    store(tuned, DEVICE, problem, {"variant": "wgmma"})
    assert choose(GEMM, DEVICE, problem, tuned).origin == "exact"
    assert choose(GEMM, DEVICE, problem, tuned, problem.sizes | {"stride_a": -(2**18)}).config["variant"] != "wgmma"


def test_the_compiled_the_interpreted_and_the_numeric_cost_model_agree():
    rng = random.Random(0)
    for entry in Table(ROOT / "tuned", target("h100").key, GEMM).read():
        variant = GEMM.variant(DEVICE, entry.problem, entry.config)
        shape = entry.problem.shape._make(round(2 ** rng.uniform(0, 13)) for _ in range(4))
        estimate, sizes = variant.estimate_expr(), shape._asdict()
        assert formula(estimate)(sizes) == Evaluator(sizes)(estimate)
        # `seconds` leaves out the extra passes of narrow and complex products.
        assert variant.narrow or variant.complex or Evaluator(sizes)(estimate) == variant.seconds(shape)
        assert formula(estimate)(entry.problem.shape._asdict()) == variant.estimate()


def test_show_says_why(cpu, tuned):
    for size, config in {64: {"variant": "cpu"}, 512: {"variant": "naive"}}.items():
        store(tuned, cpu, GEMM.problem(size), config, GEMM.variant(cpu, GEMM.problem(size), config).estimate())
    exact, near = cli_json("show", "gemm", "--size", "64,500", "--device", "cpu")["choices"]
    assert "this very problem" in exact["why"] and "tuned for 64x64x64" in near["why"]
    assert [candidate["config"]["variant"] for candidate in near["candidates"]] == ["cpu", "naive"]
    assert "To tune it" in cli("show", "gemm", "--size", 64, "--dtype", "float16", "--device", "cpu").stdout


def test_a_held_out_gate_has_an_even_width():
    drawn = [GemmCommands(GEMM).held_out_problem((5, 7, 9), {"activation": name}) for name in ("swiglu", "gelu")]
    assert [problem.shape[:3] for problem in drawn] == [(5, 8, 9), (5, 7, 9)]


@pytest.mark.exhaustive
def test_tuning_held_out_sizes_leaves_the_table_unchanged(cpu, tuned):
    table, _ = store(tuned, cpu, GEMM.problem(64), {"variant": "naive"})
    before = table.path.read_bytes()
    found = cli_json("verify", "--held-out", 2, "--budget", 1, "--seed", 1, "--device", "cpu")
    (result,) = found["results"]
    assert (result["chosen"], len(found["unreached"])) == ({"variant": "naive"}, 1)
    assert found["mean_speed"] == pytest.approx(min(1, result["speed"])) and table.path.read_bytes() == before
    assert "from 1 to 1,000" in cli("verify", "--held-out", 0, status=2).stderr


def test_an_entry_without_an_epilogue_serves_with_one(tuned):
    plain = GEMM.problem(512, weights=True)
    relu, swiglu = (replace(plain, activation=name) for name in ("relu", "swiglu"))
    fused = FusedProblem(**asdict(relu), dtypes=("float32", "float32", "float16"), epilogue=relu.epilogue)
    store(tuned, DEVICE, plain, LARGE)
    for problem in (relu, swiglu, fused):
        choice = choose(GEMM, DEVICE, problem, tuned)
        assert (choice.origin, choice.entry.problem) == ("exact", plain)
    store(tuned, DEVICE, relu, NARROW)
    served = [choose(GEMM, DEVICE, problem, tuned).entry.problem for problem in (plain, relu, swiglu, fused)]
    assert served == [plain, relu, plain, relu]


def test_an_entry_of_odd_width_does_not_suit_a_gate(tuned):
    gated = GEMM.problem(512, activation="swiglu")
    for width in (511, 512):
        store_winner(tuned, (512, width, 512), LARGE)
    entries = selector_for(GEMM, DEVICE, gated, tuned).entries
    assert {e.entry.problem.n: e.suits_form for e in entries} == {511: False, 512: True}


def test_a_ping_pong_entry_is_skipped_where_an_epilogue_would_stall_it(tuned):
    plain = GEMM.problem((8192, 3072, 768), "bfloat16", layout="row,col")
    store(tuned, DEVICE, plain, {"variant": "wgmma", "tile_n": 192, "pingpong": 1}, 54e-6)
    store(tuned, DEVICE, other := replace(plain, m=4096), {"variant": "wgmma", "tile_n": 128, "pingpong": 1}, 32e-6)
    for one_row, entry in [(True, plain), (False, other)]:
        factor = AuxOperand("factor", dtype="bfloat16", one_row=one_row, aligned=True)
        epilogue = Epilogue(Apply("multiply", (LINEAR, Apply("silu", (factor,)))))
        fused = FusedProblem(**asdict(plain), dtypes=plain.dtypes, epilogue=epilogue)
        assert choose(GEMM, DEVICE, fused, tuned).entry.problem == entry


def test_joined_weights_skip_an_exact_entry_that_cannot_join_them(tuned):
    plain, other = (GEMM.problem((rows, 3072, 1024), "float16", layout="row,col") for rows in (512, 1024))
    store(tuned, DEVICE, plain, LARGE)
    store(tuned, DEVICE, other, {"variant": "wgmma"})
    joined = FusedProblem(**asdict(plain), dtypes=plain.dtypes, epilogue=plain.epilogue, b_parts=3)
    choice = choose(GEMM, DEVICE, joined, tuned)
    assert (choice.origin, choice.entry.problem) == ("nearest", other)


def test_one_16_bit_type_serves_the_other(tuned):
    store(tuned, DEVICE, GEMM.problem(512, "bfloat16"), {"variant": "wgmma"})
    origins = [choose(GEMM, DEVICE, GEMM.problem(512, dtype), tuned).origin for dtype in ("float16", "float32")]
    assert origins == ["nearest", "default"]


def test_what_dispatch_chooses_is_searched_and_is_a_finalist(cpu, tuned, monkeypatch):
    problem, finals = GEMM.problem(24), []
    assert "tiled" not in Space(GEMM, cpu, problem, {}).variants
    assert "tiled" in Space(GEMM, cpu, problem, {}, also=["tiled"]).variants
    store(tuned, cpu, GEMM.problem(32), {"variant": "naive"})
    monkeypatch.setattr(SearchLoop, "run", lambda *_: None)
    monkeypatch.setattr(SearchLoop, "fastest", lambda *_: [GEMM.default(cpu, problem)[0]])
    monkeypatch.setattr(ConfigEvaluator, "build", lambda *_: [])
    monkeypatch.setattr(ConfigEvaluator, "run_final", lambda *given: finals.append(given[3]) or FinalResult(True))
    tuners = [Tuner(GEMM, cpu, [problem], tuned, Settings(1, pins=pins)) for pins in ({}, {"variant": ["cpu"]})]
    store(tuned, cpu, GEMM.problem(25), SMALL_TILES, 1e-12)  # as if the same command had tuned it first
    for tuner in tuners:
        list(tuner.run(print, time.monotonic()))
    free, pinned = ({config["variant"] for config in finalists} for finalists in finals)
    assert {"naive", "tiled"} <= free and not {"naive", "tiled"} & pinned
