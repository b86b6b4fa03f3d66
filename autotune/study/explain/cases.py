"""The cases that GEMM experiments time. They differ in their sizes or in their leading dimensions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from autotune.kernels.expr import ceil_div, round_up
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.gpu_variant import GpuVariant
from autotune.kernels.gemm.operand import ALIGNMENT, Shape
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.scheduler import TileSchedule
from autotune.kernels.gemm.variant import GemmVariant

CACHE_LINE = 128  # bytes
_SIDES = Shape(*Shape._fields)


class Case(NamedTuple):
    """A product, and the leading dimensions of A, B and C."""

    problem: GemmProblem
    lds: tuple[int, ...]

    @classmethod
    def of(cls, problem: GemmProblem, pad: Callable[[int], int] = int, /, **sides: int) -> "Case":
        """`pad` gives a leading dimension from the length of a row in memory. A gate's width is made even."""
        sides["n"] = round_up(sides.get("n", problem.n), problem.b_parts)
        problem = replace(problem, **sides)
        lds = tuple(pad(problem.stored_shape(x)[1]) for x in problem.operands)
        aligned = (name for name, ld in zip("abc", lds, strict=True) if ld * problem.itemsize % ALIGNMENT == 0)
        return cls(replace(problem, aligned="".join(aligned)), lds)

    def __str__(self) -> str:
        """Prints the problem and its leading dimensions, which imply its alignment."""
        return f"{replace(self.problem, aligned=self.problem.dense_alignment)}, ld {' '.join(map(str, self.lds))}"

    @property
    def plain(self) -> "Case":
        """What a library computes in its place. Without a gate, C is twice as wide."""
        lda, ldb, ldc = self.lds
        return Case(GEMM.plain(self.problem), (lda, ldb, ldc * self.problem.b_parts))

    @property
    def sizes(self) -> dict[str, int]:
        sizes = self.problem.shape._asdict()
        for x, ld in zip(self.problem.operands, self.lds, strict=True):
            sizes |= {f"ld{x.name}": ld, f"stride_{x.name}": ld * self.problem.stored_shape(x)[0]}
        return sizes


def aligned(problem: GemmProblem) -> Case:
    return Case.of(problem, lambda length: round_up(length, ALIGNMENT // problem.itemsize))


def contiguous_sides(problem: GemmProblem) -> dict[str, int]:
    """Returns those of M, N and K along which some operand is contiguous."""
    return {side: getattr(problem, side) for side in sorted(x.stored_shape(_SIDES)[1] for x in problem.operands)}


def whole_vectors(problem: GemmProblem) -> Case:
    width = ALIGNMENT // problem.itemsize
    return Case.of(problem, **{name: round_up(side, width) for name, side in contiguous_sides(problem).items()})


def staggered(problem: GemmProblem, **sides: int) -> Case:
    """Pads rows to an odd number of cache lines, so that they start on a line and spread over all the cache's sets."""
    line = CACHE_LINE // problem.itemsize
    return Case.of(problem, lambda length: (ceil_div(length, line) | 1) * line, **sides)


def nearest_fast(problem: GemmProblem) -> GemmProblem:
    """Rounds each side to the nearest multiple of 128, or of a smaller power of two if it is short."""

    def rounded(side: int) -> int:
        step = min(128, 1 << side.bit_length() - 1)
        return (side + step // 2) // step * step

    return Case.of(problem, **{name: rounded(getattr(problem, name)) for name in "mnk"}).problem


class Tiling(NamedTuple):
    """A kernel's tile in M, N and K, and the number of tiles in a wave, which is 0 if it has no waves."""

    m: int
    n: int
    k: int
    wave: int
    splits: bool = False  # whether the last wave's tiles may be split along K

    @classmethod
    def of(cls, variant: GemmVariant) -> "Tiling":
        """The variant's tiling. A CPU splits work evenly among its cores, so only its register tile leaves an edge."""
        if isinstance(variant, GpuVariant):
            return cls(*variant.tile, variant.processors, variant.values.get("split_k", 1) != 1)
        values = variant.values
        rows = values.get("micro_m", 1)
        columns = values.get("micro_n", values.get("micro_vectors", 1) * getattr(variant, "lanes", 1))
        return cls(columns, rows, 1, 0) if values.get("flip") else cls(rows, columns, 1, 0)

    def counts(self, problem: GemmProblem) -> Sequence[int]:
        """Counts the tiles in M and in N, and the K iterations."""
        return TileSchedule.of(problem.shape, self[:3], wave=1)[:3]

    def tiles(self, problem: GemmProblem) -> int:
        return int(TileSchedule.of(problem.shape, self[:3], wave=1).whole_tiles)

    def whole_tiles(self, problem: GemmProblem) -> Case:
        m, n, k = (count * tile for count, tile in zip(self.counts(problem), self[:3], strict=True))
        return staggered(problem, m=m, n=n, k=k)

    def whole_waves(self, problem: GemmProblem) -> Case:
        """Keeps the number of waves, and fills them as far as a product of about this shape can."""
        (tiles_m, _, k_iters), tiles = self.counts(problem), self.tiles(problem)
        slots = round_up(tiles, self.wave) // problem.batch if self.wave else 0  # for the tiles of one batch item
        if slots * problem.batch <= tiles:
            return self.whole_tiles(problem)
        rows = range(max(1, tiles_m // 3), min(slots, 12 * tiles_m) + 1)
        best = max(rows, key=lambda count: count * (slots // count) / slots - 0.002 * abs(count / tiles_m - 1))
        return staggered(problem, m=best * self.m, n=slots // best * self.n, k=k_iters * self.k)

    def smallest(self, problem: GemmProblem) -> Case:
        return staggered(problem, m=min(self.m, 8), n=min(self.n, 8), k=min(self.k, 8), batch=1)
