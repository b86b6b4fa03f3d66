"""`autotune.torch.load_quantized`, on files that each format's own library wrote, and on saved models."""

import json
import shutil
import sys

import pytest
from support import ROOT
from torch_support import DEVICE, assert_near, randn, torch

import autotune

pytestmark = pytest.mark.usefixtures("seeded_torch")
safetensors = pytest.importorskip("safetensors.torch")
load_quantized, quantize, nn = autotune.torch.load_quantized, autotune.torch.quantize, torch.nn
RECORDED = ROOT / "tests" / "recorded" / "checkpoints"
NAMES = sorted(path.parent.name for path in RECORDED.glob("*/model.safetensors"))
GPTQ, AWQ, PACKED = "gptqmodel-v2-int4-act-order", "autoawq-group-32", "compressed-tensors-packed-int4-asymmetric"
FLOAT8, WEIGHTS = "compressed-tensors-float8-dynamic-channel", "config_groups.group_0.weights"


def weight_of(name):
    return safetensors.load_file(RECORDED / name / "dequantized.safetensors", DEVICE)["weight"].float()


def network(name, device=DEVICE, **options):
    n, k = weight_of(name).shape
    return nn.Sequential(nn.Linear(k, n, device=device, **options), nn.LayerNorm(n, device=device))


def altered(name, folder, tensors=None, settings=None):
    """A copy of a checkpoint. Each tensor is changed by a function, or is removed by None."""
    shutil.copytree(RECORDED / name, folder, ignore=shutil.ignore_patterns("dequantized*"), dirs_exist_ok=True)
    state = safetensors.load_file(RECORDED / name / "model.safetensors")
    state |= {key: change and change(state.get(key)).contiguous() for key, change in (tensors or {}).items()}
    safetensors.save_file({key: x for key, x in state.items() if x is not None}, folder / "model.safetensors")
    for path, value in (settings or {}).items():
        section = config = json.loads((folder / "config.json").read_text())
        *parents, last = "quantization_config", *path.split(".")
        for parent in parents:
            section = section[parent]
        section[last] = value
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def assert_refused(model, folder, message):
    before = {name: x.clone() for name, x in model.state_dict().items()}
    with pytest.raises(autotune.Error, match=message):
        load_quantized(model, folder)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_gives_the_weights_that_its_library_does(name, tmp_path):
    model, state = network(name), safetensors.load_file(RECORDED / name / "model.safetensors", DEVICE)
    assert load_quantized(model, str(RECORDED / name)) is model
    assert model[0].weight.equal(weight_of(name))
    assert model[0].bias.equal(state["0.bias"].float()) and model[1].weight.equal(state["1.weight"])
    saved = model.state_dict()
    assert ("0.order" in saved, "0.float8_activations" in saved) == ("act-order" in name, name == FLOAT8)
    assert "0.zero_points" not in saved or not name.endswith("-symmetric")

    safetensors.save_file(saved, tmp_path / "mine.safetensors")
    again = load_quantized(network(name), tmp_path)
    assert again[0].weight.equal(weight_of(name)) and again[0].scheme == model[0].scheme


def test_a_model_on_the_meta_device_runs_and_needs_its_files_no_more(tmp_path):
    model = load_quantized(network(GPTQ, "meta"), altered(GPTQ, tmp_path))
    with (path := tmp_path / "model.safetensors").open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    plain, x = load_quantized(network(GPTQ), RECORDED / GPTQ), randn(3, 96)
    assert_near(model.to(DEVICE)(x), plain[1](nn.functional.linear(x, weight_of(GPTQ), plain[0].bias)))


def test_a_conv1d_is_loaded_as_a_linear_is():
    (model := network(GPTQ))[0] = pytest.importorskip("transformers.pytorch_utils").Conv1D(16, 96).to(DEVICE)
    assert load_quantized(model, RECORDED / GPTQ)[0].weight.equal(weight_of(GPTQ).T)


def test_a_language_model_is_saved_in_shards_and_loaded_into_an_empty_one(tmp_path):
    transformers, accelerate = pytest.importorskip("transformers"), pytest.importorskip("accelerate")
    sizes = {"vocab_size": 32, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, tie_word_embeddings=True)
    model = quantize(transformers.LlamaForCausalLM(config).to(DEVICE), "int4", group=32, skip=["*.o_proj"])
    model.save_pretrained(tmp_path, max_shard_size="10kB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    with torch.device("meta"), pytest.raises(autotune.Error, match=r"inv_freq is on the meta device"):
        load_quantized(transformers.LlamaForCausalLM(config), tmp_path)
    with accelerate.init_empty_weights():
        empty = transformers.LlamaForCausalLM(config)
    empty.tie_weights()
    load_quantized(empty, tmp_path).to(DEVICE)
    ids = torch.arange(3, device=DEVICE)[None]
    assert empty(ids).logits.equal(model(ids).logits) and empty.lm_head.weight is empty.model.embed_tokens.weight


def test_settings_for_one_layer_override_the_others(tmp_path):
    dynamic = {"-:1": {}, "+:0": {"bits": 4, "group_size": 64}}
    folder = altered(GPTQ, tmp_path / "gptq", settings={"bits": 8, "group_size": 32, "dynamic": dynamic})
    assert load_quantized(network(GPTQ), folder)[0].weight.equal(weight_of(GPTQ))
    groups = {"config_groups.group_0.targets": ["re:0"], "config_groups.other": {"targets": ["Linear"], "weights": {}}}
    folder = altered(PACKED, tmp_path / "packed", settings=groups)
    assert load_quantized(network(PACKED), folder)[0].weight.equal(weight_of(PACKED))


def test_awqs_own_config_file_is_read(tmp_path):
    (altered(AWQ, tmp_path) / "config.json").write_text('{"time_step_limit": [0, Infinity]}')
    (tmp_path / "quant_config.json").write_text('{"w_bit": 4, "q_group_size": 32, "version": "GEMM"}')
    assert load_quantized(network(AWQ), tmp_path)[0].weight.equal(weight_of(AWQ))


def test_tensors_that_the_model_lacks(tmp_path):
    assert_refused(network(GPTQ, bias=False), RECORDED / GPTQ, "0.bias is not zero")
    folder = altered(GPTQ, tmp_path, {"0.bias": torch.zeros_like, "2.weight": lambda _: torch.ones(1)})
    with pytest.warns(UserWarning, match=r"no use for .*: 2\.weight$"):
        assert load_quantized(network(GPTQ, bias=False), folder)[0].bias is None


@pytest.mark.parametrize(
    ("name", "setting", "value", "message"),
    [
        (GPTQ, "quant_method", "bitsandbytes", "quant_method is 'bitsandbytes'"),
        (GPTQ, "checkpoint_format", "marlin", "format is 'marlin'"),
        (GPTQ, "bits", 3, "0's bits is 3"),
        (GPTQ, "bits", "four", r"Expected `int`.*\.bits"),
        (GPTQ, "group_size", 16, "0's group_size is 16"),
        (GPTQ, "rotation", "hadamard", "rotation is 'hadamard'"),
        (GPTQ, "dynamic", {"(": {}}, "bad pattern"),
        (AWQ, "version", "GEMV", "version is 'gemv'"),
        (PACKED, "format", "nvfp4-pack-quantized", "format is 'nvfp4-pack-quantized'"),
        (PACKED, "sparsity_config", {"format": "sparse-24-bitmask"}, "sparse-24-bitmask"),
        (PACKED, "transform_config", {"config_groups": {"u": {}}}, "transform_config"),
        (PACKED, "config_groups.group_0.targets", ["1"], "no config group"),
        (PACKED, f"{WEIGHTS}.num_bits", 2, "0's type is 'int2'"),
        (PACKED, f"{WEIGHTS}.actorder", "group", "0.weight_g_idx is missing"),
        (FLOAT8, f"{WEIGHTS}.strategy", "block", "0's strategy is 'block'"),
    ],
)
def test_a_scheme_that_we_lack_is_refused(name, setting, value, message, tmp_path):
    settings = {"config_groups.group_0.format": None} if name == PACKED else {}
    assert_refused(network(name), altered(name, tmp_path, settings=settings | {setting: value}), message)


@pytest.mark.parametrize(
    ("name", "tensor", "change", "message"),
    [
        (GPTQ, "0.qzeros", None, "0.qzeros is missing"),
        (GPTQ, "0.g_idx", None, "0.g_idx is missing"),
        (GPTQ, "0.qweight", None, "no layer of the model is quantized"),
        (GPTQ, "1.bias", None, "missing from the checkpoint: 1.bias"),
        (GPTQ, "0.qweight", lambda x: x.T, r"0.qweight has shape \(16, 12\), and must have \(12, 16\)"),
        (GPTQ, "0.g_idx", lambda x: 1 - x, "0.g_idx does not put the inputs in groups of 64"),
        (GPTQ, "1.qweight", lambda _: torch.ones(1), r"1 \(LayerNorm\) is quantized in the checkpoint"),
        (AWQ, "0.scales", lambda x: x / 0, "0.scales has an infinity"),
        (AWQ, "0.qweight", lambda x: x.short(), "0.qweight is of torch.int16"),
        (AWQ, "1.weight", lambda x: x[1:], r"1.weight has shape \(31,\)"),
        (AWQ, "1.weight", lambda x: x * torch.nan, "1.weight has an infinity or a NaN"),
        (AWQ, "1.weight", lambda x: x.to(torch.int8), "1.weight is of torch.int8"),
        (PACKED, "0.weight_zero_point", None, "0.weight_zero_point is missing"),
        (PACKED, "0.weight_shape", lambda x: x - 1, r"0.weight_shape is \[10, 63\]"),
        (FLOAT8, "0.weight", lambda x: (x.float() * torch.nan).to(x.dtype), "0.weight has an infinity or a NaN"),
    ],
)
def test_a_bad_tensor_is_refused(name, tensor, change, message, tmp_path):
    assert_refused(network(name), altered(name, tmp_path, {tensor: change}), message)


def test_a_model_that_does_not_fit_is_refused(tmp_path):
    model = network(GPTQ)
    model[1].bias = model[1].weight
    assert_refused(model, RECORDED / GPTQ, "1.weight and 1.bias are tied in the model")
    assert_refused(network(GPTQ).half(), altered(GPTQ, tmp_path, {"1.bias": lambda x: x + 1e6}), "in torch.float16")
    model = network(GPTQ).append(quantize(nn.Linear(16, 2, device=DEVICE), "int8"))
    assert_refused(model, RECORDED / GPTQ, "2 is quantized in the model, and not in the checkpoint")
    with pytest.raises(autotune.Error, match="offloaded by accelerate"):
        load_quantized(pytest.importorskip("accelerate").cpu_offload(network(GPTQ), DEVICE), RECORDED / GPTQ)


INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", "{", "cannot read .*config.json"),
        ("config.json", "[]", "cannot read .*config.json"),
        ("config.json", "{}", "has no quantization_config"),
        ("model.safetensors", "cut short", "cannot read .*model.safetensors"),
        (INDEX, '{"weight_map": {"a": 1}}', "cannot read .*index.json"),
        (INDEX, '{"weight_map": {"a": "model.safetensors"}}', "the tensor a is missing from"),
        (INDEX, '{"weight_map": {"a": "absent.safetensors"}}', "cannot read .*absent.safetensors"),
        (INDEX, '{"weight_map": {"a": "../model.safetensors"}}', "not a .safetensors file beside it"),
        (INDEX, '{"weight_map": {"a": "OUTSIDE/model.safetensors"}}', "not a .safetensors file beside it"),
        (INDEX, '{"weight_map": {"a": "pytorch_model.bin"}}', "not a .safetensors file beside it"),
    ],
)
def test_a_bad_file_is_refused(file, text, message, tmp_path):
    folder = altered(GPTQ, altered(GPTQ, tmp_path) / "inside")
    (folder / file).write_text(text.replace("OUTSIDE", tmp_path.as_posix()))
    assert_refused(network(GPTQ), folder, message)


def test_a_folder_without_a_checkpoint_is_refused(tmp_path):
    assert_refused(model := network(GPTQ), tmp_path / "absent", "is not a folder")
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_refused(model, tmp_path, "pickled checkpoints are not read")
    for name in "ab":
        (tmp_path / f"{name}.safetensors").touch()
    assert_refused(model, tmp_path, "several .safetensors files")


def test_without_safetensors_the_error_says_how_to_install_it(monkeypatch):
    model = network(GPTQ)
    monkeypatch.setitem(sys.modules, "safetensors.torch", None)
    assert_refused(model, RECORDED / GPTQ, "pip install .?safetensors")
