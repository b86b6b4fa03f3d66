"""`bench`, `explain` and `export` on a user's own kernel."""

import dataclasses
import shutil
import sys
from ctypes import byref, c_float, c_int64, c_size_t
from pathlib import Path

import numpy as np
import pytest
from exported import BAD_ARGUMENT, NO_KERNEL, OK, SHORT_WORKSPACE, Choice, Program, build, fake_driver, run
from own_kernels import OPENCL_SCALE, cuda_filter, scale
from support import ROOT, cli, cli_json, store

import autotune
from autotune import Launch
from autotune.backends.targets import target, target_in
from autotune.export.own import own_contents
from autotune.export.project import project_files, write_project
from autotune.kernels.families import family_named

REDUCTION, STENCIL = (ROOT / f"examples/{name}.py" for name in ("reduction", "stencil"))

# Its kernels share a variable, and its name is no name in C.
TWO_KERNELS = scale(
    name="é run",
    source="__global float factor; __kernel void set(float to) { factor = to; }"
    + OPENCL_SCALE.replace("= 2", "+= factor"),
    options=["-cl-std=CL3.0"],
    zeroed=["out"],
    launch=[Launch("set", 1, 1, [np.float32(2)]), Launch("scale", 4, 32, ("out", "x", np.int32(100)))],
)


def export(kernel, device, tuned, folder):
    family = family_named(kernel)
    write_project(folder, project_files(own_contents(family, device, tuned, [family.problem(family.default_size)])))


@pytest.mark.exhaustive
def test_bench_has_the_default_config_and_no_invented_rate(cpu, tuned):
    family = family_named(REDUCTION)
    store(tuned, cpu, family.problem(999), {"variant": "own", "THREADS": 32}, family=family)
    (result,) = cli_json("bench", REDUCTION, "--size", 999, "--device", cpu.id)["results"]
    assert (result["config"]["THREADS"], result["tflops"], list(result["peers"])) == (32, None, ["the default config"])
    assert "TFLOP" not in cli("show", REDUCTION, "--device", cpu.id).stdout


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("work", "words"),
    [("", "Declare `flops`, `bytes`"), ("bytes = lambda n: 4 * n", "GB/s for the"), ("flops = lambda n: n", "GFLOP/s")],
)
def test_explain_has_a_roofline_only_for_declared_work(cpu, tmp_path, work, words):
    shutil.copy(REDUCTION.with_suffix(".cl"), tmp_path)
    shutil.copy(REDUCTION.with_suffix(".cu"), tmp_path)
    (path := tmp_path / "reduction.py").write_text(REDUCTION.read_text() + work)
    if not work:
        autotune.tune(path, [999], device=cpu, trials=3, pins={"THREADS": 256})
    said = " ".join(cli("explain", path, "--size", 999, "--device", cpu.id, "--budget", 1).stdout.split())
    assert words in said and ("FLOP" in said) == ("flops" in work) and "The winner's resources" in said
    assert work or "The log has 3 trials" in said


@pytest.mark.exhaustive
def test_whole_kernels_and_a_template_are_exported_into_one_folder(cpu, tuned, tmp_path):
    folder, where = tmp_path / "export", ("--device", cpu.id)
    cli("export", REDUCTION, "--size", "1000,77", *where, "-o", folder)
    cli("export", STENCIL, "--size", "3x5", *where, "-o", folder)
    export(TWO_KERNELS, cpu, tuned, folder)
    program, x = Program(folder, cpu), np.arange(1000, dtype=np.float32)
    library, choice = program.library, Choice()
    assert library.autotune_own_reduction_choose(c_int64(78), byref(choice)) == NO_KERNEL
    assert library.autotune_own_reduction_choose(c_int64(77), byref(choice)) == OK
    given, out, workspace = map(program.put, (x, x, np.zeros(choice.workspace_bytes, np.uint8)))

    def call(name, *arguments, workspace_bytes=choice.workspace_bytes):
        function = getattr(library, f"autotune_own_{name}")
        return function(program.handle, *arguments, program.at(workspace), c_size_t(workspace_bytes), program.queue)

    assert call("reduction", c_int64(77), program.at(given), program.at(out)) == OK
    assert program.get(out, x)[:2].tolist() == [x[:77].sum(), 1]
    assert call("reduction", c_int64(77), program.at(given), program.at(out), workspace_bytes=8) == SHORT_WORKSPACE
    assert call("reduction", c_int64(77), program.at(given), program.at(given)) == BAD_ARGUMENT
    assert call("reduction", c_int64(77), program.at(given, 16), program.at(out)) == BAD_ARGUMENT
    assert call("__run", c_int64(100), program.at(given, 512), program.at(out)) == OK
    np.testing.assert_array_equal(program.get(out, x)[:100], 2 * x[128:228])
    assert call("stencil", c_int64(3), c_int64(5), program.at(given), c_float(0.125), program.at(out)) == OK
    expected = autotune.load(STENCIL, (3, 5), device=cpu)(x[:15].reshape(3, 5), 0.125)
    np.testing.assert_array_equal(program.get(out, x)[:15], expected.ravel())
    assert (folder / "shared/example_own_reduction").exists()


def test_a_wrong_kernel_is_not_exported(cpu, tuned, tmp_path):
    with pytest.raises(autotune.Error, match="is wrong at 100"):
        export(scale("2 * x", "3 * x"), cpu, tuned, tmp_path / "export")


CALLER = """
import sys
from ctypes import *
_, library = map(CDLL, sys.argv[1:])
handle, (x, taps, out, count) = c_void_p(), map(c_void_p, [4096, 8192, 12288, 16384])
assert library.autotune_open(byref(handle), 0) == 0
assert library.autotune_own_filter(handle, c_int64(8), x, taps, c_float(1.5), out, count, None, c_size_t(0), None) == 0
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="CUDA's headers are not installed")
def test_the_cuda_export_launches_what_python_would(tmp_path, tuned, monkeypatch):
    pytest.importorskip("cuda.bindings")
    export(cuda_filter(), dataclasses.replace(target("h100"), name="Described"), tuned, tmp_path)
    libraries = fake_driver(tmp_path), build(tmp_path, shared=True) / "libautotune.so"
    symbol = "_ZN5image6filterIfLi8EEEvPT_PiPKS1_S1_s"
    monkeypatch.setenv(symbol, "lllf")
    monkeypatch.setenv("FAKE_MAJOR", "9")
    assert run(sys.executable, "-c", CALLER, *libraries).splitlines() == [
        f"copy {len('taps')} 8192 8",
        "set 16384 0 4",
        f"{symbol} 1 3 3 8 1 2 64 12288 16384 4096 1.5",
    ]


@pytest.mark.skipif(not Path("/usr/include/hip").is_dir(), reason="HIP's headers are not installed")
def test_the_hip_export_builds(tmp_path, tuned):
    export(cuda_filter(), target_in("gfx906", "hip"), tuned, tmp_path)
    assert (build(tmp_path) / "example_own_filter").exists()
