"""The `autotune` program: its commands, and its exit status."""

import signal
import sys
import warnings
from pkgutil import resolve_name
from typing import Annotated

import typer

from autotune.commands import (
    bench,
    devices,
    distances,
    doctor,
    emit,
    explain,
    export,
    merge,
    nearest,
    output,
    show,
    trials,
    verify,
)
from autotune.commands.options import with_groups
from autotune.errors import Error, memory_errors
from autotune.kernels.families import REGISTRY
from autotune.version import VERSION

app = typer.Typer(
    help="Generates OpenCL and CUDA kernels, tunes them for your device, and stores the winners.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"autotune {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


app.command()(with_groups(devices.devices))
app.command()(with_groups(doctor.doctor))
for name, row in REGISTRY.items():
    app.command(name)(with_groups(resolve_name(row.commands).tune))
_TABLES = show.show, trials.trials, verify.verify, merge.merge, emit.emit, export.export
for command in (distances.distances, nearest.nearest, *_TABLES, bench.bench, explain.explain):
    app.command()(with_groups(command))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # ends as Ctrl-C does, with status 130
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_: output.note(f"autotune: {message}")
    try:
        with memory_errors():
            app(prog_name="autotune")
    except KeyboardInterrupt:  # Typer handles it only once it has built the commands.
        sys.exit(130)
    except (Error, OSError) as error:
        output.note(f"autotune: {error}")
        sys.exit(getattr(error, "status", 1))
