"""A matrix in an `.npy` file, read and written a block at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autotune.formats import matrices

_GROUP = 16  # blocks along each side of a square that is finished before the next
_TRANSPOSED_ROWS = 64  # at a time, so that they stay in the processor's cache

Block = tuple[int, int]  # its first row and column


class Layout(NamedTuple):
    rows: int
    columns: int
    side: int
    square: bool  # then a block above the diagonal also gives its mirror image

    def blocks(self) -> list[Block]:
        """Neighbours in both directions follow soon, so the system writes long runs of the file."""
        tops, reach = range(0, self.rows, self.side), _GROUP * self.side
        blocks = ((top, left) for top in tops for left in range(top * self.square, self.columns, self.side))
        return sorted(blocks, key=lambda block: (block[0] // reach, block[1] // reach))

    def shape(self, block: Block) -> tuple[int, int]:
        return min(self.side, self.rows - block[0]), min(self.side, self.columns - block[1])

    def is_mirrored(self, block: Block) -> bool:
        return self.square and block[0] != block[1]

    def samples(self, block: Block) -> tuple[range, range]:
        """Of its rows and of its columns. Columns that are not the rows follow them in the collection."""
        top, left, (height, width) = block[0], block[1] + self.rows * (not self.square), self.shape(block)
        return range(top, top + height), range(left, left + width)


class Cells:
    """It holds no open file, so any process of this machine may be given it."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout, self._header = path, layout, matrices.npy_header(layout.rows, layout.columns)

    def lay_out(self) -> None:
        """What is there stays, and the rest is a hole."""
        with self.path.open("r+b") as file:
            file.write(self._header)
            file.truncate(self._offset(self.layout.rows, 0))

    def write(self, block: Block, distances: np.ndarray) -> None:
        with matrices.writing(self.path):
            self._transfer(block, distances, writing=True)
            if self.layout.is_mirrored(block):
                self._transfer(block[::-1], _transposed(distances), writing=True)

    def read(self, corner: Block, shape: Sequence[int]) -> np.ndarray:
        distances = np.empty(shape, "<f4")
        self._transfer(corner, distances, writing=False)
        return distances

    def has_mirror_image(self, block: Block, distances: np.ndarray) -> bool:
        return np.array_equal(self.read(block[::-1], distances.T.shape), _transposed(distances))

    def _transfer(self, corner: Block, distances: np.ndarray, *, writing: bool) -> None:
        with self.path.open("r+b") as file:
            move = file.write if writing else file.readinto
            for row, values in enumerate(distances, corner[0]):
                file.seek(self._offset(row, corner[1]))
                move(values.data)

    def _offset(self, row: int, column: int) -> int:
        return len(self._header) + 4 * (row * self.layout.columns + column)


def _transposed(block: np.ndarray) -> np.ndarray:
    result = np.empty(block.shape[::-1], block.dtype)
    for top in range(0, len(block), _TRANSPOSED_ROWS):
        result[:, top : top + _TRANSPOSED_ROWS] = block[top : top + _TRANSPOSED_ROWS].T
    return result
