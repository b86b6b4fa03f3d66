"""The CUDA backend for Hygon's and Iluvatar's cards, on a stand-in for their builds of CuPy."""

import os
import shutil
import sys

import pytest
from support import on_a_standin

pytestmark = pytest.mark.skipif(
    not shutil.which("g++") or sys.platform != "linux" or os.uname().machine != "x86_64",
    reason="it needs g++ on x86-64",
)


def every_family():
    import numpy as np

    import autotune
    from autotune.backends.discovery import matches, open_device, select
    from autotune.kernels.families import FAMILIES
    from autotune.search.timing import calibrated_timer

    device = select()
    print(device.key, device.dialect, device.lanes, device.capability, *sorted(device.features))
    print(*(word for word in ("dcu", "gfx906", "mr100", "iluvatar", "v100", "nvidia") if matches(word, [device])))
    subjects = [
        ("gemm", (131, 77, 259), {}, {}),
        ("gemm", (40, 24, 300), {"dtype": "float16", "layout": "col,col"}, {}),
        ("fft", 1009, {"batch": 3}, {}),
        ("fft", 48000, {"dtype": "float32"}, {}),
        *(("similarity", 35, {}, {"variant": name}) for name in ("dense", "sparse", "walk")),
    ]
    for name, size, options, wanted in subjects:
        family = FAMILIES[name]
        problem = family.problem(size, **options)
        config = wanted or family.default(device, problem)[0]
        harness = family.harness(open_device(device), problem)
        harness.verify(family.variant(device, problem, config).plan())
    assert calibrated_timer(harness.context, harness.stream, lambda: None)() >= 0
    ones = np.ones((3, 3), "float32")
    assert (autotune.gemm(ones, ones) == 3).all()
    try:
        print(autotune.gemm(*[ones.astype("float64")] * 2)[0, 0])
    except autotune.Error as error:
        print(error)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("card", "expected"),
    {
        "hygon": ["cuda-z100sm-60cu hip 64 0 float64 hip", "dcu gfx906", "3.0"],
        "iluvatar": ["cuda-iluvatar-mr-v100-16cu cuda 64 0", "mr100 iluvatar", "Iluvatar MR-V100 has no float64"],
    }.items(),
)
def test_every_family_is_right(card, expected):
    assert on_a_standin(card, every_family) == expected


def every_float16():
    """Prints, for each alpha, whether every float16 times alpha is rounded as NumPy rounds it."""
    import numpy as np

    import autotune

    halves, one = np.arange(2**16, dtype="uint16").view("float16").reshape(-1, 1), np.ones((1, 1), "float16")
    for alpha in np.float32([1, 1 + 2**-11, 0.37, 1.5, 2**-10]):
        with np.errstate(all="ignore"):
            expected = (alpha * halves.astype("float32")).astype("float16")
        print(np.array_equal(autotune.gemm(halves, one, alpha=float(alpha)), expected, equal_nan=True))


@pytest.mark.exhaustive
def test_plain_cuda_converts_every_float16():
    assert on_a_standin("iluvatar", every_float16) == ["True"] * 5


def repeated_calls():
    """Prints, for each call, whether its result is right and whether it took the full path."""
    import sys
    from types import SimpleNamespace

    import numpy as np

    import autotune
    from autotune.kernels.gemm.family import GEMM
    from autotune.kernels.gemm.naive import Naive
    from autotune.runtime import product

    class ndarray(np.ndarray):
        __module__, device = "cupy", SimpleNamespace(id=0)
        data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data, device_id=0))

    full, multiply, type(GEMM).variants = [], product.multiply, (Naive,)
    product.multiply = lambda *arguments: full.append(1) or multiply(*arguments)
    sys.modules["cupy"].ndarray, sys.modules["cupy"].cuda.get_current_stream = (
        ndarray,
        lambda *_: SimpleNamespace(ptr=1),
    )

    def call(expected, *operands, **options):
        full.clear()
        right = np.allclose(autotune.gemm(*operands, **options), expected, rtol=1e-5, atol=1e-5)
        print("wrong" if not right else "full" if full else "fast")

    def new(*shape):
        return random.integers(-2, 3, shape).astype("float32").view(ndarray)

    random = np.random.default_rng(0)
    for _ in range(2):
        a, b, bias, x, rate = new(8, 4), new(4, 8), new(8), new(8, 8), random.random()
        z = a @ b + bias
        call(a @ b, a, b)
        call(a @ b, a, b, new(8, 8).T)
        call(z[:, :4] / (1 + np.exp(-z[:, :4])) * z[:, 4:], a, b, bias=bias, activation="swiglu")
        call(rate * z, a, b, epilogue=lambda z, bias, rate=rate: rate * (z + bias), operands=[bias])
        call(z + x, a, b, x, bias=bias, residual=x)
        call(a @ b + x[0] + x, a, b, x, bias=x[0], residual=x)


def test_repeated_calls_take_the_fast_path_unless_they_need_a_copy():
    assert on_a_standin("iluvatar", repeated_calls) == ["full"] * 6 + ["fast"] * 5 + ["full"]
