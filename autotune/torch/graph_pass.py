"""The pass as Inductor sees it: what its cache key holds, which fusion is chosen, and the builds of the kernels."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from autotune.backends.device import Device
from autotune.backends.discovery import precompile
from autotune.errors import InputError
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.paths import resource, tuned_folder
from autotune.store import dispatch, offload
from autotune.torch.decisions import Verdict, device_for, is_recording, judge, override, pytorchs_precision
from autotune.torch.expression import beyond_biases
from autotune.torch.fusion import Fusion, fuse
from autotune.torch.nodes import fake
from autotune.torch.reporting import note_in_graph


class GraphPass(CustomGraphPass):
    def __init__(self, precision: str | None, users_own: Any) -> None:
        """`users_own` is what Inductor's setting held: nothing, a pass, or a list of them. They run first."""
        self._precision = precision
        self._earlier = [*filter(None, users_own if isinstance(users_own, list | tuple) else [users_own])]

    def uuid(self) -> Any:
        """Covers all that a decision rests on. Inductor's own key has the device and the TF32 switch."""
        earlier = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._earlier]
        code = get_hash_for_files(tuple(sorted(map(str, Path(__file__).parents[1].rglob("*.py")))))
        paths = (
            path for root in (tuned_folder(None), resource("tuned")) for path in sorted(root.glob("*/gemm/*.json"))
        )
        tables = [(path.parts[-3], hashlib.sha256(path.read_bytes()).digest()) for path in paths]
        return None if None in earlier else repr((earlier, code, tables, self._precision, override(), is_recording()))

    def __call__(self, graph: torch.fx.Graph) -> None:
        for each in self._earlier:
            each(graph)
        chooser = _Chooser(self._precision)
        with torch._inductor.virtualized.V.fake_mode:
            fuse(graph, chooser.choose)
        chooser.build()


class _Chooser:
    def __init__(self, precision: str | None) -> None:
        self._precision = precision
        self._verdicts: dict[object, Verdict] = {}  # A model's layers pose the same few problems.
        self._taken: dict[tuple[torch.device, GemmProblem], None] = {}

    def choose(self, fusions: list[Fusion]) -> Fusion | None:
        """Takes the most fused way that wins. The operator decides again for the tensors that it really gets."""
        if fusions[0].product.scheme:  # PyTorch has no kernel for it.
            return fusions[0]
        where = fake(fusions[0].inputs[0]).device
        fusions = [fusion.with_precision(self._precision or pytorchs_precision(where)) for fusion in fusions]
        if symbolic := has_free_symbols([fake(x) for x in fusions[-1].inputs]):
            fusions = [*filter(_is_short, fusions[:-1]), fusions[-1]]
        for fusion in fusions:
            if (verdict := self._judge(fusion, where)).decision.ours:
                self._taken |= dict.fromkeys((where, problem) for problem in verdict.problems)
                return fusion
        if is_recording():  # The operator counts each run, as the problem that it would be best to tune.
            return fusions[0]
        if symbolic and not verdict.is_forced and _has_measurements(where):  # Other sizes may win.
            return fusions[-1]
        note_in_graph(
            verdict.row, None if verdict.is_forced else (device_for(where).id, GEMM.plain(verdict.problems[0]))
        )
        return None

    def _judge(self, fusion: Fusion, where: torch.device) -> Verdict:
        inputs = [fake(x) for x in fusion.inputs]
        key = (fusion.product, where, str([(x.shape, x.stride(), x.storage_offset(), x.dtype) for x in inputs]))
        if key not in self._verdicts:
            with unset_fake_temporarily():
                self._verdicts[key] = judge(fusion.product, inputs, None, where)
        return self._verdicts[key]

    def build(self) -> None:
        """Fills the cache of builds from several threads, where the first run would compile one kernel at a time."""
        builds: dict[tuple[Device, str], None] = {}
        for where, problem in self._taken:
            if where.type == "cuda":
                with suppress(InputError):  # No kernel joins its parts, so they will run one by one.
                    choice = dispatch.choose(GEMM, device := device_for(where), problem, tuned_folder(None))
                    builds |= dict.fromkeys((device, source) for source in choice.plan.generated_sources)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda build: precompile(*build), builds))


def _is_short(fusion: Fusion) -> bool:
    """Whether PyTorch's operators come close to Inductor's kernel, for the sizes at which the product is declined."""
    return len(beyond_biases(fusion.product.expression)) <= fusion.product.parts


def _has_measurements(where: torch.device) -> bool:
    return offload.has_library_times(GEMM, device_for(where), tuned_folder(None))
