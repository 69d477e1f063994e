"""What is known about each byte of memory without running anything."""

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.errors import Rule
from tosa_lower.ethosu.hw.program import CommandStream, Region
from tosa_lower.ethosu.hw.registers import TABLE_REGION
from tosa_lower.ethosu.sim.maps import ByteRange, Footprint

MOST_REGION_BYTES = 1 << 31

REGION_SIZE = Rule("size", "the simulator takes regions of up to 2 GiB")
BOUNDS = Rule("memory", "an access must stay inside its region")

Written = dict[int, Array]
"""For each region, which of its bytes hold a value."""


def region_sizes(stream: CommandStream, tables: ByteRange) -> dict[int, int]:
    sizes = stream.region_sizes() | {TABLE_REGION: tables.address + tables.length}
    for size in sizes.values():
        REGION_SIZE.require(0 <= size <= MOST_REGION_BYTES, size)
    return sizes


def region_name(region: int) -> str:
    return "table memory" if region == TABLE_REGION else f"region {region}"


class Shadow:
    def __init__(self, stream: CommandStream, tables: ByteRange, carried: Written) -> None:
        """`carried` has regions as earlier streams left them, and is kept up."""
        sizes = region_sizes(stream, tables)
        self.tables = tables
        self._written = {region: np.zeros(size, np.bool_) for region, size in sizes.items()}
        self._written |= carried
        self._written[Region.CONSTANTS][:] = self._written[stream.state_region][:] = True
        self._marks = np.zeros(max(sizes.values()), np.bool_)

    def require_inside(self, name: str, place: Footprint) -> None:
        """Every other method takes only footprints that have passed this."""
        start = self.tables.address if place.region == TABLE_REGION else 0
        stop = len(self._written.get(place.region, ()))
        if place.pieces and not start <= place.low < place.high <= stop:
            extent = f"{region_name(place.region)}, which allows {start}..{stop}"
            raise BOUNDS.broken(f"{name} at {place.low}..{place.high} in {extent}")

    def is_written(self, place: Footprint) -> bool:
        if not place.pieces:
            return True
        written = self._written[place.region]
        return all(piece.of(written).all() for piece in place.pieces)

    def set_written(self, place: Footprint, written: bool = True) -> None:
        for piece in place.pieces:
            piece.of(self._written[place.region])[...] = written

    def copy(self, source: Footprint, destination: Footprint) -> None:
        """A DMA may carry bytes that nobody wrote; they stay unwritten."""
        (read,), (written,) = source.pieces, destination.pieces
        written.of(self._written[destination.region])[...] = read.of(self._written[source.region])

    def in_common(self, other: Written | None) -> Written:
        """The bytes written both here and on another path: `other` itself if those are all its."""
        if other is None:
            return {region: written.copy() for region, written in self._written.items()}
        common = {region: written & other[region] for region, written in self._written.items()}
        return other if all(np.array_equal(common[r], other[r]) for r in other) else common

    def restore(self, written: Written) -> None:
        self._written = {region: each.copy() for region, each in written.items()}

    def overlap(self, first: Footprint, second: Footprint) -> bool:
        if not first.may_overlap(second):
            return False
        self._mark(first, True)
        shared = any(piece.of(self._marks).any() for piece in second.pieces)
        self._mark(first, False)
        return shared

    def repeats(self, place: Footprint) -> bool:
        """Whether some byte is in the footprint twice."""
        self._mark(place, True)
        distinct = np.count_nonzero(self._marks[place.low : place.high])
        self._mark(place, False)
        return distinct < place.nbytes

    def _mark(self, place: Footprint, mark: bool) -> None:
        for piece in place.pieces:
            piece.of(self._marks)[...] = mark
