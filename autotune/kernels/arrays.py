"""Kernels over whole strided arrays: copying, filling with seeded or periodic values, and checks of every element."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from autotune.backends.device import ITEMSIZE, REAL_DTYPE, Device
from autotune.backends.interface import Context, Run, Stream, View
from autotune.kernels.expr import Expr, ceil_div, minimum
from autotune.kernels.plan import Integer, Launch, Plan, Pointer

AS_BITS = {2: "float16", 4: "uint32", 8: "complex64", 16: "complex128"}  # dtypes that `copy` takes, by size
_RANK = 3
_THREADS = 128


def slabs(shape: Sequence[int], strides: Sequence[Sequence[int]], rank: int) -> Iterator[list[list[int]]]:
    """Covers arrays of one shape with slabs of `rank` dimensions, each `[shape, [offset, *strides] for each array]`.

    Dimensions that all arrays step through evenly are merged, and the smallest of the rest are looped over.
    """
    axes: list[list[int]] = []
    for side, *steps in zip(shape, *strides, strict=True):
        if axes and axes[-1][1:] == [side * step for step in steps]:
            axes[-1] = [axes[-1][0] * side, *steps]
        elif side != 1:
            axes.append([side, *steps])
    looped = [axes.pop(axes.index(min(axes))) for _ in range(len(axes) - rank)]
    sides, *kept = map(list, zip(*[[1] + [0] * len(strides)] * (rank - len(axes)), *axes, strict=True))
    for index in np.ndindex(*[axis[0] for axis in looped]):
        offsets = [sum(i * axis[1 + n] for i, axis in zip(index, looped, strict=True)) for n in range(len(strides))]
        yield [sides, *([offset, *steps] for offset, steps in zip(offsets, kept, strict=True))]


@functools.cache
def _plan(device: Device, dtype: str, name: str, pointers: tuple[tuple[str, str], ...], *integers: str) -> Plan:
    launch = Launch(
        name=name,
        template=f"arrays/{name}.j2",
        arguments={array: Pointer(array, points_to) for array, points_to in pointers}
        | {size: Integer(Expr(size), wide=True) for size in integers},
        blocks=minimum(ceil_div(Expr("threads"), _THREADS), 256 * device.units),
        threads=_THREADS,
    )
    return Plan(device=device, dtype=dtype, operands=[array for array, _ in pointers], launches=[launch])


@functools.lru_cache(maxsize=256)
def _bound(context: Context, plan: Plan, *sizes: tuple[str, int]) -> Run:
    return plan.bind(context, dict(sizes)).run


def _run(context: Context, stream: Stream, name: str, arrays: dict[str, View], threads: int, **sizes: int) -> None:
    dtype = next(iter(arrays.values())).dtype
    element, plan_dtype = ("unsigned char", "uint32") if dtype == "uint8" else ("element", dtype)
    pointers = tuple((array, element if view.dtype == dtype else "uint") for array, view in arrays.items())
    plan = _plan(context.device, plan_dtype, name, pointers, *sizes)
    run = _bound(context, plan, ("threads", threads), *sizes.items())
    run(stream, *[view.address for view in arrays.values()], 0)


def _numbered(prefix: str, values: Sequence[int]) -> dict[str, int]:
    return {f"{prefix}{axis}": value for axis, value in enumerate(values)}


def copy(context: Context, stream: Stream, target: View, source: View) -> None:
    """Copies between views of one shape and dtype."""
    if target.dtype in REAL_DTYPE:
        target, source = target.parts, source.parts
    order = sorted(range(len(target.shape)), key=lambda axis: -abs(target.strides[axis]))
    shape, *strides = ([numbers[axis] for axis in order] for numbers in (target.shape, target.strides, source.strides))
    for sides, (to, *steps_to), (start, *steps_from) in slabs(shape, strides, _RANK):
        arrays = {"target": target.window(to, sides, steps_to), "source": source.window(start, sides, steps_from)}
        sizes = _numbered("side", sides) | _numbered("to", steps_to) | _numbered("from", steps_from)
        _run(context, stream, "copy", arrays, ceil_div(arrays["target"].size, 8), **sizes)


def copy_bits(context: Context, stream: Stream, target: View, source: View) -> None:
    """Copies between views of any dtype, in the widest words that their elements and addresses allow."""
    itemsize = ITEMSIZE[target.dtype]
    width = math.gcd(4, itemsize, target.address % 4, source.address % 4)
    words, dtype = itemsize // width, {1: "uint8", 2: "float16", 4: "uint32"}[width]
    target, source = (
        View(view.address, (*view.shape, words), (*(words * step for step in view.strides), 1), dtype, view.owner)
        for view in (target, source)
    )
    copy(context, stream, target, source)


def mark_difference(context: Context, stream: Stream, flag: View, first: View, second: View) -> None:
    """Sets `flag` to 1 if two dense arrays of uint32 differ."""
    arrays = {"first": first, "second": second, "flag": flag}
    _run(context, stream, "mark_difference", arrays, ceil_div(first.size, 8), count=first.size)


def clear(context: Context, stream: Stream, dense: View) -> None:
    reals = dense.parts if dense.dtype in REAL_DTYPE else dense
    _run(context, stream, "clear", {"target": reals}, ceil_div(reals.size, 8), count=reals.size)


def conjugate(context: Context, stream: Stream, dense: View) -> None:
    _run(context, stream, "conjugate", {"target": dense.parts}, dense.size, count=dense.size)


def fill(context: Context, stream: Stream, flat: View, values: View, seed: int) -> None:
    """Sets each element of a dense view to one of `values`, by a hash of its index. Their count is a power of two."""
    arrays = {"target": flat, "values": values}
    _run(context, stream, "fill", arrays, ceil_div(flat.size, 8), count=flat.size, choices=values.size, seed=seed)


def project(context: Context, stream: Stream, sums: View, matrices: View, weights: View) -> None:
    """Adds `matrices @ weights` to `sums`, modulo 2³². An element that is not an integer corrupts its sum."""
    _, rows, columns = matrices.shape
    parts = min(columns, max(ceil_div(columns, 256), 8 if matrices.strides[2] == 1 else 1))
    sizes = {"count": sums.size, "rows": rows, "columns": columns, "parts": parts, "ldw": weights.strides[0]}
    arrays = {"matrices": matrices, "weights": weights, "sums": sums}
    _run(context, stream, "project", arrays, sums.size * parts, **sizes, **_numbered("stride", matrices.strides))


def _periodic(context: Context, stream: Stream, name: str, whole: View, period: View, **others: View) -> None:
    """Runs a kernel over `whole`, in the order of its memory, with `period` repeated along each axis."""
    order = sorted(range(_RANK), key=lambda axis: -abs(whole.strides[axis]))
    described = {"side": whole.shape, "stride": whole.strides, "period": period.shape, "step": period.strides}
    sizes = {f"{key}{i}": numbers[axis] for key, numbers in described.items() for i, axis in enumerate(order)}
    _run(context, stream, name, {"whole": whole, "table": period, **others}, whole.size, **sizes)


def repeat(context: Context, stream: Stream, target: View, period: View) -> None:
    """Fills a view of three dimensions by repeating `period` along each of them."""
    _periodic(context, stream, "repeat", target, period)


def count_outside(context: Context, stream: Stream, count: View, values: View, low: View, high: View) -> None:
    """Adds to `count` the values that are outside their bounds, which are laid out alike and repeat as in `repeat`."""
    _periodic(context, stream, "count_outside", values, low, high=high, count=count)


def to_bits(values: np.ndarray, dtype: str) -> np.ndarray:
    """Gives the bit patterns of `values` in `dtype`, as unsigned integers, since NumPy has no bfloat16."""
    if dtype == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(dtype).view(f"u{ITEMSIZE[dtype]}")


def from_bits(bits: np.ndarray, dtype: str) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else bits.view(dtype)
