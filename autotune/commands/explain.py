"""`autotune explain`."""

import math
import time
from typing import Annotated, Any

import typer

from autotune.backends.interface import require_memory
from autotune.commands import options as o, reporting
from autotune.commands.family import commands_for, families_with
from autotune.errors import InputError
from autotune.formats.sizes import parse_sweep
from autotune.kernels.families import family_named
from autotune.study.measure import Setup


def explain(
    family: o.FamilyButConvolutionArgument,
    *,
    options: o.ProblemOptions,
    sweep: Annotated[str | None, typer.Option(help="For gemm: move m, n, k or mnk, as in m=992:1088.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="For gemm: name the fixed kernel.")] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", help="For gemm and similarity: predict for a card that need not be here."),
    ] = None,
    budget: Annotated[float, typer.Option(help="Wall seconds for the experiments.")] = 60,
    everything: Annotated[bool, typer.Option("--all", help="Also list the experiments that found nothing.")] = False,
    plot: reporting.PlotOption = None,
    report: reporting.ReportOption = None,
    run: o.LocalOptions,
) -> None:
    """Say why a size is slow, and show it by experiments on your device."""
    deadline = time.monotonic() + budget
    commands, pins = commands_for(family_named(family)), o.parse_pins(settings)
    if not 0 < budget < math.inf:
        raise InputError(f"the budget must be above zero, and finite; got {budget}")
    if (sweep is not None or pins) and not commands.explains_sweeps:
        raise InputError(f"--sweep and --set are for {families_with('explains_sweeps')}")
    if targets and (run.device or not commands.explains_targets):
        raise InputError(f"--target is for {families_with('explains_targets')}, and takes the place of --device")
    extras: dict[str, Any] = {"pins": pins} if pins else {}
    if sweep is not None:
        extras["sweep"] = parse_sweep(sweep)
    reporting.check_outputs(plot, report)
    kernel_family, (problem, *others), _ = commands.workload(options)
    if others:
        raise InputError(f"explain takes one size, and got {len(others) + 1:,}; for gemm, --sweep takes a range")
    if targets:
        device, findings = None, commands.explain_target(targets, run.root, problem, **extras)
    else:
        device = kernel_family.select(run.device)
        kernel_family.require(device, problem)
        require_memory(device, problem.array_bytes)
        findings = commands.explain(Setup(kernel_family, device, run.root), problem, deadline, **extras)
    reporting.present(
        findings if everything else findings.without_quiet_rows(), device, as_json=run.as_json, plot=plot, report=report
    )
