"""Our parsers, on valid input and on its seeded mutations. Each gives a sound result or raises an `autotune.Error`."""

import json
import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support import ROOT, edit, store

from autotune import Error
from autotune.backends.targets import target
from autotune.commands.shape_lists import listed
from autotune.formats.newick import read_newick
from autotune.formats.samples import load_samples
from autotune.formats.sizes import parse_sizes, parse_sweep
from autotune.formats.trees import load_tree
from autotune.kernels.families import FAMILIES
from autotune.store.dispatch import by_prediction
from autotune.store.entries import state_of
from autotune.store.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEED = 0  # `fuzz.py` tries others
TREE = "((a:0.1,'b''s c':2e-1)90:0.1[note],(b:1,c:0.3):0);\n"
NEXUS = "#NEXUS [a [b]]\nbegin trees;\ntranslate 1 a, 2 'b c';\ntree t = [&U] (1:0.1,2:0.2,(c:1,d:2):0):1;\nend;\n"
TABLES = [
    "# From biom\n#OTU ID\tx\ty\ttaxonomy\na\t1\t0.5\tk__A; p__B\nb\t0\t2\tk__A\nTotal\t1\t2.5\t\n",
    '"a","b","c"\n"x",1,2,3\n"y",0,5%,1e3\n',
    "Title\n\nsample;a;b\nx;1,5;2\ny;0;0,25\n;;\n",
    "id  x y\na 1  2\nc 3 4\n",
    "set,p,p\nsampleID,x,y\nage,31,nd\nk__A|s__a,1.200,0\nk__A|s__b,3,4\n",
    "name\ttaxid\trank2\tsite\tx\na\t5\tNA\tgut\t1\nb\t6\tNA\tarm\t2\n",
    "label\tGroup\tnumOtus\ta\tb\n0.03\tx\t2\t1\t2\n0.05\tx\t1\t3\n",
    "name\ttaxonomy_id\ttaxonomy_lvl\tx_num\tx_frac\na\t5\tS\t1\t1.0\n",
    "20.0\t1\t1\tU\t0\tunclassified\n80.0\t4\t1\tR\t1\troot\n60.0\t3\t3\tS\t5\t  a\n",
    "OTU,Sample,Abundance\na,x,1\nb,x,2\na,y,3\n",
    "a\tx\t1\nb\tx\t2\na\ty\t3\n",
]
TOKENS = [*"\t\n\r ,;:()[]'\"#%|.-+_=x0é²٣\0\x85\ufeff", "nan", "inf", "1e999", "9" * 30, "Total", "OTU ID", "a", ""]
VALUES = [None, True, -1, 0, 1, 3, 2**40, 10**30, 10**400, 1e-320, 1e308, "", "a", "1*", [], [0], [1, 1], {}, {"a": 1}]


def mutations(texts, count):
    """Yields the texts with a few ranges replaced by tokens, or by other ranges of theirs."""
    rng = random.Random(SEED)
    for _ in range(count):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 4)):
            at, other = rng.randint(0, len(text)), rng.randint(0, len(text))
            new = rng.choice(TOKENS) if rng.random() < 0.8 else text[other : other + rng.randint(1, 20)]
            text = text[:at] + new + text[at + rng.choice([0, 0, 1, 1, 2, 8, 1000]) :]
        yield text


def accepted(parse, inputs):
    """The results for the inputs that are not refused. There must be some of each."""
    results, inputs = [], list(inputs)
    for each in inputs:
        with suppress(Error):
            results.append(parse(each))
    assert 0 < len(results) < len(inputs)
    return results


@given(st.recursive(st.text("a '(),:;[]\n", min_size=1), lambda nodes: st.lists(nodes, min_size=1), max_leaves=20))
def test_any_tree_is_read_as_it_was_written(nested):
    parents, names = [], []

    def written(node):
        children = [] if isinstance(node, str) else [written(child) for child in node]
        for _, child in children:
            parents[child] = len(parents)
        parents.append(-1)
        names.append("" if children else node)
        text = f"({','.join(text for text, _ in children)})" if children else "'" + node.replace("'", "''") + "'"
        return f"{text}:{len(parents) - 1}", len(parents) - 1

    assert read_newick("tree", written([nested])[0] + ";") == (parents, list(range(len(parents))), names)


def test_mutated_trees(save):
    for tree in accepted(lambda text: load_tree(save(text)), mutations([TREE, NEXUS], 1500)):
        assert (tree.parents[:-1] > np.arange(len(tree.parents) - 1)).all() and np.isfinite(tree.lengths).all()


def test_mutated_tables(save):
    tree = load_tree(save(TREE))
    for names, abundances in accepted(lambda text: load_samples(save(text), tree), mutations(TABLES, 1000)):
        sums = abundances.sum(axis=1)
        assert len(set(names)) == len(sums) and (np.isclose(sums, 1) | (sums == 0)).all()


def test_mutated_sizes():
    for sizes in accepted(parse_sizes, mutations(["1024,700x600x5000,128:2048:128,64:4096:x2"], 1500)):
        assert min(map(min, sizes)) >= 1
    for _, points in accepted(parse_sweep, mutations(["mn=992:1088:2", "k=1:64:x2"], 1500)):
        assert list(points) == sorted(set(points))


def test_mutated_shape_lists(save):
    text = 'm,n,k,dtype,layout,aligned,count\n1024,2.0,3,float16,"row,col",bc,7\n4,5,6,,,,\n'
    for problems, _ in accepted(lambda text: listed("gemm", save(text), {}), mutations([text], 500)):
        assert min(min(problem.shape) for problem in problems) >= 1


def with_other_values(text, count):
    """Yields the document with one value of its first entry, at any depth, replaced."""
    rng = random.Random(SEED)
    for _ in range(count):
        parent = (document := json.loads(text))["entries"][0]
        key = rng.choice(["problem", "config", rng.choice(list(parent))])
        if isinstance(parent[key], dict) and rng.random() < 0.9:
            parent, key = parent[key], rng.choice(list(parent[key]))
        parent[key] = rng.choice(VALUES)
        yield json.dumps(document)


@pytest.mark.parametrize("name", FAMILIES)
def test_mutated_dispatch_tables(name, tmp_path):
    family, device = FAMILIES[name], target("h100")
    original = Table(ROOT / "tests" / "formats" / "1-extended", "cuda-h100-80gb-hbm3-132cu", family)
    text, problem = original.path.read_text(), original.read()[0].problem

    def predict(numbered):
        number, changed = numbered
        table = Table(tmp_path / str(number), original.device, family)
        table.path.parent.mkdir(parents=True)
        table.path.write_bytes(changed.encode())
        for entry in table.read()[:1]:
            assert state_of(table, device, entry) in ("current", "stale", "failed", "retired")
        return by_prediction(family, device, problem, table.read())

    results = accepted(predict, enumerate([*mutations([text], 100), *with_other_values(text, 60)]))
    assert any(results) and all(prediction.seconds >= 0 for predictions in results for prediction in predictions)


@pytest.mark.parametrize("seconds", [1e-320, 1e308])
def test_an_impossible_time_is_not_understood(seconds, tuned):
    table, _ = store(tuned, target("h100"), FAMILIES["gemm"].problem(8), {"variant": "naive"})
    edit(table, lambda document: document["entries"][0].update(seconds=seconds))
    assert not table.read() and "seconds" in table.unknown()[0].reason
