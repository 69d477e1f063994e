"""Work along rows, as in Softmax and normalisations, stays narrow wherever that is exact."""

import numpy as np
import pytest

from support.npu_blocks import BOOL, INT8, INT16, INT32, Blocks, network_of
from tosa_lower.ethosu import backend
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.hw.system import load_target

ROWS = (2, 40, 24)
TARGETS = ["ethos-u55-128", "ethos-u85-256"]


def written(operations, shape=ROWS):
    """The element size of each result as large as the whole tensor."""
    whole = (each for each in operations if np.prod(each.ofm.shape) == np.prod(shape))
    return [each.ofm.buffer.itemsize for each in whole]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("zero_point", "itemsize"), [(0, 2), (-128, 4)])
def test_squares_are_summed_in_16_bits_if_they_fit(zero_point, itemsize, target):
    b = Blocks()
    x = b.widen(b.variable(ROWS), 1, zero_point)
    operations = b.check(b.reduce("REDUCE_SUM", b.mul(x, x), 2), target=target)
    assert written(operations) == [itemsize]
    assert all(each.table is None for each in operations)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize(("dtype", "zero_point"), [(INT8, -128), (INT8, 127), (INT16, 0)])
def test_an_extreme_is_found_before_its_tensor_is_widened(dtype, zero_point, op, target):
    b = Blocks()
    x = b.widen(b.variable(ROWS, dtype), 321.5, zero_point)
    assert not written(b.check(b.reduce(op, x, 2), target=target))


def distances(b, gain=1):
    x = b.widen(b.variable(ROWS), gain, 11)
    return b.sub(x, b.reduce("REDUCE_MAX", x, 1, 2))


def exponential(b, distance):
    """As TensorFlow's legalisation spells it: a 16-bit table for each byte of the result."""
    index = b.scale(distance, 128, INT16)
    high, low = (b.table(index, b.numbers(513, INT16, (0, 127))) for _ in range(2))
    return b.add(b.binary("LOGICAL_LEFT_SHIFT", high, 9), low)


@pytest.mark.parametrize("target", TARGETS)
def test_any_function_of_the_distance_to_a_maximum_is_one_table(target):
    b = Blocks()
    assert written(b.check(exponential(b, distances(b)), target=target)) == [4]


@pytest.mark.parametrize("gain", [1, 2])
def test_distances_that_have_other_readers_or_exceed_a_byte(gain):
    b = Blocks()
    distance = distances(b, gain)
    b.check(exponential(b, distance), distance, b.scale(distance, 0.3, INT16))


@pytest.mark.parametrize("factor", [2, 4, 2**16, 2**30])
def test_a_product_with_a_power_of_two_wraps_in_few_operations(factor):
    b = Blocks()
    assert len(b.check(b.mul(b.variable(ROWS, INT32), factor))) <= 5


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("order", [1, -1])
def test_masking_with_the_lowest_value_is_one_pass(dtype, order, target):
    b = Blocks()
    options = [b.variable(ROWS, dtype), b.constant(dtype.limits[0], dtype, 3)][::order]
    masked = b.select(b.variable((2, 1, 24), BOOL), *options)
    assert written(b.check(masked, target=target)) == [dtype.bits // 8]


@pytest.mark.parametrize("target", TARGETS)
def test_one_value_a_row_is_worked_on_as_one_pixel(target):
    b = Blocks()
    x = b.variable((301, 40))
    total = b.reduce("REDUCE_SUM", b.widen(x), 1)
    y = b.sub(b.widen(x), b.mul(total, b.unary("CLZ", total), 9))
    for optimise in ("size", "performance"):
        b.check(y, target=target, optimise=optimise)
    compiled = backend.compile_network(network_of(b.finish(y), target), load_target(target))
    kernels = [getattr(each, "kernel", None) for each in compiled.schedule.commands]
    assert (1, 1, 301) in [each.ofm.shape for each in kernels if each and each.kind is Kind.CLZ]


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("shape", [(1, 40, 3, 197), (1, 70, 64), (33, 2, 39), (64, 4096)])
def test_long_rows_are_pooled_lane_by_lane(shape, dtype):
    b = Blocks()
    # Few values reach the top, so that every position decides some row.
    x = b.feed(b.random.normal(0, 20, shape).clip(-128, 127), dtype)
    operations = b.check(b.reduce("REDUCE_MAX", x, len(shape) - 1), optimise="size")
    assert operations[0].window.kernel == (1, shape[-1] // 8)
