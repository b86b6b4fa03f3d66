"""The `autotune` program: its commands, and how it ends."""

import signal
import sys
import warnings

import typer

from autotune.commands import (
    bench,
    devices,
    distances,
    doctor,
    emit,
    explain,
    export,
    fft,
    gemm,
    kernel,
    merge,
    output,
    show,
    similarity,
    verify,
)
from autotune.commands.options import with_groups
from autotune.errors import Error

app = typer.Typer(
    help="Generates OpenCL and CUDA kernels, tunes them for your device, and stores the winners.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_TUNING = gemm.gemm, fft.fft, similarity.similarity, kernel.kernel
_TABLES = show.show, verify.verify, merge.merge, emit.emit, export.export
_STUDIES = bench.bench, explain.explain
for command in (devices.devices, doctor.doctor, *_TUNING, distances.distances, *_TABLES, *_STUDIES):
    app.command()(with_groups(command))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # ends as Ctrl-C does, with status 130
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_: output.note(f"autotune: {message}")
    try:
        app(prog_name="autotune")
    except (Error, OSError) as error:
        output.note(f"autotune: {error}")
        sys.exit(getattr(error, "status", 1))
