"""Says whether memory or arithmetic limits a layer's product, and predicts what fewer bits would give."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from autotune.backends.device import Device
from autotune.formats.units import format_bytes
from autotune.kernels.gemm.family import GEMM
from autotune.kernels.gemm.problem import GemmProblem
from autotune.study.explain.gemm_text import micros
from autotune.study.findings import Section, Table
from autotune.study.measure import Setup

_WEIGHTS = {"int8 weights": {"quantized": "int8", "group": None}, "int4 weights": {"quantized": "int4"}}
_BOTH = {"float8 weights and activations": {"quantized": "float8", "group": None, "activations": "float8"}}
_LEAST_GAIN = 1.1  # Below it, a predicted gain is within the cost model's error.
_FROM_MEMORY = (
    "Here B comes from memory, as a layer's weights do. In the other sections it may stay in the cache, unless you add "
    "--weights."
)


def _narrower(device: Device, problem: GemmProblem) -> Iterator[tuple[str, GemmProblem]]:
    common: dict[str, Any] = {"layout": problem.layout, "batch": problem.batch, "activation": problem.activation}
    if problem.itemsize > 2:
        yield "bfloat16", GEMM.problem(problem.shape[:3], "bfloat16", weights=True, **common)
    common["layout"], dtype = "row,col", problem.dtype if problem.itemsize == 2 else "bfloat16"
    schemes: dict[str, Any] = _WEIGHTS | _BOTH if "wgmma" in device.features else _WEIGHTS
    yield from ((name, GEMM.problem(problem.shape[:3], dtype, **common, **x)) for name, x in schemes.items())


def _modelled(setup: Setup, problem: GemmProblem) -> float:
    return float(GEMM.variant(setup.device, problem, setup.choose(problem).config).estimate())


class Limit(NamedTuple):
    """The least times that a layer's product can take, at the device's nominal rates."""

    nbytes: int
    memory_seconds: float
    arithmetic_seconds: float

    @classmethod
    def of(cls, device: Device, problem: GemmProblem) -> "Limit | None":
        """The limits of an unbatched product whose B is a weight, or whose M is small beside N and K; else None."""
        if problem.batch > 1 or not (problem.weights or 4 * problem.m <= min(problem.n, problem.k)):
            return None
        nbytes = sum(problem.array_bytes)
        return cls(nbytes, nbytes / device.bandwidth, problem.flops / GEMM.peak(device, problem))

    @property
    def name(self) -> str:
        return "memory" if self.memory_seconds > self.arithmetic_seconds else "arithmetic"

    def __str__(self) -> str:
        return (
            f"{self.name.capitalize()} is the limit: at nominal rates, moving its {format_bytes(self.nbytes)} takes "
            f"{micros(self.memory_seconds)}, and the arithmetic {micros(self.arithmetic_seconds)} (predicted)."
        )


def _consequence(limit: Limit, best_gain: float) -> str:
    if limit.name == "arithmetic":
        return "So fewer bits help only if they are multiplied faster."
    if best_gain < _LEAST_GAIN:
        return "Fewer bits would mean less to read, but at this size our kernels lose that again in decoding them."
    return "So fewer bits in the weights help, while fuller tiles do more work in the same time."


def limit_section(setup: Setup, problem: GemmProblem, limit: Limit) -> tuple[Section, dict[str, Any]]:
    """B comes from memory in every row, since quantized weights always do."""
    times = {f"{problem.dtype}, as given": (own := _modelled(setup, replace(problem, weights=True)))}
    times |= {name: _modelled(setup, narrower) for name, narrower in _narrower(setup.device, problem)}
    rows = [(name, micros(seconds), f"{own / seconds:.2f}x") for name, seconds in times.items()]
    header = ("operands", "dispatch's time (predicted)", "gain")
    consequence = _consequence(limit, own / min(times.values()))
    text = " ".join([str(limit), consequence, *([] if problem.weights else [_FROM_MEMORY])])
    section = Section("Memory or arithmetic", [text, Table(header, rows, header[1:])])
    return section, {"limit": limit.name, **limit._asdict(), "predicted_seconds": times}
