"""Validates a convolution's arguments by SciPy's rules, and lowers a call to a problem and views of its arrays."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotune.errors import InputError
from autotune.kernels.fft.callbacks import Selection
from autotune.kernels.fft.convolution.problem import MODES, Broadcast, ConvolutionProblem

Shape = tuple[int, ...]


class Lowered(NamedTuple):
    """The kernels take the arrays with their axes in `order`: the batch's, the convolved ones, and the inner ones."""

    problem: ConvolutionProblem
    broadcast: Broadcast
    order: Shape
    x_shape: Shape  # An array is expanded to its shape here if the kernels cannot broadcast it themselves.
    h_shape: Shape
    out_shape: Shape


class Roles(NamedTuple):
    """What a call does with its two arrays."""

    axes: Shape  # that are convolved; along the others the arrays are broadcast
    named: Shape  # by the caller, and so reversed in a correlation
    middles: Shape  # axes along which only the middle of the second array counts
    swaps: bool  # whether the first array is the filter


def checked_axes(axes: Any) -> Shape | None:
    """Gives `axes` as a tuple. Like SciPy, it raises a ValueError even where their type is wrong."""
    if axes is None:
        return None
    listed = tuple(axes) if np.iterable(axes) else (axes,)
    if not all(isinstance(axis, int | np.integer) for axis in listed):
        raise InputError(f"axes must be a scalar or iterable of integers; got {axes!r}")
    if not listed:
        raise InputError("when provided, axes cannot be empty")
    return tuple(map(int, listed))


@functools.lru_cache(maxsize=1024)
def roles(first: Shape, second: Shape, mode: str, axes: Shape | None, correlates: bool) -> Roles:
    """Decides what each axis and each array is in a call on two shapes, which have one rank and are not empty."""
    rank = len(first)
    if mode not in MODES:
        raise InputError(f"acceptable mode flags are {', '.join(map(repr, MODES))}; got {mode!r}")
    if axes and not all(-rank <= axis < rank for axis in axes):
        raise InputError(f"axes exceeds dimensionality of input: {axes} for {rank} axes")
    named = tuple(sorted(axis % rank for axis in axes or range(rank)))
    if len(set(named)) < len(named):
        raise InputError(f"all axes must be unique; got {axes}")
    convolved = tuple(axis for axis in named if second[axis] > 1 and (first[axis] > 1 or mode == "circular"))
    others = [axis for axis in range(rank) if axis not in convolved]
    compared = named if correlates else convolved  # as in SciPy
    longer = {first[axis] > second[axis] for axis in compared if first[axis] != second[axis]}
    if mode == "valid" and len(longer) > 1:
        raise InputError(
            f"For 'valid' mode, one must be at least as large as the other in every dimension; got {first} and {second}"
        )
    sizes = [math.prod(shape[axis] for axis in convolved or range(rank)) for shape in (first, second)]
    commutes = mode != "same" and not (mode == "circular" and correlates)
    middles = tuple(axis for axis in others if mode == "same" and first[axis] == 1)
    return Roles(convolved, named, middles, commutes and sizes[0] < sizes[1])


def _selection(shape: Shape, batch: dict[int, int]) -> tuple[Shape, Selection]:
    """The kernels broadcast an array whose own axes are neighbours among the batch's. Any other is expanded."""
    sides = [(shape[axis], side) for axis, side in batch.items() if side > 1]
    own = [i for i, (side, _) in enumerate(sides) if side > 1] or [len(sides)]
    if own[-1] - own[0] >= len(own):
        return _selection(tuple(batch.get(axis, side) for axis, side in enumerate(shape)), batch)
    return shape, Selection(math.prod(side for _, side in sides[own[-1] + 1 :]), math.prod(side for side, _ in sides))


@functools.lru_cache(maxsize=1024)
def lower(x: Shape, h: Shape, axes: Shape, mode: str, dtype: str) -> Lowered:
    others = [axis for axis in range(len(x)) if axis not in axes]
    if any(x[axis] != h[axis] and 1 not in (x[axis], h[axis]) for axis in others):
        raise InputError(f"incompatible shapes for in1 and in2: {x} and {h}")
    start = 1 + max([*axes, *(axis for axis in others if h[axis] > 1)], default=-1)
    inner, batch = range(start, len(x)), {axis: max(x[axis], h[axis]) for axis in others if axis < start}
    (x_shape, signals), (h_shape, filters) = _selection(x, batch), _selection(h, batch)
    problem = ConvolutionProblem(
        shape=_sides(x, axes) or (1,),
        taps=_sides(h, axes) or (1,),
        batch=math.prod(batch.values()),
        dtype=dtype,
        mode=mode,
        filters=filters.count,
        inner=math.prod(_sides(x, inner)),
    )
    results = batch | dict(zip(axes, problem.out_shape, strict=False))
    out_shape = tuple(results.get(axis, side) for axis, side in enumerate(x))
    return Lowered(problem, Broadcast(signals, filters), (*batch, *axes, *inner), x_shape, h_shape, out_shape)


def _sides(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)
