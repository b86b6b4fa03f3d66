"""The DCT and the DST, against SciPy's values and errors."""

import itertools

import numpy as np
import pytest
import scipy.fft
from fft_support import error, noise, wider

import autotune

BOUND = 7.5e-7


@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "dst"])
def test_types_and_norms_are_scipys(device, name, kind):
    x = noise((3, 9, 20), "float32")
    for function, norm, orthogonalize in itertools.product(
        (f"{name}n", f"i{name}n"), (None, "ortho", "forward"), (None, False, True)
    ):
        options = {"type": kind, "axes": (1, 2), "norm": norm, "orthogonalize": orthogonalize}
        got = getattr(autotune.fft, function)(x, **options, device=device)
        assert got.dtype == "float32" and error(got, getattr(scipy.fft, function)(wider(x), **options)) < BOUND, options


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("dct", {"n": 1}),
        ("idst", {"n": 12, "axis": 0}),
        ("dctn", {"s": (4, 6), "axes": (2, 0), "norm": "ortho"}),
        ("dstn", {"s": 3}),
    ],
)
def test_lengths_and_axes_of_complex_data(cpu, function, options):
    x = noise((5, 2, 6))
    exact = getattr(scipy.fft, function)(wider(x), **options)
    assert error(getattr(autotune.fft, function)(x, **options, device=cpu), exact) < BOUND


def test_every_kind_of_array_and_in_place(library):
    x = noise((6, 20), "float32")
    given = library.put(x)
    for _ in range(2):  # A repeated call takes a shorter path.
        got = library.get(autotune.fft.dct(given, norm="ortho", device=library.device))
        assert error(got, scipy.fft.dct(wider(x), norm="ortho")) < BOUND
    assert autotune.fft.dct(given, out=given, device=library.device) is given
    assert error(library.get(given), scipy.fft.dct(wider(x))) < BOUND


@pytest.mark.parametrize(
    ("function", "x", "options"),
    [
        ("dct", [1.0], {"type": 1}),
        ("dct", [1.0, 2], {"type": 5}),
        ("dst", [1.0, 2], {"type": 2.5}),
        ("dct", [], {}),
        ("dct", 1.0, {}),
        ("idct", [1.0], {"n": 0}),
        ("dct", [1.0], {"norm": "unitary"}),
        ("dst", [1.0], {"axis": 3}),
        ("dctn", [[1.0]], {"axes": (0, 0)}),
        ("dctn", [[1.0]], {"axes": (0, 1), "s": (2,)}),
    ],
)
def test_what_scipy_refuses_is_refused_alike(function, x, options):
    with pytest.raises((ValueError, TypeError, IndexError, RuntimeError)) as theirs:
        getattr(scipy.fft, function)(x, **options)
    with pytest.raises(theirs.type) as ours:
        getattr(autotune.fft, function)(x, **options)
    assert isinstance(ours.value, autotune.Error)


def test_integers_give_doubles(cpu):
    got = autotune.fft.dct([1, 2, 3], device=cpu)
    assert got.dtype == "float64" and np.allclose(got, scipy.fft.dct([1, 2, 3]), rtol=0, atol=1e-14)
