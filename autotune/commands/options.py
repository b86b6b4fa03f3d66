"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from autotune.errors import InputError

DeviceOption = Annotated[
    str | None,
    Option("--device", help="An id (cuda:0), gpu, cpu, a backend, or a word of the name (arc, opencl:h100)."),
]
TunedOption = Annotated[
    Path | None, Option("--tuned", help="The folder of tables; else $AUTOTUNE_TUNED, else ./tuned.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
FamilyArgument = Annotated[str, Argument(metavar="FAMILY", help="gemm or fft")]
AnyFamilyArgument = Annotated[str | None, Argument(metavar="[FAMILY]", help="gemm or fft")]

SizeOption = Annotated[
    list[str] | None,
    Option(
        "--size", help="Sizes and ranges: 1024,700x600x5000,128:2048:128 for gemm; 1009,512x512,64:4096:x2 for fft."
    ),
]
ShapesOption = Annotated[Path | None, Option("--shapes", help="For gemm: a CSV file with the columns m, n and k.")]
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

BudgetOption = Annotated[float | None, Option("--budget", help="Wall seconds for the whole command.")]
TrialsOption = Annotated[int | None, Option("--trials", help="The most new trials for each size.")]
SamplerOption = Annotated[str, Option("--sampler", help="default, or Optuna's tpe or random.")]
SeedOption = Annotated[int, Option("--seed", help="For the sampler.")]
SetOption = Annotated[list[str] | None, Option("--set", help="Pin or narrow a parameter: tile_m=64,128.")]


class Search(NamedTuple):
    """The options of a tuning command, as they were typed."""

    budget: float | None
    trials: int | None
    sampler: str
    seed: int
    settings: list[str] | None


def parse_pins(settings: list[str] | None) -> dict[str, list[str]]:
    pins: dict[str, list[str]] = {}
    for setting in settings or []:
        name, _, listed = "".join(setting.lower().split()).partition("=")
        if not name or not all(values := listed.split(",")):
            raise InputError(f"malformed setting {setting!r}; write it as in tile_m=64,128")
        pins.setdefault(name.replace("-", "_"), []).extend(values)
    return pins
