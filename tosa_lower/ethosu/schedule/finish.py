"""A layout to a schedule: kernel operations, encoded weights and transfers."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import round_up
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.schedule.constants import Constants, Parcel
from tosa_lower.ethosu.schedule.jobs import Job, Slicer
from tosa_lower.ethosu.schedule.layout import Layout
from tosa_lower.ethosu.schedule.pieces import records_of
from tosa_lower.ethosu.schedule.prices import Prices
from tosa_lower.ethosu.schedule.result import Allocation, Point, Schedule
from tosa_lower.ethosu.schedule.staging import Stager

Progress = Callable[[int, int], None]
"""Told how many of how many kernel operations have their weights encoded."""


def finish(layout: Layout, prices: Prices, budget: int, progress: Progress | None) -> Schedule:
    """Weights take the SRAM that the feature maps leave free under the budget."""
    constants = Constants(prices.accelerator)
    jobs = list(Slicer(layout, prices, constants, budget).jobs())
    parcels: list[Parcel | None] = []
    for job in jobs:
        weighted = records_of(job.piece.operation) is not None
        parcels.append(
            constants.parcel(job.piece, job.kernel, job.block.depth) if weighted else None
        )
        if progress:
            progress(len(parcels), len(jobs))
    stager = Stager(jobs, parcels, layout, prices, constants, budget)

    sizes = {region: packing.nbytes for region, packing in layout.packings.items()}
    sram = max([sizes[prices.sram], *(each.address + each.size for each in stager.allocations)])
    sizes[prices.sram] = sram = round_up(sram, limits.ALIGNMENT)
    return Schedule(
        commands=tuple(stager.commands),
        constants=constants.to_bytes(),
        arena_bytes=sizes[Region.ARENA],
        fast_bytes=sizes.get(Region.FAST, 0),
        port_addresses={buffer: layout.address(buffer) for buffer in layout.graph.ports},
        allocations=(*_feature_maps(layout, jobs), *stager.allocations),
        point=Point(sram, round(stager.cycles)),
    )


def _feature_maps(layout: Layout, jobs: Sequence[Job]) -> Iterator[Allocation]:
    graph, moments = layout.graph, [job.moment for job in jobs]
    for region, packing in layout.packings.items():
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
