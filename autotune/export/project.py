"""Renders the files of an export, and writes them without overwriting anything else in the folder."""

import re
from collections.abc import Mapping
from pathlib import Path

from autotune.backends.discovery import nvidia_library_path
from autotune.errors import InputError
from autotune.export import blas, c_text
from autotune.export.catalogue import LIMITS, TENSOR_TYPES
from autotune.export.families import Contents
from autotune.kernels.expr import Expr
from autotune.kernels.render import environment
from autotune.paths import replace_file
from autotune.store import selector
from autotune.version import VERSION

_BANNER = "Written by `autotune export`"
_SHARED = ["autotune.h", "autotune_internal.h", "example.h", "CMakeLists.txt"]
_SHARED += ["autotune_cache.c", "autotune_dispatch.c", "autotune_run.c"]
_FAMILY_PARTS = {".h": "interface.h", ".c": "calls.c", "_data.inc": "data.inc"}  # templates, by their files' suffixes


def project_files(contents: Contents) -> dict[str, str]:
    """Renders the files, by their paths. Families share the host code, so several can be exported into one folder."""
    catalogue, family_values, extra_sources, own_name, further_files = contents
    device, name, folder = catalogue.device, contents.stem, "own" if own_name else contents.stem
    rule = {
        "shortlist": selector.SHORTLIST,
        "remoteness": c_text.expression(selector.remoteness(Expr("gap"), [Expr("theirs")], [Expr("ours")])),
        "predicted": c_text.expression(selector.predicted(Expr("seconds"), Expr("scale"), Expr("remoteness"))),
    }
    values = {"device": device, "dialect": device.dialect, "limits": LIMITS, "catalogue": catalogue, **rule}
    values |= {"tensor_types": TENSOR_TYPES, "stem": name, "version": VERSION}
    values["nvrtc"] = nvidia_library_path("nvrtc") if device.dialect == "cuda" else None
    templates = {file: file for file in _SHARED} | {f"example_{name}.c": f"{folder}/example.c"}
    templates |= {"autotune_driver.c": "opencl.c" if device.dialect == "opencl" else "cuda.c"}
    parts = _FAMILY_PARTS | {f"_{source}": source for source in extra_sources}
    templates |= {f"autotune_{name}{suffix}": f"{folder}/{part}" for suffix, part in parts.items()}
    templates |= further_files
    files = {}
    for file, template in templates.items():
        text = environment().get_template(f"export/{template}.j2").render(values | family_values, string=c_text.string)
        banner = f"{_BANNER} for {device.dialect}."
        files[file] = (f"# {banner}" if file.endswith(".txt") else f"/* {banner} */") + f"\n{text}\n"
    return files | {f"kernels/{name}/{file}": source for file, source in catalogue.sources.items()}


def _first_line(path: Path) -> str:
    with path.open(errors="replace") as file:
        return file.readline(200)


def outdated_families(folder: Path, files: Mapping[str, str]) -> list[str]:
    """Lists the other families in the folder, if they were exported for other host code than these files have."""
    header = folder / "autotune_internal.h"
    if not header.is_file() or header.read_bytes() == files[header.name].encode():
        return []
    others = (path.name for path in folder.glob("autotune_*_data.inc") if path.name not in files)
    return sorted(name.removeprefix("autotune_").removesuffix("_data.inc") for name in others)


def write_project(folder: Path, files: Mapping[str, str]) -> None:
    """Replaces only what an export in the same language wrote, and removes its files that are no longer used."""
    for name, text in files.items():
        if "/" not in name and (path := folder / name).exists():
            found = _first_line(path)
            if found != text[: text.index("\n") + 1]:
                origin = "is an export in another language" if _BANNER in found else "was not written by an export"
                raise InputError(f"{path} {origin}; choose another folder")
    for name, text in files.items():
        replace_file(folder / name, text.encode(), durable=False)
    for path in folder.glob(blas.FILES) if "autotune_gemm.c" in files else ():
        if path.name not in files and path.is_file() and _BANNER in _first_line(path):
            path.unlink()
    for kernels in {(folder / name).parent for name in files if "/" in name}:
        for path in kernels.iterdir():
            ours = re.fullmatch(r"\w+-[0-9a-f]{10}\.(cl|cu|hip)", path.name)
            if ours and path.relative_to(folder).as_posix() not in files:
                path.unlink()
