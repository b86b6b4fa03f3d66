"""On a worker's card: the blocks of a matrix that the client asks for."""

import pickle
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.cluster.cells import Block, Cells
from autotune.cluster.tables import unpack
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.kernels.similarity.terms import Encoded
from autotune.kernels.space import Config
from autotune.runtime.stripes import Comparer
from autotune.store import dispatch


class Task(NamedTuple):
    """What is the same for every card."""

    frame: Collection  # without its samples, which come with the requests
    problem: SimilarityProblem
    cells: Cells
    writes: bool  # whether the resident puts its blocks in the cells itself


class Answer(NamedTuple):
    distances: np.ndarray | None  # unless they are written
    checksum: int
    config: Config
    origin: str


class DistancesResident:
    def __init__(self, task: Task, device: Device, tables: dict[str, bytes], folder: Path) -> None:
        unpack(tables, folder)
        sizes = task.frame.sizes(*[task.problem.samples] * 3, symmetric=True)
        self._task, self._choice = task, dispatch.choose(SIMILARITY, device, task.problem, folder, sizes)
        self._comparer = comparer = Comparer(open_device(device), self._choice.plan, task.frame, self._encode)
        self._host = np.empty(task.cells.layout.side**2, np.float32)  # an answer is sent before the next is begun
        self._out = comparer.context.empty(comparer.stream, self._host.shape, "float32")
        self._parcels: dict[range, bytes] = {}

    def __call__(self, block: Block, *parcels: bytes) -> Answer:
        task, comparer = self._task, self._comparer
        rows, columns = sides = task.cells.layout.samples(block)
        self._parcels = dict(zip(sides, parcels, strict=True))
        distances = self._host[: len(rows) * len(columns)].reshape(len(rows), len(columns))
        comparer.run(rows, 0, len(rows), columns, self._out.address, len(columns))
        comparer.context.download(comparer.stream, self._out.address, distances)
        if rows == columns:
            np.fill_diagonal(distances, 0)
        if task.writes:
            task.cells.write(block, distances)
        checksum = zlib.crc32(distances.data)
        return Answer(None if task.writes else distances, checksum, self._choice.config, self._choice.origin)

    def _encode(self, form: str, samples: range) -> Encoded:
        return self._task.frame.with_shares(pickle.loads(self._parcels[samples])).encode(form, range(len(samples)))
