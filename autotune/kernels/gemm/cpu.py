"""The CPU kernel for large products: operands are packed in blocks that fit the caches."""

from collections.abc import Mapping, Sequence

from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.cpu_variant import CpuVariant, Grid
from autotune.kernels.gemm.problem import Shape
from autotune.kernels.space import Parameter, Rules, Value

_DEPTHS = (256, 64, 128, 192, 320, 384, 512)


class Cpu(CpuVariant):
    name = "cpu"
    template = "gemm/cpu.j2"

    micro_m = Parameter("rows of C held in registers", (6, 4, 8, 12))
    micro_vectors = Parameter("vectors in each of those rows", (2, 3, 4, 5))
    pack_a = Parameter("copy strips of A rather than read them in place", (1, 0))
    tile_k = Parameter("most of K in one packed block", _DEPTHS, rebuilds=False)
    block_kib = Parameter("most KiB in a packed block of B", (256, 128, 512), rebuilds=False)
    job_rows = Parameter("most rows of C in a job", (4096, 1024, 512, 256), rebuilds=False)

    @property
    def micro_n(self) -> Number:
        return self.micro_vectors * self.lanes

    @property
    def short_m(self) -> Number:
        """Rows in the shorter loop for the lower edge."""
        return self.micro_m // 2

    @property
    def room(self) -> Number:
        """Reals of local memory for packed operands; the sums of an edge take the rest."""
        return self.local_reals - self.micro_m * self.micro_n

    @property
    def strip(self) -> Number:
        """Rows of A that are packed at once: whole vectors of them, if A is column-major."""
        if self.problem.row_major("a"):
            return self.micro_m
        return self.micro_m * maximum(1, self.lanes // (self.micro_m & -self.micro_m))

    @property
    def pitch(self) -> int:
        """Between the packed rows of a row-major A. A constant, so that one register addresses them all."""
        return min(max(_DEPTHS), self.local_reals // 32) + self.line

    @property
    def panels(self) -> Number:
        """Of B, in a block."""
        packed_a = self.pack_a * self.strip * (self.pitch if self.problem.row_major("a") else self.tile_k)
        block = minimum(self.room - packed_a, self.block_kib * 1024 // self.problem.real_size)
        return block // (self.tile_k * self.micro_n + self.line)

    def rules(self) -> Rules:
        in_place = self.problem.row_major("a") and not self.widens
        yield "pack_a, unless A is row-major float32 or float64", (self.pack_a == 1) | in_place
        yield "local memory for a panel of B", (self.tile_k < self.pitch) & (self.panels >= 1)

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        return [{}, {"tile_k": 64}]

    def grid(self, shape: Shape) -> Grid:
        return self.deal(shape, (self.job_rows, self.panels * self.micro_n), (8 * self.micro_m, self.micro_n))

    def job_cycles(self, rows: Number, columns: Number, depth: Number) -> Number:
        return rows * columns * depth / self.lanes / 2
