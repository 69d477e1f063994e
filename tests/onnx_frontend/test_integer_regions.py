"""What lies between a DequantizeLinear and the next QuantizeLinear stays integer."""

import ml_dtypes
import numpy as np
import pytest

import tosa_lower
from support.onnx_models import Net, is_integer
from support.onnx_regions import REGIONS, data, written_out_norm


@pytest.mark.parametrize("name", REGIONS)
def test_a_region_is_integer_and_within_a_step(name):
    net = Net(17)
    assert is_integer(net.check(REGIONS[name](net), steps=1))


@pytest.mark.parametrize("name", REGIONS)
def test_a_region_runs_on_the_npu_bit_for_bit(name):
    net = Net(17)
    lowered = tosa_lower.lower(net.model(REGIONS[name](net)), target="ethos-u55-128")
    (got,) = tosa_lower.compile(lowered, "ethos-u55-128").run(net.feeds).values()
    (wanted,) = lowered.run(net.feeds).values()
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("target", [None, "ethos-u55-128"])
@pytest.mark.parametrize("zero_point", [0, 65535])
def test_a_rounded_input_and_a_short_multiplier_do_not_add_up_to_two_steps(zero_point, target):
    """The zero point puts every result near the end of 16 bits, where a multiplier loses most."""
    net, rng = Net(), np.random.default_rng(0)
    x = net.op("MatMul", data(net, 256, 1), net.weights(np.int8([[127]]), 0.01))
    gains = net.weights(np.full((1, 400), 110, np.int8), rng.uniform(0.0083, 0.0086, 400), axis=1)
    y = net.q(net.op("MatMul", x, gains), 0.00045, zero_point, "uint16")
    assert is_integer(net.check(y, steps=1, target=target))


@pytest.mark.parametrize("op", ["GroupNormalization", "RMSNormalization"])
def test_newer_normalisations_are_integer(op):
    net, gain = Net(23), np.linspace(-1, 2, 6, dtype=np.float32)
    x = data(net, 1, 6, 4, 6)
    y = net.op(op, x, gain, gain, num_groups=2) if op.startswith("Group") else net.op(op, x, gain)
    assert is_integer(net.check(net.q(y, 0.04), steps=1))


def test_a_recognised_normalisation_names_all_its_nodes():
    net = Net(17)
    lowered = tosa_lower.lower(net.model(written_out_norm(net, 16)))
    named = {name for operator in lowered.block.operators for name in operator.sources}
    assert named >= {node.name for node in net.nodes if "Linear" not in node.op_type}


def test_a_lookalike_of_normalisation_keeps_its_meaning():
    net = Net(17)
    x = data(net, 6, 6)
    deviation = net.op("Sub", x, net.op("ReduceMean", x, axes=[0]))
    variance = net.op("ReduceMean", net.op("Pow", deviation, np.float32(2)), axes=[1])
    root = net.op("Sqrt", net.op("Add", variance, np.float32(1e-5)))
    net.check(net.q(net.op("Div", deviation, root), 0.03), steps=1)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("block_size", [0, 8])
def test_four_bit_weights(dtype, block_size):
    net, rng = Net(), np.random.default_rng(0)
    shape = (3, 5) if block_size else (5,)
    integers, zeros = (rng.integers(0, 8, size).astype(dtype) for size in ((20, 5), shape))
    scales = rng.uniform(-0.1 if block_size else 0.01, 0.1, shape).astype(np.float32)
    weights = net.op(
        "DequantizeLinear", integers, scales, zeros, axis=int(not block_size), block_size=block_size
    )
    assert is_integer(net.check(net.q(net.op("MatMul", data(net, 4, 20), weights), 0.1), steps=1))


@pytest.mark.parametrize("scale", [0.31, [0.31, 0.2, 0.7]])
def test_four_bit_activations_saturate(scale):
    net = Net()
    x = net.input(np.linspace(-5, 5, 60, dtype=np.float32).reshape(20, 3))
    parameters = scale, np.full(np.shape(scale), 3), ml_dtypes.int4
    net.check(net.dq(net.q(x, *parameters), *parameters))


@pytest.mark.parametrize("op", ["Add", "Sub"])
@pytest.mark.parametrize("zero", [-128, 9, 127])
def test_bytes_are_added_to_16_bits_with_no_32_bit_pass(op, zero):
    net = Net()
    wide = np.random.default_rng(0).integers(-(2**15), 2**15, (64, 16)).astype(np.int16)
    y = net.op(op, data(net, 64, 16, zero=zero), net.quantized_input(wide, 0.0002))
    lowered = net.check(net.q(y, 0.0005, 0, "int16"), steps=1, target="ethos-u55-128")
    operations = tosa_lower.compile(lowered, "ethos-u55-128").compilation.network.operations
    assert [each.ofm.dtype for each in operations] == [np.int16] * 2
