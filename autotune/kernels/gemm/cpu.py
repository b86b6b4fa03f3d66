"""The CPU kernel for large products: operands are packed in blocks that fit the caches."""

from collections.abc import Mapping, Sequence

from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.cpu_variant import CACHE_LINE, FIRST_CACHE, CpuVariant, Grid
from autotune.kernels.gemm.problem import Shape
from autotune.kernels.space import Parameter, Rules, Value


class Cpu(CpuVariant):
    name = "cpu"
    template = "gemm/cpu.j2"

    micro_m = Parameter("rows of C held in registers", (6, 4, 8, 12))
    micro_vectors = Parameter("vectors in each of those rows", (2, 3, 4))
    tile_k = Parameter("K in one packed block", (256, 32, 64, 128, 192, 384, 512, 1024))
    tile_n = Parameter("most columns of C in a job", (192, 16, 32, 48, 64, 96, 128, 240, 384, 480))
    job_rows = Parameter("most rows of C in a job", (4096, 256, 1024), rebuilds=False)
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
        return (self.panels * self.panel_size + self.strip * self.pitch + self.micro_m * self.micro_n) * self.problem.real_size

    def rules(self) -> Rules:
        problem, limit = self.problem, self.device.shared_bytes
        yield "tile_n to hold a row of registers", self.panels >= 1
        yield f"at most {limit} bytes of local memory", self.shared_bytes <= limit
        in_place = problem.row_major("a") and problem.itemsize == problem.real_size
        yield "pack_a, unless A is row-major float32 or float64", (self.pack_a == 1) | in_place

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        return [{}, {"tile_n": 96}, {"tile_k": 64, "tile_n": 32}]

    def grid(self, shape: Shape) -> Grid:
        return self.deal(shape, (self.job_rows, self.panels * self.micro_n), (8 * self.micro_m, self.micro_n))

    def job_cycles(self, rows: Number, columns: Number, depth: Number) -> Number:
        return rows * columns * depth / self.lanes / 2
