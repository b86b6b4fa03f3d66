"""A program's side of the exported BLAS. Its first argument is the library, and any second one is another BLAS."""

import ctypes
import sys
from ctypes import byref, c_int, c_void_p

import numpy as np

ours, *others = map(ctypes.CDLL, sys.argv[1:])
DTYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}


def matrix(rng, rows, columns, dtype, order):
    """Gives small integers in a padded array, and the whole of that array."""
    whole = np.asarray(rng.integers(-3, 4, (rows + 3, columns + 3), np.int8), dtype, order)
    if np.iscomplexobj(whole):
        whole.imag = rng.integers(-3, 4, whole.shape, np.int8)
    return whole[1 : 1 + rows, 1 : 1 + columns], whole


def call(letter, interface, transposes, sides, alpha, a, b, beta, c):
    """`interface` is "fortran", or the order of a call of CBLAS: "row" or "column"."""
    if interface == "fortran" or np.iscomplexobj(c):
        scalars = [np.array(x, c.dtype).ctypes for x in (alpha, beta)]
    else:
        scalars = [np.ctypeslib.as_ctypes_type(c.dtype)(x) for x in (alpha, beta)]
    integer = (lambda x: byref(c_int(x))) if interface == "fortran" else int
    a, b, c = ((c_void_p(x.ctypes.data), integer(max(x.strides) // x.itemsize)) for x in (a, b, c))
    if interface == "fortran":
        name, head = f"{letter}gemm_", [x.encode() for x in transposes]
    else:
        name, head = f"cblas_{letter}gemm", [101 + (interface == "column"), *(111 + "NTC".index(x) for x in transposes)]
    getattr(ours, name)(*head, *map(integer, sides), scalars[0], *a, *b, scalars[1], *c)


def check(m, n, k, transposes="NN", alpha=2, beta=-3, letter="s", interface="fortran", seed=0):
    """The product is exact, reads nothing that BLAS does not, and writes nothing beside C."""
    rng, form = np.random.default_rng(seed), (DTYPES[letter], "C" if interface == "row" else "F")
    shapes = [shape if x == "N" else shape[::-1] for shape, x in zip([(m, k), (k, n)], transposes, strict=True)]
    (a, _), (b, _), (c, whole) = (matrix(rng, *shape, *form) for shape in (*shapes, (m, n)))
    left, right = ({"N": x, "T": x.T}.get(how, x.T.conj()) for x, how in zip((a, b), transposes, strict=True))
    expected = whole.copy()
    expected[1 : 1 + m, 1 : 1 + n] = alpha * (left @ right) + beta * c
    for unread in [c] * (not beta) + [a, b] * (not alpha):
        unread[...] = np.nan
    call(letter, interface, transposes, (m, n, k), alpha, a, b, beta, c)
    np.testing.assert_array_equal(whole, expected)
