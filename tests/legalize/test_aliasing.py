"""Tensors whose elements repeat. The simulator refuses a stride of 0 and overlapping pixels."""

import numpy as np
import pytest

from support.npu_blocks import INT8, INT16, INT32, Blocks
from tosa_lower.tosa.ir import DType

GOALS = ["size", "performance"]


def tiled(b, x, multiples):
    shape = tuple(size * times for size, times in zip(x.shape, multiples, strict=True))
    return b.op("TILE", [x, b.constant(multiples, DType.SHAPE)], shape)


@pytest.mark.parametrize("dtype", [INT8, INT16, INT32])
@pytest.mark.parametrize(
    ("shape", "multiples"),
    [
        ((1, 1, 1, 3), (1, 61, 47, 1)),
        ((1, 9, 1, 20), (1, 1, 13, 1)),
        ((1, 1, 70, 32), (1, 5, 1, 1)),
        ((1, 5, 7, 1), (1, 1, 1, 33)),
        ((2, 3, 2, 3), (3, 2, 5, 2)),
    ],
)
def test_tile(shape, multiples, dtype):
    b = Blocks()
    b.check(tiled(b, b.variable(shape, dtype), multiples))


def test_a_long_repeat_takes_few_operations():
    b = Blocks()
    assert len(b.check(tiled(b, b.variable((1, 1)), (1, 4000)))) < 40


@pytest.mark.parametrize("optimise", GOALS)
@pytest.mark.parametrize("shapes", [((37, 1, 8), (1, 21, 8)), ((50, 1, 1), (1, 1, 300))])
def test_both_operands_broadcast(shapes, optimise):
    b = Blocks()
    x, y = (b.variable(shape, INT32, (-999, 999)) for shape in shapes)
    b.check(b.op("SUB", [x, y], np.broadcast_shapes(*shapes)), optimise=optimise)


@pytest.mark.parametrize("optimise", GOALS)
@pytest.mark.parametrize("kernel", [(1, 1), (3, 1), (1, 3), (3, 3)])
def test_a_window_over_repeated_rows(kernel, optimise):
    b = Blocks()
    x = tiled(b, b.variable((1, 1, 12, 16)), (1, 20, 1, 1))
    b.check(b.layer(x, 8, kernel, zero_point=5), optimise=optimise)


@pytest.mark.parametrize("kernel", [(1, 1), (1, 3)])
def test_overlapping_frames_of_a_signal(kernel):
    b = Blocks()
    frames = np.add.outer(np.arange(30) * 3, np.arange(16))
    picked = b.gather(b.variable((1, 103, 1)), b.constant(frames.reshape(1, -1), INT32))
    b.check(b.layer(b.reshape(picked, (1, 1, 30, 16)), 8, kernel))


@pytest.mark.parametrize("optimise", GOALS)
@pytest.mark.parametrize("border", [1, 40])
def test_a_border(border, optimise):
    b = Blocks()
    x, padding = b.variable((1, 30, 20, 5)), b.constant([0, 0, *[border] * 6], DType.SHAPE)
    shape = (1, *(size + 2 * border for size in x.shape[1:]))
    b.check(b.op("PAD", [x, padding, b.constant(-3, INT8)], shape), optimise=optimise)


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_padded_channels_are_not_fetched_from_flash_for_each_row(target):
    b = Blocks()
    y = b.pad(b.variable((1, 40, 92, 1)), [(0, 0), (0, 0), (0, 0), (0, 3)], 7)
    reads = [view for each in b.check(y, target=target) for view in each.reads]
    assert sum(np.prod(view.shape) for view in reads if view.buffer.data is not None) <= 92 * 3
