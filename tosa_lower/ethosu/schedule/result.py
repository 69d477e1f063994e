"""A finished schedule: what runs, in which order and at which addresses."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.blocks import BlockShape, ceil_div
from tosa_lower.ethosu.hw.kernel import Hwc, Kernel, Padding
from tosa_lower.ethosu.hw.limits import BRICK
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.operations import Buffer, Operation, View
from tosa_lower.ethosu.schedule.goal import FrontierPoint


class Area(NamedTuple):
    """The bytes `low` to `high` of a region."""

    region: int
    low: int
    high: int

    def meets(self, other: "Area") -> bool:
        return self.region == other.region and self.low < other.high and other.low < self.high

    def holds(self, other: "Area") -> bool:
        return self.region == other.region and self.low <= other.low and other.high <= self.high

    def __str__(self) -> str:
        name = Region(self.region).name.lower() if self.region in set(Region) else "tables"
        return f"{name}[{self.low}:{self.high}]"


class PlacedView(NamedTuple):
    """Where a view lies. Addresses and strides are in bytes."""

    view: View
    region: int
    bricks: bool
    strides: Hwc
    base: int
    first_tile: tuple[int, int]
    """The rows and columns that follow `base`. In a rolling buffer the rest are at `wrapped`."""
    wrapped: int = 0

    def areas(self) -> Iterator[Area]:
        """What each hardware tile spans, with the unused channels of a last brick."""
        (height, width, _), (rows, columns) = self.view.shape, self.first_tile
        yield self._area(self.base, rows, columns)
        if (rows, columns) != (height, width):
            yield self._area(self.wrapped, height - rows or height, width - columns or width)

    def _area(self, base: int, height: int, width: int) -> Area:
        depth, itemsize = self.view.shape[2], self.view.buffer.itemsize
        runs, run = (ceil_div(depth, BRICK), BRICK) if self.bricks else (depth, 1)
        down, across, deep = self.strides
        low, high = base, base + run * itemsize
        for end in ((height - 1) * down, (width - 1) * across, (runs - 1) * deep):
            if end < 0:
                low += end
            else:
                high += end
        return Area(self.region, low, high)

    def may_overlap(self, other: "PlacedView") -> bool:
        return any(a.meets(b) for a in self.areas() for b in other.areas())

    def __str__(self) -> str:
        return f"{self.view.dtype}{list(self.view.shape)} {'+'.join(map(str, self.areas()))}"


class WeightRange(NamedTuple):
    address: int
    nbytes: int


class WeightStreams(NamedTuple):
    """The scale records and the weights of each core."""

    record_region: int
    records: tuple[WeightRange, ...]
    weights: tuple[WeightRange, ...]
    weight_region: int
    are_computed: bool = False
    """Whether kernel operations wrote the weights."""

    def areas(self) -> Iterator[Area]:
        for region, spans in (
            (self.record_region, self.records),
            (self.weight_region, self.weights),
        ):
            yield from (Area(region, address, address + nbytes) for address, nbytes in spans)


class KernelCommand(NamedTuple):
    """One kernel operation."""

    operation: Operation
    kernel: Kernel
    block: BlockShape
    ofm: PlacedView
    reads: tuple[PlacedView, ...]
    padding: Padding
    streams: WeightStreams | None
    table_offset: int | None

    @property
    def written_weights(self) -> list[Area]:
        """Those of its weights that other kernel operations wrote."""
        streams = self.streams
        if streams is None or not streams.are_computed:
            return []
        return [Area(streams.weight_region, start, start + size) for start, size in streams.weights]

    def areas(self) -> Iterator[Area]:
        """The memory that it reads or writes, apart from its table."""
        for place in (self.ofm, *self.reads):
            yield from place.areas()
        if self.streams:
            yield from self.streams.areas()

    def __str__(self) -> str:
        operands = ", ".join(map(str, self.reads))
        block, sources = "x".join(map(str, self.block)), ", ".join(self.operation.sources)
        return f"{self.ofm} = {self.operation.title}({operands}) in blocks of {block}  # {sources}"


class DmaCommand(NamedTuple):
    """A DMA out of the constants."""

    source: WeightRange
    region: int
    address: int

    @property
    def origin(self) -> Area:
        return Area(Region.CONSTANTS, self.source.address, sum(self.source))

    @property
    def destination(self) -> Area:
        return Area(self.region, self.address, self.address + self.source.nbytes)

    def __str__(self) -> str:
        return f"{self.destination} = DMA({self.origin})"


class GatherCommand(NamedTuple):
    """A DMA of the rows of `table` that `indices` picks."""

    operation: Operation
    ofm: PlacedView
    table: PlacedView
    indices: PlacedView

    def areas(self) -> Iterator[Area]:
        for place in (self.ofm, self.table, self.indices):
            yield from place.areas()

    def __str__(self) -> str:
        sources = ", ".join(self.operation.sources)
        return f"{self.ofm} = GATHER({self.table}, {self.indices})  # {sources}"


Command = KernelCommand | DmaCommand | GatherCommand


class Allocation(NamedTuple):
    """Memory that holds one thing from kernel operation `first` to `last`, both included."""

    name: str
    kind: Literal["input", "output", "feature map", "rolling buffer", "weights"]
    region: int
    address: int
    size: int
    first: int
    last: int


@frozen()
class Schedule:
    commands: tuple[Command, ...]
    constants: bytes
    arena_bytes: int
    fast_bytes: int
    port_addresses: dict[Buffer, int]
    allocations: tuple[Allocation, ...]
    point: FrontierPoint

    def verify(self) -> None:
        """Commands stay inside their regions, and weights are fetched before their use and kept.

        Races, and feature maps that overwrite each other, are the simulator's to find.
        """
        sizes = (len(self.constants), self.arena_bytes, self.fast_bytes)
        regions = [Area(region, 0, size) for region, size in enumerate(sizes)]
        fetched: list[Area] = []
        for command in self.commands:
            if isinstance(command, DmaCommand):
                areas = [command.origin]
                fetched = [each for each in fetched if not each.meets(command.destination)]
                fetched.append(command.destination)
            elif isinstance(command, GatherCommand):
                areas = list(command.areas())
            else:
                areas = list(command.areas())
                for area in command.streams.areas() if command.streams else ():
                    homes = [regions[Region.CONSTANTS], *fetched, *command.written_weights]
                    is_there = area.low == area.high or any(each.holds(area) for each in homes)
                    assert is_there, f"{command} reads weights that no DMA left in {area}"
            for area in areas:
                is_inside = area.region >= len(regions) or regions[area.region].holds(area)
                assert is_inside, f"{command} leaves its region"

    def __str__(self) -> str:
        lines = [f"{self.point.sram_bytes} bytes of SRAM, {len(self.constants)} of constants"]
        for name, kind, region, address, size, first, last in self.allocations:
            area = Area(region, address, address + size)
            lines.append(f"{kind} {area} in kernel operations {first} to {last}  # {name}")
        return "\n".join([*lines, *map(str, self.commands)])
