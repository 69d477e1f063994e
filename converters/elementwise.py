"""Unary, Binary, Affine, Clamp and Select."""

import math

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.converters.arithmetic.accumulate import Geometry, accumulate
from tosa_lower.converters.arithmetic.division import divide
from tosa_lower.converters.arithmetic.fixed import (
    Fixed,
    as_output,
    fixed,
    in_units,
    power_of_two,
    product,
    store,
    total,
)
from tosa_lower.converters.arithmetic.power import power, square_root
from tosa_lower.converters.blocks.conversion import TYPES, Conversion, Imprecise
from tosa_lower.converters.table import lookup32
from tosa_lower.graph.layers import Affine, Binary, Clamp, Select, Unary
from tosa_lower.graph.layers.pointwise import COMPARISONS
from tosa_lower.graph.tensor import Steps, Tensor
from tosa_lower.tosa.ir import DType, Value

_ARITHMETIC = {"add": "ADD", "sub": "SUB", "mul": "MUL", "max": "MAXIMUM", "min": "MINIMUM"}
_LOGICAL = {"and": "AND", "or": "OR", "xor": "XOR", "max": "OR", "min": "AND"}
_INTEGER = {
    **_ARITHMETIC,
    "and": "BITWISE_AND",
    "div": "INTDIV",
    "or": "BITWISE_OR",
    "shift_left": "LOGICAL_LEFT_SHIFT",
    "xor": "BITWISE_XOR",
}
_ADD_SHIFT = {DType.INT8: 19, DType.INT16: 14}
"""How far an Ethos-U's ADD moves the operand with the larger scale to the left."""


def unary(c: Conversion, layer: Unary, x: Tensor) -> Value:
    function, value = layer.function, c.value(x)
    if function == "not":
        TYPES.require(not x.is_float, x)
        return c.unary("LOGICAL_NOT" if value.dtype is DType.BOOL else "BITWISE_NOT", value)
    if not x.is_float:
        TYPES.require(function in ("abs", "negate") and value.dtype is not DType.BOOL, x)
        return c.wrapped(c.unary(function.upper(), c.integer(x)))
    if function == "sqrt":
        return square_root(c, value)
    if function == "round":
        # CAST rounds ties to even. Larger floats are whole already.
        small = c.binary("GREATER", 2.0 ** np.finfo(x.dtype).nmant, c.unary("ABS", value))
        whole = c.cast(c.cast(c.select(small, value, 0), DType.INT32), value.dtype)
        return c.select(small, whole, value)
    return c.unary(function.upper(), value)


def binary(c: Conversion, layer: Binary, a: Tensor, b: Tensor) -> Value:
    function = layer.function
    if a.dtype.kind == "b":
        return _of_booleans(c, function, c.value(a), c.value(b))
    if c.output.quantization and layer.selects:
        left, right = (c.cast(as_output(c, x), DType.INT32) for x in (a, b))
        return c.cast(c.binary(_ARITHMETIC[function], left, right), DType.holding(c.output.dtype))
    if c.output.quantization:
        return store(c, _of_quantized(c, function, fixed(c, a), fixed(c, b)))
    left, right = (c.value(x) if x.is_float else c.integer(x) for x in (a, b))
    if function in COMPARISONS:
        return c.binary(function.upper(), left, right)
    if function == "pow":
        return power(c, left, right) if a.is_float else c.wrapped(power(c, left, right))
    if a.is_float and function == "div":
        return divide(c, left, right)
    if a.is_float:
        TYPES.require(function in _ARITHMETIC, a)
        return c.binary(_ARITHMETIC[function], left, right)
    if function == "shift_right":
        return c.wrapped(c.binary("ARITHMETIC_RIGHT_SHIFT", left, right, round=False))
    return c.wrapped(c.binary(_INTEGER[function], left, right))


def _of_booleans(c: Conversion, function: str, a: Value, b: Value) -> Value:
    if function in COMPARISONS:
        return c.binary(function.upper(), c.cast(a, DType.INT32), c.cast(b, DType.INT32))
    TYPES.require(function in _LOGICAL, "bool")
    return c.binary(f"LOGICAL_{_LOGICAL[function]}", a, b)


def on_common_scale(c: Conversion, a: Fixed, b: Fixed) -> tuple[Value, Value, float]:
    """Two 8- or 16-bit operands in int32, as the NPU would align them, and their unit."""
    unit = float(max(a.scale, b.scale)) / 2 ** _ADD_SHIFT[a.value.dtype]
    return in_units(c, a, unit), in_units(c, b, unit), unit


def _of_quantized(c: Conversion, function: str, a: Fixed, b: Fixed) -> Fixed:
    if function == "mul":
        return product(c, a, b)
    if function == "div":
        return product(c, a, _reciprocal(c, a, b))
    if c.options.npu and {a.value.dtype, b.value.dtype} == {DType.INT8, DType.INT16}:
        a, b = _in_16_bits(c, a), _in_16_bits(c, b)
    dtype = a.value.dtype
    alike = dtype is b.value.dtype and dtype in _ADD_SHIFT and max(a.largest, b.largest) <= 2**15
    assert c.output.quantization
    if alike and max(a.scale, b.scale) / 2 ** _ADD_SHIFT[dtype] <= c.output.quantization.scale:
        left, right, unit = on_common_scale(c, a, b)
        bound = (a.bound * a.scale + b.bound * b.scale) / unit + 1
        return Fixed(c.binary(function.upper(), left, right), unit, float(bound), error=0.5)
    return total(c, [a, b._replace(scale=-b.scale) if function == "sub" else b])


def _in_16_bits(c: Conversion, x: Fixed) -> Fixed:
    """An NPU's ADD scales its operands itself only if they are of one size."""
    if x.value.dtype is DType.INT16:
        return x
    value = power_of_two(c, x.value, 7, DType.INT16, x.zero_point)
    return Fixed(value, x.scale / 2**7, x.bound * 2**7)


def _reciprocal(c: Conversion, a: Fixed, b: Fixed) -> Fixed:
    """1/b from a table. Its entry for zero saturates the quotient, as infinity would."""
    assert c.output.quantization
    gain = float(a.scale / b.scale) / c.output.quantization.scale
    one = gain * 2 ** (29 - 8 * c.output.dtype.itemsize)
    if one > 2**29:
        raise Imprecise
    steps = np.arange(-128, 128) - b.zero_point
    results = np.where(steps == 0, 2**30 - 2**16, np.rint(one / np.where(steps == 0, 1, steps)))
    return Fixed(
        lookup32(c, b.value, results.astype(np.int64)), 1 / one / b.scale, 2**30, error=0.5
    )


def affine(c: Conversion, _: Affine, x: Tensor, gain: Tensor, offset: Tensor) -> Value:
    if x.quantization is None:
        value = c.value(x)
        value = c.mul(value, c.value(gain)) if (gain.data != 1).any() else value
        return c.add(value, c.value(offset)) if offset.data.any() else value
    source, (gains, offsets) = fixed(c, x), (gain.exact(), offset.exact())
    by_channel = x.rank > 0 and all(p.size == p.shape[-1] for p in (gains, offsets))
    if by_channel and x.dtype.itemsize <= 2 and (offsets.any() or gains.min() < 0):
        return _by_channel(c, source, gains.ravel(), offsets.ravel())
    return store(c, source._replace(scale=source.scale * gains, offset=offsets))


def _by_channel(c: Conversion, x: Fixed, gain: Array, offset: Array) -> Value:
    """A 1x1 depthwise convolution, whose bias carries the offset with six fraction bits."""
    shape = x.value.shape
    depth, width = shape[-1], math.prod(shape[-2:-1])
    image = (1, x.value.size // (width * depth), width, depth)
    scale = np.broadcast_to(gain / 64, depth).reshape(depth, 1, 1, 1)
    steps = Steps(np.full(scale.shape, 64, np.int8), scale, np.zeros((1, 1, 1, 1), np.int64))
    x = x._replace(value=c.reshape(x.value, image))
    result = accumulate(
        c, x, steps, np.broadcast_to(offset, depth), Geometry(image, depthwise=True)
    )
    return c.reshape(store(c, result, coarse=True), shape)


def clamp(c: Conversion, layer: Clamp, x: Tensor) -> Value:
    TYPES.require(x.dtype.kind != "b", x)
    y = c.output
    return c.clamp(as_output(c, x), c.literal(layer.low, y), c.literal(layer.high, y))


def select(c: Conversion, _: Select, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Value:
    return c.select(c.value(condition), as_output(c, chosen), as_output(c, otherwise))
