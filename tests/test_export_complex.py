"""An export's complex products: they choose as Python does, and are right or give an error."""

import functools
import itertools
from ctypes import byref, c_int64

import numpy as np
import pytest
from exported import (
    BAD_ARGUMENT,
    COLUMN_MAJOR,
    CONJUGATE_TRANSPOSED,
    CONJUGATED,
    OK,
    PLAIN,
    ROW_MAJOR,
    TRANSPOSED,
    Choice,
    Program,
    run,
    with_drivers,
)
from support import DEVICES, cli, store
from test_complex import WAYS, each_way, factors, gaussian
from test_export import assert_chooses_as_python

from autotune.kernels.gemm.family import GEMM

TRANSPOSITIONS = {(False, False): PLAIN, (True, False): TRANSPOSED}  # by whether it transposes, and conjugates
TRANSPOSITIONS |= {(False, True): CONJUGATED, (True, True): CONJUGATE_TRANSPOSED}
USUAL = ROW_MAJOR, PLAIN, PLAIN


@pytest.fixture(scope="module", params=DEVICES, ids=lambda device: f"{device.backend}_{device.kind}")
def exported(request, tmp_path_factory, binaries):
    """Each thin side has an entry with another kernel, so that a call that mistakes its side chooses wrongly."""
    device, folder = request.param, tmp_path_factory.mktemp("complex")
    problems = [GEMM.problem(size, "complex64", layout=layout) for size, layout, *_ in [*WAYS.values()][::2]]
    configs = itertools.cycle(GEMM.defaults(device, problems[0], first_only=True))
    for problem in problems:
        config = next(config for config in configs if GEMM.plan(device, problem, config))
        store(folder / "tuned", device, problem, config, GEMM.variant(device, problem, config).estimate())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_CACHE", str(binaries))
        options = "--device", device.id, "--tuned", folder / "tuned", "-o", folder
        cli("export", "gemm", "--epilogue", "bias+residual", *options)
    return device, folder, Program(folder, device)


@pytest.mark.exhaustive
def test_the_example_runs(exported, tmp_path):
    assert "right" in run(exported[1] / "shared/example_gemm", env=with_drivers(tmp_path))


def test_they_choose_as_python(exported):
    device, folder, program = exported
    at = functools.partial(program.at, program.put(np.zeros(4)))
    assert len(assert_chooses_as_python(program.library, at, device, folder / "tuned", "complex64")) > 2


@pytest.mark.exhaustive
@each_way
def test_scalars_and_conjugations(exported, way):
    """Each product is also posed as its column-major transpose, in which A and B change places."""
    program, (m, n, k), (a, b) = exported[2], WAYS[way][0], factors(way)
    old, views = gaussian((m, n), seed=2), [program.put(x.ravel("K")) for x in (a, b)]
    lds = [max(x.strides) // x.itemsize for x in (a, b)]
    scalars = itertools.cycle([(1, 0), (2, -1), (2 - 1j, 3), (-1, 1 + 2j), (0, 2j), (1j, 0), (0, 0)])
    for order, *conjugated in itertools.product((ROW_MAJOR, COLUMN_MAJOR), (False, True), (False, True)):
        (alpha, beta), step = next(scalars), 1 if order == ROW_MAJOR else -1
        trans = [TRANSPOSITIONS[x.flags.f_contiguous, flag] for x, flag in zip((a, b), conjugated, strict=True)]
        c = program.put(old if beta else old * np.nan)
        arrays, sides = map(program.at, [*views[::step], c]), (*(m, n)[::step], k)
        assert program.gemm("cgemm", (order, *trans[::step]), sides, arrays, [*lds[::step], n], alpha, beta) == OK
        left, right = (x.conj() if flag else x for x, flag in zip((a, b), conjugated, strict=True))
        np.testing.assert_array_equal(program.get(c, old), alpha * left @ right + beta * old)


def test_a_batch_may_start_on_any_real_number(exported):
    program, stack = exported[2], gaussian((3, 4, 6, 6))
    view = program.put(flat := np.concatenate([np.ones(1, "f"), stack.view("f").ravel()]))
    arrays, options = [program.at(view, 4 + i * stack[0].nbytes) for i in range(3)], {"strides": [36] * 3, "batch": 4}
    assert program.gemm("cgemm", USUAL, (6, 6, 6), arrays, [6] * 3, 1j, 2j, **options) == OK
    assert program.gemm("cgemm", USUAL, (6, 6, 0), arrays, [6] * 3, 1j, 1 - 1j, **options) == OK
    stack[2] = (1 - 1j) * (1j * stack[0] @ stack[1] + 2j * stack[2])
    np.testing.assert_array_equal(program.get(view, flat)[1:], stack.view("f").ravel())
    assert program.gemm("cgemm", USUAL, (6, 6, 6), [program.at(view, 2), *arrays[1:]], [6] * 3) == BAD_ARGUMENT
    assert program.library.autotune_message(program.handle) == b"a is not aligned to its parts of 4 bytes"


@pytest.mark.parametrize("way", ["usual", "few-rows"])
def test_bias_and_residual(exported, way):
    program, (a, b), choice = exported[2], factors(way), Choice()
    (old, residual), bias = gaussian((2, *WAYS[way][0][:2]), seed=2), gaussian(b.shape[1], seed=3)
    views, (m, n, k) = [*map(program.put, (a, b, old, bias, residual))], map(c_int64, WAYS[way][0])
    at_a, at_b, at_c, at_bias, at_residual = map(program.at, views)
    head, inputs, tail = (*USUAL, m, n, k), (at_a, k, at_b, n), (at_c, n, at_bias, at_residual, n)
    assert program.library.autotune_cgemm_bias_residual_choose(*head, *inputs, *tail, byref(choice)) == OK
    alpha, beta = (np.array(z, "complex64").ctypes for z in (1j, 2))
    assert program.call("cgemm_bias_residual", *head, alpha, *inputs, None, *tail, choice=choice) == BAD_ARGUMENT
    assert program.library.autotune_message(program.handle) == b"beta is NULL"
    assert program.call("cgemm_bias_residual", *head, alpha, *inputs, beta, *tail, choice=choice) == OK
    np.testing.assert_array_equal(program.get(views[2], old), 1j * a @ b + 2 * old + bias + residual)
