"""`autotune.quantize`, and the weights that it gives."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.backends.discovery import DeviceLike
from autotune.errors import InputError, OperandTypeError, memory_errors
from autotune.kernels.expr import round_up
from autotune.kernels.gemm.family import scheme_of
from autotune.kernels.gemm.problem import DTYPES, GemmProblem
from autotune.kernels.gemm.quantization import BLOCK, Scheme
from autotune.kernels.gemm.quantizing import dequantizing_plan, quantizing_plan
from autotune.runtime.adapter import Array, open_adapter


class Quantized:
    """Weights that `autotune.gemm` takes as its `b`. Only `shape`, `nbytes` and `dequantize` are public.

    Each array has a row for each column of the weights: bytes in the kernels' layout, float32 scales, and int8 zero
    points if the scheme has them. All are dense.
    """

    def __init__(self, scheme: Scheme, k: int, values: Array, per_group: Sequence[Array]) -> None:
        self.scheme, self.shape = scheme, (k, values.shape[0])
        self.values, self.per_group = values, per_group
        self.scale_arrays = [array.T for array in per_group]

    @property
    def nbytes(self) -> int:
        return int(sum(array.nbytes for array in (self.values, *self.per_group)))

    @functools.cached_property
    def halves(self) -> list["Quantized"]:
        """The gate's columns and the others."""
        (k, n), scheme = self.shape, self.scheme
        parts = slice(n // 2), slice(n // 2, n)
        return [Quantized(scheme, k, self.values[part], [x[part] for x in self.per_group]) for part in parts]

    @memory_errors()
    def dequantize(self, *, device: DeviceLike = None) -> Array:
        """The weights' values as float32, in an array of the kind that was quantized."""
        (k, n), adapter = self.shape, open_adapter(inputs := [self.values, *self.per_group], device)
        out = adapter.empty(self.values, (n, k), "float32")
        problem = GemmProblem(1, n, k, layout="row,col", **self.scheme._asdict())
        bound = dequantizing_plan(adapter.context.device, self.scheme).bind(adapter.context, problem.sizes)
        with adapter, adapter.writing(out, read=False) as target:
            views = [target, *map(adapter.view, inputs)]
            bound.run(adapter.stream, *(view.address for view in views), target.address)
        return out.T

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out the views, which NumPy and CuPy would pickle as further copies."""
        return Quantized, (self.scheme, self.shape[0], self.values, self.per_group)

    def __repr__(self) -> str:
        scales = f"in groups of {self.scheme.group}" if self.scheme.group else "with a scale for each column"
        return "<{}x{} weights of {} {}>".format(*self.shape, self.scheme.quantized, scales)


def quantize(
    b: Array, dtype: Any, group: int | None = BLOCK, zero_point: bool = False, *, device: DeviceLike = None
) -> Quantized:
    """Rounds a (k, n) matrix to nearest in "int4", "int8" or "float8", for use as the `b` of `autotune.gemm`.

    Each `group` of 32, 64 or 128 weights along K has a scale, and with None each column has one. With `zero_point`, a
    group's own range is used, and not one that is symmetric about zero. The result stays where `b` is.
    """
    return quantized_by(scheme_of(dtype, group, zero_point, None), b, device)


@memory_errors()
def quantized_by(scheme: Scheme, b: Array, device: DeviceLike = None) -> Quantized:
    scheme.check()
    adapter = open_adapter([b], device)
    if adapter.dtype(b) not in DTYPES:
        raise OperandTypeError(f"weights to be quantized must be one of {', '.join(DTYPES)}; got {adapter.dtype(b)}")
    if len(b.shape) != 2 or 0 in b.shape:
        raise InputError(f"weights to be quantized must be a matrix that is not empty; got shape {tuple(b.shape)}")
    (k, n), context = b.shape, adapter.context
    b = adapter.cast(b, "float32") if adapter.dtype(b) == "float64" else b
    values = adapter.empty(b, (n, round_up(k, BLOCK) * scheme.bits // 8), "uint8")
    per_group = [adapter.empty(b, (n, scheme.groups(k)), x) for x in ("float32", "int8")[: 1 + scheme.zero_point]]
    with adapter, contextlib.ExitStack() as outputs:
        targets = [outputs.enter_context(adapter.writing(x, read=False)) for x in (values, *per_group)]
        source, flag, is_refused = adapter.view(b), adapter.scratch((1,), "uint32"), np.zeros(1, np.uint32)
        sizes = {"k": k, "n": n, "k_stride": source.strides[0], "n_stride": source.strides[1]}
        bound = quantizing_plan(context.device, scheme, source.dtype).bind(context, sizes)
        context.upload(adapter.stream, flag.address, is_refused)
        bound.run(adapter.stream, *(view.address for view in (source, flag, *targets)), flag.address)
        context.download(adapter.stream, flag.address, is_refused)
    if is_refused.item():
        raise InputError("weights to be quantized must be finite in float32, and these have an infinity or a NaN")
    return Quantized(scheme, k, values, per_group)
