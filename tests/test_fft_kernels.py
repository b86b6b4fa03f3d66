"""Every valid FFT config, not only a winner, must be correct: forward, inverse and in place."""

import dataclasses

import pytest
from fft_support import PASS_CASES, random_config
from support import DETECT_RACES, DEVICES, python, with_fault

from autotune.backends.discovery import open_device
from autotune.backends.targets import target
from autotune.errors import WrongResultError
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.lanes import Lanes
from autotune.kernels.fft.schedule import parse
from autotune.kernels.fft.stockham import Stockham

VARIANTS = [
    pytest.param(device, variant_type, id=f"{device.backend}_{device.kind}-{variant_type.name}")
    for device in DEVICES
    for variant_type in (Stockham, Lanes)[: 1 + (device.kind == "cpu")]
]


def verify(device, problem, config):
    for direction in dict.fromkeys([problem, problem.inverse]):
        FFT.harness(open_device(device), direction).verify(FFT.variant(device, direction, config).plan())


@pytest.mark.parametrize("case", PASS_CASES, ids=lambda case: case[-1])
@pytest.mark.parametrize(("device", "variant_type"), VARIANTS)
def test_each_kind_of_pass(device, variant_type, case):
    problem = FFT.problem(*case[:-1])
    for seed in range(4 if device.kind == "gpu" else 1):
        verify(device, problem, random_config(variant_type, device, problem, (seed, case), schedule=case[-1]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("schedule", ["2x3x5x7", "4x8x11", "13x16", "32x27", "64x31"])
def test_butterflies(device, schedule):
    problem = FFT.problem(eval(schedule.replace("x", "*")), "complex128")
    verify(device, problem, {"variant": "stockham", "schedule": schedule})


@pytest.mark.parametrize("size", [2**15, 44100, 10007, 65537, (96, 2**12), 2**20])
@pytest.mark.parametrize("dtype", ["complex64", "float32", "complex128"])
def test_candidate_schedules_with_fused_passes(cuda, size, dtype):
    problem = FFT.problem(size, dtype)
    for seed in range(2):
        config = random_config(Stockham, cuda, problem, (seed, size, dtype), radix=32)
        for case in FFT.edge_cases(problem, config):
            FFT.harness(open_device(cuda), case).verify(FFT.plan(cuda, case, config))


@pytest.mark.parametrize(
    "text", ["", "8x9", "8x8x1", "64/1", "8+", "rader64:63", "bluestein64:8x8", "padded:16x8", "08x8"]
)
def test_an_invalid_schedule_is_rejected(text):
    assert parse("8x8", (64,)) and not parse(text, (64,))


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("z.y *= sign;", "", "inverse"),
        ("0.70710677f", "0.7071f", "above 5.0e-07"),
        ("if (tile * FFTS + fft >= fft_count) continue;", "if (tile * FFTS + fft >= fft_count - 1) continue;", "nan"),
        ("if (tile * FFTS + fft >= fft_count) continue;", "", "outside its output"),
    ],
)
def test_verification_rejects_a_planted_fault(cpu, right, wrong, words):
    problem = FFT.problem(64, batch=7)
    plan = FFT.variant(cpu, problem, {"variant": "stockham", "schedule": "8x8", "rows": 2}).plan()
    plan = with_fault(plan, right, wrong)
    with pytest.raises(WrongResultError, match=words):
        FFT.harness(open_device(cpu), problem).verify(plan)


@pytest.mark.parametrize("size", [2**24, 10**6, 65537, 8003869, (4096, 4096)])
@pytest.mark.parametrize("batch", [1, 7, 40])
def test_workspace_is_bounded(size, batch):
    """The bound is the size of the data, of one padded transform, or of a fused plan's ring buffers."""
    device, problem = target("h100"), FFT.problem(size, batch=batch)
    data = problem.array_bytes[0]
    for config in FFT.defaults(device, problem):
        needed = FFT.plan(device, problem, config).workspace_bytes(problem.sizes)
        padded = max(4 * data // batch, 2**26 * bool(config["lag"])) if "padded" in config["schedule"] else 0
        assert needed <= max(data, padded) + 16 * batch


SIMULATED = """
from fft_support import *
from test_fft_kernels import *
from autotune.backends.discovery import select
device = select("oclgrind")
for case in PASS_CASES:
    problem = FFT.problem(*case[:-1]).inverse if case[0] == 46 else FFT.problem(*case[:-1])
    config = random_config(Stockham, device, problem, case, schedule=case[-1])
    harness = FFT.harness(open_device(device), problem)
    harness.check_error(harness.launcher(FFT.plan(device, problem, config)))
print("done")
"""


@pytest.mark.exhaustive
def test_oclgrind_finds_no_race_or_overrun(oclgrind):
    done = python("-c", SIMULATED, variables=DETECT_RACES)
    assert (done.stdout.strip(), done.stderr) == ("done", "")


@pytest.mark.exhaustive
@pytest.mark.parametrize("shared_bytes", [2**14, 2**16, 2**24])
def test_every_length_has_a_default(shared_bytes):
    device = dataclasses.replace(target("arc-a750"), shared_bytes=shared_bytes, features=frozenset({"float64"}))
    for length in [1, 2, 4099, 2 * 1021, 61**3, 67 * 71, 1009 * 1013, 3**17, 65537, 147457, 2**30, 2**26 - 5]:
        config, _ = FFT.default(device, FFT.problem(length, "complex128", 64))
        assert "rader65537" not in config["schedule"]
