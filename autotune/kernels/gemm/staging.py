"""How a block's threads share the copying of one operand's tile into shared memory."""

from dataclasses import dataclass
from functools import cached_property

from autotune.kernels.expr import ceil_div

_SECTOR = 32  # bytes that memory delivers at once


@dataclass(frozen=True, kw_only=True)
class TileCopy:
    """The tile is `lines` runs of `length` contiguous elements. Threads stand in a grid, `across` to a line."""

    name: str
    side: int  # the tile's M or N
    depth: int  # its K
    along_k: bool  # whether lines run along K in global memory
    transposed: bool  # whether lines become columns in shared memory
    width: int  # elements in one access
    itemsize: int
    pad: int
    threads: int
    shifted: bool = False  # whether a line comes in the aligned vectors that it straddles, and so lies a little late

    @property
    def lines(self) -> int:
        return self.side if self.along_k else self.depth

    @property
    def length(self) -> int:
        return (self.depth if self.along_k else self.side) + self.width * self.shifted

    @property
    def k_inner(self) -> bool:
        """Whether K is the contiguous dimension in shared memory."""
        return self.along_k and not self.transposed

    @property
    def pitch(self) -> int:
        return (self.depth if self.k_inner else self.side) + self.pad

    @property
    def size(self) -> int:
        return (self.side if self.k_inner else self.depth) * self.pitch

    @cached_property
    def across(self) -> int:
        """Use whole sectors, then few passes. Transposing stores collide in the banks if they take more than one."""
        accesses = self.length // self.width

        def cost(across: int) -> tuple[bool, int, int]:
            passes = accesses // across * ceil_div(self.lines, self.threads // across)
            return across * self.width * self.itemsize < _SECTOR, passes, across if self.transposed else -across

        return min((across for across in range(1, min(accesses, self.threads) + 1) if accesses % across == 0), key=cost)

    @property
    def down(self) -> int:
        return self.threads // self.across

    @property
    def passes_down(self) -> int:
        return int(ceil_div(self.lines, self.down))

    @property
    def passes_across(self) -> int:
        return self.length // self.width // self.across

    @property
    def even(self) -> bool:
        """Whether every thread has work in every pass."""
        return self.threads % self.across == 0 and self.lines % self.down == 0
