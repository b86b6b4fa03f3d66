"""Explains one GEMM size: its loss against the nearest fast size by cause, and what would speed it up."""

import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from autotune.backends.targets import target, target_name
from autotune.errors import Error, InputError
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import LAYOUTS, GemmProblem
from autotune.kernels.space import format_config
from autotune.search.space import Pins
from autotune.study.explain import gemm_text as text
from autotune.study.explain.alignment import multiples_runs, multiples_section
from autotune.study.explain.breakdown import (
    LAUNCH,
    MEMORY,
    REMAINDER,
    WAVE,
    Breakdown,
    Chain,
    Part,
    break_down,
    main_cause,
    split_loss,
)
from autotune.study.explain.cases import Case, Tiling, aligned, nearest_fast, staggered
from autotune.study.explain.comparison import none_faster
from autotune.study.explain.experiments import Cases, Run, cases_on, tuned_config
from autotune.study.explain.layer import Limit, limit_section
from autotune.study.explain.sweep import explain_sweep
from autotune.study.explain.tuning import time_left, with_tuning_report
from autotune.study.findings import Bars, Findings, Section, Table, TilePicture
from autotune.study.measure import Setup
from autotune.study.outcomes import percent_above

_MIN_RUNS, _SLACK_SECONDS = 400, 5
_ENDLESS = 1e6  # seconds, as the budget of a prediction
_NAMED = {WAVE: "the unfilled last wave"}
_PREDICTED = (
    "Nothing was run. The times are the cost model's, which was fitted on an H100 and is often wrong by a tenth there, "
    "and by more on other cards."
)
_TOO_NOISY = "The timings are too noisy to name a cause; try a quieter machine, or a larger --budget."
_OUTCOMES = {"different": "", "no difference": ", no difference", "too noisy": ", too noisy to tell"}
_EVIDENCE = {
    LAUNCH: "the time of a tiny product",
    MEMORY: "the operands' bytes at the nominal bandwidth, or at the best that was reached",
    REMAINDER: "what is left",
}
Sweep = tuple[str, Sequence[int]]  # the sides that vary together, and their values


def explain_gemm(
    setup: Setup, problem: GemmProblem, deadline: float, sweep: Sweep | None = None, pins: Pins | None = None
) -> Findings:
    """Explains one size, or a sweep of sizes, by measurement.

    The essential experiments are never cut short, so a budget far below their time is refused.
    """
    device = setup.device
    typical = replace(problem, **dict.fromkeys(sweep[0], sweep[1][len(sweep[1]) // 2])) if sweep else problem
    needed = _MIN_RUNS * GEMM.variant(device, typical, GEMM.default(device, typical)[0]).estimate()
    if needed > 1.25 * time_left(deadline) + _SLACK_SECONDS:
        raise InputError(f"explaining {typical} takes about {needed:,.0f} s on {device.name}; give that much --budget")
    if sweep:
        return explain_sweep(setup, problem, *sweep, pins or {}, time_left(deadline))
    return with_tuning_report(functools.partial(_explain_size, pins=pins or {}), setup, problem, deadline)


def predict_gemm(
    names: Sequence[str], root: Path, problem: GemmProblem, sweep: Sweep | None = None, pins: Pins | None = None
) -> Findings:
    """The same explanation for targets, with the cost model in place of a device."""
    found = {}
    for name in dict.fromkeys(map(target_name, names)):
        GEMM.require(device := target(name), problem)
        setup = Setup(GEMM, device, root)
        found[name] = (
            explain_sweep(setup, problem, *sweep, pins or {}, _ENDLESS)
            if sweep
            else _explain_size(setup, problem, _ENDLESS, pins or {})
        )
    sections = [Section("", [_PREDICTED])]
    for name, findings in found.items():
        sections += [
            Section(f"{name}: {s.title}" if len(found) > 1 else s.title, s.parts)
            for s in findings.sections
            if s is not text.TERMS
        ]
    title = f"{findings.title} on {' and '.join(target(name).name for name in found)}: a prediction"
    return Findings(
        title,
        [*sections[1:2], sections[0], *sections[2:], text.TERMS],
        {"predicted": {name: f.data for name, f in found.items()}},
    )


def _comparison(slow: Breakdown, fast: Breakdown | None, basis: str) -> str:
    here = f"{text.size(slow.problem)} takes {text.micros(slow.whole.seconds)}"
    if not fast:
        return f"{here}, and is itself the nearest fast size ({basis})."
    kept = fast.cost.over(slow.cost)
    verdict = kept.or_else(f"the first has {kept.value:.0%} of the second's")
    there = f"{text.size(fast.problem)} takes {text.micros(fast.whole.seconds)}"
    return f"With one kernel, {here} and {there} ({basis}); in throughput, {verdict}."


def _verdict(slow: Breakdown, fast: Breakdown | None) -> str:
    """The sentence that names the main cause. Against a fast size, a loss is blamed only if it is beyond the noise."""
    kept, parts = fast.cost.over(slow.cost) if fast else None, {part.cause: part for part in split_loss(slow, fast)}
    is_slower = bool(kept and kept.is_below)
    if kept and kept.outcome == "too noisy":
        return _TOO_NOISY
    if slow.bound_by == LAUNCH and not is_slower:
        return f"Most of the time is launch overhead, with {text.micros(parts[LAUNCH].here)}."
    if slow.bound_by == MEMORY and not is_slower:
        return f"Memory is the limit: moving the operands accounts for {text.micros(parts[MEMORY].here)}."
    if kept and not is_slower:
        return "So there is no loss to explain."
    if not (cause := main_cause(slow, fast)):
        return _TOO_NOISY if any(p.outcome == "too noisy" for p in parts.values()) else "No single cause stands out."
    loss, total = parts[cause].loss, sum(part.loss for part in parts.values())
    amount = text.micros(loss)
    if fast and round(1e6 * (loss - total), 1) > 0:
        amount += f", of which other parts win back {text.micros(loss - total)}"
    elif fast:
        amount += f" of the {text.micros(max(loss, total))} lost"
    if cause == REMAINDER:
        return f"No experiment accounts for {amount}."
    return f"{'The main cause' if fast else 'Its largest loss'} is {_NAMED.get(cause, cause)}, with {amount}."


def answer_section(slow: Breakdown, fast: Breakdown | None, tiling: Tiling, basis: str) -> Section:
    problem, title = slow.problem, f"How the fixed kernel divides {text.size(slow.problem)}"
    picture = TilePicture(title, (problem.m, problem.n), tiling[:2], tiling.wave, problem.batch, tiling.splits)
    return Section("The answer", [f"{_comparison(slow, fast, basis)} {_verdict(slow, fast)}", picture])


def _evidence(part: Part, slow: Breakdown) -> str:
    if experiment := slow.experiments.get(part.cause):
        return text.evidence(experiment)
    return _EVIDENCE.get(part.cause, "nothing to change at this size")


def _loss_text(part: Part) -> str:
    loss = text.micros(part.loss)
    if part.noise:
        loss = f"{loss.removesuffix(' us')} ± {text.micros(part.noise)}"
    return loss + _OUTCOMES[part.outcome]


def loss_section(slow: Breakdown, fast: Breakdown | None, tiling: Tiling, basis: str) -> tuple[Section, dict[str, Any]]:
    problem, parts = slow.problem, split_loss(slow, fast)
    here, there = text.size(problem), text.size((fast or slow).problem)
    costly = {part.cause for part in split_loss(slow, None) if part.is_loss}
    causes = [e for e in slow.experiments.values() if e.gain.is_above and e.cause in costly]
    sentences = [
        f"{e.cause.capitalize()}. {text.mechanism(e.cause, problem, tiling)} "
        f"With {text.change(e)}, throughput is {text.gain(e)} ({basis})."
        for e in sorted(causes, key=lambda e: -e.cost)
    ]
    if (overhead := slow.bound_by or main_cause(slow, fast)) in slow.overheads:
        sentences.insert(0, f"{overhead.capitalize()}. {text.mechanism(overhead, problem, tiling)}")
    if quiet := [i for i, part in enumerate(parts) if part.outcome == "no difference"]:
        bound = max(parts[i].bound for i in quiet)
        within = f", to within {percent_above(bound)} of the time" if bound > 1e-9 else ""
        between, listed = " between the two sizes" if fast else "", ", ".join(parts[i].cause for i in quiet)
        sentences.append(f"These make no difference{between}{within}: {listed}.")

    header = ("part", f"at {here}", f"at {there}", "loss" if fast else "time", "experiment")
    rows = [(p.cause, text.micros(p.here), text.micros(p.there), _loss_text(p), _evidence(p, slow)) for p in parts]
    shown = range(len(header)) if fast else [0, 3, 4]
    caption = f"The times are {basis}, and the remainder holds the useful work." + (
        " Both sizes are scaled to the first's operations." if fast else ""
    )
    table = Table([header[i] for i in shown], [[row[i] for i in shown] for row in rows], header[1:4], quiet, caption)
    title = f"What {here} loses against {there}" if fast else f"Where {here} spends its time"
    errors = [1e6 * part.noise for part in parts] if slow.whole.noise else []
    chart = Bars(
        title,
        f"time (us), {basis}",
        [part.cause for part in parts],
        {"time": [1e6 * part.loss for part in parts]},
        errors=errors,
    )
    data = {
        "problem": problem,
        "fast": (fast or slow).problem,
        "seconds": slow.whole.seconds,
        "loss_seconds": slow.whole.seconds - (fast or slow).cost.seconds * problem.flops,
        "cause": main_cause(slow, fast) if not fast or fast.cost.over(slow.cost).is_below else None,
        "parts": [
            {"cause": p.cause, "here": p.here, "there": p.there, "noise": p.noise, "loss": p.loss}
            | {"outcome": p.outcome, "within_noise": p.outcome != "different", "basis": basis}
            for p in parts
        ],
    }
    return Section("Where the time goes", [*sentences, table, chart]), data


def _fixes(problem: GemmProblem, *, strides: bool) -> Iterator[tuple[str, Run]]:
    given = Case.of(problem)
    yield "let dispatch choose, as `autotune.gemm` does", Run("dispatch", given)
    yield f"tune this size: autotune gemm {problem.options}", Run("retuned", given)
    for case in dict.fromkeys([aligned(problem), *([staggered(problem)] if strides else [])]):
        if case != given:
            yield f"pad to {text.padding(case)}", Run("fixed", case)
    for layout in LAYOUTS:
        if layout != problem.layout:
            yield f"store A and B as {layout}", Run("fixed", Case.of(replace(problem, layout=layout)))


def _fixes_section(cases: Cases, slow: Breakdown) -> tuple[Section, list[dict[str, Any]]]:
    names, runs = zip(*_fixes(slow.problem, strides=cases.basis == "measured"), strict=True)
    found = sorted((m.seconds, slow.whole.over(m), name) for name, m in zip(names, cases(runs), strict=True) if m)
    gains = {name: gain for _, gain, name in found if gain.is_above}
    best = next((f"The best fix is to {name}: {gain}." for name, gain in gains.items()), None)
    advice = best or none_faster([gain for _, gain, _ in found], "fix that was tried")
    if "retuned" not in cases.configs and cases.basis == "measured":
        advice += " The budget was too short to try tuning this size."
    rows = [(name, text.micros(seconds), str(gain)) for seconds, gain, name in found]
    quiet = [i for i, (_, gain, name) in enumerate(found) if name not in gains and gain.outcome != "too noisy"]
    header = ("fix", f"time ({cases.basis})", "gain")
    data = [
        {"cure": name, "seconds": s, "gain": g.value, "noise": g.noise, "outcome": g.outcome} for s, g, name in found
    ]
    return Section("What to do", [advice, Table(header, rows, header[1:], quiet)]), data


def _vendor_section(cases: Cases, problem: GemmProblem, fast: GemmProblem) -> Iterator[Section]:
    slow, quick = (break_down(cases, Chain.of("vendor", either, None)) for either in (problem, fast))
    if cases.vendor and slow and quick:
        kept = quick.cost.over(slow.cost)
        opening = f"{cases.vendor} takes {text.micros(slow.whole.seconds)} (measured)."
        if problem != fast:
            opening += f" In throughput against {text.size(fast)}: {kept.or_else(f'{kept.value:.0%}')}."
        opening += " Its tiles are not known, so only experiments can explain its time."
        rows = [(text.change(e), str(e.gain)) for e in slow.experiments.values()]
        quiet = [i for i, e in enumerate(slow.experiments.values()) if e.gain.outcome == "no difference"]
        table = Table(("with", "throughput (measured)"), rows, quiet=quiet)
        yield Section(cases.vendor, [opening, table] if rows else [opening])


def _explain_size(setup: Setup, problem: GemmProblem, budget: float, pins: Pins) -> Findings:
    deadline, problem = time.monotonic() + budget, Case.of(problem).problem
    cases = cases_on(setup, fast := nearest_fast(problem), pins, budget / 4)
    if retuned := tuned_config(setup, problem, time_left(deadline) / 3):
        cases.configs["retuned"] = retuned
    config, is_measured = cases.configs["fixed"], cases.basis == "measured"
    chains = [Chain.of("fixed", either, cases.tiling, strides=is_measured) for either in dict.fromkeys([problem, fast])]
    runs = [run for chain in chains for run in chain.runs] + [run for _, run in _fixes(problem, strides=is_measured)]
    if is_measured:
        runs += multiples_runs(fast) + [run for p in (problem, fast) for run in Chain.of("vendor", p, None).runs]
    cases(runs, deadline)  # all in turns, so that the machine's changing load falls on each alike
    limit = Limit.of(setup.device, problem)
    bandwidth = setup.device.bandwidth if limit and limit.name == "memory" else None
    slow, *others = (break_down(cases, chain, bandwidth) for chain in chains)
    if not (slow and all(others)):
        raise Error(f"{format_config(config)} cannot run {problem} on {setup.device.name}; name another with --set")
    quick = others[0] if others else None
    loss, data = loss_section(slow, quick, cases.tiling, cases.basis)
    fixes, data["cures"] = _fixes_section(cases, slow)
    sections = [answer_section(slow, quick, cases.tiling, cases.basis), loss, fixes]
    if limit:
        section, data["layer"] = limit_section(setup, problem, limit)
        sections.insert(1, section)
    if is_measured:
        multiples, data["multiples"] = multiples_section(cases, fast)
        sections += [multiples, *_vendor_section(cases, problem, fast)]
    sections += [Section("The kernel", [cases.description]), text.TERMS]
    return Findings(f"GEMM {problem}", sections, data | {"config": config, "readings": cases.measurements})
