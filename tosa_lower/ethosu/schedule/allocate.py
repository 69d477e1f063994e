"""Addresses for the feature maps of one memory."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from random import Random
from typing import NamedTuple

from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.space import Space
from tosa_lower.ethosu.schedule.storage import Storage

_ATTEMPTS = 40
_CLOSE_ENOUGH = 1.004
"""Relative to the bytes alive at the peak, which no placement can beat."""


class Packing(NamedTuple):
    addresses: dict[Storage, int]
    nbytes: int


def bytes_alive(storages: Iterable[Storage], moments: int) -> list[int]:
    change = [0] * (moments + 1)
    for storage in storages:
        for start, stop, low, high in storage.tenancies:
            change[start] += high - low
            change[stop] -= high - low
    return list(accumulate(change[:-1]))


def pack(
    storages: Sequence[Storage],
    stacked: Iterable[tuple[Buffer, Buffer]],
    moments: int,
) -> Packing:
    """Puts each at the lowest free address, in several orders, and keeps the tightest."""
    peak = max(bytes_alive(storages, moments))
    by_buffer = {buffer: storage for storage in storages for buffer in storage.buffers}
    beneath: dict[Storage, list[Storage]] = {}
    for low, high in stacked:
        if low in by_buffer and high in by_buffer:
            beneath.setdefault(by_buffer[high], []).append(by_buffer[low])

    def attempt(order: list[Storage]) -> Packing:
        space, addresses = Space(moments, peak), dict[Storage, int]()
        for each in order:
            for storage in (*beneath.get(each, ()), each):
                if storage not in addresses:
                    addresses[storage] = space.lowest(storage.tenancies)
                    space.occupy(addresses[storage], storage.tenancies)
        ends = (address + _top(storage) for storage, address in addresses.items())
        return Packing(addresses, max(ends, default=0))

    orders = [sorted(storages, key=key, reverse=True) for key in _PRIORITIES]
    best = current = attempt(orders.pop(0))
    chance = Random(0)
    for _ in range(_ATTEMPTS):
        if best.nbytes <= peak * _CLOSE_ENOUGH:
            break
        current = attempt(orders.pop(0) if orders else _shaken(best, chance))
        best = min(current, best, key=lambda packing: packing.nbytes)
    return best


def _top(storage: Storage) -> int:
    return max(tenancy.high for tenancy in storage.tenancies)


def _duration(storage: Storage) -> int:
    return storage.tenancies[-1].stop - storage.tenancies[0].start


_PRIORITIES: tuple[Callable[[Storage], float], ...] = (
    lambda storage: storage.nbytes,
    lambda storage: storage.nbytes * _duration(storage),
    lambda storage: -storage.tenancies[0].start,
)


def _shaken(packing: Packing, chance: Random) -> list[Storage]:
    """The same order, but for the highest storage and some of its neighbours going earlier."""
    order = list(packing.addresses)
    highest = max(order, key=lambda storage: packing.addresses[storage] + _top(storage))
    start, stop = highest.tenancies[0].start, highest.tenancies[-1].stop
    near = [s for s in order if s.tenancies[0].start <= stop and start <= s.tenancies[-1].stop]
    for storage in (highest, *chance.choices(near, k=2))[
        chance.randrange(2) : chance.randrange(2, 4)
    ]:
        order.remove(storage)
        others = [order.index(each) for each in near if each is not storage]
        order.insert(chance.choice(others) if others else 0, storage)
    return order
