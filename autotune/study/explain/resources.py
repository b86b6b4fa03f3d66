"""A kernel's registers, spills and shared memory, as its compiler reports them, and the occupancy that they allow."""

import contextlib
import math
import time
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from autotune.backends.device import Device
from autotune.backends.interface import Source
from autotune.backends.offline import Usage, compiler_for, read_ptxas, text_and_options
from autotune.errors import CompileError
from autotune.kernels.expr import Evaluator, ceil_div, round_up
from autotune.kernels.occupancy import XE_REGISTER_WORDS, block_limits, has_known_rules, max_warps
from autotune.kernels.plan import CHUNK, Launch, Plan

_COMPILERS = 8


class Occupancy(NamedTuple):
    blocks: int  # per SM
    share: float  # of the warps that an SM can hold
    limit: str  # the resource that rules out one more block


class Resources(NamedTuple):
    name: str
    blocks: int
    threads: int
    registers: int | None
    spill_bytes: int | None
    private_bytes: int | None
    shared_bytes: int
    occupancy: Occupancy | None

    @property
    def occupancy_text(self) -> str:
        if not self.occupancy:
            return "unknown"
        bound = "at most " if self.registers is None else ""
        return f"{bound}{self.occupancy.share:.0%} ({self.occupancy.limit})"

    @property
    def data(self) -> dict[str, object]:
        return self._asdict() | {"occupancy": self.occupancy and self.occupancy._asdict()}


def idle_lanes(device: Device, threads: int) -> float:
    """Returns the fraction of the lanes in a block's warps that have no thread."""
    return float(1 - threads / round_up(threads, device.lanes))


def occupancy(device: Device, threads: int, shared_bytes: int, usage: Usage) -> Occupancy | None:
    """A kernel's occupancy, or None if the vendor's rules are unknown. With no register count it is an upper bound."""
    if not has_known_rules(device):
        return None
    lanes, registers = usage.lanes or device.lanes, usage.registers
    if registers and device.xe:
        registers = registers * XE_REGISTER_WORDS // lanes
    limits = block_limits(device, threads, shared_bytes, registers or None, lanes)
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * ceil_div(threads, lanes) / max_warps(device), limit)


def _opencl_usage(device: Device, source: Source, name: str) -> Usage:
    import pyopencl as cl

    from autotune.backends.opencl_devices import handles

    if not (handle := handles().get(device.id)):
        return Usage()
    with contextlib.suppress(cl.Error), warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        text, options = text_and_options(source)
        verbose = ["-cl-nv-verbose"] if "cl_nv_compiler_options" in handle.extensions else []
        program = cl.Program(cl.Context([handle]), text).build([*options, *verbose], cache_dir=False)
        shared = cl.Kernel(program, name).get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, handle)
        log = program.get_build_info(handle, cl.program_build_info.LOG)
        return read_ptxas(log).get(name, Usage())._replace(shared_bytes=shared)
    return Usage()


def _usage(device: Device, source: Source, name: str) -> Usage:
    if compiler := compiler_for(device):
        with contextlib.suppress(CompileError):
            return compiler(device, source).get(name, Usage())
    return _opencl_usage(device, source, name) if device.backend == "opencl" and device.id != "target" else Usage()


def describe(device: Device, launch: Launch, blocks: int, usage: Usage) -> Resources:
    """A launch's resources. In OpenCL its shared memory is declared in the source, so `usage` already counts it."""
    declared = usage.shared_bytes or 0
    shared = declared + launch.shared_bytes if device.backend == "cuda" else max(declared, launch.shared_bytes)
    fit = occupancy(device, launch.threads, shared, usage)
    used = usage.registers, usage.spill_bytes, usage.private_bytes, shared
    return Resources(launch.name, blocks, launch.threads, *used, fit)


def resources(
    device: Device, plans: Iterable[Plan], sizes: Mapping[str, int], deadline: float = math.inf, only: str | None = None
) -> list[Resources]:
    """Describes each launch that runs, or `only` those of one name. No compiler is asked after the deadline."""
    value = Evaluator({**sizes, CHUNK.symbol: 0})
    kernels = [kernel for plan in plans for kernel in zip(plan.launches, plan.sources, strict=True)]
    running = [(launch, source) for launch, source in kernels if only in (None, launch.name) and value(launch.blocks)]

    def ask(kernel: tuple[Launch, Source]) -> Resources:
        launch, source = kernel
        usage = _usage(device, source, launch.name) if time.monotonic() < deadline else Usage()
        return describe(device, launch, int(value(launch.blocks)), usage)

    if not compiler_for(device):  # an OpenCL driver builds on one thread
        return list(map(ask, running))
    with ThreadPoolExecutor(_COMPILERS) as compilers:
        return list(compilers.map(ask, running))
