"""Describes and launches raw kernels through PyOpenCL. They take no offsets, so each array becomes a sub-buffer."""

import math
import re
import threading
from typing import Any

import numpy as np
import pyopencl as cl

from autotune.backends.interface import Run
from autotune.backends.raw import (
    Buffer,
    CallScalar,
    LocalMemory,
    ParameterType,
    RawArgument,
    RawCall,
    RawCalls,
    described,
)
from autotune.errors import KernelFileError

ARGUMENT_INFO = "-cl-kernel-arg-info"  # the option without which a driver need not tell signatures
_SIZES = {"char": 1, "short": 2, "int": 4, "long": 8, "half": 2, "float": 4, "double": 8}


def signatures(program: Any) -> dict[str, list[ParameterType]]:
    """Gives the parameter types of each kernel of a program, which must have been built from source."""
    kernels = program.all_kernels() if program.num_kernels else []
    return {kernel.function_name: [_type(kernel, at) for at in range(kernel.num_args)] for kernel in kernels}


def _type(kernel: Any, index: int) -> ParameterType:
    try:
        space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
        name = kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)
    except cl.Error:
        return ParameterType("unknown")
    if space == cl.kernel_arg_address_qualifier.LOCAL:
        return ParameterType("local")
    is_pointer = space != cl.kernel_arg_address_qualifier.PRIVATE
    number = re.fullmatch(r"u?([a-z]+)\d* ?\*" if is_pointer else "u?([a-z]+)", name)  # Arrays may be read as vectors.
    if not (number and number[1] in _SIZES):
        return ParameterType("other", 0, is_pointer)
    return ParameterType(
        "float" if number[1] in ("half", "float", "double") else "integer", _SIZES[number[1]], is_pointer
    )


def region(address: Any) -> tuple[Any, int]:
    """Gives the buffer that holds an address and is no sub-buffer itself, and the address's offset in it."""
    buffer = address.buffer
    return buffer.associated_memobject or buffer, buffer.offset + address.offset


def _sub_buffer(address: Any, nbytes: int) -> Any:
    parent, offset = region(address)
    return cl.Buffer.from_int_ptr(parent.int_ptr).get_sub_region(offset, nbytes)  # A pool's buffer lacks that method.


def _set_argument(kernel: Any, call: RawCall, index: int, value: object) -> None:
    try:
        kernel.set_arg(index, value)
    except cl.LogicError as error:
        if error.code != cl.status_code.INVALID_ARG_SIZE:
            raise
        raise KernelFileError(
            f"argument {index + 1} of {call.name} has another size than {described(call.arguments[index])}, "
            "which `launch` gives. Give the arguments in the kernel's order and types"
        ) from None


def bind(program: Any, raw: RawCalls) -> Run:
    kernels, lock = [cl.Kernel(program, call.name) for call in raw.calls], threading.RLock()
    arrays = {*raw.zeroed, *(x for call in raw.calls for x in call.arguments if isinstance(x, Buffer))}

    def run(queue: Any, *given: Any) -> None:
        buffers = {array: _sub_buffer(given[array.slot] + array.offset, array.nbytes) for array in arrays}

        def value(argument: RawArgument) -> object:
            match argument:
                case Buffer():
                    return buffers[argument]
                case LocalMemory():
                    return cl.LocalMemory(argument.nbytes)
                case CallScalar():
                    return np.array(given[argument.slot], argument.dtype).tobytes()
            return argument.tobytes()

        for array in raw.zeroed:
            zero = np.zeros(math.gcd(array.nbytes, 16), np.uint8)
            queue.events = [cl.enqueue_fill_buffer(queue.handle, buffers[array], zero, 0, array.nbytes, queue.events)]
        for kernel, call in zip(kernels, raw.calls, strict=True):
            sizes = tuple(blocks * threads for blocks, threads in zip(call.grid, call.block, strict=True)), call.block
            with lock:  # A kernel holds its arguments until the launch.
                for index, argument in enumerate(call.arguments):
                    _set_argument(kernel, call, index, value(argument))
                queue.events = [cl.enqueue_nd_range_kernel(queue.handle, kernel, *sizes, wait_for=queue.events)]

    return run
