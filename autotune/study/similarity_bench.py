"""Benchmarks the pair stage against its peers in interleaved rounds. Slower kernels are timed on fewer pairs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from autotune.errors import InputError
from autotune.formats.units import duration
from autotune.kernels.similarity.family import Similarity
from autotune.kernels.similarity.metrics import META_STORMS
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.kernels.space import Config, format_config
from autotune.search.timing import interleave, with_cooldown
from autotune.study.findings import Bars, Findings, Section, Table
from autotune.study.measure import Setup, launch_timer
from autotune.study.similarity_peers import Candidate, baseline, scikit_learn

_SECONDS, _ROUNDS = 3.0, (3, 15)
_UNIT = "million pairs/s"


@dataclass(frozen=True)
class Measurement:
    name: str
    pairs: int
    seconds: float
    spread: float
    pairs_per_second: float
    over_baseline: float  # the median speedup per pair, over the rounds
    error: float
    origin: str
    config: Config


def bench_similarity(setup: Setup, problems: Iterable[SimilarityProblem]) -> Findings:
    results = {problem: _measure(setup, problem) for problem in problems}
    sections = [_section(str(problem), kernels) for problem, kernels in results.items()]
    data = {"results": [{"problem": problem, "kernels": kernels} for problem, kernels in results.items()]}
    return Findings(f"Benchmark of similarity on {setup.device.name}", sections, data)


def _measure(setup: Setup, problem: SimilarityProblem) -> list[Measurement]:
    """Times the baseline, scikit-learn (on a CPU only), the tuned walk and the winner, in that order."""
    if cast(Similarity, setup.family).collection(problem).metric != META_STORMS:
        raise InputError(f"the baseline and the walk compute only {META_STORMS.name}, so `bench` takes no other metric")
    family, walks = cast(Similarity, setup.family).with_walks(device := setup.device, [problem])
    setup, ours, choices = setup._replace(family=family), [], {}
    for name, timed in [*(("tuned walk", walk) for walk in walks), ("winner", problem)]:
        harness = setup.harness(timed)
        choices[name] = setup.choose(timed, harness.sizes)
        launch = harness.launcher(choices[name].plan)
        harness.quick_check(launch)
        measure = with_cooldown(device, launch_timer(harness, launch))
        ours.append(Candidate(name, timed.pairs, measure, harness.check_error(launch)))
    peers = [baseline(harness), scikit_learn(harness) if device.kind == "cpu" else None]
    candidates = [*filter(None, peers), *ours]
    timings = interleave([candidate.measure for candidate in candidates], _SECONDS, _ROUNDS)
    return [
        Measurement(
            name=candidate.name,
            pairs=candidate.pairs,
            seconds=timing.seconds,
            spread=timing.spread,
            pairs_per_second=candidate.pairs / timing.seconds,
            over_baseline=timings[0].seconds / timing.seconds * candidate.pairs / candidates[0].pairs,
            error=candidate.error,
            origin=choice.origin if (choice := choices.get(candidate.name)) else "",
            config=choice.config if choice else {},
        )
        for candidate, timing in zip(candidates, timings, strict=True)
    ]


def _section(title: str, kernels: Sequence[Measurement]) -> Section:
    header = ("kernel", "pairs", "time", _UNIT, "over baseline", "error", "entry", "config")
    rows = [
        (
            *(k.name, f"{k.pairs:,}", duration(k.seconds), f"{k.pairs_per_second / 1e6:,.4g}"),
            *(f"{k.over_baseline:,.1f}x", f"{k.error:.0e}", k.origin, format_config(k.config)),
        )
        for k in kernels
    ]
    rates = {"measured": [k.pairs_per_second / 1e6 for k in kernels]}
    bars = Bars(title, f"{_UNIT} (log scale)", [k.name for k in kernels], rates, log_x=True)
    return Section(title, [bars, Table(header, rows, numbers=header[1:6])])
