"""A card borrows the tuned entries of other cards of its architecture."""

import math
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from broken import SIZE, Broken
from support import SMALL_TILES, edit, store

import autotune
from autotune.backends.targets import target, target_in
from autotune.cluster import devices as cluster_devices
from autotune.commands import show
from autotune.kernels.fft.family import FFT
from autotune.kernels.gemm.family import GEMM
from autotune.paths import cache_folder, resource
from autotune.store.cards import Card, record_card, recorded_card
from autotune.store.dispatch import choose, pool_for, selector_for
from autotune.store.merge import merge
from autotune.store.offload import decide
from autotune.store.table import Table
from autotune.study.measure import Setup

H100, H200, A100 = map(target, ("h100", "h200", "a100"))
PCIE = replace(H100, name="NVIDIA H100 PCIe", units=114, clock_mhz=1755, bandwidth=2039e9)
MIG = replace(H100, name="NVIDIA H100 80GB HBM3 MIG 1g.10gb", units=16, bandwidth=419e9)
CUDA_12 = replace(H100, id="cuda:0", driver="CUDA 12.8", compiler="NVRTC 12.8")
NAIVE, SQUARE = {"variant": "naive"}, GEMM.problem(4096, "float16")


def lend(root, card, problem=SQUARE, config=NAIVE, **options):
    table, _ = store(root, card, problem, config, **options)
    record_card(table, Card.of(card))
    return table


def lenders(device, root):
    return [borrowed.card.name for borrowed in pool_for(GEMM, device, root).borrowed]


@pytest.fixture
def passing(monkeypatch):
    """The card is not here, so every check passes."""
    monkeypatch.setattr("autotune.store.check._check", lambda *_: "")


@pytest.mark.parametrize("device", [H200, PCIE, MIG, target_in("h200", "opencl")], ids=lambda device: device.key)
@pytest.mark.parametrize("family", [GEMM, FFT], ids=lambda family: family.name)
def test_the_shipped_entries_serve_the_same_architecture(tuned, device, family):
    shipped = Table(resource("tuned"), target_in("h100", device.dialect).key, family)
    assert shipped.read()
    for entry in shipped.read()[::40]:
        choice = choose(family, device, entry.problem, tuned)
        assert (choice.origin, choice.borrowed.table, choice.tuned_on_this_card) == ("nearest", shipped, False)
        assert choice.predicted == (device.units != H100.units)
        assert choice.predicted or entry.config.items() <= choice.config.items()


@pytest.mark.parametrize("device", [H100, H200], ids=lambda device: device.key)
def test_a_copy_of_the_shipped_table_changes_no_prediction(tuned, tmp_path, device):
    """That is what a user has in `./tuned` who installs from a clone and then works in it."""
    shutil.copytree(resource("tuned") / H100.key / "gemm", tmp_path / "clone" / H100.key / "gemm")
    problem = GEMM.problem((707, 1024, 1024))
    alone, with_copy = (selector_for(GEMM, device, problem, root) for root in (tuned, tmp_path / "clone"))
    assert list(with_copy.predictions(problem)) == list(alone.predictions(problem)) != []


def test_the_nearest_card_of_each_folder_lends(tuned):
    for card in (MIG, PCIE, A100, target_in("h200", "opencl")):
        lend(tuned, card)
    assert lenders(H200, tuned) == [H100.name, PCIE.name]
    assert lenders(replace(MIG, units=32), tuned) == [MIG.name, H100.name]
    assert lenders(replace(A100, name="A30", units=56), tuned) == [A100.name]
    assert lenders(H100, tuned) == lenders(target("rtx-3090"), tuned) == []


def test_a_card_without_an_architecture_neither_lends_nor_borrows(cpu, tuned):
    table = lend(tuned, replace(cpu, name="Other"), GEMM.problem(8))
    assert not recorded_card(table) and not lenders(cpu, tuned)


def test_its_own_entry_wins_even_if_slower_or_failed_elsewhere(tuned):
    edit(lend(tuned, PCIE), lambda document: document["entries"][0].update(failure="it crashed"))
    store(tuned, H200, SQUARE, NAIVE, seconds=10)
    choice = choose(GEMM, H200, SQUARE, tuned)
    assert (choice.origin, choice.config["variant"], choice.borrowed) == ("exact", "naive", None)
    assert choose(GEMM, H200, GEMM.problem(4000, "float16"), tuned).borrowed.card.name == H100.name


def test_borrowed_times_calibrate_the_model_of_their_own_card(tuned):
    there, here = (selector_for(GEMM, device, SQUARE, tuned).entries for device in (H100, MIG))
    assert [e.scale for e in here] == [e.scale for e in there] != []


def test_borrowed_times_of_the_library_only_predict(tuned, monkeypatch):
    monkeypatch.delenv("AUTOTUNE_OFFLOAD", raising=False)
    problem = max(pool_for(GEMM, H100, tuned).entries, key=lambda entry: entry.speedup or 0).problem
    decisions = [decide(device, problem, tuned) for device in (H100, CUDA_12, H200, MIG)]
    assert [decision.reason.split()[0] for decision in decisions] == ["Measured", *["Predicted"] * 3]
    speedups = [float(decision.reason.split()[2].rstrip("x")) for decision in decisions]
    assert decisions[2].ours and speedups[3] < speedups[2] and math.isclose(speedups[1], speedups[0], rel_tol=0.4)


def test_under_another_cuda_the_shipped_table_is_borrowed_and_chooses_the_same(tuned, passing):
    for problem in (SQUARE, GEMM.problem((1000, 3000, 500), "float16")):
        assert choose(GEMM, CUDA_12, problem, tuned).config == choose(GEMM, H100, problem, tuned).config
    choice = choose(GEMM, CUDA_12, SQUARE, tuned)
    assert (choice.origin, choice.tuned_on_this_card) == ("nearest", True)
    assert "measured with CUDA 13.0" in show._describe_choice(Setup(GEMM, CUDA_12, tuned), SQUARE)["why"]


def test_show_says_where_entries_came_from(tuned, capsys):
    path = Table(resource("tuned"), H100.key, FFT).path
    described = show._describe_choice(Setup(FFT, H200, tuned), FFT.problem(1024))
    assert described["borrowed_from"] == {"device": H100.key, "path": path} and H100.name in described["why"]
    show._show_tables([FFT], H200, tuned, False)
    listed = capsys.readouterr().out
    assert f"{path}, borrowed by {H200.name}" in listed and "stale" in listed and "current" not in listed


@pytest.mark.parametrize(("defect", "origin"), [("none", "nearest"), ("segfault", "default")])
def test_a_borrowed_entry_is_verified_on_the_borrower(cpu, tuned, defect, origin):
    lender, borrower = (replace(cpu, name=name, architecture="x86") for name in ("Lender", "Borrower"))
    family, problem = Broken(), GEMM.problem(SIZE)
    lend(tuned, lender, problem, {"variant": "faulty", "defect": defect}, family=family)
    assert choose(family, borrower, problem, tuned).origin == origin
    assert len(list(cache_folder("verdicts").iterdir())) == 1


def test_a_borrowed_entry_is_not_what_require_exact_asks_for(cpu, tuned, passing):
    lender, borrower = (replace(cpu, name=name, architecture="x86") for name in ("Lender", "Borrower"))
    lend(tuned, lender, GEMM.problem(32), SMALL_TILES)
    assert autotune.load("gemm", 32, device=borrower).origin == "nearest"
    with pytest.raises(autotune.Error, match="no exact entry"):
        autotune.load("gemm", 32, device=borrower, require="exact")


def test_tuning_describes_the_card_and_merge_carries_that(cpu, tuned, tmp_path):
    card = replace(cpu, architecture="x86")
    autotune.tune("gemm", [16], device=card, budget=1)
    merge(merged := tmp_path / "merged", [tuned], [GEMM])
    assert lenders(replace(card, name="Other"), merged) == [cpu.name]


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("gemm/dispatch.json", lambda text: text[:50]),
        ("device.json", lambda text: text[:50]),
        ("device.json", lambda text: text.replace("114", "0")),
        ("device.json", lambda text: text.replace("PCIe", "\\u001b[2J")),
    ],
)
def test_another_cards_damaged_files_are_passed_over(tuned, file, damage):
    lend(tuned, PCIE)
    path = tuned / PCIE.key / file
    path.write_text(damage(path.read_text()))
    assert lenders(H200, tuned) == [H100.name]


def test_the_slices_of_a_card_are_separate_devices_in_a_cluster(monkeypatch):
    address = {"pciDomainID": 0, "pciBusID": 7, "pciDeviceID": 0}
    runtime = SimpleNamespace(getDeviceProperties=lambda index: address | {"uuid": bytes([index]) * 16})
    monkeypatch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(runtime=runtime))
    monkeypatch.setattr(cluster_devices, "devices", lambda: [replace(MIG, id=f"cuda:{n}") for n in (0, 1)])
    assert len(cluster_devices.local_devices("")) == 2
