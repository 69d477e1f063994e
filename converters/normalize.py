"""Normalize: layer, instance, group and RMS normalisation, before gain and bias."""

import math

from tosa_lower.converters.arithmetic.fixed import Fixed, fixed, in_units, widened
from tosa_lower.converters.arithmetic.inverse import (
    inverse_root,
    raised_to,
    spare_bit_pairs,
    store_shares,
)
from tosa_lower.converters.arithmetic.moments import Rows, deviations_and_inverse
from tosa_lower.converters.blocks.conversion import Conversion, Imprecise
from tosa_lower.converters.reduce import summed
from tosa_lower.graph.layers import Normalize
from tosa_lower.graph.tensor import Tensor
from tosa_lower.tosa.ir import DType, Value

_MAX_LENGTH = 2**20
_MAX_NORM = 2**30 - 2**24
"""Deviations are kept this short as a vector, so the sum of their squares fits after a shift."""


def normalize(c: Conversion, layer: Normalize, x: Tensor) -> Value:
    count = math.prod(x.shape[axis] for axis in layer.axes)
    if x.quantization is None:
        value = c.cast(c.value(x), DType.FP32)

        def mean(of: Value) -> Value:
            return c.mul(c.reduce("REDUCE_SUM", of, *layer.axes), 1 / count)

        value = c.sub(value, mean(value)) if layer.centre else value
        share = c.unary("RSQRT", c.add(mean(c.mul(value, value)), layer.epsilon))
        return c.cast(c.mul(value, share), DType.holding(x.dtype))
    if count > _MAX_LENGTH or x.dtype.itemsize > 2:
        raise Imprecise
    assert c.output.quantization
    source, reach = fixed(c, x), math.sqrt(count)
    tolerance = max(c.output.quantization.scale / 4, layer.tolerance)
    factors = _from_moments(c, layer, source, count, tolerance) if c.options.npu else None
    factors = factors or _from_deviations(c, layer, source, count)
    return store_shares(c, *factors, reach * 1.01, tolerance / 2)


def _from_moments(
    c: Conversion, layer: Normalize, x: Fixed, count: int, tolerance: float
) -> tuple[Fixed, Fixed] | None:
    if x.value.dtype is not DType.INT8:
        return None
    steps = Fixed(x.value, 1.0, 128) if layer.centre else x._replace(scale=1.0)
    rows = Rows(steps, layer.axes, layer.centre, count * layer.epsilon / float(x.scale) ** 2)
    return deviations_and_inverse(c, rows, tolerance)


def _from_deviations(c: Conversion, layer: Normalize, x: Fixed, count: int) -> tuple[Fixed, Fixed]:
    """Epsilon counts as one more deviation, and each row is scaled up to use all of int32.

    A result is sqrt(count) * d / |d|, for the vector d of a row's deviations. They are counted in
    units of 1 / `gain` input steps. If `count` divides the gain, the mean is a whole number of
    units and d is exact. If not, d may be a unit off, and the result sqrt(count) / |d|. That must
    stay within a quarter of an output step, or within what `passes.estimates` allows for it.
    """
    assert c.output.quantization
    epsilon_steps = math.sqrt(count * layer.epsilon) / float(x.scale)
    # Values stray from their mean by at most half their range, in the root mean square.
    spread = 2 ** (x.value.dtype.bits - 1) if layer.centre else x.largest
    gain = min(_MAX_NORM / math.hypot(spread * math.sqrt(count), epsilon_steps), 2**29 / x.largest)
    exact = gain >= count or not layer.centre
    gain = gain // count * count if exact and layer.centre else gain
    # |d|**2 / 2**30 at its least: integers that are not all equal have squares of 1/2 or more.
    least = max(0.5, epsilon_steps**2) * gain**2 / 2**30
    tolerance = max(c.output.quantization.scale / 4, math.sqrt(count) * max(2**-21, count * 2**-30))
    if gain < 1 or (not exact and math.sqrt(count / (least * 2**30)) > tolerance):
        raise Imprecise
    unit = x.scale / math.floor(gain)
    deviation = in_units(c, x, unit)
    if layer.centre:
        sums = summed(c, widened(c, x), layer.axes)
        deviation = c.sub(deviation, in_units(c, sums._replace(scale=sums.scale / count), unit))
    epsilon = c.constant(round(epsilon_steps * math.floor(gain)), DType.INT32, deviation.rank)

    def squares() -> Value:
        terms = c.reduce("REDUCE_SUM", c.mul(deviation, deviation, 30), *layer.axes)
        return c.add(terms, c.mul(epsilon, epsilon, 30))

    bits = min(8 * c.output.dtype.itemsize + 3, 22)
    # Squares are rounded to whole units. Scale up until `count` of those are lost in the sum.
    while least < min(count * 2**bits, 2**27):
        # The sum may have lost half a count on each term, and so may the next.
        spare = spare_bit_pairs(c, c.add(squares(), count + 2))
        # An NPU needs seven operations for a left shift that might overflow, and one for this.
        twice = c.binary("LOGICAL_LEFT_SHIFT", 2, spare)
        deviation, epsilon = c.mul(deviation, twice, 1), c.mul(epsilon, twice, 1)
        least = least * 2**28 / (least + 2 * count + 4)
    lowest = int(least / 2)
    root = inverse_root(c, raised_to(c, squares(), lowest), lowest, bits)
    scale = root.scale * math.sqrt(count) / 2**15
    return Fixed(deviation, 1.0, 2**30), root._replace(scale=scale)
