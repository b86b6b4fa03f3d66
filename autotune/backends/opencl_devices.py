"""Finding OpenCL devices, and describing them from what their drivers report."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
from collections.abc import Iterator
from typing import Any

import pyopencl as cl

from autotune.backends.device import Device, Unusable, nvidia_fma_per_clock

_FEATURES = {"float64": "cl_khr_fp64", "block_reads": "cl_intel_subgroups"}
_UNREPORTED_CLOCK_MHZ = 3000


def _unregistered_drivers() -> Iterator[str]:
    """Drivers that are installed where the loader does not look: the extra `cpu`, and NVIDIA's in a container."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("intel-opencl-rt") or []
        yield from (os.path.normpath(str(file.locate())) for file in files if file.name == "libintelocl.so")
    with contextlib.suppress(OSError):
        ctypes.CDLL("libnvidia-opencl.so.1")
        yield "libnvidia-opencl.so.1"


@functools.cache
def _platforms() -> list[Any]:
    listed = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    if drivers := dict.fromkeys([*listed, *_unregistered_drivers()]):
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(drivers)
    try:
        return list(dict.fromkeys(cl.get_platforms()))
    except cl.Error:
        return []


@functools.cache
def handles() -> dict[str, Any]:
    """PyOpenCL's devices by our ids: GPUs first, simulators last."""
    found = []
    for platform in _platforms():
        with contextlib.suppress(cl.Error):
            found += platform.get_devices()
    found.sort(key=lambda handle: ["gpu", "cpu", "simulator"].index(_kind(handle)))
    return {f"opencl:{index}": handle for index, handle in enumerate(found)}


def probe() -> list[Device | Unusable]:
    if not handles():
        return [Unusable("OpenCL", "no driver is installed; the extra `cpu` brings one for the CPU on x86-64 Linux")]
    return [
        describe(handle)
        if handle.available and handle.compiler_available
        else Unusable(handle.name, "its OpenCL driver reports that the device or its compiler is unavailable")
        for handle in handles().values()
    ]


def _kind(handle: Any) -> str:
    return "simulator" if "Oclgrind" in handle.name else "cpu" if handle.type & cl.device_type.CPU else "gpu"


@functools.cache
def describe(handle: Any) -> Device:
    extensions = handle.extensions.split()
    if "PoCL" in handle.platform.version:  # it lists the extension, but lacks its block reads
        extensions = [extension for extension in extensions if extension != _FEATURES["block_reads"]]
    return Device(
        id=next((name for name, known in handles().items() if known == handle), "opencl"),
        name=handle.name.strip(),
        backend="opencl",
        vendor=handle.vendor.strip(),
        kind=_kind(handle),
        units=handle.max_compute_units,
        max_threads=min(1024, handle.max_work_group_size, handle.max_work_item_sizes[0]),
        shared_bytes=handle.local_mem_size,
        memory_bytes=handle.global_mem_size,
        allocation_bytes=handle.max_mem_alloc_size,
        clock_mhz=handle.max_clock_frequency if handle.max_clock_frequency > 100 else _UNREPORTED_CLOCK_MHZ,
        features=frozenset(feature for feature, extension in _FEATURES.items() if extension in extensions),
        driver=handle.driver_version,
        compiler=handle.platform.version,
        **{"unit_shared_bytes": handle.local_mem_size, "bandwidth": 4e11, **_unit(handle, extensions)},
    )


def _unit(handle: Any, extensions: list[str]) -> dict[str, Any]:
    """What a compute unit is, which OpenCL leaves to each vendor."""
    if _kind(handle) == "cpu":
        lanes = handle.native_vector_width_float
        return {"lanes": lanes, "fma_per_clock": 2 * lanes, "bandwidth": 4e10}
    if "cl_nv_device_attribute_query" in extensions:
        capability = handle.compute_capability_major_nv * 10 + handle.compute_capability_minor_nv
        return {
            "lanes": handle.warp_size_nv,
            "capability": capability,
            "fma_per_clock": nvidia_fma_per_clock(capability),
            "unit_shared_bytes": 1024 * {70: 96, 80: 164, 86: 100, 89: 100, 90: 228}.get(capability, 64),
            "bandwidth": handle.max_compute_units * (2.4e10 if capability >= 90 else 1.2e10),
        }
    if "cl_intel_subgroups" in extensions:  # a unit is a vector engine of eight lanes and eight hardware threads
        return {"lanes": 16, "fma_per_clock": 8, "thread_registers": 128}
    if "cl_amd_device_attribute_query" in extensions:
        return {"lanes": handle.wavefront_width_amd, "fma_per_clock": 64}
    return {"lanes": 32, "fma_per_clock": 64}
