"""The operands as tensor cores are fed them, and the passes that come first to make them so.

Wide copies need lines that start on 16-byte boundaries, so a misaligned 16-bit operand is repacked, unless the
kernel can read it in place.

In `split` precision, each float32 becomes a high and a low float16, after its row of A or column of B is scaled by a
power of two. Runs of 16 high and 16 low parts alternate along K, so a kernel sees a float16 product of twice the depth.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from autotune.backends.device import Device
from autotune.kernels.expr import Expr, Number, ceil_div, maximum, minimum, round_up, where
from autotune.kernels.gemm.problem import ANY_SHAPE, GemmProblem, Shape
from autotune.kernels.gemm.schedule import CACHE_BYTES, LAUNCH_SECONDS
from autotune.kernels.gemm.variant import Arguments, matrix_arguments, matrix_count
from autotune.kernels.plan import Integer, Launch, Pointer

_THREADS = 256
_RUN = 16  # of K, in one part
_SPLIT_DEPTH = 64  # of K, that one block splits of an operand whose lines run across K


class Fed(NamedTuple):
    """One operand. A broadcast one has a single matrix, and no step."""

    array: str
    side: Number  # its M or N
    lines: Number
    length: Number
    matrices: Number
    pitch: Number
    step: Number


@dataclass(frozen=True)
class Feed:
    device: Device
    problem: GemmProblem
    in_place: bool = False

    @property
    def split(self) -> bool:
        return self.problem.precision == "split"

    @property
    def planes(self) -> int:
        """The parts that stand for one element."""
        return 2 if self.split else 1

    @property
    def itemsize(self) -> int:
        return 2 if self.split else self.problem.itemsize

    @property
    def ptx_type(self) -> str:
        return {"float16": "f16", "bfloat16": "bf16", "float64": "f64"}.get(
            self.problem.dtype, "f16" if self.split else "tf32"
        )

    @property
    def copied(self) -> list[str]:
        """The operands that pass through a workspace."""
        repacks = self.itemsize == 2 and not self.in_place
        return [name for name in "ab" if self.split or (repacks and name not in self.problem.aligned)]

    def aligned(self, name: str) -> bool:
        return name in self.copied or name in self.problem.aligned

    def shifted(self, name: str) -> bool:
        """No copy to shared memory is as narrow as 16 bits, so such lines arrive as misaligned as they were."""
        return self.itemsize == 2 and not self.aligned(name)

    def seconds(self, shape: Shape) -> Number:
        if not self.copied:
            return 0.0
        m, n, k, batch = shape
        elements = 1.0 * batch * k * sum({"a": m, "b": n}[name] for name in self.copied)
        size = elements * self.problem.itemsize
        traffic = size * ((2.6 if self.split else 1.6) + where(size > CACHE_BYTES / 2, 0.98, 0))
        return (4.5 if self.split else 0.96) * LAUNCH_SECONDS + traffic / self.device.bandwidth

    @cached_property
    def depth(self) -> Number:
        return 2 * round_up(ANY_SHAPE.k, _RUN) if self.split else ANY_SHAPE.k

    @cached_property
    def operands(self) -> dict[str, Fed]:
        operands = {}
        for name, side in zip("ab", ANY_SHAPE, strict=False):
            lines, length = self.problem.lines(name, ANY_SHAPE._replace(k=self.depth))
            array, pitch, step = name, Expr(f"ld{name}"), Expr(f"step_{name}")
            matrices = matrix_count(name)
            if name in self.copied:  # all but the shortest lines start on cache lines
                array, pitch = f"packed_{name}", round_up(length, where(length > 32, 64, 8))
                step = where(matrices > 1, lines * pitch, 0)
            operands[name] = Fed(array, side, lines, length, matrices, pitch, step)
        return operands

    @property
    def scale_arguments(self) -> Arguments:
        """For a kernel that undoes the scaling."""
        arguments: Arguments = {}
        for name, fed in self.operands.items() if self.split else ():
            arguments[f"exponents_{name}"] = Pointer(f"exponents_{name}", "const int")
            arguments[f"exponents_step_{name}"] = Integer(where(fed.matrices > 1, fed.side, 0))
        return arguments

    @property
    def workspaces(self) -> dict[str, Number]:
        sizes = {}
        for name in self.copied:
            fed = self.operands[name]
            sizes[fed.array] = fed.matrices * fed.lines * fed.pitch * self.itemsize
            if self.split:
                sizes[f"exponents_{name}"] = 4 * fed.matrices * fed.side
                sizes[f"peaks_{name}"] = 4 * fed.matrices * fed.side * self._peaks(name)
        return sizes

    @property
    def guard(self) -> Number:
        """The passes count in 32 bits."""
        fits: Number = True
        for fed in map(self.operands.get, self.copied):
            assert fed
            fits &= (fed.matrices * fed.lines * fed.pitch < 2**34) & (maximum(fed.lines, fed.length) < 2**30)
        return fits

    def _peaks(self, name: str) -> Number:
        """The parts of K whose largest magnitudes are found side by side, for each row of A or column of B."""
        if self.problem.along_k(name):
            return 0
        strips = self.operands[name].matrices * ceil_div(self.operands[name].side, 32)
        return minimum(ceil_div(ANY_SHAPE.k, 256), ceil_div(8 * self.device.units, strips), 32)

    def launches(self, start: Arguments) -> list[Launch]:
        if not self.split:
            chunks = {name: self.operands[name] for name in self.copied}
            blocks = {
                name: ceil_div(f.matrices * f.lines * ceil_div(f.length, 8), _THREADS) for name, f in chunks.items()
            }
            return self._pass("repack", blocks, start)
        peaks, splits = {}, {}
        for name, fed in sorted(self.operands.items(), key=lambda item: self.problem.along_k(item[0])):
            if self.problem.along_k(name):
                splits[name] = fed.matrices * fed.side
            else:
                peaks[name] = fed.matrices * ceil_div(fed.side, 32) * self._peaks(name)
                splits[name] = fed.matrices * ceil_div(fed.side, 64) * ceil_div(ANY_SHAPE.k, _SPLIT_DEPTH)
        return self._pass("peaks", peaks, start) + self._pass("split", splits, start)

    def _pass(self, kernel: str, blocks: dict[str, Number], start: Arguments) -> list[Launch]:
        """One launch for all operands, each with its share of the blocks."""
        arguments: Arguments = {"k": Integer(ANY_SHAPE.k)} | start
        for name, count in blocks.items():
            fed = self.operands[name]
            numbers = {"side": fed.side, "matrices": fed.matrices, "pitch": fed.pitch, "blocks": count}
            arrays = {"packed": "ushort"}
            if self.split:
                numbers["cuts"] = self._peaks(name)
                arrays |= {"exponents": "int", "peaks": "uint"}
            arguments |= matrix_arguments(name)
            arguments |= {f"{array}_{name}": Pointer(f"{array}_{name}", kind) for array, kind in arrays.items()}
            arguments |= {f"{number}_{name}": Integer(value) for number, value in numbers.items()}
        launch = Launch(
            name=kernel,
            template=f"gemm/{kernel}.j2",
            values={"along_k": {name: self.problem.along_k(name) for name in blocks}, "depth": _SPLIT_DEPTH},
            arguments=arguments,
            blocks=sum(blocks.values()),
            threads=_THREADS,
        )
        return [launch] if blocks else []
