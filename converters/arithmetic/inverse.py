"""Reciprocals and inverse square roots of int32 values, by Newton's method.

They use no division and no table, so an NPU can run them.
"""

import math

from tosa_lower.converters.arithmetic.fixed import (
    WORKING_BITS,
    Fixed,
    in_units,
    power_of_two,
    store,
    widened,
)
from tosa_lower.converters.blocks.conversion import Conversion
from tosa_lower.rescale.scaling import headroom
from tosa_lower.tosa.ir import DType, Value

_Q = 29
_ONE = 1 << _Q
"""Estimates lie between 1 and 2 and have 29 fraction bits."""
MOST_MUL_SHIFT = 31
"""Vela rounds a MUL twice if it shifts further."""


def shift_right(c: Conversion, x: Value, amount: Value | int) -> Value:
    return c.binary("ARITHMETIC_RIGHT_SHIFT", x, amount, round=True)


def shift_left(c: Conversion, x: Value, amount: Value | int) -> Value:
    return c.binary("LOGICAL_LEFT_SHIFT", x, amount)


def spare_bit_pairs(c: Conversion, x: Value) -> Value:
    """How often a positive value below 2**30 can be quadrupled and stay there."""
    return shift_right(c, c.sub(c.unary("CLZ", x), 3), 1)


def most_spare_bit_pairs(least: int) -> int:
    return (30 - least.bit_length()) // 2


def raised_to(c: Conversion, x: Value, least: int) -> Value:
    """Adds `least` to values from 0 up to it, and leaves the others, which are below 2**30.

    That keeps a flat row's spread in range without MAXIMUM, which an Ethos-U55 lacks in 32 bits.
    """
    is_below = shift_right(c, c.sub(x, least + 2**30), 31)
    return c.sub(x, c.mul(is_below, least))


def reciprocal(c: Conversion, x: Value, least: int, bits: int) -> Fixed:
    """1/x to `bits` bits, for `least <= x < 2**31`."""
    most_spare = 31 - least.bit_length()
    spare = c.sub(c.unary("CLZ", x), 1)
    v = shift_left(c, x, spare)  # from a half up to one, with 31 fraction bits
    y, error = c.sub(round(48 / 17 * _ONE), c.mul(v, round(32 / 17 * _ONE), 31)), 1 / 17
    while error > 2.0**-bits:
        y, error = c.mul(y, c.sub(2 * _ONE, c.mul(v, y, 31)), _Q), error**2
    y = shift_right(c, y, c.sub(most_spare, spare))
    return Fixed(y, 2.0 ** (most_spare - 31 - _Q), 2 * _ONE + 16)


def inverse_root(c: Conversion, x: Value, least: int, bits: int) -> Fixed:
    """1/sqrt(x) to `bits` bits, for `least <= x < 2**30`. Its `error` comes on top of those.

    A step takes t = y * sqrt(v) to t * (three - t**2) / 2. Newton's 3 would leave every result
    too low; a little more makes both ends of t's range equal, which halves the error.
    """
    most_spare = most_spare_bit_pairs(least)
    spare = spare_bit_pairs(c, x)
    v = shift_left(c, x, c.add(spare, spare))  # from a quarter up to one, with 30 fraction bits
    y, low, high = c.sub(round(2.13 * _ONE), c.mul(v, round(1.215 * _ONE), 30)), 0.913, 1.086
    while (high - low) / (high + low) > 2.0**-bits:
        three = low**2 + low * high + high**2
        square = c.mul(c.mul(v, y, 30), y, _Q)
        y = c.mul(y, c.sub(round(three * _ONE), square), _Q + 1)
        low, high = low * (three - low**2) / 2, (three / 3) ** 1.5
    y = shift_right(c, y, c.sub(most_spare, spare))
    return Fixed(y, math.ldexp(2 / (low + high), most_spare - 15 - _Q), 2 * _ONE + 16, error=0.5)


def store_shares(c: Conversion, x: Fixed, inverse: Fixed, reach: float, tolerance: float) -> Value:
    """`x` times its row's `inverse`, as the layer's output. Products are within `reach`.

    For an NPU the output's scale joins the inverse, which leaves one MUL for each element,
    unless rounding the inverse again could cost more than `tolerance`. It is rounded to `x`'s type.
    """
    assert c.output.quantization
    step, scale = c.output.quantization.scale, float(x.scale * inverse.scale)
    if c.output.dtype.itemsize == 4:  # a small part of what `passes.estimates` allows
        tolerance = reach * 2**-24
    dtype, x = x.value.dtype, widened(c, x)
    room = headroom(inverse.largest * scale / step, min(dtype.bits - 1, WORKING_BITS))
    shift = min(room, MOST_MUL_SHIFT)
    fits = shift > 0 and reach < step * 2**WORKING_BITS
    if c.options.npu and fits and math.ldexp(x.largest * step, -shift) <= tolerance:
        factor = in_units(c, inverse, math.ldexp(step / x.scale, -shift))
        if dtype is not DType.INT32:
            factor = power_of_two(c, power_of_two(c, factor, 0, dtype), 0, DType.INT32)
        return store(c, Fixed(c.mul(x.value, factor, shift), step, reach / step + 1))
    shift = min(max(-headroom(reach / scale, 30), 1), MOST_MUL_SHIFT)
    scale = math.ldexp(scale, shift)
    return store(c, Fixed(c.mul(x.value, inverse.value, shift), scale, reach / scale + 1))
