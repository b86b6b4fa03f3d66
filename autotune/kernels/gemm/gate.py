"""A gated product as two plain ones of half the width, for the variants that do not fuse the gate.

The first stores alpha·accumulator for the gate's columns to a workspace, in the accumulator's type. The epilogue of the
second reads that as an auxiliary operand.
"""

import functools
from dataclasses import replace

from msgspec import structs

from autotune.kernels.expr import maximum, round_up
from autotune.kernels.gemm.epilogue import GATE, AuxOperand, Epilogue
from autotune.kernels.gemm.operand import ALIGNMENT, ANY_SHAPE
from autotune.kernels.gemm.problem import FusedProblem, GemmProblem
from autotune.kernels.plan import Plan

HALF_SHAPE = ANY_SHAPE._replace(n=ANY_SHAPE.n // 2)


def _stored_gate(problem: GemmProblem) -> AuxOperand:
    return AuxOperand("stored_gate", problem.accumulator, aligned=True)


@functools.lru_cache(maxsize=256)
def halves(gated: GemmProblem) -> tuple[FusedProblem, FusedProblem]:
    """The product that stores the gate, and the one that reads it."""
    half = {name: getattr(gated, name) for name in GemmProblem.__struct_fields__ if name not in ("n", "activation")}
    half["scales"] = tuple(replace(scale, parts=1) for scale in gated.scales)
    reading = FusedProblem(
        **half, n=gated.columns, dtypes=gated.dtypes, epilogue=gated.epilogue.substituted({GATE: _stored_gate(gated)})
    )
    dtypes, aligned = (*gated.dtypes[:2], gated.accumulator), gated.aligned.removesuffix("c") + "c"
    return structs.replace(reading, dtypes=dtypes, aligned=aligned, epilogue=Epilogue()), reading


def in_sequence(gated: GemmProblem, first: Plan, second: Plan) -> Plan:
    """Joins the plans of the `halves`. They use their other workspaces in turn."""
    gate, (m, n, _, batch) = _stored_gate(gated), HALF_SHAPE
    ld = round_up(n, ALIGNMENT // gate.itemsize)
    first = first.substituted({"n": n, "ldc": ld, "stride_c": m * ld}, {"c": gate.name})
    second_part = {"b": "b1"} | {scale.name: scale.arrays[-1] for scale in gated.scales}
    second = second.substituted({"n": n, **dict(zip(gate.strides, (m * ld, ld, 1), strict=True))}, second_part)
    workspaces = {gate.name: batch * m * ld * gate.itemsize, **first.workspaces}
    workspaces |= {name: maximum(size, workspaces.get(name, 0)) for name, size in second.workspaces.items()}
    launches = [*(replace(launch, name=f"gate_{launch.name}") for launch in first.launches), *second.launches]
    return replace(
        second, operands=gated.arrays, launches=launches, workspaces=workspaces, guard=first.guard & second.guard
    )
