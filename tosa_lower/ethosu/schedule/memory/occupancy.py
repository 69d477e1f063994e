"""Which addresses are in use at each moment."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from tosa_lower.ethosu.hw import limits

_RESOLUTION = 1 << 15
"""About as many cells as a memory is divided into. Coarser cells are searched faster, and waste
more bytes between buffers."""


class LiveRange(NamedTuple):
    """From moment `start` until `stop`, the bytes `low` to `high` of an object are alive."""

    start: int
    stop: int
    low: int
    high: int


class Occupancy:
    """Each moment is an integer with a bit for each cell of memory, set when the cell is in use."""

    def __init__(self, moments: int, nbytes: int) -> None:
        """`nbytes` sets the size of a cell and ends the last gap. Objects may lie beyond it."""
        coarseness = (nbytes // limits.ALIGNMENT // _RESOLUTION).bit_length()
        self.nbytes, self.cell = nbytes, limits.ALIGNMENT << coarseness
        self._used = [0] * moments

    def lowest(self, live_ranges: Sequence[LiveRange]) -> int:
        """The lowest address at which an object overlaps nothing."""
        return _lowest_clear(self._barred(live_ranges)) * self.cell

    def highest(self, live_ranges: Sequence[LiveRange]) -> int:
        """The highest such address at which it ends within `nbytes`, or else the lowest."""
        barred = self._barred(live_ranges)
        last = (self.nbytes - max(each.high for each in live_ranges)) // self.cell
        free = ~barred & (1 << max(last + 1, 0)) - 1
        return (free.bit_length() - 1 if free else _lowest_clear(barred)) * self.cell

    def _barred(self, live_ranges: Sequence[LiveRange]) -> int:
        """The cells at which an object cannot start."""
        used: dict[tuple[int, int], int] = {}
        for start, stop, low, high in live_ranges:
            cells = self._cells(low, high)
            used[cells] = reduce(or_, self._used[start:stop], used.get(cells, 0))
        spreads = (_spread(bits >> first, last - first) for (first, last), bits in used.items())
        return reduce(or_, spreads, 0)

    def occupy(self, address: int, live_ranges: Iterable[LiveRange]) -> None:
        for start, stop, low, high in live_ranges:
            bits = self._bits(address + low, address + high)
            self._used[start:stop] = [used | bits for used in self._used[start:stop]]

    def vacate(self, address: int, live_ranges: Iterable[LiveRange]) -> None:
        for start, stop, low, high in live_ranges:
            bits = self._bits(address + low, address + high)
            self._used[start:stop] = [(used | bits) ^ bits for used in self._used[start:stop]]

    def gaps(self, start: int, stop: int) -> list[int]:
        """The sizes of the ranges that stay free from start until stop."""
        free = ~reduce(or_, self._used[start:stop], 0) & (1 << self.nbytes // self.cell) - 1
        sizes = []
        while free:
            lowest = free & -free
            beyond = (free + lowest) & ~free
            sizes.append((beyond.bit_length() - lowest.bit_length()) * self.cell)
            free &= -beyond
        return sizes

    def copy(self) -> "Occupancy":
        copy = Occupancy(0, self.nbytes)
        copy._used = self._used.copy()
        return copy

    def stretched(self, moments: Sequence[int]) -> "Occupancy":
        """A copy on another clock, whose moments are these of the present one."""
        copy = Occupancy(0, self.nbytes)
        copy._used = [self._used[moment] for moment in moments]
        return copy

    def _bits(self, low: int, high: int) -> int:
        first, last = self._cells(low, high)
        return (1 << last) - (1 << first)

    def _cells(self, low: int, high: int) -> tuple[int, int]:
        return low // self.cell, -(-high // self.cell)


def _lowest_clear(bits: int) -> int:
    return (~bits & (bits + 1)).bit_length() - 1


def _spread(bits: int, length: int) -> int:
    """Sets each bit from which a run of `length` cells would meet a set one."""
    covered = 1
    while 2 * covered < length:
        bits |= bits >> covered
        covered *= 2
    return bits | bits >> length - covered
