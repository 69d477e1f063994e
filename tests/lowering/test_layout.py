import numpy as np
import pytest

import tosa_lower
from support.onnx_models import Net, assert_close, operators, run_lowered, run_onnxruntime


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def conv(net, x, inputs=4, outputs=4):
    return net.op("Conv", x, floats(outputs, inputs, 3, 3), pads=[1] * 4)


def residual_with_gate(net, x):
    y = conv(net, x)
    gate = net.op("Sigmoid", conv(net, net.op("GlobalAveragePool", y)))
    return net.op("Add", net.op("Mul", y, gate), x)


def branches(net, x):
    half = net.op("Slice", conv(net, x), [1], [3], [1])
    joined = net.op("Concat", net.op("Pad", half, [0, 1, 0, 0, 0, 1, 0, 0]), x, axis=1)
    return net.op("Softmax", conv(net, joined, 8), axis=1)


def flatten_into_two_heads(net, x):
    flat = net.op("Flatten", net.op("Relu", conv(net, x)))
    return net.op(
        "Add",
        net.op("MatMul", flat, floats(120, 3)),
        net.op("Gemm", flat, floats(3, 120), transB=1),
    )


def dense_into_an_image(net, x):
    code = net.op("Flatten", net.op("GlobalMaxPool", conv(net, x)))
    image = net.op("Reshape", net.op("Gemm", code, floats(4, 24), floats(24)), [1, 4, 2, 3])
    return conv(net, net.op("Relu", image))


def channel_shuffle(net, x):
    groups = net.op("Reshape", conv(net, x), [1, 2, 2, 6, 5])
    return conv(
        net, net.op("Reshape", net.op("Transpose", groups, perm=(0, 2, 1, 3, 4)), [1, 4, 6, 5])
    )


@pytest.mark.parametrize(
    ("build", "transposes"),
    [
        (residual_with_gate, 0),
        (branches, 0),
        (flatten_into_two_heads, 0),
        (dense_into_an_image, 0),
        (channel_shuffle, 1),
    ],
)
def test_only_real_permutations_remain(build, transposes):
    net, image = Net(), floats(1, 4, 6, 5)
    model = net.model(build(net, net.input(image)))
    (wanted,) = run_onnxruntime(model, net.feeds)

    lowered = tosa_lower.lower(model, layout="nhwc")
    assert operators(lowered).count("TRANSPOSE") == transposes
    assert lowered.inputs[0].permutation == (0, 2, 3, 1)
    (got,) = run_lowered(lowered, [image.transpose(0, 2, 3, 1)])
    assert_close(got, wanted.transpose(0, 2, 3, 1) if wanted.ndim == 4 else wanted)

    at_the_boundary = 1 + (wanted.ndim == 4)
    assert (
        operators(net.check(model.graph.output[0].name)).count("TRANSPOSE")
        == transposes + at_the_boundary
    )


def test_a_channels_last_model_stays_as_it_is():
    net = Net()
    x = net.op("Transpose", net.input(floats(1, 6, 5, 4)), perm=(0, 3, 1, 2))
    lowered = net.check(net.op("Transpose", conv(net, x), perm=(0, 2, 3, 1)), layout="nhwc")
    assert operators(lowered) == ["CONV2D"]
    assert lowered.inputs[0].permutation is lowered.outputs[0].permutation is None


def test_batch_normalisation_and_bias_are_folded_into_a_1d_convolution():
    net = Net()
    y = net.op("Add", net.op("Conv", net.input(floats(1, 3, 9)), floats(5, 3, 2)), floats(5, 1))
    y = net.op("BatchNormalization", y, floats(5), floats(5), floats(5), floats(5) ** 2)
    assert set(operators(net.check(y))) == {"TRANSPOSE", "RESHAPE", "CONV2D"}


def test_a_transpose_of_more_axes_than_tosa_has():
    net = Net()
    x = net.op("Reshape", net.input(floats(6, 8, 12)), [2, 3, 2, 2, 2, 2, 2, 3])
    y = net.op("Transpose", x, perm=(7, 0, 2, 4, 6, 1, 3, 5))
    assert "TRANSPOSE" in operators(net.check(net.op("Reshape", y, [-1])))


def test_weights_that_several_layers_use_are_stored_once():
    net = Net()
    x, weights = net.input(floats(1, 64)), net.constant(floats(64, 64) / 8)
    for _ in range(5):
        x = net.op("Tanh", net.op("MatMul", x, weights))
    assert len(net.check(x).tosa) < 2 * 64 * 64 * 4
