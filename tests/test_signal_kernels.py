"""Every valid config of a pass with callbacks must be correct, and the harnesses must see when one is not."""

import math
import re

import pytest
import scipy.fft
import scipy.signal
from fft_support import error, noise
from signal_cases import CASES, FUSED, config_for
from support import DEVICES, under_oclgrind, with_fault

from autotune.backends.discovery import open_device
from autotune.backends.targets import target
from autotune.errors import WrongResultError
from autotune.kernels.fft import trigonometric
from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.convolution.reference import convolved
from autotune.kernels.fft.family import FFT

VARIANTS = [
    pytest.param(device, variant, id=f"{device.backend}_{device.kind}-{variant}")
    for device in DEVICES
    for variant in ("stockham", "lanes")[: 1 + (device.kind == "cpu")]
]


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[1]} {case[2]}".replace(" ", "-"))
@pytest.mark.parametrize(("device", "variant"), VARIANTS)
def test_each_kind_of_pass(device, variant, case):
    family, problem, _ = case
    for seed in range(3 if device.kind == "gpu" else 1):
        plan = family.plan(device, problem, config_for(device, *case, variant, seed))
        family.harness(open_device(device), problem).verify(plan)


@pytest.mark.parametrize(
    ("family", "problem"),
    [
        (FFT, FFT.problem(2**16, transform="dct", batch=300)),
        (FFT, FFT.problem(2**16, transform="stft", hop=5000, power=2, batch=300)),
        (CONVOLUTION, CONVOLUTION.problem(10**6, taps=20000, batch=15, filters=3)),
    ],
    ids=["dct", "stft", "convolution"],
)
def test_fused_passes(cuda, family, problem):
    family.harness(open_device(cuda), problem).verify(family.variant(cuda, problem, FUSED).plan())


@pytest.mark.parametrize("transform", trigonometric.TRANSFORMS)
def test_the_reference_of_a_trigonometric_transform_is_scipys(transform):
    x = noise((7, 2), "float64")
    exact = getattr(scipy.fft, transform[:3])(x, int(transform[3]), axis=0)
    assert error(trigonometric.by_definition(transform, x, 0), exact) < 1e-15


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_the_reference_of_a_convolution_is_the_direct_sum(mode):
    x, h = noise((11, 8), "complex128"), noise((4, 5), "complex128", 1)
    problem = CONVOLUTION.problem(x.shape, x.dtype, h.shape, mode)
    got = convolved(problem, x[None, ..., None], h[None, ..., None])[0, ..., 0]
    assert error(got, scipy.signal.convolve(x, h, mode, "direct")) < 1e-15


@pytest.mark.parametrize(
    ("place", "right", "wrong", "words"),
    [
        (18, "/ filter_repeats % filter_count", "/ filter_repeats % 2", "its error"),
        (14, "min(target_hop, target_length - skipped)", "target_hop", "outside its output"),
        (10, "2 * frame.low - i", "frame.low", "the error"),
    ],
)
def test_verification_rejects_a_planted_fault(cpu, place, right, wrong, words):
    family, problem, _ = CASES[place]
    plan = with_fault(family.plan(cpu, problem, config_for(cpu, *CASES[place], "stockham")), right, wrong)
    with pytest.raises(WrongResultError, match=words):
        family.harness(open_device(cpu), problem).verify(plan)


def test_other_lengths_need_no_other_build():
    card, config = target("h100"), {"variant": "stockham", "schedule": "16x16x16"}
    problems = [
        CONVOLUTION.problem(n, taps=taps, mode=mode) for n, taps, mode in [(999, 50, "full"), (10**7, 3000, "same")]
    ]
    assert len({CONVOLUTION.plan(card, problem, config).code for problem in problems}) == 1


@pytest.mark.parametrize(("length", "taps", "batch"), [(2**19, 255, 64), (10**8, 10**5, 1), (10**6, 30000, 40)])
def test_a_convolution_of_one_axis_needs_less_memory_than_its_input(length, taps, batch):
    problem = CONVOLUTION.problem(length, taps=taps, batch=batch)
    _, plan = CONVOLUTION.default(target("h100"), problem)
    assert plan.workspace_bytes(problem.sizes) + plan.filter_bytes <= problem.array_bytes[0]


def test_chunks_of_blocks_start_within_a_signal(cpu):
    problem, config = CONVOLUTION.problem(5000, taps=150, batch=2), {"variant": "lanes", "schedule": "8+12"}
    plan = CONVOLUTION.plan(cpu, problem, config)
    assert "the first of 5 chunks" in plan.listing(problem.sizes)
    CONVOLUTION.harness(open_device(cpu), problem).verify(plan)


def test_the_untuned_choice_follows_the_taps():
    def chosen(taps, **options):
        return CONVOLUTION.default(target("h100"), CONVOLUTION.problem(2**22, taps=taps, batch=8, **options))[0]

    assert chosen(3)["variant"] == "direct"
    assert "+" not in chosen(1000)["schedule"] and "+" in chosen(10**5)["schedule"]
    circular = chosen(2**22, dtype="complex64", mode="circular")["schedule"]
    assert math.prod(map(int, re.split("[x+]", circular))) == 2**22


def test_oclgrind_finds_no_race_or_overrun(oclgrind):
    script = """
import numpy as np, autotune
device = next(device for device in autotune.devices() if device.kind == "simulator")
x = np.arange(150, dtype="f")
for taps in (2, 130):
    got = autotune.signal.fftconvolve(x, x[:taps], "same", device=device)
    assert np.allclose(got[-1], np.convolve(x, x[:taps], "same")[-1])
spectra = autotune.signal.stft(x[:40], 12, 5, device=device)
assert np.allclose(autotune.signal.istft(spectra, 12, 5, device=device), x[:40], atol=1e-3)
assert np.allclose(autotune.fft.idct(autotune.fft.dct(x[:24], device=device), device=device), x[:24], atol=1e-3)
print("right")
"""
    assert under_oclgrind("import warnings; warnings.simplefilter('ignore')" + script) == ("right", "")
