"""Small transformers models with random weights, through both routes, forced onto our kernels."""

import json

import pytest
from support import ROOT, run_script
from torch_support import DEVICE, assert_near, epilogues, randn, runners, torch, vendor_products

import autotune

hf = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("offloaded")
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
WORDS = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
MODELS = {  # with the epilogue that inference should fuse
    "bert": (SIZES | WORDS, "gelu(add(linear, x0))"),
    "gpt2": (SIZES | WORDS, "gelu_tanh(add(linear, x0))"),
    "vit": (SIZES | {"image_size": 32}, "gelu(add(linear, x0))"),
    "llama": (SIZES | WORDS | {"num_key_value_heads": 1}, "multiply(silu(gate), linear)"),
}


def build(name):
    """The weights are large enough to reach the activations' nonlinear range."""
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(name, **MODELS[name][0], initializer_range=0.2))
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.detach().normal_()
    return model.to(DEVICE).eval(), randn(2, 3, 32, 32) if name == "vit" else torch.randint(50, (2, 6), device=DEVICE)


def outputs(forward, x):
    with torch.no_grad():
        return list(forward(x).values())


def gradients(forward, x):
    loss = sum(y.sin().sum() for y in forward(x).values())
    return [loss, *torch.autograd.grad(loss, list(forward.parameters()))]


@pytest.mark.parametrize("name", MODELS)
def test_swapped(name):
    model, x = build(name)
    expected = outputs(model, x), gradients(model, x)
    autotune.torch.swap_linears(model)
    assert_near(outputs(model, x), expected[0])
    assert_near(gradients(model, x)[1:], expected[1][1:], 1e-4)
    assert runners() == {"autotune"} and not vendor_products(gradients, model, x)


@pytest.mark.parametrize("name", MODELS)
def test_compiled(name, interpreted):
    model, x = build(name)
    compiled = torch.compile(model, backend="autotune", fullgraph=True)
    assert_near(outputs(compiled, x), outputs(model, x))
    assert MODELS[name][1] in epilogues()
    assert ("3 side by side" in str(autotune.torch.report())) == (name != "gpt2")  # whose three are one already
    assert_near(gradients(compiled, x)[1:], gradients(model, x)[1:], 1e-4)
    assert runners() == {"autotune"} and not vendor_products(gradients, compiled, x)


@pytest.mark.exhaustive
def test_the_benchmark(tmp_path):
    """It also takes a model in bfloat16 through Inductor's generated code."""
    command = ROOT / "benchmarks/models.py", "--tiny", "eager-gpt2-300", "token-*"
    run_script(*command, "--seconds", "0", "--json", path := tmp_path / "rows.json")
    rows = json.loads(path.read_text())
    sides = {name: list(row["seconds"]) for name, row in rows.items()}
    assert sides == {"eager-gpt2-300": ["eager", "autotune"], "token-llama-one": ["eager", "inductor", "autotune"]}
    assert all(row["agrees"] and "AUTOTUNE_OFFLOAD is always" in row["report"] for row in rows.values())
