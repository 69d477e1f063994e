"""Steps to kernel operations, each with its block and its feature maps' addresses."""

from collections.abc import Collection, Hashable, Iterator
from itertools import groupby
from math import inf
from typing import NamedTuple

from tosa_lower.ethosu.hw.blocks import BlockShape
from tosa_lower.ethosu.hw.kernel import FeatureMap, Kernel, Kind, Padding, Start
from tosa_lower.ethosu.operations import Convolution, Operation
from tosa_lower.ethosu.schedule.memory.allocator import MemoryPlan
from tosa_lower.ethosu.schedule.memory.occupancy import Occupancy
from tosa_lower.ethosu.schedule.memory.steps import Step
from tosa_lower.ethosu.schedule.model import orientations, terms, tiles
from tosa_lower.ethosu.schedule.model.costs import CostModel, WeightResidency, weights_key
from tosa_lower.ethosu.schedule.model.groups import Group
from tosa_lower.ethosu.schedule.model.nodes import IndexRange, ScheduleNode
from tosa_lower.ethosu.schedule.model.orientations import Orientation
from tosa_lower.ethosu.schedule.model.tiles import OperationTile
from tosa_lower.ethosu.schedule.result import PlacedView
from tosa_lower.ethosu.schedule.weights import slices
from tosa_lower.ethosu.schedule.weights.slices import FreeSram, WeightSlice


class KernelTask(NamedTuple):
    operation: Operation
    channels: IndexRange
    ofm: PlacedView
    reads: tuple[PlacedView, ...]
    """A constant's address counts from the start of its own data."""
    padding: Padding
    transposed: bool
    kernel: Kernel
    """As yet without weights."""
    block: BlockShape
    moment: int
    residency: WeightResidency
    encoding: Hashable
    """Equal for tasks that take the same weights in the same order."""
    copy: Hashable | None
    """Equal for tasks that read one copy of their weights in SRAM. None leaves them in flash."""


class _Division(NamedTuple):
    """What all stripes of an operation have in common, so that they can share its weights."""

    orientation: Orientation
    variant: Kernel
    parts: list[WeightSlice]


class _Place(NamedTuple):
    """Among the terms of a sum."""

    first: bool
    last: bool


_ALONE = _Place(True, True)


def make_tasks(
    memory_plan: MemoryPlan,
    costs: CostModel,
    space: Occupancy,
    kept: Collection[ScheduleNode] = (),
) -> list[KernelTask]:
    """The `kept` nodes share one copy of equal weights, from its first use to its last."""
    by_group = groupby(enumerate(memory_plan.steps, 1), lambda numbered: numbered[1].group)
    tasks: list[KernelTask] = []
    lead = 0.0 if costs.direct_rate > costs.flash_rate else inf
    for group, numbered in by_group:
        maker = _GroupTasks(memory_plan, costs, space, group, dict(numbered), lead, kept)
        tasks += (added := list(maker))
        if lead < inf:
            lead = min(max(lead + _spare_fetch(costs, added), 0), maker.room)
    return tasks


def _spare_fetch(costs: CostModel, tasks: list[KernelTask]) -> float:
    """The bytes that the DMA could fetch for later tasks while these run, less their own."""
    spare, copies = 0.0, {}
    for task in tasks:
        kernel = costs.with_weights(task.kernel, task.operation, task.residency)
        if task.residency in (WeightResidency.STREAMED, WeightResidency.RESIDENT):
            copies[task.copy] = kernel.weight_bytes + kernel.record_bytes
        if task.copy in copies or not kernel.weight_bytes:
            spare += costs.best_at_depth(kernel, task.block.depth).cycles * costs.flash_rate
    return spare - sum(copies.values())


class _GroupTasks:
    def __init__(
        self,
        memory_plan: MemoryPlan,
        costs: CostModel,
        space: Occupancy,
        group: Group,
        steps: dict[int, Step],
        lead: float,
        kept: Collection[ScheduleNode],
    ) -> None:
        self._memory_plan, self._costs, self._group, self._steps = memory_plan, costs, group, steps
        self._kernels: dict[object, tuple[Kernel, BlockShape, Hashable]] = {}
        """Most stripes of an operation differ only in their addresses and padding."""
        nodes = memory_plan.graph.nodes
        members = nodes[group.start : group.stop]
        self._heights = dict(
            zip(members, group.heights or [n.height for n in members], strict=True)
        )
        start, stop = min(steps), max(steps) + 1
        gaps = space.gaps(start, stop) if costs.staging_pays else []
        self._resident: set[ScheduleNode] = set()
        if group.heights:
            self._resident, gaps = slices.residents(costs, self._heights, gaps)
        self._kept = kept
        self.room = sum(gaps)
        around = nodes[max(group.start - 1, 0) : group.stop + 1]
        self._rooms = {
            node: FreeSram(
                gaps,
                max((costs.load(n).min_slice for n in around if n is not node), default=0),
                opening=start == 1 and node is members[0],
                lead=lead,
            )
            for node in members
        }

    def __iter__(self) -> Iterator[KernelTask]:
        chosen: dict[tuple[Operation, IndexRange], _Division] = {}
        for moment, step in self._steps.items():
            for operations in _by_weights(step.node):
                key = (operations[0], step.channels)
                if key not in chosen:
                    chosen[key] = self._divide(operations, step)
                for part in chosen[key].parts:
                    stay = self._group if part.residency is WeightResidency.RESIDENT else moment
                    copy = (
                        None
                        if part.residency is WeightResidency.FLASH
                        else (stay, key, part.channels)
                    )
                    for operation in operations:
                        if tile := tiles.clipped_tile(operation, step.rows, part.channels):
                            yield from self._tasks(
                                tile, step.rows[0], chosen[key], part, moment, copy
                            )

    def _divide(self, operations: list[Operation], step: Step) -> _Division:
        """Operations that share weights take the orientation and slices of the largest."""
        operation = max(operations, key=_pixels)
        channels = (step.channels[0], min(step.channels[1], operation.ofm.shape[2]))
        costs, stripe = self._costs, (operation, self._heights[step.node], channels)
        tile, forms = tiles.middle_stripe(*stripe), costs.forms(*stripe)
        orientation, kernel = costs.fastest(forms, operation, WeightResidency.STREAMED)
        if step.node in self._kept:
            parts = [slices.whole(costs, tile, kernel, WeightResidency.KEPT)]
        elif step.node in self._resident:
            parts = [slices.whole(costs, tile, kernel, WeightResidency.RESIDENT)]
        else:
            uses = sum(map(_pixels, operations)) / _pixels(operation)
            parts = slices.divide(costs, tile, kernel, self._rooms[step.node], uses)
        if parts[0].residency is WeightResidency.FLASH:  # Then they all are.
            orientation, kernel = costs.fastest(forms, operation, WeightResidency.FLASH)
            parts = [slices.whole(costs, tile, kernel, WeightResidency.FLASH)]
        return _Division(orientation, kernel, list(slices.encodable(parts, operation)))

    def _tasks(
        self,
        tile: OperationTile,
        top: int,
        division: _Division,
        part: WeightSlice,
        moment: int,
        copy: Hashable | None,
    ) -> Iterator[KernelTask]:
        """One, unless the hardware can take only a row or a term of the tile at a time."""
        operation, rows = tile.operation, (top, top + tile.ofm.shape[0])
        task = self._task(tile, division, part, moment, copy)
        if task.kernel.kind is Kind.MATMUL and task.kernel.ofm.shape[0] > 1:
            for row in range(*rows):
                one = tiles.tile_of(operation, (row, row + 1), tile.channels)
                yield self._task(one, division, part, moment, None)
        elif isinstance(operation, Convolution) and any(task.kernel.split_axes):
            for addends in terms.sums(
                self._costs.terms(operation), rows, tile.channels, task.block
            ):
                for each in addends:
                    own_copy = copy and (copy, each.operation, each.channels)
                    place = _Place(each is addends[0], each is addends[-1])
                    yield self._task(
                        each, division, part._replace(block_depth=0), moment, own_copy, place
                    )
        else:
            yield task

    def _task(
        self,
        tile: OperationTile,
        division: _Division,
        part: WeightSlice,
        moment: int,
        copy: Hashable | None,
        place: _Place = _ALONE,
    ) -> KernelTask:
        costs, operation, orientation = self._costs, tile.operation, division.orientation
        maps = [self._memory_plan.locate(view) for view in (tile.ofm, *tile.reads)]
        if not orientations.suits(orientation, tile, maps):
            orientation = Orientation.NATURAL
        layouts = list(map(_feature_map, maps))
        key = (tile[:2], tile.sampling, orientation, division.variant, part, place, *layouts)
        if key not in self._kernels:
            kernel = tiles.kernel_of(costs.architecture, tile, layouts)
            kernel = orientation.kernel(kernel).like(division.variant)
            if place != _ALONE:
                start = kernel.start if place.first else Start.KEEP
                kernel = kernel._replace(start=start, has_output=place.last)
            weighted = costs.with_weights(kernel, operation, part.residency)
            block = costs.best_at_depth(weighted, part.block_depth).block
            encoding = _encoding(costs, tile, kernel, block, orientation)
            self._kernels[key] = kernel, block, encoding
        kernel, block, encoding = self._kernels[key]
        # Operations with the same weights may still need them in other orders, as for strides.
        copy = encoding if part.residency is WeightResidency.KEPT else copy and (copy, encoding)
        ofm, *reads = orientations.oriented(orientation, tile, maps)
        return KernelTask(
            operation,
            tile.channels,
            ofm,
            tuple(reads),
            orientation.padding(tile.padding),
            orientation is Orientation.TRANSPOSED,
            kernel,
            block,
            moment,
            part.residency,
            encoding,
            copy,
        )


def _encoding(
    costs: CostModel, tile: OperationTile, kernel: Kernel, block: BlockShape, turn: Orientation
) -> Hashable:
    operation = tile.operation
    if not isinstance(operation, Convolution):
        return tile.channels, kernel.micro_block
    order = turn is Orientation.TRANSPOSED, block.depth, costs.architecture.weight_form(kernel)
    return id(operation.weights), tile.channels, order


def _pixels(operation: Operation) -> int:
    return operation.ofm.shape[0] * operation.ofm.shape[1]


def _feature_map(place: PlacedView) -> FeatureMap:
    shape, itemsize = place.view.shape, place.view.buffer.itemsize
    dense = place.bricks or place.strides[1] == shape[2] * itemsize
    return FeatureMap(shape, itemsize, place.region, place.bricks, dense)


def _by_weights(node: ScheduleNode) -> list[list[Operation]]:
    sharers: dict[object, list[Operation]] = {}
    for operation in node.operations:
        sharers.setdefault(weights_key(operation) or operation, []).append(operation)
    return list(sharers.values())
