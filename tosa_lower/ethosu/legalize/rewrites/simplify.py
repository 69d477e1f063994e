"""Rewrites that need the graph rather than one operator: constants, tables and patterns."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.ethosu.legalize.rewrites import affine
from tosa_lower.ethosu.legalize.rewrites.evaluate import (
    POINTWISE,
    evaluate,
    operand_count,
    rescale_stage,
)
from tosa_lower.ethosu.legalize.rewrites.fused import ChannelAffine, Fused, FusedBlock, Lookup
from tosa_lower.ethosu.legalize.rewrites.patterns import Patterns
from tosa_lower.ethosu.legalize.values.output_stage import BYTES, INT8
from tosa_lower.rescale.scaling import scaling
from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import Block, DType, Operator, Value

_LONGEST_CHAIN = 16
"""How far back to look for a tensor that two operands both depend on. More costs compile time."""
_STEPS = {"CAST", "CLAMP", "RESCALE"}
"""On their own these may be cheaper than a table."""


class _Function(NamedTuple):
    """A value as a function of an 8-bit tensor: `values[byte + 128, channel or 0]`."""

    anchor: Value
    values: Array
    sources: tuple[str, ...] = ()


def simplify(block: Block) -> FusedBlock:
    """An equal block, with only the operators that its outputs need."""
    simplifier = _Simplifier(block)
    operators = [each for operator in block.operators for each in simplifier.rewrite(operator)]
    outputs = [simplifier.constants.get(value, value) for value in block.outputs]
    needed, kept = set(outputs), []
    for operator in reversed(operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return FusedBlock(outputs, kept[::-1])


def use_counts(block: Block | FusedBlock) -> Counter[Value]:
    return Counter([*block.outputs, *(value for each in block.operators for value in each.inputs)])


class _Simplifier:
    def __init__(self, block: Block) -> None:
        self.constants: dict[Value, Value] = {}
        self._known: dict[Value, Array] = {}
        self._functions: dict[Value, _Function] = {}
        self._originals: dict[Value, Value] = {}
        """The wide value that each byte of `_as_byte` stands for."""
        self._patterns = Patterns(use_counts(block), self._data)

    def rewrite(self, operator: Operator) -> list[Operator | Fused]:
        """What takes the operator's place; nothing if its result is a constant."""
        values = (*operator.inputs, *operator.outputs)
        if any(value in self.constants for value in operator.inputs):
            inputs = tuple(self.constants.get(value, value) for value in operator.inputs)
            operator = replace(operator, inputs=inputs)
        if len(operator.outputs) != 1 or any(value.dtype.is_float for value in values):
            return [operator]
        if self._fold(operator):
            return []
        if operator.output in self._known:
            return [operator]
        tabulated = self._tabulate(operator) if operator.op in POINTWISE else None
        return [self._patterns.match(operator) or tabulated or operator, *self._as_byte(operator)]

    def _as_byte(self, operator: Operator) -> list[Operator]:
        """Widened bytes lie at most 255 below their maximum, so what follows can be tabulated."""
        if operator.op != "SUB" or not self._patterns.is_maximum(*operator.inputs[::-1]):
            return []
        widened = self._functions.get(operator.inputs[0])
        if widened is None or np.ptp(widened.values) >= BYTES.size:
            return []
        builder = BlockBuilder(operator.sources)
        byte = builder.rescale(operator.output, *scaling(1.0), DType.INT8, output_zp=INT8[1])
        self._functions[operator.output] = _Function(byte, BYTES[:, np.newaxis] - INT8[1])
        self._originals[byte] = operator.output
        return builder.operators

    def _data(self, value: Value) -> Array | None:
        return self._known.get(value) if value.data is None else value.data

    def _fold(self, operator: Operator) -> bool:
        data = [each for value in operator.inputs if (each := self._data(value)) is not None]
        result = operator.output
        if len(data) < len(operator.inputs):
            return False
        if operator.op in POINTWISE:
            values = evaluate(operator, data)
        elif operator.op == "TRANSPOSE":
            values = data[0].transpose(operator.attributes["perms"])
        elif operator.op in ("IDENTITY", "RESHAPE"):
            values = data[0]
        else:
            return False
        values = values.reshape(result.shape).astype(result.dtype.numpy)
        widens = operator.op in _STEPS and result.dtype.bits > operator.inputs[0].dtype.bits
        if widens and result.size > 1:
            self._known[result] = values  # The narrow form takes less flash, and often less time.
            return False
        self.constants[result] = Value(result.shape, result.dtype, values)
        return True

    def _ancestry(self, value: Value) -> Iterator[_Function]:
        """The value as a function of ever earlier 8-bit tensors."""
        if value.dtype.bits <= 8:
            function: _Function | None = _Function(value, BYTES[:, np.newaxis])
        else:
            function = self._functions.get(value)
        while function:
            yield function
            earlier = self._functions.get(function.anchor)
            function = earlier and _Function(
                earlier.anchor,
                function.values[earlier.values[:, 0] - INT8[0]],
                (*earlier.sources, *function.sources),
            )

    def _operands(self, operator: Operator) -> tuple[_Function, list[Array]] | None:
        """The latest 8-bit tensor that decides all inputs, and each input's values by it."""
        result = operator.output
        variables = [value for value in operator.inputs if self._data(value) is None]
        depth = _LONGEST_CHAIN if len(variables) > 1 else 1
        lines = {
            value: {each.anchor: each for each in islice(self._ancestry(value), depth)}
            for value in variables
        }
        common = (
            each for each in lines[variables[0]] if all(each in line for line in lines.values())
        )
        anchor = next(common, None)
        if anchor is None or anchor.shape != result.shape:
            return None
        inputs = []
        for index, value in enumerate(operator.inputs):
            data = self._data(value)
            if data is not None and index < operand_count(operator):
                data = _by_channel(data)
                if data is None:
                    return None
            inputs.append(lines[value][anchor].values if data is None else data)
        sources = (name for line in lines.values() for name in line[anchor].sources)
        return _Function(anchor, BYTES, (*dict.fromkeys((*sources, *operator.sources)),)), inputs

    def _tabulate(self, operator: Operator) -> Fused | None:
        found = self._operands(operator)
        if found is None:
            return None
        (anchor, _, sources), inputs = found
        result, values = operator.output, evaluate(operator, inputs)
        is_step = operator.op in _STEPS and operator.inputs[0] is self._originals.get(
            anchor, anchor
        )
        is_step = is_step or (operator.op == "MUL" and _is_plain_product(*inputs))
        # Left in 16 bits, a table's result can be the narrow operand of what follows.
        widens = (operator.inputs[0].dtype.bits, result.dtype.bits) == (16, 32)
        is_step = is_step or (operator.op in _STEPS and widens)
        if values.shape[1] == 1 or result.dtype.bits > 8:
            self._functions[result] = _Function(anchor, values, sources)
        if values.shape[1] == 1 and not is_step:
            return Lookup(operator.op, (anchor,), result, sources, values[:, 0])
        is_signed = operator.op == "RESCALE" and not operator.attributes["output_unsigned"]
        narrows = (operator.inputs[0].dtype.bits, result.dtype.bits) == (32, 8)
        if is_signed and narrows and not is_step:
            sums = np.broadcast_to(inputs[0], values.shape)
            if fits := affine.fit(sums, rescale_stage(operator, inputs[1:])):
                return ChannelAffine(operator.op, (anchor,), result, sources, fits)
        return None


def _is_plain_product(a: Array, b: Array, shift: Array) -> bool:
    """Of a tensor with itself, less any zero points. One MUL is faster than a table of words."""
    zero_points = [np.unique(BYTES[:, np.newaxis] - each) for each in (a, b)]
    return not shift.any() and all(each.size == 1 and each[0] in BYTES for each in zero_points)


def _by_channel(data: Array) -> Array | None:
    """A constant as one number, or one for each channel, if it is that."""
    rows = data.reshape(-1, data.shape[-1] if data.ndim else 1)
    if (rows != rows[0]).any():
        return None
    return rows[0] if (rows[0] != rows[0, 0]).any() else rows[0, :1]
