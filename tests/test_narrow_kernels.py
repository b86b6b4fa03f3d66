"""Any valid config is right on narrow operands of any shape, and their harness would notice if it were not."""

import dataclasses
import random

import pytest
from support import DEVICES, random_config, under_oclgrind
from test_targets import COMPILED, usages

from autotune.backends.discovery import open_device
from autotune.errors import WrongResultError
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.quantization import Scheme
from autotune.kernels.gemm.quantizing import dequantizing_plan, quantizing_plan
from autotune.kernels.plan import Integer

WEIGHTS = [
    {"quantized": "int4", "dtype": "bfloat16"},
    {"quantized": "int4", "group": 32, "zero_point": True, "activation": "swiglu"},
    {"quantized": "int4", "group": 64, "zero_point": True, "dtype": "float16", "layout": "col,col"},
    {"quantized": "int8", "group": 32, "zero_point": True, "dtype": "bfloat16", "activation": "geglu"},
    {"quantized": "int8", "group": None, "dtype": "float16", "activation": "relu"},
    {"quantized": "float8", "group": 64, "dtype": "float16"},
    {"quantized": "float8", "group": None, "dtype": "bfloat16", "activations": "float8"},
    {"quantized": "int4", "group": 32, "zero_point": True, "dtype": "bfloat16", "activation": "swiglu"},
    {"quantized": "int8", "group": 128, "zero_point": True, "dtype": "float16"},
    {"quantized": "float8", "group": None, "dtype": "float16", "activations": "float8", "activation": "swiglu"},
]
EIGHT_BIT = [
    {"dtype": "int8", "layout": "row,col"},
    {"dtype": "int8", "group": 128, "layout": "col,row", "activation": "gelu"},
    {"dtype": "float8", "group": 128, "activation": "swiglu"},
    {"dtype": "float8", "layout": "col,col"},
    {"dtype": "float8", "group": 128, "layout": "row,col", "activation": "geglu"},
    {"dtype": "int8", "layout": "row,col", "activation": "swiglu"},
]
# The operands to test each variant on. A variant that is not listed gets `UNPACKED`, through an unpacking pass.
PORTABLE = {"weight_only": WEIGHTS[:7], "cpu_weight_only": WEIGHTS[:7], "eight_bit": EIGHT_BIT[:4]}
OWN = PORTABLE | dict.fromkeys(["weight_only_mma", "weight_only_wgmma"], WEIGHTS)
OWN |= dict.fromkeys(["wgmma", "cluster_k"], (*EIGHT_BIT, WEIGHTS[2], WEIGHTS[6], WEIGHTS[9]))
UNPACKED = [WEIGHTS[1], WEIGHTS[6], EIGHT_BIT[3]]
CASES = [
    pytest.param(device, cls, options, id=f"{device.backend}_{device.kind}-{cls.name}-{place}")
    for device in DEVICES
    for cls in GEMM.variants
    if (cls.name in (*PORTABLE, "cpu", "tiled") if device.kind == "cpu" else not cls.name.startswith("cpu"))
    for place, options in enumerate(OWN.get(cls.name, UNPACKED))
    if not cls(device, GEMM.problem(2, **options), {}).why_unsupported()
]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("device", "cls", "options"), CASES)
def test_any_config_on_any_shape(device, cls, options):
    rng, served = random.Random(f"{cls.name} {options}"), 0
    for _ in range(3 if device.kind == "gpu" else 1):
        aligned = rng.choice(["abc", "b" if "quantized" in options else ""])
        config = random_config(cls, device, GEMM.problem(64, aligned=aligned, **options), rng.random())
        rows = rng.randint(130, 300) if device.kind == "gpu" else 11
        for *size, batch in [
            (1, 2, 1, 1),
            (rows, 2 * rng.randint(130, 300), rng.randint(129, 700), 2),
            (3, 70, 4300, 1),
        ]:
            if plan := GEMM.plan(
                device, problem := GEMM.problem(size, batch=batch, aligned=aligned, **options), config
            ):
                GEMM.harness(open_device(device), problem).verify(plan)
                served += 1
    assert served >= 3


@pytest.mark.parametrize(
    ("options", "argument"),
    [
        (WEIGHTS[0], "b_scale_row_stride"),
        (WEIGHTS[2], "b_zero_column_stride"),
        (EIGHT_BIT[0], "k"),
        (EIGHT_BIT[1], "a_scale_column_stride"),
        (EIGHT_BIT[1], "b_scale_column_stride"),
    ],
)
def test_a_kernel_with_a_wrong_argument_is_caught(cpu, options, argument):
    problem = GEMM.problem((5, 400, 300), **options)
    plan = GEMM.plan(cpu, problem, {"variant": "cpu_weight_only" if problem.quantized else "eight_bit"})
    (launch,) = plan.launches
    wrong = Integer(problem.sizes[argument] - 1, wide=True)
    launches = [dataclasses.replace(launch, arguments={**launch.arguments, argument: wrong})]
    harness = GEMM.harness(open_device(cpu), problem)
    for check, words in [(harness.quick_check, "wrong on small integers"), (harness.check_error, "on random inputs")]:
        with pytest.raises(WrongResultError, match=words):
            check(harness.launcher(dataclasses.replace(plan, launches=launches)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", COMPILED.values(), ids=COMPILED)
def test_the_defaults_build_for_the_targets_without_spills(device):
    problems = [GEMM.problem((1, 4096, 4096), **WEIGHTS[0]), GEMM.problem((8, 4096, 4096), **WEIGHTS[3])]
    problems += [GEMM.problem((4, 4096, 4096), **WEIGHTS[6]), GEMM.problem(2048, **EIGHT_BIT[1])]
    plans = [GEMM.default(device, problem)[1] for problem in problems]
    plans += [
        quantizing_plan(device, scheme := Scheme("int4", 32, True), "bfloat16"),
        dequantizing_plan(device, scheme),
    ]
    assert {usage.private_bytes for plan in plans for _, usage in usages(device, plan)} == {0}


SIMULATED = """
import autotune, numpy
from test_narrow_kernels import *
device = autotune.backends.discovery.select("oclgrind")
cases = [("weight_only", WEIGHTS[1]), ("weight_only", WEIGHTS[6]), ("eight_bit", EIGHT_BIT[1]), ("naive", WEIGHTS[2])]
for variant, options in cases:
    problem = GEMM.problem((3, 10, 131), **options)
    config = {"variant": variant} | ({"tile_m": 8, "tile_n": 16} if variant == "eight_bit" else {})
    GEMM.harness(open_device(device), problem).verify(GEMM.plan(device, problem, config))
autotune.quantize(numpy.ones((37, 3), "float32"), "int4", 32, True, device=device)
print("done")
"""


def test_oclgrind_finds_no_race_or_overrun(oclgrind):
    assert under_oclgrind(SIMULATED) == ("done", "")
