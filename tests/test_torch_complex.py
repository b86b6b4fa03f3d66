"""Complex tensors: lazily conjugated and negated views, and gradients."""

import itertools

import pytest
from torch_support import randn, torch

import autotune
import autotune.torch
from autotune.runtime import product

pytestmark = pytest.mark.usefixtures("seeded_torch")
VIEWS = [lambda x: x, torch.conj, torch._neg_view, lambda x: torch._neg_view(x.conj())]


def test_lazy_views():
    """The same memory comes in each state, twice, so that a repeated call must tell them apart."""
    a, b = randn(9, 14, dtype=torch.complex64), randn(14, 11, dtype=torch.complex64)
    for left, right in [*itertools.product(VIEWS, repeat=2)] * 2:
        torch.testing.assert_close(autotune.torch.matmul(left(a), right(b)), left(a) @ right(b))
    torch.testing.assert_close(autotune.gemm(a.conj(), b, conjugate="ab"), a @ b.conj())
    with pytest.raises(TypeError, match="conjugated"):
        autotune.gemm(a, b, (a @ b).conj())


def test_a_conjugated_view_is_read_in_place(monkeypatch):
    seen, multiply = [], product.multiply
    monkeypatch.setattr(product, "multiply", lambda *given: seen.append(given[2]) or multiply(*given))
    a = randn(13, 6, dtype=torch.complex64)
    torch.testing.assert_close(autotune.torch.matmul(a.mH, a), a.mH @ a)
    assert [operands.conjugated for operands in seen] == [(True, False)]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("matmul", [(2, 6, 8), (8, 4)]), ("matmul", [(8,), (2, 8, 4)]), ("linear", [(2, 6, 8), (4, 8), (4,)])],
)
@pytest.mark.parametrize("view", VIEWS[:2], ids=["plain", "conjugated"])
def test_gradients(name, shapes, view):
    leaves = [randn(*shape, dtype=torch.complex128).requires_grad_() for shape in shapes]
    functions = getattr(autotune.torch, name), torch.matmul if name == "matmul" else torch.nn.functional.linear
    ours, theirs = (function(*map(view, leaves)) for function in functions)
    torch.testing.assert_close(ours, theirs)
    grad = view(torch.randn_like(theirs))
    torch.testing.assert_close(*(torch.autograd.grad(result, leaves, grad) for result in (ours, theirs)))


def test_a_compiled_function_keeps_the_conjugations():
    a, b = (randn(8, 8, dtype=torch.complex128).requires_grad_() for _ in "ab")
    compiled = torch.compile(lambda a, b: autotune.torch.matmul(a.mH, b), backend="aot_eager", fullgraph=True)
    results = compiled(a, b), a.mH @ b
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(x, (a, b), b.detach()) for x in results))
