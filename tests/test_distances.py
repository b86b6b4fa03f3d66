"""Distances through the public interfaces: the function, the loaded kernel, the commands and the example."""

import json
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ROOT, cli, cli_json, invoke, run_script

import autotune
from autotune.kernels.similarity import family
from autotune.study import similarity_bench, similarity_peers

NEWICK = "((a:0.1,b:0.2):0.3,c:0.4,d:0.5);"
TABLE = "#OTU ID\tonly a\t<b>\thalves\t007\na\t4\t0\t1\t0\nb\t0\t9\t0\t0\nc\t0\t0\t1\t0\n"
NAMES = ["only a", "<b>", "halves", "007"]
# `only a` and `<b>` meet above their leaves with 0.9 and 0.8; `halves` brings 0.5 of a, and 0.45 of that up.
EXPECTED = [[0, 0.2, 0.5, 1], [0.2, 0, 0.55, 1], [0.5, 0.55, 0, 1], [1, 1, 1, 0]]

pytestmark = pytest.mark.filterwarnings("ignore:.*(unrooted|are empty)")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "table.tsv").write_text(TABLE)
    (tmp_path / "tree.nwk").write_text(NEWICK)
    return tmp_path / "table.tsv", tmp_path / "tree.nwk"


def test_a_small_case_with_known_distances(files, device):
    result = autotune.distances(*files, device=device)
    assert result.samples == NAMES and result.distances.dtype == np.float32
    assert_allclose(result.distances, EXPECTED, atol=1e-7)
    assert_allclose(result.similarity, 1 - np.array(EXPECTED), atol=1e-7)


def test_pandas_and_scikit_bio_in_and_out(files, cpu):
    pandas, skbio = pytest.importorskip("pandas"), pytest.importorskip("skbio")
    frame, tree = pandas.read_table(files[0], index_col=0).T, skbio.TreeNode.read([NEWICK])
    result = autotune.distances(frame, tree, device=cpu)
    assert result.to_skbio()["<b>", "halves"] == result.to_dataframe().loc["<b>", "halves"] == pytest.approx(0.55)

    new = autotune.distances(frame.iloc[[2, 3]], tree, against=frame, device=cpu)
    assert (new.samples, new.against) == (NAMES[2:], NAMES) == tuple(map(list, new.to_dataframe().axes))
    assert_allclose(new.distances, [EXPECTED[2], [1, 1, 1, 1]], atol=1e-7)
    with pytest.raises(autotune.Error, match="not a square matrix"):
        new.to_skbio()


def test_the_commands_output_is_read_by_scikit_bio_and_numpy(files, tmp_path, cpu):
    skbio = pytest.importorskip("skbio")
    arguments = ["distances", files[0], "--tree", files[1], "--device", cpu.id, "-o"]
    unrooted, empty, untuned = cli(*arguments, tmp_path / "d.tsv").stderr.splitlines()
    assert "--root midpoint" in unrooted and "'007'" in empty and "To tune it: autotune similarity" in untuned
    read = skbio.DistanceMatrix.read(str(tmp_path / "d.tsv"))
    assert list(read.ids) == NAMES
    assert_allclose(read.data, EXPECTED, atol=1e-6)

    assert json.loads(invoke(*arguments, tmp_path / "d.npy", "--against", files[0], "--json"))["columns"] == 4
    assert_allclose(np.load(tmp_path / "d.npy")[:3], EXPECTED[:3], atol=1e-7)
    assert (tmp_path / "d.samples.txt").read_text().splitlines() == NAMES
    with pytest.raises(autotune.Error, match="one of the inputs"):
        invoke(*arguments, files[0])


@pytest.mark.exhaustive
def test_tune_load_show_verify_emit_and_bench(files, device, monkeypatch):
    subject = [files[0], "--tree", files[1], "--device", device.id]
    with pytest.raises(autotune.Error, match="no entry for this tree"):
        autotune.load("similarity", tree=files[1], device=device, require="exact")
    winner, walk = cli_json("similarity", *subject, "--trials", 2)["results"]
    assert walk["config"]["variant"] == "walk" != winner["config"]["variant"]
    assert winner["failed_trials"] == walk["failed_trials"] == 0

    kernel = autotune.load("similarity", tree=files[1], device=device, require="exact")
    assert_allclose(kernel(files[0]).distances, EXPECTED, atol=1e-7)
    assert (kernel.origin, kernel.config) == ("exact", winner["config"])
    assert kernel.source.strip() == invoke("emit", "similarity", *subject).strip()
    assert re.search("4 samples.* exact", invoke("show", "similarity", *subject))
    assert invoke("verify", "similarity", "--device", device.id).count("passed") == 2

    monkeypatch.setattr(similarity_bench, "_SECONDS", 0)
    (result,) = json.loads(invoke("bench", "similarity", *subject, "--json"))["results"]
    timed = {kernel["name"]: kernel for kernel in result["kernels"]}
    assert timed.keys() >= {"baseline", "tuned walk", "winner"} and timed["tuned walk"]["origin"] == "exact"
    assert all(kernel["error"] < 1e-6 and kernel["pairs"] == 6 for kernel in timed.values())


def test_the_family_that_workers_get_carries_the_users_tree(files):
    tuned, (problem,) = family.SIMILARITY.problems_with_data([files[0]], tree=files[1])
    assert pickle.loads(pickle.dumps(tuned)).collection(problem).tree.leaves.keys() == set("abcd")


def test_the_baseline_is_correct_on_any_tree(cpu):
    from scipy import sparse
    from test_similarity import random_case

    from autotune.backends.discovery import open_device
    from autotune.kernels.similarity.collection import Collection
    from autotune.kernels.similarity.reference import SimilarityHarness

    tree, abundances = random_case(5, 200, 9, [0.1, 0.2, 1.5])
    harness = SimilarityHarness(open_device(cpu), Collection(tree, sparse.csr_array(abundances)), 9)
    assert harness._exact.min() < 0.9 and similarity_peers.baseline(harness).error < 1e-6


@pytest.mark.exhaustive
def test_the_example_runs(tmp_path):
    pytest.importorskip("skbio")
    assert "100% of samples" in run_script(ROOT / "examples" / "microbiomes.py", tmp_path / "pcoa.png")
    assert (tmp_path / "pcoa.png").read_bytes().startswith(b"\x89PNG")


def test_the_names_beside_a_matrix_never_replace_an_input(tmp_path):
    (table := tmp_path / "a.samples.txt").write_text(text := "#OTU ID\tx\ty\na\t1\t0\nb\t1\t2\n")
    said = cli("distances", table, "--metric", "bray-curtis", "-o", tmp_path / "a.npy", status=2).stderr
    assert "one of the inputs" in said and table.read_text() == text
