"""Finds the multiple that a GEMM's rows should have, by misaligning a fast size."""

from typing import Any, NamedTuple

from autotune.kernels.expr import round_up
from autotune.kernels.gemm.problem import GemmProblem
from autotune.study.explain.breakdown import MIN_DROP, Measure
from autotune.study.explain.cases import Case, contiguous_sides
from autotune.study.explain.experiments import Cases, Run, Runner
from autotune.study.findings import Section, Table
from autotune.study.outcomes import Ratio, percent_above

MULTIPLES = (1, 2, 4, 8, 16, 32)  # elements


class AlignmentEffect(NamedTuple):
    """The effect of misaligning a fast size's leading dimensions or row lengths."""

    kept: dict[int, Ratio]  # the fraction of the speed that is left at an odd multiple of so many elements

    @property
    def losses(self) -> dict[int, Ratio]:
        return {elements: share for elements, share in self.kept.items() if share.is_below}

    @property
    def elements(self) -> int:
        """The multiple that best separates the slow cases from the fast ones, or else the first past all slow ones."""
        shares = list(self.kept.values())
        gaps = [
            (min(x.low for x in shares[at:]) - max(x.high for x in shares[:at]), n)
            for at, n in enumerate(self.kept)
            if at
        ]
        gap, elements = max(gaps, default=(0, 1))
        return elements if gap > MIN_DROP and self.losses else 2 * max(self.losses, default=0) or 1

    def describe(self, what: str, itemsize: int) -> str:
        if self.losses:
            worst = min(x.value for x in self.losses.values())
            after = [x.value for n, x in self.losses.items() if n >= self.elements]
            left = f", which still lose up to {1 - min(after):.0%}" if after else ""
            cure = f"make them multiples of {self.elements} ({self.elements * itemsize} bytes){left}"
            return f"misaligned {what} lose up to {1 - worst:.0%} of the speed, so {cure}"
        if any(share.outcome == "too noisy" for share in self.kept.values()):
            return f"it is too noisy to tell whether misaligned {what} lose speed"
        bound = max(0, *(1 - share.low for share in self.kept.values()))
        return f"misaligned {what} lose no speed, to within {percent_above(bound)}"


def alignment_runs(runner: Runner, problem: GemmProblem) -> dict[str, list[Run]]:
    """Pads the rows at the same sizes, and shortens them at the same leading dimensions. Neither adds a tile."""
    sides = {name: round_up(side, 2 * MULTIPLES[-1]) for name, side in contiguous_sides(problem).items()}
    whole = Case.of(problem, **sides)

    def padded(shift: int) -> Case:
        return Case.of(whole.problem, lambda length: length + shift)

    def shortened(shift: int) -> Case:
        return Case.of(problem, lambda length: length + shift, **{name: side - shift for name, side in sides.items()})

    changes = {"leading dimensions": padded, "row lengths": shortened}
    if problem.epilogue.is_gated:  # whose width must stay even
        del changes["row lengths"]
    return {name: [Run(runner, change(shift)) for shift in (0, *MULTIPLES)] for name, change in changes.items()}


def alignment_effects(measure: Measure, runner: Runner, problem: GemmProblem) -> dict[str, AlignmentEffect]:
    found = {}
    for name, runs in alignment_runs(runner, problem).items():
        base, *changed = measure(runs)
        if base and any(changed):
            found[name] = AlignmentEffect({by: base.over(m) for by, m in zip(MULTIPLES, changed, strict=True) if m})
    return found


def _cell(share: Ratio | None) -> str:
    marks = {"different": "", "no difference": " =", "too noisy": " ?"}
    return f"{share.value:.0%}{marks[share.outcome]}" if share else ""


def multiples_runs(fast: GemmProblem) -> list[Run]:
    return [run for runner in ("fixed", "vendor") for runs in alignment_runs(runner, fast).values() for run in runs]


def multiples_section(cases: Cases, fast: GemmProblem) -> tuple[Section, dict[str, Any]]:
    runners: dict[str, Runner] = {"the fixed kernel": "fixed", cases.vendor or "": "vendor"}
    found = {name: each for name, runner in runners.items() if (each := alignment_effects(cases, runner, fast))}
    m, n, k = cases.tiling[:3]
    multiples = f"M is a multiple of {m} and N of {n}" + (f", and K of {k}" if k > 1 else "")
    sentences = [f"The fixed kernel wastes nothing on edges when {multiples}."]
    rows, quiet, data = list[tuple[str, ...]](), [], dict[str, Any]()
    for name, each in found.items():
        said = "; ".join(effect.describe(what, fast.itemsize) for what, effect in each.items())
        sentences.append(f"For {name}, {said} ({cases.basis}).")
        for what, effect in each.items():
            quiet += [len(rows)] * all(share.outcome == "no difference" for share in effect.kept.values())
            rows.append((name, what, *(_cell(effect.kept.get(elements)) for elements in MULTIPLES)))
            kept = {elements: share.value for elements, share in effect.kept.items()}
            data.setdefault(name, {})[what] = {"elements": effect.elements, "kept": kept}
    header = ("kernel", "changed", *(f"x{elements}" for elements in MULTIPLES))
    caption = (
        "The speed that a fast size keeps when one thing is changed to an odd multiple of so many elements. "
        "The mark = is for no difference, and ? for too noisy to tell."
    )
    return Section("Which multiple matters", [*sentences, Table(header, rows, header[2:], quiet, caption)]), data
