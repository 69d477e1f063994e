"""An operator of your own: a layer, and the converter that gives its TOSA block."""

from dataclasses import dataclass

import numpy as np

import tosa_lower
from tosa_lower import Builder, Layer, Quantization, Tensor
from tosa_lower.converters import Conversion
from tosa_lower.errors import Rule
from tosa_lower.tosa.ir import Value

AMOUNT = Rule("Roll", "the amount is shorter than the axis", "Take it modulo the length.")


@dataclass(frozen=True)
class Roll(Layer):
    """numpy's `roll` along the last axis."""

    amount: int

    @property
    def selects(self) -> bool:
        return True  # so a quantised input stays quantised


def roll(c: Conversion, layer: Roll, x: Tensor) -> Value:
    axis, kept = x.rank - 1, x.shape[-1] - layer.amount
    AMOUNT.require(0 < kept < x.shape[-1], layer.amount)
    value = c.value(x)
    return c.concat(
        [c.narrow(value, axis, kept, layer.amount), c.narrow(value, axis, 0, kept)], axis
    )


def rolled(amount: int) -> tosa_lower.Graph:
    b = Builder()
    x = b.input("x", (2, 5), Quantization(0.1))
    with b.named("roll"):
        return b.finish({"y": b.apply(Roll(amount), [x], x.shape)})


def main() -> None:
    converters = {Roll: roll}
    print(tosa_lower.supports(rolled(7), converters=converters))
    compiled = tosa_lower.compile(rolled(2), "ethos-u55-128", converters=converters)
    print(compiled.run([np.arange(10, dtype=np.int8).reshape(2, 5)])["y"].tolist())


if __name__ == "__main__":
    main()
