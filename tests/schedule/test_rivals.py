"""`performance` where the scheduler's forecast misleads: short operations and shared weights."""

import pytest

from support.npu_blocks import Blocks, network_of
from tosa_lower.ethosu import backend, sim
from tosa_lower.ethosu.backend import Goal
from tosa_lower.ethosu.hw.system import load_target

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def recurrent(width, steps):
    """Each step has the same weights, but a bias and scales of its own."""
    b = Blocks()
    x, weights = b.variable((1, 1, 1, width)), b.fixed((width, 1, 1, width))
    plain = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1)}
    for _ in range(steps):
        x = b.requantize(b.weigh("CONV2D", x, weights, x.shape, **plain))
    return b, x


def compiled(b, y, target, goal):
    """Its SRAM and its cycles."""
    system = load_target(target, memory_mode="Shared_Sram")
    result = backend.compile_network(network_of(b.finish(y), target), system, goal)
    return result.sram_bytes, sim.estimate(result.program, system).cycles


@pytest.mark.parametrize("target", [U55, "ethos-u65-512", U85])
@pytest.mark.parametrize("width", [16, 72])
def test_performance_is_exact_and_never_slower_than_size(target, width):
    b, y = recurrent(width, steps=8)
    b.check(y, target=target)
    assert compiled(b, y, target, Goal())[1] <= compiled(b, y, target, Goal("size"))[1]


def test_weights_that_steps_share_are_fetched_once():
    _, cycles = compiled(*recurrent(96, steps=8), U55, Goal())
    assert cycles < 3 * 96 * 96  # Flash gives a byte a cycle.


@pytest.mark.parametrize("limit", [1000, 9000, 10_000, 12_000])
def test_shared_weights_stay_within_a_limit(limit):
    assert compiled(*recurrent(96, steps=4), U55, Goal(sram=limit))[0] <= limit


def test_weights_that_encode_larger_than_estimated_still_find_room():
    """Each of its 49 phases would otherwise read them from flash."""
    b = Blocks()
    y = b.layer(b.variable((1, 32, 32, 16)), 16, (3, 3), (2, 2), (7, 7), (7,) * 4)
    assert compiled(b, y, U55, Goal())[1] < 49 * 16 * 9 * 16 / 3


def dilated(size, inputs, outputs, dilation, stride):
    b = Blocks()
    x = b.variable((1, size, size, inputs))
    return b, b.layer(x, outputs, (3, 3), (stride,) * 2, (dilation,) * 2, (dilation,) * 4)


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("layer", [(33, 16, 32, 7, 2), (46, 32, 16, 4, 3), (41, 8, 8, 7, 2)])
def test_no_other_goal_makes_a_dilated_layer_faster(target, layer):
    b, y = dilated(*layer)
    b.check(y, target=target)
    sram, cycles = compiled(b, y, target, Goal())
    others = (Goal("size"), Goal(sram=sram + 512), Goal(sram=2 * sram))
    assert cycles <= 1.01 * min(compiled(b, y, target, goal)[1] for goal in others)


def test_a_limit_of_the_sram_that_performance_takes_costs_no_cycles():
    """Its weights fit only once their real size is known."""
    b, y = dilated(32, 32, 32, 7, 1)
    sram, cycles = compiled(b, y, U55, Goal())
    assert compiled(b, y, U55, Goal(sram=sram))[1] <= 1.01 * cycles


def test_each_tap_of_a_long_dilation_is_fetched_by_one_dma():
    b, y = dilated(65, 16, 32, 7, 2)
    system = load_target(U85, memory_mode="Shared_Sram")
    result = backend.compile_network(network_of(b.finish(y), U85), system)
    assert 0 < len(sim.estimate(result.program, system).transfers) <= 9
