"""Interpolated 16-bit lookup tables, as TOSA's TABLE computes them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tosa_lower.rescale.scaling import Integers

FRACTION_BITS = 7
SEGMENTS = 512
INT16_MIN, INT16_MAX = -(1 << 15), (1 << 15) - 1
TOLERANCE = 1.25
"""In steps of a 16-bit result. Rounding the entries takes half a step, and so does the result."""


def interpolate(entries: ArrayLike, x: ArrayLike) -> Integers:
    """The result of an int16 TABLE, which has seven fraction bits."""
    table = np.asarray(entries, np.int64)
    index, fraction = np.divmod(np.asarray(x, np.int64) - INT16_MIN, 1 << FRACTION_BITS)
    base = table[index]
    return np.asarray((base << FRACTION_BITS) + (table[index + 1] - base) * fraction)


def round_fraction(x: Integers) -> Integers:
    return (x + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS


class Piece(NamedTuple):
    """A table read at `(x - centre) << zoom`, which saturates to int16."""

    centre: int
    zoom: int
    entries: Integers

    def __call__(self, x: Integers) -> Integers:
        position = np.clip((x - self.centre) << self.zoom, INT16_MIN, INT16_MAX)
        return round_fraction(interpolate(self.entries, position))


def fit_pieces(wanted: NDArray[np.float64], tolerance: float) -> tuple[list[Piece], int] | None:
    """Tables and a constant whose sum is within `tolerance` of `wanted` at every int16 input.

    One table follows a gentle curve. A kink or a steep stretch needs a closer look, so pieces are
    laid from left to right, each as wide as it can be and flat outside its stretch. None means
    that the function jumps further between neighbours than a table's slope can.
    """
    x = np.arange(INT16_MIN, INT16_MAX + 1)
    whole = _fit(wanted, INT16_MIN, 0, offset=0)
    if _follows(whole, x, wanted, tolerance):
        return [whole], 0
    pieces: list[Piece] = []
    constant = round(wanted[0])
    rest = wanted - constant
    while (misses := np.flatnonzero(np.abs(rest) > tolerance)).size:
        first = int(misses[0]) - 1
        for zoom in range(FRACTION_BITS + 2):
            stretch = slice(first, first + (1 << 16 >> zoom))
            ahead = np.append(0.0, rest[stretch][1:])
            middle = round((ahead.min() + ahead.max()) / 2)
            piece = _fit(ahead, INT16_MIN + first, zoom, middle)
            if _follows(piece, x[stretch], ahead - middle, tolerance):
                break
        else:
            return None
        pieces.append(piece)
        constant -= int(piece.entries[0])
        rest = rest - (piece(x) - piece.entries[0])
    return pieces, constant


def _fit(wanted: NDArray[np.float64], first: int, zoom: int, offset: int) -> Piece:
    """The table through `wanted - offset`, whose first element is the value at input `first`."""
    step = (1 << FRACTION_BITS) / (1 << zoom)
    knots = np.arange(SEGMENTS + 1) * step
    # Past the last value the curve goes straight on, so that the last segment has no kink.
    beyond = np.maximum(knots - (len(wanted) - 1), 0) * (wanted[-1] - wanted[-2])
    entries = np.interp(knots, np.arange(len(wanted)), wanted) + beyond - offset
    stored = np.rint(entries).clip(INT16_MIN, INT16_MAX).astype(np.int64)
    return Piece(first + (1 << 15 >> zoom), zoom, stored)


def _follows(piece: Piece, x: Integers, wanted: NDArray[np.float64], tolerance: float) -> bool:
    slopes_fit = np.abs(np.diff(piece.entries)).max() <= INT16_MAX
    return bool(slopes_fit and np.abs(piece(x) - wanted).max() <= tolerance)
