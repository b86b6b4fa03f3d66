"""Every similarity variant against the definition, and against what the original programs wrote."""

import functools
import gzip
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse
from support import DEVICES, under_oclgrind, with_fault

import autotune
from autotune.backends.discovery import open_device
from autotune.errors import WrongResultError
from autotune.formats.trees import Tree
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.measure import Measure
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.kernels.similarity.walk import MAX_ROUNDINGS
from autotune.runtime import blocks, stripes

PROBLEM = SIMILARITY.problem(100)
VARIANTS = [
    pytest.param(device, kind, id=f"{device.backend}_{device.kind}-{kind.name}")
    for device in DEVICES
    for kind in SIMILARITY.variants
    if kind.name != "cpu" or device.kind == "cpu"
]
CASES = [f"cases/{name}" for name in ("gg13_gut136", "gg13_oral20", "mpa2_ibd110")]
CASES += [f"edge/{name}" for name in ("forest", "long", "long_nofloor", "negative")]


def random_config(kind, device, seed):
    rng = random.Random(seed)
    while True:
        variant = kind(device, PROBLEM, {name: rng.choice(p.values) for name, p in kind.parameters.items()})
        if not variant.why_invalid():
            return variant.config


def matrix(device, config, collection, rows=None, columns=None):
    everything = range(len(collection))
    plan = SIMILARITY.plan(device, PROBLEM, config)
    found = stripes.Stripes(
        blocks.BlockRunner(open_device(device), plan, collection), rows or everything, columns or everything
    )
    return np.vstack([stripe.copy() for stripe in found])


def plain_walk(tree, abundances, long_branches):
    """The distances by the definition, for all pairs at once."""
    count, weights = len(abundances), 1 - tree.lengths
    weights = np.where(weights < 0, 1e-5, weights) if long_branches == "floor" else weights
    left, total = np.repeat(abundances.T[:, :, None], count, axis=2), np.zeros((count, count))
    for node, parent in enumerate(tree.parents):
        if parent >= 0:
            total += (common := np.minimum(left[node], left[node].T))
            left[parent] += (left[node] - common) * weights[node]
    return (1 - total.clip(0, 1)) * (1 - np.eye(count))


def random_case(seed, nodes, samples, lengths):
    """A forest with chains, nodes of many children, unused leaves and empty samples."""
    rng = np.random.default_rng(seed)
    parents = np.arange(nodes) + rng.geometric(rng.choice([0.9, 0.3, 0.05]), nodes)
    parents[parents >= nodes] = -1
    tree = Tree(parents, rng.choice(lengths, nodes) * rng.random(nodes).round(1), {})
    counts = rng.lognormal(0, 2, (samples, nodes)) * (rng.random((samples, nodes)) < rng.random(samples)[:, None])
    counts[:, parents[parents >= 0]] = counts[:, ::5] = counts[3:4] = 0
    return tree, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("device", "kind"), VARIANTS)
def test_random_trees_match_the_definition(device, kind):
    lengths = st.sampled_from([[0.1], [0.1, 0.1, -0.1], [0.1, 0.1, 0.1, 2.0], [0.05, -0.1, 1.8, 0.1]])

    @settings(max_examples=60)
    @given(st.integers(0, 999), st.integers(1, 300), st.integers(1, 70), lengths, st.sampled_from(["floor", "raw"]))
    def check(seed, nodes, samples, lengths, long_branches):
        tree, abundances = random_case(seed, nodes, samples, lengths)
        collection = Collection(tree, sparse.csr_array(abundances), long_branches)
        config = random_config(kind, device, seed % (6 if device.kind == "gpu" else 2))
        assert abs(matrix(device, config, collection) - plain_walk(tree, abundances, long_branches)).max() < 2.5e-6

    check()


@functools.cache
def reference_case(folder):
    case = json.loads((folder / "case.json").read_text())
    copy_numbers, rule = case["copy_number"] and folder / case["copy_number"], "floor" if case["floor"] else "raw"
    setting = Measure.of(
        tree=folder / case["order"],
        ids=folder / case["ids"],
        copy_numbers=copy_numbers,
        normalize=case["normalise"],
        long_branches=rule,
    )
    collection, (names,) = setting.collect(folder / case["table"])
    with gzip.open(folder / case["expected"], "rt") as file:
        header, *rows = filter(None, map(str.split, file))
    assert names == header[-len(names) :]
    return collection, np.array([row[1:] for row in rows], float)


@pytest.mark.filterwarnings("ignore:.*(not in the tree|are empty|are floored)")
@pytest.mark.parametrize(("device", "kind"), VARIANTS)
def test_results_match_the_original_programs(device, kind, data):
    for name in CASES:
        collection, expected = reference_case(data / "similarity" / name)
        assert collection.roundings <= MAX_ROUNDINGS
        assert abs(matrix(device, random_config(kind, device, 0), collection) - expected).max() < 1e-5, name


@pytest.mark.parametrize(("device", "kind"), VARIANTS)
def test_blocks_and_stripes_give_identical_bits(device, kind, monkeypatch):
    tree, abundances = random_case(1, 200, 150, [0.1, 0.1, -0.1, 1.5])
    collection, config = Collection(tree, sparse.csr_array(abundances), "raw"), random_config(kind, device, 0)
    whole = matrix(device, config, collection)
    collection.block = 64
    monkeypatch.setattr(stripes, "_STRIPE_BYTES", 4 * 150 * 27)
    monkeypatch.setattr(blocks, "_CACHE_DIVISOR", device.memory_bytes // int(8 * 70 * collection.terms.filled))
    assert np.array_equal(matrix(device, config, collection), whole) and np.array_equal(whole, whole.T)
    assert np.array_equal(matrix(device, config, collection, range(5), range(5, 150)), whole[:5, 5:])


@functools.cache
def caterpillar(levels=100_000):
    """A caterpillar tree with samples spread evenly over its leaves, so that rounding errors would have one sign."""
    parents = np.r_[levels + np.arange(levels), levels + 1 + np.arange(levels - 1), -1]
    tree, abundances = Tree(parents, np.full(2 * levels, 3e-5), {}), np.zeros((3, 2 * levels))
    abundances[0, :levels], abundances[1, :levels:2], abundances[2, : levels // 4] = 1 / levels, 2 / levels, 4 / levels
    return Collection(tree, sparse.csr_array(abundances)), plain_walk(tree, abundances, "floor")


@pytest.mark.exhaustive
@pytest.mark.parametrize(("device", "kind"), VARIANTS)
def test_100_000_levels_and_many_equal_tiny_terms(device, kind):
    collection, expected = caterpillar()
    config = random_config(kind, device, 0)
    accepted = SIMILARITY.plan(device, PROBLEM, config).serves(collection.sizes(3, 3, 3, symmetric=True))
    assert accepted == (abs(matrix(device, config, collection) - expected).max() < 2.5e-6) == (kind.name != "walk")


@pytest.mark.parametrize(("device", "kind"), VARIANTS)
def test_any_config_passes_verification(device, kind):
    for seed in range(6 if device.kind == "gpu" else 3 if kind.name == "dense" else 1):
        config = random_config(kind, device, seed + 1)
        config |= {"adding": kind.parameters["adding"].values[seed % 3]} if "adding" in config else {}
        for problem in SIMILARITY.edge_cases(PROBLEM, config):
            SIMILARITY.harness(open_device(device), problem).verify(SIMILARITY.plan(device, problem, config))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("if (row < rows && column < columns && (row != 201 || column != 203))", "unwritten"),
        (
            "if (row == 201 && column == 203) row_sums[column - first] /= 2;\nif (row < rows && column < columns)",
            "add up to",
        ),
    ],
)
def test_verification_detects_one_wrong_pair(cpu, wrong, message):
    problem = SIMILARITY.problem(400)
    plan = SIMILARITY.variant(cpu, problem, {"variant": "cpu"}).plan()
    plan = with_fault(plan, "if (row < rows && column < columns)", wrong)
    with pytest.raises(WrongResultError, match=message):
        SIMILARITY.harness(open_device(cpu), problem).verify(plan)


def test_raw_lengths_with_too_much_cancellation_are_refused():
    tree = Tree(np.r_[12 + np.arange(12), 13 + np.arange(11), -1], np.full(24, 9.0), {})
    with pytest.raises(autotune.Error, match="would not be right"):
        Collection(tree, sparse.eye_array(12, 24, format="csr"), "raw")


SIMULATED = """
from test_similarity import *
from autotune.backends.discovery import select
from autotune.kernels.similarity.problem import EXTREME_LENGTHS
device, problem = select("oclgrind"), SimilarityProblem(9, 40, 78, 30, EXTREME_LENGTHS)
small = {"dense": {"adding": "differences"}}
small |= {"sparse": {"threads": 128, "shared_kb": 16}, "walk": {"block": 16, "shared_rows": 64}}
for kind in SIMILARITY.variants:
    plan = SIMILARITY.plan(device, problem, {"variant": kind.name, **small.get(kind.name, {})})
    SIMILARITY.harness(open_device(device), problem).verify(plan)
print("done")
"""


@pytest.mark.exhaustive
def test_oclgrind_finds_no_race_or_overrun(oclgrind):
    assert under_oclgrind(SIMULATED) == ("done", "")


def test_a_problem_cannot_hold_user_text():
    with pytest.raises(autotune.Error, match="hexadecimal"):
        SimilarityProblem(1, 1, 1, 1, "*/ ../x")
