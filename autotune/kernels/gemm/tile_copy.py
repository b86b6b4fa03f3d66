"""How a block's threads share the copying of an operand's tile from global to shared memory."""

from dataclasses import dataclass
from functools import cached_property

from autotune.kernels.expr import ceil_div
from autotune.kernels.gemm.operand import Operand

_SECTOR = 32  # bytes that memory delivers at once


@dataclass(frozen=True)
class TileCopy:
    """In global memory the tile is `rows` contiguous runs of `length` elements, which a grid of threads walks."""

    operand: Operand
    extent: int  # the tile's M or N
    tile_k: int
    width: int  # elements in one access
    pad: int  # elements added to each row in shared memory
    threads: int
    transposed: bool = False  # whether rows become columns in shared memory
    shifted: bool = False  # whether a misaligned row is copied as the aligned vectors that it straddles
    parts: int = 1  # 2 if each row of complex numbers becomes a row of real parts and a row of imaginary ones

    @property
    def rows(self) -> int:
        return self.extent if self.operand.k_major else self.tile_k // self.parts

    @property
    def length(self) -> int:
        return (self.tile_k if self.operand.k_major else self.extent) + self.width * self.shifted

    @property
    def smem_k_major(self) -> bool:
        return self.operand.k_major and not self.transposed

    @property
    def smem_ld(self) -> int:
        return (self.tile_k if self.smem_k_major else self.extent // self.parts) + self.pad

    @property
    def smem_size(self) -> int:
        return (self.extent if self.smem_k_major else self.tile_k) * self.smem_ld

    @cached_property
    def threads_x(self) -> int:
        """The threads along a row of the tile.

        It prefers whole sectors, then few passes, then a narrow grid if it transposes, to avoid bank conflicts.
        """
        accesses = self.length // self.width

        def cost(x: int) -> tuple[bool, int, int]:
            passes = accesses // x * ceil_div(self.rows, self.threads // x)
            return x * self.width * self.operand.itemsize < _SECTOR, passes, x if self.transposed else -x

        widths = range(self.parts, min(accesses, self.threads) + 1, self.parts)
        return min((x for x in widths if accesses % x == 0), key=cost)

    @property
    def threads_y(self) -> int:
        return self.threads // self.threads_x

    @property
    def passes_y(self) -> int:
        return int(ceil_div(self.rows, self.threads_y))

    @property
    def elements_per_thread(self) -> int:
        return self.passes_y * self.length // self.threads_x

    @property
    def even(self) -> bool:
        """Whether every thread has work in every pass."""
        return self.threads % self.threads_x == 0 and self.rows % self.threads_y == 0
