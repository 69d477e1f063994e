from fractions import Fraction
from math import floor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tosa_lower.rescale.scaling import apply_scaling, headroom, quantize, scaling

HALF = Fraction(1, 2)
widths = st.sampled_from([16, 32])
int32 = st.integers(-(2**31), 2**31 - 1)
multipliers = st.integers(0, 2**31 - 1)


@given(st.floats(0, 2.0**40), widths)
def test_the_multiplier_is_the_nearest_that_fits(scale, bits):
    multiplier, shift = map(int, scaling(scale, bits))
    largest = 2 ** (bits - 1) - 1
    assert 2 <= shift <= 62
    assert multiplier == min(floor(Fraction(scale) * 2**shift + HALF), largest)
    assert multiplier > largest // 2 or shift == 62 or scale == 0
    assert abs(multiplier - Fraction(scale) * 2**shift) <= HALF or shift == 2


@given(st.lists(st.floats(1e-30, 1e3), min_size=1), widths)
def test_each_channel_gets_what_it_would_alone(scales, bits):
    assert list(zip(*scaling(scales, bits), strict=True)) == [
        tuple(scaling(s, bits)) for s in scales
    ]


def test_a_multiplier_that_rounds_up_to_the_next_power_of_two_is_halved():
    assert tuple(scaling(1 - 2**-40)) == (2**30, 30)


@given(int32, multipliers, st.integers(2, 62))
def test_single_rounding_sends_ties_up(value, multiplier, shift):
    assert apply_scaling(value, multiplier, shift) == floor(
        Fraction(value * multiplier, 2**shift) + HALF
    )


@given(int32, multipliers, st.integers(32, 62))
def test_double_rounding_rounds_at_31_bits_and_then_away_from_zero(value, multiplier, shift):
    first = Fraction(floor(Fraction(value * multiplier, 2**31) + HALF), 2 ** (shift - 31))
    wanted = floor(abs(first) + HALF) * (1 if first >= 0 else -1)
    assert apply_scaling(value, multiplier, shift, double_round=True) == wanted


@given(st.floats(1e-20, 1e20), st.integers(8, 31))
def test_headroom_is_the_largest_safe_shift(bound, bits):
    shifted = Fraction(bound) * Fraction(2) ** headroom(bound, bits)
    assert 2 ** (bits - 1) <= shifted < 2**bits


@given(st.integers(-2000, 2000), st.integers(-128, 127))
def test_quantize_sends_ties_to_even_and_saturates(quarters, zero_point):
    wanted = min(max(round(Fraction(quarters, 4)) + zero_point, -128), 127)
    assert quantize(quarters / 8, 0.5, zero_point, np.dtype(np.int8)) == wanted
