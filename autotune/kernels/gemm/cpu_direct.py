from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.cpu_variant import CpuVariant, Grid
from autotune.kernels.gemm.problem import Shape
from autotune.kernels.gemm.variant import Arguments
from autotune.kernels.plan import Integer
from autotune.kernels.space import Parameter, Rules, Value


class CpuDirect(CpuVariant):
    name = "cpu_direct"
    template = "gemm/cpu_direct.j2"

    flip = Parameter("compute the transposed product", (0, 1))
    micro_m = Parameter("rows of C held in registers", (4, 1, 2, 3, 6, 8, 12, 16))
    micro_vectors = Parameter("vectors in each of those rows", (4, 1, 2, 3, 8))
    tile_k = Parameter("rows of B in one sweep", (16, 4, 8, 32, 64, 128, 512), rebuilds=False)
    prefetch = Parameter("ask for B ahead of its use", (1, 0, 2), detail=True)

    @property
    def micro_n(self) -> Number:
        return self.micro_vectors * self.lanes

    @property
    def room(self) -> int:
        """Reals of local memory, for a job's sums."""
        return min(self.device.shared_bytes, 2**18) // self.problem.real_size

    def rules(self) -> Rules:
        yield "a row-major B, or a column-major A to flip", self.along_k("b") == 0

    def grid(self, shape: Shape) -> Grid:
        rows = round_up(minimum(shape.m, 64), self.micro_m)
        columns = minimum(round_up(shape.n, self.micro_n), maximum(1, (self.room // rows - self.lanes) // self.micro_n) * self.micro_n)
        rows = self.room // (columns + self.lanes) // self.micro_m * self.micro_m
        return self.deal(shape, (rows, columns), (64, self.micro_n))

    def job_cycles(self, rows: Number, columns: Number, depth: Number) -> Number:
        return rows * columns * depth / self.lanes / 2
