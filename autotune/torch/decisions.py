"""Whether a product is ours or PyTorch's."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.backends.discovery import select
from autotune.errors import InputError
from autotune.kernels.gemm.epilogue import LINEAR
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.paths import tuned_folder
from autotune.runtime.record import counter
from autotune.store.offload import Decision, decide
from autotune.torch.expression import text
from autotune.torch.product import Product
from autotune.torch.reporting import Row

_USUAL_SIZE = 1024  # stands for a size that depends on data


class Verdict(NamedTuple):
    product: Product  # with the precision that it has on this device
    problems: Sequence[GemmProblem]
    decision: Decision
    is_forced: bool = False  # whether it was decided by something other than speed

    @property
    def row(self) -> Row:
        product, (ours, reason) = self.product, self.decision
        problems = " and ".join(map(str, self.problems)) or "an empty product"
        epilogue = "" if product.expression == LINEAR else text(product.expression)
        joined = f", {product.parts} side by side" if product.is_joined else ""
        return Row(problems + joined, epilogue, "autotune" if ours else "PyTorch", reason)

    @property
    def counters(self) -> list[Callable[[], None]]:
        """Each counts one of its problems in the recording, if one is being made."""
        return [count for problem in self.problems if (count := counter(GEMM, problem))]


def allows_tf32(device_type: str) -> bool:
    """Whether PyTorch's own float32 products may round their operands."""
    library = "cuda" if device_type == "cuda" else "mkldnn"
    return torch._C._get_fp32_precision_getter(library, "matmul") in ("tf32", "bf16")


def pytorchs_precision(where: torch.device) -> str:
    return "tf32" if allows_tf32(where.type) else "ieee"


def override() -> str | None:
    return os.environ.get("AUTOTUNE_OFFLOAD")


def is_recording() -> bool:
    return bool(os.environ.get("AUTOTUNE_RECORD"))


def device_for(where: torch.device) -> Device:
    """The device on which our kernels would run, which for tensors on the host is the default one."""
    return select(str(where) if where.type == "cuda" else None)


def judge(
    product: Product,
    inputs: Sequence[torch.Tensor],
    out: torch.Tensor | None,
    where: torch.device,
    host_seconds: float = 0,
) -> Verdict:
    """Decides who runs a product. It reads only the tensors' layouts, so they may be on the meta device."""
    float32 = inputs[0].dtype == torch.float32
    layouts = [*map(_without_data, inputs)]
    matrices = product.matrices(layouts, product.empty(layouts) if out is None else _without_data(out))
    try:
        device = device_for(where)
        asked = product.precision if float32 else "ieee"
        product = replace(product, precision=asked if "mma" in device.features else "ieee")
        for problem in (problems := product.problems(matrices)):
            GEMM.require(device, problem)
    except InputError as error:
        if override() == "always":
            raise
        if where.type == "cuda":
            warnings.warn(f"products on {where} stay with PyTorch: {error}", stacklevel=1)
        problems = replace(product, precision="ieee").problems(matrices)
        return Verdict(product, problems, Decision(False, str(error)), is_forced=True)

    def weighed(problem: GemmProblem) -> Decision:
        saved_bytes, launches = product.saved_bytes * matrices[-1].numel(), product.saved_launches
        if len(problems) > 1:  # The parts are laid out differently, so they cannot run as one.
            saved_bytes = launches = 0
        root = tuned_folder(None)
        return decide(
            device, problem, root, saved_bytes=saved_bytes, saved_launches=launches, host_seconds=host_seconds
        )

    def forced(ours: bool, reason: str) -> Verdict:
        return Verdict(product, problems, Decision(ours, reason), is_forced=True)

    if not problems:
        return forced(False, "There is nothing to sum.")
    if override():
        return forced(*weighed(problems[0]))
    if where.type == "cpu" and device.kind != "cpu":
        return forced(False, f"The tensors are on the host, and would be copied to {device.name}.")
    if float32 and asked != "tf32" and allows_tf32(where.type):
        return forced(True, f"PyTorch is set to use TF32, and the precision asked for is {asked}.")
    decision = min(map(weighed, problems))
    if not decision.ours and product.precision == "tf32" and not allows_tf32(where.type):
        # PyTorch would not use TF32, and the entries for `split` are timed against what it would use.
        decision = min(weighed(replace(problem, precision="split")) for problem in problems)
    return Verdict(product, problems, decision)


def _without_data(x: torch.Tensor) -> torch.Tensor:
    """A meta tensor with the same layout and misalignment. A symbolic size takes the value that it had when traced."""
    offset = x.storage_offset() if isinstance(x, torch._subclasses.FakeTensor) else x.data_ptr() // x.itemsize
    shape, strides, (offset,) = ([*map(_hint, numbers)] for numbers in (x.shape, x.stride(), [offset]))
    span = 16 + sum(side * stride for side, stride in zip(shape, strides, strict=True))
    return torch.empty(span, dtype=x.dtype, device="meta").as_strided(shape, strides, offset % 16)


def _hint(size: int | torch.SymInt) -> int:
    if isinstance(size, int):
        return size
    traced, expression = size.node.shape_env.backed_var_to_val, size.node.expr
    return int(expression.xreplace({symbol: traced.get(symbol, _USUAL_SIZE) for symbol in expression.free_symbols}))
