"""A user's constraints, as tests that each need only some parameters, so that a large space is pruned early."""

import ast
import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotune.kernels.expr import Number
from autotune.kernels.own.script import Function, Script
from autotune.kernels.space import Value

MAX_REFUSALS = 100_000  # in each of the two searches for a valid default
Values = Mapping[str, Any]


class Constraint(NamedTuple):
    text: str  # what is needed, for messages
    function: Function
    holds: Callable[[Any], bool]  # judges what the function gives


def read_constraints(script: Script, available: Collection[str]) -> list[Constraint]:
    """`constraints` is a function, an expression as text, or a list of those."""
    given = script.names.get("constraints", [])

    def truth(answer: object) -> bool:
        if not isinstance(answer, bool | np.bool_):
            script.fail("constraints", f"should give True or False; got {answer!r:.200}")
        return bool(answer)

    constraints = []
    for each in given if isinstance(given, list | tuple) else [given]:
        if not (callable(each) or isinstance(each, str)):
            script.fail("constraints", f"should be a function, an expression as text, or a list of those; got {each!r}")
        function = _compiled(script, each, available) if isinstance(each, str) else each
        text = each if isinstance(each, str) else "its constraints to hold"
        constraints.append(Constraint(text, Function(script, "constraints", function, available), truth))
    return constraints


def is_large(parameters: Mapping[str, Sequence[Value]]) -> bool:
    """Whether the search for a valid default may miss one."""
    return math.prod(map(len, parameters.values())) > MAX_REFUSALS


def _compiled(script: Script, expression: str, available: Collection[str]) -> Any:
    with script.running("constraints"):
        tree = ast.parse(expression.strip(), mode="eval")
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} & set(available)
        return eval(f"lambda {', '.join(names)}: bool({ast.unparse(tree)})", {})


class Checker:
    """Applies constraints to the configs of one problem on one device.

    A constraint may rely on the earlier ones, as `64 % U == 0` does on `U > 0`. It is still tried as soon as its own
    parameters are set, but until the earlier ones have been too, an exception in it decides nothing.
    """

    def __init__(self, constraints: Sequence[Constraint], parameters: Mapping[str, Sequence[Value]], fixed: Values):
        self._parameters, self._fixed = parameters, fixed
        self._constraints = [(c, [name for name in parameters if name in c.function.asked]) for c in constraints]

    def _testable(self, values: Values) -> Iterator[tuple[Constraint, list[str], bool]]:
        """Yields each constraint whose parameters are set, their names, and whether an earlier one is untested."""
        is_early = False
        for constraint, names in self._constraints:
            if all(name in values for name in names):
                yield constraint, names, is_early
            else:
                is_early = True

    def conditions(self, values: Values) -> Iterator[tuple[str, Number]]:
        """Yields each testable constraint's text, and which configs satisfy it and the ones before it.

        `values` has one config, or NumPy columns of many. Each function is called once for each distinct input.
        """
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        valid = np.ones(shape, bool)
        for constraint, names, is_early in self._testable(values):
            columns = [np.broadcast_to(values[name], shape)[valid].tolist() for name in names]
            test = functools.cache(functools.partial(self._holds, constraint, names, is_early))
            with constraint.function.script.running(constraint.function.name):
                valid[valid.copy()] = list(map(test, *columns)) if names else valid.any() and test()
            yield constraint.text, valid

    def _holds(self, constraint: Constraint, names: Sequence[str], is_early: bool, *row: Value) -> bool:
        try:
            return constraint.holds(
                constraint.function.unguarded({**self._fixed, **dict(zip(names, row, strict=True))})
            )
        except Exception:
            if is_early:
                return True
            raise

    def _allows(self, config: Values) -> bool:
        for constraint, names, is_early in self._testable(config):
            with constraint.function.script.running(constraint.function.name):
                if not self._holds(constraint, names, is_early, *map(config.__getitem__, names)):
                    return False
        return True

    def first_valid(self) -> dict[str, Value] | None:
        """Gives the first valid config in the order of the values, or else one that is found at random."""
        for config in itertools.islice(self._backtrack({}), MAX_REFUSALS):
            if config is not None:
                return config
        return self._at_random() if is_large(self._parameters) else None

    def _backtrack(self, config: dict[str, Value]) -> Iterator[dict[str, Value] | None]:
        """Yields the valid configs that extend `config`, and None for each refusal, which may rule out many at once."""
        if not self._allows(config):
            yield None
        elif (name := next((name for name in self._parameters if name not in config), None)) is None:
            yield config
        else:
            for value in self._parameters[name]:
                yield from self._backtrack(config | {name: value})

    def _at_random(self) -> dict[str, Value] | None:
        draw = random.Random(0).choices
        columns = {name: np.array(draw(values, k=MAX_REFUSALS)) for name, values in self._parameters.items()}
        *_, (_, valid) = self.conditions(columns)
        row = np.argmax(valid)
        return {name: column[row].item() for name, column in columns.items()} if np.any(valid) else None
