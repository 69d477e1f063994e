"""Stretches between DequantizeLinear and QuantizeLinear that have an integer form."""

from functools import partial

import numpy as np

f32 = np.float32


def data(net, *shape, scale=0.04, zero=9):
    """Random values, with a row that is nearly constant and one that is as spread as can be."""
    integers = np.random.default_rng(len(net.feeds)).integers(-128, 128, shape).astype(np.int8)
    rows = integers.reshape(-1, shape[-1])
    rows[0], rows[-1] = 77 + (np.arange(shape[-1]) == 1), np.where(rows[-1] < 0, -128, 127)
    return net.quantized_input(integers, scale, zero)


def weights(net, *shape, axis=0):
    integers = np.random.default_rng(9).integers(-127, 128, shape).astype(np.int8)
    return net.weights(integers, np.linspace(0.001, 0.004, shape[axis]), axis=axis)


def one_node(net, op, shape, *operands, scale=0.03, **attributes):
    operands = [each(net) if callable(each) else each for each in operands]
    return net.q(net.op(op, data(net, *shape), *operands, **attributes), scale, 3)


def written_out_norm(net, length, centre=True, rounded=False, inverse=None):
    def mean(x):
        return net.op("ReduceMean", x, axes=[-1])

    x = data(net, 2, 5, length)
    deviation = net.op("Sub", x, mean(x)) if centre else x
    variance = mean(
        net.op("Mul", deviation, deviation) if inverse else net.op("Pow", deviation, f32(2))
    )
    if rounded:
        variance = net.dq(net.q(variance, 0.11, -128), 0.11, -128)
    root = net.op("Sqrt", variance if rounded else net.op("Add", variance, f32(1e-5)))
    if inverse:
        factor = net.op("Div", f32(1), root) if inverse == "Div" else net.op(inverse, root)
        return net.q(net.op("Mul", deviation, factor), 0.027, 3)
    return net.q(net.op("Div", deviation, root), 0.027, 3)


def normalised_mean(net):
    mean = net.op("ReduceMean", data(net, 1, 24, 7, 7), axes=[2, 3], keepdims=0)
    return net.q(net.op("LayerNormalization", mean, np.ones(24, f32), epsilon=1e-12), 0.03, 3)


def resized_bytes(net, dtype):
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 5, 4)).astype(dtype)
    return net.op("Resize", net.input(image), None, f32([1, 1, 2, 4]), mode="linear")


def masked_softmax(net, fill, form):
    visible = np.tri(6, 9, -1, dtype=bool)  # the first row is wholly hidden
    scores = net.op("Div", data(net, 2, 6, 9, scale=0.2), f32(3))
    if form == "constant":
        masked = net.op("Add", scores, np.where(visible, f32(0), f32(fill)))
    elif form == "chosen":
        masked = net.op("Where", net.input(~visible), f32(fill), scores)
    elif form == "computed":
        hidden = net.op("Sub", f32(1), net.op("Cast", net.input(visible), to=1))
        masked = net.op("Add", net.op("Mul", hidden, f32(fill)), scores)
    else:
        masked = net.op("Add", scores, net.op("Where", net.input(visible), f32(0), f32(fill)))
    shares = net.op("Softmax", masked)
    if fill == -np.inf:
        shares = net.op("Where", net.op("IsNaN", shares), f32(0), shares)
    return net.q(shares, 1 / 255, -128)


def choice(net):
    condition = net.input(np.arange(6) % 3 == 0)
    return net.q(net.op("Where", condition, data(net, 4, 6), data(net, 4, 1, scale=0.1)), 0.05)


def top_k(net):
    return net.q(net.op("TopK", data(net, 3, 20), [4], outputs=2)[0], 0.04, 9)


def _node(*arguments, **attributes):
    return lambda net: one_node(net, *arguments, **attributes)


_VOLUME, _IMAGE, _GAIN = (1, 4, 5, 6, 4), (1, 8, 6, 4), np.linspace(-1, 1.5, 8, dtype=f32)
_LOWEST = np.finfo(f32).min
REGIONS = {
    "3-D convolution": _node(
        "Conv",
        _VOLUME,
        lambda net: weights(net, 6, 2, 3, 2, 2),
        group=2,
        pads=[1] * 6,
        strides=[2, 1, 1],
    ),
    "3-D transposed convolution": _node(
        "ConvTranspose", _VOLUME, lambda net: weights(net, 4, 3, 2, 2, 2, axis=1), strides=[2] * 3
    ),
    "3-D max pool": _node("MaxPool", _VOLUME, kernel_shape=[2, 3, 2], strides=[2] * 3),
    "3-D average pool": _node(
        "AveragePool", _VOLUME, kernel_shape=[3] * 3, pads=[1] * 6, scale=0.01
    ),
    "instance normalisation": _node("InstanceNormalization", _IMAGE, _GAIN, _GAIN),
    "mean and variance": _node("MeanVarianceNormalization", _IMAGE),
    "L2 normalisation": _node("LpNormalization", (5, 32), scale=1 / 128),
    "log softmax": _node("LogSoftmax", (5, 12), scale=0.1),
    "running sum": _node("CumSum", (3, 9), np.int64(1), scale=0.2),
    "sum of squares": _node("ReduceSumSquare", (3, 9), axes=[1], scale=2.0),
    "depth to space": _node("DepthToSpace", _IMAGE, blocksize=2, mode="CRD"),
    "space to depth": _node("SpaceToDepth", _IMAGE, blocksize=2),
    "cubic resize": _node("Resize", _IMAGE, None, f32([1, 1, 2, 2]), mode="cubic"),
    "gathered elements": _node("GatherElements", (3, 9), [[0, 8], [2, 2], [-1, 4]], axis=1),
    "scattered rows": _node(
        "ScatterND", (5, 4), [[3], [0]], lambda net: data(net, 2, 4, scale=0.1)
    ),
    "triangle": _node("Trilu", (2, 5, 4)),
    "einsum": _node(
        "Einsum", (2, 5, 8), lambda net: data(net, 2, 3, 8), equation="bid,bjd->bij", scale=0.6
    ),
    "normalised mean": normalised_mean,
    "resized int8": partial(resized_bytes, dtype="int8"),
    "resized uint8": partial(resized_bytes, dtype="uint8"),
    "choice": choice,
    "top k": top_k,
    "layer normalisation": partial(written_out_norm, length=48),
    "RMS normalisation": partial(written_out_norm, length=48, centre=False, inverse="Div"),
    "by the reciprocal": partial(written_out_norm, length=20, inverse="Reciprocal"),
    "rounded variance": partial(written_out_norm, length=768, rounded=True),
    "rounded mean square": partial(written_out_norm, length=30, centre=False, rounded=True),
    **{
        f"{form} mask of {fill:g}": partial(masked_softmax, fill=fill, form=form)
        for form, fill in [
            ("constant", -10000),
            ("constant", -np.inf),
            ("chosen", _LOWEST),
            ("chosen", -1000),
            ("computed", -10000),
            ("computed", -1e9),
            ("added", _LOWEST),
            ("added", -np.inf),
        ]
    },
}
