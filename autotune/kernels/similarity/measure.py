"""A metric with its tree and options, which turns tables into a collection of samples."""

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from autotune.errors import InputError
from autotune.formats.copy_numbers import load_copy_numbers
from autotune.formats.counts import Counts, read_counts
from autotune.formats.files import listed, quoted, warn
from autotune.formats.rooting import midpoint_rooted
from autotune.formats.samples import corrected, load_samples, on_nodes
from autotune.formats.trees import Tree, load_tree
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.metrics import META_STORMS, Metric, metric_named
from autotune.kernels.similarity.pruned_tree import LONG_BRANCHES

_OTHERS, _OTHERS_NAME = 0, "\0"  # the leaf of a star tree for all features that only a later query has
_CHOICES = {"normalize": ("mapped", "all"), "long_branches": LONG_BRANCHES, "root": ("midpoint",)}


@dataclass(frozen=True, eq=False)
class Measure:
    metric: Metric
    tree: Tree | None
    copy_numbers: Mapping[str, float] | None
    normalize: str
    long_branches: str

    @classmethod
    def of(cls, **options: Any) -> "Measure":
        """Takes the options of `autotune.distances`. One that is None counts as not given."""
        given = {name: value for name, value in options.items() if value is not None}
        metric = metric_named(given.pop("metric", META_STORMS.name))
        _check_options(metric, given)
        chosen = {name: value.lower() for name, value in given.items() if name in _CHOICES}
        tree = load_tree(given["tree"], given.get("ids")) if metric.has_tree else None
        tree = midpoint_rooted(tree) if tree and "root" in chosen else tree
        numbers = load_copy_numbers(given["copy_numbers"]) if "copy_numbers" in given else None
        measure = cls(metric, tree, numbers, chosen.get("normalize", "mapped"), chosen.get("long_branches", "floor"))
        if tree:
            measure._warn_about(tree)
        return measure

    def _warn_about(self, tree: Tree) -> None:
        if tree.unrooted and self.metric.finish != "L":  # L is the same for any root
            warn(
                "the tree seems to be unrooted, and distances depend on the root. It is used as it is written; "
                "--root midpoint (in Python, root='midpoint') roots it"
            )
        if self.metric.is_ratio and (negative := np.count_nonzero(tree.lengths < 0)):
            warn(
                f"{negative:,} of the tree's branches have a negative length, so distances may be outside 0 to 1, "
                "and are less precise where they cancel the others"
            )
        floors = self.metric == META_STORMS and self.long_branches == "floor"
        if floors and (long := np.count_nonzero(tree.lengths >= 1)):
            warn(
                f"{long:,} of the tree's {np.count_nonzero(tree.parents >= 0):,} branches have a length of 1 or more "
                "and are floored, so Meta-Storms sees no kinship across them. Scale the tree, or use a UniFrac --metric"
            )

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the leaves' names only, so that a tree's Newick file and order file have the same one."""
        names = "\n".join(sorted(self.tree.leaves)) if self.tree else ""
        return names and hashlib.sha256(names.encode(errors="replace")).hexdigest()[:8]

    def read(self, tables: Any) -> Counts:
        return read_counts(tables, self.tree)

    def collect(
        self, table: Any, against: Any = None, *, for_queries: bool = False
    ) -> tuple[Collection, list[list[str]]]:
        """Load a table, and any that it is compared against, into one collection. Also returns their samples' names."""
        counts = [self.read(table)] if against is None else [self.read(table), self.read(against)]
        if against is not None:
            self.warn_if_disjoint(counts[0], counts[1].features)
        tree = self.tree or _star_tree(name for each in counts for name in each.features)
        abundances = sparse.vstack([self.abundances(each, tree) for each in counts], "csr")
        collection = Collection(tree, abundances, self.long_branches, self.digest, self.metric, for_queries=for_queries)
        return collection, [each.samples for each in counts]

    def warn_if_disjoint(self, counts: Counts, others: Sequence[str]) -> None:
        """Warns if two tables share no feature. Without a tree, nothing else shows that they name them differently."""
        if not self.tree and counts.features and others and set(counts.features).isdisjoint(others):
            warn(
                f"{counts.source} has no feature in common with the samples that it is compared against, so all are "
                f"equally far. Names must be the same, and one of its own is {quoted(counts.features[0])}"
            )

    def abundances(self, counts: Counts, tree: Tree) -> sparse.csr_array:
        """A row for each sample, and a column for each node of a collection's tree."""
        if self.tree:
            abundances = load_samples(counts, tree, self.copy_numbers, self.normalize).abundances
        else:
            counts = counts._replace(leaves=np.array([tree.leaves.get(name, _OTHERS) for name in counts.features], int))
            values = corrected(counts, self.copy_numbers)
            abundances = on_nodes(values.sign() if self.metric.presence else values, counts.leaves, tree)
        if empty := [counts.samples[at] for at in np.flatnonzero(np.diff(abundances.indptr) == 0)]:
            warn(f"{counts.source}: these samples are empty, so their distances mean nothing: {listed(empty)}")
        return abundances


def _check_options(metric: Metric, given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name not in META_STORMS.options:
            raise InputError(f"similarity has no option {name!r}")
        if name not in metric.options:
            raise InputError(f"`{name}` (--{name.replace('_', '-')}) does not apply to the metric {metric.name}")
        if name in _CHOICES and not (isinstance(value, str) and value.lower() in _CHOICES[name]):
            raise InputError(f"`{name}` is {' or '.join(map(repr, _CHOICES[name]))}; got {value!r}")
    if metric.has_tree and "tree" not in given:
        raise InputError(f"{metric.name} distances need a --tree (in Python, `tree`)")


def _star_tree(features: Iterable[str]) -> Tree:
    """A branch of length 1 from the root to each feature. On it, UniFrac's formulas are Bray-Curtis and Jaccard."""
    leaves = {name: node for node, name in enumerate(dict.fromkeys([_OTHERS_NAME, *features]))}
    return Tree(np.append(np.full(len(leaves), len(leaves)), -1), np.append(np.ones(len(leaves)), 0), leaves)
