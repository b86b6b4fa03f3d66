"""Small arithmetic expressions of a problem's sizes.

The helpers take numbers, NumPy columns and expressions alike. One formula therefore estimates a whole parameter space
at once, and also goes into a plan, to be evaluated later for any size: once by `Evaluator`, or often by `formula`.
Integer division is only ever applied to operands that are not negative, where Python and C agree.
"""

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial, reduce
from typing import Any

import numpy as np

Number = Any  # a number, a NumPy column of them, or an Expr
Formula = Callable[[Mapping[str, int]], Any]  # a function of the sizes
Step = tuple[Any, ...]  # ("size", name), ("constant", index), or an operator and the indices of earlier steps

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
_PYTHON |= {"size": "sizes[{0!r}]", "constant": "c{0}"}
_LONGEST_INLINE = 400  # characters, which keeps nesting within what Python parses


def _binary(symbol: str, *, swapped: bool = False) -> Callable[["Expr", Number], "Expr"]:
    return lambda left, right: Expr(symbol, right, left) if swapped else Expr(symbol, left, right)


def _folding(symbol: str, neutral: int) -> Callable[["Expr", Number], Number]:
    """Makes `+` or `*` with constant folding, since many terms of a cost model are switched off by a zero."""

    def apply(left: "Expr", right: Number) -> Number:
        if type(right) is int and right in (0, neutral):
            return left if right == neutral else 0
        return Expr(symbol, left, right)

    return apply


class Expr:
    """An operator with its operands. Without operands, `symbol` is the name of a size."""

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
    """Evaluates expressions for one set of sizes, each shared subexpression once."""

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


def substitution(sizes: Mapping[str, Number]) -> Callable[[Number], Number]:
    """Gives a function that replaces the named sizes in an expression. Shared subexpressions stay shared."""

    @cache
    def rebuilt(value: Expr) -> Number:
        if not value.operands:
            return sizes.get(value.symbol, value)
        return Expr(value.symbol, *map(substitute, value.operands))

    def substitute(value: Number) -> Number:
        return rebuilt(value) if type(value) is Expr else value

    return substitute


def flatten(values: Sequence[Number]) -> tuple[tuple[Step, ...], tuple[int, ...], tuple[Number, ...]]:
    """Lowers expressions to straight-line code. Gives its steps, the step of each result, and the constants."""
    steps: dict[Step, int] = {}
    indices: dict[Expr, int] = {}
    constants: list[Number] = []

    def index(value: Number) -> int:
        if type(value) is not Expr:
            constants.append(value)
            return steps.setdefault(("constant", len(constants) - 1), len(steps))
        if value not in indices:
            step = (value.symbol, *map(index, value.operands)) if value.operands else ("size", value.symbol)
            indices[value] = steps.setdefault(step, len(steps))
        return indices[value]

    results = tuple(map(index, values))
    indices.clear()  # `index` refers to itself, so the expressions would otherwise wait for the garbage collector.
    return tuple(steps), results, tuple(constants)


def formula(value: Number) -> Formula:
    """Compiles an expression to Python. Expressions that differ only in their constants share the code."""
    steps, _, constants = flatten([value])
    return partial(_compile(steps, len(constants)), *constants)


@lru_cache(maxsize=256)
def _compile(steps: tuple[Step, ...], constants: int) -> Any:
    """Turns straight-line code into a Python function of the constants and the sizes.

    The last step is the result. A step that is read once is inlined, which is faster.
    """
    reads = Counter(index for symbol, *operands in steps if symbol in _OPERATIONS for index in operands)
    reads.update(index for symbol, *operands in steps if symbol in ("min", "max") for index in operands)  # read twice
    texts: list[str] = []
    body = ""
    for index, (symbol, *operands) in enumerate(steps):
        form = _PYTHON.get(symbol, f"{{0}} {symbol} {{1}}")
        code = form.format(*(texts[operand] if symbol in _OPERATIONS else operand for operand in operands))
        inline = symbol == "constant" or (reads[index] <= 1 and len(code) < _LONGEST_INLINE)
        body += "" if inline else f"v{index} = {code}; "
        texts.append(f"({code})" if inline else f"v{index}")
    scope: dict[str, Any] = {}
    exec(f"def formula({''.join(f'c{index}, ' for index in range(constants))}sizes): {body}return {texts[-1]}", scope)
    return scope["formula"]


def _apply(symbol: str, on_columns: Callable[..., Any], *operands: Number) -> Number:
    types = set(map(type, operands))
    if Expr in types:
        return Expr(symbol, *operands)
    return on_columns(*operands) if np.ndarray in types else _OPERATIONS[symbol](*operands)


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
