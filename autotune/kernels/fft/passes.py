"""Turns a schedule into passes over global memory, each with its sub-FFT and its input and output layouts.

A long axis uses the four-step algorithm, on an array with a dimension per pass. All passes but the last transform
columns in place and apply the twiddles between passes. The last transforms rows, and writes them transposed.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from autotune.kernels.expr import Number
from autotune.kernels.fft.callbacks import AxisTransform, Callback, Framing, Selection
from autotune.kernels.fft.schedule import Axis, SubFft


class Digit(NamedTuple):
    size: int
    stride: int


Digits = tuple[Digit, ...]  # a mixed-radix index, fastest digit first; its offset is the sum of digit × stride


def row_major_strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]


class Layout(NamedTuple):
    """The input or output of a pass. Point `n` of sub-FFT `s` is at position `starts(s) + n * stride` of its axis.

    `storage` says how the value at a position is stored:
      complex     as a complex number
      real        without an imaginary part
      pairs       as two consecutive reals of a strided axis
      hermitian   only up to the middle, because the rest is its conjugate mirror image
      c2r         as the half spectrum of twice as many reals, which needs complex-to-real pre-processing

    With a `callback`, those values are not in memory. A load computes them, and a store consumes them.
    """

    array: str
    extent: int  # elements stored along the axis
    storage: str = "complex"
    conjugates: bool = False  # whether an inverse transform conjugates here
    scaled: bool = False
    length: int = 0  # of the axis
    chirped: bool = False  # whether the axis is multiplied by the chirp and zero-padded, for Bluestein's convolution
    starts: Digits = ()
    stride: int = 1
    callback: Callback | None = None

    @property
    def framing(self) -> Framing | None:
        return self.callback.framing if self.callback else None

    @property
    def c_type(self) -> str:
        if self.callback:
            return "real2" if self.callback.complex_elements else "real"
        return "real" if self.storage in ("real", "pairs") else "real2"

    @property
    def plain(self) -> bool:
        return self.storage == "complex" and not self.chirped and not self.callback


class Filter(NamedTuple):
    """Where a convolving pass finds its factors in the array `filter`, which has a spectrum for each filter."""

    points: int  # of one spectrum
    inner: int  # the stride of the pass's axis in it
    columns: Digits  # the offset for a position along the data's later axes
    selection: Selection | None  # of a filter for each sequence, unless all share one


class Pass(NamedTuple):
    """One pass over global memory. Its FFTs are numbered row-major in (batch, outer, sub_ffts, inner)."""

    fft: SubFft
    source: Layout
    target: Layout
    outer: int  # the product of the slower axes
    inner: int  # the stride of the axis, in elements
    sub_ffts: int = 1  # per transform of the whole axis
    columns: int = 1  # of the four-step matrix whose twiddles this pass applies
    backward: bool = False  # whether it inverts an earlier pass: twiddles come first, and all roots are conjugated
    convolution: tuple[int, ...] = ()  # the lengths of a padded axis's passes, set in the one that applies the filter
    r2c: bool = False  # whether it ends with real-to-complex post-processing
    filter: Filter | None = None  # the user's, which it applies between its FFT and the inverse
    sequences: Number = 1  # in a batch item. The kernel takes each for an item of its own, so they need no new build.

    def __str__(self) -> str:
        if self.r2c_only:
            return f"The spectrum of {2 * self.source.length} reals from that of their pairs, in {self.source.array}"
        ffts = f"{'Columns' if self.is_strided(self.source) else 'Rows'} of {self.fft.length} points as {self.fft}"
        ffts += ", times the filter, and back" if self.filter else ""
        return f"{ffts}{', backward' if self.backward else ''}, from {self.source.array} to {self.target.array}"

    @property
    def ends(self) -> dict[str, Layout]:
        return {"source": self.source, "target": self.target}

    @property
    def fft_count(self) -> int:
        """The number of sub-FFTs per batch item."""
        return self.outer * self.sub_ffts * self.inner

    @property
    def r2c_only(self) -> bool:
        """Whether the pass only post-processes. Each of its sub-FFTs is then a bin and its mirror image."""
        return self.r2c and self.sub_ffts > 1

    @property
    def convolves(self) -> bool:
        return bool(self.fft.method or self.convolution or self.filter)

    def is_strided(self, layout: Layout) -> bool:
        """Whether adjacent elements in memory belong to different FFTs."""
        return self.inner > 1 or layout.stride > 1

    @property
    def strided(self) -> bool:
        return self.is_strided(self.source) or self.is_strided(self.target)

    def elements(self, layout: Layout) -> int:
        """The number of elements per batch item."""
        return self.outer * layout.extent * self.inner

    def stored_elements(self, layout: Layout) -> Number:
        """The elements of a batch item's array, in which frames may overlap."""
        if framing := layout.framing:
            return self.sequences // framing.frames * framing.length * self.inner
        return self.sequences * self.elements(layout)

    @property
    def numbers_sequences(self) -> bool:
        """Whether it must know which sequence of the whole batch it has, and not only which of a chunk."""
        return bool(self.source.framing or self.target.framing or (self.filter and self.filter.selection))


class Workload(Protocol):
    """What the variants need to know of a problem, whether it is a transform or a convolution."""

    def __hash__(self) -> int: ...

    @property
    def batch(self) -> int: ...

    @property
    def real_dtype(self) -> str: ...

    @property
    def point_bytes(self) -> int: ...

    @property
    def array_bytes(self) -> Sequence[int]: ...

    @property
    def rounded(self) -> "Workload":
        """The problem that stands for this one when schedules are listed."""

    @property
    def schedule_needed(self) -> str:
        """What a valid schedule is, in words."""

    def passes(self, schedule: str) -> list[Pass]:
        """The schedule's passes, or an empty list if the schedule is not valid for the problem."""


@functools.lru_cache(maxsize=4096)
def passes_of(problem: Workload, schedule: str) -> list[Pass]:
    return problem.passes(schedule)


def transform_passes(
    axis: Axis, transform: AxisTransform, source: Layout, target: Layout, outer: int, inner: int
) -> Iterator[Pass]:
    """Yields the passes of a transform along one axis.

    `source` and `target` are given as for a complex FFT, with their own extents where they have callbacks.
    """
    length, odd = transform.complex_length, transform.length % 2
    source = source._replace(length=length, callback=transform.load)
    target = target._replace(length=length, callback=transform.store)

    def as_reals(layout: Layout) -> Layout:
        storage = "real" if odd else "pairs" if inner > 1 or layout.callback else "complex"
        extent = layout.extent if layout.callback else length if storage == "complex" else transform.length
        return layout._replace(storage=storage, extent=extent, conjugates=False)

    if transform.kind == "to_real":
        source, target = source._replace(storage="hermitian" if odd else "c2r"), as_reals(target)
    elif transform.kind == "from_real":
        source, target = as_reals(source), target._replace(storage="hermitian" if odd else "complex")
    r2c = transform.kind == "from_real" and not odd

    if len(axis.factors) == 1:
        yield Pass(axis.factors[0], source, target, outer, inner, r2c=r2c)
    elif r2c:
        packed = target._replace(conjugates=False, scaled=False)
        packed = Layout("spectrum", length, length=length) if target.callback else packed
        yield from _four_step(axis, source, packed, outer, inner)
        yield Pass(SubFft(2, (2,)), packed, target, outer, inner, sub_ffts=length // 2 + 1, r2c=True)
    else:
        yield from _four_step(axis, source, target, outer, inner)


def forward_passes(axis: Axis, source: Layout, work: Layout, outer: int, inner: int) -> list[Pass]:
    """The four-step passes with no transpose. They leave the bins in `work`, ordered by the passes' digits."""
    lengths, passes = [fft.length for fft in axis.factors], []
    for i, fft in enumerate(axis.factors):
        columns = math.prod(lengths[i + 1 :])
        starts = (Digit(columns, 1), Digit(axis.length // fft.length // columns, fft.length * columns))
        ends = [layout._replace(starts=starts, stride=columns) for layout in (work if i else source, work)]
        passes.append(Pass(fft, ends[0], ends[1], outer, inner, axis.length // fft.length, columns))
    return passes


def backward_passes(axis: Axis, work: Layout, target: Layout, outer: int, inner: int) -> list[Pass]:
    """The passes that invert `forward_passes`, without dividing by the axis's length."""
    forward = forward_passes(axis, target, work, outer, inner)
    return [p._replace(source=p.target, target=p.source, backward=True) for p in reversed(forward)]


def convolving_passes(
    axis: Axis, source: Layout, work: Layout, target: Layout, outer: int, inner: int, **middle: Any
) -> list[Pass]:
    """The forward passes and then the backward ones, with the last forward and the first backward merged.

    `middle` has the fields of the merged pass that name its filter.
    """
    *before, last = forward_passes(axis, source, work, outer, inner)
    first, *after = backward_passes(axis, work, target, outer, inner)
    return [*before, last._replace(target=first.target, **middle), *after]


def _four_step(axis: Axis, source: Layout, target: Layout, outer: int, inner: int) -> list[Pass]:
    lengths, work = [fft.length for fft in axis.factors], Layout("work", axis.length, length=source.length)
    if axis.padded:
        source, target = source._replace(chirped=True), target._replace(chirped=True)
        return convolving_passes(axis, source, work, target, outer, inner, convolution=tuple(lengths))
    *leading, rows = forward_passes(axis, source, work, outer, inner)
    digit_reversed = tuple(map(Digit, lengths[:-1], row_major_strides(lengths)))
    transposed = target._replace(starts=(Digit(rows.sub_ffts, 1),), stride=rows.sub_ffts)
    return [*leading, rows._replace(source=work._replace(starts=digit_reversed), target=transposed)]
