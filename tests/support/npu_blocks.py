"""Builds TOSA blocks by hand, and holds their NPU programs to the reference model."""

import numpy as np

from tosa_lower.base.ports import Port
from tosa_lower.ethosu import backend, sim
from tosa_lower.ethosu.hw.configurations import U85_NAMES
from tosa_lower.ethosu.hw.system import load_target
from tosa_lower.ethosu.legalize import legalize
from tosa_lower.rescale.scaling import scaling
from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import DType
from tosa_lower.tosa.reference import run_reference
from tosa_lower.tosa.verify import verify
from tosa_lower.tosa.writer import serialize

BOOL, INT8, INT16, INT32, INT48 = DType.BOOL, DType.INT8, DType.INT16, DType.INT32, DType.INT48


def ports(values):
    return [Port(f"p{i}", value.shape, value.dtype.numpy.name) for i, value in enumerate(values)]


def network_of(block, target="ethos-u55-128"):
    network = legalize(block, load_target(target), ports(block.inputs), ports(block.outputs))
    network.verify()
    return network


class Blocks(BlockBuilder):
    """A builder with random inputs and weights."""

    def __init__(self, seed=0):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.feeds = []

    def numbers(self, shape, dtype, bounds=None):
        """A quarter of them lie at the bounds or around zero, where mistakes gather."""
        low, high = bounds or ((0, 1) if dtype is BOOL else dtype.limits)
        special = self.random.choice([low, low + 1, -1, 0, 1, high - 1, high], shape)
        plain = self.random.integers(low, high, shape, endpoint=True)
        values = np.where(self.random.random(shape) < 0.25, np.clip(special, low, high), plain)
        return values.astype(dtype.numpy)

    def feed(self, values, dtype):
        self.feeds.append(np.asarray(values).astype(dtype.numpy))
        return self.input(f"x{len(self.feeds)}", self.feeds[-1].shape, dtype)

    def variable(self, shape, dtype=INT8, bounds=None):
        return self.feed(self.numbers(shape, dtype, bounds), dtype)

    def fixed(self, shape, dtype=INT8, bounds=None):
        return self.constant(self.numbers(shape, dtype, bounds), dtype)

    def scale(self, x, real, dtype=INT8, **options):
        return self.rescale(x, *scaling(real, 16 if x.dtype is INT48 else 32), dtype, **options)

    def widen(self, x, real=1.0, zero_point=0):
        return self.scale(x, real, INT32, input_zp=zero_point)

    def weigh(self, op, x, weights, shape, zero_point=0, weight_zero_point=0, **attributes):
        dtype = INT32 if x.dtype is INT8 else INT48
        bias = self.fixed(shape[-1:], dtype, (-2000, 2000))
        zeros = self.constant(zero_point, x.dtype), self.constant(weight_zero_point, INT8)
        return self.op(op, [x, weights, bias, *zeros], shape, dtype, acc_type=dtype, **attributes)

    def _windows(self, x, kernel, stride, dilation, pad):
        """Slices off what no window reads, as TOSA demands. Also gives the result's size."""
        pad, sizes = list(pad), []
        for axis, (taps, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True)):
            room = x.shape[1 + axis] + sum(pad[2 * axis : 2 * axis + 2]) - (taps - 1) * gap - 1
            spare = room % step - pad[2 * axis + 1]
            pad[2 * axis + 1] = max(-spare, 0)
            x = self.narrow(x, 1 + axis, 0, x.shape[1 + axis] - max(spare, 0))
            sizes.append(room // step + 1)
        return x, tuple(pad), (x.shape[0], *sizes)

    def conv(self, x, depth, kernel=(1, 1), stride=None, dilation=None, pad=None, **options):
        """With `depthwise`, `depth` is the channel multiplier. Gives the accumulator."""
        ones = (1,) * len(kernel)
        stride, dilation = tuple(stride or ones), tuple(dilation or ones)
        x, pad, shape = self._windows(x, kernel, stride, dilation, pad or (0, 0) * len(kernel))
        bounds = options.pop("weights", None)
        op, weights = f"CONV{len(kernel)}D", (depth, *kernel, x.shape[-1])
        if options.pop("depthwise", False):
            op, weights = "DEPTHWISE_CONV2D", (*kernel, x.shape[-1], depth)
            depth *= x.shape[-1]
        options |= {"pad": pad, "stride": stride, "dilation": dilation}
        return self.weigh(op, x, self.fixed(weights, INT8, bounds), (*shape, depth), **options)

    def deconv(self, x, depth, kernel, stride, pad=(0, 0, 0, 0), **options):
        sizes = [
            (x.shape[1 + i] - 1) * stride[i] + kernel[i] + sum(pad[2 * i : 2 * i + 2])
            for i in (0, 1)
        ]
        weights, shape = self.fixed((depth, *kernel, x.shape[3])), (x.shape[0], *sizes, depth)
        options |= {"out_pad": tuple(pad), "stride": tuple(stride)}
        return self.weigh("TRANSPOSE_CONV2D", x, weights, shape, **options)

    def requantize(self, sums, dtype=INT8, per_channel=True, **options):
        """Scales that spread a convolution's results over `dtype`."""
        operator = next(each for each in reversed(self.operators) if "acc_type" in each.attributes)
        x, weights = operator.inputs[:2]
        spread = np.sqrt(weights.size / sums.shape[-1]) * 100 * 2.0 ** (x.dtype.bits - 1)
        real = self.random.uniform(0.3, 1, sums.shape[-1] if per_channel else 1) / spread
        return self.scale(sums, real * 2.0 ** (min(dtype.bits, 16) - 1), dtype, **options)

    def layer(self, x, depth, *geometry, **options):
        return self.requantize(self.conv(x, depth, *geometry, **options), x.dtype)

    def pool(self, op, x, kernel, stride=(1, 1), pad=(0, 0, 0, 0), zero_points=(0, 0)):
        x, pad, shape = self._windows(x, kernel, stride, (1, 1), pad)
        attributes = {"kernel": tuple(kernel), "stride": tuple(stride), "pad": pad}
        inputs = [x]
        if op == "AVG_POOL2D":
            inputs += [self.constant(zero, x.dtype) for zero in zero_points]
            attributes["acc_type"] = INT32
        return self.op(op, inputs, (*shape, x.shape[3]), **attributes)

    def resize(self, x, mode, *axes):
        """For each axis (numerator, denominator, offset, border); the border is made to fit."""
        sizes, borders = [], []
        for size, (unit, step, offset, border) in zip(x.shape[1:3], axes, strict=True):
            steps, rest = divmod((size - 1) * unit - offset + border, step)
            sizes.append(steps + 1)
            borders.append(border - rest)
        lists = [*axes[0][:2], *axes[1][:2]], [axis[2] for axis in axes], borders
        inputs = [x, *(self.constant(each, DType.SHAPE) for each in lists)]
        dtype = x.dtype if mode == "NEAREST" else INT32 if x.dtype is INT8 else INT48
        return self.op("RESIZE", inputs, (x.shape[0], *sizes, x.shape[3]), dtype, mode=mode)

    def matmul(self, a, b, zero_points=(0, 0)):
        zeros = [self.constant(zero, a.dtype) for zero in zero_points]
        dtype = INT32 if a.dtype is INT8 else INT48
        return self.op("MATMUL", [a, b, *zeros], (*a.shape[:2], b.shape[2]), dtype)

    def argmax(self, x, axis):
        return self.op("ARGMAX", [x], x.shape[:axis] + x.shape[axis + 1 :], INT32, axis=axis)

    def gather(self, x, indices):
        return self.op("GATHER", [x, indices], (*indices.shape, x.shape[2]))

    def check(self, *outputs, target=None, optimise="performance", memory_mode=None):
        """Returns the NPU operations, once their program has matched the reference model.

        Without a target they are those of the Ethos-U55-128, and some Ethos-U85 is checked too.
        """
        block = self.finish(*outputs)
        verify(block)
        wanted = run_reference(serialize(block), self.feeds)
        for name in [target] if target else [self.random.choice(U85_NAMES), "ethos-u55-128"]:
            network = network_of(block, name)
            system = load_target(name, memory_mode=memory_mode)
            compiled = backend.compile_network(network, system, backend.Goal(optimise))
            results = sim.Simulator(compiled.program, strict=True).run(self.feeds)
            for got, expected in zip(results, wanted, strict=True):
                np.testing.assert_array_equal(got.reshape(expected.shape), expected, name)
        return network.operations
