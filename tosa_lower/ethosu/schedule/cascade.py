"""Foresees a striped group. It grows at its front, so each longer group costs one more node."""

from dataclasses import dataclass, field
from math import ceil, inf
from typing import NamedTuple

from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.footprint import Footprint
from tosa_lower.ethosu.schedule.groups import STEP_BYTES, Group, Option, Outlook
from tosa_lower.ethosu.schedule.nodes import Node, Sweep
from tosa_lower.ethosu.schedule.prices import Prices

_MOST_REPEATED = 1.5
"""How many times over a paired node may make its rows."""


class Style(NamedTuple):
    height: int
    """Of the last node's stripes."""
    tallest: int
    """Ahead of a stride, stripes grow up to this."""
    depth: int = 0
    """Of the slices of paired nodes; 0 pairs none."""


@dataclass
class _Demand:
    """What the readers of a buffer want, in its rows, relative to the progress of the group."""

    rows: float = 0
    """New ones for each stripe."""
    newest: float = -inf
    oldest: float = inf
    readers: list[int] = field(default_factory=list)

    @property
    def kept(self) -> float:
        """From one stripe to the next."""
        return self.newest - self.oldest


class _Pace(NamedTuple):
    """In rows of a node's OFM."""

    height: int
    lead: float = 0
    """How far it runs ahead of the group."""
    repeated: int = 0
    """Made again in each stripe, on top of `height`."""


class Cascade:
    def __init__(self, prices: Prices, footprint: Footprint, stop: int, style: Style) -> None:
        self._prices, self._footprint, self._graph = prices, footprint, prices.graph
        self._stop, self._style = stop, style
        self.was_capped = self.could_pair = False
        self._heights: list[int] = []
        self._paired: list[int] = []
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
        demand = self._inputs.get(node.target)
        pace = self._pair(index, demand) if demand else None
        if pace is None:
            pace = self._pace(node, demand)
            self._store(index, demand, pace)
        self._heights.append(pace.height + pace.repeated)
        self._charge(node, pace, self._style.depth if index in self._paired else 0)
        for buffer, sweep in node.read_sweeps.items():
            demand = self._inputs.setdefault(buffer, _Demand())
            demand.readers.append(index)
            demand.rows = max(demand.rows, pace.height * sweep.rate if sweep else inf)
            if sweep:
                oldest = (pace.lead - pace.repeated) * sweep.rate + sweep.low
                demand.newest = max(demand.newest, pace.lead * sweep.rate + sweep.high)
                demand.oldest = min(demand.oldest, oldest)

    def _pace(self, node: Node, demand: _Demand | None) -> _Pace:
        sweep, least = node.write_sweep, 1 if node.parity is None else 2
        assert sweep is not None
        wanted = ceil(demand.rows / sweep.rate) if demand else self._style.height
        self.was_capped |= wanted > self._style.tallest
        height = min(ceil(min(wanted, self._style.tallest) / least) * least, node.height)
        if demand is None:
            return _Pace(height)
        surplus = max(height * sweep.rate - demand.rows, 0)
        return _Pace(height, (demand.newest + surplus - sweep.low) / sweep.rate)

    def _store(self, index: int, demand: _Demand | None, pace: _Pace) -> None:
        graph, node = self._graph, self._graph.nodes[index]
        buffer, sweep = node.target, node.write_sweep
        if graph.lives[buffer][0] < index:
            return  # Its first writer settles it.
        self._inputs.pop(buffer, None)
        if not (demand and sweep and graph.is_inside(buffer, index, self._stop)):
            self._outputs[buffer] = pace.lead / node.height
            return
        made = pace.height * sweep.rate
        rows = ceil(demand.kept + max(made, demand.rows))
        nbytes = graph.nbytes(buffer, min(rows, buffer.shape[0]))
        if demand.readers == [index + 1] and rows <= min(demand.rows, made):
            for each in (index, index + 1):
                self._passing[each] = self._passing.get(each, 0) + nbytes
        else:
            self._rings += nbytes

    def _pair(self, index: int, demand: _Demand) -> _Pace | None:
        """Pairs a node with the next, if the style says so and their work allows it."""
        graph, depth = self._graph, self._style.depth
        maker, reader = graph.nodes[index : index + 2]
        buffer, rows = maker.target, ceil(demand.rows + demand.kept)
        if not (
            graph.lives[buffer] == (index, index + 1)
            and index + 1 not in self._paired
            and demand.rows <= rows <= _MOST_REPEATED * demand.rows
            and maker.write_sweep == Sweep(1, 0, 0)
            and maker.height == buffer.shape[0]
            and maker.parity is reader.parity is None
            and list(reader.reads) == [buffer]
            and graph.passes_channels(maker, reader)
        ):
            return None
        self.could_pair = True
        if not depth or maker.depth < 2 * depth:
            return None
        del self._inputs[buffer]
        self._paired.append(index)
        self._rings += graph.nbytes(buffer, min(rows, buffer.shape[0]), depth)
        return _Pace(ceil(demand.rows), demand.newest, rows - ceil(demand.rows))

    def _charge(self, node: Node, pace: _Pace, depth: int) -> None:
        rows = min(pace.height + pace.repeated, node.height)
        price, load = self._prices.price(node, rows, depth), self._prices.load(node)
        stripes = min(ceil(node.height / pace.height) + (pace.lead % pace.height > 0), node.height)
        more_steps = stripes * 2 * (ceil(node.depth / depth) - 1) if depth else 0
        overhead = more_steps * self._prices.latency
        self._staged += price.staged * rows / pace.height + overhead
        self._direct += price.direct * stripes * rows / node.height + overhead
        self._weights += load.whole
        self._thinnest = max(self._thinnest, load.thinnest)
        self._rereads += (stripes - 1) * load.whole
        self._commands += (stripes - 1 + more_steps) * len(node.operations) * STEP_BYTES

    def option(self, start: int) -> Option:
        footprint = self._footprint
        chase, saving = self._chase()
        memory = footprint.cuts[start] + sum(map(footprint.size, self._outputs)) - saving
        memory += self._rings + max(self._passing.values(), default=0)
        spills = footprint.spill_traffic([*self._inputs, *self._outputs])
        heights, depth = tuple(reversed(self._heights)), self._style.depth if self._paired else 0
        return Group(start, self._stop, heights, depth, tuple(self._paired), chase), Outlook(
            memory,
            self._staged,
            self._direct,
            self._weights,
            self._thinnest,
            spills,
            self._commands,
            self._rereads,
        )

    def _chase(self) -> tuple[tuple[Buffer, Buffer] | None, float]:
        size = self._footprint.size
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
