"""A family (GEMM, FFT, similarity or a user's kernel) is all that the search, the store and the commands know of it.

It ties a `Problem` type to the `Variant`s that solve it and the `Harness` that checks them. Dispatch and the tuner both
call `Family.plan`, which looks up a config's variant, validates the config, and gives that variant's `Plan`.
"""

import contextlib
import itertools
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from autotune.backends.device import Device
from autotune.backends.discovery import DeviceLike, devices, matches, select
from autotune.backends.interface import Context
from autotune.errors import Error, InputError
from autotune.kernels.harness import Harness, Peer
from autotune.kernels.plan import Plan
from autotune.kernels.render import templates_digest
from autotune.kernels.space import Config, Value, Variant, format_config


class Problem(Protocol):
    """What to compute. A frozen msgspec struct, stored as it is; `str` names it for people and files."""

    @property
    def sizes(self) -> Mapping[str, int]:
        """The values of the names in a plan's expressions, for dense operands."""

    @property
    def kind(self) -> object:
        """What users take for one sort of problem, whatever its size, such as the dtype."""

    @property
    def form(self) -> object:
        """The part of the problem that a plan depends on. Problems of one form share plans and builds."""

    @property
    def flops(self) -> float: ...

    @property
    def array_bytes(self) -> Sequence[int]: ...

    @property
    def options(self) -> str:
        """The command-line options that name this problem."""

    def distance(self, other: Any) -> float:
        """How far apart the problems are, in doublings of a size. It is infinite if they cannot share a winner."""


class Work(NamedTuple):
    """What a problem's rates are worked out from, for people. None stands for what is not known."""

    flops: float | None = None
    bytes: float | None = None  # read and written

    def rates(self, seconds: float) -> dict[str, float]:
        """Gives the rates that are known for a run of `seconds`, keyed by their unit."""
        amounts = {"TFLOP/s": (self.flops, 1e12), "GB/s": (self.bytes, 1e9)}
        return {unit: amount / seconds / scale for unit, (amount, scale) in amounts.items() if amount is not None}


P = TypeVar("P", bound=Problem)
_LAUNCH_SECONDS = 3e-6
_PLANS: dict[object, Plan | None] = {}  # the cache of `Family.plan`


class Family(ABC, Generic[P]):
    """The base of all kernel families. An instance is pickled to worker processes with every trial."""

    name: str
    problem_type: type[P]
    variants: tuple[type[Variant], ...]
    axes: ClassVar[Sequence[str]] = ()  # the problem's fields that a variant's `estimate_expr` takes as unknowns
    modelled: ClassVar[bool] = True  # whether its variants predict their time; if not, the nearest entry serves
    has_libraries: ClassVar[bool] = False  # whether `libraries` may find any
    reference: Literal["", "default config"] = ""  # what results are checked against, for want of a true reference

    @property
    def folder(self) -> str:
        """Its tables' folder in a device's, and the `family` that they name."""
        return self.name

    @property
    def digest(self) -> str:
        """A hash that changes whenever the family's kernels may have changed."""
        return templates_digest()

    @property
    def default_size(self) -> Sequence[int] | None:
        """The size that `tune` and `load` take if they are given none."""
        return None

    def tuning_command(self, device: Device, problem: P) -> str:
        return f"autotune {self.name} {problem.options} --device {device.id}"

    def has_dialect(self, dialect: str) -> bool:
        return True

    def select(self, request: DeviceLike) -> Device:
        """Finds the device for a request.

        With no request, it is the usual device if that runs the family's language, and else the best that does.
        """
        if self.has_dialect((device := select(request)).dialect) or request:
            return device
        return next((other for other in matches("", devices()) if self.has_dialect(other.dialect)), device)

    def work(self, problem: P) -> Work:
        return Work(problem.flops)

    def cautions(self, device: Device, problem: P) -> list[str]:
        """Warnings for someone who is about to tune."""
        return []

    def advice(self, error: Error) -> str:
        """A sentence on what the user can do about a config's failure, if there is something."""
        return ""

    @abstractmethod
    def problem(self, size: int | Sequence[int], **options: Any) -> P:
        """Makes the problem for a size and the command line's options."""

    def problems_with_data(self, sizes: Sequence[Any], **options: Any) -> tuple["Family[P]", list[P]]:
        """Gives the problems that a user names, with the family that holds their input data, if they have any."""
        return self, [self.problem(size, **options) for size in sizes]

    @abstractmethod
    def require(self, device: Device, problem: P) -> None:
        """Raises if the device lacks what the problem asks for."""

    @abstractmethod
    def peak(self, device: Device, problem: P) -> float:
        """The device's nominal FLOP/s for the problem."""

    @abstractmethod
    def harness(self, context: Context, problem: P) -> Harness:
        """Sets up the problem's operands on the device, and the reference to check a plan against."""

    @abstractmethod
    def edge_cases(self, problem: P, config: Config) -> Iterator[P]:
        """Yields small problems that dispatch could give to a winner for `problem`. Some are of the same form."""

    def require_unique_name(self) -> None:
        """Raises if storing an entry could replace one of another family."""

    def libraries(self, harness: Any) -> Iterator[Peer]:
        """Yields the installed libraries that solve a `plain` problem on its harness. Tuning times the first."""
        return iter(())

    def plain(self, problem: P) -> P:
        """The problem without the work that our kernels fuse into it, and that a library would do in further passes."""
        return problem

    def stored_forms(self, problem: P) -> Sequence[P]:
        """The problems whose entries count as this one's own, the preferred first."""
        return [problem]

    def bounds_library(self, measured: P, problem: P) -> bool:
        """Whether the library does no better on `problem` than its time for `measured` suggests."""
        return True

    def roofline(self, device: Device, problem: P) -> float:
        """Gives the seconds for one launch at the device's nominal peak or bandwidth."""
        computing = problem.flops / self.peak(device, problem)
        return _LAUNCH_SECONDS + max(computing, sum(problem.array_bytes) / device.bandwidth)

    def rounded(self, problem: P) -> P:
        """The problem that stands for this one wherever a kernel is chosen by prediction."""
        return problem

    def carries_over(self, device: Device, problem: P, config: Config) -> bool:
        """Whether another problem's winner, which is valid for this one, is a better guess than the default."""
        return True

    def variant(self, device: Device, problem: P, config: Mapping[str, Value]) -> Variant:
        """Instantiates the variant that `config` names, and raises InputError if the config is not valid."""
        variant_type = next((v for v in self.variants if v.name == config.get("variant")), None)
        if variant_type is None:
            raise InputError(f"there is no variant {config.get('variant')!r}")
        if unknown := config.keys() - variant_type.parameters.keys() - {"variant"}:
            raise InputError(f"{variant_type.name} has no parameter {min(unknown)!r}")
        variant = variant_type.with_defaults(device, problem, config)
        if reason := variant.why_invalid():
            raise InputError(f"{variant.name}: {reason}")
        return variant

    def migrated(self, device: Device, problem: P, config: Mapping[str, Value]) -> Config | None:
        """A stored config as this release runs it, with any newer parameters. It is None if the entry is retired.

        If a constraint now forbids it, one parameter changes to the best-predicted valid value, a `detail` if possible.
        An unknown variant, parameter or value may be a later release's, so it is never changed.
        """
        with contextlib.suppress(InputError):
            return self.variant(device, problem, config).config
        variant_type = next((v for v in self.variants if v.name == config.get("variant")), None)
        if not (variant_type and self.modelled) or variant_type(device, problem, {}).why_unsupported():
            return None
        valid = []
        for p in variant_type.parameters.values():
            for value in p.values if p.name not in config or config[p.name] in p.values else ():
                with contextlib.suppress(InputError):
                    valid.append((not p.detail, self.variant(device, problem, {**config, p.name: value})))
        return min(valid, key=lambda pair: (pair[0], pair[1].estimate()))[1].config if valid else None

    def plan(self, device: Device, problem: P, config: Mapping[str, Value]) -> Plan | None:
        """Gives the config's plan, or None if the config is not valid or the plan does not serve these sizes."""
        key = (self.variants, device, problem.form, tuple(config.items()))
        if key not in _PLANS:
            if len(_PLANS) > 1024:
                _PLANS.clear()
            try:
                _PLANS[key] = self.variant(device, problem, config).plan()
            except InputError:
                _PLANS[key] = None
        plan = _PLANS.get(key)
        return plan if plan and plan.serves(problem.sizes) else None

    def listed_defaults(
        self, device: Device, problem: P, variant_type: type[Variant], *, first_only: bool
    ) -> list[Variant]:
        """Lists one variant's valid defaults in its own order, or only the first."""
        if (unconfigured := variant_type(device, problem, {})).why_unsupported():
            return []
        listed = (variant_type.with_defaults(device, problem, values) for values in unconfigured.defaults())
        return list(
            itertools.islice((variant for variant in listed if not variant.why_invalid()), 1 if first_only else None)
        )

    def defaults(self, device: Device, problem: P, *, first_only: bool = False) -> Iterator[Config]:
        """Yields the configs for an untuned problem: the variants that suit it first, and then by predicted time."""
        problem = self.rounded(problem)
        for suited in (True, False):
            types = [v for v in self.variants if v(device, problem, {}).suits() == suited]
            valid = [
                variant for v in types for variant in self.listed_defaults(device, problem, v, first_only=first_only)
            ]
            yield from (variant.config for variant in sorted(valid, key=lambda variant: variant.estimate()))

    def listing(self, device: Device, problem: P, config: Mapping[str, Value]) -> str:
        """Gives a config's source, under a header with its launch geometry."""
        variant = self.variant(device, problem, config)
        if not (plan := self.plan(device, problem, config)):
            raise InputError(f"{format_config(config)} does not serve {problem}")
        return plan.listing(problem.sizes, f"{self.name} {problem}", *textwrap.wrap(format_config(variant.config), 116))

    def default(
        self, device: Device, problem: P, sizes: Mapping[str, int] | None = None, *, first_only: bool = False
    ) -> tuple[Config, Plan]:
        for config in self.defaults(device, problem, first_only=first_only):
            if (plan := self.plan(device, problem, config)) and plan.serves(sizes or problem.sizes):
                return config, plan
        raise InputError(f"no {self.name} kernel for {problem} fits {device.name}")


def checked_flag(flag: Any, name: str) -> bool:
    if not (flag is None or (isinstance(flag, Real | np.bool_) and flag in (0, 1))):
        raise InputError(f"`{name}` is True or False; got {flag!r}")
    return bool(flag)


def dtype_name(dtype: Any, default: str) -> str:
    """Gives the canonical name of a NumPy or PyTorch dtype, or of any alias of one."""
    if dtype is None:
        return default
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if (known := np.dtype(dtype)).names is None:  # NumPy reads a list with commas as a record
            return str(known.name)
    return str(dtype).lower().removeprefix("torch.")
