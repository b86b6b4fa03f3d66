"""The built-in families, by name."""

from typing import Any

from autotune.errors import InputError
from autotune.kernels.family import Family
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.similarity.family import SIMILARITY

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (GEMM, FFT, SIMILARITY)}


def family_named(name: str) -> Family[Any]:
    if str(name).lower() not in FAMILIES:
        raise InputError(f"unknown family {name!r}; choose from {', '.join(FAMILIES)}")
    return FAMILIES[name.lower()]
