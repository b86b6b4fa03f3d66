"""Expressions of the sizes as C functions. Those that differ only in their constants share one function.

Integers stay integers, and each operation is a statement of its own, so C rounds as Python does.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from autotune.export import c_text
from autotune.kernels.expr import Number, Step, flatten

_INTEGER_OPERATORS = ("<", "<=", "&", "|", "//", "%")


class _Function(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    sizes: tuple[str, ...]
    is_float: tuple[bool, ...]  # for each constant

    def source(self, name: str, constants: Sequence[str]) -> str:
        values: list[tuple[str, str]] = []  # each step's type and text
        variables: dict[tuple[str, str], str] = {}
        for symbol, *operands in self.steps:
            if symbol == "size":
                values.append(("int64_t", f"size[{self.sizes.index(operands[0])}]"))
            elif symbol == "constant":
                ctype, text = "double" if self.is_float[operands[0]] else "int64_t", constants[operands[0]]
                values.append((ctype, f"(int64_t){text}" if ctype != "double" and text.startswith("c") else text))
            else:
                types, texts = zip(*(values[operand] for operand in operands), strict=True)
                is_float = symbol == "/" or (symbol not in _INTEGER_OPERATORS and "double" in types)
                ctype, code = "double" if is_float else "int64_t", c_text.operation(symbol, texts)
                values.append((ctype, variables.setdefault((ctype, code), f"v{len(variables)}")))
        body = "".join(f"  const {ctype} {variable} = {code};\n" for (ctype, code), variable in variables.items())
        body += "".join(f"  out[{i}] = (double){values[result][1]};\n" for i, result in enumerate(self.results))
        signature = f"static void {name}(const int64_t *size, const double *c, double *out)"
        return f"{signature} {{\n  (void)size, (void)c;\n{body}}}\n"


class Formulas:
    def __init__(self) -> None:
        self._rows: dict[_Function, dict[tuple[float, ...], str]] = defaultdict(dict)  # names, by their constants
        self._count = 0

    def add(self, values: Sequence[Number], sizes: Sequence[str]) -> str:
        """Gives the address of an `autotune_formula` that computes `values` from the sizes in that order."""
        steps, results, constants = flatten(values)
        rows = self._rows[_Function(steps, results, tuple(sizes), tuple(isinstance(c, float) for c in constants))]
        if constants not in rows:
            rows[constants], self._count = f"formula_{self._count}", self._count + 1
        return "&" + rows[constants]

    def __str__(self) -> str:
        """Prints the C functions. A constant that all uses of one share is a literal; others are read from `c`."""
        definitions, functions, formulas = c_text.Definitions(), [], []
        for index, (function, rows) in enumerate(self._rows.items()):
            columns = list(zip(*rows, strict=True))
            varying = list(dict.fromkeys(column for column in columns if len(set(column)) > 1))
            constants = [f"c[{varying.index(c)}]" if c in varying else c_text.number(c[0]) for c in columns]
            functions.append(function.source(f"evaluate_{index}", constants))
            for row, name in enumerate(rows.values()):
                own = definitions.array("double", "constants", (column[row] for column in varying))
                formulas.append(f"static autotune_formula const {name} = {{evaluate_{index}, {own}}};")
        return "\n".join([*functions, str(definitions), *formulas])
