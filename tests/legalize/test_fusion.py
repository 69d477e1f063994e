"""The usual forms become the fewest operations."""

import numpy as np
import pytest

from support.npu_blocks import INT8, INT16, INT32, Blocks
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.operations import Convolution, Rounding, Upscale

IMAGE = (1, 8, 8, 16)
EVERY_BYTE = np.arange(-128, 128)


def every_pair(b):
    grids = np.meshgrid(EVERY_BYTE, EVERY_BYTE)
    return [b.feed(grid.reshape(1, 64, 64, 16), INT8) for grid in grids]


def test_pointwise_functions_of_one_tensor_become_its_producers_table():
    b = Blocks()
    x = b.clamp(b.layer(b.variable(IMAGE), 16), -100, 90)
    gate = b.table(b.table(x, b.numbers(256, INT8)), b.numbers(256, INT8))
    product = b.mul(b.widen(x, 1, 3), b.widen(gate, 1, -128))
    (operation,) = b.check(b.scale(product, 0.004, output_zp=5))
    assert operation.activation.table is not None


def test_a_clamp_and_a_new_zero_point_need_no_table():
    b = Blocks()
    x = b.table(b.layer(b.variable(IMAGE), 16), (EVERY_BYTE + 9).clip(-50, 100))
    (operation,) = b.check(b.clamp(x, -60, 80))
    assert operation.activation.table is None


def test_a_tensor_with_other_readers_keeps_its_own_values():
    b = Blocks()
    x = b.clamp(b.layer(b.variable(IMAGE), 16), 0, 127)
    assert len(b.check(b.table(x, b.numbers(256, INT8)), b.layer(x, 8))) == 3


def test_an_int16_table_joins_its_producer():
    b = Blocks()
    x = b.layer(b.variable(IMAGE, INT16), 16)
    looked_up = b.table(x, b.numbers(513, INT16, (-16000, 16000)))
    assert len(b.check(b.scale(looked_up, 2.0**-7, INT16))) == 1


def test_unsigned_ports_cost_nothing():
    b = Blocks()
    x = b.scale(b.variable(IMAGE), 1.0, input_zp=128, input_unsigned=True)
    y = b.requantize(b.conv(x, 8, zero_point=-5), output_zp=-20)
    (operation,) = b.check(b.scale(y, 1.0, output_zp=128, output_unsigned=True))
    assert not operation.ifm.signed and not operation.ofm.signed
    assert operation.activation.table is None


@pytest.mark.parametrize("double_round", [False, True])
@pytest.mark.parametrize(("op", "ratio"), [("ADD", 1), ("ADD", 0.3719), ("SUB", 0.0123)])
def test_an_8_bit_sum_is_one_fast_operation(op, ratio, double_round):
    b = Blocks()
    x, y = every_pair(b)
    sums = b.binary(op, b.widen(x, ratio * 2**19, 7), b.widen(y, 2**19, -128))
    (operation,) = b.check(b.scale(sums, 0.6131 / 2**19, output_zp=3, double_round=double_round))
    assert not any(scale.headroom for scale in operation.operand_scales)


def test_a_sum_too_fine_for_small_factors_rescales_an_operand():
    b = Blocks()
    x, y = every_pair(b)
    sums = b.sub(b.widen(x, 2**19), b.widen(y, 0.99999 * 2**19))
    (operation,) = b.check(b.scale(sums, 0.09))
    assert [scale.headroom for scale in operation.operand_scales] == [0, 20]


def test_literts_int16_sum_is_one_operation():
    b = Blocks()
    x, y = b.variable(IMAGE, INT16), b.variable((1, 1, 1, 16), INT16)
    lifted = b.binary("LOGICAL_LEFT_SHIFT", b.widen(y), 15)
    sums = b.add(b.widen(x, 2**14), b.scale(lifted, 0.1234, INT32, double_round=True))
    (operation,) = b.check(b.scale(sums, 0.7 / 2**14, INT16, double_round=True))
    assert operation.operand_scales[1].rounding == Rounding.DOUBLE


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("shape", [IMAGE, (1, 1, 1, 16), (1, 8, 8, 1), (1, 8, 1, 1)])
def test_a_product_is_one_operation(shape, dtype):
    b = Blocks()
    product = b.mul(b.widen(b.variable(shape, dtype)), b.widen(b.fixed(IMAGE, dtype)))
    assert len(b.check(b.scale(product, 1.3 / 2**dtype.bits, dtype))) == 1


def test_an_affine_map_by_channel_is_a_depthwise_convolution():
    b = Blocks()
    depth, row = 600, (1, 1, 1, 600)
    x = b.feed(np.broadcast_to(EVERY_BYTE[:, None], (256, depth)).reshape(1, 16, 16, depth), INT8)
    wide = b.mul(b.widen(x, 2**10, 4), b.fixed(row, INT32, (-2000, 2000)))
    y = b.scale(b.add(wide, b.fixed(row, INT32, (-(2**26), 2**26))), 0.9 / 2**21, output_zp=-3)
    operations = b.check(y)
    assert len(operations) < 4 and all(each.kind is Kind.DEPTHWISE for each in operations)


@pytest.mark.parametrize("axes", [(1, 2), (3,), (2,)])
def test_a_mean_is_one_operation(axes):
    b = Blocks()
    sums = b.reduce("REDUCE_SUM", b.widen(b.variable(IMAGE), 1, -9), *axes)
    assert len(b.check(b.scale(sums, 1 / 11, output_zp=2))) == 1


def test_parts_are_written_in_place_through_reshapes_and_tables():
    b = Blocks()
    x = b.variable(IMAGE)
    inner = b.concat([b.layer(x, 16), b.pool("MAX_POOL2D", x, (3, 3), pad=(1, 1, 1, 1))], 3)
    swapped = b.transpose(b.concat([inner, b.layer(b.narrow(x, 3, 4, 8), 8)], 3), (0, 2, 1, 3))
    assert len(b.check(b.table(b.reshape(swapped, (64, 40)), b.numbers(256, INT8)))) == 3


def test_a_concatenation_widened_only_for_its_own_sake_stays_narrow():
    b = Blocks()
    x = b.variable(IMAGE, INT16)
    parts = [b.cast(b.layer(x, 8), INT32) for _ in range(2)]
    assert len(b.check(b.cast(b.concat(parts, 3), INT16))) == 2


def test_shuffled_and_picked_channels_move_into_the_weights():
    b = Blocks()
    pairs = b.reshape(b.variable(IMAGE), (1, 8, 8, 8, 2))
    shuffled = b.reshape(b.transpose(pairs, (0, 1, 2, 4, 3)), IMAGE)
    odd = b.reshape(b.narrow(pairs, 4, 1, 1), (1, 8, 8, 8))
    operations = b.check(b.layer(shuffled, 8), b.layer(odd, 8), odd)
    assert len(operations) == 3 and all(isinstance(each, Convolution) for each in operations)


def test_a_channels_first_flatten_moves_into_the_weights():
    b = Blocks()
    flat = b.reshape(b.transpose(b.variable(IMAGE), (0, 3, 1, 2)), (1, 1, 1, -1))
    assert len(b.check(b.layer(flat, 10))) == 1


def test_planes_become_channels_by_a_convolution():
    b = Blocks()
    convolution, rest = b.check(b.transpose(b.variable((1, 3, 17, 17)), (0, 2, 3, 1)))
    assert isinstance(convolution, Convolution) and convolution.copy_cause
    assert np.prod(rest.ofm.shape) == 3


@pytest.mark.parametrize(("factor", "count"), [(2, 1), (4, 2), (8, 3)])
def test_a_convolution_does_the_last_doubling_of_a_nearest_resize(factor, count):
    b = Blocks()
    axis = (2 * factor, 2, 1 - factor, factor - 1)
    larger = b.resize(b.variable((1, 3, 3, 16)), "NEAREST", axis, axis)
    operations = b.check(b.layer(larger, 8, (3, 3), pad=(1, 1, 1, 1)))
    assert [each.window.upscale for each in operations] == [Upscale.NEAREST] * count


def test_normalising_by_leading_zeros_is_one_shift():
    b = Blocks()
    x = b.variable((40,), INT32, (1, 2**31 - 1))
    assert len(b.check(b.binary("LOGICAL_LEFT_SHIFT", x, b.sub(b.unary("CLZ", x), 1)))) == 3


def test_a_cast_that_cannot_wrap_joins_its_producer():
    b = Blocks()
    x, y = (b.cast(b.variable(IMAGE), INT32) for _ in range(2))
    assert len(b.check(b.cast(b.binary("MAXIMUM", x, y), INT8))) == 1


def test_a_table_into_16_bits_feeds_a_narrow_product():
    b = Blocks()
    x = b.scale(b.variable(IMAGE), 256, INT16)
    curve = b.scale(b.table(x, b.numbers(513, INT16, (-16_000, 16_000))), 1 / 128, INT16)
    product = b.mul(b.widen(curve), b.widen(b.variable(IMAGE, INT16)))
    operations = b.check(b.scale(product, 2**-15, INT16))
    assert [each.ofm.dtype for each in operations] == [np.int16] * 2
