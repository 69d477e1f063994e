"""The ways to run a stretch of consecutive nodes, each with its foreseen memory and time.

A group runs its nodes whole, or interleaved by slices of channels, or interleaved by stripes of
rows. Between groups every buffer is whole.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from math import ceil, inf
from typing import NamedTuple

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule import order
from tosa_lower.ethosu.schedule.nodes import Node, is_channelwise
from tosa_lower.ethosu.schedule.prices import Prices

_LONGEST = 48
"""Nodes in a group. The bound keeps the search linear in the size of the network."""
_SLICE_DEPTHS = (16, 32, 64, 128)
_AMPLE_SLICE = 2
"""Bricks. Deeper slices seldom allow a faster block."""
_STEP_BYTES = 128
"""The commands that switch from one operation to another."""


@dataclass(frozen=True)
class Group:
    start: int
    stop: int
    heights: tuple[int, ...] = ()
    """The rows in a stripe of each node; empty if the group is not striped."""
    depth: int = 0
    """The channels in a slice; 0 if the group is not sliced."""
    chase: tuple[Buffer, Buffer] | None = None
    """An input, and the output that grows into the rows which that input vacates."""


class Outlook(NamedTuple):
    memory: float
    """For feature maps alone."""
    staged: float
    """Cycles if the weights are in SRAM in time."""
    direct: float
    """Cycles if no weights are."""
    weights: float
    thinnest: float
    """The thinnest slice of weights that is worth a transfer."""
    rereads: float
    """Weight bytes fetched again, if none stay in SRAM from one stripe to the next."""
    traffic: float
    """Other bytes that share the weights' memory: commands and spilled feature maps."""
    cramped: float
    """Cycles if the weights come in the thinnest slices."""
    ample: float
    """The room for weights that slices of the best depth need."""


Option = tuple[Group, Outlook]


class Survey:
    """Lists the groups that can end at each node."""

    def __init__(
        self, prices: Prices, spilled: Collection[Buffer], floor: int, heights: Collection[int]
    ) -> None:
        """Nothing is interleaved for the sake of less memory than `floor`."""
        self.prices, self.graph, self.spilled = prices, prices.graph, spilled
        self._floor, self._heights = floor, heights
        lives, count = self.graph.lives, len(self.graph.nodes)
        self.cuts = order.bytes_at_cuts(lives, count, self.size)
        self._true_cuts = order.bytes_at_cuts(lives, count, self.graph.sizes.__getitem__)
        self._wholes = [self._whole(index) for index in range(count)]

    def size(self, buffer: Buffer) -> int:
        """The SRAM that a whole buffer takes."""
        return 0 if buffer in self.spilled else self.graph.sizes[buffer]

    def spill_traffic(self, buffers: Collection[Buffer]) -> int:
        return sum(self.graph.sizes[buffer] for buffer in buffers if buffer in self.spilled)

    def options(self, stop: int) -> list[Option]:
        options = [(Group(stop - 1, stop), self._wholes[stop - 1]), *self._sliced(stop)]
        if starts := self._striped_starts(stop):
            for height in self._heights:
                if height < self.graph.nodes[stop - 1].height:
                    options += self._striped(starts, stop, height)
        return options

    def _whole(self, index: int) -> Outlook:
        node = self.graph.nodes[index]
        memory = self.cuts[index]
        if self.graph.lives[node.target][0] == index:
            operand = self.graph.overwritable(index)
            if operand is None or operand in self.spilled:
                memory += self.size(node.target)
        traffic = self.spill_traffic([*node.reads, node.target])
        price = self.prices.price(node, node.height)
        load = self.prices.load(node)
        cramped = self.prices.price(node, node.height, limits.BRICK).staged
        ample = min(load.whole, 2 * _AMPLE_SLICE * load.thinnest) + load.thinnest
        return Outlook(memory, *price, *load, 0, traffic, cramped, ample)

    def _is_pressed(self, start: int, stop: int) -> bool:
        """Whether running these nodes whole could take more than the floor."""
        return any(
            each.memory + 2 * each.thinnest > self._floor or each.traffic
            for each in self._wholes[start:stop]
        )

    def _sliced(self, stop: int) -> Iterator[Option]:
        graph = self.graph
        depth = graph.nodes[stop - 1].depth
        by_channel: set[Buffer] = set()
        by_pixel: set[Buffer] = set()
        for start in range(stop - 1, max(stop - _LONGEST, 0) - 1, -1):
            node = graph.nodes[start]
            if node.target in by_pixel or not _has_depth(node, depth):
                return
            if start < stop - 1:
                if node.target not in by_channel or not self._keeps_channels(node.target, depth):
                    return
                for each in _SLICE_DEPTHS:
                    if 2 * each <= depth + limits.BRICK and each < depth:
                        yield self._sliced_option(start, stop, each)
            channelwise = all(map(is_channelwise, node.operations))
            (by_channel if channelwise else by_pixel).update(node.reads)

    def _keeps_channels(self, buffer: Buffer, depth: int) -> bool:
        views = self.graph.views[buffer]
        return buffer.shape[2] == depth and all(v.shape[2] == depth and v.box() for v in views)

    def _sliced_option(self, start: int, stop: int, depth: int) -> Option:
        graph, nodes = self.graph, self.graph.nodes[start:stop]
        memory = self.cuts[start]
        for buffer in dict.fromkeys(node.target for node in nodes):
            if graph.is_inside(buffer, start, stop):
                memory += graph.nbytes(buffer, depth=depth)
            elif graph.lives[buffer][0] >= start:
                memory += self.size(buffer)
        touched = {buffer for node in nodes for buffer in (*node.reads, node.target)}
        traffic = self.spill_traffic([b for b in touched if not graph.is_inside(b, start, stop)])
        steps = sum(len(node.operations) for node in nodes) * (ceil(nodes[0].depth / depth) - 1)
        prices = [self.prices.price(node, node.height, depth) for node in nodes]
        loads = [self.prices.load(node) for node in nodes]
        overhead = steps * self.prices.latency
        return Group(start, stop, depth=depth), Outlook(
            memory,
            sum(price.staged for price in prices) + overhead,
            sum(price.direct for price in prices) + overhead,
            sum(load.whole for load in loads),
            max(load.thinnest for load in loads),
            0,
            traffic + steps * _STEP_BYTES,
            sum(self._wholes[index].cramped for index in range(start, stop)) + overhead,
            sum(load.thinnest for load in loads) * depth / limits.BRICK,
        )

    def _striped_starts(self, stop: int) -> list[int]:
        """Where a striped group could start and be better than the same group cut in two."""
        graph, cuts = self.graph, self._true_cuts
        starts, narrowest = [], inf
        read: set[Buffer] = set()
        unswept: set[Buffer] = set()
        for start in range(stop - 1, max(stop - _LONGEST, 0) - 1, -1):
            node = graph.nodes[start]
            if not node.can_stripe or narrowest <= cuts[stop] or node.target in unswept:
                break
            if node.target in read and node.target not in graph.rollable:
                break
            if cuts[start] < narrowest and self._is_pressed(start, stop):
                starts.append(start)
            narrowest = min(narrowest, cuts[start])
            read.update(node.reads)
            unswept.update(buffer for buffer, sweep in node.read_sweeps.items() if not sweep)
        return starts

    def _striped(self, starts: list[int], stop: int, height: int) -> Iterator[Option]:
        """With stripes of one height throughout, and with taller ones ahead of each stride."""
        tallest = height
        while True:
            cascade = _Cascade(self, stop, height, tallest)
            for start in range(stop - 1, starts[-1] - 1, -1):
                cascade.prepend(start)
                if start in starts:
                    yield cascade.option(start)
            if not cascade.was_capped or tallest >= 4 * height:
                return
            tallest *= 2


def _has_depth(node: Node, depth: int) -> bool:
    return all(operation.ofm.shape[2] == depth for operation in node.operations)


@dataclass
class _Demand:
    """What the readers of a buffer want, in its rows, relative to the progress of the group."""

    rows: float = 0
    """For one stripe."""
    newest: float = -inf
    oldest: float = inf
    readers: list[int] = field(default_factory=list)


class _Cascade:
    """A striped group that grows at its front, one node at a time."""

    def __init__(self, survey: Survey, stop: int, height: int, tallest: int) -> None:
        self._survey, self._graph = survey, survey.graph
        self._stop, self._height, self._tallest = stop, height, tallest
        self.was_capped = False
        self._heights: list[int] = []
        self._inputs: dict[Buffer, _Demand] = {}
        self._outputs: dict[Buffer, float] = {}
        """How far the writing of each is ahead, as a share of the buffer."""
        self._rings = 0
        self._passing: dict[int, int] = {}
        """For each node, the bytes of stripes that it hands to its neighbour or takes from it."""
        self._staged = self._direct = self._rereads = self._commands = 0.0
        self._weights = self._thinnest = 0

    def prepend(self, index: int) -> None:
        node = self._graph.nodes[index]
        height, lead = self._supply(index, node)
        self._heights.append(height)
        for buffer, sweep in node.read_sweeps.items():
            demand = self._inputs.setdefault(buffer, _Demand())
            demand.readers.append(index)
            demand.rows = max(demand.rows, height * sweep.rate if sweep else inf)
            if sweep:
                demand.newest = max(demand.newest, lead * sweep.rate + sweep.high)
                demand.oldest = min(demand.oldest, lead * sweep.rate + sweep.low)

        prices = self._survey.prices
        price, load = prices.price(node, height), prices.load(node)
        stripes = min(ceil(node.height / height) + (lead % height > 0), node.height)
        self._staged += price.staged
        self._direct += price.direct * stripes * height / node.height
        self._weights += load.whole
        self._thinnest = max(self._thinnest, load.thinnest)
        self._rereads += (stripes - 1) * load.whole
        self._commands += (stripes - 1) * len(node.operations) * _STEP_BYTES

    def _supply(self, index: int, node: Node) -> tuple[int, float]:
        """Settles a node's output. Gives its stripe height and how many rows it runs ahead."""
        graph, buffer, sweep = self._graph, node.target, node.write_sweep
        assert sweep is not None
        least = 1 if node.parity is None else 2
        height, lead = self._height, 0.0
        if demand := self._inputs.get(buffer):
            wanted = demand.rows / sweep.rate
            self.was_capped |= wanted > self._tallest
            height = min(ceil(wanted), self._tallest)
        height = min(ceil(height / least) * least, node.height)
        if demand:
            surplus = max(height * sweep.rate - demand.rows, 0)
            lead = (demand.newest + surplus - sweep.low) / sweep.rate
        if graph.lives[buffer][0] < index:
            return height, lead
        self._inputs.pop(buffer, None)
        if demand and graph.is_inside(buffer, index, self._stop):
            rows = ceil(demand.newest + surplus - demand.oldest + demand.rows)
            nbytes = graph.nbytes(buffer, min(rows, buffer.shape[0]))
            if demand.readers == [index + 1] and rows <= min(demand.rows, height * sweep.rate):
                for each in (index, index + 1):
                    self._passing[each] = self._passing.get(each, 0) + nbytes
            else:
                self._rings += nbytes
        else:
            self._outputs[buffer] = lead / node.height
        return height, lead

    def option(self, start: int) -> Option:
        survey = self._survey
        memory = survey.cuts[start] + sum(map(survey.size, self._outputs))
        memory += self._rings + max(self._passing.values(), default=0)
        chase, saving = self._chase()
        traffic = self._commands + survey.spill_traffic([*self._inputs, *self._outputs])
        group = Group(start, self._stop, tuple(reversed(self._heights)), chase=chase)
        return group, Outlook(
            memory - saving,
            self._staged,
            self._direct,
            self._weights,
            self._thinnest,
            self._rereads,
            traffic,
            self._staged,
            0,
        )

    def _chase(self) -> tuple[tuple[Buffer, Buffer] | None, float]:
        size = self._survey.size
        dying = [
            buffer
            for buffer, demand in self._inputs.items()
            if self._graph.lives[buffer][1] < self._stop and demand.rows < inf
        ]
        if not dying or not self._outputs:
            return None, 0
        source, result = max(dying, key=size), max(self._outputs, key=size)
        demand = self._inputs[source]
        lag = (demand.rows - demand.oldest) / source.shape[0] + self._outputs[result]
        saving = min(size(source), size(result)) * (1 - max(lag, 0))
        return ((source, result), saving) if saving > 0 else (None, 0)
