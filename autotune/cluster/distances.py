"""A distance matrix in blocks, which any card of a cluster may work out."""

import hashlib
import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from autotune.backends.device import Device
from autotune.cluster.cards import Card, code_digest
from autotune.cluster.cells import Block, Layout
from autotune.cluster.crew import Crew
from autotune.cluster.distances_resident import Answer, DistancesResident, Task
from autotune.cluster.partial import PartialMatrix, partial_matrix
from autotune.cluster.post import Parcel
from autotune.cluster.resident import Opening
from autotune.cluster.spread import Backlog, Spread
from autotune.cluster.tables import packed
from autotune.kernels.expr import ceil_div, round_up
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.space import Config
from autotune.store import dispatch
from autotune.store.table import Table

_SIDE_STEP = 256
_MOST_SIDE = 4096  # a block of 67 MB. Each of its rows is one write, and shorter writes take nearly as long
_CUTS = 8  # along a matrix that is too small for so many of those


@dataclass
class Work:
    """What one kind of device did, and with which kernel."""

    device: Device
    origin: str
    config: Config
    blocks: Counter[Card] = field(default_factory=Counter)


class Blocks(Backlog[Block]):
    depth = 2  # the second is worked out while the first travels

    def __init__(
        self, crew: Crew, collection: Collection, root: Path, matrix: PartialMatrix, finished: set[Block]
    ) -> None:
        self._crew, self._collection, self._root = crew, collection, root
        self.matrix, self.problem = matrix, collection.problem()
        self.items = deque(block for block in matrix.layout.blocks() if block not in finished)
        self.total = len(self.items) + len(finished)
        self.resumed = self.done = len(finished)
        self.work: dict[str, Work] = {}  # by the kind of device

    def run(self, report: Callable[[], None]) -> None:
        Spread(self._crew, lambda device: self).run(report)

    def opening(self, card: Card) -> Opening:
        table = Table(self._root, card.device.key, SIMILARITY)
        table.read()  # a damaged one is reported here, by its own path
        frame = self._collection.with_shares(self._collection.shares[:0])
        task = Task(frame, self.problem, self.matrix.cells, writes=self._crew.is_local)
        return partial(DistancesResident, task, card.device, packed([table]))

    def request(self, item: Block, card: Card) -> tuple[object, Sequence[Parcel]]:
        return item, [(side, partial(self._samples, side)) for side in self.matrix.layout.samples(item)]

    def _samples(self, side: range) -> bytes:
        return pickle.dumps(self._collection.shares[side.start : side.stop])

    def finish(self, item: Block, card: Card, answer: Answer) -> None:
        if answer.distances is not None:
            self.matrix.cells.write(item, answer.distances)
        self.matrix.record(item, answer.checksum)
        self.done += 1
        self.work.setdefault(card.device.key, Work(card.device, answer.origin, answer.config)).blocks[card] += 1
        if answer.origin == "default":
            dispatch.warn_untuned(SIMILARITY, card.device, self.problem, self._root)


@contextmanager
def blocks_of(crew: Crew, collection: Collection, rows: int, path: Path, root: Path) -> Iterator[Blocks]:
    """The first `rows` samples against the others, or against themselves if there are no others."""
    columns = len(collection) - rows or rows
    side = min(_MOST_SIDE, collection.block, round_up(ceil_div(max(rows, columns), _CUTS), _SIDE_STEP))
    layout = Layout(rows, columns, side, square=rows == len(collection))
    with partial_matrix(path, layout, _digest(collection)) as (matrix, finished):
        yield Blocks(crew, collection, root, matrix, finished)


def _digest(collection: Collection) -> str:
    """Of all that the distances depend on. Every file and option has gone into these arrays."""
    digest, shares = hashlib.sha256(code_digest().encode()), collection.shares
    for array in (shares.indptr, shares.indices, shares.data, *collection.branches):
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
