"""Occupancy: how many blocks of a kernel an SM (a compute unit, an Xe core) holds at once, by its maker's rules.

The arguments may be numbers, or NumPy columns with a value for each config. Registers are a thread's, of 32 bits.
"""

from autotune.backends.device import Device
from autotune.kernels.expr import Number, ceil_div, maximum, minimum, round_up

# NVIDIA's limits for one SM, by capability, where they are not 32 blocks and the device's own `unit_threads`.
_MAX_BLOCKS = {75: 16, 86: 16, 87: 16, 89: 24, 120: 24}
_MAX_THREADS = {75: 1024, 86: 1536, 87: 1536, 89: 1536, 120: 1536}
_SCHEDULERS = 4  # in an SM; each has its own part of the register file
XE_REGISTER_WORDS = 8  # Intel counts a subgroup's registers, each of 32 bytes


def has_known_rules(device: Device) -> bool:
    """Whether the device's occupancy rules are known. If not, they are estimated from the driver's limits."""
    return bool(device.capability) or device.architecture in ("gfx906", "acm-g10")


def register_limit(device: Device, threads: Number) -> Number:
    """The registers that each thread may have if an SM is to hold `threads` of them."""
    allocated = round_up(threads, _SCHEDULERS * device.lanes)
    return minimum(device.thread_registers, device.unit_registers // allocated // 8 * 8)


def max_warps(device: Device) -> int:
    if device.xe:
        return device.unit_registers // (XE_REGISTER_WORDS * device.thread_registers)
    return _MAX_THREADS.get(device.capability, device.unit_threads) // device.lanes


def block_limits(
    device: Device, threads: Number, shared_bytes: Number, registers: Number = None, lanes: Number = None
) -> dict[str, Number]:
    """The blocks that each resource has room for. `lanes` is the subgroup size, where a kernel chooses its own."""
    lanes = device.lanes if lanes is None else lanes
    warps = ceil_div(threads, lanes)
    limits = {"threads": max_warps(device) // warps}
    if device.xe:  # Shared memory comes in powers of two from 1 KB.
        allocated = maximum(1024, *(2**power * (shared_bytes > 2 ** (power - 1)) for power in range(11, 18)))
    elif device.amd:  # A block of several wavefronts takes one of 16 barriers.
        limits["blocks"] = maximum(16, max_warps(device) * (warps == 1))
        allocated = round_up(shared_bytes, 512)
    else:  # From sm_80, the driver reserves 1 KB beside each block's shared memory.
        limits["blocks"] = _MAX_BLOCKS.get(device.capability, 32)
        allocated = round_up(shared_bytes + 1024, 128) if device.capability >= 80 else round_up(shared_bytes, 256)
    if registers is not None:
        per_warp = round_up(registers, 4 if device.amd else 8) * lanes
        limits["registers"] = device.unit_registers // _SCHEDULERS // per_warp * _SCHEDULERS // warps
    return limits | {"shared memory": device.unit_shared_bytes // maximum(1, allocated)}


def blocks_per_sm(
    device: Device, threads: Number, shared_bytes: Number, registers: Number = None, lanes: Number = None
) -> Number:
    """The blocks that an SM holds at once. It is at least one, because a compiler spills until a block fits."""
    return maximum(1, minimum(*block_limits(device, threads, shared_bytes, registers, lanes).values()))
