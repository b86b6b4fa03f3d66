"""An `ArrayAdapter` gives one call the device, the stream, the allocator and the `View`s for its kind of array."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, ClassVar, cast

import numpy as np

from autotune.backends.device import ITEMSIZE, Device
from autotune.backends.discovery import DeviceLike, matches
from autotune.backends.interface import Address, Context, Stream, View, dense_strides, require_memory
from autotune.errors import InputError, OperandTypeError
from autotune.kernels import arrays as array_kernels
from autotune.kernels.plan import BoundPlan

Array = Any  # of NumPy, CuPy, PyOpenCL or PyTorch

# An array class's module and name, and the adapter for it. A library is imported only when its arrays arrive.
_ADAPTERS = {
    ("numpy", "ndarray"): ("numpy_adapter", "NumpyAdapter"),
    ("cupy", "ndarray"): ("cupy_adapter", "CupyAdapter"),
    ("pyopencl.array", "Array"): ("opencl_adapter", "OpenclAdapter"),
    ("torch", "Tensor"): ("torch_adapter", "TorchAdapter"),
}


class ArrayAdapter(ABC):
    library: ClassVar[str]
    context: Context
    stream: Stream

    @classmethod
    def open(cls, arrays: Sequence[Array], device: DeviceLike) -> "ArrayAdapter":
        return cls(arrays, device)

    @abstractmethod
    def __init__(self, arrays: Sequence[Array], device: DeviceLike) -> None: ...

    def __enter__(self) -> None:  # noqa: B027
        """A call launches its kernels inside `with adapter`, so that none writes to the host after an exception."""

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None: ...  # noqa: B027

    @staticmethod
    def dtype(array: Array) -> str:
        return str(array.dtype.name)

    @staticmethod
    def is_conjugated(array: Array) -> bool:
        """Whether the array stands for the conjugate of what its memory holds. Its `conj()` then copies nothing."""
        return False

    @abstractmethod
    def empty(self, like: Array, shape: Sequence[int], dtype: Any = None) -> Array:
        """Allocates a result, as an array of the caller's kind."""

    @abstractmethod
    def cast(self, array: Array, dtype: str) -> Array:
        """Converts the array to `dtype`, copying only if need be."""

    @abstractmethod
    def view(self, array: Array) -> View:
        """Gives an input's view on the device."""

    @contextmanager
    def writing(self, out: Array, *, read: bool) -> Iterator[View]:
        """Yields the output's view on the device, and updates `out` on exit. `read` asks for its old values too."""
        yield self.view(out)
        self.mark_changed(out)

    @staticmethod  # noqa: B027
    def mark_changed(out: Array) -> None:
        """Tells the array's library that the array was written to, if the library keeps track."""

    def overlap(self, first: View, second: View) -> bool:
        """Whether two views may share memory."""
        (space, start), (other_space, other) = self.locate(first), self.locate(second)
        (low, high), (other_low, other_high) = first.span, second.span
        return space == other_space and start + low < other + other_high and other + other_low < start + high

    def locate(self, view: View) -> tuple[Hashable, int]:
        """Gives a view's address space, and its address there."""
        return None, view.address

    def allocate(self, size: int) -> tuple[Address, object]:
        return self.workspace(self.context, self.stream, size)

    @staticmethod
    def workspace(context: Context, stream: Stream, size: int) -> tuple[Address, object]:
        """Gives temporary memory and its owner. It is static, so that a fast path can call it too."""
        return context.allocate(stream, size)

    def scratch(self, shape: Sequence[int], dtype: str) -> View:
        size = math.prod(shape) * ITEMSIZE[dtype]
        require_memory(self.context.device, [size])
        address, owner = self.allocate(size)
        return View(address, tuple(shape), dense_strides(shape), dtype, owner)

    def dense(self, view: View) -> View:
        """Gives the view itself if it is row-major without gaps and its elements are aligned, or else a copy."""
        if view.is_dense(ITEMSIZE[view.dtype]):
            return view
        copy = self.scratch(view.shape, view.dtype)
        array_kernels.copy(self.context, self.stream, copy, view)
        return copy

    def launch(self, bound: BoundPlan, views: Sequence[View], *scalars: float) -> None:
        """Runs a plan, with a workspace of its own."""
        workspace, _owner = self.allocate(bound.workspace_bytes) if bound.workspace_bytes else (views[0].address, None)
        bound.run(self.stream, *[view.address for view in views], workspace, *scalars)

    def fetch(self, array: Array, dtype: str) -> np.ndarray:
        """Copies an array to the host, and waits for that."""
        dense, host = self.dense(self.view(self.cast(array, dtype))), np.empty(tuple(array.shape), dtype)
        self.context.download(self.stream, dense.address, host)
        return host

    def transposed(self, array: Array) -> Array:
        """Exchanges the last two axes."""
        return array.swapaxes(-1, -2)


class CudaAdapter(ArrayAdapter):
    """A repeated call can take a fast path with these static methods, and need not open an adapter."""

    @staticmethod
    @abstractmethod
    def signature(array: Array) -> tuple[int, Hashable]:
        """Gives the array's address, and all else about it that a call depends on."""

    @staticmethod
    @abstractmethod
    def current_stream(index: int) -> int: ...


@functools.cache
def _adapter_type(array_type: type) -> Any:
    for base in array_type.__mro__:
        if found := _ADAPTERS.get((base.__module__, base.__name__)):
            return getattr(import_module(f"autotune.runtime.{found[0]}"), found[1])
    return None


def is_array(value: object) -> bool:
    return _adapter_type(cast(type, type(value))) is not None


def as_array(value: Any) -> Array:
    """A list or a number becomes an array of NumPy."""
    try:
        return value if is_array(value) else np.asarray(value)
    except ValueError as error:
        raise InputError(f"expected an array: {error}") from None


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray) or getattr(array, "is_cpu", False)


def open_adapter(arrays: Sequence[Array], device: DeviceLike) -> ArrayAdapter:
    types: set[type[ArrayAdapter]] = {_adapter_type(array.__class__) for array in arrays}
    if None in types:
        name = next(array.__class__.__name__ for array in arrays if not _adapter_type(array.__class__))
        raise OperandTypeError(f"operands must be NumPy, CuPy, PyOpenCL or PyTorch arrays; got {name}")
    if len(types) > 1:
        raise OperandTypeError(f"operands must be of one kind; got {' and '.join(sorted(t.library for t in types))}")
    return types.pop().open(arrays, device)


def require_device(actual: Device, request: DeviceLike) -> None:
    """Raises if the caller asked for another device than the arrays', since they are never moved."""
    if request is not None and not (matches(request, [actual]) if isinstance(request, str) else request == actual):
        wanted = getattr(request, "id", request)
        raise InputError(f"the arrays are on {actual.id} ({actual.name}), but the device asked for is {wanted}")


def require_distinct(out: View) -> None:
    if any(side > 1 and stride == 0 for side, stride in zip(out.shape, out.strides, strict=True)):
        raise InputError("`out` is a broadcast view, whose elements share memory")


def element_strides(array: Array) -> tuple[int, ...]:
    """Converts an array's strides from bytes to elements."""
    itemsize = array.dtype.itemsize
    if any(stride % itemsize for stride in array.strides) or not array.dtype.isnative:
        raise InputError("a device array must have this machine's byte order, and strides of whole elements")
    return tuple(stride // itemsize for stride in array.strides)
