"""The backend for `torch.compile`."""

import importlib
import math
import tomllib

import pytest
from support import ROOT, recorded_rows
from torch_support import DEVICE, assert_near, epilogues, randn, runners, torch, vendor_products

import autotune
from autotune.store.offload import Decision

pytestmark = pytest.mark.usefixtures("offloaded")
F = torch.nn.functional
backend, report = autotune.torch.backend, autotune.torch.report
BIASED = "add(linear, x0)"


def calls(graph):
    """The product of each call of our operator."""
    nodes = graph.find_nodes(op="call_function", target=torch.ops.autotune.product.default)
    return [autotune.torch.product.Product.from_description(node.args[1]) for node in nodes]


def check(function, *inputs, tolerance=1e-5, **options):
    compiled = torch.compile(function, backend="autotune", fullgraph=True, **options)
    with torch.no_grad():
        assert_near(compiled(*inputs), function(*inputs), tolerance)
    return compiled


def decide_by(monkeypatch, rule):
    """Stands in for a table of measurements."""
    monkeypatch.delenv("AUTOTUNE_OFFLOAD")
    monkeypatch.setattr(autotune.torch.decisions, "decide", lambda _, x, *__, **___: Decision(rule(x), "By the rule."))
    monkeypatch.setattr(importlib.import_module("autotune.torch.graph_pass"), "_has_measurements", lambda _: True)


class Block(torch.nn.Module):
    """Three products of one input, of unequal widths and with biases, and then a gate."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (torch.nn.Linear(16, width, device=DEVICE) for width in (32, 16, 16))
        self.gate, self.up = (torch.nn.Linear(16, 24, bias=False, device=DEVICE) for _ in range(2))

    def forward(self, x):
        q, k, v = (layer(x).unflatten(-1, (-1, 16)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(q, k.expand_as(q), v.expand_as(q)).sum(1)
        return self.up(y) * F.silu(self.gate(y))


ACTIVATIONS = [
    (F.gelu, "gelu"),
    (lambda z: z * 0.5 * (1 + torch.erf(z / 1.41421356)), "gelu"),
    (lambda z: F.gelu(z, approximate="tanh"), "gelu_tanh"),
    (lambda z: 0.5 * z * (1 + torch.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * torch.pow(z, 3.0)))), "gelu_tanh"),
    (lambda z: z * 0.5 * (1 + torch.tanh(0.79788456 * z * (1 + 0.044715 * z * z))), "gelu_tanh"),
    (F.silu, "silu"),
    (lambda z: (z.flatten(0, 1).sigmoid() * z.flatten(0, 1)).view(z.shape), "silu"),
    (F.relu, "relu"),
]


def test_activations_are_recognised_however_they_are_written(interpreted):
    def function(x, weights, bias):
        return [act(F.linear(x + i, weights[i], bias)) for i, (act, _) in enumerate(ACTIVATIONS)]

    check(function, randn(2, 5, 8), randn(len(ACTIVATIONS), 12, 8), randn(12))
    assert [x.expression for x in calls(*interpreted)] == [(name, ("add", "linear", "x0")) for _, name in ACTIVATIONS]


def test_gradients_of_gelu_need_neither_tanh_nor_erf_however_it_is_written(interpreted):
    activations = [act for act, name in ACTIVATIONS if name.startswith("gelu")]
    z, weight = (4 * randn(len(activations), 6, 12)).unbind(), randn(8, 12)
    z = [part.clone().requires_grad_() for part in z]

    def function(z, weight):
        return sum(F.linear(act(part), weight).square().sum() for act, part in zip(activations, z, strict=True))

    found, expected = (
        torch.autograd.grad(f(z, weight), z) for f in (torch.compile(function, backend=backend()), function)
    )
    assert_near(found, expected, 1e-5)
    used = [set(autotune.torch.expression.operations(product.expression)) for product in calls(interpreted[-1])]
    assert [len(names & {"ndtr", "sigmoid"}) for names in used] == [1] * len(activations)
    assert not {"tanh", "erf"} & set.union(*used)


@pytest.mark.parametrize(
    "expression",
    [
        ("add", ("sigmoid", "linear"), 1e-9),
        ("multiply", ("sigmoid", "linear"), 1 - 1e-7),
        ("minimum", ("gelu", "linear"), 1e6),
        ("multiply", "linear", ("sigmoid", ("multiply", "linear", 1.702))),
        ("multiply", "x0", ("sigmoid", "linear")),
        ("multiply", ("sigmoid", ("subtract", 40.0, "linear")), ("silu", "x0")),
        (
            "multiply",
            ("add", "linear", ("exp", ("subtract", "linear", 50.0))),
            autotune.torch.expression._gelu_backward("x0")[2],
        ),
    ],
)
def test_what_only_resembles_an_activation_is_kept(expression):
    assert autotune.torch.expression.with_named_activations(expression) == expression


def merged_gate(x, w, bias):
    up, gate = F.linear(x, w, bias).chunk(2, -1)
    return up * F.gelu(gate)


@pytest.mark.parametrize(
    ("function", "shapes", "epilogue"),
    [
        (lambda x, w, r: x @ w + r, [(2, 5, 8), (8, 12), (2, 5, 12)], "add(linear, x0)"),
        (lambda x, w, s: 1 - x @ w * s, [(2, 5, 8), (8, 12), (2, 5, 1)], "subtract(1, multiply(linear, x0))"),
        (lambda x, w: (x @ w / 4).half(), [(3, 5, 8), (3, 8, 12)], "divide(linear, 4)"),
        (
            lambda c, x, w: torch.addmm(c, x, w, alpha=2, beta=3),
            [(5, 12), (5, 8), (8, 12)],
            "add(multiply(linear, 2), multiply(x0, 3))",
        ),
        (merged_gate, [(2, 5, 8), (24, 8), (24,)], "multiply(gelu(add(gate, x1)), add(linear, x0))"),
        # A residual costs nothing in the norm's kernel.
        (lambda x, w, r: F.layer_norm(x @ w + r, [12]), [(2, 5, 8), (8, 12), (2, 5, 12)], ""),
        # A cast that is there to round ends an epilogue, and is not skipped for an operand.
        (lambda x, w: (z := x @ w) + z.bfloat16(), [(5, 8), (8, 12)], ""),
        (lambda x, w, r: (x @ w).relu() * r.bfloat16(), [(5, 8), (8, 12), (12,)], ""),
        # The product is needed too.
        (lambda x, w: (z := x @ w, z.relu()), [(5, 8), (8, 12)], ""),
        # Neither operand is a matrix, a row or a column of the product.
        (lambda x, w, p: x @ w + p, [(2, 5, 8), (8, 12), (5, 12)], ""),
        (lambda x, w, p: (x @ w).view(12, 5) + p, [(5, 8), (8, 12), (5,)], ""),
    ],
)
def test_what_is_fused(interpreted, function, shapes, epilogue):
    check(function, *(randn(*shape) for shape in shapes), tolerance=1e-3 if "divide" in epilogue else 1e-5)
    assert epilogues() == {epilogue}


def test_inductors_option_to_keep_every_rounding_holds(interpreted):
    x, w = randn(5, 8).bfloat16(), randn(8, 12).bfloat16()
    check(lambda x, w: (x @ w + 64) - 64, x, w, tolerance=0.01, options={"emulate_precision_casts": True})
    assert epilogues() == {""}


def test_the_bias_of_a_gate_is_kept_after_a_product_that_ignores_its_addend(interpreted):
    def function(x, w, bias):
        gate, up = (torch.addmm(bias, x, w, beta=0) + bias).chunk(2, -1)
        return F.silu(gate) * up

    check(function, randn(5, 8).half(), randn(8, 24).half(), randn(24).half(), tolerance=0.01)
    assert [product.parts for product in calls(*interpreted)] == [2]


def test_repeated_squaring_does_not_expand_exponentially(interpreted):
    def function(x, w):
        z = (x @ w).tanh()
        for _ in range(30):
            z = z**2 - 0.1
        return z

    check(function, randn(5, 8), randn(8, 12))
    assert runners() == {"autotune"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_declined_epilogue_keeps_the_range_of_float32(interpreted, monkeypatch, tmp_path, dtype):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "never")
    monkeypatch.setenv("AUTOTUNE_RECORD", str(tmp_path / "shapes.csv"))  # The graph then keeps our operator.
    check(lambda x, w: ((x @ w).float() * 1e5 / 3e5).to(dtype), randn(5, 8).half(), randn(8, 12).half(), tolerance=1e-3)
    assert "divide" in calls(*interpreted)[0].description and runners() == {"PyTorch"}


def test_a_tensor_that_is_given_twice_is_decided_once(interpreted, monkeypatch):
    asked = []
    decide_by(monkeypatch, lambda problem: not asked.append(problem))
    compiled = check(lambda x, w: (x @ w + x).relu(), x := randn(5, 8), w := randn(8, 8))
    with torch.no_grad():
        compiled(x, w)  # PyTorch watches the first call with a dispatch mode, so that has a route of its own.
        asked.clear()
        compiled(x, w)
    assert not asked and epilogues() == {"relu(add(linear, x0))"}


def test_swapped_layers_are_fused_inside_a_checkpoint(interpreted):
    model = autotune.torch.swap_linears(torch.nn.Sequential(torch.nn.Linear(8, 12), torch.nn.ReLU()).to(DEVICE))
    check(lambda x: torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False), randn(5, 8))
    assert [product.expression[0] for product in calls(*interpreted)] == ["relu"]


def test_products_of_one_input_are_joined_unless_their_results_leave_the_graph(interpreted):
    check(block := Block(), x := randn(2, 5, 16))
    check(lambda x: (block.k(x), block.v(x)), x)
    assert [[product.parts for product in calls(graph)] for graph in interpreted] == [[3, 2], [1, 1]]
    assert all(product.weights for product in calls(interpreted[0]))
    assert epilogues() == {BIASED, "multiply(silu(gate), linear)"}


def test_a_product_stays_on_its_stream_and_takes_no_work_from_another(interpreted):
    def function(x, block=Block()):  # noqa: B008
        with torch.fx.traceback.annotate({"stream": 1}):  # as Dynamo marks the work under `torch.cuda.stream`
            k, q = block.k(x), block.q(x)
        return k.sum() + block.v(x).sum(), q.relu()

    check(function, randn(5, 16))
    nodes = interpreted[0].find_nodes(op="call_function", target=torch.ops.autotune.product.default)
    streams = {
        product.parts: node.meta["custom"].get("stream")
        for node, product in zip(nodes, calls(*interpreted), strict=True)
    }
    assert streams == {2: 1, 1: None} and epilogues() == {BIASED}


def test_a_plainer_fusion_is_taken_where_the_best_one_loses(interpreted, monkeypatch):
    decide_by(monkeypatch, lambda problem: problem.b_parts == 1 and problem.n != 32)
    check(Block(), randn(2, 5, 16))
    assert {product.parts for product in calls(*interpreted)} == {1}
    assert [row.product.split()[0] for row in report() if row.by == "PyTorch"] == ["10x32x16"]


def test_sizes_that_depend_on_data(interpreted):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(lambda x, w: F.relu(x[x[:, 0] > 0] @ w), randn(9, 8), randn(8, 12))
    assert epilogues() == {"relu(linear)"}


def test_training_under_autocast_with_swapped_layers(interpreted):
    model = torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.GELU(), torch.nn.Linear(24, 8)).to(DEVICE)

    def step(forward, x=randn(2, 5, 8)):  # noqa: B008
        with torch.autocast(DEVICE, torch.bfloat16):
            y = forward(x)
        return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))

    expected = step(model)
    assert_near(step(torch.compile(autotune.torch.swap_linears(model), backend=backend())), expected, 0.02)
    forward, backward = map(calls, interpreted)
    assert [product.expression for product in forward] == [("add", "linear", "x0")] * 2
    assert [product.weights for product in backward if "ndtr" in product.description] == [True]
    assert len(backward) == 3


def test_declined_products_are_recorded_each_time_that_they_run(interpreted, monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "never")
    monkeypatch.setenv("AUTOTUNE_RECORD", str(path := tmp_path / "shapes.csv"))
    compiled = check(Block(), x := randn(2, 5, 16))
    with torch.no_grad():
        compiled(x)
    rows = {(row["n"], row["activation"], row["weights"], row["count"]) for row in recorded_rows(path)}
    assert rows == {("64", "", "yes", "2"), ("48", "swiglu", "yes", "2")}


def test_options_reach_inductor_and_the_users_own_pass_runs(interpreted):
    seen = []
    check(torch.mm, randn(5, 8), randn(8, 12), options={"post_grad_custom_post_pass": seen.append})
    assert seen == interpreted and runners() == {"autotune"}
    with pytest.raises(Exception, match="no_such_option"):
        check(torch.matmul, randn(5, 8), randn(8, 12), options={"no_such_option": 1})
    with pytest.raises(autotune.Error, match="unknown precision"):
        backend(precision="fast")


def test_with_dynamic_shapes_each_size_is_decided_for_itself(monkeypatch):
    decide_by(monkeypatch, lambda problem: problem.m < 20)
    block = Block()
    with torch._inductor.config.patch(fx_graph_cache=False):
        compiled = check(block, randn(2, 5, 16), dynamic=True)
    with torch.no_grad(), torch.compiler.set_stance("fail_on_recompile"):
        for shape, by_vendor in [((3, 4, 16), 0), ((3, 9, 16), 5)]:
            assert_near(compiled(x := randn(*shape)), block(x))
            assert vendor_products(compiled, x) == by_vendor


def test_a_cached_graph_still_reports_and_warns_and_a_new_setting_compiles_again(monkeypatch, cpu, tuned):
    def compiled_anew(offload):
        monkeypatch.setenv("AUTOTUNE_OFFLOAD", offload)
        torch.compiler.reset()
        (counters := torch._dynamo.utils.counters).clear()
        autotune.store.dispatch._warned.clear()
        check(lambda x, w: x @ w, torch.randn(5, 8), torch.randn(8, 12))
        return counters["inductor"]["fxgraph_cache_hit"]

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tuned.with_name("inductor")))
    monkeypatch.setattr(autotune.torch.decisions, "select", lambda _: cpu)
    for hits in (0, 1):
        with pytest.warns(autotune.UntunedWarning, match="autotune gemm --size 5x12x8") as warned:
            assert compiled_anew("") == hits
        assert len(warned.list) == 1 and runners() == {"PyTorch"}
    assert [compiled_anew("always"), compiled_anew("always")] == [0, 1]
    assert runners() == {"autotune"}


def test_the_entry_point():
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    module, name = groups["torch_dynamo_backends"]["autotune"].split(":")
    assert getattr(importlib.import_module(module), name) is backend()


@pytest.mark.parametrize("mode", ["reduce-overhead", None])
def test_cuda_graphs(cuda, mode):
    block, x = Block().bfloat16(), randn(2, 64, 16, dtype=torch.bfloat16)
    compiled = check(block, x, tolerance=0.02, mode=mode)
    with torch.no_grad():
        if not mode:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = compiled(x)
        for _ in range(3):
            x.normal_()
            block.up.weight.mul_(2)
            assert_near(compiled(x) if mode else graph.replay() or y, block(x), 0.02)
    assert runners() == {"autotune"} and not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
