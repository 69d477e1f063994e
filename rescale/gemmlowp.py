"""The fixed-point primitives of TFLite's kernels, on int64 arrays that hold narrower values."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tosa_lower.rescale.scaling import Integers, apply_scaling, scaling


class Multiplier(NamedTuple):
    """Stands for `fraction / 2**31 * 2**exponent`."""

    fraction: int
    exponent: int

    @staticmethod
    def of(real: float | np.floating[Any]) -> "Multiplier":
        multiplier, shift = scaling(real)
        return Multiplier(int(multiplier), 31 - int(shift))

    @property
    def short_fraction(self) -> int:
        return int(short_multiplier(self.fraction))


def short_multiplier(multiplier: ArrayLike) -> Integers:
    """A 32-bit multiplier in 16 bits. It saturates rather than carry into the shift."""
    return np.asarray(np.minimum((np.asarray(multiplier, np.int64) + 2**15) >> 16, 2**15 - 1))


def round_away(x: ArrayLike) -> NDArray[np.floating[Any]]:
    """C's `round`, in the precision of `x`."""
    whole = np.trunc(x)
    return np.asarray(whole + np.trunc(2 * (np.asarray(x) - whole)))


def high_product(a: ArrayLike, b: ArrayLike, bits: int = 32) -> Integers:
    """The product of two fractions; ties go up."""
    return apply_scaling(a, b, bits - 1)


def divided(x: Integers, exponent: int) -> Integers:
    """`x / 2**exponent`; ties go away from zero."""
    return np.asarray(np.sign(x) * apply_scaling(np.abs(x), 1, exponent))


def multiplied(x: ArrayLike, real: float) -> Integers:
    """`x * real`, rounded twice as most kernels do."""
    return apply_scaling(np.asarray(x) * int(np.sign(real)), *scaling(abs(real)), double_round=True)


def exp_of_negative(x: Integers) -> Integers:
    """exp(x) with 31 fraction bits, for `-32 < x <= 0` with 26."""
    quarter = 1 << 24
    rest = (x & (quarter - 1)) - quarter
    # A Taylor series about -1/8 covers the last quarter, and a factor for each bit the others.
    t = (rest << 5) + (1 << 28)
    square = high_product(t, t)
    high_terms = divided(high_product(square, square), 2) + high_product(square, t)
    series = t + divided(high_product(high_terms, _q31(1 / 3)) + square, 1)
    centre = _q31(math.exp(-1 / 8))
    result = centre + high_product(centre, series)
    for bit in range(7):
        factor = _q31(math.exp(-(2**bit) / 4))
        result = np.where((rest - x) & (quarter << bit), high_product(result, factor), result)
    return np.where(x == 0, 2**31 - 1, result)


def inverse_root(value: int) -> float:
    """1/sqrt(value) after five Newton steps with 28 fraction bits, for `1 <= value < 2**27`."""
    if value == 1:
        return 1 - 2**-31
    pairs = (29 - value.bit_length()) // 2
    half_input, x = ((value << 2 * pairs >> 1) + 1) >> 1, np.asarray(1 << 28)
    for _ in range(5):
        cube = high_product(high_product(x, x), x) << 6
        x = (high_product(3 << 27, x) - high_product(half_input, cube)) << 3
    return math.ldexp(int(high_product(x, _q31(math.sqrt(0.5)))), pairs - 42)


def _q31(real: float) -> int:
    return round(real * 2**31)
