"""Integer operators that the hardware lacks, from those that it has.

No step here overflows or relies on saturation. Known bounds choose the short form of each.
"""

from typing import NamedTuple

import numpy as np

from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.legalize.elementwise.arithmetic import binary, result_bounds
from tosa_lower.ethosu.legalize.values.output_stage import INT32, clamping
from tosa_lower.ethosu.legalize.values.stored import Bounds, within
from tosa_lower.ethosu.legalize.values.tensors import LazyTensor, bounded, constant
from tosa_lower.tosa.ir import DType

_ROOMY = (-(1 << 30), 1 << 30)
"""A low word within these leaves room for the rests of 2^15 further terms."""


class Int:
    """A tensor in int32 arithmetic. `>>` rounds, as the hardware's shift does."""

    def __init__(self, tensor: LazyTensor) -> None:
        self.tensor = tensor

    @property
    def bounds(self) -> Bounds:
        return self.tensor.bounds

    def like(self, other: "Int | int") -> "Int":
        if isinstance(other, Int):
            return other
        return Int(constant(self.tensor.builder, np.full((1,) * len(self.tensor.shape), other)))

    def apply(self, kind: Kind, other: "Int | int") -> "Int":
        return Int(binary(kind, self.tensor, self.like(other).tensor))

    def can(self, kind: Kind, other: "Int | int") -> bool:
        """Whether the result is sure to fit."""
        return within(result_bounds(kind, self.bounds, self.like(other).bounds), INT32)

    def __add__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.ADD, other)

    def __sub__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.SUB, other)

    def __rsub__(self, other: int) -> "Int":
        return self.like(other) - self

    def __mul__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.MUL, other)

    def __lshift__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.SHL, other)

    def __rshift__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.SHR, other)

    def clip(self, low: int = INT32[0], high: int = INT32[1]) -> "Int":
        return Int(self.tensor.then(clamping(low, high), DType.INT32))

    def known(self, low: int, high: int) -> "Int":
        return Int(bounded(self.tensor, low, high))

    def once(self) -> "Int":
        """For a value with several uses."""
        return Int(self.tensor.shared())


def _halves(x: Int) -> tuple[Int, Int]:
    """`x / 2` rounded down and up."""
    x = x.once()
    up = (x >> 1).once()
    return (x - up).known(x.bounds[0] >> 1, x.bounds[1] >> 1).once(), up


def _lowest_bit(x: Int) -> tuple[Int, Int]:
    """The other bits, and the lowest."""
    down, up = _halves(x)
    return down, (up - down).known(0, 1)


def shift_right(x: Int, amount: Int) -> Int:
    """An arithmetic shift that rounds down."""
    least, most = amount.bounds
    bounds = [value >> shift for value in x.bounds for shift in (least, most)]
    if least == most:
        if not x.can(Kind.SUB, 1 << most >> 1):
            x, most = _halves(x)[0], most - 1
        return ((x - (1 << most >> 1)) >> most).known(min(bounds), max(bounds))
    amount = amount.once()
    if not x.can(Kind.SUB, 1 << most >> 1):
        x, moves = x.once(), amount.clip(high=1).once()
        x, amount = x - (x >> 1) * moves, (amount - moves).known(0, most - 1).once()
    half = amount.like(1 << 30) >> (31 - amount)
    if amount.bounds[0] == 0:
        half = half * amount.clip(high=1)
    return ((x - half) >> amount).known(min(bounds), max(bounds))


def split(x: Int, bits: int) -> tuple[Int, Int]:
    """`x >> bits`, and the rest: the lowest `bits`, fewer than 32, as a signed number."""
    half = 1 << (bits - 1)
    if within(x.bounds, (-half, half - 1)):
        return x.like(0), x
    x = x.once()
    excess = (x >> bits).once()
    if excess.can(Kind.SHL, bits):
        return excess, (x - (excess << bits)).known(-half, half - 1)
    part = (excess << (bits - 1)).once()
    return excess, (x - part - part).known(-half, half - 1)


def wrap(x: Int, bits: int) -> Int:
    return split(x, bits)[1]


def shift_left(x: Int, amount: Int, bits: int) -> Int:
    """Bits that leave the type are lost."""
    if x.can(Kind.SHL, amount):
        return wrap(x << amount, bits) if bits < 32 else x << amount
    if amount.bounds[0] == amount.bounds[1]:
        return wrap(x, bits - amount.bounds[0]) << amount
    x, amount = x.once(), amount.once()
    kept = (32 - amount).clip(high=31).once()
    part = (((x >> kept) * amount.clip(high=1)) << (kept - 1)).once()
    return (x - part - part) << amount


def shift_right_unsigned(x: Int, amount: Int, bits: int) -> Int:
    if x.bounds[0] >= 0:
        return shift_right(x, amount)
    x, amount = x.once(), amount.once()
    sign = x.clip(-1, 0)
    if bits < 32:
        return wrap(shift_right((x - (sign << bits)).known(0, (1 << bits) - 1), amount), bits)
    part = ((sign * amount.clip(high=1)) << (31 - amount)).once()
    return shift_right(x, amount) - part - part


def multiply(a: Int, b: Int) -> Int:
    """The lowest 32 bits of the product."""
    if a.can(Kind.MUL, b):
        return a * b
    for x, other in ((a, b), (b, a)):
        least, most = other.bounds
        if 0 < least == most and most.bit_count() == 1 and _covers(x, other):
            return shift_left(x, x.like(most.bit_length() - 1), 32)
    (a_high, a_low), (b_high, b_low) = split(a, 16), split(b, 16)
    a_low, b_low = a_low.once(), b_low.once()
    low = (a_low * b_low).once()
    carry = shift_right(low, a.like(16)).once()
    crossed = ((a_high, b_low), (b_high, a_low))
    high = sum((wrap(x * y, 16) for x, y in crossed if x.bounds != (0, 0)), carry)
    return (wrap(high, 16) << 16) + (low - (carry << 16)).known(0, 0xFFFF)


class Long(NamedTuple):
    """A number of up to 48 bits: `high * 2**16 + low`."""

    high: Int
    low: Int

    def plus(self, x: Int, shift: int) -> "Long":
        """Adds `x << shift`, for a shift below 16."""
        low, high = (
            end + (each << shift) for end, each in zip(self.low.bounds, x.bounds, strict=True)
        )
        if within((low, high), _ROOMY):
            return Long(self.high, self.low + (x << shift))
        excess, rest = split(x, 16 - shift)
        return Long(self.high + excess, self.low + (rest << shift))

    def narrowed(self) -> Int:
        """A number that is known to fit 32 bits."""
        low = self.low.once()
        carry = shift_right(low, low.like(16)).once()
        return (self.high + carry) * (1 << 16) + (low - (carry << 16)).known(0, 0xFFFF)

    def scaled(self, multiplier: Int | int, shift: int) -> Int:
        """Rounded once, for a multiplier of 15 bits and a result of 30."""
        carry, low = split(self.low, 16)
        digits = [low, *reversed(split(self.high + carry, 16))]
        result = digits.pop(0) * multiplier
        while digits and shift > 16:
            result = shift_right(result, low.like(16)) + digits.pop(0) * multiplier
            shift -= 16
        result >>= shift
        for index, digit in enumerate(digits, 1):
            result += (digit * multiplier) << min(16 * index - shift, 31)
        return result


def difference(a: Int, b: Int) -> Int:
    """A number with the sign of `a - b`."""
    if a.can(Kind.SUB, b):
        return a - b
    (a_rest, a_bit), (b_rest, b_bit) = _lowest_bit(a), _lowest_bit(b)
    return (a_rest - b_rest).clip(-1, 1) * 2 + (a_bit - b_bit)


def _width(x: Int) -> int:
    """How many bits there are below the sign."""
    return max(x.bounds[1], -x.bounds[0] - 1, 0).bit_length()


def bitwise_and(a: Int, b: Int) -> Int:
    for x, mask in ((a, b), (b, a)):
        low, high = mask.bounds
        is_low_bits = 0 <= low == high and (low + 1).bit_count() == 1
        if is_low_bits and _covers(x, mask):
            x, bits = x.once(), low.bit_length()
            return (x - (shift_right(x, x.like(bits)) << bits)).known(0, low)
    width = max(_width(a), _width(b))
    total = a.like(0)
    for bit in range(width):
        (a, a_bit), (b, b_bit) = _lowest_bit(a), _lowest_bit(b)
        total = total + ((a_bit * b_bit) << bit)
    return total + (a.apply(Kind.MAX, b) << width)


def _covers(x: Int, other: Int) -> bool:
    return np.broadcast_shapes(x.tensor.shape, other.tensor.shape) == x.tensor.shape


def divide(a: Int, b: Int) -> Int:
    """Rounds towards zero. Long division, on negative magnitudes so that -2^31 has one."""
    a, b = a.once(), b.once()
    rest, divisor = ((x.clip(high=0) - x.clip(low=0)).known(INT32[0], 0).once() for x in (a, b))
    quotient = a.like(0)
    for bit in reversed(range(min(_width(a) + 1, 32))):
        top = (rest + ((1 << bit >> 1) - 1)) >> bit if bit else rest
        fits = ((divisor - top).clip(-1, 0) + 1).once()
        quotient = quotient - (fits << bit) if bit < 31 else (0 - fits) << bit
        rest = (rest - ((fits * divisor) << bit)).known(INT32[0], 0).once()
    return quotient * (0 - a.clip(-1, 1) * b.clip(-1, 1))
