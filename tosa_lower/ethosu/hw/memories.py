"""The memories around the NPU, and which of them each region lies in."""

import math
from typing import NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.program import Region

REQUEST_USE = 0.8
"""Vela's Ethos-U85 model has this share of a memory's requests in use, and of those full."""


@frozen()
class Memory:
    name: str
    """Sram, Dram, OnChipFlash or OffChipFlash."""
    bytes_per_cycle: float
    burst_bytes: int
    """A shorter run of a feature map costs as much as this many bytes."""
    read_latency: int
    write_latency: int
    reads_in_flight: float = math.inf
    writes_in_flight: float = math.inf
    """The bytes that one stream can have requested and not yet moved."""

    def read_rate(self, buffer_bytes: float) -> float:
        """Bytes a cycle for one stream, which asks for no more than its buffer holds."""
        return self._rate(min(self.reads_in_flight, buffer_bytes), self.read_latency)

    @property
    def write_rate(self) -> float:
        return self._rate(self.writes_in_flight, self.write_latency)

    def _rate(self, in_flight: float, latency: int) -> float:
        return min(self.bytes_per_cycle, REQUEST_USE * in_flight / max(latency, 1))


class ReadBuffers(NamedTuple):
    """The bytes that each of the NPU's readers can hold."""

    dma: float = math.inf
    operands: float = math.inf
    """Also the matrix of a MATMUL, and the IFM of a RESIZE."""
    weights: float = math.inf
    fast_weights: float = math.inf
    ifm: float = math.inf


@frozen()
class Memories:
    constants: Memory
    """Also holds the commands."""
    arena: Memory
    fast: Memory

    def memory(self, region: int) -> Memory:
        if region == Region.CONSTANTS:
            return self.constants
        return self.fast if region == Region.FAST else self.arena
