"""Any valid config of any variant is right on any shape: not only the winners."""

import re

import pytest
from hypothesis import assume, given, settings, strategies as st
from support import DETECT_RACES, DEVICES, SIMULATORS, python, random_config, runnable, variants_for

from autotune.backends.discovery import open_device
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import LAYOUTS, GemmProblem

CASES = [
    pytest.param(device, cls, *numbers, id=f"{device.backend}_{device.kind}-{cls.name}-{'-'.join(numbers)}")
    for device in DEVICES
    for cls in variants_for(device)
    for numbers in runnable(cls, device)
]
SIDE = st.integers(1, 9) | st.integers(1, 300) | st.sampled_from([8, 64, 128, 136, 256])
SHAPES = st.lists(st.tuples(SIDE, SIDE, SIDE | st.integers(1000, 2500), st.integers(1, 3)), min_size=4, max_size=4)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("device", "cls", "dtype", "precision"), CASES)
def test_any_config_on_any_shape(device, cls, dtype, precision):
    context, served = open_device(device), []

    @settings(max_examples=6 if device.kind == "gpu" or dtype == "float32" else 3)
    @given(st.integers(0, 2**32), st.sampled_from(LAYOUTS), st.sampled_from(["abc", "", "a", "bc", "abc"]), SHAPES)
    def check(seed, layout, aligned, shapes):
        problems = [GemmProblem(*shape, dtype, precision, layout, aligned) for shape in shapes]
        config = random_config(cls, device, problems[0], f"{seed} {dtype} {precision}")
        assume(config)
        for problem in problems:
            if plan := GEMM.plan(device, problem, config):
                served.append(GEMM.harness(context, problem).verify(plan))

    check()
    assert len(served) >= 4


@pytest.mark.parametrize("stream_k", [0, 1])
def test_split_k_and_stream_k_give_the_same_bits_every_run(device, stream_k):
    problem = GEMM.problem((40, 24, 3000))
    config = {"variant": "tiled", "tile_m": 48, "tile_n": 16, "thread_m": 2, "thread_n": 2, "resident": 4}
    plan = GEMM.plan(device, problem, config | {"split_k": 16, "stream_k": stream_k})
    assert re.search(r"reduce_partials: [1-9]\d* blocks", plan.listing(problem.sizes))
    harness = GEMM.harness(open_device(device), problem)
    launch, results = harness.launcher(plan), set()
    for _ in range(5):
        harness.check_error(launch)
        results.add(harness.fetch_bits(harness.matrices("c")).tobytes())
    assert len(results) == 1


SIMULATED = """
import sys
from broken import Broken, SIZE
from support import *
from autotune.backends.discovery import open_device, select
from autotune.kernels.gemm.problem import LAYOUTS, GemmProblem
device, name = select("oclgrind"), sys.argv[1]
if name == "broken":
    problem = GEMM.problem(SIZE)
    harness = GEMM.harness(open_device(device), problem)
    harness.launcher(Broken().plan(device, problem, {"variant": "faulty", "defect": "stale_workspace"}))(1, 0)
    harness.context.synchronize(harness.stream)
for cls in [cls for cls in GEMM.variants if cls.name == name]:
    verified = 0
    for seed, layout in enumerate(LAYOUTS):
        problem = GemmProblem(19, 13, 37, 1 + seed % 2, layout=layout, aligned=["abc", ""][seed // 2])
        if config := random_config(cls, device, problem, seed):
            GEMM.harness(open_device(device), problem).verify(GEMM.plan(device, problem, config))
            verified += 1
    assert verified, "no layout has a valid config"
print("done")
"""


def simulate(name):
    done = python("-c", SIMULATED, name, variables=DETECT_RACES)
    assert done.stdout.strip().endswith("done"), done.stderr
    return done.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [cls.name for d in SIMULATORS[:1] for cls in GEMM.variants if runnable(cls, d)])
def test_oclgrind_finds_no_race_or_overrun(name):
    assert simulate(name) == ""


def test_oclgrind_reports_a_planted_race(oclgrind):
    assert "data race" in simulate("broken")
