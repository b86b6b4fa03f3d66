"""`autotune.load`."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from autotune.backends.discovery import DeviceLike
from autotune.errors import InputError, memory_errors
from autotune.kernels.families import family_named, registration
from autotune.paths import PathLike, tuned_folder
from autotune.runtime.kernel import Kernel


@memory_errors()
def load(
    family: PathLike | object,
    size: int | Sequence[int] | None = None,
    dtype: Any = None,
    device: DeviceLike = None,
    tuned: PathLike | None = None,
    require: str | None = None,
    **options: Any,
) -> Kernel:
    """The best known kernel for one problem. It never tunes; `require="exact"` raises if that very problem is untuned.

    `options` are the family's problem options: for GEMM, `precision`, `layout`, `batch`, `weights`, `activation`,
    `aligned`, `quantized`, `group`, `zero_point` and `activations`.
    An FFT has `batch` and `inner`, and also takes `inverse` and `norm`.
    A convolution takes its `filter`, and has `mode`, `batch` and `inner`.
    Similarity takes no size, but `tree` and the other options of `autotune.distances`; `against` stays on the device.
    The family may also be a kernel of your own, as a file, a dict or an object; `config` then names the one to run.
    """
    if require not in (None, "exact"):
        raise InputError(f"`require` is None or 'exact'; got {require!r}")
    found = family_named(family)
    kernel_type: type[Kernel] = resolve_name(registration(found).kernel)
    options |= {name: value for name, value in {"size": size, "dtype": dtype}.items() if value is not None}
    return kernel_type.load(found, device, tuned_folder(tuned), require == "exact", **options)
