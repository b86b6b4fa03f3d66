import ast

import pytest
from support import ROOT

LAYERS = ["backends", "formats", "kernels", "store", "runtime", "search", "study", "export", "cluster", "commands"]
PUBLIC = {"tune": "search", "load": "runtime", "gemm": "runtime", "fft": "runtime", "distances": "runtime"}
PUBLIC |= {"nearest": "runtime", "signal": "runtime"}
PUBLIC |= {"torch": "runtime", "devices": "backends"}


def imports(source, package):
    """The dotted names that a module of `package` imports anywhere in it, in any form."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from ([*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield ast.unparse(node.args[0]).lstrip("f").strip("'").split(".")


def upward(source, package):
    layers = {PUBLIC.get(name[1], name[1]) for name in imports(source, package) if name[0] == "autotune" and name[1:]}
    return layers & set(LAYERS[LAYERS.index(package[1]) + 1 :])


def modules(*layers):
    paths = [path for layer in layers for path in (ROOT / "autotune" / layer).rglob("*.py")]
    assert len(paths) > len(layers)
    return [(path, list(path.relative_to(ROOT).parts[:-1])) for path in paths]


def test_a_folder_imports_only_from_those_above_it():
    assert not [path for path, package in modules(*LAYERS) if upward(path.read_text(), package)]


@pytest.mark.parametrize(
    "line",
    [
        "import autotune.search.tuner",
        "import os, autotune.search as s",
        "from autotune.search.tuner import Tuner",
        "from autotune import search",
        "from autotune import tune",
        "from ..search import tuner",
        "from .. import search",
        "def later(): importlib.import_module('autotune.search.tuner')",
    ],
)
def test_every_form_of_import_is_seen(line):
    assert upward(line, ["autotune", "store"]) == {"search"}


def test_search_and_store_know_no_family():
    families = [["autotune", "kernels", name] for name in ("gemm", "fft", "similarity", "own")]
    for path, package in modules("search", "store"):
        assert not [name for name in imports(path.read_text(), package) if name[:3] in families], path
