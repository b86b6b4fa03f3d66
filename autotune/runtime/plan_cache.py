"""The bound plans of FFTs and convolutions, which are evicted before their tables crowd the device."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

from autotune.backends.device import Device
from autotune.backends.interface import Context, require_memory
from autotune.errors import TooLargeError
from autotune.kernels.family import Family
from autotune.kernels.plan import BoundPlan, Constant, Plan
from autotune.kernels.space import Config
from autotune.runtime.record import recorded
from autotune.store import dispatch

_MAX_PLANS = 4096
_TABLE_SHARE = 16  # cached tables may take 1/16 of a device's memory


class Ready(NamedTuple):
    plan: Any
    bound: BoundPlan


class PlanCache:
    """Its plans are chosen by dispatch, or made from one config."""

    def __init__(
        self, family: Family[Any], root: Path, config: Config | None = None, on_evict: Callable[[], None] = lambda: None
    ) -> None:
        self._family, self._root, self._config, self._on_evict = family, root, config, on_evict
        self._ready: dict[Hashable, Ready] = {}
        self._table_bytes = 0

    def get(self, context: Context, problem: Any, table: tuple[str, Constant] | None = None, **sizes: int) -> Ready:
        """`sizes` replace the problem's own, and a `table` takes the place of the operand that it names."""
        if (ready := self._ready.get(key := (context, problem, table, *sizes.items()))) is None:
            device, plan, sizes = context.device, self.plan(context.device, problem), {**problem.sizes, **sizes}
            require_memory(device, [*problem.array_bytes, plan.workspace_bytes(sizes)])
            if len(self._ready) >= _MAX_PLANS or self._table_bytes > device.memory_bytes // _TABLE_SHARE:
                self._ready, self._table_bytes = {}, 0
                self._on_evict()
            bound = plan.bind(context, sizes, dict([table] if table else []))
            ready = self._ready[key] = Ready(plan, recorded(bound, self._family, problem))
            self._table_bytes += bound.table_bytes
        return ready

    def plan(self, device: Device, problem: Any) -> Plan:
        family, stored = self._family, self._family.stored_forms(problem)[0]
        if not (config := self._config):
            choice = dispatch.choose(family, device, stored, self._root)
            if choice.origin == "default":
                dispatch.warn_untuned(family, device, stored, self._root)
            config = choice.config
        if plan := family.plan(device, problem, config):
            return plan
        if problem == stored:
            raise TooLargeError(f"{problem} is too large for the kernel that was loaded")
        return family.default(device, problem)[1]  # An inverse may not fit the forward transform's config.
