"""`autotune bench similarity`, whose rivals are compared by pairs a second."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autotune.backends.device import Device
from autotune.commands import output
from autotune.kernels.family import Family
from autotune.kernels.space import spell
from autotune.study.similarity_bench import race


def bench_similarity(family: Family[Any], device: Device, problems: Sequence[Any], root: Path, as_json: bool) -> None:
    results = [{"problem": problem, "kernels": race(family, device, problem, root)} for problem in problems]
    if as_json:
        output.print_json({"device": output.identity(device), "results": results})
        return
    header = ("kernel", "pairs", "time", "million pairs/s", "over baseline", "error", "entry", "config")
    for result in results:
        print(f"{device.id} ({device.name}), {device.driver}: {result['problem']}")
        rows = [
            (
                *(k.name, f"{k.pairs:,}", output.duration(k.seconds), f"{k.pairs_per_second / 1e6:,.4g}"),
                *(f"{k.over_baseline:,.1f}x", f"{k.error:.0e}", k.origin, spell(k.config)),
            )
            for k in result["kernels"]
        ]
        output.print_table(header, rows, numbers=header[1:6])
