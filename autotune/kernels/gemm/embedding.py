"""A complex product as one real product, with the passes around it.

A complex matrix already is a real one, whose rows in memory are twice as long. If a factor's pairs lie along K, the
other factor is expanded: each element becomes a block such as [[re, im], [-im, re]], which multiplies as it does.

    problem                      real product    A          B          result
    usual                        m × 2n × 2k     K-major    expanded   C itself
    few rows and a K-major B     2m × n × 2k     expanded   K-major    the two parts, in alternate rows
    any other thin one           2m × 2n × k     M-major    N-major    the four products of parts

The first pass expands, and transposes a factor that has the other layout. A thin product never copies its large factor,
and a last pass combines its small result. `complex_tiled` expands B in its mainloop instead.

Each way does the arithmetic of four real products, and is as accurate. Conjugation is only a sign, so it is a size of
the call and needs no kernel or entry of its own.
"""

import dataclasses
from collections.abc import Mapping

from autotune.backends.device import Device
from autotune.kernels.coefficients import Gpu, Packing as Cost
from autotune.kernels.expr import Expr, Number, ceil_div, maximum, minimum, round_up, substitution, where
from autotune.kernels.gemm.epilogue import strided_arguments
from autotune.kernels.gemm.operand import ANY_SHAPE, Operand, Shape
from autotune.kernels.gemm.problem import CONJUGATIONS, GemmProblem
from autotune.kernels.plan import Arguments, Helper, Integer, Launch, Plan, Pointer, Scalar, integers, wide_integers

_SCALARS = ("alpha_real", "alpha_imag", "beta_real", "beta_imag")  # which follow the real product's alpha and beta
_FLAGS = integers(**{flag: Expr(flag) for flag in CONJUGATIONS})
FACTORS: Arguments = {scalar: Scalar(scalar) for scalar in _SCALARS[:2]} | _FLAGS  # for a mainloop that expands B
_THREADS = 256
_RUN = 4  # elements for a thread, which fill a 32-byte sector of a factor that is being transposed
_MOST_BLOCKS = 2**22  # The threads loop over what is left.


def plan_scalars(problem: GemmProblem, alpha: complex, beta: complex) -> tuple[float, ...]:
    """The real product's alpha and beta, and then the passes'. Whichever does not apply a scalar has 1 for it."""
    if problem.thin:
        return 1.0, 0.0, alpha.real, alpha.imag, beta.real, beta.imag
    own_alpha, alpha = (1.0, alpha) if alpha.imag else (alpha.real, 1.0)
    own_beta, beta = (1.0, beta) if beta.imag or problem.epilogue.operands else (beta.real, 1.0)
    return own_alpha, own_beta, alpha.real, alpha.imag, beta.real, beta.imag


def in_real_sides(problem: GemmProblem, expression: Number) -> Number:
    """Turns an expression of the real product's sides into one of the complex product's."""
    return substitution(problem.real_shape(ANY_SHAPE)._asdict())(expression)


def _copied(problem: GemmProblem, mainloop_expands: bool) -> dict[Operand, Operand]:
    """Each factor that the first pass copies, with the real operand that it becomes."""
    pairs = zip(problem.operands[:2], problem.real.operands[:2], strict=True)
    return {x: real for x, real in pairs if problem.is_copied(x) and not (mainloop_expands and x.name == "b")}


def seconds(device: Device, problem: GemmProblem, shape: Shape, *, mainloop_expands: bool) -> Number:
    """The passes' time."""
    copied = _copied(problem, mainloop_expands)
    elements = sum(1.0 * x.extent(shape) * shape.k * (1 + (x.name == problem.expanded)) for x in copied)
    elements += 2.0 * shape.m * shape.n if problem.thin else 0
    traffic = Cost.transpose_traffic * shape.batch * elements * problem.itemsize
    return (1 + bool(copied and problem.thin)) * Gpu.launch_seconds + traffic / device.bandwidth


def with_passes(problem: GemmProblem, product: Plan, early_start: Number, *, mainloop_expands: bool) -> Plan:
    """Puts the passes around `product`, which is the plan of `problem.real`."""
    shape, device, copied = problem.real_shape(ANY_SHAPE), product.device, _copied(problem, mainloop_expands)
    staged = [*copied.values(), *problem.real.operands[2:] * bool(problem.thin)]
    dense = {x.name: dataclasses.replace(x.packed(shape, _padded), array=f"real_{x.name}") for x in staged}
    sizes = shape._asdict()
    for x in problem.operands:
        ld, stride = (dense[x.name].ld, dense[x.name].stride) if x.name in dense else (2 * x.ld, 2 * x.stride)
        sizes |= {f"ld{x.name}": ld, f"stride_{x.name}": stride}
    product = product.substituted(sizes, {name: x.array for name, x in dense.items()})
    pdl = integers(early_start=early_start) if "overlap" in device.features else {}
    copies = {x: dense[x.name] for x in copied}
    before = [_first_pass(device, problem, copies, pdl)] if copies or not problem.thin else []
    after = [_last_pass(device, problem, dense["c"], pdl)] if problem.thin else []
    return dataclasses.replace(
        product,
        operands=problem.arrays,
        scalars=[*product.scalars, *_SCALARS],
        launches=[*before, *product.launches, *after],
        workspaces={**{x.array: x.elements(shape) * x.itemsize for x in dense.values()}, **product.workspaces},
    )


def _padded(length: Number) -> Number:
    """The leading dimension for rows of that length. All but the shortest rows start on cache lines."""
    return round_up(length, where(length > 128, 32, 4))


def _first_pass(device: Device, problem: GemmProblem, copies: Mapping[Operand, Operand], pdl: Arguments) -> Launch:
    """The launch that expands or transposes the factors in `copies`.

    Where the real product adds to C, it may have to prepare C too, so its grid can fill the device.
    """
    m, n, _, batch = ANY_SHAPE
    arguments = dict(pdl)
    threads: list[Number] = [0 if problem.thin else minimum(batch * m * n // _RUN + 1, 4 * device.units * _THREADS)]
    for x, copy in copies.items():
        rows, length = copy.stored_shape(ANY_SHAPE)
        threads.append(x.matrices * ceil_div(rows, _RUN) * length)
        arguments |= x.arguments | _workspace(copy, "real") | {f"runs_{x.name}": Integer(threads[-1], wide=True)}
    return _pass(device, "complex_embed", problem, arguments, maximum(*threads), copies=copies, run=_RUN)


def _last_pass(device: Device, problem: GemmProblem, result: Operand, pdl: Arguments) -> Launch:
    m, n, _, batch = ANY_SHAPE
    return _pass(device, "complex_combine", problem, pdl | _workspace(result, "const real"), batch * m * n)


def _workspace(x: Operand, points_to: str) -> Arguments:
    return {x.array: Pointer(x.array, points_to), f"{x.array}_ld": Integer(x.ld, wide=True)}


def _pass(device: Device, name: str, problem: GemmProblem, own: Arguments, count: Number, **values: object) -> Launch:
    """A launch of `count` threads, with the arguments that both passes have."""
    threads, c, addends = min(_THREADS, device.max_threads), problem.operand("c"), problem.epilogue.operands
    arguments = own | c.arguments | strided_arguments(addends) | {scalar: Scalar(scalar) for scalar in _SCALARS}
    arguments |= wide_integers(**ANY_SHAPE._asdict())
    return Launch(
        name=name,
        template=f"gemm/{name}.j2",
        values={"c": c, "addends": addends, "expanded": problem.expanded, "thin": problem.thin, **values},
        helpers=[Helper("gemm/complex_numbers.j2", {})],
        arguments=arguments | _FLAGS,
        blocks=minimum(ceil_div(count, threads), _MOST_BLOCKS),
        threads=threads,
    )
