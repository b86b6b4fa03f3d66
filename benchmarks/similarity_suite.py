"""Tune and time the published similarity sets: `python benchmarks/similarity_suite.py RESULTS [SET...]`.

The tables are made, as BIOM files, from the public data under $AUTOTUNE_TEST_DATA. Winners go to $AUTOTUNE_TUNED.
"""

import functools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
from gemm_suite import run
from scipy import sparse

from autotune.backends.discovery import select
from autotune.formats.samples import load_samples
from autotune.formats.trees import load_tree
from autotune.kernels.similarity.measure import Measure
from autotune.kernels.similarity.metrics import META_STORMS, METRICS
from autotune.paths import tuned_folder
from autotune.runtime.comparison import Comparison
from autotune.search.timing import interleave

CLI = Path(__file__).parent.parent / "cli.py"
DATA = Path(os.environ["AUTOTUNE_TEST_DATA"], "similarity")
SCRATCH = tempfile.TemporaryDirectory()
READS = 100_000  # in a resampled shotgun sample

# The table, the device, and the seconds of tuning.
PAIR_STAGES = {
    "cuda": ("hmp", "cuda", 24),
    "opencl": ("hmp", "opencl:gpu", 20),
    "dense": ("shotgun", "cuda", 14),
    "cpu": ("hmp", "cpu", 60),
    "cpu-dense": ("shotgun", "cpu", 30),
}
# The table, the device, and how many times the command is run.
COMMANDS = {
    "command": ("hmp", "gpu", 5),
    "tenfold": ("62050", "gpu", 1),
    "cpu-command": ("hmp", "cpu", 5),
    "cpu-tenfold": ("62050", "cpu", 1),
}


def tree_files(name: str) -> tuple[Path, Path]:
    return DATA / "trees" / name / "order.txt.gz", DATA / "trees" / name / "id.txt.gz"


def resampled(rows: sparse.csr_array, count: int, reads: np.ndarray) -> sparse.csr_array:
    """Make `count` distinct samples, each a multinomial draw of reads from one of the rows."""
    rng, drawn = np.random.default_rng(0), rows[np.arange(count) % rows.shape[0]]
    for number, counts in enumerate(np.split(drawn.data, drawn.indptr[1:-1])):
        counts[:] = rng.multinomial(reads[number % len(reads)], counts / counts.sum())
    drawn.eliminate_zeros()
    return drawn


def hmp_table(count: int | None = None) -> tuple[list[str], sparse.csr_array]:
    """The 16S table's features and counts, resampled to `count` samples if that is given."""
    stored = np.load(DATA / "hmp_gg13_csr.npz")
    counts = sparse.csr_array((stored["counts"] * 1.0, stored["indices"], stored["indptr"]))
    return stored["features"].tolist(), resampled(counts, count, counts.sum(axis=1).astype(int)) if count else counts


def write_table(name: str, path: Path) -> None:
    """A number names that many 16S samples."""
    if name == "shotgun":
        loaded = load_tree(*tree_files("metaphlan2"))
        with warnings.catch_warnings(action="ignore"):
            abundances = load_samples(DATA / "cases" / "mpa2_ibd110" / "table.tsv.gz", loaded).abundances
        features = list(loaded.leaves)
        counts = resampled(abundances[:, list(loaded.leaves.values())], 5000, np.array([READS]))
    else:
        features, counts = hmp_table(int(name) if name.isdigit() else None)
    with h5py.File(path, "w") as file:
        file["observation/ids"], file["sample/ids"] = features, [f"sample{number}" for number in range(counts.shape[0])]
        for part in ("data", "indices", "indptr"):
            file.create_dataset(f"sample/matrix/{part}", data=getattr(counts, part), compression="gzip")


@functools.cache
def table_arguments(name: str) -> str:
    """Write a table as BIOM, and return the arguments for it and its tree."""
    write_table(name, path := Path(SCRATCH.name, f"{name}.biom"))
    tree, ids = tree_files("metaphlan2" if name == "shotgun" else "gg13")
    return f"{path} --tree {tree} --ids {ids}"


def resources_of(command: list[str | Path]) -> dict[str, float]:
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0
    return {"seconds": time.perf_counter() - start, "peak_resident_gb": usage.ru_maxrss / 2**20}


def time_command(table: str, device: str, name: str = "distances") -> dict[str, float]:
    """A new process starts the command, since Linux counts a parent's peak memory as its child's."""
    output = Path(SCRATCH.name, "distances.npy" if name == "distances" else "hits.tsv")
    command = [sys.executable, CLI, name, *table_arguments(table).split(), "--device", device, "-o", output]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        resources = pool.submit(resources_of, command).result()
    size = output.stat().st_size
    output.unlink()
    return resources | {"output_gb": size / 2**30}


def compare_metrics() -> dict[str, dict[str, float]]:
    """Times the pair stage of each metric on the 16S table, with its finish, in turns and with no tuning."""
    (table, _, tree, _, ids), timers = table_arguments("hmp").split(), {}
    for metric in METRICS:
        measure = Measure.of(metric=metric.name, **({"tree": tree, "ids": ids} if metric.has_tree else {}))
        comparison = Comparison.of(*measure.collect(table), select(None), tuned_folder(None))
        runner, (samples, _) = comparison.runner, comparison.sides
        out = runner.buffer("distances", 4 * len(samples) ** 2)
        (launch := functools.partial(runner.run, samples, 0, len(samples), samples, out, len(samples)))()
        timers[metric.name] = runner.context.make_timer(runner.stream, launch, 1)
    timings = dict(zip(timers, interleave([*timers.values()], 1, (3, 15)), strict=True))
    return {name: {"seconds": t.seconds, "speed": timings[META_STORMS.name].ratio(t)} for name, t in timings.items()}


def main(results: Path, names: list[str]) -> None:
    results.mkdir(parents=True, exist_ok=True)
    for name in names or [name for name in (*PAIR_STAGES, "metrics", *COMMANDS) if not name.startswith("cpu")]:
        if name == "metrics":
            (results / "metrics.json").write_text(json.dumps(compare_metrics()))
        elif name in COMMANDS:
            table, device, runs = COMMANDS[name]
            (results / f"{name}.json").write_text(json.dumps([time_command(table, device) for _ in range(runs)]))
        else:
            table, device, budget = PAIR_STAGES[name]
            run(
                f"similarity {table_arguments(table)} --device {device} --budget {budget}",
                results / f"{name}.tuning.json",
            )
            run(f"bench similarity {table_arguments(table)} --device {device}", results / f"{name}.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
