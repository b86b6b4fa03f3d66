"""Checks an installation. Drivers run in a subprocess, so that a crash or a hang is only a failed check."""

import contextlib
import os
import platform
import shlex
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from autotune import extras
from autotune.backends import discovery
from autotune.backends.device import Device, Unusable
from autotune.backends.worker import Worker
from autotune.errors import Error, InputError
from autotune.kernels.family import Family
from autotune.paths import cache_folder
from autotune.store.entries import state_of
from autotune.store.table import Table
from autotune.study.measure import Setup

_SECONDS = 120  # for one check, with its builds
_REQUIRED = "kernel-autotune", "numpy", "scipy", "jinja2", "optuna", "pyopencl"
# What each extra is for, and the name prefixes of the packages that it installs.
_EXTRAS: dict[str, tuple[str, tuple[str, ...]]] = {
    "cpu": ("OpenCL on an x86-64 CPU", ("intel-opencl-rt",)),
    "bio": ("BIOM files in HDF5, Excel workbooks, pandas and scikit-bio", ("h5py", "openpyxl", "pandas", "scikit-bio")),
    "checkpoints": ("quantized checkpoints in PyTorch", ("safetensors",)),
    "cluster": ("--cluster", ("distributed",)),
}


class Check(NamedTuple):
    subject: str
    state: Literal["ok", "note", "failed"]
    detail: str
    cure: str = ""  # a command that fixes it


def system() -> Iterator[Check]:
    yield Check("system", "ok", f"{platform.platform()}, Python {platform.python_version()}")
    installed, cupys, cuda = extras.installed(), extras.cupys(), extras.cuda_extra()
    yield Check("packages", "ok", ", ".join(f"{name} {installed[name]}" for name in _REQUIRED if name in installed))
    wanted = _EXTRAS
    if len(cupys) > 1:
        yield Check("CuPy", "failed", f"{' and '.join(cupys)} overwrite each other's files", _one_cupy(cupys, cuda))
    elif cupys and not cupys[0].startswith("cupy-cuda"):  # ROCm's or a vendor's own, which an extra would overwrite
        yield Check("CuPy", "ok", f"{cupys[0]} {installed[cupys[0]]}")
    else:
        wanted = {cuda: ("CUDA on NVIDIA's cards", ("cupy", "cuda-bindings")), **_EXTRAS}
    for extra, (purpose, prefixes) in wanted.items():
        present = ", ".join(f"{name} {installed[name]}" for name in sorted(installed) if name.startswith(prefixes))
        if missing := [prefix for prefix in prefixes if prefix not in present]:
            detail = f"no {' or '.join(missing)}, for {purpose}"
            yield Check(f"extra {extra}", "note", detail, extras.install_command(extra))
        else:
            yield Check(f"extra {extra}", "ok", present)


def _one_cupy(cupys: list[str], cuda: str) -> str:
    if cupys[-1].startswith("cupy-cuda"):
        return extras.install_command(cuda)
    return f"{extras.pip('uninstall', '-y', *cupys)} && {extras.pip('install', cupys[-1])}"


def access(nodes: Path = Path("/dev")) -> Iterator[Check]:
    """Checks that the user may open the GPUs' device files, and write to the cache.

    Intel's and AMD's drivers list no card whose device file the user may not open.
    """
    for node in [*nodes.glob("dri/renderD*"), *nodes.glob("kfd")]:
        if not os.access(node, os.R_OK | os.W_OK):
            fix = f"sudo usermod -aG {node.stat().st_gid} $USER  # and log in again"
            yield Check(str(node), "note", "you may not open this GPU's device file", fix)
    try:
        (cache := cache_folder("binaries")).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError as error:
        detail = f"{error.strerror}, so every kernel is compiled anew"
        yield Check("cache", "failed", detail, "export AUTOTUNE_CACHE=$(mktemp -d)")


def _discover(request: str | None) -> tuple[list[Device], list[Unusable]]:
    if request is not None:
        return [discovery.select(request)], []
    return [device for device in discovery.devices() if device.kind != "simulator"], discovery.unusable()


def _verify(setup: Setup, problem: Any) -> str:
    harness = setup.harness(problem)
    with warnings.catch_warnings(action="ignore"):
        choice = setup.choose(problem, harness.sizes)
    return f"{choice.config['variant']} is right, with an error of {harness.verify(choice.plan):.0e}"


def _check_table(setup: Setup) -> Check | None:
    family, device, root = setup
    table, subject = Table(root, device.key, family), f"{device.id} {family.name} table"
    try:
        states = Counter[str](state_of(table, device, entry) for entry in table.read())
        states.update("unknown" for _ in table.unknown())
    except Error as error:
        path = shlex.quote(str(table.path))
        return Check(subject, "failed", str(error), f"mv {path} {path}.unread")
    detail = ", ".join(f"{count} {state}" for state, count in states.items())
    if states["stale"] or states["failed"]:
        return Check(subject, "note", detail, f"autotune verify --device {device.id} --tuned {shlex.quote(str(root))}")
    return Check(subject, "ok", detail) if states else None


def _check_kernel(worker: Worker, setup: Setup, problem: Any) -> Check | None:
    try:
        setup.family.require(setup.device, problem)
    except InputError:  # The device lacks float64.
        return None
    subject = f"{setup.device.id} {setup.family.name} {problem}"
    try:
        return Check(subject, "ok", worker.call(_SECONDS, _verify, setup, problem))
    except Error as error:
        fix = f"{setup.tuning_command(problem)}  # finds a kernel that is right here, if there is one"
        return Check(subject, "failed", str(error).strip()[:2000], fix)


def devices(request: str | None, root: Path, problems: Mapping[Family[Any], Sequence[Any]]) -> Iterator[Check]:
    """Checks each device, or the one requested: its tables, and dispatch's kernels for each family's problems."""
    with contextlib.closing(Worker()) as worker:
        try:
            working, unusable = worker.call(_SECONDS, _discover, request)
        except InputError:
            raise
        except Error as error:
            yield Check("drivers", "failed", f"asking them for devices failed: {error}", "clinfo; nvidia-smi")
            return
        for item in unusable:
            yield Check(item.name, "failed" if item.cure else "note", item.reason, item.cure)
        if not working:
            yield Check("devices", "failed", "none works", extras.install_command("cpu"))
        for device in working:
            facts = [device.name, f"{device.units} units of {device.lanes} lanes", f"driver {device.driver}"]
            facts += ["in exclusive-process mode"] * device.exclusive
            yield Check(device.id, "ok", "; ".join([*facts, device.compiler.strip(), *sorted(device.features)]))
            setups = [Setup(family, device, root) for family in problems]
            yield from (tables := [check for setup in setups if (check := _check_table(setup))])
            if all(check.state != "failed" for check in tables):
                yield from filter(None, (_check_kernel(worker, s, p) for s in setups for p in problems[s.family]))
