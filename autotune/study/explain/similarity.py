"""How the similarity kernels' time depends on block size and shared memory, compared with the common setting."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from autotune.backends.device import Device
from autotune.backends.interface import require_memory
from autotune.formats.units import duration, durations, format_bytes
from autotune.kernels.similarity.family import Similarity
from autotune.kernels.similarity.metrics import META_STORMS
from autotune.kernels.similarity.problem import SimilarityProblem
from autotune.kernels.space import Config, format_config
from autotune.search.timing import Timing
from autotune.study.explain import comparison
from autotune.study.explain.comparison import (
    Candidate,
    checked_timer,
    compared,
    faster,
    none_faster,
    omissions,
    speedup,
)
from autotune.study.explain.resources import Resources, idle_lanes, resources
from autotune.study.findings import Chart, Findings, Mark, Section, Series, Table
from autotune.study.measure import Setup
from autotune.study.outcomes import Measurement

COMMON_SETTING: Config = {"block": 16, "shared_rows": 4096}  # the setting in common use
# For a variant, the parameter that sets its threads and the one that sets its shared memory.
_SWEPT = {"walk": ("block", "shared_rows"), "sparse": ("threads", "shared_kb"), "dense": ("tile", "depth")}
_WALK_FRACTION = 0.65  # the walk's fraction of the budget, if the winner needs experiments too
_TIMING_FRACTION = 0.85  # of the time on a GPU; the rest is for getting register counts from the compiler


class Point(NamedTuple):
    config: Config
    timing: Timing
    kernel: Resources  # of the launch that compares the pairs

    @property
    def name(self) -> str:
        return name_of(self.config)

    @property
    def position(self) -> tuple[float, float]:
        """The threads per block and the KB of shared memory."""
        return self.kernel.threads, self.kernel.shared_bytes / 1024


class Sweep(NamedTuple):
    points: list[Point]  # dispatch's choice is the first
    left_out: dict[str, str]

    def at(self, values: Config) -> Point | None:
        """The point that differs from dispatch's choice only in `values`."""
        return next((point for point in self.points if point.config == self.points[0].config | values), None)

    @property
    def centres(self) -> list[Point]:
        """The points through which both parameters were varied."""
        first, common = self.points[0], self.at(COMMON_SETTING)
        return [first, common] if common and common is not first else [first]


def swept(config: Config) -> tuple[str, str]:
    return _SWEPT[str(config["variant"])]


def name_of(config: Config) -> str:
    return format_config({key: config[key] for key in swept(config)})


def experiments(chosen: Config, values: Mapping[str, Sequence[Any]]) -> list[Config]:
    """The configs to time, by priority: the choice, a walk's common setting and each of its values, then the sweeps."""
    centres = [chosen, chosen | COMMON_SETTING] if chosen["variant"] == "walk" else [chosen]
    ablations = [chosen | {key: centre[key]} for centre in centres for key in swept(chosen)]
    sweeps = [centre | {key: value} for centre in centres for key in swept(chosen) for value in values[key]]
    return list({name_of(config): config for config in (*centres, *ablations, *sweeps)}.values())


def advice(device: Device, sweep: Sweep) -> str:
    chosen = sweep.points[0]
    opening = f"Dispatch picks {chosen.name}, which takes {duration(chosen.timing.seconds)} (measured)."
    if len(sweep.points) == 1:
        return opening
    if (best := recommended(device, sweep)) is chosen:
        return f"{opening} {_none_faster(device, sweep, chosen)}"
    return f"{opening} With {best.name} it is {compared(device, best.timing, chosen.timing)} (measured)."


def _none_faster(device: Device, sweep: Sweep, than: Point) -> str:
    gains = [speedup(device, point.timing, than.timing) for point in sweep.points if point is not than]
    return none_faster(gains, "other setting that was timed")


def recommended(device: Device, sweep: Sweep) -> Point:
    chosen = sweep.points[0]
    better = (point for point in sweep.points if faster(device, point.timing, chosen.timing))
    return min(better, key=lambda point: point.timing.seconds, default=chosen)


def about_common_setting(device: Device, sweep: Sweep) -> str:
    opening = "Labs commonly use blocks of 16 threads and 4,096 rows (32 KB) of shared memory"
    if not (common := sweep.at(COMMON_SETTING)):
        return f"{opening}, which this device does not allow."
    chosen, best = sweep.points[0], recommended(device, sweep)
    text = [f"{opening}. With that setting, this walk takes {duration(common.timing.seconds)} (measured)."]
    if device.kind == "gpu":
        if idle := idle_lanes(device, common.kernel.threads):
            text.append(f"Such a block leaves {idle:.0%} of its warp's {device.lanes} lanes idle (predicted).")
        if fit := common.kernel.occupancy:
            held = f"at most {fit.blocks}" if common.kernel.registers is None else fit.blocks
            text.append(f"A compute unit holds {held} of them, limited by {fit.limit}:")
            text.append(f"{fit.share:.0%} occupancy (predicted).")
    if not faster(device, best.timing, common.timing):
        best = min(
            sweep.points, key=lambda point: (not faster(device, point.timing, common.timing), point.timing.seconds)
        )
    if not faster(device, best.timing, common.timing):
        return " ".join([*text, _none_faster(device, sweep, common)])
    text.append(f"Use {best.name} instead: it is {compared(device, best.timing, common.timing)} (measured).")
    for key, value in COMMON_SETTING.items():
        if (ablation := sweep.at({key: value})) and ablation is not chosen and ablation is not common:
            change = compared(device, ablation.timing, chosen.timing)
            text.append(f"With only {key}={value}, against dispatch's choice: {change} (measured).")
    return " ".join(text)


def table(device: Device, sweep: Sweep) -> Table:
    chosen, on_gpu = sweep.points[0], device.kind == "gpu"
    points = sorted(sweep.points, key=lambda point: point.position)
    header = ["setting", "threads", "shared memory", "time (measured)", "against dispatch's"]
    rows = [
        [
            point.name,
            str(point.kernel.threads),
            format_bytes(point.kernel.shared_bytes),
            time_text,
            "dispatch's choice" if point is chosen else compared(device, point.timing, chosen.timing),
            *([f"{idle_lanes(device, point.kernel.threads):.0%}", point.kernel.occupancy_text] if on_gpu else []),
        ]
        for point, time_text in zip(points, durations([point.timing.seconds for point in points]), strict=True)
    ]
    predicted = ["idle lanes (predicted)", "occupancy (predicted), and its limit"] if on_gpu else []
    return Table(header + predicted, rows, header[1:4] + predicted[:1])


def charts(device: Device, sweep: Sweep) -> list[Chart]:
    """Plot time against threads and against shared memory, with a curve through each centre."""
    chosen, drawn = sweep.points[0], []
    names = swept(chosen.config)
    for axis, (subject, unit) in enumerate([("block size", "threads"), ("shared memory", "KB")]):
        fixed, series = names[1 - axis], []
        for value in dict.fromkeys(centre.config[fixed] for centre in sweep.centres):
            line = sorted(
                (p.position[axis], Measurement.of(device, p.timing)) for p in sweep.points if p.config[fixed] == value
            )
            x, y, noise = map(list, zip(*((x, 1e3 * m.seconds, m.noise) for x, m in line), strict=True))
            series.append(Series(f"{fixed}={value}, measured", x, y, noise=noise))
        marks = [
            Mark(centre.position[axis], 1e3 * centre.timing.seconds, text)
            for centre, text in zip(sweep.centres, ("dispatch's choice", "the common setting"), strict=False)
        ]
        if any(len(curve.x) > 1 for curve in series):
            title = f"{chosen.config['variant']}: time against {subject}, as {names[axis]} varies"
            drawn.append(Chart(title, f"{subject} ({unit})", "time (ms)", series, marks, True, len(series) > 1))
    return drawn


def sweep_section(device: Device, title: str, opening: Sequence[str], sweep: Sweep) -> Section:
    parts: list[str | Table | Chart] = [*opening, advice(device, sweep), table(device, sweep), *charts(device, sweep)]
    if device.kind != "gpu":
        parts.append(
            "On a CPU, idle lanes and occupancy do not apply as on a GPU: a core runs one block at a time, "
            "and shared memory is ordinary memory in its cache."
        )
    return Section(title, [*parts, *omissions(sweep.left_out)])


def _measure(setup: Setup, problem: SimilarityProblem, deadline: float) -> Sweep:
    family, device, _ = setup
    harness = setup.harness(problem)
    chosen = setup.choose(problem, harness.sizes).config
    variant = family.variant(device, problem, chosen)
    configs = {name_of(c): c for c in experiments(chosen, {key: variant.choices(key) for key in swept(chosen)})}
    plans = {name: plan for name, config in configs.items() if (plan := family.plan(device, problem, config))}
    candidates = [Candidate(name, p, functools.partial(checked_timer, harness, p)) for name, p in plans.items()]
    required = sum(configs[name] in (chosen, chosen | COMMON_SETTING) for name in plans)
    on_gpu, now = device.kind == "gpu", time.monotonic()
    timed_by = now + (deadline - now) * (_TIMING_FRACTION if on_gpu else 1)
    timings, left_out = comparison.time_candidates(device, candidates[:required], candidates[required:], timed_by)
    compiled_by = max(deadline, time.monotonic() + 1) if on_gpu else 0
    found = resources(device, [plans[name] for name in timings], harness.sizes, compiled_by, only=variant.name)
    return Sweep([Point(configs[name], timings[name], k) for name, k in zip(timings, found, strict=True)], left_out)


def _data(device: Device, problem: SimilarityProblem, sweep: Sweep) -> dict[str, object]:
    points = [
        {
            "config": point.config,
            "measured": {"seconds": point.timing.seconds, "spread": point.timing.spread},
            "kernel": point.kernel.data,
            "idle_lanes": idle_lanes(device, point.kernel.threads) if device.kind == "gpu" else None,
        }
        for point in sweep.points
    ]
    best = recommended(device, sweep).config
    return {"samples": problem.samples, "points": points, "recommended": best, "left_out": sweep.left_out}


def explain_similarity(setup: Setup, problem: SimilarityProblem, budget: float) -> Findings:
    start, device = time.monotonic(), setup.device
    require_memory(device, problem.array_bytes)
    family, walks = cast(Similarity, setup.family).with_walks(device, [problem])
    setup = setup._replace(family=family)
    choice = setup.choose(problem)
    winner, sections = str(choice.config["variant"]), []
    data: dict[str, object] = {"walk": None, "winner": None}

    for walk in walks:
        fraction = _WALK_FRACTION if winner in _SWEPT and winner != "walk" else 1
        sweep = _measure(setup, walk, start + fraction * budget)
        opening = [f"Each pair of {walk.samples} samples walks the tree.", about_common_setting(device, sweep)]
        sections.append(sweep_section(device, "The walk", [" ".join(opening)], sweep))
        data["walk"] = _data(device, walk, sweep)
    if not walks:
        reason = "This tree is too deep for the walk: its rounding errors could add up."
        is_meta_storms = family.collection(problem).metric == META_STORMS
        sections.append(Section("The walk", [reason if is_meta_storms else "The walk computes only Meta-Storms."]))

    opening = [f"For {problem.samples} samples dispatch uses `{winner}`."]
    if choice.origin != "exact":
        opening.append(f"It is not tuned for this table. To tune it: {setup.tuning_command(problem)}")
    if winner == "walk" or winner not in _SWEPT:
        remark = "That is the kernel above." if winner == "walk" else "It has no block size or shared memory to set."
        sections.append(Section("The winner", [" ".join([opening[0], remark, *opening[1:]])]))
    elif walks and time.monotonic() > start + budget:
        sections.append(Section("The winner", [" ".join(opening), *omissions({"its experiments": comparison.NO_TIME})]))
    else:
        sweep = _measure(setup, problem, start + budget)
        sections.append(sweep_section(device, "The winner", [" ".join(opening)], sweep))
        data["winner"] = _data(device, problem, sweep)
    return Findings(f"Similarity of {problem}", sections, data)
