"""The valid configs for one problem on one device.

They come in batches: a batch is a `Variant` whose values are NumPy columns, with a row for each config. `Space.sample`
enumerates them. A large variant is cut down twice by the cost model: to its best coarse configs, which set all but the
`detail` parameters, and again at the end. The sampler then grows that sample around the best configs that it finds.
"""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.errors import InputError
from autotune.kernels.family import Family
from autotune.kernels.space import Config, Parameter, UnsetError, Value, Variant, format_config

Pins = Mapping[str, Sequence[str]]  # `--set`: the values allowed for a parameter, or for "variant", in lower case
Columns = dict[str, np.ndarray]

_MAX_EXHAUSTIVE = 20_000  # a variant with no more configs than this is searched whole
_SAMPLE = 3_000  # configs kept of a larger one
_MAX_COARSE = 400  # of those, how many differ in more than details
_MAX_ROWS = 150_000  # at any point of the enumeration
_VAST = 10**7  # combinations, above which a variant with no cost model is first enumerated within `_FEW_ROWS`
_FEW_ROWS = 15_000
_SPEED_EXPONENT = 30  # a sample is drawn in proportion to the predicted speed to this power


def count(batch: Variant) -> int:
    return max(map(np.size, batch.values.values()), default=1)


def estimates(batch: Variant) -> np.ndarray:
    return np.broadcast_to(np.asarray(batch.estimate(), float), count(batch))


class Space:
    def __init__(
        self, family: Family[Any], device: Device, problem: Any, pins: Pins, seed: int = 0, also: Collection[Value] = ()
    ) -> None:
        """`also` names variants to search even if they do not suit the problem."""
        self.family, self.device, self.problem = family, device, problem
        self._random = np.random.default_rng(seed)
        spelled = {name.lower(): name for variant in family.variants for name in variant.parameters}
        self._pins = pins = {spelled.get(name, name): values for name, values in pins.items()}
        searched = _searched([variant(device, problem, {}) for variant in family.variants], pins, also)
        self.variants = {v.name: type(v) for v in searched}
        self.choices = {v.name: {p: _pinned(p, _values(v, p, pins), pins) for p in v.parameters} for v in searched}
        self.sampled = False  # whether `sample` left configs out
        self._use_heuristics = True
        self._coarse: dict[str, Columns] = {}

    def contains(self, config: Config) -> bool:
        """Whether the config is of a searched variant and keeps to the pins. It may still break a constraint."""
        choices = self.choices.get(str(config.get("variant")))
        if choices is None or len(config) != 1 + len(choices):
            return False
        return all(config.get(name) in values for name, values in choices.items())

    def keeps_pins(self, config: Config) -> bool:
        """Whether the pins allow the config, which need not be one that the search could reach."""
        return all(name in config and _pinned(name, [config[name]], self._pins) for name in self._pins)

    def is_valid(self, config: Config) -> bool:
        return self.contains(config) and self.family.plan(self.device, self.problem, config) is not None

    def batch(self, variant: str, columns: Mapping[str, Any]) -> Variant:
        return self.variants[variant](self.device, self.problem, columns)

    def sample(self) -> list[Variant]:
        """Gives a batch for each variant. The heuristics are dropped if pins or a tiny problem leave nothing else."""
        for self._use_heuristics in (True, False):
            if batches := [batch for variant in self.variants if (batch := self._drawn(variant))]:
                return batches
        defaults = self.family.defaults(self.device, self.problem) if self.sampled else ()
        if default := next(filter(self.contains, defaults), None):  # Valid configs are too rare for a sample.
            return self.neighbours(default)
        variant, choices = next(iter(self.choices.items()))
        first = self.batch(variant, {name: values[0] for name, values in choices.items()})
        example = f"{format_config(first.config)} {first.why_invalid()}"
        raise InputError(f"no config is valid for {self.problem}; for example, {example}")

    def best_guess(self) -> Config:
        """Gives the first default that is valid once the pins are applied, or else the cost model's best config."""
        for default in self.family.defaults(self.device, self.problem):
            choices = self.choices.get(str(default["variant"]), {})
            config = default | {name: values[0] for name, values in choices.items() if default[name] not in values}
            if self.is_valid(config):
                return config
        batch = min(self.sample(), key=lambda batch: estimates(batch).min())
        row = estimates(batch).argmin()
        return {"variant": batch.name} | {name: batch.values[name][row].item() for name in batch.parameters}

    def same_build(self, config: Config) -> list[Variant]:
        """Gives the configs that differ from `config` only in kernel arguments."""
        parameters = self.variants[str(config["variant"])].parameters.values()
        return self._changed(config, [[p for p in parameters if not p.rebuilds]])

    def neighbours(self, config: Config) -> list[Variant]:
        """Changes one parameter, or two that are declared side by side, such as a batch's tile and a thread's."""
        built = [p for p in self.variants[str(config["variant"])].parameters.values() if p.rebuilds]
        return self._changed(config, [*([p] for p in built), *itertools.pairwise(built)])

    def same_details(self, config: Config) -> list[Variant]:
        """Combines the details of `config` with each coarse config that the sample kept."""
        if not (coarse := self._coarse.get(variant := str(config["variant"]))):
            return []
        details = {name: np.full(_length(coarse), config[name]) for name in self.choices[variant]}
        return self._valid_batches(variant, details | coarse)

    def _changed(self, config: Config, changes: Sequence[Iterable[Parameter]]) -> list[Variant]:
        variant = str(config["variant"])
        own = {name: np.array([config[name]]) for name in self.choices[variant]}
        found = [own, *(self._product(variant, own, changed) for changed in changes)]
        return self._valid_batches(variant, {name: np.concatenate([part[name] for part in found]) for name in own})

    def _valid_batches(self, variant: str, columns: Columns) -> list[Variant]:
        columns = self._filter(variant, columns)
        return [self.batch(variant, columns)] if _length(columns) else []

    def _drawn(self, variant: str) -> Variant | None:
        if not self.family.modelled and math.prod(map(len, self.choices[variant].values())) > _VAST:
            batch = self._enumerate(variant, _FEW_ROWS)
            if batch and count(batch) >= _SAMPLE // 3:
                return batch
        return self._enumerate(variant, _MAX_ROWS)

    def _enumerate(self, variant: str, max_rows: int) -> Variant | None:
        """Adds one parameter at a time, and drops a row as soon as it breaks a constraint."""
        parameters = sorted(self.variants[variant].parameters.values(), key=lambda p: p.detail)
        first_detail = next((p for p in parameters if p.detail), None)
        columns: Columns = {}
        for parameter in parameters:
            if parameter is first_detail and _length(columns) > _MAX_COARSE:
                self._coarse[variant] = columns = self._subsample(variant, columns, _MAX_COARSE)
            self.sampled |= _length(columns) * len(self.choices[variant][parameter.name]) > max_rows
            columns = self._filter(variant, self._product(variant, columns, [parameter], max_rows))
            if not _length(columns):
                return None
        if variant in self._coarse or _length(columns) > _MAX_EXHAUSTIVE:
            self.sampled, columns = True, self._subsample(variant, columns, _SAMPLE)
        return self.batch(variant, columns)

    def _product(
        self, variant: str, columns: Columns, parameters: Iterable[Parameter], max_rows: int = _MAX_ROWS
    ) -> Columns:
        """Combines each row with every value of the parameters."""
        for parameter in parameters:
            values = np.array(self.choices[variant][parameter.name])
            total = _length(columns) * len(values)
            rows = self._random.choice(total, max_rows, replace=False) if total > max_rows else np.arange(total)
            old, new = np.divmod(rows, len(values))
            columns = {name: column[old] for name, column in columns.items()} | {parameter.name: values[new]}
        return columns

    def _filter(self, variant: str, columns: Columns) -> Columns:
        cls = self.variants[variant]
        for conditions in (cls.constraints, cls.heuristics) if self._use_heuristics else (cls.constraints,):
            keep = np.ones(_length(columns), bool)
            with contextlib.suppress(UnsetError), np.errstate(divide="ignore"):
                for _, holds in conditions(self.batch(variant, columns)):
                    keep &= np.asarray(holds, bool)
            if not keep.all():
                columns = {name: column[keep] for name, column in columns.items()}
        return columns

    def _subsample(self, variant: str, columns: Columns, size: int) -> Columns:
        defaults = {name: values[0] for name, values in self.choices[variant].items()}
        seconds = estimates(self.batch(variant, defaults | columns))
        rows = np.argsort(_SPEED_EXPONENT * np.log(seconds) - self._random.gumbel(size=len(seconds)))[:size]
        return {name: column[rows] for name, column in columns.items()}


def _length(columns: Columns) -> int:
    return max(map(len, columns.values()), default=1)


def _searched(variants: list[Variant], pins: Pins, also: Collection[Value]) -> list[Variant]:
    """Keeps the variants that have the pinned parameters and values, and of those the ones that suit, if any do."""
    for name, wanted in pins.items():
        values = {v: [v.name] if name == "variant" else _values(v, name, pins) for v in variants}
        known = list(dict.fromkeys(str(value).lower() for listed in values.values() for value in listed))
        if not known:
            names = sorted({parameter for v in variants for parameter in v.parameters})
            raise InputError(f"there is no parameter {name!r} here; choose from {', '.join(['variant', *names])}")
        listed = [value for each in values.values() for value in each]
        if unknown := [text for text in wanted if not _pinned(name, listed, {name: [text]})]:
            raise InputError(f"{name} cannot be {unknown[0]}; choose from {', '.join(known)}")
        variants = [v for v in variants if _pinned(name, values[v], pins)]
    if not (supported := [v for v in variants if not v.why_unsupported()]):
        raise InputError(str(variants[0].why_unsupported()))
    if "variant" in pins or not any(v.suits() for v in supported):
        return supported
    return [v for v in supported if v.suits() or v.name in also]


def _values(variant: Variant, name: str, pins: Pins) -> Sequence[Value]:
    """Lists a parameter's values. One that is text may be pinned to any."""
    if name not in variant.parameters:
        return ()
    is_pinned_text = name in pins and not variant.parameters[name].values
    return list(dict.fromkeys(pins[name])) if is_pinned_text else variant.choices(name)


def _pinned(name: str, values: Sequence[Value], pins: Pins) -> tuple[Value, ...]:
    return tuple(value for value in values if name not in pins or any(_spells(text, value) for text in pins[name]))


def _spells(text: str, value: Value) -> bool:
    """Whether a pin's text means `value`. A float may be written in any way, and 1 and 0 as true and false."""
    if isinstance(value, float):
        with contextlib.suppress(ValueError):
            return float(text) == value
    return text == str(value).lower() or {"true": 1, "false": 0}.get(text) == value
