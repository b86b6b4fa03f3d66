"""Reading trees, abundance tables and copy numbers, and writing distance matrices."""

import gzip
import io
import json
import random
import shutil
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from autotune.errors import InputError, OperandTypeError
from autotune.formats.copy_numbers import load_copy_numbers
from autotune.formats.files import LIMITS
from autotune.formats.matrices import matrix_writer
from autotune.formats.samples import load_samples
from autotune.formats.trees import load_tree

NEWICK = "((A_x:0.1,B:0.2)0.9:0.3,(s__C:0.4,1:0.5,2:0.6):0.7);"
ORDER = "0 0.1 1 0.2 -1\n2 0.3 -1 0.4 -1\n"
CLEAN = "#OTU ID\tS1\t007\nA_x\t1.5\t0\nB\t4.5\t2\n"
ABUNDANCES = {"S1": {"A_x": 0.25, "B": 0.75}, "007": {"B": 1}}
BIOM = {"rows": [{"id": "A_x"}, {"id": "B"}], "columns": [{"id": "S1"}, {"id": "007"}], "matrix_type": "sparse"}
ENTRIES = [[0, 0, 1.5], [1, 0, 4.5], [1, 1, 2]]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def tree(save):
    return load_tree(save(NEWICK, "tree.nwk"))


def abundances(table, tree, *options):
    names, rows = load_samples(table, tree, *options)
    assert rows.shape == (len(names), len(tree.parents))
    return {
        name: {leaf: round(row[node], 9) for leaf, node in tree.leaves.items() if row[node]}
        for name, row in zip(names, rows.toarray(), strict=True)
    }


def test_newick(save):
    tree = load_tree(
        save("\ufeff[&R] (('it''s, (a)':1e-1, b c [x,(] : -2)95/1:3,\r\n ([(](d:1.5):0, e:1,f:2):4)r:9;\n")
    )
    assert tree.parents.tolist() == [2, 2, 8, 4, 7, 7, 7, 8, -1]
    assert tree.lengths.tolist() == [0.1, -2, 3, 1.5, 0, 1, 2, 4, 0]
    assert tree.leaves == {"it's, (a)": 0, "b c": 1, "d": 3, "e": 5, "f": 6}


def test_a_tree_of_100_000_levels(save):
    tree = load_tree(save("(" * 100_000 + "a:1" + "):1" * 100_000 + ";"))
    assert tree.parents.tolist() == [*range(1, 100_001), -1]


def test_missing_lengths_are_zero(save):
    with pytest.warns(UserWarning, match="1 of its 2 branches"):
        assert load_tree(save("(a:1,b);")).lengths.tolist() == [1, 0, 0]


def test_order_file_with_a_forest(save):
    tree = load_tree(save(ORDER + "\n3 2 4 -1 -1\n"), save("a\r\nb\r\nc\r\nd\r\ne\r\n", "ids"))
    assert tree.parents.tolist() == [5, 5, 6, 7, 7, 6, -1, -1]
    assert tree.lengths.tolist() == [0.1, 0.2, 0.3, 2, -1, 0.4, 0, 0]
    assert list(tree.leaves) == list("abcde")


@pytest.mark.parametrize(
    ("content", "ids", "cause"),
    [
        ("(a,b);", None, "no branch lengths"),
        ("(a:1,\nb:nan);", None, "line 2, character 3: a branch length"),
        ("(a:1,b:1,b:1);", None, "two leaves named 'b'"),
        ("((a:1,b:1", None, "2 of its brackets open"),
        ("(a:1,b:1));", None, "outside all brackets"),
        ("(a:1,'b:1);", None, "never closed"),
        ("(a:1,b:1);(a:1,b:1);", None, "one tree"),
        (NEWICK, "a", "leave out the id file"),
        (CLEAN, None, "neither a Newick"),
        (NEWICK.encode("utf-16"), None, "UTF-8"),
        (gzip.compress(NEWICK.encode(), mtime=0)[:-9], None, "cannot read"),
        (b"PK\3\4", None, "zip archive"),
        (ORDER, None, "id file .* is needed"),
        (ORDER, "a\nb", "line 2: there is no leaf 2"),
        (ORDER, "a\nb\nc\nd", "only 3 of the 4"),
        (ORDER, "a\nb\na", "line 3: 'a' is also on line 1"),
        (ORDER + "1 2", "a\nb\nc", "line 3: expected the five"),
        ("0 1 1 nan -1", "a\nb", "line 1: a branch length"),
        ("0 1 -1 1 -1", "a", "line 1: the slot -1 is read before"),
        ("0 1 1 1 -1\n-1 1 -1 1 -2", "a\nb", "line 2: the slot -1 is read twice"),
        ("0 1 1 1 -1\n-1 1 1 1 -2", "a\nb", "line 2: the leaf 1 is used twice"),
    ],
)
def test_refused_trees(save, content, ids, cause):
    with pytest.raises(InputError, match=cause):
        load_tree(save(content), ids and save(ids, "ids"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "# From biom\n#OTU ID\tS1\t007\ttaxonomy\nA_x\t1.5\t0\tk__B; p__F\n# note\nB\t4.5\t2\t\n",
        "Study 12;;;\n;;;\nid;S1;007;\nA_x;1,5;0;\nB;4,5;2;\nTotal;6;2;\n",
        'SampleID,"a x",OTU_B,Sum\n"S1","1,5","4,5",6\n007,0,2,2\nTotal,"1,5","6,5",8\n',
        '"S1" "007"\n"A_x" 1.5 0\n"B" 4.5 2\n',
        ",OTU ID,S1,007\n0,A_x,25%,0\n1,B,0.75,2\n",
        "S1,007,OTU ID,Notes\n1.5,0,A_x,\n4.5,2,B,checked\n",
        json.dumps(BIOM | {"data": ENTRIES}, indent=1),
        json.dumps(BIOM | {"matrix_type": "dense", "data": [[1.5, 0], [4.5, 2]]}),
    ],
)
def test_table_formats_and_dialects(save, tree, content):
    assert list(abundances(save(content), tree).items()) == list(ABUNDANCES.items())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("4.5", "-1"), "row 'B', column 'S1': .* not negative"),
        (CLEAN.replace("4.5", "nan"), "row 'B', column 'S1': .* finite"),
        (CLEAN.replace("4.5", ""), "line 3, column 'S1': the cell is empty"),
        (CLEAN.replace("4.5", "4_5"), "line 3, column 'S1': '4_5' is not"),
        (CLEAN.replace("4.5", "4,5"), "line 3: '4,5' has a comma"),
        (CLEAN.replace("007", "S1"), "samples 1 and 2 are both 'S1'"),
        (CLEAN + "B\t1\t1", "'B' appears twice"),
        (CLEAN + "OTU_B\t1\t1", "same leaf"),
        (CLEAN + "s__C\t1", "line 4 has 2 of"),
        (CLEAN + "s__C\t1\t1\t1", "line 4: .* no heading"),
        ("id;S1\nB;1.234\n", "decimals or thousands"),
        ("A_x\t5\t6\nB\t7\t8\n", "lacks the samples' names"),
        ("id\tS1\nZ\t1\n", "names no leaf"),
        ("id\t1\t2\n1\t3\t4\n2\t5\t6\n", "either could be the samples"),
        ('id,"S\t1"\nB,1\nA_x,1\n', "holds a tab"),
        (NEWICK, "swapped"),
        ("", "not a table"),
        (json.dumps(BIOM | {"data": [[2, 0, 1]]}), "entry 1 of `data`"),
        (json.dumps(BIOM | {"data": [[0, 0], [1, 1, 1, 1]]}), "three numbers"),
    ],
)
def test_refused_tables(save, tree, content, cause):
    with pytest.raises(InputError, match=cause):
        load_samples(save(content), tree)


def test_damaged_files_give_one_line_errors(save, tree):
    ids, rng, messages = save("a\nb\nc", "ids"), random.Random(1), []
    readers = [(NEWICK, load_tree), (ORDER, lambda path: load_tree(path, ids)), ("a\t1\nb\t2\n", load_copy_numbers)]
    for text in (CLEAN, CLEAN.replace("\t", ","), json.dumps(BIOM | {"data": ENTRIES})):
        readers.append((text, lambda path: load_samples(path, tree)))
    for text, read in readers * 150:
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice("\t\n ,;:()[]'\"#-.e09\xa0\f") + text[at + rng.randrange(4) :]
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                read(save(text))
        except InputError as error:
            messages.append(str(error))
    assert messages and not [message for message in messages if "\n" in message]


def test_numbered_samples(save, tree):
    assert abundances(save("id\t1\t2\nA_x\t1\t0\nB\t0\t0\n"), tree) == {"1": {"A_x": 1}, "2": {}}
    assert abundances(save("#OTU ID\t1\t2\n1\t0\t4\n2\t5\t4\n"), tree) == {"1": {"2": 1}, "2": {"1": 0.5, "2": 0.5}}


def test_odd_sample_names_survive(save, tree):
    names = ['"a" b', "<i>", "../x", "#7", "Total"]
    table = save("id\tB\n" + "".join(f"{name}\t1\n" for name in names))
    assert load_samples(table, tree).names == names


def test_metaphlan_counts_one_rank(save, tree):
    rows = [("UNCLASSIFIED", 20), ("k__B", 80), ("k__B|s__D", 80), ("k__B|s__D|t__SGB1", 20)]
    rows += [("k__B|s__D|t__SGB2_group", 50), ("k__B|s__D|t__SGB9", 10)]
    top = (
        "#mpa_vJun23\n#SampleID\tMetaphlan_Analysis\n#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species\n"
    )
    profile = save(top + "".join(f"{name}\t2|1\t{value}\t\n" for name, value in rows), "gut.tsv")
    merged = save("#mpa_v30\nclade_name\tNCBI_tax_id\tgut\n" + "".join(f"{name}\t2\t{value}\n" for name, value in rows))
    for table in (profile, merged):
        with pytest.warns(UserWarning, match="2 of 4 features, with 30% of") as caught:
            assert abundances(table, tree, None, "all") == {"gut": {"1": 0.2, "2": 0.5}}
        assert [warning.filename for warning in caught] == [__file__]


def test_copy_numbers(save, tree):
    for source in (save("A_x 1\nB 3\n", "bare"), save("#OTU_IDs\tCount\nA_x\t1\nB\t3\n", "headed"), {"A_x": 1, "B": 3}):
        assert load_copy_numbers(source) == {"A_x": 1, "B": 3}
    assert abundances(save(CLEAN), tree, {"A_x": 1, "B": 3})["S1"] == {"A_x": 0.5, "B": 0.5}
    with pytest.warns(UserWarning, match="no copy number for 1 of"):
        assert abundances(save(CLEAN), tree, {"B": 3})["S1"] == {"A_x": 0.5, "B": 0.5}
    with pytest.raises(InputError, match="'B' must be a positive"):
        load_copy_numbers({"B": 0})
    with pytest.raises(InputError, match="line 2, column 'Count': 'n/a'"):
        load_copy_numbers(save("#OTU_IDs\tCount\nA_x\tn/a\nB\t3\n"))


def test_objects_of_other_libraries(save, tmp_path):
    pandas, skbio, biom, h5py = map(pytest.importorskip, ("pandas", "skbio", "biom", "h5py"))
    tree = load_tree(skbio.TreeNode.read(io.StringIO(NEWICK)))
    assert tree.parents.tolist() == [2, 2, 7, 6, 6, 6, 7, -1]
    frame = pandas.DataFrame({"S1": [1.5, 4.5], "007": [0.0, 2]}, index=["A_x", "B"])
    table = biom.Table(frame.to_numpy(), frame.index, frame.columns)
    with h5py.File(tmp_path / "t.biom", "w") as file:
        table.to_hdf5(file, "a test")
    hdf5 = (tmp_path / "t.biom").read_bytes()
    sources = [frame, frame.T, frame.astype(pandas.SparseDtype(float, 0)), frame.reset_index(names="#OTU ID"), table]
    for source in [*sources, tmp_path / "t.biom", save(gzip.compress(hdf5), "t.gz"), save(table.to_json("a test"))]:
        assert abundances(source, tree) == {"S1": {"A x": 0.25, "B": 0.75}, "007": {"B": 1}}
    with pytest.raises(InputError, match="not a valid BIOM"):
        load_samples(save(hdf5[:2000]), tree)


def test_hdf5_without_h5py(save, tree, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"needs h5py: .* install .*h5py"):
        load_samples(save(b"\x89HDF\r\n\x1a\n"), tree)


def test_wrong_types_and_limits(save, tree, monkeypatch):
    for read in (load_tree, load_copy_numbers, lambda table: load_samples(table, tree)):
        with pytest.raises(OperandTypeError, match="got int"):
            read(1)
    with pytest.raises(InputError, match="limit of 4,194,304 leaves"):
        load_tree(save("(" + "," * 2**22 + ");"))
    monkeypatch.setitem(LIMITS, "samples", 1)
    with pytest.raises(InputError, match="limit of 1 samples"):
        load_samples(save(CLEAN), tree)


def test_both_forms_of_a_real_tree_agree(data):
    folder = data / "similarity/trees/metaphlan3"
    newick, order = load_tree(folder / "tree.nwk.gz"), load_tree(folder / "order.txt.gz", folder / "id.txt.gz")
    assert len(order.leaves) == 10_430 and newick.leaves.keys() == order.leaves.keys()
    assert np.allclose(np.sort(newick.lengths), np.sort(order.lengths), atol=1e-5)


@pytest.mark.parametrize("name", ["d.tsv", "d.tsv.gz"])
def test_text_output_matches_printf(tmp_path, name):
    values = (10 ** np.random.default_rng(0).uniform(-6, 0, (3, 20_000))).astype(np.float32)
    values[0, :10] = [0, 1, 0.5, 0.1, 0.01, 0.001, 1e-4, 0.9999996, 0.09999999, 1e-40]
    columns = [f"c{at}" for at in range(20_000)]
    with matrix_writer(tmp_path / name, ["007", "é", "<b>"], columns, square=False) as write:
        write(values[:1])
        write(values[1:])
    with (gzip.open if name.endswith(".gz") else open)(tmp_path / name, "rt", encoding="utf-8") as file:
        header, *rows = (line.removesuffix("\n").split("\t") for line in file)
    assert header == ["", *columns] and [row[0] for row in rows] == ["007", "é", "<b>"]
    assert [row[1:] for row in rows] == [[f"{value:g}" for value in row] for row in values.tolist()]


def test_npy_output(tmp_path):
    with matrix_writer(tmp_path / "d.NPY", ["a"], ["b", "c"], square=False) as write:
        write(np.array([[0.5, 1]], np.float32))
    assert np.load(tmp_path / "d.NPY").tolist() == [[0.5, 1]]
    assert [(tmp_path / f"d.{side}.txt").read_text() for side in ("samples", "against")] == ["a\n", "b\nc\n"]


def test_a_formula_is_written_unchanged(tmp_path):
    with (
        pytest.warns(UserWarning, match="formula"),
        matrix_writer(tmp_path / "d", ["=1"], ["=1"], square=True) as write,
    ):
        write(np.zeros((1, 1), np.float32))
    assert (tmp_path / "d").read_text() == "\t=1\n=1\t0\n"


@pytest.mark.parametrize("name", ["d.npy", "d.tsv"])
def test_failure_leaves_the_older_output(tmp_path, save, monkeypatch, name):
    path = save("older", name)
    before = set(tmp_path.iterdir())

    def interrupt(path):
        with matrix_writer(path, ["a"], ["a"], square=True) as write:
            write(np.zeros((1, 1), np.float32))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt(path)
    with pytest.raises(InputError, match="is a folder"):
        interrupt(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
    with pytest.raises(InputError, match="the disk has"):
        interrupt(path)
    assert path.read_text() == "older" and set(tmp_path.iterdir()) == before
