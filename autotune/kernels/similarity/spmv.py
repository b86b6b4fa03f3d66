"""Sparse rows against single dense columns, as in SpMV. It is for a few queries, whose time is that of reading rows."""

from autotune.kernels.coefficients import Similarity as Cost
from autotune.kernels.expr import Number, ceil_div
from autotune.kernels.plan import Launch, Plan, Pointer
from autotune.kernels.similarity.variant import COLUMNS, ROWS, SimilarityVariant

_THREADS, _THREADS_PER_ROW = 128, 32
_TILE_ROWS = _THREADS // _THREADS_PER_ROW


class Spmv(SimilarityVariant):
    name = "spmv"

    def suits(self) -> bool:
        """Always false: this variant is for a few columns, and a tuned problem has as many columns as rows."""
        return False

    def estimate(self) -> Number:
        words = self.problem.filled * (Cost.sparse_entry + Cost.sparse_miss) * Cost.spmv_gather
        return self.seconds(words * Cost.sparse_word / self.device.fma_per_clock, _TILE_ROWS)

    def plan(self) -> Plan:
        inputs = self.csr_arguments("row", "starts", "entries") | {"panels": Pointer("column_panels", "const uint")}
        pairs = Launch(
            name="spmv",
            template="similarity/spmv.j2",
            values={"threads_per_row": _THREADS_PER_ROW},
            arguments=inputs | self.epilogue_arguments,
            blocks=ceil_div(ROWS, _TILE_ROWS) * COLUMNS,
            threads=_THREADS,
            shared_bytes=4 * _THREADS,
        )
        pack_columns, words = self.packing("column", 1)
        return self.assemble([*pack_columns, pairs], words)
