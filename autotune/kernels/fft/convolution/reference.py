"""The convolution's test harness. The host convolves a few random signals in a higher precision."""

import functools
import math

import numpy as np
from msgspec.structs import replace

from autotune.backends.interface import Context, View
from autotune.errors import WrongResultError
from autotune.kernels.fft.convolution.problem import OPERANDS, ConvolutionPlan, ConvolutionProblem
from autotune.kernels.fft.numbers import smooth_numbers
from autotune.kernels.fft.reference import SAMPLE_POINTS, SampledHarness, Samples, random_array
from autotune.kernels.harness import Launcher
from autotune.kernels.plan import Plan

ERROR_BOUNDS = {"float32": 1e-6, "float64": 3e-15}
_MOST_DISTINCT_POINTS = 2**22  # in the samples for different filters; beyond them, the filters have equal values


def convolved(problem: ConvolutionProblem, x: np.ndarray, h: np.ndarray) -> np.ndarray:
    """The reference convolution, by NumPy's FFT. Both arrays have a batch axis first, and one for `inner` last."""
    spans, axes = problem.spans(), tuple(range(1, len(problem.shape) + 1))
    lengths = [s.results if problem.circular else smooth_numbers(s.single_block, (2, 3, 5))[0] for s in spans]
    forward, backward = (np.fft.rfftn, np.fft.irfftn) if problem.real else (np.fft.fftn, np.fft.ifftn)
    whole = backward(forward(x, lengths, axes) * forward(h, lengths, axes), lengths, axes)
    return np.asarray(whole[:, *(slice(span.offset, span.offset + span.results) for span in spans)])


@functools.lru_cache(maxsize=2)
def _samples(problem: ConvolutionProblem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signals, the filters and the results. Where results are few, a constant keeps their sums from cancelling."""
    x = random_array((problem.batch, *problem.shape, problem.inner), problem.dtype)
    h = random_array((problem.filters, *problem.taps, 1), problem.dtype, seed=1)
    if math.prod(problem.out_shape) * problem.batch * problem.inner < 16:
        x, h = ((array + 0.5).astype(problem.dtype).astype(array.dtype) for array in (x, h))
    out = convolved(problem, x, h[np.arange(problem.batch) % problem.filters])
    return x.astype(problem.dtype), h.astype(problem.dtype), out.astype(problem.dtype)


class ConvolutionHarness(SampledHarness):
    """The harness for a convolution. Each launcher prepares the filter once, untimed, as a loaded kernel does."""

    def __init__(self, context: Context, problem: ConvolutionProblem) -> None:
        points = max(math.prod(problem.shape), math.prod(problem.out_shape)) * problem.inner
        filters = problem.filters if problem.filters * points <= _MOST_DISTINCT_POINTS else 1
        count = min(problem.batch, filters * (SAMPLE_POINTS // (points * filters) | 1))
        x, h, out = _samples(replace(problem, batch=count, filters=filters))
        super().__init__(context, problem.real_dtype, Samples(x, problem.batch), Samples(out, problem.batch))
        self.problem, self.error_bound = problem, ERROR_BOUNDS[problem.real_dtype]
        self.sizes = problem.sizes | {"prepares": 0}
        taps = np.resize(h, (problem.filters, *h.shape[1:])).reshape(-1).view(problem.real_dtype)
        self.operands["h"] = self.guarded(taps.size, problem.real_dtype)
        context.upload(self.stream, self.operands["h"].address, taps)

    def launcher(self, plan: Plan, **overrides: View) -> Launcher:
        assert isinstance(plan, ConvolutionPlan)
        bound = plan.bind(self.context, self.problem.sizes | {"applies": 0})
        self.operands["filter"] = spectra = self.guarded(self.problem.filters * plan.filter_bytes // 4, "float32")
        workspace = self.guarded(bound.workspace_bytes // 4, "float32")
        bound.run(self.stream, *(self.operands[name].address for name in OPERANDS), workspace.address, *self.scalars)
        self.require_bands(spectra, "the filter's spectrum")
        self.require_bands(workspace, "the filter's workspace")
        return super().launcher(plan, **overrides)

    def quick_check(self, launch: Launcher) -> None:
        if not (error := self.error(launch)) <= self.error_bound:
            raise WrongResultError(f"its error is {error:.1e}, above {self.error_bound:.1e}")
        self.require_input(1)
