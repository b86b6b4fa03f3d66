"""`load_quantized`, which puts a quantized checkpoint into a model."""

import collections
import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from autotune.errors import InputError
from autotune.paths import PathLike
from autotune.torch.checkpoint_files import read_quantization_config, read_tensors
from autotune.torch.checkpoint_formats import format_of
from autotune.torch.layers import listed
from autotune.torch.quantization import FLOATS, convert, quantized_class
from autotune.torch.quantized_layers import QuantizedLayer
from autotune.torch.stored_weights import LayerTensors, StoredWeights, is_finite

_Model = TypeVar("_Model", bound=torch.nn.Module)
_Tensors = dict[str, torch.Tensor]
_Layers = dict[torch.nn.Module, StoredWeights]


def load_quantized(model: _Model, folder: PathLike) -> _Model:
    """Loads a GPTQ, AWQ or compressed-tensors checkpoint, or a saved `state_dict` of a quantized model, in place.

    The layers that are quantized in the checkpoint become so in the model, and its other tensors are loaded too. Each
    keeps its device and dtype, but those on the meta device go to the CPU. All is checked before anything is changed.
    """
    with torch.device("cpu"):  # whatever the caller's default is
        tensors = read_tensors(Path(folder))
        layers = _read_layers(model, tensors, Path(folder))
        others = _read_others(model, tensors, layers)
    if tensors:
        warnings.warn(f"the model has no use for these tensors of {folder}: {listed(sorted(tensors))}", stacklevel=2)
    while layers:
        layer, stored = layers.popitem()
        device = torch.device("cpu") if layer.weight.is_meta else layer.weight.device
        convert(layer, stored.packed(device), stored.order_on(device))
    for own, value in others.items():
        if own.is_meta:  # A swap keeps the object, and so its ties.
            value = value.to(own.dtype, copy=True)
            is_parameter = isinstance(own, torch.nn.Parameter)
            torch.utils.swap_tensors(own, torch.nn.Parameter(value, own.requires_grad) if is_parameter else value)
        else:
            own.detach().copy_(value)
    return model


def _read_layers(model: torch.nn.Module, tensors: _Tensors, folder: Path) -> _Layers:
    """Takes the quantized layers' tensors out of the checkpoint's."""
    found = [
        (module, LayerTensors(tensors, f"{name}.".lstrip("."), *_sides(module)))
        for name, module in model.named_modules(remove_duplicate=False)
    ]
    holds: Callable[[LayerTensors], bool] = StoredWeights.holds
    read: Callable[[LayerTensors], StoredWeights] = StoredWeights.read
    # A model that was saved again may still have the config of the checkpoint that it came from.
    if not any(holds(layer) for _, layer in found):
        checkpoint_format = format_of(read_quantization_config(folder))
        holds, read = checkpoint_format.holds, checkpoint_format.read
    layers = {}
    for module, layer in found:
        if holds(layer):
            if not quantized_class(module) or module.weight.dtype not in FLOATS:
                raise InputError(
                    f"{layer.name} ({type(module).__name__}) is quantized in the checkpoint, and only a plain Linear "
                    "or Conv1D of float16, bfloat16 or float32 can be"
                )
            layers[module] = read(layer)
            # AutoGPTQ gives a bias of zeros to layers that have none.
            if module.bias is None and layer.has("bias") and tensors.pop(f"{layer.prefix}bias").any():
                raise layer.error("bias", "is not zero, and the model's layer has no bias")
    for module, layer in found:
        if isinstance(module, QuantizedLayer) and module not in layers:
            raise InputError(f"{layer.name} is quantized in the model, and not in the checkpoint")
    if not layers:
        raise InputError(f"no layer of the model is quantized in {folder}, whose tensors are {listed(sorted(tensors))}")
    return layers


def _sides(module: torch.nn.Module) -> tuple[int, int]:
    """A layer's outputs and inputs, or zeros for another module."""
    n, k = module.weight.shape if quantized_class(module) else (0, 0)
    return (n, k) if isinstance(module, torch.nn.Linear) else (k, n)


def _read_others(model: torch.nn.Module, tensors: _Tensors, layers: _Layers) -> dict[torch.Tensor, torch.Tensor]:
    """Takes the value of each other parameter and buffer. One that is tied needs only one of its names."""
    names = collections.defaultdict(list)
    for prefix, module in model.named_modules(remove_duplicate=False):
        for name, own in itertools.chain(module._parameters.items(), module._buffers.items()):
            if own is None:
                continue
            full_name, is_saved = f"{prefix}.{name}".lstrip("."), name not in module._non_persistent_buffers_set
            if own.is_meta and hasattr(module, "_hf_hook"):
                raise InputError(f"{full_name} is offloaded by accelerate; load the checkpoint before dispatching")
            if module in layers and (name == "weight" or not is_saved):
                continue
            if is_saved:
                names[own].append(full_name)
            elif own.is_meta:
                raise InputError(
                    f"the buffer {full_name} is on the meta device, and no checkpoint has it; "
                    "accelerate.init_empty_weights() builds a model with real buffers"
                )
    if missing := [aliases[0] for aliases in names.values() if not tensors.keys() & aliases]:
        raise InputError(f"these tensors are missing from the checkpoint: {listed(missing)}")
    return {own: _value(own, {x: tensors.pop(x) for x in aliases if x in tensors}) for own, aliases in names.items()}


def _value(own: torch.Tensor, given: _Tensors) -> torch.Tensor:
    (name, value), *tied = given.items()
    if value.shape != own.shape:
        raise InputError(f"the tensor {name} has shape {tuple(value.shape)}, and must have {tuple(own.shape)}")
    if isinstance(own, torch.nn.Parameter):  # A buffer may be a mask of any dtype, with infinities.
        if own.is_floating_point() and value.dtype not in (*FLOATS, torch.float64):
            raise InputError(f"the tensor {name} is of {value.dtype}, and has no scales")
        if not is_finite(value.to(own.dtype)):
            raise InputError(f"the tensor {name} has an infinity or a NaN in {own.dtype}")
    for other, its_value in tied:
        if not value.equal(its_value):
            raise InputError(f"{name} and {other} are tied in the model, and differ in the checkpoint")
    return value
