"""The plans that round a matrix to quantized weights, and that give their values back."""

import functools

from autotune.backends.device import Device
from autotune.kernels.expr import Expr, Number, ceil_div, round_up
from autotune.kernels.gemm.operand import ANY_SHAPE, Operand, TypedArray, conversions
from autotune.kernels.gemm.quantization import BLOCK, WEIGHT_TYPES, Scheme
from autotune.kernels.gemm.unpacking import unpacking_pass
from autotune.kernels.plan import Arguments, Launch, Plan, Pointer, wide_integers

_THREADS = 128


@functools.cache
def quantizing_plan(device: Device, scheme: Scheme, dtype: str) -> Plan:
    """Takes the sizes n, k, n_stride and k_stride. It sets `is_refused` to 1 if a weight is not finite."""
    (_, n, k, _), b = ANY_SHAPE, TypedArray("b", dtype)
    groups, column_bytes = scheme.groups(k), round_up(k, BLOCK) * scheme.bits // 8
    arrays = {"b": f"const {b.ctype}", "is_refused": "uint", "values": "unsigned char", "scales": "float"}
    arrays |= {"zeros": "unsigned char"} if scheme.zero_point else {}
    numbers: dict[str, Number] = {name: Expr(name) for name in ("n", "k", "n_stride", "k_stride")}
    numbers |= {"group": scheme.group or k, "groups": groups, "column_bytes": column_bytes}
    arguments: Arguments = {name: Pointer(name, ctype) for name, ctype in arrays.items()}
    arguments |= wide_integers(**numbers)
    launches = [
        Launch(
            name=name,
            template=f"gemm/{name}.j2",
            values={"b": b, "scheme": scheme},
            helpers=conversions([b, TypedArray("values", "int8")]),
            arguments=arguments,
            blocks=ceil_div(n * threads, _THREADS),
            threads=_THREADS,
        )
        for name, threads in {"find_scales": groups, "round_weights": column_bytes}.items()
    ]
    return Plan(device=device, dtype="float32", operands=list(arrays), launches=launches)


@functools.cache
def dequantizing_plan(device: Device, scheme: Scheme) -> Plan:
    """Writes float32 with a dense row for each column. It takes the sizes of a problem with these weights."""
    b = Operand.given("b", WEIGHT_TYPES[scheme.quantized], row_major=False, aligned=True)
    launch = unpacking_pass(
        b, "b", scheme, ANY_SHAPE, TypedArray("out", "float32"), Pointer("out", "float"), ANY_SHAPE.k
    )
    return Plan(device=device, dtype="float32", operands=["out", "b", *scheme.scale_names], launches=[launch])
