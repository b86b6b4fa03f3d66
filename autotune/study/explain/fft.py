"""Explains an FFT's time by its factors and its passes over memory, and tests whether a longer FFT is faster."""

import functools
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from autotune.backends.device import ITEMSIZE, Device
from autotune.backends.interface import require_memory
from autotune.errors import InputError
from autotune.formats.units import duration, durations, format_bytes, format_number
from autotune.kernels.fft.numbers import prime_factors, smooth_numbers
from autotune.kernels.fft.passes import Pass, passes_of
from autotune.kernels.fft.problem import MAX_LENGTH, FftProblem
from autotune.kernels.fft.schedule import Axis, parse
from autotune.kernels.harness import Timer
from autotune.kernels.plan import Plan
from autotune.kernels.space import Config
from autotune.search.timing import Timing
from autotune.study.explain import comparison
from autotune.study.explain.comparison import (
    Candidate,
    checked_timer,
    compared,
    faster,
    none_faster,
    omissions,
    speedup,
)
from autotune.study.explain.roofline import plain_copy
from autotune.study.findings import Chart, Findings, Mark, Section, Series, Table
from autotune.study.measure import Setup
from autotune.study.outcomes import Measurement

_PRIMES = (2, 3, 5, 7)
_MAX_PADDING = 1.5  # factor on the length of an axis
_ORIGINS = {"exact": "tuned", "nearest": "tuned for another batch", "default": "untuned"}


class Timed(NamedTuple):
    problem: FftProblem
    config: Config
    origin: str
    timing: Timing

    @property
    def passes(self) -> list[Pass]:
        return passes_of(self.problem, str(self.config["schedule"]))

    @property
    def per_transform(self) -> float:
        return self.timing.seconds / (self.problem.batch * self.problem.inner)

    @property
    def data(self) -> dict[str, object]:
        timing = self.timing
        times = {"seconds": timing.seconds, "seconds_per_transform": self.per_transform, "spread": timing.spread}
        return {"shape": self.problem.shape, "origin": self.origin, "config": self.config, "measured": times}


def longer_problems(problem: FftProblem) -> list[FftProblem]:
    """The next shapes with no prime factor above 7, 5, 3 and 2, nearest first. A real axis gets an even length."""
    *leading, last = problem.shape
    step, shapes = 2 if problem.real else 1, set()
    for primes in (_PRIMES[:count] for count in range(1, len(_PRIMES) + 1)):
        smooth = [smooth_numbers(n, primes)[0] for n in leading]
        padded = ((*smooth, step * smooth_numbers(math.ceil(n / step), primes)[0]) for n in (last, last + 1))
        shapes.add(next(shape for shape in padded if shape != problem.shape))
    limits = [min(MAX_LENGTH, _MAX_PADDING * n) for n in problem.shape]
    near = (shape for shape in shapes if all(n <= limit for n, limit in zip(shape, limits, strict=True)))
    return [replace(problem, shape=shape) for shape in sorted(near, key=math.prod)]


def power_of_two_below(problem: FftProblem) -> list[FftProblem]:
    """The shape of the powers of two below, if it is another one, and near."""
    shape = tuple(1 << n.bit_length() - 1 for n in problem.shape)
    is_near = shape != problem.shape and all(
        n <= _MAX_PADDING * below for n, below in zip(problem.shape, shape, strict=True)
    )
    return [replace(problem, shape=shape)] if is_near else []


def factored(length: int) -> str:
    powers = Counter(prime_factors(length))
    return " × ".join(f"{prime}^{power}" if power > 1 else str(prime) for prime, power in powers.items()) or "1"


def factorizations(problem: FftProblem) -> list[str]:
    lengths = dict.fromkeys(problem.shape)
    return [f"{n} is prime" if prime_factors(n) == (n,) else f"{n} = {factored(n)}" for n in lengths]


def algorithms(axis: Axis, prime: int) -> Iterator[str]:
    """Describes the algorithms that handle one prime factor of the axis's length."""
    if axis.padded:
        yield f"Bluestein's: the whole axis as a convolution of {axis.length} points"
        return
    radices: set[int] = set()
    for fft in (fft for fft in axis.factors if fft.length % prime == 0):
        if fft.method == "bluestein":
            yield f"Bluestein's: {fft.length} points as a convolution of {fft.radix_product}"
            continue
        if fft.method == "rader" and prime == fft.radix_product + 1:
            yield f"Rader's: a cyclic convolution of {fft.radix_product} points"
        radices |= {radix for radix in ([fft.cofactor] if fft.method else fft.radices) if radix % prime == 0}
    if radices:
        yield f"butterflies of radix {', '.join(map(str, sorted(radices)))}"


def factor_rows(problem: FftProblem, schedule: str) -> Iterator[tuple[str, str, str]]:
    """Yields rows of an axis's length, one of its prime powers, and the algorithm for that factor."""
    axes = parse(schedule, problem.complex_lengths)
    assert axes, "dispatch has checked the schedule"
    for n, length, axis in zip(problem.shape, problem.complex_lengths, axes, strict=True):
        if n != length:
            yield str(n), "2", "pairs of reals are packed into complex points"
        for prime, power in Counter(prime_factors(length)).items():
            yield str(n), factored(prime**power), "; ".join(dict.fromkeys(algorithms(axis, prime)))


def traffic(problem: FftProblem, pass_: Pass) -> int:
    """The bytes that a pass reads and writes, without its tables."""
    reals = sum(pass_.elements(io) * (1 if io.c_type == "real" else 2) for io in (pass_.source, pass_.target))
    return problem.batch * reals * ITEMSIZE[problem.real_dtype]


def answer_section(device: Device, base: Timed, shorter: Sequence[Timed], nearest: Timed | None) -> Section:
    times = f"A transform of {base.problem.size} takes {duration(base.per_transform)}"
    for other in shorter:
        times += f", and one of {other.problem.size} takes {duration(other.per_transform)}"
        times += f": {compared(device, other.timing, base.timing)}"
    cause = f"The time depends on the length's factors ({'; '.join(factorizations(base.problem))})"
    if nearest:
        cause += f", and padding to {nearest.problem.size} makes it {compared(device, nearest.timing, base.timing)}"
    return Section("The answer", [f"{times} (measured). {cause}."])


def factors_section(base: Timed, command: str) -> Section:
    problem, schedule = base.problem, str(base.config["schedule"])
    rows = list(factor_rows(problem, schedule))
    text = [f"{each}." for each in factorizations(problem)]
    text.append(f"The kernel is {_ORIGINS[base.origin]}, and its schedule is {schedule}.")
    if any(algorithm.startswith(("Rader", "Bluestein")) for *_, algorithm in rows):
        text.append("A convolution costs two transforms of its own length, one each way.")
    if base.origin != "exact":
        text.append(f"To tune it: {command}")
    tables = [Table(("length", "factor", "algorithm"), rows)] if rows else []
    return Section("Factors", [" ".join(text), *tables])


def memory_section(device: Device, base: Timed, copy: Timing) -> Section:
    problem, count = base.problem, len(base.passes)
    copy_bytes, moved = sum(problem.array_bytes), [traffic(problem, pass_) for pass_ in base.passes]
    share = copy.seconds / base.timing.seconds
    text = [
        f"The kernel makes {count} {'passes' if count > 1 else 'pass'} over memory and takes "
        f"{duration(base.timing.seconds)} (measured). A plain copy of the same {format_bytes(copy_bytes)} "
        f"takes {duration(copy.seconds)}, at {format_number(copy_bytes / copy.seconds / 1e9)} GB/s (measured)."
    ]
    if faster(device, copy, base.timing):
        text.append(f"So the transform has {share:.0%} of the measured bandwidth.")
    elif faster(device, base.timing, copy):
        text.append(f"The transform is {compared(device, base.timing, copy)} (measured), so the copy is no bound here.")
    else:
        text.append(f"The transform against the copy: {compared(device, base.timing, copy)}.")
    if copy_bytes / copy.seconds < device.bandwidth / 10:
        text.append("A copy this small is mostly launch overhead, which a larger batch would amortise.")
    if count > 1 and speedup(device, copy, base.timing).outcome != "too noisy":
        text.append(
            f"Its passes move {sum(moved) / copy_bytes:.1f} times the copy's bytes (predicted), "
            f"and so move them at {share * sum(moved) / copy_bytes:.0%} of the copy's measured rate."
        )
    if lag := base.config.get("lag"):
        text.append(f"They are fused, each {lag} MB behind the one before, so that its input is still in L2.")
    rows = [(str(pass_), format_bytes(size)) for pass_, size in zip(base.passes, moved, strict=True)]
    header = ("pass", "reads and writes (predicted)")
    return Section("Passes over memory", [" ".join(text), Table(header, rows, header[1:])])


def nearest_faster(device: Device, base: Timed, longer: Sequence[Timed]) -> Timed | None:
    return next((other for other in longer if faster(device, other.timing, base.timing)), None)


def lengths_section(device: Device, base: Timed, longer: Sequence[Timed], left_out: dict[str, str]) -> Section:
    title = "Longer lengths"
    if not longer:
        return Section(title, omissions(left_out) or ["No longer smooth length is near."])
    marked = {base.problem.size: base}
    if nearest := nearest_faster(device, base, longer):
        best = min(longer, key=lambda other: other.timing.seconds)
        text = [
            f"The nearest faster length of those timed is {nearest.problem.size}: "
            f"{duration(nearest.per_transform)} a transform against {duration(base.per_transform)}, "
            f"{compared(device, nearest.timing, base.timing)} (measured)."
        ]
        marked[nearest.problem.size] = nearest
        if faster(device, best.timing, nearest.timing):
            text.append(f"The fastest is {best.problem.size}, {compared(device, best.timing, base.timing)} (measured).")
            marked[best.problem.size] = best
        text.append("Padding with zeros suits a convolution, but moves a spectrum's bins; its own cost is not timed.")
    else:
        text = [
            none_faster(
                [speedup(device, other.timing, base.timing) for other in longer], "longer length that was timed"
            )
        ]
    if base.origin == "exact" and any(other.origin != "exact" for other in longer):
        text.append("A length that is not tuned may yet gain from tuning.")
    results = [base, *longer]
    header = ("length", "factors", "kernel", "passes", "a transform (measured)", f"against {base.problem.size}")
    rows = [
        (
            timed.problem.size,
            "; ".join(map(factored, timed.problem.shape)),
            _ORIGINS[timed.origin],
            str(len(timed.passes)),
            time_text,
            compared(device, timed.timing, base.timing) if timed is not base else "",
        )
        for timed, time_text in zip(results, durations([timed.per_transform for timed in results]), strict=True)
    ]
    points = [math.prod(timed.problem.shape) for timed in results]
    noise = [Measurement.of(device, timed.timing).noise for timed in results]
    chart = Chart(
        f"{base.problem} and longer lengths",
        "length (points)",
        "time of a transform (µs)",
        [Series("measured", points, [1e6 * timed.per_transform for timed in results], "points", noise)],
        [Mark(math.prod(timed.problem.shape), 1e6 * timed.per_transform, size) for size, timed in marked.items()],
    )
    return Section(title, [" ".join(text), Table(header, rows, header[3:5]), chart, *omissions(left_out)])


def explain_fft(setup: Setup, problem: FftProblem, budget: float) -> Findings:
    start, device = time.monotonic(), setup.device
    arrays = [*problem.array_bytes] * 2  # the transform's operands and the copy's
    require_memory(device, arrays)
    choices, left_out = {problem: setup.choose(problem)}, {}
    for other in [*power_of_two_below(problem), *longer_problems(problem)]:
        try:
            if time.monotonic() > start + budget / 2:
                left_out[other.size] = comparison.NO_TIME
                continue
            require_memory(device, [*arrays, *other.array_bytes], device.memory_bytes // 2)  # half is for workspaces
            choices[other] = setup.choose(other)
            arrays += other.array_bytes
        except InputError:
            left_out[other.size] = "as too large for the device"

    harness = setup.harness(problem)

    def make_timer(timed: FftProblem, plan: Plan) -> Timer:
        return checked_timer(harness if timed == problem else setup.harness(timed), plan)

    ours, *others = (Candidate(p.size, c.plan, functools.partial(make_timer, p, c.plan)) for p, c in choices.items())
    required = [ours, plain_copy(harness, "copy", sum(problem.array_bytes))]
    timings, dropped = comparison.time_candidates(device, required, others, start + budget)
    base, *rest = (Timed(p, c.config, c.origin, timings[p.size]) for p, c in choices.items() if p.size in timings)
    shorter = [other for other in rest if other.problem in power_of_two_below(problem)]
    longer = rest[len(shorter) :]
    copy, nearest = timings["copy"], nearest_faster(device, base, longer)
    sections = [
        answer_section(device, base, shorter, nearest),
        factors_section(base, setup.tuning_command(problem)),
        memory_section(device, base, copy),
        lengths_section(device, base, longer, dropped | left_out),
    ]
    data = base.data | {
        "factors": [prime_factors(n) for n in problem.shape],
        "passes": [{"pass": str(pass_), "predicted_bytes": traffic(problem, pass_)} for pass_ in base.passes],
        "copy": {"measured": {"seconds": copy.seconds, "spread": copy.spread}, "bytes": sum(problem.array_bytes)},
        "share_of_measured_bandwidth": copy.seconds / base.timing.seconds,
        "shorter": [other.data for other in shorter],
        "longer": [other.data for other in longer],
        "nearest_faster": nearest and nearest.problem.shape,
        "left_out": dropped | left_out,
    }
    return Findings(f"FFT {problem}", sections, data)
