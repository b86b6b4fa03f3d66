"""Layers whose weights are quantized."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch.compiler import is_compiling
from torch.utils._pytree import tree_any_only, tree_map_only

from autotune.errors import InputError
from autotune.kernels.gemm.quantization import Scheme
from autotune.runtime.gemm import gemm
from autotune.runtime.quantized import Quantized
from autotune.torch.eager import PLAIN_TYPES, is_intercepted
from autotune.torch.operators import autocast_dtype
from autotune.torch.quantized_operators import as_quantized, dequantize, quantized_linear
from autotune.torch.stored_weights import VALUE_DTYPES, LayerTensors, StoredWeights

# The buffers are in the kernels' layout, so none has a name of the stored one. All are integers, which casts skip.
_ARRAYS = "packed_values", "packed_scales", "packed_zero_points"
_READ_ONLY = "a quantized layer's weight cannot be changed"
_READ_STORAGE = [getattr(torch.Tensor, x) for x in ("numpy", "tolist", "__array__", "__deepcopy__", "__repr__")]


class QuantizedLayer(torch.nn.Module):
    """The mixin of a quantized layer. Its `state_dict` has the stored layout, and not its buffers."""

    transposed: bool  # whether its weight is (outputs, inputs)
    in_features: int
    out_features: int
    scheme: Scheme
    weight_dtype: torch.dtype  # what the weight's dtype would be, were it not quantized
    _cached: tuple[list[int], Quantized] | None = None

    def set_weights(self, weights: Quantized, order: torch.Tensor | None = None) -> None:
        self.scheme, (self.in_features, self.out_features), self._cached = weights.scheme, weights.shape, None
        scales, *zero_points = weights.per_group
        arrays = weights.values, scales.view(torch.int32), *(zero_points or [None])
        for name, array in zip((*_ARRAYS, "input_order"), (*arrays, order), strict=True):
            self.register_buffer(name, array, persistent=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_meta and (dtype := autocast_dtype(input)) != input.dtype:
            input = input.to(dtype)
        if (order := self._buffers["input_order"]) is not None:
            if input.shape[-1:] != order.shape:
                raise InputError(f"the layer takes {self.in_features} inputs; got shape {tuple(input.shape)}")
            input = input.index_select(-1, order)
        bias, scheme = self.bias, self.scheme
        needs_gradient = torch.is_grad_enabled() and (input.requires_grad or (bias is not None and bias.requires_grad))
        if is_compiling() or needs_gradient or type(input) not in PLAIN_TYPES or input.is_meta or is_intercepted():
            settings = self.in_features, scheme.quantized, scheme.group, scheme.activations
            return quantized_linear(input, bias, self._arrays(), *settings)
        return gemm(input, self._weights(), bias=bias)

    @property
    def weight(self) -> torch.Tensor:
        """For code that reads a layer's weight. It is dequantized only if its values are used."""
        return self.dequantized() if is_compiling() else _LazyWeight(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise InputError(_READ_ONLY)
        super().__setattr__(name, value)

    def dequantized(self) -> torch.Tensor:
        """The weight, in the shape and dtype that it had before it was quantized."""
        weight = dequantize(self._arrays(), self.in_features, self.scheme.quantized, self.scheme.group)
        if self.input_order is not None:
            weight = weight.index_select(1, self.input_order.argsort())
        return (weight if self.transposed else weight.T).to(self.weight_dtype).contiguous()

    def __repr__(self) -> str:
        scheme = ", ".join(f"{name}={value!r}" for name, value in self.scheme._asdict().items() if value)
        sides = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{type(self).__name__}({sides}, bias={self.bias is not None}, {scheme})"

    def _arrays(self) -> list[torch.Tensor]:
        return [self._buffers[name] for name in _ARRAYS[: 2 + self.scheme.zero_point]]

    def _weights(self) -> Quantized:
        """The buffers as a cached `Quantized`, remade if accelerate, `DataParallel` or the like has replaced one."""
        arrays, cached = self._arrays(), self._cached
        addresses = [array.data_ptr() for array in arrays]
        if cached is None or addresses != cached[0] or arrays[0] is not cached[1].values:
            quantized, group, _, activations = self.scheme
            self._cached = cached = addresses, as_quantized(arrays, self.in_features, quantized, group, activations)
        return cached[1]

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Every move and cast comes here."""
        if fn(self.packed_values.new_empty(0)).dtype != torch.uint8:
            raise InputError("`Module.type` would convert a quantized layer's values; use `Module.to`")
        self.weight_dtype, self._cached = fn(self.packed_values.new_empty(0, dtype=self.weight_dtype)).dtype, None
        super()._apply(fn, recurse)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The buffers are copied as they are, since going through `__getstate__` would hold three copies."""
        memo[id(self)] = other = object.__new__(type(self))
        other.__dict__ = copy.deepcopy(super().__getstate__() | {"_cached": None}, memo)
        return other

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the stored layout too, so that it outlives the kernels'."""
        stored = StoredWeights.of(self._weights(), self.input_order)
        tensors = stored.tensors | {"values": stored.values.view(torch.uint8)}  # PyTorch cannot unpickle float8.
        buffers = {name: x for name, x in self._buffers.items() if name not in (*_ARRAYS, "input_order")}
        return {**super().__getstate__(), "_buffers": buffers, "_cached": None, "stored": tensors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensors = state.pop("stored")
        values = tensors.pop("values").view(VALUE_DTYPES[state["scheme"].quantized])
        stored = StoredWeights(state["in_features"], values, **tensors)
        super().__setstate__(state)
        self.set_weights(stored.packed(stored.values.device), stored.order)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        stored = StoredWeights.of(self._weights(), self.input_order)
        destination.update({prefix + name: tensor for name, tensor in stored.tensors.items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        names = [prefix + name for name in StoredWeights._fields[1:]]
        if given := {name: state_dict[name] for name in names if name in state_dict}:
            try:
                layer = LayerTensors(given, prefix, self.out_features, self.in_features)
                self._load(layer, assign=metadata.get("assign_to_params_buffers", False))
            except InputError as error:
                errors.append(str(error))
        else:
            missing += names[:2]
        others = {name: tensor for name, tensor in state_dict.items() if name not in names}
        super()._load_from_state_dict(others, prefix, metadata, strict, missing, unexpected, errors)

    def _load(self, layer: LayerTensors, *, assign: bool) -> None:
        """The layer takes the stored scheme. If that is its own, it keeps its buffers, which a CUDA graph may hold."""
        if self.scheme.zero_point:
            layer.peek("zero_points")
        if self.input_order is not None:
            layer.peek("order")
        stored = StoredWeights.read(layer)
        device = (stored.values if assign else self.packed_values).device
        weights, order = stored.packed(device), stored.order_on(device)
        if assign or (weights.scheme, order is None) != (self.scheme, self.input_order is None):
            self.set_weights(weights, order)
            return
        own = self._weights()
        olds, news = (own.values, *own.per_group, self.input_order), (weights.values, *weights.per_group, order)
        for old, new in zip(olds, news, strict=True):
            if old is not None:
                old.copy_(new)


class QuantizedLinear(QuantizedLayer, torch.nn.Linear):
    __module__ = "autotune.torch"  # as pickles name it
    transposed = True


class _LazyWeight(torch.Tensor):
    """A read-only tensor without storage. Each operator on it gets the layer's dequantized weight."""

    layer: QuantizedLayer

    def __new__(cls, layer: QuantizedLayer) -> Any:
        shape = (layer.out_features, layer.in_features)[:: 1 if layer.transposed else -1]
        self = cls._make_wrapper_subclass(cls, shape, dtype=layer.weight_dtype, device=layer.packed_values.device)
        self.layer = layer
        return self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Since this is defined, PyTorch's transformer layers call their children, and take no fused path."""
        if function in (torch.Tensor.__setitem__, torch.Tensor.data.__set__) and isinstance(args[0], cls):
            raise InputError(_READ_ONLY)
        if function in _READ_STORAGE:
            return function(args[0].layer.dequantized(), *args[1:], **(kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.detach.default:  # `weight.data` must be read-only too
            return cls(args[0].layer)
        if function._schema.is_mutable and tree_any_only(cls, lambda _: True, (kwargs or {}).get("out", args[0])):
            raise InputError(_READ_ONLY)
        args, kwargs = tree_map_only(cls, lambda weight: weight.layer.dequantized(), (args, kwargs or {}))
        return function(*args, **kwargs)
