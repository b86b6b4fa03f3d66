"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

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
FamilyArgument = Annotated[str, Argument(metavar="FAMILY", help="gemm")]

SizeOption = Annotated[
    list[str] | None, Option("--size", help="N or MxNxK, and ranges: 1024,700x600x5000,128:2048:128.")
]
ShapesOption = Annotated[Path | None, Option("--shapes", help="A CSV file with the columns m, n and k.")]
DtypeOption = Annotated[str, Option("--dtype", help="float32, float64, float16 or bfloat16.")]
PrecisionOption = Annotated[str, Option("--precision", help="For float32: ieee, or split or tf32 on tensor cores.")]
LayoutOption = Annotated[str, Option("--layout", help="Of A and B: row or col for each.")]
BatchOption = Annotated[int, Option("--batch", help="Products in one call.")]

BudgetOption = Annotated[float | None, Option("--budget", help="Wall seconds for the whole command.")]
TrialsOption = Annotated[int | None, Option("--trials", help="The most new trials for each size.")]
SamplerOption = Annotated[str, Option("--sampler", help="default, or Optuna's tpe or random.")]
SeedOption = Annotated[int, Option("--seed", help="For the sampler.")]
SetOption = Annotated[list[str] | None, Option("--set", help="Pin or narrow a parameter: tile_m=64,128.")]


def parse_pins(settings: list[str] | None) -> dict[str, list[str]]:
    pins: dict[str, list[str]] = {}
    for setting in settings or []:
        name, _, listed = "".join(setting.lower().split()).partition("=")
        if not name or not all(values := listed.split(",")):
            raise InputError(f"malformed setting {setting!r}; write it as in tile_m=64,128")
        pins.setdefault(name.replace("-", "_"), []).extend(values)
    return pins
