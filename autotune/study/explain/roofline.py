"""Places a kernel on a roofline. The roofs are measured with a plain copy and a loop of multiply-adds."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from autotune.backends.device import ITEMSIZE
from autotune.errors import WrongResultError
from autotune.formats.units import duration, format_bytes, format_number
from autotune.kernels.expr import Expr, ceil_div
from autotune.kernels.gemm.tensor_core import TensorCoreVariant
from autotune.kernels.harness import Harness, Timer
from autotune.kernels.plan import Argument, Integer, Launch, Plan, Pointer, Scalar
from autotune.search.timing import calibrated_timer
from autotune.store.dispatch import Choice
from autotune.study.explain.comparison import Candidate, checked_timer, omissions, time_candidates
from autotune.study.findings import Bars, Chart, Mark, Section, Series
from autotune.study.measure import Setup
from autotune.study.outcomes import Measurement, Ratio

_VECTOR_BYTES = 16
_CHECKED = 1024  # words, at the end of a copy
_CHAINS, _STEPS = 12, 16
_UNCACHED_BYTES = 2**30  # read and written
_KERNEL, _FMA, _COPY, _LARGE_COPY = "the kernel", "a loop of multiply-adds", "a copy", "a copy too large for the cache"


class Roofline(NamedTuple):
    flops: float  # 0 where only the bytes are known
    traffic: int  # bytes, as declared or if each operand is moved once
    seconds: float
    rate: float  # FLOP/s of the flat roof
    nominal: bool  # whether that rate is from a data sheet
    copy_seconds: float  # for the same traffic
    bandwidth: float | None  # beyond the cache
    noise: float  # of `share`

    @property
    def share(self) -> float:
        return max(self.flops / self.rate, self.copy_seconds) / self.seconds

    def against(self, roof: str) -> str:
        share = Ratio(self.share, self.noise)
        if share.outcome == "different":
            return f"The kernel reaches {self.share:.0%} of {roof}."
        return f"The kernel against {roof}: {share}."


def plain_copy(harness: Harness, name: str, traffic: int) -> Candidate:
    """Makes a copy kernel that reads and writes `traffic` bytes in all."""
    context, count = harness.context, ceil_div(traffic, 2 * _VECTOR_BYTES)
    threads, per_block = (1, 4096) if context.device.kind == "cpu" else (256, 256)
    arrays = {"target": Pointer("target", "uint4"), "source": Pointer("source", "const uint4")}
    launch = Launch(
        name="plain_copy",
        template="study/copy.j2",
        values={"per_block": per_block},
        arguments={**arrays, "count": Integer(Expr("count"), wide=True)},
        blocks=ceil_div(count, per_block),
        threads=threads,
    )
    plan = Plan(device=context.device, dtype="float32", operands=list(arrays), launches=[launch])

    def prepare() -> Timer:
        target, source = (harness.guarded(4 * count, "float32") for _ in arrays)
        harness.fill(source, harness.send(np.random.default_rng(0).random(256, np.float32), "float32"))
        bound = plan.bind(context, {"count": count})

        def work() -> None:
            bound.run(harness.stream, target.address, source.address, 0)

        work()
        words = min(_CHECKED, source.size)
        got, sent = (harness.fetch_bits(array.window(array.size - words, (words,), (1,))) for array in (target, source))
        if not np.array_equal(got, sent):
            raise WrongResultError("a plain copy differs from its source")
        return calibrated_timer(context, harness.stream, work)

    return Candidate(name, plan, prepare)


def fma_loop(harness: Harness, name: str, dtype: str) -> tuple[Candidate, float]:
    """Gives the loop in float32 or float64, and its flops. It runs long enough to hide the launch overhead."""
    context, device = harness.context, harness.context.device
    on_cpu = device.kind == "cpu"
    width = max(2, device.lanes * 4 // ITEMSIZE[dtype]) if on_cpu else 1
    vector = f"{'double' if dtype == 'float64' else 'float'}{width}" if on_cpu else "real"
    blocks, threads = 32 * device.units, 1 if on_cpu else 256
    iteration_flops = 2 * blocks * threads * width * _CHAINS * _STEPS
    iterations = max(1, round(device.peak(dtype) * (1e-2 if on_cpu else 2e-3) / iteration_flops))
    arguments: dict[str, Argument] = {"sums": Pointer("sums", vector), "starts": Pointer("starts", f"const {vector}")}
    launch = Launch(
        name="fma_loop",
        template="study/fma.j2",
        values={"vector": vector, "chains": _CHAINS, "steps": _STEPS},
        arguments=arguments | {"iterations": Integer(iterations), "factor": Scalar("factor"), "term": Scalar("term")},
        blocks=blocks,
        threads=threads,
    )
    plan = Plan(device=device, dtype=dtype, operands=list(arguments), scalars=("factor", "term"), launches=[launch])

    def prepare() -> Timer:
        sums = harness.guarded(blocks * threads * width, dtype)
        starts = harness.send(np.zeros(_CHAINS * width, dtype), dtype)
        bound = plan.bind(context, {})

        def work() -> None:
            bound.run(harness.stream, sums.address, starts.address, 0, 1.0, 1.0)

        work()
        counted = harness.fetch(sums).reshape(blocks, threads, width)
        if not (counted == _CHAINS * (iterations * _STEPS + np.arange(threads)[:, None])).all():
            raise WrongResultError("the loop of multiply-adds miscounted them")
        return calibrated_timer(context, harness.stream, work)

    return Candidate(name, plan, prepare), float(iteration_flops * iterations)


def measure_roofline(
    setup: Setup, problem: Any, harness: Harness, choice: Choice, deadline: float
) -> tuple[Roofline, dict[str, str]]:
    """Returns the roofline of dispatch's choice, and why any measurement was left out."""
    family, device, _ = setup
    variant, work = family.variant(device, problem, choice.config), family.work(problem)
    traffic = math.ceil(work.bytes or sum(problem.array_bytes))
    nominal = isinstance(variant, TensorCoreVariant)
    loop, loop_flops = fma_loop(harness, _FMA, "float64" if choice.plan.dtype == "float64" else "float32")
    large = min(_UNCACHED_BYTES, device.memory_bytes // 4, device.allocation_bytes)
    copied = large if harness.cold else min(traffic, large)  # Beyond the cache, a copy's time grows as its bytes.
    prepare = functools.partial(checked_timer, harness, choice.plan, random_inputs=True)
    kernel = Candidate(_KERNEL, choice.plan, prepare)
    required = [kernel, plain_copy(harness, _COPY, copied), *([] if nominal else [loop])]
    optional = [plain_copy(harness, _LARGE_COPY, large)] if copied < large else []
    timings, left_out = time_candidates(device, required, optional, deadline)
    roof = Roofline(
        flops=work.flops or 0,
        traffic=traffic,
        seconds=timings[_KERNEL].seconds,
        rate=family.peak(device, problem) if nominal else loop_flops / timings[_FMA].seconds,
        nominal=nominal,
        copy_seconds=timings[_COPY].seconds * traffic / copied,
        bandwidth=large / timings[_LARGE_COPY].seconds if _LARGE_COPY in timings else None,
        noise=0,
    )
    lower = _COPY if roof.copy_seconds > roof.flops / roof.rate else _FMA
    found = {name: Measurement.of(device, timing) for name, timing in timings.items()}
    return roof._replace(noise=found[_KERNEL].over(found.get(lower, Measurement(1, 0))).noise), left_out


def _bandwidth_section(roof: Roofline, left_out: dict[str, str]) -> Section:
    achieved, copied = (roof.traffic / seconds / 1e9 for seconds in (roof.seconds, roof.copy_seconds))
    text = (
        f"Timed beside its roofs, the kernel takes {duration(roof.seconds)}, which is {format_number(achieved)} "
        f"GB/s for the {format_bytes(roof.traffic)} that it declares. A copy of as many reaches "
        f"{format_number(copied)} GB/s (both measured). {roof.against('that')}"
    )
    bars = Bars(
        "Bandwidth", "GB/s", [_KERNEL, _COPY], {"measured": [achieved, copied]}, errors=[achieved * roof.noise, 0]
    )
    return Section("The roofline", [text, bars, *omissions(left_out)])


def roofline_section(roof: Roofline, left_out: dict[str, str]) -> Section:
    if not roof.flops:
        return _bandwidth_section(roof, left_out)
    intensity, achieved, copied = roof.flops / roof.traffic, roof.flops / roof.seconds, roof.traffic / roof.copy_seconds
    flat = "the tensor cores, nominal" if roof.nominal else "multiply-adds, measured"
    text = [
        f"Timed beside its roofs, the kernel takes {duration(roof.seconds)}, which is "
        f"{format_number(achieved / 1e9)} GFLOP/s (measured), with {format_number(intensity)} operations a byte "
        "if no byte moves twice (predicted).",
        f"It runs on tensor cores, whose roof of {format_number(roof.rate / 1e9)} GFLOP/s is nominal, not measured."
        if roof.nominal
        else f"A loop of multiply-adds, of two FLOP each, reaches {format_number(roof.rate / 1e9)} GFLOP/s (measured).",
        f"A copy of the same {format_bytes(roof.traffic)} reaches {format_number(copied / 1e9)} GB/s"
        + (f", and one too large for the cache {format_number(roof.bandwidth / 1e9)} GB/s" if roof.bandwidth else "")
        + " (measured).",
    ]
    lower = "arithmetic" if roof.rate < intensity * copied else "the copy"
    text += [f"The lower roof is {lower}.", roof.against("that roof")]
    text += ["So it is no bound for this kernel."] if Ratio(roof.share, roof.noise).is_above else []

    slopes = {"a copy of the same bytes, measured": copied}
    slopes |= {"a copy beyond the cache, measured": roof.bandwidth} if roof.bandwidth else {}
    ridges = [roof.rate / slope for slope in slopes.values()]
    left, right = min(intensity, *ridges) / 4, max(intensity, *ridges) * 4
    series = [
        Series(flat, [min(ridges), right], [roof.rate / 1e9] * 2, "predicted" if roof.nominal else "line"),
        *(Series(name, [left, roof.rate / s], [left * s / 1e9, roof.rate / 1e9]) for name, s in slopes.items()),
        Series("the kernel, measured", [intensity], [achieved / 1e9], "points", [roof.noise]),
    ]
    mark = Mark(intensity, achieved / 1e9, Ratio(roof.share, roof.noise).or_else(f"{roof.share:.0%} of the roof"))
    chart = Chart("Roofline", "intensity (FLOP/byte)", "rate (GFLOP/s)", series, [mark], log_x=True, log_y=True)
    return Section("The roofline", [" ".join(text), chart, *omissions(left_out)])
