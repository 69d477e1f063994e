"""A draft to a schedule: encoded weights, their transfers, and every address."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain

from tosa_lower.ethosu.hw import blocks
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.hw.registers import SHRAM_REGION
from tosa_lower.ethosu.schedule.constants import Constants, Encoder, Parcel
from tosa_lower.ethosu.schedule.draft import Draft
from tosa_lower.ethosu.schedule.result import Allocation, Map, Run, Schedule, Span, Transfer
from tosa_lower.ethosu.schedule.staging import Copy, Launch
from tosa_lower.ethosu.schedule.tables import TableLoad
from tosa_lower.progress import Progress

_SETBACK = 1.02
"""Real weights that cost this much more time than foreseen ones call for a second draft."""


def finish(draft: Draft, progress: Progress | None) -> Schedule:
    encoder = Encoder(draft.prices.accelerator)
    encoded = _Encoded(draft, encoder, progress)
    if encoded.lost_a_copy() and encoded.staging.cycles > draft.point.cycles * _SETBACK:
        for job, parcel in zip(draft.jobs, encoded.parcels, strict=True):
            draft.prices.correct(job.operation, job.kernel.ofm.shape[2], parcel.nbytes)
        again = _Encoded(Draft(draft.layout, draft.prices, draft.budget), encoder, None)
        encoded = min(encoded, again, key=lambda each: each.staging.cycles)
    return encoded.schedule()


class _Encoded:
    def __init__(self, draft: Draft, encoder: Encoder, progress: Progress | None) -> None:
        self._draft, self._sram, self._constants = draft, draft.prices.sram, Constants()
        self.parcels: list[Parcel] = []
        for job in draft.jobs:
            self.parcels.append(encoder.parcel(job))
            if progress:
                progress(len(self.parcels), len(draft.jobs))
        self.staging = draft.stage([parcel.nbytes for parcel in self.parcels])

    def lost_a_copy(self) -> bool:
        """Whether weights that were meant for SRAM found no room."""
        launches = (event for event in self.staging.events if isinstance(event, Launch))
        return any(self._draft.jobs[each.job].copy and not each.copy for each in launches)

    def schedule(self) -> Schedule:
        layout, point = self._draft.layout, self._draft.point_of(self.staging)
        sizes = {region: packing.nbytes for region, packing in layout.packings.items()}
        sizes[self._sram] = point.sram_bytes
        commands = tuple(chain.from_iterable(map(self._commands, self.staging.events)))
        return Schedule(
            commands=commands,
            constants=self._constants.to_bytes(),
            arena_bytes=sizes[Region.ARENA],
            fast_bytes=sizes.get(Region.FAST, 0),
            port_addresses={buffer: layout.address(buffer) for buffer in layout.graph.ports},
            allocations=(*self._feature_maps(), *self._weights()),
            point=point,
        )

    def _commands(self, event: Launch | Copy | TableLoad) -> Sequence[Run | Transfer]:
        if isinstance(event, Launch):
            return [self._run(event)]
        if isinstance(event, TableLoad):
            address = blocks.table_address(self._draft.prices.accelerator, event.slot)
            return [Transfer(self._constants.add_array(event.table), SHRAM_REGION, address)]
        records, weights = self._constants.add_parcel(self.parcels[event.users[0]])
        if not weights.nbytes or weights.address == records.address + records.nbytes:
            return [Transfer(Span(records.address, event.nbytes), self._sram, event.address)]
        return [
            Transfer(records, self._sram, event.address),
            Transfer(weights, self._sram, event.address + records.nbytes),
        ]

    def _run(self, launch: Launch) -> Run:
        job, parcel, streams = self._draft.jobs[launch.job], self.parcels[launch.job], None
        if parcel.records:
            records, weights = self._constants.add_parcel(parcel)
            streams = parcel.streams(Region.CONSTANTS, records.address, weights.address)
            if copy := launch.copy:
                streams = parcel.streams(self._sram, copy.address, copy.address + records.nbytes)
        reads = tuple(map(self._with_constant_placed, job.reads))
        return Run(
            job.operation,
            job.kernel,
            launch.block,
            job.ofm,
            reads,
            job.padding,
            streams,
            launch.table_slot,
        )

    def _with_constant_placed(self, place: Map) -> Map:
        data = place.view.buffer.data
        if data is None:
            return place
        return place._replace(base=place.base + self._constants.add_array(data).address)

    def _weights(self) -> Iterator[Allocation]:
        for event in self.staging.events:
            if isinstance(event, Copy):
                name = ", ".join(self._draft.jobs[event.users[0]].operation.sources)
                place = (event.address, event.nbytes, event.first, event.users[-1])
                yield Allocation(name, "weights", self._sram, *place)

    def _feature_maps(self) -> Iterator[Allocation]:
        layout, moments = self._draft.layout, [job.moment for job in self._draft.jobs]
        for region, packing in layout.packings.items():
            for storage, address in packing.addresses.items():
                first = bisect_left(moments, storage.start)
                last = max(bisect_left(moments, storage.stop) - 1, 0)
                head, tail = storage.buffers[0], storage.buffers[-1]
                place = (region, address, storage.top, min(first, last), last)
                if head in layout.graph.inputs:
                    yield Allocation(head.name, "input", *place)
                elif tail in layout.graph.outputs:
                    yield Allocation(tail.name, "output", *place)
                elif storage.nbytes < layout.graph.sizes[head]:
                    yield Allocation(head.name, "rolling buffer", *place)
                else:
                    yield Allocation(head.name, "feature map", *place)
