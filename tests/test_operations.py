"""Each elementwise operation of an epilogue against its reference, and the approximate forms against the exact."""

import functools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import fused, store

from autotune.backends import nvrtc
from autotune.backends.discovery import open_device
from autotune.backends.targets import target
from autotune.kernels.gemm.epilogue import LINEAR, Apply, AuxOperand, Epilogue
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.operations import OPERATIONS
from autotune.kernels.plan import Scalar
from autotune.kernels.render import render
from autotune.paths import tuned_folder
from autotune.runtime.gemm_call import GemmCall
from autotune.runtime.gemm_caller import Caller
from autotune.runtime.product import Planner

APPROXIMATE = [name for name, operation in OPERATIONS.items() if operation.approximate]
VALUES = [0, 1e-20, 0.25, 0.5, 1, 1.5, 2, 3, 7.25, 30, 1e30, np.inf]
VALUES = [*VALUES, *(-value for value in VALUES[1:]), np.nan]


def arity(name):
    return len(set(re.findall(r"\{\d\}", OPERATIONS[name].code)))


def any_of(names):
    """One expression, and so one build, in which a scalar picks each operation."""
    inputs = (LINEAR, AuxOperand("second"), Scalar("third"))

    def pick(otherwise, name):
        return Apply("where", (Scalar(f"is_{name}"), Apply(name, inputs[: arity(name)]), otherwise))

    return Epilogue(functools.reduce(pick, names, Apply("add", inputs[1:])))


def check(device, names, dtype, variant, x, rtol, atol, cancelling=0):
    """The rows of the result take each of `x`, and its columns each of `x` as a second input."""
    store(tuned_folder(None), device, GEMM.problem((len(x), len(x), 1), dtype), {"variant": variant})
    caller = Caller(device, lambda: Planner("ieee", tuned_folder(None)), weights=False)
    epilogue, x = any_of(names), np.array(x, dtype)
    call = GemmCall(x[:, None], [np.ones((1, len(x)), dtype)], [x], epilogue)
    for name in names:
        scalars = [0.75 if scalar == "third" else float(scalar == f"is_{name}") for scalar in epilogue.scalars[2:]]
        inputs = np.broadcast_arrays(x[:, None].astype(float), x.astype(float), 0.75)[: arity(name)]
        with np.errstate(all="ignore"):
            expected = OPERATIONS[name].reference(*inputs).astype(dtype)
        least = max(atol, cancelling) if name == "logaddexp" else atol  # It is a sum of two terms of order one.
        assert_allclose(caller.fused(call, None, (1, 0, *scalars)), expected, rtol, least, err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_operation_agrees_with_its_reference(device, dtype):
    if dtype not in ("float32", *device.features):
        pytest.skip("no float64")
    eps = np.finfo(dtype).eps
    check(device, OPERATIONS, dtype, "naive", VALUES, rtol=64 * eps, atol=1e-37, cancelling=eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.filterwarnings("ignore:Non-empty compiler output")
def test_every_operation_takes_opencls_vectors(cpu, dtype):
    values = {"device": cpu, "dtype": dtype, "e": any_of(OPERATIONS), "width": 4, "approximate": False}
    source = render("prelude.j2", **values) + render("gemm/epilogue_function.j2", **values)
    assert pytest.importorskip("pyopencl").Program(open_device(cpu).stream().handle.context, source).build()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_every_operation_compiles_for_cuda_and_only_16_bits_approximate(dtype):
    pytest.importorskip("cuda.bindings")
    problem = fused(GEMM.problem(8, dtype), any_of(OPERATIONS))
    code = GEMM.variant(target("a100"), problem, {"variant": "naive"}).plan().code
    assert nvrtc.compile_source(target("a100"), code) and ("ex2.approx" in code) == (dtype == "bfloat16")


def test_activations_hold_for_float16(device):
    x = [*np.linspace(-12, 12, 193), 6e4, -6e4, np.inf, -np.inf, np.nan]
    check(device, APPROXIMATE, "float16", "naive", x, rtol=2**-10, atol=4e-6)


@pytest.mark.parametrize("name", APPROXIMATE)
def test_an_approximate_form_is_within_half_of_float16s_last_place(name):
    """Its C is Python too, but for the suffix of its literals."""
    code = re.sub(r"(?<=\d)f\b", "", OPERATIONS[name].approximate.format("x"))
    large = np.geomspace(12, 3e38, 2000)
    x = np.concatenate([np.linspace(-12, 12, 100_001), large, -large, [np.inf, -np.inf, np.nan]]).astype("float32")
    functions = {"fmaf": lambda a, b, c: a * b + c, "rcp_1p_exp2": lambda y: 1 / (1 + np.exp2(y))}
    with np.errstate(all="ignore"):
        found, exact = eval(code, functions | {"x": x}), OPERATIONS[name].reference(x.astype(float))
        close = np.abs(found - exact) <= np.maximum(2**-12 * np.abs(exact), 4e-6)
    assert (close | (found == exact) | (np.isnan(found) & np.isnan(exact))).all()


def test_the_activations_references_treat_extremes_as_pytorch_does():
    torch = pytest.importorskip("torch")
    functional, x = torch.nn.functional, np.array(VALUES)
    theirs = {"relu": functional.relu, "silu": functional.silu, "gelu": functional.gelu, "sigmoid": torch.sigmoid}
    for name, function in (theirs | {"gelu_tanh": functools.partial(functional.gelu, approximate="tanh")}).items():
        with np.errstate(all="ignore"):
            assert_allclose(OPERATIONS[name].reference(x), function(torch.from_numpy(x)), atol=1e-14, err_msg=name)
