"""The FFT's variants on the passes of overlap-save. Their plans start with the launches that transform the filter."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from autotune.backends.device import ITEMSIZE
from autotune.kernels.expr import Number, ceil_div, maximum
from autotune.kernels.fft.candidates import PassCost
from autotune.kernels.fft.convolution import candidates
from autotune.kernels.fft.convolution.overlap_save import OverlapSave
from autotune.kernels.fft.convolution.problem import (
    ANY_BROADCAST,
    APPLIES,
    OPERANDS,
    PREPARES,
    ConvolutionPlan,
    ConvolutionProblem,
)
from autotune.kernels.fft.lanes import Lanes
from autotune.kernels.fft.passes import Pass
from autotune.kernels.fft.stockham import Stockham
from autotune.kernels.fft.variant import BATCH, MAX_INT32_ELEMENTS, SCALARS, FftVariant, workspaces_of
from autotune.kernels.plan import CHUNK, Launch, Plan

_BLOCK_OVER_TAPS = 4  # what a block of several passes usually has
_SHAPING = ("schedule", "columns", "rows", "lanes")  # the parameters that decide whether a tile fits


class OverlapSaveVariant(FftVariant):
    problem: ConvolutionProblem

    def schedules(self, cost: PassCost) -> list[str]:
        return candidates.schedules(self.problem, self.capacity(), cost)

    @functools.cached_property
    def method(self) -> OverlapSave:
        method = self.problem.overlap_save(self.schedule, symbolic=True)
        assert method, "a valid config has one"
        return method

    @property
    def _has_one_axis(self) -> bool:
        return len(self.problem.shape) == 1

    @functools.cached_property
    def frames(self) -> Number:
        return self.method.blocks(0).count if self._has_one_axis else 1

    @functools.cached_property
    def passes(self) -> list[Pass]:
        return [p._replace(sequences=1) if self._has_one_axis else p for p in self.method.passes()]

    @property
    def item_bytes(self) -> Number:
        problem = self.problem
        per_row = problem.array_bytes[0] // (problem.batch * problem.shape[0])
        return ceil_div(self.method.spans[0].length * per_row, self.frames)

    @property
    def pipelined_bytes(self) -> float:
        problem = self.problem
        block = problem.taps[0] * (1 if problem.circular else _BLOCK_OVER_TAPS)
        return block * problem.inner * ITEMSIZE[problem.dtype] if self._has_one_axis else float("inf")

    def make_plan(self, launches: Sequence[Launch], workspaces: Mapping[str, Number], chunks: Number = 1) -> Plan:
        """Makes the plan, with the launches that transform the filter first.

        The filter's kernels have default parameters where they can, so that many configs share their builds.
        """
        problem, passes = self.problem, self.method.filter_passes()
        plain = self.with_defaults(self.device, problem, {p: self.values[p] for p in _SHAPING if p in self.values})
        plain = self if plain.why_invalid() else plain
        filters = ANY_BROADCAST.filters.count * PREPARES
        preparing = [
            plain.pass_launch(f"filter_pass{i}", tile, 0, filters * tile.pass_.sequences * (CHUNK < 1))
            for i, tile in enumerate(plain.tiles(passes))
        ]
        sizes = {name: filters * points * problem.point_bytes for name, points in workspaces_of(passes).items()}
        elements = (p.sequences * p.elements(end) for p in self.passes for end in p.ends.values())
        sequences = BATCH * self.frames * maximum(*(p.sequences for p in self.passes))
        largest = maximum(ANY_BROADCAST.filters.count * self.method.spectrum_points, *elements)
        return ConvolutionPlan(
            device=self.device,
            dtype=problem.real_dtype,
            operands=OPERANDS,
            scalars=tuple(SCALARS),
            launches=[*preparing, *(dataclasses.replace(x, blocks=x.blocks * APPLIES) for x in launches)],
            chunks=maximum(1, chunks * APPLIES),
            workspaces=sizes | {name: size * APPLIES for name, size in workspaces.items()},
            guard=(largest <= MAX_INT32_ELEMENTS) & (sequences < 2**31),
            filter_bytes=self.method.spectrum_points * problem.point_bytes,
        )


class StockhamBlocks(Stockham, OverlapSaveVariant):
    problem: ConvolutionProblem


class LanesBlocks(Lanes, OverlapSaveVariant):
    problem: ConvolutionProblem
