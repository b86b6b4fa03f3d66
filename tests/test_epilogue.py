"""Operands and the epilogue are data: every variant, and the runtime, take what the descriptions say."""

import re

import numpy as np
import pytest
from support import DEVICES, ROOT, THREE_BIASES, fused, random_config, runnable, variants_for

import autotune
from autotune.backends import nvrtc
from autotune.backends.discovery import open_device
from autotune.backends.interface import View
from autotune.backends.targets import target
from autotune.errors import WrongResultError
from autotune.kernels import arrays
from autotune.kernels.expr import formula
from autotune.kernels.gemm.epilogue import LINEAR, Apply, AuxOperand, Epilogue
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.naive import Naive
from autotune.kernels.gemm.operations import OPERATIONS, Operation
from autotune.kernels.gemm.problem import LAYOUTS, GemmProblem
from autotune.kernels.plan import Scalar
from autotune.runtime.operands import Operands
from autotune.runtime.product import Planner

BIASED = Apply("add", (LINEAR, AuxOperand("bias", "float32")))
GATED = Apply(
    "multiply", (Apply("maximum", (BIASED, Scalar("floor"))), Apply("exp", (AuxOperand("scale", "float16"),)))
)
EPILOGUE = Epilogue(Apply("add", (GATED, BIASED)))
SHAPES = [(70, 136, 600, 2), (37, 45, 19, 3), (9, 16, 5000, 1)]
CASES = [
    pytest.param(device, kind, *numbers, id=f"{device.backend}_{device.kind}-{kind.name}-{'-'.join(numbers)}")
    for device in DEVICES
    for kind in variants_for(device)
    for numbers in runnable(kind, device)[: None if device.kind == "gpu" else 1]
]


def verify_configs(device, kind, problem_of, seeds):
    """Verifies a random config for each seed, with whole tiles and with K split, and gives how many plans ran."""
    errors = []
    for seed in seeds:
        problems = [problem_of(shape, LAYOUTS[seed % 4], ["abc", ""][seed % 2]) for shape in SHAPES]
        if config := random_config(kind, device, problems[0], seed):
            for split in [{"split_k": 1, "cut_k": 0}, {"split_k": 8, "cut_k": 1}]:
                launched = config | {name: value for name, value in split.items() if name in config}
                plans = [(p, plan) for p in problems if (plan := GEMM.plan(device, p, launched))]
                errors += [GEMM.harness(open_device(device), p).verify(plan) for p, plan in plans]
    return len(errors)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("device", "kind", "dtype", "precision"), CASES)
def test_every_variant_applies_the_epilogue_after_the_whole_of_k(device, kind, dtype, precision):
    def problem_of(shape, layout, aligned):
        return fused(GemmProblem(*shape, dtype, precision, layout, aligned), EPILOGUE)

    assert verify_configs(device, kind, problem_of, range(4 if device.kind == "gpu" else 2)) >= 4


@pytest.mark.exhaustive
@pytest.mark.parametrize(("device", "kind", "dtype", "precision"), CASES)
def test_every_variant_serves_a_gate(device, kind, dtype, precision):
    def problem_of(shape, layout, aligned):
        m, n, k, batch = shape
        return GemmProblem(m, 2 * n, k, batch, dtype, precision, layout, aligned, activation="swiglu")

    assert verify_configs(device, kind, problem_of, range(4 if device.kind == "gpu" else 1)) >= 2


@pytest.mark.parametrize("epilogue", [Epilogue(), THREE_BIASES], ids=["linear", "biases"])
def test_variants_that_join_parts_are_right(device, epilogue):
    if "wgmma" not in device.features:
        pytest.skip("no variant joins parts here")
    problem = fused(GemmProblem(70, 2440, 200, 2, "bfloat16", layout="row,col"), epilogue, b_parts=3)
    plans = [
        plan
        for config in GEMM.defaults(device, problem, first_only=True)
        if (plan := GEMM.plan(device, problem, config))
    ]
    assert plans
    for plan in plans:
        GEMM.harness(open_device(device), problem).verify(plan)


def test_the_harness_keeps_the_parts_of_a_bias_apart(cpu, monkeypatch):
    """B's parts are windows of one matrix there, so the naive kernel can pass for one that joins them."""
    monkeypatch.setattr(Naive, "joins_parts", True)
    problem = fused(GEMM.problem((5, 3100, 7)), THREE_BIASES, b_parts=3)
    harness, plan = GEMM.harness(open_device(cpu), problem), GEMM.variant(cpu, problem, {"variant": "naive"}).plan()
    assert problem.part_starts == [0, 2304, 3072] and harness.verify(plan) < 1e-6
    with pytest.raises(WrongResultError):
        harness.quick_check(harness.launcher(plan, bias2=harness.operands["bias1"]))


def test_an_h100_joins_a_layers_weights_if_they_are_laid_out_alike(tuned):
    x, weights = (
        View.dense((1, 512, 768), "bfloat16"),
        [View(0, (1, 768, n), (0, 1, 768), "bfloat16") for n in (768, 256, 256)],
    )
    alike = Operands(x, tuple(weights), View.dense((1, 512, 1280), "bfloat16"), (), Epilogue(), weights=True)
    unlike = alike._replace(b=(*weights[:2], View.dense((1, 768, 256), "bfloat16")))
    assert [len(Planner("ieee", tuned).products(target("h100"), operands)) for operands in (alike, unlike)] == [1, 3]
    assert alike.problem("ieee")[1].items() >= {"n": 1280, "b1_start": 768, "b2_start": 1024}.items()


def test_a_gate_that_is_not_fused_costs_two_products_of_half_the_width(device):
    config, sizes = {"variant": "naive"}, {"m": 50, "n": 60, "k": 70, "batch": 1}
    gated = GEMM.variant(device, GEMM.problem((50, 60, 70), activation="geglu"), config)
    half = GEMM.variant(device, GEMM.problem((50, 30, 70)), config)
    assert gated.estimate() == formula(gated.estimate_expr())(sizes) == 2 * half.estimate()


def test_both_halves_of_a_gate_are_one_program():
    pytest.importorskip("cuda.bindings")
    problem = GEMM.problem((512, 1024, 513), "bfloat16", activation="swiglu")
    assert nvrtc.compile_source(target("a100"), GEMM.listing(target("a100"), problem, {"variant": "mma"}))


def test_a_dense_gated_b_is_aligned_only_if_both_halves_are():
    assert GEMM.problem((8, 24, 8), "float16", activation="swiglu").aligned == "a"
    assert GEMM.problem((8, 24, 8), "float16", layout="row,col", activation="swiglu").aligned == "ab"
    for n in (1, 7):
        with pytest.raises(autotune.Error, match="swiglu needs an even width"):
            GEMM.problem((8, n, 8), activation="swiglu")


@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
def test_verification_finds_one_wrong_element(device, activation):
    problem = GEMM.problem((150, 400, 300), "bfloat16", batch=4, activation=activation)
    harness = GEMM.harness(open_device(device), problem)
    launch, c = harness.launcher(GEMM.variant(device, problem, {"variant": "naive"}).plan()), harness.matrices("c")
    harness.quick_check(launch)

    def spoiled(*scalars):
        launch(*scalars)
        element = c.window(c.strides[0] + 77 * c.strides[1] + 101, (1,), (1,))
        nudged = arrays.to_bits(harness.fetch(element) + 0.05 * abs(harness.fetch(element)) + 0.01, "bfloat16")
        arrays.copy(harness.context, harness.stream, element, harness.send(nudged, "bfloat16"))

    with pytest.raises(WrongResultError, match="1 of"):
        harness.quick_check(spoiled)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "dtypes", [("float16", "float16", "float32"), ("float32", "bfloat16", "float16"), ("float32", "float32", "float16")]
)
def test_each_operand_has_its_own_type(device, dtypes):
    def problem_of(shape, layout, aligned):
        return fused(GemmProblem(*shape, dtypes[0], "ieee", layout, aligned), Epilogue(), dtypes)

    kinds = variants_for(device)
    able = [kind for kind in kinds if not kind(device, problem_of(SHAPES[0], "row,row", ""), {}).why_unsupported()]
    assert len(able) >= 3 and all(verify_configs(device, kind, problem_of, [0]) for kind in able)


def test_an_operation_is_one_row_and_its_reference_is_checked(device, monkeypatch):
    monkeypatch.setitem(OPERATIONS, "mistaken", Operation("fabs({0})", np.negative))

    def verify(operation):
        problem = fused(GEMM.problem((40, 50, 6)), Epilogue(Apply(operation, (LINEAR,))))
        return GEMM.harness(open_device(device), problem).verify(GEMM.default(device, problem)[1])

    assert verify("tanh") < 1e-6
    with pytest.raises(WrongResultError):
        verify("mistaken")


def test_only_the_epilogue_multiplies_by_alpha_or_beta():
    """A complex product's passes apply the scalars that are not real."""
    templates = {path.name: path.read_text() for path in (ROOT / "templates" / "gemm").glob("*.j2")}
    scaling = {name for name, text in templates.items() if re.search(r"alpha(?!_real|_imag)|\(beta,|beta \*", text)}
    assert scaling == {"epilogue.j2", "epilogue_function.j2"}
