"""The `autotune` program: its commands, and how it ends."""

import signal
import sys

import typer

from autotune.commands import bench, devices, emit, fft, gemm, merge, output, show, verify
from autotune.errors import Error

app = typer.Typer(
    help="Generates OpenCL and CUDA kernels, tunes them for your device, and stores the winners.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (devices.devices, gemm.gemm, fft.fft, show.show, verify.verify, merge.merge, emit.emit, bench.bench):
    app.command()(command)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # ends as Ctrl-C does, with status 130
    try:
        app(prog_name="autotune")
    except (Error, OSError) as error:
        output.note(f"autotune: {error}")
        sys.exit(getattr(error, "status", 1))
