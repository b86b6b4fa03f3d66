"""Midpoint rooting: the root goes halfway along the longest path between two leaves."""

import math

import numpy as np

from autotune.errors import InputError
from autotune.formats.trees import Tree

_TOLERANCE = 1e-12  # of the longest path. A midpoint this close to a node is that node


def midpoint_rooted(tree: Tree) -> Tree:
    """Reroots a tree at its midpoint, which is found with negative lengths counted as 0.

    The result depends only on the unrooted tree.
    """
    if np.count_nonzero(tree.parents < 0) > 1:
        raise InputError("the order file holds several trees, so it has no midpoint")
    if len(tree.leaves) < 2:
        return tree
    parents, lengths = tree.parents.tolist(), tree.lengths.tolist()
    if not math.isfinite(sum(map(abs, lengths))):
        raise InputError("the tree's branch lengths are too large to add up")
    below, rise, longest = _midpoint(parents, np.maximum(tree.lengths, 0).tolist())
    children = np.bincount(tree.parents[:-1], minlength=len(parents))

    path = [below]  # up to the old root. The branches above `below` are reversed
    while parents[path[-1]] >= 0:
        path.append(parents[path[-1]])
    root, above = len(parents), [rise, lengths[below] - rise, *(lengths[node] for node in path[1:-1])]
    for node, parent, length in zip(path, [root, root, *path[1:-1]], above, strict=True):
        parents[node], lengths[node] = parent, length
    order = np.array([*np.setdiff1d(np.arange(root), path[1:]), *path[:0:-1], root])
    parents.append(-1)
    lengths.append(0.0)

    # The old root is no node of the unrooted tree, unless it has three children. Nor is a chain of nodes above it.
    dropped = set()
    while len(path) > 1 and children[path[-1]] == 1:
        dropped.add(path.pop())
    if len(path) > 1 and children[path[-1]] == 2:
        other = next(node for node, parent in enumerate(parents) if parent == path[-1] and node not in dropped)
        parents[other], lengths[other] = parents[path[-1]], lengths[other] + lengths[path[-1]]
        dropped.add(path[-1])

    # Inner nodes at no distance from the midpoint become the root, so that it does not matter which one was found.
    merged = set()
    for node in order[-2::-1].tolist():
        parents[node] = root if parents[node] in merged else parents[node]
        if parents[node] == root and children[node] and abs(lengths[node]) <= _TOLERANCE * longest:
            merged.add(node)

    order = order[~np.isin(order, [*dropped, *merged])]
    renumbered = np.full(root + 2, -1)
    renumbered[order] = np.arange(len(order))
    leaves = dict(zip(tree.leaves, renumbered[list(tree.leaves.values())].tolist(), strict=True))
    return Tree(renumbered[np.take(parents, order)], np.take(lengths, order), leaves)


def _midpoint(parents: list[int], lengths: list[float]) -> tuple[int, float, float]:
    """The node below the midpoint, how far above it the midpoint is, and the length of the longest path."""
    heights, tallest = [0.0] * len(parents), [-1] * len(parents)  # to the farthest leaf below, and the child on the way
    longest, top = -1.0, -1
    for node, parent in enumerate(parents[:-1]):
        height = heights[node] + lengths[node]
        if tallest[parent] >= 0 and height + heights[parent] > longest:
            longest, top = height + heights[parent], parent
        if tallest[parent] < 0 or height > heights[parent]:
            heights[parent], tallest[parent] = height, node
    below = tallest[top]
    while heights[below] > longest / 2:
        below = tallest[below]
    return below, longest / 2 - heights[below], longest
