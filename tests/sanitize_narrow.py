"""Runs a variant on each kind of narrow operands, in products small enough for racecheck, which is very slow.

compute-sanitizer --report-api-errors no --tool racecheck python tests/sanitize_narrow.py weight_only_wgmma [DEVICE]
"""

import sys

from support import random_config
from test_narrow_kernels import OWN

from autotune.backends.discovery import open_device, select
from autotune.kernels.gemm.family import GEMM

SIZES = [(3, 70, 1300), (19, 134, 260)]  # The first wraps around a ring of stages, and the second has edge tiles.


def main(name, request="cuda"):
    device, (cls,) = select(request), [cls for cls in GEMM.variants if cls.name == name]
    for seed, options in enumerate(OWN[name]):
        if cls(device, GEMM.problem(2, **options), {}).why_unsupported():
            continue
        config = random_config(cls, device, GEMM.problem(64, aligned="abc", **options), seed)
        for problem in (GEMM.problem(size, aligned="abc", **options) for size in SIZES):
            if plan := GEMM.plan(device, problem, config):
                harness = GEMM.harness(open_device(device), problem)
                harness.quick_check(harness.launcher(plan))
                print(f"{problem} is right", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
