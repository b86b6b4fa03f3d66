"""What happened to a GEMM, in sentences."""

from autotune.kernels.gemm.problem import GemmProblem
from autotune.study.explain.anatomy import ALIGNMENT, PADDING, STRIDES, WAVE, Experiment, Multiple
from autotune.study.explain.cases import CACHE_LINE, Case, Tiling

_LINES = {True: "rows", False: "columns"}


def size(problem: GemmProblem) -> str:
    return "x".join(map(str, problem.shape[:3]))


def micros(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-3 else 0}f} us"


def gain(ratio: float, noise: float) -> str:
    return "within the noise" if abs(ratio - 1) <= noise else f"{ratio:.2f}x"


def pitches(case: Case) -> str:
    """Those that are padded."""
    dense = Case.of(case.problem).pitches
    return ", ".join(f"ld{name}={ld}" for name, ld, own in zip("abc", case.pitches, dense, strict=True) if ld != own)


def change(experiment: Experiment) -> str:
    after = experiment.after
    return {
        ALIGNMENT: f"the same size with {pitches(after)}",
        STRIDES: f"the same size with {pitches(after) or 'no padding'}",
        PADDING: f"{size(after.problem)}, in whole tiles",
        WAVE: f"{size(after.problem)}, in fuller waves",
    }[experiment.cause]


def evidence(experiment: Experiment) -> str:
    return f"{change(experiment)}: {gain(experiment.gain, experiment.noise)}"


def _edges(problem: GemmProblem, tiling: Tiling) -> str:
    facts = [
        f"{side} {name} need {count} {piece}{'s' * (count > 1)} of {tile}; the last is {side % tile}/{tile} full."
        for side, tile, count, name, piece in zip(
            problem.shape[:3],
            tiling[:3],
            tiling.counts(problem),
            ("rows", "columns", "terms"),
            ("tile", "tile", "step"),
            strict=True,
        )
        if side % tile
    ]
    return " ".join(facts)


def _waves(problem: GemmProblem, tiling: Tiling) -> str:
    full, rest = divmod(tiles := tiling.tiles(problem), tiling.wave)
    waves = f"{full} full wave{'s' * (full > 1)} and " * (full > 0)
    return f"The device works on {tiling.wave} tiles at a time, so {tiles} are {waves}one wave of only {rest}."


def _alignment(problem: GemmProblem) -> str:
    facts = [
        f"{name.upper()}'s {_LINES[problem.row_major(name)]} are {problem.lines(name)[1] * problem.itemsize:,} bytes"
        for name in "abc"
        if name not in problem.aligned
    ]
    return f"{', '.join(facts)} long. That is no multiple of 16, which rules out the widest loads and stores."


def happened(cause: str, problem: GemmProblem, tiling: Tiling) -> str:
    if cause == STRIDES:
        return (
            f"Lines that are not an odd multiple of {CACHE_LINE} bytes apart either straddle cache lines "
            "or crowd into few of the cache's sets."
        )
    return _alignment(problem) if cause == ALIGNMENT else (_edges if cause == PADDING else _waves)(problem, tiling)


def multiple(name: str, found: Multiple, itemsize: int) -> str:
    if found.elements == 1:
        return f"For {name}, no leading dimension is slower than a multiple of 64 beyond the noise (measured)."
    instead = ", not of 32" * (found.elements != 32)
    return (
        f"For {name}, leading dimensions should be multiples of {found.elements} ({found.elements * itemsize} bytes)"
        f"{instead}: with nothing else changed, it keeps {min(found.kept.values()):.0%} of its speed at worst, and "
        f"{found.kept.get(found.elements, 1):.0%} at an odd multiple of {found.elements} (measured)."
    )


def tile_multiples(tiling: Tiling) -> str:
    steps = f", and K of {tiling.k}" * (tiling.k > 1)
    return f"The fixed kernel wastes nothing on edges when M is a multiple of {tiling.m} and N of {tiling.n}{steps}."
