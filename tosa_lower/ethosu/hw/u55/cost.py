"""Estimated cycles of one Ethos-U55 or U65 operation, at the rates of Vela's performance model."""

import numpy as np

from tosa_lower.ethosu.hw import limits, traffic
from tosa_lower.ethosu.hw.blocks import BlockShape, Numbers, ceil_div, round_up
from tosa_lower.ethosu.hw.kernel import FeatureMap, Kernel, Kind
from tosa_lower.ethosu.hw.memories import Memories, Memory
from tosa_lower.ethosu.hw.traffic import Pricing, Traffic
from tosa_lower.ethosu.hw.u55 import blocks, weights
from tosa_lower.ethosu.hw.u55.config import U55Config
from tosa_lower.ethosu.hw.weights import sub_kernel

_STEP_CYCLES = 4
"""One step of the MAC array, for one micro-block."""
_DECODE_CYCLES = 4
"""The weight decoder's time for one step, for each channel of the micro-block."""


def pricing(
    architecture: U55Config, memories: Memories, kernel: Kernel, block: BlockShape
) -> Pricing:
    used = BlockShape(*map(np.minimum, block, kernel.ofm.shape))
    writer, reads = memories.memory(kernel.ofm.region), []
    write = Traffic(writer, _write_cycles(architecture, writer, kernel.ofm, used))
    for ifm in filter(None, (kernel.ifm, kernel.ifm2)):
        reader = memories.memory(ifm.region)
        cycles = _read_cycles(architecture, reader, kernel, ifm, used)
        reads.append(Traffic(reader, cycles, kernel.kind.sums_depth))
    computed = _compute_cycles(architecture, kernel, used)
    return traffic.overlap(
        memories, kernel.ofm.shape, used, computed, write, reads, architecture.read_buffers
    )


def _compute_cycles(
    architecture: U55Config, kernel: Kernel, used: BlockShape
) -> tuple[dict[str, Numbers], Numbers]:
    shape, rate = kernel.ofm.shape, _output_rate(architecture, kernel)
    if kernel.kind.is_elementwise:
        depth = round_up(shape[2], limits.BRICK) if kernel.ofm.bricks else shape[2]
        return traffic.output_stage(shape, rate * depth)
    unit, (summing, decoding) = (
        _micro_block(architecture, kernel),
        _step_cycles(architecture, kernel),
    )
    return traffic.array_stages(shape, used, unit, summing, decoding, rate * shape[2])


def _micro_block(architecture: U55Config, kernel: Kernel) -> tuple[int, int]:
    height, width, _ = architecture.micro_block
    even = kernel.ofm.shape[1] % 2 == 0
    if kernel.kind is Kind.CONV and even and blocks.is_single_row(architecture, kernel):
        return 1, height * width
    return height, width


def _sub_kernels(kernel: Kernel) -> list[tuple[int, int]]:
    return traffic.sub_kernels(kernel.size, sub_kernel(kernel))


def _step_cycles(architecture: U55Config, kernel: Kernel) -> tuple[int, int]:
    """For all channels: the array's time for a micro-block, and the decoder's for a block."""
    unit = architecture.micro_block[2]
    groups = ceil_div(kernel.ofm.shape[2], unit * architecture.cores)
    itemsize, parts = kernel.ifm.itemsize, _sub_kernels(kernel)
    if kernel.kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL, Kind.SUM_POOL):
        cycles = sum(max(_STEP_CYCLES, taps) * count for taps, count in parts)
        return cycles * itemsize * groups, 0
    tap_group = weights.tap_group(kernel)
    steps = sum(ceil_div(taps, tap_group) * count for taps, count in parts) * groups
    if kernel.kind is Kind.DEPTHWISE:
        return steps * _STEP_CYCLES * itemsize, steps * unit * _DECODE_CYCLES
    depth = kernel.ifm.shape[2]
    inputs = blocks.slice_depth(architecture, kernel)
    steps *= ceil_div(depth, inputs)
    if kernel.part_kernel:
        steps *= ceil_div(min(depth, inputs), 8)
    return steps * _STEP_CYCLES, steps * unit * _DECODE_CYCLES


def _output_rate(architecture: U55Config, kernel: Kernel) -> float:
    rates = architecture.output_rates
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
    architecture: U55Config, memory: Memory, kernel: Kernel, ifm: FeatureMap, used: BlockShape
) -> Numbers:
    """Fetching all that one OFM block reads from a map."""
    part = BlockShape(*map(np.minimum, blocks.ifm_block(architecture, kernel, used), ifm.shape))
    slices = ifm.shape[2] / part.depth if kernel.kind.sums_depth else 1
    passes = sum(count for _, count in _sub_kernels(kernel))
    return traffic.transfer_cycles(memory, ifm, part, part.depth) * slices * passes


def _write_cycles(
    architecture: U55Config, memory: Memory, ofm: FeatureMap, used: BlockShape
) -> Numbers:
    channels = np.minimum(used.depth, limits.BRICK * architecture.cores)
    return traffic.transfer_cycles(memory, ofm, used, channels)
