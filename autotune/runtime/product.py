"""The middle of a GEMM call: from its `Operands` to the plans that dispatch chooses, and then to their runs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.backends.interface import Context, Stream, View
from autotune.errors import InputError
from autotune.kernels import arrays
from autotune.kernels.gemm.embedding import plan_scalars
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import DTYPES, GemmProblem
from autotune.kernels.plan import BoundPlan, Plan
from autotune.runtime.adapter import ArrayAdapter
from autotune.runtime.operands import Operands, distinct
from autotune.runtime.record import recorded
from autotune.store import dispatch
from autotune.store.table import AFTER_CHANGE


@dataclass(frozen=True, eq=False)
class Loaded:
    """The config that `autotune.load` chose for a problem. It serves that product with any epilogue."""

    problem: GemmProblem
    choice: dispatch.Choice

    def plan(self, device: Device, problem: GemmProblem) -> Plan | None:
        same = all(getattr(self.problem, name) == getattr(problem, name) for name in ("shape", "layout", "aligned"))
        return GEMM.plan(device, problem, self.choice.config) if same else None


@dataclass(frozen=True)
class Planner:
    """Finds the plan for a call: the loaded one, if it serves, or else dispatch's choice."""

    precision: str
    root: Path  # the user's folder of tables
    loaded: Loaded | None = None

    def plan(self, device: Device, problem: GemmProblem, sizes: dict[str, int]) -> Plan:
        if sizes["k"] == 0:
            return GEMM.variant(device, problem, {"variant": "naive"}).plan()
        if self.loaded and (plan := self.loaded.plan(device, problem)) and plan.serves(sizes):
            return plan
        choice = dispatch.choose(GEMM, device, problem, self.root, sizes)
        if choice.origin == "default":
            dispatch.warn_untuned(GEMM, device, problem, self.root)
        return choice.plan

    def products(self, device: Device, batch: Operands) -> list[Operands]:
        """Matrices side by side are one product if a kernel joins them, and is predicted to take no longer for it."""
        if not batch.side_by_side:
            return [batch.oriented()]
        parts = [part.oriented() for part in batch.parts()]
        if batch.joinable:
            joined = batch.oriented()
            if self._seconds(device, joined) <= sum(self._seconds(device, part) for part in parts):
                return [joined]
        return parts

    def _seconds(self, device: Device, product: Operands) -> float:
        problem, sizes = product.problem(self.precision)
        try:
            config = dispatch.choose(GEMM, device, problem, self.root, sizes).config
        except InputError:  # No kernel serves it.
            return float("inf")
        return float(GEMM.variant(device, problem, config).estimate())


def multiply(adapter: ArrayAdapter, planner: Planner, operands: Operands, *scalars: complex) -> BoundPlan | None:
    """Enqueues the product, and gives the plan that would repeat it on the same arrays, unless it needed copies.

    `scalars` are alpha, beta and the epilogue's. Views that no kernel can address, or that overlap C, go through
    copies. With K = 0, A and B are not read.
    """
    context, stream = adapter.context, adapter.stream
    staged = operands.addressable(adapter.scratch, overlapping(adapter, operands))
    copies = [(new, old) for new, old in zip(staged.views, operands.views, strict=True) if new is not old]
    for new, old in copies:
        if new is not staged.c or scalars[1]:
            _copy(context, stream, distinct(new), old._replace(shape=distinct(new).shape))
    bound = bind(context, planner, staged.layouts())
    # OpenCL needs a real buffer even for a workspace that is not used.
    workspace, _owner = adapter.allocate(bound.workspace_bytes) if bound.workspace_bytes else (staged.c.address, None)
    bound.run(stream, *[view.address for view in staged.views], workspace, *scalars)
    if staged.c is not operands.c:
        _copy(context, stream, operands.c, staged.c)
    return None if copies else bound


def _copy(context: Context, stream: Stream, target: View, source: View) -> None:
    (arrays.copy if target.dtype in DTYPES else arrays.copy_bits)(context, stream, target, source)


def overlapping(adapter: ArrayAdapter, operands: Operands) -> set[int]:
    """The places of the inputs that writing C would spoil."""
    c, at_c, safe = operands.c, 1 + len(operands.b), may_be_c(adapter, operands)
    return {
        place
        for place, x in enumerate(operands.views)
        if place != at_c and x.size and adapter.overlap(x, c) and not (place in safe and x.address == c.address)
    }


def may_be_c(adapter: ArrayAdapter, operands: Operands) -> set[int]:
    """The places of the auxiliary operands that may have C's own address, as a residual that is updated in place has.

    A CUDA kernel reads an element before it writes it. In OpenCL, C is `restrict`, and may hold partial sums meanwhile.
    """
    alike = {place for place, x in enumerate(operands.aux, 2 + len(operands.b)) if x[1:4] == operands.c[1:4]}
    return alike if adapter.context.device.backend == "cuda" else set()


@functools.lru_cache(maxsize=4096)
def bind(context: Context, planner: Planner, layouts: Operands) -> BoundPlan:
    """Chooses, compiles and binds all that a call runs. The cache makes a second call with these layouts cheap."""
    products = [product for batch in layouts.batches() for product in planner.products(context.device, batch)]
    plans = [_bind_product(context, planner, product.layouts()) for product in products]
    given: dict[Any, View] = dict(enumerate(layouts.views))
    places = [[(x.owner, x.address - given[x.owner].address) for x in product.views] for product in products]
    return plans[0] if places == [[(place, 0) for place in range(len(given))]] else _in_turn(plans, places, len(given))


@functools.lru_cache(maxsize=4096)
def _bind_product(context: Context, planner: Planner, layouts: Operands) -> BoundPlan:
    problem, sizes = layouts.problem(planner.precision)
    bound = planner.plan(context.device, problem, sizes).bind(context, sizes)
    if problem.is_complex:
        bound = _with_complex_scalars(bound, problem)
    return recorded(bound, GEMM, problem) if sizes["k"] else bound


def _with_complex_scalars(bound: BoundPlan, problem: GemmProblem) -> BoundPlan:
    """The same plan, whose `run` ends with alpha and beta as that of a real product does."""
    return replace(bound, run=lambda *given: bound.run(*given[:-2], *plan_scalars(problem, *given[-2:])))


def _in_turn(plans: Sequence[BoundPlan], places: Sequence[Sequence[tuple[Any, int]]], count: int) -> BoundPlan:
    """Plans that share a workspace. Each of their operands is at an offset from one of the `count` that are given."""
    steps = [(plan.run, operands) for plan, operands in zip(plans, places, strict=True)]

    def run(stream: Stream, *given: Any) -> None:
        for step, operands in steps:
            step(stream, *[given[place] + offset for place, offset in operands], *given[count:])

    return BoundPlan(run, max(plan.workspace_bytes for plan in plans), sum(plan.table_bytes for plan in plans))


AFTER_CHANGE.extend([bind.cache_clear, _bind_product.cache_clear])
