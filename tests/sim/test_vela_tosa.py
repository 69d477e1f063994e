"""Vela's streams for TOSA graphs must reproduce the TOSA reference model on the simulator."""

from functools import partial

import numpy as np
import pytest

from support.vela import compile_model
from tosa_lower.ethosu import sim
from tosa_lower.ethosu.hw.configurations import U55_NAMES
from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import DType
from tosa_lower.tosa.reference import run_reference
from tosa_lower.tosa.writer import serialize

INT8, INT16, INT32 = DType.INT8, DType.INT16, DType.INT32


class Graph(BlockBuilder):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(7)
        self.samples = []

    def x(self, shape, dtype=INT8, limits=None):
        low, high = limits or dtype.limits
        self.samples.append(self.random.integers(low, high + 1, shape).astype(dtype.numpy))
        return self.input(f"x{len(self.inputs)}", shape, dtype)

    def weighted(self, op, x, weight_shape, shape, double_round=True, **attributes):
        wide = x.dtype is INT16
        sums = DType.INT48 if wide else INT32
        depth = shape[3]
        zero_point = 0 if wide else -9
        inputs = [
            x,
            self.constant(self.random.integers(-127, 128, weight_shape), INT8),
            self.constant(self.random.integers(-5000, 5000, depth), sums),
            self.constant(zero_point, x.dtype),
            self.constant(0, INT8),
        ]
        y = self.op(op, inputs, shape, sums, acc_type=sums, **attributes)
        bits = 14 if wide else 30
        multipliers = self.random.integers(1 << bits, 2 << bits, depth)
        shift = bits + 8 + int(np.log2(np.prod(weight_shape) / depth) / 2)
        rescaling = {"output_zp": -zero_point, "double_round": double_round}
        return self.rescale(y, multipliers, [shift] * depth, x.dtype, **rescaling)

    def conv(self, x, depth, kernel, stride=(1, 1), dilation=(1, 1), pad=(0,) * 4, **options):
        """Depthwise if `depth` is None."""
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        shape = self.windowed(x, spans, stride, pad, depth)
        op, weights = "CONV2D", (depth, *kernel, x.shape[3])
        if depth is None:
            op, weights = "DEPTHWISE_CONV2D", (*kernel, x.shape[3], 1)
        geometry = {"stride": stride, "dilation": dilation, "pad": pad}
        return self.weighted(op, x, weights, shape, **geometry, **options)

    def pool(self, op, x, kernel, stride=(1, 1), pad=(0,) * 4):
        shape = self.windowed(x, kernel, stride, pad)
        geometry = {"kernel": kernel, "stride": stride, "pad": pad}
        if op == "MAX_POOL2D":
            return self.op(op, [x], shape, **geometry)
        zero_point = self.constant(5 if x.dtype is INT8 else 0, x.dtype)
        return self.op(op, [x, zero_point, zero_point], shape, acc_type=INT32, **geometry)

    @staticmethod
    def windowed(x, spans, stride, pad, depth=None):
        sides = [
            (x.shape[1 + i] + pad[2 * i] + pad[2 * i + 1] - spans[i]) // stride[i] + 1
            for i in (0, 1)
        ]
        return (1, *sides, depth or x.shape[3])

    def entries(self, count, dtype):
        return self.random.integers(*dtype.limits, count) // dtype.numpy.itemsize


SAME = (1, 1, 1, 1)
MAP = (1, 9, 7, 19)


def cascade(g):
    x = g.conv(g.x((1, 48, 40, 3)), 40, (3, 3), pad=SAME)
    x = g.clamp(g.conv(x, None, (3, 3), pad=SAME), -100, 90)
    return g.conv(g.pool("MAX_POOL2D", x, (2, 2), (2, 2)), 5, (3, 3), pad=SAME)


def residual(g):
    a = g.rescale(g.x(MAP), 1 << 30, 11, INT32, input_zp=3)
    b = g.rescale(g.x(MAP), 1_500_000_000, 12, INT32, input_zp=-20)
    return g.rescale(g.add(a, b), 1_300_000_000, 50, INT8, output_zp=4, double_round=True)


def tables_around_a_convolution(g):
    entries = g.entries(256, INT8)
    x = g.table(g.conv(g.x(MAP), 24, (1, 1)), entries)
    return g.table(g.pool("MAX_POOL2D", g.conv(x, 8, (3, 3)), (2, 2)), entries)


def deconvolution(g):
    geometry = {"stride": (2, 2), "out_pad": (0, 0, 0, 0)}
    return g.weighted("TRANSPOSE_CONV2D", g.x(MAP), (6, 3, 3, 19), (1, 19, 15, 6), **geometry)


def nearest(g):
    numbers = [g.constant(n, DType.SHAPE) for n in ((4, 2, 4, 2), (-1, -1), (1, 1))]
    return g.op("RESIZE", [g.x(MAP), *numbers], (1, 18, 14, 19), mode="NEAREST")


def wide(g, shape=MAP, bits=30):
    return g.x(shape, INT32, (-(1 << bits), (1 << bits) - 1))


def amounts(g, most):
    return g.x(MAP, INT32, (0, most))


def of_bytes(g, operator, *shapes):
    """Between RESCALEs that Vela fuses, since the NPU has no such operation in 32 bits."""
    operands = (g.rescale(g.x(shape), 1 << 30, 30, INT32) for shape in shapes)
    return g.rescale(operator(*operands), 1 << 30, 30, INT8)


GRAPHS = {
    "cascade": cascade,
    "depth first": lambda g: g.conv(g.x((1, 6, 7, 70)), 150, (3, 3), pad=SAME),
    "part kernel": lambda g: g.conv(g.x((1, 15, 11, 3)), 21, (3, 5), (2, 3), pad=(1, 1, 2, 1)),
    "sub-kernels": lambda g: g.conv(g.x((1, 14, 13, 9)), 7, (10, 9), pad=(3, 0, 0, 2)),
    "dilation": lambda g: g.conv(g.x((1, 14, 13, 40)), 9, (5, 3), dilation=(2, 1), pad=SAME),
    "one channel": lambda g: g.conv(g.x(MAP), 1, (1, 1), double_round=False),
    "one row": lambda g: g.conv(g.x((1, 1, 66, 32)), 48, (1, 3)),
    "depthwise": lambda g: g.conv(g.x((1, 13, 20, 35)), None, (3, 6), dilation=(1, 2), pad=SAME),
    "conv int16": lambda g: g.conv(g.x(MAP, INT16), 20, (3, 3), pad=SAME),
    "thin int16": lambda g: g.conv(g.x((1, 9, 7, 3), INT16), 20, (3, 3)),
    "depthwise int16": lambda g: g.conv(g.x(MAP, INT16), None, (3, 3), (2, 2)),
    "deconvolution": deconvolution,
    "nearest": nearest,
    "max pool": lambda g: g.pool("MAX_POOL2D", g.x(MAP), (3, 3), (2, 2), SAME),
    "average": lambda g: g.pool("AVG_POOL2D", g.x(MAP), (9, 4), (1, 3)),
    "padded average": lambda g: g.pool("AVG_POOL2D", g.x(MAP), (3, 4), pad=(1, 1, 2, 1)),
    "average int16": lambda g: g.pool("AVG_POOL2D", g.x(MAP, INT16), (3, 3), pad=SAME),
    "residual": residual,
    "tables": tables_around_a_convolution,
    "table int16": lambda g: g.table(g.x(MAP, INT16), g.entries(513, INT16)),
    "requantise": lambda g: g.rescale(g.x(MAP), 1_700_000_000, 24, INT16, input_zp=7),
    "narrow": lambda g: g.rescale(wide(g, bits=20), 1_700_000_000, 44, INT8, double_round=True),
    "multiply": lambda g: g.mul(g.x(MAP), g.x((1, 1, 1, 19))),
    "multiply int32": lambda g: g.mul(wide(g), wide(g), 31),
    "swapped subtract": lambda g: g.sub(wide(g, (1, 9, 1, 1)), wide(g)),
    "minimum": lambda g: of_bytes(g, partial(g.binary, "MINIMUM"), MAP, (1, 1, 7, 19)),
    "maximum": lambda g: of_bytes(g, partial(g.binary, "MAXIMUM"), MAP, MAP),
    "absolute": lambda g: of_bytes(g, partial(g.unary, "ABS"), MAP),
    "leading zeros": lambda g: g.unary("CLZ", g.x(MAP, INT32, (-5, 70))),
    "shift left": lambda g: g.binary("LOGICAL_LEFT_SHIFT", wide(g, bits=10), amounts(g, 20)),
    "shift right": lambda g: g.binary(
        "ARITHMETIC_RIGHT_SHIFT", wide(g), amounts(g, 31), round=True
    ),
    "reduce sum": lambda g: g.reduce("REDUCE_SUM", wide(g, bits=20), 3),
    "argmax": lambda g: g.op("ARGMAX", [g.x(MAP)], MAP[:3], INT32, axis=3),
    "transpose": lambda g: g.transpose(g.x(MAP), (0, 3, 1, 2)),
    "reverse": lambda g: g.reverse(g.x(MAP), 2),
    "concat and pad": lambda g: g.conv(
        g.pad(g.concat([g.x(MAP), g.x(MAP)], 3), [(0, 0), (1, 2), (3, 0), (1, 2)], 9), 8, (1, 1)
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_stream_equals_the_reference_model(name):
    graph = Graph()
    tosa = serialize(graph.finish(GRAPHS[name](graph)))
    (expected,) = run_reference(tosa, graph.samples)
    assert len(np.unique(expected)) > 5
    for target in U55_NAMES:
        program = compile_model(
            tosa, target, "Size" if name == "cascade" else "Performance"
        ).program
        (found,) = sim.run(program, graph.samples)
        np.testing.assert_array_equal(found.reshape(expected.shape), expected, target)
