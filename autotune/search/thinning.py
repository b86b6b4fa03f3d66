"""Thins a recording in which one size takes many values, as the rows that a server multiplies by each weight do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

MOST_WHOLE = 8  # a size with at most this many values has all of them tuned
KEPT = 6  # the most values that are kept of a size with more


def thinned(counts: Mapping[Any, int], axis: str, seconds: Callable[[Any], float]) -> Counter[Any]:
    """Keeps a few of any problems that differ only along `axis`. Each takes over the time of those nearest."""
    groups = defaultdict(list)
    for problem in counts:
        groups[replace(problem, **{axis: 1})].append(problem)
    kept: Counter[Any] = Counter()
    for group in groups.values():
        if len(group) <= MOST_WHOLE:
            kept.update({problem: counts[problem] for problem in group})
            continue
        group.sort(key=lambda problem: getattr(problem, axis))
        places = np.log2([getattr(problem, axis) for problem in group])
        times = np.array([max(1, counts[problem]) * seconds(problem) for problem in group])
        chosen = _representatives(places, times)
        shares = np.bincount(abs(places[:, None] - places[chosen]).argmin(axis=1), times)
        kept.update({group[i]: round(share / seconds(group[i])) for i, share in zip(chosen, shares, strict=True)})
    return kept


def _representatives(places: np.ndarray, times: np.ndarray) -> Sequence[int]:
    """Takes even quantiles of a weight that is half the time, and half the stretch of the range that a place covers."""
    stretches = np.gradient(places)
    weights = np.cumsum(times / times.sum() + stretches / stretches.sum()) / 2
    return sorted(set(np.searchsorted(weights, (np.arange(KEPT) + 0.5) / KEPT).tolist()))
