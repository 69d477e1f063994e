"""A plan with its steps unrolled and an address for every feature map."""

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import ceil_div
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.operations import Buffer, View
from tosa_lower.ethosu.schedule.memory import packing
from tosa_lower.ethosu.schedule.memory.occupancy import Occupancy
from tosa_lower.ethosu.schedule.memory.steps import unroll
from tosa_lower.ethosu.schedule.memory.storage import Storage, plan_storage
from tosa_lower.ethosu.schedule.model.graph import ScheduleGraph
from tosa_lower.ethosu.schedule.model.groups import Plan
from tosa_lower.ethosu.schedule.result import PlacedView


class MemoryPlan:
    def __init__(self, graph: ScheduleGraph, plan: Plan, sram: Region) -> None:
        self.graph, self.plan = graph, plan
        sequence = unroll(graph, plan)
        self.steps = sequence.steps
        self.moments = len(self.steps) + 2
        residents: dict[Region, list[Storage]] = {Region.ARENA: [], sram: []}
        for storage in plan_storage(graph, sequence):
            host = storage.buffers[0]
            whole = storage.nbytes == graph.sizes[host]
            # Firmware cannot always address the fast region.
            in_arena = (whole and host in plan.spilled) or host in graph.streamed
            residents[Region.ARENA if in_arena else sram].append(storage)
        self.packings = {
            region: packing.pack(storages, sequence.stacked, self.moments, graph.addresses)
            for region, storages in residents.items()
        }
        self.sram = self.packings[sram]
        self.places = {
            buffer: (storage, region, address)
            for region, packing in self.packings.items()
            for storage, address in packing.addresses.items()
            for buffer in storage.buffers
        }

    def alive_at_peak(self) -> list[tuple[str, int]]:
        """The buffers in SRAM when it is fullest, and their bytes then, the largest first."""
        alive = packing.bytes_alive(self.sram.addresses, self.moments)
        peak = alive.index(max(alive))
        alive_sizes = [
            (storage.buffers[0].name, high - low)
            for storage in self.sram.addresses
            for start, stop, low, high in storage.live_ranges
            if start <= peak < stop
        ]
        return sorted(alive_sizes, key=lambda entry: -entry[1])

    def overflow(self, ceiling: int) -> Array:
        """For each node, by how many bytes the SRAM's buffers then pass the ceiling."""
        overflow = np.zeros(len(self.graph.nodes))
        for storage, address in self.sram.addresses.items():
            steps = self.steps[max(storage.start - 1, 0) : storage.stop - 1]
            if steps and (excess := address + storage.top - ceiling) > 0:
                nodes = slice(steps[0].group.start, steps[-1].group.stop)
                overflow[nodes] = np.maximum(overflow[nodes], excess)
        return overflow

    def occupancy(self, budget: int) -> Occupancy:
        """The SRAM with the feature maps in it."""
        space = Occupancy(self.moments, budget)
        for storage, address in self.sram.addresses.items():
            space.occupy(address, storage.live_ranges)
        return space

    def address(self, buffer: Buffer) -> int:
        return self.places[buffer][2]

    def locate(self, view: View) -> PlacedView:
        buffer = view.buffer
        if buffer.data is not None:
            return _dense_map(view, Region.CONSTANTS, 0)
        if place := self.graph.placed.get(buffer):
            return _dense_map(view, place.region, place.offset)
        storage, region, address = self.places[buffer]
        bricks = buffer in self.graph.bricks
        if not (bricks or storage.is_sliced or storage.rolls):
            return _dense_map(view, region, address)
        if not (bricks or storage.is_sliced):
            return _ring_map(view, region, address, storage.rows * buffer.strides[0])

        itemsize, height = buffer.itemsize, view.shape[0]
        row, column, _ = buffer.strides
        y, inside = divmod(view.offset, row)
        x, c = divmod(inside, column)
        c %= storage.depth
        row_bytes = self.graph.row_bytes(buffer, storage.depth)
        if bricks:
            assert view.shape[1] == 1 or view.strides[1] == column, "bricks have no stride across"
            stride_x = limits.BRICK * itemsize
            stride_c = stride_x * buffer.shape[1]
            if storage.planar:
                row_bytes, stride_c = stride_c, stride_c * storage.rows
            address += x * stride_x + c // limits.BRICK * stride_c
        else:
            stride_x = view.strides[1] * storage.depth // column * itemsize
            stride_c = view.channel_stride * itemsize
            address += (x * storage.depth + c) * itemsize
        step = view.strides[0] // row if height > 1 else 1
        y %= storage.rows
        before_wrap = min(height, ceil_div(storage.rows - y, step))
        return PlacedView(
            view,
            region,
            bricks,
            (step * row_bytes, stride_x, stride_c),
            address + y * row_bytes,
            (before_wrap, view.shape[1]),
            address + (y + before_wrap * step) % storage.rows * row_bytes,
        )


def _ring_map(view: View, region: int, address: int, ring: int) -> PlacedView:
    """A view of an NHWC buffer whose element i is stored as element `i % ring`."""
    (height, width, _), band, itemsize = view.shape, view.strides[0], view.buffer.itemsize
    first = view.offset % ring
    before_wrap = min(height, ceil_div(ring - first, band)) if height > 1 else 1
    return _dense_map(view, region, address)._replace(
        base=address + first * itemsize,
        first_tile=(before_wrap, width),
        wrapped=address + (first + before_wrap * band) % ring * itemsize,
    )


def _dense_map(view: View, region: int, address: int) -> PlacedView:
    """A view of a buffer that is stored whole, as NHWC."""
    itemsize = view.buffer.itemsize
    strides = (
        view.strides[0] * itemsize,
        view.strides[1] * itemsize,
        view.channel_stride * itemsize,
    )
    return PlacedView(
        view, region, False, strides, address + view.offset * itemsize, view.shape[:2]
    )
