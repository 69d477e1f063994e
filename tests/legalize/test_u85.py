"""What the Ethos-U85 does in operations of its own. `check` holds each to the reference model."""

import numpy as np
import pytest

from support.npu_blocks import BOOL, INT8, INT16, INT32, Blocks
from tosa_lower.ethosu.hw.configurations import U85_NAMES

IMAGE = (1, 9, 20, 24)
DOUBLING = (4, 2, -1, 1)


def kinds(b, *outputs, target="ethos-u85-256", optimise="performance"):
    operations = b.check(*outputs, target=target, optimise=optimise)
    for each in operations:  # No stream of Arm's for the U85 has either.
        assert all(min(view.strides) >= 0 for view in each.reads)
        assert not getattr(each, "window", None) or not each.window.upscale
    return [each.kind.name for each in operations]


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("target", U85_NAMES)
def test_a_product_takes_an_operation_for_each_head(target, dtype):
    b = Blocks()
    left, right = b.variable((2, 13, 70), dtype), b.variable((2, 19, 70), dtype)
    zeros = (-128, 77) if dtype is INT8 else (0, 0)
    sums = b.matmul(left, b.transpose(right, (0, 2, 1)), zeros)
    result = b.scale(sums, 0.3 * 2.0 ** -(dtype.bits + 2), dtype)
    assert kinds(b, result, target=target) == ["MATMUL"] * 2


def test_the_right_matrix_is_written_transposed_and_so_is_the_product():
    b = Blocks()
    values = b.reshape(b.layer(b.variable((1, 1, 40, 8)), 24), (1, 40, 24))
    result = b.scale(b.matmul(b.variable((1, 17, 40)), values), 1e-3)
    assert kinds(b, b.transpose(result, (0, 2, 1))) == ["CONV", "MATMUL"]


def test_48_bit_products_with_a_scale_for_each_channel():
    b = Blocks()
    sums = b.matmul(b.variable((1, 5, 300), INT16), b.variable((1, 300, 7), INT16))
    result = b.scale(sums, b.random.uniform(1e-7, 1e-6, 7), INT16)
    assert kinds(b, result)[-2:] == ["MATMUL", "NULL_POOL"]


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 1, 3, 2), (0, 3, 2, 1), (0, 2, 3, 1)])
@pytest.mark.parametrize(
    ("kind", "work"),
    [
        ("CONV", lambda b, x: b.layer(x, 21, (3, 3))),
        ("CONV", lambda b, x: b.layer(x, 21)),
        ("MAX_POOL", lambda b, x: b.pool("MAX_POOL2D", x, (2, 2))),
        ("SUB", lambda b, x: b.scale(b.binary("SUB", b.widen(x), b.widen(b.variable(IMAGE))), 0.5)),
    ],
)
def test_a_transposition_is_part_of_the_work_before_it(kind, work, order):
    b = Blocks()
    assert kinds(b, b.transpose(work(b, b.variable(IMAGE)), order)) == [kind]


def test_operands_in_different_orders_take_one_copy():
    b = Blocks()
    planes = b.transpose(b.variable((1, 24, 9, 20)), (0, 2, 3, 1))
    assert len(kinds(b, b.scale(b.add(b.widen(planes), b.widen(b.variable(IMAGE))), 0.5))) == 2


@pytest.mark.parametrize("dtype", [INT8, INT32])
@pytest.mark.parametrize("axes", [(1,), (2,), (3,), (1, 2), (1, 2, 3)])
def test_reversals_have_no_negative_strides(axes, dtype):
    b = Blocks()
    x = b.conv(b.variable(IMAGE), 40, (3, 3))
    x = x if dtype is INT32 else b.requantize(x)
    for axis in axes:
        x = b.reverse(x, axis)
    operations = kinds(b, x, target="ethos-u85-2048")
    assert operations == ["CONV"] or axes not in ((1,), (2,))


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("axis", [DOUBLING, (16, 2, -7, 7), (8, 11, 9, 0), (2048, 901, -2048, 9)])
def test_a_resize_with_a_shift_is_one_operation(axis, dtype):
    b = Blocks()
    x = b.variable((2, 7, 9, 21), dtype)
    blended = b.scale(b.resize(x, "BILINEAR", axis, axis), axis[0] ** -2.0, dtype)
    picked = b.scale(b.resize(b.layer(x, 5), "NEAREST", axis, axis), 1.0, dtype)
    resizes = [each for each in kinds(b, blended, picked, optimise="size") if each != "CONV"]
    assert resizes == ["RESIZE_BILINEAR"] * 2 + ["RESIZE_NEAREST"] * 2


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_a_resize_with_a_multiplier_is_scaled_afterwards(dtype):
    b = Blocks()
    sums = b.resize(b.variable((1, 5, 6, 8), dtype), "BILINEAR", *[(999, 400, 0, 0)] * 2)
    assert len(kinds(b, b.scale(sums, 999.0**-2, dtype))) == 2


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("axis", [1, 2, 3])
def test_argmax_is_a_pool_and_takes_the_first_of_equals(axis, dtype):
    b = Blocks()
    classes = b.clamp(b.layer(b.variable(IMAGE, dtype), 21), -9, -3)
    assert kinds(b, b.argmax(classes, axis), optimise="size") == ["CONV", "ARGMAX_X"]


@pytest.mark.parametrize("dtype", [INT8, INT16, INT32])
@pytest.mark.parametrize("batch", [1, 3])
def test_computed_indices_go_to_the_dma(batch, dtype):
    b = Blocks()
    rows = b.gather(b.fixed((batch, 300, 7), dtype), b.variable((batch, 11), INT32, (0, 299)))
    assert kinds(b, rows) == ["GATHER"]


def test_a_scatter_gathers_from_the_old_rows_and_the_new():
    b = Blocks()
    old, indices = b.variable((2, 40, 7)), b.feed([[39, 0, 5], [1, 2, 38]], INT32)
    result = b.op("SCATTER", [old, indices, b.variable((2, 3, 7))], old.shape)
    assert kinds(b, result)[-1] == "GATHER"


@pytest.mark.parametrize(
    ("op", "dtype", "bounds", "attributes"),
    [
        *((f"BITWISE_{name}", INT16, None, {}) for name in ("AND", "OR", "XOR")),
        *((name, INT32, None, {}) for name in ("EQUAL", "GREATER", "GREATER_EQUAL", "MUL")),
        ("INTDIV", INT32, (2, 999), {}),
        ("LOGICAL_LEFT_SHIFT", INT8, (0, 7), {}),
        ("LOGICAL_RIGHT_SHIFT", INT16, (0, 15), {}),
        ("ARITHMETIC_RIGHT_SHIFT", INT32, (0, 31), {"round": False}),
    ],
)
def test_integer_operators_take_one_operation(op, dtype, bounds, attributes):
    b = Blocks()
    x, y = b.variable(IMAGE, dtype), b.variable((1, 9, 1, 24), dtype, bounds)
    assert len(kinds(b, b.binary(op, x, y, **attributes))) == 1


def test_a_wrapped_product_is_scaled_only_once_it_has_wrapped():
    b = Blocks()
    product = b.binary("MUL", b.variable(IMAGE, INT32), b.variable(IMAGE, INT32))
    assert len(kinds(b, b.binary("ARITHMETIC_RIGHT_SHIFT", product, 9, round=True))) == 2


def test_a_comparison_scales_its_own_operands():
    b = Blocks()
    x, y = (b.widen(b.variable(IMAGE), real, zero) for real, zero in ((3.7, 5), (900.1, -128)))
    assert kinds(b, b.binary("GREATER", x, y)) == ["GE"]


def test_casts_selects_and_wide_tables():
    b = Blocks()
    x, y = b.variable(IMAGE, INT16), b.variable(IMAGE, INT16)
    knots = b.numbers((513,), INT16, (-16000, 16000))
    results = b.cast(x, INT8), b.table(x, knots), b.select(b.variable((1, 9, 1, 1), BOOL), x, y)
    assert len(kinds(b, *results)) == 6


def test_each_channel_of_32_bit_sums_gets_its_own_scale():
    b = Blocks()
    sums = b.add(b.variable(IMAGE, INT32, (-9999, 9999)), b.fixed((1, 1, 1, 24), INT32, (-99, 99)))
    assert kinds(b, b.scale(sums, np.geomspace(1e-4, 0.1, 24), output_zp=5)) == ["NULL_POOL"]


@pytest.mark.parametrize(
    "geometry",
    [
        {"dilation": (13, 13), "pad": (13, 13, 13, 13)},
        {"stride": (4, 4), "pad": (1, 1, 1, 1), "depthwise": True},
    ],
)
def test_long_strides_and_dilations_keep_their_sums(geometry):
    b = Blocks()
    depth, size = (1, 59) if "depthwise" in geometry else (64, 27)
    y = b.layer(b.variable((1, size, size, 64)), depth, (3, 3), zero_point=-7, **geometry)
    assert len(kinds(b, y)) == 1


@pytest.mark.parametrize(
    "work",
    [
        lambda b, x: b.layer(x, 2, (3, 3), pad=(1, 1, 1, 1), zero_point=9),
        lambda b, x: b.layer(x, 1),
        lambda b, x: b.requantize(b.deconv(x, 1, (3, 4), (2, 2), (-1, 0, -1, 1), zero_point=9)),
        lambda b, x: b.scale(x, [0.3, 0.5, 0.9], input_zp=9),
        lambda b, x: b.layer(x, 1, depthwise=True),
    ],
)
def test_thin_layers_make_neighbouring_pixels_together(work):
    b = Blocks()
    y = work(b, b.variable((1, 64, 64, 3)))
    assert all(each.ofm.shape[2] > y.shape[3] for each in b.check(y, target="ethos-u85-256"))
