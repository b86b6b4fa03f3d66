"""The base class for what the commands do differently for each kernel family."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

from autotune.backends.device import Device
from autotune.commands.options import ProblemOptions
from autotune.commands.shape_lists import ShapeList, listed
from autotune.errors import InputError
from autotune.export.families import Contents
from autotune.formats.sizes import parse_sizes
from autotune.kernels.families import FAMILIES, registration
from autotune.kernels.family import Family
from autotune.store.table import Table
from autotune.study.bench_report import ChartAxes
from autotune.study.findings import Findings
from autotune.study.measure import Setup

# The family with any data of the user's, the problems, and their counts in a shape list.
Workload = tuple[Family[Any], list[Any], Counter[Any]]


class HeldOutRange(NamedTuple):
    """The random sizes of `verify --held-out`."""

    dimensions: int
    min_side: int
    max_gpu_side: int
    max_cpu_side: int


class FamilyCommands:
    """One family's part in the commands. `kernels.families.REGISTRY` names the subclass for each family."""

    tune: ClassVar[Callable[..., None]]  # the family's tuning command, as a class method for Typer
    gpu_sizes: ClassVar[str]  # what is tuned and benchmarked if no size is given
    cpu_sizes: ClassVar[str]
    test_problems: ClassVar[Sequence[Any]]  # the small problems that `doctor` checks
    chart_axes: ChartAxes
    shape_list: ClassVar[ShapeList | None] = None  # None if the family does not take --shapes
    held_out: ClassVar[HeldOutRange | None] = None
    explains_sweeps: ClassVar[bool] = False  # whether `explain` below also takes `sweep` and `pins`
    exports_epilogues: ClassVar[bool] = False  # whether `export` below also takes `fusions`
    exports_blas: ClassVar[bool] = False  # whether it also takes `blas`
    explains_targets: ClassVar[bool] = False  # whether it has `explain_target` below

    def __init__(self, family: Family[Any]) -> None:
        self.family = family

    def default_sizes(self, device: Device | None) -> str:
        """Commands that need only one size, such as `emit`, pass no device."""
        if device is None:
            return "1024"
        return self.gpu_sizes if device.kind == "gpu" else self.cpu_sizes

    def workload(self, options: ProblemOptions, device: Device | None = None) -> Workload:
        """Turns options into problems. An option that the family lacks is an error."""
        given = options.given()
        sizes, shapes = given.pop("size", None), given.pop("shapes", None)
        option_sets = self.option_sets(given)
        if shapes:
            if not self.shape_list:
                raise InputError(f"--shapes is for {families_with('shape_list')}")
            # The options are validated first, so that a bad one is not blamed on a row of the file.
            for each in option_sets:
                self.family.problem(self.any_size(each), **each)
        typed = parse_sizes(",".join(sizes or [self.default_sizes(device)])) if sizes or not shapes else []
        rows, counts = listed(self.family.name, shapes, *option_sets) if shapes else ([], Counter())
        problems = [*(self.family.problem(size, **each) for each in option_sets for size in typed), *rows]
        return self.family, list(dict.fromkeys(problems)), counts

    def option_sets(self, options: dict[str, Any]) -> list[dict[str, Any]]:
        """The options that each size is taken with. There are several sets if an option lists several values."""
        return [options]

    def any_size(self, options: dict[str, Any]) -> Any:
        """A size that is valid with these options, if they are."""
        return 1

    def held_out_problem(self, size: Sequence[int], options: dict[str, Any]) -> Any:
        """The problem for a size that was drawn at random."""
        return self.family.problem(size, **options)

    def bench(self, setup: Setup, problems: Sequence[Any], *, naive: bool, host: bool) -> Findings:
        raise NotImplementedError

    def explain(self, setup: Setup, problem: Any, deadline: float) -> Findings:
        raise InputError(f"`explain` has no experiments for {self.family.name}")

    def explain_target(self, names: Sequence[str], root: Path, problem: Any) -> Findings:
        """Predicts for cards that need not be here."""
        raise NotImplementedError

    def export(self, setup: Setup, options: ProblemOptions) -> Contents:
        raise InputError(f"an export cannot take {self.family.name}")

    def problems_to_export(self, setup: Setup, options: ProblemOptions, filters: set[str]) -> list[Any]:
        """Returns the problems that the options name. If only `filters` are given, they select among the tuned ones."""
        dtypes = options.dtype.split(",") if options.dtype else [options.dtype]
        problems = [problem for dtype in dtypes for problem in self.workload(options._replace(dtype=dtype))[1]]
        stored = [entry.problem for entry in Table(setup.root, setup.device.key, self.family).read()]
        if options.given().keys() <= filters:
            kinds = {problem.kind for problem in (problems if options.given() else stored)}
            problems = [problem for problem in stored if problem.kind in kinds] or problems
        for problem in problems:
            self.family.require(setup.device, problem)
        return problems


def commands_for(family: Family[Any]) -> FamilyCommands:
    commands_type: type[FamilyCommands] = resolve_name(registration(family).commands)
    return commands_type(family)


def families_with(attribute: str) -> str:
    """Names, for an error message, the built-in families that set an attribute of FamilyCommands."""
    return " and ".join(name for name, family in FAMILIES.items() if getattr(commands_for(family), attribute))
