"""PyOpenCL arrays, on their own context and queue."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pyopencl.array

from autotune.backends import opencl, opencl_raw
from autotune.backends.discovery import DeviceLike
from autotune.backends.interface import View, require_memory
from autotune.errors import InputError, OperandTypeError
from autotune.kernels import arrays
from autotune.runtime.adapter import Array, ArrayAdapter, element_strides, require_device


class OpenclAdapter(ArrayAdapter):
    library = "PyOpenCL"

    def __init__(self, operands: Sequence[Array], device: DeviceLike) -> None:
        queue = next((array.queue for array in operands if array.queue is not None), None)
        if queue is None or any(array.context != queue.context for array in operands):
            raise InputError("PyOpenCL operands must share a context, and one of them must have a queue")
        self.context = opencl.adopt(queue.context, queue.device)
        self.stream = opencl.Queue(queue, [event for array in operands for event in array.events])
        require_device(self.context.device, device)

    def empty(self, like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
        numpy_dtype = np.dtype(dtype or like.dtype)
        require_memory(self.context.device, [math.prod(shape) * numpy_dtype.itemsize])
        return cl.array.Array(self.stream.handle, tuple(shape), numpy_dtype, allocator=like.allocator)

    def cast(self, array: Array, dtype: str) -> Array:
        """PyOpenCL converts only row-major arrays."""
        if array.dtype == dtype:
            return array
        if not array.flags.c_contiguous and array.dtype.itemsize in (1, *arrays.AS_BITS):
            dense = self.empty(array, array.shape)
            with self.writing(dense, read=False) as target:
                arrays.copy_bits(self.context, self.stream, target, self.view(array))
            array = dense
        if not array.flags.c_contiguous or array.dtype == np.float16:
            raise OperandTypeError(f"PyOpenCL cannot convert this {array.dtype} array to {dtype}")
        array = array.view(np.uint8) if array.dtype == np.bool_ else array
        converted = self.empty(array, array.shape, dtype) if not array.size else array.astype(dtype, self.stream.handle)
        self.stream.events += converted.events
        return converted

    def view(self, array: Array) -> View:
        address = opencl.Pointer(array.base_data, array.offset)
        return View(address, array.shape, element_strides(array), self.dtype(array))

    def transposed(self, array: Array) -> Array:
        """Copies the array with its last two axes exchanged, since PyOpenCL cannot even fetch a strided one."""
        *leading, rows, columns = range(array.ndim)
        source = self.view(array).transposed((*leading, columns, rows))
        with self.writing(copy := self.empty(array, source.shape), read=False) as target:
            if target.size:
                arrays.copy(self.context, self.stream, target, source)
        return copy

    def locate(self, view: View) -> tuple[Hashable, int]:
        if isinstance(view.address.buffer, cl.SVMPointer):
            return None, view.address.buffer.svm_ptr + view.address.offset
        buffer, offset = opencl_raw.region(view.address)
        return buffer.int_ptr, offset

    @contextmanager
    def writing(self, out: Array, *, read: bool) -> Iterator[View]:
        yield self.view(out)
        out.events[:] = self.stream.events  # the last launch waited for all the others
