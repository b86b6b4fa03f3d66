"""The commands that install the extras. They name an extra's packages, because this package is on no index."""

import importlib.metadata
import platform
import re
import shlex
import sys

REQUIREMENTS = {
    "cpu": ["intel-opencl-rt>=2026.2", "intel-cmplr-lib-rt>=2026.2"],
    "bio": ["h5py", "openpyxl", "pandas", "scikit-bio"],
    "checkpoints": ["safetensors>=0.4.3"],
    "cluster": ["distributed>=2025.5"],
    "cuda12": ["cupy-cuda12x[ctk]>=14", "cuda-bindings>=12.6,<13"],
    "cuda13": [
        "cupy-cuda13x>=14",
        "cuda-toolkit[cccl,crt,cudart,cufft,curand,cusparse,nvrtc]==13.*",
        "nvidia-cublas==13.*",
        "nvidia-cusolver==12.*",
        "cuda-bindings>=13,<14",
    ],
}
_TORCH_FOR = {"cuda12": "torch<2.11", "cuda13": "torch>=2.11"}  # PyPI's builds for each CUDA


def installed() -> dict[str, str]:
    """The version of each installed distribution."""
    return {str(found.name).lower().replace("_", "-"): found.version for found in importlib.metadata.distributions()}


def cupys() -> list[str]:
    return sorted(name for name in installed() if name.partition("-")[0] == "cupy")


def pip(*arguments: str) -> str:
    """A command for this interpreter's pip, which need not be the one on the PATH."""
    return shlex.join([sys.executable, "-m", "pip", *arguments])


def _extra_of_torch() -> str | None:
    """The extra whose CUDA the installed PyTorch requires, if it requires one."""
    required = importlib.metadata.requires("torch") if "torch" in installed() else None
    found = re.search(r"-cu(1[23])\b", " ".join(required or []))
    return f"cuda{found[1]}" if found else None


def cuda_extra() -> str:
    """The extra that fits PyTorch, or else CuPy. Without either it is `cuda12`, which older drivers run too."""
    return _extra_of_torch() or ("cuda13" if cupys() == ["cupy-cuda13x"] else "cuda12")


def install_command(extra: str) -> str:
    """The shell command that installs an extra.

    For CUDA, the command also replaces any other CuPy, and a PyTorch that requires the other CUDA.
    """
    if extra == "cpu" and (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "sudo apt install pocl-opencl-icd"
    if extra not in _TORCH_FOR:
        return pip("install", *REQUIREMENTS[extra])
    torch = [] if _extra_of_torch() in (None, extra) else [_TORCH_FOR[extra]]
    install = pip("install", *REQUIREMENTS[extra], *torch)
    return install if cupys() in ([], [f"cupy-{extra}x"]) else f"{pip('uninstall', '-y', *cupys())} && {install}"


def newer_nvrtc_command() -> str:
    """The shell command that upgrades NVRTC. A PyTorch for CUDA pins its NVRTC, so the two are upgraded together."""
    if cupys() != ["cupy-cuda13x"] or _extra_of_torch() == "cuda12":
        return install_command("cuda13")
    return pip("install", "--upgrade", "torch" if _extra_of_torch() else "cuda-toolkit[nvrtc]==13.*")
