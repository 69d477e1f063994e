"""Estimated cycles of one operation or chain on the Ethos-U85.

A convolution's time on the MAC array, and the output stage's rounding of channels, follow
counters published for one Ethos-U85-1024. The other rates are from Vela's performance model.
"""

from math import prod
from operator import le

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.hw import traffic
from tosa_lower.ethosu.hw.blocks import BlockShape, ceil_div, round_up
from tosa_lower.ethosu.hw.kernel import AxisOrder, FeatureMap, Kernel, Kind, Reverse
from tosa_lower.ethosu.hw.limits import BRICK
from tosa_lower.ethosu.hw.memories import Memories
from tosa_lower.ethosu.hw.traffic import Cost, Pricing, Traffic
from tosa_lower.ethosu.hw.u85 import blocks, weights
from tosa_lower.ethosu.hw.u85.config import ElementRates, U85Config
from tosa_lower.ethosu.hw.u85.weights import can_be_fast, is_sparse
from tosa_lower.ethosu.hw.weights import sub_kernel

_LANES = 8
"""Inputs that the array takes in a cycle, for each output of the micro-block."""
_STEP_CYCLES = 4
"""The least time of a pool or a depthwise step, for one micro-block."""
_FEW_PIXELS = 64
"""A block of more pixels than this leaves a standard decoder time to spare."""
_TERM_WORDS = 12
"""About the commands between two terms of a sum."""
_DIVISION_CYCLES = 33
_STANDARD_RATE = ((0.5, 0.9), (8, 32))
"""One decoder's weights a cycle rise between these shares of zeros."""
_FAST_RATE, _PALETTE_RATE = 32, 64
_HALF_RATE_TRANSPOSES = (AxisOrder.WHC, AxisOrder.WCH, AxisOrder.CWH)


def pricing(
    architecture: U85Config, memories: Memories, kernel: Kernel, block: BlockShape
) -> Pricing:
    if any(kernel.split_axes):
        return _in_terms(architecture, memories, kernel, block)
    shape = kernel.ofm.shape
    used = BlockShape(*map(np.minimum, block, shape))
    output = _output_cycles(architecture, kernel)
    if kernel.kind.accumulates:
        parts = traffic.sub_kernels(kernel.size, sub_kernel(kernel))
        summing = _array_cycles(kernel, parts)
        decoding = _decoder_cycles(architecture, kernel, parts)
        unit = kernel.micro_block[:2]
        computed = traffic.array_stages(shape, used, unit, summing, decoding, output)
    else:
        parts = [(1, 1)]
        computed = traffic.output_stage(shape, output)
    reads = _reads(memories, architecture, kernel, used, passes=sum(count for _, count in parts))
    return traffic.overlap(
        memories,
        shape,
        used,
        computed,
        _write(memories, kernel, used),
        reads,
        architecture.read_buffers,
    )


def formats(architecture: U85Config, kernel: Kernel, weights: Array) -> list[Kernel]:
    """Fast weights take more room, and gain only where the decoder would hold up the array."""
    found = [kernel]
    if kernel.kind is not Kind.CONV:
        return found
    if kernel.ifm.shape[2] > _LANES and is_sparse(weights):
        found.append(kernel._replace(sparse=True))
    if prod(kernel.ofm.shape[:2]) < _FEW_PIXELS and can_be_fast(weights):
        found.append(kernel._replace(fast=True))
    return found


def variants(architecture: U85Config, kernel: Kernel) -> list[Kernel]:
    """For each traversal, the micro-block that leaves the fewest lanes idle.

    A traversal is dropped if the other is as fast on the array and has no more weights to decode.
    Part-kernel survives a tie, since its thin slices leave room for the halo of larger blocks.
    """
    found = []
    for part_kernel in (False, True) if kernel.kind is Kind.CONV else (False,):
        traversed = kernel._replace(part_kernel=part_kernel)
        term, _ = traversed.term()
        if units := blocks.usable_micro_blocks(architecture, term):
            unit = min(units, key=lambda unit: prod(map(round_up, kernel.ofm.shape, unit)))
            found.append(traversed._replace(micro_block=unit))
    if len(found) < 2:
        return found
    first, second = (_effort(architecture, each) for each in found)
    if all(map(le, first, second)) and (first[0] < second[0] or kernel.size == (1, 1)):
        return found[:1]
    return found[1:] if all(map(le, second, first)) else found


def _effort(architecture: U85Config, kernel: Kernel) -> tuple[float, int]:
    term, _ = kernel.term()
    units = prod(map(ceil_div, term.ofm.shape[:2], term.micro_block))
    parts = traffic.sub_kernels(term.size, sub_kernel(term))
    return units * _array_cycles(term, parts), weights.lanes(architecture, term)


def _in_terms(
    architecture: U85Config, memories: Memories, kernel: Kernel, block: BlockShape
) -> Pricing:
    """Each block takes an operation for each term, of which only the last has an output."""
    term, count = kernel.term()
    of_last = pricing(architecture, memories, term, block)
    of_other = pricing(architecture, memories, term._replace(has_output=False), block)
    operations = count * prod(map(ceil_div, kernel.ofm.shape, block))

    def cost(weighted: Kernel) -> Cost:
        last, other = (each(weighted.term()[0]) for each in (of_last, of_other))
        stages = {
            name: each + (count - 1) * other.stages.get(name, 0)
            for name, each in last.stages.items()
        }
        starting = operations * (_TERM_WORDS * traffic.word_cycles(memories) + last.latency / 2)
        return Cost(last.cycles + (count - 1) * other.cycles + starting, last.latency, stages)

    return cost


def _array_cycles(kernel: Kernel, parts: list[tuple[int, int]]) -> float:
    """For one micro-block's pixels and all the channels."""
    kind, inputs = kernel.kind, kernel.ifm.shape[2]
    if kind is Kind.DEPTHWISE:
        cycles = sum(round_up(taps, _STEP_CYCLES) * count for taps, count in parts)
    elif not kind.sums_depth:
        cycles = sum(max(taps, _STEP_CYCLES) * count for taps, count in parts)
    elif kernel.part_kernel:
        cycles = sum(max(taps, 2) * count for taps, count in parts) * ceil_div(inputs, _LANES)
    else:
        cycles = prod(kernel.size) * round_up(inputs, BRICK) // _LANES
    units = ceil_div(kernel.ofm.shape[2], kernel.micro_block[2])
    return float(cycles * units * kernel.ifm.itemsize / (2 if kernel.sparse else 1))


def _decoder_cycles(architecture: U85Config, kernel: Kernel, parts: list[tuple[int, int]]) -> float:
    """For one block position and all the channels."""
    kind, inputs, outputs = kernel.kind, kernel.ifm.shape[2], kernel.ofm.shape[2]
    if kind is Kind.CONV:
        shape = (outputs, *kernel.size, inputs)
        count = weights.stream_length(weights.order_of(architecture, kernel), shape)
        if kernel.fast:
            return count / (_PALETTE_RATE if kernel.weight_bytes < count else _FAST_RATE)
        # Only the zeros that the registers imply: those of unused lanes and of sparsity.
        zeros = 1 - prod(shape) / (2 if kernel.sparse else 1) / count
        return count / (float(np.interp(zeros, *_STANDARD_RATE)) * architecture.decoders)
    if kind is Kind.DEPTHWISE:
        steps = sum(ceil_div(taps, _STEP_CYCLES) * count for taps, count in parts)
    elif kind.sums_depth:
        steps = ceil_div(inputs, blocks.slice_depth(architecture, kernel)) * kernel.ifm.itemsize
    else:
        return 0
    lanes = round_up(outputs, kernel.micro_block[2])
    return float(steps * _STEP_CYCLES * lanes / architecture.decoders)


def _output_cycles(architecture: U85Config, kernel: Kernel) -> float:
    """For all the channels of one pixel. The links of a chain add up."""
    if not kernel.has_output:
        return 0
    rates, chain = architecture.output_rates, kernel.chain
    kinds = [kernel.kind, *(link.kind for link in chain)]
    sizes = [kernel.ifm.itemsize, *(link.itemsize for link in chain), kernel.ofm.itemsize]
    cycles = sum(
        _element_cycles(rates, kind, sizes[i], sizes[i + 1], chained=i < len(chain))
        for i, kind in enumerate(kinds)
    )
    if kernel.transpose in _HALF_RATE_TRANSPOSES or kernel.reverse is Reverse.WIDTH:
        cycles = max(cycles, 2 / rates.to_8)
    depth = kernel.ofm.shape[2]
    whole_bricks = kernel.kind.accumulates or kernel.ofm.bricks
    return float(cycles * (round_up(depth, BRICK) if whole_bricks else depth))


def _element_cycles(
    rates: ElementRates, kind: Kind, source: int, result: int, chained: bool
) -> float:
    if kind is Kind.DIV:
        return _DIVISION_CYCLES
    if kind.is_resize:
        return 1 / (rates.to_8 if source == 1 else rates.resize_16)
    if chained and 4 in (source, result):
        return 1 / rates.chained_32
    if kind.is_binary and source == 4 and result < 8:
        return 1 / (rates.binary_32 if result == 4 else rates.chained_32)
    return 1 / {1: rates.to_8, 2: rates.to_16, 4: rates.to_32, 8: rates.to_64}[result]


def _write(memories: Memories, kernel: Kernel, used: BlockShape) -> Traffic | None:
    if not kernel.has_output:
        return None
    memory, part = memories.memory(kernel.ofm.region), BlockShape(*kernel.stored(used))
    stored = kernel.ofm._replace(shape=kernel.stored(kernel.ofm.shape))
    cycles = traffic.transfer_cycles(memory, stored, part, np.minimum(part.depth, BRICK))
    return Traffic(memory, cycles)


def _reads(
    memories: Memories, architecture: U85Config, kernel: Kernel, used: BlockShape, passes: int
) -> list[Traffic]:
    """What one OFM block fetches from each map."""

    def read(
        place: FeatureMap, wanted: BlockShape, sums_depth: bool = False, times: int = 1
    ) -> Traffic:
        memory, part = (
            memories.memory(place.region),
            BlockShape(*map(np.minimum, wanted, place.shape)),
        )
        slices = place.shape[2] / part.depth if sums_depth else 1
        cycles = traffic.transfer_cycles(memory, place, part, part.depth) * slices * times
        return Traffic(memory, cycles, sums_depth, is_operand=True)

    reads, operands = [], [kernel.ifm2, *(link.operand for link in kernel.chain)]
    part = blocks.ifm_block(architecture, kernel, used)
    if kernel.kind is not Kind.NULL_POOL:
        ifm = read(kernel.ifm, part, kernel.kind.sums_depth, passes)
        reads.append(ifm._replace(is_operand=not kernel.kind.accumulates))
    if kernel.kind is Kind.MATMUL and (matrix := operands.pop(0)):
        reads.append(read(matrix, BlockShape(1, used.depth, part.depth), sums_depth=True))
    return reads + [read(operand, used) for operand in operands if operand]
