"""An Optuna sampler that proposes only valid configs, and none twice, by a Gaussian process over them."""

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from autotune.kernels.space import Config, Variant
from autotune.search.space import Space, count, estimates
from autotune.search.surrogate import Surrogate

_MAX_SLOWDOWN = 4  # configs predicted to be this many times slower than the best are left out of a large space
_LARGE_SPACE = 200  # configs
_MODEL_PICKS, _LEADING_PARAMETERS = 8, 3  # the cost model picks so many first configs, which differ in these parameters
_TRIALS_PER_BUILD = 6  # after which the build's other launch configs get only one pick in four
_PROMISING = 1.15  # a config within this factor of the best gets its other launch configs tried


def to_params(config: Config) -> dict[str, Any]:
    """Optuna wants one set of choices for a name, so a parameter's name starts with its variant's."""
    return {name if name == "variant" else f"{config['variant']}.{name}": value for name, value in config.items()}


class ValidSetSampler(optuna.samplers.BaseSampler):
    """Keeps a table with a row for each candidate config. Call `prepare` before each `Study.ask`, to pick a row.

    A large space starts as a sample. It grows around good configs, and two picks in three stay near the best.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._surrogate = space, Surrogate(seed)
        self._rows: dict[tuple[Any, ...], int] = {}
        self._configs: list[tuple[Any, ...]] = []  # for each row: the variant, then its parameters' values
        self._builds = np.empty(0, int)  # for each row: the number of its build
        self._estimates = np.empty(0)
        self._build_numbers: dict[Hashable, int] = {}
        self._trials_of_build: Counter[int] = Counter()
        self._reserved: set[int] = set()  # the numbers of trials that are running
        self._observed: set[int] = set()
        self._best, self._picks = np.inf, itertools.count()
        self._near_best: list[int] = []
        self._next: dict[str, Any] = {}
        batches = space.sample()
        self._features = _Features(space, batches)
        large = sum(map(count, batches)) > _LARGE_SPACE
        self._add(batches, _MAX_SLOWDOWN * min(estimates(batch).min() for batch in batches) if large else np.inf)
        best_rows: dict[tuple[Any, ...], int] = {}
        if np.ptp(self._estimates):  # Otherwise there is no cost model.
            for row in np.argsort(self._estimates).tolist():
                best_rows.setdefault(self._configs[row][: 1 + _LEADING_PARAMETERS], row)
        self._model_picks = list(best_rows.values())[:_MODEL_PICKS]

    def prepare(self, study: optuna.Study, built: Collection[Hashable] | None = None) -> bool:
        """Picks the next config, and says whether one was left. With `built`, its `build_key` must be among those."""
        self._catch_up(study)
        among = None if built is None else np.isin(self._builds, [self._build_numbers.get(key, -1) for key in built])
        row, rows = None, np.arange(len(self._configs))
        while among is None and row is None and self._model_picks:
            row = self._surrogate.propose(rows == self._model_picks.pop(0))
        if row is None and among is None and self._space.sampled:
            pick = next(self._picks)
            saturated = [build for build, trials in self._trials_of_build.items() if trials >= _TRIALS_PER_BUILD]
            allowed = np.isin(self._builds, [] if pick % 4 == 3 else saturated, invert=True)
            row = self._surrogate.propose(allowed & np.isin(rows, self._near_best) if pick % 3 else allowed)
        if row is None and (row := self._surrogate.propose(among)) is None:
            return False
        name, *values = self._configs[row]
        self._next = to_params({"variant": name, **dict(zip(self._space.choices[name], values, strict=True))})
        return True

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        return self._next[param_name]

    def _catch_up(self, study: optuna.Study) -> None:
        """Takes in the study's new trials, including those that were enqueued or replayed from a log."""
        trials = [trial for trial in study.get_trials(deepcopy=False) if trial.number not in self._observed]
        self._best = min([self._best, *(trial.value for trial in trials if trial.value is not None)])
        for trial in trials:
            config = {name.rpartition(".")[2]: value for name, value in trial.params.items()}
            if trial.state.is_finished():
                self._observed.add(trial.number)
                self._surrogate.observe(row := self._row(config), trial.value)
                self._trials_of_build[int(self._builds[row])] += 1
                if self._space.sampled and trial.value is not None and trial.value < _PROMISING * self._best:
                    same_build = self._add(self._space.same_build(config))
                    if trial.value == self._best:
                        self._near_best = same_build + self._add(self._space.neighbours(config))
                        self._add(self._space.same_details(config))
            elif trial.state == TrialState.RUNNING and trial.number not in self._reserved:
                self._reserved.add(trial.number)
                self._surrogate.reserve(self._row(config))

    def _row(self, config: Config) -> int:
        variant = str(config["variant"])
        values = {name: config[name] for name in self._space.choices[variant]}
        if (key := (variant, *values.values())) not in self._rows:
            self._add([self._space.batch(variant, {name: np.array([value]) for name, value in values.items()})])
        return self._rows[key]

    def _add(self, batches: Iterable[Variant], slowest: float = np.inf) -> list[int]:
        """Adds the configs whose estimate is at most `slowest`, unless they are known, and gives their rows."""
        keys: list[tuple[Any, ...]] = []
        for batch in batches:
            seconds, parameters = estimates(batch), batch.parameters.values()
            columns = [[batch.name] * count(batch), *(batch.values[p.name].tolist() for p in parameters)]
            indices = {key: index for index, key in enumerate(zip(*columns, strict=True)) if seconds[index] <= slowest}
            keys += indices
            if new := {key: index for key, index in indices.items() if key not in self._rows}:
                rebuilds, numbers = [True, *(p.rebuilds for p in parameters)], self._build_numbers
                builds = [numbers.setdefault(tuple(itertools.compress(key, rebuilds)), len(numbers)) for key in new]
                self._builds = np.append(self._builds, builds)
                self._rows.update(zip(new, itertools.count(len(self._configs))))
                self._configs += new
                kept = list(new.values())
                self._estimates = np.append(self._estimates, seconds[kept])
                self._surrogate.extend(self._features(batch)[kept], seconds[kept])
        return [self._rows[key] for key in keys]


class _Features:
    """Encodes configs: the variant, each value's rank, whether it is a power of two, and the logs of `features`."""

    def __init__(self, space: Space, batches: list[Variant]) -> None:
        self._variants = list(space.variants)
        self._ranked: dict[str, list[Any]] = {}
        for variant, choices in space.choices.items():
            for name, values in choices.items():
                if space.variants[variant].parameters[name].values:  # Text has no order; `features` describes it.
                    self._ranked[name] = sorted({*self._ranked.get(name, ()), *values})
        self._feature_count = max(len(batch.features()) for batch in batches)
        raw = np.vstack([self._raw(batch) for batch in batches])
        self._low, high = np.fmin.reduce(raw), np.fmax.reduce(raw)
        self._kept = high > self._low
        self._span = (high - self._low)[self._kept]

    def _raw(self, batch: Variant) -> np.ndarray:
        """Gives a row of unscaled features for each config, with NaN for a feature that the variant lacks."""
        columns: list[Any] = [batch.name == name for name in self._variants]
        for name, ranked in self._ranked.items():
            values = batch.values.get(name)
            columns.append(np.nan if values is None else np.searchsorted(ranked, values))
            if isinstance(ranked[0], int):
                columns.append(np.nan if values is None else values & (values - 1) == 0)
        columns += [*map(np.log, batch.features()), *[np.nan] * self._feature_count][: self._feature_count]
        return np.column_stack([np.broadcast_to(column, count(batch)) for column in columns]).astype(float)

    def __call__(self, batch: Variant) -> np.ndarray:
        scaled = (self._raw(batch) - self._low)[:, self._kept] / self._span
        return np.nan_to_num(scaled, nan=0.5) if self._kept.any() else np.zeros((len(scaled), 1))
