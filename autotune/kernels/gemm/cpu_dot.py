from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.cpu_variant import CpuVariant, Grid
from autotune.kernels.gemm.problem import Shape
from autotune.kernels.gemm.variant import Arguments
from autotune.kernels.plan import Integer
from autotune.kernels.space import Parameter, Rules, Value


class CpuDot(CpuVariant):
    name = "cpu_dot"
    template = "gemm/cpu_dot.j2"

    flip = Parameter("compute the transposed product", (0, 1))
    micro_m = Parameter("rows of C held in registers", (4, 1, 2, 3, 6, 8))
    micro_n = Parameter("columns of C held in registers", (4, 1, 2, 3))
    tile_k = Parameter("K in one block", (1024, 256, 512, 2048, 4096, 8192), rebuilds=False)
    pack_b = Parameter("copy blocks of B rather than read them in place", (1, 0), detail=True)
    prefetch = Parameter("ask for A ahead of its use", (1, 0, 2, 3), detail=True)

    @property
    def groups(self) -> Number:
        return ceil_div(self.micro_m * self.micro_n, self.lanes)

    @property
    def room(self) -> int:
        return min(self.device.shared_bytes, 2**18) // self.problem.real_size

    @property
    def tile_n(self) -> Number:
        return self.room // (self.tile_k + self.lanes) // self.micro_n * self.micro_n

    def rules(self) -> Rules:
        yield "a row-major A, or a column-major B to flip", self.along_k("a")
        yield "room", self.tile_n > 0
        yield "pack_b", (self.pack_b == 1) | self.along_k("b")

    def grid(self, shape: Shape) -> Grid:
        return self.deal(shape, (4096, self.tile_n), (4 * self.micro_m, self.micro_n))

    def job_cycles(self, rows: Number, columns: Number, depth: Number) -> Number:
        return rows * columns * depth / self.lanes / 2
