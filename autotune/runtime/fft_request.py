"""NumPy's rules for an FFT's arguments, and the problems that a call comes down to."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from autotune.backends.device import PART
from autotune.errors import InputError, OperandTypeError
from autotune.kernels.fft.problem import COMPLEX, MAX_AXES, FftProblem

_SINGLE = ("float16", "bfloat16", "float32", "complex32", "complex64")
_DOUBLE = ("float64", "complex128", "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}  # the power of 1/N that a forward transform takes


class AxisError(InputError, np.exceptions.AxisError):
    """An axis that the array lacks."""


class Request(NamedTuple):
    """A call, apart from its arrays. A length of None is the array's own."""

    kind: Literal["complex", "from_real", "to_real"]
    inverse: bool
    lengths: tuple[int | None, ...] | None
    axes: tuple[int, ...] | None
    norm: str | None


class Course(NamedTuple):
    """The input, cut or padded to `fitted`, goes through each of `problems`."""

    fitted: tuple[int, ...]
    dtype: str
    problems: tuple[FftProblem, ...]
    shape: tuple[int, ...]  # of the result
    result_dtype: str
    sign: float
    scale: float


def whole(number: Any, name: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise OperandTypeError(f"`{name}` takes whole numbers; got {number!r}") from None


def wholes(numbers: Any, name: str) -> tuple[Any, ...] | None:
    """`s` or `axes`. In `s`, None and -1 stand for the array's own length."""
    if numbers is None:
        return None
    if not np.iterable(numbers):
        raise OperandTypeError(f"`{name}` is a sequence of whole numbers; got {numbers!r}")
    return tuple(None if n is None and name == "s" else whole(n, name) for n in numbers)


def checked_norm(norm: Any) -> str | None:
    if norm is not None and not (isinstance(norm, str) and norm in _NORMS):
        raise InputError(f"`norm` is 'backward', 'ortho' or 'forward'; got {norm!r}")
    return norm


def scale_of(norm: str | None, points: int, *, inverse: bool) -> float:
    return float(points ** -(1 - _NORMS[norm] if inverse else _NORMS[norm]))


def axes_and_lengths(request: Request, shape: Sequence[int]) -> tuple[list[int], list[int]]:
    """Of the transform, in the caller's order."""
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
    lengths = [mine if n in (None, -1) else n for mine, n in zip(own, given or own, strict=True)]
    if min(lengths, default=1) < 1:
        raise InputError(f"invalid number of FFT data points ({min(lengths)}) specified")
    return [axis % rank for axis in axes], lengths


def _dtypes(kind: str, given: str) -> tuple[str, str]:
    if given not in (*_SINGLE, *_DOUBLE):
        raise OperandTypeError(f"an FFT takes numbers of at most double precision; got {given}")
    if kind == "from_real" and given.startswith("complex"):
        raise OperandTypeError(f"this transform takes real numbers; got {given}")
    real = "float32" if given in _SINGLE else "float64"
    return (real if kind == "from_real" else COMPLEX[real]), (real if kind == "to_real" else COMPLEX[real])


def _runs(shape: Sequence[int], axes: Sequence[int], real_axis: int | None) -> list[list[int]]:
    """Axes that lie together are one problem, which a real axis ends. Those of length one count for nothing."""
    runs: list[list[int]] = []
    present = [axis for axis, side in enumerate(shape) if side > 1 or axis == real_axis]
    for before, axis in itertools.pairwise([-1, *present]):
        if axis in axes and before in axes and before != real_axis and len(runs[-1]) < MAX_AXES:
            runs[-1].append(axis)
        elif axis in axes:
            runs.append([axis])
    return runs


@functools.lru_cache(maxsize=1024)
def in_turn(request: Request, shape: tuple[int, ...]) -> list[Request]:
    """The request itself or, if it names an axis twice, one for each axis, in NumPy's order."""
    axes, lengths = axes_and_lengths(request, shape)
    if len(set(axes)) == len(axes):
        return [request]
    wanted = [given and n for given, n in zip(request.lengths or lengths, lengths, strict=True)]
    steps = [request._replace(kind="complex", axes=(axis,), lengths=(n,)) for axis, n in zip(axes, wanted, strict=True)]
    steps[-1] = steps[-1]._replace(kind=request.kind)
    return steps if request.kind == "to_real" else steps[::-1]


@functools.lru_cache(maxsize=1024)
def course(request: Request, shape: tuple[int, ...], dtype: str) -> Course:
    """For a request that names no axis twice."""
    axes, lengths = axes_and_lengths(request, shape)
    given, result = _dtypes(request.kind, dtype)
    real_axis = None if request.kind == "complex" else axes[-1]
    full = tuple(lengths[axes.index(axis)] if axis in axes else side for axis, side in enumerate(shape))
    bins = tuple(side // 2 + 1 if axis == real_axis else side for axis, side in enumerate(full))

    def problem(run: Sequence[int]) -> FftProblem:
        batch, inner = math.prod(bins[: run[0]]), math.prod(bins[run[-1] + 1 :])
        part = PART.get(given, given)
        precision = part if run[-1] == real_axis else COMPLEX[part]
        return FftProblem(tuple(full[axis] for axis in run), batch, precision, inner)

    problems = sorted(map(problem, _runs(full, axes, real_axis) if all(full) else []), key=lambda p: not p.real)
    if request.kind == "to_real":
        problems = [step.inverse for step in reversed(problems)]
    if not problems and all(full):
        problems = [FftProblem((1,), math.prod(full), given)]
    fitted, final = (bins, full) if request.kind == "to_real" else (full, bins)
    scale = scale_of(request.norm, math.prod(lengths), inverse=request.inverse)
    return Course(fitted, given, tuple(problems), final, result, -1.0 if request.inverse else 1.0, scale)
