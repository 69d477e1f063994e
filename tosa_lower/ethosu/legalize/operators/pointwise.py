"""The elementwise operators."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.hw.architecture import Feature
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.legalize.elementwise import integers
from tosa_lower.ethosu.legalize.elementwise.arithmetic import ShiftedOperand, binary, unary
from tosa_lower.ethosu.legalize.elementwise.integers import Int
from tosa_lower.ethosu.legalize.operators.node import Lowering, TosaNode
from tosa_lower.ethosu.legalize.rewrites.evaluate import rescale_stage
from tosa_lower.ethosu.legalize.rewrites.fused import Lookup, NormalisingShift, ShiftedRescale
from tosa_lower.ethosu.legalize.values import kernels
from tosa_lower.ethosu.legalize.values.output_stage import (
    BYTES,
    IDENTITY,
    INT8,
    clamping,
    lookup,
    rescaling,
    scaled,
)
from tosa_lower.ethosu.legalize.values.tensors import LazyTensor, bounded, held, limits_of, packed
from tosa_lower.rescale.tables import FRACTION_BITS
from tosa_lower.tosa.ir import DType

_FLIP_SIGN_BIT = lookup((BYTES & 0xFF) - 128)
"""Between a byte's unsigned value less 128 and its bits. It vanishes into a map's signedness."""


def rescale(node: TosaNode) -> LazyTensor:
    """Unsigned values are held less half their range, which makes them signed.

    Only a plain copy may read or write uint16.
    """
    x = node.tensor()
    if node["input_unsigned"] and x.itemsize == 1:
        x = x.then(_FLIP_SIGN_BIT)
    elif node["input_unsigned"]:
        bits = x.laid_out(
            lambda each: each.is_strided and not each.zero_point and each.itemsize == 2
        )
        unsigned = replace(bits, signed=False, zero_point=1 << 15)
        x = held(x.builder, kernels.recoded(x.builder, unsigned, 2, True, 0), x.dtype)
    stage = rescale_stage(node.operator, [node.data(index) for index in range(1, 5)])
    if not node["output_unsigned"]:
        return x.then(stage, node.dtype)
    if node.dtype is DType.INT8:
        return x.then(stage, node.dtype).then(_FLIP_SIGN_BIT)
    unsigned = kernels.recoded(x.builder, packed(x.then(stage, node.dtype)), 2, False, 1 << 15)
    return held(x.builder, replace(unsigned, signed=True, zero_point=0), node.dtype)


def shifted_rescale(operator: ShiftedRescale, x: LazyTensor) -> LazyTensor:
    zero_point, shift, stage = operator.zero_point, operator.shift, operator.stage
    if stage.double:
        return ShiftedOperand(x, zero_point, shift, stage)
    return x.then(rescaling(scaled(1 << shift), zero_point, 0, None), DType.INT32).then(stage)


def look_up(operator: Lookup, x: LazyTensor) -> LazyTensor:
    table, dtype = operator.table, operator.output.dtype
    if dtype.bits > 8 and table.size == BYTES.size and _is_nearly_linear(table):
        x = x.shared()  # An ADD may scale it for itself.
    return x.then(lookup(table), dtype)


def _is_nearly_linear(table: Array) -> bool:
    return bool(np.abs(np.diff(table, 2)).max() <= 2)


def table(node: TosaNode) -> LazyTensor:
    """An int16 table without the RESCALE after it. The hardware's is exact only at the knots."""
    x, knots = Int(node.tensor()).once(), node.data(1)
    knot = integers.shift_right(x, x.like(FRACTION_BITS)) * (1 << FRACTION_BITS)
    index = knot.tensor.then(IDENTITY, DType.INT16).shared()
    base, following = (
        Int(index.then(lookup(entries))).once() for entries in (knots, [*knots[1:], knots[-1]])
    )
    fraction = (x - Int(index)).known(0, (1 << FRACTION_BITS) - 1)
    return (base * (1 << FRACTION_BITS) + (following - base) * fraction).tensor


def cast(node: TosaNode) -> LazyTensor:
    x = node.tensor()
    if node.dtype is DType.BOOL:
        return _test_sign(x, BYTES != 0)
    return _typed(node, integers.wrap(Int(x), node.dtype.bits) if node.dtype.bits < 32 else Int(x))


def _test_sign(x: LazyTensor, outcomes: Array) -> LazyTensor:
    return x.then(clamping(-1, 1), DType.INT8).then(lookup(outcomes), DType.BOOL)


def _typed(node: TosaNode, result: Int) -> LazyTensor:
    return bounded(result.tensor, *limits_of(node.dtype)).then(IDENTITY, node.dtype)


def _arithmetic(function: Callable[..., Int]) -> Lowering:
    """The lowering of an operator that is `function` of its operands."""

    def lower(node: TosaNode) -> LazyTensor:
        operands = (Int(node.tensor(index)) for index in range(len(node.operator.inputs)))
        return _typed(node, function(*operands))

    return lower


def _comparison(outcomes: Array) -> Lowering:
    def lower(node: TosaNode) -> LazyTensor:
        difference = integers.difference(Int(node.tensor(0)), Int(node.tensor(1)))
        return _test_sign(difference.tensor, outcomes)

    return lower


def mul(node: TosaNode) -> LazyTensor:
    a, b = node.tensor(0), node.tensor(1)
    if shift := node.number(2):
        return binary(Kind.MUL, a, b, shift=shift)
    return integers.multiply(Int(a), Int(b)).tensor


def _shift_operands(x: LazyTensor, amount: LazyTensor) -> tuple[Int, Int]:
    """Other amounts have no defined result. The amount's other readers must not assume as much."""
    shape = np.broadcast_shapes(x.shape, amount.shape)
    amount = amount.shared().then(IDENTITY, DType.INT32)
    if x.shape != shape and amount.bounds[0] == amount.bounds[1]:
        x = x.viewed(lambda each: each.broadcast(shape))
    return Int(x), Int(amount).known(0, x.dtype.bits - 1)


def arithmetic_right_shift(node: TosaNode) -> LazyTensor:
    x, amount = _shift_operands(node.tensor(0), node.tensor(1))
    return _typed(node, x >> amount if node["round"] else integers.shift_right(x, amount))


def logical_left_shift(node: TosaNode) -> LazyTensor:
    return _typed(
        node, integers.shift_left(*_shift_operands(node.tensor(0), node.tensor(1)), node.dtype.bits)
    )


def normalising_shift(operator: NormalisingShift, *operands: LazyTensor) -> LazyTensor:
    x, amount = _shift_operands(*operands)
    zeros, amounts = np.arange(32), operator.amounts[:32]
    can_occur = (zeros > 0) | (x.bounds[0] < 0)
    is_defined = (amounts >= 0) & (amounts < 32)
    bits = int((32 - zeros + amounts)[can_occur & is_defined].max(initial=0))
    if bits < 32:
        return (x << amount).known(0, (1 << bits) - 1).tensor
    return integers.shift_left(x, amount, 32).tensor


def logical_right_shift(node: TosaNode) -> LazyTensor:
    return _typed(
        node,
        integers.shift_right_unsigned(
            *_shift_operands(node.tensor(0), node.tensor(1)), node.dtype.bits
        ),
    )


def negate(node: TosaNode) -> LazyTensor:
    result = (node.number(1) + node.number(2) - Int(node.tensor())).tensor
    return (
        result
        if node.dtype is DType.INT32
        else result.then(clamping(*node.dtype.limits), node.dtype)
    )


def absolute(node: TosaNode) -> LazyTensor:
    x = node.tensor()
    bounds = 0, max(map(abs, x.bounds))
    if x.builder.architecture.has(Feature.WIDE_EXTREMES):
        return unary(Kind.ABS, x, bounds)
    value = Int(x).once()
    return (value * value.clip(-1, 1)).known(*bounds).tensor


def leading_zeros(node: TosaNode) -> LazyTensor:
    x = node.tensor()
    low, high = x.bounds
    bounds = (0, 32) if low < 0 else (32 - high.bit_length(), 32 - low.bit_length())
    return unary(Kind.CLZ, x, bounds)


def select(node: TosaNode) -> LazyTensor:
    """Masking with the lowest value is one narrow MIN, with a ceiling as small as the mask."""
    condition, chosen, other = (node.tensor(index) for index in range(3))
    low, high = limits_of(node.dtype)
    for x, fill, keeps in ((chosen, other, BYTES != 0), (other, chosen, BYTES == 0)):
        if node.dtype.bits in (8, 16) and fill.bounds == (low, low) and x.shape == node.shape:
            ceiling = condition.then(lookup(np.where(keeps, INT8[1], INT8[0])), DType.INT8)
            if node.dtype is DType.INT16:
                stretch = rescaling(scaled(2 << 8), 0, 0, (low, high))
                ceiling = ceiling.shared().then(stretch, node.dtype)
            a, b = (each.at(packed(each)) for each in (x, ceiling))
            return _typed(node, Int(a).apply(Kind.MIN, Int(b)))
    return _arithmetic(_select)(node)


def _select(condition: Int, a: Int, b: Int) -> Int:
    low, high = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    condition = condition.once()
    return (a * condition + b * (1 - condition)).known(low, high)


def _or(a: Int, b: Int) -> Int:
    a, b = a.once(), b.once()
    return a + (b - integers.bitwise_and(a, b))


def _xor(a: Int, b: Int) -> Int:
    a, b = a.once(), b.once()
    both = integers.bitwise_and(a, b).once()
    return (a - both) + (b - both)


LOWERINGS: dict[str, Lowering] = {
    "ABS": absolute,
    "ADD": _arithmetic(Int.__add__),
    "ARITHMETIC_RIGHT_SHIFT": arithmetic_right_shift,
    "BITWISE_AND": _arithmetic(integers.bitwise_and),
    "BITWISE_NOT": _arithmetic(lambda x: -1 - x),
    "BITWISE_OR": _arithmetic(_or),
    "BITWISE_XOR": _arithmetic(_xor),
    "CAST": cast,
    "CLAMP": lambda node: node.tensor().then(clamping(int(node["min_val"]), int(node["max_val"]))),
    "CLZ": leading_zeros,
    "EQUAL": _comparison(BYTES == 0),
    "GREATER": _comparison(BYTES > 0),
    "GREATER_EQUAL": _comparison(BYTES >= 0),
    "INTDIV": _arithmetic(integers.divide),
    "LOGICAL_AND": _arithmetic(lambda a, b: a.apply(Kind.MIN, b)),
    "LOGICAL_LEFT_SHIFT": logical_left_shift,
    "LOGICAL_NOT": _arithmetic(lambda x: 1 - x),
    "LOGICAL_OR": _arithmetic(lambda a, b: a.apply(Kind.MAX, b)),
    "LOGICAL_RIGHT_SHIFT": logical_right_shift,
    "LOGICAL_XOR": _comparison(BYTES != 0),
    "MAXIMUM": _arithmetic(lambda a, b: a.apply(Kind.MAX, b)),
    "MINIMUM": _arithmetic(lambda a, b: a.apply(Kind.MIN, b)),
    "MUL": mul,
    "NEGATE": negate,
    "RESCALE": rescale,
    "SELECT": select,
    "SUB": _arithmetic(Int.__sub__),
    "TABLE": table,
}
