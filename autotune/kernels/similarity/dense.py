"""The sum of minima as a tiled GEMM with (min, +) for (×, +). A tile skips terms that either of its panels lacks."""

from collections.abc import Mapping, Sequence

from autotune.kernels.coefficients import Similarity as Cost
from autotune.kernels.expr import Number, ceil_div, minimum, where
from autotune.kernels.plan import Integer, Launch, Plan
from autotune.kernels.similarity.problem import WORD
from autotune.kernels.similarity.variant import COLUMNS, ROWS, SimilarityVariant, panel_arguments
from autotune.kernels.space import Conditions, Parameter, Value


class Dense(SimilarityVariant):
    name = "dense"

    tile = Parameter("samples on each side of a block's tile", (32, 64, 128))
    thread_rows = Parameter("rows of the tile per thread", (4, 8))
    thread_columns = Parameter("columns of the tile per thread", (4, 8))
    depth = Parameter("terms in shared memory per K iteration", (16, 8, 32, 64))
    adding = Parameter(
        "how minima are accumulated: by adds, by multiply-adds on the idle FMA pipe, or as absolute differences",
        ("plain", "multiply", "differences"),
    )
    words = Parameter("mask words that are compacted into a list of terms at a time", (64, 32, 128))
    band = Parameter(
        "rows of tiles in a group, for the grouped block order that reuses L2", (16, 1, 4, 64), rebuilds=False
    )

    @property
    def threads(self) -> Number:
        return self.tile**2 // (self.thread_rows * self.thread_columns)

    @property
    def copies(self) -> Number:
        """The 16-byte vectors of each operand that a thread copies to shared memory per K iteration."""
        return self.depth * self.tile // 4 // self.threads

    @property
    def shared_bytes(self) -> Number:
        return 2 * 4 * self.depth * self.tile + 2 * self.words * WORD + 16

    def suits(self) -> bool:
        return self.device.kind != "cpu"

    def constraints(self) -> Conditions:
        yield "a block that the device allows", self.threads <= self.device.max_threads
        yield "each thread to copy from 1 to 4 vectors", (self.copies >= 1) & (self.copies <= 4)
        yield "the tiles to fit in shared memory", self.shared_bytes <= self.device.shared_bytes

    def heuristics(self) -> Conditions:
        yield "whole warps", self.threads >= self.device.lanes

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        adding = "differences" if self.device.capability >= 70 else "plain"
        one_warp: list[dict[str, Value]] = [{"thread_rows": 8}] if self.device.capability else []  # of 32 lanes
        shapes: list[dict[str, Value]] = [{}, *one_warp, {"tile": 64, "thread_rows": 8}, {"tile": 64}]
        return [shape | {"adding": adding} for shape in shapes]

    def features(self) -> Sequence[Number]:
        return [self.threads, self.shared_bytes]

    def estimate(self) -> Number:
        """Predicts the time. The terms that two tiles share grow about as the cube root of their samples."""
        shared = minimum(self.problem.terms, self.problem.filled * self.tile**Cost.dense_overlap)
        slots = where(self.adding == "plain", Cost.dense_minimum, Cost.dense_fused_minimum)
        slots = slots + Cost.dense_read / self.thread_rows + Cost.dense_read / self.thread_columns
        slots = slots + Cost.dense_copy / self.tile
        return self.seconds(shared * slots / self.device.fma_per_clock, self.tile**2, 2)

    def plan(self) -> Plan:
        panels = panel_arguments("const uint")
        tiles = Launch(
            name="dense",
            template="similarity/dense.j2",
            values={"v": self},
            arguments={**panels, **self.epilogue_arguments, "band": Integer(self.band), "one": Integer(1)},
            blocks=ceil_div(ROWS, self.tile) * ceil_div(COLUMNS, self.tile),
            threads=self.threads,
            shared_bytes=self.shared_bytes,
        )
        pack_rows, row_words = self.packing("row", self.tile, masked=True)
        pack_columns, column_words = self.packing("column", self.tile, masked=True)
        return self.assemble([*pack_rows, *pack_columns, tiles], row_words | column_words)
