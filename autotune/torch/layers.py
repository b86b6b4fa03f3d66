"""Swapped layers, which offer each product to our kernels and cost the host no more than PyTorch's own."""

import sys
import types
import warnings
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from autotune.torch.eager import PLAIN_TYPES, learn
from autotune.torch.operators import LINEAR_IF_FASTER, by_pytorch, checked
from autotune.torch.product import DTYPES
from autotune.torch.quantized_layers import QuantizedLayer
from autotune.torch.routes import ROUTES

_Model = TypeVar("_Model", bound=torch.nn.Module)
_MOST_NAMED = 5


class Swapped:
    """The mixin of a swapped layer. It precedes the layer's own class, `original`, among the bases."""

    original: type[torch.nn.Module]
    transposed: bool  # whether its weight is (outputs, inputs)
    precision = "ieee"

    def forward(self: Any, input: torch.Tensor) -> torch.Tensor:
        if is_compiling() or type(input) not in PLAIN_TYPES:
            return _traced(self, input)
        try:  # This is several times quicker than `Module.__getattr__`.
            weight, bias = self._parameters["weight"], self._parameters["bias"]
        except KeyError:  # Pruning, for one, makes the weight a plain attribute.
            weight, bias = self.weight, self.bias
        tensors = (input, weight) if bias is None else (input, weight, bias)
        state = (self.precision, self.transposed, torch.is_grad_enabled(), forward_ad._current_level)
        key = (input.numel(), weight.numel(), bias is None, state)
        return (ROUTES.find(key, tensors) or learn(key, tensors, self.precision, self.transposed))(*tensors)


def _traced(layer: Any, input: torch.Tensor) -> torch.Tensor:
    """Under `torch.compile` a layer is our operator. Subclasses of tensors and other tracers get PyTorch's."""
    weight, bias = layer.weight, layer.bias
    plain = type(input) in PLAIN_TYPES and type(weight) in PLAIN_TYPES and weight.dtype in DTYPES
    if plain and not torch._C._are_functorch_transforms_active():
        return LINEAR_IF_FASTER(input, weight, bias, layer.precision, layer.transposed, True)
    return by_pytorch(layer.transposed)(input, weight, bias)


class TunedLinear(Swapped, torch.nn.Linear):
    __module__ = "autotune.torch"  # as pickles name it
    original, transposed = torch.nn.Linear, True


def swap_linears(model: _Model, *, precision: str = "ieee") -> _Model:
    """Has each `Linear`, and each `Conv1D` of transformers, run our kernels where they are faster. It works in place.

    Parameters, hooks and `state_dict` stay.
    """
    checked(precision)
    ROUTES.clear()  # The environment may have changed.
    classes: dict[type, type] = {torch.nn.Linear: TunedLinear}
    if "transformers.pytorch_utils" in sys.modules:
        from autotune.torch.conv1d import TunedConv1D

        classes[TunedConv1D.original] = TunedConv1D
    left = []
    for name, module in model.named_modules():
        if (swapped := classes.get(type(module), type(module))) in classes.values() and reaches_forward(module):
            change_class(module, swapped)
            module.precision = precision
        elif isinstance(module, tuple(classes)) and not isinstance(module, QuantizedLayer):
            left.append(f"{name or 'the model'} ({type(module).__name__})")
    if left:
        warnings.warn(
            f"these layers stay with PyTorch, since they are subclasses or have a `forward` of their own: "
            f'{listed(left)}. torch.compile(model, backend="autotune") reaches their products.',
            stacklevel=2,
        )
    return model


def restore_linears(model: _Model) -> _Model:
    """Undoes `swap_linears`, in place."""
    for module in model.modules():
        if Swapped in type(module).__bases__:
            change_class(module, module.original)
            vars(module).pop("precision", None)
    return model


def listed(names: list[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _bound_forwards(module: torch.nn.Module) -> list[str]:
    """The attributes that hold the class's `forward`, as accelerate's hooks keep it, to call it from their own."""
    return [name for name, value in vars(module).items() if _is_forward(value, module)]


def _is_forward(value: object, module: torch.nn.Module) -> bool:
    return isinstance(value, types.MethodType) and value == types.MethodType(type(module).forward, module)


def reaches_forward(module: torch.nn.Module) -> bool:
    return "forward" not in vars(module) or bool(_bound_forwards(module))


def change_class(module: torch.nn.Module, new: Any) -> None:
    names, module.__class__ = _bound_forwards(module), new
    vars(module).update(dict.fromkeys(names, types.MethodType(new.forward, module)))
