"""Tune one product, load the winner, and use it: `python examples/multiply.py`."""

import numpy as np

import autotune

m, n, k = size = (300, 200, 500)
(entry,) = autotune.tune("gemm", [size], budget=5)
print(f"{entry.problem}: {entry.seconds * 1e6:.0f} us with {entry.config}")

random = np.random.default_rng(0)
a, b = random.random((m, k), np.float32), random.random((k, n), np.float32)
kernel = autotune.load("gemm", size, require="exact")
np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-5)

# Other sizes, layouts and batches go to the best entry for them.
stack = random.random((4, k, 250), np.float32)
np.testing.assert_allclose(autotune.gemm(stack.mT, b, alpha=2), 2 * stack.mT @ b, rtol=1e-5)
