"""Hopper's tensor cores through `wgmma`, fed by its copy engine, in blocks that stay for the whole product."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.kernels.expr import Expr, Number, maximum, minimum, where
from autotune.kernels.gemm.problem import ANY_SHAPE, Shape
from autotune.kernels.gemm.schedule import MEMORY_LATENCY, register_limit
from autotune.kernels.gemm.tensor import STAGED_PITCH, TensorVariant
from autotune.kernels.gemm.variant import OUTPUT, Arguments
from autotune.kernels.plan import Integer, Launch, Plan, TensorMap
from autotune.kernels.space import Parameter, Rules, Value

_GROUP = 128  # threads in a warpgroup
_PRODUCER_REGISTERS = 40
_OUTBOX_BYTES = 4096  # for each warp: two boxes of 16 rows on their way to C


def box_width(length: Number) -> Number:
    """The most 16-bit elements that a swizzle pattern spans and that divide `length`."""
    return minimum(64, length & -length)


@dataclass(frozen=True)
class Boxes:
    """An operand's tile in shared memory: its lines, cut along their length into swizzled boxes."""

    name: str
    along_k: bool
    lines: int
    length: int
    sharers: int  # blocks that each fetch some of the lines, for all of them

    @property
    def width(self) -> int:
        return int(box_width(self.length))

    @property
    def box_bytes(self) -> int:
        return 2 * self.lines * self.width

    @property
    def descriptor(self) -> int:
        """wgmma's description of the layout, less the address: from box to box, from 8 lines to the next 8, the swizzle."""
        return (
            (1 if self.along_k else self.box_bytes >> 4) << 16
            | self.width << 32
            | {64: 1, 32: 2, 16: 3}[self.width] << 62
        )

    def offset(self, along: int, deep: int) -> int:
        """Bytes to row of A or column of B `along`, at K = `deep`."""
        line, place = (along, deep) if self.along_k else (deep, along)
        return place // self.width * self.box_bytes + 2 * (line * self.width + place % self.width)


class Wgmma(TensorVariant):
    name = "wgmma"

    tile_m = Parameter("rows of C in a block", (128, 64, 192, 256))
    groups = Parameter("warpgroups that multiply, beside the one that fetches", (2, 1, 3))
    tile_n = Parameter("columns of C in a block", (256, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224))
    tile_k = Parameter("K in one step, high and low parts both counted", (64, 128))
    resident = Parameter("blocks that a unit holds at once", (1, 2))
    cluster = Parameter("blocks, one above the other, that fetch B together", (1, 2))
    stages = Parameter("steps held in shared memory", (4, 2, 3, 5, 6, 8))

    def obstacle(self) -> str | None:
        return super().obstacle() or (None if self.feed.itemsize == 2 else "wgmma is for float16, bfloat16 and split")

    @property
    def tile(self) -> tuple[Number, Number, Number]:
        return self.tile_m * self.cluster, self.tile_n, self.tile_k // self.feed.planes

    @property
    def workers(self) -> Number:
        return self.device.units // self.cluster

    @property
    def slots(self) -> Number:
        return self.workers * self.resident

    @property
    def threads(self) -> Number:
        return _GROUP * (self.groups + 1)

    @property
    def boxed_output(self) -> bool:
        """Whether the copy engine writes C, while the next tile is begun."""
        return self.problem.itemsize == 2 and "c" in self.problem.aligned

    @property
    def outbox_bytes(self) -> int:
        return _OUTBOX_BYTES if self.boxed_output else self.turning_bytes

    @cached_property
    def stage_bytes(self) -> Number:
        return 2 * (self.tile_m + self.tile_n) * self.tile_k

    def shared_with(self, stages: Number) -> Number:
        return stages * (self.stage_bytes + 16) + 4 * self.groups * self.outbox_bytes

    @cached_property
    def least_registers(self) -> Number:
        return self.tile_m * self.tile_n // (self.groups * _GROUP) * self.feed.planes + 36

    @cached_property
    def even_registers(self) -> Number:
        return register_limit(self.device, self.threads * self.resident)

    @cached_property
    def most_registers(self) -> Number:
        """For a thread that multiplies, once the fetching warpgroup has given up what it can spare."""
        return minimum(232, (self.even_registers * (self.groups + 1) - _PRODUCER_REGISTERS) // self.groups // 8 * 8)

    def rules(self) -> Rules:
        yield "64 or 128 rows in a warpgroup", (self.tile_m == 64 * self.groups) | (self.tile_m == 128 * self.groups)
        yield "its sums to fit the registers", self.least_registers <= self.most_registers
        yield (
            f"at most {self.device.shared_bytes} bytes of shared memory",
            self.shared_with(self.stages) <= self.device.shared_bytes,
        )

    def habits(self) -> Rules:
        yield from self.tile_habits(self.tile_m, self.tile_n)
        yield "a cluster only of whole tiles", (self.cluster == 1) | (self.problem.m > self.tile_m)
        yield "its resident blocks' shared memory", self.unit_holds(self.shared_with(self.stages), self.resident)
        full = self.unit_holds(self.shared_with(self.stages + 1), self.resident) == 0
        yield "four stages, if they fit", (self.stages >= 4) | full | (self.stages * self.tile[2] >= self.problem.k)
        yield from self.split_habits()
        yield from self.order_habits()

    def defaults(self) -> Sequence[Mapping[str, Value]]:
        names = ("tile_m", "groups", "tile_n", "tile_k", "cluster", "stages")
        if self.feed.split:
            shapes = [(128, 2, 128, 128, 2, 3), (128, 2, 128, 128, 1, 3), (64, 1, 64, 128, 1, 4)]
        else:
            shapes = [(128, 2, 256, 64, 2, 4), (128, 2, 192, 64, 1, 4), (128, 2, 128, 64, 1, 6), (128, 2, 64, 64, 1, 8)]
            shapes += [(64, 1, 64, 64, 1, 8), (64, 1, 32, 64, 1, 8)]
        return self.launched([dict(zip(names, shape, strict=True)) for shape in shapes])

    def traits(self) -> Sequence[Number]:
        return [self.threads, self.least_registers, self.tile_m * self.tile_n, self.shared_with(self.stages)]

    def seconds(self, shape: Shape) -> Number:
        device, feed = self.device, self.feed
        clock = 1e-6 / device.clock_mhz
        multiplying = self.unit_seconds(self.tile_m * self.tile_n * self.tile[2]) * maximum(
            1.25, 0.6 + 40 / self.tile_n
        )
        multiplying = multiplying * (1 + 0.1 / self.groups / self.resident + 0.3 * feed.split / self.groups)
        narrow = 1 if self.problem.along_k("b") else 1 + 16 / box_width(self.tile_n) - 0.25
        fetching = 2 * self.tile_k * (self.tile_m + self.tile_n * narrow * (0.7 + 0.3 / self.cluster)) / 56 * clock
        step = maximum(multiplying, fetching) + 0.12 * minimum(multiplying, fetching) + 20 * clock
        lone_step = maximum(step, 1.5 * MEMORY_LATENCY / (self.stages - 1))
        storing = (
            self.tile_m * self.tile_n * (self.problem.itemsize / 48 if "c" in self.problem.aligned else 1 / 8) * clock
        )
        overhead = storing + MEMORY_LATENCY * (0.5 + 0.3 * self.cluster)
        return feed.seconds(shape) + self.schedule_seconds(shape, step, lone_step, overhead)

    def boxes(self, operand: str) -> Boxes:
        side, sharers = (self.tile_m, 1) if operand == "a" else (self.tile_n, self.cluster)
        along_k = self.problem.along_k(operand)
        return Boxes(operand, along_k, *((side, self.tile_k) if along_k else (self.tile_k, side)), sharers)

    def plan(self) -> Plan:
        m, n, _, batch = ANY_SHAPE
        a, b = self.boxes("a"), self.boxes("b")
        arrays = {
            t.name: (
                fed.array,
                (fed.length, fed.lines, fed.matrices),
                fed.pitch,
                fed.step,
                (t.width, t.lines // t.sharers),
            )
            for t, fed in zip((a, b), self.feed.operands.values(), strict=True)
        }
        if self.boxed_output:
            arrays["c"] = ("c", (n, m, batch), Expr("ldc"), Expr("step_c"), (int(box_width(self.tile_n)), 16))
        arguments: Arguments = {}
        guard = maximum(m, n, self.feed.depth, batch) < 2**30
        for name, (array, sides, pitch, step, box) in arrays.items():
            strides = 2 * pitch, 2 * where(sides[2] > 1, step, pitch)
            arguments[f"{name}_map"] = TensorMap(array, "uint16", sides, strides, (*box, 1))
            guard &= (strides[1] > 0) & (maximum(*strides) < 2**40)
        arguments |= {f"last_{name}": Integer(fed.matrices - 1) for name, fed in self.feed.operands.items()}
        arguments |= {"jobs": Integer(self.any_deal.jobs)} | self.feed.scale_arguments
        trade = (_PRODUCER_REGISTERS, self.most_registers) if self.least_registers + 24 > self.even_registers else None
        launch = Launch(
            name="gemm",
            template="gemm/wgmma.j2",
            values={
                "v": self,
                "a": a,
                "b": b,
                "trade": trade,
                "out_width": box_width(self.tile_n),
                "staged_pitch": STAGED_PITCH,
            },
            arguments=arguments | OUTPUT | self.schedule_arguments,
            blocks=minimum(self.any_deal.jobs, self.slots) * self.cluster,
            threads=self.threads,
            shared_bytes=self.shared_with(self.stages),
        )
        return self.around(launch, guard)
