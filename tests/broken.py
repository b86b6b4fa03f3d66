"""A GEMM family with a planted fault in each config: a wrong result, a crash, a hang or a failed build."""

import dataclasses
import functools

from autotune.kernels.gemm.family import Gemm
from autotune.kernels.gemm.naive import Naive
from autotune.kernels.plan import Pointer
from autotune.kernels.render import environment
from autotune.kernels.space import Parameter

SIZE = (24, 20, 40)
FAULTS = {
    "none": "",
    "partial": "if (i == m * n - 1) return;",
    "short": "sum -= a[row * lda] * b[column];",
    "imprecise": "sum = as_float(as_uint(sum) & 0xffffe000);",
    "accumulates": "if (beta == 0) { *to += sum; continue; }",
    "stale_workspace": "sum += 0 * scratch[0]; scratch[0] = 1;",
    "overrun": "if (i == 0) c[batch * stride_c] = 0;",
    "other_sizes": "if (m != 24) sum += 1;",
    "segfault": "c[(int64)1 << 44] = 0;",
    "endless": "while (*(volatile GLOBAL const element*)a < 1e30f) *(volatile GLOBAL element*)to = 0;",
    "syntax": "no such words;",
    "slow_build": "#define M0\n" + "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40)) + "M40",
    "skipped": "",
}
TEMPLATE = """
{% from "kernel.j2" import kernel with context %}
{% call kernel() %}
  for (int64 i = BLOCK * {{ launch.threads }} + THREAD; i < batch * m * n; i += BLOCKS * {{ launch.threads }}) {
    const int64 matrix = i / n / m, row = i / n % m, column = i % n;
    GLOBAL element* const to = c + matrix * stride_c + row * ldc + column;
    real sum = 0;
    for (int64 j = 0; j < k; j++) {
      sum += a[matrix * stride_a + {{ "row * lda + j" if problem.operand("a").row_major else "j * lda + row" }}]
        * b[matrix * stride_b + {{ "j * ldb + column" if problem.operand("b").row_major else "column * ldb + j" }}];
    }
    {{ fault }}
    *to = beta == 0 ? alpha * sum : alpha * sum + beta * *to;
  }
{% endcall %}
"""


@functools.cache
def template():
    return environment().from_string(TEMPLATE)


class Faulty(Naive):
    name = "faulty"
    defect = Parameter("what is wrong", tuple(FAULTS))

    def plan(self):
        (launch,) = super().plan().launches
        launch = dataclasses.replace(
            launch,
            template=template(),
            values={"problem": self.problem, "fault": FAULTS[self.defect]},
            arguments={**launch.arguments, "scratch": Pointer("scratch", "real")},
            blocks=0 if self.defect == "skipped" else launch.blocks,
        )
        return self.assemble([launch], {"scratch": 4})


class Broken(Gemm):
    variants = (Faulty,)


class TinyPeak(Broken):
    """Reports a peak that any kernel beats."""

    def peak(self, device, problem):
        return 1.0
