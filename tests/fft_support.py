"""Inputs, error bounds and random configs for the tests of the FFT."""

import random

import numpy as np

from autotune.kernels.fft.numbers import largest_prime

WIDER = {"f": np.float64, "F": np.complex128, "d": np.longdouble, "D": np.clongdouble}


def noise(shape, dtype="complex64", seed=0):
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    reals = rng.random((*np.atleast_1d(shape), 1 + (dtype.kind == "c")), np.finfo(dtype).dtype) - 0.5
    return reals.view(dtype)[..., 0]


def wider(array):
    return array.astype(WIDER.get(array.dtype.char, array.dtype))


def error(result, exact):
    assert result.shape == exact.shape
    return float(np.linalg.norm((result - exact).ravel()) / (np.linalg.norm(exact.ravel()) or 1))


def bound(dtype, *lengths):
    bounds = (5e-7, 1.5e-6) if np.finfo(dtype).bits == 32 else (1e-15, 5e-15)
    return bounds[max(map(largest_prime, lengths)) > 13]


def random_config(variant_type, device, problem, seed, **pins):
    """Returns a random valid config that compiles quickly, however slowly it runs."""
    rng, blank = random.Random(str(seed)), variant_type(device, problem, {})
    for _ in range(5000):
        values = {name: pins.get(name) or rng.choice(blank.choices(name)) for name in variant_type.parameters}
        variant = variant_type(device, problem, values)
        if variant.why_invalid() or max(p.fft.max_radix for p in variant.passes) > pins.get("radix", 64):
            continue
        if variant_type.name == "lanes" or device.kind == "gpu" or variant.metrics.threads <= 256:
            return variant.config
    raise AssertionError(f"no config for {problem} with {pins}")


# A problem and a schedule for each kind of pass: size, dtype, batch, inner, schedule.
PASS_CASES = [
    (1, "complex64", 3, 1, "1"),
    (360, "complex64", 21, 1, "4x9x10"),
    (143, "complex128", 2, 5, "11x13"),
    (97, "complex64", 19, 1, "rader97:8x12"),
    (102, "float32", 3, 1, "rader51:4x4"),
    (83, "complex128", 5, 1, "bluestein83:12x14"),
    (46, "float32", 2, 3, "bluestein23:8x6"),
    (45, "float64", 7, 1, "5x9"),
    (720, "complex64", 2, 3, "3x4+5+2x6"),
    (6647, "complex64", 1, 1, "bluestein23:4x12+rader17:16+bluestein17:4x8"),
    (53, "float32", 3, 1, "padded:2x3+4+5"),
    (118, "float64", 2, 2, "padded:8+4x4"),
    ((6, 20, 10), "float32", 2, 1, "6/4+5/5"),
]
