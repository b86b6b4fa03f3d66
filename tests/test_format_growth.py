"""Tables outlive the release that wrote them: later fields, later constraints, and edits to templates."""

import dataclasses
import json
import shutil
import warnings

import msgspec
import pytest
from numpy.testing import assert_array_equal
from support import ROOT, SMALL_TILES, cli, cli_json, edit, integers, invoke, store

import autotune
from autotune.backends.targets import target
from autotune.kernels.families import FAMILIES
from autotune.kernels.gemm.family import GEMM, Gemm
from autotune.kernels.gemm.tiled import Tiled
from autotune.kernels.render import code_tokens
from autotune.search.verify import verify
from autotune.store.dispatch import choose
from autotune.store.entries import state_of
from autotune.store.table import Source, Table, tables_in

NAIVE = {"variant": "naive"}
UNKNOWN = {
    "dtype": (lambda entry: entry["problem"].update(dtype="float6"), "float6"),
    "problem's field": (lambda entry: entry["problem"].update(sparsity=0.5), "sparsity"),
    "entry's field": (lambda entry: entry.update(joules=1e-3), "joules"),
    "config's type": (lambda entry: entry["config"].update(ratios=[0.5]), "config"),
    "wrong type": (lambda entry: entry.update(seconds="fast"), "seconds"),
    "size": (lambda entry: entry["problem"].update(m=-8), "problem"),
    "path": (lambda entry: entry["source"].update(name="../dispatch.cl"), "source.name"),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", UNKNOWN)
def test_an_unknown_entry_is_kept_skipped_and_shown(cpu, tuned, tmp_path, kind):
    change, words = UNKNOWN[kind]
    table, first = store(tuned, cpu, GEMM.problem(8), NAIVE)
    store(tuned, cpu, GEMM.problem(16), NAIVE)
    edit(table, lambda document: change(document["entries"][0]))
    text = json.dumps(json.loads(table.path.read_text())["entries"][0])
    assert [autotune.load("gemm", side, device=cpu).origin for side in (8, 16)] == ["nearest", "exact"]
    known, unknown = cli_json("show")["tables"][0]["entries"]
    assert (known["state"], unknown["state"]) == ("current", "unknown") and words in unknown["reason"]

    _, again = store(tuned, cpu, GEMM.problem(8), NAIVE)  # It shares the unknown entry's source file.
    table.change([], {}, [again])
    merged = Table(tmp_path / "merged", cpu.key, GEMM)
    assert [cli_json("merge", tuned, "--tuned", merged.root)["tables"][0]["added"] for _ in range(2)] == [2, 0]
    for written in (table, merged):
        assert written.path.read_text().count(text) == 1
        assert written.path.with_name(first.source.name).exists() == (kind != "path")


@pytest.mark.exhaustive
def test_commands_pass_over_an_unknown_entry_and_a_later_family(cpu, tuned):
    table, _ = store(tuned, cpu, GEMM.problem(8), NAIVE)
    edit(table, lambda document: document["entries"][0]["problem"].update(dtype="float8\x1b"))
    (later := table.path.parents[1] / "attention").mkdir()
    (later / "dispatch.json").write_text(table.path.read_text().replace('"gemm"', '"attention"'))
    shown = cli("show").stdout
    assert shown.count("not understood") == 2 and "\x1b" not in shown
    assert [result["result"] for result in cli_json("verify", "--device", cpu.id)["results"]] == ["unknown"]


def test_later_fields_are_left_out_at_their_defaults(cpu, tuned):
    store(tuned, cpu, GEMM.problem(8), NAIVE)
    table, _ = store(tuned, cpu, GEMM.problem(9, weights=True), NAIVE)
    plain, weighted = json.loads(table.path.read_text())["entries"]
    first = json.loads(next((ROOT / "tests/formats/1").glob("*/gemm/dispatch.json")).read_text())["entries"][0]
    assert (plain.keys(), plain["problem"].keys()) == (first.keys(), first["problem"].keys())
    assert weighted["problem"].keys() - plain["problem"].keys() == {"weights"}


def test_stored_parameters_keep_their_names_values_and_first_values():
    """A release may add a variant, a parameter or a value to `parameters.json`, and may change nothing there."""
    frozen = json.loads((ROOT / "tests" / "formats" / "parameters.json").read_text())
    variants = {f"{family.name}.{kind.name}": kind for family in FAMILIES.values() for kind in family.variants}
    assert {
        name: {p.name: list(p.values) for p in kind.parameters.values()} for name, kind in variants.items()
    } == frozen


def forbid(monkeypatch, holds):
    """Adds a constraint to `tiled`, as a later release might."""

    class Stricter(Tiled):
        def constraints(self):
            yield from super().constraints()
            yield "the later constraint", holds(self)

    monkeypatch.setattr(Gemm, "variants", tuple(Stricter if kind is Tiled else kind for kind in GEMM.variants))


def test_a_config_that_a_later_constraint_forbids_is_migrated(cpu, tuned, monkeypatch):
    table, entry = store(tuned, cpu, GEMM.problem(32), SMALL_TILES)
    forbid(monkeypatch, lambda v: (v.stages == 1) | (v.tile_k > 8))
    assert state_of(table, cpu, entry) == "stale"
    with warnings.catch_warnings(action="error"):
        kernel = autotune.load("gemm", 32, device=cpu, require="exact")
        assert choose(GEMM, cpu, GEMM.problem(33), tuned).config["stages"] == 1
    assert kernel.config == entry.config | {"stages": 1}
    assert_array_equal(kernel(a := integers((32, 32)), a), a @ a)
    assert table.read() == [entry]


def test_verify_stores_a_migrated_config(cpu, tuned):
    table, entry = store(tuned, cpu, GEMM.problem(32), SMALL_TILES)
    edit(table, lambda document: document["entries"][0]["config"].update(stages=4))  # which needs `async_copy`
    list(verify(table, cpu))
    (renewed,) = table.read()
    assert state_of(table, cpu, renewed) == "current" and renewed.config | {"stages": 2} == entry.config


@pytest.mark.parametrize("size", [32, 33])
@pytest.mark.parametrize("config", [{"variant": "later"}, {"tile_m": 7}, {"tile_q": 1}])
def test_a_retired_entry_that_would_have_served_gets_one_warning(cpu, tuned, size, config):
    table, _ = store(tuned, cpu, GEMM.problem(32), SMALL_TILES)
    edit(table, lambda document: document["entries"][0]["config"].update(config))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [autotune.load("gemm", size, device=cpu).origin for _ in range(2)] == ["default"] * 2
    (warning,) = caught
    assert "32x32x32 float32" in str(warning.message) and "retired" in str(warning.message)


def test_a_retired_entry_that_would_not_have_served_gets_none(cpu, tuned):
    table, _ = store(tuned, cpu, GEMM.problem(32), SMALL_TILES)
    edit(table, lambda document: document["entries"][0]["config"].update(variant="later"))
    store(tuned, cpu, GEMM.problem(512), NAIVE)
    with warnings.catch_warnings(action="error"):
        assert autotune.load("gemm", 500, device=cpu).origin == "nearest"
        assert autotune.load("gemm", 512, device=cpu).origin == "exact"
        store(tuned, cpu, GEMM.problem(32), NAIVE)
        assert [autotune.load("gemm", side, device=cpu).origin for side in (32, 33)] == ["exact", "nearest"]


def measured_with(tuned, device, change):
    """Stores an entry whose source, when it was measured, differed from today's by `change`."""
    table, entry = store(tuned, device, GEMM.problem(32), SMALL_TILES)
    today = table.path.with_name(entry.source.name).read_text()
    text = change(today)
    assert text != today
    old = msgspec.structs.replace(entry, source=Source.of(entry.problem, text, device.suffix))
    table.change([old], {old.source.name: text.encode()})
    return table, old


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda text: text.replace("// A block computes", "/* Each */ // block computes"), "current"),
        (lambda text: text.replace(" = ", "=").replace("  ", "\t").replace(";\n", ";\n\n"), "current"),
        (lambda text: text.replace("// for ", "// tuned on "), "current"),
        (lambda text: text.replace("iter < iters", "iter <= iters"), "stale"),
        (lambda text: text.replace("#define THREAD (", "#define THREAD("), "stale"),
        (lambda text: text.replace("4 blocks of", "5 blocks of"), "stale"),
    ],
)
def test_only_a_change_of_code_or_of_launch_makes_an_entry_stale(cpu, tuned, change, state):
    table, entry = measured_with(tuned, cpu, change)
    assert state_of(table, cpu, entry) == state


def test_a_source_file_counts_only_if_it_has_the_entrys_digest(cpu, tuned):
    table, entry = measured_with(tuned, cpu, lambda text: text.replace("iter < iters", "iter <= iters"))
    path = table.path.with_name(entry.source.name)
    path.write_text(GEMM.listing(cpu, entry.problem, entry.config))
    assert state_of(table, cpu, entry) == "stale"
    path.unlink()
    assert state_of(table, cpu, entry) == "stale"


@pytest.mark.parametrize(
    ("first", "second"),
    [("a - -b", "a --b"), ('"a b"', '"ab"'), ('"//a"', '"//b"'), ("#if A\nB", "#if A B"), ("a b", "ab")],
)
def test_white_space_with_a_meaning_counts(first, second):
    assert code_tokens(first) != code_tokens(second)


def test_an_export_for_a_target_uses_stale_entries_and_says_so(tuned, tmp_path):
    card = dataclasses.replace(target("gfx906"), driver="an older one")
    measured_with(tuned, card, lambda text: text.replace("iter < iters", "iter <= iters"))
    assert choose(GEMM, target("gfx906"), GEMM.problem(32), tuned).origin == "exact"
    done = cli("export", "gemm", "--target", "gfx906", "-o", tmp_path / "export")
    assert "Stale entries (1) are exported unchecked" in done.stderr


@pytest.mark.parametrize("family", [FAMILIES[x] for x in ("gemm", "fft", "similarity")], ids=lambda f: f.name)
def test_format_1_opens_whole(tuned, family):
    """The fixture is as a release wrote it. It is never edited."""
    shutil.copytree(ROOT / "tests" / "formats" / "1", tuned)
    (table,) = tables_in(tuned, family)
    entries, before = table.read(), table.path.read_bytes()
    assert len(entries) == len(json.loads(before)["entries"]) >= 3
    assert all(state_of(table, target("h100"), entry) != "retired" for entry in entries)
    table.change([], {})
    assert table.path.read_bytes() == before


def test_a_folder_of_the_first_release_is_shown_and_its_entries_are_dispatched(tuned):
    shutil.copytree(ROOT / "tests" / "formats" / "1", tuned)
    shown = [table for table in json.loads(invoke("show", "--json"))["tables"] if str(tuned) in table["path"]]
    assert {table["family"] for table in shown} == {"gemm", "fft", "similarity"}
    for listed in shown:
        (table,) = tables_in(tuned, family := FAMILIES[listed["family"]])
        assert [entry["config"] for entry in listed["entries"]] == [entry.config for entry in table.read()] != []
        for entry in table.read():
            assert choose(family, target("h100"), entry.problem, tuned).entry == entry


@pytest.mark.parametrize("name", ["gemm", "fft", "convolution", "similarity"])
def test_format_1_with_the_fields_of_0_2_0_opens_whole(tuned, name):
    """The fixture has each new field of a problem, and most variants. It is never edited."""
    shutil.copytree(ROOT / "tests" / "formats" / "1-extended", tuned)
    tables = tables_in(tuned, FAMILIES[name])
    assert tables
    for table in tables:
        entries, before = table.read(), table.path.read_bytes()
        assert len(entries) == len(json.loads(before)["entries"]) >= 2
        card = target("h100")
        assert table.device != card.key or "retired" not in [state_of(table, card, entry) for entry in entries]
        table.change([], {})
        assert table.path.read_bytes() == before


def test_an_own_kernels_table_of_0_2_0_opens():
    tables = cli_json("show", "--tuned", ROOT / "tests" / "formats" / "1-extended")["tables"]
    ((entry,),) = [table["entries"] for table in tables if table["family"] == "transpose"]
    assert entry["config"]["TILE"] == 16 and entry["state"] != "unknown"
