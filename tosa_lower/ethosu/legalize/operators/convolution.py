"""The convolution operators."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.architecture import Feature
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.legalize import rules
from tosa_lower.ethosu.legalize.operators.node import Lowering, TosaNode
from tosa_lower.ethosu.legalize.rewrites.fused import ChannelAffine, GroupedConv2d
from tosa_lower.ethosu.legalize.values.assembled import Padded, joined
from tosa_lower.ethosu.legalize.values.copying import channel_span, pixels_apart
from tosa_lower.ethosu.legalize.values.folding import LANES
from tosa_lower.ethosu.legalize.values.output_stage import OutputStage, adding
from tosa_lower.ethosu.legalize.values.stored import Stored, bounds_of, within
from tosa_lower.ethosu.legalize.values.tensors import LazyTensor, packed
from tosa_lower.ethosu.legalize.windowed import axis_tiles, side_by_side
from tosa_lower.ethosu.legalize.windowed.axis_tiles import AxisWindow
from tosa_lower.ethosu.legalize.windowed.decompositions import (
    Decomposition,
    Filter,
    cheapest,
    is_legal,
)
from tosa_lower.ethosu.legalize.windowed.windows import AxisWindows, decomposed, slide, weighted
from tosa_lower.ethosu.operations import Upscale
from tosa_lower.tosa.ir import DType, Operator

_MOST_SPREAD = 4
"""Reading unused channels beats copying the used ones, up to this many times as many."""


def axis_windows(
    x: LazyTensor, outputs: Sequence[int], kernel: Sequence[int], operator: Operator
) -> AxisWindows:
    """Of the last two spatial axes. TOSA lists padding as before and after for each axis."""
    stride, pad = operator.attributes["stride"], operator.attributes["pad"]
    dilation = operator.attributes.get("dilation", (1, 1))
    fields = (x.shape[1:3], outputs, kernel, stride[-2:], dilation[-2:], pad[-4::2])
    rows, columns = (AxisWindow(*map(int, axis)) for axis in zip(*fields, strict=True))
    return rows, columns


def without_padding(
    x: LazyTensor, windows: AxisWindows, fill: int
) -> tuple[LazyTensor, AxisWindows]:
    """Leaves a spatial border of `fill` to the operation that reads it."""
    while isinstance(x, Padded) and x.is_waiting and x.fill == fill:
        if any(x.padding[0]) or any(x.padding[3]):
            break
        rows, columns = (
            window._replace(size=x.inner.shape[axis], pad=window.pad + x.padding[axis][0])
            for axis, window in enumerate(windows, 1)
        )
        x, windows = x.inner, (rows, columns)
    return x, windows


def _weights(node: TosaNode) -> Array:
    weights, zero_point = node.data(1), node.number(4)
    return weights.astype(np.int16) - np.int16(zero_point) if zero_point else weights


def biased(node: TosaNode, sums: LazyTensor) -> LazyTensor:
    return sums.then(_bias(node.data(2)), node.dtype)


def _bias(bias: Array) -> OutputStage:
    limit = 1 << (rules.BIAS_BITS - 1)
    rules.BIAS.require(within(bounds_of(bias), (-limit, limit - 1)), bounds_of(bias))
    return adding(bias)


def _read_channels(x: LazyTensor, zero_point: int, weights: Array) -> tuple[Stored, Array]:
    """Channels that are picked or shuffled are read where they lie, and the weights moved."""
    stored = x.laid_out(lambda each: (each.is_packed or _is_close(each)) and each.minus(zero_point))
    stored = replace(stored, zero_point=stored.zero_point + zero_point)
    if stored.is_packed:
        return stored, weights
    span, places = channel_span(stored)
    spread = np.zeros((*weights.shape[:-1], span.shape[-1]), weights.dtype)
    spread[..., places] = weights
    return span, spread


def _is_close(stored: Stored) -> bool:
    """Whether the channels are distinct, and lie among few others."""
    span, places = channel_span(stored)
    is_short = span.shape[-1] <= min(_MOST_SPREAD * places.size, limits.DIMENSION)
    is_apart = pixels_apart(span) == prod(span.shape[:-1])
    return is_apart and is_short and np.unique(places).size == places.size


def multiply_by(x: LazyTensor, zero_point: int, weights: Array) -> LazyTensor:
    """`(x - zero_point) @ weights.T`."""
    return weighted(x.builder, *_read_channels(x, zero_point, weights))


def _convolve(x: LazyTensor, zero_point: int, kernel: Filter, windows: AxisWindows) -> LazyTensor:
    kernel, windows = _without_zero_taps(kernel, windows)
    x, windows = without_padding(x, windows, zero_point)
    if result := _upscaling(x, zero_point, kernel, windows):
        return result
    if not kernel.depthwise:
        source, weights = _read_channels(x, zero_point, kernel.weights)
        return side_by_side.convolve(x.builder, source, weights, windows)
    if (kernel.weights == 1).all():
        kernel = kernel._replace(pool=Kind.SUM_POOL)
    return slide(x.builder, packed(x, zero_point), kernel, windows)


def _without_zero_taps(kernel: Filter, windows: AxisWindows) -> tuple[Filter, AxisWindows]:
    """Drops the outer rows and columns of a kernel that hold only zeros."""
    weights = kernel.weights
    if weights[0, 0, 0].any() and weights[0, -1, -1].any():
        return kernel, windows
    used = np.nonzero(weights.any(axis=(0, 3)))
    ys, xs = (range(each.min(), each.max() + 1) if each.size else range(1) for each in used)
    weights = weights[:, ys.start : ys.stop, xs.start : xs.stop]
    return kernel._replace(weights=weights), (windows[0].only(ys), windows[1].only(xs))


def _upscaling(
    x: LazyTensor, zero_point: int, kernel: Filter, windows: AxisWindows
) -> LazyTensor | None:
    """Leaves the last doubling of a nearest resize to the convolution."""
    if not x.builder.architecture.has(Feature.UPSCALING):
        return None
    stored = x.stored()
    if stored.is_strided or not stored.halved() or max(x.shape) > limits.DIMENSION:
        return None
    rows, columns = map(axis_tiles.upscaled, windows)
    if not (
        rows
        and columns
        and _is_small(decomposition := Decomposition(rows, columns, Upscale.NEAREST), kernel)
    ):
        return None
    return decomposed(x.builder, packed(x.viewed(Stored.halved), zero_point), kernel, decomposition)


def _is_small(decomposition: Decomposition, kernel: Filter) -> bool:
    return (
        is_legal(decomposition, kernel)
        and kernel.weights[0].size * limits.WEIGHT <= limits.WEIGHT_SUM
    )


def conv2d(node: TosaNode) -> LazyTensor:
    x, weights = node.tensor(), _weights(node)
    windows = axis_windows(x, node.shape[1:3], weights.shape[1:3], node.operator)
    return biased(node, _convolve(x, node.number(3), Filter(weights), windows))


def grouped_conv2d(operator: GroupedConv2d, x: LazyTensor) -> LazyTensor:
    """Thin groups run several at a time, in the lanes that each alone would leave idle."""
    weights, origin, dtype = operator.weights, operator.origin, operator.output.dtype
    *extent, depth = operator.first.inputs[0].shape
    _, height, width, count = operator.first.output.shape
    for axis, size in enumerate(extent):
        x = x.take(axis, range(origin[axis], origin[axis] + size))
    x, parts = x.shared(), []
    windows = axis_windows(x, (height, width), weights.shape[1:3], operator.first)
    for first in range(0, len(weights) // count, LANES // depth):
        groups = min(LANES // depth, len(weights) // count - first)
        outputs = range(first * count, (first + groups) * count)
        diagonal = np.eye(groups, dtype=np.int8).repeat(count, 0).repeat(depth, 1)
        kernel = Filter(np.tile(weights[outputs], groups) * diagonal[:, np.newaxis, np.newaxis])
        start = origin[3] + first * depth
        inputs = x.take(3, range(start, start + groups * depth))
        sums = _convolve(inputs, operator.zero_point, kernel, windows)
        sums = sums.then(_bias(operator.bias).channels(outputs), DType.INT48)
        parts.append(sums.then(operator.stage.channels(outputs), dtype))
    return joined(parts, 3)


def depthwise_conv2d(node: TosaNode) -> LazyTensor:
    x, weights = node.tensor(), _weights(node)
    height, width, depth, multiplier = weights.shape
    kernel = Filter(weights.reshape(height, width, -1, 1).transpose(2, 0, 1, 3), True)
    owners = np.arange(depth).repeat(multiplier)
    if multiplier > 1 and depth <= LANES:
        kernel = Filter(kernel.weights * np.eye(depth, dtype=np.int8)[owners, None, None])
    elif multiplier > 1:
        x = x.take(3, owners)
    windows = axis_windows(x, node.shape[1:3], (height, width), node.operator)
    return biased(node, _convolve(x, node.number(3), kernel, windows))


def conv3d(node: TosaNode) -> LazyTensor:
    x, weights, zero_point = node.tensor(), _weights(node), node.number(3)
    batch, slices, height, width, depth = node.shape
    taps = weights.shape[1]
    if any(padding := node["pad"][:2]):
        x = Padded(x, [(0, 0), padding, (0, 0), (0, 0), (0, 0)], zero_point)
    reads = np.add.outer(
        np.arange(slices) * node["stride"][0], np.arange(taps) * node["dilation"][0]
    )
    image = x.shape[2:]
    x = x.take(1, reads.reshape(-1)).reshape((batch, slices, taps, *image))
    x = x.transpose((0, 1, 3, 4, 2, 5))
    dense = x.laid_out(lambda each: each.is_packed and each.strides[4] == image[2] and batch == 1)
    x = x.at(dense).reshape((batch * slices, *image[:2], taps * image[2]))
    weights = weights.transpose(0, 2, 3, 1, 4).reshape(depth, *weights.shape[2:4], -1)
    windows = axis_windows(x, (height, width), weights.shape[1:3], node.operator)
    return biased(node, _convolve(x, zero_point, Filter(weights), windows)).reshape(node.shape)


def transpose_conv2d(node: TosaNode) -> LazyTensor:
    x, zero_point = node.tensor(), node.number(3)
    source, weights = _read_channels(x, zero_point, _weights(node))
    kernel = Filter(weights)
    fields = (
        x.shape[1:3],
        node.shape[1:3],
        weights.shape[1:3],
        node["stride"],
        node["out_pad"][::2],
    )
    rows, columns = (
        AxisWindow(size, outputs, taps, stride, pad=pad)
        for size, outputs, taps, stride, pad in zip(*fields, strict=True)
    )
    decompositions = [Decomposition(axis_tiles.transposed(rows), axis_tiles.transposed(columns))]
    can_upscale = (
        x.builder.architecture.has(Feature.UPSCALING) and rows.stride == columns.stride == 2
    )
    if can_upscale and max(node.shape) <= limits.DIMENSION:
        down, across = (axis_tiles.upscaled(_spread(window), True) for window in (rows, columns))
        decompositions += [Decomposition(down, across, Upscale.ZEROS)] if down and across else []
    decomposition = cheapest(
        x.builder.target, (each for each in decompositions if _is_small(each, kernel)), kernel
    )
    if decomposition:
        windows = rows, columns
        sums = side_by_side.convolve_transposed(x.builder, source, kernel, windows, decomposition)
        return biased(node, sums)
    spread = with_zeros(x, zero_point, rows.stride, columns.stride)
    flipped = Filter(_weights(node)[:, ::-1, ::-1])
    return biased(node, _convolve(spread, zero_point, flipped, (_spread(rows), _spread(columns))))


def _spread(window: AxisWindow) -> AxisWindow:
    """A transposed convolution as a plain one, with a flipped kernel, over a map with gaps."""
    pad = window.kernel - 1 + window.pad
    return AxisWindow(window.size * window.stride, window.outputs, window.kernel, pad=pad)


def with_zeros(x: LazyTensor, zero_point: int, down: int, across: int) -> LazyTensor:
    batch, height, width, depth = x.shape
    gaps = [(0, 0), (0, 0), (0, down - 1), (0, 0), (0, across - 1), (0, 0)]
    spread = Padded(x.reshape((batch, height, 1, width, 1, depth)), gaps, zero_point)
    return spread.reshape((batch, height * down, width * across, depth))


def channel_affine(operator: ChannelAffine, x: LazyTensor) -> LazyTensor:
    source, parts = packed(x), []
    for channels, weights, stage in operator.fits:
        sums = weighted(x.builder, source.take(-1, channels), weights[:, np.newaxis], True)
        parts.append(sums.then(stage, operator.output.dtype))
    return joined(parts, len(x.shape) - 1)


LOWERINGS: dict[str, Lowering] = {
    "CONV2D": conv2d,
    "CONV3D": conv3d,
    "DEPTHWISE_CONV2D": depthwise_conv2d,
    "TRANSPOSE_CONV2D": transpose_conv2d,
}
