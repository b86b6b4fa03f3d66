"""Runs calls of `autotune.fft` and of a loaded FFT kernel, with a plan cache and a fast path for repeated calls."""

import functools
import math
import operator
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.device import ITEMSIZE, REAL_DTYPE, Device
from autotune.backends.discovery import DeviceLike
from autotune.backends.interface import View, require_memory
from autotune.errors import InputError, OperandTypeError, memory_errors
from autotune.kernels import arrays
from autotune.kernels.family import Family, checked_flag
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.problem import DTYPES, FftProblem
from autotune.kernels.plan import BoundPlan
from autotune.paths import PathLike, tuned_folder
from autotune.runtime.adapter import Array, ArrayAdapter, CudaAdapter, as_array, open_adapter, require_distinct
from autotune.runtime.fft_request import (
    Lowered,
    Request,
    checked_norm,
    lower,
    norm_scale,
    split_repeated_axes,
    working_dtype,
)
from autotune.runtime.kernel import Kernel
from autotune.runtime.plan_cache import PlanCache
from autotune.runtime.repeat import Repeater
from autotune.runtime.settings import wrong_setting
from autotune.store import dispatch
from autotune.store.table import AFTER_CHANGE

FastPath = Callable[[Array, int, int], bool]  # takes `out` and the two addresses, and returns whether it ran
_MAX_FAST_PATHS = 4096
REPEATER = Repeater()  # for the functions of `autotune.signal`


def transform(adapter: ArrayAdapter, call: Lowered, bounds: list[BoundPlan], x: View, out: View) -> bool:
    """Runs the plans on any strided views. Returns whether that took a single plan and no copies."""
    point_bytes = call.problems[0].point_bytes
    target = out if out.is_dense(point_bytes) else adapter.scratch(out.shape, out.dtype)
    overlaps = adapter.overlap(x, target)
    in_place = overlaps and x.dtype == target.dtype and adapter.locate(x) == adapter.locate(target)
    source = x
    if x.shape != call.in_shape or not x.is_dense(point_bytes) or (overlaps and not in_place):
        source = target if x.dtype == target.dtype and not overlaps else adapter.scratch(call.in_shape, x.dtype)
        _copy_resized(adapter, source, x)

    intermediate = target
    if call.problems[-1].to_real and len(bounds) > 1:  # the input must not be overwritten
        intermediate = adapter.scratch(source.shape, source.dtype) if source is x else source
    for i, bound in enumerate(bounds):
        last = i == len(bounds) - 1
        given, result = intermediate if i else source, target if last else intermediate
        adapter.launch(bound, [given, result], call.sign, call.scale if last else 1.0, *call.edges)
    if target is not out:
        arrays.copy(adapter.context, adapter.stream, out, target)
    return len(bounds) == 1 and source is x and target is out


def _copy_resized(adapter: ArrayAdapter, target: View, source: View) -> None:
    """Copies `source` to `target`, truncating or zero-padding each axis."""
    common = tuple(map(min, target.shape, source.shape))
    if common != target.shape:
        arrays.clear(adapter.context, adapter.stream, target)
    if all(common):
        arrays.copy(adapter.context, adapter.stream, target._replace(shape=common), source._replace(shape=common))


class _Executor:
    """Transforms arrays. On CUDA, a call whose array signatures were seen before goes straight to the launch."""

    def __init__(self, device: DeviceLike, plans: PlanCache, lower: Callable[[tuple[int, ...], str], Lowered]) -> None:
        self._device, self._plans, self._lower = device, plans, lower
        self._signatures: dict[type, Callable[[Array], tuple[int, Hashable]]] = {}
        self._fast_paths: dict[Hashable, FastPath] = {}

    def execute(self, x: Array, out: Array) -> Array:
        if signature := self._signatures.get(type(out)):
            try:
                (x_address, x_key), (out_address, out_key) = signature(x), signature(out)
                fast_path = self._fast_paths[x_key, out_key]
            except (KeyError, AttributeError, RuntimeError):
                pass
            else:
                if fast_path(out, x_address, out_address):
                    return out
        adapter = open_adapter([x] if out is None else [out, x], self._device)
        call = self._lower(tuple(x.shape), adapter.dtype(x))
        FFT.require(adapter.context.device, FftProblem((1,), dtype=call.in_dtype))
        operands = [(call.in_shape, call.in_dtype), (call.out_shape, call.out_dtype)]  # checked before any allocation
        require_memory(adapter.context.device, [math.prod(shape) * ITEMSIZE[dtype] for shape, dtype in operands])
        if out is not None:
            return self._slow_path(adapter, call, x, out)
        try:
            out = adapter.empty(x, call.out_shape, call.out_dtype)
        except Exception:  # A `with` around the allocation would slow a repeated call.
            with memory_errors():
                raise
        return self.execute(x, out) if isinstance(adapter, CudaAdapter) else self._slow_path(adapter, call, x, out)

    @memory_errors()
    def _slow_path(self, adapter: ArrayAdapter, call: Lowered, x: Array, out: Array) -> Array:
        if tuple(out.shape) != call.out_shape:
            raise InputError(f"`out` has shape {tuple(out.shape)}, and the transform {call.out_shape}")
        if (dtype := adapter.dtype(out)) not in (REAL_DTYPE if call.out_dtype in REAL_DTYPE else DTYPES):
            raise OperandTypeError(f"`out` is {dtype}, which cannot hold a result of {call.out_dtype}")
        if not call.problems:
            return out
        if dtype != call.out_dtype:
            result = adapter.view(adapter.cast(self.execute(x, None), dtype))
            with adapter, adapter.writing(out, read=False) as target:
                require_distinct(target)
                arrays.copy(adapter.context, adapter.stream, target, result)
            return out

        bounds = [self._plans.get(adapter.context, problem).bound for problem in call.problems]
        truncate = all(x.shape) and any(map(operator.gt, x.shape, call.in_shape))
        given = adapter.cast(x[tuple(map(slice, call.in_shape))] if truncate else x, call.in_dtype)
        with adapter, adapter.writing(out, read=False) as target:
            require_distinct(target)
            source = adapter.view(given) if all(x.shape) else target._replace(shape=x.shape, dtype=call.in_dtype)
            direct = transform(adapter, call, bounds, source, target)
        if direct and given is x and isinstance(adapter, CudaAdapter):
            if len(self._fast_paths) >= _MAX_FAST_PATHS:
                self._fast_paths.clear()
            self._signatures[type(out)] = adapter.signature
            key = adapter.signature(x)[1], adapter.signature(out)[1]
            self._fast_paths[key] = _make_fast_path(adapter, call, bounds[0], source, target)
        return out


def _make_fast_path(adapter: CudaAdapter, call: Lowered, bound: BoundPlan, x: View, out: View) -> FastPath:
    run, size, scalars = bound.run, bound.workspace_bytes, (call.sign, call.scale, *call.edges)
    context, index, in_place = adapter.context, adapter.context.device.index, x.dtype == out.dtype
    current_stream, allocate, mark_changed = adapter.current_stream, adapter.workspace, adapter.mark_changed
    low, high = -out.span[1], x.span[1]

    def fast_path(array: Array, x: int, out: int) -> bool:
        if low < out - x < high and not (in_place and out == x):
            return False
        stream = current_stream(index)
        workspace, _owner = allocate(context, stream, size) if size else (0, None)
        run(stream, x, out, workspace, *scalars)
        mark_changed(array)
        return True

    return fast_path


@functools.lru_cache(maxsize=16)
def _plan_cache(family: Family[Any], tuned: str | None) -> PlanCache:
    return PlanCache(family, tuned_folder(tuned), on_evict=_forget_calls)


def _forget_calls() -> None:
    _executor.cache_clear()
    REPEATER.clear()


def plans_in(family: Family[Any], tuned: PathLike | None) -> PlanCache:
    try:
        return _plan_cache(family, os.fspath(tuned) if tuned else None)
    except TypeError:
        raise wrong_setting(tuned=tuned) from None


@functools.lru_cache(maxsize=1024)
def _executor(request: Request, device: DeviceLike, tuned: str | None) -> _Executor:
    return _Executor(device, _plan_cache(FFT, tuned), functools.partial(lower, request))


AFTER_CHANGE.extend([_plan_cache.cache_clear, _forget_calls])


def run(request: Request, x: Any, out: Array, device: DeviceLike, tuned: PathLike | None) -> Array:
    x = as_array(x)
    *leading, last = split_repeated_axes(request, x.shape)
    if out is None and (last.axes == () or not x.ndim):
        return x  # as NumPy does with no axes
    try:
        executor = _executor(last, device, folder := os.fspath(tuned) if tuned else None)
    except TypeError:
        raise wrong_setting(device=device, tuned=tuned) from None
    for step in leading:
        x = _executor(step, device, folder).execute(x, None)
    return executor.execute(x, out)


class FftKernel(Kernel):
    call_options = ("inverse", "norm")

    def __init__(
        self,
        family: Family[Any],
        device: Device,
        problem: FftProblem,
        choice: dispatch.Choice,
        root: Path,
        inverse: bool = False,
        norm: str | None = None,
    ) -> None:
        if problem.transform:
            raise InputError(
                f"only the DFT is loaded; for {problem.transform}, call its function, which finds the same entry"
            )
        inverse = checked_flag(inverse, "inverse")
        super().__init__(
            family, device, problem.inverse if inverse else problem, choice, root, inverse=inverse, norm=norm
        )
        self._sign = -1.0 if inverse else 1.0
        self._scale = norm_scale(checked_norm(norm), math.prod(problem.shape), inverse=inverse)
        self._call = _Executor(device, PlanCache(FFT, root, choice.config), self._lower).execute

    def _lower(self, shape: tuple[int, ...], dtype: str) -> Lowered:
        problem = self._problem
        axes = slice(1, None if problem.inner > 1 else -1)
        (x_dims, in_dtype), (out_dims, out_dtype) = ((dims[axes], name) for dims, name in problem.operands)
        batch = shape[: -len(x_dims)]
        if dtype != in_dtype:
            raise OperandTypeError(f"this kernel was loaded for {problem}, and takes {in_dtype}; got {dtype}")
        if shape != (*batch, *x_dims) or math.prod(batch) != problem.batch:
            raise InputError(f"this kernel was loaded for {problem}, and takes {(problem.batch, *x_dims)}; got {shape}")
        return Lowered(shape, dtype, (problem,), (*batch, *out_dims), out_dtype, self._sign, self._scale)

    def __call__(self, x: Array, out: Array = None) -> Array:
        """Transforms the last axes of `x`, which must have the shape and dtype that were loaded. `out` may be `x`."""
        return self._call(x, out)


def to_host(array: Array, device: DeviceLike) -> np.ndarray:
    """Gives the values of any kind of array as NumPy's."""
    if type(array) is np.ndarray:
        return array
    adapter = open_adapter([array], device)
    return adapter.fetch(array, working_dtype(adapter.dtype(array)))
