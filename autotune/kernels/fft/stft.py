"""The short-time Fourier transform: an FFT whose load cuts frames from a signal and windows them."""

import functools
from typing import NamedTuple

import numpy as np

from autotune.kernels.expr import Expr
from autotune.kernels.fft.callbacks import AxisTransform, Callback, Framing, Part
from autotune.kernels.plan import Pointer

_MOST_FRAMES, _MOST_SAMPLES = 1024, 2**22  # of a signal that is tuned


class Signals(NamedTuple):
    """The sizes of a call, beside its batch of frames."""

    frames: int  # of each signal
    hop: int
    padding: int  # samples that are reflected at each end
    length: int


def sample_signals(n_fft: int, hop: int, batch: int) -> Signals:
    """What a batch of frames is tuned and verified on. The last signal may have fewer frames than the others."""
    frames = min(batch, _MOST_FRAMES, _MOST_SAMPLES // max(hop, n_fft) + 1)
    padding = n_fft // 2 if (frames - 1) * hop > n_fft // 2 else 0
    return Signals(frames, hop, padding, (frames - 1) * hop + n_fft - 2 * padding)


@functools.lru_cache(maxsize=256)
def of_frames(n_fft: int, real: bool, power: int) -> AxisTransform:
    framing = Framing(Expr("frames"), Expr("hop"), 0 - Expr("padding"), Expr("length"), "reflect")
    window = ("window", Pointer("window", "const real"))
    load = Callback(Part().times("TABLE(window, {n})"), framing=framing, complex_elements=not real, inputs=(window,))
    return AxisTransform("from_real" if real else "complex", n_fft, load, Callback(power=power) if power else None)


def by_definition(x: np.ndarray, window: np.ndarray, hop: int, padding: int, power: int) -> np.ndarray:
    """The reference for signals in rows. It has an axis for them, one for the frames and one for the bins."""
    padded = np.pad(x, [(0, 0), (padding, padding)], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(window), axis=1)[:, ::hop] * window
    bins = np.fft.fft(frames) if np.iscomplexobj(x) else np.fft.rfft(frames)
    return np.asarray(abs(bins) ** power if power else bins)
