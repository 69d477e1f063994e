"""What passes may ask of any layer."""

from typing import ClassVar, Self

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.base.frozen import frozen
from tosa_lower.errors import Problem


class Layer:
    """A computation and its attributes. The tensors it works on belong to its node."""

    pointwise: ClassVar[bool] = False
    """Each output element depends only on the input elements at its own position."""
    data_inputs: ClassVar[slice] = slice(None)
    """The inputs that share the output's axes; the rest are indices or weights."""

    @property
    def selects(self) -> bool:
        """Each output is one of the inputs, chosen by position or by order.

        Such a layer gives the same result before and after quantising.
        """
        return False

    @property
    def literals(self) -> tuple[float, ...]:
        """Values that a selecting layer may output besides its inputs."""
        return ()

    def evaluate(self, *inputs: Array) -> Array | None:
        """The result for constant inputs, or None to leave it to run time."""
        return None

    def permuted(self, order: Shape) -> Self | None:
        """The same layer on tensors transposed by `order`, or None if it needs its own layout."""
        return self if self.pointwise else None


@frozen(eq=False)
class Opaque(Layer):
    """An operator of the source that has no translation. The layers around it are still checked.

    Its node's inputs are those that are computed at run time.
    """

    kind: str
    problems: tuple[Problem, ...]
    """Why it was refused. There are none if it only reads a result whose shape is unknown."""
    operator: object = None
    """As its front end reads it."""
    has_effects: bool = False
    """Whether it may use variables, so that it must keep its order with others that do."""
