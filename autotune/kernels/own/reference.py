"""The harness for a user's kernel, which checks every element of every output.

Arrays of any dtype are held as words between guard bands. Most configs of a kernel give the same bits, so an output is
first compared on the device with the last one that was right. Only one that differs is brought to the host.
"""

import json
from collections.abc import Callable, Collection

import numpy as np

from autotune.backends.interface import Context, View
from autotune.errors import CompileError, KernelFileError, WrongResultError
from autotune.kernels import arrays
from autotune.kernels.harness import GUARD_BAND, Harness, Launcher
from autotune.kernels.own import examples
from autotune.kernels.own.declaration import Declaration, SourceDeclaration
from autotune.kernels.own.problem import OwnProblem
from autotune.kernels.own.raw_plan import RawPlan
from autotune.kernels.plan import Plan

_BAND_BYTES = 4 * GUARD_BAND
_TELLING_ELEMENTS = 1000  # With fewer inputs, outputs may well be zero by chance.


class OwnHarness(Harness):
    def __init__(self, context: Context, declared: Declaration, problem: OwnProblem, default: Callable[[], Plan]):
        """`default` gives the plan whose outputs are expected if the user has no reference."""
        super().__init__(context)
        self._problem, self._default = problem, default
        inputs, self._outputs = declared.arrays(problem.size, problem.dtype)
        values = declared.problem_values(problem.size, problem.dtype)
        try:
            given = examples.example_inputs(declared, inputs, values)
            self._expected = (
                examples.reference_outputs(declared, given, self._outputs, values) if declared.has_reference else {}
            )
        except KernelFileError as error:
            raise KernelFileError(f"{error} (in the check at {problem})") from error.__cause__
        self._input_elements = sum(x.size for x in given.values())
        self.scalars = [x.item() for x in given.values() if not x.shape]
        self._initial = {name: self._upload(x, name in self._outputs) for name, x in given.items() if x.shape}
        for name, array in (inputs | self._outputs).items():
            if array.shape:
                self.operands[name] = self.guarded(-(-array.bytes // 4), "uint32")
        self._written = [name for name in self._outputs if name not in inputs]
        self._scratch: dict[str, tuple[View, View]] = {}  # the latest plan's scratch arrays, and the band after each
        self._zeros: dict[str, View] = {}
        self._right: dict[str, tuple[View, float]] = {}  # the last right result of each output, and its error
        self._flag = context.empty(self.stream, (1,), "uint32")
        default_tolerance = examples.default_tolerance(self._outputs)
        self.error_bound = default_tolerance if declared.tolerance is None else declared.tolerance
        # Each output of a source has its own dtype's tolerance. A template's share the loosest, as in release 0.1.0.
        self._tolerance = declared.tolerance if isinstance(declared, SourceDeclaration) else self.error_bound

    def _upload(self, values: np.ndarray, is_output: bool) -> View:
        """Uploads an array between guard bands. An input's bands differ from the poison, so a copy of them shows."""
        whole = np.full(2 * _BAND_BYTES + -(-values.nbytes // 4) * 4, 255, np.uint8)
        whole[:: values.itemsize] -= not is_output
        whole[_BAND_BYTES : _BAND_BYTES + values.nbytes] = values.reshape(-1).view(np.uint8)
        return self.send(whole.view(np.uint32), "uint32")

    def launcher(self, plan: Plan, **overrides: View) -> Launcher:
        if not self._expected:
            self._expect_default()
        return self._bound(plan, **overrides)

    def _bound(self, plan: Plan, **overrides: View) -> Launcher:
        launch = super().launcher(plan, **overrides)
        self._scratch = {}
        for array in plan.scratch if isinstance(plan, RawPlan) else ():
            inside = View(self._workspace.address + array.offset, (array.nbytes,), (1,), "uint8")
            band = inside.window(array.nbytes, (plan.workspaces[array.name] - array.nbytes,), (1,))
            self._scratch[array.name] = inside, band
        return launch

    def _expect_default(self) -> None:
        try:
            launch = self._bound(self._default())
            self._run(launch, cleared=[*self._written, *self._scratch])
            self._expected = {name: self._download(name) for name in self._outputs}
            if not all(map(examples.is_finite, self._expected.values())):
                raise WrongResultError("it gives NaN or infinity on the test inputs; choose others with `examples`")
            if self._input_elements >= _TELLING_ELEMENTS and not any(map(self._was_changed, self._outputs)):
                raise WrongResultError(
                    "it leaves every output as it was, or zero, so any config would pass. Check `launch` and "
                    "`constants`, or give other `examples` or a `reference`"
                )
            self.quick_check(launch)
        except (CompileError, WrongResultError) as error:
            self._expected = {}
            cause = f"the default config stands in for `reference`, and fails at {self._problem}"
            raise type(error)(f"{cause}: {error}") from None

    def _was_changed(self, name: str) -> bool:
        return self._differs(name, self._initial.get(name) or self._zeros[name])

    def quick_check(self, launch: Launcher) -> None:
        self.check_error(launch)
        for name in self._initial.keys() - self._outputs.keys():
            if self._differs(name, self._initial[name]):
                raise WrongResultError(f"it changed its input {name}, or memory beside it")

    def error(self, launch: Launcher) -> float:
        """Gives the largest error in an output, over that output's largest magnitude. Integers must be exact."""
        parts = (examples.fields(np.empty(0, self._outputs[name].dtype)) for name in self._written)
        if any(examples.is_exact(part) for each in parts for _, part in each):
            self._error_from(launch, cleared=self._written)  # An integer's poison is -1, which may be the right answer.
        try:
            return self._error_from(launch, cleared=[])
        except WrongResultError as error:
            wrong = [name for name in self._written if not _passes(self._error_in, name)]
            guesses = [wrong, *([name] for name in self._scratch), [*wrong, *self._scratch]]
            if not (names := next((x for x in guesses if x and _passes(self._error_from, launch, x)), None)):
                raise
            raise WrongResultError(
                f"{error}. It is right if {names[0]} starts at zero, so the kernel adds to that or leaves part of it "
                f"alone. Declare `zeroed = {json.dumps(names)}`, and each run will clear it"
            ) from None

    def _error_from(self, launch: Launcher, cleared: Collection[str]) -> float:
        self._run(launch, cleared)
        return max(map(self._error_in, self._outputs))

    def _run(self, launch: Launcher, cleared: Collection[str]) -> None:
        for name, view in self.operands.items():
            if name in cleared and name not in self._zeros:
                self._zeros[name] = self._upload(np.zeros(self._outputs[name].bytes, np.uint8), is_output=True)
            if start := self._zeros[name] if name in cleared else self._initial.get(name):
                arrays.copy(self.context, self.stream, self.with_bands(view), start)
            else:
                self.poison(view)
        self.poison(self._workspace)
        for name in self._scratch.keys() & set(cleared):
            arrays.clear(self.context, self.stream, self._scratch[name][0])
        launch(*self.scalars)
        for name, (_, band) in self._scratch.items():
            self.require_poison(band, f"outside {name}")
        self.require_bands(self._workspace, "its scratch arrays")

    def _error_in(self, name: str) -> float:
        if name not in self._right or self._differs(name, self._right[name][0]):
            error = examples.largest_error(name, self._download(name), self._expected[name], self._tolerance)
            whole = self.with_bands(self.operands[name])
            copy = (
                self._right[name][0] if name in self._right else self.context.empty(self.stream, whole.shape, "uint32")
            )
            arrays.copy(self.context, self.stream, copy, whole)
            self._right[name] = copy, error
        return self._right[name][1]

    def _differs(self, name: str, other: View) -> bool:
        """Compares an array and its bands with another, on the device."""
        self.context.upload(self.stream, self._flag.address, flag := np.zeros(1, np.uint32))
        arrays.mark_difference(self.context, self.stream, self._flag, self.with_bands(self.operands[name]), other)
        self.context.download(self.stream, self._flag.address, flag)
        return bool(flag[0])

    def _download(self, name: str) -> np.ndarray:
        """Gives an output, if the bands around it are intact."""
        array, view = self._outputs[name], self.with_bands(self.operands[name])
        self.context.download(self.stream, view.address, whole := np.empty(4 * view.size, np.uint8))
        before, inside, after = np.split(whole, [_BAND_BYTES, _BAND_BYTES + array.bytes])
        if (before != 255).any() or (after != 255).any():
            raise WrongResultError(f"it wrote outside {name}")
        return inside.view(array.dtype).reshape(array.shape)


def _passes(check: Callable[..., object], *arguments: object) -> bool:
    try:
        check(*arguments)
    except WrongResultError:
        return False
    return True
