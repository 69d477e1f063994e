import numpy as np

from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import DType
from tosa_lower.tosa.text import to_text


def test_an_operator_takes_one_line():
    b = BlockBuilder(("block/add:0", "two\nlines"))
    x = b.add(b.add(b.input("x", (3, 4), DType.FP32), 0.1), np.ones((3, 4)))
    y = b.transpose(b.reshape(x, (2, 6)), (1, 0))
    sources = r"  # block/add:0, 'two\nlines'"
    assert to_text(b.finish(y)).splitlines() == [
        "main(%x: fp32[3, 4]):",
        "  %0: fp32[3, 4] = ADD(%x, fp32[1, 1]{0.1})" + sources,
        "  %1: fp32[3, 4] = ADD(%0, fp32[3, 4]{...})" + sources,
        "  %2: fp32[2, 6] = RESHAPE(%1, [2, 6])" + sources,
        "  %3: fp32[6, 2] = TRANSPOSE(%2, perms=[1, 0])" + sources,
        "  return %3",
    ]


def test_nested_graphs_are_indented_and_their_names_distinct(loop):
    assert to_text(loop).splitlines()[1:5] == [
        "  %y: int32[1] = WHILE_LOOP(%x)  # loop",
        "    cond_graph(%0: int32[1]):",
        "      %1: bool[1] = GREATER(int32[1]{100}, %0)",
        "      return %1",
    ]
