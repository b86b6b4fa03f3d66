"""Options that several commands take. They come in groups, which `with_groups` expands for Typer."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

from typer import Argument, Option

from autotune.errors import InputError
from autotune.kernels.families import FAMILIES
from autotune.kernels.gemm.epilogue import ACTIVATIONS
from autotune.kernels.similarity.metrics import METRIC_NAMES
from autotune.paths import tuned_folder

_FAMILIES = f"{', '.join(FAMILIES)} or FILE.py"
FamilyArgument = Annotated[str, Argument(metavar="FAMILY", help=_FAMILIES)]
AnyFamilyArgument = Annotated[str | None, Argument(metavar="[FAMILY]", help=_FAMILIES)]
FamilyButConvolutionArgument = Annotated[str, Argument(metavar="FAMILY", help="gemm, fft, similarity or FILE.py")]
SetOption = Annotated[list[str] | None, Option("--set", help="Pin or narrow a parameter: tile_m=64,128.")]


class RunOptions(NamedTuple):
    """Where a command runs, which tables it uses, and how it prints."""

    device: Annotated[
        str | None, Option(help="An id (cuda:0), gpu, cpu, a backend, or a word of the name (arc, opencl:h100).")
    ] = None
    cluster: Annotated[
        str | None,
        Option(metavar="local|ADDRESS", help="Use every device here, or those of a Dask scheduler's workers."),
    ] = None
    tuned: Annotated[Path | None, Option(help="The folder of tables; else $AUTOTUNE_TUNED, else ./tuned.")] = None
    as_json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False

    @property
    def root(self) -> Path:
        return tuned_folder(self.tuned)


class SearchOptions(NamedTuple):
    budget: Annotated[float | None, Option(help="Wall seconds for the whole command.")] = None
    trials: Annotated[int | None, Option(help="The most new trials for each size.")] = None
    sampler: Annotated[str, Option(help="default, or Optuna's tpe or random.")] = "default"
    seed: Annotated[int, Option(help="For the sampler.")] = 0
    settings: SetOption = None


class ProblemOptions(NamedTuple):
    """The problem options of all families."""

    table: Annotated[Path | None, Argument(metavar="[TABLE]", help="For similarity: abundances, with --tree.")] = None
    size: Annotated[
        list[str] | None,
        Option(
            help="Sizes and ranges: 1024,700x600x5000,128:2048:128 for gemm; 1009,512x512,64:4096:x2 for fft "
            "and convolution. For similarity without a table, generated samples."
        ),
    ] = None
    shapes: Annotated[Path | None, Option(help="A CSV file with the columns m, n and k for gemm, or else size.")] = None
    dtype: Annotated[
        str | None,
        Option(
            help="For gemm: float32, float64, float16, bfloat16, complex64, complex128, float8 or int8. "
            "For fft: complex64, complex128, float32 or float64. The first is the default, but float32 is for "
            "--transform and for convolution."
        ),
    ] = None
    precision: Annotated[
        str | None, Option(help="For float32 and complex64 gemm: ieee, or split or tf32 on tensor cores.")
    ] = None
    layout: Annotated[str | None, Option(help="For gemm, of A and B: row,row, or col for either.")] = None
    batch: Annotated[int | None, Option(help="Products, transforms, frames or signals in one call; else 1.")] = None
    weights: Annotated[
        bool | None, Option("--weights", help="For gemm: B is a layer's weight, so time it coming from memory.")
    ] = None
    activation: Annotated[str | None, Option(help=f"For gemm: fuse one of {', '.join(ACTIVATIONS)}.")] = None
    aligned: Annotated[
        str | None,
        Option(
            help="For gemm: the operands whose rows start on 16-byte boundaries, as in bc or none; else as new arrays."
        ),
    ] = None
    quantized: Annotated[str | None, Option(help="For gemm: B is a weight of int4, int8 or float8.")] = None
    group: Annotated[
        int | None,
        Option(
            help="For gemm: the K that shares a weight's scale: 32, 64, 128 (the default), or 0 for a whole column. "
            "For float8 and int8, 128 means scales for blocks."
        ),
    ] = None
    zero_point: Annotated[bool | None, Option("--zero-point", help="For gemm: the weights have zero points.")] = None
    activations: Annotated[
        str | None, Option(help="For gemm: float8 rounds each row of A too, beside float8 weights.")
    ] = None
    points: Annotated[
        int | None, Option(help="For fft: give each size the batch that makes this many points in all.")
    ] = None
    inner: Annotated[
        int | None, Option(help="For fft and convolution: the elements in the axes after the transformed ones; else 1.")
    ] = None
    transform: Annotated[
        str | None,
        Option(help="For fft: dct, dst or stft in place of the DFT. dct1 to dct4 name a type, and dct is dct2."),
    ] = None
    hop: Annotated[
        int | None, Option(help="For stft: the samples from one frame to the next; else a quarter of one.")
    ] = None
    power: Annotated[int | None, Option(help="For stft: 1 for the magnitudes, or 2 for their squares.")] = None
    taps: Annotated[
        str | None, Option(help="For convolution: the filters' sizes, as in 255,2049 or 63x63; else 63.")
    ] = None
    mode: Annotated[str | None, Option(help="For convolution: full (the default), same, valid or circular.")] = None
    filters: Annotated[int | None, Option(help="For convolution: the filters that the batch has; else 1.")] = None
    metric: Annotated[str | None, Option(help=f"For samples: {METRIC_NAMES}. The first is the default.")] = None
    tree: Annotated[Path | None, Option(help="A Newick, Nexus or .qza file, or an order file with --ids.")] = None
    ids: Annotated[Path | None, Option(help="The leaves' names for an order file, one a line.")] = None
    root: Annotated[str | None, Option(help="midpoint roots the tree halfway along its longest path.")] = None
    copy_numbers: Annotated[Path | None, Option(help="A table of id and count to divide by.")] = None
    normalize: Annotated[
        str | None, Option(help="What sums to 1: mapped (features on the tree; the default) or all.")
    ] = None
    long_branches: Annotated[
        str | None, Option(help="Above a length of 1: floor (pass on 1e-5; the default) or raw.")
    ] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


# A command takes only some of a group's fields by listing them after its type. The others keep their defaults.
LocalOptions = Annotated[RunOptions, "device", "tuned", "as_json"]
TreeFlags = Annotated[ProblemOptions, "metric", "tree", "ids", "root", "copy_numbers", "normalize", "long_branches"]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads options from a signature. This replaces each parameter that is a group with the group's fields."""
    groups, parameters = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        group, *fields = get_args(parameter.annotation) or [parameter.annotation]
        if group in (RunOptions, SearchOptions, ProblemOptions):
            groups[name] = group, fields or group._fields
            parameters += [inspect.signature(group).parameters[field] for field in fields or group._fields]
        else:
            parameters.append(parameter)

    def run(**values: Any) -> None:
        for name, (group, fields) in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields})
        command(**values)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    return run


def parse_pins(settings: list[str] | None) -> dict[str, list[str]]:
    pins: dict[str, list[str]] = {}
    for setting in settings or []:
        name, _, listed = "".join(setting.lower().split()).partition("=")
        if not name or not all(values := listed.split(",")):
            raise InputError(f"malformed setting {setting!r}; write it as in tile_m=64,128")
        pins.setdefault(name.replace("-", "_"), []).extend(values)
    return pins
