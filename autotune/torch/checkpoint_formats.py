"""GPTQ, AWQ and compressed-tensors: each one's quantization config, and how a layer's tensors become stored weights.

All three pack integers into int32 words from the low bits up, and a weight is scale · (value − zero point).
"""

import math
import re
from typing import Any, Literal, TypeVar

import msgspec
import torch

from autotune.errors import InputError
from autotune.kernels.gemm.quantization import BLOCK, GROUPS
from autotune.torch.quantization import FLOATS
from autotune.torch.stored_weights import LayerTensors, StoredWeights, count_groups, from_nibbles, to_nibbles

_Config = TypeVar("_Config")
_INDICES = [torch.int32, torch.int64]
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]  # the nibble that holds each of a word's columns


class Gptq(msgspec.Struct):
    """`qweight` is (K / per word, N) and `qzeros` is (groups, N / per word). `g_idx` has each input's group."""

    bits: int
    group_size: int = -1
    desc_act: bool = False
    checkpoint_format: str | None = None
    format: str | None = None
    is_marlin_format: bool = False
    dynamic: dict[str, dict[str, Any] | bool] | None = None  # other settings for the layers that a pattern matches
    rotation: Any = None
    adapter: Any = None

    def __post_init__(self) -> None:
        _require("GPTQ's format", self.checkpoint_format or self.format or "gptq", "gptq", "gptq_v2")
        _require("GPTQ's is_marlin_format", self.is_marlin_format, False)
        _require("GPTQ's rotation", self.rotation, None)
        _require("GPTQ's adapter", self.adapter, None)

    def holds(self, layer: LayerTensors) -> bool:
        return layer.has("qweight")

    def read(self, layer: LayerTensors) -> StoredWeights:
        own = (x for pattern, x in (self.dynamic or {}).items() if _matches(pattern.removeprefix("+:"), layer.name))
        config = _parsed(msgspec.structs.asdict(self) | next((x for x in own if isinstance(x, dict)), {}), Gptq)
        _require(f"{layer.name}'s bits", bits := config.bits, 4, 8)
        n, k, group = layer.n, layer.k, _group(layer, config.group_size)
        values = layer.take("qweight", [torch.int32], (_words(k, bits), n))
        zeros = layer.take("qzeros", [torch.int32], (count_groups(k, group), _words(n, bits)))
        scales = layer.take("scales", FLOATS, (count_groups(k, group), n))
        if (config.checkpoint_format or config.format) != "gptq_v2":
            # One was taken from every field of the word at once, so a zero point of 0 borrowed from the next field.
            zeros = zeros + (0x11111111 if bits == 4 else 0x01010101)
        order = _order(layer, "g_idx", group) if layer.has("g_idx") or (config.desc_act and group) else None
        return _stored(bits, group, _unpacked(values.T, bits, k), scales.T, _unpacked(zeros, bits, n).T, order)


class Awq(msgspec.Struct):
    """`qweight` is (K, N / 8) and `qzeros` is (groups, N / 8), with the columns of each word interleaved."""

    bits: int = 4
    group_size: int = 128
    zero_point: bool = True
    version: str | None = None
    format: str | None = None
    backend: str | None = None
    w_bit: int | None = None  # This and the next are the names in quant_config.json.
    q_group_size: int | None = None

    def __post_init__(self) -> None:
        _require("AWQ's version", (self.version or self.format or "gemm").lower(), "gemm")
        _require("AWQ's bits", self.w_bit or self.bits, 4)
        _require("AWQ's zero_point", self.zero_point, True)
        if self.backend == "llm-awq":
            _require("AWQ's backend", self.backend, "autoawq")

    def holds(self, layer: LayerTensors) -> bool:
        return layer.has("qweight")

    def read(self, layer: LayerTensors) -> StoredWeights:
        n, k, group = layer.n, layer.k, _group(layer, self.q_group_size or self.group_size)

        def columns(name: str, rows: int) -> torch.Tensor:
            nibbles = _unpacked(layer.take(name, [torch.int32], (rows, _words(n, 4))), 4, 8 * _words(n, 4))
            return nibbles.view(rows, -1, 8)[..., _AWQ_NIBBLES].flatten(1)[:, :n].T

        scales = layer.take("scales", FLOATS, (count_groups(k, group), n))
        return _stored(4, group, columns("qweight", k), scales.T, columns("qzeros", len(scales)))


class _Arguments(msgspec.Struct):
    """How compressed-tensors quantizes a weight or an activation."""

    num_bits: int = 8
    type: str = "int"
    symmetric: bool = True
    strategy: str | None = None
    group_size: int | None = None
    dynamic: bool | Literal["local"] = False
    actorder: bool | str | None = None


class _ConfigGroup(msgspec.Struct):
    targets: list[str]
    weights: _Arguments | None = None
    input_activations: _Arguments | None = None
    format: str | None = None


class CompressedTensors(msgspec.Struct):
    """Values are signed, with a row for each output. Packed ones are offset by half their range."""

    config_groups: dict[str, _ConfigGroup]
    format: str
    sparsity_config: dict[str, Any] | None = None
    transform_config: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        _require("compressed-tensors' sparsity format", (self.sparsity_config or {}).get("format", "dense"), "dense")
        _require("compressed-tensors' transform_config", self.transform_config or None, None)

    def holds(self, layer: LayerTensors) -> bool:
        return layer.has("weight_packed") or layer.has("weight_scale")

    def read(self, layer: LayerTensors) -> StoredWeights:
        n, k, (config, weights) = layer.n, layer.k, self._config_of(layer.name)
        formats = "pack-quantized", "int-quantized", "float-quantized", "naive-quantized"
        _require(f"{layer.name}'s format", config.format or self.format, *formats)
        _require(f"{layer.name}'s type", kind := f"{weights.type}{weights.num_bits}", "int4", "int8", "float8")
        strategy = weights.strategy or {None: "tensor", -1: "channel"}.get(weights.group_size, "group")
        _require(f"{layer.name}'s strategy", strategy, "group", "channel", "tensor")
        if kind == "float8":
            _require(f"{layer.name}'s symmetric", weights.symmetric, True)
        bits, group = weights.num_bits, _group(layer, weights.group_size or 0) if strategy == "group" else 0
        groups, is_packed = count_groups(k, group), (config.format or self.format) == "pack-quantized"
        shapes: list[tuple[int, ...]] = [(), (1,), (1, 1)] if strategy == "tensor" else [(n, groups)]
        scales, zeros = layer.take("weight_scale", FLOATS, *shapes).expand(n, groups), None

        if is_packed and kind != "float8":
            if (shape := layer.take("weight_shape", _INDICES, (2,)).tolist()) != [n, k]:
                raise layer.error("weight_shape", f"is {shape}, and the layer's is {[n, k]}")
            values = _unpacked(layer.take("weight_packed", [torch.int32], (n, _words(k, bits))), bits, k)
        elif kind == "float8":
            values = layer.take("weight", [torch.float8_e4m3fn], (n, k)).view(torch.uint8)
        else:
            values = _unsigned(layer, "weight", bits, (n, k))
        if not weights.symmetric and layer.peek("weight_zero_point").dtype == torch.int32:
            words = layer.take("weight_zero_point", [torch.int32], (_words(n, bits), groups))
            zeros = _unpacked(words.T, bits, n).T
        elif not weights.symmetric:
            zeros = _unsigned(layer, "weight_zero_point", bits, *shapes).expand(n, groups)
        has_order = layer.has("weight_g_idx") or weights.actorder in (True, "group", "dynamic")
        order = _order(layer, "weight_g_idx", group) if has_order and group else None

        for name in ("input_scale", "input_zero_point"):  # Such activations keep their own precision here.
            layer.tensors.pop(layer.prefix + name, None)
        stored = _stored(bits, group, values, scales, zeros, order, is_float=kind == "float8")
        inputs = config.input_activations
        by_row = inputs and (inputs.type, inputs.num_bits, inputs.strategy) == ("float", 8, "token")
        if by_row and kind == "float8" and not group:
            return stored._replace(float8_activations=torch.tensor(True))
        return stored

    def _config_of(self, name: str) -> tuple[_ConfigGroup, _Arguments]:
        """A target that is the layer's name comes before a pattern, and a pattern before a class."""
        targets = {
            x: (config, config.weights)
            for config in self.config_groups.values()
            for x in config.targets
            if config.weights
        }
        patterns = [x for x in sorted(targets) if x.startswith("re:") and _matches(x.removeprefix("re:"), name)]
        for target in (name, *patterns, "Linear"):
            if target in targets:
                return targets[target]
        raise InputError(f"{name} is quantized in the checkpoint, and no config group has it as a target")


Format = Gptq | Awq | CompressedTensors
_FORMATS: dict[str, type[Format]] = {"gptq": Gptq, "awq": Awq, "compressed-tensors": CompressedTensors}


def format_of(config: dict[str, Any]) -> Format:
    _require("the quant_method", method := config.get("quant_method"), *_FORMATS)
    return _parsed(config, _FORMATS[str(method)])


def _parsed(config: dict[str, Any], kind: type[_Config]) -> _Config:
    try:
        return msgspec.convert(config, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"the checkpoint's quantization config cannot be used: {error}") from None


def _require(setting: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise InputError(f"{setting} is {value!r}, and autotune reads only {' or '.join(map(repr, supported))}")


def _matches(pattern: str, name: str) -> bool:
    try:
        return bool(re.match(pattern, name))
    except re.error as error:
        raise InputError(f"the checkpoint's quantization config has the bad pattern {pattern!r}: {error}") from None


def _group(layer: LayerTensors, size: int) -> int:
    """Checks a config's group size, and gives it, or 0 if a group is a whole row of weights."""
    if size == -1 or size >= layer.k:
        return 0
    if size <= 0 or size % min(GROUPS):
        raise InputError(f"{layer.name}'s group_size is {size}, and autotune reads only multiples of {min(GROUPS)}")
    return size


def _words(count: int, bits: int) -> int:
    return count_groups(count, 32 // bits)


def _unpacked(words: torch.Tensor, bits: int, count: int) -> torch.Tensor:
    """The first `count` fields of each row, as uint8."""
    fields = words.flatten().view(torch.uint8).view(len(words), -1)
    return (from_nibbles(fields) if bits == 4 else fields)[:, :count]


def _unsigned(layer: LayerTensors, name: str, bits: int, *shapes: tuple[int, ...]) -> torch.Tensor:
    """Takes signed integers that have a byte each, and offsets them as packed ones are."""
    values = layer.take(name, [torch.int8], *shapes).view(torch.uint8) + 2 ** (bits - 1)
    if int(values.max()) >= 2**bits:
        raise layer.error(name, f"has values that do not fit {bits} bits")
    return values


def _order(layer: LayerTensors, name: str, group: int) -> torch.Tensor | None:
    """The permutation that makes groups contiguous, given each input's group. It is None if they are already."""
    inputs, (groups, order) = torch.arange(layer.k), layer.take(name, _INDICES, (layer.k,)).long().sort(stable=True)
    if not groups.equal(inputs // (group or layer.k)):
        raise layer.error(name, f"does not put the inputs in groups of {group or layer.k}")
    return None if order.equal(inputs) else order.int()


def _stored(
    bits: int,
    group: int,
    values: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    order: torch.Tensor | None = None,
    *,
    is_float: bool = False,
) -> StoredWeights:
    """Takes unsigned values and zero points of a byte each, with a row for each output."""
    k, half = values.shape[1], 2 ** (bits - 1)
    values = values if order is None else values[:, order]
    if zeros is not None and (zeros == half).all():  # GPTQ writes them for symmetric weights too.
        zeros = None
    if is_float:
        values = values.view(torch.float8_e4m3fn)
    elif bits == 8:
        values, zeros = (values ^ half).view(torch.int8), None if zeros is None else zeros ^ half
    else:
        values = to_nibbles(values)
    # A group that the kernels lack, such as 256, is several of theirs with the same scale.
    own = torch.arange(0, k, math.gcd(group, BLOCK)) // group if group else torch.zeros(1, dtype=torch.int64)
    return StoredWeights(
        k, values, scales.float()[:, own], None if zeros is None else zeros[:, own].view(torch.int8), order
    )
