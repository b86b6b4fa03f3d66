"""What a user's own kernel puts in an export: a plan for each size, since only Python can evaluate its `launch`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from autotune.backends.device import Device
from autotune.backends.raw import Buffer, CallScalar, LocalMemory, RawArgument
from autotune.errors import InputError
from autotune.export import c_text
from autotune.export.c_text import braced
from autotune.export.catalogue import LIMITS, Catalogue
from autotune.export.families import Contents
from autotune.kernels.own.declaration import Array
from autotune.kernels.own.family import OwnFamily
from autotune.kernels.own.problem import OwnProblem
from autotune.kernels.own.raw_plan import RawPlan
from autotune.kernels.plan import Plan
from autotune.kernels.space import format_config
from autotune.store.dispatch import choose


class Operand(NamedTuple):
    """An argument of the exported function."""

    name: str
    ctype: str
    is_array: bool
    dtype: str


def own_contents(family: OwnFamily, device: Device, root: Path, problems: Sequence[OwnProblem]) -> Contents:
    problems = list(dict.fromkeys(problems))
    choices = {problem: choose(family, device, problem, root) for problem in problems}
    first = choices[problems[0]].plan
    is_raw, operands = isinstance(first, RawPlan), _operands(family, problems[0], first)
    catalogue, rows = Catalogue(family, device, root, first.operands, ()), []
    for problem, choice in choices.items():
        plan, config = choice.plan, format_config(choice.config)
        if _operands(family, problem, plan) != operands:
            raise InputError(f"{family.name} has other arrays at {problem} than at {problems[0]}; export one of them")
        _require_within_limits(plan)
        if choice.origin != "exact" and device.id != "target":
            family.verify(device, problem, plan)
        own = (
            _raw_plan(catalogue, plan, config)
            if isinstance(plan, RawPlan)
            else catalogue.plan(plan, config, plan, "own")
        )
        rows.append(braced(braced(*problem.size or [0]), braced(*_array_bytes(family, problem)), own))
    values = {"operands": operands, "sizes": list(family.declared.size), "problems": problems, "rows": rows}
    values |= {"is_raw": is_raw, "first_bytes": _array_bytes(family, problems[0])}
    return Contents(catalogue, values, own_name=re.sub(r"\W", "_", family.name.removeprefix("own-"), flags=re.ASCII))


def _array_bytes(family: OwnFamily, problem: OwnProblem) -> list[int]:
    inputs, outputs = family.declared.arrays(problem.size, problem.dtype)
    return [array.bytes for array in (inputs | outputs).values() if array.shape]


def _operands(family: OwnFamily, problem: OwnProblem, plan: Plan) -> list[Operand]:
    inputs, outputs = family.declared.arrays(problem.size, problem.dtype)

    def ctype(name: str, array: Array) -> str:
        if array.shape:
            return "autotune_array" if name in outputs else "autotune_input"
        if array.dtype.kind in "iu":
            return f"{array.dtype.name}_t"
        by_address = isinstance(plan, RawPlan) and array.dtype.name not in ("float32", "float64")
        return "const void *" if by_address else "double" if array.dtype.name == "float64" else "float"

    return [Operand(name, ctype(name, x), bool(x.shape), x.dtype.name) for name, x in (inputs | outputs).items()]


def _require_within_limits(plan: Plan) -> None:
    counts = {
        "ARRAYS": len(plan.operands) + len(plan.scalars),
        "ARGUMENTS": max(len(x.arguments) for x in plan.launches),
    }
    if isinstance(plan, RawPlan):
        counts["ARGUMENTS"] = max(len(call.arguments) for call in plan.raw.calls)
        counts |= {"OPTIONS": len(plan.raw.program.options), "KERNELS": len(plan.raw.program.kernels)}
    for what, count in counts.items():
        if count > LIMITS[what]:
            raise InputError(f"an exported kernel may have {LIMITS[what]} {what.lower()}, and this one has {count}")


def _raw_plan(catalogue: Catalogue, plan: RawPlan, config: str) -> str:
    (program, zeroed, constants, calls), defined = plan.raw, catalogue.definitions

    def listed(arguments: Sequence[RawArgument]) -> tuple[str, int]:
        rows = (_raw_argument(argument, len(plan.operands)) for argument in arguments)
        return defined.array("autotune_raw_argument", "arguments", rows), len(arguments)

    def strings(texts: Sequence[str]) -> str:
        return defined.array("const char *", "strings", map(c_text.string, texts))

    shared = [max(call.shared_bytes for call in calls if call.name == name) for name in program.kernels]
    names = strings([*program.kernels, *(f"&{name}" for name in program.constants)])
    fields = strings(program.options), len(program.options), names, defined.array("int", "shared_bytes", shared)
    source = defined.one("autotune_raw_source", "source", braced(*fields, len(shared), len(constants)))
    largest = replace(max(plan.launches, key=lambda launch: launch.threads), shared_bytes=max(shared))
    launches = [
        braced(program.kernels.index(name), braced(*grid), braced(*block), shared_bytes, *listed(arguments))
        for name, grid, block, shared_bytes, arguments in calls
    ]
    head = c_text.string(config), plan.workspace_bytes({}), catalogue.kernel(largest, program.text, "own", source)
    steps = listed(constants)[0], *listed(zeroed), defined.array("autotune_raw_launch", "launches", launches)
    return defined.one("autotune_raw_plan", "plan", braced(*head, *steps, len(launches)))


def _raw_argument(argument: RawArgument, operand_count: int) -> str:
    match argument:
        case Buffer():
            return braced("AUTOTUNE_RAW_ARRAY", argument.slot, argument.offset, argument.nbytes, "NULL")
        case CallScalar():
            return braced("AUTOTUNE_RAW_SCALAR", argument.slot - operand_count - 1, 0, argument.dtype.itemsize, "NULL")
        case LocalMemory():
            return braced("AUTOTUNE_RAW_VALUE", 0, 0, argument.nbytes, "NULL")
    value = "".join(f"\\x{byte:02x}" for byte in argument.tobytes())
    return braced("AUTOTUNE_RAW_VALUE", 0, 0, argument.nbytes, f'"{value}"')
