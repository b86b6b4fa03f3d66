"""The CUDA backend: CuPy for memory, streams and launches. Addresses and streams are integers."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from autotune.backends import nvrtc
from autotune.backends.device import Device, Unusable, cuda_features, nvidia_fma_per_clock
from autotune.backends.interface import Call, Context, Resident, Run, Slot, TensorMap, build, require_memory

try:
    from autotune.backends import hopper
except ImportError:  # a vendor's CuPy, without cuda-bindings
    hopper = None  # type: ignore[assignment]

_PACKING = {"pointer": "Q", "float32": "f4x", "float64": "d"}  # every slot takes eight bytes


def probe() -> list[Device | Unusable]:
    try:
        count = runtime.getDeviceCount()
        compiler = nvrtc.version()
    except (RuntimeError, OSError) as error:
        return [Unusable("CUDA", f"CuPy is installed but cannot start: {error}")]
    return [_describe(index, compiler) for index in range(count)]


def _describe(index: int, compiler: str) -> Device | Unusable:
    facts = runtime.getDeviceProperties(index)
    name, capability = facts["name"].decode(), facts["major"] * 10 + facts["minor"]
    if runtime.is_hip:
        return Unusable(name, "CuPy for ROCm is not supported; use the card through OpenCL")
    if capability < 75 and not compiler.startswith(("NVRTC 10", "NVRTC 11", "NVRTC 12")):
        return Unusable(name, f"{compiler} cannot compile for sm_{capability}; install the extra `cuda12` instead")
    attribute = functools.partial(runtime.deviceGetAttribute, device=index)
    return Device(
        id=f"cuda:{index}",
        name=name,
        backend="cuda",
        vendor="NVIDIA",
        kind="gpu",
        units=facts["multiProcessorCount"],
        lanes=facts["warpSize"],
        max_threads=facts["maxThreadsPerBlock"],
        shared_bytes=max(facts["sharedMemPerBlock"], facts["sharedMemPerBlockOptin"]),
        unit_shared_bytes=facts["sharedMemPerMultiprocessor"],
        unit_threads=facts["maxThreadsPerMultiProcessor"],
        unit_registers=facts["regsPerMultiprocessor"],
        memory_bytes=facts["totalGlobalMem"],
        allocation_bytes=facts["totalGlobalMem"],
        clock_mhz=attribute(runtime.cudaDevAttrClockRate) // 1000,
        bandwidth=attribute(runtime.cudaDevAttrMemoryClockRate) * 2e3 * facts["memoryBusWidth"] / 8,
        fma_per_clock=nvidia_fma_per_clock(capability),
        features=cuda_features(capability if hopper else min(capability, 89)),
        capability=capability,
        driver=f"CUDA {runtime.driverGetVersion() // 1000}.{runtime.driverGetVersion() % 1000 // 10}",
        compiler=compiler,
    )


@functools.cache
def open_device(device: Device) -> "CudaContext":
    return CudaContext(device)


class CudaContext(Context):
    errors = (runtime.CUDARuntimeError, driver.CUDADriverError)

    def __init__(self, device: Device) -> None:
        self.device = device
        self._modules: dict[str, Any] = {}  # never unloaded: a captured graph may refer to them
        self._captured: dict[int, object] = {}  # memory that a graph refers to, by `id`
        self._streams = threading.local()
        with cupy.cuda.Device(device.index):
            runtime.free(0)  # makes the primary context current
            self._primary = driver.ctxGetCurrent()

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call with this device's context current, whatever the thread was using."""
        previous = driver.ctxGetCurrent()
        driver.ctxSetCurrent(self._primary)
        try:
            return function(*arguments)
        finally:
            driver.ctxSetCurrent(previous or self._primary)

    def _own_stream(self) -> Any:
        if not hasattr(self._streams, "own"):
            self._streams.own = self.within(lambda: cupy.cuda.Stream(non_blocking=True))
        return self._streams.own

    def stream(self) -> int:
        return int(self._own_stream().ptr)

    def _function(self, call: Call) -> int:
        if call.source not in self._modules:
            module = cupy.cuda.Module()
            module.load(build(self.device, call.source, nvrtc.compile_source))
            self._modules.setdefault(call.source, module)
        function: int = self._modules[call.source].get_function(call.name).ptr
        if call.shared_bytes > 48 * 1024:
            driver.funcSetAttribute(function, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, call.shared_bytes)
        return function

    def bind(self, calls: Sequence[Call], slots: Sequence[str]) -> Run:
        # Arguments are laid out once. A call overwrites the slots, which the driver copies at each launch.
        values = (ctypes.c_uint64 * len(slots))()
        maps: list[Any] = []
        kept: list[object] = [values]
        tables = [argument for call in calls for argument in call.arguments if isinstance(argument, Resident)]

        def locate(argument: Slot | TensorMap | Resident | np.integer[Any]) -> int:
            if isinstance(argument, Slot):
                return ctypes.addressof(values) + 8 * argument.position
            if isinstance(argument, TensorMap):
                maps.append(hopper.MovingTensorMap(argument))
                return int(maps[-1].location)
            kept.append(
                constant := ctypes.c_int64(argument.address if isinstance(argument, Resident) else int(argument))
            )
            return ctypes.addressof(constant)

        def prepare(call: Call) -> Callable[[int], None]:
            kept.append(table := (ctypes.c_void_p * len(call.arguments))(*map(locate, call.arguments)))
            function, arguments = self.within(self._function, call), ctypes.addressof(table)
            if "overlap" in self.device.features:
                return hopper.overlapping_launch(function, call, arguments)
            geometry = (function, call.blocks, 1, 1, call.threads, 1, 1, call.shared_bytes)
            return lambda stream: driver.launchKernel(*geometry, stream, arguments, 0)

        launches = [prepare(call) for call in calls]
        pack = struct.Struct("".join(_PACKING[slot] for slot in slots)).pack_into
        lock, primary, current = threading.Lock(), self._primary, driver.ctxGetCurrent

        def run(stream: int, *given: Any, _kept: object = kept) -> None:
            if current() != primary:
                self.within(run, stream, *given)
                return
            if tables and stream and hopper and runtime.streamIsCapturing(stream) and stream != self.stream():
                self._captured |= {id(table): table for table in tables}
            with lock:
                pack(values, 0, *given)
                for tensor_map in maps:
                    tensor_map.follow(given)
                for launch in launches:
                    launch(stream)

        return run

    def allocate(self, stream: int, size: int) -> tuple[int, object]:
        if driver.ctxGetCurrent() != self._primary:
            return self.within(self.allocate, stream, size)  # type: ignore[no-any-return]
        if stream != cupy.cuda.get_current_stream().ptr:  # CuPy's pool is ordered on the current stream
            with self._own_stream():
                return self.allocate(self.stream(), size)
        try:
            memory = cupy.cuda.alloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            require_memory(self.device, [size], runtime.memGetInfo()[0])
            raise
        if stream and hopper and runtime.streamIsCapturing(stream):
            self._captured[id(memory)] = memory
        return memory.ptr, memory

    def resident(self, array: np.ndarray) -> Resident:
        try:
            memory = self.within(cupy.cuda.Memory, array.nbytes)  # not the pool's, which is ordered on one stream
        except runtime.CUDARuntimeError:
            require_memory(self.device, [array.nbytes], self.within(runtime.memGetInfo)[0])
            raise
        self.upload(self.stream(), memory.ptr, array)
        return Resident(memory.ptr, array.nbytes, memory)

    def upload(self, stream: int, address: int, array: np.ndarray) -> None:
        self.within(runtime.memcpyAsync, address, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice, stream)
        self.synchronize(stream)

    def download(self, stream: int, address: int, array: np.ndarray) -> None:
        self.within(runtime.memcpyAsync, array.ctypes.data, address, array.nbytes, runtime.memcpyDeviceToHost, stream)
        self.synchronize(stream)

    def synchronize(self, stream: int) -> None:
        self.within(runtime.streamSynchronize, stream)

    def stopwatch(self, stream: int, work: Callable[[], None], repeats: int) -> Callable[[], float]:
        own = self._own_stream()

        def enqueue() -> None:
            for _ in range(repeats):
                work()

        if hopper:  # graphs come with NVIDIA's own stack
            own.begin_capture()
            try:
                enqueue()
            finally:
                graph = own.end_capture()
            graph.upload(own)
        replay = functools.partial(graph.launch, own) if hopper else enqueue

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
