"""`autotune.quantize`, and products with what it gives."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import cli, cli_json, integers, recorded_rows, store

import autotune
from autotune.backends.targets import target
from autotune.commands.shape_lists import listed
from autotune.errors import InputError, OperandTypeError
from autotune.kernels.gemm.family import GEMM
from autotune.store.dispatch import choose

ml_dtypes = pytest.importorskip("ml_dtypes")
SCHEMES = [("int4", 128, False), ("int4", 32, True), ("int8", None, False), ("int8", 64, True), ("float8", 128, False)]
each_scheme = pytest.mark.parametrize("scheme", SCHEMES, ids=str)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def nearest_values(b, dtype, group, zero_point):
    """The definition of rounding to nearest, a group at a time. Also gives the step between neighbouring values."""
    values, steps, levels = [], [], {"int4": 15, "int8": 255}.get(dtype)
    for part in np.split(b.astype(float), range(group or len(b), len(b), group or len(b))):
        low, high = np.minimum(part.min(0), 0), np.maximum(part.max(0), 0)
        scale = (high - low) / levels if zero_point else abs(part).max(0) / (levels // 2 if levels else 448)
        if zero_point:
            zero = np.rint(-low / scale)
            rounded = np.clip(np.rint(part / scale) + zero, 0, levels) - zero
        else:
            rounded = np.rint(part / scale) if levels else (part / scale).astype(ml_dtypes.float8_e4m3fn).astype(float)
        values.append(scale * rounded)
        steps.append(np.broadcast_to(scale * (1 if levels else 32), part.shape))
    return np.vstack(values), np.vstack(steps)


@each_scheme
def test_weights_are_rounded_to_nearest(library, scheme):
    b = normal(301, 45) * np.geomspace(1e-6, 1e6, 45, dtype="float32")
    for given in (library.put(b), library.put(b.T.copy()).T):
        weights = autotune.quantize(given, *scheme, device=library.device)
        found, (expected, steps) = weights.dequantize(device=library.device), nearest_values(b, *scheme)
        found = library.get(found.T).T
        assert (weights.shape, found.dtype) == (b.shape, np.float32)
        assert np.isclose(found, expected, rtol=1e-6, atol=0).mean() > 0.999  # A tie may go either way.
        assert (abs(found - b) <= 0.501 * steps).all()


def test_every_float8_survives_and_ties_go_to_even(device):
    values = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype("float32")
    b = np.concatenate([values, -values, (values[1:] + values[:-1]) / 2])[:, None]
    found = autotune.quantize(b, "float8", None, device=device).dequantize(device=device)
    assert_array_equal(found, b.astype(ml_dtypes.float8_e4m3fn).astype("float32"))


@each_scheme
def test_the_size_and_groups_of_zeros_or_of_extremes(device, scheme):
    b = normal(512, 6)
    b[:, 0], b[:128, 1], b[:, 2], b[:, 3] = 0, 0, 3e38 * np.sign(b[:, 2]), 1e-44
    weights = autotune.quantize(b, *scheme, device=device)
    found = weights.dequantize(device=device)
    assert not found[:, 0].any() and not found[:128, 1].any() and (abs(found[:, 3]) < 1e-37).all()
    assert_allclose(found[:, 2], b[:, 2], rtol=0.07)
    assert weights.nbytes == b.size // (2 if scheme[0] == "int4" else 1) + b.size // (scheme[1] or 512) * (
        4 + scheme[2]
    )


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("scheme", SCHEMES[::2], ids=str)
def test_products_are_exact_on_small_integers(library, scheme, dtype):
    largest = {"int4": 7, "int8": 127, "float8": 448}[scheme[0]]
    b = integers((200, 37), dtype)
    b[::128] = largest
    weights = autotune.quantize(library.put(b), *scheme, device=library.device)
    for shape in [(200,), (3, 200), (2, 2, 200), (150, 200)]:
        for seed in range(2):  # The second call takes the fast path, where there is one.
            a = integers(shape, dtype, seed)
            found = library.gemm(library.put(a), weights, out_dtype="float32")
            assert_array_equal(library.get(found), a.astype(float) @ b)


@pytest.mark.exhaustive
@pytest.mark.parametrize("rows", [2, 100])
def test_the_epilogues_apply(library, rows):
    a, bias, old = normal(rows, 130), normal(50, seed=1), normal(rows, 50, seed=2)
    weights = autotune.quantize(library.put(normal(130, 50, seed=3) / 8), "int4", 32, True, device=library.device)
    z = a.astype(float) @ library.get(weights.dequantize(device=library.device).T).T
    put, gate = library.put, (z + bias)[:, :25]
    cases = [
        (
            {"out": put(old), "alpha": 2, "beta": -1, "bias": put(bias), "activation": "relu"},
            (2 * z - old + bias).clip(0),
        ),
        ({"bias": put(bias), "activation": "swiglu"}, gate / (1 + np.exp(-gate)) * (z + bias)[:, 25:]),
        ({"epilogue": lambda z, x: np.tanh(z) * x, "operands": [put(old)]}, np.tanh(z) * old),
        ({"out": put(old.T.copy()).T, "alpha": 0, "beta": 2}, 2 * old),
        ({"out": put(old.T.copy()).T, "residual": put(old)}, z + old),
    ]
    for options, expected in cases:
        found = library.gemm(put(a), weights, **options)
        found = library.get(found.T).T if "out" in options and "bias" not in options else library.get(found)
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_views_of_a_and_empty_products(device):
    weights = autotune.quantize(normal(70, 9), "int8", 32, device=device)
    b, a = weights.dequantize(device=device), normal(4, 3, 5, 141)
    for view in (
        a[..., 1::2],
        a[:, :, 0, :70].transpose(1, 0, 2),
        np.asfortranarray(a[0, 0, :, :70]),
        a[0, :0, 0, :70],
    ):
        assert_allclose(autotune.gemm(view, weights, device=device), view @ b, atol=2e-5)
    copy = pickle.loads(pickle.dumps(weights))
    assert_array_equal(copy.dequantize(device=device), b)


def test_what_lies_beyond_a_row_of_a_does_not_reach_the_result(device):
    a = np.full((2, 256), np.nan, "float32")
    a[:, :100] = 1
    weights = autotune.quantize(np.full((100, 3), 7, "float32"), "int4", device=device)
    assert_array_equal(autotune.gemm(a[:, :100], weights, device=device), np.full((2, 3), 700))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((np.array([[1, np.inf]]), "int4"), InputError, "finite"),
        ((np.array([[np.nan], [1]], "float16"), "float8"), InputError, "finite"),
        ((np.ones(4), "int4"), InputError, "a matrix"),
        ((np.ones((0, 4)), "int4"), InputError, "not empty"),
        ((np.ones((4, 4), int), "int4"), OperandTypeError, "got int64"),
        (([[1.0]], "int4"), OperandTypeError, "got list"),
        ((np.ones((4, 4)), "int2"), InputError, "int4, int8, float8"),
        ((np.ones((4, 4)), "float8_e5m2"), InputError, "int4, int8, float8"),
        ((np.ones((4, 4)), None), InputError, "int4, int8, float8"),
        ((np.ones((4, 4)), "int4", 48), InputError, "32, 64 or 128"),
        ((np.ones((4, 4)), "int4", "128"), InputError, "whole number"),
        ((np.ones((4, 4)), "float8", 32, True), InputError, "no zero point"),
    ],
)
def test_bad_weights_and_schemes_are_refused(arguments, error, words):
    with pytest.raises(error, match=words):
        autotune.quantize(*arguments)


def test_bad_products_are_refused():
    weights, a = autotune.quantize(normal(40, 7), "int4"), normal(2, 40)
    for operands, options, words in [
        ((a[:, :39], weights), {}, r"\(2, 39\) and \(40, 7\)"),
        ((a.astype(float), weights), {}, "got float64"),
        ((a.astype("int8"), weights), {}, "got int8"),
        ((a, weights), {"out_dtype": "float64"}, "got float64"),
        ((a, weights), {"activation": "swiglu"}, "even width"),
        ((a, weights), {"b_scale": 2}, "both int8 or both float8"),
        ((weights, a.T), {}, "only be `b`"),
    ]:
        with pytest.raises(autotune.Error, match=words):
            autotune.gemm(*operands, **options)


def test_a_loaded_kernel_keeps_to_its_scheme(cpu):
    a, b = np.array([[448, 17]], "float32"), np.array([[0], [448]], "float32")
    kernel = autotune.load("gemm", (1, 1, 2), device=cpu, quantized="float8", activations="float8")
    assert kernel(a, autotune.quantize(b, "float8", None, device=cpu)).item() == 16 * 448
    for other in (b, autotune.quantize(b, "int8", None, device=cpu)):
        with pytest.raises(OperandTypeError, match="not quantized in that way"):
            kernel(a, other)


def test_a_shape_lists_own_column_named_group_is_passed_over(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m,n,k,group,quantized\n8,8,8,attention,\n1,8,64,32,INT4\n")
    problems, _ = listed("gemm", path, {})
    assert [(problem.quantized, problem.group) for problem in problems] == [("", 0), ("int4", 32)]


@pytest.mark.parametrize(
    ("card", "variant"), [("h100", "weight_only_mma"), ("a100", "weight_only_mma"), ("arc-a750", "weight_only")]
)
def test_untuned_few_rows_read_the_weights_as_they_are_and_many_rows_unpack_them(tuned, card, variant):
    def chosen(rows):
        return choose(
            GEMM, target(card), GEMM.problem((rows, 4096, 4224), "float16", quantized="int4", group=64), tuned
        )

    assert [chosen(rows).config["variant"] for rows in (1, 4)] == [variant] * 2
    assert chosen(16384).plan.launches[0].name == "unpack_b"
    assert card != "h100" or (chosen(16384).origin, chosen(16384).config["variant"]) == ("nearest", "wgmma")


def test_an_entry_for_quantized_weights_serves_no_other_product(tuned):
    device = target("a100")
    store(tuned, device, problem := GEMM.problem(512, "float16", quantized="int8"), {"variant": "mma"})
    others = [GEMM.problem(512, "float16", layout="row,col", weights=True), GEMM.problem(512, "int8")]
    assert [choose(GEMM, device, p, tuned).origin for p in (problem, *others)] == ["exact", "default", "default"]


@pytest.mark.exhaustive
def test_a_recording_is_tuned_loaded_verified_and_emitted(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_RECORD", str(path := tmp_path / "shapes.csv"))
    a, weights = normal(2, 160), autotune.quantize(normal(160, 24), "int4", None, True, device=cpu)
    expected = autotune.gemm(a, weights, device=cpu)
    (row,) = recorded_rows(path)
    monkeypatch.delenv("AUTOTUNE_RECORD")
    assert (row["quantized"], row["group"], row["zero_point"]) == ("int4", "0", "yes")
    cli("gemm", "--shapes", path, "--device", cpu.id, "--trials", 2)
    kernel = autotune.load(
        "gemm", (2, 24, 160), device=cpu, require="exact", quantized="int4", group=None, zero_point=True
    )
    assert_allclose(kernel(a, weights), expected, atol=1e-4)
    assert [result["result"] for result in cli_json("verify", "gemm", "--device", cpu.id)["results"]] == ["passed"]
    options = kernel._problem.options.split()
    assert "gemm(" in cli("emit", "gemm", *options, "--target", "arc-a750").stdout
    assert "which `bench` times" in cli("explain", "gemm", *options, "--device", cpu.id, status=2).stderr
