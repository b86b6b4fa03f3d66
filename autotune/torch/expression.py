"""An epilogue as nested tuples, such as `("gelu", ("add", "linear", "x0"))`, which compiled code can hold as text.

The leaves are `LINEAR`, `GATE`, the operands "x0", "x1" and so on, and floats. An operation is a key of `OPERATIONS`.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotune.kernels.gemm.epilogue import GATE, LINEAR
from autotune.kernels.gemm.operations import OPERATIONS, TANH_LOGIT

Expression = str | float | tuple[Any, ...]
BIASED = ("add", LINEAR, "x0")

_ACTIVATIONS = ("gelu", "gelu_tanh", "silu", "sigmoid")
_ANALYTIC = {"add", "subtract", "multiply", "divide", "negative", "reciprocal", "exp", "tanh", "erf", "ndtr"}
_ANALYTIC |= set(_ACTIVATIONS)
_PROBES = np.concatenate([np.linspace(-8, 8, 129), np.geomspace(1e-3, 1e5, 33), -np.geomspace(1e-3, 1e5, 33)])
# Rounded constants may differ near zero. The asymptotes may not, or an epsilon that guards a logarithm would be lost.
_TOLERANCES = np.where(abs(_PROBES) < 100, 1e-6, 1e-30)


def terms(expression: Expression) -> Iterator[Expression]:
    """Gives the expression and every expression within it, the outer ones first. A shared one comes repeatedly."""
    yield expression
    for child in expression[1:] if isinstance(expression, tuple) else ():
        yield from terms(child)


def operations(expression: Expression) -> list[str]:
    return [term[0] for term in dict.fromkeys(terms(expression)) if isinstance(term, tuple)]


def beyond_biases(expression: Expression) -> list[tuple[Any, ...]]:
    """The operations for which PyTorch needs kernels besides those of the products."""
    biases = (("add", LINEAR), ("add", GATE))
    return [term for term in dict.fromkeys(terms(expression)) if isinstance(term, tuple) and term[:2] not in biases]


def text(expression: Expression) -> str:
    if isinstance(expression, tuple):
        return f"{expression[0]}({', '.join(map(text, expression[1:]))})"
    return f"{expression:g}" if isinstance(expression, float) else expression


def applied(operation: str, *inputs: Expression) -> Expression:
    """Orders the inputs of a sum or a product as the built-in epilogues do, so that equal epilogues share a build."""
    if operation in ("add", "multiply"):
        inputs = tuple(sorted(inputs, key=lambda x: (GATE not in terms(x), LINEAR not in terms(x))))
    return (operation, *inputs)


def _gelu_backward(x: Expression) -> Expression:
    """`LINEAR` times the derivative. This form and the next take about half the instructions of autograd's."""
    density = ("multiply", ("exp", ("multiply", ("multiply", x, x), -0.5)), 1 / math.sqrt(2 * math.pi))
    return "multiply", LINEAR, ("add", ("ndtr", x), ("multiply", x, density))


def _gelu_tanh_backward(x: Expression) -> Expression:
    (first, third), square = TANH_LOGIT, ("multiply", x, x)
    sigmoid = ("sigmoid", ("multiply", x, ("add", ("multiply", square, third), first)))
    slope = ("multiply", x, ("add", ("multiply", square, 3 * third), first))
    return "multiply", ("multiply", LINEAR, sigmoid), ("add", ("multiply", ("subtract", 1.0, sigmoid), slope), 1.0)


@functools.lru_cache(maxsize=1024)
def _degree(expression: Expression) -> float:
    """The power of `LINEAR` to which the expression is proportional, by its structure. It is NaN if there is none."""
    if not isinstance(expression, tuple):
        return float(expression == LINEAR)
    first, *others = map(_degree, expression[1:])
    match expression[0]:
        case "multiply":
            return first + others[0]
        case "add" | "subtract" | "negative" if all(other == first for other in others):
            return first
        case "divide" if others == [0]:
            return first
    return math.nan if first or any(others) else 0.0


@functools.lru_cache(maxsize=1024)
def with_named_activations(expression: Expression) -> Expression:
    """Replaces each term that computes an activation or its gradient, however it is written, with faster code.

    The two are compared at probe points. That is safe because only terms of analytic operations qualify:
    one that clips or branches could agree at every probe and differ between or beyond them.
    """
    if not isinstance(expression, tuple):
        return expression
    _, *inner = dict.fromkeys(terms(expression))
    for argument in (term for term in reversed(inner) if not isinstance(term, float)):
        is_gradient = (_degree(expression), _degree(argument)) == (1, 0)
        activations = [functools.partial(applied, name) for name in _ACTIVATIONS]
        with np.errstate(all="ignore"):
            values = _at_probes(expression, argument, 1.0 if is_gradient else math.nan)
            for form in (_gelu_backward, _gelu_tanh_backward) if is_gradient else activations:
                if np.allclose(values, _at_probes(form("x0"), "x0", 1.0), rtol=1e-12, atol=_TOLERANCES):
                    return form(with_named_activations(argument))
    return (expression[0], *map(with_named_activations, expression[1:]))


@functools.lru_cache(maxsize=1024)
def _at_probes(expression: Expression, argument: Expression, linear: float) -> Any:
    """Gives NaN unless the expression is an analytic function of `argument` alone, once `LINEAR` has that value."""
    if expression == argument:
        return _PROBES
    if isinstance(expression, tuple) and expression[0] in _ANALYTIC:
        return OPERATIONS[expression[0]].reference(*(_at_probes(child, argument, linear) for child in expression[1:]))
    return expression if isinstance(expression, float) else linear if expression == LINEAR else np.nan
