"""The commands that install the extras, in environments that are made of metadata alone."""

import importlib.metadata
import shlex
import sys
import tomllib

import pytest
from support import ROOT, on_a_standin

from autotune import extras
from autotune.backends import discovery, nvrtc
from autotune.study import doctor

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TORCH_12, TORCH_13 = "torch nvidia-cudnn-cu12==9.10.2.21", "torch nvidia-cudnn-cu13==9.19.0.56"
CUDA_12, CUDA_13 = (f"install {' '.join(extras.REQUIREMENTS[extra])}" for extra in ("cuda12", "cuda13"))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes these the only distributions. Each is a name, and then what it requires."""

    def only(*distributions):
        for name, *required in map(str.split, distributions):
            (folder := tmp_path / f"{name.replace('-', '_')}-1.dist-info").mkdir()
            lines = [f"Name: {name}", "Version: 1", *(f"Requires-Dist: {each}" for each in required)]
            (folder / "METADATA").write_text("\n".join(lines))
        discover = importlib.metadata.Distribution.discover
        monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **kw: discover(path=[tmp_path], **kw))

    return only


def steps(command):
    """What pip is told, in each part of a command."""
    parts = [shlex.split(part) for part in command.split(" && ")]
    assert all(words[:3] == [sys.executable, "-m", "pip"] for words in parts)
    return [" ".join(words[3:]) for words in parts]


def test_the_commands_install_what_the_extras_do():
    for extra, listed in extras.REQUIREMENTS.items():
        assert listed == [requirement.partition(";")[0] for requirement in PROJECT["optional-dependencies"][extra]]


def test_no_message_installs_this_package_from_an_index():
    assert not [path for path in (ROOT / "autotune").rglob("*.py") if "kernel-autotune[" in path.read_text()]


@pytest.mark.parametrize(
    ("present", "cures"),
    [
        ([], [[CUDA_12]]),
        (["torch"], [[CUDA_12]]),
        ([TORCH_12, "cuda-bindings"], [[CUDA_12]]),
        ([TORCH_13, "cuda-bindings"], [[CUDA_13]]),
        (["cupy-cuda13x"], [[CUDA_13]]),
        ([TORCH_13, "cupy-cuda12x"], [["uninstall -y cupy-cuda12x", CUDA_13]]),
        ([TORCH_12, "cupy-cuda12x", "cupy-cuda13x"], [["uninstall -y cupy-cuda12x cupy-cuda13x", CUDA_12]]),
        (["cupy-cuda13x", "cuda-bindings"], []),
        (["cupy-rocm-7-0"], []),
    ],
)
def test_doctors_cure_for_cuda_fits_what_is_installed(install, present, cures):
    install(*present)
    assert [steps(check.cure) for check in doctor.system() if "cupy" in check.cure] == cures


def test_a_card_without_a_backend_gets_the_cuda_of_pytorch(install, tmp_path, monkeypatch):
    (card := tmp_path / "bus" / "0000:03:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    monkeypatch.setattr(discovery, "_probe", lambda backend: [])
    install(TORCH_13)
    (missing,) = discovery.unusable(card.parent)
    assert steps(missing.cure.removeprefix("nvidia-smi && ")) == [CUDA_13]


@pytest.mark.parametrize(
    ("present", "cure"),
    [
        (["cupy-cuda12x"], ["uninstall -y cupy-cuda12x", CUDA_13]),
        ([TORCH_12, "cupy-cuda12x"], ["uninstall -y cupy-cuda12x", f"{CUDA_13} torch>=2.11"]),
        (["cupy-cuda13x"], ["install --upgrade cuda-toolkit[nvrtc]==13.*"]),
        ([TORCH_13, "cupy-cuda13x"], ["install --upgrade torch"]),
    ],
)
def test_a_later_nvrtc_is_installed_with_whatever_pins_it(install, present, cure):
    install(*present)
    assert steps(extras.newer_nvrtc_command()) == cure


def cards_of_three_ages():
    from autotune.backends.cuda_devices import probe

    card = standin_cupy.CARDS["iluvatar"]  # noqa: F821
    for major in (8, 99, 3):
        card |= {"name": b"NVIDIA", "warpSize": 32, "major": major, "minor": 0}
        (found,) = probe()
        print(type(found).__name__, "pip" in getattr(found, "cure", ""))


@pytest.mark.skipif(not nvrtc.bindings, reason="it needs cuda-bindings")
def test_a_card_that_nvrtc_does_not_know_is_unusable():
    assert on_a_standin("iluvatar", cards_of_three_ages) == ["Device False", "Unusable True", "Unusable False"]
