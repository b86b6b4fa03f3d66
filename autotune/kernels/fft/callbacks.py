"""Load and store callbacks, as in cuFFT: how a transform's first pass makes its points, and its last one uses them.

A callback is data, and `callbacks.j2` prints it into a pass. It has two independent halves. The `Part`s and the
twiddles say how point `n` relates to the elements of one sequence. A `Framing` says where that sequence is in a signal.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from autotune.kernels.expr import Number
from autotune.kernels.plan import Argument, Arguments, integers


class Part(NamedTuple):
    """An element of the sequence, times some factors. Each is a C expression, in which `{n}` is the point's number."""

    element: str = "{n}"
    factors: tuple[str, ...] = ()
    condition: str = ""  # Where it is false, a load gives zero and a store does nothing.

    def at(self, n: str) -> "Part":
        return Part(self.element.format(n=n), tuple(x.format(n=n) for x in self.factors), self.condition.format(n=n))

    def times(self, factor: str) -> "Part":
        return self._replace(factors=(*self.factors, factor))


class Twiddles(NamedTuple):
    """Point `n` is multiplied by exp(−2πi · (first + step · n) / order)."""

    order: int
    step: int = 1
    first: int = 0


class Selection(NamedTuple):
    """Broadcasting: the arrays of a batch are taken in turn, each so many times in a row."""

    repeats: Number
    count: Number


class Framing(NamedTuple):
    """Each signal gives `frames` sequences, and the f-th starts at its sample `start + f * hop`.

    The numbers are kernel arguments, so one build serves every length. A store keeps only the `hop` elements from
    `-start` on. `boundary` says what a load finds beyond the signal's ends.
    """

    frames: Number
    hop: Number
    start: Number
    length: Number  # of a signal
    boundary: Literal["zero", "wrap", "reflect"] = "zero"
    period: Number = 0  # of a signal that wraps, which has zeros from `length` up to it
    selection: Selection | None = None
    rows: Number = 1  # the signals in an array that is selected

    def arguments(self, side: str) -> Arguments:
        numbers = {"frames": self.frames, "hop": self.hop, "start": self.start, "length": self.length}
        numbers |= {"period": self.period} if self.boundary == "wrap" else {}
        numbers |= {**self.selection._asdict(), "rows": self.rows} if self.selection else {}
        return integers(**{f"{side}_{name}": number for name, number in numbers.items()})


class Callback(NamedTuple):
    """A load gives `(real + i * imag) * twiddle`. A store multiplies by the twiddle, and writes the two parts.

    Where the points are real, or the elements are complex, `real` is the whole point.
    """

    real: Part | None = Part()
    imag: Part | None = None
    twiddles: Twiddles | None = None
    framing: Framing | None = None
    complex_elements: bool = False
    power: int = 0  # A store writes the point's magnitude to this power, unless it is zero.
    inputs: tuple[tuple[str, Argument], ...] = ()  # the arrays and scalars that the factors name

    def with_parts(self, change: Callable[[Part], Part]) -> "Callback":
        return self._replace(real=self.real and change(self.real), imag=self.imag and change(self.imag))

    def arguments(self, side: str) -> Arguments:
        """The kernel arguments that the callback needs. `side` is "source" or "target"."""
        return dict(self.inputs) | (self.framing.arguments(side) if self.framing else {})


class AxisTransform(NamedTuple):
    """A transform along one axis, as an FFT of `length` points between a load and a store."""

    kind: Literal["complex", "from_real", "to_real"]
    length: int
    load: Callback | None = None
    store: Callback | None = None

    @property
    def complex_length(self) -> int:
        """The length of the complex FFT. An even number of reals is packed into half as many points."""
        return self.length // 2 if self.kind != "complex" and self.length % 2 == 0 else self.length
