"""GEMM's peers in a benchmark: the libraries that tuning times, oneMKL and the naive kernel."""

import math
import time
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.kernels import arrays
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.gemm.reference import GemmHarness
from autotune.kernels.harness import Peer
from autotune.search.timing import repeats_for
from autotune.study.bench import Timed

_NAIVE_SECONDS = 2.0  # the naive kernel is left out where one run is predicted to take longer
_DPNP_ENQUEUE_SECONDS = 5e-4  # more than dpnp takes to enqueue a product
_FILLER_SIDE = 2048


def all_gemm_peers(harness: GemmHarness, *, naive: bool = False) -> Iterator[Peer]:
    problem, device = harness.problem, harness.context.device
    if problem.dtype != "bfloat16" and not problem.is_complex and find_spec("dpnp"):  # dpnp has no bfloat16.
        dpctl = import_module("dpctl")
        if same := [found for found in dpctl.get_devices() if found.name.strip() == device.name]:
            mkl = _OneMkl(harness, dpctl.SyclQueue(same[0], property="enable_profiling"))
            yield Peer("oneMKL", mkl.launch, mkl.measure)
    yield from GEMM.libraries(harness)
    if naive and (variant := GEMM.variant(device, problem, {"variant": "naive"})).estimate() < _NAIVE_SECONDS:
        yield Peer("naive", harness.launcher(variant.plan()))


def peers_for_narrow(device: Device, problem: GemmProblem) -> Iterable[Timed]:
    """The libraries that multiply such operands as they are. All need PyTorch and CUDA."""
    if not (problem.is_narrow and device.ptx and find_spec("torch")):
        return ()
    from autotune.study.narrow_peers import narrow_peers  # PyTorch is slow to import.

    return narrow_peers(problem, device.index)


class _OneMkl:
    """oneMKL's GEMM, through Intel's dpnp. It has its own SYCL queue, so it works on copies of the operands."""

    def __init__(self, harness: GemmHarness, queue: Any) -> None:
        self._harness, self._queue, self._dpnp = harness, queue, import_module("dpnp")
        self._operands: list[Any] = []
        self._rotation: list[Any] = []  # copies of B
        self._seconds = _DPNP_ENQUEUE_SECONDS  # of one product, when it was last timed
        self._filler = [self._dpnp.zeros((_FILLER_SIDE,) * 2, dtype="float32", sycl_queue=queue) for _ in "ac"]

    def _copy(self, name: str) -> Any:
        """Copies an operand to dpnp, in the same layout."""
        order = (0, 1, 2) if self._harness.problem.operand(name).row_major else (0, 2, 1)
        host = self._harness.fetch_bits(self._harness.matrices(name)).view(self._harness.problem.dtype).transpose(order)
        copy = self._dpnp.asarray(np.ascontiguousarray(host), sycl_queue=self._queue).transpose(order)
        return copy[0] if len(copy) == 1 else copy

    def launch(self, alpha: float, beta: float) -> None:
        """Runs on the harness's operands and copies the result back, so that its error can be measured."""
        harness = self._harness
        self._operands = a, b, c = [*map(self._copy, "abc")]
        self._rotation = [*(b.copy(order="K") for _ in harness.rotation()[1:]), b]
        result = alpha * self._dpnp.matmul(a, b) + beta * c
        sent = harness.send(result.asnumpy().reshape(harness.matrices("c").shape), harness.problem.dtype)
        arrays.copy(harness.context, harness.stream, harness.matrices("c"), sent)

    def measure(self) -> float:
        """Uses the device's clock. Filler products keep it busy until all are enqueued, so Python leaves no gaps."""
        (a, _, c), (square, out), device = self._operands, self._filler, self._harness.context.device
        repeats, timer = repeats_for(self._harness.context, self._seconds), import_module("dpctl").SyclTimer
        factors = self._rotation * math.ceil(repeats / len(self._rotation))
        for _ in range(1 + int(len(factors) * _DPNP_ENQUEUE_SECONDS * device.peak("float32") / _FILLER_SIDE**3)):
            self._dpnp.matmul(square, square, out=out)
        with (timed := timer(time.perf_counter, device_timer="order_manager"))(self._queue):
            for b in factors:
                self._dpnp.matmul(a, b, out=c)
        self._seconds = float(timed.dt.device_dt) / len(factors)
        return self._seconds
