"""The sections that end every explanation of one size: parameter importance, resources and the roofline."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotune.backends.device import Device
from autotune.formats.units import duration, format_bytes
from autotune.kernels.space import Config, Value, fingerprint, format_config
from autotune.search.log import Record, TrialLog
from autotune.study.explain.resources import Resources, resources
from autotune.study.explain.roofline import measure_roofline, roofline_section
from autotune.study.findings import Bars, Chart, Findings, Mark, Section, Series, Table
from autotune.study.measure import Setup
from autotune.study.outcomes import least_noise

_MAX_VALUES = 6  # that are shown for a parameter
_FAMILY_SHARE = 0.8  # of the budget, for the family's own sections
_TIMING_SHARE = 0.75  # of the rest; what remains then is for asking the compiler about registers
_NO_WORK = "It needs the kernel's work. Declare `flops`, `bytes` or both, as functions of the sizes."
_TITLE = "Parameter importance"


class Trial(NamedTuple):
    number: int
    config: Config
    seconds: float


class Best(NamedTuple):
    value: Value
    seconds: float
    trials: int


class Importance(NamedTuple):
    parameter: str
    values: list[Best]  # fastest first

    @property
    def ratio(self) -> float:
        """The best time with the worst value, over the best time of all."""
        return self.values[-1].seconds / self.values[0].seconds


def valid_trials(records: Sequence[Record]) -> list[Trial]:
    """Lists the trials with a time, except configs that failed later, as one may in the final re-timing."""
    latest = {fingerprint(record.config): record for record in records}
    return [
        Trial(number, record.config, record.seconds)
        for number, record in enumerate(records, 1)
        if record.seconds and latest[fingerprint(record.config)].seconds
    ]


def importances(trials: Sequence[Trial]) -> list[Importance]:
    """Ranks the parameters of the fastest variant only, because another may use the same names for other things."""
    ranked = sorted(trials, key=lambda trial: trial.seconds)
    winner, found = ranked[0].config if ranked else {}, []
    for name in winner:
        times: dict[Value, list[float]] = {}
        for _, config, seconds in ranked:
            if name in config and (name == "variant" or config["variant"] == winner["variant"]):
                times.setdefault(config[name], []).append(seconds)
        if len(times) > 1:
            found.append(Importance(name, [Best(value, each[0], len(each)) for value, each in times.items()]))
    return sorted(found, key=lambda importance: -importance.ratio)


def _listed(values: Sequence[Best]) -> str:
    texts = [f"{best.value}: {duration(best.seconds)} ({best.trials})" for best in values]
    if len(texts) > _MAX_VALUES:
        texts[_MAX_VALUES - 2 : -1] = [f"{len(texts) - _MAX_VALUES + 1} others"]
    return ", ".join(texts)


def importance_section(device: Device, records: Sequence[Record], command: str) -> Section:
    if not (trials := valid_trials(records)):
        return Section(_TITLE, [f"No search of this problem has logged a time here; to run one: {command}"])
    best, found, within = min(trials, key=lambda trial: trial.seconds), importances(trials), 1 + 2 * least_noise(device)
    near = next(trial for trial in trials if trial.seconds <= best.seconds * within)
    text = [
        f"The log has {len(records)} trial{'s' * (len(records) > 1)}, {len(trials)} with a time. The best took "
        f"{duration(best.seconds)} (measured), and trial {near.number} was the first within {within - 1:.0%} of that."
    ]
    parts: list[str | Table | Chart | Bars] = []
    if found and found[0].ratio > within:
        name, (first, *_, last) = found[0]
        text.append(
            f"`{name}` mattered most: the best with {last.value} took {found[0].ratio:.2f} times as long "
            f"as the best with {first.value} (measured)."
        )
    elif found:
        text.append(f"No parameter changed the best time by more than {within - 1:.0%}.")
    if found:
        if (variant := best.config["variant"]) != "own":
            text.append(f"Parameters are those of the variant `{variant}`.")
        text.append(
            "The search soon leaves a value that starts badly, so one with few trials may be better than it looks."
        )
        header = ("parameter", "worst over best", "best time at each value (measured), and its trials")
        rows = [
            (e.parameter, f"{e.ratio:.2f}" if e.ratio > within else f"under {within:.2f}", _listed(e.values))
            for e in found
        ]
        costs = {"measured": [100 * (e.ratio - 1) for e in found]}
        bars = Bars("What the worst value costs", "time above the best (%)", [e.parameter for e in found], costs)
        parts += [Table(header, rows, header[1:2]), bars]
    numbers, times = [trial.number for trial in trials], [1e3 * trial.seconds for trial in trials]
    series = [
        Series("a trial, measured", numbers, times, "points"),
        Series("the best so far", numbers, list(itertools.accumulate(times, min))),
    ]
    mark = Mark(best.number, 1e3 * best.seconds, duration(best.seconds))
    progress = Chart("The search's progress", "trial", "time (ms)", series, [mark], log_y=True)
    return Section(_TITLE, [" ".join(text), *parts, progress])


def resources_section(device: Device, config: Config, kernels: Sequence[Resources]) -> Section:
    on_gpu = device.kind == "gpu"
    header = ["launch", "blocks", "threads", "registers", "spills", "shared memory"]
    rows = [
        [
            kernel.name,
            f"{kernel.blocks:,}",
            str(kernel.threads),
            "unknown" if kernel.registers is None else str(kernel.registers),
            "unknown" if kernel.spill_bytes is None else format_bytes(kernel.spill_bytes),
            format_bytes(kernel.shared_bytes),
            *([kernel.occupancy_text] if on_gpu else []),
        ]
        for kernel in kernels
    ]
    text = [f"Dispatch picks {format_config(config)}."]
    text.append("Registers and spills are a thread's, as the compiler reports them.")
    if any(kernel.registers is None for kernel in kernels):
        text.append("Unknown means that it did not, or that there was no time to ask.")
    text += [f"`{kernel.name}` spills registers to memory." for kernel in kernels if kernel.spill_bytes]
    text.append(
        "Occupancy is the share of an SM's warps that can be resident; a fast kernel need not have much."
        if on_gpu
        else "On a CPU, occupancy does not apply as on a GPU."
    )
    table = Table(header + (["occupancy (predicted), and its limit"] if on_gpu else []), rows, header[1:])
    return Section("The winner's resources", [" ".join(text), table])


def time_left(deadline: float) -> float:
    return max(0.1, deadline - time.monotonic())


def tuning_report(setup: Setup, problem: Any, budget: float) -> tuple[list[Section], dict[str, Any]]:
    start, device, harness = time.monotonic(), setup.device, setup.harness(problem)
    choice = setup.choose(problem, harness.sizes)
    roof, left_out = None, dict[str, str]()
    if any(setup.family.work(problem)):
        roof, left_out = measure_roofline(setup, problem, harness, choice, start + _TIMING_SHARE * budget)
    kernels = resources(device, [choice.plan], harness.sizes, max(start + budget, time.monotonic() + 1))
    records = TrialLog(setup.family, device, problem).read()
    trials = valid_trials(records)
    sections = [
        importance_section(device, records, setup.tuning_command(problem)),
        resources_section(device, choice.config, kernels),
        roofline_section(roof, left_out) if roof else Section("The roofline", [_NO_WORK]),
    ]
    data = {
        "origin": choice.origin,
        "config": choice.config,
        "trials": [{"number": trial.number, "seconds": trial.seconds} for trial in trials],
        "parameters": {e.parameter: [best._asdict() for best in e.values] for e in importances(trials)},
        "launches": [kernel.data for kernel in kernels],
        "roofline": roof and roof._asdict() | {"share": roof.share},
        "left_out": left_out,
    }
    return sections, data


def with_tuning_report(
    explain: Callable[[Setup, Any, float], Findings], setup: Setup, problem: Any, deadline: float
) -> Findings:
    """Runs a family's explanation with most of the budget, and appends the sections of this module."""
    findings = explain(setup, problem, _FAMILY_SHARE * time_left(deadline))
    sections, data = tuning_report(setup, problem, time_left(deadline))
    return Findings(findings.title, [*findings.sections, *sections], {**findings.data, "what_mattered": data})
