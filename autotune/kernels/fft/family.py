"""The FFT family: its variants, limits and edge cases."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.backends.interface import Context
from autotune.errors import InputError, TooLargeError
from autotune.kernels.family import Family, dtype_name
from autotune.kernels.fft.convolution.problem import ConvolutionProblem
from autotune.kernels.fft.lanes import Lanes
from autotune.kernels.fft.numbers import largest_prime
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.reference import FftHarness
from autotune.kernels.fft.stockham import Stockham
from autotune.kernels.space import Config, Variant

_EDGE_CASE_BYTES, _EDGE_CASE_BATCH = 2**22, 2**12
_MAX_BLUESTEIN_LENGTH, _LARGE_PRIME = 2**26, 509
_TABLE_BYTES = 16  # host bytes needed to compute Bluestein's tables, per byte of the axis
_ALIASES = {"dct": "dct2", "dst": "dst2", "fft": ""}
_FRAMES_PER_SAMPLE = 4  # that overlap, unless `hop` is given
_listed_defaults = functools.lru_cache(maxsize=1024)(Family.listed_defaults)

P = TypeVar("P", FftProblem, ConvolutionProblem)


class PassFamily(Family[P]):
    """The base of the families whose kernels are FFT passes. Their cost model takes numbers, not expressions."""

    most_slowdown: ClassVar[float] = 1.4  # the limit on a reused winner's predicted time, over the default's

    def require(self, device: Device, problem: P) -> None:
        if problem.real_dtype == "float64" and "float64" not in device.features:
            raise InputError(f"{device.name} has no float64")

    def peak(self, device: Device, problem: P) -> float:
        return device.peak(problem.real_dtype)

    def rounded(self, problem: P) -> P:
        return problem.rounded

    def listed_defaults(
        self, device: Device, problem: P, variant_type: type[Variant], *, first_only: bool
    ) -> list[Variant]:
        """Caches the defaults, which take milliseconds to find: a program may vary its batch or length per call."""
        return _listed_defaults(self, device, problem, variant_type, first_only=first_only)

    def carries_over(self, device: Device, problem: P, config: Config) -> bool:
        """Whether another problem's winner is predicted to be fast enough for this one.

        The winner for a single transform can be twice as slow as the best config on a batch of thousands.
        """
        default, _ = self.default(device, problem)
        seconds, default_seconds = (self.variant(device, problem, c).estimate() for c in (config, default))
        return bool(seconds < self.most_slowdown * default_seconds)


class Fft(PassFamily[FftProblem]):
    name = "fft"
    problem_type = FftProblem
    variants = (Stockham, Lanes)

    def problem(
        self,
        size: int | Sequence[int],
        dtype: Any = None,
        batch: int = 1,
        inner: int = 1,
        transform: str = "",
        hop: int | None = None,
        power: float | None = None,
        **unknown: Any,
    ) -> FftProblem:
        if unknown:
            raise InputError(
                f"fft has no option {min(unknown)!r}; it has dtype, batch, inner, transform, hop and power"
            )
        try:
            shape = tuple(map(operator.index, size if isinstance(size, Iterable) else [size]))
            batch, inner = operator.index(batch), operator.index(inner)
        except TypeError:
            raise InputError(
                f"an FFT's lengths, batch and inner must be integers; got {size!r}, {batch!r} and {inner!r}"
            ) from None
        transform = str(transform or "").lower()
        transform = _ALIASES.get(transform, transform)
        if hop is None:
            hop = max(1, min(shape, default=1) // _FRAMES_PER_SAMPLE) if transform == "stft" else 0
        if not isinstance(hop, Integral) or power not in (None, 1, 2):
            raise InputError(f"`hop` is an integer, and `power` is None, 1 or 2; got {hop!r} and {power!r}")
        dtype = dtype_name(dtype, "float32" if transform else "complex64")
        return FftProblem(shape, batch, dtype, inner, transform, int(hop), int(power or 0))

    def require(self, device: Device, problem: FftProblem) -> None:
        super().require(device, problem)
        if any(n > _MAX_BLUESTEIN_LENGTH and largest_prime(n) > _LARGE_PRIME for n in problem.complex_lengths):
            needed = _TABLE_BYTES * problem.point_bytes * max(problem.complex_lengths)
            raise TooLargeError(
                f"a length with a prime factor above {_LARGE_PRIME} is limited to 2^26; "
                f"the tables for {problem.size} would take {needed:,} bytes to compute"
            )

    def harness(self, context: Context, problem: FftProblem) -> FftHarness:
        return FftHarness(context, problem)

    def stored_forms(self, problem: FftProblem) -> Sequence[FftProblem]:
        return [problem.forward]

    def edge_cases(self, problem: FftProblem, config: Config) -> Iterator[FftProblem]:
        """Tests both directions at batch 1, and at an odd batch that ends in a partial tile and wraps ring buffers."""
        item_bytes = max(problem.array_bytes) // problem.batch
        ring_bytes = 4 * int(config.get("lag", 0)) * 2**20
        many = min((_EDGE_CASE_BYTES + ring_bytes) // item_bytes, _EDGE_CASE_BATCH) + 2
        batches = (1, many | 1) if item_bytes <= 4 * _EDGE_CASE_BYTES else (1,)
        forward = [replace(problem, batch=batch) for batch in batches]
        yield from dict.fromkeys([*forward, *(case.inverse for case in forward)])


FFT = Fft()
