"""The short-time Fourier transform: an FFT whose load cuts frames from a signal and windows them.

Its inverse is a plain inverse FFT of the frames, and then one kernel that windows, adds, normalises and crops them.
"""

import functools
from typing import NamedTuple

import numpy as np

from autotune.backends.device import REAL_DTYPE, Device
from autotune.backends.interface import Context
from autotune.kernels.expr import Expr, ceil_div
from autotune.kernels.fft.callbacks import AxisTransform, Callback, Framing, Part
from autotune.kernels.plan import Arguments, BoundPlan, Constant, Launch, Plan, Pointer, integers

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


@functools.cache
def _overlap_add_plan(device: Device, dtype: str) -> Plan:
    threads, run = (1, 4096) if device.kind == "cpu" else (128, 4)
    parts = 2 if dtype in REAL_DTYPE else 1  # reals in a sample
    arguments: Arguments = {name: Pointer(name, "const real") for name in ("pieces", "window")}
    arguments["out"] = Pointer("out", "real")
    arguments |= integers(**{name: Expr(name) for name in ("n_fft", *Signals._fields)})
    signal_blocks = ceil_div(Expr("length") * parts, threads * run)
    launch = Launch(
        name="overlap_add",
        template="fft/overlap_add.j2",
        values={"run": run, "parts": parts},
        arguments=arguments | integers(signal_blocks=signal_blocks),
        blocks=Expr("count") * signal_blocks,
        threads=threads,
    )
    return Plan(device=device, dtype=REAL_DTYPE.get(dtype, dtype), operands=("pieces", "out"), launches=[launch])


@functools.lru_cache(maxsize=256)
def overlap_add(context: Context, dtype: str, count: int, signals: Signals, n_fft: int, window: Constant) -> BoundPlan:
    """The plan that makes `count` signals of their frames."""
    sizes = signals._asdict() | {"count": count, "n_fft": n_fft}
    return _overlap_add_plan(context.device, dtype).bind(context, sizes, {"window": window})


def by_definition(x: np.ndarray, window: np.ndarray, hop: int, padding: int, power: int) -> np.ndarray:
    """The reference STFT of each row of `x`. The result's axes are the signals, the frames and the bins."""
    padded = np.pad(x, [(0, 0), (padding, padding)], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(window), axis=1)[:, ::hop] * window
    bins = np.fft.fft(frames) if np.iscomplexobj(x) else np.fft.rfft(frames)
    return np.asarray(abs(bins) ** power if power else bins)
