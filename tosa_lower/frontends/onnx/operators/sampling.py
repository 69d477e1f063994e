"""Operators that read an image at positions which are computed at run time."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Literal

import numpy as np

from tosa_lower.errors import Rule
from tosa_lower.frontends.onnx.attributes import VALUE
from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators import convolution
from tosa_lower.frontends.onnx.operators.activations import polynomial
from tosa_lower.frontends.onnx.operators.common import (
    Ints,
    Optional,
    positions,
    split,
    widened,
    window_counts,
    window_slides,
    window_taps,
)
from tosa_lower.frontends.onnx.operators.resize import cubic_polynomials
from tosa_lower.graph import Tensor
from tosa_lower.graph.builder.core import SHAPES
from tosa_lower.graph.tensor import INT32

SAMPLES = Rule(
    "RoiAlign",
    "sampling_ratio must be positive, since 0 makes the number of samples depend on the data",
    "Export the model with sampling_ratio=2.",
)

_Tap = tuple[Tensor, Tensor]
"""A whole position along one axis, and its weight."""


def _linear(g: Importer, position: Tensor) -> list[_Tap]:
    below = g.unary("floor", position)
    share = g.sub(position, below)
    return [(below, g.sub(1, share)), (g.add(below, 1), share)]


def _cubic(g: Importer, position: Tensor) -> list[_Tap]:
    (below, rest), (_, share) = _linear(g, position)
    near, far = cubic_polynomials(-0.75)
    distances = (g.add(share, 1), far), (share, near), (rest, near), (g.add(rest, 1), far)
    return [(g.add(below, at), polynomial(g, d, *p)) for at, (d, p) in enumerate(distances, -1)]


def _zero_outside(
    g: Importer, taps: list[_Tap], position: Tensor | None, low: float, high: float
) -> list[_Tap]:
    """Without the weight of taps that lie, or whose `position` lies, outside these bounds."""
    tested = [position or place for place, _ in taps]
    inside = [g.binary("equal", g.clamp(place, low, high), place) for place in tested]
    return [
        (place, g.select(ok, weight, 0)) for (place, weight), ok in zip(taps, inside, strict=True)
    ]


def _terms(g: Importer, x: Tensor, item: Tensor, taps: Sequence[list[_Tap]]) -> Iterator[Tensor]:
    """The weighted reads of a channels-first `x`, channels last. Its edges are repeated."""
    g.budget.expand(prod(map(len, taps)) * 4 * len(taps))
    pixels = g.reshape(g.move_axis(widened(g, x), 1, -1), (-1, x.shape[1]))
    offsets = []
    for axis, along in enumerate(taps, 2):
        size, stride = x.shape[axis], prod(x.shape[axis + 1 :])
        # The second clamp catches what a NaN is cast to.
        whole = [
            g.clamp(g.cast(g.clamp(place, 0, size - 1), INT32), 0, size - 1) for place, _ in along
        ]
        offsets.append(
            [(g.mul(at, stride), weight) for at, (_, weight) in zip(whole, along, strict=True)]
        )
    first = g.mul(item, prod(x.shape[2:]))
    for corner in product(*offsets):
        places, weights = zip(*corner, strict=True)
        weight = reduce(g.mul, weights)
        values = g.gather(pixels, reduce(g.add, places, first))
        yield g.mul(values, g.reshape(weight, (*weight.shape, 1)))


def GridSample(
    g: Importer,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    fits = grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
    SHAPES.require(fits, f"grid {grid} for {x}")
    coordinates = split(g, g.reshape(widened(g, grid), (x.shape[0], -1, x.rank - 2)), x.rank - 2)
    taps = []
    for coordinate, size in zip(coordinates[::-1], x.shape[2:], strict=True):
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        position = g.add(g.mul(coordinate, span / 2), (size - 1) / 2)
        if mode == "nearest":
            along = [(g.unary("round", position), g.constant(1, position.dtype))]
        else:
            along = (_cubic if "cubic" in mode else _linear)(g, position)
        if padding_mode == "zeros":
            along = _zero_outside(g, along, None, 0, size - 1)
        elif padding_mode == "reflection" and span:
            along = [(_reflected(g, place, low, span), weight) for place, weight in along]
        taps.append(along)
    y = reduce(g.add, _terms(g, x, positions(g, coordinates[0].shape, 0), taps))
    return g.cast(g.move_axis(g.reshape(y, (*grid.shape[:-1], -1)), -1, 1), x.dtype)


def _reflected(g: Importer, place: Tensor, low: float, span: float) -> Tensor:
    offset = g.sub(place, low)
    periods = g.unary("round", g.div(offset, 2 * span))
    return g.add(g.unary("abs", g.sub(offset, g.mul(periods, 2 * span))), low)


def RoiAlign(
    g: Importer,
    x: Tensor,
    boxes: Tensor,
    items: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """sampling_ratio is positive."""
    SAMPLES.require(sampling_ratio > 0, sampling_ratio)
    SHAPES.require(x.rank == 4 and boxes.shape == (items.size, 4), f"boxes {boxes} on {x}")
    default = "half_pixel" if g.opset >= 16 else "output_half_pixel"
    centred = (coordinate_transformation_mode or default) == "half_pixel"
    corners = g.sub(g.mul(widened(g, boxes), spatial_scale), 0.5 * centred)
    left, top, right, bottom = split(g, g.reshape(corners, (-1, 1, 4)), 4)
    samples = items.size, output_height * sampling_ratio, output_width * sampling_ratio
    taps = []
    for axis, (start, end) in enumerate([(top, bottom), (left, right)], 1):
        length = g.clamp(g.sub(end, start), low=-np.inf if centred else 1)
        shares = g.div(g.add(positions(g, samples, axis, start.dtype), 0.5), samples[axis])
        position, size = g.add(start, g.mul(length, shares)), x.shape[axis + 1]
        taps.append(
            _zero_outside(g, _linear(g, g.clamp(position, 0, size - 1)), position, -1, size)
        )
    terms = _terms(g, x, g.reshape(g.cast(items, INT32), (-1, 1, 1)), taps)
    # ONNX defines `max` on the four weighted neighbours, not on their sum.
    combine, pool = (
        (g.add, g.average_pool2d) if mode == "avg" else (partial(g.binary, "max"), g.max_pool2d)
    )
    y = pool(reduce(combine, terms), sampling_ratio, stride=sampling_ratio)
    return g.cast(g.move_axis(y, -1, 1), x.dtype)


def DeformConv(
    g: Importer,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Optional = None,
    mask: Optional = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    (batch, _, *sizes), kernel = x.shape, convolution.kernel_of(weights, kernel_shape)
    slides = window_slides(sizes, kernel, strides, dilations, pads)
    counts = window_counts(sizes, slides)
    VALUE.require(
        offset_group > 0 and x.shape[1] % offset_group == 0, f"offset_group={offset_group}"
    )
    shape = batch * offset_group, prod(kernel), 1, prod(counts)
    moves = split(
        g, g.reshape(widened(g, offsets), (*shape[:2], len(sizes), shape[3])), len(sizes), 2
    )
    taps = [
        _zero_outside(g, _linear(g, g.add(move, base.T[:, None])), None, 0, size - 1)
        for move, base, size in zip(moves, window_taps(g, slides, counts), sizes, strict=True)
    ]
    images = g.reshape(x, (shape[0], -1, *sizes))
    columns = g.cast(reduce(g.add, _terms(g, images, positions(g, shape, 0), taps)), x.dtype)
    columns = g.mul(columns, g.reshape(mask, (*shape, 1))) if mask else columns
    columns = g.reshape(g.move_axis(columns, -1, 1), (batch, -1, shape[3]))
    y = convolution.Conv(
        g, columns, g.reshape(weights, (weights.shape[0], -1, 1)), bias, group=group
    )
    return g.reshape(y, (batch, -1, *counts))
