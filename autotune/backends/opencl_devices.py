"""Finding OpenCL devices, and describing them from what their drivers report."""

import contextlib
import ctypes
import functools
import importlib.metadata
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyopencl as cl

from autotune.backends.device import (
    AMD_UNITS,
    COMPUTE_MODE,
    DCU_NAMES,
    EXCLUSIVE_PROCESS,
    XE_ALLOCATION,
    XE_CORE,
    Device,
    Unusable,
    nvidia_fma_per_clock,
)

_UNREPORTED_CLOCK_MHZ = 3000


def _unregistered_drivers() -> Iterator[str]:
    """Yields drivers that the ICD loader does not find: that of the extra `cpu`, and NVIDIA's in a container."""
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
    reported = Device(
        id=next((name for name, known in handles().items() if known == handle), "opencl"),
        name=handle.name.strip(),
        backend="opencl",
        vendor=handle.vendor.strip(),
        kind=_kind(handle),
        units=handle.max_compute_units,
        lanes=32,
        max_threads=min(1024, handle.max_work_group_size, handle.max_work_item_sizes[0]),
        shared_bytes=handle.local_mem_size,
        unit_shared_bytes=handle.local_mem_size,
        memory_bytes=handle.global_mem_size,
        allocation_bytes=handle.max_mem_alloc_size,
        clock_mhz=handle.max_clock_frequency if handle.max_clock_frequency > 100 else _UNREPORTED_CLOCK_MHZ,
        bandwidth=4e11,
        fma_per_clock=64,
        features=frozenset(_features(handle, extensions)),
        driver=handle.driver_version,
        compiler=handle.platform.version,
    )
    exclusive = "cl_nv_device_attribute_query" in extensions and _any_exclusive_card()
    return replace(reported, exclusive=exclusive, **_vendor_fields(reported, handle, extensions))


def _any_exclusive_card() -> bool:
    """OpenCL does not tell NVIDIA's compute mode, so CUDA's driver is asked, which opens no card for that."""
    with contextlib.suppress(OSError):
        cuda, mode = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        cuda.cuInit(0)
        for index in itertools.count():
            if cuda.cuDeviceGetAttribute(ctypes.byref(mode), COMPUTE_MODE, index):  # There is no such card.
                break
            if mode.value == EXCLUSIVE_PROCESS:
                return True
    return False


def _features(handle: Any, extensions: list[str]) -> Iterator[str]:
    if "cl_khr_fp64" in extensions:
        yield "float64"
    if "cl_intel_subgroups" in extensions and "PoCL" not in handle.platform.version:  # which lacks the block reads
        yield "block_reads"
        if _has_subgroups_of_8(handle):
            yield "subgroups_of_8"
            if "cl_intel_subgroup_matrix_multiply_accumulate" in extensions:
                yield "xmx"


def _has_subgroups_of_8(handle: Any) -> bool:
    """Intel's later GPUs start at 16. Its drivers count a group's subgroups at the least size, from OpenCL 2.1 on."""
    with contextlib.suppress(cl.Error):
        return not 0 < 8 * handle.max_num_sub_groups < handle.max_work_group_size
    return True


def _vendor_fields(device: Device, handle: Any, extensions: list[str]) -> dict[str, Any]:
    """Describes a compute unit, which OpenCL leaves to each vendor."""
    if device.kind == "cpu":
        lanes = handle.native_vector_width_float
        return {"lanes": lanes, "fma_per_clock": 2 * lanes, "bandwidth": 4e10}
    if "cl_nv_device_attribute_query" in extensions:
        capability = handle.compute_capability_major_nv * 10 + handle.compute_capability_minor_nv
        return {
            "lanes": handle.warp_size_nv,
            "capability": capability,
            "fma_per_clock": nvidia_fma_per_clock(capability),
            "unit_shared_bytes": 1024 * {70: 96, 80: 164, 86: 100, 89: 100, 90: 228}.get(capability, 64),
            "bandwidth": device.units * (2.4e10 if capability >= 90 else 1.2e10),
        }
    if device.xe:  # The driver counts vector engines, but a block runs on a whole Xe core of 128 lanes.
        units = max(1, device.units // (16 if "subgroups_of_8" in device.features else 8))
        return XE_CORE | {
            "units": units,
            "unit_shared_bytes": 2**17,
            "allocation_bytes": min(device.allocation_bytes, XE_ALLOCATION),
            "bandwidth": units * 1.8e10,
            "architecture": "acm-g10" if "xmx" in device.features else "bmg-g21" if _is_battlemage(device) else "",
        }
    found = re.match(r"gfx\w+", device.name)  # without what follows it, as in gfx906:sramecc+:xnack-
    architecture = found[0] if found else ""
    if (is_amd := "cl_amd_device_attribute_query" in extensions) or re.match(DCU_NAMES, device.name.lower()):
        return {
            "name": architecture or device.name,
            "architecture": architecture,
            "lanes": handle.wavefront_width_amd if is_amd else 64,
            "thread_registers": 256,
            "unit_threads": 2560,
            "bandwidth": device.units * 1.6e10,
        } | AMD_UNITS.get(architecture, {})
    return {}


def _is_battlemage(device: Device) -> bool:
    return "subgroups_of_8" not in device.features and any(re.fullmatch(r"b5\d0", word) for word in device.model)
