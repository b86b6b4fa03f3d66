"""Input past a limit is refused before the work that it asks for is done."""

import gzip
import os

import numpy as np
import pytest

import autotune
from autotune.backends.targets import target
from autotune.errors import InputError, TableError, TooLargeError
from autotune.export.families import fft_contents
from autotune.formats import readers
from autotune.formats.files import LIMITS
from autotune.formats.samples import load_samples
from autotune.formats.trees import load_tree
from autotune.kernels.fft import tables
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.plan import Constant
from autotune.store.table import Table


@pytest.fixture
def tree(tmp_path):
    (path := tmp_path / "tree.nwk").write_text("((a:0.1,b:0.2):0.1,c:0.3);")
    return load_tree(path)


def table_text(rows, columns, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in [["id", *columns], *([x, *"1" * len(columns)] for x in rows)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("sizes", [[67108859], [4194301, 4194287, 4194277, 4194271]])
def test_an_export_computes_no_table_unless_all_fit(sizes, tuned, monkeypatch):
    monkeypatch.setattr(tables, "unit_roots", lambda *_: pytest.fail("a table was computed"))
    with pytest.raises(TooLargeError, match="limit of 256 MB"):
        fft_contents(target("v100"), tuned, [FFT.problem(size) for size in sizes])


@pytest.mark.parametrize("dtype", ["complex64", "float64"])
@pytest.mark.parametrize("size", [1000, 1009, 2 * 257, 1019, 40009, 2**17])
def test_a_table_knows_its_size(size, dtype):
    _, plan = FFT.default(target("v100"), FFT.problem(size, dtype, batch=64))
    constants = [x for launch in plan.launches for x in launch.arguments.values() if isinstance(x, Constant)]
    assert [x.nbytes for x in constants] == [np.asarray(x.make(*x.arguments)).nbytes for x in constants] != []


@pytest.mark.parametrize("separator", "\t, ")
@pytest.mark.parametrize("in_rows", [True, False])
def test_too_many_samples_are_refused_unparsed(tmp_path, tree, monkeypatch, in_rows, separator):
    monkeypatch.setitem(LIMITS, "samples", 1000)
    path, sides = tmp_path / "table", [[f"s{i}" for i in range(1000)], list("abc")]
    path.write_text(table_text(*sides[:: 1 if in_rows else -1], separator))
    assert len(load_samples(path, tree).names) == 1000
    sides[0] += [f"t{i}" for i in range(200)]
    path.write_text(table_text(*sides[:: 1 if in_rows else -1], separator))
    monkeypatch.setattr(readers, "read_abundances", lambda *_: pytest.fail("cells were parsed"))
    with pytest.raises(InputError, match="limit of 1,000 samples"):
        load_samples(path, tree)


@pytest.mark.parametrize("in_rows", [True, False])
def test_features_may_outnumber_the_limit_of_samples(tmp_path, tree, monkeypatch, in_rows):
    monkeypatch.setitem(LIMITS, "samples", 10)
    sides = [[*(f"f{i}" for i in range(500)), "a"], ["x", "y"]]
    (path := tmp_path / "table").write_text(table_text(*sides[:: 1 if in_rows else -1]))
    with pytest.warns(UserWarning, match="500 of 501 features"):
        assert load_samples(path, tree).names == ["x", "y"]


@pytest.mark.parametrize("rows", [0, 1, 50])
@pytest.mark.parametrize("blank", [b"\n", b" \t,\r\n"])
def test_endless_blank_lines(tmp_path, tree, monkeypatch, rows, blank):
    monkeypatch.setitem(LIMITS, "blank characters in a row", 2**21)
    start = table_text([f"s{i}" for i in range(rows)], "abc").encode() if rows else b""
    (path := tmp_path / "endless.gz").write_bytes(gzip.compress(start) + gzip.compress(blank * 2**20, 1) * 5)
    for read in (load_tree, lambda path: load_samples(path, tree)):
        with pytest.raises(InputError, match="blank characters in a row"):
            read(path)


def test_lines_keep_their_numbers_in_a_long_file(tmp_path, tree):
    (path := tmp_path / "table").write_text("id\ta\tb\nx\t1\t2" + "\n" * 3_000_000 + "y\t1\tnone")
    with pytest.raises(InputError, match="line 3000002, column 'b'"):
        load_samples(path, tree)


def test_endless_sizes():
    def sizes():
        yield from range(1, 200_000)
        pytest.fail("the sizes were read far past the limit")

    with pytest.raises(InputError, match="limit of 100,000 sizes"):
        autotune.tune("gemm", sizes())


def test_a_table_that_is_no_regular_file(tuned, cpu):
    table = Table(tuned, cpu.key, GEMM)
    table.path.parent.mkdir(parents=True)
    table.path.symlink_to(os.devnull)
    with pytest.raises(TableError, match="not a regular file"):
        autotune.load("gemm", 8, device=cpu)
