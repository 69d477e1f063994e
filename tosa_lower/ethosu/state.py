"""State, as the NPU keeps it: in a region that firmware only ever clears.

TFLite Micro's Reset() fills a tensor with one byte, whatever its variables start from. So each
variable is stored in a form in which zeros stand for its initial value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.frozen import frozen
from tosa_lower.base.ports import Port, Variable
from tosa_lower.ethosu.hw.program import Placement, Region
from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import Block, DType, Value

_ALIGNMENT = 16
_SIGN_BIT = -128
"""Taking this from a byte only makes it unsigned, which the operations around it absorb."""
_ONE = (1 << 30, 30)
"""As a multiplier and a shift."""
_BYTES = np.arange(-128, 128).astype(np.int8)


@frozen()
class StateSlot:
    """Where a variable lies.

    Bytes that all start alike are stored less that value, modulo 256. Any other variable that
    starts from more than zeros is stored as it is, with a flag that says if it has been written.
    """

    variable: Variable
    initial: Array
    """As TOSA holds it."""
    value: Placement
    flag: Placement | None

    @property
    def placements(self) -> tuple[Placement, ...]:
        return (self.value, self.flag) if self.flag else (self.value,)


def plan_state(state: Sequence[Variable], region: int = Region.STATE) -> tuple[StateSlot, ...]:
    """Each variable must have its initial value, in the type and shape of its port."""
    slots, end = [], 0

    def place(name: str, array: Array) -> Placement:
        nonlocal end
        offset = end + -end % _ALIGNMENT
        end = offset + array.nbytes
        return Placement(Port(name, array.shape, array.dtype.name), offset, region)

    for each in state:
        assert each.initial is not None
        initial = each.initial.view(DType.holding(each.initial.dtype).numpy)
        is_one_byte = initial.dtype == np.int8 and initial.min() == initial.max()
        value, flag = place(each.input, initial), None
        if initial.any() and not is_one_byte:
            flag = place(f"{each.input}:written", np.zeros((1,) * initial.ndim, bool))
        slots.append(StateSlot(each, initial, value, flag))
    return tuple(slots)


def state_bytes(slots: Sequence[StateSlot]) -> int:
    places = [each for slot in slots for each in slot.placements]
    return max((each.offset + each.port.nbytes for each in places), default=0)


class StatefulBlock:
    """A block whose state ports are placed, and hold the stored form.

    One that is a part of a program may read a variable without writing it, or the reverse.
    """

    def __init__(
        self,
        block: Block,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        slots: Sequence[StateSlot],
    ) -> None:
        self.inputs: list[Port | Placement] = list(inputs)
        self.outputs: list[Port | Placement] = list(outputs)
        self.block = Block(list(block.inputs), list(block.outputs), list(block.operators))
        self._old: dict[Placement, Value] = {}
        for slot in slots:
            for index, port in enumerate(inputs):
                if port.name == slot.variable.input:
                    self._read(slot, index)
        for slot in slots:
            for index, port in enumerate(outputs):
                if port.name == slot.variable.output:
                    self._write(slot, index)

    def _read(self, slot: StateSlot, index: int) -> None:
        self.inputs[index], self._old[slot.value] = slot.value, self.block.inputs[index]
        if not slot.initial.any():
            return
        b, x = BlockBuilder((slot.variable.input,)), self.block.inputs[index]
        stored = self.block.inputs[index] = Value(x.shape, x.dtype, name=x.name)
        if slot.flag:
            self.inputs.append(slot.flag)
            self.block.inputs.append(Value(slot.flag.port.shape, DType.BOOL))
            b.select(self.block.inputs[-1], stored, slot.initial)
        elif (first := slot.initial.flat[0]) == _SIGN_BIT:
            b.rescale(stored, *_ONE, DType.INT8, output_zp=_SIGN_BIT, input_unsigned=True)
        else:
            b.table(stored, _BYTES + first)
        self.block.operators.insert(0, replace(b.operators[0], outputs=(x,)))

    def _write(self, slot: StateSlot, index: int) -> None:
        self.outputs[index] = slot.value
        b, y = BlockBuilder((slot.variable.input,)), self.block.outputs[index]
        if slot.flag:
            self.outputs.append(slot.flag)
            self.block.outputs.append(b.constant(True, DType.BOOL, slot.initial.ndim))
        elif (first := slot.initial.flat[0]) == _SIGN_BIT:
            y = b.rescale(y, *_ONE, DType.INT8, input_zp=_SIGN_BIT, output_unsigned=True)
        elif first:
            y = b.table(y, _BYTES - first)
        # As early as can be, so that the arena does not hold the value meanwhile.
        after = [
            position
            for position, each in enumerate(self.block.operators, 1)
            if self.block.outputs[index] in each.outputs or self._old.get(slot.value) in each.inputs
        ]
        position = max(after, default=0)
        self.block.operators[position:position] = b.operators
        self.block.outputs[index] = y
