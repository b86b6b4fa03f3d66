"""`autotune trials`."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.backends.device import Device
from autotune.commands import options as o, output
from autotune.commands.family import commands_for
from autotune.errors import InputError
from autotune.formats.units import duration
from autotune.kernels.families import family_named
from autotune.kernels.space import format_config
from autotune.paths import replace_file
from autotune.search.history import Trial, logged_trials, tuned_problems

_FORMATS = ("table", "csv", "t4")
_SUFFIXES = {".csv": "csv", ".json": "t4"}


def trials(
    family: o.FamilyArgument,
    *,
    options: o.ProblemOptions,
    form: Annotated[
        str | None, typer.Option("--format", help="table, csv, or t4: the JSON that other tuners exchange.")
    ] = None,
    file: Annotated[Path | None, typer.Option("-o", "--output", help="Write FILE.csv, or T4 to FILE.json.")] = None,
    run: o.LocalOptions,
) -> None:
    """List every config that tuning has tried here, with its time or why it failed."""
    form = (form or (_SUFFIXES.get(file.suffix.lower(), "table") if file else "table")).lower()
    if form not in _FORMATS:
        raise InputError(f"unknown format {form!r}; choose from {', '.join(_FORMATS)}")
    if (file and form == "table") or (run.as_json and form != "table"):
        raise InputError("-o takes FILE.csv, FILE.json, or a --format of csv or t4; --json goes with neither")
    named = family_named(family)
    device = named.select(run.device)
    if options.given():
        named, problems, _ = commands_for(named).workload(options, device)
    else:
        problems = tuned_problems(named, device, run.root)
    if not (found := logged_trials(named, device, problems)):
        output.note(f"No trial of {named.name} is logged for {device.name}, with today's code, driver and compiler.")
    if run.as_json:
        output.print_json({"device": output.identity(device), "trials": [trial._asdict() for trial in found]})
    elif form == "table":
        _print_table(found)
    else:
        text = _csv(found) if form == "csv" else output.json_text(_t4(found, device)) + "\n"
        if file:
            replace_file(file, text.encode())
        else:
            print(output.escaped(text), end="")


def _print_table(found: Sequence[Trial]) -> None:
    """Each problem's fastest config comes first."""
    for problem, group in itertools.groupby(found, lambda trial: trial.problem):
        own = sorted(enumerate(group, 1), key=lambda pair: pair[1].seconds or float("inf"))
        rows = [
            (number, duration(t.seconds) if t.seconds else "", format_config(t.config), _short_reason(t))
            for number, t in own
        ]
        output.line(problem)
        output.print_table(("trial", "time", "config", "failure"), rows, numbers=("trial", "time"))


def _short_reason(trial: Trial) -> str:
    """Of a compiler's log, it gives the first error."""
    lines = (trial.failure or "").splitlines()
    line = next((line for line in lines if "error:" in line), lines[0] if lines else "")
    return f"{trial.status}: {line}" if line else ""


def _csv(found: Sequence[Trial]) -> str:
    """Each parameter has a column. Its name gets a prefix if it is that of another column."""
    first, last = ["problem"], ["seconds", "status", "failure"]
    names = list(dict.fromkeys(name for trial in found for name in trial.config))
    header = [*first, *(f"config.{name}" if name in first + last else name for name in names), *last]
    rows = [[str(t.problem), *map(t.config.get, names), t.seconds, t.status, t.failure] for t in found]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *(map(_inert, row) for row in rows)])
    return text.getvalue()


def _inert(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell


def _t4(found: Sequence[Trial], device: Device) -> dict[str, Any]:
    """The Open Autotuning Results Schema, version 1.0.0. It has no place for a size, so a file is for one problem."""
    if len(problems := list(dict.fromkeys(trial.problem for trial in found))) > 1:
        raise InputError(
            f"T4 holds one problem, and there are {len(problems):,}; name one, as in {problems[0].options}"
        )

    def result(trial: Trial) -> dict[str, Any]:
        times = [1e3 * trial.seconds] if trial.seconds else []
        measured = {"name": "time", "value": times[0], "unit": "ms"} if times else {}
        return {
            "configuration": {
                name: value for name, value in trial.config.items() if (name, value) != ("variant", "own")
            },
            "times": {"runtimes": times},
            "invalidity": trial.status,
            "correctness": int(trial.status == "correct"),
            "objectives": ["time"],
            "measurements": [measured or {"name": "failure", "value": trial.failure or ""}],
        }

    metadata = {"timeunit": "milliseconds", "problem": str(*problems), "device": output.identity(device)}
    return {"schema_version": "1.0.0", "metadata": metadata, "results": list(map(result, found))}
