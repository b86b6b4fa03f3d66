"""A tile is one block's part of a pass: a few sub-FFTs in shared memory, and the stages of butterflies over them.

A point's index has a digit per radix, and each stage transforms one digit. As in Stockham's algorithm the output is in
natural order, but with no second buffer: butterflies work in place, and the last stage reads in digit-reversed order.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autotune.backends.device import ITEMSIZE
from autotune.kernels.fft import tables
from autotune.kernels.fft.passes import Digit, Digits, Pass, row_major_strides
from autotune.kernels.plan import Arguments, Constant, Pointer, integers


class Stage(NamedTuple):
    """In shared memory, butterfly `j` of an FFT has its points `stride` apart from `offsets(j)`. Radix 1 is a copy.

    In the first and last stages, point `t` of butterfly `j` is point `j + t * butterflies` of the FFT.
    """

    radix: int
    butterflies: int  # per FFT
    offsets: Digits | str  # a string names a lookup table
    stride: int = 0
    columns: int = 1  # point t's twiddle is root `t * (j % columns)` of order `radix * columns`
    twiddles_first: bool = False
    backward: bool = False
    convolves: bool = False  # whether it transforms, multiplies by the filter, and transforms back
    starts_fft: bool = False  # whether it is the first stage that is not a staging copy
    ends_fft: bool = False
    r2c: bool = False

    @property
    def table(self) -> str:
        return f"twiddles{self.radix}x{self.columns}"


@dataclass(frozen=True)
class Tile:
    pass_: Pass
    real_dtype: str
    twiddles: str  # "table" looks up all; "products" looks up powers of two and multiplies; "computed" uses sincospi
    ffts: int = 1
    threads: int = 1
    staged: tuple[bool, bool] = (False, False)  # whether input, and output, have a copy stage of their own
    padding: int = 0  # points added to the stride of the slowest digit
    fft_padding: int = 0  # points added to the stride between FFTs

    @functools.cached_property
    def _digits(self) -> Digits:
        """The layout of one FFT in shared memory, slowest digit first."""
        slowest, *strides = row_major_strides(radices := self.pass_.fft.radices)
        return tuple(map(Digit, radices, [slowest + self.padding, *strides]))

    @property
    def dc_offset(self) -> int:
        """The offset just past a convolution's points, where Rader's algorithm keeps point zero."""
        return math.prod(self._digits[0])

    @property
    def fft_stride(self) -> int:
        return (self.dc_offset + (self.pass_.fft.method == "rader")) * self.pass_.fft.cofactor + self.fft_padding

    @property
    def shared_points(self) -> int:
        return self.ffts * self.fft_stride if len(self.stages) > 1 and not self.pass_.r2c_only else 0

    def _radix_stage(self, i: int) -> Stage:
        """The stage that transforms digit `i`.

        Threads follow global memory's order: the untransformed digits or, in the last stage, the finished ones.
        """
        digits, fft = self._digits, self.pass_.fft
        others = digits[:i] + digits[i + 1 :]
        offsets = (*(others if i == len(others) else others[::-1]), Digit(fft.cofactor, self.dc_offset + 1))
        radix, stride = digits[i]
        butterflies, columns = fft.radix_product // radix * fft.cofactor, math.prod(fft.radices[i + 1 :])
        return Stage(radix, butterflies, offsets, stride, columns, backward=self.pass_.backward)

    @functools.cached_property
    def stages(self) -> list[Stage]:
        pass_, fft = self.pass_, self.pass_.fft
        stages = [self._radix_stage(i) for i in range(len(fft.radices))]
        if pass_.convolves:
            *forward, middle = stages
            backward = [stage._replace(backward=True, twiddles_first=True) for stage in reversed(forward)]
            stages = [*forward, middle._replace(convolves=True), *backward]
        if rader := fft.method == "rader":
            prime = fft.radix_product + 1
            columns = prime if fft.cofactor > 1 else 1
            stages.append(Stage(fft.cofactor, prime, "rader_out", self.dc_offset + 1, columns, twiddles_first=True))
        stages[0] = stages[0]._replace(starts_fft=True)
        stages[-1] = stages[-1]._replace(ends_fft=True)
        if rader or self.staged[0]:
            stages.insert(0, Stage(1, fft.length, "rader_in" if rader else self._digits[::-1]))
        if (pass_.r2c or self.staged[1]) and rader and fft.cofactor == 1 and pass_.columns == 1:
            stages.pop()  # a mere copy, which the stage added below replaces
        outputs: Digits | str = "rader_out" if rader else self._digits[:: -1 if pass_.convolves else 1]
        if pass_.r2c:
            stages.append(Stage(1, fft.length // 2 + 1, outputs, r2c=True))
        elif self.staged[1]:
            stages.append(Stage(1, fft.length, outputs))
        return stages

    def is_strided(self, i: int) -> bool:
        """Whether consecutive threads take consecutive FFTs in stage `i`, and not consecutive butterflies."""
        source, target = map(self.pass_.is_strided, (self.pass_.source, self.pass_.target))
        return source if i == 0 else target if i == len(self.stages) - 1 else source and target

    def is_flat_copy(self, i: int) -> bool:
        """Whether stage `i` only copies the tile to or from one contiguous range of global memory."""
        pass_, stage = self.pass_, self.stages[i]
        layout = pass_.target if i else pass_.source
        dense = not pass_.is_strided(layout) and pass_.sub_ffts == 1 and layout.extent == pass_.fft.length
        return dense and layout.plain and stage.radix == 1 and not stage.r2c and (i == 0) != (i == len(self.stages) - 1)

    @staticmethod
    def offset(index: str, digits: Digits | str) -> str:
        """The C expression for the offset of `index`."""
        if isinstance(digits, str):
            return f"TABLE({digits}, {index})"
        terms, below, digits = [], 1, _coalesce(digits)
        for i, (size, stride) in enumerate(digits, 1):
            digit = index + (f" / {below}" if below > 1 else "") + (f" % {size}" if i < len(digits) else "")
            terms += [f"{digit} * {stride}" if stride > 1 else digit] if stride else []
            below *= size
        return " + ".join(terms) or "0"

    @functools.cached_property
    def tables(self) -> dict[str, Constant]:
        twiddles = {} if self.twiddles == "computed" else self._twiddle_tables()
        for side, layout in self.pass_.ends.items():
            if layout.callback and layout.callback.twiddles:
                count = layout.length + 1
                twiddles[f"{side}_twiddles"] = self._table(
                    count, tables.callback_twiddles, *layout.callback.twiddles, count
                )
        return twiddles | self._convolution_tables()

    @property
    def arguments(self) -> Arguments:
        """What the pass needs beside its two arrays: its tables, and the inputs of its callbacks and its filter."""
        found: Arguments = dict(self.tables)
        for side, layout in self.pass_.ends.items():
            found |= layout.callback.arguments(side) if layout.callback else {}
        if given := self.pass_.filter:
            found["filter"] = Pointer("filter", "const real2")
            if selection := given.selection:
                found |= integers(filter_repeats=selection.repeats, filter_count=selection.count)
        return found

    def _table(self, points: int, make: Callable[..., np.ndarray], *arguments: Hashable) -> Constant:
        return Constant(make, (*arguments, self.real_dtype), "const real2", 2 * points * ITEMSIZE[self.real_dtype])

    def _twiddles(self, order: int, multipliers: Sequence[int], columns: int) -> Constant:
        return self._table(len(multipliers) * columns, tables.twiddles, order, multipliers, columns)

    def _chirp(self, length: int) -> Constant:
        return self._table(length, tables.chirp, length)

    def _chirp_filter(self, length: int, passes: Sequence[int]) -> Constant:
        return self._table(math.prod(passes), tables.chirp_filter, length, passes)

    def _twiddle_tables(self) -> dict[str, Constant]:
        found, pass_, columns = {}, self.pass_, self.pass_.columns
        for stage in self.stages:
            powers = tuple(2**bit for bit in range((stage.radix - 1).bit_length()))
            if stage.columns > 1:
                rows = range(1, stage.radix) if self.twiddles == "table" else powers
                found[stage.table] = self._twiddles(stage.radix * stage.columns, rows, stage.columns)
            if columns > 1 and (stage.starts_fft if pass_.backward else stage.ends_fft):
                rows = (*range(stage.butterflies), *(power * stage.butterflies for power in powers))
                found["pass_twiddles"] = self._twiddles(pass_.fft.length * columns, rows, columns)
        if pass_.r2c or pass_.source.storage == "c2r":
            n = pass_.source.length
            found["real_twiddles"] = self._twiddles(2 * n, (1,), (n // 2 if pass_.r2c else n) + 1)
        return found

    def _convolution_tables(self) -> dict[str, Constant]:
        pass_, fft = self.pass_, self.pass_.fft
        if pass_.source.chirped or pass_.target.chirped:
            return {"chirp": self._chirp(pass_.source.length)}
        if pass_.convolution:
            return {"filter": self._chirp_filter(pass_.source.length, pass_.convolution)}
        if fft.method == "bluestein":
            spectrum = self._chirp_filter(fft.length, (fft.radix_product,))
            return {"chirp": self._chirp(fft.length), "filter": spectrum}
        if fft.method == "rader":
            prime, run = fft.radix_product + 1, math.prod(fft.radices[1:])
            geometry = prime, fft.cofactor, run, self.padding, self.ffts, self.fft_stride
            offset_bytes = 2 * self.ffts * prime * fft.cofactor
            return {
                "rader_in": Constant(tables.rader_offsets, (*geometry, False), "const ushort", offset_bytes),
                "rader_out": Constant(tables.rader_offsets, (*geometry, True), "const ushort", offset_bytes),
                "filter": self._table(prime - 1, tables.rader_filter, prime),
            }
        return {}


def _coalesce(digits: Digits) -> Digits:
    """Merges contiguous digits and drops those of size one. The offsets stay the same."""
    merged: list[Digit] = []
    for size, stride in digits:
        if merged and stride == math.prod(merged[-1]):
            merged[-1] = Digit(merged[-1].size * size, merged[-1].stride)
        elif size > 1:
            merged.append(Digit(size, stride))
    return tuple(merged)
