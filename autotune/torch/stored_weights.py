"""The stored layout of a quantized layer's weights, and its conversion to and from the kernels' layout.

The stored layout is a file format, which docs/quantized.md describes. The kernels' layout may change.
"""

from typing import NamedTuple, Self

import torch
from torch.nn.functional import pad

from autotune.errors import InputError
from autotune.kernels.gemm.quantization import BLOCK, GROUPS, Scheme
from autotune.runtime.quantized import Quantized

VALUE_DTYPES = {"int4": torch.uint8, "int8": torch.int8, "float8": torch.float8_e4m3fn}
_TYPE_NAMES = {dtype: name for name, dtype in VALUE_DTYPES.items()}


class LayerTensors(NamedTuple):
    """The tensors whose names start with `prefix`, for a layer of n outputs and k inputs."""

    tensors: dict[str, torch.Tensor]
    prefix: str
    n: int
    k: int

    @property
    def name(self) -> str:
        return self.prefix.removesuffix(".") or "the model"

    def has(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def peek(self, name: str) -> torch.Tensor:
        if not self.has(name):
            raise self.error(name, "is missing")
        return self.tensors[self.prefix + name]

    def take(self, name: str, dtypes: list[torch.dtype], *shapes: tuple[int, ...]) -> torch.Tensor:
        """Removes a tensor and gives it. It must be finite, and have one of the dtypes and one of the shapes."""
        if (tensor := self.peek(name)).dtype not in dtypes:
            raise self.error(name, f"is of {tensor.dtype}, and must be of {' or '.join(map(str, dtypes))}")
        if tensor.shape not in shapes:
            raise self.error(name, f"has shape {tuple(tensor.shape)}, and must have {' or '.join(map(str, shapes))}")
        if not is_finite(tensor):
            raise self.error(name, "has an infinity or a NaN")
        return self.tensors.pop(self.prefix + name)

    def error(self, name: str, fault: str) -> InputError:
        return InputError(f"the tensor {self.prefix}{name} {fault}")


class StoredWeights(NamedTuple):
    """The fields after `k` are the entries of a `state_dict`."""

    k: int
    values: torch.Tensor
    scales: torch.Tensor
    zero_points: torch.Tensor | None = None
    order: torch.Tensor | None = None
    float8_activations: torch.Tensor | None = None

    @property
    def scheme(self) -> Scheme:
        """The number of scales tells the group, since two groups give the same number only if that is one."""
        group = next(group for group in (0, *GROUPS) if count_groups(self.k, group) == self.scales.shape[1])
        activations = "float8" if self.float8_activations else ""
        return Scheme(_TYPE_NAMES[self.values.dtype], group, self.zero_points is not None, activations)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self._asdict().items() if isinstance(x, torch.Tensor)}

    @staticmethod
    def holds(layer: LayerTensors) -> bool:
        return layer.k > 0 and layer.has("values")

    @classmethod
    def read(cls, layer: LayerTensors) -> Self:
        n, k, is_int4 = layer.n, layer.k, layer.peek("values").dtype == torch.uint8
        values = layer.take("values", list(_TYPE_NAMES), (n, count_groups(k, 2) if is_int4 else k))
        scales = layer.take("scales", [torch.float32], *sorted({(n, count_groups(k, x)) for x in (0, *GROUPS)}))
        optional = {
            "zero_points": ([torch.int8], tuple(scales.shape)),
            "order": ([torch.int32], (k,)),
            "float8_activations": ([torch.bool], ()),
        }
        stored = cls(k, values, scales, **{x: layer.take(x, *kind) for x, kind in optional.items() if layer.has(x)})
        if stored.order is not None and stored.order.sort().values.tolist() != list(range(k)):
            raise layer.error("order", "is not a permutation of the inputs")
        if is_int4 and stored.zero_points is not None and (stored.zero_points >> 4).any():
            raise layer.error("zero_points", "has values outside 0 to 15")
        try:
            stored.scheme.check()
        except InputError as error:
            raise layer.error("values", f"has a scheme that autotune lacks: {error}") from None
        return stored

    @classmethod
    def of(cls, weights: Quantized, order: torch.Tensor | None) -> Self:
        """Copies weights out of the kernels' layout."""
        (k, n), scheme, values = weights.shape, weights.scheme, weights.values
        if scheme.bits == 4:
            values = to_nibbles(from_nibbles(values).view(n, -1, BLOCK // 4, 4).mT.reshape(n, -1)[:, :k])
        else:
            values = values[:, :k].view(VALUE_DTYPES[scheme.quantized])
        per_group = [x[:, : count_groups(k, scheme.group)] for x in weights.per_group]
        scales, zero_points = per_group if scheme.zero_point else (*per_group, None)
        activations = torch.tensor(True) if scheme.activations else None
        tensors = values, scales, zero_points, order, activations
        return cls(k, *(x if x is None else x.clone(memory_format=torch.contiguous_format) for x in tensors))

    def packed(self, device: torch.device) -> Quantized:
        """Copies the weights into the kernels' layout."""
        k, n, scheme, values = self.k, len(self.values), self.scheme, self.values.view(torch.uint8).to(device)
        values = pad(from_nibbles(values)[:, :k] if scheme.bits == 4 else values, (0, -k % BLOCK))
        if scheme.bits == 4:
            values = to_nibbles(values.reshape(n, -1, 4, BLOCK // 4).mT.reshape(n, -1))
        per_group = (x.to(device) for x in (self.scales, self.zero_points) if x is not None)
        padded = [pad(x, (0, scheme.groups(k) - x.shape[1])).contiguous() for x in per_group]
        return Quantized(scheme, k, values.contiguous(), padded)

    def order_on(self, device: torch.device) -> torch.Tensor | None:
        return None if self.order is None else self.order.to(device, copy=True)


def count_groups(k: int, group: int) -> int:
    """A group of 0 is the whole of k."""
    return -(-k // group) if group else 1


def from_nibbles(pairs: torch.Tensor) -> torch.Tensor:
    """Makes two bytes of each, with the low nibble first."""
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)


def to_nibbles(values: torch.Tensor) -> torch.Tensor:
    values = pad(values, (0, values.shape[1] % 2))
    return values[:, ::2] | values[:, 1::2] << 4


def is_finite(tensor: torch.Tensor) -> bool:
    """Whether the tensor has no infinity and no NaN. It makes no copy of a tensor of 16 bits or more."""
    if tensor.dtype == torch.float8_e4m3fn:
        return not tensor.isnan().any()
    if not tensor.is_floating_point() or not tensor.numel():
        return True
    return all(extreme.isfinite() for extreme in (tensor.detach().amin(), tensor.detach().amax()))
