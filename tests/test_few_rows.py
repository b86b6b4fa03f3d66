"""The kernel for few rows: what it fuses, its fixed order of addition, and its defaults on each target."""

import pytest
from msgspec.structs import replace
from support import THREE_BIASES, fused
from test_targets import COMPILED, usages

from autotune.backends.discovery import open_device
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.few_rows import FewRows
from autotune.kernels.gemm.problem import GemmProblem

CONFIG = {"variant": "few_rows", "threads": 64}


def joined(problem):
    return fused(problem, THREE_BIASES, b_parts=3)


@pytest.mark.parametrize("layout", ["row,col", "row,row"])
def test_one_launch_serves_a_gate_or_three_matrices_with_the_same_bits_every_run(device, layout):
    plain = GemmProblem(11, 278, 1003, 2, "bfloat16", layout=layout)
    for problem in (replace(plain, activation="swiglu"), joined(plain)):
        plan, harness = GEMM.plan(device, problem, CONFIG), GEMM.harness(open_device(device), problem)
        assert (len(plan.launches), plan.workspace_bytes(problem.sizes)) == (1, 0)
        harness.verify(plan)
        results = set()
        for _ in range(3):
            harness.check_error(harness.launcher(plan))
            results.add(harness.fetch_bits(harness.matrices("c")).tobytes())
        assert len(results) == 1


def test_no_tile_straddles_two_matrices(device):
    problem = joined(GemmProblem(1, 278, 64, dtype="bfloat16"))
    plan = GEMM.plan(device, problem, CONFIG)
    assert [plan.serves(problem.sizes | {"b1_start": start}) for start in (48, 56)] == [True, False]


@pytest.mark.parametrize("layout", ["row,col", "row,row"])
@pytest.mark.parametrize("name", ["arc-a750", "gfx906", "a100"])
def test_it_is_the_default_for_a_decoding_step_and_does_not_spill(name, layout):
    device, problem = COMPILED[name], GEMM.problem((4, 4096, 4096), "float16", layout=layout, weights=True)
    config, plan = GEMM.default(device, problem)
    assert config["variant"] == FewRows.name and ("mma.sync" in plan.code) == (name == "a100")
    ((_, usage),) = usages(device, plan)
    assert (usage.spill_bytes, usage.private_bytes) == (0, 0)
