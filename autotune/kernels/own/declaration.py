"""Reads and validates what a user declares."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Meta

from autotune.errors import KernelFileError
from autotune.kernels.family import Work
from autotune.kernels.own.constraints import read_constraints
from autotune.kernels.own.problem import DTYPES, MAX_SIDE
from autotune.kernels.own.script import Script
from autotune.kernels.own.source import WholeSource
from autotune.kernels.own.template import Template
from autotune.kernels.space import Value

T = TypeVar("T")
NAMES = (  # all that a user may define
    "source", "template", "helpers", "size", "parameters", "dtype", "inputs", "outputs", "scratch", "launch",
    "constraints", "defines", "options", "constants", "zeroed", "reference", "examples", "tolerance", "flops", "bytes",
)  # fmt: skip
LIMITS = ("lanes", "units", "max_threads", "shared_bytes")  # of the device, which functions and templates may use
_RESERVED = (*LIMITS, "dtype", "dialect", "random", "variant")
_Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
_Value = Annotated[int, Meta(ge=-(2**62), le=2**62)] | Annotated[float, Meta(ge=-1e308, le=1e308)] | bool | str
_Values = Annotated[list[_Value], Meta(min_length=1, max_length=10_000)]


class Array(NamedTuple):
    shape: tuple[int, ...]  # empty for a scalar, which is passed by value
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Declaration:
    """What both kinds of kernel declare. `declaration_of` picks the subclass."""

    reserved: Sequence[str] = _RESERVED
    device_names: Sequence[str] = LIMITS  # what functions may ask of the device
    dialects: Sequence[str]
    texts: Sequence[str]  # of its code

    def __init__(self, script: Script) -> None:
        self.script = script
        self.size = script.value("size", dict[str, _Side], 'each size with its default, as in {"n": 1000}', {})
        listed = script.value(
            "parameters", dict[str, _Values], 'lists of up to 10,000 numbers or words, as in {"threads": [64]}'
        )
        self.parameters = {name: self._values(name, values) for name, values in listed.items()}
        self.require_names("size", list(self.size), [])
        self.require_names("parameters", list(self.parameters), list(self.size))
        dtypes: Any = Literal[DTYPES]
        self.dtype: str = script.value("dtype", dtypes, f"one of {', '.join(DTYPES)}", "float32")
        bound: Any = Annotated[float, Meta(ge=0, lt=1)]
        self.tolerance = script.value("tolerance", bound, "from 0 to 1") if "tolerance" in script.names else None
        self._problem_names = [*self.size, "dtype"]
        self._setting_names = [*self.size, *self.parameters, *self.device_names, "dtype"]
        self._inputs = script.function("inputs", self._problem_names)
        self._outputs = script.function("outputs", self._problem_names)
        self.examples = script.function("examples", [*self._problem_names, "random"], {})
        self.launch = script.function("launch", self._setting_names)
        self.constraints = read_constraints(script, self._setting_names)
        self.has_reference = "reference" in script.names

    def _values(self, name: str, values: Sequence[Value]) -> tuple[Value, ...]:
        kind = next((kind for kind in (str, float) if any(isinstance(value, kind) for value in values)), int)
        if kind is str and not all(isinstance(value, str) for value in values):
            self.script.fail("parameters", f"mixes numbers and words in {name!r}")
        return tuple(dict.fromkeys(map(kind, values)))

    def require_names(self, where: str, names: Sequence[str], taken: Sequence[str]) -> None:
        for name in names:
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
                self.script.fail(where, f"has {name!r}, which is no name in C")
            if name in (*self.reserved, *taken):
                self.script.fail(where, f"has {name!r}, and that name is taken")

    def problem_values(self, size: Sequence[int], dtype: str) -> dict[str, object]:
        return {**dict(zip(self.size, size, strict=True)), "dtype": dtype}

    def arrays(self, size: Sequence[int], dtype: str) -> tuple[dict[str, Array], dict[str, Array]]:
        """Gives the inputs and the outputs. An array that is both is changed in place."""
        values = self.problem_values(size, dtype)
        inputs, outputs = (self.shapes(f.name, f(values), values) for f in (self._inputs, self._outputs))
        if not outputs or not all(array.shape and inputs.get(name, array) == array for name, array in outputs.items()):
            self.script.fail("outputs", "should give at least one array, and one that is also an input unchanged")
        return inputs, outputs

    def shapes(self, function: str, given: object, values: Mapping[str, Any]) -> dict[str, Array]:
        size = tuple(values[name] for name in self.size)
        wanted = f'give shapes, as in {{"x": (n, 3), "index": ((n,), "int32")}}, with no side below 1 at {size}'
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            self.script.fail(function, f"should {wanted}; got {given!r:.200}")
        self.require_names(function, list(given), list(self.size))
        sides: Any = _Side | tuple[_Side, ...]
        arrays = {}
        for name, shape in given.items():
            typed = isinstance(shape, list | tuple) and len(shape) == 2 and isinstance(shape[1], str | type | np.dtype)
            shape, dtype = (shape[0], self._dtype(function, name, *shape)) if typed else (shape, values["dtype"])
            shape = self.script.checked(function, shape, sides, wanted)
            arrays[name] = Array(shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype))
        return arrays

    def _dtype(self, function: str, name: str, shape: object, given: Any) -> np.dtype[Any]:
        with self.script.running(function):
            dtype: np.dtype[Any] = np.dtype(given)
        if dtype.hasobject or dtype.shape or not dtype.itemsize or not dtype.isnative:
            self.script.fail(function, f"gives {name} the dtype {dtype}, which no device holds")
        return dtype

    def work(self, size: Sequence[int], dtype: str) -> Work:
        def amount(name: str) -> float | None:
            if name not in self.script.names:
                return None
            positive: Any = Annotated[float, Meta(gt=0, le=1e30)]
            given = self.script.function(name, self._problem_names)(self.problem_values(size, dtype))
            return float(self.script.checked(name, given, positive, "give a number above zero"))

        return Work(self._added(lambda: amount("flops"), None), self._added(lambda: amount("bytes"), None))

    def zeroed(self, allowed: Sequence[str]) -> list[str]:
        """Lists the arrays that start each run at zero."""
        return self._added(lambda: self.some_of("zeroed", allowed, "outputs that are no inputs"), [])

    def some_of(self, name: str, allowed: Sequence[str], what: str) -> list[str]:
        given = self.script.value(name, list[str], f"a list of the names of {what}", [])
        if unknown := [each for each in given if each not in allowed]:
            self.script.fail(
                name, f"has {unknown[0]!r}, but takes only {what}: {', '.join(allowed) or 'there are none'}"
            )
        return list(dict.fromkeys(given))

    def _added(self, read: Callable[[], T], default: T) -> T:
        """Reads a name that release 0.1.0 did not have."""
        return read()


class TemplateDeclaration(Declaration):
    """A kernel's body as a Jinja2 template."""

    reserved = (*_RESERVED, "element", "real")
    dialects = ("opencl", "cuda", "hip")

    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self.body, self.helpers = Template(script, "template"), Template(script, "helpers", "")
        self.texts = self.helpers.text, self.body.text

    def _dtype(self, function: str, name: str, shape: object, given: Any) -> np.dtype[Any]:
        if shape in ((), []):
            self.script.fail(function, f"gives {name} a type, but a number passed by value is `real`; use a size")
        if (dtype := super()._dtype(function, name, shape, given)).name not in ("int32", "uint32", "float32"):
            cause = "a template's arrays are int32, uint32, float32 or of the problem's dtype"
            self.script.fail(function, f"gives {name} the dtype {dtype}, and {cause}; a whole `source` takes any")
        return dtype

    def _added(self, read: Callable[[], T], default: T) -> T:
        """Gives `default` if the name has the wrong form, since a file for release 0.1.0 may use it for anything."""
        with suppress(KernelFileError):
            return read()
        return default


class SourceDeclaration(Declaration):
    """Whole kernels, as their author wrote them."""

    device_names = (*LIMITS, "dialect")

    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self.source = WholeSource(script)
        self.dialects = list(self.source.texts)
        self.texts = list(self.source.texts.values())
        self.scratch = script.function("scratch", self._setting_names, {})
        self.defines = script.function("defines", self._setting_names, {})


def declaration_of(script: Script) -> Declaration:
    """Reads a script's declaration. If it has a `template`, any `source` is ignored, as in release 0.1.0."""
    if "template" in script.names:
        return TemplateDeclaration(script)
    if "source" not in script.names:
        script.fail(
            "source", 'is missing; it should be the kernel\'s code, as in Path("kernel.cl"), or give `template`'
        )
    return SourceDeclaration(script)
