import dataclasses

import pytest

from autotune.backends import discovery
from autotune.backends.interface import require_memory
from autotune.backends.targets import target
from autotune.errors import InputError

H100, ARC = (dataclasses.replace(target(name), id=id) for name, id in [("h100", "cuda:0"), ("arc-a750", "opencl:1")])
MACHINE = [
    H100,
    dataclasses.replace(H100, id="opencl:0", backend="opencl"),
    ARC,
    dataclasses.replace(ARC, id="opencl:2", name="Iluvatar MR-V100", vendor="Iluvatar"),
    dataclasses.replace(ARC, id="opencl:3", name="Intel(R) Xeon(R) Gold", kind="cpu"),
    dataclasses.replace(ARC, id="opencl:4", name="Oclgrind Simulator", vendor="Bristol", kind="simulator", units=9999),
]


@pytest.mark.parametrize(
    ("request_", "meant"),
    {
        "": "cuda:0",
        "gpu": "cuda:0",
        "H100": "cuda:0",
        "opencl": "opencl:0",
        "opencl:h100": "opencl:0",
        "Arc": "opencl:1",
        "opencl:2": "opencl:2",
        "cpu": "opencl:3",
        "v100": None,
        "cuda:1": None,
    }.items(),
)
def test_what_a_request_means(request_, meant):
    assert next((device.id for device in discovery.matches(request_, MACHINE)), None) == meant


def test_a_word_that_fits_two_cards_is_an_error():
    with pytest.raises(InputError, match="fits several"):
        discovery.matches("intel", MACHINE)


def test_an_arc_is_known_by_its_pci_id():
    old = dataclasses.replace(ARC, name="Intel(R) Graphics [0x56a1]")
    assert discovery.matches("arc", [old]) == [old]
    assert old.key == ARC.key == "opencl-arc-a750-28cu"


def test_a_gpu_without_a_driver_is_listed_with_its_cure(tmp_path):
    (card := tmp_path / "bus" / "0000:03:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x1d94\n")
    (card / "class").write_text("0x038000\n")
    assert any("0000:03:00.0" in item.name and "DTK" in item.reason for item in discovery.unusable(card.parent))
    assert discovery.select().kind != "simulator"


def test_the_allocation_limit_is_named():
    with pytest.raises(MemoryError, match=r"5,000,000,000 bytes in one array.*4,294,963,200"):
        require_memory(ARC, [5 * 10**9])
