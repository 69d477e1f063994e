"""Layers that move elements and compute nothing."""

from dataclasses import replace
from typing import Self, TypeVar

import numpy as np

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.base.frozen import frozen
from tosa_lower.graph.layers.base import Layer

T = TypeVar("T")


def reorder(items: tuple[T, ...], order: Shape) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order)


class Movement(Layer):
    @property
    def selects(self) -> bool:
        return True


@frozen()
class Reshape(Movement):
    shape: Shape

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)


@frozen()
class Transpose(Movement):
    order: Shape

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)


@frozen()
class Slice(Movement):
    positions: tuple[range, ...]

    def evaluate(self, *inputs: Array) -> Array:
        cuts = (slice(r.start, None if r.stop < 0 else r.stop, r.step) for r in self.positions)
        return inputs[0][tuple(cuts)]

    def permuted(self, order: Shape) -> Self:
        return replace(self, positions=reorder(self.positions, order))


@frozen()
class Concat(Movement):
    axis: int

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def permuted(self, order: Shape) -> Self:
        return replace(self, axis=order.index(self.axis))


@frozen()
class Pad(Movement):
    amounts: tuple[tuple[int, int], ...]
    fill: float

    @property
    def literals(self) -> tuple[float, ...]:
        return (self.fill,)

    def evaluate(self, *inputs: Array) -> Array:
        return np.pad(inputs[0], self.amounts, constant_values=self.fill)

    def permuted(self, order: Shape) -> Self:
        return replace(self, amounts=reorder(self.amounts, order))


@frozen()
class Tile(Movement):
    multiples: Shape

    def evaluate(self, *inputs: Array) -> Array:
        return np.tile(inputs[0], self.multiples)

    def permuted(self, order: Shape) -> Self:
        return replace(self, multiples=reorder(self.multiples, order))


@frozen()
class Gather(Movement):
    """Picks along one axis. The second input is a vector of indices, none negative."""

    axis: int
    data_inputs = slice(1)

    def evaluate(self, *inputs: Array) -> Array:
        return np.take(inputs[0], inputs[1], self.axis)

    def permuted(self, order: Shape) -> Self:
        return replace(self, axis=order.index(self.axis))
