"""Channels-first planes to pixels and back, for hardware that cannot transpose its results.

A convolution transposes a small square: its taps are one side, and its channels the other. Each
row of these operations is a few neighbouring pixels, so that they can be striped like any layer.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import gcd, prod

import numpy as np

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import ceil_div
from tosa_lower.ethosu.legalize.values import kernels
from tosa_lower.ethosu.legalize.values.folding import LANES
from tosa_lower.ethosu.legalize.values.network_builder import NetworkBuilder
from tosa_lower.ethosu.legalize.values.output_stage import IDENTITY, OutputStage, output
from tosa_lower.ethosu.legalize.values.stored import Stored, StridedAxis
from tosa_lower.ethosu.operations import Window

_FEWEST_PIXELS = 128
"""Below this, fetching the weights and starting the operations takes longer than they save."""
_RUNS = (8, 7, 6, 5, 4, 9, 10, 11, 13)
"""Pixels in a row of the operations, the fastest first."""


def transpose(
    builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored
) -> list[tuple[Stored, Stored]]:
    """Copies planes to pixels or pixels to planes, or gives nothing if the two are no such pair.

    Returns what is left of both in each image: the last few pixels, or none.
    """
    is_narrow = source.is_strided and place.itemsize < 4
    if not (is_narrow and stage.is_uniform and output(stage, place)):
        return []
    return [_transpose_image(builder, a, stage, b) for a, b in _images(source, place)]


def _images(source: Stored, place: Stored) -> list[tuple[Stored, Stored]]:
    """Both as matrices: one pair, or else one for each of a batch."""
    if whole := _as_matrices(source, place):
        return [whole]
    batch = max(range(len(place.shape)), key=lambda at: place.strides[at] * (place.shape[at] > 1))
    found = []
    for index in range(place.shape[batch]):
        one = range(index, index + 1)
        if not (pair := _as_matrices(source.take(batch, one), place.take(batch, one))):
            return []
        found.append(pair)
    return found


def _transpose_image(
    builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored
) -> tuple[Stored, Stored]:
    move, image = (_to_pixels, place) if source.strides[0] == 1 else (_to_planes, source)
    count, width = source.shape[0], image.storage.shape[1]
    run = next((x for size in (gcd(width, count), count) for x in _RUNS if size % x == 0), LANES)
    whole = range(count - count % run)
    for start in whole[:: run * limits.DIMENSION]:
        part = whole[start : start + run * limits.DIMENSION]
        shape = (len(part) // run, run, source.shape[1])
        ifm, ofm = (each.take(0, part).split(shape) for each in (source, place))
        with builder.copying(builder.copy_cause or "a transpose"):
            move(builder, ifm, stage, ofm)
    rest = range(len(whole), count)
    return source.take(0, rest), place.take(0, rest)


def _as_matrices(source: Stored, place: Stored) -> tuple[Stored, Stored] | None:
    """Both as [pixels, channels], if one has its pixels contiguous and the other its channels."""
    options = []
    for pixels in (source, place):
        if (axis := pixels.contiguous_axis) is None:
            return None
        order = sorted(range(len(pixels.shape)), key=lambda at: (at == axis, -pixels.strides[at]))
        shape = (prod(pixels.shape) // pixels.shape[axis], pixels.shape[axis])
        a, b = (each.transpose(order).reshape(shape) for each in (source, place))
        if a and b and a.is_strided and b.is_strided and shape[0] >= _FEWEST_PIXELS:
            interleaved, planar = (a, b) if pixels is source else (b, a)
            is_planar = planar.strides[0] == 1 and planar.strides[1] >= shape[0]
            if is_planar and shape[1] <= min(interleaved.strides[0], limits.DIMENSION):
                options.append((a, b))
    return max(options, key=lambda pair: pair[0].shape[0], default=None)


def _to_pixels(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> None:
    """Both are [rows, run, channels]."""
    _, run, depth = source.shape
    planes = source.transpose((0, 2, 1))
    if depth <= LANES and place.strides[1] == depth:
        _turn(builder, planes, stage, place)
        return
    turned = _rows_like(builder, place, place.itemsize)
    squares = [(each, _square(turned, run, each, (run, len(each)))) for each in _groups(depth)]
    for channels, square in squares:
        _turn(builder, planes.take(1, channels), stage, square)
    for channels, square in squares:
        _copy(builder, square, place.take(2, channels))


def _to_planes(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> None:
    """Both are [rows, run, channels]."""
    rows, run, depth = source.shape
    turned = _rows_like(builder, source, place.itemsize)
    for channels in _groups(depth):
        square = _square(turned, run, channels, (len(channels), run))
        _turn(builder, source.take(2, channels), stage, square)
    _copy(builder, turned.split((rows, depth, run)), place.transpose((0, 2, 1)))


def _groups(depth: int) -> Iterator[range]:
    """Of about equal size, and no wider than the array's lanes."""
    count = ceil_div(depth, LANES)
    edges = (depth * index // count for index in range(count + 1))
    return (range(start, stop) for start, stop in pairwise(edges))


def _rows_like(builder: NetworkBuilder, image: Stored, itemsize: int) -> Stored:
    """Memory for [rows, run * channels], in a buffer as tall as the image's."""
    rows, run, depth = image.shape
    height = gcd(rows, image.storage.shape[0])
    buffer = builder.allocate((1, height, rows // height, run * depth), itemsize)
    return buffer.split((rows, run * depth))


def _square(turned: Stored, run: int, channels: range, shape: tuple[int, int]) -> Stored:
    """The part of each row that holds these channels."""
    part = turned.take(1, range(run * channels.start, run * channels.stop))
    return part.split((turned.shape[0], *shape))


def _turn(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> None:
    """[rows, taps, lanes] to [rows, lanes, taps], whose last two axes are contiguous."""
    rows, taps, lanes = source.shape
    size = taps * lanes
    end = output(stage, place.over([place.axes[0], StridedAxis(1, 0), StridedAxis(size, 1)]))
    assert end is not None
    picks = np.eye(size, dtype=np.int8).reshape(size, 1, lanes, taps).swapaxes(2, 3)
    if source.strides[1] == lanes:  # As one pixel, it is read in longer runs.
        source, picks = source.split((rows, 1, size)), picks.reshape(size, 1, 1, size)
    window = Window((1, source.shape[1]))
    kernels.convolution(builder, source, end.ofm, window, builder.shared(picks), False, stage, end)


def _copy(builder: NetworkBuilder, source: Stored, place: Stored) -> None:
    """In the shape that it has, which folding might change."""
    end = output(IDENTITY, place)
    assert end is not None
    kernels.average(builder, source, end.ofm, Window(), IDENTITY, end)
