"""Max and average pooling."""

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators.common import (
    Ints,
    WindowArguments,
    to_channels_first,
    to_channels_last,
    window_slides,
)
from tosa_lower.graph import Tensor


def MaxPool(
    g: Importer,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Tensor:
    slides = window_slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    kernel, stride, dilation, padding = WindowArguments.of(slides)
    y = g.max_pool2d(
        to_channels_last(g, x),
        kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=bool(ceil_mode),
    )
    return to_channels_first(g, y, x.rank)


def AveragePool(
    g: Importer,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    slides = window_slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    kernel, stride, dilation, padding = WindowArguments.of(slides)
    y = g.average_pool2d(
        to_channels_last(g, x),
        kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=bool(ceil_mode),
        count_padding=bool(count_include_pad),
    )
    return to_channels_first(g, y, x.rank)


def GlobalAveragePool(g: Importer, x: Tensor) -> Tensor:
    return g.reduce("mean", x, range(2, x.rank), keep_dims=True)


def GlobalMaxPool(g: Importer, x: Tensor) -> Tensor:
    return g.reduce("max", x, range(2, x.rank), keep_dims=True)
