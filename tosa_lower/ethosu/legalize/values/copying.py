"""Any stored tensor, through any stage, to any strided place: the fallback under every fusion."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from math import prod

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.architecture import Feature
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.legalize.values import kernels, planes
from tosa_lower.ethosu.legalize.values.extremes import wide_extreme
from tosa_lower.ethosu.legalize.values.folding import LANES, fold
from tosa_lower.ethosu.legalize.values.network_builder import NetworkBuilder
from tosa_lower.ethosu.legalize.values.output_stage import (
    BYTES,
    IDENTITY,
    INT8,
    INT16,
    INT32,
    Destination,
    OutputStage,
    adding,
    output,
    scaled,
)
from tosa_lower.ethosu.legalize.values.stored import (
    Stored,
    StridedAxis,
    bounds_of,
    positions,
    progressions,
    within,
)
from tosa_lower.ethosu.operations import Scale, Upscale, Window

_RUNS_A_SHIFT = 4
"""Narrow operations on this many runs of channels cost about as much as a masked MUL and ADD."""
_MOST_PICK_WEIGHTS = 1 << 16
"""A convolution that picks channels has nearly all weights zero, but they still take flash."""
_MOST_PICK_DEPTH, _FEWEST_PICK_PIXELS = 512, 16
"""Its time grows with the depth that it reads, and enough pixels must share each weight."""


def copy(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> None:
    if not source.axes:
        source, place = source.split((1,)), place.split((1,))
    shortcuts = (_upscale, _transpose, _pick_channels) if source.itemsize < 4 else ()
    is_direct = builder.reorders and _has_neighbours(source)
    if not is_direct and any(shortcut(builder, source, stage, place) for shortcut in shortcuts):
        return
    if not stage.is_uniform and not (source.is_packed and place.is_packed):
        _repack(builder, source, stage, place)
    elif not source.is_strided:
        _gather(builder, source, stage, place)
    elif not (_narrow if source.itemsize < 4 else _wide)(builder, source, stage, place):
        _in_steps(builder, source, stage, place)


def copied(builder: NetworkBuilder, source: Stored, stage: OutputStage, itemsize: int) -> Stored:
    place = builder.allocate(source.shape, itemsize)
    copy(builder, source, stage, place)
    return place


def fill(builder: NetworkBuilder, value: int, place: Stored) -> None:
    row = builder.constant(np.full(place.shape[-1], value), place.itemsize)
    copy(builder, row.broadcast(place.shape), IDENTITY, place)


def _has_neighbours(source: Stored) -> bool:
    """Whether some axis can be the channels of an operation that reorders its result."""
    return source.is_strided and any(
        size > 1 and abs(stride) == 1
        for size, stride in zip(source.shape, source.strides, strict=True)
    )


def _repack(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> None:
    """Work by channel needs contiguous channels on both sides."""
    if source.is_packed:
        copy(builder, copied(builder, source, stage, place.itemsize), IDENTITY, place)
    else:
        bits = copied(
            builder, replace(source, signed=True, zero_point=0), IDENTITY, source.itemsize
        )
        copy(
            builder, replace(bits, signed=source.signed, zero_point=source.zero_point), stage, place
        )


def _without_bias(source: Stored, stage: OutputStage) -> tuple[Stored, OutputStage]:
    """Moves a bias into the source's zero point, where it fits."""
    lowered = stage.is_biased and stage.bias.size == 1 and source.minus(-int(stage.bias[0]))
    return (lowered, replace(stage, bias=IDENTITY.bias)) if lowered else (source, stage)


def _narrow(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> bool:
    source, stage = _without_bias(source, stage)
    end = output(stage, place)
    if end is None:
        return False
    has_pools = builder.architecture.has(Feature.GENERAL_POOLS)
    # Without those, only a convolution is known to scale into 32 bits.
    widens = place.itemsize == 4 and stage.is_scaled and stage.table is None
    if stage.is_uniform and not stage.is_biased and (has_pools or not widens):
        kernels.move(builder, source, stage, end)
        return True
    for ifm, ofm, channels in _by_channel(builder, source, stage, end):
        if has_pools:
            kernels.average(builder, ifm, ofm, Window(), channels, end)
        else:
            ones = builder.shared(np.ones((ofm.shape[-1], 1, 1, 1), np.int8))
            kernels.convolution(builder, ifm, ofm, Window(), ones, True, channels, end)
    return True


def _by_channel(
    builder: NetworkBuilder, source: Stored, stage: OutputStage, end: Destination
) -> Iterator[tuple[Stored, Stored, OutputStage]]:
    """The IFM, OFM and stage of each operation that a copy with scale records takes."""
    reorders = builder.reorders and stage.is_uniform
    for ofm, ifm in fold([end.ofm, source], not stage.is_uniform, reorders):
        if wide := kernels.in_whole_bricks(builder, ifm, ofm):
            yield wide.ifm, wide.ofm, stage.channels(wide.channels)
            continue
        depth = ofm.shape[-1]
        for start in range(0, depth, limits.DIMENSION):
            part = range(depth)[start : start + limits.DIMENSION]
            yield ifm.take(-1, part), ofm.take(-1, part), stage.channels(part)


def _load_sums(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> bool:
    """Sums of 32 or 64 bits through the accumulators, which give each channel its own scale."""
    bits = builder.architecture.limits.multiplier_bits[source.itemsize == 8]
    if stage.multiplier.max() >> bits:  # TOSA has such a multiplier only for 32-bit values.
        source = copied(builder, source, adding(stage.bias), 4)
        stage = replace(stage, bias=IDENTITY.bias)
    if end := output(stage, place):
        for ifm, ofm, channels in _by_channel(builder, source, stage, end):
            kernels.average(builder, ifm, ofm, Window(), channels, end, Kind.NULL_POOL)
    return end is not None


def _wide(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> bool:
    """The U55 ignores the multiplier of a 32-bit operation, so that is the second operand."""
    has_pools = builder.architecture.has(Feature.GENERAL_POOLS)
    if has_pools and (source.itemsize == 8 or not stage.is_uniform):
        return _load_sums(builder, source, stage, place)
    end = output(stage, place)
    multiplies = not has_pools and (stage.multiplier != 1).any()
    if end is None or stage.shift.size > 1 or (multiplies and stage.is_biased):
        return False
    kind, operand = (Kind.MUL, stage.multiplier) if multiplies else (Kind.ADD, stage.bias)
    scale = Scale(1, stage.scale.shift) if multiplies else stage.scale
    second = builder.constant(operand, 4)
    kernels.elementwise(builder, kind, source, second, end, scale=scale, rounding=stage.rounding)
    return True


def _in_steps(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> None:
    """Splits a stage that one operation cannot do."""
    if output(stage, place):
        _scale_in_steps(builder, source, stage, place)
    elif stage.table is not None:
        _look_up_in_steps(builder, source, stage, place)
    elif stage.is_scaled:
        copy(builder, copied(builder, source, stage.head, 4), stage.tail, place)
    elif stage.clamp is None or stage.zero_point:
        moved = replace(stage, bias=stage.bias + stage.zero_point, zero_point=0)
        copy(builder, source, moved, place)
    elif within(stage.clamp, INT16):
        itemsize = 1 if within(stage.clamp, INT8) else 2
        copy(builder, copied(builder, source, stage, itemsize), IDENTITY, place)
    else:
        if source.itemsize != 4 or stage.is_biased:
            source = copied(builder, source, stage.head, 4)
        _clamp_wide(builder, source, bounds_of(np.clip(stage.clamp, *INT32)), place)


def _scale_in_steps(
    builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored
) -> None:
    if stage.is_biased:
        source = copied(builder, source, adding(stage.bias), 4)
        copy(builder, source, replace(stage, bias=IDENTITY.bias), place)
        return
    # One shift serves all channels of an operation. Either take neighbours that share one, or
    # take all channels for each shift, with the others multiplied by zero, and add the results.
    runs = [len(list(run)) for _, run in groupby(stage.shift.tolist())]
    first, *shifts = np.unique(stage.shift).tolist()
    if len(runs) <= _RUNS_A_SHIFT * (len(shifts) + 1):
        for start, stop in pairwise([0, *accumulate(runs)]):
            part = range(start, stop)
            copy(builder, source.take(-1, part), stage.channels(part), place.take(-1, part))
        return

    def product(shift: int) -> Stored:
        only = np.where(stage.shift == shift, stage.multiplier, 0)
        return copied(builder, source, scaled(only, shift, stage.double), 4)

    total = product(first)
    for shift in shifts:
        is_last = shift == shifts[-1]
        end = output(stage, place) if is_last else _plain(builder.allocate(source.shape, 4))
        assert end is not None
        kernels.elementwise(builder, Kind.ADD, total, product(shift), end)
        total = end.ofm


def _look_up_in_steps(
    builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored
) -> None:
    assert stage.table is not None
    index_size = 1 if stage.table.size == BYTES.size else 2
    before = replace(stage, table=None)
    if before.is_identity or (index_size == 1 and place.itemsize == 2):
        copy(builder, copied(builder, source, stage, 4 if index_size == 1 else 2), IDENTITY, place)
    else:
        copy(
            builder,
            copied(builder, source, before, index_size),
            OutputStage(table=stage.table),
            place,
        )


def _clamp_wide(
    builder: NetworkBuilder, source: Stored, clamp: tuple[int, int], place: Stored
) -> None:
    steps = [(Kind.MAX, clamp[0]), (Kind.MIN, clamp[1])]
    steps = [step for step, limit in zip(steps, INT32, strict=True) if step[1] != limit] or steps
    for step in steps:
        result = place if step is steps[-1] else builder.allocate(place.shape, 4)
        wide_extreme(builder, step[0], source, builder.constant(step[1], 4), result)
        source = result


def _plain(place: Stored) -> Destination:
    end = output(IDENTITY, place)
    assert end is not None
    return end


def _upscale(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> bool:
    """Repeats pixels 2x2 as the hardware reads them, as often as it takes."""
    if source.is_strided or not place.is_packed or max(place.shape) > limits.DIMENSION:
        return False
    half = source.halved() if builder.architecture.has(Feature.UPSCALING) else None
    if half is None or place.itemsize == 4:
        return False
    half, stage = _without_bias(half, stage)
    end = output(stage, place)
    keeps_type = end is not None and end.ofm.limits == half.limits
    if not (half.is_strided and end and keeps_type and stage.table is None):
        half, stage, end = copied(builder, half, stage, place.itemsize), IDENTITY, _plain(place)
    for ifm, ofm in zip(half.images(), end.ofm.images(), strict=True):
        kernels.average(builder, ifm, ofm, Window(upscale=Upscale.NEAREST), stage, end)
    return True


def channel_span(source: Stored) -> tuple[Stored, Array]:
    """The contiguous channels that hold a tensor's own, and where its own lie among them."""
    offsets = positions(source.axes[-1])
    low, high = bounds_of(offsets)
    return source.over([*source.axes[:-1], StridedAxis(high - low + 1, 1)], low), offsets - low


def pixels_apart(span: Stored) -> int:
    """How many pixels one operation can read, since those that overlap take one each."""
    if not span.is_strided:
        return 0
    axes = zip(span.shape[:-1], span.strides[:-1], strict=True)
    return prod(size for size, stride in axes if abs(stride) >= span.shape[-1])


def _pick_channels(
    builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored
) -> bool:
    """Reorders nearby channels with a convolution, many times faster than one by one."""
    if source.has_channels or not place.is_packed:
        return False
    span, picks = channel_span(source)
    depth, pixels = span.shape[-1], pixels_apart(span)
    pays = picks.size > 2 and pixels >= _FEWEST_PICK_PIXELS + depth // LANES
    end = output(stage, place)
    fits = depth <= _MOST_PICK_DEPTH and picks.size * depth <= _MOST_PICK_WEIGHTS
    if not (pays and fits and end):
        return False
    kernels.pointwise_convolution(
        builder, span, np.eye(depth, dtype=np.int8)[picks], False, stage, end
    )
    return True


def _transpose(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> bool:
    rests = planes.transpose(builder, source, stage, place)
    for rest, its_place in rests:
        if rest.shape[0]:
            copy(builder, rest, stage, its_place)
    return bool(rests)


def _gather(builder: NetworkBuilder, source: Stored, stage: OutputStage, place: Stored) -> None:
    """Copies unevenly spaced elements, an axis at a time, in evenly spaced sets."""
    uneven = [index for index, axis in enumerate(source.axes) if not isinstance(axis, StridedAxis)]
    factored = source.factored()
    if factored.is_strided and (len(uneven) == 1 or 0 not in factored.strides):
        copy(builder, factored, stage, place.split(factored.shape))
        return
    axis = uneven[0]
    offsets = positions(source.axes[axis])
    if len(uneven) > 1:
        distinct, first, order = np.unique(offsets, return_index=True, return_inverse=True)
        if distinct.size < offsets.size:  # Do the other axes while there are fewer elements.
            rest = copied(builder, source.take(axis, first), stage, place.itemsize)
            copy(builder, rest.take(axis, order), IDENTITY, place)
            return
    for indices in progressions(offsets):
        copy(builder, source.take(axis, indices), stage, place.take(axis, indices))
