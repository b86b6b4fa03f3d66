"""The pass that turns the kernels' halved Manhattan distances into a metric. `manhattan.py` has the encoding."""

import functools

from autotune.backends.device import Device
from autotune.kernels.expr import ceil_div
from autotune.kernels.plan import Argument, Launch, Plan, Pointer, Scalar
from autotune.kernels.similarity.metrics import Metric
from autotune.kernels.similarity.variant import COLUMNS, ROWS, size_arguments

SCALE = 2**30  # the fixed-point value that the kernels store as 1
TOO_LARGE = 2**31 - 1  # in place of the offset of a sample that a pass cannot hold
_THREADS = 256


@functools.cache
def finish_plan(device: Device, metric: Metric) -> Plan:
    """The plan that reads halved Manhattan distances from `halves`, and writes the metric to `out`.

    The two may be the same array. The sizes are `rows`, `columns`, `halves_pitch`, `pitch` and `bias`.
    """
    arrays = {"halves": "const float", "out": "float", "row_offsets": "const int", "column_offsets": "const int"}
    arguments: dict[str, Argument] = {name: Pointer(name, kind, aliased=True) for name, kind in arrays.items()}
    arguments |= size_arguments("rows", "columns", "halves_pitch", "pitch", "bias")
    scalar = "common" if metric.is_ratio else "unit"
    launch = Launch(
        name="finish",
        template="similarity/finish.j2",
        values={"finish": metric.finish, "scale": SCALE, "too_large": TOO_LARGE},
        arguments=arguments | {scalar: Scalar(scalar)},
        blocks=ROWS * ceil_div(COLUMNS, _THREADS),
        threads=_THREADS,
    )
    return Plan(device=device, dtype="float32", operands=list(arrays), scalars=[scalar], launches=[launch])
