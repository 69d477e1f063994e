"""Addresses for the feature maps of one memory.

No packing is smaller than the bytes alive at the peak. A first fit comes close, and whatever
then sticks out above that peak is placed again together with its neighbours in time.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from math import inf
from random import Random
from typing import NamedTuple

from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.memory.occupancy import LiveRange, Occupancy
from tosa_lower.ethosu.schedule.memory.storage import Storage

_CLOSE_ENOUGH = 1.004
"""A packing within this factor of the peak is taken as it is: a few bytes, for compile time."""
_EFFORT = 25
"""Repairs stop after this many times the work of a first fit."""
_FULL_EFFORT_MOMENTS = 2000
"""Each move takes time by the moment, so longer programs get that much less effort."""
_PRIORITIES: tuple[Callable[[Storage], float], ...] = (
    lambda storage: -storage.nbytes,
    lambda storage: storage.start,
    lambda storage: -storage.nbytes * (storage.stop - storage.start),
)


class Packing(NamedTuple):
    addresses: dict[Storage, int]
    nbytes: int


def bytes_alive(storages: Iterable[Storage], moments: int) -> list[int]:
    change = [0] * (moments + 1)
    for storage in storages:
        for start, stop, low, high in storage.live_ranges:
            change[start] += high - low
            change[stop] -= high - low
    return list(accumulate(change[:-1]))


def pack(
    storages: Sequence[Storage],
    stacked: Iterable[tuple[Buffer, Buffer]],
    moments: int,
    addresses: Mapping[Buffer, int],
) -> Packing:
    """The first of each `stacked` pair is best placed below the second.

    Buffers that have `addresses` lie there, and the others around them.
    """
    by_buffer = {buffer: storage for storage in storages for buffer in storage.buffers}
    fixed = {by_buffer[each]: at for each, at in addresses.items() if each in by_buffer}
    ends = (at + storage.top for storage, at in fixed.items())
    ceiling = int(max([*bytes_alive(storages, moments), *ends]) * _CLOSE_ENOUGH)
    beneath: dict[Storage, list[Storage]] = {}
    for low, high in stacked:
        if low in by_buffer and high in by_buffer:
            beneath.setdefault(by_buffer[high], []).append(by_buffer[low])
    fits, (live_ranges, epochs) = [], _by_epoch(storages)
    for priority in _PRIORITIES:
        fits.append(_Packer(Occupancy(epochs, ceiling), live_ranges, beneath, fixed))
        fits[-1].place(sorted(storages, key=priority))
        if not fits[-1].excess(storages):
            return fits[-1].packing()
    return min(fits, key=lambda packer: packer.excess(storages)).repaired()


def _by_epoch(storages: Sequence[Storage]) -> tuple[dict[Storage, list[LiveRange]], int]:
    """The live ranges on a clock that ticks only when one starts or stops, and its ticks."""
    changes = {moment for each in storages for live in each.live_ranges for moment in live[:2]}
    epochs = {moment: epoch for epoch, moment in enumerate(sorted(changes))}
    return {
        each: [LiveRange(epochs[start], epochs[stop], *at) for start, stop, *at in each.live_ranges]
        for each in storages
    }, len(epochs)


class _Packer:
    def __init__(
        self,
        space: Occupancy,
        live_ranges: Mapping[Storage, Sequence[LiveRange]],
        beneath: dict[Storage, list[Storage]],
        fixed: Mapping[Storage, int],
    ) -> None:
        self._space, self._live_ranges, self._beneath = space, live_ranges, beneath
        self._addresses: dict[Storage, int] = {}
        self._random, self._fixed = Random(0), fixed
        for storage, address in fixed.items():
            self._put(storage, address)

    def packing(self) -> Packing:
        return Packing(dict(self._addresses), max(map(self._end, self._addresses), default=0))

    def excess(self, storages: Iterable[Storage]) -> int:
        return sum(self._excess_at(each, self._addresses[each]) for each in storages)

    def _excess_at(self, storage: Storage, address: int) -> int:
        return max(address + storage.top - self._space.nbytes, 0) ** 2

    def place(self, order: Iterable[Storage], share_high: float = 0, allowed: float = inf) -> bool:
        """Each goes to the lowest free address, or by chance to the highest under the ceiling.

        Gives up, with False, once their excess is more than `allowed`.
        """
        stacks = (storage for each in order for storage in (*self._beneath.get(each, ()), each))
        unplaced = (each for each in dict.fromkeys(stacks) if each not in self._addresses)
        are_high = {each: self._random.random() < share_high for each in unplaced}
        for storage, is_high in are_high.items():
            find = self._space.highest if is_high else self._space.lowest
            address = find(self._live_ranges[storage])
            allowed -= self._excess_at(storage, address)
            if allowed < 0:
                return False
            self._put(storage, address)
        return True

    def repaired(self) -> Packing:
        movable = (each for each in self._addresses if each not in self._fixed)
        storages = sorted(movable, key=lambda storage: storage.start)
        moments = max(each.stop for each in self._addresses)
        effort = _EFFORT * sum(map(_work, storages)) * min(_FULL_EFFORT_MOMENTS / moments, 1)
        best, sticking_out = self.packing(), [each for each in storages if self.excess([each])]
        while sticking_out and effort > 0:
            moved = self._neighbours(self._random.choice(sticking_out), storages)
            effort -= sum(map(_work, moved))
            if self._move(moved):
                suspects = dict.fromkeys(sticking_out + moved)
                sticking_out = [each for each in suspects if self.excess([each])]
                if max(map(self._end, sticking_out), default=0) < best.nbytes:
                    best = self.packing()
        return best

    def _neighbours(self, storage: Storage, storages: list[Storage]) -> list[Storage]:
        near = [storage]
        for _ in range(self._random.choice((1, 1, 2, 3))):
            start, stop = min(each.start for each in near), max(each.stop for each in near)
            near = [each for each in storages if each.start < stop and start < each.stop]
        return near

    def _move(self, storages: list[Storage]) -> bool:
        """Places them again in a random way, and undoes that if it is worse."""
        random, before, space = self._random, self.excess(storages), self._space.copy()
        old = self._remove(storages)
        priority = random.choice((*_PRIORITIES, lambda _: 0))
        order = sorted(random.sample(storages, len(storages)), key=priority)
        if self.place(order, random.random(), allowed=before):
            return True
        self._space = space
        self._addresses.update(old)
        return False

    def _put(self, storage: Storage, address: int) -> None:
        self._addresses[storage] = address
        self._space.occupy(address, self._live_ranges[storage])

    def _remove(self, storages: list[Storage]) -> dict[Storage, int]:
        removed = {storage: self._addresses.pop(storage) for storage in storages}
        for storage, address in removed.items():
            self._space.vacate(address, self._live_ranges[storage])
        return removed

    def _end(self, storage: Storage) -> int:
        return self._addresses[storage] + storage.top


def _work(storage: Storage) -> int:
    return len(storage.live_ranges) + 2
