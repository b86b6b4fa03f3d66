"""Operand packing for tensor cores: the passes that run first, where the mainloop cannot read an operand as it is.

`cp.async` and TMA need rows that start on 16-byte boundaries, so a misaligned 16-bit operand is copied. Only in 16 bits
does `wgmma` read both layouts. In other types, an operand that is misaligned or in the wrong one gets a K-major copy.

In `split` precision, each float32 becomes a high and a low float16, after its row of A or column of B is scaled by a
power of two. Runs of 16 high and 16 low parts alternate along K, so the mainloop sees a float16 product of twice the K.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from autotune.backends.device import Device
from autotune.kernels.coefficients import Gpu, Packing as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.operand import ANY_SHAPE, Operand, Shape
from autotune.kernels.plan import Arguments, Integer, Launch, Pointer, integers

_THREADS = 256
_RUN = 16  # of K, in one part
_EDGE_ROOM = 128  # elements
SQUARE = 32  # A block of a transposing pass takes a square of this side, and one of `split` twice that.
_SPLIT_SHAPE = ANY_SHAPE._replace(k=2 * round_up(ANY_SHAPE.k, _RUN))


def packing_pass(
    name: str,
    threads: int,
    common: Arguments,
    outputs: dict[str, str],
    numbers: dict[Operand, dict[str, Number]],
    **values: bool,
) -> Launch:
    """One launch for several operands, each with its own `numbers`. Among them, "blocks" is its share of the grid.

    `outputs` gives the C type of each workspace that is written for an operand, or nothing for the operand's own type.
    """
    arguments = integers(k=ANY_SHAPE.k) | common
    for x, own in numbers.items():
        suffix, own = f"_{x.name}", {"extent": x.extent(ANY_SHAPE)} | own
        pointers = {array + suffix: Pointer(array + suffix, ctype or x.ctype) for array, ctype in outputs.items()}
        arguments |= x.arguments | pointers | {key + suffix: Integer(value) for key, value in own.items()}
    template, given = f"gemm/{name}.j2", {"operands": list(numbers), "side": SQUARE, **values}
    blocks = sum(own["blocks"] for own in numbers.values())
    return Launch(name=name, template=template, values=given, arguments=arguments, blocks=blocks, threads=threads)


def square_count(x: Operand) -> Number:
    return x.matrices * ceil_div(x.extent(ANY_SHAPE), SQUARE) * ceil_div(ANY_SHAPE.k, SQUARE)


def transposed_copy(x: Operand, *, k_major: bool) -> Operand:
    """The operand as `transposing_pass` leaves it."""
    return replace(x, row_major=k_major == (x.name == "a")).packed(ANY_SHAPE, lambda length: round_up(length, SQUARE))


def transposing_pass(copies: dict[Operand, Operand], pdl: Arguments) -> Launch:
    numbers = {x: {"packed_ld": copy.ld, "blocks": square_count(x)} for x, copy in copies.items()}
    return packing_pass("transpose", 128, pdl, {"packed": ""}, numbers, k_major=any(x.k_major for x in copies.values()))


class Packing:
    """`operands` are A and B as the mainloop reads them, and `shape` is the product that it then sees."""

    def __init__(
        self, device: Device, given: Sequence[Operand], *, split: bool, in_place: bool, tma: bool, k_major: str
    ) -> None:
        """`k_major` has the names of the operands that the mainloop reads only in that layout."""
        self._device, self.split, self._transposes = device, split, bool(k_major)
        self.shape = _SPLIT_SHAPE if split else ANY_SHAPE
        if self._transposes:
            copied = [x for x in given if not x.aligned or (x.name in k_major and not x.k_major)]
            self.packed = {x: transposed_copy(x, k_major=True) for x in copied}
        else:
            copied = [x for x in given if split or (x.itemsize == 2 and not x.aligned and not in_place)]
            self.packed = {x: _packed(x, split, tma and not (split or x.k_major)) for x in copied}
        self.operands = [self.packed.get(x, x) for x in given]

    def seconds(self, shape: Shape) -> Number:
        if not self.packed:
            return 0.0
        size = 1.0 * shape.batch * shape.k * sum(x.extent(shape) * x.itemsize for x in self.packed)
        uncached = where(size > Gpu.l2_bytes / 2, Cost.uncached, 0)
        traffic = size * ((Cost.split_traffic if self.split else Cost.traffic) + uncached)
        launches = Cost.split_launch if self.split else Cost.launch
        return launches * Gpu.launch_seconds + traffic / self._device.bandwidth

    @property
    def workspaces(self) -> dict[str, Number]:
        sizes = {}
        for given, packed in self.packed.items():
            rows = given.matrices * given.extent(ANY_SHAPE)
            sizes[packed.array] = packed.elements(self.shape) * packed.itemsize
            if self.split:
                sizes |= {packed.scales: 4 * rows, f"amax_{given.name}": 4 * rows * self._amax_parts(given)}
        return sizes

    @property
    def guard(self) -> Number:
        """The passes count vectors in 32 bits."""
        fits: Number = True
        for packed in self.packed.values():
            fits &= (packed.elements(self.shape) < 2**34) & (maximum(*packed.stored_shape(self.shape)) < 2**30)
        return fits

    def _amax_parts(self, given: Operand) -> Number:
        """The parts of K whose largest magnitudes are found in parallel. A K-major operand needs no pass for them."""
        strips = given.matrices * ceil_div(given.extent(ANY_SHAPE), 32)
        return 0 if given.k_major else minimum(ceil_div(ANY_SHAPE.k, 256), ceil_div(8 * self._device.units, strips), 32)

    def launches(self, pdl: Arguments) -> list[Launch]:
        """Each pass is one launch, whose blocks are shared out between the operands."""
        if self._transposes and self.packed:
            return [transposing_pass(self.packed, pdl)]
        passes: dict[str, dict[Operand, Number]] = {"repack": {}, "amax": {}, "split": {}}
        for x in sorted(self.packed, key=lambda x: self.split and x.k_major):
            (rows, length), extent = x.stored_shape(ANY_SHAPE), x.extent(ANY_SHAPE)
            if not self.split:
                passes["repack"][x] = ceil_div(x.matrices * rows * ceil_div(length, 8), _THREADS)
            elif x.k_major:
                passes["split"][x] = x.matrices * extent
            else:
                passes["amax"][x] = x.matrices * ceil_div(extent, 32) * self._amax_parts(x)
                passes["split"][x] = x.matrices * ceil_div(extent, 2 * SQUARE) * ceil_div(ANY_SHAPE.k, 2 * SQUARE)
        outputs = {"packed": "ushort"} | ({"exponents": "int", "amax": "uint"} if self.split else {})
        numbers = {name: {x: self._numbers(x, count) for x, count in grid.items()} for name, grid in passes.items()}
        return [packing_pass(name, _THREADS, pdl, outputs, numbers[name]) for name in passes if passes[name]]

    def _numbers(self, x: Operand, blocks: Number) -> dict[str, Number]:
        numbers = {"matrices": x.matrices, "packed_ld": self.packed[x].ld, "blocks": blocks}
        return numbers | ({"k_parts": self._amax_parts(x)} if self.split else {})


@lru_cache(maxsize=256)
def _packed(given: Operand, split: bool, for_edge_tiles: bool) -> Operand:
    """Describes an operand's packed copy.

    All but the shortest rows start on cache lines. With `for_edge_tiles`, long ones have room for the last tile.
    """

    def padded(length: Number) -> Number:
        lines = round_up(length, where(length > 32, 64, 8))
        return lines + where(length > 4 * _EDGE_ROOM, _EDGE_ROOM, 0) if for_edge_tiles else lines

    packed = given.packed(_SPLIT_SHAPE if split else ANY_SHAPE, padded)
    return replace(packed, dtype="float16", scales=f"exponents_{given.name}") if split else packed
