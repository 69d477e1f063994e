"""Rewrites operations that read one element at several positions of a feature map.

Tiles, broadcasts and sliding windows are views with a stride of 0 or with overlapping pixels.
The address formula allows both, but no stream of Arm's has either, so none is emitted.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.hw.blocks import ceil_div
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.operations import Buffer, Elementwise, Hwc, Operation, Pool, View, Windowed

_FEW_PARTS, _MOST_PARTS = 4, 256
"""Readers of one repeated row: fewer need a longer copy of it, more need more commands."""
_WORTHWHILE_ELEMENTS = 256
"""An operation on this many takes about as long to run as to start."""
_SMALL_CONSTANT_BYTES = 1024
"""Up to this size, writing the repeats out in flash costs less than more operations."""
_ZERO = View.whole(Buffer("constant", (1, 1, 1), 4, np.zeros((1, 1, 1), np.int32)))


def without_aliasing(operation: Operation) -> Iterator[Operation]:
    for name, view in zip(("ifm", "ifm2"), operation.reads, strict=False):
        for axis in (0, 1):
            if _period(view, axis) > 1:
                for part in _separated(operation, name, axis):
                    yield from without_aliasing(part)
                return
    yield operation


def _period(view: View, axis: int) -> int:
    """How many steps along an axis it takes to leave a pixel behind."""
    size, stride = view.shape[axis], abs(view.strides[axis])
    return min(size, ceil_div(view.shape[2], stride)) if stride else size


def _separated(operation: Operation, name: str, axis: int) -> Iterator[Operation]:
    """Operations with the same result, each with less aliasing in the operand called `name`."""
    view: View = getattr(operation, name)
    size = view.shape[axis]

    def reading(part: Operation, operand: View) -> Operation:
        return replace(part, **{name: operand})  # type: ignore[arg-type]

    repeats = _repeats(operation.ofm.shape, axis)
    is_small = prod(view.shape) * view.buffer.itemsize <= _SMALL_CONSTANT_BYTES
    if view.buffer.data is not None and is_small:
        yield reading(operation, _written_out(view, view.buffer.data))
    elif not _is_pointwise(operation, axis):
        copy, dense = _copied(operation, view)
        yield from (copy, reading(operation, dense))
    elif view.strides[axis] or (repeats == 1 and view.buffer.data is None):
        period = _period(view, axis)
        yield from (_part(operation, axis, range(at, size, period)) for at in range(period))
    else:  # Even one row of a constant is copied, so that no part has to fetch it from flash.
        copy, dense = _copied(operation, _take(view, axis, range(repeats)))
        yield copy
        for indices in _shares(size, repeats, axis):
            part = _part(operation, axis, indices)
            yield reading(part, _take(dense, axis, range(len(indices))))


def _is_pointwise(operation: Operation, axis: int) -> bool:
    """Whether, along an axis, each output reads just the input at its own position."""
    if axis == 1 and operation.ofm.channel_stride != 1:
        return False  # A transposed result needs all its columns side by side.
    if not isinstance(operation, Windowed):
        return isinstance(operation, Elementwise)
    window = operation.window
    is_plain = window.kernel[axis] == window.stride[axis] == 1 and not window.upscale
    return is_plain and operation.ifm.shape[axis] == operation.ofm.shape[axis]


def _repeats(shape: Hwc, axis: int) -> int:
    """How many copies of a repeated row or column to lay side by side, for each part to read."""
    size = shape[axis]
    worthwhile = ceil_div(_WORTHWHILE_ELEMENTS * size, prod(shape))
    return int(np.clip(worthwhile, ceil_div(size, _MOST_PARTS), ceil_div(size, _FEW_PARTS)))


def _shares(size: int, most: int, axis: int) -> list[range]:
    """Rows are dealt in turn, so that parts can be striped together. Columns stay in runs."""
    count = ceil_div(size, most)
    if axis == 0:
        return [range(at, size, count) for at in range(count)]
    return [range(size)[at : at + most] for at in range(0, size, most)]


def _part(operation: Operation, axis: int, indices: range) -> Operation:
    ifm, ofm = (_take(view, axis, indices) for view in (operation.ifm, operation.ofm))
    part = replace(operation, ifm=ifm, ofm=ofm)
    if part.ifm2 and part.ifm2.shape[axis] > 1:
        return replace(part, ifm2=_take(part.ifm2, axis, indices))
    return part


def _take(view: View, axis: int, indices: range) -> View:
    (height, width, depth), (down, across) = view.shape, view.strides
    offset = view.offset + indices.start * view.strides[axis]
    stride = view.strides[axis] * indices.step if len(indices) > 1 else view.buffer.strides[axis]
    if axis == 0:
        height, down = len(indices), stride
    else:
        width, across = len(indices), stride
    return replace(view, shape=(height, width, depth), offset=offset, strides=(down, across))


def _written_out(view: View, data: Array) -> View:
    y, x, c = np.indices(view.shape, sparse=True)
    values = data.reshape(-1)[view.offset + y * view.strides[0] + x * view.strides[1] + c]
    buffer = replace(view.buffer, shape=view.shape, data=values)
    return View.whole(buffer, view.signed, view.zero_point)


def _copied(reader: Operation, view: View) -> tuple[Operation, View]:
    """An operation that copies a view's bits to a buffer of their own, and the view of that."""
    name = reader.sources[-1] if reader.sources else view.buffer.name
    buffer = Buffer(name, view.shape, view.buffer.itemsize)
    ifm, ofm = replace(view, signed=True, zero_point=0), View.whole(buffer)
    copy: Operation = (
        Elementwise(ifm=ifm, ofm=ofm, kind=Kind.ADD, ifm2=_ZERO)
        if buffer.itemsize == 4
        else Pool(ifm=ifm, ofm=ofm, kind=Kind.SUM_POOL)
    )
    copy = replace(copy, sources=reader.sources, copy_cause="an operand's elements repeat")
    return copy, View.whole(buffer, view.signed, view.zero_point)
