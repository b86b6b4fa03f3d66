"""On a worker's card: the blocks of a matrix that the client asks for."""

import pickle
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autotune.backends.device import Device
from autotune.backends.discovery import open_device
from autotune.cluster.tables import unpack
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.kernels.similarity.terms import Encoded
from autotune.kernels.space import Config
from autotune.runtime.stripes import Comparer
from autotune.store import dispatch


class Answer(NamedTuple):
    distances: np.ndarray
    checksum: int
    config: Config
    origin: str


class DistancesResident:
    def __init__(
        self, frame: Collection, problem: SimilarityProblem, device: Device, tables: dict[str, bytes], folder: Path
    ) -> None:
        """`frame` is the collection without its samples, which come with the requests."""
        unpack(tables, folder)
        sizes = frame.sizes(*[problem.samples] * 3, symmetric=True)
        self._frame, self._choice = frame, dispatch.choose(SIMILARITY, device, problem, folder, sizes)
        self._comparer = Comparer(open_device(device), self._choice.plan, frame, self._encode)
        self._parcels: dict[range, bytes] = {}

    def __call__(self, sides: tuple[range, range], *parcels: bytes) -> Answer:
        self._parcels = dict(zip(sides, parcels, strict=True))
        (rows, columns), comparer = sides, self._comparer
        block = np.empty((len(rows), len(columns)), np.float32)
        out = comparer.context.empty(comparer.stream, block.shape, "float32")
        comparer.run(rows, 0, len(rows), columns, out.address, len(columns))
        comparer.context.download(comparer.stream, out.address, block)
        if rows == columns:
            np.fill_diagonal(block, 0)
        return Answer(block, zlib.crc32(block.data), self._choice.config, self._choice.origin)

    def _encode(self, form: str, samples: range) -> Encoded:
        return self._frame.with_shares(pickle.loads(self._parcels[samples])).encode(form, range(len(samples)))
