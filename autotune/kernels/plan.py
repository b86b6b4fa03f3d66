"""A plan: the launches that solve a problem, as data. The tuner times plans and the runtime runs them."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import numpy as np

from autotune.backends import interface
from autotune.backends.device import Device
from autotune.backends.interface import Call, Context, Run, Slot
from autotune.kernels.expr import Evaluator, Number, round_up
from autotune.kernels.render import comment, render

MAX_BLOCKS = 2**31 - 1


@dataclass(frozen=True)
class Pointer:
    """A kernel's array argument: one of the plan's operands or workspaces, by name."""

    array: str
    points_to: str


@dataclass(frozen=True)
class Scalar:
    """A floating-point argument that is given with each call."""

    name: str


@dataclass(frozen=True)
class Integer:
    """An argument computed from the sizes."""

    value: Number
    wide: bool = False


@dataclass(frozen=True)
class TensorMap:
    """An array as Hopper's copy engine sees it, fastest dimension first."""

    array: str
    dtype: str
    shape: tuple[Number, ...]
    byte_strides: tuple[Number, ...]
    box: tuple[int, ...]


Argument = Pointer | Scalar | Integer | TensorMap


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One kernel. Its signature is generated from `arguments`; with no blocks it is skipped."""

    name: str
    template: str | jinja2.Template
    values: Mapping[str, Any] = field(default_factory=dict)
    arguments: Mapping[str, Argument]
    blocks: Number
    threads: int
    shared_bytes: int = 0  # asked for at launch, in CUDA


@dataclass(frozen=True)
class Bound:
    """A plan for given sizes on an open device: `run(stream, *operands, workspace, *scalars)`."""

    run: Run
    workspace_bytes: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    device: Device
    dtype: str
    operands: Sequence[str]
    scalars: Sequence[str] = ()
    launches: Sequence[Launch]
    workspaces: Mapping[str, Number] = field(default_factory=dict)  # bytes
    guard: Number = True  # whether the plan serves given sizes
    seconds: Number = 1.0  # predicted

    @functools.cached_property
    def _prelude(self) -> str:
        return render("prelude.j2", device=self.device, dtype=self.dtype)

    @functools.cached_property
    def _bodies(self) -> list[str]:
        shared = {"device": self.device, "dtype": self.dtype}
        return [render(launch.template, launch=launch, **shared, **launch.values) for launch in self.launches]

    @property
    def sources(self) -> list[str]:
        """A program for each launch, so that plans share the builds of their common passes."""
        return [f"{self._prelude}\n{body}" for body in self._bodies]

    @property
    def code(self) -> str:
        """All kernels as one program."""
        return "\n".join([self._prelude, *self._bodies])

    def listing(self, sizes: Mapping[str, int], *title: object) -> str:
        """The code under a header that says how it is launched for `sizes`."""
        value = Evaluator(sizes)
        lines = [*title, f"for {self.device.name}", ""]
        for launch in self.launches:
            integers = {name: value(arg.value) for name, arg in launch.arguments.items() if isinstance(arg, Integer)}
            shared = f", {launch.shared_bytes} bytes of shared memory" if launch.shared_bytes else ""
            lines.append(f"{launch.name}: {value(launch.blocks)} blocks of {launch.threads} threads{shared}")
            lines.append("  " + " ".join(f"{name}={int(number)}" for name, number in integers.items()))
        lines += [f"workspace {name}: {value(size)} bytes" for name, size in self.workspaces.items()]
        return "".join(f"// {comment(line)}".rstrip() + "\n" for line in lines) + "\n" + self.code

    def serves(self, sizes: Mapping[str, int]) -> bool:
        value = Evaluator(sizes)
        return bool(value(self.guard)) and all(value(launch.blocks) <= MAX_BLOCKS for launch in self.launches)

    def bind(self, context: Context, sizes: Mapping[str, int]) -> Bound:
        value = Evaluator(sizes)
        *offsets, total = itertools.accumulate((round_up(value(s), 256) for s in self.workspaces.values()), initial=0)
        arrays = [*self.operands, *(self.workspaces or ["no workspace"])]
        slots = {name: Slot(position) for position, name in enumerate([*arrays, *self.scalars])}

        def resolve(argument: Argument) -> Slot | interface.TensorMap | np.integer[Any]:
            match argument:
                case Pointer(array=name) | Scalar(name=name):
                    return slots[name]
                case Integer():
                    return (np.int64 if argument.wide else np.int32)(value(argument.value))
            shape, strides = (tuple(map(value, numbers)) for numbers in (argument.shape, argument.byte_strides))
            return interface.TensorMap(slots[argument.array], argument.dtype, shape, strides, argument.box)

        calls = [
            Call(source, kernel.name, blocks, kernel.threads, kernel.shared_bytes, [*map(resolve, arguments)])
            for kernel, source in zip(self.launches, self.sources, strict=True)
            if (blocks := value(kernel.blocks)) and (arguments := kernel.arguments.values())
        ]
        real = "float64" if self.dtype == "float64" else "float32"
        run = context.bind(calls, ["pointer"] * len(arrays) + [real] * len(self.scalars))
        if len(offsets) <= 1:
            return Bound(run, total)
        first = len(self.operands)

        def run_in_regions(stream: interface.Stream, *given: Any) -> None:
            run(stream, *given[:first], *[given[first] + offset for offset in offsets], *given[first + 1 :])

        return Bound(run_in_regions, total)
