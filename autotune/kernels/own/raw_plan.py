"""The plan of a user's whole kernels, for one size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.backends.interface import Context, Source
from autotune.backends.raw import Buffer, CallScalar, LocalMemory, Program, RawArgument, RawCall, RawCalls, described
from autotune.kernels import plan
from autotune.kernels.expr import round_up
from autotune.kernels.own import launch
from autotune.kernels.own.declaration import SourceDeclaration
from autotune.kernels.plan import BoundPlan, Plan

_SCRATCH_GAP = 4096  # bytes: the least guard band after a scratch array, and an alignment that suits any sub-buffer


@dataclass(frozen=True, kw_only=True, eq=False)
class RawPlan(Plan):
    """`raw` is what runs. `launches` only sums it up, for reports."""

    raw: RawCalls
    scratch: Sequence[Buffer]

    @property
    def sources(self) -> Sequence[Source]:
        return [self.raw.program] * len(self.launches)

    @property
    def code(self) -> str:
        return self.raw.program.text

    def _described_launches(self, sizes: Mapping[str, int]) -> list[str]:
        lines = [f"options: {' '.join(options)}"] if (options := self.raw.program.options) else []
        lines += [f"{array.name} is set to zero" for array in self.raw.zeroed]
        lines += [f"{array.name} is copied to constant memory" for array in self.raw.constants]
        for name, grid, block, shared_bytes, arguments in self.raw.calls:
            shared = f", {shared_bytes} bytes of shared memory" if shared_bytes else ""
            lines += [f"{name}: {grid} blocks of {block} threads{shared}", *(f"  {described(x)}" for x in arguments)]
        return lines

    def bind(self, context: Context, sizes: Mapping[str, int], tables: object = None) -> BoundPlan:
        return BoundPlan(context.bind_raw(self.raw), self.workspace_bytes(sizes), 0)


def raw_plan(declared: SourceDeclaration, device: Device, size: Sequence[int], settings: Mapping[str, Any]) -> RawPlan:
    """Builds the plan of one config at one size. `settings` has all that the user's functions may ask for."""
    inputs, outputs = declared.arrays(size, settings["dtype"])
    scratch = declared.shapes("scratch", declared.scratch(settings), settings)
    declared.require_names("scratch", list(scratch), [*inputs, *outputs])
    operands = {name: array for name, array in (inputs | outputs).items() if array.shape}
    scalars = {name: array for name, array in inputs.items() if not array.shape}
    workspaces = {name: int(round_up(array.bytes + _SCRATCH_GAP, _SCRATCH_GAP)) for name, array in scratch.items()}

    buffers = {name: Buffer(name, x.dtype, slot, 0, x.bytes) for slot, (name, x) in enumerate(operands.items())}
    offset = 0
    for name, array in scratch.items():
        buffers[name] = Buffer(name, array.dtype, len(operands), offset, array.bytes)
        offset += workspaces[name]
    numbers = {
        name: CallScalar(name, x.dtype, slot) for slot, (name, x) in enumerate(scalars.items(), len(operands) + 1)
    }
    given = launch.listed(declared.launch, declared.launch(settings))
    calls = [_call(declared, device, each, {**buffers, **numbers}) for each in given]

    zeroed = declared.zeroed([name for name in (*outputs, *scratch) if name not in inputs])
    constants = declared.some_of("constants", [name for name in operands if name not in outputs], "input arrays")
    constants = constants if device.backend == "cuda" else []  # In OpenCL they are `__constant` arguments.
    text = declared.source.with_macros(device.dialect, _macros(declared, settings))
    names = tuple(dict.fromkeys(call.name for call in calls))
    program = Program(text, declared.source.options[device.dialect], names, tuple(constants))
    return RawPlan(
        raw=RawCalls(program, [buffers[name] for name in zeroed], [buffers[name] for name in constants], calls),
        scratch=[buffers[name] for name in scratch],
        device=device,
        dtype=settings["dtype"],
        operands=list(operands),
        scalars=list(scalars),
        launches=[_summary(call) for call in calls],
        workspaces=workspaces,
        guard=offset <= device.allocation_bytes,
    )


def _macros(declared: SourceDeclaration, settings: Mapping[str, Any]) -> dict[str, object]:
    kinds: Any = dict[str, int | float | bool | str]
    wanted = 'give a dict of numbers or words, as in {"WIDTH": w}'
    defines = declared.script.checked("defines", declared.defines(settings), kinds, wanted)
    declared.require_names("defines", list(defines), list(declared.parameters))
    macros = {name: settings[name] for name in declared.parameters} | defines
    return {name: int(value) if isinstance(value, bool) else value for name, value in macros.items()}


def _call(
    declared: SourceDeclaration, device: Device, each: launch.Launch, named: Mapping[str, RawArgument]
) -> RawCall:
    fail = declared.script.fail

    def resolved(argument: Any) -> RawArgument:
        if isinstance(argument, str):
            if argument not in named:
                fail("launch", f"passes {argument!r}; the arrays are {', '.join(named)}, and a size is np.int32(n)")
            return named[argument]
        if type(argument).__name__ == "LocalMemory" and device.backend == "opencl":  # PyOpenCL's
            return LocalMemory(argument.size)
        if isinstance(argument, np.ndarray) and argument.ndim:
            fail("launch", "passes an array; name it in `inputs`, give its values in `examples`, and pass its name")
        if not isinstance(number := argument[()] if isinstance(argument, np.ndarray) else argument, np.generic):
            example = f"np.{'float32' if isinstance(argument, float) else 'int32'}(...)"
            fail("launch", f"passes {argument!r:.60}, whose type in C is not known; write it as {example}")
        return number

    if not isinstance(each.kernel, str) or not isinstance(each.arguments, list | tuple):
        fail("launch", f"should give the kernel's name as text, and its arguments as a tuple; got {each!r:.200}")
    grid, block, shared_bytes = launch.geometry(declared.launch, each)
    arguments = list(map(resolved, each.arguments))
    if shared_bytes and device.backend == "opencl":
        arguments.append(LocalMemory(shared_bytes))
    return RawCall(each.kernel, grid, block, shared_bytes, arguments)


def _summary(call: RawCall) -> plan.Launch:
    blocks, threads = math.prod(call.grid), math.prod(call.block)
    return plan.Launch(
        name=call.name, template="", arguments={}, blocks=blocks, threads=threads, shared_bytes=call.shared_bytes
    )
