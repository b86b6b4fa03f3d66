"""Which devices are here, which one `--device` means, and opening it."""

import functools
import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

from autotune.backends.device import Device, Unusable
from autotune.backends.interface import Context, build
from autotune.errors import InputError

DeviceLike = Device | str | None

# For each backend, the modules that find its devices and that compile for them.
_BACKENDS = {"cuda": ("cuda", "nvrtc"), "opencl": ("opencl_devices", "opencl")}
_ABSENT = {
    "cuda": Unusable("CUDA", "CuPy is not installed; the extra `cuda12` or `cuda13` brings it"),
    "opencl": Unusable("OpenCL", "PyOpenCL is not installed"),
}
_ALIASES = {"dcu": r"z100\w*|k100\w*|c878\d+|gfx9(06|26|28)\w*|hygon", "amd": "advanced"}

# PCI vendor id: the words that its devices go by, and what makes them usable.
_VENDORS = {
    "0x10de": (r"nvidia|cuda|rtx|gtx|quadro|tesla|[abhlv]\d+", "NVIDIA's driver and the extra `cuda12` or `cuda13`"),
    "0x8086": (r"intel|arc|iris|[ab][357]\d0", "Intel's OpenCL driver (the package intel-opencl-icd)"),
    "0x1002": (r"amd|advanced|radeon|mi\d+\w?", "ROCm's OpenCL driver (the package rocm-opencl-icd)"),
    "0x1d94": (r"hygon|dcu", "the OpenCL driver of Hygon's DTK"),
}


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
    for card in sorted(bus.glob("*")):
        vendor = (card / "vendor").read_text().strip()
        if vendor in _VENDORS and (card / "class").read_text().startswith("0x03"):
            pattern, cure = _VENDORS[vendor]
            if not any(re.fullmatch(pattern, word) for word in words):
                name = f"{pattern.partition('|')[0].upper()} GPU at {card.name}"
                found.append(Unusable(name, f"no backend reports it; it needs {cure}"))
    return found


def _words(device: Device) -> set[str]:
    """Hyphenated names stay whole after a short prefix, so that an MR-V100 is not a V100."""
    text = f"{device.name} {device.vendor if device.kind != 'cpu' else ''}".lower()
    words = set(re.findall(r"(?:\b[a-z]{1,2}-)?[a-z0-9]+", text)) | {device.kind, device.backend}
    if "[0x" in text:
        words |= set(device.model)
    return words | {alias for alias, pattern in _ALIASES.items() if any(re.fullmatch(pattern, w) for w in words)}


def _best(candidates: Sequence[Device]) -> Iterator[Device]:
    def merit(device: Device) -> tuple[bool, bool, bool, float]:
        return device.kind == "gpu", device.kind == "cpu", device.backend == "cuda", device.peak("float32")

    return iter(sorted(candidates, key=merit, reverse=True))


def matches(request: str, among: Sequence[Device]) -> list[Device]:
    """The devices that `request` could mean, best first."""
    request = request.strip().lower()
    if re.fullmatch(r"[a-z]+:\d+", request):
        return [device for device in among if device.id == request]
    wanted = set(re.split(r"[:\s]+", request))
    fitting = [device for device in among if wanted <= _words(device) or request == device.name.lower()]
    if wanted <= {"gpu", "cpu", "", *_BACKENDS}:
        return list(_best([d for d in (fitting if request else among) if d.kind != "simulator"]))
    if len({tuple(device.model) for device in fitting}) > 1:
        raise InputError(f"device {request!r} fits several; choose one by id: {_roster(fitting)}")
    return list(_best(fitting))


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
    if backend in _BACKENDS:  # spares importing the other
        among = _working(backend)
    else:
        among = (_working("cuda") if request in ("", "gpu") else []) or devices()
    faults = []
    for device in matches(request, among):
        try:
            open_device(device)
        except Exception as error:  # each driver has its own
            faults.append(f"{device.id} does not open: {error}")
        else:
            return device
    raise InputError(_not_found(request, faults))


def _not_found(request: str, faults: list[str]) -> str:
    words = re.split(r"[:\s]+", request)
    cures = [cure for pattern, cure in _VENDORS.values() if any(re.fullmatch(pattern, word) for word in words)]
    if "cpu" in words:
        cures = ["an OpenCL runtime: the extra `cpu` on x86-64 Linux, or PoCL"]
    hints = [f"It likely needs {cure}" for cure in cures[-1:]] or [f"{u.name}: {u.reason}" for u in unusable()]
    subject = f"no device matches {request!r}" if request else "no device works"
    return ". ".join([subject, f"Devices here: {_roster(devices())}", *faults, *hints])


def _roster(among: Sequence[Device]) -> str:
    return ", ".join(f"{device.id} ({device.name})" for device in among) or "none"


def open_device(device: Device) -> Context:
    context: Context = import_module(f"autotune.backends.{device.backend}").open_device(device)
    return context


def precompile(device: Device, source: str) -> None:
    """Put the build of `source` in the cache."""
    build(device, source, import_module(f"autotune.backends.{_BACKENDS[device.backend][1]}").compile_source)


def nvidia_library_path(name: str) -> str | None:
    """Of one such as "nvrtc" or "cublas", where it is installed."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, RuntimeError, OSError):
        return None
