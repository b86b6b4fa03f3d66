"""What the tuning commands share: the budget and the progress bar, on one device or on a cluster."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.progress import BarColumn, Progress, TextColumn

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.commands import output
from autotune.commands.options import Search, parse_pins
from autotune.commands.outcomes import announce, document, remark, summarise
from autotune.errors import Error, InputError, KernelFileError
from autotune.search import tuner
from autotune.search.tuner import Outcome, Settings, Tuner, Workload

if TYPE_CHECKING:
    from autotune.cluster.tuning import Campaign, Kind


def run_tuning(
    workload: Callable[[Device], Workload],
    device: str | None,
    cluster: str | None,
    root: Path,
    search: Search,
    started: float,
    as_json: bool,
) -> None:
    """The workload may differ between a GPU and a CPU, and in no other way."""
    if cluster is None:
        family, problems, counts = workload(home := select(device))
        job = Tuner(family, home, problems, root, _settings(search, home, len(problems)), counts)
        outcomes = _on_one_device(job, started, as_json)
    else:
        from autotune.cluster.connection import connect

        with connect(cluster, device, output.note) as crew:
            from autotune.cluster.tuning import Campaign, Request

            request = Request(workload, partial(_settings, search), root, started)
            outcomes = _on_a_cluster(Campaign(crew, request, _announce_kind), started, as_json)
    if any(outcome.failure for outcome in outcomes):
        raise typer.Exit(1)


def _settings(search: Search, device: Device, sizes: int) -> Settings:
    budget, trials = search.budget, math.inf if search.trials is None else search.trials
    if budget is None:
        budget = 15 + (8 if device.kind == "gpu" else 15) * sizes if search.trials is None else math.inf
    return Settings(budget, trials, search.sampler.lower(), search.seed, parse_pins(search.settings))


def _bar() -> Progress:
    console = output.console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def _concluding(conclude: Callable[[], None], outcomes: Callable[[], list[Outcome]]) -> Iterator[None]:
    """Also after an interruption or a failure, unless bad input came before any result."""
    try:
        yield
    except (KeyboardInterrupt, Error) as error:
        if outcomes() or not isinstance(error, InputError | KernelFileError):
            conclude()
        raise
    conclude()


def _on_one_device(job: Tuner, started: float, as_json: bool) -> list[Outcome]:
    announce(job, job.device.id)
    settings, bar = job.settings, _bar()
    outcomes: list[Outcome] = []
    task = bar.add_task("starting", total=1, status="")

    def report(now: tuner.Progress) -> None:
        spent = time.monotonic() - started
        done = max(spent / settings.budget, (len(outcomes) + now.trials / settings.trials) / len(job.problems))
        best = f"best {output.tflops(now.problem.flops, now.best)} TFLOP/s" if now.best else "compiling"
        left = f", {max(0, spent / done - spent):.0f} s left" if done else ""
        bar.update(task, completed=done, description=str(now.problem), status=f"{best}, {now.trials} trials{left}")

    def conclude() -> None:
        output.print_json(document(job, outcomes)) if as_json else summarise(job, outcomes)
        remark(outcomes, time.monotonic() - started, settings.budget)

    with _concluding(conclude, lambda: outcomes), bar:
        for outcome in job.run(report, started):
            outcomes.append(outcome)
    return outcomes


def _announce_kind(kind: "Kind") -> None:
    if kind.items:
        announce(kind.tuner, f"{kind.cards} device{'s' * (kind.cards > 1)}")
    for problem, error in kind.refused.items():
        output.note(f"{kind.tuner.device.name} leaves out {problem}: {error}")


def _on_a_cluster(campaign: "Campaign", started: float, as_json: bool) -> list[Outcome]:
    kinds, bar = campaign.kinds.values(), _bar()
    task = bar.add_task("tuning", status="")

    def report() -> None:
        done, total = len(campaign.outcomes), sum(len(kind.tuner.problems) for kind in kinds)
        bar.update(task, completed=done, total=total, status=f"{done} of {total} sizes")

    def refused(kind: "Kind") -> dict[str, object]:
        return {"refused": [{"problem": problem, "reason": str(error)} for problem, error in kind.refused.items()]}

    def conclude() -> None:
        if as_json:
            output.print_json({"devices": [document(kind.tuner, kind.outcomes) | refused(kind) for kind in kinds]})
        else:
            for kind in kinds:
                summarise(kind.tuner, kind.outcomes)
        remark(campaign.outcomes, time.monotonic() - started, max(kind.tuner.settings.budget for kind in kinds))

    with _concluding(conclude, lambda: campaign.outcomes), bar:
        campaign.run(report)
    return campaign.outcomes
