"""How much of each buffer is alive at each moment, and so how it is stored.

Moment 0 is before the first step, and the last moment is after the last step.
"""

from functools import cached_property
from itertools import accumulate

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import ceil_div, round_up
from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.memory.occupancy import LiveRange
from tosa_lower.ethosu.schedule.memory.steps import StepSequence
from tosa_lower.ethosu.schedule.model.graph import MOST_PLANES, ScheduleGraph
from tosa_lower.ethosu.schedule.model.nodes import IndexRange, ViewAccess, touched

_Touch = tuple[int, IndexRange]
"""A moment, and a range of elements."""


@frozen(eq=False)
class Storage:
    """Row y and channel c of a buffer are stored as row `y % rows` and channel `c % depth`."""

    buffers: tuple[Buffer, ...]
    """More than one when results are computed in place. They are whole, and may differ in shape."""
    rows: int
    depth: int
    nbytes: int
    live_ranges: tuple[LiveRange, ...]
    planar: bool
    """Whether bricks of the same channels follow each other from row to row."""

    @cached_property
    def start(self) -> int:
        return self.live_ranges[0].start

    @cached_property
    def stop(self) -> int:
        return self.live_ranges[-1].stop

    @cached_property
    def top(self) -> int:
        """The end of the bytes that are ever alive."""
        return max(each.high for each in self.live_ranges)

    @property
    def is_sliced(self) -> bool:
        return self.depth < self.buffers[0].shape[2]

    @property
    def rolls(self) -> bool:
        return self.rows < self.buffers[0].shape[0]


def plan_storage(graph: ScheduleGraph, sequence: StepSequence) -> list[Storage]:
    touches: dict[Buffer, list[_Touch]] = {}
    sharers: dict[Buffer, dict[Buffer, None]] = {}

    def touch(buffer: Buffer, moment: int, elements: IndexRange) -> None:
        host = sequence.hosts.get(buffer, buffer)
        if elements[1] and buffer not in graph.placed:
            touches.setdefault(host, []).append((moment, elements))
            sharers.setdefault(host, {host: None})[buffer] = None

    shared = {*sequence.hosts, *sequence.hosts.values()}
    planes = {buffer: plane for buffer, plane in graph.planes.items() if buffer not in shared}
    for buffer in graph.inputs:
        touch(buffer, 0, (0, planes.get(buffer, buffer.size)))
    for moment, (node, rows, _, _) in enumerate(sequence.steps, 1):
        for buffer, accesses in (*node.reads.items(), (node.target, node.writes)):
            seen = map(ViewAccess.in_one_plane, accesses) if buffer in planes else accesses
            touch(buffer, moment, touched(seen, *rows))
    for buffer in graph.outputs:
        touch(buffer, len(sequence.steps) + 1, (0, planes.get(buffer, buffer.size)))
    storages = []
    for host, each in touches.items():
        alive = _in_every_plane(_alive(each), planes.get(host, host.size), host.size)
        storages.append(_store(graph, tuple(sharers[host]), alive, sequence.depths.get(host, 0)))
    return storages


def _in_every_plane(alive: list[LiveRange], plane: int, size: int) -> list[LiveRange]:
    """From what is alive of one plane. Of many planes, only the first and last are followed."""
    if plane == size:
        return alive
    repeated = []
    for each in alive:
        if each.high - each.low == plane or size > plane * MOST_PLANES:
            repeated.append(each._replace(high=size - plane + each.high))
        else:
            repeated += [
                each._replace(low=each.low + at, high=each.high + at)
                for at in range(0, size, plane)
            ]
    return repeated


def _alive(touches: list[_Touch]) -> list[LiveRange]:
    """In elements: what lies both among those touched so far and among those still to be."""
    merged: dict[int, IndexRange] = {}
    for moment, elements in touches:
        merged[moment] = _join(merged.get(moment, elements), elements)
    moments, ranges = list(merged), list(merged.values())
    past = list(accumulate(ranges, _join))
    future = list(accumulate(reversed(ranges), _join))[::-1]
    alive: list[LiveRange] = []

    def keep(start: int, stop: int, a: IndexRange, b: IndexRange) -> None:
        low, high = max(a[0], b[0]), min(a[1], b[1])
        if start < stop and low < high:
            if alive and alive[-1][1:] == (start, low, high):
                start = alive.pop().start
            alive.append(LiveRange(start, stop, low, high))

    for index, moment in enumerate(moments):
        if index:
            keep(moments[index - 1] + 1, moment, past[index - 1], future[index])
        keep(moment, moment + 1, past[index], future[index])
    return alive


def _join(a: IndexRange, b: IndexRange) -> IndexRange:
    return min(a[0], b[0]), max(a[1], b[1])


def _store(
    graph: ScheduleGraph, buffers: tuple[Buffer, ...], alive: list[LiveRange], depth: int
) -> Storage:
    host = buffers[0]
    height, row = host.shape[0], host.strides[0]
    rows = height
    if len(buffers) == 1 and host in graph.rollable:
        most = max(ceil_div(each.high, row) - each.low // row for each in alive)
        rows = min(round_up(most, graph.rollable[host]), height)
    nbytes = graph.nbytes(host, rows, depth)

    def in_bytes(low: int, high: int) -> IndexRange:
        if rows < height or depth:
            return 0, nbytes
        if host in graph.bricks:
            return low // row * graph.row_bytes(host), ceil_div(high, row) * graph.row_bytes(host)
        return low * host.itemsize, round_up(high * host.itemsize, limits.ALIGNMENT)

    live_ranges: list[LiveRange] = []
    for start, stop, *elements in alive:
        low, high = in_bytes(*elements)
        if live_ranges and live_ranges[-1][1:] == (start, low, high):
            start = live_ranges.pop().start
        live_ranges.append(LiveRange(start, stop, low, high))
    # Only the flat orientation gains from planes, and they rule out the reuse of single rows.
    odd = host.shape[0] % 2 or host.shape[1] % 2
    planar = bool(odd) and all(each[2:] == (0, nbytes) for each in live_ranges)
    return Storage(buffers, rows, depth or host.shape[2], nbytes, tuple(live_ranges), planar)
