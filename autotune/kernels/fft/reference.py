"""The FFT's test harness. The host transforms a few random samples in a higher precision, the device fills the batch
with scaled copies of them, and a kernel compares every bin of the output."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from autotune.backends.device import REAL_DTYPE, Device
from autotune.backends.interface import Context, View
from autotune.errors import WrongResultError
from autotune.kernels.expr import Expr, ceil_div
from autotune.kernels.fft import stft, trigonometric
from autotune.kernels.fft.numbers import largest_prime
from autotune.kernels.fft.problem import FftProblem
from autotune.kernels.fft.tables import WIDER
from autotune.kernels.fft.variant import SCALARS
from autotune.kernels.harness import Harness, Launcher
from autotune.kernels.plan import Argument, Integer, Launch, Plan, Pointer

SAMPLE_POINTS = 2**15
_BOUNDS = {"float32": (5e-7, 1.5e-6), "float64": (1e-15, 5e-15)}  # with no prime factor above 13, and with one
_CALLBACK_ERROR = 1.5  # factor on those for a transform that has callbacks, or twice that for squared magnitudes
_THREADS, _PER_THREAD = 128, 16


class Samples(NamedTuple):
    """An operand of `items` batch items, which cycle through the first axis of `values`. The last may be partial."""

    values: np.ndarray
    items: float
    power: int = 1  # The operand scales as this power of the input's amplitude.


def error_bound(problem: FftProblem) -> float:
    bound = _BOUNDS[problem.real_dtype][max(map(largest_prime, problem.complex_lengths)) > 13]
    return bound * _CALLBACK_ERROR * max(1, problem.power) if problem.transform else bound


def random_array(shape: Sequence[int], dtype: str, seed: int = 0) -> np.ndarray:
    """Gives values that `dtype` can hold, in a higher precision."""
    real = REAL_DTYPE.get(dtype, dtype)
    reals = np.random.default_rng(seed).random(math.prod(shape) * (1 + (real != dtype)), np.dtype(real)) - 0.5
    wide = reals.astype(WIDER[real])
    return np.asarray(wide if real == dtype else wide.view(np.result_type(wide, 1j))).reshape(shape)


def window_for(problem: FftProblem) -> np.ndarray:
    return np.asarray(1 + random_array(problem.shape, problem.real_dtype, seed=1), problem.real_dtype)


def reference_samples(problem: FftProblem) -> tuple[np.ndarray, np.ndarray]:
    """Returns random inputs for the first transforms of the batch, or the first signal, and their outputs."""
    count = SAMPLE_POINTS // (math.prod(problem.shape) * problem.inner) | 1
    return _random_samples(replace(problem, batch=problem.sizes.get("frames", min(problem.batch, count))))


@functools.lru_cache(maxsize=2)
def _random_samples(problem: FftProblem) -> tuple[np.ndarray, np.ndarray]:
    (shape, dtype), (_, out_dtype) = problem.operands
    wide, axes = random_array(shape, dtype), tuple(range(1, len(shape) - 1))
    x = wide.astype(dtype)
    if problem.is_trigonometric:
        bins = functools.reduce(functools.partial(trigonometric.by_definition, problem.transform), axes, wide)
    elif problem.hop:
        bins = stft.by_definition(
            wide[..., 0], window_for(problem), problem.hop, problem.sizes["padding"], problem.power
        )
    elif problem.to_real:
        bins = np.fft.irfftn(wide.conj(), problem.shape, axes, norm="forward")
    else:
        bins = np.fft.rfftn(wide, axes=axes) if problem.real else np.fft.fftn(wide, axes=axes, out=wide)
    return x, bins.astype(out_dtype, order="C")


@functools.cache
def _check_plan(device: Device, dtype: str, name: str, power: int) -> Plan:
    operands = ("array", "expected", "sums")
    arguments: dict[str, Argument] = {array: Pointer(array, "real") for array in operands}
    arguments |= {size: Integer(Expr(size), wide=True) for size in ("count", "size", "samples", "components")}
    launch = Launch(
        name=name,
        template="fft/check.j2",
        values={"per_thread": _PER_THREAD, "power": power},
        arguments=arguments | SCALARS,
        blocks=Expr("blocks"),
        threads=_THREADS,
    )
    return Plan(device=device, dtype=dtype, operands=operands, scalars=tuple(SCALARS), launches=[launch])


class SampledHarness(Harness):
    """A harness that checks every element of `x` and `out` against scaled copies of a few samples."""

    scalars: Sequence[float] = (1.0, 1.0)

    def __init__(self, context: Context, dtype: str, x: Samples, out: Samples) -> None:
        super().__init__(context)
        self._dtype, self._expected, self._check_sizes, self._powers = dtype, {}, {}, {"x": x.power, "out": out.power}
        for name, (values, items, _) in {"x": x, "out": out}.items():
            reals = np.ascontiguousarray(values).reshape(-1).view(dtype)
            count = round(items * (size := reals.size // len(values)))
            self._expected[name], self.operands[name] = self.send(reals, dtype), self.guarded(count, dtype)
            blocks = min(8 * context.device.units, ceil_div(count, _PER_THREAD * _THREADS))
            sizes = {"count": count, "size": size, "samples": len(values), "blocks": blocks}
            self._check_sizes[name] = sizes | {"components": reals.size // values.size}
        max_blocks = max(sizes["blocks"] for sizes in self._check_sizes.values())
        self._sums = context.empty(self.stream, (max_blocks * _THREADS, 2), dtype)

    def _run(self, kernel: str, name: str, array: View, sign: float, scale: float = 1) -> None:
        plan = _check_plan(self.context.device, self._dtype, kernel, self._powers[name])
        addresses = array.address, self._expected[name].address, self._sums.address
        plan.bind(self.context, self._check_sizes[name]).run(self.stream, *addresses, 0, sign, scale)

    def _compare(self, name: str, sign: float, scale: float = 1) -> float:
        """The relative L2 error of an operand against the samples."""
        self._run("compare", name, self.operands[name], sign, scale)
        sums = np.empty((self._check_sizes[name]["blocks"] * _THREADS, 2), self._dtype)
        self.context.download(self.stream, self._sums.address, sums)
        squared_error, squared_norm = sums.sum(axis=0, dtype=np.float64)
        return math.sqrt(squared_error / squared_norm)

    def _error(self, launch: Launcher, sign: float, scale: float, source: str = "x") -> float:
        """Runs the plan and returns its error. With a sign of -1, conjugated inputs must give conjugated outputs."""
        self.poison(out := self.operands["out"])
        self._run("spread", "x", self.operands[source], sign)
        self.run_checked(launch, out, sign, scale, *self.scalars[2:])
        return self._compare("out", sign, scale ** self._powers["out"])

    def error(self, launch: Launcher) -> float:
        return self._error(launch, 1, 1)

    def require_input(self, sign: float) -> None:
        if self._compare("x", sign):
            raise WrongResultError("it changed its input")


class FftHarness(SampledHarness):
    def __init__(self, context: Context, problem: FftProblem) -> None:
        (x, out), items = reference_samples(problem), problem.batch / problem.sizes.get("frames", 1)
        samples = Samples(x, math.ceil(items)), Samples(out, items, problem.power or 1)
        super().__init__(context, problem.real_dtype, *samples)
        self.problem, self.sizes, self.error_bound = problem, problem.sizes, error_bound(problem)
        if problem.is_trigonometric:
            self.scalars = (1.0,) * (len(SCALARS) + len(trigonometric.EDGE_SCALARS))
        if problem.hop:
            self.operands["window"] = self.send(window_for(problem), problem.real_dtype)

    def quick_check(self, launch: Launcher) -> None:
        sign, what = (1, "a scaled result") if self.problem.transform else (-1, "its inverse")
        if not (error := self._error(launch, sign, 0.25)) <= self.error_bound:
            raise WrongResultError(f"the error of {what} is {error:.1e}, above {self.error_bound:.1e}")
        self.require_input(sign)

    def verify(self, plan: Plan) -> float:
        error = super().verify(plan)
        if self.problem.is_trigonometric or not (self.problem.real or self.problem.hop):
            in_place = self.launcher(plan, x=self.operands["out"])
            if not (in_place_error := self._error(in_place, 1, 1, "out")) <= self.error_bound:
                raise WrongResultError(f"its error in place is {in_place_error:.1e}, above {self.error_bound:.1e}")
        return error
