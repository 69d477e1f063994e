"""Chooses among the ways to tile a windowed operator, by their estimated cycles."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.base.window import Slide
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.kernel import Kernel, Kind
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.hw.weights import RECORD_BYTES
from tosa_lower.ethosu.legalize.estimates import copy_cycles, feature_map, operation_cycles
from tosa_lower.ethosu.legalize.windowed import axis_tiles
from tosa_lower.ethosu.legalize.windowed.axis_tiles import AxisTile, AxisTiling, AxisWindow
from tosa_lower.ethosu.operations import Upscale

_FOLDING_MARGIN = 1.25
"""Folding has to save a fifth: its borders cost commands in every stripe, and flash."""


class Filter(NamedTuple):
    weights: Array
    """[outputs, height, width, inputs]. A pool's are all ones."""
    depthwise: bool = False
    pool: Kind | None = None


class Decomposition(NamedTuple):
    """An operation for each pair of tiles."""

    rows: AxisTiling
    columns: AxisTiling
    upscale: Upscale = Upscale.NONE

    @property
    def kept_sums(self) -> bool:
        return any(tile.takes_kept_sums for tile in (*self.rows, *self.columns))


def tap_by_tap(rows: AxisWindow, columns: AxisWindow) -> Iterator[Decomposition]:
    """One operation that leaves a long stride or dilation to sums kept in the accumulators.

    Split into phases as well, it would be too many small operations for their weights to be staged.
    """
    down, across = axis_tiles.whole(rows), axis_tiles.whole(columns)
    if down and across and (whole := Decomposition([down], [across])).kept_sums:
        yield whole


def is_legal(decomposition: Decomposition, kernel: Filter) -> bool:
    height, width = (
        max(1 if tile.folded or tile.takes_kept_sums else tile.slide.span for tile in tiling)
        for tiling in (decomposition.rows, decomposition.columns)
    )
    area = height * width
    if kernel.pool is not None:
        return height <= limits.POOL_HEIGHT and area <= limits.POOL_AREA
    return height <= limits.CONV_HEIGHT and area <= limits.CONV_AREA


def cheapest(
    target: Target, decompositions: Iterable[Decomposition], kernel: Filter
) -> Decomposition | None:
    legal = [decomposition for decomposition in decompositions if is_legal(decomposition, kernel)]
    if len(legal) < 2:
        return next(iter(legal), None)
    return min(legal, key=lambda decomposition: cycles(target, decomposition, kernel))


def padding_cycles(target: Target, shape: Shape) -> float:
    """Copying an image between a left and a right border."""
    *_, height, width, depth = shape
    border = copy_cycles(target, (height, 1, depth), dense=False)
    return 2 * border + copy_cycles(target, (height, width, depth))


def cycles(target: Target, decomposition: Decomposition, kernel: Filter) -> float:
    """For one image. Each distinct set of weights is fetched once."""
    tilings = decomposition.rows, decomposition.columns
    rows, columns = (Counter(map(_unplaced, tiling)) for tiling in tilings)
    total = 0.0
    for (y, down), (x, across) in product(rows.items(), columns.items()):
        each = operation_cycles(target, _kernel(target, y, x, kernel))
        total += each * down * across * (_FOLDING_MARGIN if x.folded else 1)
    if decomposition.kept_sums:
        total *= _share_inside(decomposition.rows[0]) * _share_inside(decomposition.columns[0])
    if kernel.pool is None:
        outputs, _, _, inputs = kernel.weights.shape
        ys, xs = ({tile.taps for tile in tiling} for tiling in tilings)
        weights = sum(map(len, ys)) * sum(map(len, xs)) * inputs
        streams = prod(map(_weight_sets, tilings))
        nbytes = outputs * (weights + streams * RECORD_BYTES)
        total += nbytes / target.constants.bytes_per_cycle + streams * target.constants.read_latency
    return total


def _weight_sets(tiling: AxisTiling) -> int:
    """Along one axis. A tap that has an operation of its own also has its own weights."""
    sets = {tile.taps: len(tile.taps) if tile.takes_kept_sums else 1 for tile in tiling}
    return sum(sets.values())


def _share_inside(tile: AxisTile) -> float:
    """A tap that has an operation of its own is skipped where it reads only padding."""
    inside = tile.slide.taps_inside(len(tile.inputs), len(tile.outputs), with_padding=False)
    return float(inside.mean()) / len(tile.taps) if tile.takes_kept_sums else 1


def _unplaced(tile: AxisTile) -> AxisTile:
    """Equal for tiles that take the same time."""
    outputs, taps = range(len(tile.outputs)), (0,) * len(tile.taps)
    return tile._replace(outputs=outputs, inputs=range(0), taps=taps, pad=0)


def _kernel(target: Target, y: AxisTile, x: AxisTile, kernel: Filter) -> Kernel:
    outputs, _, _, inputs = kernel.weights.shape
    depth = outputs if kernel.depthwise else inputs
    rows, columns = y.slide, Slide() if x.folded else x.slide
    height, width = len(y.outputs), len(x.outputs)
    read = (
        rows.reach(0, height)[1],
        columns.reach(0, width)[1],
        depth * (len(x.taps) if x.folded else 1),
    )
    return Kernel(
        kernel.pool or (Kind.DEPTHWISE if kernel.depthwise else Kind.CONV),
        feature_map(target, read, dense=not x.folded),
        feature_map(target, (height, width, outputs)),
        size=(rows.kernel, columns.kernel),
        stride=(rows.stride, columns.stride),
        dilation=(rows.dilation, columns.dilation),
    )
