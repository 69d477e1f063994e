"""Tensors in memory, of any rank, and the rearrangements that move no data.

An element's position is a sum of one term for each axis. That states slices, transposes,
reversals, tiles, constant gathers and nearest resizes, and most reshapes of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.operations import Buffer, Hwc, View

Bounds = tuple[int, int]
"""The least and the greatest value."""
_LONGEST_ROW = 8192
"""Vectors side by side fill micro-blocks; beyond this many elements, striping matters more."""
_LONGEST_PERIOD = 64
"""Of a repeating pattern of offsets. Looking for longer ones costs compile time."""


def type_bounds(itemsize: int, signed: bool = True) -> Bounds:
    count = 1 << 8 * itemsize
    return (-count // 2, count // 2 - 1) if signed else (0, count - 1)


def within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def bounds_of(values: Array) -> Bounds:
    return int(values.min()), int(values.max())


@dataclass(eq=False)
class LazyBuffer:
    """Memory for one tensor. Its shape may change until an operation first uses it."""

    name: str
    shape: Hwc
    itemsize: int
    data: Array | None = None
    takes_zero_point: bool = False
    is_used: bool = False

    @cached_property
    def buffer(self) -> Buffer:
        self.is_used = True
        data = None if self.data is None else self.data.reshape(self.shape)
        return Buffer(self.name, self.shape, self.itemsize, data)


class StridedAxis(NamedTuple):
    """Evenly spaced positions."""

    size: int
    stride: int


Axis = StridedAxis | Array
"""The position of each index, relative to that of index 0."""


def positions(axis: Axis) -> Array:
    return np.arange(axis.size) * axis.stride if isinstance(axis, StridedAxis) else axis


def _axis(offsets: Array) -> Axis:
    steps = np.diff(offsets)
    if (steps != steps[:1]).any():
        return np.asarray(offsets - offsets[0])
    return StridedAxis(offsets.size, int(steps[0]) if steps.size else 0)


def _buffer_shape(shape: Shape) -> Hwc:
    """An image keeps its axes. Vectors lie side by side, unless they are worth striping."""
    *rows, width, depth = (1, 1, *shape)
    if len(shape) == 4 and shape[1:3] == (1, 1):
        rows, width = [], shape[0]
    elif len(shape) > 3:
        return prod(rows), width, depth
    if width * depth > _LONGEST_ROW:
        return prod(rows) * width, 1, depth
    return prod(rows), width, depth


@frozen(eq=False)
class Stored:
    """Stands for the values in memory minus `zero_point`."""

    storage: LazyBuffer
    offset: int
    axes: tuple[Axis, ...]
    signed: bool = True
    zero_point: int = 0

    @classmethod
    def dense(
        cls,
        name: str,
        shape: Shape,
        itemsize: int,
        data: Array | None = None,
        takes_zero_point: bool = False,
    ) -> "Stored":
        storage = LazyBuffer(name, _buffer_shape(shape), itemsize, data, takes_zero_point)
        axes = (StridedAxis(size, prod(shape[axis + 1 :])) for axis, size in enumerate(shape))
        return cls(storage, 0, tuple(axes))

    @cached_property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def itemsize(self) -> int:
        return self.storage.itemsize

    @property
    def limits(self) -> Bounds:
        """What the memory can hold."""
        return type_bounds(self.itemsize, self.signed)

    @property
    def is_strided(self) -> bool:
        return all(isinstance(axis, StridedAxis) for axis in self.axes)

    @property
    def strides(self) -> Shape:
        return tuple(axis.stride for axis in self.axes if isinstance(axis, StridedAxis))

    @property
    def has_channels(self) -> bool:
        """Whether the last axis is contiguous, as the hardware's channels are."""
        last = self.axes[-1] if self.axes else StridedAxis(1, 1)
        return isinstance(last, StridedAxis) and (last.size == 1 or last.stride == 1)

    @property
    def is_packed(self) -> bool:
        return self.is_strided and self.has_channels

    @property
    def contiguous_axis(self) -> int | None:
        """Of a strided tensor, the axis whose elements are neighbours in memory."""
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        return next((axis for axis, (size, stride) in axes if size > 1 and stride == 1), None)

    def minus(self, amount: int) -> "Stored | None":
        """The same memory with a higher zero point, if the hardware can take it."""
        if not amount:
            return self
        zero_point = self.zero_point + amount
        if not (self.storage.takes_zero_point and within((zero_point, zero_point), self.limits)):
            return None
        return replace(self, zero_point=zero_point)

    def values(self) -> Array | None:
        """The contents of a constant."""
        if self.storage.data is None:
            return None
        places = reduce(np.add.outer, map(positions, self.axes), np.array(self.offset))
        data = self.storage.data.reshape(-1).view(f"{'i' if self.signed else 'u'}{self.itemsize}")
        return np.asarray(data[places].astype(np.int64) - self.zero_point)

    def over(self, axes: Sequence[Axis], shift: int = 0) -> "Stored":
        """Other positions of the same memory."""
        return Stored(self.storage, self.offset + shift, tuple(axes), self.signed, self.zero_point)

    def take(self, axis: int, indices: range | Array) -> "Stored":
        axes = list(self.axes)
        old = axes[axis]
        if isinstance(old, StridedAxis) and isinstance(indices, range):
            axes[axis] = StridedAxis(len(indices), old.stride * indices.step)
            return self.over(axes, old.stride * indices.start)
        offsets = positions(old)[np.asarray(indices)]
        axes[axis] = _axis(offsets)
        return self.over(axes, int(offsets[0]))

    def flipped(self, axis: int) -> "Stored":
        return self.take(axis, range(self.shape[axis])[::-1])

    def transpose(self, order: Sequence[int]) -> "Stored":
        return self.over([self.axes[axis] for axis in order])

    def broadcast(self, shape: Shape) -> "Stored":
        axes = [StridedAxis(1, 0)] * (len(shape) - len(self.axes)) + list(self.axes)
        pairs = zip(axes, shape, strict=True)
        return self.over(
            [axis if axis.size == size else StridedAxis(size, 0) for axis, size in pairs]
        )

    def reshape(self, shape: Shape) -> "Stored | None":
        """None if the new axes are not independent of each other."""
        old = (axis for axis in self.axes if axis.size > 1)
        axes: list[Axis] = []
        rest: Axis = StridedAxis(1, 0)
        for size in shape:
            while rest.size % size:
                rest = _merge(rest, next(old))
            parts = _split(rest, size)
            if parts is None:
                return None
            axes.append(parts[0])
            rest = parts[1]
        return self.over(axes)

    def split(self, shape: Shape) -> "Stored":
        """A reshape that is known to be possible."""
        result = self.reshape(shape)
        assert result is not None
        return result

    def factored(self) -> "Stored":
        """The same elements in the same order, with uneven axes split into even ones."""
        return self.over([part for axis in self.axes for part in _factors(axis)])

    def halved(self) -> "Stored | None":
        """The map of which this one repeats every pixel 2x2."""
        if len(self.axes) < 3 or not self.has_channels:
            return None
        result = self
        for axis in (-3, -2):
            offsets = positions(self.axes[axis])
            if offsets.size % 2 or (offsets[::2] != offsets[1::2]).any():
                return None
            result = result.take(axis, range(0, offsets.size, 2))
        return result

    def images(self) -> Iterator["Stored"]:
        """The feature maps that the last three axes hold."""
        for shifts in product(*(positions(axis).tolist() for axis in self.axes[:-3])):
            yield self.over(self.axes[-3:], sum(shifts))

    def view(self) -> View:
        """Of a strided tensor with three axes."""
        buffer = self.storage.buffer
        height, width, depth = self.shape
        y, x, c = self.strides
        x = x if width > 1 else buffer.strides[1]
        y = y if height > 1 else buffer.strides[0]
        shape = (height, width, depth)
        return View(
            buffer, shape, self.offset, (y, x), self.signed, self.zero_point, c if depth > 1 else 1
        )


def _merge(outer: Axis, inner: Axis) -> Axis:
    if outer.size == 1:
        return inner
    if (
        isinstance(inner, StridedAxis)
        and isinstance(outer, StridedAxis)
        and outer.stride == inner.size * inner.stride
    ):
        return StridedAxis(outer.size * inner.size, inner.stride)
    return np.add.outer(positions(outer), positions(inner)).reshape(-1)


def _split(axis: Axis, size: int) -> tuple[Axis, Axis] | None:
    """An outer axis of `size` and the inner one that goes with it."""
    rest = axis.size // size
    if isinstance(axis, StridedAxis):
        return StridedAxis(size, axis.stride * rest), StridedAxis(rest, axis.stride)
    grid = axis.reshape(size, rest)
    if (grid - grid[:, :1] != grid[0]).any():
        return None
    return _axis(grid[:, 0]), _axis(grid[0])


def _factors(axis: Axis) -> list[Axis]:
    if isinstance(axis, StridedAxis):
        return [axis]
    steps = np.diff(axis)
    first_run = int(np.argmax(steps != steps[0])) + 1
    parts = None if axis.size % first_run else _split(axis, axis.size // first_run)
    return [axis] if parts is None else [*_factors(parts[0]), parts[1]]


def progressions(offsets: Array) -> list[range]:
    """Few sets of evenly spaced indices, in each of which the offsets are evenly spaced."""
    count = len(offsets)
    period = min(
        range(1, min(count // 2, _LONGEST_PERIOD) + 1),
        key=lambda step: step + np.count_nonzero(np.diff(offsets[step:] - offsets[:-step])),
        default=1,
    )
    return [
        range(count)[phase::period][start:stop]
        for phase in range(period)
        for start, stop in even_stretches(offsets[phase::period])
    ]


def even_stretches(*sequences: Array) -> Iterator[tuple[int, int]]:
    """Cuts sequences of one length wherever the step of any of them changes."""
    steps = np.diff(sequences).T.tolist()
    start = 0
    while start <= len(steps):
        last = start
        while last < len(steps) and steps[last] == steps[start]:
            last += 1
        yield start, last + 1
        start = last + 1
