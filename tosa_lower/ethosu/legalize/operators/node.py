"""An operator as its lowering sees it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.architecture import Feature
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.legalize import rules
from tosa_lower.ethosu.legalize.values.network_builder import NetworkBuilder
from tosa_lower.ethosu.legalize.values.tensors import LazyTensor, constant
from tosa_lower.tosa.ir import DType, Operator, Value


@frozen()
class TosaNode:
    builder: NetworkBuilder
    operator: Operator
    tensors: Mapping[Value, LazyTensor]

    @property
    def shape(self) -> Shape:
        return self.operator.output.shape

    @property
    def dtype(self) -> DType:
        return self.operator.output.dtype

    def __getitem__(self, attribute: str) -> Any:
        return self.operator.attributes[attribute]

    def tensor(self, index: int = 0) -> LazyTensor:
        return tensor_of(self.builder, self.operator.inputs[index], self.tensors)

    def known(self, index: int) -> Array | None:
        value = self.operator.inputs[index]
        return self.tensors[value].constant() if value.data is None else value.data

    def data(self, index: int) -> Array:
        """Of an operand that TOSA, without its dynamic extension, makes a constant."""
        values = self.known(index)
        if values is None:
            raise rules.VARIABLE_PARAMETER.broken(f"a variable {self.operator.inputs[index]}")
        return values

    def number(self, index: int) -> int:
        return int(self.data(index).item())


Lowering = Callable[[TosaNode], LazyTensor]
FusedLowering = Callable[..., LazyTensor]
"""Takes the fused operator, and then a tensor for each of its inputs."""


class Shortcut(NamedTuple):
    """A lowering for hardware that has some ability. It may decline, having emitted nothing."""

    needs: Kind | Feature
    lower: Callable[[TosaNode], LazyTensor | None]


def tensor_of(
    builder: NetworkBuilder, value: Value, tensors: Mapping[Value, LazyTensor]
) -> LazyTensor:
    return tensors[value] if value.data is None else constant(builder, value.data, value.dtype)
