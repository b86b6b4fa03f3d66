"""Helpers for all the tests: running commands and scripts, storing entries, and drawing inputs and configs."""

import csv
import dataclasses
import inspect
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from msgspec.structs import asdict
from typer.testing import CliRunner

import autotune
from autotune.commands.main import app
from autotune.kernels.gemm.epilogue import LINEAR, Apply, AuxOperand, Epilogue
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.mma import Mma
from autotune.kernels.gemm.problem import FusedProblem
from autotune.runtime import record
from autotune.store.entries import make_entry
from autotune.store.table import Table

DEVICES = [device for device in autotune.devices() if device.kind != "simulator"]
SIMULATORS = [device for device in autotune.devices() if device.kind == "simulator"]
ROOT = Path(__file__).parent.parent
CLI = [sys.executable, str(ROOT / "cli.py")]
KINDS = [("float32", "ieee"), ("float64", "ieee"), ("float16", "ieee"), ("bfloat16", "ieee")]
KINDS += [("float32", "split"), ("float32", "tf32")]
SMALL_TILES = {"variant": "tiled", "tile_m": 16, "tile_n": 16, "thread_m": 2, "thread_n": 2, "tile_k": 8}
THREE_BIASES = Epilogue(Apply("add", (LINEAR, AuxOperand("bias", "bfloat16", one_row=True, aligned=True, parts=3))))
DETECT_RACES = {"OCLGRIND_DATA_RACES": "1"}


def cli(*arguments, status=0):
    done = subprocess.run([*CLI, *map(str, arguments)], capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def invoke(*arguments):
    """Runs a command in this process, so that patches apply to it and its errors are raised. Gives its output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def python_path():
    """Puts this checkout and the tests' helpers on a subprocess's path, ahead of any installed copy of the package."""
    return {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}


def python(*arguments, variables=None, **options):
    environment = os.environ | python_path() | (variables or {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


def run_script(*arguments, **options):
    """Gives the output of a run of Python that must succeed."""
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_a_standin(card, function):
    """Runs the function in a process of its own, since a backend is probed only once."""
    script = f"import standin_cupy\nstandin_cupy.install({card!r})\n{inspect.getsource(function)}{function.__name__}()"
    return run_script("-c", script).splitlines()


def under_oclgrind(script):
    """Runs a script with race detection. Gives its output, and what the simulator reported."""
    done = python("-c", script, variables=DETECT_RACES)
    return done.stdout.strip(), re.sub(r"\d+ warnings? generated.\n", "", done.stderr)


def store(root, device, problem, config, seconds=1e-3, family=GEMM):
    """Puts a config in a table, as if it had won."""
    entry, text = make_entry(family, device, problem, family.variant(device, problem, config).config, seconds, 0, 0)
    table = Table(root, device.key, family)
    table.change([entry], {entry.source.name: text.encode()})
    return table, entry


def edit(table, change):
    document = json.loads(table.path.read_text())
    change(document)
    table.path.write_text(json.dumps(document))


def recorded_rows(path):
    """Writes out this process's recording, as its exit would, and gives the file's rows."""
    record._recorder(str(path))._finish()
    return list(csv.DictReader(path.read_text().splitlines()))


def saver(folder):
    """Gives a function that writes text or bytes to a file in the folder, and gives its path."""

    def save(content, name="file.txt"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save


def fused(problem, epilogue, dtypes=None, b_parts=1):
    """Gives a GEMM problem with an epilogue, and optionally with mixed types or a B in several parts."""
    return FusedProblem(**asdict(problem), dtypes=dtypes or problem.dtypes, epilogue=epilogue, b_parts=b_parts)


def with_fault(plan, right, wrong):
    """Gives a copy of a plan in whose generated source `wrong` replaces `right`."""
    assert right in plan.code
    faulty = dataclasses.replace(plan)
    vars(faulty)["_texts"] = [[text.replace(right, wrong) for text in texts] for texts in plan._texts]
    return faulty


def integers(shape, dtype="float32", seed=0):
    """Gives an array of small integers, whose products are exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def random_config(cls, device, problem, seed):
    """Gives a valid config, however slow, that builds quickly. Some variants have none for a layout."""
    rng = random.Random(seed)
    for _ in range(5000):
        values = {name: rng.choice(parameter.values) for name, parameter in cls.parameters.items()}
        variant = cls(device, problem, values)
        if variant.why_invalid():
            continue
        if variant.name in ("tiled", "repacked", "complex_tiled"):
            products = variant.thread_m * variant.thread_n * variant.tile_k // variant.slices
            copies = (variant.tile_m + variant.tile_n) * variant.tile_k // variant.threads
            if products > (2048 if device.kind == "gpu" else 128) or copies > (64 if device.kind == "gpu" else 12):
                continue
            if variant.thin_edges and "PoCL" in device.compiler:  # PoCL 5 crashes on barriers in alternative loops
                continue
            if variant.least_registers > variant.register_limit and device.kind == "gpu":
                continue
        if variant.name == "few_rows" and variant.registers > (variant.register_limit if device.kind == "gpu" else 64):
            continue
        if isinstance(variant, Mma) and (
            variant.stage_bytes > 2**13 * variant.warps or variant.registers(8) > variant.register_limit
        ):
            continue
        return variant.config
    return None


def variants_for(device):
    """Lists the GEMM variants to test on a device. A CPU runs those for GPUs too."""
    return [cls for cls in GEMM.variants if device.kind == "cpu" or not cls.name.startswith("cpu")]


def runnable(cls, device):
    """Lists the dtypes and precisions that a variant supports on a device."""
    found = []
    for dtype, precision in KINDS:
        has_dtype = dtype != "float64" or dtype in device.features
        has_precision = precision == "ieee" or "mma" in cls.name
        if has_dtype and has_precision and not cls(device, GEMM.problem(1, dtype, precision), {}).why_unsupported():
            found.append((dtype, precision))
    return found
