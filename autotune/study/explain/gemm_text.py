"""The sentences that a GEMM's explanations share."""

from autotune.kernels.gemm.problem import GemmProblem
from autotune.study.explain import breakdown
from autotune.study.explain.breakdown import Breakdown, Experiment
from autotune.study.explain.cases import CACHE_LINE, Case, Tiling
from autotune.study.findings import Section

_MAJOR = {True: "rows", False: "columns"}


def size(problem: GemmProblem) -> str:
    return "x".join(map(str, problem.shape[:3]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def micros(seconds: float) -> str:
    decimals = 2 if 5e-9 <= abs(seconds) < 5e-8 else 1 if seconds < 1e-3 else 0
    return f"{seconds * 1e6:z,.{decimals}f} us"


def padding(case: Case) -> str:
    """Lists the leading dimensions that are padded."""
    dense = Case.of(case.problem).lds
    return ", ".join(f"ld{name}={ld}" for name, ld, own in zip("abc", case.lds, dense, strict=True) if ld != own)


def change(experiment: Experiment) -> str:
    after = experiment.after
    return {
        breakdown.ALIGNMENT: f"rows padded to {padding(after)}",
        breakdown.LENGTHS: f"{size(after.problem)}, whose rows also end on 16 bytes",
        breakdown.STRIDES: f"rows staggered on cache lines by {padding(after) or 'no padding'}",
        breakdown.QUANTIZATION: f"{size(after.problem)}, which usual tiles divide",
        breakdown.PADDING: f"{size(after.problem)}, in whole tiles",
        breakdown.WAVE: f"{size(after.problem)}, in fuller waves",
        **dict.fromkeys(breakdown.PASSES.values(), "that pass left out"),
    }[experiment.cause]


def gain(experiment: Experiment) -> str:
    is_amortized = experiment.is_amortized and experiment.gain.is_above
    return f"{experiment.gain}{', mostly from amortized overhead' * is_amortized}"


def evidence(experiment: Experiment) -> str:
    return f"{change(experiment)}: {gain(experiment)}"


def losses(slow: Breakdown, fast: Breakdown) -> str:
    """Lists the parts of a loss that exceed the noise, the largest first."""
    parts = sorted((part for part in breakdown.split_loss(slow, fast) if part.is_loss), key=lambda part: -part.loss)
    shown = {cause: f" ({evidence(experiment)})" for cause, experiment in slow.experiments.items()}
    if slow.tiling and fast.tiling:
        shown[breakdown.OTHER_TILE] = f" ({slow.tiling.m}x{slow.tiling.n} in place of {fast.tiling.m}x{fast.tiling.n})"
    return "; ".join(f"{part.cause} {micros(part.loss)}{shown.get(part.cause, '')}" for part in parts)


def _edges(problem: GemmProblem, tiling: Tiling) -> str:
    names = ("row", "tile"), ("column", "tile"), ("term", "K iteration")
    return " ".join(
        f"{counted(side, name)} need{'s' * (side == 1)} {counted(count, unit)} of {tile}; "
        f"the last is {side % tile}/{tile} full."
        for side, tile, count, (name, unit) in zip(problem.shape, tiling, tiling.counts(problem), names, strict=False)
        if side % tile
    )


def _waves(problem: GemmProblem, tiling: Tiling) -> str:
    full, rest = divmod(tiles := tiling.tiles(problem), tiling.wave)
    waves = (
        f"so {tiles} are {counted(full, 'full wave')} and one wave of only {rest}" if full else f"and has only {rest}"
    )
    split = " The kernel splits those along K for the idle units, which wins back only a part." if tiling.splits else ""
    return f"The device works on {tiling.wave} tiles at a time, {waves}.{split}"


def _alignment(problem: GemmProblem) -> str:
    lengths = {x: problem.stored_shape(x)[1] * x.itemsize for x in problem.operands if not x.aligned}
    facts = [f"{x.name.upper()}'s {_MAJOR[x.row_major]} are {n:,} bytes long" for x, n in lengths.items()]
    return f"{', '.join(facts)}. That is no multiple of 16, which rules out the widest loads and stores."


def mechanism(cause: str, problem: GemmProblem, tiling: Tiling) -> str:
    if cause == breakdown.LAUNCH:
        return "Starting and ending a kernel takes the same time at any size, so it weighs more on a smaller product."
    if cause == breakdown.MEMORY:
        return "All of B is read however few rows A has, so further rows cost little until arithmetic is the limit."
    if cause == breakdown.STRIDES:
        return (
            f"Rows that are not an odd multiple of {CACHE_LINE} bytes apart either straddle cache lines "
            "or crowd into few of the cache's sets."
        )
    if cause == breakdown.ALIGNMENT:
        return _alignment(problem)
    return _edges(problem, tiling) if cause == breakdown.PADDING else _waves(problem, tiling)


_TERMS = (
    "A tile is the part of the result, C, that one block of threads computes; it costs as much if only one of its "
    "rows is inside C. A wave is the tiles that the device's compute units work on at once. A leading dimension (ld) "
    "is the distance from one row in memory to the next. Throughput is useful operations a second. The fixed kernel "
    "is one kernel that runs every size, and dispatch is what `autotune.gemm` runs. Split-K divides a tile's sum "
    "among blocks."
)
TERMS = Section("Terms", [_TERMS])
