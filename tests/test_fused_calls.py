"""`autotune.gemm` with an epilogue, and the runtime's entries for fused products."""

import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from libraries import strided
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support import integers, store

import autotune
from autotune.backends.interface import View
from autotune.kernels.gemm.epilogue import LINEAR, Apply, AuxOperand, Epilogue, builtin_epilogue
from autotune.kernels.gemm.family import GEMM
from autotune.runtime.adapter import open_adapter
from autotune.runtime.gemm import bind_fused_gemm, fused_gemm, fused_problems
from autotune.runtime.tracing import trace

ACTIVATIONS = {
    None: lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z * special.expit(z),
    "gelu": lambda z: z * special.ndtr(z),
    "gelu_tanh": lambda z: z / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))),
    "swiglu": lambda z: ACTIVATIONS["silu"](np.split(z, 2, -1)[0]) * np.split(z, 2, -1)[1],
    "geglu": lambda z: ACTIVATIONS["gelu"](np.split(z, 2, -1)[0]) * np.split(z, 2, -1)[1],
}
BIASES = Epilogue(Apply("add", (Apply("add", (LINEAR, AuxOperand("bias", parts=3))), AuxOperand("residual"))))


@pytest.fixture
def naive(tuned):
    """Makes dispatch take the kernel that builds fastest on a CPU, since these tests are of the runtime."""
    for device in autotune.devices():
        for dtype in ("float16", "float32", "float64") if device.kind == "cpu" else ():
            store(tuned, device, GEMM.problem(16, dtype), {"variant": "naive"})


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bias_activation_and_residual(library, naive, activation):
    a, b, bias = normal(2, 37, 24), normal(24, 48) / 4, normal(48)
    expected = ACTIVATIONS[activation](0.5 * (a.astype(float) @ b) + bias)
    residual = normal(*expected.shape)
    for _ in range(2):  # On CUDA the second call takes the fast path.
        options = {"bias": library.put(bias), "activation": activation, "residual": library.put(residual)}
        result = library.gemm(library.put(a), library.put(b), alpha=0.5, **options)
        assert_allclose(library.get(result), expected + residual, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
def test_float16_through_the_default_kernel(device, activation):
    a, b, bias = normal(130, 520, dtype="float16"), normal(520, 272, dtype="float16") / 16, normal(272)
    result = autotune.gemm(a, b, bias=bias, activation=activation, device=device)
    assert result.dtype == np.float16
    assert_allclose(result, ACTIVATIONS[activation](a.astype(float) @ b + bias), rtol=2e-3, atol=1e-4)


@pytest.mark.exhaustive
@settings(max_examples=25)
@given(st.data())
def test_any_views_and_shapes(library, naive, data):
    draw = data.draw
    gated, (m, n, k) = draw(st.booleans()), (draw(st.sampled_from([5, 8, 1, 3, 0])) for _ in "mnk")
    batch = draw(st.sampled_from([(), (2,), (2, 3)]))
    a_shape = draw(st.sampled_from([(*batch, m, k), (k,)]))
    b_shape = draw(st.sampled_from([(*batch, k, 2 * n), (k, 2 * n)] if gated else [(*batch, k, n), (k, n), (k,)]))
    whole = np.matmul(np.zeros(a_shape), np.zeros(b_shape)).shape
    shape = (*whole[:-1], n) if gated else whole

    def operand(shape, repeats=True):
        base, view = strided(
            draw, shape, "float32", backwards=library.name == "numpy" and 0 not in shape, repeats=repeats
        )
        return view.astype(float), library.view(library.put(base), view, base), base, view

    def broadcasting(shape):
        return tuple(draw(st.sampled_from([side, 1])) for side in shape[draw(st.integers(0, len(shape))) :])

    (a, on_a, *_), (b, on_b, *_) = operand(a_shape), operand(b_shape)
    (bias, on_bias, *_), (residual, on_residual, *_) = operand(broadcasting(whole)), operand(broadcasting(shape))
    c, _, base, view = operand(shape, repeats=False)
    out = library.view(flat := library.put(base), view, base)
    if draw(st.booleans()):
        residual, on_residual = c, out
    alpha, beta = draw(st.sampled_from([0.25, 0])), 0 if gated else draw(st.sampled_from([0, 2]))
    activation = "swiglu" if gated else "relu"
    options = {"alpha": alpha, "beta": beta, "bias": on_bias, "activation": activation, "residual": on_residual}
    assert library.gemm(on_a, on_b, out, **options) is out
    view[...] = ACTIVATIONS[activation](alpha * (a @ b) + (beta and beta * c) + bias) + residual
    assert_allclose(library.get(flat), base, rtol=1e-5, atol=1e-5)


def test_a_residual_is_updated_in_place(library):
    a, b, x = integers((40, 1100)), integers((1100, 24), seed=1), integers((40, 24), seed=2)
    on_a, on_b, out = map(library.put, (a, b, x))
    for _ in range(2):
        library.gemm(on_a, on_b, out, residual=out)
    assert_array_equal(library.get(out), x + 2 * (a @ b))


def test_a_repeated_call_copies_a_bias_that_overlaps_out(library, naive):
    a, b, x = integers((300, 8)), integers((8, 24), seed=1), integers((300, 24), seed=2)
    on_a, on_b, out = map(library.put, (a, b, x))
    library.gemm(on_a, on_b, library.put(x), bias=out[0])
    library.gemm(on_a, on_b, out, bias=out[0])
    assert_array_equal(library.get(out), a @ b + x[0])


@pytest.mark.parametrize("dtypes", [("float16", "float32"), ("float64", "float16"), ("float16", "float64")])
def test_out_dtype(library, dtypes):
    if "float64" in dtypes and "float64" not in library.device.features:
        pytest.skip("no float64")
    a, b = normal(33, 70, dtype=dtypes[0]), normal(70, 40, dtype=dtypes[0])
    for _ in range(2):
        result = library.get(library.gemm(library.put(a), library.put(b), out_dtype=dtypes[1]))
        assert result.dtype == dtypes[1]
        assert_allclose(result, a.astype(float) @ b, atol=100 * np.finfo(dtypes[1]).eps)
    assert library.get(library.gemm(library.put(a), library.put(b))).dtype == dtypes[0]


@pytest.mark.filterwarnings("ignore:Non-empty compiler output")  # PyOpenCL converts the mask
def test_a_traced_function_gives_what_it_gives_on_arrays(library, naive):
    x, y, mask = normal(20, 6), normal(30, 6), normal(20, 30) > 0
    arrays = [(x * x).sum(1)[:, None], (y * y).sum(1), mask]
    for gamma in (0.5, 0.125):

        def kernel(z, xx, yy, mask, floor, gamma=gamma):
            z *= -2
            near = (z < 0) & ~mask | (z > 3) + (z > 2)
            return np.where(near, np.exp(-gamma * (xx + yy + z)), np.clip(z, floor, None) ** 3) + np.float32(2) / 4

        result = library.gemm(
            library.put(x), library.put(y).T, epilogue=kernel, operands=[*map(library.put, arrays), -0.5]
        )
        assert_allclose(library.get(result), kernel(x.astype(float) @ y.T, *arrays, -0.5), rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Non-empty compiler output")
def test_a_mask_may_be_any_view(library, naive):
    a, b, base = normal(6, 4), normal(4, 5), normal(200) > 0
    views = [base[3:33].reshape(5, 6).T, base[:120].reshape(12, 10)[::2, 1::2]]
    for mask in views + [base[10:5:-1]] * (library.name != "torch"):
        result = library.gemm(library.put(a), library.put(b), residual=library.view(library.put(base), mask, base))
        assert_allclose(library.get(result), a @ b + mask, rtol=1e-5, atol=1e-5)


def test_truth_values_stay_so_as_in_numpy(device, naive):
    def function(z):
        return 2 * (abs(z > 0) + (z > 1)) + ~np.fmax(z > 0, z < -1) * 1.0 + ~np.fmin(z > 0, z < 1)

    a, b = normal(6, 4), normal(4, 5)
    assert_array_equal(autotune.gemm(a, b, epilogue=function, device=device), function(a @ b))


def test_a_function_of_pytorch_is_named():
    with pytest.raises(autotune.Error, match="calls PyTorch's relu"):
        trace(pytest.importorskip("torch").relu, ())


def test_captured_numbers_are_arguments_and_deep_expressions_stay_cheap():
    def iterated(rate):
        def function(z):
            for _ in range(100):
                z = z - rate * z * z
            return special.erf(z)

        return trace(function, ())

    (first, _, rates), (second, _, others) = iterated(0.25), iterated(0.5)
    assert first == second and (rates, others) == ([0.25] * 100, [0.5] * 100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epilogue": lambda z: z if z > 0 else 0}, "branches on a value"),
        ({"epilogue": lambda z: max(z, 0)}, "branches on a value"),
        ({"epilogue": math.exp}, "functions of `math`"),
        ({"epilogue": lambda z: z - np.max(z)}, "np.max"),
        ({"epilogue": lambda z: z / z.sum()}, r"`\.sum`"),
        ({"epilogue": np.add.reduce}, "add.reduce is not elementwise"),
        ({"epilogue": lambda z: z @ z}, "calls matmul"),
        ({"epilogue": lambda z: z[:, :2]}, "indexes"),
        ({"epilogue": lambda z: z & 1}, "only for comparisons"),
        ({"epilogue": lambda z: np.ones(5) * z}, r"captures an array of shape \(5,\)"),
        ({"epilogue": lambda z: z * 1j}, "complex"),
        ({"epilogue": lambda z: None}, "NoneType"),
        ({"epilogue": lambda z, x: z}, "missing 1 required"),
        ({"epilogue": "relu"}, "must be a function"),
        ({"epilogue": np.add, "operands": normal(5)}, "tuple or a list"),
        ({"epilogue": np.add, "operands": [normal(4)]}, r"operand0 has shape \(4,\), which does not broadcast"),
        ({"epilogue": np.add, "operands": [normal(5, dtype="complex64")]}, "complex64"),
        ({"epilogue": np.exp, "bias": normal(5)}, "either"),
        ({"operands": [normal(5)]}, "there is none"),
        ({"bias": normal(4)}, r"bias has shape \(4,\)"),
        ({"bias": [1, 2, 3, 4, 5]}, "`bias` must be an array; got list"),
        ({"residual": np.float32(1)}, "`residual` must be an array"),
        ({"out": normal(4, 5, dtype="float64")}, "`out` is float64.*`out_dtype`"),
        ({"residual": normal(2, 4, 5)}, "residual has shape"),
        ({"activation": "tanh"}, "unknown activation 'tanh'"),
        ({"activation": "swiglu"}, "swiglu needs an even width.*got 5"),
        ({"activation": "geglu", "b": normal(3)}, "geglu needs an even width.*got 1"),
        ({"activation": "geglu", "b": normal(3, 6), "bias": normal(3)}, r"bias has shape \(3,\).*\(6,\)"),
        ({"activation": "geglu", "b": normal(3, 6), "out": normal(4, 3), "beta": 1}, "beta must be 0"),
        ({"out_dtype": "int32"}, "out_dtype must be"),
        ({"out_dtype": "float16", "out": normal(4, 5)}, "`out` is float32"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(autotune.Error, match=message):
        autotune.gemm(**{"a": normal(4, 3), "b": normal(3, 5)} | options)


@pytest.mark.parametrize("activation", [None, "gelu", "swiglu"])
def test_a_loaded_kernel_has_its_activation_and_an_entry_tuned_without_one_serves(device, tuned, activation):
    store(tuned, device, GEMM.problem((24, 32, 16)), {"variant": "naive"})
    kernel = autotune.load("gemm", (24, 32, 16), device=device, weights=True, activation=activation)
    assert kernel.origin != "default"
    a, b, bias, residual = normal(24, 16), normal(16, 32), normal(32), normal(24, 1)
    assert_allclose(kernel(a, b), ACTIVATIONS[activation](a @ b), rtol=1e-4, atol=1e-4)
    expected = ACTIVATIONS[activation](a @ b + bias) + residual
    assert_allclose(kernel(a, b, bias=bias, residual=residual), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("widths", "transposed"), [((768, 256, 256), "ttt"), ((9, 1, 30), "tnt"), ((8, 0, 8), "nnn")])
@pytest.mark.parametrize("order", "CF")
def test_matrices_side_by_side(library, naive, widths, transposed, order):
    a, residual = integers((130, 64), "float16"), integers((130, sum(widths)), "float16")
    parts, biases = ([integers((*rows, n), "float16", i) for i, n in enumerate(widths)] for rows in [(64,), ()])
    on_parts = [
        library.put(b.T.copy()).T if t == "t" else library.put(b) for b, t in zip(parts, transposed, strict=True)
    ]
    for _ in range(2):
        out = library.put(0 * residual) if order == "C" else library.put(0 * residual.T.copy()).T
        fused_gemm(library.put(a), on_parts, out, BIASES, [[*map(library.put, biases)], library.put(residual)])
        assert_array_equal(library.get(out), a @ np.hstack(parts) + np.hstack(biases) + residual)


def test_the_bare_launcher_takes_addresses_in_the_order_of_the_call(library, naive):
    if library.name == "numpy" or (library.name == "torch" and not library.on_cuda):
        pytest.skip("host arrays have no lasting device address")
    a, gate, up, bias = normal(12, 16), normal(16, 8), 2 * normal(16, 8) + 1, normal(8)
    arrays = [*map(library.put, (a, gate, up, np.zeros((12, 8), "float32"), bias, -bias))]
    epilogue = builtin_epilogue("swiglu", bias=True, residual=False)
    bound, adapter = (
        bind_fused_gemm(arrays[0], arrays[1:3], arrays[3], epilogue, arrays[4:]),
        open_adapter(arrays, None),
    )
    workspace, _owner = adapter.allocate(max(1, bound.workspace_bytes))
    with adapter.writing(arrays[3], read=False):
        bound.run(adapter.stream, *[adapter.view(x).address for x in arrays], workspace, 1.0, 0.0)
    assert_allclose(
        library.get(arrays[3]), ACTIVATIONS["silu"](a @ gate + bias) * (a @ up - bias), rtol=1e-4, atol=1e-4
    )
    assert bind_fused_gemm(arrays[0], arrays[1:3], arrays[0][:, :8], epilogue, arrays[4:]) is None


def test_problems_follow_from_layouts_alone():
    x, weight = View.dense((4, 32, 64), "bfloat16"), View(0, (64, 128), (1, 64), "bfloat16")
    bias, gelu = View.dense((128,), "bfloat16"), builtin_epilogue("gelu", bias=True, residual=False)
    tuned = GEMM.problem((128, 128, 64), "bfloat16", layout="row,col", weights=True, activation="gelu")
    assert fused_problems(x, [weight], None, gelu, [bias], weights=True) == [tuned]
    (shifted,) = fused_problems(x, [weight], None, gelu, [bias._replace(address=2)])
    assert shifted.activation == "gelu" and shifted.epilogue.operands == [AuxOperand("bias", "bfloat16", one_row=True)]

    operands = [[bias] * 3, View.dense((4, 32, 384), "float32")]
    (joined,) = fused_problems(x, [weight] * 3, None, BIASES, operands)
    assert (joined.m, joined.n, joined.b_parts) == (128, 384, 3)
    unlike = fused_problems(x, [weight, weight, View.dense((64, 128), "bfloat16")], None, BIASES, operands)
    assert [(problem.n, problem.layout) for problem in unlike] == [(128, "row,col"), (128, "row,row")]
