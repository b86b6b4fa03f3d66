"""`nearest`, against a stable sort of the whole matrix."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import invoke, under_oclgrind
from test_metrics import LENGTHS, pandas, random_frame, random_tree
from test_targets import COMPILED, usages

import autotune
from autotune.errors import InputError
from autotune.kernels.similarity import collection, family
from autotune.kernels.similarity.finish import finish_plan
from autotune.kernels.similarity.metrics import METRICS
from autotune.kernels.similarity.selection import selection_plan
from autotune.runtime import blocks, neighbours

pytestmark = pytest.mark.filterwarnings("ignore:.*(are empty|are floored|negative length)")
each_metric = pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)


def case(metric, lengths="usual", samples=150):
    """Some samples are empty, and many are copies, so that there are ties."""
    rng = np.random.default_rng(0)
    frame = random_frame(rng, samples, empty=(3, 40))
    frame.iloc[50::3] = frame.iloc[rng.integers(9, size=len(frame.iloc[50::3]))].to_numpy()
    return frame, {"tree": random_tree(rng, LENGTHS[lengths]) if metric.has_tree else None, "metric": metric.name}


def assert_sorted(hits, whole, k):
    matrix = whole.distances + (0 if whole.against else np.diag(np.full(len(whole.samples), np.inf, np.float32)))
    order = np.argsort(matrix, axis=1, kind="stable")[:, : min(k, matrix.shape[1] - (not whole.against))]
    assert (hits.samples, hits.against) == (whole.samples, whole.against)
    assert np.array_equal(hits.indices, order) and np.array_equal(hits.distances, np.take_along_axis(matrix, order, 1))


@each_metric
def test_the_result_is_exact_and_ties_go_to_the_earlier_sample(device, metric, monkeypatch):
    monkeypatch.setattr(collection, "block_samples", lambda terms: 64)
    frame, options = case(metric, "some negative")
    for table, against in ((frame, None), (frame.iloc[:70], frame), (frame.iloc[[5]], frame)):
        whole = autotune.distances(table, against=against, device=device, **options)
        for k in (1, 10, 1024):
            assert_sorted(autotune.nearest(table, k=k, against=against, device=device, **options), whole, k)


def test_samples_and_heaps_that_do_not_fit_the_device_stream_through_it(device, monkeypatch):
    frame, options = case(METRICS[3], "any magnitude")
    whole = autotune.distances(frame, device=device, **options)
    monkeypatch.setattr(collection, "block_samples", lambda terms: 32)
    monkeypatch.setattr(neighbours, "_HEAP_BYTES", 8 * 7 * 64)
    monkeypatch.setattr(blocks, "_CACHE_DIVISOR", device.memory_bytes // 20_000)
    assert_sorted(autotune.nearest(frame, k=7, device=device, **options), whole, 7)
    kernel = autotune.load("similarity", against=frame, device=device, **options)
    assert_sorted(kernel.nearest(frame.iloc[:3], k=7), kernel(frame.iloc[:3]), 7)
    assert kernel._loaded.latest.runner._on_host


def test_one_sample_has_no_match_and_k_is_checked(cpu):
    frame, options = case(METRICS[-1])
    hits = autotune.nearest(frame.iloc[:1], device=cpu, **options)
    assert hits.indices.shape == hits.distances.shape == (1, 0) and hits.to_dataframe().empty
    for k in (0, 1025, 2.0, True, "3"):
        with pytest.raises(InputError, match="from 1 to 1,024"):
            autotune.nearest(frame, k=k, **options)


@pytest.mark.parametrize("lengths", ["usual", "some negative"])
@each_metric
def test_a_loaded_collection_serves_queries_with_features_that_it_lacks(device, metric, lengths, monkeypatch):
    frame, options = case(metric, lengths)
    stored = frame.iloc[:, ::3]
    kernel = autotune.load("similarity", against=stored, device=device, **options)
    encoded, encode = [], collection.Collection.encode
    for queries in (frame.iloc[[7]] // 3, frame.iloc[20:23] // 3, frame.iloc[:100, :50] // 3):
        expected = autotune.distances(queries, against=stored, device=device, **options)
        with monkeypatch.context() as patch:
            patch.setattr(collection.Collection, "encode", lambda *a: encoded.append(len(a[0])) or encode(*a))
            whole, hits = kernel(queries), kernel.nearest(queries, k=5)
        assert_allclose(whole.distances, expected.distances, atol=1e-5 * expected.distances.max())
        assert_sorted(hits, whole, 5)
    assert sorted(set(encoded)) == [1, 3, 100], "only the queries are encoded"


@pytest.mark.parametrize("factor", [1e-12, 0.37, 1e9])
def test_a_query_outside_the_range_of_a_loaded_collection(cpu, factor):
    frame, options = case(METRICS[4])
    for stored in (frame, frame + 1000):
        queries, kernel = frame.iloc[:5] * factor, autotune.load("similarity", against=stored, device=cpu, **options)
        assert_sorted(kernel.nearest(queries), autotune.distances(queries, against=stored, device=cpu, **options), 10)


@pytest.mark.parametrize("size", 10.0 ** np.arange(-9, 1))
def test_a_small_query_against_a_loaded_collection_with_a_smaller_sample(cpu, size):
    frame = pandas.DataFrame(np.random.default_rng(0).random((3, 5)) * [[1], [1e-10], [size]], list("xyz"))
    options = {"tree": None, "metric": "bray-curtis", "against": frame[:2], "device": cpu}
    exact = abs(frame[:2] - frame.loc["z"]).sum(axis=1) / (frame[:2] + frame.loc["z"]).sum(axis=1)
    assert_allclose(autotune.load("similarity", **options)(frame[2:]).distances[0], exact, atol=1e-5)


def test_a_loaded_collection_in_threads_and_pickled(cpu, monkeypatch):
    monkeypatch.setattr(family, "_NARROW_ON_A_CPU", family._NARROW)
    frame, options = case(METRICS[0])
    kernel = autotune.load("similarity", against=frame.iloc[:40], device=cpu, **options)
    kernels = kernel, pickle.loads(pickle.dumps(kernel))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda at: kernels[at % 2].nearest(frame.iloc[[at]], k=1).distances.item(), range(4, 40))
    assert np.max(list(found)) < 1e-6 and kernel.config["variant"] == "spmv"
    assert kernel.nearest(frame.iloc[:2], frame.iloc[:3]).indices.shape == (2, 3)


def test_the_command(tmp_path, cpu, monkeypatch):
    frame, options = case(METRICS[4], samples=60)
    frame.to_csv(table := tmp_path / "table.csv", index_label="sample")
    arguments = ["nearest", table, "--metric", "bray-curtis", "-k", 3, "--device", cpu.id, "-o"]
    path = tmp_path / "hits.tsv"
    assert json.loads(invoke(*arguments, path, "--json"))["k"] == 3
    expected = autotune.nearest(frame, k=3, device=cpu, **options).to_dataframe()
    pandas.testing.assert_frame_equal(pandas.read_table(path), expected, check_dtype=False)
    assert list(expected) == ["sample", "rank", "match", "distance"] and list(expected["rank"][:4]) == [1, 2, 3, 1]
    with pytest.raises(InputError, match=r"cannot end in \.npy"):
        invoke(*arguments, tmp_path / "hits.npy")

    before = path.read_text(), set(tmp_path.iterdir())
    monkeypatch.setattr(neighbours, "decode", lambda keys: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        invoke(*arguments, path)
    assert (path.read_text(), set(tmp_path.iterdir())) == before


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", COMPILED.values(), ids=COMPILED)
def test_the_kernels_build_for_the_targets_without_spills(device):
    plans = [selection_plan(device), *(finish_plan(device, metric) for metric in METRICS[1:4])]
    plans.append(family.SIMILARITY.for_few_columns(device, family.SIMILARITY.problem(100))[1])
    assert {usage.private_bytes for plan in plans for _, usage in usages(device, plan)} == {0}


SIMULATED = """
import warnings
from test_nearest import *
warnings.simplefilter("ignore")
collection.block_samples = lambda terms: 4
for metric in METRICS[1:4]:
    frame, options = case(metric, "any magnitude")
    frame = frame.iloc[:6, :12]
    assert_sorted(autotune.nearest(frame, k=3, device="oclgrind", **options), autotune.distances(frame, **options), 3)
kernel = autotune.load("similarity", against=frame, device="oclgrind", **options)
assert kernel.nearest(frame.iloc[[1]], k=2).distances[0, 0] == 0
print("done")
"""


@pytest.mark.exhaustive
def test_oclgrind_finds_no_race_or_overrun(oclgrind):
    assert under_oclgrind(SIMULATED) == ("done", "")
