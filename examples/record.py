"""Record the shapes that a program meets, for `autotune gemm --shapes shapes.csv` and `autotune fft` to tune."""

import os

import numpy as np

import autotune

os.environ.setdefault("AUTOTUNE_RECORD", "shapes.csv")  # usually set in the shell, with no change to the program

random = np.random.default_rng(0)
bands = random.random((201, 40), np.float32)
for _ in range(100):
    frames = random.standard_normal((98, 400), np.float32)
    features = autotune.gemm(abs(autotune.fft.rfft(frames)), bands)
covariance = autotune.gemm(features.T, features)
