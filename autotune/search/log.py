"""The log of a problem's trials, a JSON object to a line, from which a search resumes."""

import contextlib
import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from autotune.backends.device import Device
from autotune.kernels.family import Family
from autotune.paths import cache_folder
from autotune.store.table import slug


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    config: dict[str, int | str]
    seconds: float | None = None
    failure: str | None = None


class TrialLog:
    """Times mean nothing under another driver or other templates, so those start another log."""

    def __init__(self, family: Family[Any], device: Device, problem: Any) -> None:
        setting = hashlib.sha256(repr((problem, device.driver, device.compiler, family.digest)).encode())
        self.path = (
            cache_folder("trials") / device.key / family.name / f"{slug(problem)}-{setting.hexdigest()[:12]}.jsonl"
        )

    def read(self) -> list[Record]:
        """All but the lines that a killed process left torn."""
        records = []
        with contextlib.suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                    records.append(msgspec.json.decode(line, type=Record))
        return records

    def absorb(self, records: Iterable[Record]) -> None:
        """Append those of another machine's that are not here yet."""
        known = set(map(msgspec.json.encode, self.read()))
        for record in records:
            if msgspec.json.encode(record) not in known:
                self.append(record)

    def append(self, record: Record) -> None:
        with contextlib.suppress(OSError):  # without a log, only resuming is lost
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b", buffering=0) as file:
                file.seek(max(0, file.tell() - 1))
                torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * torn + msgspec.json.encode(record) + b"\n")
