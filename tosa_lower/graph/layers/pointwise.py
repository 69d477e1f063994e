"""Layers that work element by element. Their inputs have equal ranks and broadcast."""

import math
from collections.abc import Callable

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.frozen import frozen
from tosa_lower.graph.layers.base import Layer


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "negate": np.negative,
    "not": np.invert,
    "reciprocal": np.reciprocal,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": np.equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}
BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "and": np.bitwise_and,
    "div": _divide,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "or": np.bitwise_or,
    "pow": np.power,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
    **COMPARISONS,
}


class Pointwise(Layer):
    pointwise = True


@frozen()
class Unary(Pointwise):
    function: str

    def evaluate(self, *inputs: Array) -> Array:
        return UNARY[self.function](*inputs)


@frozen()
class Binary(Pointwise):
    """Integer division rounds toward zero; integer overflow wraps."""

    function: str

    @property
    def selects(self) -> bool:
        return self.function in ("max", "min")

    def evaluate(self, *inputs: Array) -> Array:
        return BINARY[self.function](*inputs)


class Affine(Pointwise):
    """`x * gain + offset`, where gain and offset are constant inputs."""

    def evaluate(self, *inputs: Array) -> Array:
        x, gain, offset = inputs
        return np.asarray(x * gain + offset)


@frozen()
class Clamp(Pointwise):
    """The bounds are real values. Where they cross, the upper one wins."""

    low: float
    high: float

    @property
    def selects(self) -> bool:
        return True

    @property
    def literals(self) -> tuple[float, ...]:
        return tuple(bound for bound in (self.low, self.high) if math.isfinite(bound))

    def evaluate(self, *inputs: Array) -> Array:
        x = np.maximum(inputs[0], self.low) if self.low > -math.inf else inputs[0]
        return np.asarray(np.minimum(x, self.high) if self.high < math.inf else x)


class Select(Pointwise):
    def evaluate(self, *inputs: Array) -> Array:
        condition, chosen, otherwise = inputs
        return np.where(condition, chosen, otherwise)


@frozen()
class Cast(Pointwise):
    """Floats become integers by rounding toward zero; narrower integers wrap."""

    dtype: str

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].astype(self.dtype)


class Quantize(Pointwise):
    """Rounds real values, float or already quantised, to the output's quantisation."""

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


class Dequantize(Pointwise):
    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


class Reinterpret(Pointwise):
    """The same stored integers under another quantisation, or none."""


@frozen(eq=False)
class Table(Pointwise):
    """Any function of an 8- or 16-bit tensor."""

    steps: Array
    """The stored output, not yet rounded, for each stored input from the lowest up."""
