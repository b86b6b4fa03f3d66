"""Runs calls of `fftconvolve` and `correlate`, and of a loaded convolution."""

import functools
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from autotune.backends.device import ITEMSIZE, REAL_DTYPE, Device
from autotune.backends.discovery import DeviceLike, open_device
from autotune.backends.interface import Context, View
from autotune.errors import InputError, OperandTypeError, memory_errors
from autotune.kernels import arrays
from autotune.kernels.family import Family, dtype_name
from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.convolution.problem import ConvolutionProblem
from autotune.kernels.plan import BoundPlan, Constant
from autotune.paths import PathLike
from autotune.runtime.adapter import Array, ArrayAdapter, as_array, on_host, open_adapter, require_distinct
from autotune.runtime.convolution_request import Lowered, Shape, checked_axes, lower, roles
from autotune.runtime.fft import REPEATER, plans_in, to_host
from autotune.runtime.fft_request import checked_int, working_dtype
from autotune.runtime.kernel import Kernel
from autotune.runtime.plan_cache import PlanCache
from autotune.runtime.repeat import Repeater
from autotune.store import dispatch


def fftconvolve(
    a: Array,
    b: Array,
    mode: str = "full",
    axes: Any = None,
    *,
    device: DeviceLike = None,
    tuned: PathLike | None = None,
) -> Array:
    """Convolves two arrays over `axes`, and broadcasts them along the others, as `scipy.signal.fftconvolve` does.

    `mode` is "full", "same" or "valid", or "circular", whose period along each axis is the longer of the two arrays.
    """
    return _convolve(a, b, mode, axes, device, tuned, correlates=False)


def correlate(
    a: Array,
    b: Array,
    mode: str = "full",
    axes: Any = None,
    *,
    device: DeviceLike = None,
    tuned: PathLike | None = None,
) -> Array:
    """Convolves `a` with `b` reversed and conjugated, as `scipy.signal.correlate` does.

    In the mode "circular", element k of the result is the sum of a[n + k] · conj(b[n]).
    """
    return _convolve(a, b, mode, axes, device, tuned, correlates=True)


@functools.cache
def _common_dtype(*dtypes: str) -> str:
    return np.result_type(*map(working_dtype, dtypes)).name


@memory_errors()
def _convolve(a: Array, b: Array, mode: Any, axes: Any, device: DeviceLike, tuned: Any, *, correlates: bool) -> Array:
    settings, inputs = (mode, axes := checked_axes(axes), device, tuned, correlates), (a, b)
    if (out := REPEATER.repeat(settings, inputs)) is not None:
        return out
    adapter = open_adapter([a := as_array(a), b := as_array(b)], device)
    shapes, dtype = (tuple(a.shape), tuple(b.shape)), _common_dtype(adapter.dtype(a), adapter.dtype(b))
    if a.ndim != b.ndim:
        raise InputError(f"in1 and in2 should have the same dimensionality; got {shapes[0]} and {shapes[1]}")
    if not a.ndim:
        return a * (b.conj() if correlates else b)
    if 0 in (*a.shape, *b.shape):
        if correlates:  # SciPy's two functions differ in this.
            raise InputError(f"arrays to correlate cannot be empty; got {shapes[0]} and {shapes[1]}")
        return adapter.empty(a, (0,), dtype)
    given = roles(*shapes, str(mode), axes, correlates)
    kept = shapes[0], tuple(1 if axis in given.middles else side for axis, side in enumerate(shapes[1]))
    call = lower(*kept[:: -1 if given.swaps else 1], given.axes, mode, dtype)
    plan, bound = plans_in(CONVOLUTION, tuned).get(
        adapter.context, call.problem, correlates=correlates, **call.broadcast.sizes
    )

    out, a, b = adapter.empty(a, call.out_shape, dtype), adapter.cast(a, dtype), adapter.cast(b, dtype)
    with adapter, adapter.writing(out, read=False) as target:
        second = _reversed_conjugate(adapter, adapter.view(b), given.named) if correlates else adapter.view(b)
        middle = sum((second.shape[axis] - 1) // 2 * second.strides[axis] for axis in given.middles)
        x, h = (adapter.view(a), second.window(middle, kept[1], second.strides))[:: -1 if given.swaps else 1]
        spectra = adapter.scratch((call.problem.filters * plan.filter_bytes,), "uint8")
        operands = _run(adapter, call, bound, x, target, _ordered(adapter, h, call.h_shape, call.order), spectra)
    REPEATER.remember(settings, inputs, adapter, bound, operands, out, spectra)
    return out


def _reversed_conjugate(adapter: ArrayAdapter, view: View, axes: Shape) -> View:
    last = sum((view.shape[axis] - 1) * view.strides[axis] for axis in axes)
    strides = [-stride if axis in axes else stride for axis, stride in enumerate(view.strides)]
    copy = adapter.scratch(view.shape, view.dtype)
    arrays.copy(adapter.context, adapter.stream, copy, view.window(last, view.shape, strides))
    if view.dtype in REAL_DTYPE:
        arrays.conjugate(adapter.context, adapter.stream, copy)
    return copy


def _ordered(adapter: ArrayAdapter, view: View, shape: Shape, order: Shape) -> View:
    return adapter.dense((view if view.shape == shape else view.broadcast(shape)).transposed(order))


def _run(
    adapter: ArrayAdapter, call: Lowered, bound: BoundPlan, x: View, out: View, h: View, spectra: View
) -> list[View]:
    """Launches the plan, with any copies that the layouts need, and returns the operands that it was given."""
    source, out = _ordered(adapter, x, call.x_shape, call.order), out.transposed(call.order)
    is_direct = out.is_dense(ITEMSIZE[out.dtype]) and not adapter.overlap(source, out)
    target = out if is_direct else adapter.scratch(out.shape, out.dtype)
    adapter.launch(bound, operands := [source, h, spectra, target], 1.0, 1.0)
    if not is_direct:
        arrays.copy(adapter.context, adapter.stream, out, target)
    return operands


class ConvolutionKernel(Kernel):
    """A convolution with a fixed filter, whose spectrum is computed once for each device context."""

    call_options = ("filter",)

    @classmethod
    def load(cls, family: Family[Any], device: DeviceLike, root: Path, exact: bool, /, **options: Any) -> Kernel:
        if options.get("filter") is None or {"taps", "filters"} & options.keys():
            raise InputError("loading a convolution takes `filter`, an array, which also gives the taps")
        given, rank = as_array(options["filter"]), np.size(options.get("size", 1))
        device = device if on_host(given) else open_adapter([given], device).context.device
        given = to_host(given, device)
        dtype = dtype_name(options.get("dtype"), own := working_dtype(given.dtype.name))
        if own in REAL_DTYPE and dtype not in REAL_DTYPE:
            raise OperandTypeError(f"a complex filter cannot be loaded for {dtype}")
        if given.ndim < rank:
            raise InputError(f"`filter` must have the signal's {rank} axes; got the shape {tuple(given.shape)}")
        filters = math.prod(given.shape[:-rank])
        if 1 <= checked_int(options.get("batch", 1), "batch") <= filters:
            options["batch"] = filters  # One signal is broadcast against them all.
        options |= {"dtype": dtype, "taps": given.shape[-rank:], "filters": filters, "filter": given}
        return super().load(family, device, root, exact, **options)

    def __init__(
        self,
        family: Family[Any],
        device: Device,
        problem: ConvolutionProblem,
        choice: dispatch.Choice,
        root: Path,
        filter: np.ndarray,
    ) -> None:
        super().__init__(family, device, problem, choice, root, filter=filter)
        self._filter = filter.astype(problem.dtype)[(..., None) if problem.inner > 1 else ...]
        self._plans, self._spectra = PlanCache(family, root, choice.config), dict[object, Constant]()
        self._repeater = Repeater()
        self._item_shape = problem.shape + (problem.inner,) * (problem.inner > 1)
        self._spectrum(open_device(device), self._lower(self._item_shape))

    def _lower(self, shape: Shape) -> Lowered:
        problem, taps = self._problem, self._filter.shape
        tail, rank = self._item_shape, max(len(shape), len(taps))
        if shape[-len(tail) :] != tail or 0 in shape:
            raise InputError(f"this kernel was loaded for {problem}, and takes arrays that end in {tail}; got {shape}")
        axes = tuple(range(rank - len(tail), rank))[: len(problem.shape)]
        return lower(*((1,) * (rank - len(x)) + x for x in (shape, taps)), axes, problem.mode, problem.dtype)

    def _spectrum(self, context: Context, call: Lowered) -> Constant:
        """The filter's spectrum is a table of the plan, so that it lives as long as any graph that uses it."""
        if (key := (context, tuple(itertools.dropwhile(lambda side: side == 1, call.h_shape)))) not in self._spectra:
            problem, stream = replace(call.problem, batch=call.problem.filters), context.stream()
            plan: Any = self._plans.plan(context.device, problem)
            bound = plan.bind(context, problem.sizes | {"applies": 0})
            taps = np.ascontiguousarray(np.broadcast_to(self._filter, call.h_shape))
            spectra = np.empty(problem.filters * plan.filter_bytes, np.uint8)
            sizes = taps.nbytes, spectra.nbytes, max(1, bound.workspace_bytes)
            h, spectrum, workspace = (context.empty(stream, (size,), "uint8") for size in sizes)
            context.upload(stream, h.address, taps)
            bound.run(stream, h.address, h.address, spectrum.address, h.address, workspace.address, 1.0, 1.0)
            context.download(stream, spectrum.address, spectra)
            self._spectra[key] = Constant.of(spectra, "const real")
        return self._spectra[key]

    @memory_errors()
    def __call__(self, x: Array, out: Array = None) -> Array:
        """Convolves the last axes of `x`. Its other axes broadcast against those of the filter."""
        if out is None and (repeated := self._repeater.repeat(None, [x])) is not None:
            return repeated
        adapter = open_adapter([x] if out is None else [out, x], self._device)
        call, dtype = self._lower(tuple(x.shape)), self._problem.dtype
        if {adapter.dtype(array) for array in (x, out) if array is not None} != {dtype}:
            raise OperandTypeError(f"this kernel was loaded for {self._problem}, so its arrays must be {dtype}")
        if out is not None and tuple(out.shape) != call.out_shape:
            raise InputError(f"`out` has shape {tuple(out.shape)}, and the convolution {call.out_shape}")
        table, sizes = ("filter", self._spectrum(adapter.context, call)), call.broadcast.sizes
        bound = self._plans.get(adapter.context, call.problem, table, prepares=0, **sizes).bound
        result, given = adapter.empty(x, call.out_shape, dtype) if out is None else out, adapter.cast(x, dtype)
        with adapter, adapter.writing(result, read=False) as target:
            require_distinct(target)
            unused = target  # in place of the filter and its spectrum, for which this plan has a table
            operands = _run(adapter, call, bound, adapter.view(given), target, unused, unused)
        if out is None:
            self._repeater.remember(None, [x], adapter, bound, operands, result)
        return result
