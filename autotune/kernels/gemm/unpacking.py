"""The passes before a product of narrow operands.

A variant that does not read such operands gets them widened in workspaces, with a weight's scales applied. That costs
one trip through memory, which many rows hide. Where A is to be quantized too, a pass rounds its rows first. It writes
float8 and a scale for each row if the product reads those, and otherwise the values that they stand for.
"""

import dataclasses

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.kernels.coefficients import Gpu, Narrow as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, round_up, where
from autotune.kernels.gemm.epilogue import strided_arguments
from autotune.kernels.gemm.operand import ANY_SHAPE, Operand, Shape, TypedArray, conversions, part_names
from autotune.kernels.gemm.problem import FusedProblem, GemmProblem, scale_operands
from autotune.kernels.gemm.quantization import E4M3, Scheme
from autotune.kernels.plan import Launch, Plan, Pointer, wide_integers

_THREADS, ROW_THREADS = 128, 256
_MOST_BYTES = 2**35  # of a workspace, since a pass counts its threads in 32 bits


def with_rounded_rows(problem: GemmProblem) -> GemmProblem:
    """The product that is left once A has been rounded into a workspace, if it is to be."""
    if not problem.activations:
        return problem
    return replace(problem, activations="", layout="row,col", aligned="a" + problem.aligned.removeprefix("a"))


def with_float8_rows(problem: GemmProblem) -> GemmProblem:
    """The same as an eight-bit product, whose scales for rows and columns multiply the sums before the epilogue."""
    plain = replace(with_rounded_rows(problem), dtype="float8", quantized="")
    dtypes, scales = (E4M3, E4M3, problem.dtypes[2]), scale_operands(("a_scale", "b_scale"), problem.b_parts)
    stored = (getattr(plain, name) for name in GemmProblem.__struct_fields__)
    return FusedProblem(*stored, dtypes=dtypes, epilogue=problem.epilogue, b_parts=problem.b_parts, scales=scales)


def _widened(problem: GemmProblem) -> tuple[Operand, ...]:
    return problem.operands[1:2] if problem.quantized else problem.operands[:2]


def seconds(device: Device, problem: GemmProblem, shape: Shape, *, unpacks: bool) -> Number:
    written = [problem.operand("a")] * bool(problem.activations) + [*_widened(problem)] * unpacks
    matrices = {"a": shape.batch, "b": 1 if problem.quantized else shape.batch}
    elements = sum(1.0 * matrices[x.name] * x.extent(shape) * shape.k for x in written)
    traffic = elements * (Cost.unpack_traffic * max(2, problem.itemsize)) / device.bandwidth
    return len(written) * Gpu.launch_seconds + traffic + elements * Cost.unpack_flops / device.peak("float32")


def with_passes(problem: GemmProblem, left: GemmProblem, product: Plan, row_threads: int) -> Plan:
    """Puts the passes before `product`, which is the plan of the problem that is `left` after them."""
    shape, sizes, arrays = ANY_SHAPE._replace(n=ANY_SHAPE.n // problem.b_parts), dict[str, Number](), dict[str, str]()
    launches, workspaces = [], {}

    def workspace_for(x: Operand, name: str) -> tuple[Pointer, Number]:
        """Stands in for the plan's operand of that name. Gives it and its leading dimension."""
        dense = x.packed(shape, lambda length: round_up(length, 64))
        arrays[name] = array = f"unpacked_{name}"
        sizes.update({f"ld{x.name}": dense.ld, f"stride_{x.name}": dense.stride})
        workspaces[array] = dense.elements(shape) * x.itemsize
        return Pointer(array, x.ctype), dense.ld

    if problem.activations:
        rounded = left.operand("a")
        launches.append(_rounding_pass(problem.operand("a"), rounded, *workspace_for(rounded, "a"), row_threads))
        if rounded.itemsize == 1:
            workspaces["a_scale"] = 4 * rounded.matrices * shape.m
            sizes.update(zip(left.scales[0].strides, (where(rounded.matrices > 1, shape.m, 0), 1, 0), strict=True))
    for x in () if left.is_narrow else _widened(problem):
        wide = left.operand(x.name)
        for name in part_names(x.name, problem.b_parts if x.name == "b" else 1):
            launches.append(unpacking_pass(x, name, problem.scheme, shape, wide, *workspace_for(wide, name)))
    product = product.substituted(sizes, arrays)
    return dataclasses.replace(
        product,
        operands=problem.arrays,
        launches=[*launches, *product.launches],
        workspaces={**workspaces, **product.workspaces},
        guard=product.guard & (maximum(0, *workspaces.values()) < _MOST_BYTES),
    )


def unpacking_pass(
    x: Operand, name: str, scheme: Scheme, shape: Shape, wide: TypedArray, to: Pointer, to_ld: Number
) -> Launch:
    """Widens the array `name`, which is `x` or its second part."""
    (rows, length), part = x.stored_shape(shape), name.removeprefix(x.name)
    operands = scale_operands(scheme.scale_names, 1)
    scales = strided_arguments(operands) | {s.name: Pointer(s.name + part, f"const {s.ctype}") for s in operands}
    numbers = wide_integers(matrices=x.matrices, rows=rows, length=length, ld=x.ld, stride=x.stride, to_ld=to_ld)
    return Launch(
        name=f"unpack_{name}",
        template="gemm/unpack.j2",
        values={"x": x, "wide": wide, "scheme": scheme},
        helpers=conversions([x, wide]),
        arguments={"from": Pointer(name, f"const {x.ctype}"), "to": to, **scales, **numbers},
        blocks=ceil_div(x.matrices * rows * ceil_div(length, 8), _THREADS),
        threads=_THREADS,
    )


def _rounding_pass(a: Operand, rounded: TypedArray, to: Pointer, to_ld: Number, threads: int) -> Launch:
    scales = {"a_scale": Pointer("a_scale", "float")} if rounded.itemsize == 1 else {}
    return Launch(
        name="round_rows",
        template="gemm/round_rows.j2",
        values={"a": a, "rounded": rounded},
        helpers=conversions([a, TypedArray("", E4M3)]),
        arguments={**a.arguments, "to": to, **scales, **wide_integers(m=ANY_SHAPE.m, k=ANY_SHAPE.k, to_ld=to_ld)},
        blocks=a.matrices * ANY_SHAPE.m,
        threads=threads,
        shared_bytes=4 * threads,
    )
