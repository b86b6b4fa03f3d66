"""`autotune merge`."""

from pathlib import Path
from typing import Annotated

import typer

from autotune.backends.discovery import select
from autotune.commands import options as o
from autotune.commands import output
from autotune.kernels.families import families_in
from autotune.paths import tuned_folder
from autotune.store import merge as merging


def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of tables to take entries from.")],
    device: o.DeviceOption = None,
    tuned: o.TunedOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Add other folders' winners to this one's. Rivals are all kept, until `verify` races them."""
    only = None if device is None else select(device).key
    merged = merging.merge(tuned_folder(tuned), folders, families_in(folders), only)
    if as_json:
        output.print_json({"tables": [{"path": table.path, "added": added} for table, added in merged]})
    else:
        output.print_table(("table", "added"), [(table.path, added) for table, added in merged], numbers=["added"])
