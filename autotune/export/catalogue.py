"""Prints kernels, plans and selectors as the constant data that `autotune_internal.h` declares."""

import base64
import contextlib
import hashlib
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.device import ITEMSIZE, Device
from autotune.backends.worker import Worker
from autotune.export import c_text
from autotune.export.c_text import braced
from autotune.export.formulas import Formulas
from autotune.kernels.expr import Number
from autotune.kernels.family import Family
from autotune.kernels.plan import CHUNK, Argument, Constant, Integer, Launch, Plan, Pointer, Scalar, TensorMap
from autotune.kernels.space import Config, Variant, fingerprint, format_config
from autotune.paths import resource
from autotune.search.builder import compile_plans
from autotune.store.dispatch import selector_for, usable_state
from autotune.store.entries import same_tools
from autotune.store.selector import without_sizes

# The lengths of the host code's fixed arrays.
LIMITS = {"ARRAYS": 24, "ARGUMENTS": 64, "TENSOR_MAPS": 6, "NUMBERS": 256, "CANDIDATES": 5, "SIZES": 32, "OPTIONS": 64}
LIMITS |= {"KERNELS": 32}  # in one source of a user's
TENSOR_TYPES = {dtype: ITEMSIZE[dtype] for dtype in ("uint16", "float32", "tfloat32", "uint8")}  # of tensor maps
_WALK = "walk"  # this similarity variant is left out: it takes other operands, and wins only where it is pinned


class Catalogue:
    """The C definitions of one family's exported kernels, plans and selectors.

    `operands` and `sizes` are the names that plans use, in the order in which the host code gives them.
    """

    def __init__(self, family: Family[Any], device: Device, root: Path, operands: Sequence[str], sizes: Sequence[str]):
        self.family, self.device, self.root = family, device, root
        self._operands, self._sizes = operands, [CHUNK.symbol, *sizes]
        assert len(self._sizes) <= LIMITS["SIZES"]
        self.definitions, self._formulas = c_text.Definitions(), Formulas()
        self.sources: dict[str, str] = {}  # by the name of their file
        self._lines: dict[str, int] = {}
        self._kernels: dict[Hashable, list[str]] = {}
        self._plans: dict[Hashable, str] = {}
        self._tables: dict[Constant, str] = {}
        self.stale: set[Hashable] = set()  # the stale entries that it uses

    def __str__(self) -> str:
        lines = "".join(f"  {c_text.string(line)},\n" for line in self._lines)
        pool = f"/* Each line of the kernels, once. */\nstatic const char *const text[] = {{\n{lines}}};\n"
        return "\n".join([pool, str(self._formulas), str(self.definitions)])

    def selector(self, problem: Any, keeps: Callable[[Any], bool] | None = None, *, first_only: bool = False) -> str:
        """Defines the selector for a problem's form, with the defaults behind it, and gives its address.

        With `keeps`, an entry that is not the user's own is left out unless that is true of its problem.
        With `first_only`, each variant has one default.
        """
        family, device = self.family, self.device
        selector = selector_for(family, device, problem, self.root)
        candidates: list[str] = []
        indices: dict[Hashable, int] = {}

        def index_of(config: Config) -> int:
            if (key := fingerprint(config)) not in indices:
                variant = family.variant(device, selector.unsized, config)
                formula = self._formulas.add([variant.estimate_expr(), variant.suits_expr()], family.axes)
                indices[key] = len(candidates)
                candidates.append(braced(formula, self.variant(variant, selector.unsized)))
            return indices[key]

        users = selector.tables[0] if self.root != resource("tuned") else []
        kept = (e for e in selector.entries if not keeps or keeps(e.entry.problem) or e.entry in users)
        entries, exported = [], [e for e in kept if e.candidates and e.entry.config["variant"] != _WALK]
        if device.id != "target":  # Build the entries that need a check in parallel, before they are checked.
            foreign = (e for e in exported if e.borrowed or not same_tools(device, e.entry))
            unchecked = (e for e in foreign if e.entry.identity not in self.stale)
            plans = (family.plan(device, e.entry.problem, e.config) for e in unchecked if e.config)
            compile_plans(device, filter(None, plans))
        with contextlib.closing(Worker()) as worker:
            states = [usable_state(selector, tuned.entry, self.root, worker) for tuned in exported]
        for tuned, state in zip(exported, states, strict=True):
            own = [index_of(candidate.config) for candidate in tuned.candidates]
            assert len(own) <= LIMITS["CANDIDATES"]
            if state == "stale":
                self.stale.add(tuned.entry.identity)
            sizes = braced(*tuned.sizes)
            entries.append(braced(sizes, tuned.form_gap, tuned.scale, bool(state), braced(*own), len(own)))
        forms = {i: without_sizes(family, e.entry.problem) for i, e in enumerate(exported) if e.needs_no_prediction}
        exact = [i for stored in family.stored_forms(selector.unsized) for i, form in forms.items() if form == stored]
        exact = sorted((i for i in exact if exported[i].suits_form), key=lambda i: bool(exported[i].borrowed))
        listed = (
            family.listed_defaults(device, selector.unsized, v, first_only=first_only or selector.has_candidates)
            for v in family.variants
        )
        defaults = [index_of(variant.config) for variants in listed for variant in variants if variant.name != _WALK]
        array = self.definitions.array
        fields = [array("autotune_candidate", "candidates", candidates), array("autotune_entry", "entries", entries)]
        fields += [array("int", "exact", exact), array("int", "defaults", defaults)]
        counts = len(entries), len(exact), len(defaults)
        return self.definitions.one("autotune_selector", "selector", braced(*fields, *counts))

    def variant(self, variant: Variant, problem: Any) -> str:
        """Defines the variant's plan, and gives its address."""
        if (key := (problem.form, config := format_config(variant.config))) not in self._plans:
            self._plans[key] = self.plan(variant.plan(), config, (problem.form, variant.build_key), variant.name)
        return self._plans[key]

    def plan(self, plan: Plan, config: str, build: Hashable, stem: str) -> str:
        """Defines a plan, and gives its address. Plans of one `build` share their sources, which are rendered once."""
        if build not in self._kernels:
            self._kernels[build] = [
                self.kernel(*pair, stem) for pair in zip(plan.launches, plan.generated_sources, strict=True)
            ]
        arrays = [*self._operands, *plan.workspaces]
        numbers, launches = [plan.fits, plan.chunks, *plan.workspaces.values()], []
        array = self.definitions.array
        for launch, kernel in zip(plan.launches, self._kernels[build], strict=True):
            numbers += [launch.blocks, *(n for argument in launch.arguments.values() for n in _numbers(argument))]
            arguments = [self._argument(argument, plan, arrays) for argument in launch.arguments.values()]
            assert len(arguments) <= LIMITS["ARGUMENTS"]
            assert sum(isinstance(x, TensorMap) for x in launch.arguments.values()) <= LIMITS["TENSOR_MAPS"]
            launches.append(braced(kernel, array("autotune_argument", "arguments", arguments), len(arguments)))
        assert len(arrays) <= LIMITS["ARRAYS"] and len(numbers) <= LIMITS["NUMBERS"]
        formula, listed = self._formulas.add(numbers, self._sizes), array("autotune_launch", "launches", launches)
        fields = c_text.string(config), formula, listed, len(launches), len(self._operands), len(plan.workspaces)
        return self.definitions.one("autotune_plan", "plan", braced(*fields))

    def kernel(self, launch: Launch, source: str, stem: str, raw: str = "NULL") -> str:
        """Defines a kernel, and gives its address. `raw` is the address of what a user's whole source needs."""
        digest = hashlib.sha256(source.encode()).hexdigest()[:10]
        file = f"{stem if launch.name == 'gemm' or raw != 'NULL' else launch.name}-{digest}{self.device.suffix}"
        self.sources[file] = source
        pieces = re.findall(rf".{{1,{c_text.LONGEST_STRING}}}\n?|\n", source)
        lines = self.definitions.array("int", "lines", (self._lines.setdefault(p, len(self._lines)) for p in pieces))
        names = map(c_text.string, (launch.name, file))
        fields = *names, launch.threads, launch.shared_bytes, "text", lines, len(pieces), "&requirements", raw
        return self.definitions.one("autotune_kernel", "kernel", braced(*fields))

    def _argument(self, argument: Argument, plan: Plan, arrays: Sequence[str]) -> str:
        match argument:
            case Constant():
                return braced("AUTOTUNE_ARRAY", 0, self._table(argument))
            case Pointer():
                return braced("AUTOTUNE_ARRAY", arrays.index(argument.array), "NULL")
            case Scalar():
                kind = "AUTOTUNE_DOUBLE" if plan.dtype == "float64" else "AUTOTUNE_FLOAT"
                return braced(kind, plan.scalars.index(argument.name), "NULL")
            case Integer():
                return braced("AUTOTUNE_INT64" if argument.wide else "AUTOTUNE_INT32", 0, "NULL")
        assert len(argument.shape) == 3, "the host code knows no other tensor map"
        return braced("AUTOTUNE_TENSOR_MAP", arrays.index(argument.array), "NULL")

    def _table(self, constant: Constant) -> str:
        """Defines the table in base64, which a compiler reads far faster than a list of numbers."""
        if constant not in self._tables:
            content = np.ascontiguousarray(constant.make(*constant.arguments)).tobytes()
            text, step = base64.b64encode(content).decode(), c_text.LONGEST_STRING
            pieces = (f'"{text[at : at + step]}"' for at in range(0, len(text), step))
            fields = self.definitions.array("const char *", "base64", pieces), len(content)
            self._tables[constant] = self.definitions.one("autotune_table", "table", braced(*fields))
        return self._tables[constant]


def _numbers(argument: Argument) -> Iterator[Number]:
    """Yields the expressions that the host code must evaluate for an argument."""
    if isinstance(argument, Integer):
        yield argument.value
    elif isinstance(argument, TensorMap):
        yield from (*argument.shape, *argument.byte_strides, *argument.box, list(TENSOR_TYPES).index(argument.dtype))
