"""`autotune.load`."""

from collections.abc import Sequence
from typing import Any

from autotune.backends.discovery import DeviceLike, select
from autotune.backends.interface import require_memory
from autotune.errors import Error, InputError
from autotune.kernels.families import family_named
from autotune.paths import PathLike, tuned_folder
from autotune.runtime.fft import FftKernel
from autotune.runtime.gemm import GemmKernel
from autotune.runtime.kernel import Kernel
from autotune.store import dispatch


def _kernel_type(family: str) -> type[Kernel]:
    if family in ("gemm", "fft"):
        return GemmKernel if family == "gemm" else FftKernel
    from autotune.runtime.own import OwnKernel  # which a first call of those two should not wait for

    return OwnKernel


def load(
    family: PathLike,
    size: int | Sequence[int] | None = None,
    dtype: Any = None,
    device: DeviceLike = None,
    tuned: PathLike | None = None,
    require: str | None = None,
    **options: Any,
) -> Kernel:
    """The best known kernel for one problem. It never tunes; `require="exact"` raises if that very problem is untuned.

    `options` are the family's problem options: for GEMM, `precision`, `layout` and `batch`.
    An FFT has `batch` and `inner`, and also takes `inverse` and `norm`. Similarity takes no size, but `tree` and
    the other options of `autotune.distances`. The family may also be the file of a kernel of your own.
    """
    if require not in (None, "exact"):
        raise InputError(f"`require` is None or 'exact'; got {require!r}")
    kind = family_named(family)
    if kind.name == "similarity":
        from autotune.runtime.distances import SimilarityKernel  # which imports SciPy

        options |= {name: value for name, value in {"size": size, "dtype": dtype}.items() if value is not None}
        return SimilarityKernel.on_tree(device, tuned, require, **options)
    if size is None:
        raise InputError(f"loading {kind.name} needs a size")
    kernel = _kernel_type(kind.name)
    manner = {name: options.pop(name) for name in kernel.call_options if name in options}
    problem = kind.problem(size, dtype=dtype, **options)
    home, root = select(device), tuned_folder(tuned)
    require_memory(home, problem.array_bytes)
    choice = dispatch.choose(kind, home, problem, root)
    if require and choice.origin != require:
        command = dispatch.tuning_command(kind, home, problem)
        raise Error(f"{root} has no exact entry for {problem} on {home.name}. To tune it: {command}")
    if choice.origin == "default":
        dispatch.warn_untuned(kind, home, problem, root)
    return kernel(kind, home, problem, choice, root, **manner)
