"""Runs SciPy's own tests on our kernels, with no fallback: `python tests/scipy_suite.py SUITE [PYTEST OPTIONS]`.

The suites are `basic` (the DFT), `real` and `definitions` (the DCT and the DST), and `fftconvolve`. The tests of long
doubles and of forked pools are left out. A test that passes must have run one of our kernels, unless it has no work.
"""

import sys
from importlib import import_module
from importlib.util import find_spec

import pytest
import scipy.fft

import autotune
from autotune.runtime.adapter import ArrayAdapter

NATIVE = "scipy.fft._pocketfft" if find_spec("scipy.fft._pocketfft") else "scipy.fft._duccfft"  # as SciPy names it
SUITES = {
    "basic": "scipy.fft.tests.test_basic",
    "real": "scipy.fft.tests.test_real_transforms",
    "definitions": f"{NATIVE}.tests.test_real_transforms",
    "fftconvolve": "scipy.signal.tests.test_signaltools::TestFFTConvolve",
}
NO_WORK = ("test_fft_n", "test_empty", "test_zero_rank", "test_axes_and_shape")
LEFT_OUT = "not longdouble and not multiprocess and not test_fft_nan"  # The last wants SciPy's warning about a NaN.
calls = {"served": 0, "tests": 0}


def pytest_configure(config):
    launch = ArrayAdapter.launch

    def counted(*arguments):
        calls["served"] += 1
        return launch(*arguments)

    ArrayAdapter.launch = counted
    config.addinivalue_line("filterwarnings", "ignore::autotune.UntunedWarning")


@pytest.fixture(autouse=True)
def ours_only(request, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "always")
    scipy.fft.set_global_backend(autotune.fft, only=True)
    monkeypatch.setattr(request.module, "fftconvolve", autotune.signal.fftconvolve, raising=False)
    before = calls["served"]
    yield
    calls["tests"] += calls["served"] > before
    assert calls["served"] > before or request.node.originalname in NO_WORK, "no call reached a kernel"


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("{served} transforms in {tests} tests ran on our kernels".format(**calls))


def main(suite, *options):
    if suite == "definitions":  # These tests call SciPy's own code by name, so they get the functions that dispatch.
        for name in ("dct", "idct", "dst", "idst", "dctn", "idctn", "dstn", "idstn"):
            setattr(import_module(f"{NATIVE}.realtransforms"), name, getattr(scipy.fft, name))
    chosen = ["--pyargs", SUITES[suite], "-k", LEFT_OUT, "-q", "-p", "no:cacheprovider"]
    return pytest.main([*chosen, *options], plugins=[sys.modules[__name__]])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
