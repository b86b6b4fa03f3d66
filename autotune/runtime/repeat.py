"""A fast path for repeated calls on CUDA arrays. It serves a call that runs one plan and copies nothing."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from autotune.backends.interface import View
from autotune.kernels.expr import round_up
from autotune.kernels.plan import BoundPlan
from autotune.runtime.adapter import Array, ArrayAdapter, CudaAdapter

_MOST_CALLS = 4096


class _Call(NamedTuple):
    adapter: CudaAdapter
    bound: BoundPlan
    places: Sequence[int]  # of each of the plan's operands among the inputs, the result and the scratch array
    out: View
    scratch_bytes: int


class Repeater:
    """`settings` are all of a call's arguments other than its input arrays."""

    def __init__(self) -> None:
        self._signatures: dict[type, Any] = {}
        self._calls: dict[Hashable, _Call] = {}

    def clear(self) -> None:
        self._calls.clear()

    def remember(
        self,
        settings: Hashable,
        inputs: Sequence[Array],
        adapter: ArrayAdapter,
        bound: BoundPlan,
        operands: Sequence[View],
        out: Array,
        scratch: View | None = None,
    ) -> None:
        """Keeps the call if each of the plan's `operands` was one of the inputs, the result or the scratch array."""
        if not isinstance(adapter, CudaAdapter):
            return
        addresses, keys = zip(*map(adapter.signature, inputs), strict=True)
        known = [*addresses, (result := adapter.view(out)).address, scratch and scratch.address]
        if len(set(known)) == len(known) and all(view.address in known for view in operands):
            if len(self._calls) >= _MOST_CALLS:
                self.clear()
            self._signatures[type(inputs[0])] = adapter.signature
            places, size = (
                [known.index(view.address) for view in operands],
                round_up(scratch.size if scratch else 0, 256),
            )
            self._calls[settings, keys] = _Call(adapter, bound, places, result._replace(owner=None), size)

    def repeat(self, settings: Hashable, inputs: Sequence[Array]) -> Array | None:
        """Gives the result, or None if the call is a new one."""
        try:
            addresses, keys = zip(*map(self._signatures[type(inputs[0])], inputs), strict=True)
            adapter, bound, places, like, scratch_bytes = self._calls[settings, keys]
        except (KeyError, TypeError, AttributeError, RuntimeError):
            return None
        out, stream = (
            adapter.empty(inputs[0], like.shape, like.dtype),
            adapter.current_stream(adapter.context.device.index),
        )
        size = scratch_bytes + bound.workspace_bytes
        scratch, _owner = adapter.workspace(adapter.context, stream, size) if size else (0, None)
        known = *addresses, adapter.signature(out)[0], scratch
        bound.run(stream, *[known[place] for place in places], scratch + scratch_bytes, 1.0, 1.0)
        return out
