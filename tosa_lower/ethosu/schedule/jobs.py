"""Steps to kernel operations: slices of output channels, sized to the room left for weights."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import Block
from tosa_lower.ethosu.hw.kernel import FeatureMap, Kernel
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.operations import Operation, View
from tosa_lower.ethosu.schedule import pieces
from tosa_lower.ethosu.schedule.constants import Constants
from tosa_lower.ethosu.schedule.layout import Layout, dense_map
from tosa_lower.ethosu.schedule.nodes import Node, Range
from tosa_lower.ethosu.schedule.pieces import Piece
from tosa_lower.ethosu.schedule.prices import Prices, weights_key
from tosa_lower.ethosu.schedule.result import Map
from tosa_lower.ethosu.schedule.steps import Step

_LARGEST_SLICE = 48 << 10
"""Bytes. Commands are a negligible part of such a slice, and a larger one only starts later."""
_ABOUT_EQUAL = 1.02


class Job(NamedTuple):
    piece: Piece
    ofm: Map
    reads: tuple[Map, ...]
    kernel: Kernel
    """As yet without weights."""
    block: Block
    moment: int
    stay: object
    """Jobs with equal `stay` and weights share one copy in SRAM. None leaves them in flash."""


class _Slice(NamedTuple):
    channels: Range
    block_depth: int
    mode: Literal["direct", "streamed", "resident"]


class Slicer:
    def __init__(self, layout: Layout, prices: Prices, constants: Constants, budget: int) -> None:
        self._layout, self._prices, self._constants = layout, prices, constants
        self._budget = budget

    def jobs(self) -> Iterator[Job]:
        for group, numbered in groupby(enumerate(self._layout.steps, 1), lambda e: e[1].group):
            steps = list(numbered)
            gaps = self._gaps(steps[0][0], steps[-1][0] + 1)
            resident = (
                self._residents([step for _, step in steps], gaps) if group.heights else set()
            )
            chosen: dict[object, list[_Slice]] = {}
            for moment, step in steps:
                for operations in _by_weights(step):
                    key = (operations[0], step.channels)
                    if key not in chosen:
                        rows = group.heights and group.heights[self._position(step)]
                        lead = _tallest(operations, step.channels, rows or step.node.height)
                        chosen[key] = self._slices(lead, gaps, step.node in resident)
                    for each in chosen[key]:
                        stay = {"direct": None, "streamed": moment, "resident": group}[each.mode]
                        yield from self._slice_jobs(operations, step.rows, each, moment, stay)

    def _position(self, step: Step) -> int:
        return self._layout.graph.nodes.index(step.node, step.group.start) - step.group.start

    def _gaps(self, start: int, stop: int) -> list[int]:
        if not self._prices.staging_pays:
            return [0]
        return [0, *self._layout.sram.space.gaps(start, stop, self._budget)]

    def _residents(self, steps: list[Step], gaps: list[int]) -> set[Node]:
        """The striped nodes whose weights stay in SRAM. Takes their room out of `gaps`."""
        prices, group = self._prices, steps[0].group
        nodes = self._layout.graph.nodes[group.start : group.stop]
        gains = {}
        for node, height in zip(nodes, group.heights, strict=True):
            if nbytes := prices.load(node).whole:
                staged, direct = prices.price(node, height)
                gains[node] = (direct - staged) / nbytes
        resident = set()
        for node in sorted(gains, key=gains.__getitem__, reverse=True):
            nbytes = prices.load(node).whole
            if roomy := [gap for gap in gaps if gap >= nbytes]:
                gaps[gaps.index(min(roomy))] -= nbytes
                resident.add(node)
        return resident

    def _slices(self, piece: Piece, gaps: list[int], resident: bool) -> list[_Slice]:
        prices, operation, (start, stop) = self._prices, piece.operation, piece.channels
        if pieces.records_of(operation) is None:
            return [_Slice(piece.channels, 0, "direct")]
        kernel = prices.foresee(piece)
        in_flash = prices.with_weights(kernel, operation)
        in_sram = prices.with_weights(kernel, operation, prices.sram)
        direct = prices.best(in_flash)
        if resident:
            return [_Slice(piece.channels, prices.best(in_sram).block.depth, "resident")]

        nbytes = prices.load_bytes(operation, stop - start)
        brick_bytes = prices.load_bytes(operation, min(limits.BRICK, stop - start))
        places = sum(gap // brick_bytes for gap in gaps)
        if not places:
            return [_Slice(piece.channels, direct.block.depth, "direct")]
        if nbytes <= min(max(gaps), sum(gaps) / 2, _LARGEST_SLICE):
            depth = stop - start
        else:
            target = min(max(gaps), sum(gaps) / 3, _LARGEST_SLICE)
            depth = max(int(target // brick_bytes), 1) * limits.BRICK
        staged = prices.best(in_sram, 0 if depth >= stop - start else depth)
        if depth < stop - start:
            depth -= depth % staged.block.depth if staged.block.depth >= limits.BRICK else 0
        fetching = nbytes / prices.flash_rate
        cycles = max(staged.cycles, fetching) if places > 1 else staged.cycles + fetching

        staged_stop = stop
        if direct.cycles <= cycles * _ABOUT_EQUAL and depth < stop - start:
            # Staging gains nothing but what is fetched before the operation starts.
            early = sum(gap // (brick_bytes * depth // limits.BRICK) for gap in gaps) * depth
            staged_stop = min(start + early, stop) if places > 1 else start
        elif places == 1 and direct.cycles <= cycles:
            staged_stop = start
        slices = [
            _Slice((low, min(low + depth, stop)), staged.block.depth, "streamed")
            for low in range(start, staged_stop, depth)
        ]
        if staged_stop < stop:
            slices.append(_Slice((staged_stop, stop), direct.block.depth, "direct"))
        return slices

    def _slice_jobs(
        self, operations: list[Operation], rows: Range, each: _Slice, moment: int, stay: object
    ) -> Iterator[Job]:
        prices = self._prices
        for operation in operations:
            height, _, depth = operation.ofm.shape
            (top, bottom), (low, high) = rows, each.channels
            if top >= height or low >= depth:
                continue
            piece = pieces.cut(operation, (top, min(bottom, height)), (low, min(high, depth)))
            ofm, reads = self._locate(piece.ofm), tuple(map(self._locate, piece.reads))
            kernel = pieces.describe(piece, _feature_map(ofm), list(map(_feature_map, reads)))
            region = Region.CONSTANTS if stay is None else prices.sram
            weighted = prices.with_weights(kernel, operation, region)
            block = prices.best_at_depth(weighted, each.block_depth).block
            yield Job(piece, ofm, reads, kernel, block, moment, stay)

    def _locate(self, view: View) -> Map:
        data = view.buffer.data
        if data is None:
            return self._layout.locate(view)
        return dense_map(view, Region.CONSTANTS, self._constants.array(data).address)


def _feature_map(place: Map) -> FeatureMap:
    shape, itemsize = place.view.shape, place.view.buffer.itemsize
    dense = place.bricks or place.strides[1] == shape[2] * itemsize
    return FeatureMap(shape, itemsize, place.region, place.bricks, dense)


def _by_weights(step: Step) -> list[list[Operation]]:
    sharers: dict[object, list[Operation]] = {}
    for operation in step.node.operations:
        sharers.setdefault(weights_key(operation) or operation, []).append(operation)
    return list(sharers.values())


def _tallest(operations: list[Operation], channels: Range, rows: int) -> Piece:
    """A typical piece of the largest of the operations that share their weights."""
    operation = max(operations, key=lambda each: each.ofm.shape[0] * each.ofm.shape[1])
    return pieces.middle(operation, rows, (channels[0], min(channels[1], operation.ofm.shape[2])))
