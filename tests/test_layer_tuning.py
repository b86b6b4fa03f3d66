"""Tuning a layer's product: weights from memory, activations, and the installed library's time."""

import json

import pytest
from broken import SIZE, Broken
from support import cli, cli_json, store

from autotune.backends.discovery import open_device
from autotune.errors import Error
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.harness import Peer
from autotune.search import timing
from autotune.search.evaluator import ConfigEvaluator
from autotune.store.table import Table
from autotune.study.bench import bench
from autotune.study.measure import Setup


def harness_for(device, size, **options):
    return GEMM.harness(open_device(device), GEMM.problem(size, **options))


def test_a_sample_goes_through_more_copies_of_the_weights_than_a_cache_holds(cpu):
    harness, seen = harness_for(cpu, (1, 1024, 2048), weights=True), []
    harness.timer(lambda alpha, beta, b=harness.operands["b"]: seen.append(b.address), 1)()
    assert len(set(seen)) == len(seen) and 2e8 < len(seen) * 2**23 < 4e8


@pytest.mark.parametrize(("size", "weights", "copies"), [(8, False, 1), (8, True, 256), (4096, True, 2)])
def test_the_copies_are_bounded(cpu, size, weights, copies):
    assert len(harness_for(cpu, size, weights=weights).rotation()) == copies


@pytest.mark.parametrize("options", [{"activation": "swiglu"}, {"layout": "row,col", "batch": 2}])
def test_plans_and_libraries_read_the_copy_that_they_are_given(device, options):
    harness = harness_for(device, (3, 16, 7), weights=True, **options)
    launches = [harness.launcher(GEMM.default(device, harness.problem)[1])]
    launches += [] if harness.problem.activation else [next(GEMM.libraries(harness), Peer("", launches[0])).launch]
    copy, *_ = harness.rotation()
    assert copy.keys() == set(harness.problem.arrays) - {"a", "c"}
    harness.poison_view(harness.operands["b"])
    harness.context.synchronize(harness.stream)
    for launch in launches:
        launch(1, 0, **copy)
        assert abs(harness.fetch(harness.matrices("c"))).min() > 0


@pytest.mark.exhaustive
def test_tuning_stores_the_librarys_time_and_verify_adds_it(cpu, tuned):
    options = ("--size", "4x32x16", "--weights", "--activation", "swiglu", "--device", "cpu")
    assert "over NumPy, plain product" in cli("gemm", *options, "--trials", 1).stdout
    table, bare = store(tuned, cpu, GEMM.problem(16), {"variant": "naive"})
    assert "vendor" not in json.loads(table.path.read_text())["entries"][1] and bare.speedup is None
    assert [row["result"] for row in cli_json("verify", "gemm", "--device", "cpu")["results"]] == ["passed"] * 2
    assert [(entry.vendor, entry.speedup > 0) for entry in table.read()] == [("NumPy", True)] * 2
    assert f"{table.read()[1].speedup:.2f}x" in cli("show", "gemm").stdout


def test_bench_sets_the_plain_product_beside_an_activation(cpu, tuned, monkeypatch):
    monkeypatch.setattr(timing, "COOLDOWN_SECONDS", 0)
    problem = GEMM.problem((4, 32, 16), weights=True, activation="geglu")
    result = bench(Setup(GEMM, cpu, tuned), problem, lambda harness: [next(GEMM.libraries(harness))])
    assert result.peers["NumPy, plain product"].error < 1e-6


class FailingLibrary(Broken):
    def libraries(self, harness):
        raise Error("the library failed")


def test_a_library_that_fails_does_not_fail_the_tuning(cpu, tuned):
    family, config = FailingLibrary(), {"variant": "faulty", "defect": "none"}
    with ConfigEvaluator(family, cpu) as evaluator:
        final = evaluator.run_final(Table(tuned, cpu.key, family), family.problem(SIZE), [config], None)
    assert (final.entry.config, final.entry.vendor, final.rejected) == (config, "", [])
