"""Compiles CUDA C++ and HIP. With cuda-bindings installed, NVIDIA's cards need neither a GPU nor CuPy.

CuPy's kernel classes are not used, because they flush subnormals to zero.
"""

import contextlib
import ctypes
import functools
import importlib.metadata
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from autotune.backends import cuda_probe
from autotune.backends.device import Device
from autotune.backends.interface import Source
from autotune.errors import CompileError

try:
    bindings: Any = importlib.import_module("cuda.bindings.nvrtc")
except ImportError:
    bindings = None


class Compiled(NamedTuple):
    binary: bytes
    log: str
    lowered: dict[str, str]  # the mangled name for each name expression


def cupy_version() -> str:
    from cupy_backends.cuda.libs.nvrtc import getVersion

    return "{}.{}".format(*getVersion())


@functools.cache
def version() -> str:
    """Gives NVRTC's name and version.

    With cuda-bindings 12 it first loads NVRTC 12. The bindings would otherwise pick up PyTorch's NVRTC 13, which lacks
    the older cards.
    """
    with contextlib.suppress(importlib.metadata.PackageNotFoundError, OSError):
        if importlib.metadata.version("cuda-bindings").startswith("12."):
            for file in importlib.metadata.files("nvidia-cuda-nvrtc-cu12") or []:
                if file.name == "libnvrtc.so.12":
                    ctypes.CDLL(str(file.locate()))
    return "NVRTC " + ("{1}.{2}".format(*bindings.nvrtcVersion()) if bindings else cupy_version())


def supports(device: Device) -> bool:
    """Whether the installed NVRTC can compile for the device.

    NVRTC 13 has dropped the cards before Turing. Without cuda-bindings, CuPy compiles, and falls back on PTX for a card
    that is newer than its NVRTC.
    """
    if not device.ptx:
        return True
    before_13 = version().startswith(("NVRTC 10", "NVRTC 11", "NVRTC 12"))
    return (
        device.capability in bindings.nvrtcGetSupportedArchs()[1] if bindings else before_13 or device.capability >= 75
    )


def compile_with_log(device: Device, source: Source, *options: str) -> Compiled:
    if isinstance(source, str):
        return _compile(device, source, options, [])
    own = ["--device-as-default-execution-space", *(f"-I{path}" for path in _header_folders())] if device.ptx else []
    names = cuda_probe.name_expressions(source)
    try:
        return _compile(device, cuda_probe.probed_text(source), (*source.options, *own, *options), names)
    except CompileError as error:
        raise CompileError(cuda_probe.explained(source, str(error)) + _header_mismatch(str(error))) from None


def _header_mismatch(log: str) -> str:
    """Says so if a log has errors in the headers of another CUDA than NVRTC's."""
    for folder in (Path(folder) for folder in _header_folders() if folder in log):
        with contextlib.suppress(OSError):
            found = re.search(r"define CUDART_VERSION +(\d+)", (folder / "cuda_runtime_api.h").read_text())
            if found and not version().startswith(f"NVRTC {(major := int(found[1]) // 1000)}."):
                return f"\nThose headers are CUDA {major}'s, and this is {version()}. Install the extra `cuda{major}`."
    return ""


def compile_source(device: Device, source: Source) -> bytes:
    binary, _, lowered = compile_with_log(device, source)
    return binary if isinstance(source, str) else cuda_probe.build_of(source, binary, lowered).encoded()


@functools.cache
def _header_folders() -> list[str]:
    """Finds `cuda_fp16.h` and the like, and CUB and libcu++, in their wheels or in a toolkit."""
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:
        return []
    return [folder for library in ("cudart", "cccl", "curand") if (folder := find_nvidia_header_directory(library))]


def _compile(device: Device, source: str, options: tuple[str, ...], names: Sequence[str]) -> Compiled:
    if not (bindings and device.ptx):
        return _through_cupy(device, source, options, names)
    if not supports(device):
        raise CompileError(f"{version()} cannot compile for sm_{device.capability}")
    architecture = f"-arch=sm_{device.capability}{'a' if 'wgmma' in device.features else ''}"
    return _through_bindings(source, [architecture, "--disable-warnings", *options], names)


def _through_bindings(source: str, options: list[str], names: Sequence[str]) -> Compiled:
    def fetch(measure: Any, read: Any) -> bytes:
        content = bytearray(measure(program)[1])
        read(program, content)
        return bytes(content)

    _, program = bindings.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        for name in names:
            bindings.nvrtcAddNameExpression(program, name.encode())
        (status,) = bindings.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetch(bindings.nvrtcGetProgramLogSize, bindings.nvrtcGetProgramLog).decode(errors="replace").strip("\0\n")
        if status:
            raise CompileError(log)
        lowered = {name: bindings.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names}
        return Compiled(fetch(bindings.nvrtcGetCUBINSize, bindings.nvrtcGetCUBIN), log, lowered)
    finally:
        bindings.nvrtcDestroyProgram(program)


def _through_cupy(device: Device, source: str, options: tuple[str, ...], names: Sequence[str]) -> Compiled:
    """Each vendor's CuPy knows how to call its own compiler, for the current device."""
    from cupy.cuda import compiler

    from autotune.backends.cuda import open_device  # which imports this module

    log = io.StringIO()
    run = functools.partial(compiler.compile_using_nvrtc, source, options, name_expressions=names, log_stream=log)
    try:
        binary, lowered = open_device(device).within(run)
    except compiler.CompileException as error:
        raise CompileError(str(error)) from None
    return Compiled(binary, log.getvalue(), lowered or {})
