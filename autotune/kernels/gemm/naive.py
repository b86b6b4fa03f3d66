"""One thread for each element: the benchmark's baseline, and the kernel that serves any size, K = 0 included."""

from autotune.kernels.expr import Number, ceil_div, minimum
from autotune.kernels.gemm.problem import ANY_SHAPE, Shape
from autotune.kernels.gemm.variant import BATCH, INPUTS, OUTPUT, SIDES, GemmVariant
from autotune.kernels.plan import Launch, Plan


class Naive(GemmVariant):
    name = "naive"

    def suits(self) -> bool:
        return False

    def seconds(self, shape: Shape) -> Number:
        m, n, k, batch = shape
        return 1e-5 + k * 2e-8 + 2.0 * batch * m * n * k / (self.device.peak(self.problem.dtype) / 50)

    def plan(self) -> Plan:
        m, n, _, batch = ANY_SHAPE
        threads = min(256, self.device.max_threads)
        launch = Launch(
            name="gemm",
            template="gemm/naive.j2",
            values={"problem": self.problem},
            arguments=INPUTS | OUTPUT | SIDES | BATCH,
            blocks=minimum(ceil_div(batch * m * n, threads), 2**22),
            threads=threads,
        )
        return self.assemble([launch])
