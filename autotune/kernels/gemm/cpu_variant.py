"""The base of the CPU variants. A block is a single thread on one core, and its code is written in vectors."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from autotune.kernels.coefficients import Cpu as Cost
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, where
from autotune.kernels.gemm.operand import ANY_SHAPE, Shape
from autotune.kernels.gemm.scheduler import EvenSchedule
from autotune.kernels.gemm.variant import BATCH, REDUCTION, SIDES, GemmVariant
from autotune.kernels.plan import Plan, Pointer, integers, wide_integers
from autotune.kernels.space import Conditions, Config, Parameter, Value

_CACHE_LINE = 64  # bytes
_MOST_LOCAL_BYTES = 2**19  # more would not stay in L2
_SHORTEST_PART = 1024  # of K
_PARTIALS_BYTES = 2**25


def overlapped(computing: Number, waiting: Number) -> Number:
    """The cycles for arithmetic and memory traffic that prefetching mostly hides behind each other."""
    return maximum(computing, waiting) + minimum(computing, waiting) * Cost.overlap


class CpuVariant(GemmVariant):
    """If K is split, or C is narrower than the accumulators, a second kernel applies the epilogue to `partials`.

    A variant that flips computes the transposed product. Its A, B, M and N are then the caller's B, A, N and M.
    """

    keeps_tile: ClassVar[bool] = False  # whether a tile's accumulators stay in local memory between blocks of K
    flip: Number = 0
    tile_k: Number

    cut_k = Parameter("give idle cores parts of K (split-K), rather than smaller tiles", (0, 1), rebuilds=False)

    @abstractmethod
    def default_builds(self) -> Iterator[dict[str, int]]:
        """The defaults, without `cut_k`."""

    @abstractmethod
    def tile_range(self, shape: Shape) -> tuple[tuple[Number, Number], tuple[Number, Number]]:
        """The rows and columns of the largest tile that it can take, and of the smallest that is worth a core."""

    @abstractmethod
    def tile_cycles(self, rows: Number, columns: Number, k: Number) -> Number:
        """Roughly one core's cycles for a tile whose operands are not in its own caches."""

    def guard(self, shape: Shape) -> Number:
        return True

    def why_unsupported(self) -> str | None:
        return super().why_unsupported() if self.device.backend == "opencl" else f"{self.name} is written in OpenCL C"

    def suits_shape(self, shape: Shape) -> Number:
        return self.device.kind == "cpu"

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        return [{**config, "cut_k": cut_k} for config in self.default_builds() for cut_k in (0, 1)]

    def launch_configs(self) -> Sequence[Config]:
        return [self.config, self.config | {"cut_k": 1 - self.cut_k}]

    def split_heuristics(self) -> Conditions:
        k_parts = self.schedule(self.oriented(self.problem.shape)).k_parts
        yield "cut_k only where it splits K", (self.cut_k == 0) | (k_parts > 1)

    @property
    def narrow_c(self) -> bool:
        return self.c.itemsize < self.acc_size

    @property
    def native_lanes(self) -> int:
        return min(16, max(4, self.device.lanes)) * 4 // self.acc_size

    @property
    def lanes(self) -> Number:
        """The accumulators in a vector."""
        return self.native_lanes

    @property
    def cache_line(self) -> int:
        """The accumulators in a cache line."""
        return _CACHE_LINE // self.acc_size

    @property
    def local_size(self) -> int:
        """The accumulators that local memory holds."""
        return min(self.device.shared_bytes, _MOST_LOCAL_BYTES) // self.acc_size

    @property
    def registers(self) -> int:
        """AVX has 16 vector registers; AVX-512 and NEON have 32."""
        return 16 if self.device.lanes == 8 else 32

    def k_major(self, name: str) -> Number:
        """Whether the operand that the kernel knows by this name is K-major."""
        plain, flipped = self.inputs if name == "a" else self.inputs[::-1]
        return where(self.flip, flipped.k_major, plain.k_major)

    def oriented(self, shape: Shape) -> Shape:
        return shape._replace(m=where(self.flip, shape.n, shape.m), n=where(self.flip, shape.m, shape.n))

    def schedule(self, shape: Shape) -> EvenSchedule:
        """Divides the product among the cores.

        Parts of K must be long enough to pay for their reduction, and must fit a modest workspace.
        """
        m, n, k, batch = shape
        split_k = minimum(k // maximum(_SHORTEST_PART, 4 * minimum(m, n)), _PARTIALS_BYTES // 8 // batch // m // n)
        return EvenSchedule.of(shape, *self.tile_range(shape), self.device.units, split_k * self.cut_k)

    def iteration_cycles(self, products: Number, loads: Number, broadcasts: Number = 0) -> Number:
        """The cycles for one K of the microkernel.

        A core multiplies or loads two vectors a cycle, but at most a cache line.
        """
        vector = maximum(0.5, self.lanes / self.cache_line)
        loading = loads * vector + broadcasts / 2
        return maximum(products * vector, loading, Cost.fma_latency) + loading * Cost.load_stall

    def stream_cycles(self, elements: Number) -> Number:
        """The cycles for one core to read that many elements from beyond its own caches."""
        return elements * self.problem.itemsize / Cost.bytes_per_cycle

    def seconds(self, shape: Shape) -> Number:
        m, n, k, batch = shape = self.oriented(shape)
        s = self.schedule(shape)
        tile = self.tile_cycles(ceil_div(m, s.tiles_m), ceil_div(n, s.tiles_n), ceil_div(k, s.k_parts))
        cycles = ceil_div(s.work_items(shape), self.device.units) * (tile + Cost.tile_start)
        traffic = Cost.reduce_traffic * batch * m * n * s.k_parts * self.acc_size
        reduction = where((s.k_parts > 1) | self.narrow_c, Cost.launch + traffic / self.device.bandwidth, 0)
        return Cost.launch + cycles / (self.device.clock_mhz * 1e6) + reduction

    def plan(self) -> Plan:
        m, n, k, batch = shape = self.oriented(ANY_SHAPE)
        s, (a, b) = self.schedule(shape), self.inputs
        if self.flip:
            a, b = replace(b, name="a", row_major=not b.row_major), replace(a, name="b", row_major=not a.row_major)
        outputs = self.output_arguments | {"partials": Pointer("partials", "real")}
        sides = wide_integers(**shape._asdict())
        widths = [width for width in (16, 8, 4, 2, 1) if width <= self.lanes]
        arguments = a.arguments | b.arguments | outputs | sides | integers(**s._asdict(), tile_k=self.tile_k)
        mainloop = self.launch(self.name, arguments, s.work_items(shape), threads=1, a=a, b=b, widths=widths)
        reduces = (s.k_parts > 1) | self.narrow_c
        blocks = where(reduces, minimum(self.device.units, ceil_div(batch * m * n, 2**14)), 0)
        arguments = outputs | SIDES | BATCH | integers(k_parts=s.k_parts)
        reduction = self.launch("cpu_reduce", arguments, blocks, threads=1, kernel_name=REDUCTION)
        # With beta = 0, one part leaves `partials` untouched.
        needed = reduces if self.keeps_tile else reduces | (k > self.tile_k)
        partials = where(needed, batch * m * n * s.k_parts * self.acc_size, 0)
        return self.assemble([mainloop, reduction], {"partials": partials}, self.guard(shape))
