"""QuantizeLinear, DequantizeLinear and the QLinear operators, which are float ones between them."""

from typing import Any

import numpy as np
from onnx import helper

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators.common import require_choice
from tosa_lower.frontends.onnx.operators.convolution import Conv
from tosa_lower.graph import Quantization, Tensor
from tosa_lower.graph.builder.core import SCALE, STORAGE, normal_axis
from tosa_lower.ports import Array, with_axis


def QuantizeLinear(
    g: Importer,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    require_choice("precision", precision, (0, helper.np_dtype_to_tensor_dtype(scale.dtype)))
    declared = helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else np.dtype("uint8")
    dtype = (zero_point.dtype if zero_point else declared).name
    scales, zeros = g.known(scale), g.known(zero_point) if zero_point else np.zeros((), int)
    x = x if x.is_float else g.cast(x, scale.dtype)
    if scales.size == 1:
        return g.quantize(x, Quantization(scales.item(), zeros.item(), dtype))
    scales, zeros = (_spread(p, x, axis, block_size) for p in (scales, zeros.astype(np.float32)))
    SCALE.require(scales.min() > 0 and np.isfinite(scales).all(), scales.min())
    steps = g.div(g.cast(x, np.float32), scales)
    # Ties go to even steps, which an odd zero point would turn to the other side.
    steps = g.unary("round", steps) if (zeros % 2).any() else steps
    return g.reinterpret(g.quantize(g.add(steps, zeros), Quantization(1.0, 0, dtype)), None)


def DequantizeLinear(
    g: Importer,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else scale.dtype
    scales, zeros = g.known(scale), g.known(zero_point) if zero_point else np.zeros((), int)
    if x.is_constant:
        integers = x.data
        if integers.dtype.kind not in "iu":
            STORAGE.require(
                integers.dtype.name in ("int4", "uint4", "int2", "uint2"), integers.dtype
            )
            integers = integers.astype(np.int8)
        if block_size:
            scales, zeros = (_spread(p, x, axis, block_size) for p in (scales, zeros))
        return g.weights(integers, scales, zeros, axis, dtype)
    if scales.size == 1:
        return g.dequantize(
            g.reinterpret(x, Quantization(scales.item(), zeros.item(), x.dtype.name)), dtype
        )
    SCALE.require(scales.min() > 0 and np.isfinite(scales).all(), scales.min())
    steps = g.dequantize(g.reinterpret(x, Quantization(1.0, 0, x.dtype.name)))
    scales, zeros = (_spread(p, x, axis, block_size) for p in (scales, zeros))
    return g.cast(g.mul(g.sub(steps, zeros), scales), dtype)


def _spread(parameter: Array, x: Tensor, axis: int, block_size: int) -> Array:
    """Scales or zero points, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = normal_axis(axis, x.rank)
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(with_axis([1] * x.rank, axis, x.shape[axis]))


def QLinearConv(
    g: Importer,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    data, weights = (
        DequantizeLinear(g, x, x_scale, x_zero),
        DequantizeLinear(g, w, w_scale, w_zero, axis=0),
    )
    y = Conv(g, data, weights, bias and real_bias(g, bias, x_scale, w_scale), **attributes)
    return QuantizeLinear(g, y, y_scale, y_zero)


def real_bias(g: Importer, bias: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
    """An int32 bias counts steps of the accumulator."""
    scale = g.known(x_scale).astype(np.float64).ravel() * g.known(w_scale).ravel()
    integers = g.known(bias)
    shape = np.broadcast_shapes(integers.shape, scale.shape)
    return g.weights(np.broadcast_to(integers, shape), scale, axis=-1, dtype=x_scale.dtype)


def QLinearMatMul(
    g: Importer,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    left, right = (
        DequantizeLinear(g, a, a_scale, a_zero, axis=-2),
        DequantizeLinear(g, b, b_scale, b_zero, axis=-1),
    )
    return QuantizeLinear(g, g.matmul(left, right), y_scale, y_zero)
