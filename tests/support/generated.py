"""Random branching ONNX graphs, in stages: a few operators between two rounding points."""

from dataclasses import dataclass, field
from math import prod
from random import Random

import numpy as np

from support.onnx_models import Net, run_onnxruntime

MAX_ELEMENTS = 6000


@dataclass
class Value:
    name: str
    array: np.ndarray
    scale: float | None = None
    zero_point: int = 0

    @property
    def shape(self):
        return self.array.shape

    @property
    def is_labels(self):
        return self.array.dtype == np.int64


@dataclass
class Stage:
    first_node: int
    reads: dict = field(default_factory=dict)
    nodes: list = field(default_factory=list)
    result: Value | None = None


class Generator:
    """Runs each stage on onnxruntime as it goes, to give its result a plausible scale."""

    def __init__(self, random: Random):
        self.random, self.net = random, Net(opset=22)
        self.rng = np.random.default_rng(random.randrange(2**32))
        self.kind = random.choice(["int8"] * 5 + ["uint8", "int16", "mixed", "float"])
        self.values, self.stages = [], []
        self.new_input((self.pick(1, 1, 1, 2), self.size(20), self.size(16), self.size(16)))
        for _ in range(random.randint(1, 7)):
            self.add_stage()

    @property
    def outputs(self):
        read = {name for stage in self.stages for name in stage.reads}
        return [stage.result.name for stage in self.stages if stage.result.name not in read]

    def stage_model(self, stage, arrays):
        net = Net(self.net.opset)
        net.nodes, net.initializers = stage.nodes, self.net.initializers
        net.feeds = {name: arrays[name] for name in stage.reads}
        return net.model(stage.nodes[-1].output[0]), net.feeds

    # Choices

    def pick(self, *options):
        return self.random.choice(options)

    def size(self, most):
        return self.random.randint(1, most)

    def sometimes(self, odds=4):
        return self.random.randrange(odds) == odds - 1

    def storage(self):
        mixed = self.kind == "mixed"
        return np.dtype(self.pick("int8", "uint8", "int16", "uint16") if mixed else self.kind)

    def zero_point(self, dtype):
        limits = np.iinfo(dtype)
        if self.kind == "int16":
            return 0
        middle = (limits.min + limits.max + 1) // 2
        return self.pick(
            middle, limits.min, limits.max, self.random.randint(limits.min, limits.max)
        )

    def integers(self, shape, dtype):
        limits = np.iinfo(dtype)
        if self.sometimes(6):
            return self.rng.choice([limits.min, limits.max], shape).astype(dtype)
        return self.rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)

    def floats(self, shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    # Operands

    def new_input(self, shape):
        if self.kind == "float":
            array, scale, zero_point = self.floats(shape), None, 0
        else:
            dtype = self.storage()
            array, zero_point = self.integers(shape, dtype), self.zero_point(dtype)
            scale = self.pick(8, 8, 1, 50, 0.01) * self.rng.uniform(0.5, 2) / 256**dtype.itemsize
        self.values.append(Value(self.net.input(array), array, scale, zero_point))
        return self.values[-1]

    def read(self, value):
        self.stages[-1].reads[value.name] = value
        if value.scale is None:
            return value.name
        return self.net.dq(value.name, value.scale, value.zero_point, value.array.dtype)

    def other(self, shape):
        """Another tensor of this shape: an earlier one if there is any, else a new input."""
        found = [v for v in self.values if v.shape == tuple(shape) and not v.is_labels]
        return self.read(
            self.pick(*found) if found and not self.sometimes() else self.new_input(shape)
        )

    def parameter(self, shape):
        if self.kind == "float" or self.sometimes(3):
            return self.floats(shape)
        return self.net.weights(self.integers(shape, np.int8), self.rng.uniform(0.002, 0.02))

    def weights_and_bias(self, x, shape, channels, axis=0):
        if self.kind == "float":
            return self.floats(shape) / 3, self.floats(channels)
        per_channel = shape[axis] == channels and not self.sometimes()
        scale = self.rng.uniform(0.001, 0.01, channels if per_channel else ()).astype(np.float32)
        bias = self.rng.integers(-20000, 20000, channels) * 256 ** (x.array.itemsize - 1)
        if per_channel and self.sometimes():  # a channel that training switched off
            scale[0], bias[0] = self.pick(1e-9, 1e-12), self.pick(2**31 - 2**10, -(2**31) + 5)
        dtype = np.dtype(
            "uint8" if self.kind in ("uint8", "mixed") and self.sometimes(2) else "int8"
        )
        zero_point = self.rng.integers(100, 156, scale.shape) if dtype.kind == "u" else 0
        weights = self.net.weights(self.integers(shape, dtype), scale, zero_point, axis)
        real_bias = self.net.weights(bias.astype(np.int32), scale * np.float32(x.scale))
        return weights, None if self.sometimes() else real_bias

    # Stages

    def add_stage(self):
        candidates = [v for v in self.values if not v.is_labels]
        x = self.pick(*candidates) if self.sometimes(3) else candidates[-1]
        stage = Stage(len(self.net.nodes))
        self.stages.append(stage)
        y = self.pick(*(IMAGE_LAYERS if x.array.ndim == 4 else ()), *ANY_LAYERS)(
            self, x, self.read(x)
        )
        real = self.evaluate(stage, y)
        while real.dtype.kind == "f" and self.sometimes(3):
            nominal_step = (float(np.abs(real).max()) or 1.0) / 127
            y = self.pick(*FOLLOWERS)(self, Value(y, real, nominal_step), y)
            real = self.evaluate(stage, y)
        stage.result = Value(y, real)
        if self.kind != "float" and real.dtype.kind == "f":
            scale, zero_point, dtype = self.quantization(x, real)
            y = self.net.q(y, scale, zero_point, dtype)
            stage.result = Value(y, self.evaluate(stage, y), scale, zero_point)
        if stage.result.array.size <= MAX_ELEMENTS:
            self.values.append(stage.result)

    def evaluate(self, stage, y):
        if y in stage.reads:
            return stage.reads[y].array
        stage.nodes = self.net.nodes[stage.first_node :]
        arrays = {name: value.array for name, value in stage.reads.items()}
        return run_onnxruntime(*self.stage_model(stage, arrays))[0]

    def quantization(self, x, real):
        dtype = self.storage()
        largest = float(np.abs(real).max())
        if self.sometimes() and x.scale * 256**x.array.itemsize > largest / 8:
            return x.scale, x.zero_point, x.array.dtype
        # Finer steps than this are lost in onnxruntime's own float32 arithmetic.
        reach = max(largest, x.scale * 256**x.array.itemsize / 16)
        stretch = self.pick(2, 2, 2, 1, 0.3, 20) if dtype.itemsize == 1 else self.pick(2, 1, 9)
        scale = reach * stretch * self.rng.uniform(0.9, 1.1) / 256**dtype.itemsize
        return scale, self.zero_point(dtype), dtype


def _window(g, size, largest=5):
    """A kernel, stride, dilation and padding that fit an axis."""
    kernel, stride, dilation = (
        g.size(largest),
        g.pick(1, 1, 1, 2, 2, 3, 4),
        g.pick(1, 1, 1, 1, 2, 3, 5),
    )
    span = (kernel - 1) * dilation + 1
    before = g.pick(0, span // 2, g.size(span + 1))
    return kernel, stride, dilation, before, max(g.pick(0, span // 2, 1), span - size - before)


def conv(g, x, name):
    depth = x.shape[1]
    groups = g.pick(1, 1, depth, *(n for n in (2, 3) if depth % n == 0))
    channels = groups * (g.pick(1, 1, 1, 2) if groups > 3 else g.size(24 // groups))
    kernel, strides, dilations, before, after = zip(
        *(_window(g, n) for n in x.shape[2:]), strict=True
    )
    operands = g.weights_and_bias(x, (channels, depth // groups, *kernel), channels)
    return g.net.op(
        "Conv",
        name,
        *operands,
        strides=strides,
        dilations=dilations,
        pads=before + after,
        group=groups,
    )


def pointwise_conv(g, x, name):
    channels = g.size(40)
    return g.net.op("Conv", name, *g.weights_and_bias(x, (channels, x.shape[1], 1, 1), channels))


def transposed_conv(g, x, name):
    depth, kernel, strides = x.shape[1], (g.size(4), g.size(4)), (g.size(3), g.size(3))
    groups = g.pick(1, 1, 1, depth)
    each = g.size(6) if groups == 1 else 1
    pads = [g.size((k + 1) // 2) - 1 for k in kernel * 2]
    return g.net.op(
        "ConvTranspose",
        name,
        *g.weights_and_bias(x, (depth, each, *kernel), groups * each, axis=1),
        strides=strides,
        pads=pads,
        group=groups,
        dilations=(g.pick(1, 1, 1, 2), 1),
        output_padding=[g.size(stride) - 1 for stride in strides],
    )


def pool(g, x, name):
    kernel = [g.size(min(n + 1, 10)) for n in x.shape[2:]]
    before = [g.size(k) - 1 for k in kernel]
    after = [
        max(g.size(k) - 1, k - n - b) for k, n, b in zip(kernel, x.shape[2:], before, strict=True)
    ]
    window = {"kernel_shape": kernel, "pads": before + after, "strides": (g.size(4), g.size(3))}
    if g.sometimes(2):
        return g.net.op("MaxPool", name, ceil_mode=g.pick(0, 1), **window)
    return g.net.op(
        "AveragePool", name, count_include_pad=g.pick(0, 1), ceil_mode=g.pick(0, 1), **window
    )


def resize(g, x, name):
    sizes = [
        *x.shape[:2],
        *(g.pick(2 * n, 2 * n, 3 * n, 4 * n, g.size(2 * n)) for n in x.shape[2:]),
    ]
    convention = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    mode = g.pick("nearest", "linear")
    if mode == "nearest" and any(m % n for m, n in zip(sizes, x.shape, strict=True)):
        mode = "linear"  # runtimes differ on which neighbour is nearest at a tie
    convention = "asymmetric" if mode == "nearest" else convention
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": convention,
        "nearest_mode": "floor",
    }
    return g.net.op("Resize", name, None, None, sizes, **attributes)


def dense(g, x, name):
    channels = g.size(20)
    if g.sometimes(2):
        operands = g.weights_and_bias(x, (channels, prod(x.shape[1:])), channels)
        return g.net.op("Gemm", g.net.op("Flatten", name), *operands, transB=1)
    weights, bias = g.weights_and_bias(x, (x.shape[-1], channels), channels, axis=1)
    y = g.net.op("MatMul", name, weights)
    return y if bias is None else g.net.op("Add", y, bias)


def matmul(g, x, name):
    return g.net.op("MatMul", name, g.other((*x.shape[:-2], x.shape[-1], g.size(6))))


def binary(g, x, name):
    shape = [1 if g.sometimes() else n for n in x.shape] if g.sometimes(3) else x.shape
    operands = [name, g.parameter(shape) if g.sometimes() else g.other(shape)]
    g.random.shuffle(operands)
    return g.net.op(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *operands)


def batch_norm(g, x, name):
    vectors = [g.floats(x.shape[1]) for _ in range(4)]
    return g.net.op("BatchNormalization", name, *vectors[:3], np.abs(vectors[3]) + np.float32(0.1))


def activation(g, x, name):
    kind = g.pick(
        "Relu", "Relu", "Clip", "Swish", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu", "Abs"
    )
    if kind == "Swish":
        return g.net.op("Mul", name, g.net.op("Sigmoid", name))
    return g.net.op(kind, name, *([g.pick(0.0, -1.0, 0.3), 6.0] if kind == "Clip" else []))


def reduction(g, x, name):
    axes = g.random.sample(range(len(x.shape)), g.size(len(x.shape)))
    axes = (2, 3) if len(x.shape) == 4 and g.sometimes(2) else axes
    keep = int(len(x.shape) - len(axes) < 2 or g.sometimes(2))
    kind = g.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
    return g.net.op(kind, name, list(axes), keepdims=keep)


def argmax(g, x, name):
    if g.kind == "float":  # rounding decides between equal floats
        return activation(g, x, name)
    attributes = {"keepdims": g.pick(0, 1), "select_last_index": g.pick(0, 0, 1)}
    return g.net.op(g.pick("ArgMax", "ArgMax", "ArgMin"), name, axis=_axis(g, x), **attributes)


def softmax(g, x, name):
    return g.net.op("Softmax", name, axis=_axis(g, x))


def layer_norm(g, x, name):
    if (
        x.shape[-1] < 3
        or x.array.astype(float).std(axis=-1).min() < 0.02 * np.abs(x.array.astype(float)).max()
    ):
        return activation(g, x, name)  # float32 cannot centre such rows precisely
    return g.net.op("LayerNormalization", name, g.parameter(x.shape[-1:]), g.floats(x.shape[-1:]))


def concat(g, x, name):
    axis = _axis(g, x)
    shape = [g.pick(n, g.size(5)) if at == axis else n for at, n in enumerate(x.shape)]
    return g.net.op("Concat", name, g.other(shape), *[name] * g.pick(0, 0, 1), axis=axis)


def slice_(g, x, name):
    axis = _axis(g, x)
    start, step = g.size(x.shape[axis]) - 1, g.pick(1, 1, 1, 2, 3, -1)
    end = start + step * g.size(x.shape[axis])
    return g.net.op("Slice", name, [start], [end if end >= 0 else -(2**31)], [axis], [step])


def pad(g, x, name):
    pads = [g.pick(0, 0, 1, 3) if axis else 0 for axis in [*range(len(x.shape))] * 2]
    return g.net.op(
        "Pad", name, pads, g.pick(0.0, 0.0, 0.7), mode=g.pick("constant", "constant", "edge")
    )


def gather(g, x, name):
    axis = _axis(g, x)
    return g.net.op("Gather", name, g.rng.integers(0, x.shape[axis], g.size(12)), axis=axis)


def transpose(g, x, name):
    return g.net.op("Transpose", name, perm=g.random.sample(range(len(x.shape)), len(x.shape)))


def reshape(g, x, name):
    rest, shape = prod(x.shape), [1]
    for _ in range(g.pick(0, 1, 2, 2)):
        shape.append(g.pick(*(n for n in range(1, 25) if rest % n == 0)))
        rest //= shape[-1]
    return g.net.op("Reshape", name, [*shape, rest])


def _axis(g, x):
    return g.pick(1, g.size(len(x.shape)) - 1)


MOVEMENT = (concat, slice_, pad, gather, transpose, reshape)
IMAGE_LAYERS = (*[conv] * 5, *[pointwise_conv] * 2, transposed_conv, pool, pool, resize)
ANY_LAYERS = (
    dense,
    matmul,
    *[binary] * 3,
    batch_norm,
    activation,
    reduction,
    argmax,
    softmax,
    layer_norm,
    *MOVEMENT,
)
# ArgMax is left out: float results that nearly tie have no one right label.
FOLLOWERS = (*[activation] * 8, *(layer for layer in ANY_LAYERS if layer is not argmax))
