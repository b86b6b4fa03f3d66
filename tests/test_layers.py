"""The package's architecture: which folder may import which, and that only the registry names a family."""

import ast
import re
from pkgutil import resolve_name

import pytest
from support import ROOT

import autotune
from autotune.commands.family import FamilyCommands
from autotune.kernels.families import FAMILIES, REGISTRY
from autotune.runtime.kernel import Kernel

LAYERS = ["backends", "formats", "kernels", "store", "runtime", "torch"]
LAYERS += ["search", "study", "export", "cluster", "commands"]
PUBLIC = {name: module.partition(".")[0] for name, module in autotune._MODULES.items()}  # each public name's layer
PUBLIC |= dict.fromkeys(["fft", "signal"], "runtime")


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


def later_layers(source, package):
    layers = {PUBLIC.get(name[1], name[1]) for name in imports(source, package) if name[0] == "autotune" and name[1:]}
    return layers & set(LAYERS[LAYERS.index(package[1]) + 1 :])


def modules(*layers):
    paths = [path for layer in layers for path in (ROOT / "autotune" / layer).rglob("*.py")]
    assert len(paths) > len(layers)
    return [(path, list(path.relative_to(ROOT).parts[:-1])) for path in paths]


def test_a_folder_imports_from_no_later_layer():
    assert not [path for path, package in modules(*LAYERS) if later_layers(path.read_text(), package)]


@pytest.mark.parametrize(
    "line",
    [
        "import autotune.search.tuner",
        "import os, autotune.search as s",
        "from autotune.search.tuner import Tuner",
        "from autotune import search",
        "from autotune import tune",
        "from autotune import trials",
        "from ..search import tuner",
        "from .. import search",
        "def later(): importlib.import_module('autotune.search.tuner')",
    ],
)
def test_every_form_of_import_is_seen(line):
    assert later_layers(line, ["autotune", "store"]) == {"search"}


def test_search_and_store_know_no_family():
    families = [["autotune", "kernels", name] for name in ("gemm", "fft", "similarity", "own")]
    for path, package in modules("search", "store"):
        assert not [name for name in imports(path.read_text(), package) if name[:3] in families], path


def test_the_registry_names_real_classes():
    for row in REGISTRY.values():
        assert issubclass(resolve_name(row.kernel), Kernel) and issubclass(resolve_name(row.commands), FamilyCommands)


def singles_out_a_family(source):
    """Whether the code spells a family's name, compares its `name`, or tests the type of a family or a problem."""
    types = {
        "OwnFamily",
        *(kind.__name__ for family in FAMILIES.values() for kind in (type(family), family.problem_type)),
    }
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in FAMILIES:
            return True
        if isinstance(node, ast.Compare) and re.search(r"(family|kind)\.name\b", ast.unparse(node)):
            return True
        is_type_test = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        if is_type_test and types & set(re.findall(r"\w+", ast.unparse(node.args[1]))):
            return True
    return False


@pytest.mark.parametrize(
    "line",
    ['x == "fft"', '{"gemm": 1}[x]', "family.name in NAMES", "isinstance(x, OwnFamily)", "isinstance(x, FftProblem)"],
)
def test_every_way_to_single_out_a_family_is_seen(line):
    assert singles_out_a_family(line)


def test_families_are_reached_only_through_the_registry():
    patterns = "commands/*.py", "study/**/*.py", "export/project.py", "runtime/load.py", "runtime/kernel.py"
    paths = [path for pattern in patterns for path in (ROOT / "autotune").glob(pattern)]
    assert len(paths) > 30 and not [path for path in paths if singles_out_a_family(path.read_text())]
