"""Explains a sweep over GEMM sizes: three curves, a model of the fixed kernel's, and the cause of each drop."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from autotune.backends.interface import require_memory
from autotune.kernels.gemm.problem import GemmProblem
from autotune.search.space import Pins
from autotune.study.explain import gemm_text as text
from autotune.study.explain.alignment import multiples_runs, multiples_section
from autotune.study.explain.breakdown import Chain, Measure, Step, break_down, main_cause, steps
from autotune.study.explain.cases import Case, nearest_fast
from autotune.study.explain.experiments import Cases, Run, Runner, cases_on
from autotune.study.explain.prediction import predict
from autotune.study.findings import Chart, Findings, Mark, Section, Series, Table
from autotune.study.measure import Setup
from autotune.study.outcomes import Measurement, percent_above

Curve = list[Measurement | None]
_CURVES: tuple[Runner, ...] = ("vendor", "fixed", "dispatch")
_FIRST_POINTS = 4  # that are timed whatever the budget, to learn how long a point takes
_MAX_POINTS = 24  # in one batch
_MAX_MARKS = 7
_MORE_SAMPLES = 0.1  # of the time that is left, for a drop's noisy experiments
UNTESTED, UNNAMED = "not tested: the budget ran out", "no cause is known"


class Drop(NamedTuple):
    runner: Runner
    before: int  # indices into the sweep
    after: int
    kept: float  # the fraction of the throughput that is left
    cause: str
    evidence: str


def explain_drops(
    measure: Measure,
    chain_of: Callable[[GemmProblem], Chain],
    problems: list[GemmProblem],
    curve: Curve,
    in_time: Callable[[], bool] = lambda: True,
) -> Iterator[Drop]:
    """Yields the drops, the deepest first."""
    for before, after, kept in sorted((step for step in steps(problems, curve) if step.is_drop), key=lambda s: s.kept):
        chains, cause, evidence = [chain_of(problems[before]), chain_of(problems[after])], UNTESTED, ""
        if in_time():
            measure(run for chain in chains for run in chain.runs)  # together
            fast, slow = (break_down(measure, chain) for chain in chains)
            if fast and slow:
                cause, evidence = main_cause(slow, fast) or UNNAMED, text.losses(slow, fast)
        yield Drop(chains[0].given.runner, before, after, kept.value, cause, evidence)


def _chain(cases: Cases, runner: Runner, problem: GemmProblem) -> Chain:
    tiling, passes = cases.dispatched(problem) if runner == "dispatch" else (cases.tiling, [])
    return Chain.of(runner, problem, None if runner == "vendor" else tiling, passes, strides=cases.basis == "measured")


def _coarse_to_fine(count: int) -> list[int]:
    """Orders pairs of neighbours by bit reversal, so that a sweep that is cut short still spans its range."""
    return sorted(range(count), key=lambda index: f"{index // 2:020b}"[::-1])


def _time_curves(cases: Cases, problems: Sequence[GemmProblem], deadline: float) -> dict[Runner, Curve]:
    """Times the curves in batches of sizes until the deadline. A noisy batch may use its share of the time left."""
    waiting, step = _coarse_to_fine(len(problems)), _FIRST_POINTS
    while waiting and step:
        started, now = time.monotonic(), waiting[:step]
        share, waiting = (deadline - started) * len(now) / len(waiting), waiting[step:]
        cases((Run(runner, Case.of(problems[i])) for i in sorted(now) for runner in _CURVES), started + share)
        per_point = (time.monotonic() - started) / len(now)
        step = max(0, min(_MAX_POINTS, 2 * step, math.ceil((deadline - time.monotonic()) / per_point - 0.5)))
    return {runner: [cases.measurements.get(str(Run(runner, Case.of(p)))) for p in problems] for runner in _CURVES}


def _grouped(found: Sequence[Drop]) -> list[list[Drop]]:
    """Groups the drops by curve and cause, the deepest first."""
    groups: dict[tuple[str, str], list[Drop]] = {}
    for drop in sorted(found, key=lambda drop: drop.kept):
        groups.setdefault((drop.runner, drop.cause), []).append(drop)
    return list(groups.values())


def describe_curve(name: str, rates: Sequence[float], found: Sequence[Step], basis: str) -> str:
    """Describes a curve's range and its drops. It says that there are none only if no step is too noisy to tell."""
    drops, noisy = sum(step.is_drop for step in found), sum(step.kept.outcome == "too noisy" for step in found)
    name = name.capitalize() if name.islower() else name
    said = [f"{name}: {min(rates):.3g} to {max(rates):.3g} TFLOP/s ({basis})."]
    if drops:
        said.append(f"It has {text.counted(drops, 'drop')} in {text.counted(len(found), 'step')}.")
    elif found and not noisy:
        said.append(f"No step falls by more than {percent_above(max(0, *(1 - step.kept.low for step in found)))}.")
    if noisy:
        said.append(f"{text.counted(noisy, 'step')} of {len(found)} {'is' if noisy == 1 else 'are'} too noisy to tell.")
    return " ".join(said)


def _answer(
    found: Sequence[Drop], every: Sequence[Step], at: Sequence[str], names: dict[Runner, str], basis: str
) -> str:
    """Names the deepest drop in each of two curves, ours first, and says if steps were too noisy."""
    deepest = {drop.runner: drop for drop in sorted(found, key=lambda drop: -drop.kept)}
    said = [
        f"For {names[runner]}, the deepest drop is {1 - drop.kept:.0%} at {at[drop.after]} ({basis}), and "
        + {UNTESTED: "the budget ran out before its cause was tested.", UNNAMED: f"{UNNAMED}."}.get(
            drop.cause, f"its main cause is: {drop.cause}."
        )
        for runner in ("fixed", "dispatch", "vendor")
        if (drop := deepest.get(runner))
    ]
    if noisy := sum(step.kept.outcome == "too noisy" for step in every):
        return (
            f"{said[0] if said else 'No drop was found.'} But {noisy} of the {len(every)} steps are too noisy to tell; "
            "try a quieter machine, or a larger --budget."
        )
    return " ".join(said[:2]) or "No curve has a drop."


def _drops_section(found: Sequence[Drop], sides: Sequence[int], names: dict[Runner, str], basis: str) -> list[Section]:
    header = ("curve", "cause", "drops at", "deepest", f"parts of that loss, and their experiments ({basis})")
    rows = []
    for group in _grouped(found):
        deepest, sizes = group[0], sorted(sides[drop.after] for drop in group)
        listed = ", ".join(map(str, sizes[:6])) + (f" and {len(sizes) - 6} more" if len(sizes) > 6 else "")
        fall = f"-{1 - deepest.kept:.0%} at {sides[deepest.after]}"
        rows.append((names[deepest.runner], deepest.cause, listed, fall, deepest.evidence))
    return [Section("The drops", [Table(header, rows, ("deepest",))])] if rows else []


def _model(cases: Cases, problems: list[GemmProblem], moving: str, curve: Curve) -> tuple[str, dict[str, Any]]:
    """Sets a prediction from five other sizes beside the fixed kernel's measured curve."""
    calibration, predicted = predict(cases, cases.setup.device, cases.configs["fixed"], problems, moving)
    errors = [abs(p / m.seconds - 1) for p, m in zip(predicted, curve, strict=True) if m and p > 0]
    error = statistics.median(errors) if errors else None
    said = f"Its time is predicted from its tiles and waves, calibrated on {', '.join(map(text.size, calibration))}."
    said += f" The median error over the sweep is {error:.1%}, and the largest {max(errors):.1%}." if errors else ""
    return said, {"predicted_seconds": predicted, "calibrated_on": calibration, "median_error": error}


def explain_sweep(
    setup: Setup, base: GemmProblem, moving: str, sides: Sequence[int], pins: Pins, budget: float
) -> Findings:
    deadline = time.monotonic() + budget

    def after(share: float) -> float:
        return (now := time.monotonic()) + share * (deadline - now)

    problems = [Case.of(replace(base, **dict.fromkeys(moving, side))).problem for side in sides]
    require_memory(setup.device, problems[-1].array_bytes)
    cases = cases_on(setup, fast := nearest_fast(problems[len(problems) // 2]), pins, budget / 4)
    curves = {runner: curve for runner, curve in _time_curves(cases, problems, after(0.6)).items() if any(curve)}
    basis, data, closing = cases.basis, dict[str, Any](), [Section("The kernel", [cases.description])]
    if basis == "measured":
        model, data = _model(cases, problems, moving, curves.get("fixed", [None] * len(sides)))
        cases(multiples_runs(fast), after(0.2))
        multiples, data["multiples"] = multiples_section(cases, fast)
        closing = [multiples, Section("The model", [cases.description, model])]
    found: list[Drop] = []
    for runner in (runner for runner in ("fixed", "dispatch", "vendor") if runner in curves):
        found += explain_drops(
            lambda runs: cases(runs, after(_MORE_SAMPLES)),
            functools.partial(_chain, cases, runner),
            problems,
            curves[runner],
            lambda: time.monotonic() < deadline,
        )

    names: dict[Runner, str] = {"vendor": cases.vendor or "", "fixed": "fixed kernel", "dispatch": "our dispatch"}
    seconds = {runner: [m.seconds if m else math.nan for m in curve] for runner, curve in curves.items()}
    timed = [i for i in range(len(sides)) if any(curve[i] for curve in curves.values())]

    def series(name: str, times: Sequence[float], curve: Sequence[Measurement | None] = ()) -> Series:
        noise = [m.noise if (m := curve[i]) else 0 for i in timed] if curve and basis == "measured" else []
        return Series(
            name, [sides[i] for i in timed], [problems[i].flops / times[i] / 1e12 for i in timed], noise=noise
        )

    lines, marks = [series(names[runner], seconds[runner], curve) for runner, curve in curves.items()], []
    stepped = [steps(problems, curve) for curve in curves.values()]
    notes = [
        describe_curve(x.name, [rate for rate in x.y if rate > 0], each, basis)
        for x, each in zip(lines, stepped, strict=True)
    ]
    if len(timed) < len(sides):
        notes.insert(0, f"{len(timed)} of {len(sides)} sizes were timed; the budget did not reach the rest.")
    if basis == "measured":
        lines.append(series("fixed kernel, predicted", data["predicted_seconds"])._replace(style="predicted"))
        notes += [] if cases.vendor else ["No vendor's library is installed for this device."]
    for drop, *more in _grouped([drop for drop in found if drop.cause not in (UNTESTED, UNNAMED)])[:_MAX_MARKS]:
        label = f"{names[drop.runner]}: {drop.cause}" + (f" ({1 + len(more)} drops)" if more else "")
        marks.append(
            Mark(sides[drop.after], problems[drop.after].flops / seconds[drop.runner][drop.after] / 1e12, label)
        )
    axis, title = " = ".join(moving.upper()), f"GEMM {str(base).partition(' ')[2]}"
    constant = [f"{name.upper()} = {getattr(base, name)}" for name in "mnk" if name not in moving]
    chart = Chart(", ".join([title, *constant]), f"{axis} (elements)", f"throughput (TFLOP/s), {basis}", lines, marks)

    at, every = [f"{axis} = {side}" for side in sides], [step for each in stepped for step in each]
    answer = _answer(found, every, at, names | {"fixed": "the fixed kernel"}, basis)
    data |= {"moving": moving, "sides": list(sides), "vendor": cases.vendor, "seconds": seconds}
    data |= {"config": cases.configs["fixed"], "readings": cases.measurements}
    data["drops"] = [
        {"curve": d.runner, "at": sides[d.after], "kept": d.kept, "cause": d.cause, "evidence": d.evidence}
        for d in found
    ]
    sections = [
        Section("The answer", [answer, chart]),
        Section("The curves", notes),
        *_drops_section(found, sides, names, basis),
    ]
    return Findings(f"{title}, {axis} from {sides[0]} to {sides[-1]}", [*sections, *closing, text.TERMS], data)
