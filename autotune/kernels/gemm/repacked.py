"""The tiled kernel behind a pass that brings both operands into its favourite form: aligned lines that run across K."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from autotune.backends.device import Device
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.problem import ANY_SHAPE, GemmProblem, Shape
from autotune.kernels.gemm.schedule import LAUNCH_SECONDS
from autotune.kernels.gemm.tiled import Tiled
from autotune.kernels.gemm.variant import Arguments, matrix_arguments, matrix_count
from autotune.kernels.plan import Integer, Launch, Plan, Pointer

_SIDE = 32  # of the square that a block copies
_THREADS = 128
_WORTH_IT = 700  # times that each element of a copied operand is used


class Repacked(Tiled):
    name = "repacked"

    def __init__(self, device: Device, problem: GemmProblem, values: Mapping[str, Number]) -> None:
        self.given = problem
        self.copied = [name for name in "ab" if problem.along_k(name) or name not in problem.aligned]
        aligned = "ab" + "c" * ("c" in problem.aligned)
        super().__init__(device, structs.replace(problem, layout="col,row", aligned=aligned), values)

    def suits_shape(self, shape: Shape) -> Number:
        uses = [{"a": shape.n, "b": shape.m}[name] for name in self.copied] or [0]
        return super().suits_shape(shape) & (minimum(*uses) >= _WORTH_IT)

    def seconds(self, shape: Shape) -> Number:
        elements = 1.0 * shape.batch * shape.k * sum({"a": shape.m, "b": shape.n}[name] for name in self.copied)
        copying = (
            0.61 * LAUNCH_SECONDS * bool(self.copied) + 1.5 * elements * self.problem.itemsize / self.device.bandwidth
        )
        return copying + super().seconds(shape)

    def plan(self) -> Plan:
        plan, k = super().plan(), ANY_SHAPE.k
        if not self.copied:
            return plan
        product, total = plan.launches
        workspaces, guard, blocks = dict(plan.workspaces), self.schedule_guard, 0
        inputs: Arguments = {}
        arguments: Arguments = {"k": Integer(k)} | self.start_arguments
        for name in self.copied:
            side, matrices, packed = ANY_SHAPE["ab".index(name)], matrix_count(name), f"packed_{name}"
            pitch, share = round_up(side, 32), matrices * ceil_div(side, _SIDE) * ceil_div(k, _SIDE)
            workspaces[packed] = matrices * k * pitch * self.problem.itemsize
            guard, blocks = guard & (maximum(side, k) < 2**30), blocks + share
            numbers = {f"side_{name}": side, f"pitch_{name}": pitch, f"blocks_{name}": share}
            arguments |= matrix_arguments(name) | {packed: Pointer(packed, "element")}
            arguments |= {label: Integer(number) for label, number in numbers.items()}
            inputs[name] = Pointer(packed, "const element")
            inputs[f"ld{name}"] = Integer(pitch, wide=True)
            inputs[f"step_{name}"] = Integer(where(matrices > 1, k * pitch, 0), wide=True)
        turn = Launch(
            name="turn",
            template="gemm/turn.j2",
            values={"along_k": {name: self.given.along_k(name) for name in self.copied}, "side": _SIDE},
            arguments=arguments,
            blocks=blocks,
            threads=_THREADS,
        )
        return self.assemble(
            [turn, replace(product, arguments={**product.arguments, **inputs}), total], workspaces, guard
        )
