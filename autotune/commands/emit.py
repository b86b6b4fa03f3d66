"""`autotune emit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.backends.offline import compiler_for, wanted_compiler
from autotune.backends.targets import TARGETS, dialect_named, in_own_dialects, target, target_in, target_name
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
from autotune.study.explain.resources import Resources, resources

_HEADER = ("file", "kernel", "threads", "registers", "spills", "private", "shared", "occupancy, and its limit")


def emit(
    family: o.FamilyArgument,
    *,
    subject: o.Subject,
    on_tree: o.OnTree,
    targets: Annotated[list[str] | None, typer.Option("--target", help=f"One of {', '.join(TARGETS)}.")] = None,
    language: Annotated[str | None, typer.Option(help="For a target: opencl, cuda or hip; else its own.")] = None,
    settings: o.SetOption = None,
    folder: Annotated[Path | None, typer.Option("-o", "--output", help="A folder to write to.")] = None,
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Print or write kernels' source, for a device here or for a target that need not be."""
    kind, pins = family_named(family), o.parse_pins(settings)
    kind, problems = problems_of(kind, one_size(kind), subject, on_tree)
    if folder and folder.is_file():
        raise InputError(f"-o takes a folder, and {folder} is a file")
    homes = _homes(targets or [], dialect_named(language), device, every_dialect=bool(folder or as_json))
    kernels: dict[str, dict[str, Any]] = {}
    taken: dict[str, list[Resources]] = {}
    for name, home in homes:
        for problem in problems:
            config = _config(kind, home, problem, pins, tuned_folder(tuned))
            file = f"{name}-{kind.name}-{slug(problem)}{home.suffix}"
            described = {"device": home.name, "problem": problem, "config": config, "path": folder and folder / file}
            kernels[file] = described | {"source": kind.listing(home, problem, config)}
            if targets and compiler_for(home):
                taken[file] = resources(home, kind.variant(home, problem, config).plan(), problem.sizes)
        if targets and not compiler_for(home):
            output.note(f"Registers and spills of {name}'s {home.dialect} kernels need {wanted_compiler(home)}.")
    for kernel in kernels.values() if folder else ():
        replace_file(kernel["path"], kernel["source"].encode())
    if as_json:
        listed = [kernel | {"resources": [k.data for k in taken.get(file, [])]} for file, kernel in kernels.items()]
        output.print_json({"kernels": listed})
        return
    print(*(kernel["path"] or kernel["source"] for kernel in kernels.values()), sep="\n")
    if rows := [_row(file, kernel) for file, launched in taken.items() for kernel in launched]:
        output.print_table(_HEADER, rows, numbers=_HEADER[2:7], stderr=not folder)


def _homes(
    targets: list[str], language: str | None, device: str | None, *, every_dialect: bool
) -> list[tuple[str, Device]]:
    """Each with the name for its files. Standard output gets one dialect of a target, so that it compiles."""
    if targets and device:
        raise InputError("give --target or --device, not both")
    if not targets:
        if language not in (None, (home := select(device)).dialect):
            raise InputError(f"{home.id} runs {home.dialect}; for {language}, name another --device or a --target")
        return [(home.key, home)]
    names = dict.fromkeys(map(target_name, targets))
    if language or not every_dialect:
        return [(name, target_in(name, language)) for name in names]
    return [(name, home) for name in names for home in in_own_dialects(target(name))]


def _config(family: Family[Any], device: Device, problem: Any, pins: Pins, root: Path) -> Config:
    family.require(device, problem)
    if pins:
        return Space(family, device, problem, pins).best_guess()
    return family.default(device, problem)[0] if device.id == "target" else choose(family, device, problem, root).config


def _row(file: str, kernel: Resources) -> list[object]:
    sizes = kernel.spill_bytes, kernel.private_bytes, kernel.shared_bytes
    taken = [kernel.registers or "unknown", *("unknown" if size is None else f"{size:,} B" for size in sizes)]
    return [file, kernel.name, kernel.threads, *taken, kernel.occupancy_text]
