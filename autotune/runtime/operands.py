"""The strided views of one GEMM call, and the steps that bring them to a form that a kernel takes."""

import functools
import itertools
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from autotune.backends.interface import View
from autotune.kernels import arrays
from autotune.kernels.gemm.epilogue import AuxOperand, Epilogue, Node
from autotune.kernels.gemm.operand import ALIGNMENT, Shape, Storage
from autotune.kernels.gemm.problem import CONJUGATIONS, FusedProblem, GemmProblem, problem_of_call
from autotune.kernels.gemm.quantization import Scheme

Scratch = Callable[[Sequence[int], str], View]  # gives a dense array of a shape and a dtype
_EMPTY = Storage(True, 0, 0)  # stands for A and B where K is 0


class Operands(NamedTuple):
    """All views have one batch shape. The types and flags of the epilogue's operands are read from their views."""

    a: View
    b: tuple[View, ...]  # side by side
    c: View
    aux: tuple[View, ...]  # each array of each of the epilogue's operands, and then of `scales`
    epilogue: Epilogue
    weights: bool
    scheme: Scheme = Scheme()
    scales: tuple[AuxOperand, ...] = ()
    conjugated: tuple[bool, ...] = (False, False)  # A and B

    @property
    def views(self) -> tuple[View, ...]:
        """In the order of a plan's operands."""
        return self.a, *self.b, self.c, *self.aux

    def with_views(self, views: Iterable[View]) -> "Operands":
        (a, *rest), parts = views, len(self.b)
        return self._replace(a=a, b=tuple(rest[:parts]), c=rest[parts], aux=tuple(rest[parts + 1 :]))

    @property
    def side_by_side(self) -> bool:
        """Whether B is several matrices, each with its own columns of C."""
        return len(self.b) > 1 and not self.epilogue.is_gated

    @property
    def _starts(self) -> list[int]:
        return [*itertools.accumulate((b.shape[-1] for b in self.b[:-1]), initial=0)]

    @property
    def _aux_parts(self) -> dict[AuxOperand, list[View]]:
        views = iter(self.aux)
        return {aux: [*itertools.islice(views, aux.parts)] for aux in (*self.epilogue.operands, *self.scales)}

    def layouts(self) -> "Operands":
        """All that a plan depends on. An address becomes its misalignment, and an owner its place among the views."""
        return self.with_views(View(x.address % ALIGNMENT, *x[1:4], i) for i, x in enumerate(self.views))

    def addressable(self, scratch: Scratch, overlapping: Container[int] = ()) -> "Operands":
        """Replaces with unfilled scratch arrays the views that no kernel takes, and those at `overlapping` places."""
        views, gated, at_c = list(self.views), self.epilogue.is_gated, 1 + len(self.b)

        def dense(x: View, broadcast_axes: int) -> View:
            shape = (*distinct(x).shape[:broadcast_axes], *x.shape[broadcast_axes:])
            return scratch(shape, x.dtype).broadcast(x.shape)

        for place, x in enumerate(views):
            if place < at_c and x.size and (place in overlapping or not _storage(x)):
                views[place] = dense(x, -2)
            elif place > at_c and place in overlapping:
                views[place] = dense(x, len(x.shape))
        if gated and _significant_strides(views[1]) != _significant_strides(views[2]):
            views[1:3] = (dense(x, 0) for x in self.b)
        can_transpose = not (gated or self.scales)
        if not (_storage(self.c, output=True) or (can_transpose and _storage(_transposed(self.c), output=True))):
            views[at_c] = dense(self.c, 0)
        return self.with_views(views)

    def batches(self) -> Iterator["Operands"]:
        """A kernel takes one batch dimension, so any others that do not merge with it are looped over."""
        for (batch,), *starts in arrays.slabs(self.c.shape[:-2], [x.strides[:-2] for x in self.views], rank=1):
            yield self.with_views(
                x.window(offset, (batch, *x.shape[-2:]), (stride, *x.strides[-2:]))
                for x, (offset, stride) in zip(self.views, starts, strict=True)
            )

    @property
    def joinable(self) -> bool:
        """Whether parts that stand side by side are laid out alike, so that they can be one problem."""
        b_alike = all(b.size for b in self.b) and len({Storage.of(b.shape, b.strides) for b in self.b}) == 1
        aux_alike = all(len({(x.dtype, _significant_strides(x)) for x in xs}) == 1 for xs in self._aux_parts.values())
        return b_alike and aux_alike and bool(_storage(self.c, output=True))

    def parts(self) -> list["Operands"]:
        """The product for each of B's parts that has columns."""
        epilogue = self.epilogue.substituted({aux: replace(aux, parts=1) for aux in self.epilogue.operands})
        single, products = self._replace(epilogue=epilogue, scales=tuple(replace(x, parts=1) for x in self.scales)), []
        for index, (start, b) in enumerate(zip(self._starts, self.b, strict=True)):
            aux = (xs[index] if len(xs) > 1 else _columns(xs[0], start, b) for xs in self._aux_parts.values())
            products.append(single._replace(b=(b,), c=_columns(self.c, start, b), aux=tuple(aux)))
        return [product for product in products if product.c.size]

    def oriented(self) -> "Operands":
        """Kernels write only a row-major C, so for any other they compute Cᵀ = Bᵀ·Aᵀ. The batch is then folded."""
        if _storage(self.c, output=True):
            return self._folded()
        b, a, *rest = map(_transposed, self.views)
        return self.with_views([a, b, *rest])._replace(weights=False, conjugated=self.conjugated[::-1])._folded()

    def _folded(self) -> "Operands":
        """Folds the batch into M, if B is broadcast and the others' rows are evenly spaced through the batch."""
        of_b = sum(scale.parts for scale in self.scales if scale.name != "a_scale")
        (batch, rows, _), others = self.a.shape, (self.a, self.c, *self.aux[: len(self.aux) - of_b])
        b_scales = self.aux[len(self.aux) - of_b :]
        uneven = rows > 1 and any(x.strides[0] != rows * x.strides[1] for x in others)
        if batch == 1 or any(x.strides[0] for x in (*self.b, *b_scales)) or uneven:
            return self
        a, c, *aux = (
            x.window(0, (1, batch * rows, x.shape[2]), (0, x.strides[rows > 1], x.strides[2])) for x in others
        )
        b, b_scales = (tuple(x._replace(shape=(1, *x.shape[1:])) for x in views) for views in (self.b, b_scales))
        folded = self.with_views([a, *b, c, *aux, *b_scales])
        return folded if _storage(a) and _storage(c, output=True) else self

    def problem(self, precision: str) -> tuple[GemmProblem, dict[str, int]]:
        """The problem that `oriented` layouts pose, and the sizes for its plan."""
        a, b, c = self.a, self.b[0], self.c
        shape = Shape(c.shape[1], sum(part.shape[2] for part in self.b), a.shape[2], c.shape[0])
        stored = [
            Storage.of(x.shape, x.strides, output=name == "c") or _EMPTY
            for name, x in zip("abc", (a, b, c), strict=True)
        ]
        sizes, described = shape._asdict(), dict[Node, Node]()
        for name, storage in zip("abc", stored, strict=True):
            sizes |= {f"ld{name}": storage.ld, f"stride_{name}": storage.stride}
        for aux, parts in self._aux_parts.items():
            batch_stride, row_stride, column_stride = strides = _significant_strides(parts[0])
            aux = replace(original := aux, dtype=parts[0].dtype, one_row=row_stride == 0)
            aligned = Storage(True, row_stride, batch_stride).aligned(_misalignment(parts), aux.itemsize)
            described[original] = replace(aux, aligned=aligned and column_stride == 1, one_column=column_stride == 0)
            sizes |= dict(zip(aux.strides, strides, strict=True))

        dtypes, epilogue = (a.dtype, b.dtype, c.dtype), self.epilogue.substituted(described)
        offsets = (a.address, _misalignment(self.b), c.address)
        plain = problem_of_call(shape._replace(k=max(shape.k, 1)), dtypes, precision, stored, offsets, self.scheme)
        problem = structs.replace(plain, weights=self.weights, activation=epilogue.activation)
        posed: dict[str, Any] = {"dtypes": dtypes, "epilogue": epilogue, "b_parts": len(self.b), "scales": self.scales}
        if any(getattr(problem, name) != value for name, value in posed.items()):
            problem = FusedProblem(**structs.asdict(problem), **posed)
        sizes |= zip(CONJUGATIONS * problem.is_complex, map(int, self.conjugated), strict=False)
        return problem, sizes | dict(zip(problem.start_names, self._starts[1:], strict=False))


def distinct(view: View) -> View:
    """The view with a length of one on the axes along which it is broadcast."""
    return view._replace(
        shape=tuple(side if stride else 1 for side, stride in zip(view.shape, view.strides, strict=True))
    )


def _storage(view: View, *, output: bool = False) -> Storage | None:
    return Storage.of((1, *view.shape[-2:]), (0, *view.strides[-2:]), output=output)


def _significant_strides(view: View) -> tuple[int, ...]:
    """Any stride would do for an axis of length one. It becomes 1 for the columns, and otherwise 0."""
    *outer, (columns, column_stride) = zip(view.shape, view.strides, strict=True)
    return *(stride if side > 1 else 0 for side, stride in outer), column_stride if columns > 1 else 1


def _misalignment(parts: Iterable[View]) -> int:
    return int(functools.reduce(operator.or_, (part.address for part in parts)))


def _transposed(view: View) -> View:
    (*batch, rows, columns), (*strides, row_stride, column_stride) = view.shape, view.strides
    return view.window(0, (*batch, columns, rows), (*strides, column_stride, row_stride))


def _columns(view: View, start: int, part: View) -> View:
    return view.window(start * view.strides[-1], (*view.shape[:-1], part.shape[-1]), view.strides)
