"""The base class of the FFT variants. It owns the schedule, and builds plans that run the batch in chunks."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.backends.device import Device
from autotune.kernels.expr import Expr, Number, ceil_div, maximum, minimum
from autotune.kernels.fft import candidates
from autotune.kernels.fft.butterflies import required_butterflies
from autotune.kernels.fft.passes import Pass, Workload, passes_of
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.tile import Tile
from autotune.kernels.fft.trigonometric import EDGE_SCALARS
from autotune.kernels.plan import CHUNK, Arguments, Helper, Integer, Launch, Plan, Pointer, Scalar
from autotune.kernels.space import Conditions, Parameter, Value, Variant

BATCH = Expr("batch")
SCALARS: Arguments = {"sign": Scalar("sign"), "scale": Scalar("scale")}
MAX_INT32_ELEMENTS = 2**30  # that a kernel indexes with 32-bit offsets


class FftVariant(Variant):
    problem: Workload

    schedule = Parameter("passes joined by +, each as its radices or as Rader's or Bluestein's convolution", ())

    @abstractmethod
    def capacity(self) -> int:
        """The most points of shared memory that one sub-FFT can have."""

    @abstractmethod
    def pass_seconds(self, pass_: Pass) -> float:
        """The predicted time of a pass with the best values of the other parameters."""

    @abstractmethod
    def tiles(self, passes: Sequence[Pass]) -> list[Tile]:
        """A tile for each pass. `passes` are the schedule's, or others with the same sub-FFTs in the same order."""

    @abstractmethod
    def launch(self, name: str, tile: Tile, fft_count: Number, arguments: Arguments) -> Launch: ...

    @functools.cached_property
    def passes(self) -> list[Pass]:
        return passes_of(self.problem, self.schedule)

    def choices(self, name: str) -> Sequence[Value]:
        if name != "schedule":
            return super().choices(name)
        return _schedules(type(self), self.device, self.problem.rounded)

    def schedules(self, cost: candidates.PassCost) -> list[str]:
        assert isinstance(self.problem, FftProblem)
        return candidates.schedules(self.problem, self.capacity(), cost)

    def apply(self, function: Callable[..., Any], *names: str) -> Any:
        """Calls `function(device, problem, *values)` on the named parameters, per distinct row if they are columns."""
        values = [getattr(self, name) for name in names]
        if not any(isinstance(value, np.ndarray) for value in values):
            return function(self.device, self.problem, *values)
        distinct: dict[tuple[Value, ...], int] = {}
        columns = (column.tolist() for column in np.broadcast_arrays(*values))
        rows = [distinct.setdefault(row, len(distinct)) for row in zip(*columns, strict=True)]
        results = [function(self.device, self.problem, *row) for row in distinct]
        table = np.array(results)[rows]
        return type(results[0])(*table.T) if table.ndim > 1 else table

    @property
    def pass_count(self) -> Number:
        return self.apply(lambda _, problem, schedule: len(passes_of(problem, schedule)), "schedule")

    def constraints(self) -> Conditions:
        yield self.problem.schedule_needed, self.pass_count > 0

    @property
    def frames(self) -> Number:
        """The number of independent frames in a batch item. Chunks and fused groups are counted in frames."""
        return 1

    @property
    def item_bytes(self) -> Number:
        """The bytes of data in one frame, which for an FFT is a whole batch item."""
        return max(self.problem.array_bytes) // self.problem.batch

    @property
    def pipelined_bytes(self) -> float:
        """About how many bytes of a frame the cache must hold from one pass to the next."""
        return float(self.item_bytes)

    def helpers(self, tiles: Sequence[Tile], lanes: int = 1) -> list[Helper]:
        radices = [stage.radix for tile in tiles if not tile.pass_.r2c_only for stage in tile.stages]
        wide = max(p.elements(end) for p in self.passes for end in p.ends.values()) > MAX_INT32_ELEMENTS
        has_callback = any(end.callback for tile in tiles for end in tile.pass_.ends.values())
        return [
            Helper("fft/complex.j2", {"lanes": lanes, "wide": wide}),
            *([Helper("fft/vectors.j2", {"lanes": lanes})] if lanes > 1 else []),
            *([Helper("fft/frames.j2", {})] if has_callback else []),
            *(Helper("fft/butterfly.j2", {"b": butterfly}) for butterfly in required_butterflies(radices)),
        ]

    def plan(self) -> Plan:
        """Launches a kernel per pass. Chunks keep the workspace within the size of the data, or of one item."""
        point_bytes, workspaces, items = self.problem.point_bytes, workspaces_of(self.passes), BATCH * self.frames
        data, needed = self.item_bytes, sum(workspaces.values()) * point_bytes
        elements = maximum(*(p.sequences * p.elements(e) for p in self.passes for e in p.ends.values()))
        max_chunk = maximum(1, minimum(MAX_INT32_ELEMENTS // elements, items * data // maximum(needed, data)))
        chunks = ceil_div(items, max_chunk)
        chunk_size = ceil_div(items, chunks)
        first, count = CHUNK * chunk_size, minimum(chunk_size, items - CHUNK * chunk_size)
        launches = []
        for i, tile in enumerate(self.tiles(self.passes)):
            each = tile.pass_.sequences
            launches.append(self.pass_launch(f"pass{i}", tile, first * each, count * each))
        sizes = {name: chunk_size * points * point_bytes for name, points in workspaces.items()}
        return self.make_plan(launches, sizes, chunks)

    def pass_launch(self, name: str, tile: Tile, first: Number, count: Number) -> Launch:
        """Runs the pass on `count` sequences from the `first` on."""
        source, target = tile.pass_.source, tile.pass_.target
        arrays: Arguments = {
            source.array: Pointer(source.array, f"const {source.c_type}", aliased=True),
            target.array: Pointer(target.array, target.c_type, aliased=True),
        }
        chunk = {"batch_start": Integer(first, wide=True), "batch": Integer(count)}
        return self.launch(name, tile, count * tile.pass_.fft_count, {**arrays, **tile.arguments, **chunk, **SCALARS})

    def make_plan(self, launches: Sequence[Launch], workspaces: Mapping[str, Number], chunks: Number = 1) -> Plan:
        assert isinstance(self.problem, FftProblem)
        return Plan(
            device=self.device,
            dtype=self.problem.real_dtype,
            operands=("x", "out", *(["window"] if self.problem.hop else [])),
            scalars=(*SCALARS, *(EDGE_SCALARS if self.problem.is_trigonometric else ())),
            launches=launches,
            chunks=chunks,
            workspaces=workspaces,
        )


def workspaces_of(passes: Sequence[Pass]) -> dict[str, Number]:
    """The points that a batch item has in each array that the passes write, other than the last one's."""
    names = sorted({p.target.array for p in passes} - {passes[-1].target.array}, reverse=True)
    return {n: maximum(*(p.stored_elements(p.target) for p in passes if p.target.array == n)) for n in names}


@functools.lru_cache(maxsize=256)
def _schedules(variant_type: type[FftVariant], device: Device, problem: Workload) -> list[str]:
    variant = variant_type(device, problem, {})
    return variant.schedules(functools.cache(variant.pass_seconds))
