"""The PyTorch operators: on CUDA where there is a card, and else on the CPU."""

import runpy

import pytest
from support import ROOT
from torch_support import DEVICE, torch

import autotune

matmul, linear = autotune.torch.matmul, autotune.torch.linear
CASES = [
    (matmul, torch.matmul, shapes)
    for shapes in [
        [(5, 7), (7, 3)],
        [(2, 3, 5, 7), (7, 3)],
        [(2, 1, 5, 7), (3, 7, 3)],
        [(7,), (2, 7, 3)],
        [(2, 5, 7), (7,)],
        [(7,), (7,)],
        [(5, 0), (0, 3)],
    ]
] + [
    (linear, torch.nn.functional.linear, shapes)
    for shapes in [[(2, 5, 7), (3, 7), (3,)], [(7,), (3, 7), (3,)], [(5, 7), (3, 7)], [(0, 7), (3, 7), (3,)]]
]


def integer_tensors(shapes):
    torch.manual_seed(0)
    return [torch.randint(-3, 4, shape, device=DEVICE).float().requires_grad_() for shape in shapes]


def with_gradients(function, *operands, of=None):
    result = function(*operands)
    weights = torch.arange(result.numel(), device=DEVICE).remainder(3).reshape(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, of or operands, weights)


@pytest.mark.parametrize(("ours", "theirs", "shapes"), CASES)
def test_values_and_gradients_are_exact_on_integers(ours, theirs, shapes):
    operands = integer_tensors(shapes)
    torch.testing.assert_close(with_gradients(ours, *operands), with_gradients(theirs, *operands), rtol=0, atol=0)


@pytest.mark.parametrize(("ours", "_", "shapes"), [CASES[i] for i in (2, 3, 7, 9)])
def test_opcheck(ours, _, shapes):
    assert set(torch.library.opcheck(ours, integer_tensors(shapes)).values()) == {"SUCCESS"}


def test_second_derivatives():
    operands = [x.detach().double().requires_grad_() for x in integer_tensors([(2, 3), (2, 3), (2,)])]
    assert torch.autograd.gradgradcheck(linear, operands)


def test_a_bias_is_added_before_the_one_rounding():
    x, weight, bias = (torch.tensor(each, device=DEVICE).bfloat16() for each in ([[256, 1]], [[1, 1]], [-256]))
    assert linear(x, weight, bias).item() == 1


def test_flops_are_counted():
    x, weight = integer_tensors([(2, 5, 7), (3, 7)])
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        linear(x, weight).sum().backward()
    assert counter.get_total_flops() == 3 * (2 * 10 * 3 * 7)


def test_bad_input():
    x, weight = integer_tensors([(5, 7), (3, 7)])
    for call, words in [
        (lambda: matmul(x, weight), "cannot be multiplied"),
        (lambda: matmul(x, weight.T.double()), "share one dtype"),
        (lambda: torch.func.jvp(lambda y: linear(y, weight.detach()), (x.detach(),), (x.detach(),)), "forward-mode"),
        (lambda: linear(x, weight, x[0]), "the bias"),
        (lambda: autotune.torch.swap_linears(torch.nn.Linear(1, 1), precision="fast"), "unknown precision"),
    ]:
        with pytest.raises(autotune.Error, match=words):
            call()


def test_the_example(capsys, offloaded):
    runpy.run_path(str(ROOT / "examples/train.py"))
    lines = capsys.readouterr().out.splitlines()
    first, *_, last = (float(line.split()[-1]) for line in lines if line.startswith("step"))
    assert last < first / 10 and "autotune" in lines[-1]
