import re

from support import ROOT

LAYERS = ["backends", "formats", "kernels", "store", "runtime", "search", "study", "export", "cluster", "commands"]


def test_a_folder_imports_only_from_those_above_it():
    for place, layer in enumerate(LAYERS):
        for path in (ROOT / "autotune" / layer).rglob("*.py"):
            assert not set(re.findall(r"from autotune\.(\w+)", path.read_text())) & set(LAYERS[place + 1 :]), path


def test_search_and_store_know_no_family():
    paths = [path for layer in ("search", "store") for path in (ROOT / "autotune" / layer).glob("*.py")]
    assert paths and not [path for path in paths if "kernels.gemm" in path.read_text()]
