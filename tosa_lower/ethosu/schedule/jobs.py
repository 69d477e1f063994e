"""Steps to kernel operations, each with its block and its feature maps' addresses."""

from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import NamedTuple

from tosa_lower.ethosu.hw.blocks import Block
from tosa_lower.ethosu.hw.kernel import FeatureMap, Kernel
from tosa_lower.ethosu.operations import Operation
from tosa_lower.ethosu.schedule import forms, pieces, slices
from tosa_lower.ethosu.schedule.forms import Form
from tosa_lower.ethosu.schedule.groups import Group
from tosa_lower.ethosu.schedule.layout import Layout
from tosa_lower.ethosu.schedule.nodes import Node, Range
from tosa_lower.ethosu.schedule.pieces import Padding, Piece
from tosa_lower.ethosu.schedule.prices import Prices, weights_key
from tosa_lower.ethosu.schedule.result import Map
from tosa_lower.ethosu.schedule.slices import Home, Room, Slice
from tosa_lower.ethosu.schedule.space import Space
from tosa_lower.ethosu.schedule.steps import Step


class Job(NamedTuple):
    operation: Operation
    channels: Range
    ofm: Map
    reads: tuple[Map, ...]
    """A constant's address counts from the start of its own data."""
    padding: Padding
    turned: bool
    kernel: Kernel
    """As yet without weights."""
    block: Block
    moment: int
    copy: Hashable | None
    """Equal for jobs that read one copy of their weights in SRAM. None leaves them in flash."""


def make_jobs(layout: Layout, prices: Prices, space: Space) -> list[Job]:
    by_group = groupby(enumerate(layout.steps, 1), lambda numbered: numbered[1].group)
    return [
        job
        for group, steps in by_group
        for job in _GroupJobs(layout, prices, space, group, dict(steps))
    ]


class _GroupJobs:
    def __init__(
        self, layout: Layout, prices: Prices, space: Space, group: Group, steps: dict[int, Step]
    ) -> None:
        self._layout, self._prices, self._group, self._steps = layout, prices, group, steps
        nodes = layout.graph.nodes
        members = nodes[group.start : group.stop]
        self._heights = dict(
            zip(members, group.heights or [n.height for n in members], strict=True)
        )
        start, stop = min(steps), max(steps) + 1
        gaps = space.gaps(start, stop) if prices.staging_pays else []
        self._resident: set[Node] = set()
        if group.heights:
            self._resident, gaps = slices.residents(prices, self._heights, gaps)
        around = nodes[max(group.start - 1, 0) : group.stop + 1]
        self._rooms = {
            node: Room(
                gaps,
                max((prices.load(n).thinnest for n in around if n is not node), default=0),
                opening=start == 1 and node is members[0],
            )
            for node in members
        }

    def __iter__(self) -> Iterator[Job]:
        chosen: dict[tuple[Operation, Range], tuple[Form, list[Slice]]] = {}
        for moment, step in self._steps.items():
            for operations in _by_weights(step.node):
                key = (operations[0], step.channels)
                if key not in chosen:
                    form, parts = self._divide(operations, step)
                    chosen[key] = form, list(slices.encodable(parts, operations[0]))
                form, parts = chosen[key]
                for part in parts:
                    stay = moment if part.home is Home.STREAMED else self._group
                    copy = None if part.home is Home.FLASH else (stay, key, part.channels)
                    for operation in operations:
                        if piece := pieces.clipped(operation, step.rows, part.channels):
                            yield self._job(piece, form, part.block_depth, moment, copy)

    def _divide(self, operations: list[Operation], step: Step) -> tuple[Form, list[Slice]]:
        """Operations that share weights take the form and the slices that suit the largest."""
        operation = max(operations, key=_pixels)
        channels = (step.channels[0], min(step.channels[1], operation.ofm.shape[2]))
        piece = pieces.middle(operation, self._heights[step.node], channels)
        form, kernel = self._prices.foresee(piece)
        if step.node in self._resident:
            return form, [slices.whole(self._prices, piece, kernel, Home.RESIDENT)]
        uses = sum(map(_pixels, operations)) / _pixels(operation)
        return form, slices.divide(self._prices, piece, kernel, self._rooms[step.node], uses)

    def _job(
        self, piece: Piece, form: Form, block_depth: int, moment: int, copy: Hashable | None
    ) -> Job:
        prices, operation = self._prices, piece.operation
        maps = [self._layout.locate(view) for view in (piece.ofm, *piece.reads)]
        if form is Form.FLAT and not forms.can_flatten(piece, maps):
            form = Form.NATURAL
        kernel = form.kernel(pieces.describe(piece, list(map(_feature_map, maps))))
        ofm, *reads = map(form.map, maps)
        weighted = prices.with_weights(kernel, operation, staged=copy is not None)
        return Job(
            operation,
            piece.channels,
            ofm,
            tuple(reads),
            form.padding(piece.padding),
            form is Form.TURNED,
            kernel,
            prices.best_at_depth(weighted, block_depth).block,
            moment,
            copy,
        )


def _pixels(operation: Operation) -> int:
    return operation.ofm.shape[0] * operation.ofm.shape[1]


def _feature_map(place: Map) -> FeatureMap:
    shape, itemsize = place.view.shape, place.view.buffer.itemsize
    dense = place.bricks or place.strides[1] == shape[2] * itemsize
    return FeatureMap(shape, itemsize, place.region, place.bricks, dense)


def _by_weights(node: Node) -> list[list[Operation]]:
    sharers: dict[object, list[Operation]] = {}
    for operation in node.operations:
        sharers.setdefault(weights_key(operation) or operation, []).append(operation)
    return list(sharers.values())
