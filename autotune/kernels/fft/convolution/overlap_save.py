"""Overlap-save as FFT passes. Each axis is cut into overlapping blocks, which are convolved cyclically.

The axes are transformed from the last to the first. The first's pass multiplies by the filter's spectrum and starts the
inverse, and the others then go backward. So one axis of a moderate block length is one pass. An axis's load cuts the
blocks and pads them, and its store keeps only their good part, so neither padding nor cropping is ever stored.
One long transform is the case of a single block.

A real axis uses Crandall and Fagin's right-angle convolution. A block of 2n reals is a polynomial, which modulo xⁿ − i
has n complex coefficients: its first half plus i times its second. Twiddles turn products modulo xⁿ − i into cyclic
ones. The result wraps around negated, but that part is dropped. So real data needs no post-processing of the spectrum.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autotune.kernels.expr import Number, ceil_div, maximum, round_up, where
from autotune.kernels.fft.callbacks import Callback, Framing, Part, Selection, Twiddles
from autotune.kernels.fft.passes import Digit, Filter, Layout, Pass, backward_passes, convolving_passes, forward_passes
from autotune.kernels.fft.schedule import Axis

_ALIGNMENT = 32  # elements, on which a block's stores start if that wastes little of it


class Span(NamedTuple):
    """One axis. Its `results` are those of the full convolution from `offset` on."""

    length: Number
    taps: int
    offset: Number
    results: Number

    @classmethod
    def of(cls, mode: str, length: Number, taps: int, correlates: Number) -> "Span":
        """The span of an axis in one of the modes. A circular correlation starts at lag zero."""
        offset, results = {
            "full": (0, length + (taps - 1)),
            "same": ((taps - 1) // 2, length),
            "valid": (taps - 1, length - (taps - 1)),
            "circular": (correlates * (taps - 1), maximum(length, taps)),
        }[mode]
        return cls(length, taps, offset, results)

    @property
    def single_block(self) -> Number:
        """The shortest block that does a linear convolution at once, wrapping around only onto what is dropped."""
        return maximum(self.length + (self.taps - 1) - self.offset, self.offset + self.results, self.taps)


class Blocks(NamedTuple):
    count: Number
    hop: Number  # the results of each
    lead: Number  # the elements before them, which the wrap-around spoils


@dataclass(frozen=True)
class OverlapSave:
    axes: Sequence[Axis]
    spans: Sequence[Span]
    real: bool
    circular: bool
    inner: int
    signals: Selection | None  # Both are None if there is one filter.
    filters: Selection | None

    def _is_real(self, dim: int) -> bool:
        """Whether an axis has real data. Only the last can, since it is transformed first."""
        return self.real and dim == len(self.axes) - 1

    def size(self, dim: int) -> int:
        """The elements in a block."""
        return self.axes[dim].length * (1 + self._is_real(dim))

    @property
    def holds_taps(self) -> bool:
        return all(self.size(dim) >= span.taps for dim, span in enumerate(self.spans))

    @property
    def spectrum_points(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    def _is_period(self, dim: int) -> bool:
        return self.circular and not self._is_real(dim) and self.size(dim) == self.spans[dim].results

    def blocks(self, dim: int) -> Blocks:
        span, size = self.spans[dim], self.size(dim)
        if self._is_period(dim):
            return Blocks(1, size, 0)
        lead = round_up(span.taps - 1, _ALIGNMENT if size - span.taps >= 16 * _ALIGNMENT else 1)
        is_single = False if self.circular else span.single_block <= size
        hop = where(is_single, span.results, size - lead)
        return Blocks(ceil_div(span.results, hop), hop, where(is_single, span.offset, lead))

    def _plain(self, array: str, dim: int) -> Layout:
        return Layout(array, self.axes[dim].length, length=self.axes[dim].length)

    def _framed(self, array: str, dim: int, framing: Framing, *, is_load: bool) -> Layout:
        n = self.axes[dim].length
        if self._is_real(dim):
            callback = Callback(Part(), Part(f"{{n}} + {n}"), Twiddles(4 * n, -1 if is_load else 1), framing)
        else:
            callback = Callback(framing=framing, complex_elements=True)
        return Layout(array, self.size(dim), length=n, callback=callback)

    def _source(self, array: str, dim: int) -> Layout:
        span, (count, hop, lead) = self.spans[dim], self.blocks(dim)
        selection, is_period = self.signals if array == "x" else None, self._is_period(dim)
        if is_period and span.length == span.results and not selection:
            return self._plain(array, dim)
        framing = Framing(count, hop, 0 if is_period else span.offset - lead, span.length)
        framing = framing._replace(selection=selection, rows=math.prod(s.length for s in self.spans[:dim]))
        if self.circular and not is_period:
            framing = framing._replace(boundary="wrap", period=span.results)
        return self._framed(array, dim, framing, is_load=True)

    def _target(self, array: str, dim: int) -> Layout:
        if self._is_period(dim):
            return self._plain(array, dim)
        count, hop, lead = self.blocks(dim)
        return self._framed(array, dim, Framing(count, hop, 0 - lead, self.spans[dim].results), is_load=False)

    def _inner(self, dim: int) -> int:
        """The stride of an axis in elements, once the later axes have been cut into blocks and transformed."""
        return self.inner * math.prod(
            self.blocks(d).count * self.axes[d].length for d in range(dim + 1, len(self.axes))
        )

    def _filter(self) -> Filter:
        columns, stride = [Digit(self.inner, 0)], 1
        for dim in range(len(self.axes) - 1, 0, -1):
            columns += [Digit(self.axes[dim].length, stride), Digit(self.blocks(dim).count, 0)]
            stride *= self.axes[dim].length
        selection = self.filters and self.filters._replace(repeats=self.filters.repeats * self.blocks(0).count)
        return Filter(self.spectrum_points, stride, tuple(columns), selection)

    def passes(self) -> list[Pass]:
        rank, passes = len(self.axes), list[Pass]()
        arrays = ["x", *itertools.islice(itertools.cycle(["even", "odd"]), 2 * rank - 2), "out"]
        for step, (source, target) in enumerate(itertools.pairwise(arrays), 1 - rank):
            axis, dim, inner = self.axes[abs(step)], abs(step), self._inner(abs(step))
            if step < 0:
                found = forward_passes(axis, self._source(source, dim), self._plain(target, dim), 1, inner)
            elif step > 0:
                found = backward_passes(axis, self._plain(source, dim), self._target(target, dim), 1, inner)
            else:
                ends = self._source(source, 0), self._plain("work", 0), self._target(target, 0)
                found = convolving_passes(axis, *ends, 1, inner, filter=self._filter())
            rows = math.prod(span.length if step < 0 else span.results for span in self.spans[:dim])
            passes += [pass_._replace(sequences=rows * self.blocks(dim).count) for pass_ in found]
        return passes

    def filter_passes(self) -> list[Pass]:
        """The passes that make the filter's spectrum. They transform `h` as one block, and scale for the inverse."""
        rank, passes = len(self.axes), list[Pass]()
        arrays = ["h", *itertools.islice(itertools.cycle(["filter_even", "filter_odd"]), rank - 1), "filter"]
        for dim, (array, target) in zip(reversed(range(rank)), itertools.pairwise(arrays), strict=True):
            span, framing = self.spans[dim], Framing(1, 0, 0, self.spans[dim].taps)
            if self._is_period(dim):  # The results cannot be offset, so the filter is rotated.
                framing = framing._replace(start=span.offset, boundary="wrap", period=span.results)
            source = self._framed(array, dim, framing, is_load=True)
            if array == "h" and source.callback:
                divided = source.callback.with_parts(lambda part: part.times(f"((real)1 / {self.spectrum_points})"))
                source = source._replace(callback=divided)
            inner, rows = math.prod(x.length for x in self.axes[dim + 1 :]), math.prod(s.taps for s in self.spans[:dim])
            found = forward_passes(self.axes[dim], source, self._plain(target, dim), 1, inner)
            passes += [pass_._replace(sequences=rows) for pass_ in found]
        return passes
