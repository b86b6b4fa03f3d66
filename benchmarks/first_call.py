"""Times the first call of a new process with a warm cache: `python benchmarks/first_call.py DEVICE`.

The clock starts once the backend is imported and has made a context, and stops when the result has arrived.
"""

import statistics
import subprocess
import sys

SETUP = {
    "cuda": "import cupy; a = cupy.ones((1024, 1024), 'float32'); a[0, 0].get()",
    "opencl": (
        "import numpy, autotune.backends.discovery as d; d.open_device(d.select(DEVICE)); "
        "a = numpy.ones((1024, 1024), 'float32')"
    ),
}
CALL = """
import time
start = time.perf_counter()
import autotune
kernel = autotune.load("gemm", 1024, device=DEVICE)
assert float(kernel(a, a)[0, 0]) == 1024
print(time.perf_counter() - start, kernel.origin)
"""


def main(device: str) -> None:
    script = f"DEVICE = {device!r}\n{SETUP['cuda' if device.startswith('cuda') else 'opencl']}{CALL}"
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(4)]
    first, *later = (float(seconds) for seconds, _ in runs)
    print(f"first call on {device}, origin {runs[0][1]}: {statistics.median(later):.3f} s; {first:.3f} s in run 1")


if __name__ == "__main__":
    main(*sys.argv[1:])
