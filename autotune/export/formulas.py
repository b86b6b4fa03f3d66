"""Expressions of the sizes as C functions. Those that differ only in their numbers share one, and list those numbers.

Whole numbers stay whole, and each operation is a statement of its own, so C rounds as Python does.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from autotune.export import c_text
from autotune.kernels.expr import Expr, Number

_WHOLE = ("<", "<=", "&", "|", "//", "%")


class _Step(NamedTuple):
    symbol: str  # an operation, "size" or "constant"
    operands: tuple[int, ...]  # earlier steps, or the place of that size or constant
    real: bool


class _Outline(NamedTuple):
    steps: tuple[_Step, ...]
    results: tuple[int, ...]


def _flatten(values: Sequence[Number], sizes: Sequence[str]) -> tuple[_Outline, tuple[float, ...]]:
    steps: list[_Step] = []
    constants: list[float] = []
    places: dict[Expr, int] = {}

    def place(value: Number) -> int:
        if type(value) is not Expr:
            steps.append(_Step("constant", (len(constants),), isinstance(value, float)))
            constants.append(value)
            return len(steps) - 1
        if value not in places:
            symbol, operands = value.symbol, tuple(map(place, value.operands))
            real = symbol == "/" or (symbol not in _WHOLE and any(steps[operand].real for operand in operands))
            places[value] = len(steps)
            steps.append(_Step(symbol, operands, real) if operands else _Step("size", (sizes.index(symbol),), False))
        return places[value]

    results = tuple(map(place, values))
    return _Outline(tuple(steps), results), tuple(constants)


class Formulas:
    def __init__(self) -> None:
        self._rows: dict[_Outline, dict[tuple[float, ...], str]] = defaultdict(dict)
        self._count = 0

    def add(self, values: Sequence[Number], sizes: Sequence[str]) -> str:
        """The address of an `autotune_formula` that gives the values, from the sizes in that order."""
        outline, constants = _flatten(values, sizes)
        if constants not in (rows := self._rows[outline]):
            rows[constants], self._count = f"formula_{self._count}", self._count + 1
        return "&" + rows[constants]

    def __str__(self) -> str:
        definitions, functions = c_text.Definitions(), []
        formulas = []
        for count, (outline, rows) in enumerate(self._rows.items()):
            columns = list(zip(*rows, strict=True))
            varying = list(dict.fromkeys(column for column in columns if len(set(column)) > 1))
            constants = [f"c[{varying.index(c)}]" if c in varying else c_text.number(c[0]) for c in columns]
            functions.append(_function(f"evaluate_{count}", outline, constants))
            for row, name in enumerate(rows.values()):
                own = definitions.array("double", "constants", (column[row] for column in varying))
                formulas.append(f"static autotune_formula const {name} = {{evaluate_{count}, {own}}};")
        return "\n".join([*functions, str(definitions), *formulas])


def _function(name: str, outline: _Outline, constants: Sequence[str]) -> str:
    names: list[str] = []
    known: dict[tuple[str, str], str] = {}
    for symbol, operands, real in outline.steps:
        kind = "double" if real else "int64_t"
        if symbol == "size":
            names.append(f"size[{operands[0]}]")
        elif symbol == "constant":
            text = constants[operands[0]]
            names.append("(int64_t)" * (text.startswith("c") and not real) + text)
        else:
            code = c_text.operation(symbol, (names[operand] for operand in operands))
            names.append(known.setdefault((kind, code), f"v{len(known)}"))
    lines = ["(void)size, (void)c;", *(f"const {kind} {step} = {code};" for (kind, code), step in known.items())]
    lines += [f"out[{at}] = (double){names[result]};" for at, result in enumerate(outline.results)]
    body = "".join(f"  {line}\n" for line in lines)
    return f"static void {name}(const int64_t *size, const double *c, double *out) {{\n{body}}}\n"
