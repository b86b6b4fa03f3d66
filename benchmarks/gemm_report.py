"""Rewrites the tables and the chart of docs/benchmarks/gemm.md: `python benchmarks/gemm_report.py RESULTS`.

RESULTS is a folder that gemm_suite.py filled. A set that it lacks keeps its figures, and the chart needs all cliffs.
"""

import itertools
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from gemm_suite import SETS
from pages import FOLDER, ratio, replace_rows, replace_table

PAGE = FOLDER / "gemm.md"
CLIFFS = [name for name in SETS if name.startswith("cliff")]
Result = dict[str, Any]


def label(result: Result) -> str:
    problem = result["problem"]
    sides = "{m}³" if problem["m"] == problem["n"] == problem["k"] else "{m}×{n}×{k}"
    return (sides + ("" if problem["layout"] == "row,row" else " {layout}")).format(**problem)


def peer(result: Result) -> dict[str, float]:
    """The first peer is the vendor's library."""
    return next(iter(result["peers"].values()))


def peer_tflops(result: Result) -> float:
    return result["tflops"] * result["seconds"] / peer(result)["seconds"]


def summary_row(name: str, document: Result, tuning: Result) -> list[object]:
    speedups = [peer(result)["speedup"] for result in document["results"]]
    peer_name, mean = next(iter(document["mean_speedups"].items()))
    seconds = sum(result["tuning_seconds"] for result in tuning["results"]) / len(tuning["results"])
    return [f"[{name}](#{name})", len(speedups), peer_name, ratio(mean), ratio(min(speedups)), f"{seconds:.1f}"]


def cliff_row(name: str, results: list[Result], tuning: Result) -> list[object]:
    (centre,) = [result for result in results if label(result) == "1024³"]
    top, worst = max(centre["tflops"], peer_tflops(centre)), min(results, key=lambda result: result["tflops"])
    kept = [f"{worst['tflops'] / top:.2f}", label(worst), f"{min(map(peer_tflops, results)) / top:.2f}"]
    return [name, len(tuning["results"]), f"{top:.3g}", *kept]


def size_rows(results: list[Result]) -> Iterable[list[object]]:
    for result in results:
        rates = [f"{result['tflops']:.3g}", f"{peer_tflops(result):.3g}", ratio(peer(result)["speedup"])]
        errors = [f"{result['error']:.1e}", f"{peer(result)['error']:.1e}"]
        yield [label(result), *rates, *errors, result["config"]["variant"]]


def draw(cliffs: dict[str, list[Result]]) -> None:
    figure, grid = plt.subplots(len(cliffs), 3, figsize=(11, 7), sharex=True, sharey="row", layout="constrained")
    for ((name, results), side), axes in zip(itertools.product(cliffs.items(), "mnk"), grid.flat, strict=True):
        line = [r for r in results if all(r["problem"][other] == 1024 for other in "mnk" if other != side)]
        line.sort(key=lambda result: result["problem"][side])
        sides = [result["problem"][side] for result in line]
        axes.plot(sides, [result["tflops"] for result in line], color="#0b5cad", linewidth=1.8, label="autotune")
        axes.plot(sides, list(map(peer_tflops, line)), ".:", color="0.35", linewidth=0.8, markersize=3, label="cuBLAS")
        axes.set(
            xlabel=f"{side.upper()}, with the others at 1024",
            ylabel=f"{name[6:]}, TFLOP/s",
            xticks=range(992, 1089, 32),
        )
        axes.label_outer()
        axes.grid(alpha=0.3)
    for axes in grid[:, 0]:
        axes.set_ylim(bottom=0)
    grid[0, 0].legend(loc="lower left")
    figure.savefig(PAGE.parent / "../charts/cliff.png", dpi=90)


def main(folder: Path) -> None:
    cliffs = {}
    for name in (name for name in SETS if (folder / f"{name}.json").exists()):
        document, tuning = (json.loads((folder / f"{name}{kind}.json").read_text()) for kind in ("", ".tuning"))
        if name in CLIFFS:
            cliffs[name] = document["results"]
            replace_rows(PAGE, "The cliff", [cliff_row(name, document["results"], tuning)])
        else:
            peer_name = next(iter(document["mean_speedups"]))
            header = ["M×N×K", "TFLOP/s", peer_name, "ratio", "error", "its error", "variant"]
            replace_table(PAGE, name, header, size_rows(document["results"]))
            replace_rows(PAGE, "Summary", [summary_row(name, document, tuning)])
    if list(cliffs) == CLIFFS:
        draw(cliffs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
