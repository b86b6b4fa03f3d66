"""Runs SciPy's own FFT tests on our backend, with no fallback: `python tests/scipy_suite.py [PYTEST OPTIONS]`.

The tests of long doubles and of forked pools are left out. A test that passes must have run one of our kernels.
"""

import sys

import pytest
import scipy.fft

import autotune
from autotune.runtime import fft as runtime

ONLY_ERRORS = ("test_fft_n",)
calls = {"served": 0, "tests": 0}


def pytest_configure(config):
    transform = runtime.transform

    def counted(*arguments):
        calls["served"] += 1
        return transform(*arguments)

    runtime.transform = counted
    config.addinivalue_line("filterwarnings", "ignore::autotune.UntunedWarning")


@pytest.fixture(autouse=True)
def ours_only(request, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "always")
    scipy.fft.set_global_backend(autotune.fft, only=True)
    before = calls["served"]
    yield
    calls["tests"] += calls["served"] > before
    assert calls["served"] > before or request.node.originalname in ONLY_ERRORS, "no call reached a kernel"


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("{served} transforms in {tests} tests ran on our kernels".format(**calls))


if __name__ == "__main__":
    chosen = ["--pyargs", "scipy.fft.tests.test_basic", "-k", "not longdouble and not multiprocess", "-q"]
    sys.exit(pytest.main([*chosen, "-p", "no:cacheprovider", *sys.argv[1:]], plugins=[sys.modules[__name__]]))
