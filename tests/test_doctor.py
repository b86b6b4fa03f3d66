"""`autotune doctor` finds each fault of an installation, and gives the command that fixes it."""

import os

import pytest
from support import SMALL_TILES, cli, cli_json, edit, store

from autotune.backends.device import Unusable
from autotune.commands.gemm import GemmCommands
from autotune.errors import TrialError
from autotune.kernels.gemm.family import GEMM
from autotune.study import doctor


@pytest.mark.exhaustive
def test_a_working_installation_passes_every_family(device):
    report = cli_json("doctor", "--device", device.id)
    tested = {check["subject"].split()[1] for check in report["checks"] if "is right" in check["detail"]}
    assert (tested, report["failed"]) == ({"gemm", "fft", "convolution", "similarity"}, 0)


@pytest.mark.exhaustive
def test_each_problem_comes_with_its_fix(device, tuned, monkeypatch):
    table, _ = store(tuned, device, GEMM.problem(64), SMALL_TILES)
    edit(table, lambda document: document["entries"][0].update(driver="an older one"))
    assert f"1 stale\n        $ autotune verify --device {device.id}" in cli("doctor", "--device", device.id).stdout

    def fixes():
        checks = cli_json("doctor", "--device", device.id, status=1)["checks"]
        return [check["cure"].split()[0] for check in checks if check["state"] == "failed"]

    monkeypatch.setenv("AUTOTUNE_CACHE", str(table.path / "cache"))
    assert fixes() == ["export"]  # The kernels work without a cache.
    table.path.write_text("{")
    assert fixes() == ["export", "mv"]
    assert "no device matches" in cli("doctor", "--device", "abacus", status=2).stderr


def test_a_wrong_kernel_and_a_missing_driver_are_failed_checks(device, tuned, monkeypatch):
    def call(self, limit, function, *arguments):
        if function is doctor._discover:
            return [device], [Unusable("INTEL GPU", "no backend reports it", "sudo apt install intel-opencl-icd")]
        raise TrialError("it crashed: Segmentation fault")

    monkeypatch.setattr(doctor.Worker, "call", call)
    driver, _, *kernels = doctor.devices(None, tuned, {GEMM: GemmCommands.test_problems})
    assert (driver.state, driver.cure) == ("failed", "sudo apt install intel-opencl-icd")
    assert {(check.state, check.detail) for check in kernels} == {("failed", "it crashed: Segmentation fault")}
    assert kernels[0].cure.startswith(f"autotune gemm --size 131x77x259 --device {device.id}")


@pytest.mark.skipif(os.name != "posix", reason="device files are POSIX's")
def test_a_device_file_that_the_user_may_not_open(tmp_path, monkeypatch):
    (tmp_path / "kfd").touch()
    assert not list(doctor.access(tmp_path))
    monkeypatch.setattr(os, "access", lambda *_: False)
    (check,) = doctor.access(tmp_path)
    assert check.cure.startswith("sudo usermod -aG")
