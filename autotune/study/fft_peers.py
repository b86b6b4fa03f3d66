"""The FFT's peers: cuFFT, hipFFT and VkFFT on the device, and SciPy on all cores. All run unscaled and forward."""

import ctypes
import functools
import math
import operator
import warnings
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_longlong, c_size_t, c_void_p
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

import numpy as np

import autotune.fft
from autotune.backends.libraries import checked, nvidia_library, system_library
from autotune.errors import UntunedWarning
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.reference import FftHarness, reference_samples
from autotune.kernels.harness import Launcher, Peer, Timer
from autotune.search.builder import usable_cores
from autotune.study.measure import Setup, host_timer

_CUFFT_TYPES = {
    "complex64": ("C2C", 0x29),
    "complex128": ("Z2Z", 0x69),
    "float32": ("R2C", 0x2A),
    "float64": ("D2Z", 0x6A),
}
_CUFFT_FORWARD = -1
_MAX_RANK = 3  # for cuFFT and VkFFT


def fft_peers(harness: FftHarness) -> Iterator[Peer]:
    """Yields the installed libraries that run on the harness's device."""
    problem, device = harness.problem, harness.context.device
    supported = len(problem.shape) <= _MAX_RANK and min(problem.shape) > 1
    one_stride = supported and 1 in (problem.batch, problem.inner)
    if one_stride and device.ptx and (library := nvidia_library("cufft")):
        yield Peer("cuFFT", _cufft(library, "cufft", c_int(), harness))
    if one_stride and device.dialect == "hip" and (library := system_library("hipfft")):
        yield Peer("hipFFT", _cufft(library, "hipfft", c_void_p(), harness))
    has_backend = device.ptx or device.backend == "opencl"
    if supported and has_backend and problem.inner == 1 and find_spec("pyvkfft") and (vkfft := _vkfft(harness)):
        yield Peer("VkFFT", vkfft)


def _cufft(library: ctypes.CDLL, prefix: str, plan: c_int | c_void_p, harness: FftHarness) -> Launcher:
    """Makes a launcher for cuFFT, or for hipFFT, which has the same calls with another prefix and plan type."""
    problem, within = harness.problem, cast(Any, harness.context).within
    name, cufft_type = _CUFFT_TYPES[problem.dtype]
    dims = c_longlong * len(problem.shape)

    def layout(shape: tuple[int, ...]) -> list[Any]:
        if problem.inner == 1:
            return [None, c_longlong(1), c_longlong(math.prod(shape))]
        return [dims(*shape), c_longlong(problem.inner), c_longlong(1)]

    geometry = [len(problem.shape), dims(*problem.shape), *layout(problem.shape), *layout(problem.spectrum_shape)]
    batch = c_longlong(problem.batch * problem.inner)
    within(checked, library[f"{prefix}Create"], byref(plan))
    within(checked, library[f"{prefix}MakePlanMany64"], plan, *geometry, cufft_type, batch, byref(c_size_t()))
    within(checked, library[f"{prefix}SetStream"], plan, c_void_p(harness.stream))
    x, out = (c_void_p(harness.operands[operand].address) for operand in ("x", "out"))
    arguments = [plan, x, out] if problem.real else [plan, x, out, _CUFFT_FORWARD]
    execute = library[f"{prefix}Exec{name}"]

    def launch(sign: float, scale: float) -> None:
        within(checked, execute, *arguments)

    weakref.finalize(launch, within, library[f"{prefix}Destroy"], plan)
    return launch


def _vkfft(harness: FftHarness) -> Launcher | None:
    """Returns None if pyvkfft was built without this backend, or refuses the size."""
    problem, cuda = harness.problem, harness.context.device.backend == "cuda"
    x, out = (
        (_cupy_array if cuda else _opencl_array)(harness, harness.operands[name], shape[:-1], dtype)
        for name, (shape, dtype) in zip(("x", "out"), problem.operands, strict=True)
    )
    options = {"ndim": len(problem.shape), "inplace": False, "norm": 0, "r2c": problem.real}
    options |= {"stream": harness.stream} if cuda else {"queue": x.queue}
    within = getattr(harness.context, "within", operator.call)
    try:
        backend = import_module(f"pyvkfft.{harness.context.device.backend}")
        app = within(lambda: backend.VkFFTApp(x.shape, x.dtype, **options))
    except (ImportError, OSError, RuntimeError):
        return None
    return lambda sign, scale: within(app.fft, x, out)


def _cupy_array(harness: FftHarness, view: Any, shape: tuple[int, ...], dtype: str) -> Any:
    import cupy

    return cupy.ndarray(shape, dtype, view.owner + (view.address - view.owner.ptr))


def _opencl_array(harness: FftHarness, view: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """VkFFT takes no offset, so it gets a buffer that starts where the view does."""
    import pyopencl.array

    buffer = pyopencl.Buffer.from_int_ptr(view.address.buffer.int_ptr)
    region = buffer.get_sub_region(view.address.offset, view.span[1])
    return pyopencl.array.Array(harness.stream.handle, shape, dtype, data=region)


def host_calls(setup: Setup, problem: FftProblem) -> tuple[list[Timer], float]:
    """Returns timers for our call with its transfers and for SciPy's, and SciPy's error. Each allocates its result."""
    (shape, _), _ = problem.operands
    samples, bins = reference_samples(problem)
    x, name, axes = np.resize(samples, shape), "rfftn" if problem.real else "fftn", range(1, len(shape) - 1)
    ours = functools.partial(getattr(autotune.fft, name), x, axes=axes, device=setup.device, tuned=setup.root)
    theirs = functools.partial(getattr(import_module("scipy.fft"), name), x, axes=axes, workers=usable_cores())
    expected = bins.reshape(-1)
    error = float(np.linalg.norm(theirs().reshape(-1)[: expected.size] - expected) / np.linalg.norm(expected))
    with warnings.catch_warnings(action="ignore", category=UntunedWarning):
        ours()
    return [host_timer(ours), host_timer(theirs)], error
