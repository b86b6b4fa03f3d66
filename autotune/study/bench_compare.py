"""Compares a benchmark with what an earlier `bench --json` measured."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from autotune.errors import InputError
from autotune.formats.files import as_path, read_text
from autotune.formats.units import duration
from autotune.kernels.families import FAMILIES
from autotune.kernels.family import Family
from autotune.study.bench_report import ChartAxes, rates_chart
from autotune.study.findings import Findings, Section, Table
from autotune.study.measure import Setup

_LABELS = {"name": "device", "backend": "backend", "driver": "driver", "compiler": "compiler", "clock_mhz": "MHz"}


class Environment(msgspec.Struct, frozen=True):
    """What a time depends on, besides the kernel."""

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
    environment: Environment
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
        within_noise = slower / faster <= 1 + here.spread + there.spread
        return cls(problem, here, there, there.seconds / here.seconds, within_noise)


class _Result(msgspec.Struct):
    problem: dict[str, Any]
    kernels: list[dict[str, Any]] = []  # for a family that times several kernels of its own on one problem


class _Document(msgspec.Struct):
    device: Environment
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
        kind = other.problem_type
        if kind is not family.problem_type and result.problem.keys() == set(kind.__struct_fields__):
            raise msgspec.ValidationError(f"it holds times of {other.name}")
    ours = next((kernel for kernel in result.kernels if kernel.get("name") == "winner"), fields)
    return msgspec.convert(result.problem, family.problem_type), msgspec.convert(ours, Time)


def with_comparison(findings: Findings, setup: Setup, other: Run, axes: ChartAxes) -> Findings:
    """Adds a section that compares the findings with another run. It goes first, so `--plot` draws its chart."""
    results = msgspec.to_builtins(findings.data["results"], enc_hook=str)
    times = dict(_our_time(result, setup.family) for result in results)
    pairs = [Pair.of(problem, time, other.times[problem]) for problem, time in times.items() if problem in other.times]
    file = str(other.path).encode(errors="surrogateescape").decode(errors="replace")
    mean = statistics.geometric_mean(pair.speedup for pair in pairs)
    sides = {"here": setup.device, "there": other.environment}
    settings = [[label, *(str(getattr(side, name)) for side in sides.values())] for name, label in _LABELS.items()]
    seconds = {
        f"here: {setup.device.name}": {pair.problem: pair.here.seconds for pair in pairs},
        f"{Path(file).name}: {other.environment.name}": {pair.problem: pair.there.seconds for pair in pairs},
    }
    header = ("problem", "entry here", "entry there", "time here", "time there", "speedup", "here is")
    rows = [
        (
            *(str(p.problem), p.here.origin, p.there.origin),
            *(duration(p.here.seconds), duration(p.there.seconds), f"{p.speedup:.2f}x"),
            "within the noise" if p.within_noise else "faster" if p.speedup > 1 else "slower",
        )
        for p in pairs
    ]
    parts = (
        Table(("setting", *sides), settings),
        rates_chart("Our kernels, side by side", axes, [pair.problem for pair in pairs], seconds),
        Table(header, rows, numbers=header[3:6]),
        f"Geometric mean: {mean:.2f}x the speed there. "
        f"Problems in common: {len(pairs)}, of {len(times)} here and {len(other.times)} there.",
    )
    data = {"file": file, "device": other.environment, "results": pairs, "mean_speedup": mean}
    sections = [Section(f"Compared with {file}", parts), *findings.sections]
    return Findings(findings.title, sections, {**findings.data, "comparison": data})
