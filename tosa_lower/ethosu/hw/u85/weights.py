"""The order of weights in a stream, and its two encodings. Weights are [outputs, y, x, inputs]."""

from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import numpy as np

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.ethosu.hw import weight_codec
from tosa_lower.ethosu.hw.blocks import ceil_div, round_up
from tosa_lower.ethosu.hw.kernel import Kernel, Kind
from tosa_lower.ethosu.hw.limits import WEIGHT
from tosa_lower.ethosu.hw.registers import StreamError
from tosa_lower.ethosu.hw.u85 import blocks, limits
from tosa_lower.ethosu.hw.u85.config import U85Config
from tosa_lower.ethosu.hw.weights import compressed_bytes, require_in_range, sub_kernel

DEALT = 4
"""Consecutive outputs that go to one decoder."""
FAST_HEADER_BYTES = 32
"""The body is padded to a multiple of this too."""
PALETTE = 16
_ZERO_TAP = -1


class Order(NamedTuple):
    """All that the order of a stream depends on, beside the weights' shape and the block depth."""

    decoders: int
    outputs: int
    """The micro-block's depth."""
    slice_depth: int
    group: int
    """Inputs that one pass over the taps covers."""
    lanes: int
    """Inputs that stand side by side."""
    tap_group: int
    """Taps are padded to a multiple of this."""
    gap: int
    """Zero taps after each group of taps."""
    phases: tuple[int, int]
    sub_kernel: tuple[int, int]


def order_of(architecture: U85Config, kernel: Kernel) -> Order:
    wide = kernel.ifm.itemsize == 2
    depth = group = blocks.slice_depth(architecture, kernel)
    lanes, tap_group, gap, phases = 16 if kernel.sparse else 8, 1, 0, (1, 1)
    if kernel.kind is Kind.DEPTHWISE:
        depth = group = lanes = 1
        tap_group, phases = 10, kernel.stride
        gap = 6 if architecture.macs > 512 else 2 if architecture.macs == 512 or wide else 0
    elif kernel.part_kernel:
        group = 8 if wide and not kernel.sparse else depth
        tap_group, phases = 10 if wide or kernel.sparse else 5, kernel.stride
    outputs = kernel.micro_block[2]
    return Order(
        architecture.decoders,
        outputs,
        depth,
        group,
        lanes,
        tap_group,
        gap,
        phases,
        sub_kernel(kernel),
    )


@cache
def _taps(order: Order, height: int, width: int) -> tuple[Array, Array]:
    """The row-major number of each tap in stream order, fillers included, and its sub-kernel."""
    numbers = np.arange(height * width).reshape(height, width)
    (rows, columns), (step_y, step_x) = order.sub_kernel, order.phases
    parts = []
    for left in range(0, width, columns):
        for top in range(0, height, rows):
            part = numbers[top : top + rows, left : left + columns]
            phases = [part[y::step_y, x::step_x].copy() for y, x in np.ndindex(step_y, step_x)]
            for phase in phases:
                phase[1::2] = phase[1::2, ::-1]
            taps = np.full(round_up(part.size, order.tap_group), _ZERO_TAP)
            taps[: part.size] = np.concatenate(phases, axis=None)
            groups = taps.reshape(-1, order.tap_group)
            parts.append(
                np.pad(groups, ((0, 0), (0, order.gap)), constant_values=_ZERO_TAP).ravel()
            )
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))


def stream_length(order: Order, shape: Shape) -> int:
    """How many values all the streams hold together, with the zeros in unused lanes."""
    outputs, height, width, inputs = shape
    taps = len(_taps(order, height, width)[0])
    return int(round_up(outputs, order.outputs) * taps * round_up(inputs, order.group))


def lanes(architecture: U85Config, kernel: Kernel) -> int:
    kernel, count = kernel.term()
    order = order_of(architecture, kernel)
    inputs = kernel.ifm.shape[2] if kernel.kind is Kind.CONV else 1
    return count * stream_length(order, (order.outputs, *kernel.size, inputs)) // order.outputs


def bytes_per_weight(architecture: U85Config, kernel: Kernel, weights: Array) -> float:
    count = lanes(architecture, kernel)
    if not kernel.fast:
        return compressed_bytes(weights, count)
    values = np.count_nonzero(np.bincount(np.append(weights, 0).astype(np.intp) + WEIGHT))
    bits = 8 if values > PALETTE else 4 if values > 4 else 2
    return float(
        count
        / weights[0].size
        * bits
        / 8
        * round_up(len(weights), kernel.micro_block[2])
        / len(weights)
    )


def arrange(weights: Array, order: Order, block_depth: int) -> Array:
    """A row of int16 for each decoder, in stream order."""
    outputs, height, width, inputs = weights.shape
    taps, sub_kernels = _taps(order, height, width)
    units, groups = ceil_div(outputs, order.outputs), ceil_div(inputs, order.group)
    padded = np.zeros((units * order.outputs, height * width + 1, groups * order.group), np.int16)
    padded[:outputs, :-1, :inputs] = weights.reshape(outputs, -1, inputs)
    # A cell is what one decoder gets of one micro-block's outputs, one tap and one input group.
    axes = (units, -1, order.decoders, DEALT, padded.shape[1], groups)
    cells = padded.reshape(*axes, order.group // order.lanes, order.lanes)
    cells = cells.transpose(2, 0, 4, 5, 6, 1, 3, 7)
    unit, tap, group = np.indices((units, len(taps), groups)).reshape(3, -1)
    block, depth_slice = (
        unit * order.outputs // block_depth,
        group * order.group // order.slice_depth,
    )
    there_and_back = np.where(block % 2, -depth_slice, depth_slice)
    turn = np.lexsort((tap, unit, group, sub_kernels[tap], there_and_back, block))
    return cells[:, unit[turn], taps[tap[turn]], group[turn]].reshape(order.decoders, -1)


def is_sparse(weights: Array) -> bool:
    """Whether a convolution may take these as 2:4 sparse."""
    fours = np.arange(0, weights.shape[3], 4)
    for part in (weights[:1], weights):  # One channel settles it for nearly all dense tensors.
        if np.add.reduceat(part != 0, fours, axis=3, dtype=np.uint8).max() > 2:
            return False
    return max(int(weights.max()), -int(weights.min())) <= limits.SPARSE_WEIGHT


def can_be_fast(weights: Array) -> bool:
    """Whether the fast format holds these, beside the zeros of unused lanes."""
    span = max(int(weights.max()), 0) - min(int(weights.min()), 0)
    return span < 256


def form(architecture: U85Config, kernel: Kernel) -> Hashable:
    return order_of(architecture, kernel), kernel.fast, kernel.sparse


def encode(
    architecture: U85Config, kernel: Kernel, weights: Array, block_depth: int
) -> tuple[bytes, ...]:
    """One stream for each decoder, or one in the fast format. Each is a multiple of 16 bytes."""
    require_in_range(weights)
    if kernel.kind is not Kind.CONV and (kernel.fast or kernel.sparse):
        raise StreamError("only a convolution takes fast or sparse weights")
    if kernel.sparse and not is_sparse(weights):
        raise StreamError("the weights are not 2:4 sparse")
    if kernel.fast and not can_be_fast(weights):
        raise StreamError("fast weights must span fewer than 256 values")
    order = order_of(architecture, kernel)
    shares = arrange(weights, order, block_depth)
    if not kernel.fast:
        return tuple(map(weight_codec.encode, shares))
    turn = order.group * order.tap_group * order.outputs // order.decoders
    values = shares.reshape(order.decoders, -1, turn).swapaxes(0, 1).ravel()
    return (_encode_fast(values, raw=kernel.sparse),)


def _encode_fast(values: Array, raw: bool) -> bytes:
    codes = np.abs(values) << 1 | (values < 0)
    first_use = np.full(2 * WEIGHT + 2, len(codes))
    np.minimum.at(first_use, codes, np.arange(len(codes)))
    palette = np.argsort(first_use)[: np.count_nonzero(first_use < len(codes))]
    header = sum(int(code) << 112 + 9 * entry for entry, code in enumerate(palette[:PALETTE]))
    if raw or len(palette) > PALETTE:
        adjustment = max(0, -128 - int(values.min())) + min(0, 127 - int(values.max()))
        header |= 1 | (adjustment & 0xFF) << 104
        body = (values + adjustment).astype(np.int8)
    else:
        bits = 2 if len(palette) <= 4 else 4
        header |= (bits == 2) << 1
        entries = np.zeros(len(first_use), np.uint8)
        entries[palette] = np.arange(len(palette))
        fields = entries[codes].reshape(-1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
        body = np.bitwise_or.reduce(fields, axis=1)
    padded = body.tobytes().ljust(round_up(len(body), FAST_HEADER_BYTES), b"\0")
    return header.to_bytes(FAST_HEADER_BYTES, "little") + padded
