"""The arrays of one GEMM call: NumPy's rules for their shapes and dtypes, and the `Operands` that they make."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from autotune.backends.device import REAL_DTYPE
from autotune.backends.interface import View
from autotune.errors import InputError, OperandTypeError
from autotune.kernels.family import dtype_name
from autotune.kernels.gemm.epilogue import AuxOperand, Epilogue, builtin_epilogue
from autotune.kernels.gemm.operand import ALIGNMENT
from autotune.kernels.gemm.problem import DTYPES
from autotune.kernels.gemm.quantization import EIGHT_BIT, WEIGHT_TYPES, Scheme, dtype_of_problem
from autotune.runtime.adapter import Array, require_distinct
from autotune.runtime.operands import Operands

_BESIDE_WEIGHTS = ("float32", "float16", "bfloat16")  # and the results of narrow operands
_COMPLEX_EPILOGUES = {builtin_epilogue("", bias=x, residual=y) for x in (False, True) for y in (False, True)}


class Shapes(NamedTuple):
    result: tuple[int, ...]
    batch: tuple[int, ...]
    m: int
    widths: tuple[int, ...]  # of B's parts
    k: int


class GemmCall(NamedTuple):
    """The inputs. They are arrays, or anything else with a `shape`."""

    a: Array
    b: Sequence[Array]  # side by side
    aux: Sequence[Array] = ()  # each array of each of the epilogue's operands
    epilogue: Epilogue = Epilogue()
    out_dtype: Any = None
    scheme: Scheme = Scheme()  # With quantized weights, `b` has their bytes, with a row for each column.
    scales: tuple[AuxOperand, ...] = ()  # Their arrays end `aux`.
    conjugated: tuple[bool, ...] = (False, False)  # A and B

    @classmethod
    def of(
        cls, a: Array, b: Sequence[Array], epilogue: Epilogue, operands: Sequence[Any], out_dtype: Any
    ) -> "GemmCall":
        """`operands` follow the epilogue's, with a sequence of arrays for one that has parts."""
        aux: list[Array] = []
        for described, given in zip(epilogue.operands, operands, strict=True):
            aux += given if described.parts > 1 else [given]
        return cls(a, b, aux, epilogue, out_dtype)

    @property
    def inputs(self) -> list[Array]:
        return [self.a, *self.b, *self.aux]

    @property
    def settings(self) -> Hashable:
        """All that a plan depends on, but for the arrays."""
        return self.epilogue, self.out_dtype, self.scheme, self.scales, self.conjugated

    def dtypes(self, dtype_of: Callable[[Array], str], out: Array) -> tuple[str, str]:
        """Checks the arrays' dtypes, and gives the problem's dtype and the result's."""
        given = dict.fromkeys(map(dtype_of, [self.a] if self.scheme.quantized else [self.a, *self.b]))
        dtype, *others = dict.fromkeys(map(dtype_of_problem, given))
        allowed = _BESIDE_WEIGHTS if self.scheme.quantized else (*DTYPES, *REAL_DTYPE, *EIGHT_BIT)
        if others or dtype not in allowed:
            must = "beside quantized weights, `a` must have a" if self.scheme.quantized else "operands must share one"
            raise OperandTypeError(f"{must} dtype of {', '.join(allowed)}; got {' and '.join(given)}")
        result = dtype_name(self.out_dtype, "float32" if dtype in EIGHT_BIT else dtype)
        allowed = _BESIDE_WEIGHTS if self.scheme.quantized or dtype in EIGHT_BIT else DTYPES
        if dtype in REAL_DTYPE:
            self._require_complex_options(dtype, result)
            allowed = (dtype,)
        if result not in allowed and not (dtype, result) == ("int8", "int32"):
            raise OperandTypeError(f"out_dtype must be one of {', '.join(allowed)}; got {result}")
        if out is not None and dtype_of(out) != result:
            hint = "; `out_dtype` sets the latter" if len(allowed) > 1 else ""
            raise OperandTypeError(f"`out` is {dtype_of(out)}, and the result {result}{hint}")
        return dtype, result

    def _require_complex_options(self, dtype: str, result: str) -> None:
        if len(self.b) > 1 or self.epilogue not in _COMPLEX_EPILOGUES:
            raise InputError("a complex product takes `bias` and `residual`, but neither `activation` nor `epilogue`")
        if result != dtype:
            raise OperandTypeError(f"a product of {dtype} takes no other `out_dtype`; got {result}")

    def shapes(self, out: Array) -> Shapes:
        parts = ((*self.a.shape[-1:], b.shape[0]) if self.scheme.quantized else tuple(b.shape) for b in self.b)
        shapes = _shapes(tuple(self.a.shape), tuple(parts), self.epilogue.is_gated)
        if out is not None and tuple(out.shape) != shapes.result:
            raise InputError(f"`out` has shape {tuple(out.shape)}, and the product {shapes.result}")
        for array, (name, shape) in zip(self.aux, self._aux_shapes(shapes), strict=False):
            require_broadcast(name, array.shape, shape)
        return shapes

    def _aux_shapes(self, shapes: Shapes) -> list[tuple[str, tuple[int, ...]]]:
        """The name of each auxiliary array, and the shape that it is broadcast to."""
        parts = [(*shapes.result[:-1], width) for width in shapes.widths]
        return [
            (x.name, shape) for x in self.epilogue.operands for shape in (parts if x.parts > 1 else [shapes.result])
        ]

    def operands(
        self, shapes: Shapes, view: Callable[[Array], View], out: View, *, weights: bool, summed: bool = True
    ) -> Operands:
        """Makes the call's views, broadcast to one batch shape.

        Where the product is not `summed`, A and B are not read, as in BLAS, so empty views stand in for them.
        """
        _, batch, m, widths, k = shapes
        rows, columns = len(self.a.shape) > 1, len(self.b[0].shape) > 1
        c = _as_matrices(out, rows=rows, columns=columns)
        require_distinct(c)
        aux = [
            _as_matrices(view(x).broadcast(shape), rows=rows, columns=columns)
            for x, (_, shape) in zip(self.aux, self._aux_shapes(shapes), strict=False)
        ]
        if not (summed and k):
            unread = c._replace(dtype="float32") if c.dtype == "int32" else c
            sides = itertools.chain([(m, 0)], ((0, n) for n in widths))
            a, *b = (unread.window(0, (*batch, *empty), [0] * len(c.shape)) for empty in sides)
            return Operands(a, tuple(b), c, tuple(aux), self.epilogue, weights)
        a = _as_matrices(view(self.a), rows=rows).broadcast((*batch, m, k))
        b = [
            _as_matrices(self._factor(view(x), k), columns=columns).broadcast((*batch, k, n))
            for x, n in zip(self.b, widths, strict=True)
        ]
        aux += (x.broadcast((*batch, *x.shape[-2:])) for x in map(view, self.aux[len(aux) :]))
        weights = weights or bool(self.scheme.quantized)
        return Operands(a, tuple(b), c, tuple(aux), self.epilogue, weights, self.scheme, self.scales, self.conjugated)

    def _factor(self, b: View, k: int) -> View:
        if not self.scheme.quantized:
            return b
        if b.address % ALIGNMENT:
            raise InputError(f"quantized weights must start on a multiple of {ALIGNMENT} bytes")
        columns, ld = b.shape[0], b.shape[1] * 8 // self.scheme.bits
        return b._replace(shape=(k, columns), strides=(1, ld), dtype=WEIGHT_TYPES[self.scheme.quantized])


def require_broadcast(name: str, shape: Sequence[int], target: Sequence[int]) -> None:
    sides = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(side not in (1, wanted) for side, wanted in sides):
        raise InputError(f"{name} has shape {tuple(shape)}, which does not broadcast to {tuple(target)}")


@functools.lru_cache(maxsize=1024)
def _shapes(a: tuple[int, ...], parts: tuple[tuple[int, ...], ...], gated: bool) -> Shapes:
    """Follows the rules of `numpy.matmul`."""
    b, widths = parts[0], tuple(part[-1] if len(part) > 1 else 1 for part in parts)
    if len(parts) > 1 and (len(b) < 2 or len({part if gated else part[:-1] for part in parts}) > 1):
        raise InputError(f"matrices of shapes {' and '.join(map(str, parts))} cannot stand side by side")
    mismatch = InputError(
        f"operands of shapes {a} and {b if len(parts) == 1 else (*b[:-1], sum(widths))} cannot be multiplied"
    )
    if not a or not b or a[-1] != b[-min(2, len(b))]:
        raise mismatch
    pairs = list(itertools.zip_longest(a[-3::-1], b[-3::-1], fillvalue=1))  # NumPy's own function stops at 32 axes.
    if any(mine != theirs and 1 not in (mine, theirs) for mine, theirs in pairs):
        raise mismatch
    batch = tuple(theirs if mine == 1 else mine for mine, theirs in reversed(pairs))
    rows, columns = a[-2:-1], (widths[0] if gated else sum(widths),) * (len(b) > 1)
    return Shapes((*batch, *rows, *columns), batch, (*rows, 1)[0], widths, a[-1])


def _as_matrices(view: View, *, rows: bool = True, columns: bool = True) -> View:
    """Restores the dimensions of length one that a vector operand leaves out."""
    shape, strides = list(view.shape), list(view.strides)
    for present, before_last in ((columns, 0), (rows, 1)):
        if not present:
            shape.insert(len(shape) - before_last, 1)
            strides.insert(len(strides) - before_last, 1)
    return view.window(0, shape, strides)
