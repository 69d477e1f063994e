"""Other shapes in which a tile computes the same, for maps that the micro-block divides badly."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from math import prod
from typing import TypeVar

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import round_up
from tosa_lower.ethosu.hw.kernel import FeatureMap, Hwc, Kernel, Kind, Padding
from tosa_lower.ethosu.operations import View
from tosa_lower.ethosu.schedule.model.nodes import window_of
from tosa_lower.ethosu.schedule.model.tiles import OperationTile
from tosa_lower.ethosu.schedule.result import PlacedView

_T = TypeVar("_T")
_WORTHWHILE = 0.96
"""An orientation is priced only if it needs less than this share of the micro-blocks.
A higher share finds smaller gains, for more compile time."""
_SHORT_ROW = 64
"""Bytes. Memory moves a shorter row of an elementwise operation in the time of a longer one."""


class Orientation(IntEnum):
    NATURAL = auto()
    FLAT = auto()
    """All pixels in one row."""
    TRANSPOSED = auto()
    """Rows and columns exchanged through the strides."""
    DEEP = auto()
    """All elements in one pixel: for elementwise work on a value or two of each row."""

    def shape(self, shape: Hwc) -> Hwc:
        height, width, depth = shape
        if self is Orientation.DEEP:
            return 1, 1, height * width * depth
        if self is Orientation.FLAT:
            return 1, height * width, depth
        return (width, height, depth) if self is Orientation.TRANSPOSED else shape

    def pair(self, pair: tuple[_T, _T]) -> tuple[_T, _T]:
        return (pair[1], pair[0]) if self is Orientation.TRANSPOSED else pair

    def padding(self, padding: Padding) -> Padding:
        return Padding(*self.pair(padding[:2]), *self.pair(padding[2:]))

    def kernel(self, kernel: Kernel) -> Kernel:
        def reshaped(each: FeatureMap) -> FeatureMap:
            # Transposed, a pixel's neighbour is a row away.
            dense = each.dense and (self is not Orientation.TRANSPOSED or each.shape[1] == 1)
            return each._replace(shape=self.shape(each.shape), dense=dense)

        if self is Orientation.NATURAL:
            return kernel
        return kernel._replace(
            ifm=reshaped(kernel.ifm),
            ofm=reshaped(kernel.ofm),
            ifm2=kernel.ifm2
            if kernel.kind is Kind.MATMUL
            else kernel.ifm2 and reshaped(kernel.ifm2),
            chain=tuple(
                link._replace(operand=link.operand and reshaped(link.operand))
                for link in kernel.chain
            ),
            size=self.pair(kernel.size),
            stride=self.pair(kernel.stride),
            dilation=self.pair(kernel.dilation),
        )

    def map(self, place: PlacedView) -> PlacedView:
        if self is Orientation.NATURAL:
            return place
        view, (down, across, deep) = place.view, place.strides
        shape = self.shape(view.shape)
        if self is Orientation.DEEP:
            size, nbytes = shape[2], shape[2] * view.buffer.itemsize
            view = replace(view, shape=shape, strides=(size, size))
            return place._replace(view=view, strides=(nbytes, nbytes, deep), first_tile=(1, 1))
        first_tile = shape[:2] if self is Orientation.FLAT else self.pair(place.first_tile)
        view = replace(view, shape=shape, strides=self.pair(view.strides))
        return place._replace(
            view=view, strides=(*self.pair((down, across)), deep), first_tile=first_tile
        )


def promising(tile: OperationTile, kernel: Kernel, units: Sequence[Hwc]) -> list[Orientation]:
    """The orientations that a tile may take and that leave fewer lanes of the array unused."""
    if _has_short_rows(tile, kernel):
        return [Orientation.DEEP]
    if not _can_turn(tile, kernel):
        return []
    forms = [Orientation.FLAT] if _is_pointwise(tile) else []
    tallest = limits.CONV_HEIGHT if kernel.kind.has_weights else limits.POOL_HEIGHT
    maps = (kernel.ifm, kernel.ofm, kernel.ifm2, *(link.operand for link in kernel.chain))
    if not any(each and each.bricks for each in maps) and kernel.span(1) <= tallest:
        forms.append(Orientation.TRANSPOSED)

    if kernel.kind is Kind.MATMUL and kernel.ofm.shape[0] > 1:  # Else each row is an operation.
        return (
            forms[-1:] if kernel.ofm.shape[1] == 1 else [f for f in forms if f is Orientation.FLAT]
        )

    def lanes(orientation: Orientation) -> int:
        plane = orientation.shape(kernel.ofm.shape)[:2]
        alike = (unit for unit in units if unit[2] == kernel.micro_block[2])
        return min(prod(map(round_up, plane, unit)) for unit in alike)

    return [
        orientation
        for orientation in forms
        if lanes(orientation) < _WORTHWHILE * lanes(Orientation.NATURAL)
    ]


def _has_short_rows(tile: OperationTile, kernel: Kernel) -> bool:
    height, width, depth = kernel.ofm.shape
    is_short = height > 1 and width * depth * kernel.ofm.itemsize < _SHORT_ROW
    return kernel.kind.is_elementwise and is_short and _is_one_run(tile)


def _is_one_run(tile: OperationTile) -> bool:
    """Whether each map is a single number, or as many as the OFM's with no gaps between them."""
    shape = tile.ofm.shape
    return prod(shape) <= limits.DIMENSION and all(
        view.shape == (1, 1, 1) or (view.shape == shape and _has_no_gaps(view))
        for view in (tile.ofm, *tile.reads)
    )


def _has_no_gaps(view: View) -> bool:
    height, width, depth = view.shape
    return (
        (height == 1 or view.strides[0] == width * depth)
        and (width == 1 or view.strides[1] == depth)
        and (depth == 1 or view.channel_stride == 1)
    )


def _can_turn(tile: OperationTile, kernel: Kernel) -> bool:
    kind = kernel.kind
    if kind is Kind.MATMUL and tile.reads[1].shape[0] > 1:
        return False
    has_direction = kind in (Kind.ARGMAX_X, Kind.ARGMAX_Y) or kernel.transpose or kernel.reverse
    return kind.accumulates and not (has_direction or kernel.upscale or any(kernel.split_axes))


def oriented(
    orientation: Orientation, tile: OperationTile, maps: list[PlacedView]
) -> list[PlacedView]:
    """`maps` has the OFM, then the reads. The matrix of a product stays as it is."""
    is_product = tile.operation.kind is Kind.MATMUL
    return [
        place if is_product and index == 2 else orientation.map(place)
        for index, place in enumerate(maps)
    ]


def _following(tile: OperationTile, maps: Sequence[_T]) -> Iterator[_T]:
    """Of something for the OFM and each read, those whose pixels go with the OFM's."""
    for index, (view, each) in enumerate(zip((tile.ofm, *tile.reads), maps, strict=True)):
        is_matrix = tile.operation.kind is Kind.MATMUL and index == 2
        if not is_matrix and view.shape[:2] != (1, 1):
            yield each


def suits(orientation: Orientation, tile: OperationTile, maps: list[PlacedView]) -> bool:
    """Rows can be joined only if, as they are stored, each follows the last."""
    if orientation is Orientation.DEEP:
        return _is_one_run(tile) and all(map(_is_stored_densely, maps))
    return orientation is not Orientation.FLAT or (
        _is_pointwise(tile)
        and all(
            place.first_tile == place.view.shape[:2]
            and place.strides[0] == place.first_tile[1] * place.strides[1]
            for place in _following(tile, maps)
        )
    )


def _is_stored_densely(place: PlacedView) -> bool:
    view = place.view
    strides = tuple(stride * view.buffer.itemsize for stride in view.strides)
    return not place.bricks and place.first_tile == view.shape[:2] and place.strides[:2] == strides


def _is_pointwise(tile: OperationTile) -> bool:
    window, (height, width, _) = window_of(tile.operation), tile.ofm.shape
    return (
        window.kernel == window.stride == (1, 1)
        and not (any(tile.padding) or window.upscale)
        and height * width <= limits.DIMENSION
        and all(
            v.shape[:2] == (height, width) and v.strides[0] == width * v.strides[1]
            for v in _following(tile, (tile.ofm, *tile.reads))
        )
    )
