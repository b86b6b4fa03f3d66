"""One `dispatch.json` and the sources beside it: reading it strictly, and changing it whole or not at all."""

import functools
import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from autotune.errors import Error, TableError
from autotune.kernels.family import Family
from autotune.kernels.space import fingerprint
from autotune.paths import replace_file

FORMAT = 1
AFTER_CHANGE: list[Callable[[], None]] = []  # lets this process's caches forget what they chose
_MAX_BYTES = 2**28

P = TypeVar("P")
_NotNegative = Annotated[float, msgspec.Meta(ge=0)]


class Source(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][a-z0-9_-]*\.(cl|cu|hip)\Z", max_length=200)]
    sha256: str

    @classmethod
    def of(cls, problem: object, text: str, suffix: str) -> "Source":
        digest = hashlib.sha256(text.encode()).hexdigest()
        return cls(f"{slug(problem)}-{digest[:8]}{suffix}", digest)


class Entry(msgspec.Struct, Generic[P], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A winner. `spread` is the interquartile range of its times over their median; `error` is relative."""

    problem: P
    config: dict[str, int | str]
    seconds: Annotated[float, msgspec.Meta(gt=0)]
    spread: _NotNegative
    error: _NotNegative
    source: Source
    driver: str
    compiler: str
    clocks: dict[str, int]
    failure: str = ""  # why it last failed verification, if it did

    @property
    def identity(self) -> tuple[P, Hashable]:
        return self.problem, fingerprint(self.config)


class _Versioned(msgspec.Struct):
    format: int


class _Document(_Versioned, Generic[P], forbid_unknown_fields=True):
    device: str
    family: str
    entries: list[Entry[P]]


def slug(subject: object) -> str:
    """A piece of a file name."""
    return "-".join(re.findall(r"[a-z0-9]+", str(subject).lower()))[:120] or "kernel"


@dataclass(frozen=True)
class Table:
    root: Path
    device: str  # its key
    family: Family[Any]

    @functools.cached_property
    def path(self) -> Path:
        return self.root.joinpath(self.device, self.family.name, "dispatch.json")

    def read(self) -> list[Entry[Any]]:
        try:
            status = self.path.stat()
            if status.st_size > _MAX_BYTES:
                raise TableError(f"{self.path} is larger than the limit of {_MAX_BYTES >> 20} MB")
            return _parse(self, status.st_ino, status.st_mtime_ns, status.st_size)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise TableError(f"cannot read {self.path}: {error.strerror}") from None

    def require_writable(self) -> None:
        with self._writing():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.path.parent) as probe:
                probe.write(bytes(2**16))

    def change(
        self, add: Collection[Entry[Any]], texts: Mapping[str, bytes], remove: Collection[Entry[Any]] = ()
    ) -> None:
        """Add and remove entries, keeping whatever other processes stored. `texts` are sources by name."""
        from filelock import FileLock  # slow to import, and readers do without it

        folder = self.path.parent
        with self._writing():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "dispatch.lock"):
                before = self.read()
                merged = {entry.identity: entry for entry in [*(e for e in before if e not in remove), *add]}
                entries = sorted(merged.values(), key=lambda e: (msgspec.structs.astuple(e.problem), e.source.name))
                for name, text in texts.items():
                    replace_file(folder / name, text)
                replace_file(self.path, self._encode(entries))
                for name in {entry.source.name for entry in before} - {entry.source.name for entry in entries}:
                    (folder / name).unlink(missing_ok=True)
        for forget in AFTER_CHANGE:
            forget()

    def _encode(self, entries: list[Entry[Any]]) -> bytes:
        """A line for each field of an entry, so that a diff shows what changed."""

        def spell(entry: Entry[Any]) -> str:
            fields = ",\n".join(f'    "{name}": {json.dumps(v)}' for name, v in msgspec.to_builtins(entry).items())
            return f"{{\n{fields}\n  }}"

        head = json.dumps({"format": FORMAT, "device": self.device, "family": self.family.name}, indent=2)
        return f'{head[:-2]},\n  "entries": [{", ".join(map(spell, entries))}]\n}}\n'.encode()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot write to {self.path.parent}: {error.strerror or error}") from None


@functools.lru_cache(maxsize=64)
def _parse(table: Table, *_version: int) -> list[Entry[Any]]:
    try:
        text = table.path.read_text("utf-8-sig")
        if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            cure = "upgrade autotune to read it" if found > FORMAT else "no release wrote that"
            raise TableError(f"{table.path} has format {found}, not {FORMAT}; {cure}")
        document = msgspec.json.decode(text, type=_Document[table.family.problem_type])  # type: ignore[name-defined]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TableError(f"{table.path} is damaged: {error}. Repair or remove it") from None
    if (document.device, document.family) != (table.device, table.family.name):
        raise TableError(f"{table.path} is misplaced: it holds {document.family!r} for {document.device!r}")
    return document.entries


def tables_in(root: Path, family: Family[Any]) -> list[Table]:
    """A family's table for each device in a folder."""
    return [Table(root, path.parts[-3], family) for path in sorted(root.glob(f"*/{family.name}/dispatch.json"))]
