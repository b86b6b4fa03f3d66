"""Compiles without the device, to learn each kernel's resources: NVRTC for NVIDIA, ocloc for Intel, clang for AMD."""

import functools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from autotune.backends import nvrtc
from autotune.backends.device import Device
from autotune.backends.interface import Source
from autotune.errors import CompileError

_CLANGS = "/opt/rocm/llvm/bin/clang", "clang-15"  # Debian 12's device libraries are built for that version
_ROCM_ROOTS = {"/opt/rocm": "amdgcn/bitcode", "/usr": "lib/*/amdgcn/bitcode"}


class Usage(NamedTuple):
    """A kernel's resources, with None for what the compiler does not report."""

    registers: int | None = None  # of a thread; on Intel's GPUs, the size of a subgroup's file
    spill_bytes: int | None = None  # that a thread stores
    shared_bytes: int | None = None  # that the source declares, without what a launch asks for
    private_bytes: int | None = None  # of a thread, in memory: its spills, and arrays that registers cannot hold
    lanes: int | None = None  # where the compiler chooses them


Report = dict[str, Usage]  # by kernel


def compiler_for(device: Device) -> Callable[[Device, Source], Report] | None:
    """Gives the function that compiles for the device, if its compiler is installed."""
    if device.ptx:
        return _nvrtc if (nvrtc.bindings or device.id != "target") and nvrtc.supports(device) else None
    if device.xe:
        return _ocloc if device.architecture and _ocloc_knows(device.architecture) else None
    return _clang if device.amd and _clang_command(device) else None


def wanted_compiler(device: Device) -> str:
    """Names what must be installed for `compiler_for` to find a compiler."""
    if device.ptx:
        return f"NVRTC, from the extra `cuda12`{' or `cuda13`' if device.capability >= 75 else ''}"
    if device.capability:
        return "the card's own OpenCL driver"
    if device.xe and device.architecture:
        return f"an ocloc that knows {device.architecture}, from the package intel-opencl-icd or intel-ocloc"
    if device.architecture == "gfx906":
        return "ROCm, or the packages clang-15, rocm-device-libs and libamdhip64-dev"
    if device.amd:
        return "ROCm 6 or later, in /opt/rocm"
    return "its vendor's compiler, which runs only beside the card"


def _number(pattern: str, text: str) -> int | None:
    return int(found[1]) if (found := re.search(pattern, text)) else None


def read_ptxas(log: str) -> Report:
    """Parses the output of `ptxas -v`."""
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes smem", r"(\d+) bytes stack"
    entries = (entry.partition("'") for entry in log.split("Compiling entry function '")[1:])
    return {name: Usage(*(_number(pattern, entry) for pattern in patterns)) for name, _, entry in entries}


def _nvrtc(device: Device, source: Source) -> Report:
    """Compiles with NVRTC, and reads the kernels' resources from the log of ptxas.

    A build from NVRTC's own cache would have no log. Versions without that cache refuse `--no-cache`.
    """
    try:
        compiled = nvrtc.compile_with_log(device, source, "--ptxas-options=-v", "--no-cache")
    except CompileError:
        compiled = nvrtc.compile_with_log(device, source, "--ptxas-options=-v")
    report = read_ptxas(compiled.log)
    return report | {name: report[symbol] for name, symbol in compiled.lowered.items() if symbol in report}


def text_and_options(source: Source) -> tuple[str, tuple[str, ...]]:
    return (source, ()) if isinstance(source, str) else (source.text, source.options)


def _run_compiler(command: list[str], source: str) -> str:
    """Runs a command that turns the file `source` into `built.bin`, and gives that file's text."""
    with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
        Path(folder, "source").write_text(source)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise CompileError(done.stdout + done.stderr)
        (built,) = Path(folder).glob("built*.bin")  # A later ocloc adds the suffix once more.
        return built.read_text(encoding="latin-1")


@functools.cache
def _ocloc_knows(architecture: str) -> bool:
    return (
        bool(shutil.which("ocloc"))
        and not subprocess.run(["ocloc", "ids", architecture], capture_output=True).returncode
    )


def _ocloc(device: Device, source: Source) -> Report:
    """Compiles with ocloc, and reads the kernels' resources from the binary's section of YAML.

    That section gives a buffer's size either for a thread or for a whole subgroup.
    """
    text, options = text_and_options(source)
    files = ["-file", "source", "-output", "built.bin", "-output_no_suffix"]
    files += ["-options", " ".join(options)] if options else []
    binary = _run_compiler(["ocloc", "compile", "-device", device.architecture, "--format", "zebin", *files], text)
    report = {}
    for entry in re.split(r"\n  - name: +", binary.partition("\nkernels:")[2].partition("\nkernels_misc")[0])[1:]:
        lanes = _number(r"simd_size: +(\d+)", entry) or device.lanes
        buffers = re.findall(r"usage: +(\w+)\s+size: +(\d+)(\s+is_simt_thread: +true)?", entry)
        sizes = {usage: int(size) // (1 if each else lanes) for usage, size, each in buffers}
        spilled = sum(size for usage, size in sizes.items() if usage != "private_space")
        registers, shared = _number(r"grf_count: +(\d+)", entry), _number(r"slm_size: +(\d+)", entry)
        report[entry.partition("\n")[0]] = Usage(registers, spilled, shared, sum(sizes.values()), lanes)
    return report


def _clang_command(device: Device) -> list[str] | None:
    """Gives the clang command for an AMD device, or None if clang, its device library or HIP's headers are missing."""
    isa = f"oclc_isa_version_{device.architecture.removeprefix('gfx')}.bc"
    libraries = ((root, f.parent) for root, folder in _ROCM_ROOTS.items() for f in Path(root).glob(f"{folder}/{isa}"))
    root, bitcode = next(libraries, ("", None))
    if not (bitcode and (clang := next(filter(None, map(shutil.which, _CLANGS)), None))):
        return None
    command = [clang, "-O3", "-S", f"--rocm-device-lib-path={bitcode}"]
    if device.dialect == "opencl":
        return [*command, "-x", "cl", "-cl-std=CL1.2", "-target", "amdgcn-amd-amdhsa", f"-mcpu={device.architecture}"]
    hip = ["-x", "hip", "--cuda-device-only", f"--offload-arch={device.architecture}", f"--rocm-path={root}"]
    return command + hip if Path(root, "include/hip").is_dir() else None


def _clang(device: Device, source: Source) -> Report:
    """Compiles with clang, and reads the kernels' resources from the YAML at the end of the assembly."""
    text, options = text_and_options(source)
    assembly = _run_compiler([*(_clang_command(device) or []), *options, "source", "-o", "built.bin"], text)
    report = {}
    for entry in assembly.partition("amdhsa.kernels:")[2].split("\n  - ")[1:]:
        if properties := dict(re.findall(r"^    \.(\w+): +(\w+)$", entry, re.MULTILINE)):
            keys = "vgpr_count", "vgpr_spill_count", "group_segment_fixed_size", "private_segment_fixed_size"
            registers, spilled, shared, private = (int(properties[key]) for key in keys)
            report[properties["name"]] = Usage(registers, 4 * spilled, shared, private)
    return report
