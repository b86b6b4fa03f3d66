"""Families by name: the built-in ones, and a user's by its file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.kernels.family import Family
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.similarity.family import SIMILARITY
from autotune.paths import PathLike

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (GEMM, FFT, SIMILARITY)}


def family_named(name: PathLike, *, own: bool = True) -> Family[Any]:
    if own and (isinstance(name, os.PathLike) or str(name).lower().endswith(".py")):
        from autotune.kernels.own.family import own_kernel  # which a first call of the others should not wait for

        return own_kernel(Path(name).expanduser())
    if str(name).lower() not in FAMILIES:
        raise InputError(f"unknown family {name!r}; choose from {', '.join([*FAMILIES, *['FILE.py'] * own])}")
    return FAMILIES[str(name).lower()]


def families_in(roots: Iterable[Path]) -> list[Family[Any]]:
    """The built-in ones, and the users' that have tables in those folders. No file of theirs is run."""
    from autotune.kernels.own.family import Unread

    names = {path.parent.name for root in roots for path in root.glob("*/*/dispatch.json")}
    return [*FAMILIES.values(), *map(Unread, sorted(names - FAMILIES.keys()))]
