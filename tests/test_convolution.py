"""`fftconvolve`, `correlate` and a loaded convolution, against SciPy's values and errors."""

import functools
import pickle

import numpy as np
import pytest
import scipy.signal
from fft_support import error, noise, wider

import autotune
from autotune.kernels.fft.convolution.reference import ERROR_BOUNDS
from autotune.signal import correlate, fftconvolve

SINGLE = ERROR_BOUNDS["float32"]


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("first", "second", "axes"),
    [
        ((700,), (200,), None),
        ((4,), (700,), None),
        ((3, 1, 50), (1, 2, 4), -1),  # a bank of filters
        ((2, 3, 50), (1, 3, 4), [2]),  # a filter for each channel
        ((2, 3, 2, 50), (2, 1, 2, 4), 3),  # filters that must be expanded
        ((50, 3), (4, 1), None),
        ((50, 3), (4, 3), 0),
        ((6, 2, 7), (3, 1, 2), None),
        ((1, 5), (4, 1), None),
    ],
)
def test_shapes_and_modes_are_scipys(device, first, second, axes, mode):
    a, b = noise(first, "float32"), noise(second, "float32", 1)
    got = fftconvolve(a, b, mode, axes, device=device)
    assert got.dtype == "float32" and error(got, scipy.signal.fftconvolve(wider(a), wider(b), mode, axes)) < SINGLE


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("first", "second"), [((9, 12), (3, 4)), ((3, 4), (9, 12)), ((1, 4), (5, 9))])
def test_correlation_is_scipys(device, first, second, mode):
    a, b = noise(first), noise(second, seed=1)
    exact = scipy.signal.fftconvolve(wider(a), wider(b)[::-1, ::-1].conj(), mode)
    assert error(correlate(a, b, mode, device=device), exact) < SINGLE


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        ((256,), (200,), "complex64"),
        ((150,), (256,), "complex64"),
        ((12, 131), (12, 17), "float32"),
        ((1,), (5,), "float32"),
    ],
)
def test_circular(device, first, second, dtype):
    a, b, period = noise(first, dtype), noise(second, dtype, 1), np.maximum(first, second)
    of_a, of_b = (np.fft.fftn(wider(x), period, range(x.ndim)) for x in (a, b))
    assert error(fftconvolve(a, b, "circular", device=device), np.fft.ifftn(of_a * of_b)) < SINGLE
    assert error(correlate(a, b, "circular", device=device), np.fft.ifftn(of_a * of_b.conj())) < SINGLE


def test_every_kind_of_array_and_a_view(library):
    base, b = noise(2 * 700 * 2 + 1, "float32"), noise((1, 200), seed=1)
    a = base[1:].reshape(700, 4).T[::2]
    view = library.view(library.put(base), a, base)
    got = correlate(view, library.put(b), "same", device=library.device)
    assert type(got) is type(view)
    assert error(library.get(got), scipy.signal.correlate(wider(a), wider(b), "same")) < SINGLE


@pytest.mark.parametrize("taps", [4, 200, 2000])
def test_a_repeated_call_has_its_own_arrays(library, taps):
    """On CUDA it takes a shorter path. The longest filter takes the place of the signal."""
    on, results = {"device": library.device}, []
    kernel = autotune.load("convolution", 700, filter=(h := noise(200, "float32")), **on)
    for seed, function in enumerate([fftconvolve] * 3 + [correlate] * 2):
        a, b = noise(700, "float32", seed), noise(taps, "float32", seed + 9)
        exact = getattr(scipy.signal, function.__name__)(wider(a), wider(b))
        results.append((function(library.put(a), library.put(b), **on), exact))
        results.append((kernel(library.put(a)), np.convolve(wider(a), h)))
    assert all(error(library.get(got), exact) < SINGLE for got, exact in results)


def test_types_follow_numpys(cpu):
    for first, second, result in [
        ("int16", "float32", "float64"),
        ("float16", "float32", "float32"),
        ("bool", "complex64", "complex128"),
    ]:
        got = fftconvolve(np.ones(3, first), np.ones(2, second), device=cpu)
        assert got.dtype == result and got.tolist() == [1, 2, 2, 1]
    assert fftconvolve([1, 2], [3], device=cpu).tolist() == [3, 6]
    assert fftconvolve(3, 4, device=cpu) == 12 and fftconvolve([], [1], device=cpu).shape == (0,)


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ((3,), (2, 2), {}),
        ((3,), (2,), {"mode": "chips"}),
        ((2, 3), (3, 2), {"mode": "valid"}),
        ((5, 6), (4, 3), {"axes": 1}),
        ((3,), (2,), {"axes": []}),
        ((3,), (2,), {"axes": [1]}),
        ((3,), (2,), {"axes": [0, -1]}),
        ((3,), (2,), {"axes": [0.5]}),
        ((3,), (2,), {"axes": [[0], [0]]}),
    ],
)
def test_what_scipy_refuses_is_refused_alike(first, second, options):
    a, b = np.ones(first), np.ones(second)
    with pytest.raises(ValueError):
        scipy.signal.fftconvolve(a, b, **options)
    with pytest.raises(autotune.Error) as raised:
        fftconvolve(a, b, **options)
    assert isinstance(raised.value, ValueError)


def test_a_nan_spoils_only_its_own_blocks(device):
    a, b = noise((3, 200_000), "float32"), noise((1, 200), "float32", 1)
    a[1, 100_000] = np.nan
    rows, places = np.nonzero(np.isnan(fftconvolve(a, b, device=device)))
    assert set(rows) == {1} and set(range(100_000, 100_200)) <= set(places) and np.ptp(places) < 50_000


def test_a_loaded_kernel_transforms_its_filter_once(library, monkeypatch):
    h, x = noise(200, "float32", 1), noise((2, 3, 700), "float32")
    taps = library.put(h)
    kernel = autotune.load("convolution", 700, filter=taps, mode="same", device=library.device)
    taps *= 0  # The kernel has its own copy.
    context, launched = type(autotune.backends.discovery.open_device(library.device)), []
    bind = context.bind
    monkeypatch.setattr(context, "bind", lambda self, calls, slots: launched.extend(calls) or bind(self, calls, slots))
    exact = scipy.signal.fftconvolve(wider(x), wider(h)[None, None], "same")
    given = library.put(x)
    assert error(library.get(kernel(given)), exact) < SINGLE
    assert kernel(given, given) is given and error(library.get(given), exact) < SINGLE
    assert launched and not [call for call in launched if "filter" in call.name]


def test_a_loaded_bank_of_filters(cpu):
    h, x = noise((2, 1, 4), seed=1), noise((3, 1, 2, 50))
    kernel = pickle.loads(pickle.dumps(autotune.load("convolution", 50, filter=h, device=cpu)))
    assert error(kernel(x), scipy.signal.fftconvolve(wider(x), wider(h)[None], axes=-1)) < SINGLE
    for wrong, words in [(x[..., 1:], "end in"), (x.real, "must be complex64"), (noise((3, 1, 50)), "incompatible")]:
        with pytest.raises(autotune.Error, match=words):
            kernel(wrong)


def test_a_bank_that_is_expanded_in_two_ways_has_two_spectra(cpu):
    h = noise((2, 1, 3, 5), seed=1)
    kernel = autotune.load("convolution", 16, filter=h, batch=1, device=cpu)
    for x in noise((2, 4, 3, 16)), noise((2, 2, 2, 3, 16)):
        assert error(kernel(x), scipy.signal.fftconvolve(wider(x), np.array(wider(h), ndmin=x.ndim), axes=-1)) < SINGLE


def test_a_filter_or_a_window_may_be_any_tensor(cpu):
    torch, x = pytest.importorskip("torch"), noise(40)
    for h in torch.ones(4, dtype=torch.bfloat16), torch.ones(4).cfloat().conj():
        kernel = autotune.load("convolution", 40, "complex64", filter=h, device=cpu)
        assert error(kernel(x), np.convolve(wider(x), np.ones(4))) < SINGLE
        if not h.is_complex():
            got, expected = (autotune.signal.stft(x, 4, 2, window=window, device=cpu) for window in (h, None))
            assert np.array_equal(got, expected)


@pytest.mark.parametrize(("first", "second"), [((1, 5), (3, 2)), ((0,), (1,))])
def test_correlate_refuses_what_scipys_does(cpu, first, second):
    for function in (
        functools.partial(scipy.signal.correlate, method="direct"),
        functools.partial(correlate, device=cpu),
    ):
        with pytest.raises(ValueError, match=r"at least as large|empty"):
            function(np.ones(first), np.ones(second), "valid")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "takes `filter`"),
        ({"filter": [1j], "dtype": "float32"}, "complex filter"),
        ({"filter": 3.0}, "the signal's 1 axes"),
        ({"filter": []}, "none of them empty"),
        ({"filter": ["a"]}, "numbers"),
        ({"filter": np.ones(60), "mode": "valid"}, "does not fit"),
        ({"filter": [1], "norm": "ortho"}, "no option 'norm'"),
    ],
)
def test_what_loading_refuses(options, words):
    with pytest.raises(autotune.Error, match=words):
        autotune.load("convolution", 50, **options)


def test_a_graph_outlives_the_kernel_and_the_window_that_it_captured(cuda):
    torch = pytest.importorskip("torch")
    h, x = noise(200, "float32", 1), torch.rand(4, 7000, device="cuda")
    kernel = autotune.load("convolution", 7000, filter=h, device=cuda)

    def job():
        return autotune.signal.stft(kernel(x), 200, 50, window=np.hanning(200), power=2)

    expected = job()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = job()
    kernel = None
    autotune.runtime.fft._plan_cache.cache_clear()
    autotune.load("convolution", 7000, filter=0 * h, device=cuda)(x)
    graph.replay()
    assert torch.equal(result, expected)
