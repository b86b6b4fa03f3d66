"""Validates an FFT's arguments by NumPy's rules, and lowers a call to a sequence of FFT problems."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from autotune.backends.device import COMPLEX_DTYPE, REAL_DTYPE
from autotune.errors import InputError, OperandTypeError
from autotune.kernels.fft import trigonometric
from autotune.kernels.fft.problem import MAX_AXES, FftProblem

_SINGLE = ("float16", "bfloat16", "float32", "complex32", "complex64")
_DOUBLE = ("float64", "complex128", "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}  # the power of 1/N that scales a forward FFT


class AxisError(InputError, np.exceptions.AxisError):
    """The array has no such axis."""


class TooShortError(InputError, RuntimeError):
    """A DCT of type 1 of a single point, for which SciPy raises a RuntimeError."""


Kind = Literal["complex", "from_real", "to_real"]


class Request(NamedTuple):
    """A call's arguments other than its arrays. A length of None stands for the array's own."""

    kind: Kind
    inverse: bool
    lengths: tuple[int | None, ...] | None
    axes: tuple[int, ...] | None
    norm: str | None
    transform: str = ""  # a DCT or a DST, in place of the DFT
    orthogonal: bool = False  # whether its end elements are scaled to make it so


class Lowered(NamedTuple):
    """The input is converted to `in_dtype`, truncated or zero-padded to `in_shape`, and run through `problems`."""

    in_shape: tuple[int, ...]
    in_dtype: str
    problems: tuple[FftProblem, ...]
    out_shape: tuple[int, ...]
    out_dtype: str
    sign: float
    scale: float
    edges: tuple[float, ...] = ()  # the further scalars of a DCT or a DST


def checked_int(number: Any, name: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise OperandTypeError(f"`{name}` takes integers; got {number!r}") from None


def checked_ints(numbers: Any, name: str) -> tuple[Any, ...] | None:
    """Checks the argument `s` or `axes`. In `s`, None and -1 stand for the array's own length."""
    if numbers is None:
        return None
    if not np.iterable(numbers):
        raise OperandTypeError(f"`{name}` must be a sequence of integers; got {numbers!r}")
    return tuple(None if n is None and name == "s" else checked_int(n, name) for n in numbers)


def checked_norm(norm: Any) -> str | None:
    if norm is not None and not (isinstance(norm, str) and norm in _NORMS):
        raise InputError(f"`norm` is 'backward', 'ortho' or 'forward'; got {norm!r}")
    return norm


def over_one_axis(kind: Kind, inverse: bool, n: Any = None, axis: Any = -1, norm: Any = None) -> Request:
    if n is not None and (n := checked_int(n, "n")) < 1:
        raise InputError(f"invalid number of FFT data points ({n}) specified")
    return Request(kind, inverse, (n,), (checked_int(axis, "axis"),), checked_norm(norm))


def over_axes(kind: Kind, inverse: bool, s: Any = None, axes: Any = None, norm: Any = None) -> Request:
    return Request(kind, inverse, checked_ints(s, "s"), checked_ints(axes, "axes"), checked_norm(norm))


def trigonometric_request(name: str, request: Request, kind: Any = 2, orthogonalize: Any = None) -> Request:
    """Makes a request for the DFT into one for `name`, "dct" or "dst", of that type."""
    if checked_int(kind, "type") not in range(1, 5):
        raise InputError(f"invalid {name.upper()} type: it is 1, 2, 3 or 4; got {kind}")
    transform = trigonometric.inverse_of(f"{name}{int(kind)}") if request.inverse else f"{name}{int(kind)}"
    return request._replace(
        transform=transform, orthogonal=bool(request.norm == "ortho" if orthogonalize is None else orthogonalize)
    )


def listed(numbers: Any) -> Any:
    """SciPy takes one number for `s` or `axes` too."""
    return [numbers] if isinstance(numbers, int | np.integer) else numbers


def norm_scale(norm: str | None, points: int, *, inverse: bool) -> float:
    return float(points ** -(1 - _NORMS[norm] if inverse else _NORMS[norm]))


def _axes_and_lengths(request: Request, shape: Sequence[int]) -> tuple[list[int], list[int]]:
    """Returns the transform's axes and their lengths, in the caller's order."""
    given, rank = request.lengths, len(shape)
    axes = request.axes if request.axes is not None else range(-len(shape if given is None else given), 0)
    if given is not None and len(given) != len(axes):
        raise InputError(f"`s` and `axes` have different lengths: {len(given)} and {len(axes)}")
    if not axes and request.kind != "complex":
        raise AxisError("a real transform needs an axis")
    if outside := [axis for axis in axes if not -rank <= axis < rank]:
        raise AxisError(outside[0], rank)
    own = [shape[axis] for axis in axes]
    if request.kind == "to_real" and (given is None or given[-1] is None):
        own[-1] = 2 * (own[-1] - 1)
    lengths = [default if n in (None, -1) else n for default, n in zip(own, given or own, strict=True)]
    if min(lengths, default=1) < 1:
        raise InputError(f"invalid number of FFT data points ({min(lengths)}) specified")
    return [axis % rank for axis in axes], lengths


def working_dtype(given: str) -> str:
    """Half precision is computed in single, and integers in double."""
    if given not in (*_SINGLE, *_DOUBLE):
        raise OperandTypeError(f"an FFT takes numbers of at most double precision; got {given}")
    real = "float32" if given in _SINGLE else "float64"
    return COMPLEX_DTYPE[real] if given.startswith("complex") else real


def _dtypes(kind: str, given: str) -> tuple[str, str]:
    real = REAL_DTYPE.get(working_dtype(given), working_dtype(given))
    if kind == "from_real" and given.startswith("complex"):
        raise OperandTypeError(f"this transform takes real numbers; got {given}")
    return (real if kind == "from_real" else COMPLEX_DTYPE[real]), (real if kind == "to_real" else COMPLEX_DTYPE[real])


def _axis_groups(
    shape: Sequence[int], axes: Sequence[int], real_axis: int | None, kept: Sequence[int] = ()
) -> list[list[int]]:
    """Groups adjacent axes, each group for one problem. A real axis ends one; length one is ignored unless `kept`."""
    groups: list[list[int]] = []
    present = [axis for axis, size in enumerate(shape) if size > 1 or axis == real_axis or axis in kept]
    for previous, axis in itertools.pairwise([-1, *present]):
        if axis in axes and previous in axes and previous != real_axis and len(groups[-1]) < MAX_AXES:
            groups[-1].append(axis)
        elif axis in axes:
            groups.append([axis])
    return groups


@functools.lru_cache(maxsize=1024)
def split_repeated_axes(request: Request, shape: tuple[int, ...]) -> list[Request]:
    """Returns the request itself or, if it names an axis twice, a request for each axis, in NumPy's order."""
    axes, lengths = _axes_and_lengths(request, shape)
    if len(set(axes)) == len(axes):
        return [request]
    if request.transform:
        raise InputError(f"all axes must be unique; got {request.axes}")
    wanted = [given and n for given, n in zip(request.lengths or lengths, lengths, strict=True)]
    steps = [request._replace(kind="complex", axes=(axis,), lengths=(n,)) for axis, n in zip(axes, wanted, strict=True)]
    steps[-1] = steps[-1]._replace(kind=request.kind)
    return steps if request.kind == "to_real" else steps[::-1]


@functools.lru_cache(maxsize=1024)
def lower(request: Request, shape: tuple[int, ...], dtype: str) -> Lowered:
    """Lowers a request that names no axis twice, for an input of the given shape and dtype."""
    axes, lengths = _axes_and_lengths(request, shape)
    if request.transform:
        return _lower_trigonometric(request, dict(zip(axes, lengths, strict=True)), shape, working_dtype(dtype))
    in_dtype, out_dtype = _dtypes(request.kind, dtype)
    real_axis = None if request.kind == "complex" else axes[-1]
    full = tuple(lengths[axes.index(axis)] if axis in axes else size for axis, size in enumerate(shape))
    bins = tuple(size // 2 + 1 if axis == real_axis else size for axis, size in enumerate(full))

    def problem(group: Sequence[int]) -> FftProblem:
        batch, inner = math.prod(bins[: group[0]]), math.prod(bins[group[-1] + 1 :])
        real = REAL_DTYPE.get(in_dtype, in_dtype)
        lengths = tuple(full[axis] for axis in group)
        return FftProblem(lengths, batch, real if group[-1] == real_axis else COMPLEX_DTYPE[real], inner)

    problems = sorted(map(problem, _axis_groups(full, axes, real_axis) if all(full) else []), key=lambda p: not p.real)
    if request.kind == "to_real":
        problems = [step.inverse for step in reversed(problems)]
    if not problems and all(full):
        problems = [FftProblem((1,), math.prod(full), in_dtype)]
    in_shape, out_shape = (bins, full) if request.kind == "to_real" else (full, bins)
    scale = norm_scale(request.norm, math.prod(lengths), inverse=request.inverse)
    return Lowered(in_shape, in_dtype, tuple(problems), out_shape, out_dtype, -1.0 if request.inverse else 1.0, scale)


def _lower_trigonometric(request: Request, lengths: dict[int, int], shape: tuple[int, ...], dtype: str) -> Lowered:
    """The real and imaginary parts of complex data are transformed apart, as one more axis."""
    if request.transform == "dct1" and 1 in lengths.values():
        raise TooShortError("a DCT of type 1 needs at least two points")
    full, real = tuple(lengths.get(axis, size) for axis, size in enumerate(shape)), REAL_DTYPE.get(dtype, dtype)

    def problem(group: Sequence[int]) -> FftProblem:
        batch, inner = math.prod(full[: group[0]]), math.prod(full[group[-1] + 1 :]) * (1 + (real != dtype))
        return FftProblem(tuple(full[axis] for axis in group), batch, real, inner, request.transform)

    problems = tuple(map(problem, _axis_groups(full, list(lengths), None, kept=list(lengths)) if all(full) else []))
    points = math.prod(trigonometric.logical_size(request.transform, length) for length in lengths.values())
    edges = (math.sqrt(2), math.sqrt(0.5)) if request.orthogonal else (1.0, 1.0)
    return Lowered(
        full, dtype, problems, full, dtype, 1.0, norm_scale(request.norm, points, inverse=request.inverse), edges
    )
