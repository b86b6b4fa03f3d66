"""The CPU variant. It vectorises across FFTs, with one in each SIMD lane."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

from autotune.backends.device import Device
from autotune.kernels.coefficients import Lanes as Cost
from autotune.kernels.expr import Number, ceil_div, round_up, where
from autotune.kernels.fft import model
from autotune.kernels.fft.passes import Layout, Pass, Workload, passes_of
from autotune.kernels.fft.tile import Tile
from autotune.kernels.fft.variant import FftVariant
from autotune.kernels.plan import Arguments, Launch
from autotune.kernels.space import Conditions, Parameter, Value

_LANES = (16, 8, 4)
_L1_BYTES = 2**15
_MIN_BLOCK_POINTS = 2**14  # enough to amortise the start of a work-group


def _native_lanes(device: Device, problem: Workload) -> int:
    return min(16, max(4, device.lanes * 8 // problem.point_bytes))


def _staged_points(pass_: Pass, layout: Layout) -> int:
    """The points of local memory in which a callback's elements are staged, so that it can work on vectors.

    Only a pass that has whole sequences stages them.
    """
    if not layout.callback or pass_.sub_ffts > 1:
        return 0
    return int(round_up(layout.extent * (2 if layout.c_type == "real2" else 1), max(_LANES)) // 2)


def _scratch_bytes(problem: Workload, pass_: Pass, lanes: int, padding: int) -> int:
    points = Tile(pass_, problem.real_dtype, "table", padding=padding).fft_stride + pass_.r2c
    return (points + max(_staged_points(pass_, end) for end in pass_.ends.values())) * lanes * problem.point_bytes


def _copy_cycles(pass_: Pass, layout: Layout, lanes: int) -> float:
    """The cycles to load or store one vector of points."""
    if _staged_points(pass_, layout):
        return Cost.staged_copy
    if not layout.plain:
        return Cost.indexed_copy * lanes
    return Cost.gathered_copy * lanes if 1 < max(pass_.inner, layout.stride) < lanes else Cost.vector_copy


def _pass_seconds(device: Device, problem: Workload, pass_: Pass, lanes: int) -> float:
    if (scratch := _scratch_bytes(problem, pass_, lanes, 0)) > device.shared_bytes:
        return math.inf
    stages, registers = model.stage_costs(pass_), 32 if device.lanes >= 16 else 16
    spills = 1 + max(0, 2 * pass_.fft.max_radix - registers) / Cost.spills
    cycles = sum(count * cost for count, cost in stages) / 2 * spills * max(1, lanes / _native_lanes(device, problem))
    cycles += pass_.fft.shared_points * len(stages) * Cost.l1_miss if scratch > _L1_BYTES else 0
    cycles += pass_.fft.length * sum(_copy_cycles(pass_, layout, lanes) for layout in (pass_.source, pass_.target))
    batch = problem.batch * pass_.sequences
    waves = ceil_div(ceil_div(pass_.fft_count * batch, lanes), device.units)
    moved = pass_.elements(pass_.target) * model.element_bytes(pass_.target, problem.point_bytes)
    memory = 2 * batch * moved / device.bandwidth
    return float(Cost.launch + waves * cycles / (device.clock_mhz * 1e6) + memory * (2 if pass_.strided else 1))


@functools.lru_cache(maxsize=4096)
def _total_seconds(device: Device, problem: Workload, schedule: str, lanes: int) -> float:
    return sum(_pass_seconds(device, problem, p, lanes) for p in passes_of(problem, schedule))


def _max_scratch_bytes(device: Device, problem: Workload, schedule: str, lanes: int, padding: int) -> int:
    return max((_scratch_bytes(problem, p, lanes, padding) for p in passes_of(problem, schedule)), default=0)


def _max_radix(device: Device, problem: Workload, schedule: str) -> int:
    return max(p.fft.max_radix for p in passes_of(problem, schedule))


class Lanes(FftVariant):
    name = "lanes"

    schedule = FftVariant.parameters["schedule"]
    lanes = Parameter("FFTs per vector", _LANES)
    padding = Parameter("vectors added to the longest stride, against cache conflicts", (1, 0))
    prefetch = Parameter("prefetch the next rows during the butterflies", (0, 1))
    twiddles = Parameter("all from a table, or products of a few", ("table", "products"))

    def why_unsupported(self) -> str | None:
        return None if self.device.backend == "opencl" else "the variant `lanes` is for OpenCL"

    def suits(self) -> bool:
        return self.device.kind == "cpu"

    @property
    def _widths(self) -> list[int]:
        native = _native_lanes(self.device, self.problem)
        return [lanes for lanes in _LANES if native // 2 <= lanes <= native]

    def capacity(self) -> int:
        return self.device.shared_bytes // (self.problem.point_bytes * min(self._widths))

    def pass_seconds(self, pass_: Pass) -> float:
        return min(_pass_seconds(self.device, self.problem, pass_, lanes) for lanes in self._widths)

    @property
    def _scratch(self) -> Number:
        return self.apply(_max_scratch_bytes, "schedule", "lanes", "padding")

    def constraints(self) -> Conditions:
        yield from super().constraints()
        yield "a vector of FFTs to fit in local memory", self._scratch <= self.device.shared_bytes

    def heuristics(self) -> Conditions:
        yield "vectors near the native width", (self.lanes >= min(self._widths)) & (self.lanes <= max(self._widths))

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        found: list[Mapping[str, Value]] = []
        for schedule, lanes, padding in itertools.product(self.choices("schedule")[:3], self._widths, (1, 0)):
            small = _max_scratch_bytes(self.device, self.problem, str(schedule), lanes, 0) <= 2 * _L1_BYTES
            found.append({"schedule": schedule, "lanes": lanes, "padding": padding, "prefetch": int(small)})
        return found

    def features(self) -> Sequence[Number]:
        return [self._scratch, self.apply(_max_radix, "schedule")]

    def estimate(self) -> Number:
        usual = (self.twiddles == "table") & (self.padding == 1) & (self.prefetch == (self._scratch < 3 * _L1_BYTES))
        return self.apply(_total_seconds, "schedule", "lanes") * where(usual, 1.0, Cost.unusual)

    def tiles(self, passes: Sequence[Pass]) -> list[Tile]:
        return [
            Tile(pass_, self.problem.real_dtype, self.twiddles, ffts=_MIN_BLOCK_POINTS)
            if pass_.r2c_only
            else Tile(pass_, self.problem.real_dtype, self.twiddles, staged=(True, True), padding=self.padding)
            for pass_ in passes
        ]

    def launch(self, name: str, tile: Tile, fft_count: Number, arguments: Arguments) -> Launch:
        pass_, lanes = tile.pass_, self.lanes
        ffts = tile.ffts if pass_.r2c_only else lanes * ceil_div(_MIN_BLOCK_POINTS, lanes * pass_.fft.shared_points)
        shared_bytes = 0 if pass_.r2c_only else _scratch_bytes(self.problem, pass_, lanes, self.padding)
        values = {"tile": tile, "lanes": lanes, "ffts": ffts, "prefetch": self.prefetch, "blocks_per_sm": 0}
        return Launch(
            name=name,
            template="fft/pass.j2",
            helpers=self.helpers([tile], lanes),
            values=values | {"scratch_points": shared_bytes // (lanes * self.problem.point_bytes)},
            arguments=arguments,
            blocks=ceil_div(fft_count, ffts),
            threads=1,
            shared_bytes=shared_bytes,
        )
