"""Times the exported BLAS on host arrays: `python benchmarks/blas.py FOLDER [--device DEVICE | --target NAME]`.

It exports to FOLDER, builds, and measures the thresholds. Then it times a new process's first call, and squares
against the host's BLAS alone and against NVBLAS if that is installed. The host's BLAS is NumPy's OpenBLAS unless
`--blas` names another. The two sides take turns on the same arrays, and a ratio is the median over such pairs.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import time
from ctypes import byref, c_int, c_void_p
from pathlib import Path

import numpy as np

DTYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
SQUARES = [4 << doublings for doublings in range(12)]
NVBLAS_SQUARES, FIRST_SQUARE = (4096, 8192), 1024
LARGEST_REPEATED, SAMPLE_SECONDS = 512, 2e-3  # A quick call is repeated for about that long.
STARTED = time.perf_counter()
SITE = Path(np.__file__).parent.parent

# Python's own overhead would hide 50 ns, so the calls are repeated in C.
REPEATER = """
void repeat(void (*gemm)(), int count, int *n, void *one, void *a, void *b, void *zero, void *c) {
  while (count--) gemm("N", "N", n, n, n, one, a, n, b, n, zero, c, n, 1L, 1L);
}
"""
# NumPy's OpenBLAS has other names, and 64-bit integers.
NUMPY_GEMM = """
void scipy_Xgemm_64_();
void Xgemm_(char *s, char *t, int *m, int *n, int *k, void *alpha, void *a, int *lda, void *b, int *ldb, void *beta,
            void *c, int *ldc) {
  long x[] = {*m, *n, *k, *lda, *ldb, *ldc};
  scipy_Xgemm_64_(s, t, x, x + 1, x + 2, alpha, a, x + 3, b, x + 4, beta, c, x + 5, 1L, 1L);
}
"""


def shared_library(path: Path, source: str, *libraries: object) -> Path:
    command = ["cc", "-std=c99", "-O2", "-shared", "-fPIC", "-xc", "-", "-xnone", *map(str, libraries), "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def numpy_blas(folder: Path) -> Path:
    (openblas,) = SITE.glob("numpy.libs/*openblas*")
    source = "".join(NUMPY_GEMM.replace("X", letter) for letter in DTYPES)
    return shared_library(folder / "libnumpy_blas.so", source, openblas, f"-Wl,-rpath,{openblas.parent}")


def open_nvblas(folder: Path, blas: Path) -> ctypes.CDLL | None:
    found = [*SITE.glob("nvidia/**/libnvblas.so*"), *Path("/usr/local/cuda/lib64").glob("libnvblas.so*")]
    if not found:
        return None
    (settings := folder / "nvblas.conf").write_text(
        f"NVBLAS_CPU_BLAS_LIB {blas}\nNVBLAS_GPU_LIST 0\nNVBLAS_AUTOPIN_MEM_ENABLED\n"
    )
    os.environ["NVBLAS_CONFIG_FILE"] = str(settings)
    return ctypes.CDLL(str(found[0]))


class Square:
    """A product of two squares, which any library can be timed on."""

    def __init__(self, folder: Path, letter: str, side: int) -> None:
        self.name, self.side = f"{letter}gemm_", side
        self._repeat = ctypes.CDLL(str(folder / "librepeat.so")).repeat
        values = np.random.default_rng(0).random(2 * 10007, np.finfo(DTYPES[letter]).dtype).view(DTYPES[letter])
        self.a, self.b, self.c = (np.resize(values[start:], (side, side)) for start in range(3))
        self._one, self._zero = np.ones(1, values.dtype), np.zeros(1, values.dtype)

    def seconds(self, library: ctypes.CDLL, count: int = 1) -> float:
        arrays = [c_void_p(x.ctypes.data) for x in (self._one, self.b, self.a, self._zero, self.c)]
        function, side = getattr(library, self.name), byref(c_int(self.side))
        start = time.perf_counter()
        self._repeat(function, count, side, *arrays)
        return (time.perf_counter() - start) / count

    def verified_seconds(self, library: ctypes.CDLL) -> float:
        rows = [0, self.side // 2, -1]
        self.c[rows] = np.nan
        seconds = self.seconds(library)
        np.testing.assert_allclose(self.c[rows], self.a[rows] @ self.b, rtol=1e-4)
        return seconds

    def race(self, ours: ctypes.CDLL, theirs: ctypes.CDLL, budget: float, least_pairs: int) -> str:
        self.verified_seconds(ours)  # It may compile.
        count = 1
        while self.side <= LARGEST_REPEATED and self.seconds(ours, count) * count < SAMPLE_SECONDS:
            count *= 2
        pairs, deadline = [], time.perf_counter() + budget
        while len(pairs) < least_pairs or time.perf_counter() < deadline:
            step = -1 if len(pairs) % 2 else 1
            pairs.append([self.seconds(library, count) for library in (ours, theirs)[::step]][::step])
        mine, other = (statistics.median(side) * 1e6 for side in zip(*pairs, strict=True))
        ratio, more = statistics.median(y / x for x, y in pairs), statistics.median(x - y for x, y in pairs)
        extra = f", {more * 1e9:+.0f} ns" if mine < 2 else ""
        return f"{self.name} {self.side}: {mine:,.3f} us against {other:,.3f}, {ratio:.2f}x{extra} ({len(pairs)} pairs)"


def make_context(dialect: str) -> None:
    """Makes the driver's context, on its first device."""
    found = c_void_p()
    if dialect == "cuda":
        driver = ctypes.CDLL("libcuda.so.1")
        assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(byref(found), 0)
    elif dialect == "hip":
        assert not ctypes.CDLL("libamdhip64.so").hipFree(None)
    else:
        driver, device = ctypes.CDLL("libOpenCL.so.1"), c_void_p()
        assert not driver.clGetPlatformIDs(1, byref(found), None)
        assert not driver.clGetDeviceIDs(found, ctypes.c_uint64(2**32 - 1), 1, byref(device), None)
        assert driver.clCreateContext(None, 1, byref(device), None, None, None)


def time_first_call(folder: Path, dialect: str, letter: str) -> None:
    library, square = ctypes.CDLL(str(folder / "build/libautotune_blas.so")), Square(folder, letter, FIRST_SQUARE)
    start = time.perf_counter()
    make_context(dialect)
    context, first, second = time.perf_counter() - start, square.seconds(library), square.verified_seconds(library)
    print(f"{square.name} {square.side}: context {context:.3f} s, first call {first:.3f} s, second call {second:.3f} s")


def stage(title: str) -> None:
    print(f"\n[{time.perf_counter() - STARTED:.0f} s] {title}")


def prepare(arguments: argparse.Namespace) -> Path:
    """Exports, builds and measures. Gives the host's BLAS."""
    folder, built = arguments.folder, arguments.folder / "build"
    where = ["--target", arguments.target] if arguments.target else ["--device", arguments.device]
    export = [sys.executable, Path(__file__).parent.parent / "cli.py", "export", "gemm", "--blas", "-o", folder]
    dtypes = ",".join(np.dtype(DTYPES[letter]).name for letter in arguments.types)
    subprocess.run([*export, "--dtype", dtypes, *where * bool(where[1])], check=True)
    targets = ["--target", "autotune_blas", "autotune_blas_measure", "-j", str(os.cpu_count())]
    for options in (["-S", folder, "-B", built], ["--build", built, *targets]):
        subprocess.run(["cmake", *options], check=True, stdout=subprocess.DEVNULL)
    shared_library(folder / "librepeat.so", REPEATER)
    blas = arguments.blas or numpy_blas(folder)
    stage("Thresholds")
    subprocess.run([built / "autotune_blas_measure", blas], check=True)
    return blas


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--device")
    parser.add_argument("--target", help="exports without checking stale entries on the device")
    parser.add_argument("--blas", type=Path, help="the host's BLAS, as the path of a library")
    parser.add_argument("--types", nargs="+", choices=DTYPES, default=["s", "d"], help="the BLAS's letters")
    parser.add_argument("--largest", type=int, default=SQUARES[-1], help="the largest square")
    parser.add_argument("--seconds", type=float, default=2, help="for each square")
    parser.add_argument("--pairs", type=int, default=3, help="the fewest for a square, against the host's BLAS")
    parser.add_argument("--first-call", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder
    if arguments.first_call:
        return time_first_call(folder, arguments.first_call, arguments.types[0])

    sys.stdout.reconfigure(line_buffering=True)
    blas = prepare(arguments)
    dialect = (folder / "CMakeLists.txt").read_text().partition(".\n")[0].split()[-1]
    host, ours = ctypes.CDLL(str(blas)), ctypes.CDLL(str(folder / "build/libautotune_blas.so"))
    Square(folder, "s", 4).seconds(ours)  # It finds the host's BLAS now, before NVBLAS is loaded.

    stage("The first call of a new process, in its first run and its second")
    for _ in range(2):
        command = [sys.executable, __file__, folder, "--first-call", dialect, "--types", *arguments.types]
        subprocess.run(command, check=True, env=os.environ | {"AUTOTUNE_OFFLOAD": "always"})

    nvblas = open_nvblas(folder, blas) if dialect == "cuda" else None
    stage("Against the host's BLAS alone" + ", and against NVBLAS" * bool(nvblas))
    for side in (side for side in SQUARES if side <= arguments.largest):
        for square in (Square(folder, letter, side) for letter in arguments.types):
            print("host   ", square.race(ours, host, arguments.seconds, arguments.pairs))
            if nvblas and side in NVBLAS_SQUARES:
                square.verified_seconds(nvblas)
                print("NVBLAS ", square.race(ours, nvblas, arguments.seconds, least_pairs=3))
    return stage("Done")


if __name__ == "__main__":
    main()
