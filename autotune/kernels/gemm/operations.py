"""The elementwise operations that an epilogue is made of. Those of NumPy and SciPy go by their ufuncs' names."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    """An elementwise operation, as C code and as a NumPy reference.

    Its code is valid in CUDA C++, and in OpenCL C, where values may be vectors. A truth value is 1 or 0.
    In the code, {0}, {1} and {2} are variables, {real} is their type, and {f} is the suffix of its literals.
    """

    code: str
    reference: Callable[..., Any]
    approximate: str = ""  # shorter code for NVIDIA's GPUs, whose error is lost in rounding to 16 bits


def _predicate(condition: str, reference: Callable[..., Any]) -> Operation:
    return Operation(condition + " ? ({real})1 : ({real})0", lambda *inputs: 1.0 * reference(*inputs))


def _call(function: str, ufunc: np.ufunc) -> Operation:
    return Operation(function + ("({0})" if ufunc.nin == 1 else "({0}, {1})"), ufunc)


def _approximate_sigmoid(odd_coefficients: Sequence[float]) -> str:
    """The sigmoid of an odd polynomial, by Horner's rule. `epilogue_function.j2` defines the function that it calls."""
    *lower, polynomial = (f"{-coefficient / math.log(2):.9g}f" for coefficient in odd_coefficients)
    for coefficient in reversed(lower):
        polynomial = f"fmaf({polynomial}, {{0}} * {{0}}, {coefficient})"
    return f"rcp_1p_exp2({{0}} * {polynomial})"


def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


_erf, _erfc = np.vectorize(math.erf, otypes=[float]), np.vectorize(math.erfc, otypes=[float])
TANH_LOGIT = (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))  # the coefficients of x and x³ in `gelu_tanh`
# A minimax fit to the logit of the normal distribution function. It rises everywhere. With it, GELU's error is below
# 2^-12 of the result, which is half of float16's last place at most, or below 4e-6.
_NORMAL_LOGIT = (1.59539204, 0.0733023779, -3.82314277e-4, -4.42194150e-5, 1.55915061e-6)
_C_NAMES = {"absolute": "fabs", "power": "pow", "float_power": "pow", "arctan2": "atan2"}
_C_NAMES |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_C_NAMES |= {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "cbrt", "hypot")}
_C_NAMES |= {name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "fabs", "copysign")}
_C_NAMES |= {name: name for name in ("floor", "ceil", "trunc", "rint", "fmod", "fmax", "fmin")}
_CONDITIONS = {
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "logical_and": "{0} != 0 && {1} != 0",
    "logical_or": "{0} != 0 || {1} != 0",
    "logical_xor": "({0} != 0) != ({1} != 0)",
    "logical_not": "{0} == 0",
    "isnan": "{0} != {0}",
    "isinf": "isinf({0})",
    "isfinite": "isfinite({0})",
    "signbit": "signbit({0})",
}
_FLOORED = "fmod({0}, {1}) != 0 && ({0} < 0) != ({1} < 0)"  # whether Python's division differs from C's

PREDICATES = frozenset(_CONDITIONS)
OPERATIONS = {
    **{name: _call(function, getattr(np, name)) for name, function in _C_NAMES.items()},
    **{name: _predicate(condition, getattr(np, name)) for name, condition in _CONDITIONS.items()},
    "add": Operation("{0} + {1}", np.add),
    "subtract": Operation("{0} - {1}", np.subtract),
    "multiply": Operation("{0} * {1}", np.multiply),
    "divide": Operation("{0} / {1}", np.divide),
    "remainder": Operation(_FLOORED + " ? fmod({0}, {1}) + {1} : fmod({0}, {1})", np.remainder),
    "floor_divide": Operation(
        "{1} == 0 ? {0} / {1} : rint(({0} - fmod({0}, {1})) / {1}) - (" + _FLOORED + " ? ({real})1 : ({real})0)",
        np.floor_divide,
    ),
    "positive": Operation("{0}", np.positive),
    "negative": Operation("-{0}", np.negative),
    "square": Operation("{0} * {0}", np.square),
    "reciprocal": Operation("1 / {0}", np.reciprocal),
    "rsqrt": Operation("rsqrt({0})", lambda x: 1 / np.sqrt(x)),
    "deg2rad": Operation("{0} * 0.017453292519943295{f}", np.deg2rad),
    "rad2deg": Operation("{0} * 57.29577951308232{f}", np.rad2deg),
    "sign": Operation("{0} > 0 ? ({real})1 : {0} < 0 ? ({real})-1 : {0}", np.sign),
    "heaviside": Operation("{0} > 0 ? ({real})1 : {0} < 0 ? ({real})0 : {0} == 0 ? {1} : {0}", np.heaviside),
    "maximum": Operation("{0} > {1} || {0} != {0} ? {0} : {1}", np.maximum),  # `fmax` would drop a NaN
    "minimum": Operation("{0} < {1} || {0} != {0} ? {0} : {1}", np.minimum),
    "where": Operation("{0} != 0 ? {1} : {2}", np.where),
    "logaddexp": Operation(
        "{0} == {1} ? {0} + 0.6931471805599453{f} : fmax({0}, {1}) + log1p(exp(-fabs({0} - {1})))", np.logaddexp
    ),
    "erf": Operation("erf({0})", _erf),
    "erfc": Operation("erfc({0})", _erfc),
    "ndtr": Operation(
        "0.5{f} * erfc(-0.7071067811865476{f} * {0})",
        lambda x: _erfc(-x / math.sqrt(2)) / 2,
        _approximate_sigmoid(_NORMAL_LOGIT),
    ),
    "relu": Operation("{0} < 0 ? ({real})0 : {0}", lambda x: np.maximum(x, 0)),
    "sigmoid": Operation("1 / (1 + exp(-{0}))", _sigmoid, _approximate_sigmoid([1])),
    "silu": Operation("{0} / (1 + exp(-{0}))", lambda x: x * _sigmoid(x), "{0} * " + _approximate_sigmoid([1])),
    "gelu": Operation(
        "0.5{f} * {0} * erfc(-0.7071067811865476{f} * {0})",
        lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
        "{0} * " + _approximate_sigmoid(_NORMAL_LOGIT),
    ),
    "gelu_tanh": Operation(
        "{0} / (1 + exp({0} * (-1.5957691216057308{f} - 0.07135481627260025{f} * {0} * {0})))",
        lambda x: x * _sigmoid(x * (TANH_LOGIT[0] + TANH_LOGIT[1] * x * x)),
        "{0} * " + _approximate_sigmoid(TANH_LOGIT),
    ),
}
