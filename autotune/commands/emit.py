"""`autotune emit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.backends.targets import TARGETS, target
from autotune.commands import options as o
from autotune.commands import output
from autotune.commands.problems import one_size, problems_of
from autotune.errors import InputError
from autotune.kernels.families import family_named
from autotune.kernels.family import Family
from autotune.kernels.space import Config
from autotune.paths import replace_file, tuned_folder
from autotune.search.space import Pins, Space
from autotune.store.dispatch import choose
from autotune.store.table import slug


def emit(
    family: o.FamilyArgument,
    *,
    subject: o.Subject,
    on_tree: o.OnTree,
    targets: Annotated[list[str] | None, typer.Option("--target", help=f"One of {', '.join(TARGETS)}.")] = None,
    settings: o.SetOption = None,
    folder: Annotated[Path | None, typer.Option("-o", "--output", help="A folder to write to.")] = None,
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Print or write kernels' source, for a device here or for a target that need not be."""
    kind, pins = family_named(family), o.parse_pins(settings)
    kind, problems = problems_of(kind, one_size(kind), subject, on_tree)
    if targets and device:
        raise InputError("give --target or --device, not both")
    if folder and folder.is_file():
        raise InputError(f"-o takes a folder, and {folder} is a file")
    kernels: list[dict[str, Any]] = []
    for name, home in {name.lower(): target(name) for name in targets or []}.items() or [("", select(device))]:
        for problem in problems:
            config = _config(kind, home, problem, pins, tuned_folder(tuned))
            file = f"{name or home.key}-{kind.name}-{slug(problem)}{home.suffix}"
            described = {"device": home.name, "problem": problem, "config": config, "path": folder and folder / file}
            kernels.append(described | {"source": kind.listing(home, problem, config)})
    for kernel in kernels if folder else ():
        replace_file(kernel["path"], kernel["source"].encode())
    if as_json:
        output.print_json({"kernels": kernels})
    else:
        print(*(kernel["path"] or kernel["source"] for kernel in kernels), sep="\n")


def _config(family: Family[Any], device: Device, problem: Any, pins: Pins, root: Path) -> Config:
    family.require(device, problem)
    if not pins:
        return (
            family.default(device, problem)[0]
            if device.id == "target"
            else choose(family, device, problem, root).config
        )
    return Space(family, device, problem, pins).best_guess()
