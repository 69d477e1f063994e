"""The spread of each row of 8-bit values, from its sum and its sum of squares.

Both sums are exact, and all that follows is done once a row. With W for the sum of the squared
deviations and e for epsilon in the same unit, a normalised value is sqrt(count) * d / sqrt(W + e).
As d**2 <= W, an error in W + e moves it by at most `_sensitivity` times as much.
"""

import math
from typing import NamedTuple

import numpy as np

from tosa_lower.converters.arithmetic.accumulate import Geometry, convolve
from tosa_lower.converters.arithmetic.fixed import Fixed, in_units, widened
from tosa_lower.converters.arithmetic.inverse import (
    inverse_root,
    most_spare_bit_pairs,
    raised_to,
    shift_left,
    shift_right,
    spare_bit_pairs,
)
from tosa_lower.converters.blocks.conversion import Conversion
from tosa_lower.rescale.scaling import headroom
from tosa_lower.tosa.ir import DType, Value

_ROOM = 2**30 - 1
_LEAST_SCALED = 2**26
"""W + e once it is scaled up, unless the row is flat."""
_LONGEST_PRODUCT, _MANY_ROWS = 128, 32
"""A matrix centres so many rows of up to this length in half the time of two elementwise passes."""


class Rows(NamedTuple):
    """An int8 tensor, in steps of 1."""

    x: Fixed
    axes: tuple[int, ...]
    centre: bool
    epsilon: float
    """What is added to a row's sum of squared deviations."""

    @property
    def length(self) -> int:
        return math.prod(self.x.value.shape[axis] for axis in self.axes)

    @property
    def least(self) -> float:
        """W of a row that has any deviation."""
        return max(1 - 1 / self.length, 0.5) if self.centre else 1.0

    @property
    def most(self) -> float:
        """Exceeds W + e + 1. Values stray from their mean by at most half their range."""
        return self.length * (127.6 if self.centre else self.x.largest) ** 2 + self.epsilon + 2


def deviations_and_inverse(
    c: Conversion, rows: Rows, tolerance: float
) -> tuple[Fixed, Fixed] | None:
    """Two factors of the normalised values, whose product is within `tolerance` if there are such.

    Half of that goes to W + e, and a quarter each to the root's iteration and its last shift.
    """
    reach = math.sqrt(rows.length)
    bits = math.ceil(math.log2(4 * reach / tolerance))
    if rows.most > _ROOM or bits > 22:
        return None
    allowed = tolerance / 2 / _sensitivity(rows)
    factors = _in_fixed_point(c, rows, allowed, bits) or _in_floating_point(c, rows, allowed, bits)
    if factors is None:
        return None
    d, root = factors
    root = root._replace(scale=root.scale * reach)
    return (d, root) if d.largest * d.scale * root.error * root.scale <= tolerance / 4 else None


def _sensitivity(rows: Rows) -> float:
    """The most of sqrt(count * W) / (W + e)**1.5 / 2, which peaks at W = e / 2."""
    worst = max(rows.least, rows.epsilon / 2)
    return math.sqrt(rows.length * worst / (worst + rows.epsilon) ** 3) / 2


def _sums(c: Conversion, rows: Rows) -> tuple[Fixed, Value]:
    """Of the values, and of their squares."""
    x, count = widened(c, rows.x), rows.length
    first, second = (
        c.reduce("REDUCE_SUM", v, *rows.axes) for v in (x.value, c.mul(x.value, x.value))
    )
    return Fixed(first, 1.0, count * x.largest + 1), second


def _deviations(c: Conversion, rows: Rows, gain: int, total: Value) -> Fixed:
    """Exact, given the mean times `gain`."""
    if not rows.centre:
        return widened(c, rows.x)
    x, length = rows.x.value, rows.length
    if rows.axes == (x.rank - 1,) and length <= _LONGEST_PRODUCT and x.size >= _MANY_ROWS * length:
        image = c.reshape(x, (1, -1, *(1, *x.shape)[-2:]))
        weights = (length * np.eye(length) - 1).reshape(length, 1, 1, length)
        operands = c.constant(weights, DType.INT8), c.constant(np.zeros(length), DType.INT32)
        centred = convolve(c, image, *operands, Geometry(image.shape))
        return Fixed(c.reshape(centred, x.shape), 1 / length, 256 * length)
    return Fixed(c.sub(in_units(c, rows.x, 1 / gain), total), 1 / gain, 256 * gain)


def _in_fixed_point(
    c: Conversion, rows: Rows, allowed: float, bits: int
) -> tuple[Fixed, Fixed] | None:
    """For short rows. W times a multiple of their length is a whole number; only e is rounded."""
    count, room = rows.length, int((_ROOM + 1) / rows.most)
    times = math.isqrt(room // count)
    gain = times**2 * count if rows.centre else room
    epsilon = round(rows.epsilon * gain)
    if not gain or abs(epsilon / gain - rows.epsilon) > allowed:
        return None
    sums, squares = _sums(c, rows)
    total, spread = sums.value, c.mul(squares, gain)
    if rows.centre:
        total = in_units(c, sums, 1 / times)
        spread = c.sub(spread, c.mul(total, total))
    least = int(rows.least * gain)
    spread = raised_to(c, spread, least)
    root = inverse_root(c, c.add(spread, epsilon) if epsilon else spread, least + epsilon, bits)
    deviations = _deviations(c, rows, times * count, total)
    return deviations, root._replace(scale=root.scale * math.sqrt(gain))


def _in_floating_point(
    c: Conversion, rows: Rows, allowed: float, bits: int
) -> tuple[Fixed, Fixed] | None:
    """W + e is a whole number less a small fraction, which joins it once it has been scaled up.

    With m for the rounded mean and r for the sum of x - m, W is the sum of (x - m)**2 less
    r**2 / count. That takes off half at most, so no precision cancels.
    """
    count, rounded_up = rows.length, math.floor(rows.epsilon) + 1
    places = headroom(count / 4 + 2, 29)
    if 2.0 ** (2 - places) > allowed:
        return None
    sums, squares = _sums(c, rows)
    whole = c.add(squares, rounded_up)
    fraction: Value | int = round((rounded_up - rows.epsilon) * 2**places)
    if rows.centre:
        mean = in_units(c, sums, count)
        rest = c.sub(sums.value, c.mul(mean, count))
        whole = c.sub(whole, c.mul(mean, c.add(sums.value, rest)))
        share = in_units(c, Fixed(rest, 1.0, count / 2 + 1), count / 2**29)
        fraction = c.add(c.mul(rest, share, 29 - places), fraction)
    spare = spare_bit_pairs(c, whole)
    amount = c.add(spare, spare)
    excess = c.mul(c.binary("LOGICAL_LEFT_SHIFT", 1, amount), fraction, places)
    spread = raised_to(c, c.sub(shift_left(c, whole, amount), excess), _LEAST_SCALED)
    root = inverse_root(c, spread, _LEAST_SCALED, bits)
    most_spare = most_spare_bit_pairs(rounded_up)
    value = shift_right(c, root.value, c.sub(most_spare, spare))
    root = Fixed(value, math.ldexp(root.scale, most_spare), root.bound, error=1)
    return _deviations(c, rows, count, sums.value), root
