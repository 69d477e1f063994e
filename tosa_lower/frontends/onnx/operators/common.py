"""What several operators need."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tosa_lower.errors import Rule
from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.graph import Tensor
from tosa_lower.graph.window import Slide

Ints = Sequence[int]

VALUE = Rule("Attributes", "each has a supported value", "Export the model with another.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    VALUE.require(value in choices, f"{name}={value}, not one of {', '.join(map(str, choices))}")


def to_channels_last(g: Importer, x: Tensor) -> Tensor:
    """NHWC, from NCHW or from NCL. A sequence runs down the rows."""
    VALUE.require(x.rank in (3, 4), f"{x.rank - 2} spatial axes, not 1 or 2")
    x = g.move_axis(x, 1, -1)
    return g.reshape(x, (*x.shape[:2], 1, x.shape[2])) if x.rank == 3 else x


def to_channels_first(g: Importer, y: Tensor, rank: int) -> Tensor:
    return g.move_axis(g.reshape(y, y.shape[:2] + y.shape[3:]) if rank == 3 else y, -1, 1)


def along_channels(g: Importer, vector: Tensor, rank: int) -> Tensor:
    """Shaped to broadcast over axis 1."""
    return g.reshape(vector, (*vector.shape, *[1] * (rank - 1 - vector.rank)))


class WindowArguments(NamedTuple):
    """As the builder takes them."""

    kernel: Ints
    stride: Ints
    dilation: Ints
    padding: list[tuple[int, int]]

    @staticmethod
    def of(slides: Sequence[Slide]) -> "WindowArguments":
        kernel, stride, dilation, before, after = zip(*(*slides, Slide())[:2], strict=True)
        return WindowArguments(kernel, stride, dilation, list(zip(before, after, strict=True)))


def window_slides(
    sizes: Ints, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[Slide]:
    require_choice("auto_pad", auto_pad, ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"))
    count = len(sizes)
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * count
    columns = kernel, strides or [1] * count, dilations or [1] * count, pads[:count], pads[count:]
    slides = [Slide(*values) for values in zip(*columns, strict=True)]
    if auto_pad.startswith("SAME"):
        return [s.same(n, auto_pad == "SAME_LOWER") for s, n in zip(slides, sizes, strict=True)]
    return slides
