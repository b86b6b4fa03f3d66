"""Completes a call whose operands are narrow, with its quantized weights' arrays or an eight-bit product's scales."""

import functools
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

from autotune.errors import InputError, OperandTypeError
from autotune.kernels.expr import ceil_div
from autotune.kernels.family import dtype_name
from autotune.kernels.gemm.epilogue import GATE, LINEAR, Apply, AuxOperand, Epilogue, Node
from autotune.kernels.gemm.problem import scale_operands
from autotune.kernels.gemm.quantization import BLOCK, E4M3, E5M2, Scheme
from autotune.kernels.plan import Scalar
from autotune.runtime.adapter import Array, is_array
from autotune.runtime.gemm_call import GemmCall
from autotune.runtime.quantized import Quantized

Scaled = tuple[GemmCall, Sequence[complex]]  # a call, and its scalars


def scaled(call: GemmCall, out: Array, scalars: Sequence[complex], a_scale: Any = None, b_scale: Any = None) -> Scaled:
    dtype = _name(getattr(call.a, "dtype", None))
    if dtype in ("int8", E4M3, E5M2) and all(map(is_array, call.b)):
        return _eight_bit(call, out, scalars, {"a_scale": a_scale, "b_scale": b_scale})
    if type(call.a) is Quantized:
        raise OperandTypeError("quantized weights can only be `b`")
    if a_scale is not None or b_scale is not None:
        raise InputError("`a_scale` and `b_scale` are for operands that are both int8 or both float8")
    return (_weight_only(call) if type(call.b[0]) is Quantized else call), scalars


def is_int8(array: Array) -> bool:
    return _name(getattr(array, "dtype", None)) == "int8"


def is_complex(array: Array) -> bool:
    return _name(getattr(array, "dtype", None)).startswith(("complex", ">c", "<c"))


@functools.cache
def _name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _weight_only(call: GemmCall) -> GemmCall:
    weight = call.b[0]
    if is_array(call.a) and tuple(call.a.shape[-1:]) != weight.shape[:1]:
        shape = weight.shape[0], len(call.b) * weight.shape[1]
        raise InputError(f"operands of shapes {tuple(call.a.shape)} and {shape} cannot be multiplied")
    arrays = [array for arrays in zip(*(part.scale_arrays for part in call.b), strict=True) for array in arrays]
    scales = scale_operands(weight.scheme.scale_names, len(call.b))
    values = [part.values for part in call.b]
    return GemmCall(call.a, values, [*call.aux, *arrays], call.epilogue, call.out_dtype, weight.scheme, scales)


def _eight_bit(call: GemmCall, out: Array, scalars: Sequence[complex], given: dict[str, Any]) -> Scaled:
    """A number joins alpha, scales for blocks go to the mainloop, and the others to the epilogue."""
    given = {name: scale for name, scale in given.items() if scale is not None}
    is_plain = not given and call.epilogue.is_linear and tuple(scalars) == (1, 0)
    if is_int8(call.a) and dtype_name(call.out_dtype, "int32" if is_plain else "") == "int32":
        if not is_plain:
            raise InputError("an int32 result takes no scale, alpha, beta or epilogue")
        return call._replace(out_dtype="int32"), scalars
    (alpha, beta), epilogue, factors, blocks = scalars[:2], call.epilogue, {}, {}
    for name, scale in given.items():
        if isinstance(scale, numbers.Real):
            alpha *= float(scale)
        elif not is_array(scale):
            raise OperandTypeError(f"`{name}` must be an array or a real number; got {type(scale).__name__}")
        elif _is_for_blocks(call, name, tuple(scale.shape)):
            blocks[name] = _parts(call, name, scale, BLOCK)
        else:
            factors[name] = [_beside_result(call, x) for x in _parts(call, name, scale, 1)]
    arrays = dict(zip((x.name for x in epilogue.operands), call.aux, strict=True))
    values = dict(zip(epilogue.scalars, (alpha, *scalars[1:]), strict=True))
    if factors:
        epilogue = with_factors(epilogue, tuple(factors), adds_out=bool(beta) and not epilogue.is_gated)
        arrays |= {name: parts[-1] for name, parts in factors.items()}
        arrays |= {f"gate_{name}": parts[0] for name, parts in factors.items()} | {"old": out}
        values |= {"beta": beta * epilogue.is_gated, "old_beta": beta}
    aux = [*(arrays[x.name] for x in epilogue.operands), *(part for parts in blocks.values() for part in parts)]
    scales, scheme = scale_operands(tuple(blocks), len(call.b)), Scheme(group=BLOCK * bool(blocks))
    call = call._replace(aux=aux, epilogue=epilogue, scheme=scheme, scales=scales)
    return call, [values[x] for x in epilogue.scalars]


def _is_for_blocks(call: GemmCall, name: str, shape: tuple[int, ...]) -> bool:
    """Whether the scale is for blocks, and not for the whole operand or for its rows or columns.

    It raises unless the scale has one of those three shapes. Leading dimensions broadcast against the batch.
    """
    _, batch, m, widths, k = call.shapes(None)
    n, k_blocks = sum(widths), ceil_div(k, BLOCK)
    lines, blocks = ((m, 1), (m, k_blocks)) if name == "a_scale" else ((1, n), (k_blocks, ceil_div(n, BLOCK)))
    is_matrix = len((call.a if name == "a_scale" else call.b[0]).shape) > 1
    leading = itertools.zip_longest(shape[-3::-1], batch[::-1])
    fits_batch = all(side is None or (its and side in (1, its)) for side, its in leading)
    if fits_batch and (shape[-2:] in ((), (1,), (1, 1)) or (is_matrix and shape[-2:] in (lines, blocks))):
        return shape[-2:] == blocks and blocks not in (lines, (1, 1))
    raise InputError(f"`{name}` has shape {shape}; it must be a scalar, or end in {lines} or {blocks}")


def _parts(call: GemmCall, name: str, scale: Array, columns: int) -> list[Array]:
    """Splits a scale among B's parts, if they need their own. Each of its values covers `columns` columns."""
    if all(side == 1 for side in scale.shape):
        return [scale.reshape(())]
    if name == "a_scale" or len(call.b) == 1 or (scale.shape[-1], columns) == (1, 1):
        return [scale]
    if (half := call.b[0].shape[-1]) % columns:
        raise InputError(f"with scales for blocks, a gate's width must be a multiple of {BLOCK}; got {half}")
    return [scale[..., : half // columns], scale[..., half // columns :]]


def _beside_result(call: GemmCall, scale: Array) -> Array:
    """Drops the axis that the result lacks where an operand is a vector."""
    rows, columns = (slice(None) if len(x.shape) > 1 else 0 for x in (call.a, call.b[0]))
    return scale[..., rows, columns] if scale.shape and 0 in (rows, columns) else scale


@functools.lru_cache(maxsize=256)
def with_factors(epilogue: Epilogue, names: tuple[str, ...], *, adds_out: bool) -> Epilogue:
    """Gives the epilogue with the accumulators multiplied by the named scales first.

    The scales apply to the sums alone, so the old result then comes in as an operand and not through beta.
    """

    def times_scales(sums: Node, prefix: str) -> Node:
        for name in names:
            sums = Apply("multiply", (sums, AuxOperand(prefix + name if name == "b_scale" else name)))
        return sums

    linear = times_scales(LINEAR, "")
    if adds_out:
        linear = Apply("add", (linear, Apply("multiply", (Scalar("old_beta"), AuxOperand("old")))))
    return epilogue.substituted({LINEAR: linear, GATE: times_scales(GATE, "gate_")})
