"""The CPU kernel: one work-item is one core, which blocks for its caches and writes out its own vectors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.problem import ANY_SHAPE, Shape
from autotune.kernels.gemm.variant import BATCH, INPUTS, OUTPUT, SIDES, Arguments, GemmVariant
from autotune.kernels.plan import Integer, Launch, Plan, Pointer
from autotune.kernels.space import Parameter, Rules, Value

LAUNCH_SECONDS = 1e-5
CACHE_LINE = 64  # bytes
_SHORTEST_CUT = 1024  # of K
_PARTS_BYTES = 2**25


class Grid(NamedTuple):
    """How many even shares M, N and K are dealt in. A job is one share of each, in one matrix."""

    tiles_m: Number
    tiles_n: Number
    cuts: Number

    def jobs(self, shape: Shape) -> Number:
        return shape.batch * self.tiles_m * self.tiles_n * self.cuts


class CpuVariant(GemmVariant):
    """A variant whose blocks are single work-items. Sums that are cut along K, or wider than C, pass a workspace."""

    def obstacle(self) -> str | None:
        return None if self.device.backend == "opencl" else f"{self.name} is written in OpenCL C"

    def suits(self) -> bool:
        return self.device.kind == "cpu"

    @property
    def lanes(self) -> int:
        """Reals in a vector."""
        return min(16, max(4, self.device.lanes)) * 4 // self.problem.real_size

    @property
    def registers(self) -> int:
        """Vector registers: AVX has 16; AVX-512 and NEON have 32."""
        return 16 if self.device.lanes == 8 else 32

    def cuts(self, shape: Shape, tiles: Number) -> Number:
        """The parts of K that keep idle cores busy, where K is long enough to pay for adding them."""
        m, n, k, batch = shape
        affordable = minimum(k // maximum(_SHORTEST_CUT, 4 * minimum(m, n)), _PARTS_BYTES // 8 // batch // m // n)
        return maximum(1, minimum(self.device.units // tiles, affordable))

    def dealt_seconds(self, shape: Shape, grid: Grid, job_cycles: Number) -> Number:
        """The time for the busiest core's jobs, and for the pass over the workspace."""
        m, n, _, batch = shape
        summing = LAUNCH_SECONDS + 3.0 * batch * m * n * grid.cuts * self.problem.real_size / self.device.bandwidth
        cycles = ceil_div(grid.jobs(shape), self.device.units) * (job_cycles + 300)
        return LAUNCH_SECONDS + cycles / (self.device.clock_mhz * 1e6) + where(self._staged(grid), summing, 0)

    def _staged(self, grid: Grid) -> Number:
        return (grid.cuts > 1) | (self.problem.itemsize < self.problem.real_size)

    def dealt_plan(self, template: str, grid: Grid) -> Plan:
        m, n, _, batch = ANY_SHAPE
        shared: Arguments = {"parts": Pointer("parts", "real")} | OUTPUT | SIDES
        product = Launch(
            name="gemm",
            template=template,
            values={"v": self},
            arguments=INPUTS | shared | {name: Integer(count) for name, count in grid._asdict().items()},
            blocks=grid.jobs(ANY_SHAPE),
            threads=1,
        )
        total = Launch(
            name="sum_parts",
            template="gemm/cpu_sum.j2",
            arguments=shared | BATCH | {"cuts": Integer(grid.cuts)},
            blocks=where(self._staged(grid), minimum(self.device.units, ceil_div(batch * m * n, 2**14)), 0),
            threads=1,
        )
        parts = where(self._staged(grid), batch * m * n * grid.cuts * self.problem.real_size, 0)
        return self.assemble([product, total], {"parts": parts})


class Cpu(CpuVariant):
    name = "cpu"

    micro_m = Parameter("rows of C held in registers", (6, 4, 8, 12))
    micro_vectors = Parameter("vectors in each of those rows", (2, 3, 4))
    tile_k = Parameter("K in one packed block", (256, 32, 64, 128, 192, 384, 512, 1024))
    tile_n = Parameter("most columns of C in a job", (192, 16, 32, 48, 64, 96, 128, 240, 384, 480))
    tile_m = Parameter("most rows of C in a job", (4096, 256, 1024), rebuilds=False)
    pack_a = Parameter("copy strips of A rather than read them in place", (1, 0), detail=True)
    unroll = Parameter("steps of K in one turn of the inner loop", (4, 2, 8), detail=True)

    @property
    def micro_n(self) -> Number:
        return self.micro_vectors * self.lanes

    @property
    def short_m(self) -> Number:
        """Rows in the shorter loop for the lower edge."""
        return ceil_div(2 * self.micro_m, 3)

    @property
    def panels(self) -> Number:
        return self.tile_n // self.micro_n

    @property
    def panel_size(self) -> Number:
        """Reals from one panel of B to the next. The spare line keeps panels in different cache sets."""
        return self.tile_k * self.micro_n + CACHE_LINE // self.problem.real_size

    @property
    def pitch(self) -> Number:
        return self.tile_k + CACHE_LINE // self.problem.real_size

    @property
    def strip(self) -> Number:
        """Rows of A that are packed at once: whole vectors of them, where they are transposed on the way."""
        if self.problem.row_major("a"):
            return self.micro_m
        return self.micro_m * maximum(1, self.lanes // (self.micro_m & -self.micro_m))

    @property
    def shared_bytes(self) -> Number:
        return (self.panels * self.panel_size + self.strip * self.pitch) * self.problem.real_size

    def rules(self) -> Rules:
        problem, limit = self.problem, self.device.shared_bytes
        yield "tile_n to hold a row of registers", self.panels >= 1
        yield f"at most {limit} bytes of local memory", self.shared_bytes <= limit
        in_place = problem.row_major("a") and problem.itemsize == problem.real_size
        yield "pack_a, unless A is row-major float32 or float64", (self.pack_a == 1) | in_place

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        return [{}, {"tile_n": 96}, {"tile_k": 64, "tile_n": 32}]

    def grid(self, shape: Shape) -> Grid:
        """The fewest jobs that the tile allows, then as many more as fill the last wave."""
        m, n, _, batch = shape
        tiles_m, tiles_n = ceil_div(m, self.tile_m), ceil_div(n, self.panels * self.micro_n)
        cuts = self.cuts(shape, batch * tiles_m * tiles_n)
        room = round_up(batch * tiles_m * tiles_n * cuts, self.device.units) // (batch * cuts)
        tiles_m = maximum(tiles_m, minimum(room // tiles_n, m // (8 * self.micro_m)))
        tiles_n = maximum(tiles_n, minimum(room // tiles_m, n // self.micro_n))
        return Grid(tiles_m, tiles_n, cuts)

    def seconds(self, shape: Shape) -> Number:
        m, n, k, _ = shape
        grid = self.grid(shape)
        return self.dealt_seconds(shape, grid, m * n * k / grid.tiles_m / grid.tiles_n / grid.cuts / self.lanes / 2)

    def plan(self) -> Plan:
        return self.dealt_plan("gemm/cpu.j2", self.grid(ANY_SHAPE))
