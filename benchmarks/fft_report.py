"""Rewrite the tables of docs/benchmarks/fft.md: `python benchmarks/fft_report.py RESULTS`.

RESULTS is the folder that fft_suite.py filled.
"""

import json
import statistics
import sys
from pathlib import Path

from fft_suite import SETS
from gemm_report import Result, ratio, table

PAGE = Path(__file__).parent.parent / "docs/benchmarks/fft.md"
BEGIN = "<!-- Written by benchmarks/fft_report.py -->"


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


def main(folder: Path) -> None:
    results = {
        name: [
            r
            for part in range(len(s.parts))
            for r in json.loads((folder / f"{name}-{part}.json").read_text())["results"]
        ]
        for name, s in SETS.items()
    }
    ratios = {name: speedups(name, results) for name in SETS}
    summary = (
        (name, len(found), peer, ratio(statistics.geometric_mean(found)), ratio(min(found)))
        for name in SETS
        for peer, found in ratios[name].items()
    )
    host = (
        (label(r), *map(micros, (r["seconds"], r["with_copies"]["seconds"], r["peers"]["SciPy"]["seconds"])))
        for r in results["single"][::2]
    )
    parts = [
        "## Summary\n",
        table(["set", "sizes", "peer", "geometric mean", "worst"], summary),
        "## Against the CPU\n",
    ]
    parts += [table(["length", "µs on the H100", "with the copies", "SciPy"], host), "## Every size\n"]
    for name, found in results.items():
        times = [r["with_copies"]["seconds"] if name == "cpu" else r["seconds"] for r in found]
        rows = (
            (
                label(r),
                micros(seconds),
                *map(ratio, peers),
                f"{r['error']:.1e}",
                f"`{r['config']['schedule']}`" + (", fused" if r["config"].get("lag") else ""),
            )
            for r, seconds, *peers in zip(found, times, *ratios[name].values(), strict=True)
        )
        parts += [f"### {name}\n", table(["size", "µs", *ratios[name], "error", "schedule"], rows)]
    page = PAGE.read_text()
    PAGE.write_text("\n".join([page[: page.index(BEGIN)] + BEGIN + "\n", *parts]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
