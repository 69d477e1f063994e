"""Softmax and the normalisations."""

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators.common import Ints, along_channels, require_choice
from tosa_lower.graph import Tensor
from tosa_lower.graph.builder.core import normal_axis


def softmax_axes(x: Tensor, axis: int | None, opset: int) -> Ints:
    """Before opset 13, Softmax ran over all axes from the given one."""
    if opset >= 13:
        return [-1 if axis is None else axis]
    return range(normal_axis(1 if axis is None else axis, x.rank), x.rank)


def Softmax(g: Importer, x: Tensor, *, axis: int | None = None) -> Tensor:
    return g.softmax(x, softmax_axes(x, axis, g.opset))


def BatchNormalization(
    g: Importer,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> Tensor:
    require_choice("training_mode", training_mode, (0,))
    scale, bias, mean, variance = (
        along_channels(g, g.cast(vector, "float32"), x.rank)
        for vector in (scale, bias, mean, variance)
    )
    gain = g.mul(scale, g.unary("rsqrt", g.add(variance, epsilon)))
    offset = g.sub(bias, g.mul(mean, gain))
    return g.add(g.mul(x, g.cast(gain, x.dtype)), g.cast(offset, x.dtype))


def LayerNormalization(
    g: Importer,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    y = g.mul(g.normalize(x, range(normal_axis(axis, x.rank), x.rank), epsilon), scale)
    return g.add(y, bias) if bias else y
