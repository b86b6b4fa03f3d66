"""Writes the checkpoints beside it with each format's own library: `python write.py LIBRARY`.

The model is a `Linear` and a `LayerNorm`. `dequantized.safetensors` has the weight that the library gives back, and the
scales have so few bits that it is exact in float16. The files came from auto-gptq 0.7.1, gptqmodel 7.7.0, autoawq 0.2.9
and compressed-tensors 0.21.0, under PyTorch 2.13. `compressed-tensors-0.11` needs version 0.11.0, which has act-order.
"""

import importlib.metadata
import json
import runpy
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent


def scales_of(*shape):
    return torch.randint(4, 8, shape) * 2.0 ** torch.randint(-10, -7, shape)


def network(n, k):
    model = torch.nn.Sequential(torch.nn.Linear(k, n), torch.nn.LayerNorm(n)).requires_grad_(False)
    model[1].weight.normal_()
    return model


def on_a_grid(n, k, bits, group, *, symmetric=False, act_order=False, lowest_zero=0):
    """A model whose weights are quantized already, with its scales, its zero points and each input's group."""
    model, g_idx = network(n, k), torch.arange(k) // (group if group > 0 else k)
    scales = scales_of(n, int(g_idx[-1]) + 1)
    zeros = torch.randint(lowest_zero, 2**bits, scales.shape).float()
    zeros[3, 0], g_idx = lowest_zero, g_idx[torch.randperm(k)] if act_order else g_idx
    zeros = torch.full_like(zeros, 2 ** (bits - 1)) if symmetric else zeros
    model[0].weight.copy_(scales[:, g_idx] * (torch.randint(2**bits, (n, k)) - zeros[:, g_idx]))
    return model, scales, zeros, g_idx.int()


def write(name, state, dequantized, config=None, config_file="config.json"):
    assert dequantized.half().float().equal(dequantized.float())
    (folder := HERE / name).mkdir(exist_ok=True)
    save_file({key: tensor.contiguous() for key, tensor in state.items()}, folder / "model.safetensors")
    save_file({"weight": dequantized.half().contiguous()}, folder / "dequantized.safetensors")
    if config:
        config = {"quantization_config": config} if config_file == "config.json" else config
        (folder / config_file).write_text(json.dumps(config) + "\n")


def auto_gptq():
    # The package's `__init__` needs an old transformers, and this file does not.
    source = importlib.metadata.distribution("auto-gptq").locate_file("auto_gptq/nn_modules/qlinear/qlinear_cuda.py")
    for name, bits, group, act_order in [("int4-act-order", 4, 32, True), ("int8-channel", 8, -1, False)]:
        # Its packing spoils the neighbours of a zero point of 0.
        model, scales, zeros, g_idx = on_a_grid(32, 64, bits, group, act_order=act_order, lowest_zero=1)
        layer = runpy.run_path(str(source))["QuantLinear"](bits, group, 64, 32, True)
        layer.pack(model[0], scales, zeros, g_idx)
        model[0], bias, layer.bias = layer, layer.bias, None
        dequantized, layer.bias = layer(torch.eye(64)).T, bias
        config = {"bits": bits, "group_size": group, "desc_act": act_order, "sym": False}
        write(f"auto-gptq-{name}", model.state_dict(), dequantized, config, "quantize_config.json")


def gptqmodel():
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    for name, form, bits, k, group, symmetric, act_order in [
        ("v1-int4", "gptq", 4, 64, 32, False, False),
        ("v1-int8", "gptq", 8, 64, 32, False, False),
        ("v1-int4-symmetric", "gptq", 4, 96, 64, True, False),
        ("v2-int4-act-order", "gptq_v2", 4, 96, 64, False, True),
        ("v2-int8", "gptq_v2", 8, 64, 32, False, False),
    ]:
        model, scales, zeros, g_idx = on_a_grid(16, k, bits, group, symmetric=symmetric, act_order=act_order)
        config = QuantizeConfig(bits=bits, group_size=group, sym=symmetric, desc_act=act_order, format=form)
        layer = TorchLinear(bits, group, symmetric, act_order, k, 16, bias=True)
        layer.pack_original(model[0], scales, zeros, g_idx)
        layer.post_init()
        dequantized = layer.dequantize_weight().T
        assert dequantized.float().equal(model[0].weight)
        if form == "gptq":
            convert_gptq_v2_to_v1_format_module(layer, config)
        model[0] = layer
        write(f"gptqmodel-{name}", model.state_dict(), dequantized, config.to_dict() | {"meta": {}})


def autoawq():
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    for k, group in [(64, 32), (192, 96)]:
        model, scales, zeros, _ = on_a_grid(32, k, 4, group)
        model[0] = layer = WQLinear_GEMM.from_linear(model[0], 4, group, scales=scales.T, zeros=zeros.T)
        dequantized = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, group).T
        config = AwqConfig(q_group_size=group).to_transformers_dict()
        write(f"autoawq-group-{group}", model.state_dict(), dequantized, config)


def compressed_tensors():
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    float8, groups = {"type": "float"}, {"strategy": "group", "group_size": 32}
    by_token = {"strategy": "token", "dynamic": True}
    for name, k, weights, inputs in [
        ("packed-int4", 64, {"num_bits": 4, **groups}, None),
        ("packed-int4-asymmetric", 64, {"num_bits": 4, "symmetric": False, **groups}, None),
        ("packed-int4-asymmetric-tensor", 37, {"num_bits": 4, "symmetric": False, "strategy": "tensor"}, None),
        ("packed-int8-asymmetric-channel", 37, {"symmetric": False, "strategy": "channel"}, None),
        ("int8-asymmetric-channel", 37, {"symmetric": False, "strategy": "channel"}, by_token),
        ("float8-static-tensor", 37, {"strategy": "tensor", **float8}, {"strategy": "tensor", **float8}),
        ("float8-dynamic-channel", 37, {"strategy": "channel", **float8}, by_token | float8),
    ]:
        model, group = network(11, k), {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
        apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": group}))
        layer, half = model[0], 2 ** (weights.get("num_bits", 8) - 1)
        layer.weight_scale.data = scales_of(*layer.weight_scale.shape)
        layer.weight.data = torch.randn(11, k) * half * layer.weight_scale.mean() / 2
        if not weights.get("symmetric", True):
            layer.weight_zero_point.random_(-half, half)
        if hasattr(layer, "input_scale"):
            layer.input_scale.fill_(0.25)
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        state = {key: tensor.clone() for key, tensor in model.state_dict().items()}
        (folder := HERE / f"compressed-tensors-{name}").mkdir(exist_ok=True)
        compressor.update_config(folder)
        compressor.decompress_model(model)
        write(folder.name, state, layer.weight.data)


def compressed_tensors_0_11():
    from compressed_tensors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationConfig

    model, scales, _, g_idx = on_a_grid(11, 96, 4, 32, symmetric=True, act_order=True)
    weights = {"num_bits": 4, "strategy": "group", "group_size": 32, "actorder": "group"}
    groups = {"group_0": {"targets": ["re:0$"], "weights": weights}}
    config = QuantizationConfig(config_groups=groups, format="pack-quantized")
    compressor, scheme = PackedQuantizationCompressor(config), config.config_groups["group_0"]
    state = compressor.compress(model.state_dict() | {"0.weight_scale": scales, "0.weight_g_idx": g_idx}, {"0": scheme})
    dequantized = compressor.decompress_weight(
        {key[2:]: x for key, x in state.items() if key[0] == "0"}, scheme.weights
    )
    write("compressed-tensors-packed-int4-act-order", state, dequantized, config.model_dump(mode="json"))


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1].replace("-", "_").replace(".", "_")]()
