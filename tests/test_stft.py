"""`stft` and `istft`, against PyTorch's."""

import itertools

import numpy as np
import pytest
from fft_support import error, noise, wider

import autotune
from autotune.kernels.fft.stft import Signals
from autotune.runtime.stft import WindowError, _require_invertible
from autotune.signal import istft, stft

torch = pytest.importorskip("torch")


def theirs(function, x, n_fft, hop, window, **options):
    window = torch.from_numpy(np.ones(n_fft) if window is None else wider(window))
    x = torch.from_numpy(x.astype(np.result_type(x, np.float64)))
    return function(x, n_fft, hop, len(window), window, **options).numpy()


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(
    ("n_fft", "hop", "taps", "dtype"),
    [(400, 160, 400, "float32"), (51, 7, 40, "float32"), (16, 16, 0, "complex64"), (2, 1, 2, "float32")],
)
def test_values_are_pytorchs(device, n_fft, hop, taps, dtype, center):
    x, window = noise((2, 1234), dtype), 1 + noise(taps, "float32", 1) if taps else None
    exact = theirs(torch.stft, x, n_fft, hop, window, center=center, return_complex=True)
    options = {"window": window, "center": center, "device": device}
    spectra = stft(x, n_fft, hop, **options)
    assert error(spectra, exact) < 1e-6
    if center:
        assert error(stft(x, n_fft, hop, power=2, **options), abs(exact) ** 2) < 1e-6
    if center or taps in (0, n_fft):
        edited = np.ascontiguousarray(spectra * noise(spectra.shape, "float32", 2))
        back = theirs(torch.istft, edited, n_fft, hop, window, center=center, return_complex=x.dtype.kind == "c")
        assert error(istft(edited, n_fft, hop, **options), back) < 1e-6


def test_every_kind_of_array_and_of_window(library):
    base, window = noise(2 * 3 * 900 + 1, "float32"), np.hanning(42)[1:-1]
    x = base[1:].reshape(2, 3, 900)[:, ::2, :: -1 if library.name != "torch" else 1]
    view, on = library.view(library.put(base), x, base), {"device": library.device}
    for given in (window, list(window), library.put(window)):
        spectra = stft(view, 51, 7, window=given, **on)
        assert type(spectra) is type(view) and tuple(spectra.shape) == (2, 2, 26, 129)
        assert error(library.get(istft(spectra, 51, 7, window=given, length=900, **on)), x) < 1e-6
    magnitudes = stft(view, 51, 7, window=window, power=1, **on)
    assert error(library.get(magnitudes), abs(library.get(spectra))) < 1e-6


def test_a_repeated_call_has_its_own_signal_and_window(library):
    for seed in range(6):
        x, window = noise((2, 900), "float32", seed), noise(51, "float32", seed // 2)
        given = library.put(window) if seed > 2 else window
        got = library.get(stft(library.put(x), 51, 7, window=given, device=library.device))
        assert error(got, theirs(torch.stft, x, 51, 7, window, return_complex=True)) < 1e-6


def test_length_truncates_or_pads(cpu):
    spectra = stft(x := noise(64, "float32"), 16, 4, device=cpu)
    assert error(istft(spectra, 16, 4, length=10, device=cpu), x[:10]) < 1e-6
    padded = istft(spectra, 16, 4, length=100, device=cpu)
    assert padded.shape == (100,) and error(padded[:64], x) < 1e-6 and not padded[72:].any()
    assert stft(np.ones((0, 64)), 16, 4, device=cpu).shape == (0, 9, 17)


def test_a_nan_spoils_only_its_own_frames(device):
    x = noise((2, 1234), "float32")
    x[1, 600] = np.nan
    spoiled = np.isnan(stft(x, 400, 160, device=device)).any(axis=1)
    assert np.argwhere(spoiled).tolist() == [[1, 3], [1, 4], [1, 5]]


def test_a_window_is_refused_exactly_where_a_sample_has_no_weight():
    rng, refused = np.random.default_rng(0), 0
    for n_fft, hop, frames, center in itertools.product((1, 4, 7), (1, 2, 3, 5, 9), (1, 2, 6, 40), (0, 1)):
        window, padding = rng.integers(0, 3, n_fft), center * (n_fft // 2)
        envelope = np.zeros((frames - 1) * hop + n_fft)
        for frame in range(frames):
            envelope[frame * hop :][:n_fft] += window**2
        for length in {len(envelope) - 2 * padding, len(envelope) + 3, *rng.integers(0, len(envelope), 3)}:
            if envelope[padding:][:length].all():
                _require_invertible(window, Signals(frames, hop, padding, length))
                continue
            refused += 1
            with pytest.raises(WindowError):
                _require_invertible(window, Signals(frames, hop, padding, length))
    assert refused > 50


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: istft(noise((9, 5)), 16, 4, window=np.hanning(16), center=False), "center=True"),
        (lambda: istft(noise((9, 5)), 16, 17), "smaller hop"),
        (lambda: istft(noise((9, 5), "float32"), 16, 4), "must be complex"),
        (lambda: istft(noise((5, 9)), 16, 4), "must end in"),
        (lambda: istft(noise((9, 5)), 16, 4, length=-1), "from 0 to"),
        (lambda: stft(np.ones(8), 16, 4), "a signal of 9 to"),
        (lambda: stft(np.ones(15), 16, 4, center=False), "a signal of 16 to"),
        (lambda: stft(1.0, 16, 4), "a signal of 9 to"),
        (lambda: stft(np.ones(64), 16, 0), "from 1 to"),
        (lambda: stft(np.ones(64), 16.0, 4), "takes integers"),
        (lambda: stft(np.ones(64), 16, 4, power=3), "None, 1 or 2"),
        (lambda: stft(np.ones(64), 16, 4, window=np.ones(17)), "from 1 to 16 values"),
        (lambda: stft(np.ones(64), 16, 4, window="hann"), "from 1 to 16 values"),
        (lambda: stft(np.ones(64), 16, 4, window=noise(16)), "must be real"),
    ],
)
def test_what_is_refused(call, words):
    with pytest.raises(autotune.Error, match=words):
        call()
