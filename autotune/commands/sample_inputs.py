"""What the commands that compare samples share: reading their inputs, and the summary of `--json`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from autotune.backends.discovery import select
from autotune.commands.options import ProblemOptions, RunOptions
from autotune.commands.output import identity
from autotune.errors import InputError

if TYPE_CHECKING:
    from autotune.cluster.distances import SimilarityQueue
    from autotune.kernels.similarity.collection import Collection
    from autotune.runtime.comparison import Comparison

Tables = Annotated[
    list[Path], typer.Argument(metavar="TABLE", help="Abundances: text, BIOM, .qza, .xlsx or a profiler's reports.")
]
Unmatched = Annotated[
    Path | None, typer.Option(help="Write the features that are not on the tree, and each sample's lost share, here.")
]


class Inputs(NamedTuple):
    tables: list[Path]
    against: Path | None
    options: ProblemOptions
    unmatched: Path | None

    def check(self, output: Path) -> None:
        """Raise if an output would replace an input or the other output."""
        from autotune.formats.matrices import label_paths  # which imports NumPy

        if self.unmatched and self.unmatched.resolve() == output.resolve():
            raise InputError(f"-o and --unmatched both name {output}")
        inputs = [*self.tables, self.against, self.options.tree, self.options.ids, self.options.copy_numbers]
        for path in filter(None, [output, *label_paths(output)[: 2 if self.against else 1], self.unmatched]):
            if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
                raise InputError(f"{path} is one of the inputs; write to another file")

    def collect(self) -> tuple["Collection", list[list[str]]]:
        """Read everything, and write the file of `--unmatched`."""
        from autotune.formats.unmatched import write_unmatched  # these import SciPy
        from autotune.kernels.similarity.measure import Measure

        measure = Measure.of(**self.options.given())
        if self.unmatched and not measure.tree:
            raise InputError(f"--unmatched does not apply to the metric {measure.metric.name}, which has no tree")
        counts = [measure.read(tables) for tables in (self.tables, self.against) if tables]
        if self.unmatched:
            write_unmatched(self.unmatched, counts)
        return measure.collect(*counts)

    def compare(self, run: RunOptions) -> "Comparison":
        from autotune.runtime.comparison import Comparison

        with ThreadPoolExecutor(1) as background:  # a driver takes as long to start as the files do to read
            selection = background.submit(select, run.device)
            return Comparison.of(*self.collect(), selection.result(), run.root)


def device_summary(comparison: "Comparison") -> dict[str, Any]:
    (rows, columns), choice = map(len, comparison.sides), comparison.choice
    kernel = {"device": identity(choice.plan.device), "origin": choice.origin, "config": choice.config}
    return {"rows": rows, "columns": columns, "problem": comparison.problem, **kernel}


def cluster_summary(names: list[list[str]], queue: "SimilarityQueue[Any]") -> dict[str, Any]:
    kernels = [
        {"device": identity(s.device), "origin": s.origin, "config": s.config, "blocks": list(s.blocks.values())}
        for s in queue.stats.values()
    ]
    sides = {"rows": len(names[0]), "columns": len(names[-1])}
    return {**sides, "problem": queue.problem, "blocks": queue.total, "devices": kernels}
