"""`autotune.gemm` against NumPy, for each kind of array on each device."""

import concurrent.futures

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from libraries import Library, strided
from numpy.testing import assert_array_equal
from support import integers

import autotune


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_any_views_as_numpy(library, dtype):
    thorough = dtype == "float32" or library.on_cuda

    @settings(max_examples=40 if thorough else 4)
    @given(st.data(), mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=17))
    def check(data, shapes):
        alpha, beta = data.draw(st.sampled_from([(1, 0), (-2, 0), (0.5, 2)]))
        backwards = library.name != "torch"
        pairs = [strided(data.draw, s, dtype, backwards=backwards, repeats=True) for s in shapes.input_shapes]
        pairs.append(strided(data.draw, shapes.result_shape, dtype, backwards=backwards, repeats=False))
        (_, a), (_, b), (base, c) = pairs
        for _ in range(2):  # The second call may take the fast path.
            flats = [library.put(flat) for flat, _ in pairs]
            operands = [library.view(flat, view, host) for flat, (host, view) in zip(flats, pairs, strict=True)]
            assert library.gemm(*operands, alpha=alpha, beta=beta) is operands[2]
            kept = c.copy()
            c[...] = alpha * (a @ b) + beta * c
            assert_array_equal(library.get(flats[2]), base)  # so nothing outside the view was written
            c[...] = kept

    check()


def test_result_is_of_the_operands_kind(library):
    a, b = integers((2, 1, 5, 7)), integers((3, 7, 4), seed=1)
    result = library.gemm(left := library.put(a), library.put(b))
    assert type(result) is type(left)
    assert_array_equal(library.get(result), a @ b, strict=True)


def test_zero_factors_hide_nan(library):
    a, nan = integers((8, 8)), np.full((8, 8), np.nan, "float32")
    assert_array_equal(library.get(library.gemm(*map(library.put, (a, a, nan)))), a @ a)
    assert_array_equal(library.get(library.gemm(*map(library.put, (nan, nan, a)), alpha=0, beta=2)), 2 * a)
    assert_array_equal(library.get(library.gemm(*map(library.put, (nan, nan, nan)), alpha=0)), 0 * a)


@pytest.mark.parametrize(("a", "b"), [((3, 0), (0, 4)), ((0, 5), (5, 4)), ((3, 5), (5, 0)), ((0, 3, 5), (5, 4))])
def test_empty_dimensions(library, a, b):
    a, b = integers(a), integers(b)
    c = integers((a @ b).shape)
    assert_array_equal(library.get(library.gemm(library.put(a), library.put(b))), a @ b, strict=True)
    assert_array_equal(library.get(library.gemm(*map(library.put, (a, b, c)), beta=3)), 3 * c, strict=True)


def test_output_may_overlap_an_input(library):
    a, b = integers((200, 200)), integers((200, 200), seed=1)
    library.gemm(*map(library.put, (a, b, a)))  # Separate arrays first, so that the next call may take the fast path.
    left, right = library.put(a), library.put(b)
    assert_array_equal(library.get(library.gemm(left, right, left, beta=1)), a @ b + a)
    both = library.put(np.vstack([b, a]))
    library.gemm(library.put(a), both[:200], both[100:300])
    assert_array_equal(library.get(both)[100:300], a @ b)


@pytest.mark.parametrize(
    "shapes", [((70_000, 2, 3), (70_000, 3, 2)), ((17_000_000, 1), (1, 2)), ((1, 2), (2, 9_000_000))]
)
def test_batches_and_grids_beyond_65535(device, shapes):
    a, b = (integers(shape, seed=seed) for seed, shape in enumerate(shapes))
    assert_array_equal(autotune.gemm(a, b, device=device), a @ b)


def test_views_that_span_more_than_2_to_the_31_elements(library):
    span = 2**31 + 2**28
    if library.name == "pyopencl" or (library.name == "torch" and not library.on_cuda):
        pytest.skip("it would touch all the memory")
    whole = np.zeros(span, "float16") if library.name == "numpy" else library.put(np.zeros(1, "float16")).repeat(span)
    a, c = (whole.reshape(18, -1)[:, start : start + 24] for start in (0, 64))
    values, b = integers((18, 24), "float16"), integers((24, 24), "float16", seed=1)
    a[...] = library.put(values)
    assert_array_equal(library.get(library.gemm(a, library.put(b))), values @ b)
    assert_array_equal(library.get(library.gemm(library.put(values), library.put(b), c)), values @ b)


def test_threads_at_once(library):
    def work(seed):
        a, b = integers((16, 6000), seed=seed), integers((6000, 16), seed=seed + 9)
        left, right = library.put(a), library.put(b)
        return all(np.array_equal(library.get(library.gemm(left, right)), a @ b) for _ in range(10))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_other_byte_orders_and_unaligned_memory(device):
    a = integers((6, 6))
    packed = np.zeros((6, 6), [("flag", "u1"), ("value", "f4")])
    packed["value"] = a
    assert_array_equal(autotune.gemm(a.astype(">f4"), packed["value"], device=device), a @ a, strict=True)
    for out in (packed["value"], a.astype(">f4")):
        assert_array_equal(autotune.gemm(a, a, out, beta=1, device=device), a @ a + a)


def test_bfloat16(device):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a = integers((9, 9))
    assert_array_equal(autotune.gemm(a.astype(bfloat16), a.astype(bfloat16), device=device), (a @ a).astype(bfloat16))


def test_torch_bfloat16_and_gradients(device):
    torch = pytest.importorskip("torch")
    a = Library("torch", device).put(integers((9, 9))).bfloat16()
    assert torch.equal(autotune.gemm(a, a.T, device=device), a @ a.T)
    with pytest.raises(ValueError, match="gradient"):
        autotune.gemm(a.requires_grad_(), a.T, device=device)
    with torch.no_grad():
        assert torch.equal(autotune.gemm(a, a, device=device), a @ a)
    saved, plain = a.detach().clone(), a.detach()
    for _ in range(2):
        loss = (a * saved).sum()
        autotune.gemm(plain, plain, saved, device=device)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward()
    with torch.inference_mode():
        assert torch.equal(autotune.gemm(plain + 0, plain, device=device), plain @ plain)


SQUARE = np.ones((3, 3), "float32")


@pytest.mark.parametrize(
    ("operands", "options", "kind", "words"),
    [
        ((SQUARE, SQUARE[:2]), {}, ValueError, r"\(3, 3\) and \(2, 3\)"),
        ((np.ones((2, 3, 3)), np.ones((4, 3, 3))), {}, ValueError, "cannot be multiplied"),
        ((np.ones(()), np.ones(())), {}, ValueError, "cannot be multiplied"),
        ((SQUARE, SQUARE, SQUARE[:2]), {}, ValueError, "`out` has shape"),
        ((SQUARE, SQUARE, np.broadcast_to(SQUARE[0], (3, 3))), {}, ValueError, "read-only"),
        ((SQUARE, SQUARE.astype("float64")), {}, TypeError, "float32 and float64"),
        ((SQUARE.astype("int32"),) * 2, {}, TypeError, "int32"),
        ((SQUARE, [[1.0]]), {}, TypeError, "list"),
        ((SQUARE, np.ma.masked_array(SQUARE)), {}, TypeError, "masked"),
        ((SQUARE, SQUARE), {"alpha": 1j}, TypeError, "real"),
        ([np.broadcast_to(np.float32(1), s) for s in [(1, 2**39), (2**39, 1)]], {}, MemoryError, "bytes"),
        ((SQUARE, SQUARE), {"beta": 1}, ValueError, "beta"),
        ((SQUARE, SQUARE), {"precision": "fast"}, ValueError, "unknown precision"),
        ((SQUARE, SQUARE), {"device": "abacus"}, ValueError, "no device matches"),
        ((np.ones((2**20, 1), "f"), np.ones((1, 2**20), "f")), {}, MemoryError, "4,398,046,511,104 bytes"),
    ],
)
def test_bad_calls(operands, options, kind, words):
    with pytest.raises(kind, match=words) as caught:
        autotune.gemm(*operands, **options)
    assert isinstance(caught.value, autotune.Error)
