"""The operators that only rearrange elements."""

import numpy as np

from tosa_lower.ethosu.legalize.node import Lowering, Node
from tosa_lower.ethosu.legalize.tensors import Padded, Tensor, joined


def concat(node: Node) -> Tensor:
    return joined([node.tensor(index) for index in range(len(node.operator.inputs))], node["axis"])


def pad(node: Node) -> Tensor:
    return Padded(node.tensor(), node.data(1).reshape(-1, 2).tolist(), node.number(2))


def reverse(node: Node) -> Tensor:
    return node.tensor().take(node["axis"], range(node.shape[node["axis"]])[::-1])


def slice_(node: Node) -> Tensor:
    x = node.tensor()
    for axis, (start, size) in enumerate(zip(node.data(1).tolist(), node.shape, strict=True)):
        x = x.take(axis, range(start, start + size))
    return x


def tile(node: Node) -> Tensor:
    x = node.tensor()
    for axis, (old, new) in enumerate(zip(x.shape, node.shape, strict=True)):
        x = x.take(axis, np.arange(new) % old) if new > old else x
    return x


LOWERINGS: dict[str, Lowering] = {
    "CONCAT": concat,
    "IDENTITY": Node.tensor,
    "PAD": pad,
    "RESHAPE": lambda node: node.tensor().reshape(node.shape),
    "REVERSE": reverse,
    "SLICE": slice_,
    "TILE": tile,
    "TRANSPOSE": lambda node: node.tensor().transpose(node["perms"]),
}
