"""The FFT problem: shape, batch, dtype and stride, and any other transform that is made of an FFT."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import msgspec

from autotune.backends.device import COMPLEX_DTYPE, ITEMSIZE, REAL_DTYPE
from autotune.errors import InputError
from autotune.kernels.expr import ceil_div
from autotune.kernels.fft import stft, trigonometric
from autotune.kernels.fft.callbacks import AxisTransform
from autotune.kernels.fft.passes import Layout, Pass, transform_passes
from autotune.kernels.fft.schedule import Axis, parse

DTYPES = ("complex64", "complex128", "float32", "float64")
MAX_LENGTH = 2**30
MAX_AXES = 8
TRANSFORMS = (*trigonometric.TRANSFORMS, "stft")
_MAX_COUNT = 2**40


class FftProblem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A batch of transforms over the middle axes of a dense array of shape `(batch, *shape, inner)`.

    With a real dtype, the spectrum keeps `n // 2 + 1` bins of the last of those axes.
    For `stft` the batch counts frames, which start every `hop` samples of a signal.
    """

    shape: tuple[int, ...]
    batch: int = 1
    dtype: str = "complex64"
    inner: int = 1
    transform: str = ""  # one of TRANSFORMS, in place of the DFT
    hop: int = 0
    power: int = 0  # of the magnitudes that `stft` gives in place of its bins, unless it is zero
    later_fields: ClassVar[tuple[str, ...]] = ("transform", "hop", "power")
    to_real: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not 1 <= len(self.shape) <= MAX_AXES or not all(1 <= n <= MAX_LENGTH for n in self.shape):
            raise InputError(f"an FFT has 1 to {MAX_AXES} axes, of lengths from 1 to 2^30; got {self.size}")
        if not (1 <= self.batch <= _MAX_COUNT and 1 <= self.inner <= _MAX_COUNT):
            raise InputError(f"`batch` and `inner` must be from 1 to 2^40; got {self.batch} and {self.inner}")
        if self.dtype not in DTYPES:
            raise InputError(f"unknown dtype {self.dtype!r} for an FFT; choose from {' '.join(DTYPES)}")
        if self.transform or self.hop or self.power:
            self._check_transform()

    def _check_transform(self) -> None:
        if self.transform not in ("", *TRANSFORMS):
            raise InputError(f"unknown transform {self.transform!r}; choose from dct dst {' '.join(TRANSFORMS)}")
        if self.transform == "stft":
            if len(self.shape) > 1 or self.inner > 1 or self.batch >= 2**31:
                raise InputError("`stft` has one size, which is a frame's length, no `inner`, and under 2^31 frames")
            if not 1 <= self.hop <= MAX_LENGTH or self.power not in (0, 1, 2):
                raise InputError(f"`hop` is from 1 to 2^30, and `power` 1 or 2; got {self.hop} and {self.power}")
        elif self.hop or self.power:
            raise InputError("`hop` and `power` are for the transform stft")
        elif not self.real:
            raise InputError(f"{self.transform} is tuned in float32 or float64; complex data has twice the `inner`")
        elif self.transform == "dct1" and min(self.shape) < 2:
            raise InputError("a DCT of type 1 needs at least two points")
        elif max(self.shape) > MAX_LENGTH // 4:
            raise InputError(f"a DCT or DST has at most 2^28 points along an axis; got {self.size}")

    def __str__(self) -> str:
        counts = [f"{name} {getattr(self, name)}" for name in ("batch", "inner") if getattr(self, name) != 1]
        counts += [f"{name} {getattr(self, name)}" for name in ("hop", "power") if getattr(self, name)]
        return " ".join(filter(None, [self.size, self.dtype, self.transform, "inverse" * self.to_real, *counts]))

    @property
    def size(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def options(self) -> str:
        default = FftProblem((1,))
        names = ("dtype", "batch", "inner", *self.later_fields)
        changed = [name for name in names if getattr(self, name) != getattr(default, name)]
        return " ".join([f"--size {self.size}", *(f"--{name} {getattr(self, name)}" for name in changed)])

    @property
    def sizes(self) -> dict[str, int]:
        signals = stft.sample_signals(self.shape[0], self.hop, self.batch)._asdict() if self.hop else {}
        return {"batch": self.batch} | signals

    @property
    def kind(self) -> object:
        return (self.dtype, self.transform) if self.transform else self.dtype

    @property
    def form(self) -> object:
        return self.shape, self.dtype, self.inner, self.to_real, self.transform, self.power

    @property
    def real(self) -> bool:
        return self.dtype in COMPLEX_DTYPE

    @property
    def real_dtype(self) -> str:
        return REAL_DTYPE.get(self.dtype, self.dtype)

    @property
    def point_bytes(self) -> int:
        return 2 * ITEMSIZE[self.real_dtype]

    @property
    def is_trigonometric(self) -> bool:
        return self.transform in trigonometric.TRANSFORMS

    @property
    def spectrum_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] // 2 + 1) if self.real and not self.is_trigonometric else self.shape

    @property
    def out_dtype(self) -> str:
        """The dtype of the forward transform's output."""
        return self.real_dtype if self.is_trigonometric or self.power else COMPLEX_DTYPE[self.real_dtype]

    def along(self, dim: int) -> AxisTransform:
        if self.is_trigonometric:
            return trigonometric.along_axis(self.transform, self.shape[dim])
        if self.transform:
            return stft.of_frames(self.shape[dim], self.real, self.power)
        if self.real and dim == len(self.shape) - 1:
            return AxisTransform("to_real" if self.to_real else "from_real", self.shape[dim])
        return AxisTransform("complex", self.shape[dim])

    @property
    def complex_lengths(self) -> tuple[int, ...]:
        """The length of the complex FFT along each axis."""
        return tuple(self.along(dim).complex_length for dim in range(len(self.shape)))

    @property
    def schedule_needed(self) -> str:
        return f"a schedule for {'x'.join(map(str, self.complex_lengths))} points"

    def passes(self, schedule: str) -> list[Pass]:
        axes = parse(schedule, self.complex_lengths)
        return [p for dim in self._axis_order for p in self.axis_passes(dim, axes[dim])] if axes else []

    @property
    def _axis_order(self) -> range:
        """The real axis is transformed first, or last in the inverse, so that the other axes have half the data."""
        return range(len(self.shape))[:: 1 if self.to_real else -1]

    def axis_passes(self, dim: int, axis: Axis) -> Iterator[Pass]:
        first, last, bins = dim == self._axis_order[0], dim == self._axis_order[-1], self.spectrum_shape
        intermediate = "spectrum" if self.to_real else "out"  # complex-to-real must not overwrite its input
        given, is_dft = self.shape if self.transform else bins, not self.transform
        source = Layout("x" if first else intermediate, given[dim], conjugates=first and is_dft)
        target = Layout("out" if last else intermediate, bins[dim], conjugates=last and is_dft, scaled=last)
        outer, inner = math.prod(bins[:dim]), math.prod(bins[dim + 1 :]) * self.inner
        return transform_passes(axis, self.along(dim), source, target, outer, inner)

    @property
    def operands(self) -> list[tuple[tuple[int, ...], str]]:
        """The shape and dtype of the input and of the output."""
        pairs = [(self.shape, self.dtype), (self.spectrum_shape, self.out_dtype)]
        x, out = [((self.batch, *shape, self.inner), dtype) for shape, dtype in pairs[:: -1 if self.to_real else 1]]
        if self.hop:
            x = (ceil_div(self.batch, self.sizes["frames"]), self.sizes["length"], 1), self.dtype
        return [x, out]

    @property
    def flops(self) -> float:
        """The conventional count: 5 N log₂ N for a complex transform, and half that for a real one."""
        points = math.prod(self.shape)
        return (2.5 if self.real else 5.0) * self.batch * self.inner * points * math.log2(max(points, 2))

    @property
    def array_bytes(self) -> Sequence[int]:
        return [math.prod(shape) * ITEMSIZE[dtype] for shape, dtype in self.operands]

    @property
    def inverse(self) -> "FftProblem":
        """A complex plan runs in both directions. A real transform's inverse has its own plan, from the same config."""
        return ComplexToReal(*msgspec.structs.astuple(self)) if self.real and not self.transform else self

    @property
    def forward(self) -> "FftProblem":
        return FftProblem(*msgspec.structs.astuple(self))

    @property
    def rounded(self) -> "FftProblem":
        """The problem with its batch rounded down to a power of two.

        The cost model is not symbolic, so an export tabulates its choices.
        """
        return msgspec.structs.replace(self, batch=1 << self.batch.bit_length() - 1)

    def distance(self, other: "FftProblem") -> float:
        """How far this problem is from a tuned one, in doublings, or infinity if it cannot use that one's config.

        A DCT, DST or STFT may use the config of any transform with the same complex FFT. A DFT uses only a DFT's.
        """
        if self.transform:
            if (self.complex_lengths, self.real_dtype) != (other.complex_lengths, other.real_dtype):
                return math.inf
        elif (self.shape, self.dtype, "") != (other.shape, other.dtype, other.transform):
            return math.inf
        doublings = abs(math.log2(self.batch / other.batch)) + abs(math.log2(self.inner / other.inner))
        doublings += 4.0 * (self.transform != other.transform) + ((self.hop, self.power) != (other.hop, other.power))
        return doublings + 8.0 * ((self.inner == 1) != (other.inner == 1))


class ComplexToReal(FftProblem, frozen=True):
    """The inverse of a real transform. It is never stored, because it uses the forward problem's entry."""

    to_real: ClassVar[bool] = True
