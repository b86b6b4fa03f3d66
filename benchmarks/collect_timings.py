"""Times many GEMM configs on random shapes: `python benchmarks/collect_timings.py FILE.json.gz --shapes 100`.

Most configs of a shape are the best-predicted of the known kernels, which are the tables', the defaults and the earlier
shapes' winners. The others are drawn from its search space. Each is checked before it is timed. The file is extended
after every shape, so an interrupted run loses nothing, and the same command goes on with new shapes.
"""

import argparse
import itertools
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import layer_shapes
import numpy as np
from timings import Timed, read_timings, write_timings

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.errors import InputError
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.kernels.space import Config, fingerprint
from autotune.paths import tuned_folder
from autotune.search import trials
from autotune.search.builder import require_built
from autotune.search.evaluator import FAILURES, ConfigEvaluator
from autotune.search.space import Space, estimates
from autotune.store.dispatch import searched_tables
from autotune.study.bench import bench
from autotune.study.gemm_peers import all_gemm_peers
from autotune.study.measure import Setup

NEW_SHARE = 0.2  # of a shape's configs; each needs a build of its own
SMALLEST_SIDE = 16


def configs_for(device: Device, problem: GemmProblem, known: list[Config], count: int, seed: int) -> list[Config]:
    pool: dict[object, Config] = {}
    for config in [*known, *GEMM.defaults(device, problem)]:
        with suppress(InputError):  # It may not be valid for this layout or alignment.
            pool |= {fingerprint(c): c for c in GEMM.variant(device, problem, config).launch_configs()}
    ranked = sorted(pool.values(), key=lambda config: GEMM.variant(device, problem, config).estimate())
    space, chance, drawn = Space(GEMM, device, problem, {}, seed), np.random.default_rng(seed), []
    for block in space.sample():
        scores = 10 * np.log(seconds := estimates(block)) - chance.gumbel(size=len(seconds))  # by speed to the tenth
        for row in np.argsort(scores)[:count]:
            drawn.append(
                (scores[row], {"variant": block.name} | {p: block.values[p][row].item() for p in block.values})
            )
    new = [config for _, config in sorted(drawn, key=lambda pair: pair[0])][: round(NEW_SHARE * count)]
    distinct = {fingerprint(config): config for config in [*new, *ranked]}.values()
    return list(itertools.islice((config for config in distinct if GEMM.plan(device, problem, config)), count))


def measure(evaluator: ConfigEvaluator, problem: GemmProblem, configs: list[Config]) -> Timed:
    times = []
    for config, builds in [(config, evaluator.build(config, problem)) for config in configs]:
        with suppress(*FAILURES):
            require_built(builds)
            times.append((config, float(f"{1e6 * evaluator.run(trials.trial, problem, config, None):.3g}")))
    peers = bench(Setup(GEMM, evaluator.device, tuned_folder(None)), problem, all_gemm_peers).peers.values()
    return Timed(problem, min((float(f"{1e6 * peer.seconds:.3g}") for peer in peers), default=None), times)


def drawn_problems(options: argparse.Namespace, first_seed: int) -> Iterator[GemmProblem]:
    for seed in itertools.count(first_seed):
        chance, ratio = random.Random(f"timings {seed}"), options.largest_side / SMALLEST_SIDE
        sides = [round(SMALLEST_SIDE * ratio ** chance.random()) for _ in "mnk"]
        yield GEMM.problem(sides, options.dtype, options.precision, options.layout)


def problems(options: argparse.Namespace, first_seed: int) -> Iterable[GemmProblem]:
    if options.narrow:
        return layer_shapes.narrow()
    if options.layers:
        return itertools.chain(layer_shapes.usual(), layer_shapes.drawn())
    return drawn_problems(options, first_seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", type=Path)
    parser.add_argument("--device")
    for name, default in {"dtype": "float32", "precision": "ieee", "layout": "row,row"}.items():
        parser.add_argument(f"--{name}", default=default)
    for name, default in {"shapes": 100, "configs": 100, "largest-side": 8192}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--layers", action="store_true", help="the usual models' layers, and then others, in bfloat16")
    parser.add_argument("--narrow", action="store_true", help="layers in eight bits and fewer")
    options = parser.parse_args()
    device, shapes = select(options.device), read_timings(options.timings) if options.timings.exists() else []
    stored = [entry for table in searched_tables(GEMM, device, tuned_folder(None)) for entry in table.read()]
    done = {shape.problem for shape in shapes}
    untimed = (problem for problem in problems(options, len(shapes)) if problem not in done)
    with ConfigEvaluator(GEMM, device) as evaluator:
        for seed, problem in enumerate(itertools.islice(untimed, options.shapes), len(shapes)):
            GEMM.require(device, problem)
            known = [entry.config for entry in stored if entry.problem.kind == problem.kind]
            known += [shape.best[0] for shape in shapes if shape.problem.kind == problem.kind]
            timed = measure(evaluator, problem, configs_for(device, problem, known, options.configs, seed))
            print(f"{problem}: {len(timed.times)} configs were right and were timed", flush=True)
            if timed.times:
                shapes.append(timed)
                write_timings(options.timings, shapes)


if __name__ == "__main__":
    main()
