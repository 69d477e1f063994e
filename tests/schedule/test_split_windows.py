"""Convolutions that run as phases or tap by tap, held to the reference model by `check`."""

import os
from random import Random

import pytest

from support.npu_blocks import INT8, INT16, Blocks
from tosa_lower.ethosu.hw.configurations import NAMES, U85_NAMES

SEEDS = range(int(os.environ.get("TOSA_LOWER_SEEDS", "40")))


@pytest.mark.parametrize("target", U85_NAMES)
def test_phases_of_one_row_have_no_stride_and_so_another_order(target):
    b = Blocks()
    x = b.variable((1, 16, 15, 19))
    y = b.layer(x, 7, (3, 5), (2, 3), (5, 1), (5, 4, 6, 2))
    b.check(b.layer(x, 32), y, target=target, memory_mode="Shared_Sram")


@pytest.mark.parametrize("target", U85_NAMES)
@pytest.mark.parametrize("stride", [2, 3])
def test_taps_of_a_long_dilation_keep_their_stride_across_an_inner_map(target, stride):
    b = Blocks()
    x = b.layer(b.variable((1, 31, 31, 8)), 32)
    b.check(b.layer(x, 32, (3, 3), (stride,) * 2, (7, 7), (7,) * 4), target=target)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_window_split_into_phases(seed):
    random, b = Random(seed), Blocks()
    pick = random.choice
    kernel, stride, dilation = (
        (pick(sizes), pick(sizes))
        for sizes in ((1, 2, 3, 3, 5), (1, 1, 2, 2, 3, 4, 5), (1, 1, 2, 3, 4, 5, 7))
    )
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
    pad = [random.randint(0, span + 1) for span in spans for _ in range(2)]
    sizes = [max(random.randint(2, 24), span + 4) for span in spans]
    x = b.variable((pick((1, 1, 1, 2)), *sizes, pick((1, 3, 8, 19, 40))), pick((INT8, INT8, INT16)))
    if random.random() < 0.7:  # An inner map may roll, be sliced or lie in bricks.
        x = b.layer(x, pick((16, 32, 48)))
    depthwise = random.random() < 0.3
    depth = 1 if depthwise else pick((2, 7, 16, 40))
    y = b.layer(x, depth, kernel, stride, dilation, pad, depthwise=depthwise)
    if random.random() < 0.5:
        y = b.layer(y, 8)
    others = [b.layer(x, 32)] * pick((0, 1))
    goal, mode = pick(("performance", "size")), pick(("Shared_Sram", "Sram_Only", None))
    b.check(*others, y, target=pick((*NAMES, *U85_NAMES)), optimise=goal, memory_mode=mode)
