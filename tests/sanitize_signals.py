"""Runs each kind of pass that has a callback, and the direct convolution, on signals small enough for racecheck.

compute-sanitizer --report-api-errors no --tool racecheck python tests/sanitize_signals.py [DEVICE]
"""

import sys

from signal_cases import CASES, FUSED, config_for, convolution, transform

from autotune.backends.discovery import open_device, select

FUSED_CASES = [
    transform("dct2", 2**16, FUSED["schedule"], batch=9),
    transform("stft", 2**16, FUSED["schedule"], hop=5000, power=2, batch=9),
    convolution(10**5, 20000, "full", FUSED["schedule"], filters=3),
]


def main(request="cuda"):
    device = select(request)
    runs = [(case, config_for(device, *case, "stockham")) for case in CASES]
    runs += [(case, FUSED) for case in FUSED_CASES if device.backend == "cuda"]
    for (family, problem, _), config in runs:
        harness = family.harness(open_device(device), problem)
        harness.quick_check(harness.launcher(family.variant(device, problem, config).plan()))
        print(f"{problem} is right", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
