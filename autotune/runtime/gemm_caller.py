"""Runs GEMM calls. A first call goes through `product.multiply`, and a repeated one on CUDA straight to the launch."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence

from autotune.backends.device import REAL_DTYPE
from autotune.backends.discovery import DeviceLike
from autotune.backends.interface import View
from autotune.errors import InputError, OperandTypeError, memory_errors
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import DTYPES, GemmProblem
from autotune.kernels.plan import BoundPlan
from autotune.runtime import product
from autotune.runtime.adapter import Array, ArrayAdapter, CudaAdapter, open_adapter
from autotune.runtime.gemm_call import GemmCall, Shapes
from autotune.runtime.operands import Operands
from autotune.runtime.scaling import is_int8, scaled

FastPath = Callable[..., bool]  # takes `out`, the addresses and the scalars, and says whether it could run
_MAX_FAST_PATHS = 4096
_NEW_CALL = (KeyError, AttributeError, RuntimeError, TypeError, MemoryError)  # or a fault, which the full path reports


class Caller:
    """Runs GEMM calls, and keeps a fast path for each set of CUDA array signatures that it has met.

    A plain product has a fast path of its own.
    """

    def __init__(self, device: DeviceLike, planner: Callable[[], product.Planner], *, weights: bool) -> None:
        self._device, self._weights = device, weights
        self._planner = planner  # It is called late: the working directory may change.
        self._signatures: dict[type, Callable[[Array], tuple[int, Hashable]]] = {}
        self._fast_paths: dict[Hashable, FastPath] = {}
        self._allocators: dict[Hashable, Callable[[Array], Array]] = {}  # each makes an `out`, given `a`

    def plain(self, a: Array, b: Array, out: Array, alpha: complex, beta: complex) -> Array:
        if (signature := self._signatures.get(type(a))) and alpha:
            try:
                (a_address, a_key), (b_address, b_key) = signature(a), signature(b)
                if out is None:
                    out = self._allocators[a_key, b_key](a)
                out_address, out_key = signature(out)
                fast_path = self._fast_paths[a_key, b_key, out_key]
            except _NEW_CALL:
                pass
            else:
                if fast_path(out, a_address, b_address, out_address, alpha, beta):
                    return out
        call, scalars = scaled(GemmCall(a, [b]), out, (alpha, beta))
        if is_int8(a):  # The result's dtype depends on the scalars, which a plain path's key lacks.
            return self.fused(call, out, scalars)
        return self._in_full(call, out, scalars, plain=True)

    def fused(self, call: GemmCall, out: Array, scalars: Sequence[complex]) -> Array:
        """`scalars` are alpha, beta and the epilogue's."""
        if scalars[1] and call.epilogue.is_gated:
            raise InputError(f"beta must be 0 with a gated activation; got {scalars[1]}")
        if (signature := self._signatures.get(type(call.a))) and scalars[0]:
            try:
                addresses, keys = zip(*map(signature, call.inputs), strict=True)
                key = (call.settings, *keys)
                if out is None:
                    out = self._allocators[key](call.a)
                out_address, out_key = signature(out)
                fast_path = self._fast_paths[*key, out_key]
            except _NEW_CALL:
                pass
            else:
                if fast_path(out, addresses, out_address, scalars):
                    return out
        return self._in_full(call, out, scalars, plain=False)

    def bound(self, call: GemmCall, out: Array) -> BoundPlan | None:
        """The plan of a call with an alpha other than zero, if that is a product of these very arrays, uncopied."""
        adapter, planner, shapes, _ = self._open(call, out)
        if 0 in (*shapes.result, shapes.k) or any(adapter.dtype(x) not in DTYPES for x in call.aux):
            return None
        operands = call.operands(shapes, adapter.view, adapter.view(out), weights=self._weights)
        layouts = operands.layouts()
        if product.overlapping(adapter, operands) or layouts.addressable(View.dense) != layouts:
            return None
        return product.bind(adapter.context, planner, layouts)

    def _open(self, call: GemmCall, out: Array) -> tuple[ArrayAdapter, product.Planner, Shapes, str]:
        """Checks the call. Gives its adapter, its planner, its shapes and the result's dtype."""
        adapter = open_adapter(call.inputs if out is None else [out, *call.inputs], self._device)
        planner = self._planner()
        dtype, out_dtype = call.dtypes(adapter.dtype, out)
        GEMM.require(adapter.context.device, GemmProblem(1, 1, 1, dtype=dtype, precision=planner.precision))
        if "float64" in (out_dtype, *map(adapter.dtype, call.aux)):
            GEMM.require(adapter.context.device, GemmProblem(1, 1, 1, dtype="float64"))
        if planner.loaded:
            _require_loaded(planner.loaded.problem, dtype, call)
        return adapter, planner, call.shapes(out), out_dtype

    @memory_errors()
    def _in_full(self, call: GemmCall, out: Array, scalars: Sequence[complex], *, plain: bool) -> Array:
        adapter, planner, shapes, out_dtype = self._open(call, out)
        dtype = adapter.dtype(call.a)
        allocate = functools.partial(
            adapter.empty, shape=shapes.result, dtype=None if out_dtype == dtype else out_dtype
        )
        if out is None:
            try:
                out = allocate(call.a)
            except TypeError:
                hint = "; import ml_dtypes, which adds it" if adapter.library == "NumPy" else ""
                raise OperandTypeError(f"{adapter.library} has no {out_dtype}{hint}") from None
        if 0 in shapes.result:
            return out

        accumulator = "float64" if "float64" in (dtype, out_dtype) else "float32"
        count = sum(operand.parts for operand in call.epilogue.operands)
        aux = [
            _as_complex(adapter, x, dtype) if dtype in REAL_DTYPE else _as_float(adapter, x, accumulator)
            for x in call.aux[:count]
        ]
        blocks = (adapter.cast(_as_float(adapter, x, accumulator), accumulator) for x in call.aux[count:])
        aux += call.aux[count:] if call.scheme.quantized else blocks
        with adapter, adapter.writing(out, read=scalars[1] != 0) as target:
            operands = _as_stored(adapter, call._replace(aux=aux)).operands(
                shapes, adapter.view, target, weights=self._weights, summed=scalars[0] != 0
            )
            bound = product.multiply(adapter, planner, operands, scalars[0] if shapes.k else 0, *scalars[1:])
        if bound and operands.a.size and isinstance(adapter, CudaAdapter) and all(map(operator.is_, aux, call.aux)):
            if len(self._fast_paths) >= _MAX_FAST_PATHS:
                self._fast_paths, self._allocators = {}, {}
            self._signatures[type(call.a)] = adapter.signature
            keys = [adapter.signature(array)[1] for array in call.inputs]
            key = tuple(keys) if plain else (call.settings, *keys)
            fast_path = (_plain_path if plain else _fused_path)(adapter, bound, operands)
            self._fast_paths[*key, adapter.signature(out)[1]], self._allocators[key] = fast_path, allocate
        return out


def _clash(view: View, c: View) -> tuple[int, int]:
    """The bounds strictly between which C's address less the view's makes the two overlap."""
    return view.span[0] - c.span[1], view.span[1] - c.span[0]


def _plain_path(adapter: CudaAdapter, bound: BoundPlan, operands: Operands) -> FastPath:
    run, size, context, index = bound.run, bound.workspace_bytes, adapter.context, adapter.context.device.index
    current_stream, allocate, mark_changed = adapter.current_stream, adapter.workspace, adapter.mark_changed
    (a_low, a_high), (b_low, b_high) = (_clash(x, operands.c) for x in (operands.a, *operands.b))

    def fast_path(out: Array, a: int, b: int, c: int, alpha: complex, beta: complex) -> bool:
        if a_low < c - a < a_high or b_low < c - b < b_high:
            return False
        stream = current_stream(index)
        workspace, _owner = allocate(context, stream, size) if size else (0, None)
        run(stream, a, b, c, workspace, alpha, beta)
        mark_changed(out)
        return True

    return fast_path


def _fused_path(adapter: CudaAdapter, bound: BoundPlan, operands: Operands) -> FastPath:
    run, size, context, index = bound.run, bound.workspace_bytes, adapter.context, adapter.context.device.index
    current_stream, allocate, mark_changed = adapter.current_stream, adapter.workspace, adapter.mark_changed
    at_c, may_be_c = 1 + len(operands.b), product.may_be_c(adapter, operands)
    clashes = [(*_clash(x, operands.c), place in may_be_c) for place, x in enumerate(operands.views) if place != at_c]

    def fast_path(out: Array, inputs: Sequence[int], c: int, scalars: Sequence[complex]) -> bool:
        for address, (low, high, in_place) in zip(inputs, clashes, strict=True):
            if low < c - address < high and not (in_place and address == c):
                return False
        stream = current_stream(index)
        workspace, _owner = allocate(context, stream, size) if size else (0, None)
        run(stream, *inputs[:at_c], c, *inputs[at_c:], workspace, *scalars)
        mark_changed(out)
        return True

    return fast_path


def _as_float(adapter: ArrayAdapter, operand: Array, accumulator: str) -> Array:
    """Kernels read only floating-point operands, so a mask or an array of integers is converted."""
    if (dtype := adapter.dtype(operand)) in DTYPES:
        return operand
    if not dtype.startswith(("bool", "int", "uint")):
        raise OperandTypeError(
            f"an epilogue's operands must be booleans, integers or one of {', '.join(DTYPES)}; got {dtype}"
        )
    return adapter.cast(operand, accumulator)


def _as_complex(adapter: ArrayAdapter, operand: Array, dtype: str) -> Array:
    """The operands of a complex product's epilogue have its own dtype."""
    if not (given := adapter.dtype(operand)).startswith(("bool", "int", "uint", "float", "bfloat", "complex")):
        raise OperandTypeError(f"`bias` and `residual` must hold numbers; got {given}")
    return operand if given == dtype and not adapter.is_conjugated(operand) else adapter.cast(operand, dtype)


def _as_stored(adapter: ArrayAdapter, call: GemmCall) -> GemmCall:
    """The same product of what memory holds, where a factor is lazily conjugated."""
    factors = call.a, call.b[0]
    if not any(lazy := [*map(adapter.is_conjugated, factors)]):
        return call
    a, b = (x.conj() if is_lazy else x for x, is_lazy in zip(factors, lazy, strict=True))
    return call._replace(a=a, b=[b], conjugated=tuple(map(operator.xor, call.conjugated, lazy)))


def _require_loaded(problem: GemmProblem, dtype: str, call: GemmCall) -> None:
    if dtype != problem.dtype:
        raise OperandTypeError(f"this kernel was loaded for {problem.dtype}; got {dtype}")
    if (problem.quantized or call.scheme.quantized) and problem.scheme != call.scheme:
        raise OperandTypeError(f"this kernel was loaded for {problem}, and `b` is not quantized in that way")
    shapes = call.shapes(None)
    sides, batch = (shapes.m, sum(shapes.widths), shapes.k), shapes.batch
    if (*sides, math.prod(batch)) != problem.shape:
        given = "x".join(map(str, sides)) + (f" in a batch of {batch}" if batch else "")
        raise InputError(f"this kernel was loaded for {problem}; got {given}")
