"""What fusing a region saves over Inductor, which runs the vendor's products and then one kernel for the rest."""

from typing import NamedTuple

from autotune.torch.elementwise import Region
from autotune.torch.expression import operations
from autotune.torch.nodes import aten, consumers, equal, fake, is_external

# A GPU moves about a byte of memory for every ten instructions that it could execute.
_BYTES_PER_INSTRUCTION = 0.1
_INSTRUCTIONS = {"divide": 8, "reciprocal": 8, "sqrt": 8, "exp": 8, "log": 20, "tanh": 16, "erf": 20, "ndtr": 10}


class Savings(NamedTuple):
    launches: int
    bytes: int  # of memory traffic, for each element of the result


def savings(region: Region) -> Savings:
    """The launches and memory traffic that fusing the region saves. Operands do not count: both routes read them."""
    first, count = region.matmuls[0].node, len(region.matmuls)
    round_trips = 2 * count * fake(first).itemsize
    if region.result is first:  # The vendor's library adds anything but a bias by copying it to the result first.
        return Savings(0, 0) if region.is_plain else Savings(1, round_trips)
    users = list(consumers(region.result))
    stored = any(map(is_external, users))
    # Inductor would do the region's work in the kernel of such a user. A bias's gradient has a kernel of its own.
    continued = any(not is_external(x) and not (stored and x.target is aten.sum.dim_IntList) for x in users)
    new_passes = (not stored) + continued
    return Savings(count - continued, round_trips - new_passes * fake(region.result).itemsize)


def pays(region: Region) -> bool:
    """Whether it saves more than the epilogue costs, whose arithmetic and loads a mainloop hides only in part."""
    saved, size = savings(region), fake(region.result).numel()
    arithmetic = _BYTES_PER_INSTRUCTION * sum(_INSTRUCTIONS.get(name, 1) for name in operations(region.expression))
    loads = 0 if saved.launches else sum(x.itemsize for x in map(fake, region.operands) if equal(x.numel(), size))
    return saved.bytes > arithmetic + loads
