"""The convolution family: its variants, and how its problems are named and checked."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from autotune.backends.interface import Context
from autotune.errors import InputError
from autotune.kernels.family import Work, dtype_name
from autotune.kernels.fft.convolution.direct import Direct
from autotune.kernels.fft.convolution.problem import ConvolutionProblem
from autotune.kernels.fft.convolution.reference import ConvolutionHarness
from autotune.kernels.fft.convolution.variants import LanesBlocks, StockhamBlocks
from autotune.kernels.fft.family import PassFamily
from autotune.kernels.space import Config

_USUAL_TAPS = 63
_EDGE_CASE_POINTS = 2**19


class Convolution(PassFamily[ConvolutionProblem]):
    name = "convolution"
    problem_type = ConvolutionProblem
    variants = (StockhamBlocks, LanesBlocks, Direct)
    most_slowdown = 1.2

    @property
    def folder(self) -> str:
        """Release 0.1.0 stored a user's `convolution.py` under the plain name, and that stays its folder."""
        return "convolution.builtin"

    def problem(
        self,
        size: int | Sequence[int],
        dtype: Any = None,
        taps: int | Sequence[int] | None = None,
        mode: str = "full",
        batch: int = 1,
        filters: int = 1,
        inner: int = 1,
        **unknown: Any,
    ) -> ConvolutionProblem:
        """Makes a problem from a user's options. A single number of `taps` applies to every axis."""
        if unknown:
            raise InputError(
                f"convolution has no option {min(unknown)!r}; it has dtype, taps, mode, batch, filters, inner"
            )
        try:
            shape = tuple(map(operator.index, size if isinstance(size, Iterable) else [size]))
            taps = [min(side, _USUAL_TAPS) for side in shape] if taps is None else taps
            taps = tuple(map(operator.index, taps if isinstance(taps, Iterable) else [taps]))
            batch, filters, inner = map(operator.index, (batch, filters, inner))
        except TypeError:
            given = ", ".join(map(repr, (size, taps, batch, filters, inner)))
            raise InputError(
                f"a convolution's size, taps, batch, filters and inner must be integers; got {given}"
            ) from None
        taps = taps * len(shape) if len(taps) == 1 else taps
        return ConvolutionProblem(shape, taps, batch, dtype_name(dtype, "float32"), str(mode).lower(), filters, inner)

    def work(self, problem: ConvolutionProblem) -> Work:
        return Work(bytes=sum(problem.array_bytes))

    def harness(self, context: Context, problem: ConvolutionProblem) -> ConvolutionHarness:
        return ConvolutionHarness(context, problem)

    def edge_cases(self, problem: ConvolutionProblem, config: Config) -> Iterator[ConvolutionProblem]:
        """Yields an odd batch of shorter signals, and one signal that is no longer than the filter."""
        if math.prod(problem.taps) * problem.inner > _EDGE_CASE_POINTS:
            return
        room = (_EDGE_CASE_POINTS / (math.prod(problem.taps) * problem.inner)) ** (1 / len(problem.taps))
        shape = tuple(
            max(taps, min(side, int(taps * room / 4))) | 1
            for side, taps in zip(problem.shape, problem.taps, strict=True)
        )
        if problem.circular and math.prod(problem.shape) * problem.inner <= _EDGE_CASE_POINTS:
            shape = problem.shape
        yield replace(problem, shape=shape, batch=3, filters=min(problem.filters, 2))
        yield replace(problem, shape=(problem.taps[0], *shape[1:]), batch=1, filters=1)


CONVOLUTION = Convolution()
