"""The OpenCL backend, on PyOpenCL. A pointer argument is a buffer followed by an offset in bytes."""

import ctypes
import functools
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools

from autotune import cache
from autotune.backends import opencl_devices, opencl_raw
from autotune.backends.device import Device
from autotune.backends.interface import Call, Context, DeviceConstant, Run, Slot, Source, binary_path, build
from autotune.backends.raw import Build, RawCalls
from autotune.errors import CompileError

_OPEN: dict[Device, "OpenclContext"] = {}
# The locks are reentrant, so that one whose release was interrupted does not block its thread's next call.
_OPENING = threading.RLock()
_BUILDING = threading.RLock()  # a build silences the compiler's warnings, which only one thread may do at a time


@dataclass(frozen=True, slots=True)
class Pointer:
    buffer: Any
    offset: int = 0

    def __add__(self, size: int) -> "Pointer":
        return Pointer(self.buffer, self.offset + size)

    def __sub__(self, other: "Pointer") -> int:
        return self.offset - other.offset

    def __mod__(self, alignment: int) -> int:
        return self.offset % alignment


@dataclass
class Queue:
    """A command queue, and the events that its next command must wait for."""

    handle: Any
    events: list[Any] = field(default_factory=list)


class _HostLease:
    """Keeps the owner of host memory that a queue works on, and waits for that queue before it lets go.

    The finalizer is the queue's own `finish`. It runs no Python code, so no KeyboardInterrupt can cut it short.
    """

    __slots__ = ("__del__", "owner")

    def __init__(self, queue: Queue, owner: object) -> None:
        self.owner, self.__del__ = owner, queue.handle.finish


def open_device(device: Device) -> "OpenclContext":
    with _OPENING:  # Concurrent threads must get the same context.
        if device not in _OPEN:
            handle = opencl_devices.handles()[device.id]
            _OPEN[device] = adopt(cl.Context([handle]), handle)
        return _OPEN[device]


@functools.lru_cache(maxsize=16)
def adopt(context: Any, handle: Any) -> "OpenclContext":
    """Wraps a PyOpenCL context, such as the caller's."""
    return OpenclContext(context, handle)


def compile_source(device: Device, source: Source) -> bytes:
    return open_device(device).compile(device, source)


@functools.lru_cache(maxsize=16)
def _pool(queue: Any) -> Any:
    """Gives a memory pool for one in-order queue, where a buffer's next user always waits for its last."""
    return cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))


def _tick_seconds(handle: Any) -> float:
    """The unit of profiling stamps. On Apple Silicon, Apple's driver gives Mach's 24 MHz ticks for nanoseconds."""
    return 1 / 24e6 if handle.platform.name == "Apple" and handle.name.startswith("Apple") else 1e-9


class OpenclContext(Context):
    errors = (cl.Error,)

    def __init__(self, context: Any, handle: Any) -> None:
        self.device = opencl_devices.describe(handle)
        self._context, self._handle = context, handle
        self._queues = threading.local()
        self._kernels: dict[str, Any] = {}
        self._programs: dict[Source, Any] = {}  # of raw kernels
        self._lock = threading.RLock()  # a kernel holds its arguments between setting them and the launch

    def stream(self) -> Queue:
        """Each thread has a queue, because NVIDIA's driver crashes when several copy through one at once."""
        if not hasattr(self._queues, "own"):
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queues.own = cl.CommandQueue(self._context, self._handle, profiling)
        return Queue(self._queues.own)

    def _built(self, program: Any, options: Sequence[str] = ()) -> Any:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return program.build(list(options), devices=[self._handle], cache_dir=False)

    def _from_source(self, source: str, options: Sequence[str] = ()) -> Any:
        try:
            return self._built(cl.Program(self._context, source), options)
        except cl.Error as error:
            raise CompileError(str(error)) from None

    def _binary(self, program: Any) -> bytes:
        return bytes(program.binaries[program.devices.index(self._handle)])

    def compile(self, device: Device, source: Source) -> bytes:
        if isinstance(source, str):
            return self._binary(self._from_source(source))
        program = self._from_source(source.text, [*source.options, opencl_raw.ARGUMENT_INFO])
        signatures = opencl_raw.signatures(program)
        return Build(self._binary(program), {name: name for name in signatures}, signatures, {}).encoded()

    def _load(self, call: Call) -> Any:
        """Loads a call's kernel from its cached binary. If the driver refuses that, it is rebuilt and cached anew."""
        binary = build(self.device, call.source, self.compile)
        try:
            return cl.Kernel(self._built(cl.Program(self._context, [self._handle], [binary])), call.name)
        except cl.Error:
            program = self._from_source(call.source)
            cache.write(binary_path(self.device, call.source), self._binary(program))
            return cl.Kernel(program, call.name)

    def _kernel(self, call: Call, slots: Sequence[str]) -> Any:
        if call.source not in self._kernels:
            kernel = self._load(call)
            types: list[Any] = []  # without them, PyOpenCL takes 14 µs to recognise each number
            for argument in call.arguments:
                kind = slots[argument.position] if isinstance(argument, Slot) else type(argument)
                types += [None, np.int64] if kind in ("pointer", DeviceConstant) else [kind]
            kernel.set_scalar_arg_dtypes(types)
            self._kernels[call.source] = kernel
        return self._kernels[call.source]

    def bind(self, calls: Sequence[Call], slots: Sequence[str]) -> Run:
        with _BUILDING:
            kernels = [self._kernel(call, slots) for call in calls]
        fixed = [[(a.owner, 0) if isinstance(a, DeviceConstant) else (a,) for a in call.arguments] for call in calls]

        def run(queue: Queue, *values: Any) -> None:
            given = [(value.buffer, value.offset) if type(value) is Pointer else (value,) for value in values]
            for kernel, call, groups in zip(kernels, calls, fixed, strict=True):
                arguments = [x for a in groups for x in (given[a[0].position] if type(a[0]) is Slot else a)]
                sizes = (call.blocks * call.threads,), (call.threads,)
                with self._lock:
                    queue.events = [kernel(queue.handle, *sizes, *arguments, wait_for=queue.events)]

        return run

    def bind_raw(self, raw: RawCalls) -> Run:
        with _BUILDING:
            binary = Build.checked(build(self.device, raw.program, self.compile), raw).binary
            if raw.program not in self._programs:
                try:
                    program = self._built(cl.Program(self._context, [self._handle], [binary]), raw.program.options)
                except cl.Error:  # The driver refuses the binary.
                    program = self._from_source(raw.program.text, raw.program.options)
                self._programs[raw.program] = program
        return opencl_raw.bind(self._programs[raw.program], raw)

    def suits_raw(self, address: Pointer) -> bool:
        """A sub-buffer must be aligned as a whole buffer is."""
        is_buffer = not isinstance(address.buffer, cl.SVMPointer)
        return is_buffer and not opencl_raw.region(address)[1] % (self._handle.mem_base_addr_align // 8)

    def allocate(self, stream: Queue, size: int) -> tuple[Pointer, object]:
        in_order = not stream.handle.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        if in_order and size <= 2**26:
            buffer = _pool(stream.handle)(size)
        else:
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        return Pointer(buffer), buffer

    def upload_constant(self, array: np.ndarray) -> DeviceConstant:
        buffer = cl.Buffer(self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=array)
        return DeviceConstant(Pointer(buffer), array.nbytes, buffer)

    def upload(self, stream: Queue, address: Pointer, array: np.ndarray) -> None:
        cl.enqueue_copy(stream.handle, address.buffer, array, dst_offset=address.offset, wait_for=stream.events)

    def download(self, stream: Queue, address: Pointer, array: np.ndarray) -> None:
        cl.enqueue_copy(stream.handle, array, address.buffer, src_offset=address.offset, wait_for=stream.events)

    def synchronize(self, stream: Queue) -> None:
        stream.handle.finish()

    def _wrap(self, stream: Queue, start: int, size: int, owner: object) -> Pointer:
        lead = start % max(16, self._handle.mem_base_addr_align // 8)  # an unaligned buffer would be copied
        memory = (ctypes.c_char * (lead + size)).from_address(start - lead)
        vars(memory)["lease"] = _HostLease(stream, owner)  # The buffer keeps `memory`.
        return Pointer(cl.Buffer(self._context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory), lead)

    @functools.cached_property
    def _works_in_place(self) -> bool:
        """OpenCL lets a runtime work on a copy of host memory, so this tests whether a write reaches the host."""
        stream, probe = self.stream(), np.zeros(1, np.int32)
        pointer = self._wrap(stream, probe.ctypes.data, probe.nbytes, probe)
        cl.enqueue_fill_buffer(stream.handle, pointer.buffer, np.int32(1), pointer.offset, probe.nbytes).wait()
        return bool(probe[0])

    def map_host(self, stream: Queue, start: int, size: int, owner: object) -> Pointer | None:
        possible = self.device.kind == "cpu" and size + 4096 <= self.device.allocation_bytes and self._works_in_place
        return self._wrap(stream, start, size, owner) if possible else None

    def make_timer(self, stream: Queue, work: Callable[[], None], repeats: int) -> Callable[[], float]:
        scratch = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, 4)

        def stamp(*after: Any) -> Any:
            return cl.enqueue_fill_buffer(stream.handle, scratch, np.int32(0), 0, 4, wait_for=after)

        def on_device() -> float:
            gate = cl.UserEvent(self._context)  # holds the queue until every launch is in it
            try:
                stamp(gate)
                start = stamp()
                for _ in range(repeats):
                    work()
                stop = stamp()
            finally:
                gate.set_status(cl.command_execution_status.COMPLETE)
            stop.wait()
            return float(stop.profile.start - start.profile.end) * _tick_seconds(self._handle) / repeats

        def on_host() -> float:
            """On a CPU the host is the device, and its peers are timed by this clock too."""
            stream.handle.finish()
            start = time.perf_counter()
            for _ in range(repeats):
                work()
            stream.handle.finish()
            return (time.perf_counter() - start) / repeats

        return on_device if self.device.kind == "gpu" else on_host
