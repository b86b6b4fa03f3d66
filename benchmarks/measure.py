"""Measures the figures of a page of the docs: `python benchmarks/measure.py PAGE RESULTS [STEP...]`.

It runs the page's steps for the GPU, or with `--cpu` those for the CPU, one after another. Each starts with an empty
folder of tables, and its output goes to RESULTS/PAGE/STEP.log. Some read public data from $AUTOTUNE_TEST_DATA.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).absolute().parent
EXPLAIN = "peak_memory.py autotune explain gemm"
REFERENCE_BLAS = "/usr/lib/x86_64-linux-gnu/blas/libblas.so.3"
TOKENS = {
    "bert": (700, 6000),
    "gpt2": (1000, 3000, 13000),
    "vit": (197, 1576, 5910, 12017, 19700),
    "llama": (200, 400, 700, 1000, 1600, 2400, 6000),
}

# A step is `autotune` or a script of this folder, with its arguments. It runs in the page's folder of results.
PAGES = {
    "gemm": {
        "layers": "layers.py --json layers.json",
        "complex64": "autotune bench gemm --dtype complex64 --size 512,1024,2049,4096 --no-naive",
        "complex128": "autotune bench gemm --dtype complex128 --size 512,1024,2049,4096 --no-naive",
        "complex-split": "autotune bench gemm --dtype complex64 --precision split --size 2049,4096 --no-naive",
        "tf32": "autotune bench gemm --precision tf32 --size 2048,3072,4096,6144,8192 --no-naive",
        "naive": "autotune bench gemm --size 1024,4096",
        "half-types": "half_types.py",
        "call-overhead": "call_overhead.py",
        "first-call": "first_call.py cuda",
        "first-call-opencl": "first_call.py opencl:gpu",
        "memory": "peak_memory.py autotune gemm --size 8192 --budget 8",
        "tuned": "gemm_suite.py .",
        "cpu-first-call": "first_call.py cpu",
        "cpu-tuned": "gemm_suite.py . cpu-float32 cpu-float64 cpu-others-float32 cpu-others-float64",
    },
    "dispatch": {
        "untuned": "dispatch_suite.py .",
        "cpu-choosing": "dispatch_cost.py h100",
        "cpu-shapes": "dispatch_cost.py cpu",
    },
    "quantized": {
        "cuda": "narrow.py --json narrow.json",
        "opencl": "portable_int4.py",
        "cpu": "autotune bench gemm --device cpu --quantized int4 --size 1x4096x4096,1x28672x4096,1x4096x14336",
    },
    "models": {
        "speed": "models.py --skip 'compile-*' --json speed.json",
        "lengths": "models.py " + " ".join(f"eager-{model}-{n}" for model, counts in TOKENS.items() for n in counts),
        "compiling": "models.py 'compile-*' --json compiling.json",
        "cpu-offload": "offload_replay.py",
        "cpu-perplexity": "quantized_model.py",
    },
    "fft": {"tuned": "fft_suite.py .", "cpu-tuned": "fft_suite.py . cpu", "cpu-scipy": "scipy_backend.py"},
    "signals": {
        "untuned": "signals.py",
        "tuned": "signals.py circular-short circular-long linear image dct spectrogram --tune 4",
        "opencl": "signals.py circular-short circular-long linear dct spectrogram --opencl",
        "cpu": "signals.py cpu-linear cpu-dct",
    },
    "similarity": {
        "pairs": "similarity_suite.py .",
        "nearest": "nearest_suite.py gpu 250000 250000",
        "cpu-pairs": "similarity_suite.py . cpu cpu-dense",
        "cpu-commands": "similarity_suite.py . cpu-command cpu-tenfold",
        "cpu-nearest": "nearest_suite.py cpu 50000 250000",
        "cpu-unifrac": "unifrac_peer.py",
        "cpu-cluster": "cluster_cost.py",
    },
    "export": {
        "blas": "blas.py blas --target h100 --seconds 0.2 --pairs 1",
        "export": "autotune export gemm --dtype float32,float16 -o kernels",
        "float32": "exported_gemm.py kernels float32",
        "float16": "exported_gemm.py kernels float16",
        "cpu-openblas": "blas.py cpu-blas --device cpu --seconds 1",
        "cpu-reference": f"blas.py cpu-blas --device cpu --seconds 1 --blas {REFERENCE_BLAS} --largest 2048",
    },
    "tuning": {
        "race": "kernel_tuner_race.py",
        "cpu-sampler": "sampler_replay.py $AUTOTUNE_TEST_DATA/search_spaces",
        "cpu-function": "large_space.py cpu function",
        "cpu-list": "large_space.py cpu list",
    },
    "why-sizes-are-slow": {
        "rows": f"{EXPLAIN} --all --sweep m=992:1088 --plot rows.png",
        "columns": f"{EXPLAIN} --all --sweep m=992:1088 --layout col,col --plot columns.png",
        "float16": f"{EXPLAIN} --all --sweep n=992:1088 --dtype float16 --plot float16.png",
        "waves": f"{EXPLAIN} --all --sweep m=512:1536:3 --budget 25 --plot waves.png",
        "1025": f"{EXPLAIN} --all --size 1025 --plot 1025.png",
    },
}


def run(command: str, log: Path) -> int:
    words = shlex.split(os.path.expandvars(command))
    if words[0].endswith(".py"):
        words = [sys.executable, str(HERE / words[0]), *words[1:]]
    with tempfile.TemporaryDirectory() as tuned, log.open("w") as file:
        environment = os.environ | {"AUTOTUNE_TUNED": tuned}
        return subprocess.run(words, cwd=log.parent, env=environment, stdout=file, stderr=subprocess.STDOUT).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("page", choices=PAGES)
    parser.add_argument("results", type=Path, help="a folder")
    parser.add_argument("steps", nargs="*", metavar="STEP", help="run only these")
    parser.add_argument("--cpu", action="store_true", help="run the steps whose names start with cpu")
    options = parser.parse_args()
    steps, folder, failed = PAGES[options.page], options.results / options.page, False
    if not set(options.steps) <= steps.keys():
        parser.error(f"the steps of {options.page} are {', '.join(steps)}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.steps or [name for name in steps if name.startswith("cpu") == options.cpu]:
        start = time.perf_counter()
        status = run(steps[name], log := folder / f"{name}.log")
        print(f"{log}: {'failed' if status else 'done'} in {time.perf_counter() - start:.0f} s", flush=True)
        failed |= bool(status)
    sys.exit(failed)


if __name__ == "__main__":
    main()
