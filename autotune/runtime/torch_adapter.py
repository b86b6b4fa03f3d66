"""PyTorch tensors: on a GPU, with PyTorch's stream and allocator; on the host, as NumPy arrays."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch

from autotune.backends.discovery import DeviceLike, open_device, select
from autotune.backends.interface import Context, View
from autotune.errors import InputError, OperandTypeError
from autotune.runtime.adapter import Array, ArrayAdapter, CudaAdapter, require_device
from autotune.runtime.numpy_adapter import NumpyAdapter

_AS_BITS = {torch.bfloat16: torch.int16, torch.float8_e4m3fn: torch.int8, torch.float8_e5m2: torch.int8}


class TorchAdapter(CudaAdapter):
    library = "PyTorch"
    is_conjugated = staticmethod(torch.Tensor.is_conj)
    mark_changed = staticmethod(torch.autograd.graph.increment_version)  # so that autograd sees a saved tensor change

    @classmethod
    def open(cls, arrays: Sequence[Array], device: DeviceLike) -> ArrayAdapter:
        devices = sorted({str(array.device) for array in arrays})
        if len(devices) > 1 or not devices[0].startswith(("cpu", "cuda")):
            raise InputError(f"tensors must be all on the CPU or all on one CUDA device; got {' and '.join(devices)}")
        if any(array.layout != torch.strided or array.is_neg() for array in arrays):
            raise OperandTypeError("tensors must be plain strided ones: not sparse, and not lazily negated")
        if torch.is_grad_enabled() and any(array.requires_grad for array in arrays):
            raise InputError("this call records no gradient; use autotune.torch, torch.no_grad(), or detached tensors")
        return (cls if arrays[0].is_cuda else TorchHostAdapter)(arrays, device)

    def __init__(self, arrays: Sequence[Array], device: DeviceLike) -> None:
        self.context = open_device(select(str(arrays[0].device)))
        self.stream = self.current_stream(self.context.device.index)
        require_device(self.context.device, device)

    @staticmethod
    def dtype(array: Array) -> str:
        return str(array.dtype).removeprefix("torch.")

    def empty(self, like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
        return like.new_empty(shape, dtype=dtype and getattr(torch, dtype))

    def cast(self, array: Array, dtype: str) -> Array:
        return array.resolve_conj().to(getattr(torch, dtype))

    def view(self, array: Array) -> View:
        _require_resolved(array)
        return View(array.data_ptr(), tuple(array.shape), array.stride(), self.dtype(array), array)

    @staticmethod
    def signature(array: Array) -> tuple[int, Hashable]:
        refused = array.is_neg() or (array.requires_grad and torch.is_grad_enabled())
        address, state = array.data_ptr(), "refused" if refused else array.is_conj()
        return address, (array.shape, array.stride(), array.dtype, array.get_device(), address & 15, state)

    @staticmethod
    def current_stream(index: int) -> int:
        return torch._C._cuda_getCurrentRawStream(index)  # type: ignore[no-any-return]

    @staticmethod
    def workspace(context: Context, stream: int, size: int) -> tuple[int, object]:
        memory = torch.empty(size, dtype=torch.uint8, device=context.device.index)
        return memory.data_ptr(), memory


class TorchHostAdapter(NumpyAdapter):
    dtype = staticmethod(TorchAdapter.dtype)
    is_conjugated = staticmethod(TorchAdapter.is_conjugated)
    mark_changed = staticmethod(TorchAdapter.mark_changed)
    empty, cast = TorchAdapter.empty, TorchAdapter.cast

    def host(self, array: Array) -> np.ndarray:
        """NumPy has no bfloat16 and no float8, and only the bits matter."""
        _require_resolved(array)
        return np.asarray(array.detach().view(_AS_BITS[array.dtype]) if array.dtype in _AS_BITS else array.detach())


def _require_resolved(array: Array) -> None:
    if array.is_conj():
        raise OperandTypeError("a lazily conjugated tensor cannot be written to")
