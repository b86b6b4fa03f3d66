"""Small arithmetic expressions of a problem's sizes.

The helpers take numbers, NumPy columns and expressions alike. One formula therefore prices a whole
parameter space at once, and also goes into a plan, to be evaluated later for any size.
Division of whole numbers is only ever applied to those that are not negative, where Python and C agree.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

Number = Any  # a number, a NumPy column of them, or an Expr
Formula = Callable[[Mapping[str, int]], Any]  # of the sizes

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    "&": operator.and_,
    "|": operator.or_,
    "min": min,
    "max": max,
    "?": lambda condition, then, otherwise: then if condition else otherwise,
}
_PYTHON = {"min": "{1} if {1} < {0} else {0}", "max": "{1} if {1} > {0} else {0}", "?": "{1} if {0} else {2}"}
_STEP = re.compile(r"\bv\d+")
_LONGEST_INLINE = 400  # characters, which keeps nesting within what Python parses


def _binary(symbol: str, *, swapped: bool = False) -> Callable[["Expr", Number], "Expr"]:
    return lambda left, right: Expr(symbol, right, left) if swapped else Expr(symbol, left, right)


def _folding(symbol: str, neutral: int) -> Callable[["Expr", Number], Number]:
    """For `+` and `*`. Models are evaluated for each new size, and many of their terms are switched off by a zero."""

    def apply(left: "Expr", right: Number) -> Number:
        if type(right) is int and right in (0, neutral):
            return left if right == neutral else 0
        return Expr(symbol, left, right)

    return apply


class Expr:
    """An operation on operands, or, with none, the name of a size."""

    __slots__ = ("operands", "symbol")
    __array_ufunc__ = None  # makes NumPy's scalars defer to the operators below

    def __init__(self, symbol: str, *operands: Number) -> None:
        self.symbol, self.operands = symbol, operands

    __add__ = __radd__ = _folding("+", 0)
    __mul__ = __rmul__ = _folding("*", 1)
    __sub__, __rsub__ = _binary("-"), _binary("-", swapped=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", swapped=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", swapped=True)
    __lt__, __gt__ = _binary("<"), _binary("<", swapped=True)
    __le__, __ge__ = _binary("<="), _binary("<=", swapped=True)
    __and__, __rand__ = _binary("&"), _binary("&", swapped=True)
    __or__, __ror__ = _binary("|"), _binary("|", swapped=True)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value yet; use where()")


class Evaluator:
    """Evaluates expressions for one set of sizes, each shared part once."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._known: dict[Expr, Any] = {}

    def __call__(self, value: Number) -> Any:
        if type(value) is not Expr:
            return value
        if not value.operands:
            return self._sizes[value.symbol]
        if value not in self._known:
            self._known[value] = _OPERATIONS[value.symbol](*map(self, value.operands))
        return self._known[value]


def formula(value: Number) -> Formula:
    """An expression as straight-line Python, for evaluating often. Those that differ only in numbers share code."""
    names: dict[Expr, str] = {}
    constants: list[Number] = []
    steps: dict[str, str] = {}  # the name of each piece of code

    def name(value: Number) -> str:
        if type(value) is not Expr:
            constants.append(value)
            return f"c{len(constants) - 1}"
        if value not in names:
            form = _PYTHON.get(value.symbol, f"{{0}} {value.symbol} {{1}}")
            code = form.format(*map(name, value.operands)) if value.operands else f"sizes[{value.symbol!r}]"
            names[value] = steps.setdefault(code, f"v{len(steps)}")
        return names[value]

    result = name(value)
    return partial(_define((*steps, result), len(constants)), *constants)


@lru_cache(maxsize=256)
def _define(steps: tuple[str, ...], constants: int) -> Any:
    """The last step is the result. One that is used once is written where it is used, which is faster."""
    uses, texts, body = Counter(_STEP.findall(" ".join(steps))), dict[str, str](), ""
    for place, step in enumerate(steps):
        name, code = f"v{place}", _STEP.sub(lambda found: texts[found[0]], step)
        inline = uses[name] <= 1 and len(code) < _LONGEST_INLINE
        texts[name], body = (f"({code})", body) if inline else (name, f"{body}{name} = {code}; ")
    scope: dict[str, Any] = {}
    exec(f"def formula({''.join(f'c{place}, ' for place in range(constants))}sizes): {body}return {texts[name]}", scope)
    return scope["formula"]


def _apply(symbol: str, on_columns: Callable[..., Any], *operands: Number) -> Number:
    kinds = set(map(type, operands))
    if Expr in kinds:
        return Expr(symbol, *operands)
    return on_columns(*operands) if np.ndarray in kinds else _OPERATIONS[symbol](*operands)


def minimum(*values: Number) -> Number:
    return reduce(lambda a, b: _apply("min", np.minimum, a, b), values)


def maximum(*values: Number) -> Number:
    return reduce(lambda a, b: _apply("max", np.maximum, a, b), values)


def where(condition: Number, then: Number, otherwise: Number) -> Number:
    if isinstance(condition, bool | int):
        return then if condition else otherwise
    return _apply("?", np.where, condition, then, otherwise)


def ceil_div(value: Number, divisor: Number) -> Number:
    return (value + (divisor - 1)) // divisor


def round_up(value: Number, multiple: Number) -> Number:
    return ceil_div(value, multiple) * multiple
