"""Block choices and the cycles they cost, remembered by shape."""

from typing import NamedTuple

import numpy as np

from tosa_lower.ethosu.hw import blocks, cost, limits, weights
from tosa_lower.ethosu.hw.blocks import Block, Numbers
from tosa_lower.ethosu.hw.kernel import FeatureMap, Kernel
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.operations import Convolution, Operation, View
from tosa_lower.ethosu.schedule import forms, pieces
from tosa_lower.ethosu.schedule.forms import Form
from tosa_lower.ethosu.schedule.graph import Graph
from tosa_lower.ethosu.schedule.nodes import Node
from tosa_lower.ports import Array

_SAMPLE = 2048
"""Weights looked at to foresee how well a tensor compresses."""
_TRAFFIC_WEIGHT = 0.01
_BLOCK_WEIGHT = 2
"""Among blocks that are about as fast, these favour less traffic and fewer blocks."""


class Choice(NamedTuple):
    block: Block
    cycles: float


class Price(NamedTuple):
    """Cycles with the weights in SRAM, and with the weights left where the constants are."""

    staged: float
    direct: float


class Load(NamedTuple):
    """Foreseen bytes of weights and records: all of them, and the thinnest useful slice."""

    whole: int
    thinnest: int


def weights_key(operation: Operation) -> tuple[int, int] | None:
    """Equal for operations that can share one encoded copy of their weights and records."""
    records = pieces.records_of(operation)
    if records is None:
        return None
    return id(operation.weights) if isinstance(operation, Convolution) else 0, id(records)


def passes(kernel: Kernel, block: Block) -> Numbers:
    """How many times a kernel operation reads its weights."""
    height, width, _ = kernel.ofm.shape
    return blocks.ceil_div(height, block.height) * blocks.ceil_div(width, block.width)


class Prices:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target, self.accelerator = graph, target, target.accelerator
        self.sram = Region.FAST if target.dedicated_sram else Region.ARENA
        self.flash_rate = target.constants.bytes_per_cycle
        self.staging_pays = self.flash_rate < target.fast.bytes_per_cycle
        self.latency = target.fast.read_latency + target.fast.write_latency + cost.PIPELINE_CYCLES
        self._candidates: dict[Kernel, Block] = {}
        self._scores: dict[Kernel, tuple[Block, Array, Array]] = {}
        self._choices: dict[tuple[Kernel, int, int], Choice] = {}
        self._bytes_per_weight: dict[int, float] = {}
        self._loads: dict[Node, Load] = {}
        self._stripes: dict[tuple[Node, int], list[Kernel]] = {}
        self._prices: dict[tuple[Node, int, int], Price] = {}

    def best(self, kernel: Kernel, most_depth: int = 0) -> Choice:
        """The fastest block, if need be among those up to a depth."""
        return self._choose(kernel, 0, most_depth)

    def best_at_depth(self, kernel: Kernel, depth: int) -> Choice:
        """The fastest block that reads weights in the order of blocks of that depth."""
        unit = self.accelerator.micro_block[2] * self.accelerator.cores
        depth = min(depth, blocks.round_up(kernel.ofm.shape[2], unit))
        return self._choose(kernel, depth, depth)

    def _choose(self, kernel: Kernel, least_depth: int, most_depth: int) -> Choice:
        key = (kernel, least_depth, most_depth)
        if key not in self._choices:
            if kernel not in self._scores:
                self._scores[kernel] = self._score(kernel)
            candidates, cycles, scores = self._scores[kernel]
            if most_depth:
                allowed = (least_depth <= candidates.depth) & (candidates.depth <= most_depth)
                assert allowed.any()
                scores = np.where(allowed, scores, np.inf)
            index = int(scores.argmin())
            self._choices[key] = Choice(candidates.pick(index), float(cycles[index]))
        return self._choices[key]

    def _score(self, kernel: Kernel) -> tuple[Block, Array, Array]:
        bare = kernel._replace(weight_bytes=0, record_bytes=0, weight_region=0, record_region=0)
        if bare not in self._candidates:
            self._candidates[bare] = blocks.candidates(self.accelerator, bare)
        candidates = self._candidates[bare]
        cycles, _, stages = cost.kernel_cost(self.target, kernel, candidates)
        count = passes(kernel, candidates) * blocks.ceil_div(kernel.ofm.shape[2], candidates.depth)
        scores = cycles + _TRAFFIC_WEIGHT * sum(stages.values()) + _BLOCK_WEIGHT * count
        return candidates, cycles, scores

    def with_weights(self, kernel: Kernel, operation: Operation, staged: bool) -> Kernel:
        """The kernel with the foreseen size of its share of the weights."""
        if pieces.records_of(operation) is None:
            return kernel
        depth, region = kernel.ofm.shape[2], self.sram if staged else Region.CONSTANTS
        return kernel._replace(
            weight_bytes=self._weight_bytes(operation, depth),
            record_bytes=weights.record_bytes(depth),
            weight_region=region,
            record_region=region,
        )

    def load_bytes(self, operation: Operation, depth: int) -> int:
        if pieces.records_of(operation) is None:
            return 0
        return self._weight_bytes(operation, depth) + weights.record_bytes(depth)

    def correct(self, operation: Operation, depth: int, nbytes: int) -> None:
        """Learns from the real size of so many channels' weights and records."""
        excess = nbytes - self.load_bytes(operation, depth)
        if isinstance(operation, Convolution) and excess > 0:
            count = operation.weights[0].size * depth
            self._bytes_per_weight[id(operation.weights)] += (excess + 1) / count
            self._loads.clear()

    def _weight_bytes(self, operation: Operation, depth: int) -> int:
        if not isinstance(operation, Convolution):
            return 0
        tensor = operation.weights
        if id(tensor) not in self._bytes_per_weight:
            self._bytes_per_weight[id(tensor)] = _foresee_compression(operation)
        nbytes = tensor.size // len(tensor) * depth * self._bytes_per_weight[id(tensor)]
        return int(nbytes) + 2 * limits.ALIGNMENT

    def load(self, node: Node) -> Load:
        if node not in self._loads:
            owners = {weights_key(each): each for each in node.operations}
            owners.pop(None, None)
            depths = [(each, each.ofm.shape[2]) for each in owners.values()]
            self._loads[node] = Load(
                sum(self.load_bytes(each, depth) for each, depth in depths),
                max((self.load_bytes(each, min(d, limits.BRICK)) for each, d in depths), default=0),
            )
        return self._loads[node]

    def price(self, node: Node, rows: int, most_depth: int = 0) -> Price:
        """A whole node, run in stripes of so many rows and in slices of so many channels."""
        key = (node, rows, most_depth)
        if key not in self._prices:
            staged = direct = 0.0
            for operation, kernel in zip(node.operations, self._stripe(node, rows), strict=True):
                stripes = max(operation.ofm.shape[0] / rows, 1)
                in_flash = self.with_weights(kernel, operation, staged=False)
                in_sram = self.with_weights(kernel, operation, staged=True)
                direct += stripes * self.best(in_flash, most_depth).cycles
                staged += stripes * self.best(in_sram, most_depth).cycles
            self._prices[key] = Price(staged if self.staging_pays else direct, direct)
        return self._prices[key]

    def _stripe(self, node: Node, rows: int) -> list[Kernel]:
        """Each operation's kernel for a stripe from the middle of its OFM."""
        if (node, rows) not in self._stripes:
            self._stripes[node, rows] = [
                self.foresee(pieces.middle(operation, rows, (0, operation.ofm.shape[2])))[1]
                for operation in node.operations
            ]
        return self._stripes[node, rows]

    def foresee(self, piece: pieces.Piece) -> tuple[Form, Kernel]:
        """The fastest form of a piece whose feature maps have no addresses yet."""
        maps = [self._feature_map(view) for view in (piece.ofm, *piece.reads)]
        kernel = pieces.describe(piece, maps)

        def cycles(form: Form) -> float:
            return self.best(self.with_weights(form.kernel(kernel), piece.operation, True)).cycles

        others = forms.promising(self.accelerator, piece, kernel)
        form = min([Form.NATURAL, *others], key=cycles) if others else Form.NATURAL
        return form, form.kernel(kernel)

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


def _foresee_compression(operation: Convolution) -> float:
    """Bytes for each weight: the codec comes close to the entropy, the unused lanes included."""
    tensor = operation.weights
    sample = tensor.flat[:: tensor.size // _SAMPLE | 1].astype(np.intp)
    counts = np.bincount(np.append(sample, 0) + limits.WEIGHT).astype(float)
    used = tensor[0].size / pieces.lanes(operation, pieces.suits_part_kernel(operation))
    counts[limits.WEIGHT] += len(sample) * (1 / used - 1)
    shares = counts[counts > 0] / counts.sum()
    bits = -float(shares @ np.log2(shares)) / used
    # Rounding up covers the codec's overhead, and lets like layers share their prices.
    return float(np.ceil(4 * bits + 1)) / 32
