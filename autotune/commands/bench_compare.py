"""`autotune bench --compare`."""

import statistics
from collections.abc import Mapping
from typing import Any

import msgspec
from typer import format_filename

from autotune.backends.device import Device
from autotune.formats.units import duration
from autotune.study.bench_charts import rates_chart
from autotune.study.comparison import Pair, Run, Setting, Time
from autotune.study.findings import Findings, Section, Table

_SETTINGS = {"name": "device", "backend": "backend", "driver": "driver", "compiler": "compiler", "clock_mhz": "MHz"}


def with_comparison(findings: Findings, device: Device, times: Mapping[Any, Time], other: Run) -> Findings:
    """The comparison goes first, so its chart is the one that `--plot` draws."""
    pairs = [Pair.of(problem, time, other.times[problem]) for problem, time in times.items() if problem in other.times]
    file = format_filename(other.path)
    mean = statistics.geometric_mean(pair.speedup for pair in pairs)
    sides = {"here": msgspec.convert(device, Setting, from_attributes=True), "there": other.setting}
    settings = [[word, *(str(getattr(side, name)) for side in sides.values())] for name, word in _SETTINGS.items()]
    seconds = {
        f"here: {device.name}": {pair.problem: pair.here.seconds for pair in pairs},
        f"{format_filename(other.path.name)}: {other.setting.name}": {
            pair.problem: pair.there.seconds for pair in pairs
        },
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
    section = Section(
        f"Compared with {file}",
        [
            Table(("setting", *sides), settings),
            rates_chart("Our kernels, side by side", [pair.problem for pair in pairs], seconds),
            Table(header, rows, numbers=header[3:6]),
            f"Geometric mean: {mean:.2f}x the speed there. "
            f"Problems in common: {len(pairs)}, of {len(times)} here and {len(other.times)} there.",
        ],
    )
    data = {"file": file, "device": other.setting, "results": pairs, "mean_speedup": mean}
    return Findings(findings.title, [section, *findings.sections], {**findings.data, "comparison": data})
