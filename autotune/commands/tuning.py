"""What the tuning commands share: the budget, the progress bar and the closing table."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import typer
from rich.progress import BarColumn, Progress, TextColumn

from autotune.backends.device import Device
from autotune.commands import output
from autotune.commands.options import Search, parse_pins
from autotune.errors import Error, InputError, KernelFileError
from autotune.formats.units import duration
from autotune.kernels.family import Family
from autotune.search import tuner
from autotune.search.tuner import Outcome, Settings, Tuner

_LISTED = 20  # unreached sizes that are named


def _settings(search: Search, device: Device, sizes: int) -> Settings:
    budget, trials = search.budget, math.inf if search.trials is None else search.trials
    if budget is None:
        budget = 15 + (8 if device.kind == "gpu" else 15) * sizes if search.trials is None else math.inf
    return Settings(budget, trials, search.sampler.lower(), search.seed, parse_pins(search.settings))


def run_tuning(
    family: Family[Any],
    device: Device,
    problems: Sequence[Any],
    root: Path,
    search: Search,
    started: float,
    as_json: bool,
    counts: Mapping[Any, int] | None = None,
) -> None:
    settings = _settings(search, device, len(problems))
    job = Tuner(family, device, problems, root, settings, counts)
    limits = [f"a budget of {settings.budget:g} s"] * (settings.budget < math.inf)
    limits += [f"up to {settings.trials} trials a size"] * (settings.trials < math.inf)
    sizes = f"{len(job.problems)} size{'s' * (len(job.problems) > 1)}"
    output.note(f"Tuning {family.name} on {device.id} ({device.name}): {sizes}, {', '.join(limits)}")

    outcomes: list[Outcome] = []
    console = output.console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=1, status="")

        def report(now: tuner.Progress) -> None:
            spent = time.monotonic() - started
            done = max(spent / settings.budget, (len(outcomes) + now.trials / settings.trials) / len(job.problems))
            best = f"best {output.tflops(now.problem.flops, now.best)} TFLOP/s" if now.best else "compiling"
            left = f", {max(0, spent / done - spent):.0f} s left" if done else ""
            bar.update(task, completed=done, description=str(now.problem), status=f"{best}, {now.trials} trials{left}")

        try:
            for outcome in job.run(report, started):
                outcomes.append(outcome)
        except (KeyboardInterrupt, Error) as error:
            bar.stop()
            if outcomes or not isinstance(error, InputError | KernelFileError):
                _summarise(job, outcomes, as_json)
            raise
    _summarise(job, outcomes, as_json)
    if (spent := time.monotonic() - started) > 1.25 * settings.budget + 1:
        output.note(f"It took {spent:.0f} s, because a size that has been started is checked and timed in full.")
    for outcome in outcomes:
        if (gain := outcome.verdict.gain) and gain < 0.9:
            output.note(f"The winner for {outcome.problem} has {gain:.2f}x the default's speed; --set ruled that out.")
        if outcome.failure:
            output.note(f"autotune: no kernel works for {outcome.problem}: {outcome.failure}")
    if any(outcome.failure for outcome in outcomes):
        raise typer.Exit(1)


def _summarise(job: Tuner, outcomes: Sequence[Outcome], as_json: bool) -> None:
    won = [(outcome, entry) for outcome in outcomes if (entry := outcome.verdict.entry)]
    if as_json:
        results = [
            {
                "problem": entry.problem,
                "config": entry.config,
                "seconds": entry.seconds,
                "tflops": entry.problem.flops / entry.seconds / 1e12,
                "gain_over_default": outcome.verdict.gain,
                "error": entry.error,
                "trials": outcome.trials,
                "failed_trials": outcome.failed_trials,
                "tuning_seconds": outcome.seconds,
                "new": outcome.verdict.changed,
                "source": job.table.path.with_name(entry.source.name),
            }
            for outcome, entry in won
        ]
        failed = [{"problem": outcome.problem, "reason": outcome.failure} for outcome in outcomes if outcome.failure]
        head = {"device": output.identity(job.device), "table": job.table.path}
        output.print_json(head | {"results": results, "failed": failed, "unreached": job.unreached})
        return
    if won:
        header = ("problem", "time", "TFLOP/s", "over default", "error", "trials", "saved as")
        rows = [
            (
                entry.problem,
                duration(entry.seconds),
                output.tflops(entry.problem.flops, entry.seconds),
                f"{outcome.verdict.gain:.2f}x" if outcome.verdict.gain else "",
                f"{entry.error:.0e}",
                f"{outcome.trials}" + f" ({outcome.failed_trials} failed)" * bool(outcome.failed_trials),
                entry.source.name + " (kept)" * (not outcome.verdict.changed),
            )
            for outcome, entry in won
        ]
        output.print_table(header, rows, numbers=header[1:6])
        print(f"Saved in {job.table.path}")
    if left := job.unreached:
        more = f" and {len(left) - _LISTED:,} more" * (len(left) > _LISTED)
        print(f"Not reached: {'; '.join(map(str, left[:_LISTED]))}{more}. The same command goes on from there.")
    if passed := len(job.problems) - len(outcomes) - len(left):
        print(f"{passed:,} more keep their stored winners; the same command searches them next.")
