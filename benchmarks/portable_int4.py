"""Sets int4 through OpenCL against our CUDA kernels on the same card: `python benchmarks/portable_int4.py`.

The OpenCL side is first tuned into $AUTOTUNE_TUNED.
"""

from statistics import geometric_mean

import layer_shapes as shapes
from signals import against_cuda

import autotune
from autotune.backends.discovery import select

SIZES, SECONDS = shapes.sizes([1], shapes.LAYER_SET[1:4]), 5  # of tuning a size

if __name__ == "__main__":
    device, speeds = select("opencl:gpu"), []
    autotune.tune("gemm", SIZES, device=device, budget=SECONDS * len(SIZES), layout="row,col", **shapes.INT4)
    for size in SIZES:
        seconds, peer, speed = against_cuda(device, shapes.narrow_product(size, shapes.INT4))
        print(f"  {'x'.join(map(str, size))}: {1e6 * seconds:.1f} us, {speed:.3f}x {peer}")
        speeds.append(speed)
    print(f"int4 through OpenCL: {geometric_mean(speeds):.3f}x")
