"""Presents findings as a text summary or as JSON, and writes their chart and their HTML page."""

import os
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Option

from autotune.backends.device import Device
from autotune.commands import output
from autotune.errors import InputError
from autotune.paths import replace_file
from autotune.study.findings import Findings, Picture, Table

PlotOption = Annotated[Path | None, Option("--plot", metavar="FILE.png|.svg", help="Draw the main chart.")]
ReportOption = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Write a page with all charts, which works offline.")
]


def check_outputs(plot: Path | None, report: Path | None) -> None:
    """Refuse, before anything is measured, what `present` could not write."""
    for option, path, suffixes in (("--plot", plot, (".png", ".svg")), ("--report", report, (".html", ".htm"))):
        if path is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise InputError(f"{option} takes a file that ends in {' or '.join(suffixes)}; got {str(path)!r}")
        folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise InputError(f"cannot write {path}: {folder} is not a folder that you may write in")
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")


def present(
    findings: Findings, device: Device | None, *, as_json: bool, plot: Path | None, report: Path | None
) -> None:
    """Prints the findings, and writes any chart and page. `device` is None for an offline prediction."""
    command = shlex.join(["autotune", *sys.argv[1:]]).encode(errors="backslashreplace").decode()
    if as_json:
        output.print_json({"device": device and output.identity(device), "command": command, **findings.data})
    else:
        _summarize(findings, device)
    if plot:
        _plot(findings, plot)
    if report:
        from autotune.study.page import page  # which imports Matplotlib

        replace_file(report, page(findings, device, command))
        output.note(f"Wrote {report}")


def _summarize(findings: Findings, device: Device | None) -> None:
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    output.line(findings.title)
    if device:
        print(f"{device.id}, {device.driver}, {device.clock_mhz} MHz")
    for section in findings.sections:
        parts = [part for part in section.parts if isinstance(part, str | Table)]
        if parts and section.title:
            print(f"\n{output.escaped(section.title)}\n{'-' * min(width, len(section.title))}", end="")
        for part in parts:
            if text := part.caption if isinstance(part, Table) else part:
                print()
                output.line(textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False))
            if isinstance(part, Table):
                print()
                output.print_table(part.header, part.rows, numbers=part.numbers)


def _plot(findings: Findings, path: Path) -> None:
    from autotune.study.charts import draw  # which imports Matplotlib

    charts = [part for section in findings.sections for part in section.parts if isinstance(part, Picture)]
    if not charts:
        output.note(f"These results have no chart, so {path} was not written.")
        return
    replace_file(path, draw(charts[0], "png" if path.suffix.lower() == ".png" else "svg"))
    output.note(f"Wrote {path}")
