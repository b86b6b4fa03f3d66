"""One thread for each element: the benchmark's baseline, and the kernel that serves any size, K = 0 included."""

from autotune.kernels.expr import Number, ceil_div, maximum, minimum
from autotune.kernels.gemm.problem import ANY_SHAPE, Shape
from autotune.kernels.gemm.variant import BATCH, INPUTS, OUTPUT, SIDES, GemmVariant
from autotune.kernels.plan import Launch, Plan


class Naive(GemmVariant):
    name = "naive"

    def suits_shape(self, shape: Shape) -> Number:
        """For many tiny matrices, which would leave most of a block idle."""
        return (self.device.kind == "gpu") & (maximum(*shape[:3]) <= 16)

    def seconds(self, shape: Shape) -> Number:
        m, n, k, batch = shape
        return 3e-6 + k * 5e-8 + 2.0 * batch * m * n * (k + 8) / (self.device.peak(self.problem.dtype) / 20)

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
