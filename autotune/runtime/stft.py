"""Runs `stft` and `istft`. Their values are PyTorch's."""

import math
from typing import Any

import numpy as np

from autotune.backends.device import REAL_DTYPE
from autotune.backends.discovery import DeviceLike
from autotune.backends.interface import View
from autotune.errors import InputError, OperandTypeError, memory_errors
from autotune.kernels import arrays
from autotune.kernels.expr import ceil_div
from autotune.kernels.family import checked_flag
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.problem import MAX_LENGTH
from autotune.kernels.fft.stft import Signals, overlap_add
from autotune.kernels.plan import Constant
from autotune.paths import PathLike
from autotune.runtime.adapter import Array, ArrayAdapter, as_array, on_host, open_adapter
from autotune.runtime.fft import REPEATER, plans_in, to_host, transform
from autotune.runtime.fft_request import checked_int, lower, over_one_axis, working_dtype

_LEAST_ENVELOPE = 1e-11  # of the window's largest square


class WindowError(InputError, RuntimeError):
    """A window that `istft` cannot invert. PyTorch raises a RuntimeError for it."""


@memory_errors()
def stft(
    x: Array,
    n_fft: int,
    hop: int,
    *,
    window: Array = None,
    center: bool = True,
    power: float | None = None,
    device: DeviceLike = None,
    tuned: PathLike | None = None,
) -> Array:
    """The spectra of frames of `n_fft` samples, `hop` apart along the last axis, in the shape `(..., bins, frames)`.

    A real signal has `n_fft // 2 + 1` bins. `center` first reflects `n_fft // 2` samples at each end.
    `power` gives the magnitudes to the power 1 or 2, in place of the complex bins.
    """
    if window is not None and on_host(window := as_array(window)):
        window = to_host(window, device)
    inputs, known = ([x], _identity(window)) if window is None or on_host(window) else ([x, window], None)
    n_fft, hop = _checked_frame(n_fft, hop)
    settings = n_fft, hop, known, center, power, device, tuned
    if (out := REPEATER.repeat(settings, inputs)) is not None:
        return out.swapaxes(-1, -2)
    adapter = open_adapter([x := as_array(x)], device)
    dtype, padding = working_dtype(adapter.dtype(x)), n_fft // 2 * checked_flag(center, "center")
    *leading, length = x.shape or (0,)
    if not (least := max(padding + 1, n_fft - 2 * padding)) <= length <= MAX_LENGTH // 2:
        raise InputError(f"frames of {n_fft} need a signal of {least} to 2^29 samples; got the shape {tuple(x.shape)}")
    signals = Signals(1 + (length + 2 * padding - n_fft) // hop, hop, padding, length)
    batch = math.prod(leading) * signals.frames
    problem = FFT.problem(n_fft, dtype, max(1, batch), transform="stft", hop=hop, power=power)
    FFT.require(adapter.context.device, problem)
    out = adapter.empty(x, (*leading, signals.frames, *problem.spectrum_shape), problem.out_dtype)
    if not batch:
        return adapter.transposed(out)

    values = _checked_window(window, n_fft, problem.real_dtype)
    table = ("window", Constant.of(values, "const real")) if isinstance(values, np.ndarray) else None
    if not table:
        adapter = open_adapter([x, values], device)
    bound = plans_in(FFT, tuned).get(adapter.context, problem, table, **signals._asdict()).bound
    given = adapter.cast(x, dtype)
    with adapter, adapter.writing(out, read=False) as target:
        source = adapter.dense(adapter.view(given))
        weights = source if table else _centered(adapter, adapter.cast(values, problem.real_dtype), n_fft)
        adapter.launch(bound, operands := [source, target, weights], 1.0, 1.0)
    REPEATER.remember(settings, inputs, adapter, bound, operands, out)
    return adapter.transposed(out)


@memory_errors()
def istft(
    spectra: Array,
    n_fft: int,
    hop: int,
    *,
    window: Array = None,
    center: bool = True,
    length: int | None = None,
    device: DeviceLike = None,
    tuned: PathLike | None = None,
) -> Array:
    """The signal whose `stft` is nearest to `spectra`. It is real for `n_fft // 2 + 1` bins, and complex for `n_fft`.

    `length` cuts the signal, or pads it with zeros.
    """
    adapter, (n_fft, hop) = open_adapter([spectra := as_array(spectra)], device), _checked_frame(n_fft, hop)
    if (dtype := working_dtype(adapter.dtype(spectra))) not in REAL_DTYPE:
        raise OperandTypeError(f"`spectra` must be complex, since a power has lost its phase; got {dtype}")
    *leading, bins, frames = shape = tuple(spectra.shape) if spectra.ndim > 1 else (0, 0)
    if bins not in (n_fft // 2 + 1, n_fft) or not frames:
        raise InputError(f"`spectra` must end in ({n_fft // 2 + 1} or {n_fft}, frames); got {tuple(spectra.shape)}")
    padding, covered = n_fft // 2 * checked_flag(center, "center"), (frames - 1) * hop + n_fft
    length = covered - 2 * padding if length is None else checked_int(length, "length")
    if not (0 <= length <= MAX_LENGTH // 2 and covered <= MAX_LENGTH):
        raise InputError(f"a signal has from 0 to 2^29 samples; got {length}, and frames that cover {covered}")
    window = window if window is None else to_host(as_array(window), device)
    values, signals = _checked_window(window, n_fft, REAL_DTYPE[dtype]), Signals(frames, hop, padding, length)
    _require_invertible(values, signals)

    request = over_one_axis("to_real" if bins == n_fft // 2 + 1 else "complex", True, n_fft)
    call = lower(request, (*shape[:-2], frames, bins), dtype)
    out = adapter.empty(spectra, (*leading, length), call.out_dtype)
    if not math.prod(out.shape):
        return out
    bounds = [plans_in(FFT, tuned).get(adapter.context, problem).bound for problem in call.problems]
    table = Constant.of(values, "const real")
    adding = overlap_add(adapter.context, call.out_dtype, math.prod(leading), signals, n_fft, table)
    given = adapter.transposed(adapter.cast(spectra, dtype))
    with adapter, adapter.writing(out, read=False) as target:
        pieces = adapter.scratch(call.out_shape, call.out_dtype)
        transform(adapter, call, bounds, adapter.view(given), pieces)
        adapter.launch(adding, [pieces, target])
    return out


def _checked_frame(n_fft: Any, hop: Any) -> tuple[int, int]:
    n_fft, hop = checked_int(n_fft, "n_fft"), checked_int(hop, "hop")
    if not 1 <= min(n_fft, hop) <= max(n_fft, hop) <= MAX_LENGTH // 2:
        raise InputError(f"`n_fft` and `hop` are from 1 to 2^29; got {n_fft} and {hop}")
    return n_fft, hop


def _checked_window(window: Array, n_fft: int, dtype: str) -> Array:
    """Pads a window of NumPy to `n_fft` values, on both sides. One on the device is only checked."""
    values = np.ones(n_fft) if window is None else window
    if values.ndim != 1 or not 1 <= values.shape[0] <= n_fft:
        raise InputError(f"`window` must have from 1 to {n_fft} values along one axis; got {tuple(values.shape)}")
    if (
        working_dtype(values.dtype.name if on_host(values) else open_adapter([values], None).dtype(values))
        in REAL_DTYPE
    ):
        raise OperandTypeError("`window` must be real")
    if not on_host(values):
        return values
    padded, start = np.zeros(n_fft, dtype), (n_fft - len(values)) // 2
    padded[start : start + len(values)] = values
    return padded


def _identity(window: np.ndarray | None) -> object:
    """Tells windows on the host apart."""
    return window if window is None else (window.tobytes(), window.dtype, window.shape)


def _centered(adapter: ArrayAdapter, window: Array, n_fft: int) -> View:
    view = adapter.view(window)
    if view.size == n_fft:
        return adapter.dense(view)
    padded = adapter.scratch((n_fft,), view.dtype)
    arrays.clear(adapter.context, adapter.stream, padded)
    arrays.copy(adapter.context, adapter.stream, padded.window((n_fft - view.size) // 2, view.shape, (1,)), view)
    return padded


def _require_invertible(window: np.ndarray, signals: Signals) -> None:
    """The squares of the windows over a sample must not sum to zero. The sums repeat, so a few frames show them all."""
    (frames, hop, padding, length), squares = signals, window.astype(np.float64) ** 2
    end = min(padding + length, (frames - 1) * hop + len(window))
    hop, has_gaps = min(hop, len(window)), hop > len(window) and end > len(window)
    overlap = ceil_div(len(window), hop)
    few = min(frames, 2 * overlap + 1)
    rows = np.pad(squares, (0, (few + overlap - 1) * hop - len(window))).reshape(-1, hop).cumsum(axis=0)
    rows[few:] -= rows[:-few].copy()
    envelope = rows.ravel()[padding : max(min(end, (overlap + 1) * hop), end - (frames - few) * hop)]
    if has_gaps or not (envelope > _LEAST_ENVELOPE * squares.max()).all():
        cure = (
            "use a smaller hop" if padding else "use a smaller hop, or center=True if the window starts or ends at zero"
        )
        raise WindowError(f"with a hop of {signals.hop}, the windows leave a sample with no weight; {cure}")
