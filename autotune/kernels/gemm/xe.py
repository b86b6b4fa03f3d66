"""What the variants for Intel's GPUs share. Their subgroups work alone, each on one of a core's vector engines."""

from abc import abstractmethod

from autotune.kernels.expr import Number, maximum
from autotune.kernels.gemm.schedule import Scheduled

# These are Arc's figures, from its data sheets. None was measured.
ENGINES = 16  # in a core
CACHE_BYTES_PER_CLOCK = 8  # an engine's share of the first-level cache's bandwidth
_ENGINE_REGISTERS = 1024  # of 32 bytes, shared out among the subgroups that it holds


class XeVariant(Scheduled):
    @property
    @abstractmethod
    def subgroups(self) -> Number:
        """In a block."""

    @property
    def registers(self) -> Number:
        """That a subgroup may use."""
        return self.device.thread_registers

    @property
    def workers(self) -> Number:
        return maximum(1, self.device.units * ENGINES // self.subgroups)

    @property
    def slots(self) -> Number:
        return self.device.units * maximum(1, ENGINES * (_ENGINE_REGISTERS // self.registers) // self.subgroups)
