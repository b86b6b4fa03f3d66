"""PyOpenCL arrays, on their own context and queue."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import pyopencl as cl
import pyopencl.array

from autotune.backends import opencl
from autotune.backends.discovery import DeviceLike
from autotune.backends.interface import View, require_memory
from autotune.errors import InputError
from autotune.runtime.sites import Array, Site, element_strides, require_home


class OpenclSite(Site):
    library = "PyOpenCL"

    def __init__(self, arrays: Sequence[Array], device: DeviceLike) -> None:
        queue = next((array.queue for array in arrays if array.queue is not None), None)
        if queue is None or any(array.context != queue.context for array in arrays):
            raise InputError("PyOpenCL operands must share a context, and one of them must have a queue")
        self.context = opencl.adopt(queue.context, queue.device)
        self.stream = opencl.Queue(queue, [event for array in arrays for event in array.events])
        require_home(self.context.device, device)

    def empty(self, like: Array, shape: Sequence[int]) -> Array:
        require_memory(self.context.device, [math.prod(shape) * like.dtype.itemsize])
        return cl.array.Array(self.stream.handle, tuple(shape), like.dtype, allocator=like.allocator)

    def view(self, array: Array) -> View:
        return View(
            opencl.Pointer(array.base_data, array.offset), array.shape, element_strides(array), self.dtype(array)
        )

    def locate(self, view: View) -> tuple[Hashable, int]:
        buffer, offset = view.address.buffer, view.address.offset
        if isinstance(buffer, cl.SVMPointer):
            return None, buffer.svm_ptr + offset
        return (buffer.associated_memobject or buffer).int_ptr, buffer.offset + offset

    @contextmanager
    def writing(self, out: Array, *, read: bool) -> Iterator[View]:
        yield self.view(out)
        out.events[:] = self.stream.events  # the last launch waited for all the others
