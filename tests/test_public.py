"""What a program may rely on. `public.txt` only grows: a line that has to change breaks someone's program."""

import inspect
import re

import pytest
import typer
from support import ROOT, cli

import autotune
from autotune.commands.main import app

LISTED = (ROOT / "tests" / "public.txt").read_text().splitlines()


def parameters(name, function):
    """A line for each, so that a later one can be added."""
    for place, parameter in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        position = "" if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else f"{place}: "
        yield f"{name}({position}{parameter.replace(annotation=parameter.empty)})"


def names(module):
    for name in module.__all__:
        yield (dotted := f"{module.__name__}.{name}")
        if inspect.isfunction(inspect.unwrap(found := getattr(module, name))):
            yield from parameters(dotted, found)


def options():
    yield from (f"$ autotune {flag}" for option in typer.main.get_command(app).params for flag in option.opts)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"$ autotune {name}"
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        yield from (
            f"$ autotune {name} {argument.name.upper()}" + " (required)" * argument.required for argument in arguments
        )
        for option in (parameter for parameter in command.params if parameter not in arguments):
            kind = "" if option.is_flag else " VALUE" + "..." * option.multiple
            default = " (required)" if option.required else f" = {option.default}" * (option.default is not None)
            yield from (f"$ autotune {name} {flag}{kind}{default}" for flag in option.opts + option.secondary_opts)


def interface():
    torch, operators = pytest.importorskip("torch"), pytest.importorskip("autotune.torch")
    schemas = [str(getattr(torch.ops.autotune, name).default._schema) for name in ("matmul", "linear")]
    return [*names(autotune), *names(autotune.fft), *names(autotune.signal), *names(operators), *schemas, *options()]


def test_nothing_has_gone_or_changed():
    """An argument that was required may have gained a default."""
    today = {*interface(), *(re.sub(r"(\(\d+: \w+)=None\)", r"\1)", line) for line in interface())}
    assert not set(LISTED) - today


def test_nothing_is_public_by_accident():
    assert not set(interface()) - set(LISTED)


def test_results_keep_their_attributes(cpu, tmp_path):
    (entry,) = autotune.tune("gemm", [8], device=cpu, budget=0.1)
    kernel = autotune.load("gemm", 8, device=cpu)
    (tree := tmp_path / "tree.nwk").write_text("(a:0.1,b:0.2);")
    (table := tmp_path / "table.tsv").write_text("#OTU ID\tx\ty\na\t1\t0\nb\t1\t2\n")
    result = autotune.distances(table, tree, device=cpu)
    promised = [
        (entry, "problem config seconds error"),
        (kernel, "config source origin"),
        (result, "samples against distances similarity to_dataframe to_skbio"),
        (cpu, "id name backend"),
    ]
    assert not [name for owner, listed in promised for name in listed.split() if not hasattr(owner, name)]


def test_the_version_is_printed():
    assert re.fullmatch(r"autotune \d+\.\d+\.\d+\n", cli("--version").stdout)


def test_the_manual_names_every_option():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    flags = {flag for line in LISTED for flag in re.findall(r" (--[a-z-]+)", line)}
    assert not {flag for flag in flags if not {flag, f"--no-{flag[2:]}"} & set(re.findall(r"--[a-z-]+", manual))}
