"""Chooses among a table's kernels for a size that it lacks, by predicted time. `export` prints the same rule as C.

1. An entry's `remoteness` from the problem is a product of the ratios of their sizes.
2. The `SHORTLIST` nearest entries, the earlier of equals first, each give candidates: the entry's config, and the same
   build with other launch parameters. A candidate that several have belongs to the nearest of them.
3. A candidate's `predicted` time is its variant's cost model, times a calibration on the measured entries, times a
   margin that grows with remoteness.
4. The least predicted time whose plan serves the sizes wins; of equals, the first.

The rule uses only operations that IEEE 754 rounds exactly, so every language makes the same choice.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.errors import InputError
from autotune.kernels.expr import Formula, Number, formula, maximum
from autotune.kernels.family import Family
from autotune.kernels.space import Config, Value, fingerprint
from autotune.store.cards import Borrowed
from autotune.store.table import Entry

SHORTLIST = 32
_CALIBRATION_ENTRIES = 32
_SIZE_NOISE = 0.15  # the deviation of the model's log error that comes from the size rather than from the kernel
LEAST_WEIGHT = 0.35  # of an entry's own error in its calibration
_MOST_SLOWDOWN = 1.3  # by an epilogue that an entry was not tuned with; beyond it, the entry competes by prediction
_MARGIN, _NEAR, _FAR = 0.05, 0.1, 8  # The margin grows in two steps, each half reached at that excess remoteness.


def remoteness(form_gap: Number, entry_sizes: Iterable[Number], sizes: Sequence[Number]) -> Number:
    """Multiplies `form_gap` by the ratio of the larger size to the smaller, on each of the family's axes.

    The result is 1 at the entry's own problem.
    """
    for theirs, ours in zip(entry_sizes, sizes, strict=True):
        form_gap = form_gap * maximum(theirs / ours, ours / theirs)
    return form_gap


def predicted(seconds: Number, scale: Number, remoteness: Number) -> Number:
    excess = remoteness - 1
    return seconds * (scale * (1 + _MARGIN * excess / (excess + _NEAR) + _MARGIN * excess / (excess + _FAR)))


class Candidate:
    def __init__(self, selector: "Selector", config: Config) -> None:
        self._selector, self.config = selector, config

    @cached_property
    def estimate(self) -> Formula:
        """The cost model, as a function of the sizes."""
        selector = self._selector
        return formula(selector.family.variant(selector.device, selector.unsized, self.config).estimate_expr())


class TunedEntry:
    """A table's entry, with what a selector needs to know of it. That is worked out when it is first shortlisted."""

    def __init__(self, selector: "Selector", entry: Entry[Any], borrowed: Borrowed | None, form_gap: float) -> None:
        self._selector, self.entry, self.borrowed = selector, entry, borrowed
        self.card = borrowed.card if borrowed else selector.device  # on which it was measured
        # It serves its own problem as it is, unless it splits the work for another number of compute units.
        self.needs_no_prediction = self.card.units == selector.device.units
        self.form_gap = form_gap  # the remoteness that is due to anything but the sizes, such as another layout
        self.sizes = [float(getattr(entry.problem, axis)) for axis in selector.family.axes]

    @cached_property
    def config(self) -> Config | None:
        """The config as this release runs it, or None if the entry is retired."""
        family, device, entry = self._selector.family, self._selector.device, self.entry
        config = family.migrated(device, entry.problem, entry.config)
        is_valid_there = not self.borrowed or family.migrated(self.card, entry.problem, entry.config) == config
        return config if is_valid_there else None

    @cached_property
    def log_error(self) -> float:
        """The logarithm of its measured time over the cost model's for the same card. It must not be retired."""
        family, entry = self._selector.family, self.entry
        assert self.config
        modelled = _estimate(family, self.card, entry.problem, tuple(self.config.items()))
        return math.log(entry.seconds / modelled) if family.modelled else 0.0

    @cached_property
    def scale(self) -> float:
        """The calibration of the cost model for its kernel."""
        median, weight = self._selector.calibration
        return math.exp(median + weight * (self.log_error - median))

    @cached_property
    def suits_form(self) -> bool:
        """Whether its kernel copes with what the selector's form adds to its own problem, such as a long epilogue."""
        family, device, problem = self._selector.family, self._selector.device, self.entry.problem
        try:
            posed = replace(self._selector.unsized, **{axis: getattr(problem, axis) for axis in family.axes})
        except InputError:  # Its size is impossible in the form, as an odd width is under a gate.
            return False
        if posed == problem or not (family.axes and self.config and self.candidates):
            return True
        with_form, alone = (_estimate(family, device, p, tuple(self.config.items())) for p in (posed, problem))
        return with_form <= _MOST_SLOWDOWN * alone or next(self._selector.predictions(posed)).entry is self.entry

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The candidates of its build. There are none if it is retired, or is not valid for the selector's form."""
        return self._selector.candidates_of(self.config) if self.config else []


@lru_cache(maxsize=8192)
def _estimate(family: Family[Any], device: Device, problem: Any, config: tuple[tuple[str, Value], ...]) -> float:
    """Gives the cost model's seconds. It is cached, because the selectors of all forms ask about the same entries."""
    return float(family.variant(device, problem, dict(config)).estimate())


class Prediction(NamedTuple):
    seconds: float
    config: Config
    entry: Entry[Any]  # whose kernel it is


def without_sizes(family: Family[Any], problem: Any) -> Any:
    """The problem with 1 on each of the family's axes, which stands for all problems that share a selector."""
    return replace(problem, **dict.fromkeys(family.axes, 1))


class Selector:
    """Serves all problems that differ only along the family's axes. Earlier tables win, and borrowed ones are last."""

    def __init__(
        self,
        family: Family[Any],
        device: Device,
        problem: Any,
        tables: Sequence[list[Entry[Any]]],
        borrowed: Sequence[Borrowed] = (),
    ) -> None:
        self.family, self.device, self.tables, self.borrowed = family, device, tables, borrowed
        self.unsized = without_sizes(family, problem)
        self.entries: list[TunedEntry] = []
        failed = {e.identity for table in tables for e in table if e.failure}  # even if another table has it too
        earlier: dict[Hashable, Config] = {}  # A copy of a measurement must not take a second place on the shortlist.
        for entries, source in [*((table, None) for table in tables), *((b.entries, b) for b in borrowed)]:
            fresh = (e for e in entries if earlier.get((e.problem, e.seconds)) != e.config)
            for entry in sorted(fresh, key=lambda e: e.seconds):
                earlier[entry.problem, entry.seconds] = entry.config
                distance = self.unsized.distance(without_sizes(family, entry.problem))
                if distance < math.inf and not (entry.failure or (failed and entry.identity in failed)):
                    self.entries.append(TunedEntry(self, entry, source, 2.0**distance))
        self.exact: dict[Any, list[TunedEntry]] = {}  # by problem, the preferred first
        for tuned in self.entries:
            if tuned.needs_no_prediction:
                self.exact.setdefault(tuned.entry.problem, []).append(tuned)
        self._gaps = np.array([tuned.form_gap for tuned in self.entries])
        self._sizes = np.array([e.sizes for e in self.entries]).reshape(len(self.entries), len(family.axes)).T.copy()
        self._candidates: dict[Hashable, Candidate] = {}

    def for_same_problem(self, problem: Any) -> list[TunedEntry]:
        """The entries that serve the problem without a prediction, the preferred first."""
        found = (tuned for stored in self.family.stored_forms(problem) for tuned in self.exact.get(stored, ()))
        return sorted((tuned for tuned in found if tuned.suits_form), key=lambda tuned: bool(tuned.borrowed))

    def source_of(self, entry: Entry[Any]) -> Borrowed | None:
        """Where one of its entries is borrowed from, if it is."""
        return self._sources.get(id(entry))

    @cached_property
    def _sources(self) -> dict[int, Borrowed]:
        return {id(entry): source for source in self.borrowed for entry in source.entries}

    @cached_property
    def calibration(self) -> tuple[float, float]:
        """The model's median log error on this table, and the weight that an entry's own error gets beside it.

        Part of an error belongs to the one size at which it was measured. The more that the errors vary, the less of
        them that part can explain, and the more belongs to the kernel.
        """
        sample = self.entries[:: len(self.entries) // _CALIBRATION_ENTRIES + 1]
        errors = [tuned.log_error for tuned in sample if tuned.config] or [0.0]
        return float(np.median(errors)), max(LEAST_WEIGHT, 1 - _SIZE_NOISE**2 / max(float(np.var(errors)), 1e-9))

    @cached_property
    def has_candidates(self) -> bool:
        """Whether any entry can serve other sizes. If so, one default of each variant is enough for the rest."""
        return bool(self.family.axes) and any(tuned.candidates for tuned in self.entries)

    def candidates_of(self, config: Config) -> list[Candidate]:
        """Gives a candidate for each launch config of the config's build. Equal configs share one object."""
        try:
            configs = {
                fingerprint(c): c for c in self.family.variant(self.device, self.unsized, config).launch_configs()
            }
        except InputError:
            return []
        for key in configs.keys() - self._candidates.keys():
            self._candidates[key] = Candidate(self, configs[key])
        return [self._candidates[key] for key in configs]

    def by_remoteness(self, problem: Any) -> Iterator[tuple[TunedEntry, float]]:
        away = remoteness(self._gaps, self._sizes, [float(getattr(problem, axis)) for axis in self.family.axes])
        return ((self.entries[index], float(away[index])) for index in np.argsort(away, kind="stable").tolist())

    def predictions(self, problem: Any) -> Iterator[Prediction]:
        """Yields the shortlist's candidates, the least predicted time first."""
        sizes = {axis: getattr(problem, axis) for axis in self.family.axes}
        owners: dict[Candidate, TunedEntry] = {}
        seconds: dict[Candidate, float] = {}
        for tuned, away in itertools.islice((x for x in self.by_remoteness(problem) if x[0].candidates), SHORTLIST):
            factor = predicted(1, tuned.scale, away)
            for candidate in tuned.candidates:
                if candidate not in owners:
                    owners[candidate], seconds[candidate] = tuned, candidate.estimate(sizes) * factor
        return (Prediction(seconds[c], c.config, owners[c].entry) for c in sorted(seconds, key=seconds.__getitem__))
