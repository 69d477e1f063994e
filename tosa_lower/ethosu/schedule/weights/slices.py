"""How an operation's weights reach the array, given the SRAM that the feature maps leave free."""

from collections.abc import Iterator
from math import ceil, inf, lcm
from typing import NamedTuple

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.kernel import Kernel
from tosa_lower.ethosu.operations import Convolution, Operation
from tosa_lower.ethosu.schedule.model.costs import CostModel, WeightResidency, weight_passes
from tosa_lower.ethosu.schedule.model.nodes import IndexRange, ScheduleNode
from tosa_lower.ethosu.schedule.model.tiles import OperationTile

_DEPTHS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
"""Channels in a slice. A finer choice would fill gaps more closely, for more compile time."""
_SLICE_BYTES = 80
"""The commands that one more slice takes."""
_SLICE_CYCLES = 60
"""What one more operation costs, even if it overlaps its neighbours."""
_MOST_WEIGHTS = 1 << 21
"""In one stream. The codec takes about 100 bytes of memory for each."""
_CROWDING = 0.5
"""A slice that fills all the room is expected to keep the DMA idle for this share of its fetch."""


class WeightSlice(NamedTuple):
    """Output channels that run as one kernel operation, with a weight stream of their own."""

    channels: IndexRange
    block_depth: int
    residency: WeightResidency


class FreeSram(NamedTuple):
    gaps: list[int]
    neighbour: int
    """The bytes of weights that the operation before or after needs at the same time."""
    opening: bool
    """Whether nothing runs earlier, so that the first fetch cannot be hidden."""
    lead: float
    """The bytes that can be fetched ahead, where weights come faster directly than by DMA."""

    def places(self, nbytes: int) -> int:
        return sum(gap // nbytes for gap in self.gaps)


def residents(
    costs: CostModel, heights: dict[ScheduleNode, int], gaps: list[int]
) -> tuple[set[ScheduleNode], list[int]]:
    """The striped nodes whose weights stay in SRAM, and the gaps that remain."""
    gains = {}
    for node, height in heights.items():
        if (nbytes := costs.load(node).whole) and height < node.height:
            staged, direct = costs.timing(node, height)
            gains[node] = (direct - staged) / nbytes
    chosen, gaps = set(), list(gaps)
    for node in sorted(gains, key=gains.__getitem__, reverse=True):
        nbytes = costs.load(node).whole
        if roomy := [gap for gap in gaps if gap >= nbytes]:
            gaps[gaps.index(min(roomy))] -= nbytes
            chosen.add(node)
    return chosen, gaps


def whole(
    costs: CostModel, tile: OperationTile, kernel: Kernel, residency: WeightResidency
) -> WeightSlice:
    if tile.operation.records is None:
        return WeightSlice(tile.channels, 0, WeightResidency.FLASH)
    weighted = costs.with_weights(kernel, tile.operation, residency)
    return WeightSlice(tile.channels, costs.best(weighted).block.depth, residency)


def encodable(parts: list[WeightSlice], operation: Operation) -> Iterator[WeightSlice]:
    """Splits those that are too large for the codec."""
    per_channel = operation.weights[0].size if isinstance(operation, Convolution) else 1
    for part in parts:
        start, stop = part.channels
        unit = lcm(part.block_depth or 1, limits.BRICK)
        depth = max(_MOST_WEIGHTS // (per_channel * unit), 1) * unit
        for low in range(start, stop, depth):
            yield part._replace(channels=(low, min(low + depth, stop)))


class _Streaming(NamedTuple):
    cycles: float
    depth: int
    block_depth: int
    nbytes: int
    """Of one slice."""


def divide(
    costs: CostModel, tile: OperationTile, kernel: Kernel, room: FreeSram, uses: float
) -> list[WeightSlice]:
    """`uses` is the work done with these weights in one step, as a multiple of the tile's."""
    in_flash = whole(costs, tile, kernel, WeightResidency.FLASH)
    if tile.operation.records is None or not room.gaps:
        return [in_flash]
    start, stop = tile.channels
    thinner = () if kernel.block_depth else _DEPTHS
    depths = [depth for depth in thinner if depth < stop - start] + [stop - start]
    best = min(_streaming(costs, tile, kernel, room, uses, depth) for depth in depths)
    direct = _direct_cycles(costs, tile, kernel, uses, WeightResidency.FLASH)
    if costs.starves_records and room.places(
        records := costs.architecture.record_bytes(kernel) + limits.ALIGNMENT
    ):
        fetching = records / costs.flash_rate + costs.fetch_latency
        with_records = _direct_cycles(costs, tile, kernel, uses, WeightResidency.RECORDS)
        if (with_records := with_records + fetching * (1 if room.opening else _CROWDING)) < direct:
            direct, in_flash = with_records, whole(costs, tile, kernel, WeightResidency.RECORDS)
    if best.cycles == inf:
        return [in_flash]

    staged_stop = stop
    if direct <= best.cycles:
        # Only what is fetched before the operation starts gains from being staged.
        early = 0 if room.opening else int(min(room.places(best.nbytes), room.lead / best.nbytes))
        staged_stop = min(start + early * best.depth, stop)
    parts = [
        WeightSlice((low, min(low + best.depth, stop)), best.block_depth, WeightResidency.STREAMED)
        for low in range(start, staged_stop, best.depth)
    ]
    if staged_stop < stop:
        parts.append(in_flash._replace(channels=(staged_stop, stop)))
    return parts


def _direct_cycles(
    costs: CostModel, tile: OperationTile, kernel: Kernel, uses: float, residency: WeightResidency
) -> float:
    """With a charge for reading the weights more than once, which keeps other fetches waiting."""
    weighted = costs.with_weights(kernel, tile.operation, residency)
    block, cycles = costs.best(weighted)
    again = (uses * weight_passes(kernel, block) - 1) * (
        weighted.weight_bytes + weighted.record_bytes
    )
    return float(uses * cycles + _CROWDING * again / costs.flash_rate)


def _streaming(
    costs: CostModel, tile: OperationTile, kernel: Kernel, room: FreeSram, uses: float, depth: int
) -> _Streaming:
    operation, total = tile.operation, kernel.ofm.shape[2]
    nbytes, count = costs.load_bytes(kernel.with_depth(depth), operation), ceil(total / depth)
    places = room.places(nbytes)
    if not places:
        return _Streaming(inf, depth, 0, nbytes)
    weighted = costs.with_weights(kernel, operation, WeightResidency.STREAMED)
    block, computing = costs.best(weighted, depth if count > 1 else 0)
    computing *= uses
    if count > 1 and depth % block.depth and block.depth > limits.BRICK:
        return _Streaming(inf, depth, 0, nbytes)
    fetched = costs.load_bytes(kernel, operation) + count * uses * _SLICE_BYTES
    fetching = fetched / costs.flash_rate + count * costs.fetch_latency
    one_fetch, free = nbytes / costs.flash_rate, sum(room.gaps)
    if count > 1 and places == 1:
        cycles = computing + fetching
    elif room.opening or nbytes + room.neighbour > free:
        cycles = max(computing + one_fetch, fetching)
    else:
        cycles = max(computing, fetching) + _CROWDING * one_fetch * nbytes / free
    return _Streaming(cycles + count * uses * _SLICE_CYCLES, depth, block.depth, nbytes)
