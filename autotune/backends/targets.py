"""Devices described from their data sheets, for emitting and compiling kernels without them."""

from dataclasses import replace

from autotune.backends.device import SUFFIXES, Device, cuda_features, nvidia_fma_per_clock
from autotune.errors import InputError

_KB, _GB = 2**10, 2**30


def _nvidia(name: str, capability: int, units: int, shared: tuple[int, int], gb: int, mhz: int, rate: float) -> Device:
    return Device(
        id="target",
        name=name,
        backend="cuda",
        vendor="NVIDIA",
        kind="gpu",
        units=units,
        lanes=32,
        max_threads=1024,
        shared_bytes=shared[0] * _KB,
        unit_shared_bytes=shared[1] * _KB,
        memory_bytes=gb * _GB,
        allocation_bytes=gb * _GB,
        clock_mhz=mhz,
        bandwidth=rate,
        fma_per_clock=nvidia_fma_per_clock(capability),
        features=cuda_features(capability),
        capability=capability,
    )


_A750 = Device(
    id="target",
    name="Intel(R) Arc(TM) A750 Graphics",
    backend="opencl",
    vendor="Intel(R) Corporation",
    kind="gpu",
    units=28,
    lanes=16,
    max_threads=1024,
    shared_bytes=64 * _KB,
    unit_shared_bytes=128 * _KB,
    unit_registers=2**17,
    thread_registers=128,
    memory_bytes=8 * _GB,
    allocation_bytes=4 * _GB - 4096,
    clock_mhz=2400,
    bandwidth=512e9,
    fma_per_clock=128,
    features=frozenset({"block_reads", "subgroups_of_8", "xmx"}),
    architecture="acm-g10",
)

_GFX906 = Device(
    id="target",
    name="gfx906",
    backend="opencl",
    vendor="Advanced Micro Devices, Inc.",
    kind="gpu",
    units=60,
    lanes=64,
    max_threads=256,
    shared_bytes=64 * _KB,
    unit_shared_bytes=64 * _KB,
    unit_threads=2560,
    thread_registers=256,
    memory_bytes=16 * _GB,
    allocation_bytes=16 * _GB * 85 // 100,
    clock_mhz=1700,
    bandwidth=1024e9,
    fma_per_clock=64,
    features=frozenset({"float64"}),
    architecture="gfx906",
)

# Its maker publishes little. The limits of a unit are those that its elder, the BI-V100, reports.
_MR100 = Device(
    id="target",
    name="Iluvatar MR-V100",
    backend="cuda",
    vendor="Iluvatar",
    kind="gpu",
    units=16,
    lanes=64,
    max_threads=1024,
    shared_bytes=128 * _KB,
    unit_shared_bytes=128 * _KB,
    unit_threads=8192,
    unit_registers=2**18,
    memory_bytes=32 * _GB,
    allocation_bytes=32 * _GB,
    clock_mhz=1500,
    bandwidth=800e9,
    fma_per_clock=512,
    features=frozenset(),
)

TARGETS = {
    "arc-a750": _A750,
    "arc-a770": replace(_A750, name="Intel(R) Arc(TM) A770 Graphics", units=32, memory_bytes=16 * _GB, bandwidth=560e9),
    "gfx906": _GFX906,
    "iluvatar-mr100": _MR100,
    "quadro-k1200": _nvidia("Quadro K1200", 50, 4, (48, 64), 4, 1033, 80e9),
    "v100": _nvidia("Tesla V100-SXM2-16GB", 70, 80, (96, 96), 16, 1530, 900e9),
    "a100": _nvidia("NVIDIA A100-SXM4-40GB", 80, 108, (163, 164), 40, 1410, 1555e9),
    "h100": _nvidia("NVIDIA H100 80GB HBM3", 90, 132, (227, 228), 80, 1980, 3352e9),
}
_ALIASES = {"dcu": "gfx906"}


def target_name(typed: str) -> str:
    name = typed.strip().lower()
    if (name := _ALIASES.get(name, name)) not in TARGETS:
        raise InputError(f"unknown target {typed!r}; choose from {', '.join([*TARGETS, *_ALIASES])}")
    return name


def target(name: str) -> Device:
    return TARGETS[target_name(name)]


def _in_dialect(device: Device, dialect: str) -> Device | None:
    """A described device as the kernels of that dialect see it, if it has any."""
    if dialect == device.dialect:
        return device
    if dialect == "hip" and device.amd:
        return replace(device, backend="cuda", max_threads=1024, features=device.features | {"hip"})
    if dialect == "opencl" and device.capability:
        return replace(device, backend="opencl", shared_bytes=48 * _KB, features=device.features & {"float64"})
    return None


def target_in(name: str, language: str | None) -> Device:
    """For a language as it was typed, or else its own."""
    described = target(name)
    if not (found := _in_dialect(described, dialect_named(language) or described.dialect)):
        raise InputError(f"{name} does not run {language}")
    return found


def dialect_named(typed: str | None) -> str | None:
    if typed is not None and typed.lower() not in SUFFIXES:
        raise InputError(f"unknown language {typed!r}; choose from {', '.join(SUFFIXES)}")
    return typed and typed.lower()


def in_own_dialects(device: Device) -> list[Device]:
    """A described device, through each of the ways that its maker offers first."""
    return [device, *filter(None, [_in_dialect(device, "hip")])]
