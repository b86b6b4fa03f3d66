"""What `--cluster` with one worker costs over the plain command: `python benchmarks/cluster_cost.py [JOB...]`.

The tables are resampled from the public data under $AUTOTUNE_TEST_DATA. It needs Linux, and 8 GB of temporary files.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from os import environ
from pathlib import Path

import h5py
from distributed import Client
from similarity_suite import hmp_table, tree_files

ROOT = Path(__file__).parent.parent
SAMPLES, SQUARE = 84_000, 42_000
TUNING = "gemm --size 256,384,512,640 --sampler random --seed 0 --trials 500"
JOBS = ("tuning", "square", "against", "memory")


def table(path: Path, count: int) -> Path:
    """Write a BIOM table of `count` resampled 16S samples."""
    features, counts = hmp_table(count)
    with h5py.File(path, "w") as file:
        file["observation/ids"], file["sample/ids"] = features, [f"s{n}" for n in range(count)]
        for part in ("data", "indices", "indptr"):
            file[f"sample/matrix/{part}"] = getattr(counts, part)
    return path


def against(folder: Path, rows: int) -> str:
    """The arguments for `rows` samples against the rest. With no symmetry, both commands compute the same pairs."""
    first, second = table(folder / "rows.biom", rows), table(folder / "columns.biom", SAMPLES - rows)
    return "distances {} --against {} --tree {} --ids {} -o d.npy".format(first, second, *tree_files("gg13"))


def measure(arguments: str) -> tuple[float, float]:
    """Run a command with empty tables and caches. Returns its wall seconds and the client's peak resident GB."""
    with tempfile.TemporaryDirectory() as folder:
        started, kilobytes = time.monotonic(), 0
        command = [sys.executable, ROOT / "cli.py", *arguments.split(), "--device", "cpu", "--tuned", "tuned"]
        with Path(folder, "log").open("w+") as log:
            client = subprocess.Popen(
                command, cwd=folder, env=environ | {"AUTOTUNE_CACHE": folder}, stdout=log, stderr=log
            )
            while client.poll() is None:
                with suppress(IndexError):  # it has just ended
                    kilobytes = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{client.pid}/status").read_text())[0])
                time.sleep(0.1)
        if client.returncode:
            sys.exit(Path(folder, "log").read_text())
        return time.monotonic() - started, kilobytes * 1024 / 1e9


@contextmanager
def scheduler() -> Iterator[str]:
    """Start a `dask scheduler` and one `dask worker` on loopback, and yield the scheduler's address."""
    options = [
        "--scheduler-file=scheduler.json",
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
    ]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        env = environ | {"AUTOTUNE_CACHE": folder, "PYTHONPATH": str(ROOT)}
        for role in (["scheduler", "--port=0"], ["worker", "--no-nanny"]):
            command = [sys.executable, "-m", "dask", *role, *options]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        with Client(scheduler_file=str(Path(folder, "scheduler.json"))) as client:
            client.wait_for_workers(1, timeout=60)
            address = client.scheduler.address
        yield address


def compare(job: str, arguments: str) -> None:
    plain, local = measure(arguments), measure(f"{arguments} --cluster local")
    with scheduler() as address:
        joined = measure(f"{arguments} --cluster {address}")
    for way, (seconds, peak) in {"plain": plain, "local": local, "ADDRESS": joined}.items():
        print(f"{job:8} {way:8} {seconds:6.1f} s {seconds / plain[0] - 1:+7.1%} {peak:5.2f} GB", flush=True)


def main() -> None:
    jobs = sys.argv[1:] or JOBS
    with tempfile.TemporaryDirectory() as folder:
        if "tuning" in jobs:
            compare("tuning", TUNING)
        if "square" in jobs:
            samples = table(Path(folder, "all.biom"), SQUARE)
            compare("square", "distances {} --tree {} --ids {} -o d.npy".format(samples, *tree_files("gg13")))
        if "against" in jobs:
            compare("against", against(Path(folder), SAMPLES // 2))
        if "memory" in jobs:  # the same number of samples, for a matrix of a fifth the size
            compare("memory", against(Path(folder), SAMPLES // 20))


if __name__ == "__main__":
    main()
