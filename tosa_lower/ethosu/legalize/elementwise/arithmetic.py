"""Elementwise operations, on narrow operands where that is exact and in 32 bits otherwise."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.architecture import Feature
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.legalize.elementwise.addition import Operand, addition_fields, scaling_each
from tosa_lower.ethosu.legalize.values import kernels
from tosa_lower.ethosu.legalize.values.copying import copied, copy
from tosa_lower.ethosu.legalize.values.extremes import wide_extreme
from tosa_lower.ethosu.legalize.values.network_builder import NetworkBuilder
from tosa_lower.ethosu.legalize.values.output_stage import (
    IDENTITY,
    INT16,
    INT32,
    Destination,
    OutputStage,
    adding,
    as_read,
    clamping,
    output,
    rescaling,
    scaled,
)
from tosa_lower.ethosu.legalize.values.stored import Bounds, Stored, bounds_of, type_bounds, within
from tosa_lower.ethosu.legalize.values.tensors import (
    Computed,
    LazyTensor,
    Work,
    anywhere,
    as_typed,
    widened,
)
from tosa_lower.ethosu.operations import Activation
from tosa_lower.tosa.ir import DType

_SCALED = (Kind.MUL, Kind.ADD, Kind.SUB)
_EXTREMES = (Kind.MIN, Kind.MAX)
_COMPARISONS = (Kind.NE, Kind.GE, Kind.GT)
_FREELY_SCALED = (Kind.ADD, Kind.SUB, *_EXTREMES, *_COMPARISONS)
"""With `Feature.OPERAND_SCALES`: on either narrow operand, and on any result."""


class ShiftedOperand(Computed):
    """A narrow tensor shifted left and then scaled with double rounding, as ADD can for itself."""

    def __init__(self, x: LazyTensor, zero_point: int, left_shift: int, stage: OutputStage) -> None:
        wide = x.shared().then(rescaling(scaled(1 << left_shift), zero_point, 0, None), DType.INT32)
        narrow = narrow_operand(wide)
        self.operand = narrow and Operand(narrow.stored, stage, left_shift)

        def emit(place: Stored, after: OutputStage) -> bool:
            if after.is_identity:
                copy(x.builder, widened(wide), stage, place)
            return after.is_identity

        super().__init__(
            x.builder, Work(x.shape, emit), IDENTITY, DType.INT32, stage.bounds(wide.bounds)
        )

    def shared(self) -> LazyTensor:
        return self


def result_bounds(kind: Kind, a: Bounds, b: Bounds) -> Bounds:
    """Without regard to overflow."""
    if kind in _COMPARISONS:
        return -1, 0
    corners = [_EXACT[kind](x, y) for x, y in product(a, b)]
    return min(corners), max(corners)


_EXACT: dict[Kind, Callable[[int, int], int]] = {
    Kind.MUL: int.__mul__,
    Kind.ADD: int.__add__,
    Kind.SUB: int.__sub__,
    Kind.MIN: min,
    Kind.MAX: max,
    Kind.SHL: int.__lshift__,
    Kind.SHR: lambda a, b: (a + (1 << b >> 1)) >> b,
}


def binary(kind: Kind, a: LazyTensor, b: LazyTensor, *, shift: int = 0) -> LazyTensor:
    """An int32 result that must not overflow, after a rounding `shift` for MUL."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    if not shift:
        orders = [(a, b)] if kind in (Kind.SUB, Kind.SHL, Kind.SHR) else [(a, b), (b, a)]
        for x, other in orders:
            if x.shape == shape and (step := _as_step(kind, x, other)):
                return x.then(step, DType.INT32)
    a, b = a.shared(), b.shared()
    bounds = result_bounds(Kind.SHR, result_bounds(kind, a.bounds, b.bounds), (shift, shift))

    def emit(place: Stored, stage: OutputStage) -> bool:
        lacks_wide = kind in _EXTREMES and not a.builder.architecture.has(Feature.WIDE_EXTREMES)
        otherwise = _emit_extreme if lacks_wide else _emit_wide
        return _emit_narrow(kind, a, b, place, stage) or otherwise(kind, a, b, place, stage)

    work = Work(shape, emit, reorders=anywhere)
    return Computed(a.builder, work, scaled(1, shift), DType.INT32, bounds)


def unary(kind: Kind, x: LazyTensor, bounds: Bounds) -> LazyTensor:
    """ABS or CLZ."""
    x = x.shared()

    def emit(place: Stored, stage: OutputStage) -> bool:
        end = output(stage, place)
        if end is None or not stage.is_identity or place.itemsize < 4:
            return False
        kernels.elementwise(x.builder, kind, widened(x), None, end)
        return True

    return Computed(x.builder, Work(x.shape, emit), IDENTITY, DType.INT32, bounds)


def _as_step(kind: Kind, x: LazyTensor, other: LazyTensor) -> OutputStage | None:
    """Work with a small constant as a step of the stage, which `x`'s own work may absorb."""
    by_channel = all(size == 1 for size in other.shape[:-1])
    values = other.constant() if by_channel else None
    if values is None:
        return None
    low, high = bounds_of(values)
    takes_bias = low == high or not (isinstance(x, Computed) and x.stage.is_scaled)
    if kind in (Kind.ADD, Kind.SUB) and takes_bias and low > INT32[0]:
        return adding(values if kind is Kind.ADD else -values)
    if low != high:
        return None
    if kind in _EXTREMES:
        return clamping(INT32[0], low) if kind is Kind.MIN else clamping(low, INT32[1])
    if kind is Kind.SHR and 0 <= low <= limits.ELEMENT_SHIFT:
        return scaled(1, low)
    if kind is Kind.SHL and 0 <= low < limits.ELEMENT_SHIFT:
        return scaled(1 << low)
    return IDENTITY if kind is Kind.MUL and low == 1 else None


def _narrow_operands(a: LazyTensor, b: LazyTensor) -> tuple[Operand, Operand] | None:
    """Both as functions of elements of one size below 32 bits."""
    found = [narrow_operand(a), narrow_operand(b)]
    itemsize = max((each.stored.itemsize for each in found if each), default=0)
    if not itemsize:
        return None
    first, second = (
        each or _narrow_constant(tensor, itemsize)
        for each, tensor in zip(found, (a, b), strict=True)
    )
    return (first, second) if first and second else None


def narrow_operand(x: LazyTensor) -> Operand | None:
    if isinstance(x, ShiftedOperand):
        return x.operand
    if not (isinstance(x, Computed) and isinstance(x.source, Stored)) or x.source.itemsize == 4:
        return None
    if not x.stage.is_uniform:
        return None
    lowered = as_read(x.source, adding(x.stage.bias))
    return Operand(lowered, replace(x.stage, bias=IDENTITY.bias)) if lowered else None


def _narrow_constant(x: LazyTensor, itemsize: int) -> Operand | None:
    for size, signed in product(range(itemsize, 3), (True, False)):
        if within(x.bounds, type_bounds(size, signed)) and (values := x.constant()) is not None:
            zero_point = 0 if signed else type_bounds(size)[0]
            stored = x.builder.constant(values.astype(np.int64) + zero_point, size)
            if lowered := stored.minus(zero_point):
                return Operand(lowered, IDENTITY)
    return None


def _takes_one_lane(operand: Stored, builder: NetworkBuilder) -> bool:
    """Whether its channels lie apart, so that a transposing copy would be faster than using it."""
    return not (builder.reorders or operand.has_channels or operand.strides[-1] == 0)


def _alike(x: LazyTensor, a: Stored, b: Stored) -> list[Stored]:
    """Both strided and of one type."""
    itemsize = max(a.itemsize, b.itemsize)

    def convert(stored: Stored) -> Stored:
        if stored.itemsize < itemsize:
            with x.builder.copying("the operands differ in element size"):
                return copied(x.builder, stored, IDENTITY, itemsize)
        if stored.is_strided and not _takes_one_lane(stored, x.builder):
            return stored
        with x.builder.copying("an operand is not evenly spaced, or not in the result's order"):
            bits = copied(x.builder, replace(stored, signed=True, zero_point=0), IDENTITY, itemsize)
        return replace(bits, signed=stored.signed, zero_point=stored.zero_point)

    operands = [convert(a), convert(b)]
    if operands[0].signed == operands[1].signed:
        return operands
    cheaper = min(operands, key=lambda each: (each.storage.data is None, prod(each.shape)))
    zero_point = cheaper.zero_point + (128 if cheaper.signed else -128)
    flipped = kernels.recoded(x.builder, cheaper, 1, not cheaper.signed, zero_point)
    return [flipped if each is cheaper else each for each in operands]


def _emit_narrow(
    kind: Kind, a: LazyTensor, b: LazyTensor, place: Stored, stage: OutputStage
) -> bool:
    plain = stage.unbiased()
    operands = _narrow_operands(a, b)
    end = plain and output(plain, place)
    if not (plain and plain.is_uniform and operands and end):
        return False
    first, second = operands
    unscaled = first.stage.is_identity and second.stage.is_identity
    scales_freely = a.builder.architecture.has(Feature.OPERAND_SCALES)
    if kind in _FREELY_SCALED and scales_freely:
        fields = scaling_each(first, second, plain)
    elif kind in (Kind.ADD, Kind.SUB):
        fields = addition_fields(first, second, kind is Kind.SUB, plain, place.itemsize == 4)
    elif (
        kind is Kind.MUL
        and unscaled
        and (scales_freely or place.itemsize < 4 or plain.scale.multiplier == 1)
    ):
        fields = {"scale": plain.scale, "rounding": plain.rounding}
    elif kind in _EXTREMES and unscaled and not plain.is_scaled:
        maps = (first.stored, second.stored, end.ofm)
        alike = {(each.zero_point, each.signed, each.itemsize) for each in maps}
        fields = {} if alike == {(0, True, place.itemsize)} else None
    else:
        fields = None
    if fields is None:
        return False
    x, y = _alike(a, first.stored, second.stored)
    kernels.elementwise(a.builder, kind, x, y, end, **fields)
    return True


def _emit_extreme(
    kind: Kind, a: LazyTensor, b: LazyTensor, place: Stored, stage: OutputStage
) -> bool:
    """Where MIN and MAX take only narrow operands of one type, and these are not yet such."""
    builder = a.builder
    if within(a.bounds, INT16) and within(b.bounds, INT16):
        x, y = (as_typed(each, strided=True, itemsize=2) for each in (a, b))
        is_direct = stage.is_identity and place.itemsize == 2
        result = place if is_direct else builder.allocate(place.shape, 2)
        kernels.elementwise(builder, kind, x, y, Destination(result, Activation()))
        if not is_direct:
            copy(builder, result, stage, place)
        return True
    if is_bare := stage.is_identity and place.itemsize == 4:
        wide_extreme(builder, kind, widened(a), widened(b), place)
    return is_bare


def _emit_wide(kind: Kind, a: LazyTensor, b: LazyTensor, place: Stored, stage: OutputStage) -> bool:
    """The U55 ignores the scale's multiplier here and only shifts, as the U85 does for MUL."""
    plain = stage.unbiased()
    end = plain and output(plain, place)
    if not (plain and end and plain.is_uniform):
        return False
    if not (kind in _FREELY_SCALED and a.builder.architecture.has(Feature.OPERAND_SCALES)):
        narrows = kind is Kind.SHR and not plain.is_scaled
        is_bare = plain.is_identity and place.itemsize == 4
        if plain.scale.multiplier != 1 or not (kind in _SCALED or narrows or is_bare):
            return False
    x, y = widened(a), widened(b)
    kernels.elementwise(a.builder, kind, x, y, end, scale=plain.scale, rounding=plain.rounding)
    return True
