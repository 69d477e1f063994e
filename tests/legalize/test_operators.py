"""Each remaining operator, over the whole range of its types."""

import numpy as np
import pytest

from support.npu_blocks import BOOL, INT8, INT16, INT32, Blocks

INTEGERS = [INT8, INT16, INT32]
SHAPE = (3, 50, 7)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("op", ["BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "MUL"])
def test_bitwise_operators_and_wrapping_products(op, dtype):
    b = Blocks()
    b.check(b.binary(op, b.variable(SHAPE, dtype), b.variable((3, 1, 7), dtype)))


@pytest.mark.parametrize("op", ["EQUAL", "GREATER", "GREATER_EQUAL", "MAXIMUM", "MINIMUM"])
def test_comparisons_whose_difference_overflows(op):
    b = Blocks()
    b.check(b.binary(op, b.variable((1, 60), INT32), b.variable((60, 1), INT32)))


def test_division():
    b = Blocks()
    divisors = b.numbers((40, 1), INT32) >> b.random.integers(0, 31, (40, 1))
    divisors[(divisors == 0) | (divisors == -1)] = 1
    b.check(b.binary("INTDIV", b.variable((1, 40), INT32), b.feed(divisors, INT32)))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("ARITHMETIC_RIGHT_SHIFT", {"round": False}),
        ("ARITHMETIC_RIGHT_SHIFT", {"round": True}),
        ("LOGICAL_LEFT_SHIFT", {}),
        ("LOGICAL_RIGHT_SHIFT", {}),
    ],
)
def test_shifts_by_every_amount(op, attributes, dtype):
    b = Blocks()
    x, amounts = b.variable((1, 60), dtype), b.feed(np.arange(dtype.bits)[:, None], dtype)
    b.check(*(b.binary(op, x, each, **attributes) for each in (amounts, 0, 1, dtype.bits - 1)))


@pytest.mark.parametrize("source", [BOOL, *INTEGERS])
def test_casts_wrap(source):
    b = Blocks()
    x = b.variable(SHAPE, source)
    b.check(*(b.cast(x, dtype) for dtype in (BOOL, *INTEGERS) if dtype is not source))


def test_unary_operators():
    b = Blocks()
    wide, short = b.variable(SHAPE, INT32, (1 - 2**31, 2**31 - 1)), b.variable(SHAPE, INT16)
    results = [b.unary(op, wide) for op in ("ABS", "CLZ", "NEGATE", "BITWISE_NOT")]
    results += [b.unary(op, short) for op in ("NEGATE", "BITWISE_NOT")]
    b.check(*results, b.binary("BITWISE_AND", wide, 255))


@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS])
def test_select(dtype):
    b = Blocks()
    condition = b.unary("LOGICAL_NOT", b.variable((3, 50, 1), BOOL))
    b.check(b.select(condition, b.variable(SHAPE, dtype), b.variable((1, 1, 7), dtype)))


@pytest.mark.parametrize("double_round", [False, True])
@pytest.mark.parametrize("depth", [3, 60])
def test_an_int32_rescale_with_a_shift_for_each_channel(depth, double_round):
    b = Blocks()
    x, real = b.variable((9, depth), INT32, (-(2**20), 2**20)), b.random.uniform(1, 8, depth) / 3e4
    assert len(b.check(b.scale(x, real, output_zp=-4, double_round=double_round))) < 9


def test_an_int16_table_with_its_fraction_bits():
    b = Blocks()
    b.check(b.table(b.variable(SHAPE, INT16), b.numbers(513, INT16, (-16000, 16000))))


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 9, 9, 21), 3),
        ((70, 253), 1),
        ((70, 254), 1),
        ((1, 1000), 1),
        ((40_000,), 0),
        ((1, 24, 5, 4), 1),
        ((2, 300, 3), 1),
        ((2, 3, 1, 2), 2),
    ],
)
def test_argmax_takes_the_first_of_equals(shape, axis, dtype):
    b = Blocks()
    low, high = dtype.limits
    ranges = (low, high), (low, low + 1), (high - 40, high)
    b.check(*(b.argmax(b.variable(shape, dtype, each), axis) for each in ranges))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (1, 2), (0, 2)])
def test_reductions(axes):
    b = Blocks()
    shape = (5, 13, 270)
    extremes = [(op, dtype) for op in ("REDUCE_MAX", "REDUCE_MIN") for dtype in (INT8, INT32)]
    results = [b.reduce(op, b.variable(shape, dtype), *axes) for op, dtype in extremes]
    rare = b.feed(b.random.random(shape) < 0.01, BOOL)
    results += [b.reduce("REDUCE_ANY", rare, *axes)]
    results += [b.reduce("REDUCE_ALL", b.unary("LOGICAL_NOT", rare), *axes)]
    terms = b.variable(shape, INT32, (-9999, 9999)), b.widen(b.variable(shape, INT16))
    b.check(*results, *(b.reduce("REDUCE_SUM", each, *axes) for each in terms))


def test_a_sum_that_fits_only_in_order():
    b = Blocks()
    b.check(b.reduce("REDUCE_SUM", b.feed([[2**31 - 1] * 2, [-(2**31)] * 2] * 2, INT32), 0))


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize(
    ("size", "axis"),
    [
        (5, (4, 2, -1, 1)),
        (3, (16, 2, -7, 7)),
        (1, (12, 2, -5, 5)),
        (4, (14, 3, 0, 0)),
        (23, (3, 13, 2, 0)),
    ],
)
def test_resize(size, axis, dtype):
    b = Blocks()
    x = b.variable((2, size, size, 5), dtype)
    blended = b.scale(b.resize(x, "BILINEAR", axis, axis), 1 / axis[0] ** 2, dtype)
    b.check(blended, b.resize(x, "NEAREST", axis, (3, 1, -1, 1)))


def test_bilinear_weights_too_fine_for_a_convolution():
    b = Blocks()
    b.check(b.resize(b.variable((1, 4, 4, 2)), "BILINEAR", (2047, 900, -5, 7), (3, 2, 0, 0)))


@pytest.mark.parametrize("constant", [None, 0, 1])
def test_matmul(constant):
    b = Blocks()
    shapes = (2, 5, 19), (2, 19, 6)
    operands = [(b.fixed if i == constant else b.variable)(each) for i, each in enumerate(shapes)]
    b.check(b.matmul(*operands, (-128, 17)))


@pytest.mark.parametrize("real", [2.0**-24, 0.77 * 2.0**-22, 0.9 * 2.0**-12])
def test_matmul_with_48_bit_sums(real):
    b = Blocks()
    rows, columns = b.numbers((1, 4, 600), INT16), b.numbers((1, 600, 5), INT16)
    rows[0, 0] = columns[0, :, 0] = -32768
    b.check(b.scale(b.matmul(b.feed(rows, INT16), b.feed(columns, INT16)), real, INT32))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_gather_and_scatter(dtype):
    b = Blocks()
    values, rows = b.variable((2, 9, 4), dtype), np.array([[7, 0, 3], [1, 8, 2]])
    indices = b.feed(rows, INT32)
    scattered = b.op("SCATTER", [values, indices, b.variable((2, 3, 4), dtype)], values.shape)
    b.check(b.gather(values, indices), b.gather(values, b.constant(rows, INT32)), scattered)


@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS])
def test_movement_at_rank_6(dtype):
    b = Blocks()
    x = b.variable((2, 3, 2, 4, 3, 5), dtype)
    b.check(
        b.transpose(x, (5, 0, 3, 1, 4, 2)),
        b.reverse(b.reverse(x, 5), 1),
        b.tile(x, (1, 2, 1, 1, 3, 2)),
        b.pad(x, [(1, 0), (0, 0), (0, 2), (1, 1), (0, 0), (2, 1)], 1),
        b.concat([x, b.slice(x, (0, 0, 0, 0, 1, 0), (2, 3, 2, 4, 2, 5))], 4),
    )


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("op", ["MAXIMUM", "MINIMUM"])
def test_the_extreme_of_every_pair_of_neighbours_and_limits(op, target):
    low, high = INT32.limits
    edges = [low, low + 1, low + 2, -70_001, -70_000, -2, -1, 0, 1, 2, high - 2, high - 1, high]
    b = Blocks()
    x, y = (b.feed(np.reshape(edges, shape), INT32) for shape in ((-1, 1), (1, -1)))
    b.check(b.binary(op, x, y), *(b.binary(op, x, edge) for edge in edges), target=target)
