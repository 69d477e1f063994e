"""Float models to calibrate and cut, and the comparison of a result with them."""

import numpy as np

from support.onnx_models import Net, run_onnxruntime

TARGET = "ethos-u55-128"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def conv(net, x, inputs, outputs, kernel=1, gain=1.0, bias=0.0, **attributes):
    seed = len(net.nodes)
    weights = noise(outputs, inputs, kernel, kernel, seed=seed) / np.float32(kernel * inputs**0.5)
    biases = noise(outputs, seed=seed + 1) / 10 + np.float32(bias)
    pads = [kernel // 2] * 4
    return net.op("Conv", x, weights * np.float32(gain), biases, pads=pads, **attributes)


def named(net, tensor, name):
    """Renames the tensor that the last node made."""
    assert net.nodes[-1].output[0] == tensor
    net.nodes[-1].output[0] = name
    return name


def detector(score_bias=-1.0, nms=False, size=16):
    """As YOLO exports: boxes in pixels and scores in one output, then optionally NMS."""
    net = Net(17)
    x = conv(net, net.input(noise(1, 3, size, size), "images"), 3, 8, 3, strides=[2, 2])
    x = net.op("Mul", x, net.op("Sigmoid", x))
    boxes = net.op("Reshape", conv(net, x, 8, 4, bias=2), [1, 4, -1])
    boxes = named(net, net.op("Mul", boxes, 100.0), "boxes")
    scores = net.op("Reshape", conv(net, x, 8, 3, bias=score_bias), [1, 3, -1])
    scores = named(net, net.op("Sigmoid", scores), "scores")
    if not nms:
        return net.model(named(net, net.op("Concat", boxes, scores, axis=1), "detections"))
    corners = net.op("Transpose", boxes, perm=[0, 2, 1])
    kept = net.op("NonMaxSuppression", corners, scores, [10], name="nms")
    return net.model(named(net, kept, "kept"))


def cosine(a, b):
    a, b = np.ravel(a).astype(float), np.ravel(b).astype(float)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def real_outputs(result, feeds):
    """Runs a lowered or compiled model, and dequantises what it gives."""
    stored = result.run(feeds)
    return [(stored[p.name].astype(float) - p.zero_point) * p.scale for p in result.outputs]


def worst_cosine(model, result, samples):
    """Against onnxruntime on the float model, whose one input takes each of the samples."""
    return min(
        cosine(wanted, got)
        for x in samples
        for wanted, got in zip(
            run_onnxruntime(model, {result.inputs[0].name: x}),
            real_outputs(result, [x]),
            strict=True,
        )
    )
