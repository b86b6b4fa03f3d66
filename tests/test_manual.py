"""Runs the manual's commands and code on the CPU, page by page. A block that cannot run here says why in a comment.

Searches stop after one trial, and explanations after their first experiments. C is only compiled.
"""

import functools
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from exported import with_drivers
from manual_inputs import C_VARIABLES, variables, write_files
from support import CLI, ROOT

import autotune

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(<!-- Not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHORTENED = f"""
autotune() {{
  case $1 in
    gemm | fft | convolution | similarity | kernel) set -- "$@" --trials 1 ;;
    explain) set -- "$@" --budget 10 ;;
  esac
  {shlex.join(CLI)} "$@"
}}
"""


def page_id(page):
    """Gives "README", "gemm" or "benchmarks/gemm"."""
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def runnable_blocks(page):
    return [(language, text) for excuse, language, text in BLOCK.findall(page.read_text()) if language and not excuse]


def shell(script):
    environment = with_drivers(Path.cwd()) | {"HOME": str(Path.cwd()), "PYTHONPATH": str(ROOT)}
    environment["PKG_CONFIG_PATH"] = str(Path(".local/lib/pkgconfig").absolute())
    environment["PATH"] = os.pathsep.join([str(Path(CLI[0]).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", SHORTENED + script], env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"


def compile_c(text):
    Path("block.c").write_text(
        f"#include <complex.h>\n#include <autotune_gemm.h>\n{C_VARIABLES}void block(void) {{\n{text}}}\n"
    )
    shell("cc -fsyntax-only -Werror -Ikernels block.c")


def build_with_cmake(text):
    Path("CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.17)\nproject(user C)\nadd_executable(solver solver.c)\n{text}"
    )
    shell("cmake -S . -B user -DCMAKE_PREFIX_PATH=~/.local && cmake --build user")


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)), ids=page_id)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if any(device.kind == "gpu" for device in autotune.devices()):
        pytest.skip("the examples would run on the GPU")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(autotune, "tune", functools.partial(autotune.tune, trials=1))
    write_files()
    names = variables(page_id(page))

    def python(text):
        exec(compile(text, page.name, "exec"), names)

    for language, text in runnable_blocks(page):
        {"sh": shell, "python": python, "c": compile_c, "cmake": build_with_cmake}[language](text)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path
