"""What the tuning commands say of one kind of device, before and after."""

import math
from collections.abc import Sequence
from typing import Any

from autotune.commands import output
from autotune.formats.units import duration
from autotune.search.tuner import Outcome, Tuner

_LISTED = 20  # unreached sizes that are named


def announce(job: Tuner, where: str) -> None:
    settings = job.settings
    limits = [f"a budget of {settings.budget:g} s"] * (settings.budget < math.inf)
    limits += [f"up to {settings.trials} trials a size"] * (settings.trials < math.inf)
    sizes = f"{len(job.problems)} size{'s' * (len(job.problems) > 1)}"
    output.note(f"Tuning {job.family.name} on {where} ({job.device.name}): {sizes}, {', '.join(limits)}")


def document(job: Tuner, outcomes: Sequence[Outcome]) -> dict[str, Any]:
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
        for outcome in outcomes
        if (entry := outcome.verdict.entry)
    ]
    failed = [{"problem": outcome.problem, "reason": outcome.failure} for outcome in outcomes if outcome.failure]
    head = {"device": output.identity(job.device), "table": job.table.path}
    return head | {"results": results, "failed": failed, "unreached": job.unreached}


def summarise(job: Tuner, outcomes: Sequence[Outcome]) -> None:
    if won := [(outcome, entry) for outcome in outcomes if (entry := outcome.verdict.entry)]:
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


def remark(outcomes: Sequence[Outcome], spent: float, budget: float) -> None:
    if spent > 1.25 * budget + 1:
        output.note(f"It took {spent:.0f} s, because a size that has been started is checked and timed in full.")
    for outcome in outcomes:
        if (gain := outcome.verdict.gain) and gain < 0.9:
            output.note(f"The winner for {outcome.problem} has {gain:.2f}x the default's speed; --set ruled that out.")
        if outcome.failure:
            output.note(f"autotune: no kernel works for {outcome.problem}: {outcome.failure}")
