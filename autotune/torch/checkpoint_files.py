"""Reads a checkpoint's JSON and safetensors files. Nothing is unpickled."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import msgspec
import torch

from autotune.errors import InputError
from autotune.extras import install_command

_Kind = TypeVar("_Kind")


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


class _ModelConfig(msgspec.Struct):
    quantization_config: dict[str, Any] | None = None
    compression_config: dict[str, Any] | None = None  # its name in early versions of compressed-tensors


def read_tensors(folder: Path) -> dict[str, torch.Tensor]:
    """Reads the tensors of a folder's safetensors files, by name.

    The tensors map their files, so they take no memory until they are read, and must be copied to be kept.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; huggingface_hub.snapshot_download gives one for a model's name")
    if not (index := _only(folder, ".safetensors.index.json")):
        if not (path := _only(folder, ".safetensors")):
            raise InputError(f"{folder} has no .safetensors file, and pickled checkpoints are not read")
        return _read_shard(path)
    weight_map, shards = _read_json(index, _Index).weight_map, {}
    for shard in dict.fromkeys(weight_map.values()):
        # Windows has the most separators. A shard may still be a link, as it is in Hugging Face's cache.
        if PureWindowsPath(shard).name != shard or not shard.endswith(".safetensors"):
            raise InputError(f"{index} names the shard {shard!r}, which is not a .safetensors file beside it")
        shards[shard] = _read_shard(folder / shard)
    for name, shard in weight_map.items():
        if name not in shards[shard]:
            raise InputError(f"the tensor {name} is missing from {folder / shard}, where the index puts it")
    return {name: shards[shard][name] for name, shard in weight_map.items()}


def read_quantization_config(folder: Path) -> dict[str, Any]:
    """Reads the quantization config from config.json, or from an older file whose name tells the method."""
    if (path := folder / "config.json").exists():
        config = _read_json(path, _ModelConfig)
        if found := config.quantization_config or config.compression_config:
            return found
    for name, method in {"quantize_config.json": "gptq", "quant_config.json": "awq"}.items():
        if (folder / name).exists():
            return {"quant_method": method} | _read_json(folder / name, dict[str, Any])
    raise InputError(
        f"{folder} has no quantization_config in a config.json, and no saved layer of autotune's that the model has"
    )


def _only(folder: Path, suffix: str) -> Path | None:
    if (usual := folder / f"model{suffix}").exists():
        return usual
    if len(paths := sorted(folder.glob(f"*{suffix}"))) > 1:
        raise InputError(f"{folder} has several {suffix} files, and no index or model{suffix} to choose by")
    return paths[0] if paths else None


def _read_json(path: Path, kind: type[_Kind]) -> _Kind:
    """Python's parser comes first, since transformers writes `Infinity` in some configs."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_shard(path: Path) -> dict[str, torch.Tensor]:
    try:
        import safetensors.torch
    except ImportError:
        raise InputError(f"reading a checkpoint needs safetensors: {install_command('checkpoints')}") from None
    try:
        return dict(safetensors.torch.load_file(path))
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
