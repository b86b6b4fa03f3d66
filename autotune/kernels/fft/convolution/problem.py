"""The convolution problem, and the plan that every variant gives for it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from autotune.backends.device import ITEMSIZE, REAL_DTYPE
from autotune.errors import InputError, TooLargeError
from autotune.kernels.expr import Expr, Number, round_up
from autotune.kernels.fft.callbacks import Selection
from autotune.kernels.fft.convolution.overlap_save import OverlapSave, Span
from autotune.kernels.fft.passes import Pass
from autotune.kernels.fft.problem import DTYPES, MAX_AXES, MAX_LENGTH
from autotune.kernels.fft.schedule import parse
from autotune.kernels.plan import Plan

MODES = ("full", "same", "valid", "circular")
OPERANDS = ("x", "h", "filter", "out")  # `filter` is `h` as the kernels read it: for overlap-save, its spectrum
PREPARES, APPLIES = Expr("prepares"), Expr("applies")  # whether a plan makes `filter`, and whether it makes `out`
_MAX_BATCH = 2**31 - 1
_MAX_ELEMENTS = MAX_LENGTH // 2
_ROUNDED_BITS = 4  # that a rounded length keeps


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ConvolutionPlan(Plan):
    filter_bytes: int  # that `filter` has for each filter


class Broadcast(NamedTuple):
    """Which signal and which filter each item of the batch has."""

    signals: Selection
    filters: Selection

    @property
    def sizes(self) -> dict[str, Number]:
        pairs = self._asdict().items()
        return {f"{name}_{field}": number for name, each in pairs for field, number in each._asdict().items()}


ANY_BROADCAST = Broadcast(*(Selection(Expr(f"{x}_repeats"), Expr(f"{x}_count")) for x in Broadcast._fields))


class ConvolutionProblem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Convolves the middle axes of a dense array of shape `(batch, *shape, inner)` with filters of shape `taps`.

    A circular convolution's period is the longer of the two along each axis.
    """

    shape: tuple[int, ...]
    taps: tuple[int, ...]
    batch: int = 1
    dtype: str = "float32"
    mode: str = "full"
    filters: int = 1
    inner: int = 1

    def __post_init__(self) -> None:
        if not 1 <= len(self.shape) == len(self.taps) <= MAX_AXES or min(*self.shape, *self.taps) < 1:
            raise InputError(
                f"a signal and its filter have the same 1 to {MAX_AXES} axes, none of them empty; "
                f"got {self.size} and {_text(self.taps)}"
            )
        if not (1 <= self.filters <= self.batch <= _MAX_BATCH and self.inner >= 1):
            raise InputError(
                "`batch` is from 1 to 2^31 - 1, `filters` from 1 to that, and `inner` at least 1; "
                f"got {self.batch}, {self.filters} and {self.inner}"
            )
        if self.dtype not in DTYPES:
            raise InputError(f"unknown dtype {self.dtype!r} for a convolution; choose from {' '.join(DTYPES)}")
        if self.mode not in MODES:
            raise InputError(f"acceptable mode flags are {', '.join(map(repr, MODES))}; got {self.mode!r}")
        if min(self.out_shape) < 1:
            raise InputError(f"in mode 'valid', a filter of {_text(self.taps)} does not fit a signal of {self.size}")
        if max(map(math.prod, (self.shape, self.taps, self.out_shape))) * self.inner > _MAX_ELEMENTS:
            raise TooLargeError(f"a signal, a filter and a result have at most 2^29 elements each; got {self}")

    def __str__(self) -> str:
        counts = [f"{name} {getattr(self, name)}" for name in ("batch", "filters", "inner") if getattr(self, name) != 1]
        return " ".join([self.size, "taps", _text(self.taps), self.dtype, self.mode, *counts])

    @property
    def size(self) -> str:
        return _text(self.shape)

    @property
    def options(self) -> str:
        default = ConvolutionProblem((1,), (1,))
        changed = [name for name in self.__struct_fields__[2:] if getattr(self, name) != getattr(default, name)]
        return " ".join(
            [f"--size {self.size} --taps {_text(self.taps)}", *(f"--{x} {getattr(self, x)}" for x in changed)]
        )

    @property
    def sizes(self) -> dict[str, int]:
        """The values of the names in a plan's expressions. Each batch item has its own signal, and filters cycle."""
        broadcast = Broadcast(Selection(1, self.batch), Selection(1, self.filters))
        return {
            "batch": self.batch,
            "length": self.shape[0],
            "correlates": 0,
            "prepares": 1,
            "applies": 1,
        } | broadcast.sizes

    @property
    def kind(self) -> object:
        return self.dtype

    @property
    def form(self) -> object:
        """One plan serves every length of the first axis, unless that is a period."""
        shape = self.shape if self.circular else self.shape[1:]
        return shape, self.taps, self.dtype, self.mode, self.filters > 1, self.inner

    @property
    def circular(self) -> bool:
        return self.mode == "circular"

    @property
    def real(self) -> bool:
        return self.dtype not in REAL_DTYPE

    @property
    def real_dtype(self) -> str:
        return REAL_DTYPE.get(self.dtype, self.dtype)

    @property
    def point_bytes(self) -> int:
        return 2 * ITEMSIZE[self.real_dtype]

    def spans(self, *, symbolic: bool = False) -> list[Span]:
        """The span of each axis. With `symbolic`, they hold expressions, and serve every problem of this form."""
        lengths = [Expr("length") if symbolic and not self.circular else self.shape[0], *self.shape[1:]]
        correlates = Expr("correlates") if symbolic else 0
        return [Span.of(self.mode, *sides, correlates) for sides in zip(lengths, self.taps, strict=True)]

    @property
    def out_shape(self) -> tuple[int, ...]:
        return tuple(span.results for span in self.spans())

    @property
    def flops(self) -> float:
        """An estimate of the operations in the cheaper of direct and FFT convolution."""
        taps, results = math.prod(self.taps), self.batch * self.inner * math.prod(self.out_shape)
        per_result = min(2 * min(taps, math.prod(self.shape)), 5 * math.log2(2 * taps))
        return (1.0 if self.real else 2.0) * results * per_result

    @property
    def array_bytes(self) -> Sequence[int]:
        counts = self.batch * self.inner, self.filters, self.batch * self.inner
        shapes = self.shape, self.taps, self.out_shape
        return [count * math.prod(shape) * ITEMSIZE[self.dtype] for count, shape in zip(counts, shapes, strict=True)]

    @property
    def schedule_needed(self) -> str:
        return f"a schedule of radices alone, whose blocks hold {_text(self.taps)} taps"

    def overlap_save(self, schedule: str, *, symbolic: bool = False) -> OverlapSave | None:
        """The overlap-save method of a schedule, which sets the blocks' lengths too, or None if it is not valid."""
        axes = parse(schedule) or ()
        if len(axes) != len(self.shape) or any(x.padded or fft.method for x in axes for fft in x.factors):
            return None
        selections = ANY_BROADCAST if self.filters > 1 else (None, None)
        method = OverlapSave(axes, self.spans(symbolic=symbolic), self.real, self.circular, self.inner, *selections)
        return method if method.holds_taps else None

    def passes(self, schedule: str) -> list[Pass]:
        return method.passes() if (method := self.overlap_save(schedule)) else []

    @property
    def rounded(self) -> "ConvolutionProblem":
        """Signals of many lengths share one choice. The first axis is rounded up, so a single block still covers it."""
        (length, *others), batch = self.shape, 1 << self.batch.bit_length() - 1
        if not self.circular and 2 * math.prod(map(max, self.shape, self.out_shape)) * self.inner <= _MAX_ELEMENTS:
            length = round_up(length, 1 << max(0, length.bit_length() - _ROUNDED_BITS))
        return msgspec.structs.replace(self, shape=(length, *others), batch=batch, filters=min(self.filters, 2))

    def distance(self, other: "ConvolutionProblem") -> float:
        if (len(self.shape), self.dtype) != (len(other.shape), other.dtype):
            return math.inf
        mine, theirs = ((*p.shape, *p.taps, p.batch, p.inner) for p in (self, other))
        doublings = sum(abs(math.log2(a / b)) for a, b in zip(mine, theirs, strict=True))
        return doublings + (self.mode != other.mode) + 8.0 * ((self.inner == 1) != (other.inner == 1))


def _text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
