"""A stand-in for the CuPy of Hygon or Iluvatar, which runs their kernels on the host. It has only what theirs has."""

import contextlib
import ctypes
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace as Namespace

import numpy as np

COMMON = {"warpSize": 64, "maxThreadsPerBlock": 1024, "totalGlobalMem": 2**30, "memoryBusWidth": 4096}
CARDS = {
    "hygon": COMMON
    | {"name": b"Z100SM", "gcnArchName": b"gfx906:sramecc+:xnack-", "major": 9, "minor": 0, "sharedMemPerBlock": 2**16}
    | {"multiProcessorCount": 60, "maxThreadsPerMultiProcessor": 2560},
    "iluvatar": COMMON
    | {"name": b"Iluvatar MR-V100", "major": 7, "minor": 1, "multiProcessorCount": 16, "regsPerMultiprocessor": 2**18}
    | {"sharedMemPerBlock": 2**17, "sharedMemPerBlockOptin": 0, "sharedMemPerMultiprocessor": 2**17}
    | {"maxThreadsPerMultiProcessor": 8192},
}


def compile_using_nvrtc(source, options, log_stream):
    name = re.search(r"__launch_bounds__\(\d+\)\s+(\w+)", source)[1]
    text = source.replace("extern __shared__", "extern") + f"static void call_kernel() {{ call({name}); }}"
    flags = "-std=c++20", "-O1", "-w", "-shared", "-fPIC", "-fno-strict-aliasing", "-Wl,-Bsymbolic"
    with tempfile.NamedTemporaryFile() as built:
        command = ["g++", *flags, "-include", Path(__file__).with_name("standin_gpu.h"), "-xc++", "-", "-o", built.name]
        subprocess.run(command, input=text, text=True, check=True)
        return Path(built.name).read_bytes(), None


class Module:
    def load(self, binary):
        self.file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        Path(self.file.name).write_bytes(binary)

    def get_function(self, name):
        return Namespace(ptr=ctypes.CDLL(self.file.name).launch)


def launch_kernel(function, blocks, _y, _z, threads, _down, _deep, _shared, _stream, arguments, _extra):
    function(blocks, threads, ctypes.c_void_p(arguments))


class Memory:
    def __init__(self, size):
        self.bytes = np.full(size + 256, 255, np.uint8)
        self.ptr = self.bytes.ctypes.data + -self.bytes.ctypes.data % 256


class Stream(contextlib.nullcontext):
    ptr = 1

    def __init__(self, non_blocking=False):
        super().__init__()


class Event:
    def record(self, stream):
        self.time = time.perf_counter()

    def synchronize(self):
        pass


def install(card):
    is_hip = card == "hygon"
    runtime = Namespace(
        is_hip=is_hip,
        CUDARuntimeError=RuntimeError,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: CARDS[card],
        cudaDevAttrClockRate=1_500_000,
        cudaDevAttrMemoryClockRate=1_000_000,
        deviceGetAttribute=lambda attribute, index: attribute,
        driverGetVersion=lambda: 10020,
        getDevice=lambda: 0,
        memcpyHostToDevice=1,
        memcpyDeviceToHost=2,
        memcpyAsync=lambda to, source, size, kind, stream: ctypes.memmove(to, source, size),
        **dict.fromkeys(["setDevice", "free", "streamSynchronize"], lambda _: None),
    )
    contexts = (None, None) if is_hip else (lambda: 1, lambda context: None)  # ROCm's raise
    driver = Namespace(
        CUDADriverError=RuntimeError, launchKernel=launch_kernel, ctxGetCurrent=contexts[0], ctxSetCurrent=contexts[1]
    )
    compiler = Namespace(compile_using_nvrtc=compile_using_nvrtc, CompileException=subprocess.CalledProcessError)
    cuda = Namespace(runtime=runtime, driver=driver, compiler=compiler, Device=contextlib.nullcontext)
    vars(cuda).update(Module=Module, Memory=Memory, alloc=Memory, Stream=Stream, get_current_stream=Stream, Event=Event)
    cuda.get_elapsed_time = lambda start, stop: 1e3 * (stop.time - start.time)
    sys.modules["cupy"], sys.modules["cupy.cuda"] = Namespace(cuda=cuda, ndarray=Memory), cuda
    sys.modules["cupy_backends.cuda.libs.nvrtc"] = Namespace(getVersion=lambda: (10, 2))
