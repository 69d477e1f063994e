"""One-node ONNX models, as rows of a table."""

from typing import NamedTuple

import numpy as np

from support.onnx_models import Net


class Fed(NamedTuple):
    """An operand that is an input of the model. Any other is an initializer."""

    make: object


def real(*shape, low=-2.0, high=2.0, dtype="float32"):
    return Fed(lambda rng: rng.uniform(low, high, shape).astype(dtype))


def whole(*shape, low=-9, high=9, dtype="int64"):
    return Fed(lambda rng: rng.integers(low, high, shape, endpoint=True).astype(dtype))


def byte(*shape, dtype="int8"):
    return whole(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max, dtype=dtype)


def flags(*shape):
    return whole(*shape, low=0, high=1, dtype="bool")


def fed(values, dtype=None):
    return Fed(lambda _: np.asarray(values, dtype))


def stored(operand):
    """The same random values as an initializer."""
    return operand.make


class Case:
    def __init__(self, op, *operands, opset=21, outputs=1, domain="", **attributes):
        self.op, self.operands, self.attributes = op, operands, attributes
        self.opset, self.outputs, self.domain = opset, outputs, domain

    def __repr__(self):
        settings = (f"{key}={value}".replace(" ", "") for key, value in self.attributes.items())
        return "-".join([f"{self.op}{self.opset}", *settings])[:100]

    def add_to(self, net, feed=None):
        """Returns the names of the node's outputs. `feed` makes an input's tensor of an array."""
        rng, operands = np.random.default_rng(0), []
        for operand in self.operands:
            if isinstance(operand, Fed):
                operands.append((feed or net.input)(operand.make(rng)))
            else:
                operands.append(operand(rng) if callable(operand) else operand)
        results = net.op(
            self.op, *operands, outputs=self.outputs, domain=self.domain, **self.attributes
        )
        return [results] if self.outputs == 1 else results

    def build(self):
        net = Net(self.opset)
        return net, self.add_to(net)
