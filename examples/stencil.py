"""One step of the heat equation on a grid whose edges are insulated: `autotune kernel stencil.py --size 2048x2048`."""

from pathlib import Path

import numpy as np

size = {"rows": 1024, "columns": 1024}
parameters = {"width": [64, 32, 128, 256], "height": [4, 1, 2, 8], "each": [4, 1, 2, 8], "staged": [False, True]}
template = Path("stencil.j2")
helpers = """
INLINE int64 inside(int64 at, int64 count) { return at < 0 ? 0 : at < count ? at : count - 1; }
"""


def inputs(rows, columns):
    return {"heat": (rows, columns), "rate": ()}


def outputs(rows, columns):
    return {"out": (rows, columns)}


def constraints(width, height, each, staged, shared_bytes):
    return not staged or 8 * (width + 2) * (height * each + 2) <= min(shared_bytes, 48 * 1024)


def launch(rows, columns, width, height, each):
    return -(-columns // width) * -(-rows // (height * each)), width * height


def reference(heat, rate):
    around = np.pad(heat, 1, mode="edge")
    return heat + rate * (around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:] - 4 * heat)
