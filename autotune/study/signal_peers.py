"""The peers of convolution, the DCT and the STFT: the functions of CuPy and PyTorch on CUDA, and SciPy's on a CPU."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.kernels.fft.convolution.problem import ConvolutionProblem
from autotune.kernels.fft.convolution.reference import convolved
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.reference import random_array, reference_samples, window_for
from autotune.kernels.harness import Timer
from autotune.search.builder import usable_cores
from autotune.study.bench import Timed
from autotune.study.measure import host_timer

Call = Callable[[], Any]
_QUEUED_CALLS = 8  # in a sample on a GPU, so that the host's time overlaps the device's


def convolution_calls(problem: ConvolutionProblem, x: Any, h: Any, library: str) -> dict[str, Call]:
    """A library's ways to convolve, by name. Both arrays have a batch axis first.

    A circular convolution computes its filter's spectrum once, outside the call.
    """
    prefix, axes = "cupyx.scipy" if library == "CuPy" else "scipy", tuple(range(1, len(problem.shape) + 1))
    if not problem.circular:
        functions = {name: getattr(import_module(f"{prefix}.signal"), name) for name in ("fftconvolve", "oaconvolve")}
        return {f"{library} {name}": functools.partial(f, x, h, problem.mode, axes) for name, f in functions.items()}
    if library == "CuPy" and not problem.real and h.shape == (1, *x.shape[1:]) and x.ndim == 2:
        return {"cuFFT": _cufft_convolution(x, h[0])}
    fft, shape = import_module(f"{prefix}.fft"), problem.out_shape
    forward, backward = (fft.rfftn, fft.irfftn) if problem.real else (fft.fftn, fft.ifftn)
    spectrum = forward(h, shape, axes, norm="forward")

    def call() -> Any:
        bins = forward(x, shape, axes)
        bins *= spectrum
        return backward(bins, shape, axes, norm="forward", overwrite_x=True)

    return {f"{library} FFTs": call}


def _cufft_convolution(x: Any, h: Any) -> Call:
    """Calls a plan directly, since CuPy's functions add copies."""
    import cupy
    from cupy.cuda import cufft

    plan = cufft.Plan1d(len(h), cufft.CUFFT_C2C if x.dtype == "complex64" else cufft.CUFFT_Z2Z, len(x))
    multiply = cupy.ElementwiseKernel("raw T spectrum", "T bin", f"bin *= spectrum[(unsigned)i % {len(h)}]")
    spectrum, out = cupy.fft.fft(h, norm="forward").astype(x.dtype), cupy.empty_like(x)

    def call() -> Any:
        plan.fft(x, out, cufft.CUFFT_FORWARD)
        multiply(spectrum, out)
        plan.fft(out, out, cufft.CUFFT_INVERSE)
        return out

    return call


def trigonometric_calls(problem: FftProblem, x: Any, library: str) -> dict[str, Call]:
    """A library's DCT or DST, by name. CuPy has only the types 2 and 3."""
    name, kind, axes = problem.transform[:3], int(problem.transform[3]), tuple(range(1, len(problem.shape) + 1))
    if library == "CuPy" and kind not in (2, 3):
        return {}
    function = getattr(import_module("cupyx.scipy.fft" if library == "CuPy" else "scipy.fft"), f"{name}n")
    return {library: functools.partial(function, x, kind, axes=axes)}


def stft_calls(problem: FftProblem, x: Any, window: Any, center: bool) -> dict[str, Call]:
    import torch

    def call() -> Any:
        bins = torch.stft(x, problem.shape[0], problem.hop, window=window, center=center, return_complex=True)
        return bins if not problem.power else bins.abs() if problem.power == 1 else bins.abs().square()

    return {"PyTorch": call}


def whole_call_timer(device: Device, call: Call) -> Timer:
    """Makes a timer for a library's call. On a CPU, SciPy gets all cores; on a GPU, the default stream is timed."""
    if device.kind == "cpu":
        workers = usable_cores()
        measure = host_timer(call)

        def on_all_cores() -> float:
            with import_module("scipy.fft").set_workers(workers):
                return measure()

        return on_all_cores
    import cupy

    def on_device() -> float:
        with cupy.cuda.Device(device.index):
            start, stop = cupy.cuda.Event(), cupy.cuda.Event()
            call()
            start.record()
            for _ in range(_QUEUED_CALLS):
                call()
            stop.record()
            stop.synchronize()
            return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3 / _QUEUED_CALLS

    return on_device


def _peers(device: Device, prepare: Callable[[str], tuple[dict[str, Call], np.ndarray]]) -> Iterator[Timed]:
    """Yields whole calls, on operands of their own. Their error is that of the batch's first item."""
    if device.kind != "cpu" and device.backend != "cuda":
        return
    library = "SciPy" if device.kind == "cpu" else "CuPy"
    with contextlib.nullcontext() if library == "SciPy" else import_module("cupy").cuda.Device(device.index):
        calls, expected = prepare(library)
        firsts = {name: call()[0] for name, call in calls.items()}
    for name, first in firsts.items():
        got = first.T.cpu().numpy() if name == "PyTorch" else first.get() if library == "CuPy" else first
        error = np.linalg.norm(got.ravel() - expected.ravel()) / np.linalg.norm(expected)
        yield Timed(name, whole_call_timer(device, calls[name]), float(error))


def _arrays(library: str) -> Any:
    return import_module("cupy") if library == "CuPy" else np


def _batch_of(problem: ConvolutionProblem | FftProblem, item: np.ndarray, count: int, library: str) -> Any:
    first = item[:1] if problem.inner > 1 else item[:1, ..., 0]
    return _arrays(library).asarray(first.astype(problem.dtype)).repeat(count, axis=0)


def convolution_peers(device: Device, problem: ConvolutionProblem) -> Iterator[Timed]:
    def prepare(library: str) -> tuple[dict[str, Call], np.ndarray]:
        x = random_array((1, *problem.shape, problem.inner), problem.dtype)
        h = random_array((1, *problem.taps, 1), problem.dtype, seed=1)
        signals = _batch_of(problem, x, problem.batch, library)
        filters = _batch_of(problem, h, problem.batch if problem.filters > 1 else 1, library)
        return convolution_calls(problem, signals, filters, library), convolved(problem, x, h)

    return _peers(device, prepare)


def transform_peers(device: Device, problem: FftProblem) -> Iterator[Timed]:
    def prepare(library: str) -> tuple[dict[str, Call], np.ndarray]:
        (x, expected), ((count, *_), _) = reference_samples(problem), problem.operands[0]
        signals = _batch_of(problem, x, count, library)
        if problem.is_trigonometric:
            return trigonometric_calls(problem, signals, library), expected[0]
        if not find_spec("torch") or (library == "CuPy" and not import_module("torch").cuda.is_available()):
            return {}, expected
        operands = signals, _arrays(library).asarray(window_for(problem))
        signals, window = map(import_module("torch").from_dlpack, operands)
        return stft_calls(problem, signals, window, bool(problem.sizes["padding"])), expected[0]

    return _peers(device, prepare)
