"""`autotune.distances`, `autotune.nearest`, and the loaded similarity kernel."""

import functools
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.backends.discovery import DeviceLike, select
from autotune.errors import Error, memory_errors
from autotune.kernels.family import Family
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.measure import Measure
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.paths import PathLike, tuned_folder
from autotune.runtime.comparison import Comparison, Distances, Hits
from autotune.runtime.kernel import Kernel
from autotune.runtime.loaded_collection import LoadedCollection
from autotune.runtime.neighbours import checked_k
from autotune.store import dispatch


@memory_errors()
def distances(
    table: Any,
    tree: Any,
    *,
    metric: str = "meta-storms",
    ids: PathLike | None = None,
    root: str | None = None,
    against: Any = None,
    copy_numbers: Any = None,
    normalize: str = "mapped",
    long_branches: str = "floor",
    device: DeviceLike = None,
    tuned: PathLike | None = None,
) -> Distances:
    """Distances between all samples of `table`, or from them to those of `against`.

    A table is a path or a pandas DataFrame, or a list of them. The tree is a path or a scikit-bio tree, or None for a
    metric that has none; an order file needs its `ids`.
    """
    measure = _measure(
        normalize, long_branches, tree=tree, metric=metric, ids=ids, root=root, copy_numbers=copy_numbers
    )
    return Comparison.of(*measure.collect(table, against), select(device), tuned_folder(tuned)).matrix()


@memory_errors()
def nearest(
    table: Any,
    tree: Any,
    *,
    k: int = 10,
    against: Any = None,
    metric: str = "meta-storms",
    ids: PathLike | None = None,
    root: str | None = None,
    copy_numbers: Any = None,
    normalize: str = "mapped",
    long_branches: str = "floor",
    device: DeviceLike = None,
    tuned: PathLike | None = None,
) -> Hits:
    """For each sample of `table`, the `k` nearest of its other samples, or of those of `against`.

    Ties go to the earlier sample. The other arguments are those of `autotune.distances`.
    """
    k = checked_k(k)
    measure = _measure(
        normalize, long_branches, tree=tree, metric=metric, ids=ids, root=root, copy_numbers=copy_numbers
    )
    return Comparison.of(*measure.collect(table, against), select(device), tuned_folder(tuned)).hits(k)


def _measure(normalize: str, long_branches: str, **options: Any) -> Measure:
    """Makes the `Measure`. Default `normalize` and `long_branches` count as not given, as some metrics lack them."""
    options["normalize"] = None if normalize == "mapped" else normalize
    options["long_branches"] = None if long_branches == "floor" else long_branches
    return Measure.of(**options)


class SimilarityKernel(Kernel):
    """The winner depends on the table too, so `config`, `source` and `origin` are those of the latest call.

    Before the first call, they are those of the collection, or without one of the largest tuned entry for this tree.
    """

    @classmethod
    def load(cls, family: Family[Any], device: DeviceLike, root: Path, exact: bool, /, **options: Any) -> Kernel:
        against = options.pop("against", None)
        measure, device = Measure.of(**options), select(device)
        problem = _largest_tuned(device, root, measure.digest)
        choice = dispatch.choose(family, device, problem, root)
        if exact and not choice.tuned_on_this_card:
            command = family.tuning_command(device, problem)
            raise Error(f"{root} has no entry for this tree on {device.name}. To tune it: {command}")
        counts = None if against is None else measure.read(against)
        kernel = cls(family, device, problem, choice, root, measure=measure, against=counts)
        if kernel._loaded:
            kernel._note(kernel._loaded.latest)
        return kernel

    @functools.cached_property
    def _loaded(self) -> LoadedCollection | None:
        """The collection on the device, if any. It is not pickled, so another process loads it at its first call."""
        measure, counts = self._call_options["measure"], self._call_options["against"]
        return counts and LoadedCollection(measure, counts, self._device, self._root)

    @memory_errors()
    def __call__(self, table: Any, against: Any = None) -> Distances:
        """Distances to the samples of `against`, or else to the loaded collection's, or else to the table's own."""
        if against is not None or not self._loaded:
            return self._compare(table, against).matrix()
        result = self._loaded.matrix(table)
        self._note(self._loaded.latest)
        return result

    @memory_errors()
    def nearest(self, table: Any, against: Any = None, *, k: int = 10) -> Hits:
        """The `k` nearest of the samples that a call compares with."""
        k = checked_k(k)
        if against is not None or not self._loaded:
            return self._compare(table, against).hits(k)
        result = self._loaded.hits(table, k)
        self._note(self._loaded.latest)
        return result

    def _compare(self, table: Any, against: Any) -> Comparison:
        collection, names = self._call_options["measure"].collect(table, against)
        self._note(comparison := Comparison.of(collection, names, self._device, self._root))
        return comparison

    def _note(self, latest: Comparison) -> None:
        super().__init__(self._family, self._device, latest.problem, latest.choice, self._root, **self._call_options)


def _largest_tuned(device: Device, root: Path, digest: str) -> SimilarityProblem:
    stored = [entry.problem for table in dispatch.searched_tables(SIMILARITY, device, root) for entry in table.read()]
    for_tree = [problem for problem in stored if problem.tree == digest]
    default = replace(SIMILARITY.problem(1024), tree=digest)
    return max(for_tree, key=lambda problem: (not problem.walk, problem.samples), default=default)
