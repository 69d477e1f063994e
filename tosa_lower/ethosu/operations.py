"""NPU operations: what legalisation produces and scheduling consumes.

An operation says exactly what the hardware computes over a whole feature map. It says nothing
of stripes, blocks, layouts or addresses.
"""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.frozen import frozen
from tosa_lower.base.window import InputRange, Sampling, Slide
from tosa_lower.ethosu.hw.kernel import Hwc as Hwc
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.hw.kernel import Rounding as Rounding
from tosa_lower.ethosu.hw.kernel import Upscale as Upscale


@frozen(eq=False)
class Buffer:
    """Storage for one tensor. Several operations may each write a part; none is written twice."""

    name: str
    shape: Hwc
    itemsize: int
    data: Array | None = None
    """The contents of a constant."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Hwc:
        return self.shape[1] * self.shape[2], self.shape[2], 1


@frozen()
class View:
    """A feature map: element (y, x, c) is at `offset + y*strides[0] + x*strides[1] + c`.

    Positions count elements of the buffer as if it were dense NHWC. Strides may be negative.
    In a `Network`, no two pixels of a view overlap.
    """

    buffer: Buffer
    shape: Hwc
    offset: int
    strides: tuple[int, int]
    signed: bool = True
    zero_point: int = 0
    channel_stride: int = 1
    """Takes the place of 1 for `c`. Only a reordered OFM has another: -1 reverses the channels,
    and any other needs a stride of 1 across or, unless the operation is elementwise, down."""

    @classmethod
    def whole(cls, buffer: Buffer, signed: bool = True, zero_point: int = 0) -> "View":
        return cls(buffer, buffer.shape, 0, buffer.strides[:2], signed, zero_point)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{'i' if self.signed else 'u'}{self.buffer.itemsize}")

    @property
    def elements(self) -> object:
        """Equal for views that take the same positions of their buffers, in the same order."""
        axes = zip(self.shape, (*self.strides, self.channel_stride), strict=True)
        return self.shape, self.offset, *(stride if size > 1 else 0 for size, stride in axes)

    def cropped(self, shape: Hwc, moved: int) -> "View":
        """A part that starts so many elements further on. `replace` takes three times as long."""
        kept = self.strides, self.signed, self.zero_point, self.channel_stride
        return View(self.buffer, shape, self.offset + moved, *kept)

    def extent(self, rows: tuple[int, int] | None = None) -> tuple[int, int]:
        """The elements of the buffer between which the view lies, or some rows of it."""
        start, stop = rows or (0, self.shape[0])
        across = (self.shape[1] - 1) * self.strides[1]
        deep = (self.shape[2] - 1) * self.channel_stride
        first, last = start * self.strides[0], (stop - 1) * self.strides[0]
        return (
            self.offset + min(first, last) + min(across, 0) + min(deep, 0),
            self.offset + max(first, last) + max(across, 0) + max(deep, 0) + 1,
        )

    def __str__(self) -> str:
        is_whole = (self.shape, self.strides) == (self.buffer.shape, self.buffer.strides[:2])
        strides = self.strides if self.channel_stride == 1 else (*self.strides, self.channel_stride)
        where = "" if is_whole else f" at {self.offset} by {strides}"
        return f"{self.dtype}{list(self.shape)}{where}"

    def box(self) -> "Box | None":
        """The view in the buffer's own coordinates, if it keeps the buffer's axes.

        Only a buffer whose views are all boxes can roll or be stored in bricks.
        """
        if self.channel_stride != 1:
            return None
        row, column, _ = self.buffer.strides
        y, rest = divmod(self.offset, row)
        origin = (y, *divmod(rest, column))
        steps = []
        for size, stride, unit in zip(self.shape, self.strides, (row, column), strict=False):
            if size > 1 and (stride <= 0 or stride % unit):
                return None
            steps.append(stride // unit if size > 1 else 1)
        extents = zip(origin, self.shape, (*steps, 1), self.buffer.shape, strict=True)
        inside = all(start + (size - 1) * step < limit for start, size, step, limit in extents)
        return Box(origin, (steps[0], steps[1])) if inside else None


class Box(NamedTuple):
    origin: Hwc
    steps: tuple[int, int]


class Scale(NamedTuple):
    multiplier: int = 1
    shift: int = 0


class OperandScale(NamedTuple):
    """Rounds as if operand and shift were `headroom` bits larger."""

    multiplier: int = 1
    shift: int = 0
    headroom: int = 0
    rounding: Rounding = Rounding.NATURAL


@frozen()
class Window:
    """Pairs are (y, x). Padding counts upscaled pixels.

    Padding after the map is implied: whatever the last window reaches beyond the upscaled IFM.
    """

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pad_before: tuple[int, int] = (0, 0)
    upscale: Upscale = Upscale.NONE

    def __str__(self) -> str:
        pairs = {"": self.kernel, " stride ": self.stride, " dilation ": self.dilation}
        return "".join(f"{word}{y}x{x}" for word, (y, x) in pairs.items() if y * x > 1 or not word)

    @cached_property
    def slides(self) -> tuple[Slide, ...]:
        return tuple(map(Slide, self.kernel, self.stride, self.dilation, self.pad_before))

    def input_range(self, axis: int, size: int, start: int, stop: int) -> InputRange:
        return self.slides[axis].input_range(size, start, stop, 2 if self.upscale else 1)


@frozen(eq=False)
class Activation:
    """The output stage after the zero point: a clamp, or a table over the whole range."""

    clamp: tuple[int, int] | None = None
    table: Array | None = None
    """As the NPU holds it: 256 of the OFM's type for int8 values, or 512 int32 for int16 ones."""
    wraps: bool = False
    """Whether a narrow result keeps its low bits instead of saturating. Not on the Ethos-U55."""


@frozen(eq=False)
class Records:
    """Bias, multiplier and shift of each output channel."""

    bias: Array
    multiplier: Array
    shift: Array


@frozen(eq=False, kw_only=True)
class Operation:
    kind: Kind
    ifm: View
    ofm: View
    ifm2: View | None = None
    """Unless a subclass says otherwise: 32- or 64-bit sums of the OFM's shape, to start from."""
    scale: Scale = field(default_factory=Scale)
    records: Records | None = None
    """Replaces `scale`."""
    rounding: Rounding = Rounding.NATURAL
    activation: Activation = field(default_factory=Activation)
    sources: tuple[str, ...] = ()
    """The nodes of the user's model that this computes."""
    copy_cause: str = ""
    """Why data is moved, when the operation computes nothing."""
    chain: tuple["Operation", ...] = ()
    """Once chained: its former self and the elementwise links after it. `ofm` is the last's."""

    @property
    def links(self) -> tuple["Operation", ...]:
        return self.chain or (self,)

    @property
    def own_reads(self) -> tuple[View, ...]:
        return (self.ifm,) if self.ifm2 is None else (self.ifm, self.ifm2)

    @cached_property
    def reads(self) -> tuple[View, ...]:
        """Its own, then what its later links take from memory."""
        linked = (
            view
            for before, link in pairwise(self.chain)
            for view in link.reads
            if view.buffer is not before.ofm.buffer
        )
        return (*self.own_reads, *linked)

    @property
    def first_operand(self) -> int:
        """The reads from this one on are operands: one element, or a broadcast one, a result."""
        return 0 if self.kind is Kind.NULL_POOL else 1

    @property
    def table(self) -> Array | None:
        """A chain has at most one."""
        tables = (link.activation.table for link in self.links)
        return next((table for table in tables if table is not None), None)

    def with_views(self, change: Callable[[View], View]) -> Self:
        return replace(
            self,
            ifm=change(self.ifm),
            ofm=change(self.ofm),
            ifm2=self.ifm2 and change(self.ifm2),
            chain=tuple(link.with_views(change) for link in self.chain),
        )

    @property
    def title(self) -> str:
        """What it computes, in a few words."""
        own = f" {self.window}" if isinstance(self, Windowed) else ""
        return " + ".join([self.kind.name + own, *(link.title for link in self.chain[1:])])

    def __str__(self) -> str:
        return f"{self.title} of {', '.join(self.sources) or self.ofm}"


@frozen(eq=False, kw_only=True)
class Windowed(Operation):
    window: Window = field(default_factory=Window)


@frozen(eq=False, kw_only=True)
class Convolution(Windowed):
    """CONV or DEPTHWISE, always with records.

    With `Feature.KEPT_SUMS` its stride and dilation may have any length, provided that each
    window has a tap inside the map. Such taps then take an operation each.
    """

    weights: Array
    """[outputs, height, width, inputs], zero point removed. Depthwise has one input.

    Operations that hold the same array object share its encoded form.
    """


@frozen(eq=False, kw_only=True)
class ComputedConvolution(Operation):
    """A 1x1 CONV, with records, whose encoded weights earlier operations wrote.

    The streams fix the depth of its blocks, and its channels cannot be sliced.
    """

    kind: Kind = Kind.CONV
    streams: tuple[View, ...]
    """A row of bytes for each core that has channels, in depth-first order."""
    block_depth: int

    @cached_property
    def reads(self) -> tuple[View, ...]:
        return (self.ifm, *self.streams)

    @property
    def first_operand(self) -> int:
        return len(self.reads)

    def with_views(self, change: Callable[[View], View]) -> Self:
        return replace(super().with_views(change), streams=tuple(map(change, self.streams)))


@frozen(eq=False, kw_only=True)
class Pool(Windowed):
    """The Ethos-U55 pads no SUM_POOL, and divides an AVERAGE_POOL only if it touches padding.

    A NULL_POOL starts from its IFM, of 32 or 64 bits, and only scales that.
    """


@frozen(eq=False, kw_only=True)
class InputCopy(Pool):
    """Firmware's copy of an input into the arena: whole dense rows, from the top down."""

    @property
    def title(self) -> str:
        return "FIRMWARE"


@frozen(eq=False, kw_only=True)
class Elementwise(Operation):
    """`ifm2` has the OFM's shape, with 1 on broadcast axes. On the Ethos-U85 so may `ifm`."""

    scalar: int | None = None
    """A second operand of the IFM's type, with no zero point."""
    swapped: bool = False
    operand_scales: tuple[OperandScale, OperandScale] = (OperandScale(), OperandScale())
    """In their order after any swap."""

    @property
    def first_operand(self) -> int:
        return 0


@frozen(eq=False, kw_only=True)
class MatrixProduct(Operation):
    """[H, W, K] with `ifm2`, [H or 1, N, K], gives [H, W, N]."""

    kind: Kind = Kind.MATMUL

    @property
    def first_operand(self) -> int:
        return 2


@frozen(eq=False, kw_only=True)
class Resample(Operation):
    """TOSA's RESIZE of an IFM without a zero point. `scale` can only shift."""

    sampling: tuple[Sampling, Sampling]


@frozen(eq=False, kw_only=True)
class RowGather(Operation):
    """TOSA's GATHER by DMA: [N, K, C] at the int32 indices in `ifm2`, [N, 1, W], gives [N, W, C].

    It copies bits, with no scale or activation. No stride is negative, and N and W are below 2^16.
    """

    kind: Kind = Kind.GATHER

    @property
    def first_operand(self) -> int:
        return 2
