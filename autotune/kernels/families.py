"""The registry through which the commands and `autotune.load` reach every kernel family."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from autotune.errors import InputError
from autotune.formats.sizes import MAX_SIZES
from autotune.kernels.family import Family
from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.similarity.family import SIMILARITY


class Registration(NamedTuple):
    """A family and its classes. They are named as entry points are, for `pkgutil.resolve_name` to import on demand."""

    family: Family[Any] | None  # None for users' own kernels, where each file defines a family
    kernel: str  # a subclass of `runtime.kernel.Kernel`
    commands: str  # a subclass of `commands.family.FamilyCommands`


# Each row is under the name of the command that tunes the family, in the order of `autotune --help`.
REGISTRY = {
    "gemm": Registration(GEMM, "autotune.runtime.gemm:GemmKernel", "autotune.commands.gemm:GemmCommands"),
    "fft": Registration(FFT, "autotune.runtime.fft:FftKernel", "autotune.commands.fft:FftCommands"),
    "convolution": Registration(
        CONVOLUTION,
        "autotune.runtime.convolution:ConvolutionKernel",
        "autotune.commands.convolution:ConvolutionCommands",
    ),
    "similarity": Registration(
        SIMILARITY, "autotune.runtime.distances:SimilarityKernel", "autotune.commands.similarity:SimilarityCommands"
    ),
    "kernel": Registration(None, "autotune.runtime.own:OwnKernel", "autotune.commands.kernel:OwnCommands"),
}
C_SUFFIXES = (".cl", ".cu", ".hip", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".j2")
FAMILIES = {name: row.family for name, row in REGISTRY.items() if row.family}
FOLDERS = {family.folder for family in FAMILIES.values()}


def registration(family: Family[Any]) -> Registration:
    return REGISTRY[family.name if family.folder in FOLDERS else "kernel"]


def family_of(problem: Any) -> Family[Any]:
    """Finds the built-in family that a problem belongs to."""
    return next(family for family in FAMILIES.values() if isinstance(problem, family.problem_type))


def family_named(name: Any) -> Family[Any]:
    """Finds a built-in family by its name, or a user's from its file, dict or object."""
    is_file = isinstance(name, os.PathLike) or (isinstance(name, str) and name.lower().endswith((".py", *C_SUFFIXES)))
    if is_file or isinstance(name, Mapping) or hasattr(name, "parameters"):
        from autotune.kernels.own.family import own_kernel  # imported late, to keep other families' first call fast

        return own_kernel(Path(name).expanduser() if is_file else name)
    if str(name).lower() not in FAMILIES:
        raise InputError(f"unknown family {name!r:.200}; choose from {', '.join([*FAMILIES, 'FILE.py'])}")
    return FAMILIES[str(name).lower()]


def problems_named(family: Family[Any], sizes: Any, **options: Any) -> tuple[Family[Any], list[Any]]:
    """Gives the problems that the arguments of `autotune.tune` name, with the family that holds any data of theirs."""
    if sizes is None and family.default_size is not None:
        sizes = [family.default_size]
    one_size = isinstance(sizes, tuple) and all(isinstance(side, int) for side in sizes)
    if one_size or isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise InputError(f"`sizes` is a list of sizes, such as [(1024, 1024, 1024)]; got {sizes!r}")
    if len(listed := list(itertools.islice(sizes, MAX_SIZES + 1))) > MAX_SIZES:
        raise InputError(f"`sizes` has more than the limit of {MAX_SIZES:,} sizes")
    return family.problems_with_data(listed, **options)


def families_in(roots: Iterable[Path]) -> list[Family[Any]]:
    """Lists the built-in families, and the users' that have tables in those folders. No user's file is run."""
    from autotune.kernels.own.family import NameOnlyFamily

    names = {path.parent.name for root in roots for path in root.glob("*/*/dispatch.json")}
    return [*FAMILIES.values(), *map(NameOnlyFamily, sorted(names - FOLDERS))]
