"""Convolution by its definition, which is the fastest way for a few taps."""

import math
from collections.abc import Mapping, Sequence

from autotune.backends.device import ITEMSIZE
from autotune.kernels.coefficients import DirectConvolution as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up
from autotune.kernels.fft.convolution.problem import (
    ANY_BROADCAST,
    APPLIES,
    OPERANDS,
    PREPARES,
    ConvolutionPlan,
    ConvolutionProblem,
)
from autotune.kernels.fft.variant import BATCH, SCALARS
from autotune.kernels.plan import Arguments, Helper, Integer, Launch, Plan, Pointer, integers
from autotune.kernels.space import Conditions, Parameter, Value, Variant

MOST_TAPS = 128  # With more, this variant is slower than overlap-save, and its error would exceed the bound.
_CPU_BLOCK = 2**14  # elements, which amortise the start of a work-group


class Direct(Variant):
    name = "direct"
    problem: ConvolutionProblem

    threads = Parameter("threads in a block", (128, 1, 32, 64, 256))
    run = Parameter("results in a thread", (4, 1, 2, 8, 16, 32, 64))

    def why_unsupported(self) -> str | None:
        return None if math.prod(self.problem.taps) <= MOST_TAPS else f"{self.name} takes at most {MOST_TAPS} taps"

    def suits(self) -> bool:
        return self.why_unsupported() is None

    @property
    def _on_cpu(self) -> bool:
        return self.device.kind == "cpu"

    def constraints(self) -> Conditions:
        yield f"at most {self.device.max_threads} threads", self.threads <= self.device.max_threads

    def heuristics(self) -> Conditions:
        good_threads = self.threads == 1 if self._on_cpu else self.threads % self.device.lanes == 0
        yield "one thread on a CPU, or else whole warps", good_threads
        yield "whole vectors on a CPU, or else few registers", self.run >= 8 if self._on_cpu else self.run <= 16

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        shapes = [(1, 32), (1, 8)] if self._on_cpu else [(128, 8), (64, 8), (32, 8), (64, 2)]
        return [{"threads": threads, "run": run} for threads, run in shapes]

    def features(self) -> Sequence[Number]:
        return [self.threads * self.run]

    def estimate(self) -> Number:
        device, problem, tile = self.device, self.problem, self.threads * self.run
        *leading, last = problem.out_shape
        rows, row = problem.batch * math.prod(leading), round_up(last * problem.inner, tile)
        edges = minimum(1, (2 * tile + problem.taps[-1] * problem.inner) / row)  # the share that tests each load
        per_tap = (Cost.cpu_tap if self._on_cpu else Cost.gpu_tap) * ITEMSIZE[problem.dtype] / 4
        per_tap = per_tap * (1 + edges * (Cost.cpu_edge if self._on_cpu else Cost.gpu_edge))
        cycles = rows * row * (math.prod(problem.taps) + Cost.start / self.run) * per_tap
        memory = sum(problem.array_bytes) / (Cost.bandwidth * device.bandwidth)
        launch = Cost.cpu_launch if self._on_cpu else Cost.gpu_launch
        return launch + maximum(memory, cycles / (device.units * device.clock_mhz * 1e6))

    def plan(self) -> Plan:
        problem, spans = self.problem, self.problem.spans(symbolic=True)
        element, taps = "real" if problem.real else "real2", math.prod(problem.taps)
        helpers = [Helper("fft/complex.j2", {"lanes": 1, "wide": False})]
        count = ANY_BROADCAST.filters.count * taps * (1 if problem.real else 2)
        copying: Arguments = {"h": Pointer("h", "const real"), "filter": Pointer("filter", "real")}
        prepare = Launch(
            name="copy_taps",
            template="convolution/copy_taps.j2",
            arguments=copying | {"count": Integer(count, wide=True)},
            blocks=ceil_div(count, self.threads) * PREPARES,
            threads=self.threads,
        )
        rounds = ceil_div(_CPU_BLOCK, self.run) if self.threads == 1 else 1
        row_blocks = ceil_div(spans[-1].results * problem.inner, self.threads * self.run * rounds)
        arguments: Arguments = {name: Pointer(name, f"const {element}") for name in ("x", "filter")}
        arguments |= {"out": Pointer("out", element)} | integers(row_blocks=row_blocks)
        for dim, span in enumerate(spans):
            arguments |= integers(**{f"{x}{dim}": getattr(span, x) for x in ("length", "offset", "results")})
        convolve = Launch(
            name="convolve",
            template="convolution/direct.j2",
            helpers=helpers,
            values={"problem": problem, "element": element, "run": self.run, "rounds": rounds},
            arguments=arguments | (integers(**ANY_BROADCAST.sizes) if problem.filters > 1 else {}),
            blocks=BATCH * math.prod(span.results for span in spans[:-1]) * row_blocks * APPLIES,
            threads=self.threads,
        )
        return ConvolutionPlan(
            device=self.device,
            dtype=problem.real_dtype,
            operands=OPERANDS,
            scalars=tuple(SCALARS),
            launches=[prepare, convolve],
            filter_bytes=taps * ITEMSIZE[problem.dtype],
        )
