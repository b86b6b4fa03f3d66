"""Made-up trees and tables, for checking a kernel where the user's files are not at hand."""

import numpy as np
from scipy import sparse

from autotune.formats.trees import Tree
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.problem import UNRULY, SimilarityProblem

_HABITATS = 5
_ROUNDS = 4  # of matching the density


def random_tree(leaves: int, chance: np.random.Generator) -> Tree:
    """Neighbours are joined at random, level by level."""
    parents, level = np.full(2 * leaves - 1, -1), np.arange(leaves)
    while len(level) > 1:
        (left,) = np.nonzero(chance.random(len(level) // 2) < 0.6)
        new = level.max() + 1 + np.arange(len(left))
        parents[level[2 * left]] = parents[level[2 * left + 1]] = new
        level[2 * left] = new
        level = np.roll(np.delete(level, 2 * left + 1), 1)
    return Tree(parents, chance.exponential(0.03, len(parents)), {str(leaf): leaf for leaf in range(leaves)})


def random_shares(tree: Tree, samples: int, draws: int, chance: np.random.Generator) -> sparse.csr_array:
    """Each habitat has its own common leaves, and every leaf is in some sample."""
    leaves = len(tree.leaves)
    ranks = (leaves ** chance.random((samples, draws))).astype(int) - 1
    rankings = np.array([chance.permutation(leaves) for _ in range(_HABITATS)])
    columns = np.append(rankings[chance.integers(_HABITATS, size=(samples, 1)), ranks], np.arange(leaves))
    rows = np.append(np.repeat(np.arange(samples), draws), chance.integers(samples, size=leaves))
    counts = chance.lognormal(0, 2, len(rows))
    return sparse.csr_array((counts / np.bincount(rows, counts)[rows], (rows, columns)), (samples, len(tree.parents)))


def like(problem: SimilarityProblem) -> Collection:
    """Data of about the problem's size and density."""
    chance = np.random.default_rng(problem.samples)
    tree, draws = random_tree(max(2, problem.leaves), chance), max(1, problem.filled // 8)
    if unruly := problem.tree == UNRULY:
        tree.lengths[::7] *= -1
        tree.lengths[::11] += 1.2
    for _ in range(_ROUNDS):
        collection = Collection(tree, random_shares(tree, problem.samples, draws, chance), "raw" if unruly else "floor")
        if 0.9 < (ratio := problem.filled / collection.terms.filled) < 1.1:
            break
        draws = min(max(1, round(draws * ratio**1.4)), 8 * problem.leaves)
    return collection
