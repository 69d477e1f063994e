"""Removes what is left over where layers' blocks meet."""

from dataclasses import replace

from tosa_lower.tosa.ir import Block, Operator, Value

_WORTH_SHARING = 512
"""Elements. The writer compares smaller constants by content."""


def clean(block: Block) -> Block:
    operators = _share_weights(_join_reshapes(block))
    needed, kept = set(block.outputs), []
    for operator in reversed(operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return Block(block.inputs, block.outputs, kept[::-1])


def _reading(operator: Operator, inputs: tuple[Value, ...]) -> Operator:
    return operator if inputs == operator.inputs else replace(operator, inputs=inputs)


def _join_reshapes(block: Block) -> list[Operator]:
    outputs = set(block.outputs)
    same: dict[Value, Value] = {}
    reshaped_from: dict[Value, Value] = {}
    operators = []
    for operator in block.operators:
        inputs = tuple(same.get(value, value) for value in operator.inputs)
        if operator.op == "RESHAPE":
            source = reshaped_from[operator.output] = reshaped_from.get(inputs[0], inputs[0])
            inputs = (source, inputs[1])
            if source.shape == operator.output.shape and operator.output not in outputs:
                same[operator.output] = source
        operators.append(_reading(operator, inputs))
    return operators


def _share_weights(operators: list[Operator]) -> list[Operator]:
    """One constant for each array that several layers use, as the steps of an unrolled loop do."""
    first: dict[object, Value] = {}

    def shared(value: Value) -> Value:
        data = value.data
        if data is None or data.size <= _WORTH_SHARING:
            return value
        view = data.__array_interface__["data"], data.shape, data.strides, value.dtype
        return first.setdefault(view, value)

    return [_reading(each, tuple(map(shared, each.inputs))) for each in operators]
