"""The limits of TOSA's level 8K."""

from tosa_lower.errors import Rule
from tosa_lower.tosa.ir import Operator

MAX_RANK = 6
MAX_KERNEL = 8192
MAX_SCALE = 256
MAX_TENSOR_LIST = 64
MAX_TENSOR_BYTES = 2**31 - 1

RANK = Rule(
    "Every tensor",
    f"a tensor may have at most {MAX_RANK} axes",
    "Merge neighbouring axes with a Reshape.",
)
SIZE = Rule(
    "Every tensor",
    "a tensor must have at least one element and be under 2 GiB",
    "Use another input shape.",
)
WINDOW = Rule(
    "Convolution and pooling",
    f"the dilated kernel, stride and padding must be at most {MAX_KERNEL} on each axis",
    "Split the layer.",
)


def check_level(operator: Operator) -> None:
    for value in operator.outputs:
        RANK.require(value.rank <= MAX_RANK, value)
        SIZE.require(0 < value.size * value.dtype.numpy.itemsize <= MAX_TENSOR_BYTES, value)
    attributes = operator.attributes
    if "stride" in attributes:
        first = 0 if operator.op == "DEPTHWISE_CONV2D" else 1
        kernel = attributes.get("kernel") or operator.inputs[1].shape[first : first + 3]
        dilation = attributes.get("dilation", (1, 1))
        spans = [size * step for size, step in zip(kernel, dilation, strict=False)]
        largest = max(*spans, *attributes["stride"], *attributes.get("pad", ()))
        WINDOW.require(largest <= MAX_KERNEL, largest)
