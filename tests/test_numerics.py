"""Special values and exactness, through each variant."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import DEVICES, SMALL_TILES, integers, runnable, store, variants_for

import autotune
from autotune.backends.targets import target
from autotune.kernels.gemm.family import GEMM

M, N, K = 70, 72, 88
CASES = [
    pytest.param((device, cls.name, *numbers), id=f"{device.backend}_{device.kind}-{cls.name}-{'-'.join(numbers)}")
    for device in DEVICES
    for cls in variants_for(device)
    for numbers in runnable(cls, device)
    if numbers[0] != "bfloat16"
]


@pytest.fixture(params=CASES)
def kernel(request, tuned):
    device, name, dtype, precision = request.param
    problem = GEMM.problem((M, N, K), dtype, precision)
    config = next(config for config in GEMM.defaults(device, problem) if config["variant"] == name)
    if name in ("tiled", "repacked") and device.kind == "cpu":
        config = SMALL_TILES | {"variant": name}
    store(tuned, device, problem, config)
    kernel = autotune.load("gemm", (M, N, K), dtype, device, require="exact", precision=precision)
    kernel.dtype, kernel.precision = dtype, precision
    return kernel


def test_special_values_come_out_as_in_numpy(kernel):
    a, b = integers((M, K), kernel.dtype), integers((K, N), kernel.dtype, seed=1)
    a[3, 5], a[4, 87], a[9, 0], a[10, 1:3], a[69, 7] = np.inf, -np.inf, np.nan, [np.inf, -np.inf], np.inf
    b[5, 6], b[7, 71], b[20, 11], b[87, 12] = -np.inf, np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_array_equal(kernel(a, b), (a[:, :, None] * b).sum(axis=1))

    if kernel.precision == "ieee":
        identity, large = np.eye(M, K, dtype=kernel.dtype), np.arange(K * N).reshape(K, N) * 2 + 2049
        for values in (large, large % 999 * np.finfo(kernel.dtype).smallest_subnormal):
            values = values.astype(kernel.dtype)
            assert values.any()
            assert_array_equal(kernel(identity, values), values[:M])


@pytest.mark.parametrize("layout", ["CC", "CF", "FC", "FF"])
def test_split_keeps_float32s_range_and_accuracy(cuda, layout):
    random = np.random.default_rng(0)
    a = random.standard_normal((300, 1000)) * 2.0 ** random.integers(-60, 60, (300, 1))
    b = random.standard_normal((1000, 200)) * 2.0 ** random.integers(-50, 50, 200)
    a[0], b[:, 0] = 0, 0
    a, b = (x.astype("float32", order) for x, order in zip((a, b), layout, strict=True))
    exact, scale = a.astype("float64") @ b, np.outer(abs(a).max(1).astype("float64"), abs(b).max(0)) + 1e-300
    error = np.linalg.norm((autotune.gemm(a, b, precision="split", device=cuda) - exact) / scale)
    assert error / np.linalg.norm(exact / scale) < 3e-7


@pytest.mark.parametrize("precision", ["split", "tf32"])
def test_extreme_finite_values_stay_finite_and_meet_inf(cuda, precision):
    a, b = np.zeros((64, 64), "float32"), np.zeros((64, 64), "float32")
    largest = {"split": np.finfo("float32").max, "tf32": 3.4019e38}[precision]  # TMA rounds a larger TF32 to Inf.
    a[0, 0], b[0, 0] = largest, 0.25
    a[1, 1], b[1, 1], b[2, 1] = np.inf, -1e-20, 1e10
    result = autotune.gemm(a, b, precision=precision, device=cuda)
    assert result[0, 0] == pytest.approx(a[0, 0] / 4, rel=1e-3)
    assert result[1, 1] == -np.inf


def test_a_missing_dtype_or_precision_is_named(cpu):
    with pytest.raises(autotune.Error, match="'split' needs the tensor cores"):
        autotune.gemm(integers((2, 2)), integers((2, 2)), precision="split", device=cpu)
    with pytest.raises(autotune.Error, match="A750 Graphics has no float64"):
        GEMM.require(target("arc-a750"), GEMM.problem(8, "float64"))
