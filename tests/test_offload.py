"""Whether to replace the installed library's product, on an H100 target that has no shipped table."""

import dataclasses
import warnings

import pytest
from msgspec.structs import replace
from support import fused, store

from autotune import UntunedWarning
from autotune.backends.targets import target
from autotune.errors import InputError
from autotune.kernels.gemm.family import GEMM
from autotune.store.offload import decide

pytestmark = pytest.mark.usefixtures("unborrowed")
DEVICE = dataclasses.replace(target("h100"), name="Described")


@pytest.fixture(autouse=True)
def unforced(monkeypatch):
    monkeypatch.delenv("AUTOTUNE_OFFLOAD", raising=False)


def layer(rows, n=4096, k=4096, dtype="bfloat16", **options):
    return GEMM.problem((rows, n, k), dtype, layout="row,col", weights=True, **options)


def measure(tuned, problem, speedup):
    """Stores the default kernel as if it had taken what the model says, and the library so many times that."""
    config, _ = GEMM.default(DEVICE, problem)
    table, entry = store(tuned, DEVICE, problem, config, GEMM.variant(DEVICE, problem, config).estimate())
    table.change([replace(entry, vendor="cuBLAS", vendor_seconds=speedup * entry.seconds)], {})


def test_an_entry_decides_by_its_measured_pair(tuned):
    measure(tuned, layer(4096), 1.2)
    measure(tuned, layer(4104), 0.9)
    assert decide(DEVICE, layer(4096), tuned) == (True, "Measured at 1.20x the speed of cuBLAS.")
    assert decide(DEVICE, layer(4104), tuned) == (False, "Measured at 0.90x the speed of cuBLAS.")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("speedup", "ours"), [(1.15, True), (0.9, False)])
def test_near_entries_of_either_16_bit_type_predict(tuned, dtype, speedup, ours):
    for rows in (4096, 8192):
        measure(tuned, layer(rows), speedup)
    decision = decide(DEVICE, layer(6144, dtype=dtype), tuned)
    assert decision.ours == ours and decision.reason.startswith("Predicted at")


def test_a_small_gain_is_not_extrapolated_to_distant_sizes(tuned):
    measure(tuned, layer(4096), 1.05)
    assert decide(DEVICE, layer(8192), tuned).ours
    assert not decide(DEVICE, layer(2**15, 2**15, 2**15), tuned).ours
    assert decide(DEVICE, layer(8, 64, 64), tuned) == (
        False,
        "Nothing near it has been timed against the installed library.",
    )
    assert decide(DEVICE, layer(4096, dtype="float32"), tuned) == (False, "No tuned kernel serves it.")


def test_a_gain_on_misaligned_operands_says_nothing_of_aligned_ones(tuned):
    measure(tuned, layer(4096, k=4095), 4)
    assert decide(DEVICE, layer(4096, k=4093), tuned).ours
    assert not decide(DEVICE, layer(4096), tuned).ours


def test_the_passes_that_fusing_saves_count(tuned):
    measure(tuned, layer(8192, 3072, 768), 0.9)
    gelu = layer(8192, 3072, 768, activation="gelu")
    for problem in (gelu, fused(replace(gelu, activation=""), gelu.epilogue)):
        assert not decide(DEVICE, problem, tuned).ours
        decision = decide(DEVICE, problem, tuned, saved_bytes=2 * gelu.array_bytes[2], saved_launches=1)
        assert decision.ours and decision.reason.startswith("Measured")


def test_host_time_makes_up_for_a_short_products_loss_but_not_for_a_long_ones(tuned):
    short, long = layer(200, 768, 3072), layer(4096)
    for problem in (short, long):
        measure(tuned, problem, 0.9)
        assert not decide(DEVICE, problem, tuned).ours
    decision = decide(DEVICE, short, tuned, host_seconds=10e-6)
    assert decision.ours and "0.90x" in decision.reason and "on the host" in decision.reason
    assert decide(DEVICE, long, tuned, host_seconds=10e-6) == (False, "Measured at 0.90x the speed of cuBLAS.")


def test_a_card_with_no_measurements_warns_once(tuned):
    store(tuned, DEVICE, layer(8), GEMM.default(DEVICE, layer(8))[0])
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert not any(decide(DEVICE, problem, tuned).ours for problem in (layer(8), layer(16, dtype="float32")))
    (warning,) = caught
    assert warning.category is UntunedWarning and f"autotune gemm {layer(8).options}" in str(warning.message)


def test_the_variable_overrides_the_measurements(tuned, monkeypatch):
    measure(tuned, layer(4096), 2)
    for value, problem in {"always": layer(1, dtype="float64"), "never": layer(4096)}.items():
        monkeypatch.setenv("AUTOTUNE_OFFLOAD", value)
        assert decide(DEVICE, problem, tuned).ours == (value == "always")
    monkeypatch.setenv("AUTOTUNE_OFFLOAD", "yes")
    with pytest.raises(InputError, match="always or never; got 'yes'"):
        decide(DEVICE, layer(4096), tuned)
