"""Unusual arguments work, or raise an `autotune.Error` that names the cause."""

import multiprocessing
import pickle
import re
import shlex
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support import ROOT, cli_json, integers, store

import autotune
from autotune.kernels.gemm.family import GEMM
from autotune.runtime.tracing import trace

A = integers((4, 4))


@pytest.mark.parametrize(("name", "value"), [("precision", []), ("device", []), ("tuned", 3), ("tuned", "a\0")])
def test_settings_of_a_wrong_type(name, value):
    calls = [lambda **given: autotune.gemm(A, A, **given), lambda **given: autotune.load("gemm", 4, **given)]
    if name != "precision":
        calls += [lambda **given: autotune.fft.fft(A, **given), lambda **given: autotune.tune("fft", [4], **given)]
    for call in calls:
        with pytest.raises(autotune.Error, match=name):
            call(**{name: value})


@pytest.mark.parametrize("value", ["no", "", 2, [False]])
def test_weights_is_true_or_false(value):
    for call, size in [(autotune.load, 4), (autotune.tune, [4])]:
        with pytest.raises(autotune.Error, match="`weights` is True or False"):
            call("gemm", size, weights=value)
    assert [GEMM.problem(4, weights=flag).weights for flag in (np.True_, 1, 0, None)] == [True, True, False, False]


def test_42_dimensions(cpu):
    a = integers((3, *(1,) * 39, 4, 4))
    b = integers((2, 4, 4), seed=1)
    np.testing.assert_array_equal(autotune.gemm(a, b, device=cpu), a @ b)


def test_a_deep_epilogue():
    def nested_roots(z):
        for _ in range(1500):
            z = np.sqrt(z)
        return z

    epilogue, _, _ = trace(nested_roots, ())
    assert len(epilogue.body("float", approximate=False)) == 1500


def test_a_number_beyond_any_float():
    with pytest.raises(autotune.Error, match="too large for a float"):
        autotune.gemm(A, A, epilogue=np.add, operands=[10**400])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", ["b", "bias"])
@pytest.mark.parametrize("convert", ["to_sparse", "to_sparse_csr"])
def test_a_sparse_tensor_with_a_gate(name, convert):
    dense = pytest.importorskip("torch").ones(4, 4)
    with pytest.raises(autotune.Error, match="not sparse"):
        autotune.gemm(**{"a": dense, "b": dense, name: getattr(dense, convert)()}, activation="swiglu")


@pytest.mark.exhaustive
def test_loaded_kernels_run_in_a_process_pool(cpu, tmp_path):
    (tree := tmp_path / "tree.nwk").write_text("(a:0.1,b:0.2);")
    (table := tmp_path / "table.tsv").write_text("#OTU ID\tx\ty\na\t1\t0\nb\t1\t2\n")
    spectrum = np.fft.rfft(A[0])
    calls = [
        (autotune.load("gemm", 4, device=cpu, activation="relu"), A, A),
        (autotune.load("fft", 4, "float32", cpu, inverse=True, norm="forward"), spectrum),
        (autotune.load(ROOT / "examples" / "square.py", 4, device=cpu), A[0]),
        (similarity := autotune.load("similarity", tree=tree, device=cpu), table),
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        product, signal, squares, matrix = (pool.submit(*call).result() for call in calls)
    np.testing.assert_array_equal(product, np.maximum(A @ A, 0))
    np.testing.assert_allclose(signal, 4 * A[0], atol=1e-5)
    np.testing.assert_array_equal(squares, A[0] ** 2)
    np.testing.assert_array_equal(matrix.distances, similarity(table).distances)


def test_a_pickled_kernel_keeps_its_config(cpu, tuned):
    table, _ = store(tuned, cpu, GEMM.problem(4), {"variant": "naive"})
    pickled = pickle.dumps(autotune.load("gemm", 4, device=cpu))
    table.path.unlink()
    kernel = pickle.loads(pickled)
    assert (kernel.origin, kernel.config["variant"]) == ("exact", "naive")


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("dtype", ["complex64", "float32"])
def test_shifts_keep_the_kind_of_array(library, name, dtype):
    host = np.arange(60).reshape(3, 1, 4, 5).astype(dtype)
    x = library.put(host)
    for axes in (None, -1, (0, 2), [3, 3]):
        shifted = getattr(autotune.fft, name)(x, axes)
        assert type(shifted) is type(x)
        np.testing.assert_array_equal(library.get(shifted), getattr(np.fft, name)(host, axes), strict=True)
    with pytest.raises(autotune.Error, match="axis 4"):
        getattr(autotune.fft, name)(x, 4)


def test_the_command_in_a_warning_tunes_a_misaligned_operand(cpu):
    a = integers((8, 8))
    b = integers(65)[1:].reshape(8, 8)
    with pytest.warns(autotune.UntunedWarning, match="8x8x8 float32 aligned ac is not tuned") as warned:
        autotune.gemm(a, b, device=cpu)
    command = shlex.split(re.search("To tune it: autotune (.*)", str(warned[0].message))[1])
    (result,) = cli_json(*command, "--trials", 1, "--set", "variant=naive")["results"]
    assert result["problem"]["aligned"] == "ac"
    assert autotune.load("gemm", 8, device=cpu, aligned="ac").origin == "exact"


@pytest.mark.parametrize(("size", "fresh"), [(8, "abc"), ((8, 7, 8), "a"), (7, "none")])
def test_problems_that_differ_in_alignment_differ_in_name(size, fresh):
    problems = {letters: GEMM.problem(size, aligned=letters) for letters in ("none", "a", "bc", "abc")}
    assert len(set(map(str, problems.values()))) == len({problem.options for problem in problems.values()}) == 4
    assert problems[fresh] == GEMM.problem(size) and "aligned" not in str(problems[fresh])
