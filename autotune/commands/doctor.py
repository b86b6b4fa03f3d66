"""`autotune doctor`."""

import itertools
import textwrap

import typer

from autotune.commands import options as o
from autotune.commands import output
from autotune.paths import tuned_folder


def doctor(device: o.DeviceOption = None, tuned: o.TunedOption = None, as_json: o.JsonOption = False) -> None:
    """Check drivers, extras and tables, and test each family on each device. The report suits a bug ticket."""
    from autotune.study import doctor as checkup

    checks = []
    for check in itertools.chain(checkup.system(), checkup.access(), checkup.devices(device, tuned_folder(tuned))):
        checks.append(check)
        if not as_json:
            lines = f"{check.subject}: {check.detail}" + f"\n$ {check.cure}" * bool(check.cure)
            print(f"{check.state:8}{textwrap.indent(lines, ' ' * 8).lstrip()}", flush=True)
    failed = sum(check.state == "failed" for check in checks)
    if as_json:
        output.print_json({"checks": [check._asdict() for check in checks], "failed": failed})
    else:
        print(f"\n{failed} of {len(checks)} checks failed." if failed else "\nNo check failed.")
    raise typer.Exit(1 if failed else 0)
