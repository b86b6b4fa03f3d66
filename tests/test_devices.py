"""Choosing a device by a word, and describing one from what its driver reports."""

import dataclasses
import operator

import pyopencl as cl
import pytest
from support import SMALL_TILES, edit, store

from autotune.backends import discovery, opencl_devices
from autotune.backends.interface import require_memory
from autotune.backends.targets import target
from autotune.errors import InputError
from autotune.kernels.gemm.family import GEMM
from autotune.store.dispatch import choose
from autotune.store.table import tables_in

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


class Handle:
    """What an OpenCL driver reports of a GPU."""

    type, driver_version, version, max_clock_frequency = cl.device_type.GPU, "1", "OpenCL 3.0", 2400
    max_work_group_size, max_work_item_sizes, local_mem_size = 1024, (1024,) * 3, 2**16
    global_mem_size = max_mem_alloc_size = 2**34

    def __init__(self, name, vendor, units, extensions, **more):
        vars(self).update(more, name=name, vendor=vendor, max_compute_units=units, extensions=extensions, platform=self)


def arc(name, engines=448, subgroups=128):
    extensions = "cl_intel_subgroups cl_intel_subgroup_matrix_multiply_accumulate"
    return Handle(name, "Intel(R) Corporation", engines, extensions, max_num_sub_groups=subgroups)


def dcu(name):
    extensions = "cl_khr_fp64 cl_amd_device_attribute_query"
    return Handle(name, "Advanced Micro Devices, Inc.", 60, extensions, wavefront_width_amd=64)


def nvidia(name, major, units):
    facts = {"compute_capability_major_nv": major, "compute_capability_minor_nv": 0, "warp_size_nv": 32}
    return Handle(name, "NVIDIA Corporation", units, "cl_khr_fp64 cl_nv_device_attribute_query", **facts)


REPORTED = [
    (arc("Intel(R) Arc(TM) A750 Graphics"), "arc a750 arc-a750 intel"),
    (arc("Intel(R) Graphics [0x56a1]"), "arc a750 arc-a750 intel"),
    (arc("Intel(R) Arc(TM) A770 Graphics", 512), "arc a770 arc-a770 intel"),
    (arc("Intel(R) Graphics [0x56a0]", 512), "arc a770 arc-a770 intel"),
    *((dcu(name), "dcu") for name in ("Z100SM", "K100_AI", "C878180", "gfx926", "gfx928")),
    *((dcu(name), "dcu gfx906") for name in ("gfx906", "gfx906:sramecc+:xnack-")),
    (Handle("Iluvatar MR-V100", "Iluvatar", 16, ""), "iluvatar mr100 mr-v100 iluvatar-mr100"),
    *((nvidia(f"Tesla {name}", 7, 80), "v100") for name in ("V100-SXM2-16GB", "V100-PCIE-32GB", "V100S-PCIE-32GB")),
    (nvidia("Quadro K1200", 5, 4), "quadro k1200 quadro-k1200"),
    *((nvidia(f"NVIDIA {name}", 8, 108), "a100") for name in ("A100-SXM4-40GB", "A100 80GB PCIe")),
    *((nvidia(f"NVIDIA {name}", 9, 132), "h100") for name in ("H100 80GB HBM3", "H100 PCIe")),
]


@pytest.mark.parametrize(("handle", "own"), REPORTED, ids=[handle.name for handle, _ in REPORTED])
def test_each_card_matches_its_own_words_and_no_others(handle, own):
    card = opencl_devices.describe(handle)
    words = {word for _, listed in REPORTED for word in listed.split()}
    assert {word for word in words if discovery.matches(word.upper(), [card])} == set(own.split())
    assert discovery.matches(card.name, [card]) == [card]
    assert card.lanes == (16 if "arc" in own else 64 if "dcu" in own else 32)


def test_what_an_arcs_driver_reports_matches_its_target():
    card, same = opencl_devices.describe(REPORTED[0][0]), "key features allocation_bytes architecture unit_shared_bytes"
    assert [getattr(card, name) for name in same.split()] == [getattr(ARC, name) for name in same.split()]
    later = opencl_devices.describe(arc("Intel(R) Arc(TM) B580 Graphics", 160, subgroups=64))
    assert (later.units, later.features) == (20, {"block_reads"})


@pytest.mark.parametrize(("name", "units", "lanes"), [("gfx1100", 48, 32), ("gfx942", 304, 64)])
def test_what_an_amd_cards_driver_reports_matches_its_target(name, units, lanes):
    handle = dcu(name)
    handle.max_compute_units, handle.wavefront_width_amd = units, lanes
    same = operator.attrgetter("key", "lanes", "unit_threads", "unit_registers", "unit_shared_bytes", "fma_per_clock")
    assert same(opencl_devices.describe(handle)) == same(target(name))


def rusticl(versions):
    return opencl_devices.describe(Handle(f"AMD Radeon RX 6800 ({versions})", "AMD", 60, ""))


def test_an_update_of_mesa_keeps_the_key():
    updates = "navi21, LLVM 15.0.6, DRM 3.49, 6.1.0-13-amd64", "radeonsi, navi21, ACO, DRM 3.61, 6.12.9-200.fc41.x86_64"
    assert {rusticl(versions).key for versions in updates} == {"opencl-radeon-rx-6800-navi21-60cu"}
    software = opencl_devices.describe(Handle("llvmpipe (LLVM 19.1.7, 256 bits)", "Mesa", 8, ""))
    assert software.key == "opencl-llvmpipe-8cu"


def test_a_table_under_a_name_with_mesas_versions_still_serves(tmp_path):
    card = dataclasses.replace(rusticl("radeonsi, navi21, LLVM 19.1.7, DRM 3.61, 6.12.9"), id="target")
    table, entry = store(tmp_path, card, GEMM.problem(64), SMALL_TILES)
    former = "opencl-radeon-rx-6800-navi21-llvm-15-0-6-drm-3-49-6-1-0-13-amd64-60cu"
    edit(table, lambda document: document.update(device=former))
    (tmp_path / card.key).rename(tmp_path / former)

    assert choose(GEMM, card, entry.problem, tmp_path).origin == "exact"
    store(tmp_path, card, GEMM.problem(128), SMALL_TILES)
    (table,) = tables_in(tmp_path, GEMM)
    assert (table.device, table.path.parts[-3], len(table.read())) == (card.key, former, 2)


def test_a_gpu_without_a_driver_is_listed_with_what_it_needs(tmp_path):
    (card := tmp_path / "bus" / "0000:03:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x1d94\n")
    (card / "class").write_text("0x038000\n")
    assert any("0000:03:00.0" in item.name and "DTK" in item.reason for item in discovery.unusable(card.parent))


def test_the_default_device_is_not_a_simulator():
    assert discovery.select().kind != "simulator"


def test_the_allocation_limit_is_named():
    with pytest.raises(MemoryError, match=r"5,000,000,000 bytes in one array.*4,294,963,200"):
        require_memory(ARC, [5 * 10**9])
