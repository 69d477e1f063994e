"""A whole network of NPU operations."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.frozen import frozen
from tosa_lower.base.ports import Port
from tosa_lower.ethosu.hw.program import Placement
from tosa_lower.ethosu.operations import Buffer, Operation, View


@frozen()
class Network:
    """Operations in a valid order. Each port is the whole of its own buffer, dense NHWC."""

    operations: tuple[Operation, ...]
    inputs: tuple[tuple[Port, Buffer], ...]
    outputs: tuple[tuple[Port, Buffer], ...]
    placed_inputs: tuple[tuple[Placement, Buffer], ...] = ()
    placed_outputs: tuple[tuple[Placement, Buffer], ...] = ()
    """Ports outside the arena, such as state. An output may have the place of an input: then
    every operation that reads the one comes before any that writes the other."""
    addresses: Mapping[Buffer, int] = field(default_factory=dict)
    """The ports whose place in the arena is given."""

    def among(self, kept: Sequence[Port], addresses: Mapping[str, int]) -> "Network":
        """As one segment of several. A tensor that it must keep is both an input and an output."""
        inputs = {port.name: (port, buffer) for port, buffer in self.inputs}
        for port in kept:
            inputs.setdefault(port.name, (port, Buffer(port.name, (1, 1, port.nbytes), 1)))
        outputs = (*self.outputs, *(inputs[port.name] for port in kept))
        ports = (*inputs.values(), *outputs)
        fixed = {buffer: addresses[port.name] for port, buffer in ports if port.name in addresses}
        return replace(self, inputs=tuple(inputs.values()), outputs=outputs, addresses=fixed)

    @property
    def all_inputs(self) -> list[tuple[Port, Buffer]]:
        return [*self.inputs, *((place.port, buffer) for place, buffer in self.placed_inputs)]

    @property
    def all_outputs(self) -> list[tuple[Port, Buffer]]:
        return [*self.outputs, *((place.port, buffer) for place, buffer in self.placed_outputs)]

    def verify(self) -> None:
        """Every element is written once, before it is read, and every output is written whole."""
        written: dict[Buffer, Array] = {}
        given = {buffer for _, buffer in self.all_inputs}

        def is_written(view: View) -> Array:
            """The flags of a view's elements, to read or to set."""
            buffer, (low, high) = view.buffer, view.extent()
            assert low >= 0 and high <= buffer.size, f"{view} leaves its buffer"
            if buffer not in written:
                written[buffer] = np.full(buffer.size, buffer in given or buffer.data is not None)
            strides = (*view.strides, view.channel_stride)
            return np.ndarray(view.shape, bool, written[buffer], view.offset, strides)

        for operation in self.operations:
            for view in operation.reads:
                assert is_written(view).all(), f"{operation} reads what nothing has written"
            assert not is_written(operation.ofm).any(), f"{operation} writes an element again"
            is_written(operation.ofm)[...] = True
        for port, buffer in self.all_outputs:
            assert is_written(View.whole(buffer)).all(), f"output {port.name} is not written whole"

    def __str__(self) -> str:
        numbers = {buffer: index for index, (_, buffer) in enumerate(self.all_inputs)}

        def named(view: View) -> str:
            if view.buffer.data is not None:
                return f"const {view}"
            return f"%{numbers.setdefault(view.buffer, len(numbers))} {view}"

        lines = [f"input {port.name} = {named(View.whole(each))}" for port, each in self.all_inputs]
        for each in self.operations:
            operands, sources = ", ".join(map(named, each.reads)), ", ".join(each.sources)
            lines.append(f"{named(each.ofm)} = {each.title}({operands})  # {sources}")
        lines += [
            f"output {port.name} = {named(View.whole(each))}" for port, each in self.all_outputs
        ]
        return "\n".join(lines)
