"""Removes what is left over where two layers' blocks meet."""

from tosa_lower.tosa.ir import Block, Operator, Value


def clean(block: Block) -> Block:
    """Joins consecutive reshapes, and drops operators whose results nobody reads."""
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
        if inputs != operator.inputs:
            operator = Operator(
                operator.op, inputs, operator.outputs, operator.attributes, operator.sources
            )
        operators.append(operator)
    needed, kept = outputs, []
    for operator in reversed(operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return Block(block.inputs, block.outputs, kept[::-1])
