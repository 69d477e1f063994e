"""Decides which activations are rounded to integers, and which of those share a scale.

A tensor that the NPU never stores is not rounded: one between a convolution and its batch
normalisation, bias, gain or Relu, or one inside a chain of pointwise functions, which is one table.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import onnx

from tosa_lower.calibrate.prepare import FloatModel
from tosa_lower.frontends.onnx.model import node_name

_ARITHMETIC = frozenset({"Add", "Div", "Mul", "Sub"})
_POINTWISE = _ARITHMETIC | {
    *("Abs", "Ceil", "Celu", "Clip", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid"),
    *("HardSwish", "LeakyRelu", "Log", "Max", "Min", "Mish", "Neg", "Pow", "PRelu", "Reciprocal"),
    *("Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt"),
    *("Swish", "Tanh", "ThresholdedRelu", "Cast", "Identity", "Where"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or"),
}
REARRANGING = frozenset(
    {"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
)
"""Operators that output each value of a float input once."""
_SELECTING = REARRANGING | {
    *("DepthToSpace", "Expand", "Gather", "GlobalMaxPool", "MaxPool", "Pad", "ReduceMax"),
    *("ReduceMin", "Slice", "SpaceToDepth", "Split", "Tile"),
}


@dataclass(eq=False)
class Group:
    """Activations with one quantisation, so that the NPU moves them without rescaling."""

    members: list[str] = field(default_factory=list)
    exits: list[str] = field(default_factory=list)
    """The members that something computes with, once per use. Only their ranges count."""


class Placement:
    def __init__(self, net: FloatModel) -> None:
        self._net = net
        self.groups: dict[str, Group] = {}
        """By each tensor that is rounded."""
        self.roots: dict[str, str] = {}
        """For a tensor in a pointwise chain, the tensor that it is a function of."""
        self.sources: dict[str, tuple[str, ...]] = {}
        """The nodes that compute a tensor from rounded ones; absent for a mere selection."""
        self.concatenated: list[tuple[str, str]] = []
        """A Concat's result, and an input that has other uses. They may share a scale."""
        self._channel_axes: dict[str, int] = {}
        """Of results that can take in a gain or a bias along that axis."""
        self._unstored: set[str] = set()
        self._quantized: set[str] = set()
        self._selected_from: dict[str, str] = {}
        for node in net.model.graph.node:
            if not net.activations.keys().isdisjoint(node.input):
                self._classify(node)
        self.chain_inputs = set(self.roots.values())
        self._form_groups()

    def distinct_groups(self) -> list[Group]:
        return list(dict.fromkeys(self.groups.values()))

    def merge(self, kept: Group, other: Group) -> None:
        if kept is not other:
            kept.members += other.members
            kept.exits += other.exits
            self.groups.update(dict.fromkeys(other.members, kept))

    def only_feeds_chains(self, name: str) -> bool:
        return all(node and self.roots.get(node.output[0]) == name for node in self.uses(name))

    def _classify(self, node: onnx.NodeProto) -> None:
        x, y = next(name for name in node.input if name in self._net.activations), node.output[0]
        if node.op_type == "DequantizeLinear":
            self._quantized.add(y)
        elif self._joins_producer(node, x):
            self._unstored.add(x)
            self.sources[y] = (*self.sources[x], node_name(node))
        elif (root := self._chain_root(node)) and not (self._selects(node) and x == root):
            self.roots[y] = root
            before = (self.sources.get(name, ()) for name in node.input if name in self.roots)
            self.sources[y] = _joined([*before, [node_name(node)]])
        elif self._selects(node):
            self._selected_from.update(dict.fromkeys(node.output, x))
            self._quantized.update(node.output if x in self._quantized else ())
        else:
            self.sources.update(dict.fromkeys(node.output, (node_name(node),)))
            axis = self._weight_channels(node)
            if (axis := self._affine_axis(node, x) if axis is None else axis) is not None:
                self._channel_axes[y] = axis

    def _joins_producer(self, node: onnx.NodeProto, x: str) -> bool:
        """Whether the NPU applies this node as it writes `x`."""
        if x not in self.sources or x in self.roots or len(self._net.readers[x]) > 1:
            return False
        if node.op_type in ("Relu", "Clip"):
            return self._chain_root(node) == x
        axis = self._channel_axes.get(x)
        if axis is None or self._affine_axis(node, x, axis) != axis:
            return False
        self._channel_axes[node.output[0]] = axis
        return True

    def _weight_channels(self, node: onnx.NodeProto) -> int | None:
        if len(node.input) < 2 or node.input[1] in self._net.activations:
            return None
        if node.op_type in ("Gemm", "MatMul"):
            return self._net.activations[node.output[0]].rank - 1
        return 1 if node.op_type in ("Conv", "ConvTranspose") else None

    def _affine_axis(self, node: onnx.NodeProto, x: str, default: int | None = None) -> int | None:
        """The one axis along which the node's constant gain or bias varies; `default` if none."""
        if node.op_type == "BatchNormalization":
            return 1
        if node.op_type not in _ARITHMETIC or (node.op_type == "Div" and node.input[0] != x):
            return None
        constant = self._net.constants.get(node.input[node.input[0] == x])
        shape = self._net.activations[x].shape
        if constant is None or self._net.activations[node.output[0]].shape != shape:
            return None
        first = len(shape) - constant.rank
        axes = [axis for axis, size in enumerate(constant.shape, first) if size > 1]
        return None if len(axes) > 1 else next(iter(axes), default)

    def _chain_root(self, node: onnx.NodeProto) -> str | None:
        constants = self._net.constants
        data = [name for name in node.input if name]
        roots = {self.roots.get(n, n) for n in data if n not in constants or constants[n].size > 1}
        root = roots.pop() if node.op_type in _POINTWISE and len(roots) == 1 else ""
        return root if self._net.is_real(root) else None

    def _selects(self, node: onnx.NodeProto) -> bool:
        nearest = node.op_type == "Resize" and all(
            attribute.s == b"nearest" for attribute in node.attribute if attribute.name == "mode"
        )
        real = self._net.is_real(node.input[0]) and self._net.is_real(node.output[0])
        return real and (nearest or node.op_type in _SELECTING)

    def _is_rounded(self, name: str) -> bool:
        root = self.roots.get(name)

        def reads_it_unrounded(node: onnx.NodeProto | None) -> bool:
            if node is None:
                return False
            chained = root is not None and self.roots.get(node.output[0]) == root
            return chained or node.op_type == "QuantizeLinear"

        if name in self._unstored or name in self._quantized or not self._net.is_real(name):
            return False
        return not all(map(reads_it_unrounded, self._net.readers[name]))

    def uses(self, name: str) -> list[onnx.NodeProto | None]:
        """The readers that do not just pass some of the values on within the group."""
        return [
            node
            for node in self._net.readers[name]
            if not (node and self._selects(node) and node.output[0] in self._selected_from)
            or self.groups.keys().isdisjoint(node.output)
        ]

    def _form_groups(self) -> None:
        graph = self._net.model.graph
        names = [info.name for info in graph.input]
        for name in filter(self._is_rounded, names + [y for n in graph.node for y in n.output]):
            group = self.groups.get(self._selected_from.get(name, ""), Group())
            group.members.append(name)
            self.groups[name] = group
        for name, group in self.groups.items():
            group.exits += [name] * len(self.uses(name))
        for node in graph.node:
            if node.op_type == "Concat" and node.output[0] in self.groups:
                self._join_parts(node.output[0], [x for x in node.input if x in self.groups])

    def _join_parts(self, whole: str, parts: Sequence[str]) -> None:
        for part in parts:
            group = self.groups[part]
            if group.exits == [part] and all(name in self._net.producers for name in group.members):
                group.exits.clear()  # its producer can round straight to the result's scale
                self.merge(self.groups[whole], group)
            else:
                self.concatenated.append((whole, part))


def _joined(lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in lists for name in names))
