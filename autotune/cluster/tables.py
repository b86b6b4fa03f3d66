"""The client's tables, as a worker without its folders gets them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from autotune.paths import replace_file
from autotune.store.table import Table


def packed(tables: Iterable[Table]) -> dict[str, bytes]:
    files = {}
    for table in tables:
        with suppress(OSError):
            files[table.path.relative_to(table.root).as_posix()] = table.path.read_bytes()
    return files


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        replace_file(folder / name, content, durable=False)
