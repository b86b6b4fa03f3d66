"""Kernels for devices that are not here still compile, and their defaults do not spill."""

import re
import shutil
import subprocess

import pytest
from support import random_config, runnable

from autotune.backends.targets import target
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import LAYOUTS, GemmProblem

NVIDIA = [
    (name, kind)
    for name in ("quadro-k1200", "v100", "a100", "h100")
    for kind in GEMM.variants
    if runnable(kind, target(name))
]


def nvrtc_log(device, source):
    pytest.importorskip("cuda.bindings")
    from autotune.backends import nvrtc

    if device.capability < 75 and not nvrtc.version().startswith("NVRTC 12"):
        pytest.skip("this NVRTC has dropped the architecture")
    return nvrtc.compile_with_log(device, source, "--ptxas-options=-v")[1]


@pytest.mark.parametrize(("name", "kind"), NVIDIA, ids=lambda value: getattr(value, "name", value))
def test_nvrtc_compiles_any_config(name, kind):
    device = target(name)
    for seed, (dtype, precision) in enumerate(runnable(kind, device)):
        problem = GemmProblem(999, 999, 999, 1, dtype, precision, LAYOUTS[seed % 4], ["abc", ""][seed % 2])
        plan = GEMM.variant(device, problem, random_config(kind, device, problem, f"{name} {seed}")).plan()
        log = nvrtc_log(device, plan.code)
        assert log.count("Compiling entry function") == len(plan.launches)
        assert "serialized" not in log


@pytest.mark.parametrize(
    ("name", "dtype"), [("v100", "float32"), ("a100", "float16"), *(("h100", f"float{n}") for n in (16, 32, 64))]
)
def test_nvidia_default_does_not_spill(name, dtype):
    _, plan = GEMM.default(target(name), GEMM.problem(4096, dtype))
    assert set(re.findall(r"(\d+) bytes spill", nvrtc_log(target(name), plan.code))) == {"0"}


@pytest.mark.skipif(not shutil.which("ocloc"), reason="ocloc is not installed")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arc_kernels_compile_without_spills(layout, tmp_path):
    device, problem = target("arc-a750"), GEMM.problem(4096, layout=layout)
    config = next(config for config in GEMM.defaults(device, problem) if config["variant"] == "subgroup")
    subgroup = GEMM.plan(device, problem, config).sources[0]
    assert "intel_sub_group_block_read" in subgroup or layout == "col,col"  # there, a lane has one row of A
    assert "SHARED " not in subgroup.partition("__kernel")[2]
    for source in (subgroup, GEMM.default(device, problem)[1].code):
        (tmp_path / "k.cl").write_text(source)
        command = ["ocloc", "compile", "-file", "k.cl", "-device", "acm-g10", "--format", "zebin"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert "Build succeeded" in done.stdout
        assert "spill" not in done.stdout.lower()
