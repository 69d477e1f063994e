"""Weight streams and scale records. Weights are [outputs, height, width, inputs]."""

from collections.abc import Hashable
from math import prod

import numpy as np

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.ethosu.hw import limits, weight_codec
from tosa_lower.ethosu.hw.blocks import round_up
from tosa_lower.ethosu.hw.kernel import Kernel, Kind
from tosa_lower.ethosu.hw.registers import StreamError
from tosa_lower.ethosu.hw.u55.blocks import slice_depth
from tosa_lower.ethosu.hw.u55.config import U55Config
from tosa_lower.ethosu.hw.weights import RECORD_BYTES, record_columns, require_in_range, sub_kernel

INPUT_GROUP = 8


def tap_group(kernel: Kernel) -> int:
    """How many taps the array takes in one step."""
    if kernel.kind is Kind.DEPTHWISE:
        return 4
    return 4 // kernel.ifm.itemsize if kernel.part_kernel else 1


def lanes(architecture: U55Config, kernel: Kernel) -> int:
    taps, depth = round_up(prod(kernel.size), tap_group(kernel)), kernel.ifm.shape[2]
    if kernel.kind is Kind.DEPTHWISE:
        return int(taps)
    is_thin = kernel.part_kernel and depth <= INPUT_GROUP
    return int(
        taps * round_up(depth, INPUT_GROUP if is_thin else slice_depth(architecture, kernel))
    )


def variants(architecture: U55Config, kernel: Kernel) -> list[Kernel]:
    """The traversal that leaves fewer lanes unused is the faster one."""
    kernel = kernel._replace(micro_block=architecture.micro_block)
    if kernel.kind is not Kind.CONV or kernel.block_depth:
        return [kernel]
    traversals = (kernel._replace(part_kernel=each) for each in (False, True))
    return [min(traversals, key=lambda each: lanes(architecture, each))]


def form(architecture: U55Config, kernel: Kernel) -> Hashable:
    return kernel.kind, kernel.part_kernel, kernel.ifm.itemsize, sub_kernel(kernel)


def encode(
    architecture: U55Config, kernel: Kernel, weights: Array, block_depth: int
) -> tuple[bytes, ...]:
    """Each core's stream; empty for a core without channels."""
    require_in_range(weights)
    cores = architecture.cores
    return tuple(
        _encode_core(architecture, kernel, weights[core::cores], block_depth)
        for core in range(cores)
    )


def _encode_core(
    architecture: U55Config, kernel: Kernel, weights: Array, block_depth: int
) -> bytes:
    if not weights.size:
        return b""
    return weight_codec.reorder_and_encode(
        weights,
        (INPUT_GROUP, architecture.micro_block[2]),
        block_depth // architecture.cores,
        kernel.kind is Kind.DEPTHWISE,
        kernel.part_kernel,
        8 * kernel.ifm.itemsize,
        sub_kernel(kernel),
    )


def arrange(architecture: U55Config, kernel: Kernel, weights: Array, block_depth: int) -> Array:
    """One core's weights in stream order, with zeros in the lanes that the tensor leaves unused."""
    depth = block_depth // architecture.cores
    unit = architecture.micro_block[2]
    parts = []
    for blocks in _split(weights, 0, depth):
        blocks = _padded(blocks, 1, unit)
        if kernel.kind is Kind.DEPTHWISE:
            parts.append(_arrange_slices(blocks[..., None], unit, kernel).ravel())
            continue
        inputs = slice_depth(architecture, kernel)
        blocks = _padded(blocks, 4, INPUT_GROUP if kernel.part_kernel else inputs)
        slices = [_arrange_slices(each, unit, kernel) for each in _split(blocks, 4, inputs)]
        parts.append(np.concatenate(slices, axis=1).ravel())
    return np.concatenate(parts)


def restore(
    architecture: U55Config, kernel: Kernel, stream: Array, shape: Shape, block_depth: int
) -> Array:
    """The inverse of `arrange`, for a core whose weights have this shape."""
    count = prod(shape)
    # The length is tested twice so that a corrupt shape allocates nothing.
    if count <= len(stream):
        places = np.arange(1, count + 1, dtype=np.int32).reshape(shape)
        places = arrange(architecture, kernel, places, block_depth)
        if len(places) == len(stream):
            if stream[places == 0].any():
                raise StreamError("the weight stream has a value in a lane that must hold zero")
            weights: Array = np.empty(count + 1, stream.dtype)
            weights[places] = stream
            return weights[1:].reshape(shape)
    raise StreamError(f"a stream of {len(stream)} weights does not fit a kernel of shape {shape}")


def _arrange_slices(weights: Array, unit: int, kernel: Kernel) -> Array:
    """From [block, output, y, x, slice, input] to one row for each block."""
    blocks, outputs, height, width, slices, inputs = weights.shape
    group = min(inputs, INPUT_GROUP)
    rows, columns = sub_kernel(kernel)
    # Axes: block, output group, output, tap, slice, input group, input.
    shape = (blocks, outputs // unit, unit, -1, slices, inputs // group, group)
    axes = (0, 4, 5, 1, 3, 2, 6) if kernel.part_kernel else (0, 4, 1, 3, 5, 2, 6)
    parts = [
        _padded(weights[:, :, y : y + rows, x : x + columns].reshape(shape), 3, tap_group(kernel))
        .transpose(axes)
        .reshape(blocks, slices, -1)
        for y in range(0, height, rows)
        for x in range(0, width, columns)
    ]
    joined: Array = np.concatenate(parts, axis=2)
    return joined.reshape(blocks, -1)


def _split(array: Array, axis: int, size: int) -> list[Array]:
    """An axis as [piece, position]: first all the whole pieces, then any shorter one."""
    whole = array.shape[axis] // size * size
    return [
        part.reshape(*part.shape[:axis], -1, min(size, part.shape[axis]), *part.shape[axis + 1 :])
        for part in np.split(array, [whole], axis)
        if part.size
    ]


def _padded(array: Array, axis: int, multiple: int) -> Array:
    shape = list(array.shape)
    shape[axis] = -shape[axis] % multiple
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis) if shape[axis] else array


def record_bytes(architecture: U55Config, kernel: Kernel) -> int:
    return int(round_up(kernel.ofm.shape[2] * RECORD_BYTES, limits.ALIGNMENT))


def pack_records(
    architecture: U55Config, kernel: Kernel, bias: Array, multiplier: Array, shift: Array
) -> tuple[bytes, ...]:
    """Each core's records, padded to a multiple of 16 bytes."""
    half = 1 << architecture.limits.bias_bits[0] - 1
    fields = (
        ("bias", bias, -half, half - 1, 5),
        ("multiplier", multiplier, 0, (1 << architecture.limits.multiplier_bits[0]) - 1, 4),
        ("shift", shift, 0, limits.SHIFT, 1),
    )
    records = np.concatenate([record_columns(*field) for field in fields], axis=1)
    shares = (records[core :: architecture.cores] for core in range(architecture.cores))
    return tuple(share.tobytes() + bytes(-share.size % limits.ALIGNMENT) for share in shares)


def unpack_records(data: bytes, channels: int) -> Array:
    """Three rows of int64: bias, multiplier and shift."""
    layout = [("low", "<u4"), ("high", "i1"), ("multiplier", "<u4"), ("shift", "u1")]
    records: Array = np.frombuffer(data, np.dtype(layout), channels)
    bias = records["high"].astype(np.int64) << 32 | records["low"]
    return np.stack([bias, records["multiplier"], records["shift"]])
