"""Lists the devices, resolves `--device` to one of them, and opens it."""

import functools
import itertools
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from autotune import extras
from autotune.backends.device import DCU_NAMES, Device, Unusable
from autotune.backends.interface import Context, Source, build
from autotune.errors import InputError

DeviceLike = Device | str | None

# For each backend, the modules that find its devices and that compile for them.
_BACKENDS = {"cuda": ("cuda_devices", "nvrtc"), "opencl": ("opencl_devices", "opencl")}
_ABSENT = {
    "cuda": Unusable("CUDA", "CuPy is not installed; the extra `cuda12` or `cuda13` brings it"),
    "opencl": Unusable("OpenCL", "PyOpenCL is not installed"),
}
_ALIASES = {"dcu": DCU_NAMES, "amd": "advanced", "rocm": "hip", "mr100": "mr-v100", "v100": "v100s"}


class Vendor(NamedTuple):
    words: str  # a regular expression for the words in its devices' names
    needs: str
    command: str  # that installs what it needs, on Debian or Ubuntu


_VENDORS = {  # by PCI vendor id
    "0x10de": Vendor(
        r"nvidia|cuda|rtx|gtx|quadro|tesla|[abhlv]\d+",
        "NVIDIA's driver and the extra `cuda12` or `cuda13`",
        "nvidia-smi",
    ),
    "0x8086": Vendor(
        r"intel|arc|iris|[ab][357]\d0",
        "Intel's OpenCL driver (the package intel-opencl-icd)",
        "sudo apt install intel-opencl-icd",
    ),
    "0x1002": Vendor(
        r"amd|advanced|radeon|rocm|hip|mi\d+\w?",
        "ROCm's OpenCL driver (the package rocm-opencl-icd), or ROCm and the extra `rocm`",
        "sudo apt install rocm-opencl-icd",
    ),
    "0x1d94": Vendor(f"hygon|dcu|{DCU_NAMES}", "the OpenCL driver or CuPy of Hygon's DTK", "source /opt/dtk/env.sh"),
    "0x1e3e": Vendor(
        "iluvatar|mr100|mr-v100",
        "the CuPy of Iluvatar's CoreX",
        "export LD_LIBRARY_PATH=/usr/local/corex/lib64:$LD_LIBRARY_PATH",
    ),
}
_GPU_CLASSES = ("0x03", "0x0b40", "0x12")  # of PCI: displays, coprocessors and accelerators


@functools.cache
def _probe(backend: str) -> list[Device | Unusable]:
    try:
        module = import_module(f"autotune.backends.{_BACKENDS[backend][0]}")
    except ModuleNotFoundError:
        return [_ABSENT[backend]]
    except ImportError as error:
        return [Unusable(_ABSENT[backend].name, f"its Python package does not load: {error}")]
    return list(module.probe())


def _working(backend: str) -> list[Device]:
    return [found for found in _probe(backend) if isinstance(found, Device)]


def devices() -> list[Device]:
    """The devices that work. Each has `.id`, `.name` and `.backend`."""
    return [device for backend in _BACKENDS for device in _working(backend)]


def unusable(bus: Path = Path("/sys/bus/pci/devices")) -> list[Unusable]:
    """Backends and devices that do not work, and GPUs on the PCI bus that no driver reports."""
    found = [item for backend in _BACKENDS for item in _probe(backend) if isinstance(item, Unusable)]
    words = {word for device in devices() if device.kind == "gpu" for word in _words(device)}
    words |= {word for item in found if item.cure for word in _split(item.name)}  # Such a card has its own cure.
    for card in sorted(bus.glob("*")):
        vendor, kind = _VENDORS.get((card / "vendor").read_text().strip()), (card / "class").read_text()
        shared_with_cpus = vendor in (_VENDORS["0x8086"], _VENDORS["0x1002"])  # whose accelerators are no GPUs
        is_gpu = kind.startswith(_GPU_CLASSES[0] if shared_with_cpus else _GPU_CLASSES)
        if vendor and is_gpu and not any(re.fullmatch(vendor.words, word) for word in words):
            name = f"{vendor.words.partition('|')[0].upper()} GPU at {card.name}"
            extra = f" && {extras.install_command(extras.cuda_extra())}" if vendor is _VENDORS["0x10de"] else ""
            found.append(Unusable(name, f"no backend reports it; it needs {vendor.needs}", vendor.command + extra))
    return found


def _split(text: str) -> set[str]:
    """Splits text into lower-case words. A short prefix keeps its hyphen, so that an MR-V100 is not a V100."""
    return set(re.findall(r"(?:\b[a-z]{1,2}-)?[a-z0-9]+", text.lower()))


def _words(device: Device) -> set[str]:
    words = _split(f"{device.name} {device.vendor if device.kind != 'cpu' else ''} {device.dialect}")
    words |= {device.kind, device.backend, *re.findall(r"gfx\w+", device.architecture)}
    if "[0x" in device.name:
        words |= set(device.model)
    return words | {alias for alias, pattern in _ALIASES.items() if any(re.fullmatch(pattern, w) for w in words)}


def alike(first: Device, second: Device) -> bool:
    """Whether they are of one model. ROCm's two backends give a card different names."""
    through_rocm = {first.dialect, second.dialect} == {"hip", "opencl"} and first.units == second.units
    return first.model == second.model or (through_rocm and second.architecture == first.architecture)


def _preference(device: Device) -> tuple[bool, bool, bool, float]:
    return device.kind == "gpu", device.kind == "cpu", device.backend == "cuda", device.peak("float32")


def matches(request: str, among: Sequence[Device]) -> list[Device]:
    """The devices that `request` could mean, best first."""
    request = request.strip().lower()
    if re.fullmatch(r"[a-z]+:\d+", request):
        return [device for device in among if device.id == request]
    wanted = _split(request)
    fitting = [device for device in among if wanted <= _words(device) or request == device.name.lower()]
    if request and not wanted:
        return []
    if wanted <= {"gpu", "cpu", "hip", *_BACKENDS}:
        fitting = [device for device in fitting if device.kind != "simulator"]
    elif not all(alike(*pair) for pair in itertools.combinations(fitting, 2)):
        raise InputError(f"device {request!r} fits several; choose one by id: {_listed(fitting)}")
    return sorted(fitting, key=_preference, reverse=True)


def select(request: DeviceLike = None) -> Device:
    """The device that `--device` means. Another is never substituted."""
    if isinstance(request, Device):
        return request
    if request is not None and not isinstance(request, str):
        raise InputError(f"a device is a string such as 'cuda:0', or one of autotune.devices(); got {request!r}")
    return _select((request or "").strip().lower())


@functools.cache
def _select(request: str) -> Device:
    backend = request.partition(":")[0]
    if backend in _BACKENDS:  # This avoids importing the other backend.
        among = _working(backend)
    else:
        among = (_working("cuda") if request in ("", "gpu") else []) or devices()
    failures = []
    for device in matches(request, among):
        try:
            if not device.exclusive:  # An exclusive card is opened only by its user, which may be a worker.
                open_device(device)
        except Exception as error:  # Each driver has its own exceptions.
            failures.append(f"{device.id} does not open: {error}")
        else:
            return device
    raise InputError(_not_found(request, failures))


def _not_found(request: str, failures: list[str]) -> str:
    words = _split(request)
    needs = [vendor.needs for vendor in _VENDORS.values() if any(re.fullmatch(vendor.words, word) for word in words)]
    if "cpu" in words:
        needs = ["an OpenCL runtime: the extra `cpu` on x86-64 Linux, or PoCL"]
    hints = [f"It likely needs {need}" for need in needs[-1:]] or [f"{u.name}: {u.reason}" for u in unusable()]
    subject = f"no device matches {request!r}" if request else "no device works"
    return ". ".join([subject, f"Devices here: {_listed(devices())}", *failures, *hints])


def _listed(among: Sequence[Device]) -> str:
    return ", ".join(f"{device.id} ({device.name})" for device in among) or "none"


def open_device(device: Device) -> Context:
    context: Context = import_module(f"autotune.backends.{device.backend}").open_device(device)
    return context


def precompile(device: Device, source: Source) -> None:
    """Puts the build of `source` in the cache."""
    build(device, source, import_module(f"autotune.backends.{_BACKENDS[device.backend][1]}").compile_source)


def nvidia_library_path(name: str) -> str | None:
    """Gives the path of a library such as "nvrtc" or "cublas", if it is installed."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, RuntimeError, OSError):
        return None
