"""`quantize`, which rounds a model's layers to nearest."""

import collections
import fnmatch
import sys
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from autotune.errors import InputError
from autotune.kernels.gemm.family import scheme_of
from autotune.kernels.gemm.quantization import BLOCK
from autotune.runtime.quantized import Quantized, quantized_by
from autotune.torch.eager import PLAIN_TYPES
from autotune.torch.layers import Swapped, change_class, listed, reaches_forward
from autotune.torch.quantized_layers import QuantizedLayer, QuantizedLinear
from autotune.torch.stored_weights import is_finite

_Model = TypeVar("_Model", bound=torch.nn.Module)
FLOATS = [torch.float16, torch.bfloat16, torch.float32]


class _Default(int):
    """A default that can be told from the same number when a caller gives it."""


_GROUP = _Default(BLOCK)


def quantize(
    model: _Model,
    dtype: Any,
    group: int | None = _GROUP,
    zero_point: bool = False,
    activations: Any = None,
    skip: str | Iterable[str] = (),
) -> _Model:
    """Rounds the weights of each `Linear`, and each `Conv1D` of transformers, in place, and frees the old ones.

    `dtype`, `group` and `zero_point` are those of `autotune.quantize`. With `activations="float8"`, float8 layers round
    each row of their input too, and have a scale for each output. `skip` has names of modules, or patterns such as
    "*.mlp". A layer stays as it is if its weight is tied to one that stays, as a head's is to the embedding's.
    """
    scheme = scheme_of(dtype, None if activations and group is _GROUP else group, zero_point, activations)
    scheme.check()
    for layers in _chosen(model, [skip] if isinstance(skip, str) else list(skip or ())):
        made: dict[bool, Quantized] = {}
        for layer in layers:
            if (transposed := isinstance(layer, torch.nn.Linear)) not in made:
                b = layer.weight.detach().T if transposed else layer.weight.detach()
                # One group is a whole column, and a saved layer would come back as that.
                made[transposed] = quantized_by(scheme._replace(group=0) if len(b) <= scheme.group else scheme, b)
                del b
            convert(layer, made[transposed])
    return model


def quantized_classes() -> dict[type, type]:
    """The quantized form of each class of layer."""
    classes: dict[type, type] = {torch.nn.Linear: QuantizedLinear}
    if "transformers.pytorch_utils" in sys.modules:
        from autotune.torch.conv1d import QuantizedConv1D, TunedConv1D

        classes[TunedConv1D.original] = QuantizedConv1D
    return classes


def quantized_class(layer: torch.nn.Module) -> type | None:
    """The layer's quantized class, or None unless it surely runs its class's own product on a plain parameter."""
    if isinstance(layer, QuantizedLayer):
        return type(layer)
    weight = layer._parameters.get("weight")
    if type(weight) not in PLAIN_TYPES or not weight.numel() or not reaches_forward(layer):
        return None
    return quantized_classes().get(layer.original if Swapped in type(layer).__bases__ else type(layer))


def convert(layer: torch.nn.Module, weights: Quantized, order: torch.Tensor | None = None) -> None:
    """Gives a layer quantized weights in place, so its hooks stay and every module that holds it sees the change."""
    if not isinstance(layer, QuantizedLayer):
        new, layer.weight_dtype = quantized_class(layer), layer.weight.dtype
        del layer.weight
        vars(layer).pop("precision", None)
        change_class(layer, new)
    layer.set_weights(weights, order)


def _chosen(model: torch.nn.Module, skip: list[str]) -> list[list[torch.nn.Module]]:
    """The layers to quantize, in lists that share a weight. It raises unless all of them can be."""
    skipped, kinds = _skipped(model, skip), tuple(quantized_classes())
    names, left = {}, []
    for name, module in model.named_modules():
        if isinstance(module, kinds) and not isinstance(module, QuantizedLayer) and module not in skipped:
            if quantized_class(module):
                names[module] = name
            else:
                left.append(f"{name or 'the model'} ({type(module).__name__})")
    owners = collections.defaultdict(list)
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            owners[parameter].append(module)
    chosen = [
        layers
        for weight, layers in owners.items()
        if all(layer in names and layer.weight is weight for layer in layers)
    ]
    for layer, *_ in chosen:
        _check(f"{names[layer]}.weight".lstrip("."), layer.weight)
    if left:
        warnings.warn(
            "these layers are not quantized, since they are subclasses, or have a `forward` of their own or a weight "
            f"that is no plain parameter: {listed(left)}. Name them in `skip` to silence this.",
            stacklevel=3,
        )
    elif not chosen:
        warnings.warn("the model has no layer to quantize", stacklevel=3)
    return chosen


def _skipped(model: torch.nn.Module, skip: list[str]) -> set[torch.nn.Module]:
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped: set[torch.nn.Module] = set()
    for pattern in skip:
        if not isinstance(pattern, str):
            raise InputError(f"`skip` has names of modules, or patterns; got {type(pattern).__name__}")
        if not (names := [name for name in modules if fnmatch.fnmatchcase(name, pattern)]):
            hint = f"; did you mean '*.{pattern}'?" if any(name.endswith(f".{pattern}") for name in modules) else ""
            raise InputError(f"no module's name matches {pattern!r} of `skip`{hint}")
        skipped.update(*(modules[name].modules() for name in names))
    return skipped


def _check(name: str, weight: torch.Tensor) -> None:
    if weight.device.type not in ("cpu", "cuda"):
        raise InputError(f"{name} is on the device {weight.device}; only weights on a CPU or a GPU can be quantized")
    if weight.dtype not in FLOATS:
        raise InputError(f"{name} is of {weight.dtype}; a quantized layer takes float16, bfloat16 or float32")
    if not is_finite(weight):
        raise InputError(f"{name} has an infinity or a NaN, so it cannot be quantized")
