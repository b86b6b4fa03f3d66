"""An export's functions with built-in epilogues: they choose as Python does, and are right or give an error."""

import itertools
import math
import random
from ctypes import byref, c_float, c_int64

import numpy as np
import pytest
from exported import BAD_ARGUMENT, COLUMN_MAJOR, OK, PLAIN, ROW_MAJOR, TRANSPOSED, WEIGHTS, Choice, Program
from support import DEVICES, cli, integers, store

from autotune.backends.interface import View
from autotune.commands import gemm
from autotune.commands.options import ProblemOptions
from autotune.export.catalogue import Catalogue
from autotune.export.fusion import Fusion
from autotune.kernels.gemm.epilogue import builtin_epilogue
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.space import format_config
from autotune.runtime.operands import Operands
from autotune.store.dispatch import choose
from autotune.study.measure import Setup

GELU, GATED = "hgemm_bias_gelu", "hgemm_bias_swiglu_residual_float32"
TUNED = [((8, 512, 304), {}), ((8, 512, 304), {"weights": True}), ((96, 64, 80), {"activation": "gelu"})]
TUNED += [((96, 64, 80), {}), ((200, 304, 40), {})]


@pytest.fixture(scope="module", params=DEVICES, ids=lambda device: f"{device.backend}_{device.kind}")
def exported(request, tmp_path_factory, binaries):
    """`GELU` is exported because the table has it. The entries have different kernels, some of them far too slow."""
    device, folder = request.param, tmp_path_factory.mktemp("epilogues")
    configs = itertools.cycle(GEMM.defaults(device, GEMM.problem((8, 512, 304), "float16"), first_only=True))
    for place, (size, options) in enumerate(TUNED):
        problem = GEMM.problem(size, "float16", **options)
        config = next(config for config in configs if GEMM.plan(device, problem, config))
        seconds = (1 + place**2) * GEMM.variant(device, problem, config).estimate()
        store(folder / "tuned", device, problem, config, seconds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_CACHE", str(binaries))
        options = "--device", device.id, "--tuned", folder / "tuned", "-o", folder
        cli("export", "gemm", "--epilogue", "float32+SwiGLU+residual+bias", *options)
    return device, folder / "tuned", Program(folder, device)


def arguments_of(name, order, trans, sides, matrices, bias, residual):
    """Gives those of `_choose` and those of the call, for a row-major product, or for its column-major transpose."""
    (m, n, k), (a, b, c) = map(c_int64, sides), ((array, c_int64(ld)) for array, ld in matrices)
    head, a, b = ((*trans, m, n, k), a, b) if order == ROW_MAJOR else ((*trans[::-1], n, m, k), b, a)
    tail = *c, *[bias] * ("bias" in name), *(residual[0], c_int64(residual[1])) * ("residual" in name)
    alpha, beta = ([c_float(x)] * (name != GATED) for x in (0.5, 0))
    return (order, *head, *a, *b, *tail), (order, *head, *alpha, *a, *b, *beta, *tail)


def call(program, name, *described, run=True):
    (choosing, calling), choice = arguments_of(name, *described), Choice()
    status = getattr(program.library, f"autotune_{name}_choose")(*choosing, byref(choice))
    return program.call(name, *calling, choice=choice) if run else (status, choice.config.decode())


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["hgemm", GELU, GATED])
def test_they_choose_as_python(exported, name):
    (device, root, program), rng, configs = exported, random.Random(0), set()
    array, gated = program.at(program.put(np.zeros(4))), name == GATED
    sizes = [(rng.randint(2, 400), 16 * rng.randint(1, 60), rng.randint(2, 400)) for _ in range(40)]
    for (m, n, k), weights in itertools.product([*sizes, *(size for size, _ in TUNED)], (False, True)):
        width, result = (n // 2, "float32") if gated else (n, "float16")
        trans = rng.choice([PLAIN, TRANSPOSED]) if (m, n, k) in sizes else PLAIN
        b = View(0, (1, k, width), (0, n, 1) if trans == PLAIN else (0, 1, k), "float16")
        c, bias = View.dense((1, m, width), result), View(0, (1, m, width), (0, 0, 1), result)
        epilogue = builtin_epilogue({GELU: "gelu", GATED: "swiglu"}.get(name, ""), bias="bias" in name, residual=gated)
        aux = tuple(c if x.name == "residual" else bias for x in epilogue.operands)
        operands = Operands(View.dense((1, m, k), "float16"), (b,) * (1 + gated), c, aux, epilogue, weights)
        problem, strides = operands.problem("ieee")
        expected = format_config(choose(GEMM, device, problem, root, strides).config)
        matrices = [(array, k), (array, max(b.strides)), (array, width)]
        for order in (ROW_MAJOR, COLUMN_MAJOR):
            described = order, (PLAIN, trans | WEIGHTS * weights), (m, n, k), matrices, array, (array, width)
            assert call(program, name, *described, run=False) == (OK, expected), problem
        configs.add(expected)
    assert len(configs) > 2


@pytest.mark.parametrize("name", [GELU, GATED])
@pytest.mark.parametrize(
    ("order", "trans", "sides", "pad"),
    [
        (ROW_MAJOR, TRANSPOSED, (9, 48, 40), 8),
        (COLUMN_MAJOR, PLAIN, (5, 22, 19), 1),
        (COLUMN_MAJOR, TRANSPOSED, (1, 48, 40), 8),
        (ROW_MAJOR, PLAIN, (5, 2, 0), 1),
    ],
)
def test_they_are_right_and_write_nothing_else(exported, name, order, trans, sides, pad):
    program, (m, n, k) = exported[2], sides
    width, result = (n // 2, "float32") if name == GATED else (n, "float16")
    a, bias = integers((m, k + pad), "float16", 1) / 4, integers(n, result, 2)
    b = integers((k, n + pad) if trans == PLAIN else (n, k + pad), "float16", 3)
    residual, c = integers((m, width + 2 * pad), result, 4), np.full((m, width + pad), np.nan, result)
    views = [program.put(x if x.size else np.zeros(1)) for x in (a, b, c, bias, residual)]
    *matrices, (at_bias, _), at_residual = zip(
        map(program.at, views), [x.shape[-1] for x in (a, b, c, bias, residual)], strict=True
    )
    assert call(program, name, order, (PLAIN, trans), sides, matrices, at_bias, at_residual) == OK
    product = a[:, :k].astype(float) @ (b[:, :n] if trans == PLAIN else b[:, :k].T)
    if name == GATED:
        gate, linear = np.split(product + bias, 2, axis=1)
        c[:, :width] = gate / (1 + np.exp(-gate)) * linear + residual[:, :width]
    else:
        c[:, :width] = np.vectorize(lambda z: z / 2 * math.erfc(-z / math.sqrt(2)))(product / 2 + bias)
    tolerance = 1e-5 if name == GATED else 2e-3
    np.testing.assert_allclose(program.get(views[2], c), c, rtol=tolerance, atol=tolerance)


@pytest.mark.exhaustive
def test_they_refuse_what_they_cannot_do(exported):
    program = exported[2]
    views = [program.put(np.zeros(1024, np.float32)) for _ in range(2)]
    x, c = map(program.at, views)

    def status(n=16, bias=x, residual=(x, 8)):
        return call(program, GATED, ROW_MAJOR, (PLAIN, PLAIN), (8, n, 8), [(x, 8), (x, 16), (c, 8)], bias, residual)

    assert status() == OK
    assert status(n=15) == status(residual=(x, 7)) == status(bias=program.at(views[0], 2)) == BAD_ARGUMENT
    assert status(residual=(c, 8)) == (OK if program.on_cuda else BAD_ARGUMENT)
    assert status(bias=c) == BAD_ARGUMENT
    assert program.library.autotune_message(program.handle) == b"C overlaps the bias or the residual"


@pytest.mark.exhaustive
def test_a_bad_epilogue_is_named(tmp_path):
    for family, epilogue, words in [
        ("gemm", "bias+tanh", "has no 'tanh'"),
        ("gemm", "relu+gelu", "more than one activation"),
        ("gemm", "float32", "is for 16-bit operands"),
        ("fft", "bias", "--epilogue is for gemm"),
    ]:
        assert words in cli("export", family, "--epilogue", epilogue, "-o", tmp_path, status=2).stderr


def test_a_complex_product_has_no_activation(tmp_path):
    options = "--dtype", "complex64", "--epilogue", "bias+relu", "-o", tmp_path
    assert "takes no activation; got relu" in cli("export", "gemm", *options, status=2).stderr


def test_an_activation_and_weights_keep_the_tuned_dtypes(cpu, tuned, monkeypatch):
    store(tuned, cpu, GEMM.problem(64, "float16"), {"variant": "naive"})
    monkeypatch.setattr(gemm, "gemm_contents", lambda device, root, *wanted: wanted)
    options = ProblemOptions(weights=True, activation="gelu")
    problems, fusions = gemm.GemmCommands(GEMM).export(Setup(GEMM, cpu, tuned), options)
    assert ([p.dtype for p in problems], [f.words for f in fusions]) == (["float16"], [["bias", "gelu"]])


def test_an_entry_of_odd_width_does_not_stop_a_gate(cpu, tuned):
    store(tuned, cpu, odd := GEMM.problem((40, 33, 40)), next(GEMM.defaults(cpu, odd)))
    gated = Fusion.parse("swiglu").applied(GEMM.problem(2, aligned=odd.aligned))
    catalogue = Catalogue(GEMM, cpu, tuned, gated.arrays, list(gated.sizes))
    catalogue.selector(gated)
    assert "{40.0, 33.0, 40.0, 1.0}" in str(catalogue)
