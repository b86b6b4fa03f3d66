"""Rewrite the tables and the chart of docs/benchmarks/gemm.md: `python benchmarks/gemm_report.py RESULTS`.

RESULTS is the folder that gemm_suite.py filled.
"""

import itertools
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from gemm_suite import SETS

PAGE = Path(__file__).parent.parent / "docs/benchmarks/gemm.md"
BEGIN, END = "<!-- Written by benchmarks/gemm_report.py -->", "<!-- End of what it writes -->"
Result = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])


def label(result: Result) -> str:
    problem = result["problem"]
    sides = "{m}³" if problem["m"] == problem["n"] == problem["k"] else "{m}×{n}×{k}"
    return (sides + ("" if problem["layout"] == "row,row" else " {layout}")).format(**problem)


def peer(result: Result) -> dict[str, float]:
    """The first peer is the vendor's library."""
    return next(iter(result["peers"].values()))


def peer_tflops(result: Result) -> float:
    return result["tflops"] * result["seconds"] / peer(result)["seconds"]


def ratio(speedup: float) -> str:
    return f"**{speedup:.2f}**" if round(speedup, 2) < 1 else f"{speedup:.2f}"


def summary_row(name: str, document: Result, tuning: Result) -> list[object]:
    speedups = [peer(result)["speedup"] for result in document["results"]]
    peer_name, mean = next(iter(document["mean_speedups"].items()))
    seconds = sum(result["tuning_seconds"] for result in tuning["results"]) / len(tuning["results"])
    return [f"[{name}](#{name})", len(speedups), peer_name, f"{mean:.2f}", ratio(min(speedups)), f"{seconds:.1f}"]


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
    runs = {
        name: [json.loads((folder / f"{name}{kind}.json").read_text()) for kind in ("", ".tuning")] for name in SETS
    }
    cliffs = {name: runs.pop(name) for name in SETS if name.startswith("cliff")}
    draw({name: document["results"] for name, (document, _) in cliffs.items()})
    parts = [
        "## Summary\n",
        table(
            ["set", "sizes", "peer", "geometric mean", "worst", "tuning, s a size"],
            (summary_row(name, *run) for name, run in runs.items()),
        ),
        "## The cliff\n\n![Throughput as one side moves through 992 to 1088](../charts/cliff.png)\n",
        table(
            ["set", "sizes tuned", "the faster at 1024³, TFLOP/s", "we keep", "at", "cuBLAS keeps"],
            (cliff_row(name, document["results"], tuning) for name, (document, tuning) in cliffs.items()),
        ),
        "## Every size\n",
    ]
    for name, (document, _) in runs.items():
        header = ["M×N×K", "TFLOP/s", next(iter(document["mean_speedups"])), "ratio", "error", "its error", "variant"]
        parts += [f"### {name}\n", table(header, size_rows(document["results"]))]
    page = PAGE.read_text()
    PAGE.write_text("\n".join([page[: page.index(BEGIN)] + BEGIN + "\n", *parts, page[page.index(END) :]]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
