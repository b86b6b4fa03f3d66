"""Selecting each query's k nearest candidates from a block of distances, into heaps that stay on the device."""

import functools

import numpy as np

from autotune.backends.device import Device
from autotune.kernels.expr import Expr, ceil_div
from autotune.kernels.plan import Argument, Launch, Plan, Pointer, Scalar
from autotune.kernels.similarity.variant import size_arguments

MAX_K = 1024
NO_KEY = 2**63 - 1  # fills a heap at first
_THREADS = 64


@functools.cache
def selection_plan(device: Device) -> Plan:
    """The plan that merges a block of distances into the queries' heaps.

    The indices of the first query and candidate are scalars, so that one binding serves all blocks of a size.
    """
    arrays = {"distances": "const float", "heaps": "int64"}
    firsts = {name: Scalar(name) for name in ("first_query", "first_candidate")}
    arguments: dict[str, Argument] = {name: Pointer(name, kind) for name, kind in arrays.items()}
    arguments |= size_arguments("queries", "candidates", "query_stride", "candidate_stride", "parts", "k")
    launch = Launch(
        name="select_nearest",
        template="similarity/select.j2",
        arguments=arguments | firsts,
        blocks=ceil_div(Expr("queries") * Expr("parts"), _THREADS),
        threads=_THREADS,
    )
    return Plan(device=device, dtype="float32", operands=list(arrays), scalars=list(firsts), launches=[launch])


def decode(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The candidates' indices and distances."""
    ordered = (keys >> 32).astype(np.int32)
    return keys & 0xFFFFFFFF, np.copysign(abs(ordered).view(np.float32), ordered, dtype=np.float32, casting="unsafe")
