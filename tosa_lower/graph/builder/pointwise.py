"""Builder methods that work element by element, broadcasting as numpy does."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tosa_lower.graph import layers
from tosa_lower.graph.builder.core import SHAPES
from tosa_lower.graph.builder.movement import MovementBuilder, broadcast_shape
from tosa_lower.graph.layers.pointwise import BINARY, COMPARISONS, UNARY
from tosa_lower.graph.tensor import BOOL, FLOAT32, Tensor

Operand = Tensor | ArrayLike
"""A tensor, or numbers that take the type of the tensor beside them."""


class PointwiseBuilder(MovementBuilder):
    def unary(self, function: str, x: Tensor) -> Tensor:
        """`function` is a key of `layers.pointwise.UNARY`, such as 'sigmoid'."""
        if function not in UNARY:
            raise ValueError(f"{function!r} is not one of {', '.join(UNARY)}")
        return self.apply(layers.Unary(function), [x], x.shape)

    def binary(self, function: str, a: Operand, b: Operand) -> Tensor:
        """`function` is a key of `layers.pointwise.BINARY`, such as 'max' or 'greater'."""
        if function not in BINARY:
            raise ValueError(f"{function!r} is not one of {', '.join(BINARY)}")
        inputs = self._alike(a, b)
        return self._broadcasting(
            layers.Binary(function), inputs, BOOL if function in COMPARISONS else None
        )

    def add(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Tensor:
        return self.binary("div", a, b)

    def clamp(self, x: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
        SHAPES.require(low == low and high == high, "a NaN bound")
        if (low, high) == (-math.inf, math.inf):
            return x
        return self.apply(layers.Clamp(min(low, high), high), [x], x.shape)

    def relu(self, x: Tensor) -> Tensor:
        return self.clamp(x, low=0)

    def select(self, condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
        SHAPES.require(condition.dtype == BOOL, f"a {condition.dtype} condition")
        branches = self._alike(chosen, otherwise)
        return self._broadcasting(layers.Select(), [condition, *branches], branches[0].dtype)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        x, wanted = self.dequantize(x), np.dtype(dtype)
        return (
            x if x.dtype == wanted else self.apply(layers.Cast(wanted.name), [x], x.shape, wanted)
        )

    def _alike(self, *operands: Operand) -> list[Tensor]:
        real = [self.dequantize(x) if isinstance(x, Tensor) else x for x in operands]
        dtypes = {x.dtype for x in real if isinstance(x, Tensor)} or {FLOAT32}
        if len(dtypes) > 1:
            raise SHAPES.broken(" and ".join(sorted(map(str, dtypes))))
        (dtype,) = dtypes
        return [x if isinstance(x, Tensor) else self.constant(x, dtype) for x in real]

    def _broadcasting(self, layer: layers.Layer, inputs: list[Tensor], dtype: DTypeLike) -> Tensor:
        shape = broadcast_shape(*(x.shape for x in inputs))
        return self.apply(layer, [self.with_rank(x, len(shape)) for x in inputs], shape, dtype)
