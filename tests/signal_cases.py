"""Problems and configs for each kind of pass that has a callback, and for the direct convolution."""

from fft_support import random_config

from autotune.kernels.fft.convolution.family import CONVOLUTION
from autotune.kernels.fft.family import FFT


def transform(name, size, schedule, dtype="float32", **options):
    return FFT, FFT.problem(size, dtype, transform=name, **{"batch": 3} | options), schedule


def convolution(size, taps, mode, schedule, dtype="float32", **options):
    return CONVOLUTION, CONVOLUTION.problem(size, dtype, taps, mode, **{"batch": 3} | options), schedule


CASES = [
    transform("dct1", (9, 20), "8/rader19:3x6"),
    transform("dct2", (9, 40), "3x3/4x5", batch=5),
    transform("dct2", 240, "10+12", "float64"),
    transform("dct3", (23, 36), "bluestein23:8x6/18", inner=2),
    transform("dct3", 34, "padded:4+9"),
    transform("dct4", (15, 96), "3+5/6x8"),
    transform("dst1", (1, 20), "2/3x7", "float64"),
    transform("dst2", (46, 1), "bluestein23:4x12/1", inner=19),
    transform("dst3", (45, 48), "5+9/4+6"),
    transform("dst4", (7, 2), "7/1", batch=21),
    transform("stft", 400, "10x20", hop=160, power=2, batch=1100),
    transform("stft", 51, "rader51:4x4", "float64", hop=70, power=1, batch=21),
    transform("stft", 48, "6+8", "complex64", hop=5, batch=37),
    transform("stft", 120, "6+10", hop=7, power=2, batch=19),
    convolution(3000, 33, "full", "8x16"),
    convolution(2500, 300, "same", "16x4x8", "float64"),
    convolution(100, 70, "same", "4x20"),
    convolution(700, 25, "valid", "8x8", "complex64", batch=6, filters=3),
    convolution(1000, 100, "full", "8+12", filters=3),
    convolution(300, 40, "same", "3+4+5", "complex128", inner=3),
    convolution(256, 256, "circular", "16x16", "complex64", batch=21),
    convolution(90, 120, "circular", "10+12", "complex64"),
    convolution(101, 30, "circular", "32", batch=4, filters=2),
    convolution((50, 70), (5, 7), "same", "16/4x5", batch=4, filters=2),
    convolution((40, 33), (14, 9), "circular", "5+8/4+6", inner=17),
    convolution((9, 10, 11), 3, "valid", "4/10/6", "complex64", batch=2, filters=2),
    convolution((1, 9), (1, 2), "full", "1/5"),
    convolution(3000, 9, "full", "direct", filters=3),
    convolution((17, 300), (4, 19), "circular", "direct", "complex128"),
    convolution((5, 6, 70), (2, 3, 4), "same", "direct", inner=5),
]
FUSED = {"variant": "stockham", "schedule": "16x8+16x16", "rows": 8, "lag": 4}  # both passes in one launch


def config_for(device, family, problem, schedule, variant, seed=0):
    """`variant` is the FFT's. The direct kernel takes the shape that it has on that kind of device."""
    if schedule == "direct":
        return {"variant": "direct", **({"threads": 1, "run": 16} if variant == "lanes" else {"threads": 64, "run": 2})}
    kind = next(kind for kind in family.variants if kind.name == variant)
    return random_config(kind, device, problem, (seed, str(problem)), schedule=schedule)
