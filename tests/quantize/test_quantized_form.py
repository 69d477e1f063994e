"""Where the quantised model rounds, and that its command stream resembles the float model."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tosa_lower
from support.float_models import TARGET, conv, noise, real_outputs, worst_cosine
from support.onnx_models import Net, operators, run_onnxruntime

SAMPLES = noise(6, 1, 4, 8, 8)


def start(opset=17):
    net = Net(opset)
    return net, net.input(SAMPLES[0], "x")


def compiled(model, samples=SAMPLES, least=0.998, **options):
    result = tosa_lower.compile(model, TARGET, calibrate=samples, **options)
    assert worst_cosine(model, result, samples[:2]) > least
    onnx.checker.check_model(result.lowered.calibration.model, full_check=True)
    return result.lowered


def rounded(lowered):
    """Scale and zero point by the name of the node whose result is quantised."""
    graph = lowered.calibration.model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = {name: node.name for node in graph.node for name in node.output}
    return {
        makers.get(node.input[0], node.input[0]): tuple(constants[n] for n in node.input[1:])
        for node in graph.node
        if node.op_type == "QuantizeLinear"
    }


def test_normalisation_gain_bias_and_relu_join_the_convolution():
    net, x = start()
    statistics = noise(6), noise(6, seed=1), noise(6, seed=2), np.abs(noise(6)) + 1
    y = net.op("BatchNormalization", conv(net, x, 4, 6, 3), *statistics)
    y = net.op("Add", net.op("Mul", y, -2.0), noise(1, 6, 1, 1))
    lowered = compiled(net.model(net.op("Relu", y, name="relu")))
    assert list(rounded(lowered)) == ["x", "relu"]
    assert set(operators(lowered)) <= {"CONV2D", "RESCALE", "CLAMP", "TRANSPOSE"}
    assert len(lowered.calibration.layers[-1].sources) == 5


def test_a_pointwise_chain_is_one_table_whose_input_skips_the_level_part():
    net, x = start()
    y = conv(net, x, 4, 6, gain=10, name="conv")
    gate = net.op("Clip", net.op("Add", y, 3.0), 0.0, 6.0)
    lowered = compiled(net.model(net.op("Div", net.op("Mul", y, gate), 6.0, name="last")))
    assert list(rounded(lowered)) == ["x", "conv", "last"]
    assert operators(lowered).count("TABLE") == 1
    scale, zero_point = rounded(lowered)["conv"]
    assert -3.5 < (-128 - int(zero_point)) * scale <= -3


def test_moved_and_concatenated_tensors_share_a_scale():
    net, x = start()
    left = net.op("MaxPool", conv(net, x, 4, 4, name="left"), kernel_shape=[1, 1])
    whole = net.op("Concat", left, conv(net, x, 4, 4, gain=3, name="right"), axis=1, name="whole")
    found = rounded(compiled(net.model(conv(net, whole, 8, 4))))
    assert found["left"] == found["right"] == found["whole"]


def test_a_small_tensor_that_is_used_elsewhere_keeps_its_own_scale():
    net, x = start()
    small = conv(net, x, 4, 4, name="small")
    whole = net.op("Concat", small, conv(net, x, 4, 4, gain=50), axis=1)
    compiled(net.model(conv(net, whole, 8, 4), conv(net, small, 4, 4)))


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose", "Gemm", "Gemm transB", "MatMul"])
def test_each_output_channel_has_its_own_symmetric_scale(operator):
    net, x = start()
    gains = np.float32([1, 1e-3, 0, 30, 1])
    weights = noise(4, 5) * gains
    if operator.startswith("Conv"):
        y = net.op(operator, x, (weights.T if operator == "Conv" else weights)[..., None, None])
    else:
        x, turned = net.op("Reshape", x, [-1, 4]), {"transB": 1} if " " in operator else {}
        y = net.op(operator.split()[0], x, weights.T if turned else weights, **turned)
    graph = compiled(net.model(y)).calibration.model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (node,) = (n for n in graph.node if n.input[0] in constants)
    integers, scale, zero_point = (constants[name] for name in node.input)
    assert integers.dtype == np.int8
    assert not zero_point.any()
    np.testing.assert_allclose(scale, np.abs(weights).max(axis=0) / 127, rtol=1e-5, atol=1e-9)


def test_the_bias_makes_up_for_rounded_weights():
    net = Net()
    samples = noise(4, 1, 65, 4, 4) / 100 + 1
    weights = np.float32([1, *[0.003] * 64]).reshape(1, 65, 1, 1)  # the small ones round to zero
    model = net.model(net.op("Conv", net.input(samples[0]), weights))
    lowered = tosa_lower.lower(model, calibrate=samples, io="quantized")
    assert real_outputs(lowered, [samples[0]])[0].mean() == pytest.approx(1.192, abs=0.01)


@pytest.mark.parametrize("opset", [13, 21])
def test_int16_is_symmetric(opset):
    net, x = start(opset)
    model = net.model(net.op("Tanh", net.op("Relu", conv(net, x, 4, 4, 3))))
    found = rounded(compiled(model, least=0.9999, activations="int16"))
    assert {(zero.dtype.name, int(zero)) for _, zero in found.values()} == {("int16", 0)}


@pytest.mark.parametrize("opset", [7, 9, 11])
def test_old_opsets_with_weights_in_constant_nodes(opset):
    net, x = start(opset)
    weights = net.op("Constant", value=numpy_helper.from_array(noise(4, 6, 1, 1)))
    y = net.op("Conv", x, net.op("Transpose", weights, perm=[1, 0, 2, 3]))
    compiled(net.model(net.op("Softmax", net.op("Flatten", net.op("GlobalAveragePool", y)))))


def test_weights_that_are_quantised_already_stay_as_they_are():
    net, x = start()
    integers = np.arange(-8, 8, dtype=np.int8).reshape(4, 4, 1, 1)
    lowered = compiled(net.model(net.op("Conv", x, net.weights(integers, 0.1))))
    stored = map(numpy_helper.to_array, lowered.calibration.model.graph.initializer)
    assert any(np.array_equal(array, integers) for array in stored)


def test_the_float_part_of_a_quantised_model_is_completed():
    net, x = start()
    y = net.dq(net.q(conv(net, x, 4, 4), 0.04), 0.04)
    compiled(net.model(conv(net, net.op("Reshape", y, [1, 4, 4, 16]), 4, 4)))


def test_shape_arithmetic_in_float_is_not_quantised():
    net, x = start()
    sizes = net.op("Mul", net.op("Cast", net.op("Shape", x), to=1), [1.0, 1.0, 2.0, 2.0])
    y = net.op("Resize", x, None, None, net.op("Cast", sizes, to=7), name="resize")
    assert list(rounded(compiled(net.model(y)))) == ["x", "resize"]


def test_pixels_that_the_model_normalises_stay_bytes():
    net = Net()
    pixels = np.random.default_rng(0).integers(0, 256, (4, 1, 4, 8, 8), np.uint8)
    x = net.op("Div", net.op("Cast", net.input(pixels[0]), to=1), 255.0)
    x = net.op("Div", net.op("Sub", x, noise(1, 4, 1, 1) / 5), np.abs(noise(1, 4, 1, 1)) + 1)
    assert compiled(net.model(conv(net, x, 4, 4)), pixels).inputs[0].dtype == "uint8"


def test_half_precision():
    net = Net()
    x = net.input(SAMPLES[0].astype(np.float16))
    model = net.model(net.op("Conv", x, noise(4, 4, 1, 1).astype(np.float16)))
    compiled(model, SAMPLES.astype(np.float16))


def test_masked_logits_do_not_set_the_range():
    net, x = start()
    mask = np.triu(np.full((8, 8), -1e4, np.float32), 1)
    compiled(net.model(net.op("Softmax", net.op("Add", x, mask))), activations="int8")


def test_names_that_the_quantiser_would_take_and_nodes_without_any():
    net, x = start()
    net.initializers.append(numpy_helper.from_array(noise(4, 4, 1, 1), "x_scale"))
    net.nodes.append(helper.make_node("Conv", [x, "x_scale"], ["y"]))
    assert compiled(net.model("y")).calibration.layers[-1].sources == ("y",)


@pytest.mark.parametrize("method", ["percentile", "mse"])
def test_other_methods_clip_an_outlier(method):
    net = Net()
    samples = noise(40, 1, 4, 64, 64)
    samples[-1, 0, 0, 0, 0] = 80
    model = net.model(net.op("Tanh", conv(net, net.input(samples[0]), 4, 4)))
    options = {"calibrate": samples, "io": "quantized", "activations": "int8"}
    plain = tosa_lower.lower(model, **options)
    trimmed = tosa_lower.lower(model, calibration_method=method, **options)
    assert trimmed.inputs[0].scale < 0.9 * plain.inputs[0].scale
    assert worst_cosine(model, trimmed, samples[:1]) > worst_cosine(model, plain, samples[:1])


def test_without_a_target_the_ports_stay_float():
    net, x = start()
    model = net.model(conv(net, x, 4, 4))
    (got,) = tosa_lower.lower(model, calibrate=SAMPLES).run([SAMPLES[0]]).values()
    np.testing.assert_allclose(got, run_onnxruntime(model, {"x": SAMPLES[0]})[0], atol=0.1)


def test_a_tensor_that_onnxruntime_rounded_for_only_one_reader():
    net, samples = Net(), noise(3, 1, 4, 8, 8)
    x = net.op("Tanh", net.input(samples[0]))
    steps = net.op("QuantizeLinear", x, 0.01, np.int8(0), name=f"{x}_QuantizeLinear")
    model = net.model(net.op("Add", net.dq(steps, 0.01), conv(net, x, 4, 4)))
    compiled = tosa_lower.compile(model, TARGET, calibrate=samples)
    assert worst_cosine(model, compiled, samples) > 0.99


def test_a_bias_needs_no_pass_of_its_own_where_the_output_is_finer_than_the_sums():
    net, x = start()
    # The Clip makes the output's steps fine.
    y = net.op("Clip", conv(net, x, 4, 8), 0.0, 0.01)
    lowered = tosa_lower.lower(net.model(y), calibrate=SAMPLES, activations="int8", target=TARGET)
    assert "ADD" not in operators(lowered)
