"""Finding the devices that CuPy reaches: NVIDIA's, AMD's and Hygon's through ROCm, and CUDA look-alikes."""

import re
from typing import Any

from cupy.cuda import runtime

from autotune.backends import nvrtc
from autotune.backends.device import DCU_NAMES, Device, Unusable, cuda_features, nvidia_fma_per_clock

_MOST_THREADS = 1024


def probe() -> list[Device | Unusable]:
    try:
        return [_describe(index) for index in range(runtime.getDeviceCount())]
    except (RuntimeError, OSError) as error:
        return [Unusable("CUDA", f"CuPy is installed but cannot start: {error}")]


def _describe(index: int) -> Device | Unusable:
    facts = runtime.getDeviceProperties(index)
    name = facts["name"].decode()
    if runtime.is_hip:
        own = _rocm(facts, name)
    else:
        own = _cuda(facts) | (_nvidia(facts) if facts["warpSize"] == 32 else _look_alike(name))
    clocks = (runtime.cudaDevAttrClockRate, runtime.cudaDevAttrMemoryClockRate)
    core_khz, memory_khz = (runtime.deviceGetAttribute(clock, index) for clock in clocks)
    device = Device(
        id=f"cuda:{index}",
        name=name,
        backend="cuda",
        kind="gpu",
        units=facts["multiProcessorCount"],
        lanes=facts["warpSize"],
        max_threads=min(_MOST_THREADS, facts["maxThreadsPerBlock"]),
        unit_threads=facts["maxThreadsPerMultiProcessor"],
        memory_bytes=facts["totalGlobalMem"],
        allocation_bytes=facts["totalGlobalMem"],
        clock_mhz=core_khz // 1000 or 1000,
        bandwidth=memory_khz * 2e3 * facts["memoryBusWidth"] / 8 or 4e11,
        **own,
    )
    if not nvrtc.knows(device):
        reason = f"{device.compiler} cannot compile for sm_{device.capability}; install the extra `cuda12` instead"
        return Unusable(name, reason, "pip uninstall -y cupy-cuda13x && pip install 'kernel-autotune[cuda12]'")
    return device


def _cuda(facts: dict[str, Any]) -> dict[str, Any]:
    major, rest = divmod(runtime.driverGetVersion(), 1000)
    return {
        "shared_bytes": max(facts["sharedMemPerBlock"], facts["sharedMemPerBlockOptin"]),
        "unit_shared_bytes": facts["sharedMemPerMultiprocessor"],
        "unit_registers": facts["regsPerMultiprocessor"],
        "driver": f"CUDA {major}.{rest // 10}",
    }


def _nvidia(facts: dict[str, Any]) -> dict[str, Any]:
    capability = facts["major"] * 10 + facts["minor"]
    return {
        "vendor": "NVIDIA",
        "capability": capability,
        "fma_per_clock": nvidia_fma_per_clock(capability),
        "features": cuda_features(capability if nvrtc.bindings else min(capability, 89)),
        "compiler": nvrtc.version(),
    }


def _look_alike(name: str) -> dict[str, Any]:
    """The capability that it reports promises nothing. On an Iluvatar, PTX fails and float64 silently gives zeros."""
    return {
        "vendor": name.partition(" ")[0],
        "fma_per_clock": 512 if "iluvatar" in name.lower() else 128,
        "features": frozenset(),
        "compiler": f"CuPy's NVRTC {nvrtc.cupy_version()}",
    }


def _rocm(facts: dict[str, Any], name: str) -> dict[str, Any]:
    return {
        "vendor": "Hygon" if re.match(DCU_NAMES, name.lower()) else "AMD",
        "architecture": facts["gcnArchName"].decode().partition(":")[0],
        "shared_bytes": facts["sharedMemPerBlock"],
        "unit_shared_bytes": facts["sharedMemPerBlock"],
        "thread_registers": 256,
        "fma_per_clock": 64,
        "features": frozenset({"float64", "hip"}),
        "driver": f"HIP {runtime.driverGetVersion()}",
        "compiler": f"HIPRTC {nvrtc.cupy_version()}",
    }
