"""Launches raw kernels through CuPy."""

import functools
import threading
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from autotune.backends import nvrtc
from autotune.backends.device import Device
from autotune.backends.interface import Run, build
from autotune.backends.raw import Buffer, Build, CallScalar, Program, RawArgument, RawCall, RawCalls


class _Module:
    """A loaded program. Its `lock` keeps the steps of one run together."""

    def __init__(self, device: Device, built: Build) -> None:
        self._device, self._symbols, self._module = device, built.symbols, cupy.cuda.Module()
        self._module.load(built.binary)
        self._shared_bytes: dict[str, int] = {}  # that each kernel has opted in to
        self.lock = threading.RLock()

    def function(self, call: RawCall) -> int:
        """Gives the handle of a call's kernel, and opts the kernel in to the call's dynamic shared memory.

        Even a small amount needs the opt-in, because static shared memory counts toward the 48 KB too.
        """
        function: int = self._module.get_function(self._symbols[call.name]).ptr
        if call.shared_bytes > self._shared_bytes.get(call.name, 0) and self._device.ptx:
            driver.funcSetAttribute(function, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, call.shared_bytes)
            self._shared_bytes[call.name] = call.shared_bytes
        return function

    def variable(self, name: str) -> int:
        return int(self._module.get_global_var(self._symbols[name]))


class _Launcher:
    """One call, with its arguments laid out once. The driver copies them at each launch."""

    def __init__(self, module: _Module, call: RawCall) -> None:
        self._geometry = module.function(call), *call.grid, *call.block, call.shared_bytes
        self._cells = [(argument, _cell(argument)) for argument in call.arguments]
        self._pointers = np.array([cell.ctypes.data for _, cell in self._cells], np.uintp)

    def __call__(self, stream: int, given: tuple[Any, ...]) -> None:
        for argument, cell in self._cells:
            if isinstance(argument, Buffer):
                cell[()] = given[argument.slot] + argument.offset
            elif isinstance(argument, CallScalar):
                cell[()] = given[argument.slot]
        driver.launchKernel(*self._geometry, stream, self._pointers.ctypes.data, 0)


def _cell(argument: RawArgument) -> np.ndarray:
    if isinstance(argument, Buffer | CallScalar):
        return np.zeros((), np.uintp if isinstance(argument, Buffer) else argument.dtype)
    return np.array(argument)


_modules: dict[tuple[Device, Program, int], _Module] = {}  # never unloaded: a captured graph may refer to them


def bind(device: Device, raw: RawCalls) -> Run:
    """Gives a function that enqueues the raw calls. The device's context must be current, now and at each run."""
    built = Build.checked(build(device, raw.program, nvrtc.compile_source), raw)

    @functools.cache
    def prepared(stream: int) -> tuple[_Module, list[int], list[_Launcher]]:
        key = device, raw.program, stream
        module = _modules.get(key) or _modules.setdefault(key, _Module(device, built))
        variables = [module.variable(array.name) for array in raw.constants]
        return module, variables, [_Launcher(module, call) for call in raw.calls]

    def run(stream: int, *given: Any) -> None:
        # Constant memory belongs to a module, so a program that fills it is loaded once for each stream.
        module, variables, launchers = prepared(stream if raw.constants else 0)
        with module.lock:
            for array in raw.zeroed:
                runtime.memsetAsync(given[array.slot] + array.offset, 0, array.nbytes, stream)
            for variable, array in zip(variables, raw.constants, strict=True):
                runtime.memcpyAsync(variable, given[array.slot], array.nbytes, runtime.memcpyDeviceToDevice, stream)
            for launch in launchers:
                launch(stream, given)

    return run
