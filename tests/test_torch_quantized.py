"""`autotune.torch.quantize`, and the layers that it makes."""

import copy
import pickle
import warnings
import weakref

import pytest
from torch_support import DEVICE, assert_near, randn, torch

import autotune

pytestmark = pytest.mark.usefixtures("offloaded")
quantize, QuantizedLinear, nn = autotune.torch.quantize, autotune.torch.QuantizedLinear, torch.nn
K = 161  # It is odd, and ends inside a group.
SCHEMES = [
    {"dtype": "int4", "group": 32},
    {"dtype": "int4", "group": 64, "zero_point": True},
    {"dtype": "int8", "group": None, "zero_point": True},
    {"dtype": "float8"},
]
every_scheme = pytest.mark.parametrize("scheme", SCHEMES, ids=lambda scheme: "-".join(map(str, scheme.values())))


def linear(**options):
    return nn.Linear(K, 24, device=DEVICE, **options)


def network():
    return nn.Sequential(linear(), nn.Tanh(), nn.Sequential(nn.Linear(24, 5, bias=False, device=DEVICE)))


def int4(model, **options):
    return quantize(model, "int4", group=32, **options)


def act_order_layer():
    layer = int4(linear())
    layer.load_state_dict(layer.state_dict() | {"order": torch.randperm(K, dtype=torch.int32)})
    return layer


def documented_weight(state, group):
    """Reads a `state_dict` as docs/quantized.md says."""
    values, zeros = state["values"], 0
    if values.dtype == torch.uint8:
        values, zeros = torch.stack([values % 16, values // 16], -1).flatten(1)[:, :K], 8
    groups = torch.arange(K, device=DEVICE) // (group or K)
    zeros = state["zero_points"][:, groups] if "zero_points" in state else zeros
    weight = state["scales"][:, groups] * (values.float() - zeros)
    return weight[:, state["order"].argsort()] if "order" in state else weight


def dequantized(model):
    """A copy with PyTorch's own layers, and the weights that quantizing left."""
    plain = copy.deepcopy(model)

    def swap(module):
        for name, child in module.named_children():
            if type(child) is QuantizedLinear:
                setattr(module, name, layer := nn.Linear(1, 1))
                layer.weight, layer.bias = nn.Parameter(child.weight.clone()), child.bias

    return plain.apply(swap)


def quantized_names(model):
    return [name for name, module in model.named_modules() if hasattr(module, "scheme")]


@every_scheme
def test_a_layer_multiplies_by_the_weights_that_it_stores(scheme):
    layer, x = linear(), randn(2, 3, K)
    expected = autotune.quantize(layer.weight.detach().T, **scheme).dequantize().T
    state, group = quantize(layer, **scheme).state_dict(), scheme.get("group", 128)
    assert list(state) == ["values", "scales", *["zero_points"] * ("zero_point" in scheme), "bias"]
    layout = {"int4": (torch.uint8, 81), "int8": (torch.int8, K), "float8": (torch.float8_e4m3fn, K)}
    assert (state["values"].dtype, state["values"].shape[1]) == layout[scheme["dtype"]]
    assert (state["scales"].dtype, state["scales"].shape) == (torch.float32, (24, -(-K // (group or K))))
    assert documented_weight(state, group).equal(expected) and layer.weight.equal(expected)
    with torch.no_grad():
        assert_near(layer(x), nn.functional.linear(x, expected, layer.bias))


def test_act_order_gathers_the_input():
    layer, x = act_order_layer(), randn(3, K)
    weight = documented_weight(layer.state_dict(), 32)
    assert layer.weight.equal(weight)
    assert_near(layer(x), nn.functional.linear(x, weight, layer.bias))
    with pytest.raises(autotune.Error, match="takes 161 inputs"):
        layer(randn(3, K + 1))


def test_float8_activations_have_a_scale_for_each_output_and_are_saved():
    layer, x = quantize(linear(bias=False), "float8", activations="float8"), randn(3, K)
    scales = x.abs().amax(1, keepdim=True) / 448
    assert_near(layer(x), (x / scales).to(torch.float8_e4m3fn).float() * scales @ layer.weight.T)
    (other := int4(linear(bias=False))).load_state_dict(layer.state_dict())
    assert other(x).equal(layer(x))
    with pytest.raises(autotune.Error, match="group=None"):
        quantize(linear(), "float8", group=128, activations="float8")


def test_each_old_weight_is_freed_before_the_next_is_quantized(monkeypatch):
    model, alive, inner = network(), [], autotune.torch.quantization.quantized_by
    weights = [weakref.ref(layer.weight.untyped_storage()) for layer in (model[0], model[2][0])]

    def counted(*arguments):
        alive.append(sum(weight() is not None for weight in weights))
        return inner(*arguments)

    monkeypatch.setattr(autotune.torch.quantization, "quantized_by", counted)
    int4(model)
    assert alive == [2, 1] and not any(weight() is not None for weight in weights)


def test_ties_and_layers_that_appear_twice():
    model = nn.ModuleDict({name: linear() for name in ("head", "twice", "left", "right")})
    model.update({"again": model.twice, "embedding": nn.Embedding(24, K, device=DEVICE)})
    model.head.weight, model.right.weight = model.embedding.weight, model.left.weight
    with pytest.warns(UserWarning, match="no layer to quantize"):
        int4(model, skip=["again", "right"])
    assert quantized_names(int4(model)) == ["twice", "left", "right"]
    assert model.head.weight is model.embedding.weight and model.left.packed_values is model.right.packed_values


def test_skip_takes_names_and_patterns():
    assert quantized_names(int4(network(), skip="2")) == ["0"]
    assert quantized_names(int4(network(), skip=["0"])) == ["2.0"]
    model = int4(network(), skip=["*.0"])
    assert quantized_names(model) == ["0"]
    quantize(model, "int8")
    assert [model[0].scheme.quantized, model[2][0].scheme.quantized] == ["int4", "int8"]
    with pytest.raises(autotune.Error, match=r"matches 'up' .* did you mean '\*\.up'"):
        int4(nn.Sequential(nn.ModuleDict({"up": linear()})), skip=["up"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda layer: layer.weight.data[1, 2].fill_(torch.nan), "has an infinity or a NaN"),
        (lambda layer: layer.weight.data[1, 2].fill_(-torch.inf), "has an infinity or a NaN"),
        (lambda layer: layer.to("meta"), "is on the device meta"),
        (lambda layer: layer.double(), "is of torch.float64"),
    ],
)
def test_a_bad_weight_is_refused_before_any_change(spoil, message):
    spoil((model := network())[2][0])
    with pytest.raises(autotune.Error, match=f"2.0.weight {message}"):
        int4(model)
    assert quantized_names(model) == []


def test_swapped_layers_and_hooks():
    hooks = pytest.importorskip("accelerate.hooks")
    model, x, seen = autotune.torch.swap_linears(network()), randn(3, K), []
    expected = int4(copy.deepcopy(model))(x)
    model[0].register_forward_hook(lambda *_: seen.append("PyTorch's"))
    hooks.add_hook_to_module(model[0], hooks.AlignDevicesHook(execution_device=DEVICE))
    with warnings.catch_warnings(action="error"):
        autotune.torch.restore_linears(autotune.torch.swap_linears(int4(model)))
    assert model(x).equal(expected) and seen == ["PyTorch's"] and quantized_names(model) == ["0", "2.0"]


def test_pytorchs_transformer_layer_calls_its_quantized_children(monkeypatch):
    model, x = nn.TransformerEncoderLayer(24, 2, K, batch_first=True, device=DEVICE).eval(), randn(1, 3, 24)
    with pytest.warns(UserWarning, match=r"not quantized.*self_attn\.out_proj"):
        int4(model)
    with torch.no_grad():
        expected = dequantized(model)(x)
        monkeypatch.delattr(autotune.torch.quantized_layers.QuantizedLayer, "dequantized")
        assert_near(model(x), expected)


def test_transformers_models(monkeypatch):
    transformers, ids = pytest.importorskip("transformers"), torch.arange(3, device=DEVICE)[None]
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=24, n_layer=1, n_head=2)).to(DEVICE).eval()
    plain = copy.deepcopy(gpt2)
    names = quantized_names(int4(gpt2))
    assert len(names) == 4 and "lm_head" not in names
    for name in names:
        plain.get_submodule(name).weight.data.copy_(gpt2.get_submodule(name).weight)
    assert_near(gpt2(ids).logits, plain(ids).logits)

    t5 = transformers.T5Config(vocab_size=9, d_model=24, d_kv=12, d_ff=K, num_layers=1, num_heads=2)
    t5 = int4(transformers.T5EncoderModel(t5).to(DEVICE).eval())
    expected = dequantized(t5)(ids).last_hidden_state
    monkeypatch.delattr(autotune.torch.quantized_layers.QuantizedLayer, "dequantized")  # T5 reads only a dtype.
    assert_near(t5(ids).last_hidden_state, expected)


def test_the_weight_can_be_read_and_not_changed():
    weight = int4(linear()).weight
    assert weight.detach().cpu().numpy().tolist() == weight.tolist() == copy.deepcopy(weight).tolist()
    assert repr(weight) == repr(weight.clone())
    for change in (weight.zero_, weight.data.normal_, lambda: weight.__setitem__(0, 1)):
        with pytest.raises(autotune.Error, match="cannot be changed"):
            change()
    with pytest.raises(autotune.Error, match="cannot be changed"):
        weight.data = weight + 1


def step(model, x):
    y, biases = model(x), [parameter for name, parameter in model.named_parameters() if name.endswith("bias")]
    return y, *torch.autograd.grad(y.square().sum(), [x, *biases])


def test_inputs_and_biases_get_gradients():
    model, x = int4(network()), randn(2, 3, K).requires_grad_()
    model[0] = act_order_layer()
    assert_near(step(model, x), step(dequantized(model), x))
    with torch.autograd.forward_ad.dual_level(), torch.no_grad(), pytest.raises(autotune.Error, match="forward-mode"):
        model(torch.autograd.forward_ad.make_dual(x, x))


@pytest.mark.parametrize("backend", ["inductor", "autotune"])
def test_a_model_compiles_whole_with_dynamic_shapes(backend, interpreted):
    model = int4(network(), zero_point=True)
    model[0] = act_order_layer()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for rows in (3, 7):
        x = randn(rows, K).requires_grad_()
        assert_near(step(compiled, x), step(model, x))
    assert len(interpreted) == 2  # one forward graph and one backward


class Gated(nn.Module):
    """A gated block with a residual. With `joined`, one layer holds the gate's weights and the others."""

    def __init__(self, joined):
        super().__init__()
        self.ups = nn.ModuleList(nn.Linear(K, 48 * (1 + joined), device=DEVICE) for _ in range(2 - joined))
        self.down = nn.Linear(48, K, bias=False, device=DEVICE)

    def forward(self, x):
        gate, up = self.ups[0](x).chunk(2, -1) if len(self.ups) == 1 else (layer(x) for layer in self.ups)
        return x + self.down(nn.functional.silu(gate) * up)


@pytest.mark.parametrize(
    ("joined", "scheme"),
    [(False, SCHEMES[1]), (True, SCHEMES[1]), (False, {"dtype": "float8", "activations": "float8"})],
)
@torch.no_grad()
def test_the_backend_fuses_a_gate_and_a_residual(joined, scheme, interpreted):
    model, x = quantize(Gated(joined), **scheme), randn(2, 3, K)
    # Either side may run Hopper's float8 instruction, which keeps 13 bits of a sum. The next layer rounds to float8.
    tolerance = 2**-8 if "activations" in scheme and DEVICE == "cuda" else 1e-5
    assert_near(torch.compile(model, backend="autotune", fullgraph=True)(x), model(x), tolerance)
    (graph,) = interpreted
    calls = [node.target for node in graph.nodes if node.op == "call_function"]
    assert [call for call in calls if not getattr(call, "is_view", False)] == [torch.ops.autotune.product.default] * 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("scheme", [SCHEMES[1], {"dtype": "float8", "activations": "float8"}])
@pytest.mark.parametrize(("rows", "dtype"), [(3, torch.float32), (3, torch.bfloat16), (300, torch.bfloat16)])
@torch.no_grad()
def test_the_backend_joins_layers_that_share_an_input(scheme, rows, dtype, interpreted):
    layers = nn.ModuleList(nn.Linear(512, width, device=DEVICE, dtype=dtype) for width in (512, 256, 128))
    quantize(layers, **scheme)

    def function(x):
        return [layer(x).flip(0) for layer in layers]

    x = randn(rows, 512, dtype=dtype)
    assert_near(
        torch.compile(function, backend="autotune", fullgraph=True)(x),
        function(x),
        1e-5 if dtype == torch.float32 else 2**-7,
    )
    (graph,) = interpreted
    assert len(graph.find_nodes(op="call_function", target=torch.ops.autotune.product.default)) == 1


def test_autocast_and_a_read_of_the_weight_compile():
    layer, x = int4(linear()), randn(3, K)

    def function(x):
        with torch.autocast(DEVICE, torch.bfloat16):
            return layer(x.to(layer.weight.dtype))

    expected = nn.functional.linear(x.bfloat16().float(), layer.weight, layer.bias).bfloat16()
    with torch.no_grad():
        assert_near(function(x), expected, 2**-8)
        assert torch.compile(function, backend="aot_eager", fullgraph=True)(x).equal(function(x))


def test_the_operators_pass_opcheck():
    layer = int4(linear(), zero_point=True)
    weights = [layer.packed_values, layer.packed_scales, layer.packed_zero_points], K, "int4", 32
    torch.library.opcheck(torch.ops.autotune.dequantize, weights)
    torch.library.opcheck(torch.ops.autotune.quantized_linear, (randn(3, K).requires_grad_(), layer.bias, *weights, ""))


def same_state(ours, theirs):
    ours, theirs = ([(name, x.dtype, x.tolist()) for name, x in state.items()] for state in (ours, theirs))
    return ours == theirs


@every_scheme
def test_casts_copies_and_moves_keep_the_weights(scheme):
    layer, x = quantize(linear(bias=False), **scheme), randn(3, K)
    state, expected = layer.state_dict(), layer(x)
    assert layer.half().to(torch.bfloat16).weight.dtype == torch.bfloat16
    with pytest.raises(autotune.Error, match=r"use `Module\.to`"):
        layer.type(torch.float16)
    for other in (layer.float(), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert same_state(other.state_dict(), state) and other(x).equal(expected)
    values = weakref.ref(layer.packed_values)
    assert layer.to("meta")(x.to("meta")).shape == expected.shape and values() is None
    layer.load_state_dict(state, assign=True)
    assert layer(x).equal(expected)


@every_scheme
@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_loads(scheme, assign):
    saved, layer, x = quantize(linear(), **scheme), quantize(linear(), **scheme), randn(3, K)
    with torch.no_grad():
        assert not layer(x).equal(saved(x))
        values = layer.packed_values
        layer.load_state_dict(saved.state_dict(), assign=assign)
        assert layer(x).equal(saved(x)) and (layer.packed_values is values) != assign


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scales": None}, "scales is missing"),
        ({"zero_points": None}, "zero_points is missing"),
        ({"values": None, "scales": None, "zero_points": None}, 'Missing key.*"values"'),
        ({"values": torch.zeros(24, 80, dtype=torch.uint8)}, r"values has shape \(24, 80\)"),
        ({"scales": torch.ones(24, 6).half()}, "scales is of torch.float16"),
        ({"scales": torch.full((24, 6), torch.nan)}, "scales has an infinity or a NaN"),
        ({"zero_points": torch.full((24, 6), 16, dtype=torch.int8)}, "outside 0 to 15"),
        ({"order": torch.zeros(K, dtype=torch.int32)}, "order is not a permutation"),
        ({"float8_activations": torch.tensor(True)}, "need float8 weights"),
    ],
)
def test_a_bad_state_dict_is_refused(change, message):
    layer, other = (int4(linear(bias=False), zero_point=True) for _ in range(2))
    before, state = layer.state_dict(), {name: x for name, x in (other.state_dict() | change).items() if x is not None}
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict(state)
    assert same_state(layer.state_dict(), before)


def test_a_model_moves_between_the_host_and_cuda(cuda):
    layer, x = act_order_layer(), randn(3, K)
    state, expected = layer.state_dict(), layer(x)
    assert same_state(layer.cpu().state_dict(), state)
    assert layer.cuda()(x).equal(expected)


@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_a_cuda_graph_replays_and_sees_loaded_weights(cuda, compiled):
    model = nn.Sequential(act_order_layer(), quantize(nn.Linear(24, 16).cuda(), "float8", activations="float8")).half()
    run, x = torch.compile(model, fullgraph=True) if compiled else model, randn(3, K, dtype=torch.float16)
    run(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = run(x)
    x.normal_()
    model[0].load_state_dict(act_order_layer().half().state_dict())
    graph.replay()
    assert y.equal(model(x))


@torch.no_grad()
def test_a_layer_follows_buffers_whose_storage_is_replaced():
    layer, other, x = int4(linear(bias=False)), int4(linear(bias=False)), randn(2, K)
    layer(x)
    for mine, theirs in zip(layer.buffers(), other.buffers(), strict=True):
        mine.data = theirs.clone()
    assert torch.equal(layer(x), other(x))
    for write in (lambda: torch._foreach_zero_([layer.weight]), lambda: setattr(layer, "weight", nn.Parameter(x))):
        with pytest.raises(autotune.Error, match="cannot be changed"):
            write()
