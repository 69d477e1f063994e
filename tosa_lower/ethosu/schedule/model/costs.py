"""Block choices and the cycles they cost, remembered by shape."""

from collections.abc import Iterable
from enum import IntEnum, auto
from functools import cache
from itertools import starmap
from typing import NamedTuple

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.hw import blocks, limits, traffic
from tosa_lower.ethosu.hw.blocks import BlockShape, Numbers
from tosa_lower.ethosu.hw.kernel import FeatureMap, Kernel, Kind
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.operations import ComputedConvolution, Convolution, Operation, View
from tosa_lower.ethosu.schedule.model import orientations, tiles
from tosa_lower.ethosu.schedule.model.graph import ScheduleGraph
from tosa_lower.ethosu.schedule.model.nodes import IndexRange, ScheduleNode
from tosa_lower.ethosu.schedule.model.orientations import Orientation
from tosa_lower.ethosu.schedule.model.terms import terms_of

_TRAFFIC_WEIGHT = 0.01
_BLOCK_WEIGHT = 2
"""Among blocks that are about as fast, these favour less traffic and fewer blocks."""


class WeightResidency(IntEnum):
    FLASH = auto()
    RECORDS = auto()
    """Only the records are copied for each step: their reader is the one that latency starves."""
    STREAMED = auto()
    """Copied to SRAM for each step."""
    RESIDENT = auto()
    """Copied once for all the stripes."""
    KEPT = auto()
    """Copied once for all the operations that share them. Each reads its records from flash."""


_DIRECT = (WeightResidency.FLASH, WeightResidency.RECORDS)
_DIRECT_RECORDS = (WeightResidency.FLASH, WeightResidency.KEPT)


class BlockChoice(NamedTuple):
    block: BlockShape
    cycles: float


class TileForm(NamedTuple):
    orientation: Orientation
    kernel: Kernel
    """A variant, in that orientation."""


class NodeCycles(NamedTuple):
    """Cycles with the weights in SRAM, and with the weights left where the constants are."""

    staged: float
    direct: float


class WeightSizes(NamedTuple):
    """Estimated bytes of weights and records: all of them, and the thinnest useful slice."""

    whole: int
    min_slice: int


def weights_key(operation: Operation) -> tuple[Kind, int, int] | None:
    """Equal for operations that can share one encoded copy of their weights and records."""
    records = operation.records
    if records is None:
        return None
    weights = id(operation.weights) if isinstance(operation, Convolution) else 0
    return operation.kind, weights, id(records)


def weight_passes(kernel: Kernel, block: BlockShape) -> Numbers:
    """How many times a kernel operation reads its weights."""
    height, width, _ = kernel.ofm.shape
    return blocks.ceil_div(height, block.height) * blocks.ceil_div(width, block.width)


class CostModel:
    def __init__(self, graph: ScheduleGraph, target: Target) -> None:
        self.graph, self.target, self.architecture = graph, target, target.architecture
        self.sram = Region.FAST if target.dedicated_sram else Region.ARENA
        self.flash_rate = target.fetch_rate
        self.direct_rate = target.constants.read_rate(self.architecture.read_buffers.weights)
        self.staging_pays = target.constants.bytes_per_cycle < target.fast.bytes_per_cycle
        self.latency = (
            target.fast.read_latency + target.fast.write_latency + traffic.PIPELINE_CYCLES
        )
        self.fetch_latency = target.dma_cycles(0, Region.CONSTANTS, self.sram)
        self.starves_records = (
            target.constants.read_rate(traffic.RECORD_BYTES_IN_FLIGHT) < self.flash_rate
        )
        self._candidates, self._scores = cache(self._list_candidates), cache(self._score)
        self._choices, self.with_weights = cache(self._choose), cache(self._with_weights)
        self._bytes_per_weight: dict[object, float] = {}
        self.terms, self._variants = cache(terms_of), cache(self.architecture.variants)
        self._lanes = cache(self.architecture.lanes)
        self._loads: dict[ScheduleNode, WeightSizes] = {}
        self.forms = cache(self._forms)
        self._costs: dict[tuple[ScheduleNode, int, int], NodeCycles] = {}

    def best(self, kernel: Kernel, most_depth: int = 0) -> BlockChoice:
        """The fastest block, if need be among those up to a depth."""
        return self._choices(kernel, 0, most_depth)

    def best_at_depth(self, kernel: Kernel, depth: int) -> BlockChoice:
        """The fastest block that reads weights in the order of blocks of that depth."""
        if not kernel.kind.has_weights:
            return self.best(kernel)
        unit = kernel.micro_block[2] * self.architecture.cores
        depth = min(depth, blocks.round_up(kernel.ofm.shape[2], unit))
        return self._choices(kernel, depth, depth)

    def _choose(self, kernel: Kernel, least_depth: int, most_depth: int) -> BlockChoice:
        candidates, cycles, scores = self._scores(kernel)
        index = int(scores.argmin())
        if most_depth and not least_depth <= candidates.depth[index] <= most_depth:
            allowed = (least_depth <= candidates.depth) & (candidates.depth <= most_depth)
            if not allowed.any():  # The micro-block is deeper, so the slice is one block.
                allowed = candidates.depth == candidates.depth.min()
            index = int(np.where(allowed, scores, np.inf).argmin())
        return BlockChoice(candidates.pick(index), float(cycles[index]))

    def _score(self, kernel: Kernel) -> tuple[BlockShape, Array, Array]:
        nbytes = kernel.weight_bytes if kernel.fast else 0
        candidates, cost, block_charge = self._candidates(
            kernel._replace(weight_bytes=nbytes, record_bytes=0, weight_region=0, record_region=0)
        )
        cycles, _, stages = cost(kernel)
        return candidates, cycles, cycles + _TRAFFIC_WEIGHT * sum(stages.values()) + block_charge

    def _list_candidates(self, bare: Kernel) -> tuple[BlockShape, traffic.Pricing, Array]:
        """What does not depend on where the weights lie."""
        candidates = self.architecture.candidates(bare)
        layers = blocks.ceil_div(bare.ofm.shape[2], candidates.depth)
        block_charge = _BLOCK_WEIGHT * weight_passes(bare, candidates) * layers
        return candidates, self.architecture.pricing(self.target, bare, candidates), block_charge

    def _with_weights(
        self, kernel: Kernel, operation: Operation, residency: WeightResidency
    ) -> Kernel:
        """The kernel with the estimated size of its share of the weights."""
        if operation.records is None:
            return kernel
        kernel = kernel._replace(
            weight_bytes=self._weight_bytes(kernel, operation),
            record_bytes=self.architecture.record_bytes(kernel),
            weight_region=Region.CONSTANTS if residency in _DIRECT else self.sram,
            record_region=Region.CONSTANTS if residency in _DIRECT_RECORDS else self.sram,
        )
        if isinstance(operation, ComputedConvolution):
            nbytes = sum(view.shape[2] for view in operation.streams)
            return kernel._replace(weight_bytes=nbytes, weight_region=self.sram)
        return kernel

    def load_bytes(self, kernel: Kernel, operation: Operation) -> int:
        if operation.records is None:
            return 0
        npu, (_, terms) = self.architecture, kernel.term()
        own = npu.record_bytes(kernel) * terms + npu.stream_overhead * (terms - 1)
        return self._weight_bytes(kernel, operation) + own

    def correct(self, real_sizes: Iterable[tuple[Kernel, Operation, int]]) -> None:
        """Learns from the bytes that the weights and records of some kernels really take."""
        found: dict[object, float] = {}
        for kernel, operation, nbytes in real_sizes:
            if isinstance(operation, Convolution):
                key = self._encoding_key(kernel, operation)
                excess = nbytes - self.load_bytes(kernel, operation)
                count = operation.weights[0].size * kernel.ofm.shape[2]
                needed = self._bytes_per_weight[key] + (excess + 1) / count
                found[key] = max(found.get(key, 0), needed)
        self._bytes_per_weight.update(found)
        self._loads.clear()
        self.with_weights.cache_clear()

    def _encoding_key(self, kernel: Kernel, operation: Convolution) -> object:
        return id(operation.weights), self._lanes(kernel), kernel.fast

    def _weight_bytes(self, kernel: Kernel, operation: Operation) -> int:
        if not isinstance(operation, Convolution):
            return 0
        tensor, key = operation.weights, self._encoding_key(kernel, operation)
        if key not in self._bytes_per_weight:
            self._bytes_per_weight[key] = self.architecture.bytes_per_weight(kernel, tensor)
        nbytes = tensor.size // len(tensor) * kernel.ofm.shape[2] * self._bytes_per_weight[key]
        return int(nbytes) + self.architecture.stream_overhead

    def load(self, node: ScheduleNode) -> WeightSizes:
        if node not in self._loads:
            pairs = zip(self._stripe(node, node.height), node.operations, strict=True)
            owners = {
                weights_key(each): (
                    self.fastest(forms, each, WeightResidency.STREAMED).kernel,
                    each,
                )
                for forms, each in pairs
            }.values()
            thinnest = [
                self.load_bytes(kernel.with_depth(min(kernel.ofm.shape[2], limits.BRICK)), each)
                for kernel, each in owners
            ]
            self._loads[node] = WeightSizes(sum(starmap(self.load_bytes, owners)), max(thinnest))
        return self._loads[node]

    def timing(self, node: ScheduleNode, rows: int, most_depth: int = 0) -> NodeCycles:
        """A whole node, run in stripes of so many rows and in slices of so many channels."""
        key = (node, rows, most_depth)
        if key not in self._costs:
            staged = direct = 0.0
            for operation, forms in zip(node.operations, self._stripe(node, rows), strict=True):
                stripes = max(operation.ofm.shape[0] / rows, 1)
                in_flash, in_sram = (
                    self.with_weights(self.fastest(forms, operation, each).kernel, operation, each)
                    for each in (WeightResidency.FLASH, WeightResidency.STREAMED)
                )
                direct += stripes * self.best(in_flash, most_depth).cycles
                staged += stripes * self.best(in_sram, most_depth).cycles
            self._costs[key] = NodeCycles(staged if self.staging_pays else direct, direct)
        return self._costs[key]

    def _stripe(self, node: ScheduleNode, rows: int) -> list[list[TileForm]]:
        return [self.forms(each, rows, (0, each.ofm.shape[2])) for each in node.operations]

    def _forms(self, operation: Operation, rows: int, channels: IndexRange) -> list[TileForm]:
        """Those worth pricing, of a stripe from the middle of the OFM, as yet without addresses."""
        npu, tile = self.architecture, tiles.middle_stripe(operation, rows, channels)
        maps = [self._feature_map(view) for view in (tile.ofm, *tile.reads)]
        kernel = tiles.kernel_of(npu, tile, maps)
        formats = (
            npu.formats(kernel, operation.weights)
            if isinstance(operation, Convolution)
            else [kernel]
        )
        others = orientations.promising(tile, self._variants(kernel)[0], npu.micro_blocks)
        return [
            TileForm(orientation, variant)
            for orientation in (Orientation.NATURAL, *others)
            for each in formats
            for variant in self._variants(orientation.kernel(each))
        ]

    def fastest(
        self, forms: list[TileForm], operation: Operation, residency: WeightResidency
    ) -> TileForm:
        """With the time to fetch its weights once more, which stands for the flash they take."""

        def cycles(form: TileForm) -> float:
            weighted = self.with_weights(form.kernel, operation, residency)
            return self.best(weighted).cycles + weighted.weight_bytes / self.flash_rate

        return min(forms, key=cycles) if len(forms) > 1 else forms[0]

    def _feature_map(self, view: View) -> FeatureMap:
        buffer = view.buffer
        region = Region.ARENA if buffer in self.graph.ports else self.sram
        bricks = buffer in self.graph.bricks
        return FeatureMap(
            view.shape,
            buffer.itemsize,
            region if buffer.data is None else Region.CONSTANTS,
            bricks,
            dense=bricks or view.strides[1] == view.shape[2],
        )
