"""The part of the cycle estimate that all generations share: memory traffic and overlap.

The stages of the NPU overlap, so an operation takes as long as its slowest stage, plus the time
to fill and drain the pipeline. Unused lanes of a micro-block are paid for.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, prod
from typing import NamedTuple

import numpy as np

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import BlockShape, Numbers, ceil_div
from tosa_lower.ethosu.hw.kernel import FeatureMap, Hwc, Kernel
from tosa_lower.ethosu.hw.memories import Memories, Memory, ReadBuffers

PIPELINE_CYCLES = 100
"""From an operation's first data to its first result. A guess: Arm publishes no figure."""
_BLOCKS_IN_FLIGHT = 4
RECORD_BYTES_IN_FLIGHT = 256


class Cost(NamedTuple):
    cycles: Numbers
    """The whole operation, `latency` included."""
    latency: Numbers
    """The part that a BLOCKDEP above 0 hides behind the previous operation."""
    stages: dict[str, Numbers]
    """Busy cycles of "array", "weight decoder", "output stage" and each memory by its name, and
    the least time that "block latency", "record latency" and "one stream" allow."""

    @property
    def bound(self) -> str:
        """What limits a single block choice: a stage, or "latency"."""
        stages = {**self.stages, "latency": self.latency}
        return max(stages, key=stages.__getitem__)


class Traffic(NamedTuple):
    """Moving one OFM block's share of a map."""

    memory: Memory
    cycles: Numbers
    sums_depth: bool = False
    """Whether a last, shallower block moves as much as a whole one."""
    is_operand: bool = False


def word_cycles(memories: Memories) -> float:
    """Fetching one command word. It overlaps running operations but shares their memory."""
    return 4 / memories.constants.bytes_per_cycle


Pricing = Callable[[Kernel], Cost]
"""The cost of a kernel in given blocks, for any size and place of its weights and records."""


class _Load:
    """The cycles for which each stage, and each stream that limits itself, is busy."""

    def __init__(self, stages: dict[str, Numbers], streams: dict[tuple[str, str], Numbers]) -> None:
        self.stages, self.streams = dict(stages), dict(streams)

    def add(self, memory: Memory, cycles: Numbers, stream: str, rate: float) -> None:
        name = memory.name
        self.stages[name] = self.stages[name] + cycles if name in self.stages else cycles
        if rate < memory.bytes_per_cycle:
            slowed = cycles * (memory.bytes_per_cycle / rate)
            self.streams[name, stream] = self.streams.get((name, stream), 0) + slowed


def overlap(
    memories: Memories,
    shape: Hwc,
    used: BlockShape,
    computed: tuple[dict[str, Numbers], Numbers],
    write: Traffic | None,
    reads: Sequence[Traffic],
    buffers: ReadBuffers,
) -> Pricing:
    """`computed` is as `array_stages` gives it, and `used` the block cut down to the OFM."""
    down, across, deep = map(ceil_div, shape, used)
    maps, computing, passes = _Load(computed[0], {}), computed[1], down * across

    # Traffic is that of whole blocks, scaled to the OFM's size.
    positions = shape[0] * shape[1] / (used.height * used.width)
    layers = shape[2] / used.depth
    whole_blocks = positions * layers
    moving = read_latency = write_latency = 0
    if write:
        moving, write_latency = write.cycles * positions * layers, write.memory.write_latency
        maps.add(write.memory, moving, "OFM", write.memory.write_rate)
    for reader, cycles, sums_depth, is_operand in reads:
        reading = cycles * (positions * deep if sums_depth else whole_blocks)
        stream, buffer = ("operands", buffers.operands) if is_operand else ("IFM", buffers.ifm)
        maps.add(reader, reading, stream, reader.read_rate(buffer))
        moving, read_latency = moving + reading, max(read_latency, reader.read_latency)
    waiting = (read_latency + write_latency) * passes * deep
    maps.stages["block latency"] = (waiting + moving + computing) / _BLOCKS_IN_FLIGHT
    # The first block's sums and the last block's output overlap nothing.
    least = computing + np.minimum(maps.stages["array"], maps.stages["output stage"]) / whole_blocks

    def cost(kernel: Kernel) -> Cost:
        load, wait = _Load(maps.stages, maps.streams), read_latency
        weight_buffer = buffers.fast_weights if kernel.fast else buffers.weights
        for stream, region, nbytes, buffer in (
            ("weights", kernel.weight_region, kernel.weight_bytes, weight_buffer),
            ("records", kernel.record_region, kernel.record_bytes, inf),
        ):
            if nbytes:
                reader = memories.memory(region)
                reading = nbytes * passes / reader.bytes_per_cycle
                load.add(reader, reading, stream, reader.read_rate(buffer))
                wait = max(wait, reader.read_latency)
        if load.streams:
            load.stages["one stream"] = reduce(np.maximum, load.streams.values())
        record_latency = memories.memory(kernel.record_region).read_latency / RECORD_BYTES_IN_FLIGHT
        load.stages["record latency"] = kernel.record_bytes * record_latency * passes
        latency = wait + write_latency + PIPELINE_CYCLES
        return Cost(reduce(np.maximum, load.stages.values(), least) + latency, latency, load.stages)

    return cost


def array_stages(
    shape: Hwc,
    used: BlockShape,
    unit: tuple[int, int],
    summing: float,
    decoding: float,
    output: float,
) -> tuple[dict[str, Numbers], Numbers]:
    """Each computing stage's busy time, and the sum over blocks of the slowest one's.

    The three times cover all channels: of a micro-block of `unit` pixels, a block and a pixel.
    """
    height, width, _ = shape
    # Axes: the piece of the height, the piece of the width, and any of the candidates.
    rows, down = np.array(_pieces(height, used.height)).swapaxes(0, 1)[:, :, None]
    columns, across = np.array(_pieces(width, used.width)).swapaxes(0, 1)[:, None]
    sums = ceil_div(rows, unit[0]) * (ceil_div(columns, unit[1]) * summing)
    slowest = np.maximum(np.maximum(sums, decoding), rows * (columns * output))
    count = down * across
    array, busy, positions = np.add.reduce([sums * count, slowest * count, count], axis=(1, 2))
    stages = {"array": array, "weight decoder": decoding * positions}
    return stages | {"output stage": output * height * width}, busy


def output_stage(shape: Hwc, output: float) -> tuple[dict[str, Numbers], Numbers]:
    """`array_stages` for an operation that leaves the array idle."""
    cycles = output * shape[0] * shape[1]
    return {"array": 0, "output stage": cycles}, cycles


def _pieces(size: int, step: Numbers) -> list[tuple[Numbers, Numbers]]:
    """A length cut into steps: the size and number of the whole pieces, then of the last one."""
    whole, rest = divmod(size, step)
    return [(step, whole), (rest, rest > 0)]


def sub_kernels(size: tuple[int, int], largest: tuple[int, int]) -> list[tuple[int, int]]:
    """The parts of a kernel, as their taps and how many parts have that many."""
    rows, columns = map(_pieces, size, largest)
    return [(h * w, down * across) for h, down in rows for w, across in columns if down and across]


def transfer_cycles(
    memory: Memory, place: FeatureMap, part: BlockShape, channels: Numbers
) -> Numbers:
    """Moving a block, of which NHWC moves `channels` at a time. A short run costs a whole burst."""
    if place.bricks:
        runs = part.height * ceil_div(part.depth, limits.BRICK)
        run = part.width * limits.BRICK
    else:
        whole_rows = place.dense & (channels == place.shape[2])
        pixels = 1 + whole_rows * (part.width - 1)
        runs = part.height * part.width / pixels * ceil_div(part.depth, channels)
        run = pixels * channels
    burst = min(memory.burst_bytes, prod(place.shape) * place.itemsize)
    return runs * np.maximum(run * place.itemsize, burst) / memory.bytes_per_cycle
