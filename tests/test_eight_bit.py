"""Products of int8 and of float8, with each kind of scale."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import cli_json

import autotune
from autotune.kernels.gemm.quantization import MAX_INT8_K

ml_dtypes = pytest.importorskip("ml_dtypes")
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
M, N, K = 9, 256, 300
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def reseeded():
    """Makes a test's inputs independent of the tests that ran before it."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def drawn(shape, dtype):
    return rng.integers(-128, 128, shape, "int8") if dtype == "int8" else rng.normal(0, 9, shape).astype(dtype)


def spread(scale, shape):
    """Repeats each scale over the block that it is for."""
    scale = np.atleast_2d(np.asarray(scale, float))
    for axis, side in enumerate(shape, -2):
        if scale.shape[axis] not in (1, side):
            scale = scale.take(np.arange(side) // 128, axis)
    return scale


def assert_near(found, expected, tolerance=2e-6):
    assert found.shape == expected.shape and np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)


def accumulation_error(device, dtype):
    """Hopper's float8 instruction keeps about 13 bits in a sum over 128 of K."""
    return 2**-11 if "wgmma" in device.features and dtype != "int8" else 2e-6


def test_int8_is_exact(library):
    for left, right in [
        ((M, K), (K, N)),
        ((2, 1, 5, 7), (3, 7, 2)),
        ((K,), (K, 3)),
        ((4, 0), (0, 3)),
        ((M, K), (K, N)),  # A repeated call takes the fast path, where there is one.
    ]:
        a, b = drawn(left, "int8"), drawn(right, "int8")
        found = library.get(library.gemm(library.put(a), library.put(b)))
        assert found.dtype == np.int32
        assert_array_equal(found, a.astype(int) @ b)


def test_the_longest_int8_sum_is_exact_and_a_longer_one_is_refused(device):
    a = np.full((1, MAX_INT8_K + 1), -128, "int8")
    a[0, 1] = 1
    assert autotune.gemm(a[:, 1:], a.T[1:], device=device).item() == 128**2 * (MAX_INT8_K - 1) + 1
    with pytest.raises(autotune.Error, match="could overflow"):
        autotune.gemm(a, a.T, device=device)


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
@pytest.mark.parametrize("columns", [1, 200])
def test_every_float8_is_read_as_it_is(device, dtype, columns):
    a = np.arange(256, dtype=np.uint8).view(dtype)[:, None]
    found = autotune.gemm(a, np.ones((1, columns), E4M3), device=device)
    assert_array_equal(found, np.broadcast_to(a.astype("float32"), found.shape))


@pytest.mark.parametrize("dtype", ["int8", E4M3], ids=["int8", "float8"])
def test_each_kind_of_scale_with_each_other(device, dtype):
    a, b, old = drawn((M, K), dtype), drawn((N, K), dtype).T, rng.normal(0, 1e3, (M, N)).astype("float32")
    a_scales = [None, np.float32(0.5), rng.random((M, 1), "float32"), rng.random((M, 3), "float32")]
    b_scales = [np.array([0.25]), rng.random((1, N)).astype("float16"), rng.random((2, 3)).T]
    for a_scale, b_scale in itertools.product(a_scales, b_scales):
        left = a.astype(float) * (1 if a_scale is None else spread(a_scale, a.shape))
        expected = -2 * left @ (b.astype(float) * spread(b_scale, b.shape)) + 3 * old
        found = autotune.gemm(a, b, old.copy(), alpha=-2, beta=3, a_scale=a_scale, b_scale=b_scale, device=device)
        assert_near(found, expected, accumulation_error(device, dtype))


@pytest.mark.parametrize("b_scale", [(1, N), (3, 2)], ids=["columns", "blocks"])
def test_batches_and_epilogues_with_scales(device, b_scale):
    a, b, bias = drawn((2, M, K), E5M2), drawn((K, N), E4M3), rng.normal(size=N).astype("float32")
    scales = {
        "a_scale": rng.random((2, M, 3 if b_scale[0] > 1 else 1), "f") / 50,
        "b_scale": rng.random(b_scale, "f") / 9,
    }
    z = (a.astype(float) * spread(scales["a_scale"], (M, K))) @ (b.astype(float) * spread(scales["b_scale"], b.shape))
    gate, up = np.split(z + bias, 2, -1)
    found = autotune.gemm(a, b, bias=bias, activation="swiglu", device=device, **scales)
    assert_near(found, gate / (1 + np.exp(-gate)) * up, accumulation_error(device, E4M3))
    found = autotune.gemm(a, b, epilogue=lambda z: z * z - 1.5, out_dtype="float16", device=device, **scales)
    assert found.dtype == np.float16
    assert_allclose(found, z * z - 1.5, rtol=1e-3, atol=max(1e-3, accumulation_error(device, E4M3) * (z * z).max()))


def test_scales_beside_a_vector_and_for_each_matrix(device):
    a, b, rows = drawn((3, 3, 40), "int8"), drawn((3, 40, 6), "int8"), rng.random((3, 1), "f")
    columns, each, exact = rng.random((1, 6), "f"), rng.random((3, 1, 1), "f"), a.astype(float)
    assert_near(autotune.gemm(a, b[0, :, 0], a_scale=rows, device=device), exact @ b[0, :, 0] * rows.T)
    assert_near(autotune.gemm(a[0, 0], b, b_scale=columns, device=device), exact[0, 0] @ b * columns)
    assert_near(autotune.gemm(a[0, 0], b, a_scale=each, device=device), exact[0, 0] @ b * each[:, 0])
    gate, up = np.split(exact @ b * each / 1e4, 2, -1)
    found = autotune.gemm(a, b, a_scale=1e-4, b_scale=each, activation="swiglu", device=device)
    assert_near(found, gate / (1 + np.exp(-gate)) * up)


def test_views_that_need_a_copy(device):
    a, b, out = drawn((5, 40), "int8"), drawn((40, 14), "int8"), np.zeros((5, 14), "int32")
    autotune.gemm(a[::-1], b[:, ::2], out[:, ::2], device=device)
    assert_array_equal(out[:, ::2], a[::-1].astype(int) @ b[:, ::2])
    assert not out[:, 1::2].any()


def test_an_exact_product_stays_exact_after_a_scaled_one(library):
    a = library.put(drawn((8, 8), "int8"))
    dtypes = [library.get(library.gemm(a, a, alpha=alpha)).dtype.name for alpha in (2, 1, 1, 2)]
    assert dtypes == ["float32", "int32", "int32", "float32"]


def test_pytorchs_float8(library):
    if library.name != "torch":
        pytest.skip("it is for PyTorch")
    torch = pytest.importorskip("torch")
    a, b = (library.put(drawn(shape, E4M3).view("uint8")).view(torch.float8_e4m3fn) for shape in [(M, K), (N, K)])
    for scale in (0.5, 2):
        scales = {"a_scale": library.put(np.full((M, 1), scale, "f")), "b_scale": library.put(np.array(3, "f"))}
        found = library.gemm(a, b.T, out_dtype=torch.bfloat16, **scales)
        assert_near(library.get(found.double()), 3 * scale * library.get(a.double() @ b.double().T), 2**-8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"a_scale": np.ones(M, "f")}, r"shape \(9,\); it must be a scalar, or end in \(9, 1\) or \(9, 3\)"),
        ({"b_scale": np.ones((3, N), "f")}, r"\(1, 256\) or \(3, 2\)"),
        ({"b_scale": np.ones((2, 1, N), "f")}, "`b_scale` has shape"),
        ({"b_scale": np.ones((3, 2), "complex64")}, "got complex64"),
        ({"b_scale": "2"}, "an array or a real number"),
        ({"out_dtype": "int32", "a_scale": 2}, "int32 result takes no scale"),
        ({"out_dtype": "float64"}, "got float64"),
        ({"out": np.zeros((M, N), "f")}, "`out_dtype` sets"),
        ({"precision": "tf32"}, "is for float32"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(autotune.Error, match=words):
        autotune.gemm(drawn((M, K), "int8"), drawn((K, N), "int8"), **options)


def test_mixed_operands_are_refused():
    for a, b in [("int8", E4M3), (E4M3, "float16"), ("float32", "int8"), ("uint8", "uint8")]:
        with pytest.raises(autotune.Error, match="must share one dtype"):
            autotune.gemm(np.ones((2, 2), a), np.ones((2, 2), b))


@pytest.mark.exhaustive
def test_it_is_tuned_and_benchmarked(cpu):
    options = "gemm", "--dtype", "int8", "--size", "40x24x130", "--device", cpu.id
    assert cli_json(*options, "--trials", 2)["results"][0]["error"] == 0
    assert cli_json("bench", *options, "--no-naive")["results"][0]["origin"] == "exact"
    a, b = drawn((40, 130), "int8"), drawn((130, 24), "int8")
    kernel = autotune.load("gemm", (40, 24, 130), "int8", cpu, require="exact")
    assert_array_equal(kernel(a, b), a.astype(int) @ b)
    assert_array_equal(kernel(a, b, b_scale=0.5), a.astype(int) @ b / 2)
