"""A user's kernel as the search and the store see it."""

import functools
import hashlib
import math
import operator
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.backends.interface import Context
from autotune.errors import CompileError, Error, InputError, KernelFileError, WrongResultError
from autotune.formats.files import read_text
from autotune.kernels.families import C_SUFFIXES, FOLDERS
from autotune.kernels.family import Family, Work, dtype_name
from autotune.kernels.own import advice
from autotune.kernels.own.constraints import is_large
from autotune.kernels.own.declaration import declaration_of
from autotune.kernels.own.problem import OwnProblem
from autotune.kernels.own.reference import OwnHarness
from autotune.kernels.own.script import FileScript, Script
from autotune.kernels.own.variant import OwnVariant
from autotune.kernels.plan import Plan
from autotune.kernels.space import Config, Value, Variant

_KNOWN: dict[tuple[str, str], "OwnFamily"] = {}  # by label and digest; plans and harnesses are cached for each


class NameOnlyFamily(Family[OwnProblem]):
    """A user's kernel of which only the name is known: enough to list and to merge its tables."""

    problem_type = OwnProblem
    variants = ()
    modelled = False

    def __init__(self, name: str) -> None:
        self.name = name

    def work(self, problem: OwnProblem) -> Work:
        return Work()

    def _needs_file(self, *_: Any, **__: Any) -> Any:
        raise InputError(f"name the file of the kernel {self.name}")

    problem = require = peak = harness = edge_cases = _needs_file


class OwnFamily(Family[OwnProblem]):
    problem_type = OwnProblem
    modelled = False

    def __init__(self, script: Script) -> None:
        self.script, self.declared = script, declaration_of(script)
        self.variants = (OwnVariant.of(self.declared),)
        self.name = _family_name(script.stem)
        self.reference = "" if self.declared.has_reference else "default config"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.script.recipe, (self.script.label, self.digest))

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((super().digest, self.script.digest, *self.declared.texts)).encode()).hexdigest()

    @property
    def default_size(self) -> tuple[int, ...]:
        return tuple(self.declared.size.values())

    def tuning_command(self, device: Device, problem: OwnProblem) -> str:
        if isinstance(self.script, FileScript):
            return f"autotune kernel {shlex.quote(self.script.label)} {problem.options} --device {device.id}"
        return f'autotune.tune(kernel, [{problem.size}], "{problem.dtype}", "{device.id}")'

    def has_dialect(self, dialect: str) -> bool:
        return dialect in self.declared.dialects

    def problem(self, size: int | Sequence[int], dtype: Any = None, **unknown: Any) -> OwnProblem:
        names = list(self.declared.size)
        if unknown:
            raise InputError(f"your own kernel has no option {min(unknown)!r}; it has dtype")
        sides = None
        with suppress(TypeError):
            sides = tuple(map(operator.index, size if isinstance(size, Iterable) else [size]))
        if not names and sides != ():
            raise InputError(f"{self.name} declares no `size`, so it takes none; got {size!r}")
        if sides is None or len(sides) not in (1, len(names)):
            raise InputError(f"a size of {self.name} is a whole number for each of {', '.join(names)}; got {size!r}")
        if len(sides) == 1:
            sides *= len(names)
        bare = OwnProblem(sides, dtype_name(dtype, self.declared.dtype), (), 0)
        inputs, outputs = self.declared.arrays(bare.size, bare.dtype)
        self.declared.work(bare.size, bare.dtype)  # so that a mistake there shows before any tuning
        sizes = tuple(array.bytes for array in (inputs | outputs).values())
        return OwnProblem(bare.size, bare.dtype, sizes, sum(math.prod(array.shape) for array in outputs.values()))

    def work(self, problem: OwnProblem) -> Work:
        is_current = len(problem.size) == len(self.declared.size)
        return self.declared.work(problem.size, problem.dtype) if is_current else Work()

    def require(self, device: Device, problem: OwnProblem) -> None:
        unconfigured = self.variants[0](device, problem, {})
        if reason := unconfigured.why_unsupported():
            raise InputError(reason)
        if problem.dtype == "float64" and "float64" not in device.features:
            raise InputError(f"{device.name} has no float64")
        if not unconfigured.defaults():
            cure = ", among those tried; put a valid value first in each list" * is_large(self.declared.parameters)
            self.script.fail("constraints", f"and `launch` leave no config for {problem} on {device.name}{cure}")

    def require_unique_name(self) -> None:
        """Of files in one folder that give one name, only the file that spells it exactly may store entries."""
        if not isinstance(self.script, FileScript) or (path := self.script.path).stem == self.name:
            return
        others = (other for other in sorted(path.parent.glob("[!.]*.py")) if other.name != path.name)
        if twin := next((other for other in others if _family_name(other.stem) == self.name), None):
            raise InputError(f"{path} and {twin.name} would share the entries of {self.name!r}; rename one of them")

    def variant(self, device: Device, problem: OwnProblem, config: Mapping[str, Value]) -> Variant:
        """No config is valid for a problem that was stored before the file gained or lost a size."""
        if len(problem.size) != len(self.declared.size):
            raise InputError(f"the sizes of {self.name} are {', '.join(self.declared.size)}; got {problem}")
        return super().variant(device, problem, config)

    def listing(self, device: Device, problem: OwnProblem, config: Mapping[str, Value]) -> str:
        """The script's digest is in the header, so that any edit makes an entry stale, even one to the reference."""
        return f"// from a file with SHA-256 {self.script.digest}\n" + super().listing(device, problem, config)

    def peak(self, device: Device, problem: OwnProblem) -> float:
        return device.peak(problem.dtype)

    def harness(self, context: Context, problem: OwnProblem) -> OwnHarness:
        return OwnHarness(context, self.declared, problem, lambda: self.default(context.device, problem)[1])

    def verify(self, device: Device, problem: OwnProblem, plan: Plan) -> None:
        """Checks a plan that was never verified at this size, in this process."""
        try:
            self.harness(open_device(device), problem).verify(plan)
        except WrongResultError as error:
            raise WrongResultError(f"{self.name} is wrong at {problem}: {error}") from None
        except CompileError as error:
            raise CompileError(f"{error}\n{self.advice(error)}".strip()) from None

    def edge_cases(self, problem: OwnProblem, config: Config) -> Iterator[OwnProblem]:
        """Yields a tiny, an odd and a power-of-two size. The user's constraints may rule some out."""
        sides = [min(side, 4099 if len(problem.size) == 1 else 131 + 8 * at) for at, side in enumerate(problem.size)]
        tiny = [min(side, 5 + 2 * at) for at, side in enumerate(sides)]
        sizes = tiny, [max(1, side - 2) | 1 for side in sides], [1 << side.bit_length() - 1 for side in sides]
        for size in sizes if sides else ():
            with suppress(KernelFileError):  # its arrays have no shape at so small a size
                yield self.problem(size, problem.dtype)

    def advice(self, error: Error) -> str:
        return advice.on_failure(self.declared, error)

    def cautions(self, device: Device, problem: OwnProblem) -> list[str]:
        return advice.unused_parameters(self.declared, self.default(device, problem)[1])


def _family_name(stem: str) -> str:
    stem = "-".join(re.findall(r"\w+", stem.lower()))[:100] or "kernel"
    return f"own-{stem}" if stem in FOLDERS else stem


def own_kernel(given: object) -> OwnFamily:
    """Loads a user's file, dict or object. It is read each time, because its template or source may have changed."""
    if not isinstance(given, Path):
        from autotune.kernels.own.object_script import ObjectScript  # which imports cloudpickle

        fresh = OwnFamily(ObjectScript.of(given))
    elif given.suffix.lower() in C_SUFFIXES:
        raise InputError(
            f"{given} is a kernel's code, and this takes the Python file that declares it. Write one with "
            f'`source = Path("{given.name}")`, `parameters`, `inputs`, `outputs` and `launch`'
        )
    else:
        fresh = OwnFamily(FileScript(given.absolute(), read_text(given)))
    return _KNOWN.setdefault((fresh.script.label, fresh.digest), fresh)


def _unpickle(recipe: Callable[[], Script], key: tuple[str, str]) -> OwnFamily:
    """Unpickles the family in a worker, which gets it with every trial and may be on a machine without its files."""
    return _KNOWN.get(key) or _KNOWN.setdefault(key, OwnFamily(recipe()))
