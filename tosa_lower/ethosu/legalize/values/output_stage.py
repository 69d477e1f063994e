"""The pointwise steps that the hardware applies to a result on its way to memory."""

from dataclasses import field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tosa_lower.base.arrays import Array
from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.legalize.values.stored import Bounds, Stored, bounds_of, type_bounds, within
from tosa_lower.ethosu.operations import Activation, Rounding, Scale
from tosa_lower.rescale.scaling import apply_scaling
from tosa_lower.rescale.tables import FRACTION_BITS, round_fraction

INT8, INT16, INT32 = type_bounds(1), type_bounds(2), type_bounds(4)
BYTES = np.arange(INT8[0], INT8[1] + 1)
"""The inputs of an 8-bit table, in the order of its entries."""
_LAST_SINGLE_SHIFT = 31
"""Double rounding differs from single rounding only above this shift."""


def _per_channel(values: ArrayLike) -> Array:
    """One element if all channels agree."""
    array = np.asarray(values, np.int64).reshape(-1)
    return array if array.size == 1 or (array != array[0]).any() else array[:1]


@frozen(eq=False)
class OutputStage:
    """Bias, scale, zero point, clamp and table, in that order. Arrays run along the last axis."""

    bias: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    multiplier: Array = field(default_factory=lambda: np.ones(1, np.int64))
    shift: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    double: bool = False
    zero_point: int = 0
    clamp: Bounds | None = None
    table: Array | None = None
    """256 results for int8 values, or both ends of 512 segments that interpolate int16 values."""

    @cached_property
    def is_biased(self) -> bool:
        return self.bias.size > 1 or bool(self.bias[0])

    @cached_property
    def is_scaled(self) -> bool:
        return self.multiplier.size + self.shift.size > 2 or self.scale != (1, 0)

    @property
    def is_uniform(self) -> bool:
        return self.bias.size == self.multiplier.size == self.shift.size == 1

    @property
    def is_linear(self) -> bool:
        return self.clamp is None and self.table is None

    @property
    def is_identity(self) -> bool:
        return self.is_linear and not (self.is_biased or self.is_scaled or self.zero_point)

    @property
    def scale(self) -> Scale:
        """Of the first channel."""
        return Scale(int(self.multiplier[0]), int(self.shift[0]))

    @property
    def rounding(self) -> Rounding:
        return Rounding.DOUBLE if self.double else Rounding.NATURAL

    @property
    def head(self) -> "OutputStage":
        """The bias and the scale."""
        return OutputStage(self.bias, self.multiplier, self.shift, self.double)

    @property
    def tail(self) -> "OutputStage":
        """What follows the scale."""
        return replace(adding(self.zero_point), clamp=self.clamp, table=self.table)

    def channels(self, indices: range | Array) -> "OutputStage":
        bias, multiplier, shift = (
            _per_channel(array[indices]) if array.size > 1 else array
            for array in (self.bias, self.multiplier, self.shift)
        )
        return replace(self, bias=bias, multiplier=multiplier, shift=shift)

    def unbiased(self) -> "OutputStage | None":
        """The same function for an operation that has no bias."""
        if not self.is_biased:
            return self
        if self.is_scaled or not self.is_uniform:
            return None
        return replace(self, bias=IDENTITY.bias, zero_point=self.zero_point + int(self.bias[0]))

    def apply(self, values: Array) -> Array:
        values = values + self.bias
        if self.is_scaled:
            values = apply_scaling(values, self.multiplier, self.shift, self.double)
        values = values + self.zero_point
        if self.clamp:
            values = values.clip(*self.clamp)
        if self.table is None:
            return values
        if self.table.size == BYTES.size:
            return np.asarray(self.table[values.clip(*INT8) - INT8[0]])
        segment, fraction = np.divmod(values.clip(*INT16) - INT16[0], 1 << FRACTION_BITS)
        start, end = self.table[segment, 0], self.table[segment, 1]
        return round_fraction((start << FRACTION_BITS) + (end - start) * fraction)

    def bounds(self, inputs: Bounds) -> Bounds:
        if self.table is not None:
            return bounds_of(self.table)
        if self.is_identity:
            return inputs
        return bounds_of(self.apply(np.array(inputs)[:, None]))

    def tightened(self, inputs: Bounds) -> "OutputStage":
        """The same function of values within `inputs`, without the steps that they do not need."""
        if self.is_linear:
            return self
        linear = replace(self, clamp=None, table=None)
        reached = linear.bounds(inputs)
        if self.table is None or self.table.size > BYTES.size:
            needed = self.clamp and not within(reached, self.clamp)
            return self if needed else replace(self, clamp=None)
        low, high = np.clip(reached, *(self.clamp or INT8)).tolist()
        table = self.table[BYTES.clip(low, high) - INT8[0]]
        amount = _shift_of(table)
        moved = None if amount is None else linear.then(adding(amount))
        if moved is None:
            return replace(self, table=table)
        return replace(moved, clamp=bounds_of(table)).tightened(inputs)

    def then(self, after: "OutputStage") -> "OutputStage | None":
        """Both as one stage, if the order of the steps allows it."""
        if self.is_identity or after.is_identity:
            return after if self.is_identity else self
        if self.table is not None:
            if self.table.size > BYTES.size or not after.is_uniform:
                return None
            return replace(self, table=after.apply(self.table))
        stage = self._plus(after.bias)
        if stage and after.is_scaled:
            stage = stage._times(after)
        stage = stage and stage._plus(np.array([after.zero_point]))
        if stage is None:
            return None
        clamp = stage.clamp or after.clamp
        if stage.clamp and after.clamp:
            clamp = bounds_of(np.clip(stage.clamp, *after.clamp))
        return replace(stage, clamp=clamp, table=after.table)

    def _plus(self, amount: Array) -> "OutputStage | None":
        if not amount.any():
            return self
        if amount.size > 1 and (self.is_scaled or self.clamp):
            return None
        first = int(amount[0])
        clamp = self.clamp and (self.clamp[0] + first, self.clamp[1] + first)
        if self.is_scaled:
            stage = replace(self, zero_point=self.zero_point + first, clamp=clamp)
        else:
            stage = replace(self, bias=_per_channel(self.bias + amount), clamp=clamp)
        total = np.array(stage.zero_point) if self.is_scaled else stage.bias
        return stage if within(bounds_of(total), INT32) else None

    def _times(self, after: "OutputStage") -> "OutputStage | None":
        if self.clamp or self.zero_point:
            return None
        if not self.is_scaled:
            return replace(after.head, bias=self.bias)
        if self.shift.any() or after.double or not (self.is_uniform and after.is_uniform):
            return None
        both = scaled(self.scale.multiplier * after.scale.multiplier, after.shift)
        return replace(both, bias=self.bias) if both.scale.multiplier <= INT32[1] else None


IDENTITY = OutputStage()


def adding(amount: ArrayLike) -> OutputStage:
    return OutputStage(bias=_per_channel(amount))


def clamping(low: int, high: int) -> OutputStage:
    return OutputStage(clamp=(low, high))


def lookup(table: ArrayLike) -> OutputStage:
    """Also takes the 513 knots of TOSA's int16 table."""
    values = np.asarray(table, np.int64)
    are_knots = values.ndim == 1 and values.size > BYTES.size
    return OutputStage(table=np.column_stack((values[:-1], values[1:])) if are_knots else values)


def scaled(multiplier: ArrayLike, shift: ArrayLike = 0, double: bool = False) -> OutputStage:
    """A single scale is put in lowest terms, so that gains and plain shifts show as such."""
    multipliers, shifts = _per_channel(multiplier), _per_channel(shift)
    double = double and int(shifts.max()) > _LAST_SINGLE_SHIFT
    if multipliers.size == shifts.size == 1 and not double and (value := int(multipliers[0])):
        twos = min(_trailing_zeros(value), int(shifts[0]))
        multipliers, shifts = multipliers >> twos, shifts - twos
    return OutputStage(multiplier=multipliers, shift=shifts, double=double)


def _trailing_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1


def rescaling(
    scale: OutputStage, input_zero: int, output_zero: int, clamp: Bounds | None
) -> OutputStage:
    if not scale.is_scaled:
        return replace(adding(output_zero - input_zero), clamp=clamp)
    return replace(scale, bias=np.array([-input_zero]), zero_point=output_zero, clamp=clamp)


def _shift_of(table: Array) -> int | None:
    """The amount that a table adds, if it does nothing else but clamp."""
    low, high = bounds_of(table)
    first = int(np.argmax(table > low))
    amount = int(table[first] - BYTES[first])
    return amount if low < high and ((BYTES + amount).clip(low, high) == table).all() else None


class Destination(NamedTuple):
    """Where an operation writes, with its zero point, and how it ends."""

    ofm: Stored
    activation: Activation


def output(stage: OutputStage, place: Stored) -> Destination | None:
    """What follows the scale, in the hardware's terms. None if one operation cannot do it."""
    if stage.table is not None:
        return _table_output(stage, stage.table, place)
    if place.itemsize >= 4:
        return None if stage.zero_point or stage.clamp else Destination(place, Activation())
    ofm = place.minus(stage.zero_point)
    clamp = bounds_of(np.clip(stage.clamp, *place.limits)) if stage.clamp else place.limits
    return Destination(ofm, Activation(None if clamp == place.limits else clamp)) if ofm else None


def segment_words(stage: OutputStage) -> Array:
    """An int16 table as the NPU holds it: a slope above a base."""
    assert stage.table is not None
    start, end = stage.table.T
    return np.asarray((end - start) << 16 | start & 0xFFFF).astype(np.int32)


def _table_output(stage: OutputStage, table: Array, place: Stored) -> Destination | None:
    if table.size > BYTES.size:
        clamps = stage.clamp and not within(INT16, stage.clamp)
        if place.itemsize != 2 or stage.zero_point or clamps:
            return None
        return Destination(place, Activation(table=segment_words(stage)))
    if place.itemsize == 2 or not within((stage.zero_point, stage.zero_point), INT8):
        return None
    table = table[BYTES.clip(*(stage.clamp or INT8)) - INT8[0]]
    if place.itemsize == 1 and (amount := _shift_of(bits := table & 0xFF)) is not None:
        plain = OutputStage(zero_point=stage.zero_point + amount, clamp=bounds_of(bits))
        if unsigned := output(plain, replace(place, signed=False)):
            return unsigned
    ofm = replace(place, zero_point=stage.zero_point)
    return Destination(ofm, Activation(table=table.astype(f"i{place.itemsize}")))


def as_read(source: Stored, stage: OutputStage) -> Stored | None:
    """The stage's result, if reading with another zero point or signedness gives it."""
    if stage.clamp or stage.is_scaled or not stage.is_uniform:
        return None
    if stage.table is None:
        return source.minus(-int(stage.bias[0]) - stage.zero_point)
    plain = source.itemsize == 1 and source.signed and not source.zero_point
    if not plain or stage.is_biased or stage.zero_point or stage.table.size > BYTES.size:
        return None
    zero_points = (BYTES & 0xFF) - stage.table
    if (zero_points != zero_points[0]).any():
        return None
    return replace(source, signed=False).minus(int(zero_points[0]))
