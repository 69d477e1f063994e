"""Channels-first networks are exact, and cost about what their channels-last twins do."""

import numpy as np
import pytest

from support.npu_blocks import INT8, INT16, Blocks, network_of
from tosa_lower.ethosu import backend, sim
from tosa_lower.ethosu.hw.system import load_target

TARGETS = ["ethos-u55-128", "ethos-u85-256"]
SAME = {"pad": (1, 1, 1, 1)}


class Images(Blocks):
    """With `planar`, its ports are channels-first."""

    def __init__(self, planar=True, seed=0):
        super().__init__(seed)
        self.planar = planar

    def image(self, height, width, depth, dtype=INT8, batch=1):
        if not self.planar:
            return self.variable((batch, height, width, depth), dtype)
        return self.last(self.variable((batch, depth, height, width), dtype))

    def last(self, x):
        return self.transpose(x, (0, 2, 3, 1))

    def port(self, x):
        return self.transpose(x, (0, 3, 1, 2)) if self.planar else x

    def figures(self, *outputs, target, optimise):
        """The SRAM and the cycles of a program that has matched the reference model."""
        self.check(*outputs, target=target, optimise=optimise)
        system = load_target(target, memory_mode="Shared_Sram")
        network = network_of(self.finish(*outputs), target)
        compiled = backend.compile_network(network, system, backend.Goal(optimise))
        return compiled.sram_bytes, sim.estimate(compiled.program, system).cycles


def classifier(b):
    x = b.layer(b.image(128, 48, 3), 8, (3, 3), (2, 2), **SAME)
    return b.layer(x, 8, (3, 3), (2, 2), **SAME)


def denoiser(b):
    return b.layer(b.layer(b.image(96, 32, 3), 4, (3, 3), **SAME), 3)


def decoder(b):
    return b.layer(b.requantize(b.deconv(b.image(32, 16, 2), 4, (2, 2), (2, 2))), 12)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("network", [classifier, denoiser, decoder])
def test_least_sram_is_near_that_of_the_channels_last_twin(network, target):
    planar, twin = (
        b.figures(b.port(network(b)), target=target, optimise="size")[0]
        for b in (Images(), Images(planar=False))
    )
    assert planar < 1.3 * twin


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_is_exact_in_stripes(seed):
    b = Images(seed=seed)
    height, width = (int(b.random.integers(9, 33)) for _ in range(2))
    inputs, outputs = (int(b.random.choice([2, 3, 5, 8, 9, 20])) for _ in range(2))
    dtype, batch = (INT16 if seed % 4 == 3 else INT8), 1 + (seed % 6 == 5)
    x = b.layer(b.image(height, width, inputs, dtype, batch), outputs, (3, 3), **SAME)
    b.check(b.port(x), optimise="size")


def test_a_concatenation_of_planes_is_transposed_in_its_parts():
    b = Images()
    x = b.last(b.concat([b.variable((1, depth, 32, 32)) for depth in (16, 8)], 1))
    _, cycles = b.figures(b.layer(x, 8), target=TARGETS[0], optimise="performance")
    assert cycles < 2 * np.prod(x.shape)


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("shape", [(2, 19, 7, 4), (3, 16, 16, 12), (2, 5, 9, 4), (1, 6, 9, 4)])
def test_small_planes_and_batches_take_no_operation_for_each_pixel(shape, dtype):
    b, (batch, *size) = Images(), shape
    y = b.layer(b.image(*size, dtype, batch), 8)
    assert len(b.check(b.port(y), target=TARGETS[0])) <= 10 * batch


@pytest.mark.parametrize("target", TARGETS)
def test_the_weights_are_not_spread_over_planes_of_few_pixels(target):
    b = Images()
    convolution = b.check(b.layer(b.image(2, 2, 48), 64), target=target)[-1]
    assert (convolution.ifm.shape[2], np.prod(convolution.ofm.shape)) == (48, 4 * 64)


def test_a_planar_operand_is_transposed_before_it_is_added():
    b = Images()
    x, planes = b.variable((1, 32, 32, 16)), b.image(32, 32, 16)
    y = b.scale(b.add(b.widen(x), b.widen(planes)), 0.5)
    assert b.figures(y, target=TARGETS[0], optimise="performance")[1] < 4 * np.prod(y.shape)


def test_a_border_of_planes_is_left_to_the_convolution():
    b = Images()
    x = b.pad(b.variable((1, 3, 16, 16)), [(0, 0), (0, 0), (1, 1), (1, 1)], 0)
    operations = b.check(b.layer(b.last(x), 8, (3, 3)))
    assert not any(each.copy_cause == "padding" for each in operations)


@pytest.mark.parametrize("target", TARGETS)
def test_an_output_is_not_transposed_back_for_its_reader(target):
    b = Images()
    skip = b.port(b.layer(b.variable((1, 16, 16, 4)), 16))
    operations = b.check(skip, b.layer(b.last(skip), 4, (3, 3)), target=target)
    (output,) = {each.ofm.buffer for each in operations if each.ofm.buffer.name == "p0"}
    assert not any(view.buffer is output for each in operations for view in each.reads)
