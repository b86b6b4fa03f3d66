"""A GPU's OpenCL timer and the interleaving of candidates, on synthetic times."""

import copy
from dataclasses import replace
from types import SimpleNamespace as Namespace

import pytest

from autotune.backends.discovery import open_device
from autotune.search.timing import interleave


@pytest.mark.parametrize(
    ("platform", "name", "nanoseconds"),
    [("Apple", "Apple M2 Pro", 125 / 3), ("Apple", "AMD Radeon Pro 5500M", 1), ("rusticl", "Apple M1 (G13G B1)", 1)],
)
def test_timestamps_are_ticks_only_from_apples_driver_on_apple_silicon(cpu, monkeypatch, platform, name, nanoseconds):
    context = copy.copy(open_device(cpu))
    stream = context.stream()
    context.device, context._handle = replace(cpu, kind="gpu"), Namespace(name=name, platform=Namespace(name=platform))
    stamps = (Namespace(profile=Namespace(start=tick, end=tick), wait=lambda: None) for tick in (0, 1000, 7000))
    monkeypatch.setattr("pyopencl.enqueue_fill_buffer", lambda *_, **__: next(stamps))
    assert context.make_timer(stream, lambda: None, 2)() == pytest.approx(3000e-9 * nanoseconds)


def test_candidates_take_turns_so_that_drift_cancels():
    calls = []

    def drifting(cost):
        return lambda: calls.append(cost) or cost * (1 + 0.05 * len(calls))

    fast, slow = interleave([drifting(1.0), drifting(1.1)], 60, (3, 20))
    assert calls[:4] == [1.0, 1.1, 1.1, 1.0]
    assert slow.ratio(fast) == pytest.approx(1.1, rel=0.02)
