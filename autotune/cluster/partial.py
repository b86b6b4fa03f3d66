"""A matrix that arrives in blocks, in a hidden folder beside its output, where it outlasts a kill."""

import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BufferedRandom, FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from autotune.errors import InputError
from autotune.formats import matrices

_GROUP = 16  # blocks along each side of a square that is finished before the next
_STRIPE_BYTES = 2**24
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


class PartialMatrix:
    """An `.npy` file with holes, and a journal of the blocks in it. Their checksums make syncing needless."""

    def __init__(self, path: Path, folder: Path, layout: Layout, matrix: BufferedRandom, journal: FileIO) -> None:
        self._path, self._folder, self.layout, self._matrix, self._journal = path, folder, layout, matrix, journal
        self._header = matrices.npy_header(layout.rows, layout.columns)

    def resume(self, digest: str) -> set[Block]:
        """The blocks that were finished for these inputs, and are still as they were written."""
        layout, heading = self.layout, f"{digest} {self.layout}\n".encode()
        self._journal.seek(0)
        if self._journal.readline() != heading:
            self._matrix.truncate(0)
            self._journal.truncate(0)
            self._journal.write(heading)
            self._journal.seek(len(heading))
        listed = {(int(t), int(c)): int(s) for t, c, s in re.findall(rb"(?m)^(\d+) (\d+) (\d+)$", self._journal.read())}
        cells = layout.rows * layout.columns
        held = sum(4 * (1 + (layout.square and b[0] != b[1])) * int(np.prod(layout.shape(b))) for b in listed)
        text = 0 if matrices.is_binary(self._path) else matrices.least_bytes(self._path, cells)
        matrices.require_room(self._path, 4 * cells - held + text)
        self._matrix.write(self._header)
        self._matrix.truncate(len(self._header) + 4 * cells)
        return {block for block in layout.blocks() if block in listed and self._is_intact(block, listed[block])}

    def store(self, block: Block, distances: np.ndarray, checksum: int) -> None:
        with matrices.writing(self._path):
            self._transfer(self._matrix.write, block, distances)
            if self._is_mirrored(block):
                self._transfer(self._matrix.write, block[::-1], _transposed(distances))
            self._matrix.flush()
            self._journal.write(b"\n%d %d %d" % (*block, checksum))

    def publish(self, rows: Sequence[str], columns: Sequence[str], report: Callable[[int], None]) -> None:
        """`report` is told of the rows that have become text."""
        path, square = self._path, self.layout.square
        if matrices.is_binary(path):
            self._matrix.close()
            matrices.adopt_npy(path, self._folder / "matrix", rows, columns, square=square)
        else:
            height, draft = max(1, _STRIPE_BYTES // (4 * len(columns))), self._folder / "text"
            draft.unlink(missing_ok=True)
            with matrices.matrix_writer(path, rows, columns, square=square, draft=draft) as write:
                for top in range(0, len(rows), height):
                    write(stripe := self._read((top, 0), (min(height, len(rows) - top), len(columns))))
                    report(top + len(stripe))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _is_mirrored(self, block: Block) -> bool:
        return self.layout.square and block[0] != block[1]

    def _is_intact(self, block: Block, checksum: int) -> bool:
        distances = self._read(block, self.layout.shape(block))
        return zlib.crc32(distances.data) == checksum and (
            not self._is_mirrored(block)
            or np.array_equal(self._read(block[::-1], distances.T.shape), _transposed(distances))
        )

    def _read(self, corner: Block, shape: Sequence[int]) -> np.ndarray:
        distances = np.empty(shape, "<f4")
        self._transfer(self._matrix.readinto, corner, distances)
        return distances

    def _transfer(self, move: Callable[[memoryview], object], corner: Block, distances: np.ndarray) -> None:
        for row, values in enumerate(distances, corner[0]):
            self._matrix.seek(len(self._header) + 4 * (row * self.layout.columns + corner[1]))
            move(values.data)


def _transposed(block: np.ndarray) -> np.ndarray:
    result = np.empty(block.shape[::-1], block.dtype)
    for top in range(0, len(block), _TRANSPOSED_ROWS):
        result[:, top : top + _TRANSPOSED_ROWS] = block[top : top + _TRANSPOSED_ROWS].T
    return result


@contextmanager
def partial_matrix(path: Path, layout: Layout, digest: str) -> Iterator[tuple[PartialMatrix, set[Block]]]:
    """With the blocks that it already holds for the inputs that `digest` names."""
    target = matrices.writable_target(path)
    folder = target.with_name(f".{target.name}.partial")
    with ExitStack() as stack:
        with matrices.writing(path):
            folder.mkdir(exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / "lock", timeout=0))
            except Timeout:
                raise InputError(f"another command is writing {path}") from None
            (folder / "matrix").touch()
            cells = stack.enter_context((folder / "matrix").open("r+b"))
            journal = stack.enter_context((folder / "journal").open("a+b", buffering=0))
            matrix = PartialMatrix(path, folder, layout, cells, journal)
            finished = matrix.resume(digest)
        yield matrix, finished
