"""Fits GEMM's GPU cost models to recorded timings, with no GPU: `python benchmarks/fit_costs.py [TIMINGS] [--write]`.

It starts from the coefficients in `autotune/kernels/coefficients.py`, and minimises a robust loss on the logarithm of
predicted over measured time. Every fifth shape is held out, and the errors that it prints are on those. A weak prior
keeps a coefficient where it is unless the timings bear on it. After `--write`, see what `dispatch_replay.py` says.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from timings import H100_TIMINGS, Timed, read_timings

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.backends.targets import TARGETS, target
from autotune.kernels import coefficients
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.operand import Shape
from autotune.store.selector import without_sizes

GROUPS = (coefficients.Waves, coefficients.Packing, coefficients.Tiled, coefficients.Mma, coefficients.Wgmma)
GROUPS += (coefficients.ClusterK, coefficients.FewRows)
GROUPS += (coefficients.WeightOnly, coefficients.WeightOnlyMma, coefficients.WeightOnlyWgmma)
# These enter step functions, which have no gradient.
FIXED = {"spare_registers", "prefetch_registers", "stranded", "stranded_by_three"}
FITTED = [(group, name) for group in GROUPS for name in vars(group) if name[0] != "_" and name not in FIXED]
OUTLIER = 0.1  # the log error beyond which the loss is linear
PRIOR = 0.3  # the residual for a coefficient that moves by a factor of e


class Measurements:
    """Timings as NumPy columns, grouped by variant and form, so that one call of a model predicts thousands."""

    def __init__(self, device: Device, shapes: list[Timed]) -> None:
        rows = defaultdict(list)
        for problem, _, times in shapes:
            for config, time in times:
                rows[config["variant"], without_sizes(GEMM, problem)].append((config, problem.shape, time * 1e-6))
        kinds, self.device, self.groups = {kind.name: kind for kind in GEMM.variants}, device, []
        for (name, form), group in rows.items():
            configs, sizes, seconds = zip(*group, strict=True)
            parameters = kinds[name].parameters.values()
            values = {p.name: np.array([c.get(p.name, p.values[0]) for c in configs]) for p in parameters}
            self.groups.append((kinds[name](device, form, values), Shape(*np.array(sizes).T), np.array(seconds)))

    def log_errors(self) -> dict[str, np.ndarray]:
        """Gives them by variant, under the coefficients as they now are."""
        errors = defaultdict(list)
        for variant, shape, seconds in self.groups:
            errors[variant.name].append(np.log(variant.seconds(shape) / seconds))
        return {name: np.concatenate(parts) for name, parts in errors.items()}

    def median_errors(self) -> dict[str, float]:
        return {name: float(np.expm1(np.median(abs(errors)))) for name, errors in self.log_errors().items()}


def fit(measurements: Measurements, steps: int, groups: Sequence[type] = GROUPS) -> None:
    """Sets the fitted values, to three digits, on those classes of coefficients."""
    free = [(group, name) for group, name in FITTED if group in groups]
    start = np.array([getattr(group, name) for group, name in free], float)

    def assign(values: np.ndarray) -> None:
        for (group, name), value in zip(free, values.tolist(), strict=True):
            setattr(group, name, value)

    def residuals(log_factors: np.ndarray) -> np.ndarray:
        assign(start * np.exp(log_factors))
        return np.concatenate([*measurements.log_errors().values(), PRIOR * log_factors])

    found = least_squares(residuals, np.zeros(len(start)), loss="soft_l1", f_scale=OUTLIER, max_nfev=steps)
    assign(np.array([float(f"{value:.3g}") for value in start * np.exp(found.x)]))


def rewritten(source: str) -> str:
    """The source of `coefficients.py` with the values as they now are."""
    for group, name in FITTED:
        line = rf"(class {group.__name__}:.*?\n    {name} = )\S+"
        source = re.sub(line, rf"\g<1>{getattr(group, name)!r}", source, count=1, flags=re.DOTALL)
    return source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", nargs="?", type=Path, default=H100_TIMINGS)
    parser.add_argument("--device", default="h100", help="the target, or the device here, that was timed")
    parser.add_argument("--steps", type=int, default=12, help="of the optimiser")
    parser.add_argument("--only", nargs="+", choices=[group.__name__ for group in GROUPS], help="the classes to fit")
    parser.add_argument("--write", action="store_true", help="rewrite coefficients.py")
    options = parser.parse_args()
    device = target(options.device) if options.device in TARGETS else select(options.device)
    shapes = read_timings(options.timings)
    held_out = Measurements(device, shapes[4::5])
    before = held_out.median_errors()
    groups = [group for group in GROUPS if not options.only or group.__name__ in options.only]
    fit(Measurements(device, [shape for i, shape in enumerate(shapes) if i % 5 != 4]), options.steps, groups)
    for name, error in held_out.median_errors().items():
        print(f"{name}: the median error was {before[name]:.1%}, and is now {error:.1%}")
    if options.write:
        path = Path(coefficients.__file__)
        path.write_text(rewritten(path.read_text("utf-8")), "utf-8")
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()
