import numpy as np
import pytest

from tosa_lower.errors import Refused
from tosa_lower.tosa import level
from tosa_lower.tosa import verify as graph_rules
from tosa_lower.tosa import verify_operators as rules
from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import ATTRIBUTES, Block, DType, Operator, Value
from tosa_lower.tosa.reference import run_reference
from tosa_lower.tosa.verify import verify
from tosa_lower.tosa.writer import serialize

I8, I16, I32, I48, F32 = DType.INT8, DType.INT16, DType.INT32, DType.INT48, DType.FP32
constant = BlockBuilder.constant


def tensor(dtype, *shape):
    return Value(shape, dtype)


def sizes(*numbers):
    return constant(numbers, DType.SHAPE)


def zero(dtype):
    return constant(0, dtype)


def convolution(x, weights, result, **attributes):
    operands = [tensor(I8, *x), tensor(I8, *weights), tensor(I32, result[-1]), zero(I8), zero(I8)]
    return operands, tensor(I32, *result), {"acc_type": I32, **attributes}


WINDOW = {"pad": (0, 1, 0, 1), "stride": (2, 2), "dilation": (1, 1)}
VALID = {
    "ADD": ([tensor(I32, 2, 1), tensor(I32, 1, 3)], tensor(I32, 2, 3), {}),
    "ARGMAX": ([tensor(F32, 2, 3)], tensor(I32, 2), {"axis": 1}),
    "AVG_POOL2D": (
        [tensor(I16, 1, 4, 4, 2), zero(I16), zero(I16)],
        tensor(I16, 1, 2, 2, 2),
        {"kernel": (2, 2), "stride": (2, 2), "pad": (0, 0, 0, 0), "acc_type": I32},
    ),
    "CAST": ([tensor(DType.BOOL, 2)], tensor(I8, 2), {}),
    "CLAMP": ([tensor(F32, 2)], tensor(F32, 2), {"min_val": 0, "max_val": np.inf}),
    "CONCAT": ([tensor(I8, 1, 2), tensor(I8, 3, 2)], tensor(I8, 4, 2), {"axis": 0}),
    "CONV2D": convolution((1, 4, 4, 2), (5, 3, 3, 2), (1, 2, 2, 5), **WINDOW),
    "DEPTHWISE_CONV2D": convolution((1, 4, 4, 2), (3, 3, 2, 3), (1, 2, 2, 6), **WINDOW),
    "GATHER": ([tensor(I8, 2, 5, 3), tensor(I32, 2, 4)], tensor(I8, 2, 4, 3), {}),
    "MATMUL": (
        [tensor(I8, 1, 2, 3), tensor(I8, 1, 3, 4), zero(I8), zero(I8)],
        tensor(I32, 1, 2, 4),
        {},
    ),
    "MUL": ([tensor(I8, 2), tensor(I8, 2), zero(I8)], tensor(I32, 2), {}),
    "PAD": ([tensor(I8, 2), sizes(1, 2), zero(I8)], tensor(I8, 5), {}),
    "RESCALE": (
        [tensor(I32, 2), constant(1 << 30, I32), constant(31, I8), zero(I32), zero(I8)],
        tensor(I8, 2),
        {"scale32": True, "rounding_mode": "DOUBLE_ROUND"}
        | dict.fromkeys(("per_channel", "input_unsigned", "output_unsigned"), False),
    ),
    "RESHAPE": ([tensor(I8, 1, 1), sizes()], tensor(I8), {}),
    "RESIZE": (
        [tensor(I8, 1, 2, 2, 1), sizes(2, 1, 2, 1), sizes(0, 0), sizes(1, 1)],
        tensor(I8, 1, 4, 4, 1),
        {"mode": "NEAREST"},
    ),
    "SLICE": ([tensor(I8, 5), sizes(2), sizes(3)], tensor(I8, 3), {}),
    "TABLE": ([tensor(I16, 2), constant(np.arange(513), I16)], tensor(I32, 2), {}),
    "TILE": ([tensor(I8, 2, 3), sizes(2, 1)], tensor(I8, 4, 3), {}),
    "TRANSPOSE": ([tensor(I8, 2, 3)], tensor(I8, 3, 2), {"perms": (1, 0)}),
    "TRANSPOSE_CONV2D": convolution(
        (1, 2, 2, 2), (5, 3, 3, 2), (1, 4, 5, 5), out_pad=(-1, 0, 0, 0), stride=(2, 2)
    ),
}
# Each row changes a valid operator: a number replaces that operand, and a name that attribute.
INVALID = [
    ("ADD", {1: tensor(I32, 3)}, rules.BROADCAST),
    ("ADD", {1: tensor(I32, 3, 3)}, rules.BROADCAST),
    ("ADD", {1: tensor(I8, 1, 3)}, graph_rules.TYPES),
    ("ADD", {1: tensor(I32, 1, 4)}, graph_rules.RESULT_SHAPE),
    ("ADD", {1: tensor(I32, 1, 0)}, level.SIZE),
    ("ADD", {1: tensor(I32, 1, 2**29)}, level.SIZE),
    ("ADD", {1: tensor(I32, *[1] * 7)}, level.RANK),
    ("ADD", {1: Value((1, 3), I32, np.zeros(2, np.int32))}, graph_rules.CONSTANT_DATA),
    ("ADD", {"axis": 0}, graph_rules.ATTRIBUTE_NAMES),
    ("ARGMAX", {"axis": -1}, rules.PARAMETER),
    ("ARGMAX", {"nan_mode": "UNKNOWN"}, rules.PARAMETER),
    ("AVG_POOL2D", {1: constant(1, I16)}, rules.ZERO_POINT),
    ("AVG_POOL2D", {"pad": (2, 0, 0, 0)}, rules.POOL_PADDING),
    ("AVG_POOL2D", {"acc_type": I48}, rules.PARAMETER),
    ("CAST", {0: tensor(I8, 2)}, graph_rules.TYPES),
    ("CLAMP", {"max_val": -1}, rules.PARAMETER),
    ("CLAMP", {"min_val": np.nan}, rules.PARAMETER),
    ("CONCAT", {1: tensor(I8, 3, 1)}, rules.OPERAND_SHAPE),
    ("CONCAT", {1: tensor(I16, 3, 2)}, graph_rules.TYPES),
    ("CONV2D", {0: tensor(I8, 4, 4, 2)}, rules.OPERAND_RANK),
    ("CONV2D", {2: tensor(I32, 4)}, rules.OPERAND_SHAPE),
    ("CONV2D", {1: constant(np.full((5, 3, 3, 2), -8), DType.INT4)}, graph_rules.INT4_RANGE),
    ("CONV2D", {3: tensor(I8, 1)}, graph_rules.CONSTANT),
    ("CONV2D", {"pad": (0, 0, 0, 0)}, rules.EXACT_STRIDE),
    ("CONV2D", {"stride": (0, 2)}, rules.PARAMETER),
    ("CONV2D", {"stride": (2,)}, rules.PARAMETER),
    ("CONV2D", {"stride": (9000, 2), "pad": (0, 8999, 0, 1)}, level.WINDOW),
    ("DEPTHWISE_CONV2D", {1: tensor(I8, 3, 3, 3, 2)}, rules.OPERAND_SHAPE),
    ("GATHER", {1: tensor(I32, 1, 4)}, rules.OPERAND_SHAPE),
    ("MATMUL", {1: tensor(I8, 1, 2, 4)}, rules.OPERAND_SHAPE),
    ("MUL", {2: constant(1, I8)}, rules.PARAMETER),
    ("PAD", {1: sizes(-1, 4)}, rules.PARAMETER),
    ("RESCALE", {1: constant(-1, I32)}, rules.PARAMETER),
    ("RESCALE", {2: constant(63, I8)}, rules.PARAMETER),
    ("RESCALE", {"per_channel": True}, rules.OPERAND_SHAPE),
    ("RESCALE", {"output_unsigned": True}, rules.UNSIGNED),
    ("RESCALE", {1: constant(1, I16), "scale32": False}, rules.PARAMETER),
    ("RESHAPE", {0: tensor(I8, 2)}, rules.OPERAND_SHAPE),
    ("RESIZE", {"mode": "BILINEAR"}, rules.PARAMETER),
    ("RESIZE", {1: sizes(2, 0, 2, 1)}, rules.PARAMETER),
    ("RESIZE", {3: sizes(2, 1)}, rules.PARAMETER),
    ("SLICE", {1: sizes(3)}, rules.PARAMETER),
    ("TABLE", {1: constant(np.arange(512), I16)}, rules.OPERAND_SHAPE),
    ("TILE", {1: sizes(2)}, rules.OPERAND_SHAPE),
    ("TRANSPOSE", {"perms": (1, 1)}, rules.PARAMETER),
    ("TRANSPOSE_CONV2D", {"out_pad": (-3, 2, 0, 0)}, rules.PARAMETER),
]


def lone(op, changes):
    operands, result, attributes = VALID[op]
    operands = [changes.get(index, operand) for index, operand in enumerate(operands)]
    attributes = attributes | {k: v for k, v in changes.items() if isinstance(k, str)}
    b = BlockBuilder(("node",))
    b.inputs += [operand for operand in operands if operand.data is None]
    return b.finish(b.op(op, operands, result.shape, result.dtype, **attributes))


def problems(block):
    with pytest.raises(Refused) as refusal:
        verify(block)
    return [(problem.subject, problem.rule) for problem in refusal.value.problems]


@pytest.mark.parametrize("op", VALID)
def test_what_the_reference_model_runs_is_accepted(op):
    block = lone(op, {})
    verify(block)
    inputs = [np.zeros(value.shape, value.dtype.numpy) for value in block.inputs]
    assert run_reference(serialize(block), inputs)[0].shape == block.outputs[0].shape


@pytest.mark.parametrize(("op", "changes", "rule"), INVALID)
def test_a_broken_rule_is_named(op, changes, rule):
    assert (op, rule.text) in problems(lone(op, changes))


def fourier(op, shape, result):
    inputs = [tensor(F32, *shape) for _ in range(2 if op == "FFT2D" else 1)]
    outputs = [tensor(F32, *result), tensor(F32, *result)]
    attributes = dict.fromkeys(ATTRIBUTES[op], False)
    return Block(inputs, outputs, [Operator(op, tuple(inputs), tuple(outputs), attributes)])


@pytest.mark.parametrize(("op", "width"), [("FFT2D", 8), ("RFFT2D", 5)])
def test_a_fourier_transform_takes_powers_of_two(op, width):
    block = fourier(op, (1, 4, 8), (1, 4, width))
    verify(block)
    inputs = [np.ones((1, 4, 8), np.float32)] * len(block.inputs)
    assert run_reference(serialize(block), inputs)[0][0, 0, 0] == 32
    assert problems(fourier(op, (1, 3, 8), (1, 3, width))) == [(op, rules.POWER_OF_TWO.text)]


def test_every_offender_is_listed_and_no_other(network):
    network.operators[0].attributes["stride"] = (0, 0)
    network.operators[3].attributes["kernel"] = ()
    assert [subject for subject, _ in problems(network)] == ["CONV2D", "MAX_POOL2D"]


def test_a_tensor_is_written_once_before_it_is_read(network):
    first, *rest = network.operators
    network.operators = [*rest, first, first]
    assert problems(network) == [
        ("RESCALE", graph_rules.DEFINED.text),
        ("CONV2D", graph_rules.SINGLE_WRITER.text),
    ]


def test_nested_graphs_are_checked(loop):
    loop.operators[0].attributes["body_graph"].operators[0].op = "LOGICAL_OR"
    assert problems(loop) == [("LOGICAL_OR", graph_rules.TYPES.text)]


def test_a_loop_needs_a_condition(loop):
    graphs = loop.operators[0].attributes
    graphs["cond_graph"] = graphs["body_graph"]
    assert problems(loop) == [("WHILE_LOOP", graph_rules.CONDITION.text)]
