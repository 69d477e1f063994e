"""The cases of the corpus. Most are made in float and in each quantised type."""

import numpy as np
from onnx.parser import parse_graph

from support.onnx_models import Net, run_onnxruntime

CASES = []
EVERY_KIND = ("float32", "int8", "uint8", "int16")


class Case(Net):
    def __init__(self, kind, rng):
        super().__init__()
        self.kind, self.rng = kind, rng
        self.quantized = kind in EVERY_KIND[1:]

    def data(self, *shape):
        if not self.quantized:
            return self.input((self.rng.standard_normal(shape) * 3).astype(self.kind))
        limits = np.iinfo(self.kind)
        integers = self.rng.integers(limits.min, limits.max + 1, shape).astype(self.kind)
        scale = self.rng.uniform(6, 10) / 2**limits.bits
        return self.quantized_input(
            integers, scale, {"int8": -7, "uint8": 119, "int16": 0}[self.kind]
        )

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def kernel(self, *shape, axis=0):
        if not self.quantized:
            return self.floats(*shape)
        integers = self.rng.integers(-127, 128, shape, np.int8)
        return self.weights(integers, self.rng.uniform(0.002, 0.01, shape[axis]), axis=axis)

    def finish(self, y):
        (real,) = run_onnxruntime(self.model(y), self.feeds)
        if self.quantized and real.dtype.kind == "f":
            scale = 2 * np.abs(real).max() / 2 ** np.iinfo(self.kind).bits
            y = self.q(y, scale, {"int8": 3, "uint8": 125, "int16": 0}[self.kind], self.kind)
        return self.model(y)


def case(*kinds):
    def register(build):
        CASES.append((build, kinds or EVERY_KIND))
        return build

    return register


@case()
def conv(c):
    window = {"strides": (2, 1), "dilations": (1, 3), "pads": (1, 2, 0, 3)}
    return c.op(
        "Relu", c.op("Conv", c.data(1, 3, 8, 7), c.kernel(5, 3, 3, 2), c.floats(5), **window)
    )


@case()
def conv_depthwise(c):
    return c.op(
        "Conv",
        c.data(1, 4, 6, 6),
        c.kernel(8, 1, 3, 3),
        group=4,
        auto_pad="SAME_LOWER",
        strides=(2, 2),
    )


@case()
def conv_grouped_1d(c):
    return c.op("Conv", c.data(2, 4, 11), c.kernel(6, 2, 3), group=2, pads=(1, 1))


@case()
def conv_transposed(c):
    window = {"strides": (2, 3), "pads": (1, 0, 0, 1), "output_padding": (1, 0)}
    return c.op("ConvTranspose", c.data(1, 3, 4, 3), c.kernel(3, 2, 3, 3, axis=1), **window)


@case()
def fully_connected(c):
    return c.op("Gemm", c.data(3, 20), c.kernel(7, 20), c.floats(7), transB=1)


@case(*EVERY_KIND, "int32")
def matmul(c):
    return c.op("MatMul", c.data(2, 5, 9), c.data(9, 4))


@case()
def max_pool(c):
    return c.op(
        "MaxPool",
        c.data(1, 2, 9, 8),
        kernel_shape=(3, 2),
        strides=(2, 3),
        pads=(1, 0, 1, 0),
        ceil_mode=1,
    )


@case()
def average_pool(c):
    return c.op(
        "AveragePool", c.data(1, 2, 7, 7), kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1)
    )


@case(*EVERY_KIND, "int32")
def reduce_sum(c):
    return c.op("ReduceSum", c.data(3, 7, 4, 5), [1, 3], keepdims=0)


@case()
def reduce_mean(c):
    return c.op("ReduceMean", c.data(2, 6, 5, 5), [2, 3])


@case()
def reduce_min(c):
    return c.op("ReduceMin", c.data(3, 7, 4), [1])


@case(*EVERY_KIND, "int32")
def argmax_last(c):
    return c.op("ArgMax", c.data(3, 60, 4), axis=1, select_last_index=1)


@case()
def softmax(c):
    return c.op("Softmax", c.data(2, 90, 2), axis=1)


@case()
def layer_norm(c):
    return c.op("LayerNormalization", c.data(4, 48), c.floats(48), c.floats(48))


@case()
def batch_norm(c):
    return c.op(
        "BatchNormalization",
        c.data(1, 6, 5, 4),
        c.floats(6),
        c.floats(6),
        c.floats(6),
        c.floats(6) ** 2,
    )


@case(*EVERY_KIND, "int32")
def subtract(c):
    return c.op("Sub", c.data(4, 1, 9), c.data(5, 9))


@case(*EVERY_KIND, "int32")
def multiply(c):
    return c.op("Mul", c.data(4, 30), c.data(4, 1))


@case(*EVERY_KIND, "float16")
def hard_swish(c):
    return c.op("HardSwish", c.data(200))


@case()
def tanh(c):
    return c.op("Tanh", c.data(200))


@case("float32", "int32")
def select(c):
    a, b = c.data(4, 9), c.data(9)
    return c.op("Where", c.op("Less", a, b), a, c.op("Neg", b))


@case("float32", "float16")
def cast(c):
    return c.op("Cast", c.data(50), to=3)


@case("float32")
def round_trip(c):
    return c.dq(c.q(c.data(100), 0.0625, 5), 0.0625, 5)


@case()
def resize_linear(c):
    return c.op("Resize", c.data(1, 2, 4, 5), None, None, [1, 2, 9, 10], mode="linear")


@case()
def resize_nearest(c):
    return c.op("Resize", c.data(1, 2, 4, 3), None, [1.0, 1.0, 2.0, 3.0])


@case()
def movement(c):
    joined = c.op("Concat", c.data(2, 5, 6), c.data(2, 3, 6), axis=1)
    cut = c.op(
        "Slice", c.op("Pad", joined, [0, 1, 0, 0, 2, 1], 0.5), [9, 1], [0, 7], [1, 2], [-2, 3]
    )
    return c.op("Tile", c.op("Reshape", c.op("Transpose", cut, perm=(2, 0, 1)), [4, -1]), [1, 2])


@case()
def gather(c):
    return c.op("Gather", c.data(3, 10, 2), c.input(c.rng.integers(-10, 10, (2, 4))), axis=1)


@case("float32", "int32")
def scatter(c):
    rows = c.input(c.rng.permutation(1200)[:1000, None])
    return c.op("ScatterND", c.data(1200, 2), rows, c.data(1000, 2))


@case("float32")
def branch(c):
    x = c.data(2, 3)
    then, otherwise = (
        parse_graph(f"{op} () => (float[2, 3] by_{op}) {{ by_{op} = {op}({x}) }}")
        for op in ("Relu", "Neg")
    )
    return c.op("If", c.input(np.array(True)), then_branch=then, else_branch=otherwise)


@case("float32")
def loop(c):
    body = parse_graph("""
        body (int64 i, bool go, float[2, 3] v) => (bool again, float[2, 3] w) {
            again = Identity(go)
            w = Add(v, v)
        }""")
    return c.op("Loop", c.input(np.int64(5)), None, c.data(2, 3), body=body)
