"""The tuned/ format, dispatch and `load`."""

import dataclasses
import hashlib
import warnings

import msgspec
import pytest
from broken import SIZE, Broken
from numpy.testing import assert_array_equal
from support import ROOT, SMALL_TILES, cli, cli_json, edit, integers, run_script, store

import autotune
from autotune.backends.targets import target, target_in
from autotune.kernels.families import FAMILIES
from autotune.kernels.gemm.family import GEMM
from autotune.search.verify import verify
from autotune.store.dispatch import choose
from autotune.store.entries import make_entry, state_of
from autotune.store.table import Table

NAIVE = {"variant": "naive"}


def test_exact_then_nearest_then_default(cpu, tuned):
    with pytest.warns(autotune.UntunedWarning, match=f"autotune gemm --size 8x8x8 --device {cpu.id}") as caught:
        assert [autotune.load("gemm", side, device=cpu).origin for side in (8, 9)] == ["default"] * 2
    assert [warning.filename for warning in caught] == [__file__]

    table, entry = store(tuned, cpu, GEMM.problem(32), SMALL_TILES)
    with warnings.catch_warnings(action="error"):
        exact, nearest = (autotune.load("gemm", (m, 32, 32), device=cpu) for m in (32, 33))
    assert (exact.origin, nearest.origin) == ("exact", "nearest")
    assert exact.config == nearest.config == entry.config
    assert exact.source == table.path.with_name(entry.source.name).read_text()
    assert hashlib.sha256(exact.source.encode()).hexdigest() == entry.source.sha256
    assert "gemm: 4 blocks of 64 threads" in exact.source
    assert autotune.load("gemm", 32, "float64", cpu).origin == "default"
    with pytest.raises(autotune.Error, match="no exact entry"):
        autotune.load("gemm", 33, device=cpu, require="exact")


def test_a_loaded_kernel_takes_any_layout_of_its_shape_only(cpu, tuned):
    store(tuned, cpu, GEMM.problem((8, 12, 16)), NAIVE)
    kernel, a, b = autotune.load("gemm", (8, 12, 16), device=cpu), integers((8, 16)), integers((16, 12))
    assert_array_equal(kernel(a, b), a @ b)
    assert_array_equal(kernel(a.T.copy().T, b, integers((12, 8)).T), a @ b)
    with pytest.raises(ValueError, match="loaded for 8x12x16"):
        kernel(a[:4], b)
    with pytest.raises(TypeError, match="loaded for float32"):
        kernel(a.astype("float64"), b.astype("float64"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "truncated"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2"),
        (lambda text: text.replace('"problem"', '"problen"'), "entries[0]"),
        (lambda text: text.replace('"entries"', '"entires"'), "entires"),
        (lambda text: text.replace('"family": "gemm"', '"family": "evil.py"'), "misplaced"),
    ],
)
def test_a_damaged_table_is_named_and_never_overwritten(cpu, tuned, damage, words):
    table, _ = store(tuned, cpu, GEMM.problem(8), NAIVE)
    table.path.write_text(text := damage(table.path.read_text()))
    for attempt in (
        lambda: autotune.load("gemm", 8, device=cpu),
        lambda: autotune.tune("gemm", [8], device=cpu),
        lambda: store(tuned, cpu, GEMM.problem(9), NAIVE),
    ):
        with pytest.raises(autotune.Error) as caught:
            attempt()
        assert str(table.path) in str(caught.value) and words in str(caught.value)
        assert caught.value.status == 2
    assert table.path.read_text() == text


def test_stale_and_retired_entries(cpu, tuned):
    for side in (8, 16, 24):
        table, entry = store(tuned, cpu, GEMM.problem(side), NAIVE)
    table.path.with_name(entry.source.name).write_text("#error never compiled")

    def age(document):
        document["entries"][0]["driver"] = "0.1"
        document["entries"][1]["config"]["tile_q"] = 3

    edit(table, age)
    assert [entry["state"] for entry in cli_json("show")["tables"][0]["entries"]] == ["stale", "retired", "current"]
    assert [autotune.load("gemm", side, device=cpu).origin for side in (8, 16, 24)] == ["exact", "nearest", "exact"]
    assert_array_equal(autotune.load("gemm", 24, device=cpu)(a := integers((24, 24)), a), a @ a)
    results = cli_json("verify", "--device", cpu.id)["results"]
    by_side = {result["problem"]["m"]: result["result"] for result in results}
    assert by_side == {8: "renewed", 16: "retired", 24: "passed"}
    assert [state_of(table, cpu, entry) for entry in table.read()] == ["current", "retired", "current"]


@pytest.mark.parametrize("size", [SIZE, (24, 21, 40)])
def test_a_stale_entry_that_has_gone_wrong_is_skipped(cpu, tuned, size):
    family, problem, old = Broken(), GEMM.problem(size), dataclasses.replace(cpu, driver="0.1")
    entry, _ = make_entry(family, old, problem, {"variant": "faulty", "defect": "short"}, 1e-3, 0, 0)
    Table(tuned, cpu.key, family).change([entry], {})
    with pytest.warns(autotune.UntunedWarning, match="stale entry"):
        assert choose(family, cpu, problem, tuned).origin == "default"


def test_an_entry_that_fails_verification_is_kept_but_not_used(cpu, tuned):
    family, problem = Broken(), GEMM.problem(SIZE)
    table = Table(tuned, cpu.key, family)
    wrong, _ = make_entry(family, cpu, problem, {"variant": "faulty", "defect": "short"}, 1e-3, 0, 0)
    table.change([wrong], {})
    list(verify(table, cpu))
    assert [state_of(table, cpu, entry) for entry in table.read()] == ["failed"]
    assert choose(family, cpu, problem, tuned).origin == "default"

    edit(table, lambda document: document["entries"][0]["config"].update(defect="none"))  # the cause has gone
    list(verify(table, cpu))
    assert [state_of(table, cpu, entry) for entry in table.read()] == ["current"]


def test_an_entry_without_a_parameter_means_its_usual_value(cpu, tuned):
    table, entry = store(tuned, cpu, GEMM.problem(32), SMALL_TILES)
    edit(table, lambda document: document["entries"][0]["config"].pop("band"))
    assert autotune.load("gemm", 32, device=cpu, require="exact").config == entry.config


@pytest.mark.exhaustive
def test_merge_keeps_both_winners_until_they_are_timed_together(cpu, tuned, tmp_path):
    problem, other = GEMM.problem(256), tmp_path / "other"
    table, _ = store(tuned, cpu, problem, NAIVE, seconds=1e-9)
    _, faster = store(other, cpu, problem, GEMM.default(cpu, problem)[0])
    store(other, target("v100"), problem, NAIVE)
    for added in (1, 0):
        assert [table["added"] for table in cli_json("merge", other)["tables"]] == [added] * 2
    assert len(table.read()) == 2
    cli("verify", "--device", cpu.id)
    assert [entry.identity for entry in table.read()] == [faster.identity]
    assert [path.name for path in table.path.parent.glob("*.cl")] == [faster.source.name]
    assert "holds no" in cli("merge", tmp_path / "absent", status=2).stderr


def test_the_file_does_not_depend_on_the_order_of_saving(cpu, tmp_path):
    for folder, sides in {"up": (8, 16, 128), "down": (128, 16, 8)}.items():
        for side in sides:
            store(tmp_path / folder, cpu, GEMM.problem(side), NAIVE)
    assert len({path.read_bytes() for path in tmp_path.glob("*/*/gemm/dispatch.json")}) == 1


def test_a_devices_name_stays_text(cpu, tuned):
    device = dataclasses.replace(cpu, name='../../<b>"x" */ \\\n#error')
    table, entry = store(tuned, device, GEMM.problem(8), NAIVE)
    assert table.path.resolve().parents[2] == tuned.resolve()
    assert not {"#error", "*/", "\\"} & set(table.path.with_name(entry.source.name).read_text().split())


@pytest.mark.parametrize("card", [target("h100"), target_in("h100", "opencl")], ids=lambda card: card.backend)
@pytest.mark.parametrize("family", [FAMILIES[x] for x in ("gemm", "fft", "similarity")], ids=lambda f: f.name)
def test_shipped_tables_match_the_templates(family, card):
    table = Table(ROOT / "tuned", card.key, family)
    assert table.read()
    assert {file.name for file in table.path.parent.glob(f"*{card.suffix}")} == {e.source.name for e in table.read()}
    for entry in table.read():
        assert state_of(table, card, entry) == "current"
        assert hashlib.sha256(table.path.with_name(entry.source.name).read_bytes()).hexdigest() == entry.source.sha256


def test_the_shipped_tables_are_small():
    assert 0 < sum(file.stat().st_size for file in ROOT.glob("tuned/*h100*/*/*")) < 15e6


def test_calling_imports_no_tuner(cpu):
    script = f"""
import sys, numpy, autotune
autotune.gemm(numpy.ones((2, 2), "f"), numpy.ones((2, 2), "f"), device={cpu.id!r})
autotune.fft.fft(numpy.ones(2, "f"), device={cpu.id!r})
print(sorted({{"optuna", "scipy", "matplotlib", "typer", "rich", "autotune.search"}} & sys.modules.keys()))
"""
    assert run_script("-c", script) == "[]\n"


def test_a_config_that_failed_for_the_user_is_not_served_from_the_shipped_table(tuned):
    card = target("h100")
    entry = Table(ROOT / "tuned", card.key, GEMM).read()[0]
    assert choose(GEMM, card, entry.problem, tuned).origin == "exact"
    Table(tuned, card.key, GEMM).change([msgspec.structs.replace(entry, failure="it was wrong")], {})
    assert choose(GEMM, card, entry.problem, tuned).origin != "exact"
