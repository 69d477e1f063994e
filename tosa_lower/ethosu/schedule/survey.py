"""The groups that are worth considering."""

from collections.abc import Collection, Iterator
from math import ceil, inf

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.cascade import Cascade, Style
from tosa_lower.ethosu.schedule.footprint import Footprint
from tosa_lower.ethosu.schedule.groups import STEP_BYTES, Group, Option, Outlook
from tosa_lower.ethosu.schedule.prices import Prices

_LONGEST = 48
"""Nodes in a group. The bound keeps the search linear in the size of the network."""
_MOST_STRIPES = 512
_SLICE_DEPTHS = (16, 32, 64, 128)
_PAIR_DEPTHS = (16, 32)
_TALLEST_PAIRED = 2
_AMPLE_SLICES = 5
"""Two slices of two bricks each, and one for the next node."""


class Survey:
    def __init__(
        self, prices: Prices, spilled: frozenset[Buffer], floor: int, heights: Collection[int]
    ) -> None:
        """Nothing is striped for the sake of less memory than `floor`."""
        self.prices, self.graph = prices, prices.graph
        self.footprint = Footprint(self.graph, spilled)
        self._floor, self._heights = floor, heights
        self._unspilled_cuts = Footprint(self.graph).cuts
        self.wholes = [self._whole(index) for index in range(len(self.graph.nodes))]

    def options(self, stop: int) -> list[Option]:
        """The groups that end there."""
        options = [(Group(stop - 1, stop), self.wholes[stop - 1]), *self._sliced(stop)]
        if starts := self._striped_starts(stop):
            rows = self.graph.nodes[stop - 1].height
            for height in self._heights:
                if height < rows <= height * _MOST_STRIPES:
                    options += self._striped(starts, stop, Style(height, height))
        return options

    def _whole(self, index: int) -> Outlook:
        node, footprint = self.graph.nodes[index], self.footprint
        memory = footprint.cuts[index]
        if self.graph.lives[node.target][0] == index:
            operand = self.graph.overwritable(index)
            if operand is None or operand in footprint.spilled:
                memory += footprint.size(node.target)
        price, load = self.prices.price(node, node.height), self.prices.load(node)
        return Outlook(
            memory,
            *price,
            *load,
            spills=footprint.spill_traffic([*node.reads, node.target]),
            cramped=self.prices.price(node, node.height, limits.BRICK).staged - price.staged,
            ample=min(load.whole + load.thinnest, _AMPLE_SLICES * load.thinnest),
        )

    def _sliced(self, stop: int) -> Iterator[Option]:
        nodes = self.graph.nodes
        for start in range(stop - 2, max(stop - _LONGEST, 0) - 1, -1):
            maker = nodes[start]
            readers = [node for node in nodes[start + 1 : stop] if maker.target in node.reads]
            if not readers or not all(self.graph.passes_channels(maker, n) for n in readers):
                return
            for depth in _SLICE_DEPTHS:
                if depth < maker.depth and 2 * depth <= maker.depth + limits.BRICK:
                    yield Group(start, stop, depth=depth), self._sliced_outlook(start, stop, depth)

    def _sliced_outlook(self, start: int, stop: int, depth: int) -> Outlook:
        graph, footprint, nodes = self.graph, self.footprint, self.graph.nodes[start:stop]
        touched = {buffer for node in nodes for buffer in (*node.reads, node.target)}
        inner = {buffer for buffer in touched if graph.is_inside(buffer, start, stop)}
        made = [buffer for buffer in touched - inner if graph.lives[buffer][0] >= start]
        memory = footprint.cuts[start] + sum(map(footprint.size, made))
        steps = sum(len(node.operations) for node in nodes) * (ceil(nodes[0].depth / depth) - 1)
        prices = [self.prices.price(node, node.height, depth) for node in nodes]
        staged, direct = (sum(column) for column in zip(*prices, strict=True))
        wholes, overhead = self.wholes[start:stop], steps * self.prices.latency
        return Outlook(
            memory + sum(graph.nbytes(buffer, depth=depth) for buffer in inner),
            staged + overhead,
            direct + overhead,
            sum(each.weights for each in wholes),
            max(each.thinnest for each in wholes),
            spills=footprint.spill_traffic(touched - inner),
            commands=steps * STEP_BYTES,
            cramped=sum(each.staged + each.cramped for each in wholes) - staged,
            ample=sum(each.thinnest for each in wholes) * depth / limits.BRICK,
        )

    def _striped_starts(self, stop: int) -> list[int]:
        """Where a striped group could start and be better than the same group cut in two."""
        graph, cuts = self.graph, self._unspilled_cuts
        starts, narrowest, pressed = [], inf, False
        read: set[Buffer] = set()
        unswept: set[Buffer] = set()
        for start in range(stop - 1, max(stop - _LONGEST, 0) - 1, -1):
            node, whole = graph.nodes[start], self.wholes[start]
            if not node.can_stripe or narrowest <= cuts[stop] or node.target in unswept:
                break
            if node.target in read and node.target not in graph.rollable:
                break
            pressed |= whole.memory + 2 * whole.thinnest > self._floor or whole.spills > 0
            if pressed and cuts[start] < narrowest:
                starts.append(start)
            narrowest = min(narrowest, cuts[start])
            read.update(node.reads)
            unswept.update(buffer for buffer, sweep in node.read_sweeps.items() if not sweep)
        return starts

    def _striped(self, starts: list[int], stop: int, style: Style) -> Iterator[Option]:
        """In one style, and then in those that vary it where that makes a difference."""
        cascade = Cascade(self.prices, self.footprint, stop, style)
        for start in range(stop - 1, starts[-1] - 1, -1):
            cascade.prepend(start)
            if start in starts:
                yield cascade.option(start)
        if style.depth:
            return
        if cascade.could_pair and style.height <= _TALLEST_PAIRED:
            for depth in _PAIR_DEPTHS:
                yield from self._striped(starts, stop, style._replace(depth=depth))
        if cascade.was_capped and style.tallest < 4 * style.height:
            yield from self._striped(starts, stop, style._replace(tallest=2 * style.tallest))
