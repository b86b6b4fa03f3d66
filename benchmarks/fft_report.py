"""Rewrites the tables of docs/benchmarks/fft.md: `python benchmarks/fft_report.py RESULTS`.

RESULTS is a folder that fft_suite.py filled. A set that it lacks keeps its figures. `opencl` is set against `short` and
`awkward`, so it needs them.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from fft_suite import SETS
from gemm_report import Result
from pages import FOLDER, Row, ratio, replace_rows, replace_table

PAGE = FOLDER / "fft.md"


def label(result: Result) -> str:
    problem = result["problem"]
    return "×".join(map(str, problem["shape"])) + ("" if problem["dtype"] == "complex64" else f" {problem['dtype']}")


def micros(seconds: float) -> str:
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 1 if seconds < 1e-4 else 0}f}"


def speedups(name: str, results: dict[str, list[Result]]) -> dict[str, list[float]]:
    """The speedups over each peer. OpenCL's peer is our CUDA kernel. On the CPU, both sides allocate their results."""
    if name == "opencl":
        tuned = {label(r): r["seconds"] for other in ("short", "awkward") for r in results[other]}
        return {"our CUDA": [tuned[label(r)] / r["seconds"] for r in results[name]]}
    if name == "cpu":
        return {"SciPy": [r["with_copies"]["speedup"] for r in results[name]]}
    peers = [peer for peer in results[name][0]["peers"] if peer != "SciPy"]
    return {peer: [r["peers"][peer]["speedup"] for r in results[name]] for peer in peers}


def size_rows(name: str, found: list[Result], ratios: dict[str, list[float]]) -> Iterable[Row]:
    for result, *peers in zip(found, *ratios.values(), strict=True):
        seconds = result["with_copies"]["seconds"] if name == "cpu" else result["seconds"]
        schedule = f"`{result['config']['schedule']}`" + (", fused" if result["config"].get("lag") else "")
        yield label(result), micros(seconds), *map(ratio, peers), f"{result['error']:.1e}", schedule


def host_rows(found: list[Result]) -> Iterable[Row]:
    for result in found[::2]:
        sides = result, result["with_copies"], result["peers"]["SciPy"]
        yield label(result), *(micros(side["seconds"]) for side in sides)


def main(folder: Path) -> None:
    results = {}
    for name in (name for name in SETS if (folder / f"{name}-0.json").exists()):
        files = (folder / f"{name}-{part}.json" for part in range(len(SETS[name].parts)))
        results[name] = [result for file in files for result in json.loads(file.read_text())["results"]]
    for name, found in results.items():
        ratios = speedups(name, results)
        replace_table(PAGE, name, ["size", "µs", *ratios, "error", "schedule"], size_rows(name, found, ratios))
        summary = [(name, len(found), peer, ratio(geometric_mean(x)), ratio(min(x))) for peer, x in ratios.items()]
        replace_rows(PAGE, "Summary", summary)
    if "single" in results:
        header = ["length", "µs on the H100", "with the copies", "SciPy"]
        replace_table(PAGE, "Against the CPU", header, host_rows(results["single"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
