"""A `Harness` holds one problem's operands on the device, for checking and timing plans. Each family subclasses it.

`launcher` binds a plan to the operands. `quick_check` and `check_error` then test its result, and `verify` does both.
`timer` times it, or a library's launcher, in the state of the cache that the problem asks for.
Outputs, workspaces and the guard bands around them start as poison (all bits set, a NaN in every dtype), which exposes
missing and stray writes. Data is made and summed on the device, so the host's cost does not grow with the problem.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autotune.backends.device import ITEMSIZE
from autotune.backends.interface import Context, View
from autotune.errors import WrongResultError
from autotune.kernels import arrays
from autotune.kernels.expr import ceil_div, round_up
from autotune.kernels.plan import Plan

GUARD_BAND = 2048  # elements on either side of an array
_PAGE = 4096
_ROTATION_BYTES = 2**28  # five times an H100's L2 cache
_ROTATION_SHARE = 1 / 16  # of the device's memory, at most
_ROTATION_SECONDS = 0.05  # at float32's peak, at most. Work that takes longer does not wait for memory.
_MAX_COPIES = 256
Launcher = Callable[..., None]  # takes the plan's scalars, and by name any operands to use in place of the harness's
Timer = Callable[[], float]  # takes one sample, and gives the seconds for one run


class Peer(NamedTuple):
    """Another library's way to solve a harness's problem."""

    name: str
    launch: Launcher
    timer: Timer | None = None  # only for a library that runs on its own queue


class ColdOperand(NamedTuple):
    """A dense input that an application reads from memory and not from the cache, such as a layer's weights."""

    array: View
    values: View  # that its copies are filled with
    flops: float  # of one run


class Harness(ABC):
    """A subclass fills `operands` and `sizes`, and implements the two checks."""

    scalars: Sequence[float] = ()  # the plan's scalars during timing
    error_bound: float

    def __init__(self, context: Context) -> None:
        self.context, self.stream = context, context.stream()
        self.operands: dict[str, View] = {}
        self.sizes: Mapping[str, int] = {}
        self._poison = self.send(np.invert(np.zeros(1, np.uint64)), "float64")
        self._workspace = self.guarded(0, "float32")
        self._pools: dict[str, View] = {}  # the memory for `rotation`, by dtype

    @property
    def cold(self) -> ColdOperand | None:
        return None

    @abstractmethod
    def quick_check(self, launch: Launcher) -> None:
        """Runs once from fresh state, and raises WrongResultError for a plainly wrong result."""

    @abstractmethod
    def error(self, launch: Launcher) -> float:
        """Runs on random inputs, which stay in place for timing, and gives the relative error."""

    def check_error(self, launch: Launcher) -> float:
        """Gives the error, or raises WrongResultError if it exceeds the bound."""
        if not (error := self.error(launch)) <= self.error_bound:
            raise WrongResultError(f"its error on random inputs is {error:.1e}, above {self.error_bound:.1e}")
        return error

    def verify(self, plan: Plan) -> float:
        launch = self.launcher(plan)
        self.quick_check(launch)
        return self.check_error(launch)

    def launcher(self, plan: Plan, **overrides: View) -> Launcher:
        """Gives a function that enqueues the plan. Only the latest launcher's workspace is poisoned and checked."""
        bound = plan.bind(self.context, self.sizes)
        words = bound.workspace_bytes // 4
        if words != self._workspace.size:
            self._workspace = self.guarded(words, "float32")
        workspace, operands = self._workspace, self.operands | overrides

        def launch(*scalars: float, **instead: View) -> None:
            addresses = [instead.get(name, operands[name]).address for name in plan.operands]
            bound.run(self.stream, *addresses, workspace.address, *scalars)

        return launch

    def timer(self, launch: Launcher, runs: int) -> Timer:
        """Makes the timer for a launcher.

        A sample is at least `runs` runs, in whole rotations, so no run finds a cold operand in the cache.
        """
        launches = [functools.partial(launch, *self.scalars, **operands) for operands in self.rotation()]

        def rotate(_keep_alive: object = self.operands) -> None:
            for enqueue in launches:
                enqueue()

        measure = self.context.make_timer(self.stream, rotate, int(ceil_div(runs, len(launches))))
        return lambda: measure() / len(launches)

    def rotation(self) -> list[dict[str, View]]:
        """For each run in turn, the operands to use instead: a copy of the cold one, and the same windows of it."""
        if not (cold := self.cold):
            return [{}]
        (array, values, flops), device = cold, self.context.device
        itemsize = ITEMSIZE[array.dtype]
        offset = array.address % _PAGE  # A copy is aligned no better than the original.
        stride = int(round_up(offset + array.size * itemsize, _PAGE))
        fitting = min(_ROTATION_BYTES, device.memory_bytes * _ROTATION_SHARE) / stride
        copies = max(1, int(min(fitting, _ROTATION_SECONDS * device.peak("float32") / flops, _MAX_COPIES - 1)))
        pool = self._pools.get(array.dtype)
        if not pool or pool.size * itemsize < copies * stride:
            pool = self._pools[array.dtype] = self._allocate(copies * stride // itemsize, array.dtype)
            self.fill(pool, values)
            self.context.synchronize(self.stream)
        windows = {name: view for name, view in self.operands.items() if view.owner is array.owner}

        def moved(view: View, start: int) -> View:
            return view._replace(address=pool.address + (start + (view.address - array.address)), owner=pool.owner)

        starts = range(offset, copies * stride, stride)
        return [*({name: moved(view, start) for name, view in windows.items()} for start in starts), {}]

    def run_checked(self, launch: Launcher, output: View, *scalars: float) -> None:
        """Runs with a poisoned workspace, and checks that nothing around it or around the dense `output` changed."""
        self.poison(self._workspace)
        launch(*scalars)
        self.require_bands(output, "its output")
        self.require_bands(self._workspace, "its workspace")

    def require_bands(self, array: View, name: str) -> None:
        self.require_poison(array.window(-GUARD_BAND, (2, GUARD_BAND), (GUARD_BAND + array.size, 1)), f"outside {name}")

    def guarded(self, count: int, dtype: str, offset: int = 0) -> View:
        """Allocates a poisoned array between guard bands, `offset` elements past an aligned address."""
        array = self._allocate(offset + count + 2 * GUARD_BAND, dtype).window(offset + GUARD_BAND, (count,), (1,))
        self.poison(array)
        self.context.synchronize(self.stream)
        return array

    def _allocate(self, count: int, dtype: str) -> View:
        """Allocates an array. On a CPU it is NumPy's, as an application's is: its larger pages are a tenth faster."""
        if self.context.device.kind == "cpu":
            memory = np.empty(count * ITEMSIZE[dtype] + _PAGE, np.uint8)
            memory = memory[-memory.ctypes.data % _PAGE :]
            if address := self.context.map_host(self.stream, memory.ctypes.data, memory.nbytes, memory):
                return View(address, (count,), (1,), dtype, memory)
        return self.context.empty(self.stream, (count,), dtype)

    def poison(self, array: View) -> None:
        """Poisons a guarded array and its bands."""
        self.fill(self.with_bands(array), self._poison._replace(dtype=array.dtype))

    @staticmethod
    def with_bands(array: View) -> View:
        return array.window(-GUARD_BAND, (array.size + 2 * GUARD_BAND,), (1,))

    def poison_view(self, view: View) -> None:
        if view.size:
            poison = View(self._poison.address, view.shape, (0,) * len(view.shape), view.dtype)
            arrays.copy(self.context, self.stream, view, poison)

    def require_poison(self, view: View, where: str) -> None:
        if view.size and np.invert(self.fetch_bits(view)).any():
            raise WrongResultError(f"it wrote {where}")

    def fill(self, array: View, values: View, seed: int = 0) -> None:
        arrays.fill(self.context, self.stream, array, values, seed)

    def send(self, bits: np.ndarray, dtype: str) -> View:
        view = self.context.empty(self.stream, bits.shape, dtype)
        self.context.upload(self.stream, view.address, bits)
        return view

    def fetch_bits(self, view: View) -> np.ndarray:
        dense = self.context.empty(self.stream, view.shape, view.dtype)
        arrays.copy(self.context, self.stream, dense, view)
        bits = np.empty(view.shape, f"u{ITEMSIZE[view.dtype]}")
        self.context.download(self.stream, dense.address, bits)
        return bits

    def fetch(self, view: View) -> np.ndarray:
        return arrays.from_bits(self.fetch_bits(view), view.dtype).astype(np.float64)
