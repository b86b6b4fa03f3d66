"""What `autotune.load` returns, for any family."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from autotune.backends.device import Device
from autotune.kernels.family import Family
from autotune.store.dispatch import Choice


class Kernel(ABC):
    """A callable for one problem. `config`, `source` and `origin` say what runs, and why."""

    call_options: ClassVar[tuple[str, ...]] = ()  # keywords of `load` that are no part of the problem

    def __init__(self, family: Family[Any], device: Device, problem: Any, choice: Choice, root: Path) -> None:
        self._subject = family, device, problem
        self.config = dict(choice.config)
        self.origin = choice.origin
        self._choice = choice

    @property
    def source(self) -> str:
        family, device, problem = self._subject
        return family.listing(device, problem, self._choice.config)

    @abstractmethod
    def __call__(self, *operands: Any, **named: Any) -> Any: ...

    def __repr__(self) -> str:
        family, device, problem = self._subject
        return f"<{family.name} {problem} on {device.id}, {self.origin}>"
