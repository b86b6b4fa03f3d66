"""The part of a tree that a table reaches, with its chains of single children joined."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from autotune.formats.trees import Tree

LONG_BRANCHES = ("floor", "raw")
_FLOOR = 1e-5


def survivals(tree: Tree, long_branches: str) -> np.ndarray:
    """The share of what is left at a node that reaches its parent."""
    shares = 1 - tree.lengths
    return np.where(shares < 0, _FLOOR, shares) if long_branches == "floor" else shares


class Branches(NamedTuple):
    """Nodes come before their parents. A root's child has no parent here, and nothing survives it."""

    parents: np.ndarray
    survivals: np.ndarray
    leaves: np.ndarray  # which of these nodes they are
    origins: np.ndarray  # which of the tree's they are

    @classmethod
    def of(cls, tree: Tree, present: np.ndarray, long_branches: str) -> "Branches":
        parents, shares = tree.parents.tolist(), survivals(tree, long_branches).tolist()
        origins = present[tree.parents[present] >= 0]
        children: Counter[int] = Counter()
        for node in origins.tolist():
            while (node := parents[node]) >= 0:
                children[node] += 1
                if children[node] > 1:
                    break

        kept: dict[int, tuple[int, float]] = {}
        waiting = origins.tolist()
        while waiting:
            if (node := waiting.pop()) in kept:
                continue
            parent, share = parents[node], shares[node]
            while children[parent] == 1 and share >= 0 and parents[parent] >= 0:  # a negative share swaps the minimum
                parent, share = parents[parent], share * shares[parent]
            kept[node] = (parent, share) if parents[parent] >= 0 else (-1, 0.0)
            waiting += [parent] * (parents[parent] >= 0)

        nodes = np.array(sorted(kept), np.int64)
        above, surviving = np.array([kept[node] for node in nodes.tolist()]).reshape(-1, 2).T
        return cls(np.where(above < 0, -1, nodes.searchsorted(above)), surviving, nodes.searchsorted(origins), origins)

    def along_paths(self, own: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """For each leaf, its node's `own` value plus its factor times the same for its parent."""
        totals, parents, scales = [*own.tolist(), 0], self.parents.tolist(), factors.tolist()
        for node in reversed(range(len(parents))):
            totals[node] += scales[node] * totals[parents[node]]
        return np.take(totals, self.leaves)

    def steps(self) -> np.ndarray:
        """The walk: for each node, `(1 + its leaf's number, or 0) * 2 + whether it is a first child`, and its survival.

        The child that needs the deepest stack goes first, so the stack grows with the logarithm of the leaves.
        """
        parents = self.parents.tolist()
        children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
        needs: list[int] = []
        for node, parent in enumerate(parents):
            children[node].sort(key=needs.__getitem__, reverse=True)
            needs.append(max((needs[child] + (place > 0) for place, child in enumerate(children[node])), default=1))
            children[parent].append(node)
        backwards, waiting = [], children.pop()
        while waiting:
            backwards.append(node := waiting.pop())
            waiting += children[node]

        codes = np.zeros(len(parents), np.uint32)
        codes[self.leaves] = 2 * np.arange(1, len(self.leaves) + 1)
        codes[[own[0] for own in children if own]] += 1
        return np.column_stack([codes, self.survivals.astype(np.float32).view(np.uint32)])[backwards[::-1]]
