"""`autotune.gemm`, the loaded GEMM kernel, and the entries through which `autotune.torch` runs fused products."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.backends.discovery import DeviceLike
from autotune.backends.interface import View
from autotune.errors import InputError, OperandTypeError
from autotune.kernels.family import Family
from autotune.kernels.gemm.epilogue import GATED, Epilogue, builtin_epilogue
from autotune.kernels.gemm.problem import GemmProblem, gated_width
from autotune.kernels.plan import BoundPlan
from autotune.paths import PathLike, tuned_folder
from autotune.runtime.adapter import Array, is_array, open_adapter
from autotune.runtime.gemm_call import GemmCall, require_broadcast
from autotune.runtime.gemm_caller import Caller
from autotune.runtime.kernel import Kernel
from autotune.runtime.product import Loaded, Planner
from autotune.runtime.quantized import Quantized
from autotune.runtime.scaling import is_complex, scaled
from autotune.runtime.settings import wrong_setting
from autotune.runtime.tracing import trace
from autotune.store.dispatch import Choice
from autotune.store.table import AFTER_CHANGE

_CONJUGATED = {letters: ("a" in letters, "b" in letters) for letters in ("", "a", "b", "ab")}


@functools.lru_cache(maxsize=64)
def _caller(precision: str, device: DeviceLike, tuned: PathLike | None, weights: bool = False) -> Caller:
    return Caller(device, lambda: Planner(str(precision).lower(), tuned_folder(tuned)), weights=weights)


AFTER_CHANGE.append(_caller.cache_clear)


def gemm(
    a: Array,
    b: Array,
    out: Array = None,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    bias: Array = None,
    activation: str | None = None,
    residual: Array = None,
    epilogue: Callable[..., Any] | None = None,
    operands: Sequence[Array] = (),
    out_dtype: Any = None,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    conjugate: str = "",
    precision: str = "ieee",
    device: DeviceLike = None,
    tuned: PathLike | None = None,
) -> Array:
    """`activation(alpha * a @ b + beta * out + bias) + residual`, with the shapes and broadcasting of `numpy.matmul`.

    `activation` is "relu", "gelu", "gelu_tanh" or "silu". With "swiglu" or "geglu", the first half of the columns gates
    the second, and the result is half as wide as `b`. In place of those three, `epilogue(alpha * a @ b + beta * out,
    *operands)` may be any function of Python's operators and NumPy's elementwise functions. All run inside the kernel.

    `b` may be what `quantize` gives. Or both may be int8 or float8, with `a_scale` and `b_scale` for the whole operand,
    for rows and columns, or for blocks of 128. Int8 with nothing else gives int32, and otherwise these give float32.

    Complex operands take complex `alpha` and `beta`, `bias` and `residual`. `conjugate` is "a", "b" or "ab", and
    conjugates those without a copy.

    The result is of the operands' kind. Device arrays are used in place on the current stream, without waiting.
    """
    try:
        caller = _caller(precision, device, os.fspath(tuned) if tuned else None)
    except TypeError:
        raise wrong_setting(precision=precision, device=device, tuned=tuned) from None
    scalars: Sequence[complex] = _scalars(alpha, beta, a, out)
    if type(conjugate) is not str or conjugate not in _CONJUGATED:
        raise InputError(f"`conjugate` is 'a', 'b' or 'ab'; got {conjugate!r}")
    builtin = bias is not None or activation is not None or residual is not None
    if epilogue is None:
        if type(operands) not in (tuple, list) or operands:
            raise InputError("`operands` are for an `epilogue`, and there is none")
        if not (builtin or conjugate) and out_dtype is a_scale is b_scale is None and type(b) is not Quantized:
            return caller.plain(a, b, out, *scalars)
        call = _builtin_call(a, b, bias, activation, residual, out_dtype)
    elif builtin:
        raise InputError("give either `epilogue`, or `bias`, `activation` and `residual`")
    else:
        expression, aux, captured = trace(epilogue, operands)
        call, scalars = GemmCall(a, [b], aux, expression, out_dtype), (*scalars, *captured)
    call, scalars = scaled(call, out, scalars, a_scale, b_scale)
    return caller.fused(call._replace(conjugated=_CONJUGATED[conjugate]) if conjugate else call, out, scalars)


def _scalars(alpha: Any, beta: Any, a: Array, out: Array) -> tuple[complex, complex]:
    are_real = (type(alpha) in (int, float) and type(beta) in (int, float)) or not is_complex(a)
    number, refused = (float, str | np.complexfloating) if are_real else (complex, str)
    try:
        if isinstance(alpha, refused) or isinstance(beta, refused):
            raise TypeError
        alpha, beta = number(alpha), number(beta)
    except (TypeError, ValueError, OverflowError):
        wanted = "real numbers" if are_real else "numbers"
        raise OperandTypeError(f"alpha and beta must be {wanted}; got {alpha!r} and {beta!r}") from None
    if beta and out is None:
        raise InputError("beta scales `out`, and there is none")
    return alpha, beta


def _builtin_call(a: Array, b: Array, bias: Array, activation: str | None, residual: Array, out_dtype: Any) -> GemmCall:
    activation = "" if activation is None else str(activation).lower()
    epilogue = builtin_epilogue(activation, bias=bias is not None, residual=residual is not None)
    parts, given = [b], {"bias": bias, "gate_bias": bias, "residual": residual}
    for name, operand in given.items():
        if operand is not None and not is_array(operand):
            raise OperandTypeError(f"`{name}` must be an array; got {type(operand).__name__}")
    if activation in GATED and (is_array(b) or type(b) is Quantized):  # The call refuses what is no array.
        half = gated_width(b.shape[-1] if len(b.shape) > 1 else 1, activation)
        parts = _halves(b, half)
        if bias is not None and tuple(bias.shape[-1:]) not in ((), (1,)):
            require_broadcast("bias", bias.shape, (*bias.shape[:-1], 2 * half))
            given["gate_bias"], given["bias"] = _halves(bias, half)
    return GemmCall(a, parts, [given[aux.name] for aux in epilogue.operands], epilogue, out_dtype)


def _halves(x: Array, half: int) -> list[Array]:
    if type(x) is Quantized:
        return x.halves
    try:
        return [x[..., :half], x[..., half:]]
    except RuntimeError:
        open_adapter([x], None)  # It says what is wrong with a tensor that has no views, such as a sparse one.
        raise


class GemmKernel(Kernel):
    def __init__(self, family: Family[Any], device: Device, problem: GemmProblem, choice: Choice, root: Path) -> None:
        super().__init__(family, device, problem, choice, root)
        planner = Planner(problem.precision, root, Loaded(problem, choice))
        self._caller = Caller(device, lambda: planner, weights=problem.weights)

    def __call__(
        self,
        a: Array,
        b: Array,
        out: Array = None,
        *,
        bias: Array = None,
        residual: Array = None,
        out_dtype: Any = None,
        a_scale: Array | float | None = None,
        b_scale: Array | float | None = None,
    ) -> Array:
        """Computes `activation(a @ b + bias) + residual`, for the shape, dtype and activation that were loaded."""
        is_plain = bias is residual is out_dtype is a_scale is b_scale is None and not self._problem.activation
        if is_plain and type(b) is not Quantized:
            return self._caller.plain(a, b, out, 1.0, 0.0)
        call = _builtin_call(a, b, bias, self._problem.activation, residual, out_dtype)
        call, scalars = scaled(call, out, (1.0, 0.0), a_scale, b_scale)
        if self._problem.activations and call.scheme.quantized:
            call = call._replace(scheme=call.scheme._replace(activations=self._problem.activations))
        return self._caller.fused(call, out, scalars)


def fused_gemm(
    a: Array,
    b_parts: Sequence[Array],
    out: Array | None,
    epilogue: Epilogue,
    operands: Sequence[Array | Sequence[Array]] = (),
    scalars: Sequence[complex] = (1.0, 0.0),
    *,
    precision: str = "ieee",
    weights: bool = False,
    out_dtype: Any = None,
) -> Array:
    """The epilogue of A times `b_parts`, which are a gate's two matrices or any number that stand side by side.

    `operands` and `scalars` follow the epilogue's. An operand with `parts` is a sequence of arrays. Each operand's
    dtype and flags are read from its arrays, whatever the epilogue says. B's parts may be quantized, all in one way.
    """
    call, scalars = scaled(GemmCall.of(a, b_parts, epilogue, operands, out_dtype), out, scalars)
    return _caller(precision, None, None, weights).fused(call, out, scalars)


def bind_fused_gemm(
    a: Array,
    b_parts: Sequence[Array],
    out: Array,
    epilogue: Epilogue,
    operands: Sequence[Array | Sequence[Array]] = (),
    *,
    precision: str = "ieee",
    weights: bool = False,
    out_dtype: Any = None,
) -> BoundPlan | None:
    """The bare launcher of a `fused_gemm`, or None if that is empty or goes through copies.

    `run(stream, a, *b_parts, out, *operands' arrays, workspace, *scalars)` takes addresses and checks nothing. Arrays
    must have these ones' shapes, strides, dtypes and addresses modulo 16, and must not overlap `out`.
    """
    return _caller(precision, None, None, weights).bound(GemmCall.of(a, b_parts, epilogue, operands, out_dtype), out)


def fused_problems(
    a: View,
    b_parts: Sequence[View],
    out: View | None,
    epilogue: Epilogue,
    operands: Sequence[Any] = (),
    *,
    precision: str = "ieee",
    weights: bool = False,
    out_dtype: Any = None,
) -> list[GemmProblem]:
    """The problems that a `fused_gemm` would pose. Each array is a `View` whose address is its misalignment.

    There is usually one, and none for an empty product. Parts side by side are one problem if they are laid out alike,
    though the call runs them one by one where no kernel joins them.
    """
    call = GemmCall.of(a, b_parts, epilogue, operands, out_dtype)
    shapes, (_, dtype) = call.shapes(out), call.dtypes(lambda view: view.dtype, out)
    if 0 in (*shapes.result, shapes.k):
        return []
    views = call.operands(shapes, lambda view: view, out or View.dense(shapes.result, dtype), weights=weights)
    batches = views.addressable(View.dense).batches()
    products = (part for x in batches for part in (x.parts() if x.side_by_side and not x.joinable else [x]))
    return list(dict.fromkeys(product.oriented().problem(precision)[0] for product in products))
