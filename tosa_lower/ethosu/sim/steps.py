"""What a command stream asks for, once its registers are read: kernels, DMAs, waits, branches."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.blocks import BlockShape
from tosa_lower.ethosu.hw.kernel import Kernel
from tosa_lower.ethosu.hw.registers import Opcode
from tosa_lower.ethosu.sim.maps import Box, ByteRange, Footprint, StridedBytes, TiledMap
from tosa_lower.ethosu.sim.windows import SlidingWindow

INDEX_BYTES = 4


@frozen(eq=False)
class KernelSettings:
    """What the registers say about a kernel operation, apart from its addresses."""

    kernel: Kernel
    block: BlockShape
    window: SlidingWindow
    blockdep: int


@dataclass(slots=True)
class KernelStep(ABC):
    """A map is None where the operation has none in memory."""

    position: int
    """Of the command, in words."""
    index: int
    """Among the kernel operations. The links of a chain share one."""
    settings: KernelSettings
    ifm: TiledMap | None
    ifm2: TiledMap | None
    ofm: TiledMap | None
    weights: tuple[ByteRange, ...]
    records: tuple[ByteRange, ...]
    table: ByteRange | None

    def __str__(self) -> str:
        return f"{self.settings.kernel.kind.name} #{self.index} at word {self.position}"

    @property
    def links(self) -> tuple["KernelStep", ...]:
        """The whole chain that this step ends, or none if the chain goes on."""
        return (self,)

    @property
    def destroys_tables(self) -> bool:
        return False

    @property
    def reorders(self) -> bool:
        """Whether the OFM is stored transposed or reversed."""
        return False

    def inputs(self) -> dict[str, TiledMap]:
        named = {"the IFM": self.ifm, "IFM2": self.ifm2}
        return {name: feature_map for name, feature_map in named.items() if feature_map}

    def streams(self) -> dict[str, ByteRange]:
        streams = {"the table": self.table} if self.table else {}
        for name, spans in (("weight", self.weights), ("record", self.records)):
            streams |= {f"{name} stream {number}": span for number, span in enumerate(spans)}
        return streams

    @abstractmethod
    def is_operand(self, source: TiledMap) -> bool:
        """Whether each result takes from this input just the element at its own position."""

    @abstractmethod
    def jobs(self, box: Box) -> Iterator[list[Footprint]]:
        """What each job of one OFM block reads from the feature maps."""


class Indices(NamedTuple):
    """The int32 list that picks a DMA's rows on one side."""

    region: int
    address: int
    skip: int
    """Bytes between the lists of two planes."""
    most: int
    of_source: bool


@dataclass(slots=True)
class DmaStep:
    position: int
    source: ByteRange
    destination: ByteRange
    """Both of the first row."""
    counts: tuple[int, int] = (1, 1)
    """Planes, and rows of a plane."""
    source_strides: tuple[int, int] = (0, 0)
    destination_strides: tuple[int, int] = (0, 0)
    indices: Indices | None = None

    def __str__(self) -> str:
        return f"DMA at word {self.position}"

    @property
    def rows(self) -> int:
        return self.counts[0] * self.counts[1]

    def side(self, source: bool) -> Footprint:
        """One piece of [plane, row, byte]. An indexed side has every row that may be picked."""
        planes, rows = self.counts
        if self.indices and self.indices.of_source == source:
            rows = self.indices.most + 1
        span = self.source if source else self.destination
        strides = self.source_strides if source else self.destination_strides
        piece = StridedBytes(span.address, (planes, rows, span.length), (*strides, 1))
        return Footprint(span.region, [piece])

    def index_list(self) -> Footprint:
        assert self.indices
        strides = (self.counts[1] * INDEX_BYTES + self.indices.skip, INDEX_BYTES, 1)
        piece = StridedBytes(self.indices.address, (*self.counts, INDEX_BYTES), strides)
        return Footprint(self.indices.region, [piece])


@dataclass(slots=True)
class WaitStep:
    """A STOP counts as a wait for both queues."""

    position: int
    opcode: Opcode
    allowed: int
    """How many operations may remain unfinished."""

    def __str__(self) -> str:
        return f"{self.opcode.name} at word {self.position}"


@dataclass(slots=True)
class BranchStep:
    position: int
    target: int
    """In words."""
    on_flag: bool

    def __str__(self) -> str:
        return f"BRANCH at word {self.position}"


Step = KernelStep | DmaStep | WaitStep | BranchStep


def landing(steps: Sequence[Step], position: int) -> int:
    """The number of the first step at or after a word."""
    return bisect_left(steps, position, key=lambda step: step.position)
