"""The base of the similarity variants: operands, the packing and mirroring passes, and the common cost model."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import ClassVar

from autotune.kernels.coefficients import Similarity as Cost
from autotune.kernels.expr import Expr, Number, ceil_div, minimum, where
from autotune.kernels.plan import Argument, Integer, Launch, Plan, Pointer
from autotune.kernels.similarity.problem import AXES, WORD, SimilarityProblem, pair_count
from autotune.kernels.space import Variant

ROWS, COLUMNS, TERMS, SYMMETRIC = map(Expr, ("rows", "columns", "terms", "symmetric"))
CSR_ARRAYS = {"starts": "const uint", "entries": "const uint2", "offsets": "const uint"}  # the arrays of `Encoded`
_THREADS = 128
_MIRROR_ROWS = 32


def size_arguments(*names: str) -> dict[str, Argument]:
    return {name: Integer(Expr(name)) for name in names}


def panel_arguments(points_to: str) -> dict[str, Argument]:
    return {f"{side}_panels": Pointer(f"{side}_panels", points_to, aliased=True) for side in ("row", "column")}


class SimilarityVariant(Variant):
    """Operands are named "out", "steps", or SIDE.FORM.PART, such as "row.terms.starts"."""

    problem: SimilarityProblem
    form: ClassVar[str] = "terms"

    def why_unsupported(self) -> str | None:
        return f"the variant `{self.name}` is not a tree walk" if self.problem.walk and self.form == "terms" else None

    def csr_arguments(self, side: str, *parts: str) -> dict[str, Argument]:
        return {
            f"{side}_{part}": Pointer(f"{side}.{self.form}.{part}", CSR_ARRAYS[part], aliased=True) for part in parts
        }

    @property
    def epilogue_arguments(self) -> dict[str, Argument]:
        arguments = {"out": Pointer("out", "float")} | size_arguments("rows", "columns", "pitch", "symmetric")
        if self.form == "terms":
            arguments |= self.csr_arguments("row", "offsets") | self.csr_arguments("column", "offsets")
            arguments |= size_arguments("scale", "terms", "positive")
        return arguments

    def packing(self, side: str, width: int, *, masked: bool = False) -> tuple[list[Launch], dict[str, Number]]:
        """The launches and workspace to scatter one side into panels of `width` samples, with bit masks if `masked`."""
        panels, depth = f"{side}_panels", Expr(self.form)
        words = ceil_div(Expr(f"{side}s"), width) * (depth * width + depth // WORD * masked)
        enabled = 1 - SYMMETRIC if side == "row" else 1  # in a symmetric block the rows use the columns' panels
        clear = Launch(
            name=f"clear_{side}s",
            template="arrays/clear.j2",
            arguments={"target": Pointer(panels, "uint"), "count": Integer(words, wide=True)},
            blocks=enabled * minimum(ceil_div(words, 8 * _THREADS), 256 * self.device.units),
            threads=_THREADS,
        )
        csr = {
            part: Pointer(f"{side}.{self.form}.{part}", CSR_ARRAYS[part], aliased=True)
            for part in ("starts", "entries")
        }
        scatter = Launch(
            name=f"pack_{side}s",
            template="similarity/pack.j2",
            values={"width": width, "masked": masked},
            arguments={**csr, "panels": Pointer(panels, "uint"), "depth": Integer(depth)},
            blocks=enabled * Expr(f"{side}s"),
            threads=_THREADS,
        )
        return [clear, scatter], {panels: enabled * words}

    def assemble(self, launches: Sequence[Launch], workspace_words: Mapping[str, Number], guard: Number = True) -> Plan:
        """Make the plan. In a symmetric block `launches` need only fill the upper triangle, which is then mirrored."""
        mirror = Launch(
            name="mirror",
            template="similarity/mirror.j2",
            values={"rows_per_thread": _MIRROR_ROWS},
            arguments={"out": Pointer("out", "float"), **size_arguments("rows", "pitch")},
            blocks=where(SYMMETRIC > 0, ceil_div(ROWS, _THREADS) * ceil_div(ROWS, _MIRROR_ROWS), 0),
            threads=_THREADS,
        )
        pointers = (a.array for launch in launches for a in launch.arguments.values() if isinstance(a, Pointer))
        return Plan(
            device=self.device,
            dtype="float32",
            operands=[name for name in dict.fromkeys(pointers) if name not in workspace_words],
            launches=[*launches, mirror],
            workspaces={name: 4 * words for name, words in workspace_words.items()},
            guard=guard,
        )

    def estimate_expr(self) -> Number:
        axes = {name: Expr(name) for name in AXES}
        symbolic = SimpleNamespace(**axes, pairs=pair_count(axes["samples"]), walk=self.problem.walk)
        return type(self)(self.device, symbolic, self.values).estimate()

    def seconds(self, cycles: Number, tile_pairs: Number, blocks_per_sm: Number = 1) -> Number:
        """Estimate the time from an SM's cycles per pair and the pairs per tile, with packing and the tail wave."""
        device, problem = self.device, self.problem
        tiles = problem.pairs / tile_pairs + problem.samples / tile_pairs**0.5
        waves = tiles / device.units + blocks_per_sm / 2
        packing = 4 * problem.samples * (problem.terms + 2 * problem.samples) / device.bandwidth
        return Cost.launch + packing + waves * tile_pairs * cycles / (device.clock_mhz * 1e6)
