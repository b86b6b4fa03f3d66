"""The log of a problem's trials, one JSON object a line, from which a search resumes."""

import contextlib
import hashlib
import zlib
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from autotune.backends.device import Device
from autotune.errors import CompileError, Error, HangError, WrongResultError
from autotune.kernels.family import Family
from autotune.kernels.space import Config
from autotune.paths import cache_folder
from autotune.store.table import slug

Stage = Literal["compile", "runtime", "timeout", "correctness"]  # at which a config failed, in T4's words
_STAGES: dict[type[Error], Stage] = {CompileError: "compile", HangError: "timeout", WrongResultError: "correctness"}


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    config: Config
    seconds: float | None = None
    failure: str | None = None
    stage: Stage | None = None

    @classmethod
    def failed(cls, config: Config, error: Error) -> "Record":
        stages: list[Stage] = [stage for kind, stage in _STAGES.items() if isinstance(error, kind)]
        return cls(config, failure=str(error)[:2000], stage=stages[0] if stages else "runtime")


class TrialLog:
    """The log of one problem on one device. Each driver, compiler and set of templates has a log of its own."""

    def __init__(self, family: Family[Any], device: Device, problem: Any) -> None:
        digest = hashlib.sha256(repr((problem, device.driver, device.compiler, family.digest)).encode()).hexdigest()
        self.path = cache_folder("trials") / device.key / family.folder / f"{slug(problem)}-{digest[:12]}.jsonl"

    def read(self) -> list[Record]:
        """Skips any line that is damaged, or that a killed process left incomplete."""
        records = []
        with contextlib.suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                    if self._line(record := msgspec.json.decode(line, type=Record)) == line:
                        records.append(record)
        return records

    def merge(self, records: Iterable[Record]) -> None:
        """Appends those of another machine's records that this log lacks."""
        known = set(map(msgspec.json.encode, self.read()))
        for record in records:
            if msgspec.json.encode(record) not in known:
                self.append(record)

    def append(self, record: Record) -> None:
        with contextlib.suppress(OSError):  # without a log, only resuming is lost
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b", buffering=0) as file:
                file.seek(max(0, file.tell() - 1))
                separator = b"" if file.read(1) in (b"", b"\n") else b"\n"  # ends an incomplete line
                file.write(separator + self._line(record) + b"\n")

    def _line(self, record: Record) -> bytes:
        """The record's JSON, with a checksum of it and of the log's name as the last key."""
        text = msgspec.json.encode(record)
        return b'%s,"crc32":%d}' % (text[:-1], zlib.crc32(self.path.name.encode() + text))
