"""`autotune similarity`, and the similarity's part in the other commands."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, cast

import typer

from autotune.backends.device import Device
from autotune.commands import output
from autotune.commands.family import FamilyCommands, Workload
from autotune.commands.options import ProblemOptions, RunOptions, SearchOptions, TreeFlags, parse_pins
from autotune.commands.tuning import run_tuning
from autotune.errors import InputError
from autotune.export.families import Contents, similarity_contents
from autotune.formats.sizes import parse_sizes
from autotune.kernels.similarity.family import SIMILARITY, Similarity
from autotune.kernels.similarity.metrics import META_STORMS, metric_named
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.kernels.similarity.walk import Walk
from autotune.study.bench_report import ChartAxes
from autotune.study.explain.offline_prediction import predict_walk
from autotune.study.explain.similarity import explain_similarity
from autotune.study.explain.tuning import with_tuning_report
from autotune.study.findings import Findings
from autotune.study.measure import Setup

_Table = Annotated[Path | None, typer.Argument(metavar="TABLE", help="Abundances; else generated ones.")]


class SimilarityCommands(FamilyCommands):
    gpu_sizes, cpu_sizes = "4096", "1024"
    test_problems = (SIMILARITY.problem(67),)
    chart_axes = ChartAxes(lambda p: {"samples": p.samples}, "million pairs/s", lambda p: p.pairs / 1e6)
    explains_targets = True

    @classmethod
    def tune(cls, table: _Table = None, *, options: TreeFlags, search: SearchOptions, run: RunOptions) -> None:
        """Tune the similarity kernels on your table and tree: all of them, and then the walk alone."""

        def workload(device: Device) -> Workload:
            pins = parse_pins(search.settings)
            family, problems, counts = cls(SIMILARITY).workload(options._replace(table=table), device)
            if Walk.name in pins.pop("variant", [Walk.name]) and pins.keys() <= Walk.parameters.keys():
                family, walks = cast(Similarity, family).with_walks(device, problems)
                problems = list(dict.fromkeys([*problems, *walks]))
            return family, problems, counts

        run_tuning(workload, search, run)

    def workload(self, options: ProblemOptions, device: Device | None = None) -> Workload:
        if bool(options.table) != bool(options.tree or options.metric) or (options.table and options.size):
            raise InputError(
                "similarity takes a TABLE and its --tree or --metric; or neither, for --size generated samples"
            )
        given = options.given()
        table, sizes = given.pop("table", None), given.pop("size", None) or [self.default_sizes(device)]
        return *SIMILARITY.problems_with_data([table] if table else parse_sizes(",".join(sizes)), **given), Counter()

    def bench(self, setup: Setup, problems: Sequence[SimilarityProblem], *, naive: bool, host: bool) -> Findings:
        from autotune.study.similarity_bench import bench_similarity  # which imports SciPy

        return bench_similarity(setup, output.track(problems))

    def explain_target(self, names: Sequence[str], root: Path, problem: SimilarityProblem) -> Findings:
        return predict_walk(names, problem)

    def explain(self, setup: Setup, problem: SimilarityProblem, deadline: float) -> Findings:
        return with_tuning_report(explain_similarity, setup, problem, deadline)

    def export(self, setup: Setup, options: ProblemOptions) -> Contents:
        from autotune.kernels.similarity.measure import Measure  # which imports SciPy

        if options.table and not options.table.exists():
            raise InputError(f"there is no {options.table}; an export of similarity serves any table, and needs none")
        if options.metric and metric_named(options.metric) != META_STORMS:
            raise InputError(f"an export computes only the metric {META_STORMS.name}")
        if unknown := options.given().keys() - {"table", "size", "metric", "tree", "ids", "root"}:
            flag = min(unknown).replace("_", "-")
            raise InputError(f"an export of similarity has no --{flag}; it takes --tree, --ids and --root")
        tree = Measure.of(tree=options.tree, ids=options.ids, root=options.root) if options.tree else None
        return similarity_contents(setup.device, setup.root, tree)
