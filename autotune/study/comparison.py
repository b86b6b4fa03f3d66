"""What an earlier `bench --json` measured, to set beside what is measured now."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from autotune.errors import InputError
from autotune.formats.files import as_path, read_text
from autotune.kernels.families import FAMILIES
from autotune.kernels.family import Family


class Setting(msgspec.Struct, frozen=True):
    """What a time depends on, beside the kernel."""

    name: str
    backend: str
    driver: str
    compiler: str
    clock_mhz: int


class Time(msgspec.Struct, frozen=True):
    seconds: Annotated[float, msgspec.Meta(ge=1e-12, le=1e12)]
    spread: Annotated[float, msgspec.Meta(ge=0)]
    origin: str


@dataclass(frozen=True)
class Run:
    path: Path
    setting: Setting
    times: dict[Any, Time]  # of our kernel, by problem


@dataclass(frozen=True)
class Pair:
    problem: Any
    here: Time
    there: Time
    speedup: float  # the time there over the time here
    within_noise: bool

    @classmethod
    def of(cls, problem: Any, here: Time, there: Time) -> "Pair":
        faster, slower = sorted([here.seconds, there.seconds])
        return cls(
            problem, here, there, there.seconds / here.seconds, slower / faster <= 1 + here.spread + there.spread
        )


class _Result(msgspec.Struct):
    problem: dict[str, Any]
    kernels: list[dict[str, Any]] = []  # the similarity's entrants


class _Document(msgspec.Struct):
    device: Setting
    results: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]


def read_run(source: Path, family: Family[Any]) -> Run:
    path = as_path(source, "expected a file")
    try:
        document = msgspec.json.decode(read_text(path), type=_Document)
        times = dict(_our_time(result, family) for result in document.results)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{path} is not what `autotune bench {family.name} --json` writes: {error}") from None
    return Run(path, document.device, times)


def _our_time(fields: dict[str, Any], family: Family[Any]) -> tuple[Any, Time]:
    result = msgspec.convert(fields, _Result)
    for other in FAMILIES.values():
        if other.name != family.name and result.problem.keys() == set(other.problem_type.__struct_fields__):
            raise msgspec.ValidationError(f"it holds times of {other.name}")
    ours = next((kernel for kernel in result.kernels if kernel.get("name") == "winner"), fields)
    return msgspec.convert(result.problem, family.problem_type), msgspec.convert(ours, Time)
