"""A device as plain data, so that spaces and templates work without the hardware."""

import re
from dataclasses import dataclass, field
from typing import Any


class _ItemSizes(dict[str, int]):
    """A dtype's bytes. Its name has its bits, as "float32" does, and NumPy's "void96" for a record."""

    def __missing__(self, dtype: str) -> int:
        if not (bits := re.search(r"\d+", dtype)):
            raise KeyError(dtype)
        return self.setdefault(dtype, int(bits[0]) // 8)


ITEMSIZE = _ItemSizes(bool=1)
REAL_DTYPE = {"complex64": "float32", "complex128": "float64"}  # the dtype of a real or an imaginary part
COMPLEX_DTYPE = {real: name for name, real in REAL_DTYPE.items()}
COMPUTE_MODE, EXCLUSIVE_PROCESS = 20, 3  # an attribute of NVIDIA's devices, and one of its values
SUFFIXES = {"opencl": ".cl", "cuda": ".cu", "hip": ".hip"}
DCU_NAMES = r"z100\w*|k100\w*|c878\d+|gfx9(06|26|28)\w*|hygon"
XE_CORE: dict[str, Any] = {"lanes": 16, "fma_per_clock": 128, "thread_registers": 128, "unit_registers": 2**17}
XE_ALLOCATION = 2**32 - 4096  # beyond it, kernels need other addressing than the compiler's default
# AMD's compute units, where they differ from gfx906's. On RDNA, drivers count workgroup processors, each of two CUs.
AMD_UNITS: dict[str, dict[str, Any]] = {
    "gfx942": {"fma_per_clock": 128, "unit_threads": 2048, "unit_registers": 2**17},
    "gfx1100": {"fma_per_clock": 128, "unit_threads": 2048, "unit_registers": 3 * 2**16, "unit_shared_bytes": 2**17},
}

# Older Intel drivers report a PCI id in place of the model.
_PCI_NAMES = {"0x56a0": "Arc A770", "0x56a1": "Arc A750", "0x56a2": "Arc A580", "0x56a5": "Arc A380"}
_MARKETING = {"r", "tm", "nvidia", "intel", "amd", "graphics", "cpu", "processor"}
# Mesa's names end in its driver's name and in versions, as "(radeonsi, navi21, LLVM 15.0.7, DRM 3.49, 6.1.0-13-amd64)".
_MESA_VERSIONS = r"-radeonsi\b|-(aco-)?(llvm|drm)-\d.*"
_CUDA_FEATURES = {"float64": 0, "async_copy": 80, "mma": 80, "overlap": 90}  # from which capability; "overlap" is PDL


@dataclass(frozen=True, kw_only=True)
class Device:
    """One device through one backend. `id`, `name` and `backend` are public."""

    id: str
    name: str
    backend: str  # "cuda" or "opencl"
    vendor: str
    kind: str  # "gpu", "cpu" or "simulator"
    units: int  # compute units: SMs, Xe cores, or a CPU's cores
    lanes: int  # the warp size; on a CPU, the float32 lanes of a vector register
    max_threads: int  # in a block
    shared_bytes: int  # that one block may use
    unit_shared_bytes: int
    unit_threads: int = 2048
    unit_registers: int = 65536
    thread_registers: int = 255
    memory_bytes: int
    allocation_bytes: int
    clock_mhz: int
    bandwidth: float  # bytes a second; a guess where the driver does not say
    fma_per_clock: int  # in float32, for one compute unit
    features: frozenset[str]
    capability: int = 0  # NVIDIA's, as 90 for 9.0
    architecture: str = ""  # AMD's or Intel's, as their compilers name it, where it is known
    driver: str = ""
    compiler: str = ""
    exclusive: bool = field(default=False, compare=False)  # whether only one process at a time may open it

    @property
    def model(self) -> list[str]:
        """The words of the name that tell this model from others."""
        name = next((model for pci, model in _PCI_NAMES.items() if pci in self.name.lower()), self.name)
        words = [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _MARKETING]
        return re.findall(r"[a-z0-9]+", re.sub(_MESA_VERSIONS, "", "-".join(words)))

    @property
    def key(self) -> str:
        """The device's folder in `tuned/`."""
        return f"{self.backend}-{'-'.join(self.model)[:80]}-{self.units}cu"

    @property
    def index(self) -> int:
        """Its number among its backend's devices."""
        return int(self.id.partition(":")[2])

    @property
    def dialect(self) -> str:
        """The language of its kernels. HIP is CUDA's, without PTX."""
        return "hip" if "hip" in self.features else self.backend

    @property
    def ptx(self) -> bool:
        """Whether NVIDIA's own CUDA compiler builds for it. Other vendors' compilers take only plain CUDA C."""
        return self.backend == "cuda" and self.capability > 0

    @property
    def xe(self) -> bool:
        """Whether it is one of Intel's GPUs."""
        return self.kind == "gpu" and "block_reads" in self.features

    @property
    def amd(self) -> bool:
        """Whether it is one of AMD's GPUs, or a DCU, which derives from them."""
        return self.architecture.startswith("gfx") or bool(re.match(DCU_NAMES, self.name.lower()))

    @property
    def suffix(self) -> str:
        return SUFFIXES[self.dialect]

    def peak(self, dtype: str, *, tensor_cores: bool = False) -> float:
        """Nominal FLOP/s for operands of `dtype`; on tensor cores, float32 means TF32."""
        scalar = 2e6 * self.units * self.fma_per_clock * self.clock_mhz
        slow_doubles = self.capability not in (0, 60, 70, 80, 90, 100)
        if dtype == "float64":
            return scalar / (32 if slow_doubles else 1 if tensor_cores else 2)
        return scalar * (8 if slow_doubles or self.xe else 16) * 2 / ITEMSIZE[dtype] if tensor_cores else scalar

    def __repr__(self) -> str:
        return f"Device(id={self.id!r}, name={self.name!r}, backend={self.backend!r})"


@dataclass(frozen=True)
class Unusable:
    """A device or backend that cannot be used, and why."""

    name: str
    reason: str
    cure: str = ""  # a command that fixes it, where one is known


def current_key(folder: str) -> str:
    """The key of the device whose folder in `tuned/` has that name. Release 0.1.0 left Mesa's versions in it."""
    model, dash, units = folder.rpartition("-")
    return re.sub(_MESA_VERSIONS, "", model) + dash + units


def nvidia_fma_per_clock(capability: int) -> int:
    return 192 if capability < 50 else 64 if capability in (60, 70, 72, 75, 80) else 128


def cuda_features(capability: int) -> frozenset[str]:
    features = frozenset(name for name, since in _CUDA_FEATURES.items() if capability >= since)
    return features | {"wgmma"} if capability == 90 else features
