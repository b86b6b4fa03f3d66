"""Bringing other `tuned/` folders into one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.kernels.family import Family
from autotune.store.table import Table, tables_in


def merge(
    root: Path, folders: Sequence[Path], families: Sequence[Family[Any]], only: str | None = None
) -> list[tuple[Table, int]]:
    """Give each table written to, and how many entries were new. `only` is one device's key. Rivals are all kept."""
    incoming = []
    for folder in folders:
        if not (found := [table for family in families for table in tables_in(folder, family)]):
            raise InputError(f"{folder} holds no <device>/<family>/dispatch.json")
        incoming += found
    pairs = [
        (theirs, Table(root, theirs.device, theirs.family)) for theirs in incoming if only in (None, theirs.device)
    ]
    for pair in pairs:  # a damaged table stops the merge before anything is written
        for table in pair:
            table.read()
    return [(ours, _absorb(ours, theirs)) for theirs, ours in pairs]


def _absorb(ours: Table, theirs: Table) -> int:
    known = {entry.identity for entry in ours.read()}
    new = [entry for entry in theirs.read() if entry.identity not in known]
    sources = [theirs.path.with_name(entry.source.name) for entry in new]
    if new:
        ours.change(new, {path.name: path.read_bytes() for path in sources if path.is_file() and not path.is_symlink()})
    return len(new)
