"""Layers that combine many elements. Images are NHWC, and reduced axes stay with length 1."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.base.frozen import frozen
from tosa_lower.base.window import Sampling, Window
from tosa_lower.graph.layers.base import Layer

REDUCTIONS: dict[str, Callable[..., Array]] = {
    "max": np.max,
    "mean": np.mean,
    "min": np.min,
    "product": np.prod,
    "sum": np.sum,
}


class Weighted(Layer):
    """Its inputs are data, weights with the output channel first, and a bias vector."""

    data_inputs = slice(1)


@frozen()
class Conv2d(Weighted):
    """Weights are [outputs, height, width, inputs of one group]."""

    window: Window
    groups: int = 1
    transposed: bool = False


class FullyConnected(Weighted):
    """Weights are [outputs, inputs], applied to the last axis."""

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, bias = inputs
        return np.asarray(x @ weights.T + bias)


class MatMul(Layer):
    """[batch, rows, inner] by [batch, inner, columns]."""

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])


@frozen()
class MaxPool2d(Layer):
    window: Window

    @property
    def selects(self) -> bool:
        return True


@frozen()
class AveragePool2d(Layer):
    window: Window
    count_padding: bool


@frozen()
class Resize(Layer):
    """Nearest rounds a position's half up."""

    sampling: tuple[Sampling, Sampling]
    linear: bool

    @property
    def selects(self) -> bool:
        return not self.linear


@frozen()
class AlongAxes(Layer):
    axes: Shape

    def permuted(self, order: Shape) -> Self:
        return replace(self, axes=tuple(sorted(order.index(axis) for axis in self.axes)))


@frozen()
class Reduce(AlongAxes):
    function: str

    @property
    def selects(self) -> bool:
        return self.function in ("max", "min")

    def evaluate(self, *inputs: Array) -> Array:
        empty_mean = self.function == "mean" and not inputs[0].size  # runtimes give zero
        function = REDUCTIONS["sum" if empty_mean else self.function]
        return function(inputs[0], axis=self.axes, keepdims=True)


@frozen()
class ArgMax(AlongAxes):
    """Along its one axis."""

    last: bool = False
    smallest: bool = False

    def evaluate(self, *inputs: Array) -> Array:
        x, (axis,) = inputs[0], self.axes
        find = np.argmin if self.smallest else np.argmax
        found = np.asarray(find(np.flip(x, axis) if self.last else x, axis, keepdims=True))
        return x.shape[axis] - 1 - found if self.last else found


class Softmax(AlongAxes):
    pass


@frozen()
class Normalize(AlongAxes):
    """Scales to unit variance, or unit mean square if it does not centre."""

    epsilon: float
    centre: bool = True
    tolerance: float = 0.0
    """An error that is lost in the rounding after it, though it may be several of its own steps."""
