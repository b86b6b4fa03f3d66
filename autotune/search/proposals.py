"""The Optuna study of one problem. The search loop calls `ask` for a config to try, and `tell` with its time."""

import math
import time
from collections import deque
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState

from autotune.kernels.space import Config, fingerprint
from autotune.search.sampler import ValidSetSampler, to_params
from autotune.search.space import Space

SAMPLERS = ("default", "tpe", "random")
_MAX_ATTEMPTS = 2000  # invalid or repeated proposals in a row, after which Optuna's own samplers count as exhausted


class Proposal(NamedTuple):
    config: Config
    trial: optuna.Trial
    rank: int  # how many configs came before


class Proposals:
    """Proposes valid configs that have not been tried: first the seeds, then the sampler's."""

    def __init__(self, space: Space, sampler: str, seed: int) -> None:
        self._space = space
        self._sampler = ValidSetSampler(space, seed) if sampler == "default" else None
        builtin = optuna.samplers.TPESampler if sampler == "tpe" else optuna.samplers.RandomSampler
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=self._sampler or builtin(seed=seed))
        optuna.logging.set_verbosity(verbosity)
        self._seeds: deque[Config] = deque()
        self._tried: set[Hashable] = set()

    def seed(self, configs: Iterable[Config]) -> None:
        self._seeds += configs

    def replay(self, config: Config, seconds: float | None) -> None:
        """Adds a trial from the log."""
        params = to_params(config)
        choices = {"variant": tuple(self._space.variants), **self._space.choices[str(config["variant"])]}
        domains: dict[str, Any] = {name: CategoricalDistribution(choices[name.rpartition(".")[2]]) for name in params}
        state = TrialState.FAIL if seconds is None else TrialState.COMPLETE
        self._study.add_trial(optuna.create_trial(params=params, distributions=domains, value=seconds, state=state))
        self._tried.add(fingerprint(config))

    def ask(self, built: Collection[Hashable] | None = None, deadline: float = math.inf) -> Proposal | None:
        """Gives the next config, or None if configs or time have run out. `built` limits it to those `build_key`s."""
        for _ in range(_MAX_ATTEMPTS):
            if not self._prepare(built) or time.monotonic() > deadline:
                break
            trial = self._study.ask()
            variant = trial.suggest_categorical("variant", tuple(self._space.variants))
            config: Config = {"variant": variant}
            for name, values in self._space.choices[variant].items():
                config[name] = trial.suggest_categorical(f"{variant}.{name}", values)  # type: ignore[assignment]
            if self._is_new(config):
                self._tried.add(fingerprint(config))
                return Proposal(config, trial, len(self._tried) - 1)
            self._study.tell(trial, state=TrialState.PRUNED)
        return None

    def tell(self, proposal: Proposal, seconds: float | None) -> None:
        self._study.tell(proposal.trial, seconds, TrialState.FAIL if seconds is None else TrialState.COMPLETE)

    def _is_new(self, config: Config) -> bool:
        return fingerprint(config) not in self._tried and self._space.is_valid(config)

    def _prepare(self, built: Collection[Hashable] | None) -> bool:
        """Arranges what `Study.ask` gives next, and says whether there is anything."""
        while self._seeds and built is None:
            if self._is_new(config := self._seeds.popleft()):
                self._study.enqueue_trial(to_params(config))
                return True
        return self._sampler.prepare(self._study, built) if self._sampler else built is None
