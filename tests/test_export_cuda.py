"""The exported CUDA host code without a card: with NVRTC and a stand-in driver, it launches what Python would."""

import dataclasses
import shutil
import sys
import types

import numpy as np
import pytest
from exported import DRIVER_ERROR, OK, PLAIN, ROW_MAJOR, WRONG_DEVICE, build, fake_driver, run
from support import store

from autotune.backends.interface import Slot, TensorMap
from autotune.backends.targets import target
from autotune.export.families import gemm_contents
from autotune.export.fusion import Fusion
from autotune.export.project import project_files, write_project
from autotune.kernels.gemm.eight_bit import EightBit
from autotune.kernels.gemm.embedding import plan_scalars
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.naive import Naive
from autotune.kernels.gemm.wgmma import Wgmma
from autotune.store.dispatch import choose

pytest.importorskip("cuda.bindings")
pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(not shutil.which("nvcc"), reason="CUDA's headers are not installed"),
    pytest.mark.usefixtures("unborrowed"),
]
DEVICE = dataclasses.replace(target("h100"), name="Described")
ADDRESSES = [2**32, 2**33, 2**34, 2**35, 2**36, 2**37, 2**38]  # of A, B, C, the workspace, the bias and the scales
CALLER = f"""
import sys
from ctypes import *
driver, library = map(CDLL, sys.argv[1:3])
(m, n, k), handle = map(c_int64, map(int, sys.argv[4:])), c_void_p()
a, b, c, workspace, bias, a_scale, b_scale = map(c_void_p, {ADDRESSES})
assert library.autotune_open(byref(handle), 0) == 0
alpha, beta = ((c_float * 2)(*z) if "cgemm" in sys.argv[3] else c_float(z[0]) for z in [(0.5, 2), (0.25, 0)])
scaled, gated = (alpha, a, k, b, n, beta, c, n), (a, k, b, n, c, c_int64(n.value // 2), bias)
eight_bit = a, k, b, n, c, n, *(a_scale, b_scale) * ("wise" in sys.argv[3])
operands = gated if "glu" in sys.argv[3] else eight_bit if "8gemm" in sys.argv[3] else scaled
product = {ROW_MAJOR}, {PLAIN}, {PLAIN}, m, n, k, *operands
print(status := getattr(library, "autotune_" + sys.argv[3])(handle, *product, workspace, c_size_t(2**30), None))
modules = c_int.in_dll(driver, "modules")
assert bool(modules.value) == (status == {OK}), "only a call that succeeds may leave modules loaded"
library.autotune_close(handle)
assert not modules.value
"""


def pythons_launches(plan, sizes, monkeypatch, scalars):
    lines, (a, b, c, workspace, bias, a_scale, b_scale) = [], ADDRESSES

    def spelled(argument, given):
        if isinstance(argument, TensorMap):
            return "t", [given[argument.slot.position], *argument.shape, *argument.byte_strides, *argument.box]
        if isinstance(argument, Slot):
            return ("f", [f"{value:g}"]) if isinstance(value := given[argument.position], float) else ("l", [value])
        return "l" if isinstance(argument, np.int64) else "i", [argument]

    def bind(calls, _slots):
        def launch(_stream, *given):
            for call in calls:
                kinds, values = zip(*(spelled(argument, given) for argument in call.arguments), strict=True)
                monkeypatch.setenv(call.name, "".join(kinds))
                head = call.name, call.blocks, call.threads, call.shared_bytes
                lines.append(" ".join(str(word) for words in (head, *values) for word in words))

        return launch

    bound = plan.bind(types.SimpleNamespace(bind=bind), sizes)
    arrays = {"a": a, "b": b, "b1": b + sizes["n"], "c": c, "gate_bias": bias, "bias": bias + sizes["n"]}
    arrays |= {"a_scale": a_scale, "b_scale": b_scale}
    bound.run(0, *map(arrays.get, plan.operands), workspace if bound.workspace_bytes else c, *scalars)
    return lines


def test_it_launches_what_python_would(tmp_path, tuned, monkeypatch):
    problems = [GEMM.problem(size, "float16") for size in (2048, (65, 77, 9001))]
    store(tuned, DEVICE, problems[0], {"variant": "wgmma", "cluster": 2})
    store(tuned, DEVICE, tf32 := GEMM.problem(2048, precision="tf32"), {"variant": "wgmma"})
    gate = Fusion.parse("bias+swiglu")
    write_project(tmp_path, project_files(gemm_contents(DEVICE, tuned, [*problems, tf32], [gate])))
    libraries = fake_driver(tmp_path), build(tmp_path, shared=True) / "libautotune.so"

    for name, problem, kernels in [
        ("hgemm", problems[0], 1),
        ("hgemm", problems[1], 3),
        ("hgemm_bias_swiglu", gate.applied(problems[0]), 1),
        ("sgemm_tf32", tf32, 1),
    ]:
        sizes = problem.sizes | {size: 0 for size in problem.sizes if "stride_" in size or "batch_" in size}
        scalars = (1.0, 0.0) if "glu" in name else (0.5, 0.25)
        expected = pythons_launches(choose(GEMM, DEVICE, problem, tuned, sizes).plan, sizes, monkeypatch, scalars)
        assert len(expected) == kernels, name
        for major, lines in {"9": [*expected, f"{OK}"], "10": [f"{WRONG_DEVICE}"]}.items():
            monkeypatch.setenv("FAKE_MAJOR", major)
            assert run(sys.executable, "-c", CALLER, *libraries, name, *problem.shape[:3]).splitlines() == lines


def test_a_failed_load_leaves_no_module(tmp_path, tuned, monkeypatch):
    """The first call caches its kernel, so the second loads the cached binary and then a new one."""
    monkeypatch.setattr(GEMM, "variants", (Naive,))
    write_project(tmp_path, project_files(gemm_contents(DEVICE, tuned, [GEMM.problem(64)])))
    libraries = fake_driver(tmp_path), build(tmp_path, shared=True) / "libautotune.so"
    command = sys.executable, "-c", CALLER, *libraries, "sgemm", 64, 64, 64
    monkeypatch.setenv("FAKE_MAJOR", "9")
    assert run(*command).splitlines()[-1] == f"{OK}"
    monkeypatch.setenv("FAKE_EMPTY_MODULES", "1")
    assert run(*command).splitlines() == [f"{DRIVER_ERROR}"]


def test_eight_bit_products_launch_what_python_would(tmp_path, tuned, monkeypatch):
    """B is row-major, so a pass transposes it for the eight-bit instructions."""
    monkeypatch.setattr(GEMM, "variants", (Wgmma, EightBit))
    int8, float8 = (GEMM.problem(2048, dtype) for dtype in ("int8", "float8"))
    write_project(tmp_path, project_files(gemm_contents(DEVICE, tuned, [int8, float8])))
    libraries = fake_driver(tmp_path), build(tmp_path, shared=True) / "libautotune.so"
    monkeypatch.setenv("FAKE_MAJOR", "9")

    for name, problem in [("i8gemm", int8), ("f8gemm_rowwise", Fusion("rowwise").applied(float8))]:
        sizes = problem.sizes | {size: 0 for size in problem.sizes if "stride_" in size or "batch_" in size}
        sizes |= {"a_scale_row_stride": 1, "a_scale_column_stride": 0}
        expected = pythons_launches(choose(GEMM, DEVICE, problem, tuned, sizes).plan, sizes, monkeypatch, (1.0, 0.0))
        assert [line.split()[0] for line in expected] == ["transpose", "gemm"], name
        launched = run(sys.executable, "-c", CALLER, *libraries, name, *problem.shape[:3])
        assert launched.splitlines() == [*expected, f"{OK}"]


def test_complex_products_launch_what_python_would(tmp_path, tuned, monkeypatch):
    """The real product is split for the tensor cores, between the passes of the complex one."""
    monkeypatch.setattr(GEMM, "variants", (Wgmma, Naive))
    store(tuned, DEVICE, real := GEMM.problem(2048, precision="split"), GEMM.default(DEVICE, real)[0])
    problems = [GEMM.problem(size, "complex64", "split") for size in (1024, (128, 1024, 1024))]
    write_project(tmp_path, project_files(gemm_contents(DEVICE, tuned, problems)))
    libraries = fake_driver(tmp_path), build(tmp_path, shared=True) / "libautotune.so"
    monkeypatch.setenv("FAKE_MAJOR", "9")

    for problem in problems:
        sizes = problem.sizes | {f"stride_{x}": 0 for x in "abc"}
        choice = choose(GEMM, DEVICE, problem, tuned, sizes)
        expected = pythons_launches(choice.plan, sizes, monkeypatch, plan_scalars(problem, 0.5 + 2j, 0.25 + 0j))
        assert choice.config["variant"] == "wgmma" and ("complex_combine" in expected[-1]) == bool(problem.thin)
        launched = run(sys.executable, "-c", CALLER, *libraries, "cgemm_split", *problem.shape[:3])
        assert launched.splitlines() == [*expected, f"{OK}"]
