"""A layout to a draft, which only foresees the size of its weights, and that to a schedule."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from tosa_lower.ethosu.hw import blocks, limits
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.hw.registers import SHRAM_REGION
from tosa_lower.ethosu.schedule.constants import Constants, Parcel
from tosa_lower.ethosu.schedule.jobs import make_jobs
from tosa_lower.ethosu.schedule.layout import Layout
from tosa_lower.ethosu.schedule.prices import Prices
from tosa_lower.ethosu.schedule.result import Allocation, Map, Point, Run, Schedule, Transfer
from tosa_lower.ethosu.schedule.staging import Copy, Launch, Staging, stage

Progress = Callable[[int, int], None]
"""Told how many of how many kernel operations have their weights encoded."""


class Draft:
    """Weights take the SRAM that the layout leaves free under the budget."""

    def __init__(self, layout: Layout, prices: Prices, budget: int) -> None:
        self.layout, self._prices, self.budget = layout, prices, budget
        self._space = layout.occupancy(budget)
        self.jobs = make_jobs(layout, prices, self._space)

    @cached_property
    def point(self) -> Point:
        sizes = [
            self._prices.load_bytes(job.operation, job.kernel.ofm.shape[2]) for job in self.jobs
        ]
        return self._point(self._stage(sizes))

    def finish(self, progress: Progress | None) -> Schedule:
        layout, prices = self.layout, self._prices
        constants = Constants(prices.accelerator)
        parcels: list[Parcel | None] = []
        for job in self.jobs:
            parcels.append(constants.parcel(job))
            if progress:
                progress(len(parcels), len(self.jobs))
        staging = self._stage([parcel.span.nbytes if parcel else 0 for parcel in parcels])
        point = self._point(staging)
        sizes = {region: packing.nbytes for region, packing in layout.packings.items()}
        sizes[prices.sram] = point.sram_bytes
        commands = tuple(self._commands(staging, parcels, constants))
        return Schedule(
            commands=commands,
            constants=constants.to_bytes(),
            arena_bytes=sizes[Region.ARENA],
            fast_bytes=sizes.get(Region.FAST, 0),
            port_addresses={buffer: layout.address(buffer) for buffer in layout.graph.ports},
            allocations=(*self._feature_maps(), *self._weights(staging)),
            point=point,
        )

    def _stage(self, sizes: Sequence[int]) -> Staging:
        return stage(self.jobs, sizes, self._space, self._prices)

    def _point(self, staging: Staging) -> Point:
        sram = blocks.round_up(max(self.layout.sram.nbytes, staging.top), limits.ALIGNMENT)
        return Point(sram, round(staging.cycles))

    def _commands(
        self, staging: Staging, parcels: Sequence[Parcel | None], constants: Constants
    ) -> Iterator[Run | Transfer]:
        sram = self._prices.sram
        for event in staging.events:
            if isinstance(event, Launch):
                job, parcel, copy = self.jobs[event.job], parcels[event.job], event.copy
                streams = None
                if parcel:
                    home = (sram, copy.address) if copy else (Region.CONSTANTS, parcel.span.address)
                    streams = parcel.streams(*home)
                reads = tuple(_with_constant_placed(place, constants) for place in job.reads)
                yield Run(
                    job.operation,
                    job.kernel,
                    event.block,
                    job.ofm,
                    reads,
                    job.padding,
                    streams,
                    event.table_slot,
                )
            elif isinstance(event, Copy):
                parcel = parcels[event.users[0]]
                assert parcel is not None
                yield Transfer(parcel.span, sram, event.address)
            else:
                address = blocks.table_address(self._prices.accelerator, event.slot)
                yield Transfer(constants.array(event.table), SHRAM_REGION, address)

    def _weights(self, staging: Staging) -> Iterator[Allocation]:
        for event in staging.events:
            if isinstance(event, Copy):
                name = ", ".join(self.jobs[event.users[0]].operation.sources)
                place = (event.address, event.nbytes, event.first, event.users[-1])
                yield Allocation(name, "weights", self._prices.sram, *place)

    def _feature_maps(self) -> Iterator[Allocation]:
        graph, moments = self.layout.graph, [job.moment for job in self.jobs]
        for region, packing in self.layout.packings.items():
            for storage, address in packing.addresses.items():
                first = bisect_left(moments, storage.tenancies[0].start)
                last = max(bisect_left(moments, storage.tenancies[-1].stop) - 1, 0)
                head, tail = storage.buffers[0], storage.buffers[-1]
                place = (region, address, storage.nbytes, min(first, last), last)
                if head in graph.inputs:
                    yield Allocation(head.name, "input", *place)
                elif tail in graph.outputs:
                    yield Allocation(tail.name, "output", *place)
                elif storage.nbytes < graph.sizes[head]:
                    yield Allocation(head.name, "rolling buffer", *place)
                else:
                    yield Allocation(head.name, "feature map", *place)


def _with_constant_placed(place: Map, constants: Constants) -> Map:
    data = place.view.buffer.data
    return (
        place if data is None else place._replace(base=place.base + constants.array(data).address)
    )
