"""Times convolution, the DCT and the spectrogram: `python benchmarks/signals.py [SET...] [--tune SECONDS]`.

Both sides are whole calls on the same arrays, and are timed in turns. Where a peer has several functions, the fastest
counts. A circular convolution keeps its filter's spectrum on both sides, and a linear one on neither. `--tune` first
tunes each row into $AUTOTUNE_TUNED. `--opencl` sets the card's OpenCL kernels against its CUDA ones instead.
"""

import argparse
import json
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import autotune
from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.kernels.families import family_of
from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.convolution.problem import ConvolutionProblem
from autotune.kernels.fft.family import FFT
from autotune.paths import tuned_folder
from autotune.search.timing import interleave, with_cooldown
from autotune.search.tuner import Settings, Tuner
from autotune.study.measure import Setup, launch_timer
from autotune.study.signal_peers import Call, convolution_calls, stft_calls, trigonometric_calls, whole_call_timer

MOST_ERROR = 1e-5  # between the two sides


def circular(*lengths: int) -> list[Any]:
    return [CONVOLUTION.problem(n, "complex64", n, "circular", 2**25 // n) for n in lengths]


def linear(*rows: tuple[Any, Any, int]) -> list[Any]:
    return [CONVOLUTION.problem(size, "float32", taps, "same", batch) for size, taps, batch in rows]


def dct(*rows: tuple[Any, int]) -> list[Any]:
    return [FFT.problem(size, batch=batch, transform="dct") for size, batch in rows]


def spectrograms(*rows: tuple[int, int, int, int]) -> list[Any]:
    return [
        (FFT.problem(n, batch=count * (length // hop + 1), transform="stft", hop=hop, power=2), count, length)
        for count, length, n, hop in rows
    ]


SETS = {
    "circular-short": circular(256, 1024, 4096),
    "circular-long": circular(16384, 131072),
    "linear": linear((524288, 255, 64), (524288, 2049, 64), (4096, 4096, 8192)),
    "image": linear(((4096, 4096), 63, 1)),
    "dct": dct((1024, 32768), ((4096, 4096), 1)),
    "spectrogram": spectrograms((64, 480000, 400, 160)),
    "other-circular-short": circular(360, 1000, 3072),
    "other-circular-long": circular(20000, 65536, 500000),
    "other-linear": linear((10**7, 17, 3), (441000, 1001, 50), (10**6, 30001, 24), (3000, 500, 10000)),
    "other-image": linear(((3000, 5000), (31, 101), 1), ((1080, 1920), 7, 8), ((256, 256, 256), 15, 1)),
    "other-dct": dct((1000, 30000), (4099, 4000), ((1080, 1920), 8)),
    "other-spectrogram": spectrograms((16, 1323000, 2048, 512), (100, 160000, 512, 128), (32, 800000, 441, 220)),
    "cpu-linear": linear((524288, 255, 16), (10**6, 2049, 4), (10**6, 30001, 4), (10**6, 9, 4)),
    "cpu-dct": dct((1024, 4096), ((2048, 2048), 1)),
}


def calls(device: Device, problem: Any, *signals: int) -> tuple[Call, dict[str, Call]]:
    """Gives our call and the peers'."""
    library = "SciPy" if device.kind == "cpu" else "CuPy"
    arrays: Any = np if device.kind == "cpu" else import_module("cupy")

    def random(*shape: int) -> Any:
        reals = arrays.random.default_rng(len(shape)).standard_normal((*shape, 2 - problem.real), problem.real_dtype)
        return reals.view(problem.dtype).reshape(shape)

    if signals:
        torch = import_module("torch")
        x = torch.from_dlpack(random(*signals))
        window = torch.hann_window(problem.shape[0], device=x.device)
        ours = partial(autotune.signal.stft, x, problem.shape[0], problem.hop, window=window, power=2)
        return ours, stft_calls(problem, x, window, center=True)
    x, axes = random(problem.batch, *problem.shape), range(1, len(problem.shape) + 1)
    if not isinstance(problem, ConvolutionProblem):
        return partial(autotune.fft.dctn, x, axes=axes, device=device), trigonometric_calls(problem, x, library)
    h = random(1, *problem.taps)
    ours = partial(autotune.signal.fftconvolve, x, h, problem.mode, axes, device=device)
    if problem.circular:
        ours = partial(
            autotune.load("convolution", problem.shape, filter=h[0], mode="circular", batch=problem.batch), x
        )
    return ours, convolution_calls(problem, x, h, library)


def against_peers(device: Device, problem: Any, *signals: int) -> tuple[float, str, float]:
    ours, peers = calls(device, problem, *signals)
    for peer in peers.values():
        mine, theirs = ours(), peer()
        assert float((abs(mine - theirs) ** 2).sum() / (abs(theirs) ** 2).sum()) < MOST_ERROR**2
    timers = [with_cooldown(device, whole_call_timer(device, call)) for call in (ours, *peers.values())]
    mine, *theirs = interleave(timers, 0.2, (7, 25))
    name, timing = min(zip(peers, theirs, strict=True), key=lambda pair: pair[1].seconds)
    return mine.seconds, name, timing.ratio(mine)


def against_cuda(device: Device, problem: Any, *_: int) -> tuple[float, str, float]:
    timers = []
    for setup in (Setup(family_of(problem), each, tuned_folder(None)) for each in (device, select("cuda"))):
        harness = setup.harness(problem)
        harness.quick_check(launch := harness.launcher(setup.choose(problem).plan))
        timers.append(launch_timer(harness, launch))
    mine, theirs = interleave(timers, 0.2, (7, 25))
    return mine.seconds, "our CUDA", theirs.ratio(mine)


def extra_memory(device: Device, problem: ConvolutionProblem) -> float:
    """The workspace and the filter's spectrum, as a share of the input."""
    plan: Any = Setup(CONVOLUTION, device, tuned_folder(None)).choose(problem).plan
    return float((plan.workspace_bytes(problem.sizes) + plan.filter_bytes) / problem.array_bytes[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", help=" ".join(SETS))
    parser.add_argument("--tune", type=float, default=0, metavar="SECONDS", help="for each row")
    parser.add_argument("--opencl", action="store_true")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments, results = parser.parse_args(), {}
    for name in arguments.sets or [name for name in SETS if not name.startswith("cpu")]:
        device = select("cpu" if name.startswith("cpu") else "opencl:gpu" if arguments.opencl else "cuda")
        rows = [row if isinstance(row, tuple) else (row,) for row in SETS[name]]
        if arguments.tune:
            problems, settings = [problem for problem, *_ in rows], Settings(arguments.tune * len(rows))
            list(
                Tuner(family_of(problems[0]), device, problems, tuned_folder(None), settings).run(
                    lambda _: None, time.monotonic()
                )
            )
        results[name] = found = []
        for problem, *signals in rows:
            seconds, peer, speedup = (against_cuda if arguments.opencl else against_peers)(device, problem, *signals)
            memory = f", {extra_memory(device, problem):.2%} more memory" if family_of(problem) is CONVOLUTION else ""
            print(f"  {problem}: {1e6 * seconds:.0f} us, {speedup:.2f}x {peer}{memory}", flush=True)
            found.append({"problem": str(problem), "seconds": seconds, "peer": peer, "speedup": speedup})
        print(f"{name} on {device.name}: {geometric_mean(row['speedup'] for row in found):.2f}x", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
