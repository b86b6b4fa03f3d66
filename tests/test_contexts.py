"""Which GPUs a process opens: only the one that it uses, and none while it tunes on an exclusive one."""

import dataclasses
import shutil
import subprocess

import pytest
from support import on_a_standin, run_script

import autotune
from autotune.backends import discovery, opencl


def on_the_fourth_card():
    """As in CUDA 12, `setDevice` creates the device's context, and so does any call on a thread that has none."""
    import gc
    import sys
    import threading
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np

    import autotune

    cuda, opened = sys.modules["cupy.cuda"], set()

    class State(threading.local):
        device = context = 0

    def get_device():
        return state.context - 100 if state.context else state.device

    def set_device(index):
        state.device, state.context = index, 100 + index
        opened.add(index)

    def use(*_):
        set_device(get_device()) if not state.context else None

    class Device:
        def __init__(self, index):
            self.index, self.before = index, get_device()

        def __enter__(self):
            set_device(self.index)

        def __exit__(self, *_):
            set_device(self.before)

    state, cuda.Device, cuda.Memory.__del__, cuda.Stream.__del__ = State(), Device, use, use
    cuda.alloc = type("Pooled", (cuda.Memory,), {"__del__": lambda _: None})
    cuda.get_current_stream = lambda *_: cuda.Stream
    vars(cuda.runtime).update(getDeviceCount=lambda: 4, getDevice=get_device, setDevice=set_device, free=use)
    vars(cuda.runtime).update(streamSynchronize=use)
    vars(cuda.driver).update(ctxGetCurrent=lambda: state.context, ctxSetCurrent=lambda x: setattr(state, "context", x))

    def transform():
        x = np.arange(48, dtype=np.complex64)
        assert np.allclose(autotune.load("fft", 48, device="cuda:3")(x), np.fft.fft(x), atol=1e-3)
        return get_device()

    with ThreadPoolExecutor(1) as thread:
        print(transform(), thread.submit(transform).result())
    gc.collect()
    print(*opened)


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_no_other_card_is_opened_and_no_threads_device_changes():
    assert on_a_standin("iluvatar", on_the_fourth_card) == ["0 0", "3"]


def test_only_the_trial_worker_opens_an_exclusive_device(cpu, monkeypatch):
    def refuse(*_):
        raise AssertionError("a second process would open the device")

    exclusive = dataclasses.replace(cpu, exclusive=True)
    monkeypatch.setattr(discovery, "devices", lambda: [exclusive])
    monkeypatch.setattr(discovery, "_select", discovery._select.__wrapped__)
    monkeypatch.setattr(opencl, "open_device", refuse)
    monkeypatch.setattr("autotune.search.builder.Builder._compile", refuse)
    (entry,) = autotune.tune("fft", [22], device="cpu", trials=1)
    assert entry.seconds > 0


@pytest.mark.parametrize(("modes", "expected"), [("0, 0", False), ("0, 3", True)])
def test_opencl_learns_the_compute_mode_from_cudas_driver(tmp_path, modes, expected):
    driver = (
        f"int modes[] = {{{modes}}}; int cuInit(unsigned flags) {{ return 0; }}"
        "int cuDeviceGetAttribute(int *v, int a, int d) { return d > 1 ? 101 : (*v = a == 20 ? modes[d] : 0, 0); }"
    )
    command = [shutil.which("cc") or pytest.skip("no C compiler"), "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*command, "-o", tmp_path / "libcuda.so.1"], input=driver, text=True, check=True)
    script = "from autotune.backends.opencl_devices import _any_exclusive_card; print(_any_exclusive_card())"
    assert run_script("-c", script, variables={"LD_LIBRARY_PATH": str(tmp_path)}) == f"{expected}\n"
