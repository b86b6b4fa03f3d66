"""An export, built with its own CMake file and called through ctypes."""

import ctypes
import os
import shutil
import subprocess
from ctypes import byref, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

from autotune.backends.discovery import open_device

STRICT = "-Wall -Wextra -pedantic -Werror"
OK, BAD_ARGUMENT, NO_KERNEL, SHORT_WORKSPACE, WRONG_DEVICE, NO_RUNTIME, NO_MEMORY, DRIVER_ERROR = range(8)
ROW_MAJOR, COLUMN_MAJOR, PLAIN, TRANSPOSED, WEIGHTS = 101, 102, 111, 112, 256
CONJUGATE_TRANSPOSED, CONJUGATED = 113, 114


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Choice = structure(workspace_bytes=c_size_t, config=c_char_p)
Buffer = structure(buffer=c_void_p, offset=c_size_t)
Transform = structure(dtype=c_int, rank=c_int, lengths=c_int64 * 8, inner=c_int64)
Tree = structure(nodes=c_int32, parents=c_void_p, lengths=c_void_p, names=c_void_p, digest=c_char_p)
Abundances = structure(samples=c_int32, starts=c_void_p, leaves=c_void_p, abundances=c_void_p)
Range = structure(first=c_int32, count=c_int32)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def build(folder, flags="", shared=False):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    options = [f"-DCMAKE_C_FLAGS={STRICT} {flags}", f"-DBUILD_SHARED_LIBS={'ON' if shared else 'OFF'}"]
    run("cmake", "-S", folder, "-B", built := folder / ("shared" if shared else "static"), *options)
    run("cmake", "--build", built, "-j", os.cpu_count())
    return built


def with_drivers(folder, sanitized=False):
    """Gives the environment in which a C program finds the OpenCL drivers that Python has.

    A sanitized program goes without Intel's GPU driver, which does not load under AddressSanitizer.
    """
    registered = [path.read_text().strip() for path in Path("/etc/OpenCL/vendors").glob("*.icd")]
    drivers = dict.fromkeys([*os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep), *registered])
    for number, driver in enumerate(filter(None, drivers)):
        if not (sanitized and "libigdrcl" in driver):
            (folder / f"{number}.icd").write_text(driver)
    vendors = f"{folder}/"  # The CUDA toolkit's ICD loader needs the slash.
    return os.environ | ({"OCL_ICD_VENDORS": vendors} if os.environ.get("OCL_ICD_FILENAMES") else {})


def fake_driver(folder):
    headers = Path(shutil.which("nvcc")).resolve().parent.parent / "include"
    options = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}", "-I/usr/local/cuda/include"
    run("cc", *options, Path(__file__).with_name("fake_cuda.c"), "-o", library := folder / "driver.so")
    return library


def gemm_choice(library, name, layout, sides, arrays, lds):
    choice, operands = Choice(), [x for pair in zip(arrays, map(c_int64, lds), strict=True) for x in pair]
    return getattr(library, f"autotune_{name}_choose")(*layout, *map(c_int64, sides), *operands, byref(choice)), choice


class Program:
    """Calls an export's functions, on the context and the stream that Python has for the device."""

    def __init__(self, folder, device):
        self.library = ctypes.CDLL(str(build(folder, "-O1", shared=True) / "libautotune.so"))
        self.library.autotune_message.restype = c_char_p
        self.context, self.handle, self.on_cuda = open_device(device), c_void_p(), device.backend == "cuda"
        self.stream = self.context.stream()
        if self.on_cuda:
            self.queue, target = c_void_p(self.stream), [device.index]
        else:
            queue = self.stream.handle
            self.queue, *target = (c_void_p(x.int_ptr) for x in (queue, queue.context, queue.device))
        assert self.library.autotune_open(byref(self.handle), *target) == OK

    def put(self, array):
        view = self.context.empty(self.stream, (-(-array.nbytes // 4),), "uint32")
        if array.size:
            self.context.upload(self.stream, view.address, np.ascontiguousarray(array))
        return view

    def get(self, view, like):
        self.context.download(self.stream, view.address, host := np.empty_like(like))
        return host

    def at(self, view, offset=0):
        return c_void_p(view.address + offset) if self.on_cuda else Buffer(view.address.buffer.int_ptr, offset)

    def call(self, name, *arguments, choice, short=0):
        """Passes a workspace of NaNs that is `short` bytes shorter than the choice asks for."""
        workspace = self.put(np.full(choice.workspace_bytes, 255, np.uint8))
        scratch = self.at(workspace), c_size_t(choice.workspace_bytes - short)
        status = getattr(self.library, f"autotune_{name}")(self.handle, *arguments, *scratch, self.queue)
        self.context.synchronize(self.stream)
        return status

    def gemm(self, name, layout, sides, arrays, lds, alpha=1, beta=0, short=0, strides=None, batch=None):
        """With `strides` and a `batch`, it calls the function for a strided batch."""
        scalar = {"d": c_double, "c": lambda z: np.array(z, "complex64").ctypes}.get(name[0], c_float)
        choice = Choice()
        a, b, c = zip(arrays, *(map(c_int64, numbers) for numbers in filter(None, (lds, strides))), strict=True)
        if strides:
            name, c = f"{name}_strided_batched", (*c, c_int64(batch))
        getattr(self.library, f"autotune_{name}_choose")(*layout, *map(c_int64, sides), *a, *b, *c, byref(choice))
        arguments = *layout, *map(c_int64, sides), scalar(alpha), *a, *b, scalar(beta), *c
        return self.call(name, *arguments, choice=choice, short=short)

    def fft_choice(self, problem, direction):
        dtype = ["complex64", "complex128", "float32", "float64"].index(problem.dtype)
        transform, choice = Transform(dtype, len(problem.shape), problem.shape, problem.inner), Choice()
        arguments = byref(transform), c_int64(problem.batch), direction
        return self.library.autotune_fft_choose(*arguments, byref(choice)), choice, arguments

    def fft(self, problem, direction, scale, x, out, short=0):
        _, choice, arguments = self.fft_choice(problem, direction)
        return self.call("fft", *arguments, c_double(scale), x, out, choice=choice, short=short)

    def samples(self, tree, shares, digest=""):
        """`tree` is its parents and lengths, or the library's own; `shares` has a row for each sample."""
        kept = [np.asarray(*pair) for pair in [(shares.indptr, "i8"), (shares.indices, "i4"), (shares.data, "f8")]]
        if not isinstance(tree, Tree):
            kept += [np.asarray(tree.parents, "i4"), np.asarray(tree.lengths, "f8")]
            tree = Tree(len(tree.parents), *(x.ctypes.data for x in kept[3:]), None, digest.encode())
        samples, table = c_void_p(), Abundances(shares.shape[0], *(x.ctypes.data for x in kept[:3]))
        return self.library.autotune_samples_create(byref(samples), byref(tree), byref(table)), samples

    def distances(self, samples, rows, columns, short=0):
        """Gives the status, the config, and the matrix with one column more than it needs."""
        choice, ranges = Choice(), [Range(side.start, len(side)) for side in (rows, columns)]
        self.library.autotune_distances_choose(samples, *ranges, byref(choice))
        out = self.put(like := np.full((len(rows), len(columns) + 1), -1, np.float32))
        arguments = samples, *ranges, self.at(out), c_int64(like.shape[1])
        status = self.call("distances", *arguments, choice=choice, short=short)
        return status, choice.config and choice.config.decode(), self.get(out, like)
