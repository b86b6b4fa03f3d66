"""Options that several commands take."""

import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from autotune.errors import InputError

DeviceOption = Annotated[
    str | None,
    Option("--device", help="An id (cuda:0), gpu, cpu, a backend, or a word of the name (arc, opencl:h100)."),
]
TunedOption = Annotated[
    Path | None, Option("--tuned", help="The folder of tables; else $AUTOTUNE_TUNED, else ./tuned.")
]
ClusterOption = Annotated[
    str | None,
    Option("--cluster", metavar="local|ADDRESS", help="Use every device here, or those of a Dask scheduler's workers."),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
FamilyArgument = Annotated[str, Argument(metavar="FAMILY", help="gemm, fft or similarity")]
AnyFamilyArgument = Annotated[str | None, Argument(metavar="[FAMILY]", help="gemm, fft, similarity or FILE.py")]

SizeOption = Annotated[
    list[str] | None,
    Option(
        "--size",
        help="Sizes and ranges: 1024,700x600x5000,128:2048:128 for gemm; 1009,512x512,64:4096:x2 for fft. "
        "For similarity without a table, generated samples.",
    ),
]
ShapesOption = Annotated[
    Path | None, Option("--shapes", help="A CSV file with the columns m, n and k for gemm, or size for fft.")
]
DtypeOption = Annotated[
    str | None,
    Option(
        "--dtype",
        help="For gemm: float32, float64, float16 or bfloat16. "
        "For fft: complex64, complex128, float32 or float64. The first is the default.",
    ),
]
PrecisionOption = Annotated[
    str | None, Option("--precision", help="For float32 gemm: ieee, or split or tf32 on tensor cores.")
]
LayoutOption = Annotated[str | None, Option("--layout", help="For gemm, of A and B: row,row, or col for either.")]
BatchOption = Annotated[int | None, Option("--batch", help="Products or transforms in one call; else 1.")]
PointsOption = Annotated[
    int | None, Option("--points", help="For fft: give each size the batch that makes this many points in all.")
]
InnerOption = Annotated[
    int | None, Option("--inner", help="For fft: the elements in the axes after the transformed ones; else 1.")
]

TableArgument = Annotated[Path, Argument(metavar="TABLE", help="Abundances, as TSV, CSV or BIOM.")]
SetOption = Annotated[list[str] | None, Option("--set", help="Pin or narrow a parameter: tile_m=64,128.")]


class Search(NamedTuple):
    """The options of a tuning command, as they were typed."""

    budget: Annotated[float | None, Option("--budget", help="Wall seconds for the whole command.")] = None
    trials: Annotated[int | None, Option("--trials", help="The most new trials for each size.")] = None
    sampler: Annotated[str, Option("--sampler", help="default, or Optuna's tpe or random.")] = "default"
    seed: Annotated[int, Option("--seed", help="For the sampler.")] = 0
    settings: SetOption = None


class OnTree(NamedTuple):
    """How a table of abundances is read."""

    tree: Annotated[Path | None, Option("--tree", help="A Newick file, or an order file with --ids.")] = None
    ids: Annotated[Path | None, Option("--ids", help="The leaves' names for an order file, one a line.")] = None
    copy_numbers: Annotated[Path | None, Option("--copy-numbers", help="A table of id and count to divide by.")] = None
    normalize: Annotated[
        str | None, Option("--normalize", help="What sums to 100: mapped (features on the tree; the default) or all.")
    ] = None
    long_branches: Annotated[
        str | None, Option("--long-branches", help="Above a length of 1: floor (pass on 1e-5; the default) or raw.")
    ] = None


class Subject(NamedTuple):
    """The problem options of all families."""

    table: Annotated[Path | None, Argument(metavar="[TABLE]", help="For similarity: abundances, with --tree.")] = None
    size: SizeOption = None
    shapes: ShapesOption = None
    dtype: DtypeOption = None
    precision: PrecisionOption = None
    layout: LayoutOption = None
    batch: BatchOption = None
    points: PointsOption = None
    inner: InnerOption = None


def given(*groups: NamedTuple) -> dict[str, Any]:
    return {name: value for group in groups for name, value in group._asdict().items() if value is not None}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads options from a signature. This gives it the fields of each parameter that is one of our groups."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if p.annotation in (Search, OnTree, Subject)}

    def run(**values: Any) -> None:
        gathered = {name: group(*map(values.pop, group._fields)) for name, group in groups.items()}
        command(**values, **gathered)

    spread = [inspect.signature(groups[name]).parameters.values() if name in groups else [p] for name, p in own.items()]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in itertools.chain(*spread)]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def parse_pins(settings: list[str] | None) -> dict[str, list[str]]:
    pins: dict[str, list[str]] = {}
    for setting in settings or []:
        name, _, listed = "".join(setting.lower().split()).partition("=")
        if not name or not all(values := listed.split(",")):
            raise InputError(f"malformed setting {setting!r}; write it as in tile_m=64,128")
        pins.setdefault(name.replace("-", "_"), []).extend(values)
    return pins
