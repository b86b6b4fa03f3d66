"""A `Plan` is the kernel launches that solve a problem, as data. The tuner times plans and the runtime runs them.

Grids, integer arguments and workspaces are expressions of the sizes, so one plan serves many sizes. `Plan.bind`
evaluates them, renders the templates, and passes the resulting `Call`s to the backend's `Context.bind`. That compiles
the kernels and gives `BoundPlan.run`, which enqueues them and needs only a stream, addresses and scalars.
"""

import functools
import itertools
import re
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jinja2
import numpy as np

from autotune.backends import interface
from autotune.backends.device import Device
from autotune.backends.interface import Call, Context, DeviceConstant, Run, Slot, Source
from autotune.kernels.expr import Evaluator, Expr, Formula, Number, ceil_div, formula, maximum, round_up, substitution
from autotune.kernels.render import code_tokens, comment, render

MAX_BLOCKS = 2**31 - 1
CHUNK = Expr("chunk")  # which of a plan's chunks is being launched
_DEFINITION = re.compile(r"^(?://.*\n)*(?:INLINE|struct|enum) .*\n(?:\n*[ })].*\n)*", re.MULTILINE)  # at the top level
_UPLOADED: weakref.WeakValueDictionary[object, DeviceConstant] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Pointer:
    """A kernel's array argument: one of the plan's operands or workspaces, by name."""

    array: str
    points_to: str
    aliased: bool = False  # whether another argument may be the same array


@dataclass(frozen=True)
class Constant:
    """A read-only table that the host computes as `make(*arguments)`. Plans that name the same one share it."""

    make: Callable[..., np.ndarray]
    arguments: tuple[Hashable, ...]
    points_to: str
    nbytes: int  # known without computing it

    @classmethod
    def of(cls, values: np.ndarray, points_to: str) -> "Constant":
        """A table of values that are at hand. It keeps a copy of them."""
        return cls(np.frombuffer, (values.tobytes(), values.dtype.name), points_to, values.nbytes)

    def uploaded(self, context: Context) -> DeviceConstant:
        if (table := _UPLOADED.get((context, self))) is None:
            table = _UPLOADED[context, self] = context.upload_constant(np.ascontiguousarray(self.make(*self.arguments)))
        return table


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
    """A TMA descriptor of an array. The fastest dimension comes first, and `box` is the tile of one copy."""

    array: str
    dtype: str
    shape: tuple[Number, ...]
    byte_strides: tuple[Number, ...]
    box: tuple[int, ...]


Argument = Pointer | Constant | Scalar | Integer | TensorMap
Arguments = dict[str, Argument]  # by their names in the kernel, in the order of its signature


def integers(**values: Number) -> Arguments:
    return {name: Integer(value) for name, value in values.items()}


def wide_integers(**values: Number) -> Arguments:
    """Makes 64-bit integer arguments."""
    return {name: Integer(value, wide=True) for name, value in values.items()}


class Helper(NamedTuple):
    """A template of types or functions that several kernels use."""

    template: str
    values: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One kernel. Its signature is generated from `arguments`; with no blocks it is skipped."""

    name: str
    template: str | jinja2.Template
    values: Mapping[str, Any] = field(default_factory=dict)
    helpers: Sequence[Helper] = ()
    arguments: Mapping[str, Argument]
    blocks: Number
    threads: int
    shared_bytes: int = 0  # in CUDA, dynamic shared memory


@dataclass(frozen=True)
class BoundPlan:
    """A plan for given sizes on an open device: `run(stream, *operands, workspace, *scalars)`."""

    run: Run
    workspace_bytes: int
    table_bytes: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    device: Device
    dtype: str
    operands: Sequence[str]
    scalars: Sequence[str] = ()
    launches: Sequence[Launch]
    chunks: Number = 1  # how many times the launches are repeated, each time with the next `CHUNK`
    workspaces: Mapping[str, Number] = field(default_factory=dict)  # bytes
    guard: Number = True  # whether the plan serves given sizes

    @functools.cached_property
    def _prelude(self) -> str:
        return render("prelude.j2", device=self.device, dtype=self.dtype)

    @functools.cached_property
    def _texts(self) -> list[list[str]]:
        """For each launch, the source of its helpers and then of its kernel."""
        shared = {"device": self.device, "dtype": self.dtype}
        return [
            [
                *(render(helper.template, **shared, **helper.values) for helper in launch.helpers),
                render(launch.template, launch=launch, **shared, **launch.values),
            ]
            for launch in self.launches
        ]

    @property
    def sources(self) -> Sequence[Source]:
        """What each launch is built from."""
        return self.generated_sources

    @property
    def generated_sources(self) -> list[str]:
        """A program for each launch, so that plans share the builds of their common passes."""
        return ["\n".join([self._prelude, *texts]) for texts in self._texts]

    @property
    def code(self) -> str:
        """All kernels as one program, in which launches of the same template share its definitions."""
        helpers = dict.fromkeys(text for texts in self._texts for text in texts[:-1])
        kernels: list[str] = []
        for *_, kernel in self._texts:
            for definition in _DEFINITION.findall("".join(kernels)):
                kernel = kernel.replace(definition, "")
            kernels.append(kernel)
        return "\n".join([self._prelude, *helpers, *kernels])

    def listing(self, sizes: Mapping[str, int], *title: object) -> str:
        """Gives the code under a header that says how it is launched for `sizes`."""
        value = _evaluator(sizes)
        lines = [*title, f"for {self.device.name}", "", *self._described_launches(sizes)]
        if (chunks := value(self.chunks)) > 1:
            lines.append(f"that is the first of {chunks} chunks")
        lines += [f"workspace {name}: {value(size)} bytes" for name, size in self.workspaces.items()]
        return "".join(f"// {comment(line)}".rstrip() + "\n" for line in lines) + "\n" + self.code

    def _described_launches(self, sizes: Mapping[str, int]) -> list[str]:
        value, lines = _evaluator(sizes), []
        for launch in self.launches:
            integers = {name: value(arg.value) for name, arg in launch.arguments.items() if isinstance(arg, Integer)}
            shared = f", {launch.shared_bytes} bytes of shared memory" if launch.shared_bytes else ""
            lines.append(f"{launch.name}: {value(launch.blocks)} blocks of {launch.threads} threads{shared}")
            lines.append("  " + " ".join(f"{name}={int(number)}" for name, number in integers.items()))
        return lines

    def launched(self, sizes: Mapping[str, int]) -> list[Launch]:
        """The launches that have blocks at these sizes."""
        return [launch for launch in self.launches if _evaluator(sizes)(launch.blocks)]

    def serves(self, sizes: Mapping[str, int]) -> bool:
        return bool(self._fits({**sizes, CHUNK.symbol: 0}))

    @property
    def fits(self) -> Number:
        """Whether the guard holds and no grid is too large. GPUs other than NVIDIA's count threads in 32 bits."""
        device, by_threads = self.device, self.device.kind == "gpu" and not self.device.capability
        grids = (x.blocks * ceil_div(x.threads, 2) if by_threads else x.blocks for x in self.launches)
        fits = self.guard & (maximum(0, *grids) <= MAX_BLOCKS)
        if device.xe:  # Its largest allocation is far smaller than its memory.
            return fits & (sum(round_up(size, 256) for size in self.workspaces.values()) <= device.allocation_bytes)
        return fits

    @functools.cached_property
    def _fits(self) -> Formula:
        return formula(self.fits)

    def substituted(self, sizes: Mapping[str, Number], arrays: Mapping[str, str]) -> "Plan":
        """The same kernels, with expressions in place of some sizes, and on other arrays."""
        value = substitution(sizes)

        def changed(x: Argument) -> Argument:
            match x:
                case Integer():
                    return replace(x, value=value(x.value))
                case Pointer():
                    return replace(x, array=arrays.get(x.array, x.array))
                case TensorMap():
                    shape, strides = tuple(map(value, x.shape)), tuple(map(value, x.byte_strides))
                    return replace(x, array=arrays.get(x.array, x.array), shape=shape, byte_strides=strides)
            return x

        launches = [
            replace(
                x, arguments={name: changed(argument) for name, argument in x.arguments.items()}, blocks=value(x.blocks)
            )
            for x in self.launches
        ]
        return replace(
            self,
            operands=[arrays.get(name, name) for name in self.operands],
            launches=launches,
            chunks=value(self.chunks),
            workspaces={name: value(size) for name, size in self.workspaces.items()},
            guard=value(self.guard),
        )

    def workspace_bytes(self, sizes: Mapping[str, int]) -> int:
        return sum(map(_evaluator(sizes), self.workspaces.values()))

    def bind(
        self, context: Context, sizes: Mapping[str, int], tables: Mapping[str, Constant] | None = None
    ) -> BoundPlan:
        """Compiles the kernels, and evaluates their grids and arguments for `sizes`.

        `tables` take the place of the operands that they name, whose addresses a run then ignores.
        """
        value = _evaluator(sizes)
        *offsets, total = itertools.accumulate((round_up(value(s), 256) for s in self.workspaces.values()), initial=0)
        arrays = [*self.operands, *(self.workspaces or ["no workspace"])]
        slots = {name: Slot(position) for position, name in enumerate([*arrays, *self.scalars])}

        def resolve(argument: Argument, value: Evaluator) -> interface.Argument:
            match argument:
                case Constant():
                    return argument.uploaded(context)
                case Pointer(array=name) if tables and name in tables:
                    return tables[name].uploaded(context)
                case Pointer(array=name) | Scalar(name=name):
                    return slots[name]
                case Integer():
                    return (np.int64 if argument.wide else np.int32)(value(argument.value))
            shape, strides = (tuple(map(value, numbers)) for numbers in (argument.shape, argument.byte_strides))
            return interface.TensorMap(slots[argument.array], argument.dtype, shape, strides, argument.box)

        calls = []
        for chunk in range(value(self.chunks)):
            in_chunk = _evaluator(sizes, chunk) if chunk else value
            for launch, source in zip(self.launches, self.generated_sources, strict=True):
                if blocks := in_chunk(launch.blocks):
                    arguments = [resolve(argument, in_chunk) for argument in launch.arguments.values()]
                    calls.append(Call(source, launch.name, blocks, launch.threads, launch.shared_bytes, arguments))
        real = "float64" if self.dtype == "float64" else "float32"
        run = context.bind(calls, ["pointer"] * len(arrays) + [real] * len(self.scalars))
        uploaded = {argument for call in calls for argument in call.arguments if isinstance(argument, DeviceConstant)}
        first = len(self.operands)

        def run_split(stream: interface.Stream, *given: Any) -> None:
            """Carves the plan's workspaces out of the caller's one."""
            run(stream, *given[:first], *[given[first] + offset for offset in offsets], *given[first + 1 :])

        return BoundPlan(run_split if len(offsets) > 1 else run, total, sum(table.size for table in uploaded))


def same_kernels(first: str, second: str) -> bool:
    """Whether two listings differ only in comments and white space.

    Two things in their headers count too: the numbers that say how they are launched, and the digest of a user's file.
    """

    def facts(listing: str) -> object:
        header, _, code = listing.partition("\n\n")
        title, _, launches = header.partition("\n//\n")
        return re.findall(r"SHA-256 \w+", title), re.findall(r"-?\b\d+", launches), code_tokens(code)

    return facts(first) == facts(second)


def _evaluator(sizes: Mapping[str, int], chunk: int = 0) -> Evaluator:
    return Evaluator({**sizes, CHUNK.symbol: chunk})
