"""The similarity kernel family. SciPy is imported only when data is needed."""

import operator
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.backends.interface import Context
from autotune.errors import InputError
from autotune.kernels.family import Family
from autotune.kernels.plan import Plan
from autotune.kernels.similarity.cpu import Cpu
from autotune.kernels.similarity.dense import Dense
from autotune.kernels.similarity.problem import AXES, EXTREME_LENGTHS, SimilarityProblem
from autotune.kernels.similarity.sparse import Sparse
from autotune.kernels.similarity.spmv import Spmv
from autotune.kernels.similarity.walk import MAX_ROUNDINGS, Walk
from autotune.kernels.space import Config

if TYPE_CHECKING:
    from autotune.kernels.similarity.collection import Collection
    from autotune.kernels.similarity.reference import SimilarityHarness

_GPU_WALK_SAMPLES, _CPU_WALK_SAMPLES = 2048, 192  # enough to fill the device
_NARROW: Config = {"variant": "spmv"}
_NARROW_ON_A_CPU: Config = {"variant": "cpu", "tile_columns": 16}
_TYPICAL_16S = 5000, 9998, 500  # leaves, terms, and nonzero terms per sample


class Similarity(Family[SimilarityProblem]):
    """A problem is measured on the user's samples if `data` has them, and otherwise on similar synthetic ones."""

    name = "similarity"
    problem_type = SimilarityProblem
    axes = AXES
    variants = (Sparse, Dense, Cpu, Walk, Spmv)

    def __init__(self, data: Mapping[SimilarityProblem, "Collection"] | None = None) -> None:
        self.data = dict(data or {})
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._file: Path | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Every trial pickles its family, so the data goes to the workers once, through a private file."""
        if self.data and not self._file:
            self._folder = tempfile.TemporaryDirectory(prefix="autotune-")
            self._file = Path(self._folder.name, "data")
            self._file.write_bytes(pickle.dumps(self.data))
        return {"data": {}, "_folder": None, "_file": self._file}

    def collection(self, problem: SimilarityProblem) -> "Collection":
        from autotune.kernels.similarity.synthetic import synthetic_collection

        data = self.data or (pickle.loads(self._file.read_bytes()) if self._file else {})
        return data[problem] if problem in data else synthetic_collection(problem)

    def problems_with_data(self, sizes: Sequence[Any], **options: Any) -> tuple["Similarity", list[SimilarityProblem]]:
        """With a tree or a metric, each of `sizes` is a table, and else a number of synthetic samples."""
        given = {name: value for name, value in options.items() if value is not None}
        if not given.keys() & {"tree", "metric"}:
            return self, [self.problem(size, **given) for size in sizes]
        from autotune.kernels.similarity.measure import Measure

        measure = Measure.of(**given)
        collections = [measure.collect(table)[0] for table in sizes]
        return Similarity({c.problem(): c for c in collections}), [c.problem() for c in collections]

    def with_walks(
        self, device: Device, problems: Sequence[SimilarityProblem]
    ) -> tuple["Similarity", list[SimilarityProblem]]:
        """A walk-only problem for each problem whose tree the walk accepts, and a family that has their data."""
        limit = _GPU_WALK_SAMPLES if device.kind == "gpu" else _CPU_WALK_SAMPLES
        data, walks = dict(self.data), []
        for problem in problems:
            if problem not in data or data[problem].roundings <= MAX_ROUNDINGS:
                walks.append(replace(problem, samples=min(problem.samples, limit), walk=True))
                if problem in data:
                    data[walks[-1]] = data[problem]
        return Similarity(data), walks

    def for_few_columns(self, device: Device, problem: SimilarityProblem) -> tuple[Config, Plan]:
        """A kernel with the narrowest panel of columns, which reads its rows as they are stored."""
        variant = self.variant(device, problem, _NARROW_ON_A_CPU if device.kind == "cpu" else _NARROW)
        return variant.config, variant.plan()

    def problem(self, size: int | Sequence[int], **unknown: Any) -> SimilarityProblem:
        if unknown := {name: value for name, value in unknown.items() if value is not None}:
            raise InputError(f"similarity on generated data has no option {min(unknown)!r}; give a table and a tree")
        try:
            (samples,) = map(operator.index, size if isinstance(size, Sequence) else [size])
        except (TypeError, ValueError):
            raise InputError(f"a size for similarity is a number of generated samples; got {size!r}") from None
        return SimilarityProblem(samples, *_TYPICAL_16S)

    def require(self, device: Device, problem: SimilarityProblem) -> None:
        """Every device is supported."""

    def peak(self, device: Device, problem: SimilarityProblem) -> float:
        return device.peak("float32")

    def harness(self, context: Context, problem: SimilarityProblem) -> "SimilarityHarness":
        from autotune.kernels.similarity.reference import SimilarityHarness

        return SimilarityHarness(context, self.collection(problem), problem.samples)

    def edge_cases(self, problem: SimilarityProblem, config: Config) -> Iterator[SimilarityProblem]:
        """One sample; partial tiles with more terms than any kernel stages at once; lengths below 0 and above 1."""
        yield SimilarityProblem(1, 2, 2, 2, "", problem.walk)
        yield SimilarityProblem(67, 2100, 4198, 700, "", problem.walk)
        yield SimilarityProblem(301, 90, 178, 40, EXTREME_LENGTHS, problem.walk)


SIMILARITY = Similarity()
