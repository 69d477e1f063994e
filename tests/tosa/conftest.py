import numpy as np
import pytest

from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import DType, Operator, Value


@pytest.fixture
def network():
    """A quantised graph with most kinds of attribute and constant."""
    b = BlockBuilder(("stem", 'odd "name"'))
    x = b.input("image", (1, 6, 6, 2), DType.INT8)
    weights = b.constant(np.arange(54).reshape(3, 3, 3, 2) % 15 - 7, DType.INT4)
    zero_points = [b.constant(3, DType.INT8), b.constant(0, DType.INT4)]
    window = {"pad": (1, 1, 1, 1), "stride": (1, 1), "dilation": (1, 1), "acc_type": DType.INT32}
    bias = b.constant([1, 2, 3], DType.INT32)
    x = b.op("CONV2D", [x, weights, bias, *zero_points], (1, 6, 6, 3), DType.INT32, **window)
    x = b.clamp(b.rescale(x, [1 << 30] * 3, [34, 35, 36], DType.INT8, output_zp=-5), -100, 90)
    x = b.op("MAX_POOL2D", [x], (1, 3, 3, 3), kernel=(2, 2), stride=(2, 2), pad=(0, 0, 0, 0))
    x = b.pad(b.table(x, np.arange(-128, 128)[::-1]), [(0, 0), (1, 0), (0, 0), (0, 0)])
    x = b.concat([b.transpose(x, (0, 1, 3, 2)), b.narrow(x, 1, 1, 2)], 1)
    y = b.reduce("REDUCE_MAX", b.reshape(x, (6, 9)), 1)
    y.name = "scores"
    return b.finish(y)


@pytest.fixture
def loop():
    """Doubles its input until it reaches 100."""
    outer, condition, body = BlockBuilder(), BlockBuilder(), BlockBuilder()
    x, tested, doubled = (b.input("x", (1,), DType.INT32) for b in (outer, condition, body))
    graphs = {
        "cond_graph": condition.finish(condition.binary("GREATER", 100, tested)),
        "body_graph": body.finish(body.add(doubled, doubled)),
    }
    y = Value((1,), DType.INT32, name="y")
    outer.operators.append(Operator("WHILE_LOOP", (x,), (y,), graphs, ("loop",)))
    return outer.finish(y)
