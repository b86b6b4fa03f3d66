"""The CUDA backend, which is HIP's too: CuPy for memory, streams and launches. Addresses and streams are integers."""

import ctypes
import functools
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from autotune.backends import cuda_raw, interface, nvrtc
from autotune.backends.device import Device
from autotune.backends.interface import Call, Context, DeviceConstant, Run, Slot, TensorMap, build, require_memory
from autotune.backends.raw import RawCalls

try:
    from autotune.backends import hopper
except ImportError:  # a vendor's CuPy, without cuda-bindings
    hopper = None  # type: ignore[assignment]

_PACKING = {"pointer": "Q", "float32": "f4x", "float64": "d"}  # every slot takes eight bytes


class _Held:
    """A CuPy resource that is released with its device current. A thread with none would open GPU 0 for that."""

    def __init__(self, context: "CudaContext", resource: Any) -> None:
        self._box = [resource]  # The finalizer holds it too, so the cycle collector cannot release it first.
        weakref.finalize(self, context.within, self._box.clear).atexit = False

    @property
    def resource(self) -> Any:
        return self._box[0]


class CudaContext(Context):
    errors = (runtime.CUDARuntimeError, driver.CUDADriverError)

    def __init__(self, device: Device) -> None:
        self.device = device
        self._modules: dict[str, Any] = {}  # never unloaded: a captured graph may refer to them
        self._captured: dict[int, object] = {}  # memory that a graph refers to, by `id`
        self._streams = threading.local()
        self._graphs = bool(hopper and device.ptx)  # only NVIDIA's own stack has CUDA graphs
        self._current, self._make_current = driver.ctxGetCurrent, driver.ctxSetCurrent
        if runtime.is_hip:  # which has only a current device
            self._current, self._make_current = runtime.getDevice, runtime.setDevice
        if runtime.getDevice() == device.index:
            self._primary = self._open()
        else:  # Switching this thread back afterwards would open its own device too.
            with ThreadPoolExecutor(1) as other_thread:
                self._primary = other_thread.submit(self._open).result()

    def _open(self) -> Any:
        runtime.setDevice(self.device.index)
        runtime.free(0)  # makes the primary context current
        return self._current()

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function` with this device's context current, and then restores the thread's previous context.

        A thread that had no context, and whose default device is this one, keeps this context.
        """
        previous = self._current()
        if not (previous or runtime.is_hip) and runtime.getDevice() == self.device.index:
            previous = self._primary
        self._make_current(self._primary)
        try:
            return function(*arguments)
        finally:
            self._make_current(previous)

    def _own_stream(self) -> Any:
        if not hasattr(self._streams, "own"):
            self._streams.own = _Held(self, self.within(lambda: cupy.cuda.Stream(non_blocking=True)))
        return self._streams.own.resource

    def stream(self) -> int:
        return int(self._own_stream().ptr)

    def _function(self, call: Call) -> int:
        if call.source not in self._modules:
            module = cupy.cuda.Module()
            module.load(build(self.device, call.source, nvrtc.compile_source))
            self._modules.setdefault(call.source, module)
        function: int = self._modules[call.source].get_function(call.name).ptr
        if call.shared_bytes > 48 * 1024 and self.device.ptx:  # only NVIDIA's cards need the opt-in
            driver.funcSetAttribute(function, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, call.shared_bytes)
        return function

    def bind(self, calls: Sequence[Call], slots: Sequence[str]) -> Run:
        # Arguments are laid out once. A call overwrites the slots, which the driver copies at each launch.
        values = (ctypes.c_uint64 * len(slots))()
        maps: list[Any] = []
        keep_alive: list[object] = [values]
        tables = [argument for call in calls for argument in call.arguments if isinstance(argument, DeviceConstant)]

        def address_of(argument: interface.Argument) -> int:
            if isinstance(argument, Slot):
                return ctypes.addressof(values) + 8 * argument.position
            if isinstance(argument, TensorMap):
                maps.append(hopper.TmaDescriptor(argument))
                return int(maps[-1].location)
            constant = ctypes.c_int64(argument.address if isinstance(argument, DeviceConstant) else int(argument))
            keep_alive.append(constant)
            return ctypes.addressof(constant)

        def launcher(call: Call) -> Callable[[int], None]:
            keep_alive.append(pointers := (ctypes.c_void_p * len(call.arguments))(*map(address_of, call.arguments)))
            function, arguments = self.within(self._function, call), ctypes.addressof(pointers)
            if "overlap" in self.device.features:
                return hopper.dependent_launcher(function, call, arguments)
            geometry = (function, call.blocks, 1, 1, call.threads, 1, 1, call.shared_bytes)
            return lambda stream: driver.launchKernel(*geometry, stream, arguments, 0)

        launches = [launcher(call) for call in calls]
        pack = struct.Struct("".join(_PACKING[slot] for slot in slots)).pack_into
        lock, primary, current = threading.Lock(), self._primary, self._current

        def run(stream: int, *given: Any, _keep_alive: object = keep_alive) -> None:
            if current() != primary:
                self.within(run, stream, *given)
                return
            if tables and stream and self._graphs and runtime.streamIsCapturing(stream) and stream != self.stream():
                self._captured |= {id(table): table for table in tables}
            with lock:
                pack(values, 0, *given)
                for tensor_map in maps:
                    tensor_map.update(given)
                for launch in launches:
                    launch(stream)

        return run

    def bind_raw(self, raw: RawCalls) -> Run:
        return functools.partial(self.within, self.within(cuda_raw.bind, self.device, raw))

    def allocate(self, stream: int, size: int) -> tuple[int, object]:
        if self._current() != self._primary:
            return self.within(self.allocate, stream, size)  # type: ignore[no-any-return]
        if stream != cupy.cuda.get_current_stream().ptr:  # CuPy's pool is ordered on the current stream
            with self._own_stream():
                return self.allocate(self.stream(), size)
        try:
            memory = cupy.cuda.alloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            require_memory(self.device, [size], runtime.memGetInfo()[0])
            raise
        if stream and self._graphs and runtime.streamIsCapturing(stream):
            self._captured[id(memory)] = memory
        return memory.ptr, memory

    def upload_constant(self, array: np.ndarray) -> DeviceConstant:
        try:
            memory = self.within(cupy.cuda.Memory, array.nbytes)  # not the pool's, which is ordered on one stream
        except runtime.CUDARuntimeError:
            require_memory(self.device, [array.nbytes], self.within(runtime.memGetInfo)[0])
            raise
        self.upload(self.stream(), memory.ptr, array)
        return DeviceConstant(memory.ptr, array.nbytes, _Held(self, memory))

    def upload(self, stream: int, address: int, array: np.ndarray) -> None:
        self.within(runtime.memcpyAsync, address, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice, stream)
        self.synchronize(stream)

    def download(self, stream: int, address: int, array: np.ndarray) -> None:
        self.within(runtime.memcpyAsync, array.ctypes.data, address, array.nbytes, runtime.memcpyDeviceToHost, stream)
        self.synchronize(stream)

    def synchronize(self, stream: int) -> None:
        self.within(runtime.streamSynchronize, stream)

    def make_timer(self, stream: int, work: Callable[[], None], repeats: int) -> Callable[[], float]:
        own = self._own_stream()

        def enqueue() -> None:
            for _ in range(repeats):
                work()

        def capture() -> _Held:
            own.begin_capture()
            try:
                enqueue()
            finally:
                graph = own.end_capture()
            graph.upload(own)
            return _Held(self, graph)

        graph = self.within(capture) if self._graphs else None
        replay = (lambda: graph.resource.launch(own)) if graph else enqueue

        def measure() -> float:
            start, stop = cupy.cuda.Event(), cupy.cuda.Event()
            if repeats > 1:  # keeps the device busy while the host enqueues the rest
                work()
            start.record(own)
            replay()
            stop.record(own)
            stop.synchronize()
            return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3 / repeats

        return lambda: float(self.within(measure))


open_device = functools.cache(CudaContext)
