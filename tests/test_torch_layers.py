"""Swapped layers."""

import copy
import pickle
import warnings

import pytest
from support import recorded_rows
from torch_support import DEVICE, assert_near, randn, runners, torch, vendor_products

import autotune
from autotune.store.offload import Decision

pytestmark = pytest.mark.usefixtures("offloaded")
swap_linears, restore_linears, report = (
    autotune.torch.swap_linears,
    autotune.torch.restore_linears,
    autotune.torch.report,
)


def network():
    torch.manual_seed(0)
    layers = torch.nn.Linear(7, 33), torch.nn.Tanh(), torch.nn.Sequential(torch.nn.Linear(33, 3, bias=False))
    return torch.nn.Sequential(*layers).to(DEVICE)


def step(model, x):
    y = model(x)
    upstream = torch.arange(y.numel(), device=DEVICE).remainder(3).reshape(y.shape).to(y.dtype)
    return y, *torch.autograd.grad(y, list(model.parameters()), upstream)


def test_a_swap_keeps_the_state_and_the_results():
    plain, x = network(), torch.randn(5, 7, device=DEVICE)
    parameters = list((model := copy.deepcopy(plain)).parameters())
    assert swap_linears(model) is model
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    plain.load_state_dict(model.state_dict())
    assert "autotune_linear" in model(x).grad_fn.name()
    torch.testing.assert_close(step(pickle.loads(pickle.dumps(model)), x), step(plain, x))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_compiled_whole_and_under_autocast(dtype, interpreted):
    plain, model = network(), swap_linears(network())
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager" if dtype else "inductor")
    for rows in (5, 9):
        x = torch.randn(2, rows, 7, device=DEVICE)
        with torch.autocast(DEVICE, dtype, enabled=bool(dtype)):
            results = [step(each, x) for each in (plain, model, compiled)]
        for result in results[1:]:
            for ours, theirs in zip(result, results[0], strict=True):
                assert ours.dtype == theirs.dtype
                assert (ours - theirs).norm() <= 4 * torch.finfo(dtype or torch.float32).eps * theirs.norm()


def test_a_cuda_graph_of_a_whole_step(cuda):
    plain, model, x = network(), swap_linears(network()), torch.zeros(4000, 7, device=DEVICE)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        step(model, x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        results = step(model, x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(results, step(plain, x), rtol=1e-4, atol=1e-3)


def test_a_pickle_of_the_first_release_loads():
    plain, x = network()[0], randn(5, 7)
    named = pickle.dumps(plain, protocol=2).replace(b"torch.nn.modules.linear\nLinear", b"autotune.torch\nTunedLinear")
    assert_near(pickle.loads(named)(x), plain(x))
    assert runners() == {"autotune"}


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_inference_follows_every_change_of_the_tensors(context):
    plain, model = network(), swap_linears(network())
    inputs = [randn(2, 5, 7), randn(5, 2, 7), randn(2, 5, 7).transpose(0, 1), randn(71)[1:].view(2, 5, 7), randn(7)]
    for x in inputs * 2:
        with torch.no_grad():  # as an optimizer does
            for each in (plain, model):
                each[0].weight.add_(0.25)
        with context():
            assert_near(model(x), plain(x))
            assert not vendor_products(model, x)
    with context():
        assert model(randn(0, 7)).shape == (0, 3)
    assert_near(step(model, inputs[0]), step(plain, inputs[0]))


@torch.no_grad()
def test_each_autocast_region_has_its_own_dtype():
    layer, x = swap_linears(network()[0].bfloat16()), randn(5, 7, dtype=torch.bfloat16)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast(DEVICE, dtype):
            assert layer(x).dtype == dtype


def test_a_declined_result_may_be_changed_in_place(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "never")
    monkeypatch.setenv("AUTOTUNE_RECORD", str(tmp_path / "shapes.csv"))  # It then goes through our operator.
    model, x = network(), randn(2, 5, 7)
    model[1] = torch.nn.ReLU(inplace=True)
    assert_near(step(swap_linears(model), x), step(restore_linears(model), x))


def test_batched_gradients():
    jacobian, x = torch.autograd.functional.jacobian, randn(5, 7)
    assert_near(jacobian(swap_linears(network()), x, vectorize=True), jacobian(network(), x))


def test_without_measurements_pytorch_keeps_every_product(monkeypatch, cpu):
    monkeypatch.delenv("AUTOTUNE_OFFLOAD")
    monkeypatch.setattr(autotune.torch.decisions, "select", lambda _: cpu)
    plain, model, x = network().cpu(), swap_linears(network().cpu()), torch.randn(5, 7)
    with pytest.warns(autotune.UntunedWarning, match="autotune gemm --size 5x33x7 .*--weights") as warned:
        assert torch.equal(model(x), plain(x))
    assert len(warned.list) == 1 and model(x).grad_fn.name() == plain(x).grad_fn.name()
    assert [(row.product.split()[0], row.by) for row in report()] == [("5x33x7", "PyTorch"), ("5x3x33", "PyTorch")]
    assert "Nothing has been timed" in str(report()).splitlines()[1]


def test_a_short_product_with_a_gradient_is_left_to_pytorch(monkeypatch):
    monkeypatch.delenv("AUTOTUNE_OFFLOAD")
    monkeypatch.setattr(autotune.torch.decisions, "decide", lambda *_, **__: Decision(True, "It wins."))
    model, x = swap_linears(network()), randn(5, 7)
    assert (vendor_products(model, x), vendor_products(torch.no_grad()(model), x)) == (2, 0)
    assert "host time" in report()[0].reason


def test_pytorchs_tf32_switch_does_not_lower_the_precision(monkeypatch):
    monkeypatch.delenv("AUTOTUNE_OFFLOAD")
    monkeypatch.setattr(autotune.torch.decisions, "decide", lambda *_, **__: Decision(False, "It loses."))
    model, x = torch.no_grad()(swap_linears(network())), randn(5, 7)
    assert vendor_products(model, x) == 2
    torch.set_float32_matmul_precision("high")
    try:
        assert vendor_products(model, x) == 0
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_recording_has_the_declined_products_of_both_passes(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "never")
    monkeypatch.setenv("AUTOTUNE_RECORD", str(path := tmp_path / "shapes.csv"))
    model = swap_linears(network()[0])
    for _ in range(3):
        model(randn(5, 7).requires_grad_()).square().sum().backward()
    rows = {tuple(map(row.get, ("m", "n", "k", "weights", "count"))) for row in recorded_rows(path)}
    assert rows == {("5", "33", "7", "yes", "3"), ("5", "7", "33", "yes", "3"), ("33", "7", "5", "", "3")}


def test_transforms_modes_and_tracers_work():
    plain, model, x = network(), swap_linears(network()), randn(5, 7)
    model(x), torch.no_grad()(model)(x)  # The routes that they leave must not serve what follows.

    def flops(each):
        with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
            step(each, x)
        return torch.tensor(counter.get_total_flops())

    @torch.no_grad()
    def tangent(each):
        with torch.autograd.forward_ad.dual_level():
            return torch.autograd.forward_ad.unpack_dual(each(torch.autograd.forward_ad.make_dual(x, x))).tangent

    for use in [
        flops,
        tangent,
        lambda each: torch.func.grad(lambda y: each(y).sum())(x),
        lambda each: torch.func.vmap(each)(x),
        lambda each: torch.compile(torch.func.grad(lambda y: each(y).sum()), backend="aot_eager")(x),
        lambda each: torch.no_grad()(torch.jit.trace)(each, x)(x + 1),
        lambda each: torch.fx.symbolic_trace(each)(x),
        lambda each: torch.export.export(each, (x,)).module()(x),
    ]:
        assert_near(use(model), use(plain))


def test_complex_layers_meta_tensors_and_shape_errors_are_left_to_pytorch():
    layer = swap_linears(torch.nn.Linear(7, 3, dtype=torch.complex64, device=DEVICE))
    x = randn(5, 7, dtype=torch.complex64)
    assert torch.equal(layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
    assert "complex64" in report()[0].reason
    assert swap_linears(network().to("meta"))(torch.empty(5, 7, device="meta")).shape == (5, 3)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        swap_linears(network())(randn(5, 8))


def test_one_warning_names_the_layers_that_stay():
    model = torch.nn.ModuleDict({"attention": torch.nn.MultiheadAttention(8, 2), "own": torch.nn.Linear(2, 2)})
    model.own.forward = lambda x: x
    with pytest.warns(UserWarning, match=r"attention\.out_proj .*, own \(Linear\)") as warned:
        swap_linears(model)
    assert len(warned.list) == 1 and type(model.own) is torch.nn.Linear


def test_a_pruned_layer():
    model, x = swap_linears(network()), randn(5, 7)
    pytest.importorskip("torch.nn.utils.prune").l1_unstructured(model[0], "weight", 0.5)
    assert_near(step(model, x), step(restore_linears(model), x))


def test_under_accelerates_hooks():
    accelerate = pytest.importorskip("accelerate")
    plain, x = network(), randn(5, 7)
    model = accelerate.cpu_offload(network(), execution_device=torch.device(DEVICE))
    with warnings.catch_warnings(action="error", category=UserWarning, append=True):
        swap_linears(model)
    with torch.no_grad():
        assert_near(model(x), plain(x))
        assert (vendor_products(model, x), vendor_products(restore_linears(model), x)) == (0, 2)


def test_a_restored_model_can_be_quantized():
    model = restore_linears(swap_linears(network().cpu()))
    assert vars(model[0]).keys() == vars(network()[0]).keys()
    assert "Quantized" in repr(torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})[0])
