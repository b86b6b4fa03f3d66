"""The physical devices of a worker's machine, whatever a backend or CUDA_VISIBLE_DEVICES calls them."""

import functools
import hashlib
import socket
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock

from autotune.backends.device import Device
from autotune.backends.discovery import alike, devices, matches, select
from autotune.errors import InputError
from autotune.kernels.render import templates_digest
from autotune.search.builder import usable_cores


@dataclass(frozen=True)
class Card:
    """A GPU or a CPU. It equals itself as another worker sees it."""

    host: str
    slot: str
    device: Device = field(compare=False)
    cores: int = field(compare=False)  # of its host
    locks: str = field(default_factory=tempfile.gettempdir, compare=False)  # a folder there

    def lock(self) -> BaseFileLock:
        """Among all workers of its host. The system releases it when the holder dies."""
        return FileLock(Path(self.locks, f"autotune-{self.slot}.lock"), mode=0o666)


@functools.cache
def code_digest() -> str:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + templates_digest().encode()).hexdigest()


def survey(digest: str, request: str) -> list[Card]:
    """What a worker tells a client."""
    if digest != code_digest():
        raise InputError("it has another version of autotune; install this one there, and restart it")
    return cards_here(request)


def cards_here(request: str) -> list[Card]:
    """Those that `--device` fits, each through its best backend."""
    twins: Counter[str] = Counter()
    cards: list[Card] = []
    for device in matches("", devices()):  # the best first, and no simulator
        twins[device.key] += 1
        seen = any(card.device.backend != device.backend and alike(card.device, device) for card in cards)
        if matches(request, [device]) and not seen:
            slot = "cpu" if device.kind == "cpu" else _pci_address(device) or f"{device.key}-{twins[device.key]}"
            cards.append(Card(_host(), slot, device, usable_cores()))
    if not cards:
        raise InputError(f"{select(request).name} is a simulator, and those take no part in a cluster")
    return [card for card in dict.fromkeys(cards) if not feeds_a_gpu(card, cards)]


def feeds_a_gpu(card: Card, cards: Sequence[Card]) -> bool:
    """The cores beside a GPU are needed to compile for it and to launch its kernels."""
    return card.device.kind == "cpu" and any(other.host == card.host and other.device.kind == "gpu" for other in cards)


def _host() -> str:
    """Containers on one machine have a name each, but one kernel."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def _pci_address(device: Device) -> str | None:
    """Where the driver tells it."""
    spell = "pci-{:04x}-{:02x}-{:02x}".format
    if device.backend == "cuda":
        from cupy.cuda import runtime

        facts = runtime.getDeviceProperties(device.index)
        return spell(facts["pciDomainID"], facts["pciBusID"], facts["pciDeviceID"])
    import pyopencl

    from autotune.backends.opencl_devices import handles

    handle = handles()[device.id]
    with suppress(pyopencl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in handle.extensions:
            return spell(handle.pci_domain_id_nv, handle.pci_bus_id_nv, handle.pci_slot_id_nv >> 3)
        if "cl_amd_device_attribute_query" in handle.extensions:
            return spell(0, handle.topology_amd.bus & 0xFF, handle.topology_amd.device & 0xFF)
    return None
