"""The interface that a backend (`cuda`, `opencl`) implements, and the data that crosses it.

`discovery.open_device` gives a `Context`. Its `bind` takes the `Call`s of a plan, compiles their sources through the
disk cache (`build`), and gives a `Run`. Only the `Slot` arguments change from one run to the next: the caller's
addresses and scalars. A `Run` fills those in and launches each kernel, so it is all that a repeated call costs.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autotune import cache
from autotune.backends.device import ITEMSIZE, REAL_DTYPE, Device
from autotune.backends.raw import Program, RawCalls
from autotune.errors import TooLargeError
from autotune.paths import cache_folder

# A backend's own types. An address supports `+ bytes`, `% alignment`, and `-` another of its allocation.
Address = Any
Stream = Any
Run = Callable[..., None]  # (stream, *values)
Source = str | Program  # what one build is made from: a generated kernel, or a user's raw ones


class View(NamedTuple):
    """A strided array on a device. Strides count elements."""

    address: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    owner: object = None  # keeps the memory alive

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: str) -> "View":
        """Describes a fresh array, without its memory."""
        return cls(0, tuple(shape), dense_strides(shape), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The start and the end of the bytes that the view touches, relative to its address."""
        reach = [(side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True)]
        bits = 8 * ITEMSIZE[self.dtype] or 4
        return sum(r for r in reach if r < 0) * bits // 8, (sum(r for r in reach if r > 0) + 1) * bits // 8

    def is_dense(self, alignment: int) -> bool:
        """Whether it is row-major without gaps, and starts on a multiple of `alignment` bytes."""
        steps = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.address % alignment and all(side == 1 or stride == dense for side, stride, dense in steps)

    def window(self, offset: int, shape: Sequence[int], strides: Sequence[int]) -> "View":
        """Makes another view of the same memory, which starts `offset` elements further on."""
        return View(self.address + offset * ITEMSIZE[self.dtype], tuple(shape), tuple(strides), self.dtype, self.owner)

    @property
    def parts(self) -> "View":
        """A complex view as a real one, with a last axis for the real and the imaginary part."""
        strides = (*(2 * stride for stride in self.strides), 1)
        return View(self.address, (*self.shape, 2), strides, REAL_DTYPE[self.dtype], self.owner)

    def transposed(self, order: Sequence[int]) -> "View":
        return self.window(0, [self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def broadcast(self, shape: Sequence[int]) -> "View":
        lead = len(shape) - len(self.shape)
        axes = zip(self.shape, shape[lead:], self.strides, strict=True)
        return self.window(0, shape, [0] * lead + [stride if old == new else 0 for old, new, stride in axes])


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Slot(NamedTuple):
    """An argument that is one of the values given with each call."""

    position: int


@dataclass(frozen=True)
class TensorMap:
    """An argument that is a TMA descriptor of a slot's array. The fastest dimension comes first."""

    slot: Slot
    dtype: str
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of all dimensions but the first
    box: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DeviceConstant:
    """An argument that is a table in device memory. It is freed with this object, once running kernels have ended."""

    address: Address
    size: int  # bytes
    owner: object


Argument = Slot | TensorMap | DeviceConstant | np.integer[Any]


class Call(NamedTuple):
    """One kernel launch, over a one-dimensional grid."""

    source: str
    name: str
    blocks: int
    threads: int
    shared_bytes: int
    arguments: Sequence[Argument]


def binary_path(device: Device, source: Source) -> Path:
    """Where the build of `source` is cached. The compiler's options follow from the device."""
    identity = (source, device.key, device.capability, sorted(device.features), device.compiler, device.driver)
    return cache_folder("binaries") / hashlib.sha256(repr(identity).encode()).hexdigest()


def build(device: Device, source: Source, compiler: Callable[[Device, Source], bytes]) -> bytes:
    """Gives the binary for `source`, from the cache if its checksum holds."""
    path = binary_path(device, source)
    if (binary := cache.read(path)) is None:
        cache.write(path, binary := compiler(device, source))
    return binary


def require_memory(device: Device, allocations: Sequence[int], available: int | None = None) -> None:
    """Raises TooLargeError if the device cannot hold allocations of these sizes."""
    available = device.memory_bytes if available is None else available
    if sum(allocations) > available:
        raise TooLargeError(f"the problem needs {sum(allocations):,} bytes, and {device.name} has {available:,}")
    if max(allocations) > device.allocation_bytes:
        raise TooLargeError(
            f"the problem needs {max(allocations):,} bytes in one array, "
            f"and {device.name} allows {device.allocation_bytes:,} in one allocation"
        )


class Context(ABC):
    """An open device."""

    device: Device
    errors: tuple[type[Exception], ...]  # what the backend's library raises

    @abstractmethod
    def stream(self) -> Stream:
        """Gives this thread's own stream, for work that comes without one."""

    @abstractmethod
    def bind(self, calls: Sequence[Call], slots: Sequence[str]) -> Run:
        """Gives a function that enqueues `calls` in order. Each slot is "pointer" or the dtype of a scalar."""

    @abstractmethod
    def bind_raw(self, raw: RawCalls) -> Run:
        """Gives a function that enqueues a user's raw kernels in order."""

    def suits_raw(self, address: Address) -> bool:
        """Whether a raw kernel can be given an array at this address, which is aligned to 16 bytes."""
        return True

    @abstractmethod
    def allocate(self, stream: Stream, size: int) -> tuple[Address, object]:
        """Gives memory for work on `stream`, and its owner, which may be dropped once that work is enqueued."""

    @abstractmethod
    def upload_constant(self, array: np.ndarray) -> DeviceConstant:
        """Copies a contiguous array to the device, for kernels on any stream to read."""

    @abstractmethod
    def upload(self, stream: Stream, address: Address, array: np.ndarray) -> None:
        """Copies a contiguous array to the device, and waits."""

    @abstractmethod
    def download(self, stream: Stream, address: Address, array: np.ndarray) -> None:
        """Fills a contiguous array from the device, and waits."""

    @abstractmethod
    def synchronize(self, stream: Stream) -> None: ...

    @abstractmethod
    def make_timer(self, stream: Stream, work: Callable[[], None], repeats: int) -> Callable[[], float]:
        """Gives a function that runs `work` `repeats` times without host gaps, and returns the seconds for one."""

    def map_host(self, stream: Stream, start: int, size: int, owner: object) -> Address | None:
        """Gives a device address for host memory, if the device can work on it in place.

        The memory's `owner` is kept until the address has been dropped and the work on `stream` has ended.
        """
        return None

    def empty(self, stream: Stream, shape: Sequence[int], dtype: str) -> View:
        size = max(1, math.prod(shape)) * ITEMSIZE[dtype]
        require_memory(self.device, [size])
        address, owner = self.allocate(stream, size)
        return View(address, tuple(shape), dense_strides(shape), dtype, owner)
