"""One `dispatch.json` and the sources beside it: reading it entry by entry, and changing it atomically."""

import functools
import hashlib
import json
import os
import re
import stat
import tempfile
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from autotune.backends.device import current_key
from autotune.errors import Error, TableError
from autotune.kernels.family import Family
from autotune.kernels.space import Config, fingerprint
from autotune.paths import replace_file

FORMAT = 1
AFTER_CHANGE: list[Callable[[], None]] = []  # called after any table changes, to clear this process's cached choices
_MAX_BYTES, _MAX_ENTRIES = 2**28, 500_000

P = TypeVar("P")
_NotNegative = Annotated[float, msgspec.Meta(ge=0)]
_LibraryName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9]{0,40}\Z")]
_SourceName = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][a-z0-9_-]*\.(cl|cu|hip)\Z", max_length=200)]


class Source(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: _SourceName
    sha256: str

    @classmethod
    def of(cls, problem: object, text: str, suffix: str) -> "Source":
        digest = hashlib.sha256(text.encode()).hexdigest()
        return cls(f"{slug(problem)}-{digest[:8]}{suffix}", digest)


class Entry(msgspec.Struct, Generic[P], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A winner. `spread` is the interquartile range of its times over their median; `error` is relative."""

    problem: P
    config: Config
    seconds: Annotated[float, msgspec.Meta(ge=1e-12, le=1e12)]  # beyond which predictions would overflow
    spread: _NotNegative
    error: _NotNegative
    source: Source
    driver: str
    compiler: str
    clocks: dict[str, int]
    failure: str = ""  # why it last failed verification, if it did
    vendor: _LibraryName = ""  # the installed library that was timed in turns with it, if any
    vendor_seconds: _NotNegative = 0.0  # of that library, for the family's plain problem
    reference: Literal["", "default config"] = ""  # what it was checked against, if a user's kernel has no reference

    @property
    def speedup(self) -> float | None:
        """The library's time over ours."""
        return self.vendor_seconds / self.seconds if self.vendor_seconds else None

    @property
    def identity(self) -> tuple[P, Hashable]:
        return self.problem, fingerprint(self.config)


class UnknownEntry(NamedTuple):
    """An entry that this release does not understand, perhaps a later release's. It is written back unchanged."""

    text: str
    problem: Any  # the family's problem if that much is understood, and otherwise its JSON
    source_name: str
    reason: str


class _Outline(msgspec.Struct):
    """What an entry has in every release."""

    problem: dict[str, Any]
    source: Any = None


class _Versioned(msgspec.Struct):
    format: int


class _Document(_Versioned, Generic[P], forbid_unknown_fields=True):
    device: str
    family: str
    entries: list[P]


def slug(subject: object) -> str:
    """Makes text fit for a file's name."""
    return "-".join(re.findall(r"[a-z0-9]+", str(subject).lower()))[:120] or "kernel"


@dataclass(frozen=True)
class Table:
    root: Path
    device: str  # its key
    family: Family[Any]

    @functools.cached_property
    def path(self) -> Path:
        """The table's `dispatch.json`. If there is none, it is the latest one under a former key of the device."""
        path = self.root.joinpath(self.device, self.family.folder, "dispatch.json")
        if os.path.lexists(path) or not os.path.isdir(self.root):  # noqa: PTH112
            return path
        former = (p for p in _paths_in(self.root, self.family) if current_key(p.parts[-3]) == current_key(self.device))
        return max(former, key=lambda p: p.lstat().st_mtime_ns, default=path)

    def read(self) -> list[Entry[Any]]:
        return self._contents()[0]

    def unknown(self) -> list[UnknownEntry]:
        return self._contents()[1]

    def source_bytes(self, name: str) -> bytes | None:
        """Reads a source file, if it is a plain file in the table's own folder."""
        with suppress(OSError, ValueError):
            path = self.path.with_name(name)
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_BYTES:
                return path.read_bytes()
        return None

    def _contents(self) -> tuple[list[Entry[Any]], list[UnknownEntry]]:
        try:
            status = self.path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise TableError(f"cannot read {self.path}: it is not a regular file")
            if status.st_size > _MAX_BYTES:
                raise TableError(f"{self.path} is larger than the limit of {_MAX_BYTES >> 20} MB")
            return _parse(self, status.st_ino, status.st_mtime_ns, status.st_size)
        except (FileNotFoundError, NotADirectoryError):
            return [], []
        except OSError as error:
            raise TableError(f"cannot read {self.path}: {error.strerror}") from None

    def require_writable(self) -> None:
        self.family.require_unique_name()
        with self._writing():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.path.parent) as probe:
                probe.write(bytes(2**16))

    def change(
        self,
        add: Collection[Entry[Any] | UnknownEntry],
        texts: Mapping[str, bytes],
        remove: Collection[Entry[Any]] = (),
    ) -> None:
        """Adds and removes entries, keeping whatever other processes stored. `texts` are sources by name."""
        from filelock import FileLock  # It is slow to import, and readers do without it.

        folder = self.path.parent
        with self._writing():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "dispatch.lock"):
                before, unknown = self._contents()
                unknown = [*unknown, *(e for e in add if isinstance(e, UnknownEntry))]
                kept = [*(e for e in before if e not in remove), *(e for e in add if isinstance(e, Entry))]
                merged = {entry.identity: entry for entry in kept}
                entries = sorted(merged.values(), key=lambda e: (msgspec.structs.astuple(e.problem), e.source.name))
                for name, text in texts.items():
                    replace_file(folder / name, text)
                head = json.dumps(
                    {"format": FORMAT, "device": folder.parent.name, "family": self.family.folder}, indent=2
                )
                listed = ", ".join([*map(_encode, entries), *(entry.text for entry in unknown)])
                replace_file(self.path, f'{head[:-2]},\n  "entries": [{listed}]\n}}\n'.encode())
                used = {entry.source.name for entry in entries} | {entry.source_name for entry in unknown}
                for name in {entry.source.name for entry in before} - used:
                    (folder / name).unlink(missing_ok=True)
        for forget in AFTER_CHANGE:
            forget()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot write to {self.path.parent}: {error.strerror or error}") from None


def _encode(entry: Entry[Any]) -> str:
    """Gives each field a line. Fields that a problem lists as `later_fields` are left out at defaults."""
    fields = msgspec.to_builtins(entry)
    for field in msgspec.structs.fields(entry.problem):
        if field.name in getattr(entry.problem, "later_fields", ()) and fields["problem"][field.name] == field.default:
            del fields["problem"][field.name]
    return "{\n" + ",\n".join(f'    "{name}": {json.dumps(value)}' for name, value in fields.items()) + "\n  }"


@functools.lru_cache(maxsize=64)
def _parse(table: Table, *_version: int) -> tuple[list[Entry[Any]], list[UnknownEntry]]:
    entries, unknown, problem_type = [], [], table.family.problem_type
    decoder = msgspec.json.Decoder(Entry[problem_type])  # type: ignore[valid-type]
    try:
        text = table.path.read_text("utf-8-sig")
        if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            cure = "upgrade autotune to read it" if found > FORMAT else "no release wrote that"
            raise TableError(f"{table.path} has format {found}, not {FORMAT}; {cure}")
        if text.count('"problem"') > _MAX_ENTRIES:
            raise TableError(f"{table.path} has more than the limit of {_MAX_ENTRIES:,} entries")
        document = msgspec.json.decode(text, type=_Document[_Outline])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TableError(f"{table.path} is damaged: {_printable(error)}. Repair or remove it") from None
    if (document.device, document.family) != table.path.parts[-3:-1]:
        raise TableError(f"{table.path} is misplaced: it holds {document.family!r} for {document.device!r}")
    raw_entries = msgspec.json.decode(text, type=_Document[msgspec.Raw]).entries
    for raw, outline in zip(raw_entries, document.entries, strict=True):
        try:
            entries.append(decoder.decode(raw))
        except msgspec.ValidationError as error:
            problem, name = json.dumps(outline.problem), ""
            with suppress(msgspec.ValidationError):
                problem = msgspec.convert(outline.problem, problem_type)
            with suppress(msgspec.ValidationError, TypeError, KeyError):
                name = msgspec.convert(outline.source["name"], _SourceName)
            unknown.append(UnknownEntry(bytes(raw).decode(), problem, name, _printable(error)))
    return entries, unknown


def _paths_in(root: Path, family: Family[Any]) -> list[Path]:
    return sorted(root.glob(f"*/{family.folder}/dispatch.json"))


def _printable(error: Exception) -> str:
    """Escapes a decoder's message, which may quote the file, to printable ASCII."""
    return ascii(str(error))[1:-1]


def tables_in(root: Path, family: Family[Any]) -> list[Table]:
    """Lists a family's tables in a folder, one for each device."""
    found = {path: Table(root, current_key(path.parts[-3]), family) for path in _paths_in(root, family)}
    return [table if table.path == path else Table(root, path.parts[-3], family) for path, table in found.items()]
