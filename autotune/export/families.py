"""What each family puts in an export: its catalogue, and the values for its templates."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from autotune.backends.device import ITEMSIZE, Device
from autotune.errors import InputError, TooLargeError
from autotune.export import c_text
from autotune.export.c_text import braced
from autotune.export.catalogue import Catalogue
from autotune.export.fusion import RESULTS, Fusion
from autotune.kernels.expr import Expr, ceil_div
from autotune.kernels.fft.family import FFT
from autotune.kernels.fft.problem import MAX_AXES, FftProblem
from autotune.kernels.gemm.eight_bit import EightBit
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.naive import Naive
from autotune.kernels.gemm.problem import LAYOUTS, LEAST_THIN_ELEMENTS, THIN_RATIO, THIN_SIDES, GemmProblem
from autotune.kernels.gemm.quantization import BLOCK, MAX_INT8_K
from autotune.kernels.plan import Constant, Integer, Launch, Plan, Pointer
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.problem import block_samples
from autotune.kernels.similarity.variant import CSR_ARRAYS
from autotune.kernels.space import Variant
from autotune.store.dispatch import choose, selector_for

if TYPE_CHECKING:
    from autotune.kernels.similarity.measure import Measure

_LETTERS = {"float32": "s", "float64": "d", "float16": "h", "bfloat16": "b", "int8": "i8", "float8": "f8"}
_LETTERS |= {"complex64": "c", "complex128": "z"}
_ALIGNED = ["".join(name for bit, name in enumerate("abc") if mask >> bit & 1) for mask in range(8)]
_NO_TREE = "f" * 16
_MAX_TABLE_BYTES = 2**28
_LEAST_BLAS_FLOPS = 2**29  # of a shipped entry that a BLAS keeps; copies dwarf the kernel of a smaller product


class Contents(NamedTuple):
    catalogue: Catalogue
    values: dict[str, Any]  # for the family's templates
    extra_sources: tuple[str, ...] = ()  # its C templates, besides those that every family has
    own_name: str = ""  # of a user's kernel, as C can spell it
    further_files: Mapping[str, str] = {}  # templates, by the names of their files

    @property
    def stem(self) -> str:
        """The family's name in files and functions."""
        return f"own_{self.own_name}" if self.own_name else self.catalogue.family.name


class GemmFunction(NamedTuple):
    """An exported C function, which serves one dtype, precision, scaling and epilogue."""

    name: str
    fusion: Fusion
    problem: GemmProblem
    selectors: list[str]  # by any thin side, whether B is a weight, the layout, and a bit for each aligned operand
    without_product: str  # the plan for K = 0

    @property
    def has_alpha(self) -> bool:
        """Whether it takes alpha and beta."""
        return not (self.fusion.gated or self.problem.is_narrow)

    @property
    def batchings(self) -> list[bool]:
        """For each of its entry points, whether it takes a strided batch. Only a plain function has both."""
        return [False] if self.fusion.words else [False, True]

    @property
    def sums_in_int32(self) -> bool:
        return self.problem.dtype == "int8" and not self.problem.group


def gemm_contents(
    device: Device,
    root: Path,
    problems: Sequence[GemmProblem],
    fusions: Sequence[Fusion] = (),
    for_blas: Collection[str] = (),
) -> Contents:
    """Exports every size, layout and alignment in the problems' dtypes and precisions: plain, with the problems' own
    activations, and with each of `fusions`. The functions named in `for_blas` get only what a BLAS needs."""
    for fusion in fusions:
        if not any(map(fusion.forms_for, problems)):
            raise InputError(
                f"a {fusion.result} result is for {RESULTS[fusion.result]}; name them with --dtype"
                if fusion.result
                else f"a complex product takes no activation; got {fusion.activation}"
            )
    wanted = dict.fromkeys(
        (problem.dtype, problem.precision, form)
        for problem in problems
        for fusion in (Fusion(), Fusion.tuned_with(problem), *fusions)
        for form in fusion.forms_for(problem)
    )
    operands, sizes = _gemm_names()
    catalogue, functions = Catalogue(GEMM, device, root, operands, sizes), []
    for dtype, precision, fusion in wanted:
        blank = fusion.applied(plain := GemmProblem(1, 1, 1, 1, dtype, precision, aligned=""))
        name = gemm_function_name(dtype, precision, fusion)
        selectors = _gemm_selectors(catalogue, plain, fusion, for_blas=name in for_blas)
        simplest = GEMM.variant(device, blank, {"variant": (EightBit if blank.is_narrow else Naive).name})
        functions.append(GemmFunction(name, fusion, blank, selectors, catalogue.variant(simplest, blank)))
    values = {"products": functions, "operands": operands, "sizes": sizes, "block": BLOCK, "max_int8_k": MAX_INT8_K}
    values |= {"thin_ratio": THIN_RATIO, "least_thin_elements": LEAST_THIN_ELEMENTS}
    values["operand_names"] = [[_argument_name(x, flipped=flipped) for x in operands] for flipped in (False, True)]
    return Contents(catalogue, values)


def gemm_function_name(dtype: str, precision: str, fusion: Fusion) -> str:
    return "_".join([f"{_LETTERS[dtype]}gemm", *[precision] * (precision != "ieee"), *fusion.words])


def _gemm_selectors(catalogue: Catalogue, plain: GemmProblem, fusion: Fusion, *, for_blas: bool) -> list[str]:
    """Defines a selector for each form of the product, and gives their addresses in `GemmFunction.selectors`' order.

    A BLAS multiplies large, aligned copies. So `for_blas`, each layout has one selector for aligned operands, and one
    for all other forms with just enough kernels to serve any call. Small entries that are not the user's own are left
    out, since each may need a build and a check.
    """
    forms = list(itertools.product((False, True), LAYOUTS, _ALIGNED))
    if for_blas:
        forms = [(False, layout, aligned if aligned == "abc" else "") for _, layout, aligned in forms]
    problems = [fusion.applied(replace(plain, weights=w, layout=layout, aligned=x)) for w, layout, x in forms]
    if plain.is_complex:  # N is never the thin side beside a row-major A.
        sides = itertools.product(THIN_SIDES, problems)
        problems = [p if thin == "n" and p.operand("a").row_major else replace(p, thin=thin) for thin, p in sides]
    selectors = {
        p: _blas_selector(catalogue, p) if for_blas else catalogue.selector(p) for p in dict.fromkeys(problems)
    }
    return [selectors[problem] for problem in problems]


def _blas_selector(catalogue: Catalogue, problem: GemmProblem) -> str:
    if not problem.aligned:
        return catalogue.selector(problem, lambda _: False, first_only=True)
    return catalogue.selector(problem, lambda p: p.batch == 1 and p.flops >= _LEAST_BLAS_FLOPS)


def _argument_name(operand: str, *, flipped: bool) -> str:
    """Names the C argument that a plan's operand comes from. A column-major call flips A and B."""
    first, *rest = operand.removeprefix("gate_").removesuffix("1").split("_")
    return "_".join([{"a": "b", "b": "a"}.get(first, first) if flipped else first, *rest])


def _gemm_names() -> tuple[list[str], list[str]]:
    """Lists the operands and the sizes that any function's plans may use."""
    fullest = [
        Fusion(scaling, bias=True, activation="swiglu", residual=True).applied(GemmProblem(1, 1, 1, dtype="int8"))
        for scaling in ("rowwise", "blockwise")
    ]
    fullest.append(GemmProblem(1, 1, 1, dtype="complex64"))
    operands = dict.fromkeys(name for problem in fullest for name in problem.arrays)
    return list(operands), list(dict.fromkeys(name for problem in fullest for name in problem.sizes))


def fft_contents(device: Device, root: Path, problems: Sequence[FftProblem]) -> Contents:
    """Exports the problems' shapes, for any batch that the device can hold."""
    catalogue, rows = Catalogue(FFT, device, root, ("x", "out"), ("batch",)), []
    singles = list(dict.fromkeys(replace(problem, batch=1) for problem in problems))
    chosen, tables = [], set[Constant]()
    for single in singles:  # No table is computed until all are known to fit.
        max_batch = max(1, device.allocation_bytes // max(single.array_bytes))
        chosen.append((single, max_batch, found := list(_batch_ranges(device, root, single, max_batch))))
        launches = (launch for _, variants in found for variant in variants for launch in variant.plan().launches)
        tables.update(x for launch in launches for x in launch.arguments.values() if isinstance(x, Constant))
        if sum(table.nbytes for table in tables) > _MAX_TABLE_BYTES:
            raise TooLargeError(
                f"with {single.size}, the tables pass the limit of {_MAX_TABLE_BYTES >> 20} MB; "
                "export fewer or smaller sizes"
            )
    for single, max_batch, found in chosen:
        ranges = [braced(batch, *(catalogue.variant(v, v.problem) for v in variants)) for batch, variants in found]
        listed = catalogue.definitions.array("batch_range", "ranges", ranges)
        described = braced(f"AUTOTUNE_{single.dtype.upper()}", len(single.shape), braced(*single.shape), single.inner)
        rows.append(braced(described, braced(*single.array_bytes), max_batch, listed, len(ranges)))
    return Contents(catalogue, {"transforms": singles, "rows": rows, "axes": MAX_AXES, "itemsize": ITEMSIZE})


def _batch_ranges(
    device: Device, root: Path, single: FftProblem, max_batch: int
) -> Iterator[tuple[int, list[Variant]]]:
    """For each range of batches that one kernel serves, yields its first batch and its forward and inverse variants."""
    tuned = [problem.batch for problem in selector_for(FFT, device, single, root).exact if problem.form == single.form]
    starts = {*(2**power for power in range(max_batch.bit_length())), *tuned, *(batch + 1 for batch in tuned)}
    problems = [replace(single, batch=batch) for batch in sorted(starts) if batch <= max_batch]
    for config, alike in itertools.groupby(problems, lambda problem: choose(FFT, device, problem, root).config):
        first, variants = next(alike), []
        for problem in (first, first.inverse):
            usable = config if FFT.plan(device, problem, config) else FFT.default(device, problem)[0]
            variants.append(FFT.variant(device, problem, usable))
        yield first.batch, variants


def similarity_contents(device: Device, root: Path, setting: "Measure | None") -> Contents:
    """Exports the kernels for any tree and table and, if a tree is given, its arrays too."""
    operands = ["out", *(f"{side}.terms.{part}" for side in ("row", "column") for part in CSR_ARRAYS)]
    sizes = ("rows", "columns", "pitch", "symmetric", "terms", "positive", "scale", "filled")
    catalogue, blank = Catalogue(SIMILARITY, device, root, operands, sizes), SIMILARITY.problem(1)
    digests = [problem.tree for problem in selector_for(SIMILARITY, device, blank, root).exact] + [_NO_TREE]
    values = {
        "selectors": {digest: catalogue.selector(replace(blank, tree=digest)) for digest in dict.fromkeys(digests)},
        "diagonal": catalogue.plan(_diagonal(device), "", None, "diagonal"),
        "block_samples": c_text.expression(block_samples(Expr("terms"))),
        "tree": None,
    }
    if setting and setting.tree:
        tree, arrays = setting.tree, catalogue.definitions
        names = {node: name for name, node in tree.leaves.items()}
        spelled = (c_text.string(names[node]) if node in names else "NULL" for node in range(len(tree.parents)))
        listed = [("int32_t", "parents", tree.parents.tolist()), ("double", "lengths", tree.lengths.tolist())]
        fields = [arrays.array(*array) for array in (*listed, ("const char *", "names", spelled))]
        values["tree"] = braced(len(tree.parents), *fields, c_text.string(setting.digest))
    return Contents(catalogue, values, ("terms.c",))


def _diagonal(device: Device) -> Plan:
    launch = Launch(
        name="diagonal",
        template="similarity/diagonal.j2",
        arguments={"out": Pointer("out", "float"), "rows": Integer(Expr("rows")), "pitch": Integer(Expr("pitch"))},
        blocks=ceil_div(Expr("rows"), 64),
        threads=64,
    )
    return Plan(device=device, dtype="float32", operands=["out"], launches=[launch])
