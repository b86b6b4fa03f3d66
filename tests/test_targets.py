"""Kernels for devices that are not here: they compile, their defaults do not spill, and they keep off known traps."""

import functools
import random
import re
from dataclasses import replace

import pytest
from fft_support import PASS_CASES, random_config as random_fft
from signal_cases import CASES, config_for
from support import cli, cli_json, random_config, runnable

from autotune.backends import nvrtc
from autotune.backends.discovery import open_device
from autotune.backends.offline import compiler_for, wanted_compiler
from autotune.backends.targets import TARGETS, in_own_dialects, target, target_in
from autotune.kernels.families import FAMILIES
from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.stockham import Stockham
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import LAYOUTS, GemmProblem
from autotune.kernels.occupancy import blocks_per_sm
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.search.space import Space
from autotune.study.explain.resources import describe

SAMPLE = 20
COMPILED = {name: target(name) for name in ("arc-a750", "gfx906", "quadro-k1200", "v100", "a100", "h100")}
COMPILED["gfx906-hip"] = target_in("gfx906", "hip")
# These share their kernels with a target above, so only a few defaults are built.
RECENT = {name: target(name) for name in ("rtx-3090", "rtx-4090", "rtx-5090", "b200", "gfx1100", "gfx942", "arc-b580")}
ARC, ILUVATAR = target("arc-a750"), target("iluvatar-mr100")


@functools.cache
def compiled(device, source):
    return (compiler_for(device) or pytest.skip(f"it needs {wanted_compiler(device)}"))(device, source)


def usages(device, plan):
    launches = zip(plan.launches, plan.sources, strict=True)
    return [(launch, compiled(device, source)[launch.name]) for launch, source in launches]


def usual_problems(family, device):
    doubles = "float64" in device.features
    if family is GEMM:
        dtypes = ["float32", "float16", *["float64"] * doubles]
        shapes = [(4096, "row,row"), (1025, "row,col")]
        return [GEMM.problem(n, dtype, layout=layout) for dtype in dtypes for n, layout in shapes]
    if family is FFT:
        sizes = [(n, "complex64") for n in (1009, 1024, 4096, 2**16, 2**20)] + [(48000, "float32"), (127, "float32")]
        return [FFT.problem(n, dtype, 2**24 // n) for n, dtype in sizes + [(1024, "complex128")] * doubles]
    if family is CONVOLUTION:
        return [CONVOLUTION.problem(2**22, taps=taps, batch=4) for taps in (255, 5)]
    return [SIMILARITY.problem(4096), SimilarityProblem(4096, 500, 998, 900)]


def sampled_plans(family, device):
    """Yields a seeded sample of plans, from every variant that suits a GPU."""
    rng = random.Random(f"{family.name} {device.key}")
    if family is GEMM:
        variants = [cls for cls in GEMM.variants if not cls.name.startswith("cpu") and runnable(cls, device)]
        for place in range(SAMPLE):
            cls, config = variants[place % len(variants)], None
            while not config:
                form = *rng.choice(runnable(cls, device)), rng.choice(LAYOUTS), rng.choice(["abc", ""])
                config = random_config(cls, device, problem := GemmProblem(999, 999, 999, 1, *form), rng.random())
            yield GEMM.variant(device, problem, config).plan()
    elif family is FFT:
        cases = [case for case in PASS_CASES if "float64" in device.features or case[1] in ("float32", "complex64")]
        for case in (cases * 3)[:SAMPLE]:
            problem = FFT.problem(*case[:-1])
            yield FFT.plan(device, problem, random_fft(Stockham, device, problem, rng.random(), schedule=case[-1]))
    elif family is CONVOLUTION:  # The FFT's other transforms are sampled here too, since they share the callbacks.
        cases = [case for case in CASES if "float64" in device.features or case[1].real_dtype == "float32"]
        for case in rng.choices(cases, k=SAMPLE):
            yield case[0].plan(device, case[1], config_for(device, *case, "stockham", rng.random()))
    else:
        problem = SIMILARITY.problem(300)
        batches = Space(SIMILARITY, device, problem, {"variant": ["sparse", "dense", "walk"]}).sample()
        for batch in (batches * SAMPLE)[:SAMPLE]:
            row = rng.randrange(len(next(iter(batch.values.values()))))
            config = {"variant": batch.name} | {name: column[row].item() for name, column in batch.values.items()}
            yield SIMILARITY.variant(device, problem, config).plan()


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("device", COMPILED.values(), ids=COMPILED)
def test_defaults_fit_their_registers_and_a_sample_builds(device, family):
    for problem in usual_problems(family, device):
        for launch, usage in usages(device, family.default(device, problem)[1]):
            assert (usage.spill_bytes, usage.private_bytes) == (0, 0), (problem, launch.name)
            assert describe(device, launch, 1, usage).occupancy.blocks >= 1
            assert launch.threads % min(device.lanes, usage.lanes or 64) == 0
    plans = list(sampled_plans(family, device))
    assert len(plans) == SAMPLE
    assert all(usage.registers for plan in plans for _, usage in usages(device, plan))


@pytest.mark.parametrize("device", RECENT.values(), ids=RECENT)
def test_recent_cards_defaults_fit_their_registers(device):
    for family, problem in [(GEMM, GEMM.problem(4096, "float16")), (FFT, FFT.problem(4096, batch=4096))]:
        plan = family.default(device, problem)[1]
        assert [usage.private_bytes for _, usage in usages(device, plan)] == [0] * len(plan.launches)


@pytest.mark.parametrize("capability", [86, 89, 120])
@pytest.mark.parametrize("form", [{"dtype": "float16"}, {"precision": "tf32"}, {"precision": "split"}], ids=str)
def test_tensor_core_defaults_fill_an_sm_with_99_kb(capability, form):
    device = replace(target("a100"), capability=capability, shared_bytes=99 * 1024, unit_shared_bytes=100 * 1024)
    for layout in LAYOUTS:
        problem = GEMM.problem(4096, layout=layout, **form)
        mma = GEMM.variant(device, problem, GEMM.default(device, problem)[0])
        assert mma.tile_m * mma.tile_n * mma.planes >= 128 * 64
        assert mma.warps * mma.resident >= 8
        assert blocks_per_sm(device, 32 * mma.warps, mma.shared_bytes) >= mma.resident


@pytest.mark.parametrize("name", TARGETS)
def test_every_target_has_a_default_that_fills_it(name):
    device = target(name)
    for family in FAMILIES.values():
        problem = usual_problems(family, device)[0]
        listing = family.default(device, problem)[1].listing(problem.sizes)
        assert max(map(int, re.findall(r"(\d+) blocks of", listing))) >= device.units


@pytest.mark.parametrize("family", [GEMM, FFT], ids=["gemm", "fft"])
@pytest.mark.parametrize("name", ["a100", "rtx-3090", "rtx-4090"])
def test_an_earlier_cards_kernels_are_right_on_this_one(cuda, name, family):
    device = target(name)
    if cuda.capability < device.capability or cuda.shared_bytes < device.shared_bytes:
        pytest.skip(f"{cuda.name} cannot run its kernels")
    context = open_device(replace(cuda, features=device.features))
    problems = usual_problems(family, device)
    if family is GEMM:
        problems += [GEMM.problem(size, precision=kind) for size in (2048, 515) for kind in ("split", "tf32")]
        problems += [
            GEMM.problem((rows, 4096, 1024), "bfloat16", layout="row,col", weights=True, activation=activation)
            for rows, activation in [(1, None), (24, "swiglu"), (1000, "gelu")]
        ]
        problems += [GEMM.problem((rows, 4096, 1024), "float16", quantized="int4") for rows in (1, 24)]
        problems += [GEMM.problem(515, dtype) for dtype in ("float8", "int8")]
    for problem in problems:
        harness = family.harness(context, problem)
        assert harness.verify(family.default(device, problem)[1]) <= harness.error_bound


def test_an_arc_without_subgroups_of_8_is_given_none():
    for problem in usual_problems(GEMM, device := target("arc-b580")):
        assert "reqd_sub_group_size(8)" not in GEMM.default(device, problem)[1].code
    assert "reqd_sub_group_size(8)" in GEMM.default(ARC, GEMM.problem(4096, "float16"))[1].code


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["arc-a750", "gfx906", "v100"])
def test_a_spill_would_be_seen(name):
    tiles = {"tile_m": 128, "tile_n": 128, "tile_k": 8, "thread_m": 16, "thread_n": 16}
    config = {"variant": "tiled", "stages": 1, **tiles}
    (_, usage), _ = usages(target(name), GEMM.variant(target(name), GEMM.problem(4096), config).plan())
    assert usage.spill_bytes > 0
    assert usage.private_bytes > 0


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("device", [ARC, ILUVATAR], ids=["arc", "iluvatar"])
def test_no_float64_and_no_ptx(device, family):
    """A literal without its `f` would be a double too."""
    defaults = [family.default(device, problem)[1] for problem in usual_problems(family, device)]
    for plan in [*defaults, *sampled_plans(family, device)]:
        code = re.sub("//.*", "", plan.code)
        assert not re.search(r"double|fp64|\basm\b|__shfl|__ldg|__stwb|sincospi\(", code)
        assert not re.findall(r"(?<![\w.])(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)(?![\w.])", code)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_iluvatars_defaults_are_plain_cuda_in_whole_warps(family):
    """Iluvatar's compiler is not available, so NVRTC for the oldest NVIDIA target stands in."""
    for problem in usual_problems(family, ILUVATAR):
        plan = family.default(ILUVATAR, problem)[1]
        assert all(launch.threads % 64 == 0 for launch in plan.launches)
        assert len(compiled(target("quadro-k1200"), plan.code)) == len(plan.launches)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_arc_multiplies_halves_on_its_matrix_engines(dtype):
    problem = GEMM.problem(4096, dtype)
    assert GEMM.default(ARC, problem)[0]["variant"] == "xmx"
    for large, registers in enumerate([128, 256]):
        config = {"variant": "xmx", "large_registers": large, "subgroup_n": 16, "tile_n": 64}
        source = GEMM.plan(ARC, problem, config).sources[1]
        assert "f16_matrix_mad_k16" in source
        assert (compiled(ARC, source)["gemm"].registers, compiled(ARC, source)["gemm"].lanes) == (registers, 8)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arcs_subgroup_defaults_fit_their_registers(layout):
    problem = GEMM.problem(4096, layout=layout)
    config = next(config for config in GEMM.defaults(ARC, problem) if config["variant"] == "subgroup")
    plan = GEMM.plan(ARC, problem, config)
    assert "intel_sub_group_block_read" in plan.sources[0] or layout == "col,col"  # there, a lane has one row of A
    (_, usage), _ = usages(ARC, plan)
    assert (usage.private_bytes, usage.shared_bytes) == (0, None)


def test_no_workspace_on_an_arc_exceeds_one_allocation():
    """Each operand fits, but their packed copies together would not."""
    problem = GEMM.problem((20000, 20000, 70000), "float16")
    assert max(problem.array_bytes) < ARC.allocation_bytes < sum(problem.array_bytes[:2])
    assert GEMM.plan(ARC, problem, {"variant": "xmx"}) is None
    assert GEMM.default(ARC, problem)[1].workspace_bytes(problem.sizes) <= ARC.allocation_bytes


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", FAMILIES)
def test_emit_writes_each_targets_kernels_and_their_resources(family, tmp_path):
    names = "arc-a750", "gfx906", "iluvatar-mr100", "h100"
    targets = [word for name in [*names, "DCU"] for word in ("--target", name)]
    kernels = cli_json("emit", family, *targets, "-o", tmp_path / "out")["kernels"]
    assert sorted(path.suffix for path in (tmp_path / "out").iterdir()) == [".cl"] * 2 + [".cu"] * 2 + [".hip"]
    devices = [device for name in names for device in in_own_dialects(target(name))]
    for kernel, device in zip(kernels, devices, strict=True):
        assert ("__launch_bounds__" if device.backend == "cuda" else "reqd_work_group_size") in kernel["source"]
        assert bool(kernel["resources"]) == bool(compiler_for(device))
        assert all(taken["registers"] and taken["occupancy"]["blocks"] for taken in kernel["resources"])


@pytest.mark.exhaustive
def test_emit_keeps_its_table_out_of_the_source():
    done = cli("emit", "gemm", "--target", "dcu", "--language", "HIP")
    assert "gemm" in compiled(COMPILED["gfx906-hip"], done.stdout)
    assert "occupancy" in done.stderr
    assert "does not run cuda" in cli("emit", "gemm", "--target", "dcu", "--language", "cuda", status=2).stderr


def test_the_baseline_launch_is_predicted_to_underuse_a_dcu(tmp_path):
    arguments = "explain", "similarity", "--target", "v100", "--target", "dcu"
    predicted = cli_json(*arguments, "--report", tmp_path / "page.html")["predicted"]
    guesses = [(rows[0]["idle_lanes"], rows[0]["threads_at_once"]) for rows in predicted.values()]
    assert guesses == [(0.5, 80 * 3 * 16), (0.75, 60 * 2 * 16)]
    assert all(rows[-1]["idle_lanes"] == 0 and rows[-1]["threads_at_once"] > 20 * 3840 for rows in predicted.values())
    assert "This is a prediction" in (tmp_path / "page.html").read_text()
    assert "--target" in cli("explain", "fft", "--target", "v100", status=2).stderr


def test_hopper_never_serialises_its_tensor_cores():
    """ptxas only warns when it serialises wgmma instructions."""
    device = target("h100")
    plans = [plan for plan in sampled_plans(GEMM, device) if "wgmma" in plan.code]
    assert plans
    for plan in plans:
        assert compiled(device, plan.sources[-1])
        assert "serialized" not in nvrtc.compile_with_log(device, plan.code, "--ptxas-options=-v")[1]
