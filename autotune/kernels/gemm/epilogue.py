"""The epilogue: what becomes of each accumulator once the whole of K is summed, as an expression.

Its leaves are `LINEAR`, which is alpha·accumulator + beta·C, scalars, auxiliary operands, and perhaps `GATE`. The
kernel arguments, the device function in `epilogue_function.j2` and the reference on the host all follow from the
expression. To add an elementwise operation, add a row to `operations.OPERATIONS`.
"""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.kernels.expr import Expr
from autotune.kernels.gemm.operand import TypedArray, part_names
from autotune.kernels.gemm.operations import OPERATIONS
from autotune.kernels.plan import Arguments, Integer, Pointer, Scalar

GATED = {"swiglu": "silu", "geglu": "gelu"}  # with the activation of the gate
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", *GATED)


@dataclass(frozen=True)
class AuxOperand(TypedArray):
    """A further array with C's shape, such as a bias. It broadcasts along the axes whose stride is zero.

    The flags state what is known of its strides when the kernel is built. They only make its loads faster.
    """

    dtype: str = "float32"
    one_row: bool = False  # whether its row stride is zero, as a bias's is
    aligned: bool = False  # whether its column stride is one, and every row starts on a multiple of ALIGNMENT
    parts: int = 1  # arrays side by side, if there is one for each of B's parts
    one_column: bool = False  # whether its column stride is zero, as that of a scale for each row is

    @property
    def arrays(self) -> list[str]:
        return part_names(self.name, self.parts)

    @property
    def strides(self) -> list[str]:
        return [f"{self.name}_{axis}_stride" for axis in ("batch", "row", "column")]


def strided_arguments(operands: Iterable[AuxOperand]) -> Arguments:
    arguments: Arguments = {}
    for operand in operands:
        arguments |= {array: Pointer(array, f"const {operand.ctype}", aliased=True) for array in operand.arrays}
        arguments |= {stride: Integer(Expr(stride), wide=True) for stride in operand.strides}
    return arguments


@dataclass(frozen=True, eq=False)
class Apply:
    """An operation on other nodes. Instances are interned, so hashing and comparing take constant time."""

    operation: str
    inputs: tuple["Node", ...]

    def __new__(cls, operation: str, inputs: tuple["Node", ...]) -> "Apply":
        return _APPLIED.setdefault((operation, inputs), super().__new__(cls))

    def __reduce__(self) -> tuple[Any, ...]:
        return Apply, (self.operation, self.inputs)


_APPLIED: weakref.WeakValueDictionary[object, Apply] = weakref.WeakValueDictionary()
Node = Apply | AuxOperand | Scalar | str
LINEAR = "linear"
GATE = "gate"  # alpha·accumulator for the first of B's two parts; `LINEAR` is then that for the second


@dataclass(frozen=True)
class Epilogue:
    result: Node = LINEAR

    @cached_property
    def nodes(self) -> list[Node]:
        """Each node once, after its inputs."""
        found: dict[Node, None] = {LINEAR: None}
        pending = [self.result]
        while pending:
            inputs = node.inputs if isinstance(node := pending[-1], Apply) else ()
            if unseen := [child for child in inputs if child not in found]:
                pending += reversed(unseen)
            else:
                found[pending.pop()] = None
        return list(found)

    @property
    def is_linear(self) -> bool:
        return self.result == LINEAR

    @cached_property
    def is_gated(self) -> bool:
        return GATE in self.nodes

    @property
    def activation(self) -> str:
        """The built-in activation whose tuned kernels suit it best, if it has one or is gated."""
        found = [node.operation for node in self.statements if node.operation in ACTIVATIONS]
        if self.is_gated:
            return "geglu" if {"gelu", "gelu_tanh"} & set(found) else "swiglu"
        return found[0] if found else ""

    @cached_property
    def operands(self) -> list[AuxOperand]:
        return [node for node in self.nodes if isinstance(node, AuxOperand)]

    @cached_property
    def scalars(self) -> list[str]:
        return ["alpha", "beta", *(node.name for node in self.nodes if isinstance(node, Scalar))]

    @property
    def arguments(self) -> Arguments:
        return {**{name: Scalar(name) for name in self.scalars}, **strided_arguments(self.operands)}

    @property
    def parameters(self) -> list[str]:
        """The names of the device function's parameters."""
        return [LINEAR, *[GATE] * self.is_gated, *self.scalars[2:], *(operand.name for operand in self.operands)]

    def substituted(self, leaves: Mapping[Node, Node]) -> "Epilogue":
        """The same expression of other leaves."""
        new = dict(leaves)
        for node in self.statements:
            new[node] = Apply(node.operation, tuple(new.get(child, child) for child in node.inputs))
        return Epilogue(new.get(self.result, self.result))

    def variable(self, node: Node) -> str:
        """The node's name in the device function."""
        return f"t{self.nodes.index(node)}" if isinstance(node, Apply) else str(getattr(node, "name", node))

    @cached_property
    def statements(self) -> list[Apply]:
        """The operations, in the order in which they are computed."""
        return [node for node in self.nodes if isinstance(node, Apply)]

    def body(self, real: str, approximate: bool) -> dict[str, str]:
        """The device function's body: the C expression for each variable, all of which have the type `real`."""
        body, suffix = {}, "f" if real.startswith("float") else ""
        for node in self.statements:
            operation = OPERATIONS[node.operation]
            code = operation.approximate if approximate and operation.approximate else operation.code
            body[self.variable(node)] = code.format(*map(self.variable, node.inputs), real=real, f=suffix)
        return body

    def reference(self, product: np.ndarray, c: np.ndarray, given: Mapping[str, Any]) -> Any:
        """The result by NumPy. `given` has the scalars, the auxiliary operands and any gate by name."""
        values = {**given, LINEAR: given["alpha"] * product + (given["beta"] * c if given["beta"] else 0)}
        for node in self.statements:
            inputs = (values[self.variable(child)] for child in node.inputs)
            values[self.variable(node)] = OPERATIONS[node.operation].reference(*inputs)
        return values[self.variable(self.result)]


def require_activation(activation: str) -> None:
    if activation not in ("", *ACTIVATIONS):
        raise InputError(f"unknown activation {activation!r}; choose from {' '.join(ACTIVATIONS)}")


@cache
def builtin_epilogue(activation: str, *, bias: bool, residual: bool) -> Epilogue:
    """activation(`LINEAR` + bias) + residual. With a gated activation, the gate has the operand `gate_bias`."""
    require_activation(activation)

    def plus(node: Node, operand: str, present: bool) -> Node:
        return Apply("add", (node, AuxOperand(operand))) if present else node

    result = plus(LINEAR, "bias", bias)
    if activation in GATED:
        result = Apply("multiply", (Apply(GATED[activation], (plus(GATE, "gate_bias", bias),)), result))
    elif activation:
        result = Apply(activation, (result,))
    return Epilogue(plus(result, "residual", residual))


@cache
def layer_epilogue(activation: str, dtype: str) -> Epilogue:
    """What a problem with an `activation` is tuned with. A bias comes before it, unless it is gated."""
    epilogue = builtin_epilogue(activation, bias=activation not in ("", *GATED), residual=False)
    return epilogue.substituted({x: replace(x, dtype=dtype, one_row=True, aligned=True) for x in epilogue.operands})
