"""What the tuning commands share: the budget, the progress bar and the results, on one device or on a cluster."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer
from rich.progress import BarColumn, TextColumn

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.commands import output
from autotune.commands.options import RunOptions, SearchOptions, parse_pins
from autotune.errors import Error, InputError, KernelFileError
from autotune.formats.units import duration

if TYPE_CHECKING:
    from autotune.cluster.tuning import TuningJob, TuningQueue
    from autotune.search.tuner import Outcome, Progress, Tuner, Workload

_MAX_LISTED = 20  # unreached sizes that are named
_BAR_COLUMNS = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")


def run_tuning(
    workload: Callable[[Device], Workload], search: SearchOptions, run: RunOptions, started: float | None = None
) -> None:
    """Tunes and prints the results. `workload` is called once for each kind of device."""
    started = started or time.monotonic()
    from autotune.search.tuner import Settings, Tuner  # Optuna is slow to import

    def settings(device: Device, sizes: int) -> Settings:
        budget, trials = search.budget, math.inf if search.trials is None else search.trials
        if budget is None:
            budget = 15 + (8 if device.kind == "gpu" else 15) * sizes if search.trials is None else math.inf
        return Settings(budget, trials, search.sampler.lower(), search.seed, parse_pins(search.settings))

    if run.cluster is None:
        family, problems, counts = _without_unsupported(workload(device := select(run.device)), device)
        tuner = Tuner(family, device, problems, run.root, settings(device, len(problems)), counts)
        outcomes = _on_one_device(tuner, started, run.as_json)
    else:
        from autotune.cluster.connection import connect

        with connect(run.cluster, run.device, output.note) as pool:
            from autotune.cluster.tuning import TuningJob, TuningRequest

            request = TuningRequest(workload, settings, run.root, started)
            outcomes = _on_a_cluster(TuningJob(pool, request, _announce_queue), started, run.as_json)
    if any(outcome.failure for outcome in outcomes):
        raise typer.Exit(1)


def _without_unsupported(workload: Workload, device: Device) -> Workload:
    """Drops the recorded problems that the device cannot run, such as those in a dtype that it lacks."""
    from autotune.search.tuner import require_fit

    family, problems, counts = workload
    refused: dict[Any, InputError] = {}
    for problem in (problem for problem in problems if counts and problem in counts):
        try:
            require_fit(family, device, problem)
        except InputError as error:
            refused[problem] = error
    if not 0 < len(refused) < len(problems):  # If none is left, the tuner raises.
        return workload
    first, reason = next(iter(refused.items()))
    output.note(f"{device.name} skips {len(refused):,} of the {len(problems):,} sizes, such as {first}: {reason}")
    return family, [problem for problem in problems if problem not in refused], counts


@contextmanager
def _printing_results(print_results: Callable[[], None], outcomes: Callable[[], list[Outcome]]) -> Iterator[None]:
    """Print the results on exit, even after an interruption or a failure, unless bad input came before any result."""
    try:
        yield
    except (KeyboardInterrupt, Error) as error:
        if outcomes() or not isinstance(error, InputError | KernelFileError):
            print_results()
        raise
    print_results()


def _on_one_device(tuner: Tuner, started: float, as_json: bool) -> list[Outcome]:
    _announce(tuner, tuner.device.id)
    settings, bar = tuner.settings, output.progress_bar(*_BAR_COLUMNS)
    outcomes: list[Outcome] = []
    task = bar.add_task("starting", total=1, status="")

    def report(now: Progress) -> None:
        spent = time.monotonic() - started
        done = max(spent / settings.budget, (len(outcomes) + now.trials / settings.trials) / len(tuner.problems))
        best = f"best {_speed(tuner, now.problem, now.best)}" if now.best else "compiling"
        left = f", {max(0, spent / done - spent):.0f} s left" if done else ""
        bar.update(task, completed=done, description=str(now.problem), status=f"{best}, {now.trials} trials{left}")

    def print_results() -> None:
        if as_json:
            output.print_json(_document(tuner, outcomes))
        else:
            _print_summary(tuner, outcomes)
        _print_warnings(outcomes, time.monotonic() - started, settings.budget)

    with _printing_results(print_results, lambda: outcomes), bar:
        for outcome in tuner.run(report, started):
            outcomes.append(outcome)
    return outcomes


def _speed(tuner: Tuner, problem: Any, seconds: float) -> str:
    rates = tuner.family.work(problem).rates(seconds)
    return next((f"{rate:.3g} {unit}" for unit, rate in rates.items()), duration(seconds))


def _announce_queue(queue: TuningQueue) -> None:
    if queue.items:
        _announce(queue.tuner, "1 device" if queue.device_count == 1 else f"{queue.device_count} devices")
    for problem, error in queue.refused.items():
        output.note(f"{queue.tuner.device.name} skips {problem}: {error}")


def _on_a_cluster(job: TuningJob, started: float, as_json: bool) -> list[Outcome]:
    queues, bar = job.queues.values(), output.progress_bar(*_BAR_COLUMNS)
    task = bar.add_task("tuning", status="")

    def report() -> None:
        done, total = len(job.outcomes), sum(len(queue.tuner.problems) for queue in queues)
        bar.update(task, completed=done, total=total, status=f"{done} of {total} sizes")

    def refused(queue: TuningQueue) -> dict[str, object]:
        return {"refused": [{"problem": problem, "reason": str(error)} for problem, error in queue.refused.items()]}

    def print_results() -> None:
        if as_json:
            output.print_json(
                {"devices": [_document(queue.tuner, queue.outcomes) | refused(queue) for queue in queues]}
            )
        else:
            for queue in queues:
                _print_summary(queue.tuner, queue.outcomes)
        _print_warnings(job.outcomes, time.monotonic() - started, max(queue.tuner.settings.budget for queue in queues))

    with _printing_results(print_results, lambda: job.outcomes), bar:
        job.run(report)
    return job.outcomes


def _announce(tuner: Tuner, where: str) -> None:
    settings = tuner.settings
    limits = [f"a budget of {settings.budget:g} s"] if settings.budget < math.inf else []
    limits += [f"up to {settings.trials} trials a size"] if settings.trials < math.inf else []
    sizes = f"{len(tuner.problems)} size{'s' * (len(tuner.problems) > 1)}"
    output.note(f"Tuning {tuner.family.name} on {where} ({tuner.device.name}): {sizes}, {', '.join(limits)}")


def _document(tuner: Tuner, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    results = [
        {
            "problem": entry.problem,
            "config": entry.config,
            "seconds": entry.seconds,
            "tflops": tuner.family.work(entry.problem).rates(entry.seconds).get("TFLOP/s"),
            "gain_over_default": outcome.final.gain,
            "vendor": entry.vendor or None,
            "gain_over_vendor": entry.speedup,
            "error": entry.error,
            **({"reference": entry.reference} if entry.reference else {}),
            "trials": outcome.trials,
            "failed_trials": outcome.failed_trials,
            "tuning_seconds": outcome.seconds,
            "new": outcome.final.changed,
            "source": tuner.table.path.with_name(entry.source.name),
        }
        for outcome in outcomes
        if (entry := outcome.final.entry)
    ]
    failed = [{"problem": outcome.problem, "reason": outcome.failure} for outcome in outcomes if outcome.failure]
    head = {"device": output.identity(tuner.device), "table": tuner.table.path}
    return head | {"results": results, "failed": failed, "unreached": tuner.unreached}


def _print_summary(tuner: Tuner, outcomes: Sequence[Outcome]) -> None:
    if won := [(outcome, entry) for outcome in outcomes if (entry := outcome.final.entry)]:
        entries = [entry for _, entry in won]
        speeds = output.rate_columns(tuner.family, entries) | output.vendor_columns(tuner.family, entries)
        header = ("problem", "time", *speeds, "over default", "error", "trials", "saved as")
        rows = [
            (
                entry.problem,
                duration(entry.seconds),
                *(cells[row] for cells in speeds.values()),
                f"{outcome.final.gain:.2f}x" if outcome.final.gain else "",
                f"{entry.error:.0e}",
                f"{outcome.trials} ({outcome.failed_trials} failed)" if outcome.failed_trials else outcome.trials,
                entry.source.name if outcome.final.changed else f"{entry.source.name} (kept)",
            )
            for row, (outcome, entry) in enumerate(won)
        ]
        output.print_table(header, rows, numbers=header[1:-1])
        print(f"Saved in {tuner.table.path}")
        if tuner.family.reference:
            print(output.NO_REFERENCE)
    if left := tuner.unreached:
        more = f" and {len(left) - _MAX_LISTED:,} more" if len(left) > _MAX_LISTED else ""
        print(f"Not reached: {'; '.join(map(str, left[:_MAX_LISTED]))}{more}. The same command goes on from there.")
    if passed := len(tuner.problems) - len(outcomes) - len(left):
        print(f"{passed:,} more keep their stored winners; the same command searches them next.")


def _print_warnings(outcomes: Sequence[Outcome], spent: float, budget: float) -> None:
    if spent > 1.25 * budget + 1:
        output.note(f"It took {spent:.0f} s, because a size that has been started is checked and timed in full.")
    for outcome in outcomes:
        if (gain := outcome.final.gain) and gain < 0.9:
            output.note(f"The winner for {outcome.problem} has {gain:.2f}x the default's speed; --set ruled that out.")
        if outcome.failure:
            output.note(f"autotune: no kernel works for {outcome.problem}: {outcome.failure}")
