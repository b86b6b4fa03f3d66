"""The values that a user's kernel is checked on, and the comparison of its outputs, for arrays of any dtype."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from autotune.errors import WrongResultError
from autotune.kernels.own.declaration import Array, Declaration

_TOLERANCE = {"bfloat16": 1.6e-2, "float16": 2e-3, "float32": 1e-5, "float64": 1e-12}
_TOLERANCE |= {"complex64": _TOLERANCE["float32"], "complex128": _TOLERANCE["float64"]}
_ROUNDING = 1000  # An error within so many tolerances may come from rounding.
Arrays = dict[str, np.ndarray]


def fields(array: np.ndarray, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yields a view of each of a record array's plain fields, or else the array itself."""
    if array.dtype.names is None:
        yield name, array
    for field in array.dtype.names or ():
        yield from fields(array[field], f"{name}.{field}")


def is_exact(array: np.ndarray) -> bool:
    return array.dtype.name not in _TOLERANCE


def default_tolerance(outputs: Mapping[str, Array]) -> float:
    parts = (part for array in outputs.values() for _, part in fields(np.empty(0, array.dtype)))
    return max(_TOLERANCE.get(part.dtype.name, 0) for part in parts)


def example_inputs(declared: Declaration, inputs: Mapping[str, Array], values: dict[str, Any]) -> Arrays:
    random, below = np.random.default_rng(0), min([100, *(values[name] for name in declared.size)])
    chosen = declared.examples(values | {"random": random})
    if not isinstance(chosen, dict) or chosen.keys() - inputs.keys():
        declared.script.fail("examples", f"should give a dict of some of {', '.join(inputs)}")
    examples = {name: np.zeros(array.shape, array.dtype) for name, array in inputs.items()}
    for name, example in examples.items():
        if name in chosen:
            example[...] = _as_array(declared, "examples", name, chosen[name], inputs[name])
            continue
        for _, part in fields(example):
            if part.dtype.kind in "biu":
                part[...] = random.integers(2 if part.dtype.kind == "b" else below, size=part.shape)
            elif not is_exact(part):
                part[...] = random.standard_normal(part.shape)
                if part.dtype.kind == "c":
                    part.imag = random.standard_normal(part.shape)
    return examples


def reference_outputs(declared: Declaration, inputs: Arrays, outputs: Mapping[str, Array], values: Any) -> Arrays:
    script, names = declared.script, list(outputs)
    reference = script.function("reference", [*values, *inputs])
    results = reference(values | {name: _widened(inputs[name]) for name in reference.asked if name in inputs})
    if not isinstance(results, dict):
        results = dict(zip(names, results, strict=False)) if isinstance(results, tuple) else {names[0]: results}
    if results.keys() != set(names):
        script.fail("reference", f"should give {', '.join(names)}, as a tuple or a dict")
    expected = {name: _as_array(declared, "reference", name, results[name], outputs[name]) for name in names}
    if not all(map(is_finite, expected.values())):
        script.fail("reference", "gives NaN or infinity on the test inputs; choose others with `examples`")
    return expected


def is_finite(array: np.ndarray) -> bool:
    return all(is_exact(part) or np.isfinite(part).all() for _, part in fields(array))


def _widened(array: np.ndarray) -> np.ndarray:
    """Gives a copy, with floats in double precision."""
    return array.astype(array.dtype if is_exact(array) else np.complex128 if array.dtype.kind == "c" else np.float64)


def _as_array(declared: Declaration, function: str, name: str, value: Any, array: Array) -> np.ndarray:
    with declared.script.running(function):
        found = np.asarray(value)
    if array.dtype.kind in "biufc" or array.dtype.name in _TOLERANCE:
        what, kinds = ("numbers", "biufc") if array.dtype.kind == "c" else ("real numbers", "biuf")
        has_type = found.dtype.kind in kinds or found.dtype == array.dtype
    else:
        what = str(array.dtype)
        has_type = (found.dtype.kind, found.dtype.names) == (array.dtype.kind, array.dtype.names)
    if not (has_type and (found.shape == array.shape or found.size == math.prod(array.shape) == 1)):
        wanted = f"should give {name} as {what} of shape {array.shape}"
        declared.script.fail(function, f"{wanted}; got {found.dtype} of shape {found.shape}")
    return found.reshape(array.shape)


def largest_error(name: str, got: np.ndarray, expected: np.ndarray, declared: float | None) -> float:
    """Gives the largest error, over the largest expected magnitude. It raises WrongResultError beyond the tolerance."""
    largest = 0.0
    for (field, ours), (_, theirs) in zip(fields(got, name), fields(expected), strict=True):
        exact = is_exact(ours)
        tolerance = 0 if exact else _TOLERANCE[ours.dtype.name] if declared is None else declared
        with np.errstate(invalid="ignore"):
            errors = ours != theirs if exact else abs(_widened(ours) - theirs) / (float(abs(theirs).max()) or 1)
        worst = np.unravel_index(errors.argmax(), errors.shape)
        if not (error := float(errors[worst])) <= tolerance:
            mine, right = (f"{x:.9g}" if isinstance(x, np.inexact) else x for x in (ours[worst], theirs[worst]))
            text = f"{field}[{', '.join(map(str, worst))}] is {mine}, and the reference has {right}"
            if not exact and error <= min(0.1, _ROUNDING * max(tolerance, _TOLERANCE["float32"])):
                text += (
                    f". That error is {error:.1e} of the largest value, above the tolerance of {tolerance:.1e}. If it "
                    f"comes from rounding, as in a long sum, set `tolerance = {4 * error:.0e}`"
                )
            raise WrongResultError(text)
        largest = max(largest, error)
    return largest
