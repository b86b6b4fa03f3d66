"""CUDA C++ to machine code. Needs no GPU, and no CuPy where cuda-bindings is installed.

CuPy's own compile step is not used, because it flushes subnormals to zero.
"""

from typing import Any

from autotune.backends.device import Device
from autotune.errors import CompileError

try:
    from cuda.bindings import nvrtc
except ImportError:
    nvrtc = None


def version() -> str:
    if nvrtc is None:
        from cupy_backends.cuda.libs.nvrtc import getVersion

        major, minor = getVersion()
    else:
        _, major, minor = nvrtc.nvrtcVersion()
    return f"NVRTC {major}.{minor}"


def compile_with_log(device: Device, source: str, *options: str) -> tuple[bytes, str]:
    architecture = f"-arch=sm_{device.capability}{'a' if 'wgmma' in device.features else ''}"
    return (_through_bindings if nvrtc else _through_cupy)(source, [architecture, "--disable-warnings", *options])


def compile_source(device: Device, source: str) -> bytes:
    return compile_with_log(device, source)[0]


def _through_bindings(source: str, options: list[str]) -> tuple[bytes, str]:
    def fetch(measure: Any, read: Any) -> bytes:
        content = bytearray(measure(program)[1])
        read(program, content)
        return bytes(content)

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace").strip("\0\n")
        if status:
            raise CompileError(log)
        return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _through_cupy(source: str, options: list[str]) -> tuple[bytes, str]:
    from cupy_backends.cuda.libs import nvrtc as library

    program = library.createProgram(source, "kernel.cu", (), ())
    try:
        library.compileProgram(program, options)
        return library.getCUBIN(program), library.getProgramLog(program)
    except library.NVRTCError:
        raise CompileError(library.getProgramLog(program)) from None
    finally:
        library.destroyProgram(program)
