"""`numpy.fft` and SciPy's DCT and DST on your device, for NumPy, CuPy, PyOpenCL and PyTorch. As SciPy's backend:

with scipy.fft.set_backend(autotune.fft):
    scipy.fft.rfft(x)
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from numpy.fft import fftfreq, rfftfreq

from autotune.backends.discovery import DeviceLike, select
from autotune.errors import InputError
from autotune.kernels.fft.lengths import fast_length
from autotune.paths import PathLike
from autotune.runtime import scipy_backend
from autotune.runtime.adapter import Array
from autotune.runtime.fft import run
from autotune.runtime.fft_request import (
    Kind,
    Request,
    checked_int,
    listed,
    over_axes,
    over_one_axis,
    trigonometric_request,
)
from autotune.runtime.fft_shift import fftshift, ifftshift

__all__ = [
    "dct", "dctn", "dst", "dstn", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "idct",
    "idctn", "idst", "idstn", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2",
    "irfftn", "next_fast_len", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


class _OneAxis(Protocol):
    def __call__(
        self,
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        out: Array = None,
        device: DeviceLike = None,
        tuned: PathLike | None = None,
    ) -> Array: ...


class _Axes(Protocol):
    def __call__(
        self,
        x: Array,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = ...,
        norm: str | None = None,
        *,
        out: Array = None,
        device: DeviceLike = None,
        tuned: PathLike | None = None,
    ) -> Array: ...


_FOR_SCIPY: dict[str, scipy_backend.Requester] = {}


def _define(name: str, kind: Kind, summary: str, *, inverse: bool) -> tuple[_OneAxis, _Axes, _Axes]:
    """Returns a transform's functions for one axis, for two axes, and for any number."""

    def one_axis(
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        out: Array = None,
        device: DeviceLike = None,
        tuned: PathLike | None = None,
    ) -> Array:
        return run(over_one_axis(kind, inverse, n, axis, norm), x, out, device, tuned)

    def with_default(default_axes: Sequence[int] | None) -> _Axes:
        def several_axes(
            x: Array,
            s: Sequence[int] | None = None,
            axes: Sequence[int] | None = default_axes,
            norm: str | None = None,
            *,
            out: Array = None,
            device: DeviceLike = None,
            tuned: PathLike | None = None,
        ) -> Array:
            return run(over_axes(kind, inverse, s, axes, norm), x, out, device, tuned)

        return several_axes

    functions: tuple[Any, Any, Any] = one_axis, with_default((-2, -1)), with_default(None)
    for function, suffix, axes in zip(functions, ("", "2", "n"), ("one axis", "two axes", "any axes"), strict=True):
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"{summary}, over {axes}. It takes NumPy's arguments, and returns the input's array type."
    _FOR_SCIPY[name] = partial(over_one_axis, kind, inverse)
    _FOR_SCIPY[f"{name}2"] = partial(over_axes, kind, inverse, axes=(-2, -1))
    _FOR_SCIPY[f"{name}n"] = partial(over_axes, kind, inverse)
    return functions


fft, fft2, fftn = _define("fft", "complex", "The discrete Fourier transform", inverse=False)
ifft, ifft2, ifftn = _define("ifft", "complex", "The inverse of `fft`", inverse=True)
rfft, rfft2, rfftn = _define("rfft", "from_real", "The half spectrum of a real signal", inverse=False)
irfft, irfft2, irfftn = _define("irfft", "to_real", "The inverse of `rfft`", inverse=True)
hfft, hfft2, hfftn = _define("hfft", "to_real", "The real spectrum of half a Hermitian signal", inverse=False)
ihfft, ihfft2, ihfftn = _define("ihfft", "from_real", "The inverse of `hfft`", inverse=True)


def _define_trigonometric(
    name: str, summary: str, *, inverse: bool
) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """Returns the functions of a DCT or a DST, for one axis and for any number."""

    def along(type: Any = 2, n: Any = None, axis: Any = -1, norm: Any = None, orthogonalize: Any = None) -> Request:
        return trigonometric_request(name, over_one_axis("complex", inverse, n, axis, norm), type, orthogonalize)

    def over(type: Any = 2, s: Any = None, axes: Any = None, norm: Any = None, orthogonalize: Any = None) -> Request:
        request = over_axes("complex", inverse, listed(s), listed(axes), norm)
        return trigonometric_request(name, request, type, orthogonalize)

    def one_axis(
        x: Array,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        orthogonalize: bool | None = None,
        out: Array = None,
        device: DeviceLike = None,
        tuned: PathLike | None = None,
    ) -> Array:
        return run(along(type, n, axis, norm, orthogonalize), x, out, device, tuned)

    def several_axes(
        x: Array,
        type: int = 2,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: str | None = None,
        *,
        orthogonalize: bool | None = None,
        out: Array = None,
        device: DeviceLike = None,
        tuned: PathLike | None = None,
    ) -> Array:
        return run(over(type, s, axes, norm, orthogonalize), x, out, device, tuned)

    for function, requester, suffix, axes in [(one_axis, along, "", "one axis"), (several_axes, over, "n", "any axes")]:
        function.__name__ = function.__qualname__ = "i" * inverse + name + suffix
        function.__doc__ = f"{summary}, over {axes}. Its values are SciPy's, and its result is of the input's kind."
        _FOR_SCIPY[function.__name__] = requester
    return one_axis, several_axes


dct, dctn = _define_trigonometric("dct", "The discrete cosine transform", inverse=False)
idct, idctn = _define_trigonometric("dct", "The inverse of `dct`", inverse=True)
dst, dstn = _define_trigonometric("dst", "The discrete sine transform", inverse=False)
idst, idstn = _define_trigonometric("dst", "The inverse of `dst`", inverse=True)


def next_fast_len(n: int, real: bool = False, *, device: DeviceLike = None, tuned: PathLike | None = None) -> int:
    """The length of at least `n` that the cost model finds fastest on the device, for `fft` or for `rfft` if `real`.

    It does not depend on what has been tuned, so the same program keeps the same shapes.
    """
    if (n := checked_int(n, "n")) < 0:
        raise InputError(f"a length cannot be negative; got {n}")
    return n and fast_length(select(device), n, "float32" if real else "complex64")


__ua_domain__ = "numpy.scipy.fft"


def __ua_function__(method: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    requester = _FOR_SCIPY.get(method.__name__)
    result = scipy_backend.serve(requester, method, arguments, keywords) if requester else NotImplemented
    if result is NotImplemented and scipy_backend.has_replaced_scipy(sys.modules[__name__]):
        return scipy_backend.by_scipy(method, arguments, keywords)
    return result
