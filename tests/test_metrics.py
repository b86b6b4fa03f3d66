"""UniFrac, Bray-Curtis and Jaccard, against scikit-bio."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from support import invoke
from test_similarity import PROBLEM, VARIANTS, matrix, random_case, random_config

import autotune
from autotune.backends.discovery import open_device
from autotune.errors import InputError
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.measure import Measure
from autotune.kernels.similarity.metrics import METRICS, metric_named
from autotune.kernels.similarity.reference import SimilarityHarness
from autotune.runtime import stripes

pandas, skbio = pytest.importorskip("pandas"), pytest.importorskip("skbio")
pytestmark = pytest.mark.filterwarnings("ignore:.*(are empty|negative length)")

UNIFRACS = [metric.name for metric in METRICS[1:] if metric.has_tree]
LEAVES = [f"f{number}" for number in range(90)]
LENGTHS = {
    "usual": lambda rng: rng.exponential(0.05),
    "long": lambda rng: rng.exponential(1e7),
    "short": lambda rng: rng.exponential(1e-12),
    "any magnitude": lambda rng: rng.lognormal(0, 9),
    "whole or zero": lambda rng: rng.integers(3),
    "some negative": lambda rng: rng.normal(0.1, 0.1),
}


def random_tree(rng, length, stem=""):
    clades = list(LEAVES)
    while len(clades) > 1:
        count = 2 if len(clades) < 5 else rng.integers(1, 4)
        children = [clades.pop(rng.integers(len(clades))) for _ in range(count)]
        clades.append("(" + ",".join(f"{child}:{length(rng)}" for child in children) + ")")
    return skbio.TreeNode.read([f"{clades[0]}{stem};"])


def random_frame(rng, samples=24, empty=()):
    """Samples with anything from one feature to most."""
    counts = rng.geometric(0.02, (samples, len(LEAVES))) * (
        rng.random((samples, len(LEAVES))) < rng.random((samples, 1)) ** 4
    )
    counts[np.arange(samples), rng.integers(len(LEAVES), size=samples)] += 1
    counts[list(empty)] = 0
    return pandas.DataFrame(counts, [f"s{number}" for number in range(samples)], LEAVES)


def expected(metric, frame, tree):
    if tree is None:
        values = frame.to_numpy() > 0 if metric == "jaccard" else frame.to_numpy()
        return np.nan_to_num(cdist(values, values, metric.replace("-", "")))
    name = "unweighted_unifrac" if metric == "unweighted-unifrac" else "weighted_unifrac"
    options = {"normalized": True} if "normalized" in metric else {}
    return skbio.diversity.beta_diversity(name, frame.to_numpy(), taxa=list(frame), tree=tree, **options).data


def assert_agrees(found, reference):
    assert abs(found - reference).max() <= 1e-5 * abs(reference).max()


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("metric", UNIFRACS)
def test_unifrac_on_trees_with_any_lengths(device, metric, lengths):
    for seed, rng in enumerate(map(np.random.default_rng, range(4))):
        tree = random_tree(rng, LENGTHS[lengths], f":{LENGTHS[lengths](rng)}" if seed % 2 else "")
        frame = random_frame(rng, empty=(3, 4) if seed < 2 else ())
        assert_agrees(
            autotune.distances(frame, tree, metric=metric, device=device).distances, expected(metric, frame, tree)
        )


@pytest.mark.parametrize("metric", [*UNIFRACS, "bray-curtis"])
def test_small_distances_are_accurate_when_samples_share_large_counts(device, metric):
    rng = np.random.default_rng(0)
    tree = None if metric == "bray-curtis" else random_tree(rng, LENGTHS["usual"], ":1e4")
    frame = random_frame(rng) + 10**7 * (np.arange(len(LEAVES)) < 20)
    reference = expected(metric, frame, tree)
    assert 0 < reference.max() < 1e-3
    assert_agrees(autotune.distances(frame, tree, metric=metric, device=device).distances, reference)


@pytest.mark.parametrize("metric", ["bray-curtis", "jaccard"])
def test_metrics_without_a_tree(device, metric):
    rng = np.random.default_rng(0)
    frame = random_frame(rng, 60, empty=(3, 4))
    found = autotune.distances(frame, None, metric=metric, device=device).distances
    assert np.array_equal(found, expected(metric, frame, None).astype(np.float32)), "whole counts are exact"
    frame = frame.mul(10.0 ** rng.integers(-2, 3, len(frame)) ** 3, axis=0)
    assert_agrees(
        autotune.distances(frame, None, metric=metric, device=device).distances, expected(metric, frame, None)
    )
    ours, theirs = (part.loc[:, part.any()] for part in (frame.iloc[:2], frame.iloc[5:9, ::-1]))
    found = autotune.distances(ours, None, metric=metric, against=theirs, device=device).distances
    assert_agrees(found, expected(metric, frame, None)[:2, 5:9])


@pytest.mark.parametrize(("device", "kind"), [case for case in VARIANTS if case.values[1].name != "walk"])
def test_every_variant_gives_the_same_bits_in_any_blocks(device, kind, monkeypatch):
    tree, abundances = random_case(1, 200, 100, [0.1, -0.1, 1e-9])
    abundances *= 1e-6 ** (np.arange(100) % 3)[:, None]
    collection = Collection(tree, sparse.csr_array(abundances), metric=metric_named("weighted-normalized-unifrac"))
    whole = matrix(device, SIMILARITY.default(device, PROBLEM)[0], collection)
    assert collection.terms.passes >= 3 and np.array_equal(whole, whole.T)
    config = random_config(kind, device, 0)
    SimilarityHarness(open_device(device), collection, 100).verify(SIMILARITY.plan(device, PROBLEM, config))
    collection.block = 64
    monkeypatch.setattr(stripes, "_STRIPE_BYTES", 4 * 100 * 27)
    assert np.array_equal(matrix(device, config, collection), whole)


def test_copy_numbers_divide_the_values(cpu):
    frame = pandas.DataFrame({"a": [4, 0], "b": [1, 1]})
    found = autotune.distances(frame, None, metric="BrayCurtis", copy_numbers={"a": 2, "b": 1}, device=cpu)
    assert found.distances[0, 1] == 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "unifrac"}, "one of meta-storms, unweighted-unifrac"),
        ({"metric": "weighted-unifrac"}, "need a --tree"),
        ({"metric": "jaccard", "tree": "t"}, "`tree` .* does not apply"),
        ({"metric": "bray-curtis", "root": "midpoint"}, "`root` .* does not apply"),
        ({"metric": "unweighted-unifrac", "tree": "t", "copy_numbers": {}}, "--copy-numbers.* does not apply"),
        ({"metric": "weighted-unifrac", "tree": "t", "long_branches": "raw"}, "--long-branches.* does not apply"),
        ({"metric": "weighted-unifrac", "tree": "t", "normalize": "all"}, "--normalize.* does not apply"),
        ({"tree": "t", "root": "top"}, "`root` is 'midpoint'"),
    ],
)
def test_an_option_that_does_not_apply_is_an_error(options, cause):
    with pytest.raises(InputError, match=cause):
        autotune.distances("no table is read", **{"tree": None} | options)


@pytest.mark.parametrize(
    "content",
    [
        "#OTU ID\tx\ty\na\t3\t0\nb\t1\t2\nTotal\t4\t2\n",
        "SampleID,a,b\nx,3,1\ny,0,2\n",
        ",ASV1,ASV2\nx,3,1\ny,0,2\n",
        ",lineage,ASV1,ASV2\nx,wild,3,1\ny,inbred,0,2\n",
        "id\tx\ty\ttaxonomy\n1\t3\t0\tk__A\n2\t1\t2\tk__A\n",
        "#SampleID\tx\ty\nUNKNOWN\t9\t1\nk__A\t4\t2\nk__A|s__B\t3\t0\nk__A|s__C\t1\t2\nk__A|s__C|t__D\t1\t2\n",
        "taxon\tx\ty\nk__A\t4\t2\nk__A|p__B|s__C\t3\t0\nk__A|p__B|s__C2\t1\t2\n",
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_samples_are_found_without_a_tree(tmp_path, content):
    (tmp_path / "table").write_text(content)
    counts = Measure.of(metric="jaccard").read(tmp_path / "table")
    assert (counts.samples, counts.values.toarray().tolist()) == (["x", "y"], [[3, 1], [0, 2]])


@pytest.mark.parametrize(
    ("rows", "warning"),
    [("sex,f,m\na,3,0\nb,1,2\n", "skipped: 'sex'"), ("Escherichia coli,3,0\nBacillus_subtilis,1,2\n", "does not say")],
)
def test_a_heading_for_the_row_of_samples(tmp_path, rows, warning):
    (tmp_path / "table").write_text("SampleID,x,y\n" + rows)
    with pytest.warns(UserWarning, match=warning):
        assert Measure.of(metric="jaccard").read(tmp_path / "table").samples == ["x", "y"]


@pytest.mark.parametrize("header", ["sample,a,b,lineage", "#OTU ID,ASV1,ASV2,notes"])
def test_headings_that_disagree_on_the_orientation_get_a_warning(tmp_path, header):
    (tmp_path / "table").write_text(f"{header}\nx,3,1,wild\ny,0,2,inbred\n")
    with pytest.warns(UserWarning, match="the rows, such as 'x', are taken for the samples"):
        assert Measure.of(metric="jaccard").read(tmp_path / "table").samples == ["x", "y"]


def test_tables_with_no_feature_in_common(cpu):
    ours, theirs = (pandas.DataFrame({name: [1, 2]}, ["x", "y"]) for name in ("OTU_1", "1"))
    options = {"tree": None, "metric": "jaccard", "against": theirs, "device": cpu}
    for compare in (autotune.load("similarity", **options), lambda table: autotune.nearest(table, **options)):
        with pytest.warns(UserWarning, match="no feature in common.*'OTU_1'"):
            compare(ours)


def test_a_blank_needs_no_copy_number(cpu):
    blank = pandas.DataFrame({"UNKNOWN": [100]}, ["blank"])
    assert autotune.distances(blank, None, metric="bray-curtis", copy_numbers={"a": 2}, device=cpu).samples == ["blank"]


def test_the_commands_take_a_metric(tmp_path, cpu):
    (table := tmp_path / "table").write_text("\tx\ty\na\t3\t0\nb\t1\t2\n")
    subject = [table, "--metric", "bray-curtis", "--device", cpu.id]
    with pytest.warns(UserWarning, match="does not say where its samples are"):
        invoke("similarity", *subject, "--trials", 1)
        assert '"exact"' in invoke("distances", *subject, "-o", tmp_path / "d.tsv", "--json")
        with pytest.raises(InputError, match="takes no other metric"):
            invoke("bench", "similarity", *subject)
    assert (tmp_path / "d.tsv").read_text() == "\tx\ty\nx\t0\t0.666667\ny\t0.666667\t0\n"
    with pytest.raises(InputError, match="--unmatched does not apply"):
        invoke("distances", *subject, "-o", tmp_path / "d.tsv", "--unmatched", tmp_path / "u.tsv")
    with pytest.raises(InputError, match="only the metric meta-storms"):
        invoke("export", "similarity", "--metric", "jaccard", "--device", cpu.id, "-o", tmp_path / "export")
