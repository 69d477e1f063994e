"""Conv and ConvTranspose."""

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators.common import (
    VALUE,
    Ints,
    WindowArguments,
    to_channels_first,
    to_channels_last,
    window_slides,
)
from tosa_lower.graph import Tensor
from tosa_lower.graph.window import Slide


def Conv(
    g: Importer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    slides = window_slides(
        x.shape[2:], _kernel(weights, kernel_shape), strides, dilations, pads, auto_pad
    )
    return _convolve(g, x, weights, bias, slides, group, transposed=False)


def ConvTranspose(
    g: Importer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sizes, kernel = x.shape[2:], _kernel(weights, kernel_shape)
    slides = window_slides(sizes, kernel, strides, dilations, pads, auto_pad)
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [size * slide.stride for size, slide in zip(sizes, slides, strict=True)]
    for axis, slide in enumerate(slides):
        extra = output_padding[axis] if output_padding else 0
        if output_shape:
            whole = slide._replace(before=0, after=0).transposed_count(sizes[axis]) + extra
            excess = whole - output_shape[axis - len(sizes)]
            slide = slide.padded_by(max(excess, 0), extra_first=auto_pad != "SAME_UPPER")
            extra += max(-excess, 0)
        slides[axis] = slide._replace(after=slide.after - extra)
    # From [inputs, outputs of a group, ...] to [outputs, inputs of a group, ...].
    grouped = g.reshape(weights, (group, -1, *weights.shape[1:]))
    weights = g.reshape(g.move_axis(grouped, 1, 2), (-1, grouped.shape[1], *kernel))
    return _convolve(g, x, weights, bias, slides, group, transposed=True)


def _kernel(weights: Tensor, declared: Ints) -> Ints:
    kernel = weights.shape[2:]
    VALUE.require(
        not declared or tuple(declared) == kernel, f"kernel_shape={declared} for {weights}"
    )
    return kernel


def _convolve(
    g: Importer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    slides: list[Slide],
    groups: int,
    transposed: bool,
) -> Tensor:
    _, stride, dilation, padding = WindowArguments.of(slides)
    y = g.conv2d(
        to_channels_last(g, x),
        to_channels_last(g, weights),
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        transposed=transposed,
    )
    return to_channels_first(g, y, x.rank)
