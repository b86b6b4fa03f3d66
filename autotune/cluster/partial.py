"""A matrix that arrives in blocks, in a hidden folder beside its output, where it outlasts a kill."""

import math
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

from filelock import FileLock, Timeout

from autotune.cluster.cells import Block, Cells, Layout
from autotune.errors import InputError
from autotune.formats import matrices

_STRIPE_BYTES = 2**24


class PartialMatrix:
    """Cells with holes, and a journal of the blocks in them. Their checksums make syncing needless."""

    def __init__(self, path: Path, cells: Cells, journal: FileIO) -> None:
        self._path, self.cells, self.layout, self._journal = path, cells, cells.layout, journal

    def resume(self, digest: str) -> set[Block]:
        """The blocks that were finished for these inputs, and are still as they were written."""
        layout, heading = self.layout, f"{digest} {self.layout}\n".encode()
        self._journal.seek(0)
        if self._journal.readline() != heading:
            os.truncate(self.cells.path, 0)
            self._journal.truncate(0)
            self._journal.write(heading)
            self._journal.seek(len(heading))
        listed = {(int(t), int(c)): int(s) for t, c, s in re.findall(rb"(?m)^(\d+) (\d+) (\d+)$", self._journal.read())}
        count = layout.rows * layout.columns
        held = sum((1 + layout.is_mirrored(block)) * math.prod(layout.shape(block)) for block in listed)
        text = 0 if matrices.is_binary(self._path) else matrices.least_bytes(self._path, count)
        matrices.require_room(self._path, 4 * (count - held) + text)
        self.cells.lay_out()
        return {block for block in layout.blocks() if block in listed and self._is_intact(block, listed[block])}

    def record(self, block: Block, checksum: int) -> None:
        """Once it is in the cells."""
        with matrices.writing(self._path):
            self._journal.write(b"\n%d %d %d" % (*block, checksum))

    def publish(self, rows: Sequence[str], columns: Sequence[str], report: Callable[[int], None]) -> None:
        """`report` is told of the rows that have become text."""
        path, folder, square = self._path, self.cells.path.parent, self.layout.square
        if matrices.is_binary(path):
            matrices.adopt_npy(path, self.cells.path, rows, columns, square=square)
        else:
            height, draft = max(1, _STRIPE_BYTES // (4 * len(columns))), folder / "text"
            draft.unlink(missing_ok=True)
            with matrices.matrix_writer(path, rows, columns, square=square, draft=draft) as write:
                for top in range(0, len(rows), height):
                    write(stripe := self.cells.read((top, 0), (min(height, len(rows) - top), len(columns))))
                    report(top + len(stripe))
        shutil.rmtree(folder, ignore_errors=True)

    def _is_intact(self, block: Block, checksum: int) -> bool:
        distances = self.cells.read(block, self.layout.shape(block))
        if zlib.crc32(distances.data) != checksum:
            return False
        return not self.layout.is_mirrored(block) or self.cells.has_mirror_image(block, distances)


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
            (cells := Cells(folder / "matrix", layout)).path.touch()
            matrix = PartialMatrix(path, cells, stack.enter_context((folder / "journal").open("a+b", buffering=0)))
            finished = matrix.resume(digest)
        yield matrix, finished
