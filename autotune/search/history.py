"""`autotune.trials`: what the search has tried, from its logs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from autotune.backends.device import Device
from autotune.backends.discovery import DeviceLike
from autotune.errors import InputError
from autotune.kernels.families import family_named, problems_named
from autotune.kernels.family import Family
from autotune.kernels.space import Config, fingerprint
from autotune.paths import PathLike, tuned_folder
from autotune.search.log import Stage, TrialLog
from autotune.store.table import Table


class Trial(NamedTuple):
    problem: Any
    config: Config
    seconds: float | None  # None if it failed
    status: Literal["correct"] | Stage
    failure: str | None  # the reason


def trials(
    family: PathLike | object,
    sizes: Iterable[Any] | None = None,
    dtype: Any = None,
    device: DeviceLike = None,
    tuned: PathLike | None = None,
    **options: Any,
) -> list[Trial]:
    """Every config that tuning has tried on this machine, in order. The arguments are those of `autotune.tune`.

    With no `sizes`, it gives those of every problem in the table. Each trial has `.problem`, `.config`, `.seconds`,
    `.status` ("correct", "compile", "runtime", "timeout" or "correctness") and `.failure`.
    """
    named = family_named(family)
    on = named.select(device)
    if sizes is not None or (named.default_size is not None and (dtype is not None or options)):
        named, problems = problems_named(named, sizes, dtype=dtype, **options)
    elif dtype is not None or options:
        raise InputError("`dtype` and the other problem options go with `sizes`")
    else:
        problems = tuned_problems(named, on, tuned_folder(tuned))
    return logged_trials(named, on, problems)


def tuned_problems(family: Family[Any], device: Device, root: Path) -> list[Any]:
    """Lists the table's problems, and that of the kernel's default size, whose every trial may have failed."""
    default = [] if family.default_size is None else [family.problem(family.default_size)]
    return [*(entry.problem for entry in Table(root, device.key, family).read()), *default]


def logged_trials(family: Family[Any], device: Device, problems: Sequence[Any]) -> list[Trial]:
    """Reads the problems' trials from their logs. A config that was logged twice has its latest outcome."""
    found = []
    for problem in dict.fromkeys(problems):
        for record in {fingerprint(r.config): r for r in TrialLog(family, device, problem).read()}.values():
            status: Any = "correct" if record.seconds else record.stage or "runtime"
            found.append(Trial(problem, record.config, record.seconds, status, record.failure))
    return found
