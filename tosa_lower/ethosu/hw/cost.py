"""Estimated cycles of one operation, from the rates in `vela.ini` and Vela's performance model.

The stages of the NPU overlap, so an operation takes as long as its slowest stage, plus the time
to fill and drain the pipeline. A block at the edge of the OFM costs as much as a whole one.
"""

from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from tosa_lower.ethosu.hw import blocks, limits
from tosa_lower.ethosu.hw.accelerators import Accelerator
from tosa_lower.ethosu.hw.blocks import Block, Numbers, ceil_div, round_up
from tosa_lower.ethosu.hw.kernel import FeatureMap, Kernel
from tosa_lower.ethosu.hw.registers import SHRAM_REGION, Kind
from tosa_lower.ethosu.hw.system import Memory, Target
from tosa_lower.ethosu.hw.weights import Order

PIPELINE_CYCLES = 100
"""From an operation's first data to its first result. A guess: Arm publishes no figure."""
_STEP_CYCLES = 4
"""One step of the MAC array, for one micro-block."""
_DECODE_CYCLES = 4
"""The weight decoder's time for one step, for each channel of the micro-block."""
_BLOCKS_IN_FLIGHT = 4


class Cost(NamedTuple):
    cycles: Numbers
    """The whole operation, `latency` included."""
    latency: Numbers
    """The part that a BLOCKDEP above 0 hides behind the previous operation."""
    stages: dict[str, Numbers]
    """Busy cycles: "array", "weight decoder", "output stage", and each memory by its name."""

    @property
    def bound(self) -> str:
        """What limits a single block choice: a stage, or "latency"."""
        stages = {**self.stages, "latency": self.latency}
        return max(stages, key=stages.__getitem__)


def word_cycles(target: Target) -> float:
    """Fetching one command word. It overlaps running operations but shares their memory."""
    return 4 / target.constants.bytes_per_cycle


def dma_cycles(target: Target, nbytes: Numbers, source: int, destination: int) -> Numbers:
    """A transfer between two regions, when nothing else uses their memories."""
    reader = target.memory(source)
    reading = nbytes / reader.bytes_per_cycle
    if destination == SHRAM_REGION:
        return reading + reader.read_latency
    writer = target.memory(destination)
    writing = nbytes / writer.bytes_per_cycle
    moving = reading + writing if reader == writer else np.maximum(reading, writing)
    return moving + reader.read_latency + writer.write_latency


def kernel_cost(target: Target, kernel: Kernel, block: Block) -> Cost:
    accelerator = target.accelerator
    used = Block(*map(np.minimum, block, kernel.ofm.shape))
    down, across, deep = map(ceil_div, kernel.ofm.shape, used)
    count = down * across * deep

    array, decoder = _array_cycles(accelerator, kernel, used)
    depth = used.depth
    if kernel.kind.is_elementwise and kernel.ofm.bricks:
        depth = round_up(depth, limits.BRICK)
    output = _output_rate(accelerator, kernel) * used.height * used.width * depth
    stages = {"array": array * count, "weight decoder": decoder * count}
    # Elementwise work has no accumulators to drain, so a clipped block ends early.
    share = prod(kernel.ofm.shape) / prod(used) if kernel.kind.is_elementwise else count
    stages["output stage"] = output * share

    def occupy(memory: Memory, cycles: Numbers) -> None:
        stages[memory.name] = stages.get(memory.name, 0) + cycles

    writer = target.memory(kernel.ofm.region)
    writing = _write_cycles(accelerator, writer, kernel.ofm, used)
    occupy(writer, writing * prod(kernel.ofm.shape) / prod(used))
    reading, wait = 0, 0
    for ifm in filter(None, (kernel.ifm, kernel.ifm2)):
        reader = target.memory(ifm.region)
        job, jobs = _read_cycles(accelerator, reader, kernel, ifm, used)
        occupy(reader, job * jobs * share)
        reading, wait = reading + job, max(wait, reader.read_latency)
    for region, nbytes in (
        (kernel.weight_region, kernel.weight_bytes),
        (kernel.record_region, kernel.record_bytes),
    ):
        if nbytes:
            reader = target.memory(region)
            occupy(reader, nbytes * down * across / reader.bytes_per_cycle)
            wait = max(wait, reader.read_latency)

    compute = np.maximum(array, decoder)
    wait += writer.write_latency
    stages["block latency"] = (
        (wait + reading + compute + output + writing) * share / _BLOCKS_IN_FLIGHT
    )
    computing = np.maximum(compute * count, output * share) + np.minimum(compute, output)
    latency = wait + PIPELINE_CYCLES
    return Cost(reduce(np.maximum, stages.values(), computing) + latency, latency, stages)


def _sub_kernels(kernel: Kernel) -> list[tuple[int, int]]:
    """The parts of the kernel, as their taps and how many parts have that many."""
    rows, columns = (
        [(side, size // side), (size % side, 1)]
        for size, side in zip(kernel.size, _order(kernel).sub_kernel, strict=True)
    )
    return [(h * w, down * across) for h, down in rows for w, across in columns if h and w]


def _order(kernel: Kernel) -> Order:
    depthwise = kernel.kind is Kind.DEPTHWISE
    return Order(0, kernel.ifm.itemsize, depthwise, kernel.part_kernel, kernel.dilation)


def _array_cycles(accelerator: Accelerator, kernel: Kernel, used: Block) -> tuple[Numbers, Numbers]:
    """The time of the MAC array and of the weight decoder for one block."""
    if kernel.kind.is_elementwise:
        return 0, 0
    unit_h, unit_w, unit_d = accelerator.micro_block
    even = kernel.ofm.shape[1] % 2 == 0
    if kernel.kind is Kind.CONV and even and blocks.is_single_row(accelerator, kernel):
        unit_h, unit_w = 1, unit_h * unit_w
    pixels = ceil_div(used.height, unit_h) * ceil_div(used.width, unit_w)
    groups = ceil_div(used.depth, unit_d * accelerator.cores)
    itemsize, parts = kernel.ifm.itemsize, _sub_kernels(kernel)
    if kernel.kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL):
        cycles = sum(max(_STEP_CYCLES, taps) * count for taps, count in parts)
        return cycles * itemsize * pixels * groups, 0
    tap_group = _order(kernel).tap_group
    steps = sum(ceil_div(taps, tap_group) * count for taps, count in parts) * groups
    if kernel.kind is Kind.DEPTHWISE:
        pixels = pixels * itemsize
    else:
        depth = kernel.ifm.shape[2]
        inputs = blocks.slice_depth(itemsize, kernel.part_kernel)
        steps = steps * ceil_div(depth, inputs)
        if kernel.part_kernel:
            steps = steps * ceil_div(min(depth, inputs), 8)
    return steps * pixels * _STEP_CYCLES, steps * unit_d * _DECODE_CYCLES


def _output_rate(accelerator: Accelerator, kernel: Kernel) -> float:
    rates = accelerator.output_rates
    if kernel.kind.is_elementwise and kernel.ifm.itemsize == 4:
        rate = rates.binary_32 if kernel.kind.is_binary else rates.unary_32
    elif kernel.kind is Kind.MUL:
        rate = rates.multiply_to_32 if kernel.ofm.itemsize == 4 else rates.multiply
    elif kernel.kind in (Kind.ADD, Kind.SUB):
        rate = rates.add_rescaling if kernel.rescales_operand else rates.add
    else:
        rate = rates.multiply if kernel.wide_accumulator else rates.plain
    return max(rate, rates.table) if kernel.table else rate


def _read_cycles(
    accelerator: Accelerator, memory: Memory, kernel: Kernel, ifm: FeatureMap, used: Block
) -> tuple[Numbers, Numbers]:
    """The time to fetch one IFM block, and how many such fetches an OFM block needs."""
    part = Block(*map(np.minimum, blocks.ifm_block(accelerator, kernel, used), ifm.shape))
    slices = ifm.shape[2] / part.depth if kernel.kind.sums_depth else 1
    passes = sum(count for _, count in _sub_kernels(kernel))
    return _transfer_cycles(memory, ifm, part, part.depth), slices * passes


def _write_cycles(
    accelerator: Accelerator, memory: Memory, ofm: FeatureMap, used: Block
) -> Numbers:
    channels = np.minimum(used.depth, limits.BRICK * accelerator.cores)
    return _transfer_cycles(memory, ofm, used, channels)


def _transfer_cycles(memory: Memory, place: FeatureMap, part: Block, channels: Numbers) -> Numbers:
    """Moving a block, of which NHWC moves `channels` at a time. A short run costs a whole burst."""
    if place.bricks:
        runs = part.height * ceil_div(part.depth, limits.BRICK)
        run = part.width * limits.BRICK
    else:
        whole_rows = place.dense & (channels == place.shape[2])
        pixels = 1 + whole_rows * (part.width - 1)
        runs = part.height * part.width / pixels * ceil_div(part.depth, channels)
        run = pixels * channels
    return runs * np.maximum(run * place.itemsize, memory.burst_bytes) / memory.bytes_per_cycle
