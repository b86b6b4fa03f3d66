"""`autotune export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.backends import discovery
from autotune.backends.device import Device
from autotune.backends.targets import TARGETS, dialect_named, target_in
from autotune.commands import options as o, output
from autotune.commands.family import commands_for, families_with
from autotune.errors import InputError
from autotune.export.fusion import WORDS, Fusion
from autotune.export.project import outdated_families, project_files, write_project
from autotune.kernels.families import family_named
from autotune.kernels.family import Family
from autotune.study.measure import Setup

_DEFAULT_TARGETS = {"opencl": "gfx906", "cuda": "v100", "hip": "gfx906"}


def export(
    family: o.FamilyButConvolutionArgument,
    *,
    options: o.ProblemOptions,
    folder: Annotated[Path, typer.Option("-o", "--output", help="The folder to write to.")],
    language: Annotated[str | None, typer.Option(help="opencl, cuda or hip; else the device's.")] = None,
    target: Annotated[str | None, typer.Option("--target", help=f"One of {', '.join(TARGETS)}.")] = None,
    epilogue: Annotated[
        list[str] | None,
        typer.Option(help=f"For gemm: more functions, as bias+gelu,swiglu. Each joins some of {', '.join(WORDS)}."),
    ] = None,
    blas: Annotated[
        bool, typer.Option("--blas", help="For gemm: also libautotune_blas.so, for programs that call a BLAS.")
    ] = False,
    run: o.LocalOptions,
) -> None:
    """Write the kernels and their dispatch as a C project that needs no Python."""
    commands = commands_for(family_named(family))
    if epilogue and not commands.exports_epilogues:
        raise InputError(f"--epilogue is for {families_with('exports_epilogues')}")
    if blas and not commands.exports_blas:
        raise InputError(f"--blas is for {families_with('exports_blas')}")
    own: dict[str, Any] = {"blas": True} if blas else {}
    if epilogue:
        own["fusions"] = [Fusion.parse(text) for text in ",".join(epilogue).split(",")]
    if folder.exists() and not folder.is_dir():
        raise InputError(f"-o takes a folder, and {folder} is a file")
    device = _device(commands.family, run.device, target, dialect_named(language))
    contents = commands.export(Setup(commands.family, device, run.root), options, **own)
    outdated = outdated_families(folder, files := project_files(contents))
    write_project(folder, files)
    if outdated:
        output.note(f"The shared host code in {folder} has changed, so export these again too: {', '.join(outdated)}.")
    if stale := len(contents.catalogue.stale):
        checked = "unchecked, because the card is not here" if device.id == "target" else "after a small check"
        output.note(f"Stale entries ({stale}) are exported {checked}. `autotune verify` on the card renews them.")
    if run.as_json:
        paths = [folder / file for file in files]
        output.print_json({"device": output.identity(device), "language": device.dialect, "files": paths})
    else:
        name = contents.stem
        print(f"Wrote the {device.dialect} kernels for {device.name}, and their dispatch, to {folder}.")
        print(f"autotune_{name}.h declares the calls, and CMakeLists.txt builds them with example_{name}.c.")
        if blas:
            print("It also builds libautotune_blas.so. Run autotune_blas_measure once, so that it knows what to take.")


def _device(family: Family[Any], request: str | None, target: str | None, language: str | None) -> Device:
    if target and request:
        raise InputError("give --target or --device, not both")
    if not target:
        chosen = family.select(request)
        twins = (other for other in discovery.devices() if discovery.alike(other, chosen) and other.dialect == language)
        if device := chosen if language in (None, chosen.dialect) else next(twins, None):
            return device
        target = _DEFAULT_TARGETS[str(language)]
        output.note(f"{chosen.name} does not run {language}, so this export is for {target}; --target names another.")
    return target_in(target, language)
