"""The lookup tables of LiteRT's kernels, and its 8-bit functions as tables.

Scales are float32 wherever the kernels compute in float32.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tosa_lower.rescale.gemmlowp import (
    Multiplier,
    divided,
    exp_of_negative,
    high_product,
    inverse_root,
    multiplied,
    round_away,
)
from tosa_lower.rescale.scaling import Integers
from tosa_lower.rescale.tables import INT16_MAX, INT16_MIN, SEGMENTS

Reals = NDArray[np.floating[Any]]
Function = Callable[[Reals], Reals]
Scale = np.floating[Any]

SIGMOID_KNOTS_PER_UNIT = 24


def sampled(function: Function, steps: Integers, scale: Scale, output_scale: Scale) -> Reals:
    """A float function at each of these steps from the zero point, in output steps."""
    with np.errstate(all="ignore"):
        results = function(scale * steps.astype(np.float32)) * (1 / output_scale)
    return round_away(results.clip(-(2**16), 2**16))


def interpolated(
    function: Function, scale: Scale, zero_point: int, output_scale: Scale
) -> Integers:
    """The entries of an int16 table. Each leans toward the curve in the middle of its segment."""
    first, last = scale * (INT16_MIN - zero_point), scale * (INT16_MAX - zero_point)
    gain = 2**16 / (output_scale * INT16_MAX - output_scale * INT16_MIN)
    step = (last - first) / SEGMENTS
    knots = first + np.arange(SEGMENTS + 1, dtype=scale.dtype) * step
    with np.errstate(all="ignore"):
        values, middles = function(knots) * gain, function(knots[:-1] + step / 2) * gain
        starts = round_away(values[:-1])
        error = round_away((values[1:] + starts) / 2) - round_away(middles)
        end = round_away(function(np.asarray([last])) * gain)
        entries = np.append(starts - round_away(error / 2), end)
    # A curve that overflows the float type leaves NaN.
    return np.fmax(np.fmin(entries, INT16_MAX), INT16_MIN).astype(np.int64)


def sigmoid_knots() -> Integers:
    """The 256 knots of int16 LOGISTIC and TANH from zero up, with 16 fraction bits."""
    curve = 2**16 / (1 + np.exp(-np.arange(-1, 256) / SIGMOID_KNOTS_PER_UNIT))
    # Raised by half of what a chord sags, so that the error falls on both sides.
    knots = np.rint(curve[1:-1] - np.diff(curve, 2) / 16)
    return np.append(knots, 2**16 - 1).astype(np.int64)


def softmax_powers(scale: float) -> Integers:
    """exp of each distance from -255 steps up to 0, with 31 fraction bits."""
    multiplier, distances = min(scale * 2**26, 2**31 - 1), np.arange(-255, 1)
    fraction, exponent = math.frexp(multiplier)
    counts = -distances * 2.0**exponent <= 31 << 26
    shifted = np.ldexp(distances * counts, exponent).astype(np.int64)
    return exp_of_negative(high_product(shifted, Multiplier.of(fraction).fraction)) * counts


def hard_swish(steps: Integers, scale: Scale, output_scale: Scale) -> Integers:
    """In 16-bit fixed point: the input times a gate that rises from -3 to 3."""
    fine, fine_scale = steps << 7, scale / 128
    gain = Multiplier.of(fine_scale / output_scale)
    slope = Multiplier.of(fine_scale / np.float32(3 / 2**15))

    def doubled(x: Integers, times: int) -> Integers:
        return (x << max(times, 0)).clip(INT16_MIN, INT16_MAX)

    gate = high_product(doubled(fine, slope.exponent - 1), slope.short_fraction, 16)
    gate = doubled(gate, 1) if slope.exponent > 0 else divided(gate, -slope.exponent)
    product = ((gate - INT16_MIN) >> 1) * high_product(fine, gain.short_fraction, 16)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return divided(truncated << max(gain.exponent, 0), max(-gain.exponent, 0))


def inverse_roots(steps: Integers, scale: Scale, output_scale: Scale) -> Integers:
    """Zero, and the negative inputs that LiteRT rejects, saturate the result."""
    roots = [math.floor(inverse_root(n) * 2**20 + 0.5) for n in steps.clip(1).tolist()]
    gain = 2**-20 / float(np.sqrt(scale) * output_scale)
    return np.where(steps > 0, multiplied(roots, gain), INT16_MAX)
