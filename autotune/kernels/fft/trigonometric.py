"""The discrete cosine and sine transforms of types 1 to 4, each as an FFT with callbacks. They are SciPy's.

Type 1 is the real FFT of the symmetric extension. Types 2 and 3 are Makhoul's: a real FFT of the even samples followed
by the odd ones in reverse. Type 4 is a complex FFT between two twiddles. A sine transform of types 2 to 4 is the cosine
one with one side reversed, and with every other sign changed on the other side.
"""

import functools

import numpy as np

from autotune.kernels.fft.callbacks import AxisTransform, Callback, Part, Twiddles
from autotune.kernels.fft.tables import unit_roots
from autotune.kernels.plan import Scalar

TRANSFORMS = tuple(f"{name}{kind}" for name in ("dct", "dst") for kind in range(1, 5))
EDGE_SCALARS = ("edge_in", "edge_out")  # factors on the end elements: √2 and 1/√2 make a transform orthogonal
_EDGE_IN, _EDGE_OUT = (((name, Scalar(name)),) for name in EDGE_SCALARS)


def _dct1(size: int) -> AxisTransform:
    period, is_end = 2 * (size - 1), f"{{n}} == 0 || {{n}} == {size - 1}"
    load = Part(f"min({{n}}, {period} - {{n}})", (f"({is_end} ? edge_in : 1)",))
    store = Part(factors=(f"({is_end} ? edge_out : 1)",))
    return AxisTransform("from_real", period, Callback(load, inputs=_EDGE_IN), Callback(store, inputs=_EDGE_OUT))


def _dst1(size: int) -> AxisTransform:
    period, is_inside = 2 * (size + 1), f"{{n}} != 0 && {{n}} != {size + 1}"
    load = Part(f"min({{n}}, {period} - {{n}}) - 1", (f"({{n}} <= {size} ? 1 : -1)",), is_inside)
    return AxisTransform("from_real", period, Callback(load), Callback(None, Part("{n} - 1", ("-1",), is_inside)))


def _evens_then_odds(size: int) -> Part:
    return Part(f"min(2 * {{n}}, {2 * size - 1} - 2 * {{n}})")


def _dct2(size: int) -> AxisTransform:
    low = Part(factors=("({n} == 0 ? 2 * edge_out : 2)",))
    high = Part(f"{size} - {{n}}", ("-2",), f"{{n}} != 0 && 2 * {{n}} != {size}")
    store = Callback(low, high, Twiddles(4 * size), inputs=_EDGE_OUT)
    return AxisTransform("from_real", size, Callback(_evens_then_odds(size)), store)


def _dct3(size: int) -> AxisTransform:
    low, high = Part(factors=("({n} == 0 ? edge_in : 1)",)), Part(f"{size} - {{n}}", condition="{n} != 0")
    load = Callback(low, high, Twiddles(4 * size), inputs=_EDGE_IN)
    return AxisTransform("to_real", size, load, Callback(_evens_then_odds(size)))


def _dct4(size: int) -> AxisTransform:
    before = Twiddles(2 * size)
    if size % 2:
        load = Callback(_evens_then_odds(size).times(f"(2 * {{n}} < {size} ? 1 : -1)"), twiddles=before)
        return AxisTransform("complex", size, load, Callback(Part().times("2"), twiddles=Twiddles(8 * size, 2, 1)))
    even, odd = Part("2 * {n}"), Part(f"{size - 1} - 2 * {{n}}")
    store = Callback(even.times("2"), odd.times("-2"), Twiddles(8 * size, 4, 1))
    return AxisTransform("complex", size // 2, Callback(even, odd, before), store)


@functools.lru_cache(maxsize=4096)
def along_axis(transform: str, size: int) -> AxisTransform:
    if transform == "dst1":
        return _dst1(size)
    cosine = {"1": _dct1, "2": _dct2, "3": _dct3, "4": _dct4}[transform[-1]](size)
    if transform.startswith("dct"):
        return cosine

    def reversed_(part: Part) -> Part:
        return part._replace(element=f"{size - 1} - ({part.element})")

    def alternating(part: Part) -> Part:
        return part.times(f"(({part.element}) & 1 ? -1 : 1)")

    assert cosine.load and cosine.store
    before, after = (alternating, reversed_) if transform == "dst2" else (reversed_, alternating)
    return cosine._replace(load=cosine.load.with_parts(before), store=cosine.store.with_parts(after))


def logical_size(transform: str, size: int) -> int:
    """The length of the equivalent DFT. The transform followed by its inverse multiplies by it."""
    return 2 * (size + {"dct1": -1, "dst1": 1}.get(transform, 0))


def inverse_of(transform: str) -> str:
    return transform.translate(str.maketrans("23", "32"))


def by_definition(transform: str, x: np.ndarray, axis: int) -> np.ndarray:
    """The reference: a part of Σ w[n] · x[n] · exp(−2πi (k + b/2)(n + a/2) / period), by one padded complex FFT."""
    x, size, is_sine = np.moveaxis(x, axis, -1), x.shape[axis], transform.startswith("dst")
    a, b = {"1": (2 * is_sine,) * 2, "2": (1, 2 * is_sine), "3": (2 * is_sine, 1), "4": (1, 1)}[transform[-1]]
    period, places, weights = logical_size(transform, size), np.arange(size), np.full(size, 2)
    weights[{"dct1": [0, -1], "dct3": [0], "dst3": [-1]}.get(transform, [])] = 1
    dtype = "float64" if x.dtype == np.longdouble else "float32"
    bins = np.fft.fft(x * weights * unit_roots(b * places, 2 * period, dtype), period)[..., :size]
    sums = bins * unit_roots(a * (2 * places + b), 4 * period, dtype)
    return np.asarray(np.moveaxis(-sums.imag if is_sine else sums.real, -1, axis))
